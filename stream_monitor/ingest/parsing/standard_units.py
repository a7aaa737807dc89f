"""Tell a standard message from one of a feed that has the same names, but other units."""

from collections.abc import Callable, Sequence

import numpy as np

from stream_monitor.arrays import BoolArray, FloatArray
from stream_monitor.bundle.manifest import Sensor
from stream_monitor.units import compute_plausible_range

# Returns each row's distance, in standard deviations, from the readings of healthy engines.
type DistanceFunction = Callable[[FloatArray], FloatArray]

# A wrong unit is tens to thousands of standard deviations away. Within this factor the values are
# no evidence, as for a reading far outside the envelope, and the mapping decides.
_MIN_DISTANCE_RATIO = 3
_MIN_DISTANCE = 10


def detect_standard_units(
    sent: FloatArray,
    converted: FloatArray,
    sensors: Sequence[Sensor],
    compute_distances: DistanceFunction | None,
) -> BoolArray:
    """Return whether each reading fits the engine type as it was `sent`, and not once `converted`.

    Both arrays are (readings, sensors), with NaN where missing.
    """
    is_changed = np.isfinite(converted) & (sent != converted)
    bounds = [sensor.bounds for sensor in sensors]
    is_sent_possible, is_possible = _is_within(sent, bounds), _is_within(converted, bounds)
    is_plausible = _is_within(sent, [compute_plausible_range(sensor) for sensor in sensors])
    is_standard = (is_plausible | ~is_changed).all(axis=1) & (is_changed & ~is_possible).any(axis=1)
    rows = ~is_standard & is_changed.any(axis=1) & (is_sent_possible | ~is_changed).all(axis=1)
    if compute_distances and rows.any():
        sent_distances, distances = (
            compute_distances(np.where(is_sent_possible, values, np.nan)[rows])
            for values in (sent, converted)
        )
        is_standard[rows] = distances > (_MIN_DISTANCE_RATIO * sent_distances).clip(_MIN_DISTANCE)
    return is_standard


def _is_within(values: FloatArray, ranges: Sequence[tuple[float, float]]) -> BoolArray:
    low, high = np.transpose(ranges)
    return (values >= low) & (values <= high)
