"""Apply a mapping to the records of messages, by parsing them as the rows of a table."""

import re
from collections import Counter
from collections.abc import Sequence, Set
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from stream_monitor.bundle.manifest import Sensor
from stream_monitor.ingest.errors import MappingError
from stream_monitor.ingest.formats.json_lines import build_cell_frame, flatten_record
from stream_monitor.ingest.formats.table import RawTable
from stream_monitor.ingest.mapping.binding import (
    bind_columns,
    collect_expected_names,
    list_column_keys,
)
from stream_monitor.ingest.mapping.schema import FIELD_NAMES, TableMapping
from stream_monitor.ingest.parsing.cells import CellParser
from stream_monitor.ingest.parsing.standard_units import DistanceFunction, detect_standard_units
from stream_monitor.ingest.parsing.table_parser import TableParser
from stream_monitor.ingest.records import decode_position
from stream_monitor.ingest.sources import Source
from stream_monitor.messages import Event
from stream_monitor.serialization.documents import MessageError
from stream_monitor.serialization.envelopes import DELETED_KEY, SUPERSEDED, Record, is_deleted
from stream_monitor.serialization.record_parser import create_key_matcher
from stream_monitor.values import normalize_name

type MappedRecords = list[Record | MessageError]

_TABLE_ONLY_KEYS = ("count_cycles", "counters", "recorder", "file_name", "earliest_date")
_FILE_PLACEHOLDER_PATTERN = re.compile(r"\{(file|folder|sheet)\}")


def list_table_only_keys(mapping: TableMapping) -> list[str]:
    """Return the keys and placeholders of `mapping` that hold only for a table in a file."""
    keys = [key for key in _TABLE_ONLY_KEYS if getattr(mapping, key)]
    return keys + _FILE_PLACEHOLDER_PATTERN.findall(
        repr([s.columns for s in mapping.list_sections()])
    )


