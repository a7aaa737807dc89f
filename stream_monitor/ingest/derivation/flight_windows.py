"""Find the take-off and the stable cruise in one flight's recorder data, at any sample rate.

The stability criterion follows aircraft cruise reports: five consecutive 20 s periods must agree
within tolerances.
"""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view

from stream_monitor.arrays import BoolArray, FloatArray, IntArray
from stream_monitor.ingest.mapping.schema import RecorderSettings

MAX_SAMPLE_INTERVAL_SECONDS = 8
CRUISE_SECONDS = 100
_PERIOD_SECONDS = 20
_CRUISE_STEP_SECONDS = 5  # between candidate windows; divides `_PERIOD_SECONDS`
_TAKEOFF_SECONDS = 5
# Removes dropouts of up to half this length. A median leaves a monotonic climb unchanged.
_ALTITUDE_FILTER_SECONDS = 21
_MAX_RUNWAY_ALTITUDE_FT = 15_000
_MIN_TAKEOFF_SPEED_FRACTION = 0.8  # of the flight's maximum; fully derated take-offs exceed it
_ROLL_SECONDS = (10, 120)  # the shortest and the longest time at take-off power on the ground
_RUNWAY_TOLERANCE_FT = 10  # above the runway's altitude; the resolution of some recorders
_AIRBORNE_HEIGHT_FT = 100  # exceeds a runway's slope and the static port's error in the roll
_THRUST_REDUCTION_HEIGHT_FT = 1_500  # take-off thrust ends at about this height
_MAX_INITIAL_CLIMB_SECONDS = 300  # from lift-off to that height; the time limit of take-off thrust
_MAX_CLIMB_RATE_FT_PER_SECOND = 300  # five times an airliner's; a faster rise is a fill value
_MAX_TAXI_HEIGHT_FT = 500  # the median height before a take-off, which excludes a go-around


class ParameterSeries(NamedTuple):
    """The valid samples of one recorded parameter."""

    seconds: FloatArray  # ascending
    values: FloatArray

    @classmethod
    def from_column(
        cls,
        seconds: FloatArray,
        values: FloatArray,
        bounds: tuple[float, float] = (-np.inf, np.inf),
    ) -> ParameterSeries:
        values = np.ascontiguousarray(values)
        is_valid = (values >= bounds[0]) & (values <= bounds[1])
        return cls(seconds, values) if is_valid.all() else cls(seconds[is_valid], values[is_valid])

    def select_time_range(self, start: float, stop: float) -> ParameterSeries:
        """Both limits are inclusive."""
        rows = slice(self.seconds.searchsorted(start), self.seconds.searchsorted(stop, "right"))
        return ParameterSeries(self.seconds[rows], self.values[rows])

    def compute_half_width(self, window_seconds: float) -> int:
        """Return the number of samples, at least one, on each side of a window's center."""
        intervals = np.diff(self.seconds)
        if not len(intervals := intervals[intervals > 0]):
            return 0
        return int(np.clip(window_seconds / np.median(intervals) / 2, 1, len(intervals)))

    def filter_median(self, window_seconds: float, start: float, stop: float) -> ParameterSeries:
        """Return the samples from `start` to `stop`, after a median filter."""
        margin = window_seconds + MAX_SAMPLE_INTERVAL_SECONDS
        series = self.select_time_range(start - margin, stop + margin)
        if half_width := series.compute_half_width(window_seconds):
            padded = pl.Series(np.pad(series.values, half_width, mode="reflect"))
            medians = padded.rolling_median(2 * half_width + 1).slice(2 * half_width)
            series = series._replace(values=medians.to_numpy())
        return series.select_time_range(start, stop)


class TimeWindow(NamedTuple):
    start: float  # seconds
    stop: float

    @property
    def center(self) -> float:
        return (self.start + self.stop) / 2


