"""Estimate the noise of a history's readings, and detect outliers."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter
from scipy.optimize import nnls

from stream_monitor.arrays import BoolArray, FloatArray, IntArray
from stream_monitor.bundle.manifest import compute_noise_std

_MEDIAN_WINDOW = 11  # readings
_OUTLIER_THRESHOLD = 6.0  # robust standard deviations
_MAD_TO_STD = 1.4826
_MIN_RELATIVE_NOISE = 2e-6  # close to the resolution of float32


@dataclass(frozen=True)
class NoiseEstimate:
    """The absolute and relative terms of `compute_noise_std`, each of shape (sensors,)."""

    absolute: FloatArray
    relative: FloatArray

    def compute_std(self, readings: FloatArray) -> FloatArray:
        return compute_noise_std(self.absolute, self.relative, readings)


def estimate_quantization_noise(readings: FloatArray) -> FloatArray:
    """Return each column's rounding noise, (sensors,). It needs more than 3 distinct values."""
    noise_stds = []
    for column in readings.T:
        values = np.unique(column[np.isfinite(column)])
        step = np.diff(values).min() if len(values) > 3 else 0.0
        magnitude = np.median(np.abs(values)) if len(values) else 1.0
        noise_stds.append(max(step / np.sqrt(12), _MIN_RELATIVE_NOISE * magnitude, 1e-12))
    return np.array(noise_stds)


def find_inliers(residuals: FloatArray, min_noise: FloatArray) -> BoolArray:
    """Return a mask (n, sensors) that is false for missing residuals and outliers.

    An outlier deviates from the running median by more than _OUTLIER_THRESHOLD. A row with two or
    more outliers is excluded entirely, because an invalid input is the likely cause.
    """
    is_finite = np.isfinite(residuals)
    deviation = np.abs(residuals - _compute_running_median(residuals))
    global_mad = np.ma.median(np.ma.masked_invalid(deviation), axis=0).filled(0)
    # The local MAD prevents false outliers in regions where the model fits poorly.
    robust_std = _MAD_TO_STD * np.maximum(global_mad, _compute_running_median(deviation))
    outliers = deviation > _OUTLIER_THRESHOLD * np.maximum(robust_std, min_noise)
    return is_finite & ~outliers & (outliers.sum(1, keepdims=True) < 2)


def _compute_running_median(values: FloatArray) -> FloatArray:
    medians = np.zeros_like(values)
    for column, median in zip(values.T, medians.T, strict=True):
        is_finite = np.isfinite(column)
        median[is_finite] = median_filter(column[is_finite], _MEDIAN_WINDOW, mode="mirror")
    return medians


def estimate_noise(
    residuals: FloatArray, readings: FloatArray, engine: IntArray, min_noise: FloatArray
) -> NoiseEstimate:
    """Estimate noise from each engine's successive residual differences, which cancel slow wear."""
    half_squared_differences = np.diff(residuals, axis=0) ** 2 / 2
    half_squared_differences[np.diff(engine) != 0] = np.nan
    squared_readings = (readings[1:] ** 2 + readings[:-1] ** 2) / 2
    variances = np.zeros((residuals.shape[1], 2))
    for sensor_index, (half_squared_difference, squared_reading) in enumerate(
        zip(half_squared_differences.T, squared_readings.T, strict=True)
    ):
        is_finite = np.isfinite(half_squared_difference)
        if is_finite.sum() > 1:
            magnitude = squared_reading[is_finite].mean() or 1.0
            terms = np.column_stack(
                [np.ones(is_finite.sum()), squared_reading[is_finite] / magnitude]
            )
            variances[sensor_index] = nnls(terms, half_squared_difference[is_finite])[0] / [
                1,
                magnitude,
            ]
    absolute, relative = np.sqrt(variances.T)
    return NoiseEstimate(np.maximum(absolute, min_noise), relative)