class MessageMapper:
    """Converts records to the names and units of one engine type."""

    def __init__(
        self,
        mapping: TableMapping,
        sensors: Sequence[Sensor],
        compute_distances: DistanceFunction | None = None,
    ) -> None:
        """Raises `UserError` if `mapping` does not fit `sensors`, or messages."""
        if keys := list_table_only_keys(mapping):
            raise MappingError(
                f"a mapping for messages cannot use {', '.join(keys)}, which holds only for a "
                "table in a file. Remove that from the mapping."
            )
        self._mapping, self._sensors = mapping, sensors
        self._compute_distances = compute_distances
        self._sensor_names = [sensor.name for sensor in sensors]
        self._header = _build_header(mapping, sensors)
        table = RawTable("a message", self._header, len(self._header), [])
        self._bindings = bind_columns(table, Source(Path(), mapping), sensors)
        bound_names = {column.name for b in self._bindings for column in b.list_columns()}
        self._match_keys = create_key_matcher(sorted(bound_names))
        sensor_columns = [item for b in self._bindings for item in b.sensors.items()]
        self._sensor_columns = {entry.column.name for _, entry in sensor_columns}
        self._required_columns = {
            entry.column.name
            for index, entry in self._bindings[0].sensors.items()
            if not sensors[index].optional
        }
        standard_keys = {normalize_name(name) for name in (*FIELD_NAMES, *self._sensor_names)}
        self._feed_names = {n for n in bound_names if normalize_name(n) not in standard_keys}
        bound_keys = set(map(normalize_name, bound_names))
        self._replaced_names = {
            name
            for name in ("engine_id", "cycle", *self._sensor_names)
            if self._feed_names and normalize_name(name) not in bound_keys
        }
        self._parse_rows(
            [["1"] * len(self._header)], [False]
        )  # raises for an invalid `time_format`

    def map_records(
        self, records: Sequence[Record], unknown_keys: Counter[str]
    ) -> list[MappedRecords]:
        """Return, for each record, a record in the standard form for each engine and snapshot."""
        results: list[MappedRecords] = []
        row_results: list[tuple[Record, MappedRecords]] = []
        may_be_standard = []
        rows = []
        for record in records:
            result: MappedRecords = []
            results.append(result)
            flat_record = flatten_record(record)
            match = self._match_keys(tuple(flat_record))
            if self._is_standard(record, flat_record, match.keys.keys()):
                result.append(record)
                continue
            try:
                rows.append([match.get_value(flat_record, name) for name in self._header])
            except MessageError as error:
                result.append(error)
                continue
            row_results.append((record, result))
            may_be_standard.append(self._feed_names.isdisjoint(match.keys))
            is_event = "event" in match.keys and self._sensor_columns.isdisjoint(match.keys)
            if not is_event and not self._required_columns <= match.keys.keys():
                unknown_keys.update(match.unknown_keys)
        parsed = self._parse_rows(rows, may_be_standard)
        for (record, result), mapped_records in zip(row_results, parsed, strict=True):
            result += [record] if mapped_records is None else _copy_deletion(record, mapped_records)
        return results

    def _is_standard(self, record: Record, flat_record: Record, names: Set[str]) -> bool:
        """Return whether `record` is evidently in the standard form, and not from the mapped feed.

        `names` are the mapping's columns that it has.
        """
        if not self._feed_names.isdisjoint(names):
            return False
        if "sensors" in record:
            return not self._replaced_names.isdisjoint(flat_record)
        if "event" not in record or not self._sensor_columns.isdisjoint(names):
            return False
        if "engine_id" in self._replaced_names:
            return True
        try:
            time = msgspec.convert(record, Event).time
        except msgspec.ValidationError:
            return False
        return time is None or time.tzinfo is not None  # else the mapping's `timezone` applies

    def _parse_rows(
        self, rows: list[list[object]], may_be_standard: Sequence[bool]
    ) -> Sequence[MappedRecords | None]:
        """Return None for a row whose values are in the units of the engine type already."""
        results: list[MappedRecords] = [[] for _ in rows]
        if not rows:
            return results
        frame = build_cell_frame(
            rows, *list_column_keys(self._bindings), self._mapping.decimal
        ).with_columns(line=pl.int_range(len(rows)), row_error=pl.lit(None, pl.String))
        # With no sample, nothing is inferred, so a result does not depend on the rest of its batch.
        cell_parser = CellParser(self._mapping, [])
        parser = TableParser(self._bindings, self._mapping, cell_parser, self._sensors)
        parsed = parser.parse_frame(frame)
        for row in parsed.iter_rows(named=True):
            results[row["line"]].append(self._convert_row(row))
        if len(self._bindings) > 1 or not any(may_be_standard):
            return results
        sent = np.full((len(rows), len(self._sensors)), np.nan)
        for index, binding in self._bindings[0].sensors.items():
            sent[:, index], _ = cell_parser.parse_number_array(frame[binding.column.key])
        is_standard = np.array(may_be_standard) & detect_standard_units(
            sent, parsed["sensors"].to_numpy(), self._sensors, self._compute_distances
        )
        return [None if skip else result for result, skip in zip(results, is_standard, strict=True)]

    def _convert_row(self, row: Record) -> Record | MessageError:
        if row["row_error"]:
            return MessageError("invalid", row["row_error"])
        return {name: row[name] for name in FIELD_NAMES if row.get(name) is not None} | {
            "position": decode_position(row.get("position")),
            "sensors": dict(zip(self._sensor_names, row["sensors"], strict=True)),
        }


def _copy_deletion(record: Record, mapped_records: MappedRecords) -> MappedRecords:
    """If `record` is deleted, so are `mapped_records`. A superseded row gives no error."""
    if not is_deleted(record):
        return mapped_records
    marker = {DELETED_KEY: record[DELETED_KEY]}
    return [
        item if isinstance(item, MessageError) else item | marker
        for item in mapped_records
        if marker[DELETED_KEY] != SUPERSEDED or not isinstance(item, MessageError)
    ]


def _build_header(mapping: TableMapping, sensors: Sequence[Sensor]) -> list[str]:
    """Return every name that `mapping` could bind. Its own spelling replaces a standard one."""
    standard_names = {*FIELD_NAMES, *(sensor.name for sensor in sensors)}
    own_names = collect_expected_names(mapping, sensors) - standard_names - {""}
    own_names = {name for name in own_names if "{" not in name}  # a template is not a column
    own_keys = set(map(normalize_name, own_names))
    return sorted(own_names | {n for n in standard_names if normalize_name(n) not in own_keys})
