"""The distance of readings from those of an engine type's healthy engines."""

import numpy as np

from stream_monitor.arrays import FloatArray
from stream_monitor.pipeline.model import EngineModel


def compute_mahalanobis_distances(model: EngineModel, sensors: FloatArray) -> FloatArray:
    """Return the distance of each row of `sensors`, over the gas-path sensors that are not NaN."""
    distribution = model.manifest.correction.readings
    covariance, gas_path = np.array(distribution.covariance), model.gas_path
    deviations = gas_path.linearize_values(gas_path.select_columns(sensors)) - distribution.mean
    is_present, squares = ~np.isnan(deviations), np.zeros(len(sensors))
    for mask in np.unique(is_present[is_present.any(axis=1)], axis=0):
        rows = (is_present == mask).all(axis=1)
        present = deviations[np.ix_(rows, mask)].T
        squares[rows] = (present * np.linalg.solve(covariance[np.ix_(mask, mask)], present)).sum(0)
    return np.sqrt(squares)
