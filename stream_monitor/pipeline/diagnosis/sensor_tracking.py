"""Track each sensor's availability, and its offset while it is new."""

from stream_monitor.arrays import BoolArray, FloatArray
from stream_monitor.numerics.jit import jit_inline
from stream_monitor.numerics.linalg import impute_conditional_mean
from stream_monitor.pipeline.diagnosis import parameters as tuned
from stream_monitor.pipeline.diagnosis.context import (
    INITIAL_BASELINE,
    LEVEL,
    POWER_SLOPE,
    STEP,
    BaselineFilterParameters,
    BaselineFilterState,
)


@jit_inline
def has_baseline(state: BaselineFilterState, phase_index: int, output: int) -> bool:
    """Whether the sensor's offset is known, and it is being reported."""
    settled = state.settling_count[phase_index, output] >= tuned.SETTLING_READINGS
    return settled and state.availability[phase_index, output] >= tuned.MIN_AVAILABILITY


@jit_inline
def update_sensor_offsets(
    parameters: BaselineFilterParameters,
    state: BaselineFilterState,
    phase_index: int,
    residual: FloatArray,
    used: BoolArray,
    power: float,
) -> None:
    """Learn the offset of each new sensor. Its wear and step are imputed from the other sensors."""
    estimate, availability = state.estimate[phase_index], state.availability[phase_index]
    settling_count, missing_mask = state.settling_count[phase_index], parameters.missing_mask
    any_settling = False
    for j in range(len(residual)):
        updated = availability[j] + tuned.AVAILABILITY_GAIN * (used[j] - availability[j])
        availability[j] = updated if updated > tuned.RESET_AVAILABILITY else 0
        if updated <= tuned.RESET_AVAILABILITY:
            settling_count[j] = 0
        elif used[j] and missing_mask[j]:
            any_settling = True
            settling_count[j] += 1
            innovation = residual[j] - estimate[LEVEL, j] - power * estimate[POWER_SLOPE, j]
            estimate[LEVEL, j] += (innovation - parameters.innovation[j]) / settling_count[j]
    if not any_settling:
        return
    shift, precision = parameters.shift, parameters.wear_precision
    for j in range(len(residual)):
        shift[j] = estimate[LEVEL, j] - estimate[INITIAL_BASELINE, j]
    impute_conditional_mean(precision, shift, missing_mask, parameters.workspace)
    for j in range(len(residual)):
        if used[j] and missing_mask[j]:
            estimate[INITIAL_BASELINE, j] = estimate[LEVEL, j] - shift[j]
        shift[j] = estimate[STEP, j]
    impute_conditional_mean(precision, shift, missing_mask, parameters.workspace)
    for j in range(len(residual)):
        if used[j] and missing_mask[j]:
            estimate[STEP, j] = shift[j]
            state.is_step_imputed[phase_index, j] = state.step_age[phase_index] > 0
