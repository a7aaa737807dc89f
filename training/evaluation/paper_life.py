"""The remaining-life estimator of the hybrid-net paper, Eqs. 14 to 16.

The paper labels each training reading with θ, the fraction of its engine's life that remains, and
inverts the model for θ at a test engine's last cycle. Here the inversion gives health, and θ is the
mean over the nearest training readings in health. Eq. 16 is printed as r = c/θ, which contradicts
the paper's Eq. 11; this module uses r = c·θ/(1 − θ), which follows from Eq. 11.
"""

import numpy as np
from scipy.spatial import KDTree

from stream_monitor.arrays import FloatArray
from stream_monitor.bundle.loader import Bundle
from stream_monitor.pipeline.admission.rows import RowKind
from stream_monitor.pipeline.prognosis.remaining_life import (
    estimate_reading_health,
    load_wear_modes,
)
from training.history import History
from training.replay import trace_history

NEIGHBOR_COUNT = 100


def convert_fraction_to_cycles(cycle: FloatArray, remaining_fraction: FloatArray) -> FloatArray:
    """Return r, for c = `cycle` and θ = `remaining_fraction`."""
    return cycle * remaining_fraction / (1 - remaining_fraction)


def predict_paper_lives(
    bundle: Bundle, training: History, test: History, window: int
) -> FloatArray:
    """Return each test engine's life, from the mean health of its last `window` readings."""
    life_length = training.cycle[training.get_last_rows()][training.engine]
    tree = KDTree(_compute_moving_average_wear(bundle, training, window))
    last_rows = test.get_last_rows()
    test_wear = _compute_moving_average_wear(bundle, test, window)[last_rows]
    _, neighbors = tree.query(test_wear, NEIGHBOR_COUNT)
    remaining_fraction = (1 - training.cycle / life_length)[neighbors].mean(axis=1)
    return convert_fraction_to_cycles(test.cycle[last_rows].astype(float), remaining_fraction)


def _compute_moving_average_wear(bundle: Bundle, history: History, window: int) -> FloatArray:
    """Return (readings, modes), each averaged over at most `window` readings of one engine."""
    modes, wear = load_wear_modes(bundle), []
    projection = modes.projection[: bundle.manifest.trained_on["life"]["wear modes"]]
    for trace in trace_history(bundle, history):
        estimate = estimate_reading_health(
            modes, trace.influence, trace.residual, trace.used, trace.power
        )
        is_reading = trace.kind <= RowKind.UNUSABLE
        wear.append(estimate.health[is_reading] @ projection.T)
    sums = np.cumulative_sum(np.concatenate(wear), axis=0, dtype=float, include_initial=True)
    stop = np.arange(len(history)) + 1
    start = np.maximum(stop - window, np.searchsorted(history.engine, history.engine))
    return (sums[stop] - sums[start]) / (stop - start)[:, None]
