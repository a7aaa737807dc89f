"""Parse and validate the fields and sensor values of one snapshot in a table's rows."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from stream_monitor.arrays import BoolArray, FloatArray
from stream_monitor.bundle.manifest import Sensor
from stream_monitor.ingest.mapping.binding import ColumnBinding, FieldTemplate, TableColumn
from stream_monitor.ingest.mapping.schema import TableMapping
from stream_monitor.ingest.parsing.altitude import compute_static_pascals, convert_to_feet
from stream_monitor.ingest.parsing.cells import CellParser, convert_to_text
from stream_monitor.ingest.parsing.labels import EXCEL_PADDING_PATTERN, LabelParser
from stream_monitor.ingest.parsing.midnight import MidnightUnwrapper
from stream_monitor.ingest.parsing.unit_check import ColumnSample
from stream_monitor.messages import MAX_CYCLE
from stream_monitor.units import SEA_LEVEL_PASCALS

_EXPECTED_NUMBER = "a number (a mapping can set `missing` and `decimal`)"

# The parsed columns of one frame, which its engine positions and snapshots may share.
type FrameCache = dict[Hashable, Any]


class _ParsedField[T](NamedTuple):
    values: T
    errors: pl.Series | None  # null for a valid row; None if all are valid


class RowParser:
    """Parses the columns of one `ColumnBinding`, and samples its sensors for the unit check."""

    def __init__(
        self,
        binding: ColumnBinding,
        mapping: TableMapping,
        cell_parser: CellParser,
        sensors: Sequence[Sensor],
    ) -> None:
        self._binding = binding
        self._mapping = mapping
        self._cell_parser = cell_parser
        self._sensor_count = len(sensors)
        self._row_errors: pl.Series  # each row's first error in the current frame, or null
        self._cache: FrameCache = {}
        self._midnight_unwrapper = MidnightUnwrapper(mapping.timezone)
        self.samples = {
            index: ColumnSample(sensors[index], sensor_binding)
            for index, sensor_binding in binding.sensors.items()
        }

    def parse_frame(self, frame: pl.DataFrame, cache: FrameCache) -> pl.DataFrame:
        """Return a row for each row of `frame`, a frame of a `RawTable`.

        The result has the bound fields, `line`, `sensors`, `has_values` (whether any sensor has a
        value), `row_error`, `mapping_counter<index>` and, for recorder data, `altitude` in feet.
        """
        self._row_errors, self._cache = frame["row_error"], cache
        no_cycles = frame["line"].clear(frame.height)
        columns = {"line": frame["line"], "cycle": no_cycles}
        for field, template in self._binding.fields.items():
            if (key := (field, *template)) not in cache:
                cache[key] = self._parse_field(frame, field, template)
            columns[field], errors = cache[key]
            self._add_errors(errors)
        sample_mask = np.ones(frame.height, bool)
        if self._binding.altitude and (recorder := self._mapping.recorder):
            cells = self._parse_numeric_column(frame, self._binding.altitude).values
            feet = convert_to_feet(cells, recorder.altitude, "[recorder] altitude")
            columns["altitude"] = pl.Series(feet)
            if "time" in columns:
                engine_ids, times = columns["engine_id"], columns["time"]
                columns["time"] = self._midnight_unwrapper.unwrap_times(engine_ids, times)
            # Values at idle are outside the sensors' typical ranges, so only cruise is sampled.
            sample_mask = feet >= recorder.cruise_above_ft
        sensor_values = self._parse_sensors(frame, sample_mask)
        columns["has_values"] = pl.Series(~np.isnan(sensor_values).all(axis=0))
        columns["sensors"] = pl.Series(np.ascontiguousarray(sensor_values.T))
        if self._binding.sensors:
            self._flag_unordered_readings(columns)
        for index, column in enumerate(self._binding.counters):
            counts = self._parse_numeric_column(frame, column).values
            columns[f"mapping_counter{index}"] = pl.Series(counts, nan_to_null=True)
        return pl.DataFrame(columns | {"row_error": self._row_errors})

    def _flag_unordered_readings(self, columns: dict[str, pl.Series]) -> None:
        fields = [name for name in ("cycle", "time") if name in self._binding.fields]
        if self._mapping.recorder:  # a sample with no cycle would be separated from its flight
            fields = fields[:1]
        if not columns[fields[0]].has_nulls():
            return
        is_unordered = columns[fields[0]].is_null() & columns[fields[-1]].is_null()
        if "event" in columns:
            is_unordered &= columns["has_values"] | columns["event"].is_null()
        detail = f"{fields[0]} is empty" if len(fields) == 1 else "cycle and time are both empty"
        self._add_errors(_create_errors(is_unordered, detail))

    def _parse_sensors(self, frame: pl.DataFrame, sample_mask: BoolArray) -> FloatArray:
        """Return (sensors, rows) values in the sensors' units, with NaN where missing."""
        sensor_values = np.full((self._sensor_count, frame.height), np.nan)
        excess_pascals = self._parse_ambient_pascals(frame) - SEA_LEVEL_PASCALS
        sample_rows = np.flatnonzero(sample_mask)
        for index, (column, _, conversion, scaling, ambient_gain) in self._binding.sensors.items():
            values, errors = self._parse_numeric_column(frame, column)
            self._add_errors(errors)
            with np.errstate(over="ignore"):
                values = scaling(values)
                if ambient_gain:  # refer the value to sea level, as `conversion` assumes
                    values = values + ambient_gain / conversion.scale * excess_pascals
                sensor_values[index] = conversion(values)
            self.samples[index].add_values(values[sample_rows])
        sensor_values[np.isinf(sensor_values)] = np.nan
        if shared_sensors := self._binding.shared_sensors:  # these alone do not make a snapshot
            own_values = np.delete(sensor_values, list(shared_sensors), axis=0)
            sensor_values[:, np.isnan(own_values).all(axis=0)] = np.nan
        return sensor_values

    def _parse_ambient_pascals(self, frame: pl.DataFrame) -> FloatArray | float:
        if not (ambient := self._binding.ambient):
            return np.nan
        cells, errors = self._parse_numeric_column(frame, ambient.column)
        self._add_errors(errors)
        feet = pl.Series(convert_to_feet(cells, ambient.entry, "ambient"), nan_to_null=True)
        if self._mapping.recorder:  # it may be recorded in other rows than the gauge pressure
            feet = feet.interpolate()
        return compute_static_pascals(feet.to_numpy())

    def _render_template(self, frame: pl.DataFrame, template: FieldTemplate) -> pl.Series:
        if len(template) == 1 and isinstance(template[0], TableColumn):
            return frame[template[0].key]
        parts = []
        for part in template:
            if isinstance(part, TableColumn):
                text = self._cell_parser.parse_text(frame[part.key])
                parts.append(pl.lit(text.str.replace(EXCEL_PADDING_PATTERN, "")))
            else:
                parts.append(pl.lit(part))
        return frame.with_columns(rendered=pl.concat_str(parts))["rendered"]

    def _parse_field(
        self, frame: pl.DataFrame, field: str, template: FieldTemplate
    ) -> _ParsedField[pl.Series]:
        if field not in ("time", "cycle"):
            return _ParsedField(*LabelParser(field, template, self._mapping).parse_frame(frame))
        cells = self._render_template(frame, template)
        if field == "time":
            times, is_invalid = self._cell_parser.parse_times(cells)
            expected = "a date and time (a mapping can set `time_format`)"
            return _ParsedField(times, _describe_invalid_cells(is_invalid, cells, field, expected))
        cycles, is_invalid = self._cell_parser.parse_numbers(cells)
        is_invalid |= ~(cycles.is_between(0, MAX_CYCLE) & (cycles == cycles.floor())).fill_null(
            True
        )
        expected = f"a whole number from 0 to {MAX_CYCLE:,}"
        errors = _describe_invalid_cells(is_invalid, cells, field, expected)
        return _ParsedField(cycles.set(is_invalid, None).cast(pl.Int64), errors)

    def _parse_numeric_column(
        self, frame: pl.DataFrame, column: TableColumn
    ) -> _ParsedField[FloatArray]:
        if column not in self._cache:
            cells = frame[column.key]
            values, is_invalid = self._cell_parser.parse_number_array(cells)
            errors = _describe_invalid_cells(is_invalid, cells, column.name, _EXPECTED_NUMBER)
            self._cache[column] = _ParsedField(values, errors)
        return self._cache[column]

    def _add_errors(self, errors: pl.Series | None) -> None:
        """Set `errors` for the rows that have no error yet."""
        if errors is not None:
            self._row_errors = self._row_errors.fill_null(errors)


def _create_errors(mask: pl.Series, detail: str | pl.Series) -> pl.Series | None:
    return pl.select(pl.when(mask).then(pl.lit(detail))).to_series() if mask.any() else None


def _describe_invalid_cells(
    is_invalid: pl.Series | BoolArray, cells: pl.Series, name: str, expected: str
) -> pl.Series | None:
    if not is_invalid.any():
        return None
    excerpts = convert_to_text(cells).str.head(40)
    return _create_errors(
        pl.Series(is_invalid), f"{name} is '" + excerpts + f"', which is not {expected}"
    )
