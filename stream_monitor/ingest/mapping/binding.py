"""Bind each field and sensor to a column of a table, using the mapping and the table's header."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec

from stream_monitor.bundle.manifest import Sensor
from stream_monitor.ingest.errors import ColumnBindingError, InputError
from stream_monitor.ingest.formats.table import RawTable
from stream_monitor.ingest.mapping.schema import (
    FIELD_NAMES,
    ColumnName,
    ConstantField,
    MeasurementColumn,
    SnapshotOverrides,
    TableMapping,
)
from stream_monitor.ingest.sources import Source
from stream_monitor.units import GAUGE_UNITS, SEA_LEVEL_PASCALS, UnitConversion, get_unit_conversion
from stream_monitor.values import normalize_name

_PLACEHOLDER_PATTERN = re.compile(r"\{([^{}]+)\}")


class TableColumn(NamedTuple):
    key: str  # the name in `RawTable.frames`
    name: str  # the name in the header


# Columns and literal strings, which are concatenated to form a field's value.
FieldTemplate = list[TableColumn | str]


class SensorBinding(NamedTuple):
    column: TableColumn
    unit: str  # of the column
    conversion: UnitConversion = UnitConversion()  # from `unit` to the sensor's unit
    scaling: UnitConversion = UnitConversion()  # from a cell's number to `unit`
    # The change of the converted value for each pascal of ambient pressure above that of sea level.
    # It is not zero if only one of the two units is a gauge pressure.
    ambient_gain: float = 0.0


class AmbientBinding(NamedTuple):
    column: TableColumn
    entry: MeasurementColumn


@dataclass(frozen=True)
class ColumnBinding:
    """The columns that contain one snapshot of one engine."""

    fields: dict[str, FieldTemplate]
    sensors: dict[int, SensorBinding]  # by sensor index; empty for a table of events
    counters: list[TableColumn]
    altitude: TableColumn | None = None
    position_index: int = 0
    ambient: AmbientBinding | None = None
    # The indices of the sensors whose column every other snapshot of this engine also uses.
    shared_sensors: frozenset[int] = frozenset()

    def list_columns(self) -> list[TableColumn]:
        parts = [part for template in self.fields.values() for part in template]
        parts += [*(sensor.column for sensor in self.sensors.values()), *self.counters]
        parts += filter(None, (self.altitude, self.ambient and self.ambient.column))
        return [part for part in parts if isinstance(part, TableColumn)]

    def list_text_columns(self) -> list[TableColumn]:
        """Return the columns that are not parsed as numbers."""
        templates = (t for name, t in self.fields.items() if name != "cycle" or len(t) > 1)
        return [
            part for template in templates for part in template if isinstance(part, TableColumn)
        ]


def bind_columns(table: RawTable, source: Source, sensors: Sequence[Sensor]) -> list[ColumnBinding]:
    """Return a binding for each snapshot of each engine position in a row.

    A table with no sensor columns is bound as a table of events, even if it does not match the
    mapping.
    """
    mapping = source.mapping or TableMapping()
    binder = _ColumnBinder(table, source, mapping)
    try:
        return [
            binding
            for position_index in range(mapping.engines_per_row)
            for binding in binder.bind_snapshots(sensors, position_index)
        ]
    except ColumnBindingError:
        event_binding = binder.bind_events()
        if (
            event_binding is None
            or any(binder.find_column(sensor.name) for sensor in sensors)
            or binder.has_mapped_sensor
        ):
            raise
        return [event_binding]


def list_column_keys(bindings: Sequence[ColumnBinding]) -> tuple[list[str], set[str]]:
    """Return the keys of the columns that are used, and of those that are used only as numbers."""
    keys = list(dict.fromkeys(c.key for binding in bindings for c in binding.list_columns()))
    return keys, {*keys} - {c.key for binding in bindings for c in binding.list_text_columns()}


def collect_expected_names(mapping: TableMapping, sensors: Sequence[Sensor]) -> set[str]:
    """Return the column names that identify a row as the header."""
    names = {*FIELD_NAMES, *(sensor.name for sensor in sensors)}
    entries: list[ColumnName | ConstantField] = []
    for section in mapping.list_sections():
        entries += section.columns.values()
        entries += [_normalize_sensor_entry(entry).column for entry in section.sensors.values()]
        entries += [section.ambient.column] if section.ambient else []
    for position_index in range(mapping.engines_per_row):
        for entry in entries:
            if not isinstance(entry, ConstantField):
                name = _resolve_position(entry, mapping, position_index)
                names |= {name, *_PLACEHOLDER_PATTERN.findall(name)}
    return names


def _normalize_sensor_entry(entry: ColumnName | MeasurementColumn) -> MeasurementColumn:
    return entry if isinstance(entry, MeasurementColumn) else MeasurementColumn(entry)


def _override_sensor_entry(
    entry: MeasurementColumn, override: ColumnName | MeasurementColumn
) -> MeasurementColumn:
    """Apply a snapshot's entry. If it states no unit, the unit of `entry` still applies."""
    if not isinstance(override, MeasurementColumn):
        return msgspec.structs.replace(entry, column=override)
    if override.unit is None and override.full_scale is None:
        return msgspec.structs.replace(override, unit=entry.unit, full_scale=entry.full_scale)
    return override


