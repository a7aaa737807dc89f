"""Generate a draft mapping from a table's header. A unit is set only if the header states it."""

import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace

import msgspec
import numpy as np
import polars as pl

from stream_monitor.arrays import FloatArray
from stream_monitor.bundle.manifest import Sensor
from stream_monitor.ingest.errors import InputError
from stream_monitor.ingest.formats import read_tables
from stream_monitor.ingest.formats.json_lines import read_flat_table
from stream_monitor.ingest.formats.table import RawTable
from stream_monitor.ingest.mapping.engine_file import UNBOUNDED_RANGE
from stream_monitor.ingest.mapping.schema import FIELD_NAMES, UNIT_PLACEHOLDER, TableMapping
from stream_monitor.ingest.parsing.cells import CellParser, convert_to_text
from stream_monitor.ingest.sources import JSON_LINES_SUFFIXES, Source
from stream_monitor.messages import DEFAULT_CYCLE_GAP
from stream_monitor.units import find_likely_unit, get_unit_conversion
from stream_monitor.values import normalize_name

# Normalized column names for each field, in order of preference.
_ENGINE_ID_SYNONYMS = (
    "engineid", "esn", "engineserialnumber", "engineserial", "serialnumber", "serial", "engine",
    "unit",
)  # fmt: skip
_FIELD_SYNONYMS = {
    "cycle": "cycle ecyc csn cycles cyclessincenew enginecycles flightcycle",
    "time": "time timestamp datetime utc date",
    "phase": "phase flightphase snapshot report",
    "aircraft": "aircraft acid tail tailnumber registration reg",
    "position": "position pos engineposition",
}
# These names can also denote an engine's model, a recorder or a unit of measurement.
_AMBIGUOUS_ID_NAMES = ("serialnumber", "serial", "engine", "unit")
_PLACEHOLDER_ID_PATTERN = re.compile(r"(?i)(.)\1*(\.0+)?|unk(nown)?|tbd|none|null|n/?a")
_MAX_PREVIEWED_FILES = 10
# Each group has the normalized names of one measurement, in order of preference.
_SENSOR_SYNONYMS = (
    "altitude alt palt",
    "mach mn",
    "t2 t1 tat",
    "p2 p1t pt2",
    "n1 nlp nf fanspeed n1a",
    "n3 nhp n2 nc corespeed n2a",
    "n2 nip",
    "wf ff fuelflow wfuel",
    "egt t45 t49 t5 t50",
    "p3 ps3 p30 ps30 pb",
    "t3 t30",
)
_UNIT_PATTERN = re.compile(r"(.+?)\s*[(\[](.+)[)\]]")  # "EGT (degC)": name, unit
_POSITION_PATTERN = re.compile(r"(.+?[\W_])([1-4LR])(\s*[(\[].*)?")  # name, position, unit
_IGNORED_NAME_PREFIX = "sensed"


@dataclass(frozen=True)
class _CandidateColumn:
    name: str  # with `{position}` substituted for a position suffix
    header_unit: str | None
    values: FloatArray  # the numeric cells of the preview
    text: pl.Series  # all cells of the preview


# The columns that are not yet assigned to a field or sensor, by normalized name.
_UnassignedColumns = dict[str, _CandidateColumn]


def draft_mapping(source: Source, sensors: Sequence[Sensor]) -> str:
    """Return TOML text. If `sensors` is empty, every numeric column is listed as a sensor."""
    synonyms = " ".join(
        [*_ENGINE_ID_SYNONYMS, *_FIELD_SYNONYMS.values(), *_SENSOR_SYNONYMS]
    ).split()
    expected_names = [*FIELD_NAMES, *synonyms, *(sensor.name for sensor in sensors)]
    source, *other_files = source.list_files()[:_MAX_PREVIEWED_FILES]
    header, first_frame = _read_preview(source, expected_names)
    for file in other_files:  # they may show that a column cannot distinguish the engines
        with suppress(InputError):
            other_header, frame = _read_preview(file, expected_names)
            if other_header == header and frame.schema == first_frame.schema:
                first_frame = pl.concat([first_frame, frame])
    positions = _detect_positions(header)
    unassigned = _collect_candidates(header, first_frame, positions)
    file_name = _quote_string(source.path.name)
    lines = [f"# A draft for {file_name}. Check every line: see docs/data.md."]
    if positions:
        position_list = ", ".join(
            position if position.isdigit() else _quote_string(position) for position in positions
        )
        lines.append(f"positions = [{position_list}]  # each row contains several engines")
    lines += ["missing = []  # missing-value markers, such as -9999", "", "[columns]"]
    lines += _draft_field_lines(unassigned, bool(positions))
    lines += ["", f'[sensors]  # replace each "{UNIT_PLACEHOLDER}" with the unit of the column']
    lines += _draft_sensor_lines(unassigned, sensors)
    if unassigned:
        lines += ["", "# Not used:"]
        lines += [f"#   {_quote_string(column.name)}" for column in unassigned.values()]
    return "\n".join(lines) + "\n"


