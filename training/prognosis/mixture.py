"""Fit a Gaussian mixture to moving averages of health."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from stream_monitor.arrays import FloatArray

MAX_FITTED_ROWS = 10_000
EM_ITERATIONS = 40
MIN_VARIANCE = 0.01  # in one reading's noise; that of a mean of 100 readings


def fit_gaussian_mixture(
    points: FloatArray, weight: FloatArray, cluster_count: int, rng: np.random.Generator
) -> GaussianMixture:
    """`points` (n, modes) are in units of one reading's noise, and average `weight` readings.

    A mean of few readings is mostly noise, which callers add separately, so it is rarely used.
    """
    probability = np.minimum(weight, np.median(weight), dtype=float) ** 2
    rows = rng.choice(len(weight), MAX_FITTED_ROWS, p=probability / probability.sum())
    mixture = GaussianMixture(
        cluster_count, max_iter=EM_ITERATIONS, reg_covar=MIN_VARIANCE, random_state=0
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return mixture.fit(points[rows])
