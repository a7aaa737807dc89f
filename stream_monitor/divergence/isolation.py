"""Find the engine and the cause of a step, by Bayes' rule over a grid of causes and sizes.

The engines' difference measures the step precisely. With two engines it confounds a rise of one
with a fall of the other; their mean, which is noisier, and the causes' priors decide that.
"""

from typing import NamedTuple

import numpy as np

from stream_monitor.arrays import BoolArray, FloatArray
from stream_monitor.bundle.manifest import UNEXPLAINED
from stream_monitor.divergence import parameters as tuned
from stream_monitor.divergence.hypotheses import (
    STEP_SIZES,
    WASH,
    Hypotheses,
    compute_log_odds,
    compute_posterior_step,
)
from stream_monitor.divergence.level_filter import (
    COMMON_SERIES,
    NO_OUTPUT,
    LevelFilter,
    compute_covariances,
    compute_series,
    get_settled_levels,
)


class StepEstimate(NamedTuple):
    """The step of one series, if that series is the one that changed. Vectors are (outputs,)."""

    mask: BoolArray  # the outputs that measure it; the other vectors are 0 elsewhere
    step: FloatArray
    weights: FloatArray  # their product with an innovation is its fraction of the step
    information: FloatArray  # of the difference and the mean together
    precision: FloatArray  # (outputs, outputs)

    def compute_fraction(self, innovation: FloatArray) -> float:
        """An excluded sensor counts as unchanged since the step."""
        return float(self.weights @ np.where(np.isnan(innovation), self.step, innovation))


def estimate_steps(state: LevelFilter, flights: FloatArray) -> dict[int, StepEstimate]:
    """An estimate for each series that `flights` (flights, slots, outputs) measure."""
    values = compute_series(get_settled_levels(state), flights).swapaxes(0, 1)
    is_present = np.isfinite(values)
    masks = is_present.any(axis=1)
    masks &= (state.covariance_count >= tuned.MIN_COVARIANCE_FLIGHTS).all(axis=0)
    if not len(measured := np.flatnonzero(masks.any(axis=1))):
        return {}
    engine_count = is_present[:COMMON_SERIES].any(axis=2).sum(axis=0).max()
    own_covariance, shared_covariance = compute_covariances(state)
    engines, masks = measured[:-1], masks[measured]  # the last is the common series
    steps, precisions = _average_flights(
        values[engines],
        own_covariance * engine_count / (engine_count - 1),
        tuned.DIFFERENCE_ERROR_FRACTION,
        masks[:-1],
    )
    common_steps, common_precisions = _average_flights(
        values[[COMMON_SERIES]], shared_covariance, tuned.COMMON_ERROR_FRACTION, masks
    )
    steps = np.concatenate([steps, common_steps[-1:]])
    precisions = np.concatenate([precisions, common_precisions[-1:]])
    information = np.matvec(precisions, steps)
    weights = information / np.maximum(np.vecdot(information, steps), 1e-12)[:, None]
    # An engine's step moves the mean of all engines too.
    information[:-1] += np.matvec(common_precisions, common_steps)[:-1] / engine_count
    precisions[:-1] += common_precisions[:-1] / engine_count**2
    estimates = map(StepEstimate, masks, steps, weights, information, precisions)
    return dict(zip(measured.tolist(), estimates, strict=True))


def _average_flights(
    values: FloatArray, covariance: FloatArray, error_fraction: float, masks: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """The Student t weighted means of `values` (series, flights, outputs), and their precisions."""
    present, pair_masks = np.isfinite(values) & masks[:, None], masks[:, None] & masks[:, :, None]
    precision = (
        np.linalg.inv(np.where(pair_masks, covariance, np.eye(len(covariance)))) * pair_masks
    )
    # The median, from a sort that puts NaN last. np.nanmedian takes twenty times as long.
    middle = (np.count_nonzero(present, axis=1, keepdims=True) - np.array([[1], [0]])) // 2
    median = np.take_along_axis(np.sort(values, axis=1), middle, axis=1).mean(axis=1, keepdims=True)
    deviations = np.where(present, values - median, 0)
    weights = (tuned.DEGREES_OF_FREEDOM + present.sum(axis=2)) / (
        tuned.DEGREES_OF_FREEDOM + np.vecdot(deviations @ precision, deviations)
    )
    weights = np.minimum(weights, 1)[:, :, None] * present
    counts = np.where(masks, weights.sum(axis=1), 1)
    means = np.where(present, weights * values, 0).sum(axis=1) / counts
    scale = np.sqrt(1 / counts + error_fraction)
    return means, precision / (scale[:, None] * scale[:, :, None])


class CausePosterior:
    """The probability of each cause in each series, given that at most one series has a step."""

    def __init__(self, hypotheses: Hypotheses, estimates: dict[int, StepEstimate]) -> None:
        self.estimates, self._hypotheses = estimates, hypotheses
        self.probabilities: dict[int, dict[str, float]] = {}  # by series and cause
        if not estimates:
            return
        information = np.array([estimate.information for estimate in estimates.values()])
        precision = np.array([estimate.precision for estimate in estimates.values()])
        log_odds = compute_log_odds(hypotheses, information, precision)
        cause_indices = np.tile(hypotheses.cause_index, (len(estimates), 1))
        unexplained = hypotheses.causes.index(UNEXPLAINED)  # also its only hypothesis's index
        for row, estimate in enumerate(estimates.values()):
            if _is_cooling(estimate, hypotheses.egt_output):
                log_odds[row, unexplained] += np.log(tuned.COOLING_PRIOR_FACTOR)
                cause_indices[row, unexplained] = hypotheses.causes.index(WASH)
        peak = log_odds.max(initial=0)
        odds = np.exp(log_odds - peak).sum(axis=2)
        odds /= odds.sum() + np.exp(-peak)
        for series, indices, weights in zip(estimates, cause_indices, odds, strict=True):
            totals = np.bincount(indices, weights, len(hypotheses.causes)).tolist()
            self.probabilities[series] = dict(zip(hypotheses.causes, totals, strict=True))
        self._log_odds = dict(zip(estimates, log_odds, strict=True))

    @property
    def step_probability(self) -> float:
        return sum(sum(causes.values()) for causes in self.probabilities.values())

    def compute_expected_step(self, series: int, cause: str) -> FloatArray:
        """(outputs,) the step that `cause` explains, under its likeliest hypothesis and size."""
        hypotheses, estimate = self._hypotheses, self.estimates[series]
        is_member = hypotheses.cause_index == hypotheses.causes.index(cause)
        log_odds = np.where(is_member[:, None], self._log_odds[series], -np.inf)
        index, size_index = divmod(int(log_odds.argmax()), len(STEP_SIZES))
        return compute_posterior_step(
            hypotheses, index, STEP_SIZES[size_index], estimate.information, estimate.precision
        )


def _is_cooling(estimate: StepEstimate, egt_output: int) -> bool:
    if egt_output == NO_OUTPUT or not estimate.mask[egt_output]:
        return False
    precision = estimate.precision + np.diag(~estimate.mask)
    return bool(np.linalg.solve(precision, estimate.information)[egt_output] < 0)