def find_takeoff_window(
    speed: ParameterSeries, altitude: ParameterSeries, egt: ParameterSeries | None
) -> TimeWindow | None:
    """Return the seconds around the peak of `egt`, else of `speed`, in the initial climb."""
    if not len(speed.values) or not len(altitude.values):
        return None
    edges = np.flatnonzero(np.diff(_detect_high_power(speed), prepend=False, append=False))
    for start_index, stop_index in edges.reshape(-1, 2):  # a run-up or an aborted take-off fails
        high_power = TimeWindow(speed.seconds[start_index], speed.seconds[stop_index - 1])
        if climb := _find_initial_climb(altitude, high_power):
            break
    else:
        return None
    candidates = egt.filter_median(_TAKEOFF_SECONDS, *climb) if egt else None
    if candidates is None or not len(candidates.values):
        candidates = speed.filter_median(_TAKEOFF_SECONDS, *climb)
    if not len(candidates.values):
        return None
    peak_seconds = candidates.seconds[candidates.values.argmax()]
    return TimeWindow(peak_seconds - _TAKEOFF_SECONDS / 2, peak_seconds + _TAKEOFF_SECONDS / 2)


def _detect_high_power(speed: ParameterSeries) -> BoolArray:
    """Return whether the median of the `_TAKEOFF_SECONDS` around each sample is at take-off power.

    A median exceeds a threshold if most of its values do, which is much faster to count.
    """
    half_width = speed.compute_half_width(_TAKEOFF_SECONDS)
    padded, width = np.pad(speed.values, half_width, mode="reflect"), 2 * half_width + 1
    max_speed = np.sort(sliding_window_view(padded, width)[::width])[:, half_width].max()
    counts = np.append(0, np.cumsum(padded > _MIN_TAKEOFF_SPEED_FRACTION * max_speed))
    return counts[width:] - counts[:-width] > half_width


def _find_initial_climb(altitude: ParameterSeries, high_power: TimeWindow) -> TimeWindow | None:
    """Return the time from lift-off to thrust reduction, if `high_power` starts with a take-off."""
    shortest_roll, longest_roll = _ROLL_SECONDS
    if high_power.stop - high_power.start < shortest_roll:
        return None
    roll = altitude.filter_median(
        _ALTITUDE_FILTER_SECONDS, high_power.start, high_power.start + shortest_roll
    )
    if not len(roll.values):
        return None
    runway_altitude = np.median(roll.values)
    if runway_altitude > _MAX_RUNWAY_ALTITUDE_FT or np.ptp(roll.values) > _AIRBORNE_HEIGHT_FT:
        return None
    stop = high_power.start + longest_roll + _MAX_INITIAL_CLIMB_SECONDS
    seconds, altitudes = altitude.filter_median(_ALTITUDE_FILTER_SECONDS, high_power.start, stop)
    heights = altitudes - runway_altitude
    if not (heights > _THRUST_REDUCTION_HEIGHT_FT).any():
        return None
    last_index = np.argmax(heights > _THRUST_REDUCTION_HEIGHT_FT)
    airborne_index = np.argmax(heights > _AIRBORNE_HEIGHT_FT)
    liftoff_index = np.flatnonzero(heights[:airborne_index] <= _RUNWAY_TOLERANCE_FT)[-1]
    climb = slice(liftoff_index, last_index + 1)
    max_rises = _MAX_CLIMB_RATE_FT_PER_SECOND * np.maximum(np.diff(seconds[climb]), 1)
    earlier_altitudes = altitude.select_time_range(-np.inf, high_power.start + shortest_roll).values
    if (
        (np.diff(heights[climb]) > max_rises).any()
        or seconds[liftoff_index] > min(high_power.start + longest_roll, high_power.stop)
        or np.median(earlier_altitudes) > runway_altitude + _MAX_TAXI_HEIGHT_FT
    ):
        return None
    return TimeWindow(seconds[liftoff_index], min(seconds[last_index], high_power.stop))


def find_cruise_window(
    speed: ParameterSeries, altitude: ParameterSeries, recorder: RecorderSettings
) -> TimeWindow | None:
    """Return the window with the least variation, of those within the tolerances."""
    cruise_seconds = altitude.seconds[altitude.values >= recorder.cruise_above_ft]
    if not len(cruise_seconds):
        return None
    start, stop = cruise_seconds[0] - CRUISE_SECONDS, cruise_seconds[-1] + _PERIOD_SECONDS
    speed, altitude = speed.select_time_range(start, stop), altitude.select_time_range(start, stop)
    if not len(speed.values):
        return None
    seconds, (speeds, altitudes) = _resample_to_1hz(speed, altitude)
    if len(seconds) < CRUISE_SECONDS:
        return None
    last_speed, speed_variation = _compute_variation(speeds)
    last_altitude, altitude_variation = _compute_variation(altitudes)
    with np.errstate(all="ignore"):
        speed_variation /= np.abs(last_speed) * recorder.speed_tolerance_percent / 100
    altitude_variation /= recorder.altitude_tolerance_ft
    is_stable = (speed_variation <= 1) & (altitude_variation <= 1)
    candidates = np.flatnonzero(is_stable & (last_altitude >= recorder.cruise_above_ft))
    if not len(candidates):
        return None
    best_index = candidates[np.hypot(speed_variation, altitude_variation)[candidates].argmin()]
    last_second = seconds[best_index * _CRUISE_STEP_SECONDS + CRUISE_SECONDS - 1]
    return TimeWindow(last_second - CRUISE_SECONDS + 1, last_second)


