"""The Kalman filter that tracks an engine's baselines in one phase.

The measurement is y = LEVEL + power × POWER_SLOPE + noise, and the level integrates the TREND. The
`LEVEL` follows slow wear, and is the baseline for sudden faults. `INITIAL_BASELINE` is where the
level began, and is the baseline for health. `STEP` is the latest sudden change of the level.

Every output has the same state vector and the same gain, so one 5 × 5 covariance, in multiples of
one reading's noise, serves all outputs.
"""

import math

import numpy as np

from stream_monitor.arrays import BoolArray, FloatArray
from stream_monitor.numerics.jit import jit_inline, jit_subroutine
from stream_monitor.numerics.linalg import impute_conditional_mean
from stream_monitor.pipeline.diagnosis import parameters as tuned
from stream_monitor.pipeline.diagnosis.context import (
    INITIAL_BASELINE,
    LEVEL,
    POWER_SLOPE,
    STATE_SIZE,
    STEP,
    TREND,
    BaselineFilterParameters,
    BaselineFilterState,
)
from stream_monitor.pipeline.diagnosis.noise_tracking import (
    compute_noise_inflation,
    estimate_reading_variance,
    update_noise_scale,
)
from stream_monitor.pipeline.diagnosis.sensor_tracking import update_sensor_offsets
from stream_monitor.pipeline.diagnosis.step_detector import (
    apply_detected_step,
    clear_candidates,
    update_glr_statistics,
)


@jit_inline
def update_filter(
    parameters: BaselineFilterParameters,
    state: BaselineFilterState,
    phase_index: int,
    residual: FloatArray,
    used: BoolArray,
    power: float,
    cycle: int,
) -> None:
    """Predict to `cycle`, update with one reference `residual`, and test for a step."""
    if state.reading_count[phase_index] == 0:
        _initialize_filter(parameters, state, phase_index, used, cycle)
    _predict_state(parameters, state, phase_index, cycle - state.cycle[phase_index])
    state.cycle[phase_index] = cycle

    estimate, innovation = state.estimate[phase_index], parameters.innovation
    for j in range(len(residual)):
        innovation[j] = residual[j] - estimate[LEVEL, j] - power * estimate[POWER_SLOPE, j]
        settling = state.settling_count[phase_index, j] < tuned.SETTLING_READINGS
        parameters.missing_mask[j] = not used[j] or settling
        state.last_residual[phase_index, j] = residual[j] if used[j] else np.nan
    impute_conditional_mean(
        parameters.precision, innovation, parameters.missing_mask, parameters.workspace
    )
    update_sensor_offsets(parameters, state, phase_index, residual, used, power)
    covariance, gain = state.covariance[phase_index], parameters.gain
    for i in range(STATE_SIZE):
        gain[i] = covariance[i, LEVEL] + power * covariance[i, POWER_SLOPE]
    prediction_variance = gain[LEVEL] + power * gain[POWER_SLOPE]
    reading_variance = estimate_reading_variance(
        parameters, state, phase_index, prediction_variance
    )
    variance = prediction_variance + reading_variance
    _apply_measurement(estimate, covariance, innovation, variance, gain)

    state.reading_count[phase_index] += 1
    if state.step_age[phase_index]:
        state.step_age[phase_index] += 1
    if state.reading_count[phase_index] > 1:
        update_noise_scale(parameters, state, phase_index, 1 + prediction_variance)
    if state.reading_count[phase_index] > tuned.MIN_BASELINE_READINGS:
        best = update_glr_statistics(parameters, state, phase_index, power, variance)
        threshold = 1.0  # a step in the first readings would dominate the estimate of the noise
        if state.reading_count[phase_index] > tuned.WARM_UP_READINGS:
            threshold = compute_noise_inflation(state, phase_index, state.noise_scale[phase_index])
        if best >= 0 and state.glr_statistic[phase_index, best] > threshold:
            apply_detected_step(parameters, state, phase_index, best)


@jit_inline
def _initialize_filter(
    parameters: BaselineFilterParameters,
    state: BaselineFilterState,
    phase_index: int,
    used: BoolArray,
    cycle: int,
) -> None:
    inflate_covariance(state, phase_index, INITIAL_BASELINE, tuned.DIFFUSE_VARIANCE)
    covariance = state.covariance[phase_index]
    covariance[TREND, TREND] = (tuned.INITIAL_TREND_STD / parameters.drift_time_constant) ** 2
    covariance[POWER_SLOPE, POWER_SLOPE] = tuned.CONSTRAINED_SLOPE_VARIANCE
    state.cycle[phase_index] = state.first_cycle[phase_index] = cycle
    for j in range(len(used)):
        if used[j]:
            state.settling_count[phase_index, j] = tuned.SETTLING_READINGS
            state.availability[phase_index, j] = 1


@jit_inline
def _predict_state(
    parameters: BaselineFilterParameters, state: BaselineFilterState, phase_index: int, cycles: int
) -> None:
    """The time update: x ← F x and P ← F P F' + Q."""
    estimate, covariance = state.estimate[phase_index], state.covariance[phase_index]
    time_constant = parameters.drift_time_constant
    horizon = min(cycles, tuned.MAX_EXTRAPOLATION * time_constant)
    for j in range(estimate.shape[1]):
        estimate[LEVEL, j] += horizon * estimate[TREND, j]
    for k in range(STATE_SIZE):
        covariance[LEVEL, k] += horizon * covariance[TREND, k]
    for k in range(STATE_SIZE):
        covariance[k, LEVEL] += horizon * covariance[k, TREND]
    interval = cycles / time_constant
    level_noise = tuned.LEVEL_NOISE * interval + tuned.INTEGRATED_TREND_NOISE * interval**3
    covariance[LEVEL, LEVEL] += min(level_noise, tuned.DIFFUSE_VARIANCE)
    trend_noise = tuned.TREND_NOISE * min(interval, tuned.MAX_TREND_NOISE_INTERVAL)
    covariance[TREND, TREND] += trend_noise / time_constant**2
    response = state.step_response[phase_index]
    for candidate in range(tuned.CANDIDATE_COUNT):
        response[candidate, LEVEL] += horizon * response[candidate, TREND]


