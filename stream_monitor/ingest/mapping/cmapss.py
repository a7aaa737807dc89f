"""Recognize NASA's C-MAPSS tables, as NASA wrote them and as people save them again.

NASA's files have no header. Their columns are the unit number, the cycle, three operational
settings and 21 sensors.
"""

import re
from collections.abc import Sequence
from contextlib import closing

from stream_monitor.bundle.manifest import Sensor
from stream_monitor.ingest.errors import ColumnBindingError
from stream_monitor.ingest.formats import read_tables
from stream_monitor.ingest.formats.table import RawTable, is_number
from stream_monitor.ingest.mapping.binding import (
    ColumnBinding,
    FieldTemplate,
    SensorBinding,
    TableColumn,
)
from stream_monitor.ingest.mapping.schema import TableMapping
from stream_monitor.ingest.sources import JSON_LINES_SUFFIXES, Source
from stream_monitor.values import normalize_name

_SENSOR_COUNT = 24  # including the settings
_SETTING_COUNT = 3
_COLUMN_COUNT = _SENSOR_COUNT + 2
# The patterns match normalized names, with the most specific one first.
_UNIT_PATTERNS = (r"(unit|engine|machine|asset)(id|no|nr|num|number)?", "id|esn")
_CYCLE_PATTERNS = (r"(time(in)?|num|operating)?cycles?(time|no|nr|num|number)?", "time(step)?")
_SETTING_PATTERN = r"(?:(?:op|oper|operational|operating|operation)?set(?:ting)?s?|op|os)(\d)"
_SENSOR_PATTERN = r"(?:s|sm|sr|sens|sensor)(?:m|meas|measure|measurement)?(\d\d?)"
_POSITION_PATTERN = r"(?:column|col|c|v|x)?(\d\d?)"  # the default names of pandas, polars, Spark, R
_SUBSET_PATTERNS = (r"(dataset|subset|fd)(id|name)?|source(file)?|file(name)?",)
_SPLIT_PATTERNS = ("split|set",)
_LABEL_NAMES = {"", "rul", "unit", "id", "unitnumber", "unitnr", "remainingusefullife"}


def bind_cmapss_columns(
    table: RawTable, source: Source, sensors: Sequence[Sensor], id_prefix: str
) -> ColumnBinding | None:
    """Return None unless `table` is a C-MAPSS table. A table with no header must be one."""
    if table.header is None:
        if len(sensors) != _SENSOR_COUNT or table.column_count < _COLUMN_COUNT:
            raise ColumnBindingError(
                f"{table.name} has no header, and {table.column_count} columns. Only NASA's "
                "C-MAPSS files (26 columns, for an engine type with their 24 sensors) can omit "
                "the header."
            )
        header = ["unit", "cycle", *(sensor.name for sensor in sensors)]
        return _create_binding(header, range(_COLUMN_COUNT), [], sensors, id_prefix)
    if not _accepts_cmapss_header(source, sensors):
        return None
    keys = [normalize_name(name) for name in table.header]
    indices = _find_numbered_columns(keys) or _find_named_columns(keys, sensors)
    if indices is None:
        return None
    # Unit numbers restart in each of NASA's files, which a combined table names in a column.
    qualifiers = [_find_column(keys, patterns) for patterns in (_SPLIT_PATTERNS, _SUBSET_PATTERNS)]
    qualifier_indices = [index for index in qualifiers if index is not None]
    return _create_binding(table.header, indices, qualifier_indices, sensors, id_prefix)


def is_cmapss_file(source: Source, sensors: Sequence[Sensor]) -> bool:
    """Return whether the engine ids in `source` are unit numbers, which restart in each file."""
    table = _read_first_header(source, sensors)
    try:
        return bool(table and bind_cmapss_columns(table, source, sensors, id_prefix=""))
    except ColumnBindingError:
        return False


def is_label_file(source: Source, sensors: Sequence[Sensor]) -> bool:
    """Return whether `source` has only the remaining lives of a test file, as RUL_FD001.txt has."""
    table = _read_first_header(source, sensors)
    if table is None or table.header is None:
        return False
    return all(
        is_number(name) or normalize_name(name) in _LABEL_NAMES for name in table.header
    ) and (table.column_count < _COLUMN_COUNT)