def _read_preview(source: Source, expected_names: Sequence[str]) -> tuple[list[str], pl.DataFrame]:
    """Return the header and first frame of the table that has the most columns."""

    def iter_tables() -> Generator[RawTable | None]:
        if source.suffix in JSON_LINES_SUFFIXES:
            yield read_flat_table(source, expected_names)
        else:
            yield from read_tables(source, ())

    with closing(iter_tables()) as tables:
        previews = [
            (table.header, next(iter(table.frames), pl.DataFrame()))
            for table in tables
            if table and table.header
        ]
    if not previews:
        raise InputError(
            f"{source.path} has no header. Messages and C-MAPSS files need no mapping."
        )
    return max(previews, key=lambda preview: len(preview[0]))


def _detect_positions(header: Sequence[str]) -> list[str]:
    """Return the commonest set of position suffixes, if three or more names have several."""
    suffixes_by_name: dict[str, list[str]] = {}
    for match in filter(None, map(_POSITION_PATTERN.fullmatch, header)):
        suffixes_by_name.setdefault(match[1], []).append(match[2])
    suffix_sets = [sorted(suffixes) for suffixes in suffixes_by_name.values() if len(suffixes) > 1]
    return max(suffix_sets, key=suffix_sets.count) if len(suffix_sets) > 2 else []


def _collect_candidates(
    header: Sequence[str], frame: pl.DataFrame, positions: Sequence[str]
) -> _UnassignedColumns:
    columns = {
        name: frame[str(index)] if frame.width else pl.Series(dtype=pl.String)
        for index, name in enumerate(header)
        if name
    }
    columns = {name: cells for name, cells in columns.items() if not cells.dtype.is_nested()}
    cell_parser = CellParser(TableMapping(), list(columns.values()))
    candidates: _UnassignedColumns = {}
    for name, cells in columns.items():
        base_name = name
        if (match := _POSITION_PATTERN.fullmatch(name)) and match[2] in positions:
            name, base_name = match.expand(r"\1{position}\3"), match.expand(r"\1\3")
        unit_match = _UNIT_PATTERN.fullmatch(base_name)
        base_name, unit = unit_match.groups() if unit_match else (base_name, None)
        key = normalize_name(base_name).removeprefix(_IGNORED_NAME_PREFIX)
        text = convert_to_text(cells)
        values = cell_parser.parse_numbers(text).values.drop_nulls().to_numpy()
        candidates.setdefault(key, _CandidateColumn(name, unit, values, text))
    return candidates


def _pop_first_match(
    unassigned: _UnassignedColumns, keys: Sequence[str]
) -> _CandidateColumn | None:
    return next((unassigned.pop(key) for key in keys if key in unassigned), None)


def _draft_field_lines(unassigned: _UnassignedColumns, has_positions: bool) -> Iterator[str]:
    """Yield the entries of `[columns]`, removing their columns from `unassigned`."""
    columns: dict[str, _CandidateColumn] = {}
    for field, synonyms in _FIELD_SYNONYMS.items():
        if field == "time" and {"date", "time"} <= unassigned.keys():
            date, time = unassigned.pop("date"), unassigned.pop("time")
            template = f"{{{date.name}}} {{{time.name}}}"
            columns[field] = replace(time, name=template, text=date.text + time.text)
        elif column := _pop_first_match(unassigned, synonyms.split()):
            columns[field] = column
    yield _draft_engine_id_line(unassigned, columns, has_positions)
    if not columns.keys() & {"cycle", "time"}:
        yield '# cycle = ""  # a cycle or a time is required, but no column name matches'
    for field, column in columns.items():
        yield f"{field} = {_quote_string(column.name)}"


