"""Parse files of any supported format into record frames."""

from collections.abc import Iterable, Iterator, Sequence

import polars as pl

from stream_monitor.bundle.manifest import Sensor
from stream_monitor.ingest.errors import ColumnBindingError, InputError
from stream_monitor.ingest.formats import read_tables
from stream_monitor.ingest.formats.json_lines import read_flat_table
from stream_monitor.ingest.formats.table import RawTable
from stream_monitor.ingest.load_state import LoadStates, check_first_readings
from stream_monitor.ingest.load_statistics import LoadStatistics
from stream_monitor.ingest.mapping.binding import (
    ColumnBinding,
    bind_columns,
    collect_expected_names,
)
from stream_monitor.ingest.mapping.cmapss import bind_cmapss_columns, is_cmapss_file, is_label_file
from stream_monitor.ingest.mapping.schema import TableMapping
from stream_monitor.ingest.parsing.messages import parse_message_file
from stream_monitor.ingest.parsing.tables import parse_table
from stream_monitor.ingest.sources import JSON_LINES_SUFFIXES, Source


def parse_files(
    files: Sequence[Source],
    sensors: Sequence[Sensor],
    id_prefix: str,
    states: LoadStates,
    statistics: LoadStatistics,
) -> Iterator[tuple[Source, pl.DataFrame]]:
    """Yield frames of valid records with their source. Invalid rows go to `statistics`."""
    qualify_ids = False
    if len(files) > 1:
        files = _skip_label_files(files, sensors, statistics)
        # Unit numbers restart in each C-MAPSS file, so with several files the ids include the stem.
        cmapss_paths = {file.path.resolve() for file in files if is_cmapss_file(file, sensors)}
        qualify_ids = len(cmapss_paths) > 1
    for source in files:
        file_prefix = f"{id_prefix}{source.stem}-" if qualify_ids else id_prefix
        for records in _parse_file(source, sensors, file_prefix, states, statistics):
            yield source, records


def _skip_label_files(
    files: Sequence[Source], sensors: Sequence[Sensor], statistics: LoadStatistics
) -> Sequence[Source]:
    label_files = [file for file in files if is_label_file(file, sensors)]
    if not 0 < len(label_files) < len(files):
        return files
    names = ", ".join(file.path.name for file in label_files)
    statistics.add_notice(f"Skipped files that have labels and no readings: {names}.")
    return [file for file in files if file not in label_files]


def _parse_file(
    source: Source,
    sensors: Sequence[Sensor],
    id_prefix: str,
    states: LoadStates,
    statistics: LoadStatistics,
) -> Iterator[pl.DataFrame]:
    mapping = source.mapping or TableMapping()
    expected_names = collect_expected_names(mapping, sensors)
    tables: Iterable[RawTable]
    if source.suffix not in JSON_LINES_SUFFIXES:
        tables = read_tables(source, expected_names)
    elif flat_table := read_flat_table(source, expected_names):
        tables = [flat_table]
    else:
        yield from parse_message_file(source, sensors, statistics)
        return
    binding_errors, has_usable_table = [], False
    for table in tables:
        try:
            cmapss_binding = bind_cmapss_columns(table, source, sensors, id_prefix)
            bindings = [cmapss_binding] if cmapss_binding else bind_columns(table, source, sensors)
        except ColumnBindingError as error:
            binding_errors.append(error)
            continue
        has_usable_table = True
        _report_unbound_sensors(bindings, sensors, statistics)
        if not source.mapping:
            _report_unused_columns(table, bindings, statistics)
        checked_ids: set[str] = set()
        for records in parse_table(table, bindings, mapping, sensors, statistics):
            if cmapss_binding:
                check_first_readings(records, table.name, states, checked_ids)
            yield records
    if not has_usable_table:
        raise binding_errors[0] if binding_errors else InputError(f"{source.path} is empty")
    for binding_error in binding_errors:  # only a workbook has more than one table
        statistics.add_notice(f"Skipped a sheet: {binding_error}")


def _report_unbound_sensors(
    bindings: Sequence[ColumnBinding], sensors: Sequence[Sensor], statistics: LoadStatistics
) -> None:
    bound_indices = {index for binding in bindings for index in binding.sensors}
    unbound_names = [
        sensor.name
        for index, sensor in enumerate(sensors)
        if index not in bound_indices and not sensor.optional
    ]
    if bound_indices and unbound_names:
        statistics.add_notice(f"No column for the sensors {', '.join(unbound_names)}.")


def _report_unused_columns(
    table: RawTable, bindings: Sequence[ColumnBinding], statistics: LoadStatistics
) -> None:
    used_names = {column.name for binding in bindings for column in binding.list_columns()}
    if unused := [repr(name) for name in table.header or () if name and name not in used_names]:
        statistics.add_notice(f"Columns not used: {', '.join(unused[:40])}.")