def _resample_to_1hz(*parameters: ParameterSeries) -> tuple[IntArray, FloatArray]:
    """Return the seconds, and each parameter's median in each, which is NaN if it has no sample.

    A gap is shortened to two periods, so that one wrong time cannot make the arrays huge.
    """
    medians = [_compute_second_medians(series) for series in parameters]
    seconds = np.sort(np.concatenate([series.seconds for series in medians]), kind="stable")
    steps = np.diff(seconds, prepend=seconds[0]).clip(max=2 * _PERIOD_SECONDS)
    indices = steps.cumsum().astype(np.int64)
    resampled = np.full((len(parameters), indices[-1] + 1), np.nan, np.float32)  # sorts faster
    for row, series in zip(resampled, medians, strict=True):
        row[indices[seconds.searchsorted(series.seconds)]] = series.values
    offsets = np.zeros(resampled.shape[1], np.int64)
    offsets[indices] = seconds - indices
    return np.arange(len(offsets)) + np.maximum.accumulate(offsets), resampled


def _compute_second_medians(series: ParameterSeries) -> ParameterSeries:
    seconds = np.floor(series.seconds)
    starts = np.flatnonzero(np.diff(seconds, prepend=-np.inf))
    counts = np.diff(starts, append=len(seconds))
    # The limit bounds the memory if a few seconds have most of the samples.
    columns = np.arange(min(counts.max(), 4 * len(seconds) // len(starts)))
    padded = series.values.take(starts[:, None] + columns, mode="clip")
    padded[columns >= counts[:, None]] = np.nan
    (medians,) = _compute_quantiles(padded, counts.clip(max=len(columns)), 0.5)
    return ParameterSeries(seconds[starts], medians)


def _compute_variation(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the last period's median and the variation, for each candidate window of `values`.

    The variation is the greater of the range of the period medians, which detects drift, and the
    interquartile range, which detects oscillation within a period. It is NaN if a period is empty.
    """
    step, cumulative_counts = _CRUISE_STEP_SECONDS, np.append(0, np.cumsum(~np.isnan(values)))
    (periods, period_counts), (windows, window_counts) = (
        (
            sliding_window_view(values, width)[::step],
            (cumulative_counts[width:] - cumulative_counts[:-width])[::step],
        )
        for width in (_PERIOD_SECONDS, CRUISE_SECONDS)
    )
    (medians,) = _compute_quantiles(periods, period_counts, 0.5)
    medians[period_counts < _PERIOD_SECONDS // MAX_SAMPLE_INTERVAL_SECONDS] = np.nan
    period_starts = range(0, CRUISE_SECONDS // step, _PERIOD_SECONDS // step)
    window_medians = np.array([medians[start:][: len(windows)] for start in period_starts])
    lower_quartile, upper_quartile = _compute_quantiles(windows, window_counts, 0.25, 0.75)
    variation = np.maximum(np.ptp(window_medians, axis=0), upper_quartile - lower_quartile)
    return window_medians[-1], variation


def _compute_quantiles(rows: FloatArray, counts: IntArray, *quantiles: float) -> list[FloatArray]:
    """Like `np.nanquantile`, which loops in Python. A row has `counts` values that are not NaN."""
    ordered, row_starts = np.sort(rows).ravel(), np.arange(len(rows)) * rows.shape[1]
    results = []
    for quantile in quantiles:
        fraction, index = np.modf((counts - 1).clip(min=0) * quantile)
        lower_index = row_starts + index.astype(np.int64)
        lower, upper = ordered[lower_index], ordered[lower_index + (fraction > 0)]
        results.append(lower + fraction * (upper - lower))
    return results