def _resolve_position(name: ColumnName, mapping: TableMapping, position_index: int) -> str:
    """Select the element `position_index` of a list of names, and substitute `{position}`."""
    if isinstance(name, tuple):
        if len(name) != len(mapping.positions) or not name:
            raise InputError(
                f"the mapping's list {list(name)} needs a name for each of `positions`"
            )
        name = name[position_index]
    if not mapping.positions:
        return name
    return name.replace("{position}", str(mapping.positions[position_index]))


def _resolve_conversion(entry: MeasurementColumn, sensor: Sensor) -> UnitConversion:
    """Return the conversion from the column's values to `sensor.unit`."""
    if entry.full_scale:
        return UnitConversion(entry.full_scale / 100)
    try:
        column_unit = sensor.unit if entry.unit is None else entry.unit
        conversion = get_unit_conversion(column_unit, sensor.unit)
    except ValueError as error:
        raise InputError(f"the mapping of {sensor.name}: {error}") from error
    if conversion is None:
        hint = f" Set full_scale, the value of 100% in {sensor.unit}."
        raise InputError(
            f"the mapping declares {sensor.name} in {entry.unit!r}, which cannot be converted to "
            f"{sensor.unit!r}.{hint if entry.unit in ('%', 'percent') else ''}"
        )
    # A channel such as oil pressure, and its limits, are relative to ambient pressure already.
    units = {column_unit.lower(), sensor.unit.lower()}
    is_gauge_channel = sensor.role == "channel" and units & {*GAUGE_UNITS} and "psia" not in units
    return (
        UnitConversion(conversion.scale) if sensor.is_difference or is_gauge_channel else conversion
    )


def _compute_ambient_gain(unit: str, sensor: Sensor, conversion: UnitConversion) -> float:
    """Between a gauge and an absolute pressure, `conversion.offset` is that of sea level."""
    gauge_count = sum(name.lower() in GAUGE_UNITS for name in (unit, sensor.unit))
    return conversion.offset / SEA_LEVEL_PASCALS if gauge_count == 1 else 0.0


