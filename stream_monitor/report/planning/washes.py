"""Predicts the EGT margin that a wash would recover, from a fleet's past washes.

Fouling saturates, so recovery = amplitude × (1 − exp(−cycles since clean / time constant)). The
amplitude is fitted by least squares for each time constant of a grid, and the curves are averaged
by their likelihood.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_monitor.arrays import FloatArray
from stream_monitor.report.payloads import PastWash, WashForecast

MIN_WASH_COUNT = 4  # the fewest that leave a usable estimate of the scatter
# Cycles: from fouling that saturates within weeks to fouling that is linear between washes.
TIME_CONSTANTS = np.geomspace(100, 3000, 12)
NORMAL_QUANTILE = 1.645  # of a 90% interval


class WashModel(NamedTuple):
    amplitudes: FloatArray  # (time constants,)
    weights: FloatArray  # (time constants,) they sum to 1
    scatter: float  # the standard deviation of a new wash's recovery, at the median interval
    quantile: float  # Student's t, for a 90% interval
    median_interval: float  # cycles
    is_effective: bool  # whether the mean recovery is significantly above zero

    @property
    def threshold(self) -> float:
        """The recovery at the fleet's median interval, from which a wash is due."""
        shapes = _compute_fouling(np.array([self.median_interval]))
        return float(self.weights @ (self.amplitudes * shapes[:, 0]))

    def forecast_washes(self, cycles_since_wash: Sequence[int]) -> list[WashForecast]:
        cycles = np.array(cycles_since_wash, float)
        shapes = _compute_fouling(cycles)
        curves = self.amplitudes[:, None] * shapes
        mean = self.weights @ curves
        # An engine's own amplitude differs from the fleet's, so the scatter grows with fouling.
        growth = self.weights @ (shapes / _compute_fouling(np.array([self.median_interval])))
        variance = (self.scatter * growth) ** 2 + self.weights @ (curves - mean) ** 2
        half_width = self.quantile * np.sqrt(variance)
        columns = np.maximum([mean, mean - half_width, mean + half_width], 0).round(1).tolist()
        is_due = (cycles >= self.median_interval) & self.is_effective
        return [WashForecast(*row) for row in zip(*columns, is_due.tolist(), strict=True)]


def fit_wash_model(washes: Sequence[PastWash]) -> WashModel | None:
    """Every one of `washes` must have a positive interval and a recovery."""
    if (count := len(washes)) < MIN_WASH_COUNT:
        return None
    intervals = np.array([wash.interval for wash in washes], float)
    recoveries = np.array([wash.recovery for wash in washes], float)
    noise_variances = np.array([wash.std for wash in washes]) ** 2
    # The median represents the scatter between washes, so that no precise one outweighs the rest.
    precisions = 1 / (noise_variances + max(np.median(noise_variances), 1e-6))
    precisions /= precisions.mean()
    shapes = _compute_fouling(intervals)
    amplitudes = shapes @ (precisions * recoveries) / (shapes**2 @ precisions)
    squared_errors = (recoveries - amplitudes[:, None] * shapes) ** 2 @ precisions + 1e-12
    weights = (squared_errors / squared_errors.min()) ** (-(count - 1) / 2)
    weights /= weights.sum()
    variance = float(weights @ squared_errors) / (count - 1)
    # The method of moments: what the measurements' noise does not explain is the true scatter. It
    # is no smaller than the standard error of that difference.
    unexplained = variance - float(np.mean(precisions * noise_variances))
    true_variance = max(unexplained, variance * (2 / count) ** 0.5)
    # The first term of the expansion of Student's t about the normal quantile.
    quantile = NORMAL_QUANTILE + (NORMAL_QUANTILE**3 + NORMAL_QUANTILE) / (4 * (count - 2))
    return WashModel(
        amplitudes=amplitudes,
        weights=weights,
        scatter=(true_variance + variance / count) ** 0.5,
        quantile=quantile,
        median_interval=float(np.median(intervals)),
        is_effective=bool(np.mean(precisions * recoveries) > quantile * (variance / count) ** 0.5),
    )


def _compute_fouling(cycles: FloatArray) -> FloatArray:
    """Return (time constants, n): the fraction of its limit that fouling has reached."""
    return -np.expm1(-cycles / TIME_CONSTANTS[:, None])
