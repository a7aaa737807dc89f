"""Ridge regression with right-censored targets (the Tobit model)."""

import numpy as np
from scipy.special import log_ndtr

from stream_monitor.arrays import BoolArray, FloatArray

EM_ITERATIONS = 8


def fit_tobit_ridge(
    design: FloatArray, observations: FloatArray, event_observed: BoolArray, penalty: FloatArray
) -> FloatArray:
    """Return the coefficients, then the intercept, by expectation-maximization.

    Each iteration imputes a censored target with the mean of a normal truncated at that target.
    `penalty` has a value for each standardized column; infinity excludes the column.
    """
    column_mean, column_std = design.mean(axis=0), design.std(axis=0)
    is_used = np.isfinite(penalty) & (column_std > 1e-9)
    standardized = (design[:, is_used] - column_mean[is_used]) / column_std[is_used]
    gram = standardized.T @ standardized + len(standardized) * np.diag(penalty[is_used])
    pseudoinverse = np.linalg.solve(gram, standardized.T)
    target, target_variance = observations.astype(float), np.zeros(len(observations))
    for _ in range(1 if event_observed.all() else EM_ITERATIONS):
        intercept, weights = target.mean(), pseudoinverse @ target
        fitted = intercept + standardized @ weights
        sigma = np.sqrt(np.mean((target - fitted) ** 2 + target_variance)) + 1e-6
        z = (observations - fitted) / sigma
        hazard = np.exp(-z * z / 2 - log_ndtr(-z)) / np.sqrt(2 * np.pi)
        target = np.where(event_observed, observations, fitted + sigma * hazard)
        target_variance = np.where(event_observed, 0, sigma**2 * (1 + z * hazard - hazard**2))
    coefficients = np.zeros(len(penalty))
    coefficients[is_used] = weights / column_std[is_used]
    return np.append(coefficients, intercept - coefficients @ column_mean)
