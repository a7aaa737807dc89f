"""The trend of the EGT margin: its smoothed value, slope, projected end and wash recoveries."""

from typing import NamedTuple

import numpy as np

from stream_monitor.arrays import FloatArray
from stream_monitor.pipeline.admission.rows import RowTable
from stream_monitor.pipeline.prognosis.margin_filter import (
    LEVEL,
    LEVEL_NOISE,
    RECOVERY,
    RECOVERY_SUM,
    SLOPE,
    STATE_SIZE,
)
from stream_monitor.pipeline.prognosis.margin_scan import (
    MIN_RECOVERY_READINGS,
    MarginEstimates,
    MarginSeries,
    MarginState,
    scan_margins,
)

# Standard deviations from the mean to each end of a 90% interval.
INTERVAL_Z = 1.645
# Standard deviations from zero beyond which a slope or a recovery is given: 2.3% on each side.
SIGNIFICANT_Z = 2.0
# K per 1,000 cycles, and K. A more precise slope or recovery is given even near zero.
MAX_FLAT_SLOPE_STD, MAX_FLAT_RECOVERY_STD = 2.0, 1.0
# Readings before the first slope. A design choice.
MIN_TREND_READINGS = 20


class MarginTrends(NamedTuple):
    """The fields of `messages.MarginTrend`. Every array is (n,), NaN where there is no value."""

    smoothed: FloatArray
    per_1000_cycles: FloatArray
    zero_cycle: FloatArray
    wash_recovery: FloatArray
    smoothed_low: FloatArray
    smoothed_high: FloatArray
    per_1000_cycles_low: FloatArray
    per_1000_cycles_high: FloatArray
    zero_cycle_low: FloatArray
    zero_cycle_high: FloatArray
    wash_recovery_low: FloatArray
    wash_recovery_high: FloatArray
    wash_cycle: FloatArray
    unreported_wash_cycle: FloatArray


class _Interval(NamedTuple):
    value: FloatArray
    low: FloatArray
    high: FloatArray


def create_empty_trends(row_count: int) -> MarginTrends:
    return MarginTrends(*[np.full(row_count, np.nan)] * len(MarginTrends._fields))


@np.errstate(invalid="ignore", divide="ignore")
def track_margin(state: MarginState, rows: RowTable, series: MarginSeries) -> MarginTrends:
    """Update `state` with the margins and the events of `rows`, and return each margin's trend."""
    estimates, kelvin = scan_margins(state, rows, series), series.kelvin
    covariance = estimates.moments.transpose(1, 2, 0)
    mean = covariance[STATE_SIZE]
    level = np.where(estimates.reading_count > 0, mean[LEVEL], np.nan)
    smoothed = _create_interval(level, covariance[LEVEL, LEVEL], np.inf)
    recovery = _estimate_recovery(estimates, kelvin)
    slope, zero_age = _project_margin(estimates, kelvin)
    zero_cycle = _Interval(*(age - (rows.cycle - rows.reported_cycle) for age in zero_age))
    values, lows, highs = zip(smoothed, slope, zero_cycle, recovery, strict=True)
    wash_cycles = (estimates.wash_cycle, estimates.unreported_wash_cycle)
    return MarginTrends(
        *values,
        *(bound for bounds in zip(lows, highs, strict=True) for bound in bounds),
        *(np.where(cycle > 0, cycle - 1, np.nan) for cycle in wash_cycles),
    )


def _create_interval(value: FloatArray, variance: FloatArray, max_flat_std: float) -> _Interval:
    """NaN where `value` is not significant, unless its σ is below `max_flat_std`."""
    std = np.sqrt(variance)
    value = np.where((np.abs(value) > SIGNIFICANT_Z * std) | (std < max_flat_std), value, np.nan)
    return _Interval(value, value - INTERVAL_Z * std, value + INTERVAL_Z * std)


def _estimate_recovery(estimates: MarginEstimates, kelvin: float) -> _Interval:
    """A wash cannot lower the margin, so a significant loss has another cause and gives NaN."""
    jump = estimates.moments[:, STATE_SIZE, RECOVERY]
    variance = estimates.moments[:, RECOVERY, RECOVERY]
    is_valid = estimates.since_wash > MIN_RECOVERY_READINGS
    jump = np.where(is_valid & (jump > -SIGNIFICANT_Z * np.sqrt(variance)), jump, np.nan)
    value = _create_interval(jump, variance, MAX_FLAT_RECOVERY_STD * kelvin).value
    # The interval is always given: a mean over only the significant recoveries would be too high.
    return _create_interval(jump, variance, np.inf)._replace(value=np.maximum(value, 0))


def _project_margin(estimates: MarginEstimates, kelvin: float) -> tuple[_Interval, _Interval]:
    """Return the slope net of washes, and the age at which it takes the level to zero.

    The first wash is left out of the slope, because it also removed fouling from before the record.
    """
    covariance = estimates.moments.transpose(1, 2, 0)
    weight = 1000 / np.maximum(estimates.washed_cycles, 1)
    slope_column = covariance[:, SLOPE] + weight * covariance[:, RECOVERY_SUM]
    slope = np.where(
        estimates.reading_count >= MIN_TREND_READINGS, slope_column[STATE_SIZE], np.nan
    )
    variance = slope_column[SLOPE] + weight * slope_column[RECOVERY_SUM]
    slope_interval = _create_interval(slope, variance, MAX_FLAT_SLOPE_STD * kelvin)

    # Fieller's interval: the roots t, in 1,000 cycles, of (level + slope t)² = z² var(t), where
    # var(t) includes the process noise of the cycles to come.
    slope = np.where(slope < -SIGNIFICANT_Z * np.sqrt(variance), slope, np.nan)
    level = np.maximum(covariance[STATE_SIZE, LEVEL], 0)
    process_noise = 1000 * kelvin**2 * (estimates.probabilities * LEVEL_NOISE).sum(axis=1)
    a = slope**2 - INTERVAL_Z**2 * variance
    b = INTERVAL_Z**2 * (slope_column[LEVEL] + process_noise / 2) - level * slope
    c = level**2 - INTERVAL_Z**2 * covariance[LEVEL, LEVEL]
    root = np.sqrt(np.maximum(b**2 - a * c, 0))
    times = -level / slope, np.maximum((b - root) / a, 0), (b + root) / a
    return slope_interval, _Interval(*(estimates.cycle + 1000 * time for time in times))