def _draft_engine_id_line(
    unassigned: _UnassignedColumns, fields: dict[str, _CandidateColumn], has_positions: bool
) -> str:
    """Skip a column that cannot distinguish the table's engines, which would merge them."""
    varying_fields = {name for name, column in fields.items() if column.text.n_unique() > 1}
    row_keys = pl.DataFrame(
        {name: fields[name].text for name in ("cycle", "time", "phase") if name in fields}
    )
    has_several_engines = (
        bool(varying_fields & {"aircraft", "position"})
        or (row_keys.width > 0 and bool(row_keys.is_duplicated().any()))
        or ("cycle" in fields and _has_several_runs(fields["cycle"].values))
    )
    constant_column = None
    for key in _ENGINE_ID_SYNONYMS:
        if not (column := unassigned.get(key)) or (
            has_positions and "{position}" not in column.name
        ):
            continue
        values = column.text.drop_nulls().unique()
        if len(values) <= 1 and len(column.text) > 1:
            is_placeholder = all(map(_PLACEHOLDER_ID_PATTERN.fullmatch, values))
            if has_several_engines or is_placeholder or key in _AMBIGUOUS_ID_NAMES:
                constant_column = constant_column or column
                continue
        return f"engine_id = {_quote_string(unassigned.pop(key).name)}"
    if "aircraft" in fields and (has_positions or "position" in fields):
        position = "position" if has_positions else fields["position"].name
        template = _quote_string(f"{{{fields['aircraft'].name}}}-{{{position}}}")
        return f"engine_id = {template}  # a serial number would follow engine changes"
    if constant_column:
        name = _quote_string(constant_column.name)
        return f'engine_id = ""  # required; {name} is constant, so it may not identify an engine'
    return 'engine_id = ""  # required, but no column distinguishes the engines'


def _has_several_runs(cycles: FloatArray) -> bool:
    """Return whether `cycles` both rise and fall, or jump, as those of several engines do."""
    steps = np.diff(cycles)
    return bool((steps > 0).any() and (steps < 0).any()) or bool(
        (np.abs(steps) > DEFAULT_CYCLE_GAP).any()
    )


def _draft_sensor_lines(unassigned: _UnassignedColumns, sensors: Sequence[Sensor]) -> Iterator[str]:
    """Yield the entries of `[sensors]`, removing their columns from `unassigned`."""
    if not sensors:
        for key in [key for key, column in unassigned.items() if len(column.values)]:
            name = re.sub(r"\W*\{position\}|\s*[(\[].*", "", unassigned[key].name)
            yield _format_sensor_entry(name, unassigned.pop(key))
    # All exact matches are assigned first, so that a synonym cannot take another sensor's column.
    matches = {
        sensor.name: _pop_first_match(unassigned, [normalize_name(sensor.name)])
        for sensor in sensors
    }
    for sensor in sensors:
        groups = (group.split() for group in _SENSOR_SYNONYMS)
        synonyms = next((group for group in groups if normalize_name(sensor.name) in group), [])
        if column := matches[sensor.name] or _pop_first_match(unassigned, synonyms):
            yield _format_sensor_entry(sensor.name, column, sensor)
        else:
            unit = _quote_string(sensor.unit)
            yield f'# {_format_toml_key(sensor.name)} = {{ column = "", unit = {unit} }}'


def _format_sensor_entry(name: str, column: _CandidateColumn, sensor: Sensor | None = None) -> str:
    unit = column.header_unit
    if not unit or not _is_known_unit(unit):
        unit = UNIT_PLACEHOLDER
    value = f"{{ column = {_quote_string(column.name)}, unit = {_quote_string(unit)} }}"
    line = f"{_format_toml_key(name)} = {value}"
    if len(column.values):
        line += f"  # about {np.median(column.values):.5g}"
        has_range = sensor is not None and sensor.typical != UNBOUNDED_RANGE
        if sensor and has_range and (likely_unit := find_likely_unit(sensor, column.values)):
            line += f"; would fit {likely_unit}"
    return line


def _is_known_unit(name: str) -> bool:
    try:
        get_unit_conversion(name, "K")
    except ValueError:
        return False
    return True


def _format_toml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _quote_string(name)


def _quote_string(value: str) -> str:
    return msgspec.json.encode(value).decode()  # a JSON string is also a valid TOML string
