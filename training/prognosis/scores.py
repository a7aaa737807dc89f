"""Metrics of predicted life. `lives` is (n, 4): median, low, high and restricted mean."""

import numpy as np

from stream_monitor.arrays import FloatArray

MEDIAN, LOW, HIGH, RESTRICTED_MEAN = range(4)  # the columns of `lives`


def compute_rmse(predicted: FloatArray, actual: FloatArray) -> float:
    return round(float(np.sqrt(np.mean((predicted - actual) ** 2))), 2)


def compute_restricted_rmse(lives: FloatArray, true_lives: FloatArray, horizon: float) -> float:
    """Compare the restricted mean with `true_lives` capped at `horizon`."""
    return compute_rmse(lives[:, RESTRICTED_MEAN], np.minimum(true_lives, horizon))


def compute_coverage(lives: FloatArray, true_lives: FloatArray) -> float:
    """Return the percentage of `true_lives` that are within the interval."""
    is_covered = (lives[:, LOW] <= true_lives) & (true_lives <= lives[:, HIGH])
    return round(100 * float(np.mean(is_covered)), 1)


def compute_interval_width(lives: FloatArray, cap: float) -> float:
    """Return the mean width in cycles, with both bounds capped at `cap`."""
    return round(float(np.mean(np.diff(np.minimum(lives[:, LOW : HIGH + 1], cap)))), 1)


def score_by_remaining_life(
    lives: FloatArray, true_lives: FloatArray, horizon: float
) -> dict[str, dict[str, float]]:
    """Score three bins of `true_lives`. For a `horizon` of 130, the edges are 30 and 100 cycles."""
    lower_edge, upper_edge = (float(f"{fraction * horizon:.1g}") for fraction in (0.25, 0.75))
    masks = {
        f"under {lower_edge:g} cycles left": true_lives < lower_edge,
        f"{lower_edge:g} to {upper_edge:g}": (true_lives >= lower_edge)
        & (true_lives <= upper_edge),
        f"over {upper_edge:g}": true_lives > upper_edge,
        "all": true_lives >= 0,
    }
    return {
        name: {
            "readings": int(mask.sum()),
            "RMSE of the restricted mean": compute_restricted_rmse(
                lives[mask], true_lives[mask], horizon
            ),
            "coverage, %": compute_coverage(lives[mask], true_lives[mask]),
            "width": compute_interval_width(lives[mask], np.inf),
        }
        for name, mask in masks.items()
        if mask.any()
    }
