"""One engine's plotted values in one flight phase, in bounded memory.

The newest flights are stored at full resolution. Older flights are downsampled into buckets. A
bucket stores each column's mean, and each measured column's minimum and maximum, so that steps and
spikes remain visible.
"""

import struct
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import cache
from itertools import compress, repeat
from math import isfinite, nan
from operator import attrgetter
from typing import TYPE_CHECKING

import numpy as np
from msgspec import Struct

from stream_monitor.arrays import BoolArray, FloatArray
from stream_monitor.messages import Assessment, ComponentHealth, Life, Status
from stream_monitor.report.payloads import EncodedSeries
from stream_monitor.values import SECONDS_PER_DAY, convert_to_unix_time

if TYPE_CHECKING:
    from stream_monitor.pipeline.results import AssessmentTable

CYCLE_COLUMN, TIME_COLUMN = 0, 1
AXIS_COLUMN_COUNT = 2
# Values are sent to the page as int16, in the range ±MAX_QUANTIZED.
MAX_QUANTIZED = 32_767
QUANTIZED_NAN = -32_768

_MISSING_HEALTH = ComponentHealth(nan, nan)
_MISSING_LIFE = Life(nan, nan, nan, nan)
_get_efficiency, _get_flow = attrgetter("efficiency"), attrgetter("flow")


class PlottedFlight(Struct, gc=False):
    """The fields of an `Assessment` or a `Divergence` that are charted."""

    cycle: int
    deltas: dict[str, float]
    phase: str | None = None
    time: datetime | None = None
    status: Status = "ok"
    excluded: dict[str, str] | None = None
    health: dict[str, ComponentHealth] | None = None
    rul: Life | None = None
    egt_margin: float | None = None
    values: dict[str, float] | None = None


type Flight = Assessment | PlottedFlight


class SeriesSchema(Struct, frozen=True):
    sensors: tuple[str, ...]  # those with a delta
    raw_sensors: tuple[str, ...]  # those with a raw value
    components: tuple[str, ...]
    row_format: struct.Struct
    columns: tuple[str, ...]
    contains_sensors: Callable[[Iterable[str]], bool]
    contains_raw_sensors: Callable[[Iterable[str]], bool]
    contains_components: Callable[[Iterable[str]], bool]

    @property
    def measured_columns(self) -> slice:
        """The columns of the deltas, the raw values and the margin."""
        count = len(self.sensors) + len(self.raw_sensors) + 1
        return slice(AXIS_COLUMN_COUNT, AXIS_COLUMN_COUNT + count)


@cache
def get_series_schema(
    sensors: tuple[str, ...], raw_sensors: tuple[str, ...], components: tuple[str, ...]
) -> SeriesSchema:
    columns = (
        *("cycle", "day"),
        *(f"delta:{name}" for name in sensors),
        *(f"value:{name}" for name in raw_sensors),
        "margin",
        *(f"{parameter}:{name}" for parameter in ("efficiency", "flow") for name in components),
        *("life", "life_low", "life_high", "judged"),
    )
    return SeriesSchema(
        sensors=sensors,
        raw_sensors=raw_sensors,
        components=components,
        row_format=struct.Struct(f"{len(columns)}f"),
        columns=columns,
        contains_sensors=set(sensors).issuperset,
        contains_raw_sensors=set(raw_sensors).issuperset,
        contains_components=set(components).issuperset,
    )


def build_series_rows(
    table: AssessmentTable, is_ok: BoolArray, raw_sensors: tuple[str, ...]
) -> FloatArray:
    """Return float64 rows in `SeriesSchema` order, with absolute cycles and Unix times."""
    raw_values = table.values[:, : len(raw_sensors)].copy()
    for row in compress(range(len(table)), table.excluded) if raw_sensors else ():
        for name in _list_impossible_sensors(table.excluded[row]):
            raw_values[row, raw_sensors.index(name)] = nan
    is_judged, other_rows = is_ok.copy(), np.flatnonzero(~is_ok)
    is_judged[other_rows] = [table.status[row] != "out_of_envelope" for row in other_rows.tolist()]
    return np.column_stack(
        [
            *(table.cycle, table.seconds, table.deltas, raw_values, table.egt_margin),
            *(table.efficiency, table.flow, table.life.median, table.life.low, table.life.high),
            is_judged,
        ]
    )


def _list_impossible_sensors(excluded: dict[str, str]) -> list[str]:
    """Their raw values are not charted: a sentinel such as 1e9 would quantize the others to 0."""
    return [name for name, reason in excluded.items() if reason == "out_of_bounds"]


