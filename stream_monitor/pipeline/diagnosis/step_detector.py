"""Step detection by the generalised likelihood ratio (GLR) test of Willsky and Jones (1976).

Each candidate onset sums the Kalman filter's innovations since then, weighted by the filter's
response to a step at that onset. A detected step becomes part of the filter's state, so that later
readings refine it while slow wear goes to the level.

Every test is two-sided. A false step pushes the trend the other way, so false steps of one sign
would build up a trend, which would then cause more of them.
"""

import math

import numpy as np

from stream_monitor.numerics.jit import jit_inline, jit_subroutine
from stream_monitor.numerics.linalg import compute_quadratic_form, multiply_vector_matrix
from stream_monitor.pipeline.diagnosis import parameters as tuned
from stream_monitor.pipeline.diagnosis.context import (
    LEVEL,
    POWER_SLOPE,
    STATE_SIZE,
    STEP,
    BaselineFilterParameters,
    BaselineFilterState,
)


@jit_inline
def clear_candidates(state: BaselineFilterState, phase_index: int) -> None:
    for candidate in range(tuned.CANDIDATE_COUNT):
        state.candidate_age[phase_index, candidate] = 0


@jit_inline
def update_glr_statistics(
    parameters: BaselineFilterParameters,
    state: BaselineFilterState,
    phase_index: int,
    power: float,
    innovation_variance: float,
) -> int:
    """Add a candidate at this reading, update all with its innovation; return the best or −1."""
    newest = _add_candidate(state, phase_index)
    age, statistic = state.candidate_age[phase_index], state.glr_statistic[phase_index]
    whitened, projections = parameters.whitened, parameters.projections
    _update_projection_thresholds(parameters, state, phase_index)
    best = -1
    for candidate in range(tuned.CANDIDATE_COUNT):
        if age[candidate] == 0 and candidate != newest:
            continue
        age[candidate] += 1
        response = state.step_response[phase_index, candidate]
        innovation_sum = state.innovation_sum[phase_index, candidate]
        unit_innovation = response[LEVEL] + power * response[POWER_SLOPE]
        for i in range(STATE_SIZE):
            response[i] -= parameters.gain[i] * unit_innovation
        weight, sum_of_squares = np.float32(unit_innovation / innovation_variance), np.float32(0)
        for j in range(len(innovation_sum)):
            innovation_sum[j] += weight * whitened[j]
            sum_of_squares += innovation_sum[j] * innovation_sum[j]
        multiply_vector_matrix(innovation_sum, parameters.matched_filters, projections)
        state.step_information[phase_index, candidate] += weight * unit_innovation
        ratio = sum_of_squares / parameters.step_threshold
        for k in range(tuned.MATCHED_FILTER_COUNT):
            ratio = max(ratio, projections[k] ** 2 / parameters.projection_thresholds[k])
        statistic[candidate] = ratio / state.step_information[phase_index, candidate]
        if age[candidate] > 1 and (best < 0 or statistic[candidate] > statistic[best]):
            best = candidate
    return best


@jit_inline
def _update_projection_thresholds(
    parameters: BaselineFilterParameters, state: BaselineFilterState, phase_index: int
) -> None:
    """Raise a matched filter's threshold by the excess noise of the sensors that it relies on."""
    thresholds, scale = parameters.projection_thresholds, max(1.0, state.noise_scale[phase_index])
    for k in range(tuned.MATCHED_FILTER_COUNT):
        variance = 1.0
        for j, excess in enumerate(state.excess_variance[phase_index]):
            own_excess = (1 + excess) / scale - 1 - tuned.EXCESS_VARIANCE_THRESHOLD
            variance += (
                tuned.EXCESS_VARIANCE_FACTOR * parameters.sensor_shares[k, j] * max(own_excess, 0.0)
            )
        thresholds[k] = variance * parameters.matched_filter_threshold**2


@jit_inline
def _add_candidate(state: BaselineFilterState, phase_index: int) -> int:
    """Use a free slot, or else that of the weakest candidate. Returns the slot."""
    age, statistic = state.candidate_age[phase_index], state.glr_statistic[phase_index]
    slot, lowest = 0, math.inf
    for candidate in range(tuned.CANDIDATE_COUNT):
        if age[candidate] == 0 or age[candidate] >= tuned.MAX_CANDIDATE_AGE:
            age[candidate], slot, lowest = 0, candidate, -1.0
        elif age[candidate] > tuned.MIN_CANDIDATE_AGE and statistic[candidate] < lowest:
            slot, lowest = candidate, statistic[candidate]
    age[slot] = 0
    for j in range(state.innovation_sum.shape[2]):
        state.innovation_sum[phase_index, slot, j] = 0
    for i in range(STATE_SIZE):
        state.step_response[phase_index, slot, i] = i in (LEVEL, STEP)
    state.step_information[phase_index, slot] = 0
    state.candidate_cycle[phase_index, slot] = state.cycle[phase_index]
    return slot


@jit_subroutine
def apply_detected_step(
    parameters: BaselineFilterParameters,
    state: BaselineFilterState,
    phase_index: int,
    candidate: int,
) -> None:
    """Correct the filter to the state that it would have had with a step at `candidate`."""
    response = state.step_response[phase_index, candidate]
    information = state.step_information[phase_index, candidate]
    estimate, shift, product = state.estimate[phase_index], parameters.shift, parameters.product
    multiply_vector_matrix(
        state.innovation_sum[phase_index, candidate], parameters.coloring, product
    )
    for j in range(len(shift)):
        shift[j] = product[j]
    # A step on top of another takes the onset of the larger one.
    new_size = compute_quadratic_form(shift, parameters.precision, product)
    new_size *= (response[STEP] / information) ** 2
    existing_size = compute_quadratic_form(estimate[STEP], parameters.precision, product)
    if not state.step_age[phase_index] or new_size > existing_size:
        state.step_cycle[phase_index] = state.candidate_cycle[phase_index, candidate]
    for i in range(STATE_SIZE):
        for j in range(len(shift)):
            estimate[i, j] += response[i] * shift[j] / information
        for k in range(STATE_SIZE):
            state.covariance[phase_index, i, k] += (
                np.float64(response[i]) * response[k] / information
            )
    state.step_age[phase_index] = 1
    clear_candidates(state, phase_index)