@jit_inline
def _apply_measurement(
    estimate: FloatArray,
    covariance: FloatArray,
    innovation: FloatArray,
    variance: float,
    gain: FloatArray,
) -> None:
    """The measurement update. `gain` holds P H', and is replaced by the Kalman gain."""
    for i in range(STATE_SIZE):
        for k in range(STATE_SIZE):
            covariance[i, k] -= gain[i] * gain[k] / variance
    for i in range(STATE_SIZE):
        gain[i] /= variance
        if gain[i] != 0:
            for j in range(len(innovation)):
                estimate[i, j] += gain[i] * innovation[j]


@jit_inline
def update_slope_prior(
    state: BaselineFilterState, phase_index: int, measured_power: float, implied_power: float
) -> None:
    """The first time that the power varies, free the slope about the mean power so far."""
    if state.slope_free[phase_index]:
        return
    reading_count, means = state.reading_count[phase_index], state.mean_power[phase_index]
    implied_change = implied_power - means[1]
    measured_change = math.copysign(1, implied_change) * (measured_power - means[0])
    if (
        reading_count
        and abs(implied_change) > tuned.MIN_IMPLIED_POWER_CHANGE
        and measured_change > tuned.MIN_MEASURED_POWER_CHANGE
    ):
        state.slope_free[phase_index] = 1
        if reading_count >= tuned.WARM_UP_READINGS:  # their evidence may have been the slope
            clear_candidates(state, phase_index)
        covariance = state.covariance[phase_index]
        direction = (-np.float64(means[1]), 0.0, 1.0, 0.0, -np.float64(means[1]))
        for i in range(STATE_SIZE):
            for k in range(STATE_SIZE):
                covariance[i, k] += tuned.FREE_SLOPE_VARIANCE * direction[i] * direction[k]
    else:
        gain = max(1 / (reading_count + 1), tuned.MIN_POWER_MEAN_GAIN)
        means[0] += gain * (measured_power - means[0])
        means[1] += gain * implied_change


@jit_subroutine
def restart_filter(state: BaselineFilterState, phase_index: int) -> None:
    """Discard the readings so far, so that the next one initialises the filter."""
    for i in range(STATE_SIZE):
        for k in range(STATE_SIZE):
            state.covariance[phase_index, i, k] = 0
        for j in range(state.estimate.shape[2]):
            state.estimate[phase_index, i, j] = 0
    for j in range(state.estimate.shape[2]):
        state.excess_variance[phase_index, j] = state.availability[phase_index, j] = 0
        state.settling_count[phase_index, j] = 0
    state.reading_count[phase_index] = state.step_age[phase_index] = 0
    state.slope_free[phase_index] = state.noise_scale[phase_index] = 0


@jit_subroutine
def inflate_covariance(
    state: BaselineFilterState, phase_index: int, coupled_state: int, variance: float
) -> None:
    """Add `variance` to the LEVEL state's covariance, fully correlated with `coupled_state`."""
    covariance = state.covariance[phase_index]
    covariance[LEVEL, LEVEL] += variance
    if coupled_state != LEVEL:
        covariance[coupled_state, coupled_state] += variance
        covariance[LEVEL, coupled_state] += variance
        covariance[coupled_state, LEVEL] += variance
    clear_candidates(state, phase_index)


@jit_inline
def begin_step(
    state: BaselineFilterState, phase_index: int, shifts_initial_baseline: bool, cycle: int
) -> None:
    """Add a step of unknown size, whose onset is the next reading."""
    direction = (1.0, 0.0, 0.0, 1.0, 1.0 * shifts_initial_baseline)
    for i in range(STATE_SIZE):
        for k in range(STATE_SIZE):
            variance = tuned.DIFFUSE_VARIANCE * direction[i] * direction[k]
            state.covariance[phase_index, i, k] += variance
    if not state.step_age[phase_index]:
        state.step_cycle[phase_index] = cycle
    state.step_age[phase_index] = 1
    clear_candidates(state, phase_index)


@jit_subroutine
def merge_step_into_level(state: BaselineFilterState, phase_index: int) -> None:
    """Stop estimating the step. The level keeps it."""
    for j in range(state.estimate.shape[2]):
        state.estimate[phase_index, STEP, j] = state.is_step_imputed[phase_index, j] = 0
    for k in range(STATE_SIZE):
        state.covariance[phase_index, STEP, k] = state.covariance[phase_index, k, STEP] = 0
    state.step_age[phase_index] = 0
    clear_candidates(state, phase_index)


@jit_inline
def compute_wear_variance(covariance: FloatArray) -> float:
    """The variance of LEVEL − INITIAL_BASELINE."""
    variances = covariance[LEVEL, LEVEL] + covariance[INITIAL_BASELINE, INITIAL_BASELINE]
    return variances - 2 * covariance[LEVEL, INITIAL_BASELINE]