class FlightBuckets(Struct, gc=False):
    """Aggregates of consecutive flights, oldest first."""

    flight_counts: FloatArray  # (buckets,)
    mean: FloatArray  # (buckets, columns)
    minimum: FloatArray  # (buckets, measured columns)
    maximum: FloatArray  # (buckets, measured columns)


class TimeSeries(Struct, gc=False):
    """Cycles and days are relative to `first_cycle` and `first_time`, to fit float32 precision."""

    schema: SeriesSchema
    first_cycle: int
    rows: bytearray  # (flights, columns) float32, at full resolution
    first_time: float | None = None  # Unix time, in seconds
    buckets: FlightBuckets | None = None

    def append_flight(self, flight: Flight, flight_limit: int) -> None:
        schema, deltas = self.schema, flight.deltas
        health, values = flight.health or {}, flight.values or {}
        if values and flight.excluded:
            values = values | dict.fromkeys(_list_impossible_sensors(flight.excluded), nan)
        if not (
            schema.contains_sensors(deltas)
            and schema.contains_raw_sensors(values)
            and schema.contains_components(health)
        ):
            schema = self._extend_schema(flight)
        components = [*map(health.get, schema.components, repeat(_MISSING_HEALTH))]
        life, margin = flight.rul or _MISSING_LIFE, flight.egt_margin
        self.rows += schema.row_format.pack(
            flight.cycle - self.first_cycle,
            self._compute_day_offset(flight.time) if flight.time else nan,
            *map(deltas.get, schema.sensors, repeat(nan)),
            *map(values.get, schema.raw_sensors, repeat(nan)),
            nan if margin is None else margin,
            *map(_get_efficiency, components),
            *map(_get_flow, components),
            life.median,
            life.low,
            life.high,
            flight.status != "out_of_envelope",
        )
        if len(self.rows) > flight_limit * schema.row_format.size:
            self.downsample_flights(flight_limit)

    def append_rows(self, rows: FloatArray, has_times: bool, flight_limit: int) -> None:
        """Append `rows` from `build_series_rows`, whose columns must match `self.schema`."""
        if has_times and self.first_time is None:
            self.first_time = next(filter(isfinite, rows[:, TIME_COLUMN].tolist()), None)
        stored = rows.astype(np.float32)
        stored[:, CYCLE_COLUMN] = rows[:, CYCLE_COLUMN] - self.first_cycle
        if has_times and self.first_time is not None:
            stored[:, TIME_COLUMN] = (rows[:, TIME_COLUMN] - self.first_time) / SECONDS_PER_DAY
        self.rows += stored.tobytes()
        if len(self.rows) > flight_limit * self.schema.row_format.size:
            self.downsample_flights(flight_limit)

    def downsample_flights(self, flight_limit: int) -> None:
        """Retain at most `flight_limit` rows, and about `flight_limit // 4` buckets."""
        table, max_buckets = self._view_table(), flight_limit // 4
        if len(table) > flight_limit:
            evicted = table[: -flight_limit // 2]
            measured = evicted[:, self.schema.measured_columns]
            added = FlightBuckets(np.ones(len(evicted), np.float32), evicted, measured, measured)
            parts = [self.buckets, added] if self.buckets else [added]
            self.buckets = _merge_buckets(parts, max_buckets)
            self.rows = bytearray(table[len(evicted) :].tobytes())
        elif self.buckets and len(self.buckets.flight_counts) > max_buckets:
            self.buckets = _merge_buckets([self.buckets], max_buckets)

    def encode_payload(self, phase: str | None) -> EncodedSeries:
        """Quantize each column to int16, scaled by its maximum absolute value."""
        buckets, table = self.buckets, self._view_table()
        if buckets:
            table = np.concatenate([buckets.mean, table])
        values = table[:, AXIS_COLUMN_COUNT:]
        full_scale = np.fmax.reduce(np.abs(values), initial=1e-20)  # never 0, as it is a divisor
        encoded_extremes = b""
        if buckets:
            extremes = np.concatenate([buckets.minimum, buckets.maximum])
            measured_scale = full_scale[: extremes.shape[1]]  # a view, so this updates full_scale
            np.fmax(measured_scale, np.fmax.reduce(np.abs(extremes)), out=measured_scale)
            encoded_extremes = _quantize_values(extremes, measured_scale)
        return EncodedSeries(
            phase=phase,
            columns=self.schema.columns[AXIS_COLUMN_COUNT:],
            first_cycle=self.first_cycle,
            first_time=self.first_time,
            axes=table[:, :AXIS_COLUMN_COUNT].tobytes(),
            flight_counts=buckets.flight_counts.tobytes() if buckets else b"",
            scales=(full_scale / MAX_QUANTIZED).tobytes(),
            values=_quantize_values(values, full_scale),
            extremes=encoded_extremes,
        )

    def _compute_day_offset(self, time: datetime) -> float:
        """Return the days from `first_time` to `time`. The first call sets `first_time`."""
        seconds = convert_to_unix_time(time)
        if self.first_time is None:
            self.first_time = seconds
        return (seconds - self.first_time) / SECONDS_PER_DAY

    def _view_table(self) -> FloatArray:
        return np.frombuffer(self.rows, np.float32).reshape(-1, len(self.schema.columns))

    def _extend_schema(self, flight: Flight) -> SeriesSchema:
        """Add NaN-filled columns for the sensors and components that are new in `flight`."""
        old = self.schema
        new = get_series_schema(
            tuple(dict.fromkeys([*old.sensors, *flight.deltas])),
            tuple(dict.fromkeys([*old.raw_sensors, *(flight.values or ())])),
            tuple(dict.fromkeys([*old.components, *(flight.health or ())])),
        )
        table = _reindex_columns(self._view_table(), old.columns, new.columns)
        self.rows = bytearray(table.tobytes())
        if buckets := self.buckets:
            old_measured = old.columns[old.measured_columns]
            new_measured = new.columns[new.measured_columns]
            buckets.mean = _reindex_columns(buckets.mean, old.columns, new.columns)
            buckets.minimum = _reindex_columns(buckets.minimum, old_measured, new_measured)
            buckets.maximum = _reindex_columns(buckets.maximum, old_measured, new_measured)
        self.schema = new
        return new


type SeriesByPhase = dict[str | None, TimeSeries]


def append_to_phase(series_by_phase: SeriesByPhase, flight: Flight, limit: int) -> None:
    """Append `flight` to the series of its phase, which retains `limit` single flights."""
    if not (series := series_by_phase.get(flight.phase)):
        series = TimeSeries(get_series_schema((), (), ()), flight.cycle, bytearray())
        series_by_phase[flight.phase] = series
    series.append_flight(flight, limit)


def encode_phases(series_by_phase: SeriesByPhase) -> list[EncodedSeries]:
    return [series.encode_payload(phase) for phase, series in series_by_phase.items()]


def _reindex_columns(
    table: FloatArray, old_columns: tuple[str, ...], new_columns: tuple[str, ...]
) -> FloatArray:
    """Return a copy of `table` with `new_columns`, NaN in those that are not in `old_columns`."""
    result = np.full((len(table), len(new_columns)), nan, np.float32)
    result[:, [new_columns.index(name) for name in old_columns]] = table
    return result


def _quantize_values(values: FloatArray, full_scale: FloatArray) -> bytes:
    quantized = values * (MAX_QUANTIZED / full_scale)
    np.fmax(np.rint(quantized, out=quantized), QUANTIZED_NAN, out=quantized)  # fmax replaces NaN
    return quantized.astype(np.int16).tobytes()


def _merge_buckets(parts: list[FlightBuckets], max_buckets: int) -> FlightBuckets:
    """Concatenate `parts`, and merge adjacent buckets until at most `max_buckets` remain.

    The bucket size is a power of two, so a later merge never has to split a bucket.
    """
    flight_counts = np.concatenate([part.flight_counts for part in parts])
    flight_offsets = (np.cumsum(flight_counts, dtype=np.float64) - flight_counts).astype(np.int64)
    bucket_indices = flight_offsets >> int(flight_offsets[-1] // max_buckets).bit_length()
    starts = np.flatnonzero(np.concatenate([[True], bucket_indices[1:] != bucket_indices[:-1]]))
    means = np.concatenate([part.mean for part in parts])
    is_present = ~np.isnan(means)
    weights = is_present * flight_counts[:, None]
    with np.errstate(invalid="ignore"):  # 0/0 gives NaN for a column with no value in a bucket.
        mean = np.add.reduceat(np.where(is_present, means, 0) * weights, starts)
        mean /= np.add.reduceat(weights, starts)
    return FlightBuckets(
        flight_counts=np.add.reduceat(flight_counts, starts),
        mean=mean,
        minimum=np.fmin.reduceat(np.concatenate([part.minimum for part in parts]), starts),
        maximum=np.fmax.reduceat(np.concatenate([part.maximum for part in parts]), starts),
    )