class _ColumnBinder:
    """Resolves a mapping's entries against one table's header."""

    def __init__(self, table: RawTable, source: Source, mapping: TableMapping) -> None:
        self._table = table
        self._source = source
        self._mapping = mapping
        self._columns_by_key: dict[str, list[TableColumn]] = {}
        for index, name in enumerate(table.header or ()):
            column = TableColumn(str(index), name)
            self._columns_by_key.setdefault(normalize_name(name), []).append(column)
        self.has_mapped_sensor = False  # whether `bind_snapshots` found any sensor's column

    def bind_snapshots(self, sensors: Sequence[Sensor], position_index: int) -> list[ColumnBinding]:
        if not self._mapping.snapshots:
            return [self._bind_reading(sensors, position_index, SnapshotOverrides())]
        bindings = []
        for phase, overrides in self._mapping.snapshots.items():
            binding = self._bind_reading(sensors, position_index, overrides)
            bindings.append(replace(binding, fields=binding.fields | {"phase": [phase]}))
        if len(bindings) == 1:
            return bindings
        column_sets = [
            {(index, sensor.column) for index, sensor in binding.sensors.items()}
            for binding in bindings
        ]
        shared_columns = set.intersection(*column_sets)
        for phase, columns in zip(self._mapping.snapshots, column_sets, strict=True):
            if columns == shared_columns:
                raise InputError(
                    f"the mapping's snapshot {phase!r} has no sensor column of its own"
                )
        shared_sensors = frozenset(index for index, _ in shared_columns)
        return [replace(binding, shared_sensors=shared_sensors) for binding in bindings]

    def _bind_reading(
        self, sensors: Sequence[Sensor], position_index: int, overrides: SnapshotOverrides
    ) -> ColumnBinding:
        mapping = self._mapping
        sensor_bindings = self._bind_sensors(sensors, position_index, overrides)
        fields = self._bind_default_fields()
        if mapping.positions:
            fields["position"] = [str(mapping.positions[position_index])]
        for name, entry in (mapping.columns | overrides.columns).items():
            fields.pop(name, None)
            if entry != "":
                fields[name] = self._bind_field(entry, position_index)
        if "engine_id" not in fields:
            raise self._create_missing_column_error("engine_id")
        if not sensor_bindings:
            sensor_names = ", ".join(sensor.name for sensor in sensors)
            raise self._create_missing_column_error(f"named for a sensor ({sensor_names})")
        if mapping.count_cycles:
            fields.pop("cycle", None)
        if not fields.keys() & {"cycle", "time"}:
            raise self._create_missing_column_error(
                "time" if mapping.count_cycles else "cycle or time"
            )
        counters = [
            self._require_column(counter.column, position_index) for counter in mapping.counters
        ]
        altitude = None
        if mapping.recorder:
            altitude = self._require_column(mapping.recorder.altitude.column, position_index)
        ambient = None
        if gauges := [(sensors[i], b.unit) for i, b in sensor_bindings.items() if b.ambient_gain]:
            ambient = self._bind_ambient(*gauges[0], overrides, position_index)
        return ColumnBinding(fields, sensor_bindings, counters, altitude, position_index, ambient)

    def _bind_ambient(
        self, sensor: Sensor, unit: str, overrides: SnapshotOverrides, position_index: int
    ) -> AmbientBinding:
        recorder = self._mapping.recorder
        entry = overrides.ambient or self._mapping.ambient or (recorder and recorder.altitude)
        if not entry:
            raise InputError(
                f"converting {sensor.name} from {unit} to {sensor.unit} needs the ambient "
                "pressure. Name an altitude or a static pressure in the mapping, as in ambient = "
                '{ column = "ALT", unit = "ft" }. For a gauge with a fixed reference, declare an '
                'absolute unit and an offset, as in unit = "psia", offset = 14.696.'
            )
        return AmbientBinding(self._require_column(entry.column, position_index), entry)

    def bind_events(self) -> ColumnBinding | None:
        """Return None unless the table has the fields `engine_id` and `event`."""
        fields = self._bind_default_fields()
        for name, entry in self._mapping.columns.items():
            try:
                fields.setdefault(name, self._bind_field(entry, position_index=0))
            except ColumnBindingError:
                continue
        return ColumnBinding(fields, {}, []) if {"engine_id", "event"} <= fields.keys() else None

    def find_column(self, name: str) -> TableColumn | None:
        """Prefer an exact match of `name` to a match of its normalized form."""
        candidates = self._columns_by_key.get(normalize_name(name), []) if name else []
        matches = [column for column in candidates if column.name == name] or candidates
        if len(matches) > 1:
            raise InputError(f"{self._table.name} has {len(matches)} columns named {name}")
        return matches[0] if matches else None

    def _bind_sensors(
        self, sensors: Sequence[Sensor], position_index: int, overrides: SnapshotOverrides
    ) -> dict[int, SensorBinding]:
        entries = self._mapping.sensors
        sensor_names = [sensor.name for sensor in sensors]
        mapped_names = entries | overrides.sensors
        if unknown_names := [name for name in mapped_names if name not in sensor_names]:
            raise InputError(
                f"the mapping names the sensor {unknown_names[0]}, which this engine type lacks. "
                f"Its sensors are {', '.join(sensor_names)}."
            )
        bindings, missing_columns = {}, []
        for index, sensor in enumerate(sensors):
            is_mapped = sensor.name in mapped_names
            if (entries and not is_mapped) or overrides.sensors.get(sensor.name) == "":
                continue
            entry = _normalize_sensor_entry(entries.get(sensor.name, sensor.name))
            if sensor.name in overrides.sensors:
                entry = _override_sensor_entry(entry, overrides.sensors[sensor.name])
            name = _resolve_position(entry.column, self._mapping, position_index)
            column = self.find_column(name)
            # Sensors whose names differ only in case, such as P2 and p2, must not share a column.
            if column and (column.name == name or column.name not in sensor_names or is_mapped):
                unit = sensor.unit if entry.unit is None else entry.unit
                conversion = _resolve_conversion(entry, sensor)
                scaling = UnitConversion(entry.scale, entry.offset)
                ambient_gain = _compute_ambient_gain(unit, sensor, conversion)
                bindings[index] = SensorBinding(column, unit, conversion, scaling, ambient_gain)
            elif is_mapped and not sensor.optional:
                missing_columns.append(name)
        self.has_mapped_sensor |= bool(bindings)
        if missing_columns:
            raise self._create_missing_column_error(", ".join(missing_columns))
        return bindings

    def _bind_default_fields(self) -> dict[str, FieldTemplate]:
        """Bind each field to the column of the same name, if there is one."""
        return {name: [column] for name in FIELD_NAMES if (column := self.find_column(name))}

    def _bind_field(self, entry: ColumnName | ConstantField, position_index: int) -> FieldTemplate:
        if isinstance(entry, ConstantField):
            return [str(entry.value)]
        # Even indices are literal text, and odd indices are placeholder names.
        tokens = _PLACEHOLDER_PATTERN.split(_resolve_position(entry, self._mapping, position_index))
        if len(tokens) == 1:
            return [self._require_column(entry, position_index)]
        variables = self._get_template_variables()
        template: FieldTemplate = []
        for index, token in enumerate(tokens):
            if index % 2 == 0:
                template += [token] if token else []
            elif token in variables:
                template.append(variables[token])
            else:
                template.append(self._require_column(token, position_index))
        return template

    def _get_template_variables(self) -> dict[str, str]:
        match = re.search(self._mapping.file_name, self._source.path.name)
        if not match:
            raise ColumnBindingError(
                f"the name of {self._table.name} does not match the mapping's file_name"
            )
        return {
            "file": self._source.stem,
            "sheet": self._table.sheet,
            **match.groupdict(""),
            "folder": self._source.path.absolute().parent.name,
        }

    def _require_column(self, name: ColumnName, position_index: int) -> TableColumn:
        resolved_name = _resolve_position(name, self._mapping, position_index)
        if column := self.find_column(resolved_name):
            return column
        raise self._create_missing_column_error(resolved_name)

    def _create_missing_column_error(self, description: str) -> ColumnBindingError:
        header = ", ".join(repr(name[:40]) for name in (self._table.header or [])[:40])
        remedy = "Correct the mapping." if self._source.mapping else "Name it in a --mapping file."
        return ColumnBindingError(
            f"{self._table.name} has no column {description}. Its header is {header}. {remedy}"
        )