def _read_first_header(source: Source, sensors: Sequence[Sensor]) -> RawTable | None:
    """Return the first table, whose frames cannot be read, if it might be a C-MAPSS table."""
    is_pipe = source.data_frame is None and not source.path.is_file()  # can be read only once
    if len(sensors) != _SENSOR_COUNT or is_pipe or source.suffix in JSON_LINES_SUFFIXES:
        return None
    with closing(read_tables(source, [sensor.name for sensor in sensors])) as tables:
        return next(tables, None)


def _accepts_cmapss_header(source: Source, sensors: Sequence[Sensor]) -> bool:
    names = [sensor.name for sensor in sensors]
    mapping = source.mapping or TableMapping()
    is_mapped = any(
        (mapping.columns, mapping.sensors, mapping.snapshots, mapping.counters, mapping.recorder)
    )
    return len(names) == _SENSOR_COUNT and names[4:7] == ["T24", "T30", "T50"] and not is_mapped


def _find_numbered_columns(keys: Sequence[str]) -> Sequence[int] | None:
    """Return the column indices of a header that only numbers its columns."""
    columns = _collect_numbered_columns(keys, _POSITION_PATTERN)
    indices = [columns[number] for number in range(_COLUMN_COUNT) if number in columns]
    return indices if len(indices) == _COLUMN_COUNT else None


def _find_named_columns(
    keys: Sequence[str], sensors: Sequence[Sensor]
) -> Sequence[int | None] | None:
    """Return the index of each of NASA's columns, or None for one that was dropped."""
    unit_index, cycle_index = (
        _find_column(keys, _UNIT_PATTERNS),
        _find_column(keys, _CYCLE_PATTERNS),
    )
    if unit_index is None or cycle_index is None:
        return None
    numbered = _collect_numbered_columns(keys, _SETTING_PATTERN)
    numbered_sensors = _collect_numbered_columns(keys, _SENSOR_PATTERN)
    numbers_include_settings = not numbered and _SENSOR_COUNT - 1 in numbered_sensors
    offset = 0 if numbers_include_settings else _SETTING_COUNT
    numbered |= {number + offset: index for number, index in numbered_sensors.items()}
    if not numbered and (keys[unit_index], keys[cycle_index]) in (
        ("engineid", "cycle"),
        ("engineid", "time"),
    ):
        return None  # an ordinary table
    indices = [
        keys.index(key) if (key := normalize_name(sensor.name)) in keys else numbered.get(number)
        for number, sensor in enumerate(sensors)
    ]
    # Descriptive names are not recognized, but the columns may still be in NASA's order.
    in_order = range(cycle_index + 1, cycle_index + 1 + _SENSOR_COUNT)
    if in_order.stop <= len(keys) and all(
        index in (None, expected) for index, expected in zip(indices, in_order, strict=True)
    ):
        return [unit_index, cycle_index, *in_order]
    has_sensors = any(index is not None for index in indices)
    return [unit_index, cycle_index, *indices] if has_sensors else None


def _find_column(keys: Sequence[str], patterns: Sequence[str]) -> int | None:
    matches = (
        index
        for pattern in patterns
        for index, key in enumerate(keys)
        if re.fullmatch(pattern, key)
    )
    return next(matches, None)


def _collect_numbered_columns(keys: Sequence[str], pattern: str) -> dict[int, int]:
    """Return the index of each matching column by its number, counted from 0."""
    columns = {
        int(match[1]): index
        for index, key in enumerate(keys)
        if (match := re.fullmatch(pattern, key))
    }
    first_number = 0 if 0 in columns else 1
    return {number - first_number: index for number, index in columns.items()}


def _create_binding(
    header: Sequence[str],
    indices: Sequence[int | None],
    qualifier_indices: Sequence[int],
    sensors: Sequence[Sensor],
    id_prefix: str,
) -> ColumnBinding:
    columns = {
        number: TableColumn(str(index), header[index])
        for number, index in enumerate(indices)
        if index is not None
    }
    engine_id: FieldTemplate = [id_prefix]
    for index in qualifier_indices:
        engine_id += [TableColumn(str(index), header[index]), "-"]
    sensor_bindings = {
        index: SensorBinding(columns[index + 2], sensor.unit)
        for index, sensor in enumerate(sensors)
        if index + 2 in columns
    }
    fields: dict[str, FieldTemplate] = {
        "engine_id": [*engine_id, columns[0]],
        "cycle": [columns[1]],
    }
    return ColumnBinding(fields, sensor_bindings, counters=[])
