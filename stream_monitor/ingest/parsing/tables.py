"""Parse a table into records of readings and events, and reject its invalid rows."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain

import msgspec
import polars as pl

from stream_monitor.bundle.manifest import Sensor
from stream_monitor.ingest.errors import InputError
from stream_monitor.ingest.formats.table import RawTable
from stream_monitor.ingest.load_statistics import LoadStatistics
from stream_monitor.ingest.mapping.binding import ColumnBinding, list_column_keys
from stream_monitor.ingest.mapping.schema import TableMapping
from stream_monitor.ingest.parsing.cells import CellParser, convert_to_text
from stream_monitor.ingest.parsing.messages import decode_messages
from stream_monitor.ingest.parsing.table_parser import TableParser
from stream_monitor.ingest.parsing.unit_check import check_units
from stream_monitor.ingest.records import decode_position

_EVENT_FIELDS = (
    "engine_id", "cycle", "event", "time", "aircraft", "position", "backfill",
    "components", "sensor", "alert_id", "target", "by", "note",
)  # fmt: skip


def parse_table(
    table: RawTable,
    bindings: Sequence[ColumnBinding],
    mapping: TableMapping,
    sensors: Sequence[Sensor],
    statistics: LoadStatistics,
) -> Iterator[pl.DataFrame]:
    """Yield the valid records. Raises `InputError` after the last if the unit check fails."""
    file_index = statistics.add_file(table.name)
    used_keys, numeric_keys = list_column_keys(bindings)
    if mapping.decimal == ",":  # a point is then a thousands separator
        numeric_keys = set()
    frames = map(_drop_blank_rows, table.read_frames(used_keys, numeric_keys))
    first_frame = next((frame for frame in frames if frame.height), None)
    if first_frame is None:
        statistics.add_notice(f"{table.name} has no rows.")
        return
    sensor_keys = [sensor.column.key for binding in bindings for sensor in binding.sensors.values()]
    sample_keys = sensor_keys or [column.key for column in bindings[0].list_columns()]
    cell_parser = CellParser(mapping, [first_frame[key] for key in sample_keys])
    parser = TableParser(bindings, mapping, cell_parser, sensors)
    extra_readings = "readings of other " + ("snapshots" if mapping.snapshots else "positions")
    for frame in chain([first_frame], frames):
        cell_parser.infer_decimal_separator([frame[key] for key in sample_keys])
        try:
            rows = parser.parse_frame(frame)
        except (InputError, pl.exceptions.PolarsError) as error:
            raise InputError(f"{table.name}: {error}") from error
        statistics.row_count += frame.height
        statistics.derived_counts[extra_readings] += rows.height - frame.height
        rows = rows.with_columns(file=file_index)
        yield from _split_valid_rows(rows, bool(sensor_keys), sensors, statistics)
    if mapping.check_units:
        check_units(table.name, parser.list_samples())


def _drop_blank_rows(frame: pl.DataFrame) -> pl.DataFrame:
    is_blank = frame["line"].is_not_null()
    for cells in sorted(frame.drop("line", "row_error"), key=lambda c: c.dtype == pl.String):
        is_blank &= (convert_to_text(cells) if cells.dtype == pl.String else cells).is_null()
        if not is_blank.any():
            return frame
    return frame.filter(~is_blank)


def _split_valid_rows(
    rows: pl.DataFrame,
    has_sensor_columns: bool,
    sensors: Sequence[Sensor],
    statistics: LoadStatistics,
) -> Iterator[pl.DataFrame]:
    """Reject the invalid rows, then yield the events and the readings. A row can be both."""
    if (is_invalid := rows["row_error"].is_not_null()).any():
        statistics.reject_records(rows.filter(is_invalid), "invalid", pl.col("row_error"))
        rows = rows.filter(~is_invalid)
    if "event" in rows.columns:
        is_event = pl.col("event").is_not_null() | (not has_sensor_columns)
        event_rows = rows.filter(is_event)
        statistics.derived_counts["events in reading rows"] += int(event_rows["has_values"].sum())
        if event_rows.height:
            yield _parse_events(event_rows, sensors, statistics)
        rows = rows.filter(~is_event | pl.col("has_values")).drop("event")
    yield rows


def _parse_events(
    rows: pl.DataFrame, sensors: Sequence[Sensor], statistics: LoadStatistics
) -> pl.DataFrame:
    """Encode `rows` as JSON messages, so that the daemon's decoder validates them."""
    messages = []
    event_columns = rows.select(name for name in _EVENT_FIELDS if name in rows.columns)
    for fields in event_columns.iter_rows(named=True):
        fields["components"] = re.findall(r"\w+", (fields.get("components") or "").lower())
        fields["position"] = decode_position(fields.get("position"))
        fields["event"] = fields["event"] or ""
        message = {name: value for name, value in fields.items() if value is not None}
        messages.append(msgspec.json.encode(message))
    return decode_messages(messages, rows["file"][0], rows["line"], sensors, statistics)
