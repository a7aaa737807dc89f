"""Estimate a reading's EGT and its sudden rise, without the error that all outputs share.

An error of an input, such as the fuel flow, moves the EGT's residual by more than the EGT's own
noise. The other outputs give that error, unless they have shifted themselves.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_monitor.arrays import FloatArray
from stream_monitor.bundle.manifest import SENSOR_PREFIX
from stream_monitor.numerics.jit import jit_inline
from stream_monitor.numerics.linalg import compute_quadratic_form, impute_conditional_mean
from stream_monitor.numerics.simd import pad_to_lanes
from stream_monitor.pipeline.diagnosis import parameters as tuned
from stream_monitor.pipeline.diagnosis.context import (
    LEVEL,
    POWER_SLOPE,
    STEP,
    BaselineFilterParameters,
    BaselineFilterState,
)
from stream_monitor.pipeline.diagnosis.network import SUDDEN
from stream_monitor.pipeline.diagnosis.posterior_cache import PosteriorCache
from stream_monitor.pipeline.diagnosis.sensor_tracking import has_baseline
from stream_monitor.pipeline.model import EngineModel
from stream_monitor.pipeline.state.schema import StateSchema


class EgtParameters(NamedTuple):
    """In units of noise."""

    output: int  # index among the outputs
    fault: int  # index of its bias among the faults
    precision: FloatArray  # (outputs, outputs) of noise with large errors of the inputs, padded
    shared_error_std: float  # of the EGT in one reading
    max_uncorroborated_rise: float


def create_egt_parameters(model: EngineModel, schema: StateSchema) -> EgtParameters:
    exhaust, noise = model.manifest.exhaust, np.array(model.manifest.network.noise)
    output = model.outputs.names.index(exhaust.sensor) if exhaust else 0
    noise_per_kelvin = exhaust.per_kelvin / model.reference_noise[output] if exhaust else 0.0
    effects = tuned.EGT_INPUT_ERROR_STD * model.reference.influence[0, :, model.health_count :]
    shared_variance = noise[output, output] - 1 / np.linalg.inv(noise)[output, output]
    return EgtParameters(
        output=output,
        fault=schema.faults.index(SENSOR_PREFIX + model.outputs.names[output]),
        precision=pad_to_lanes(np.linalg.inv(noise + effects @ effects.T)),
        shared_error_std=math.sqrt(max(shared_variance, 0.0)),
        max_uncorroborated_rise=float(tuned.MAX_UNCORROBORATED_RISE_KELVIN * noise_per_kelvin),
    )


@jit_inline
def estimate_egt(
    egt: EgtParameters,
    parameters: BaselineFilterParameters,
    state: BaselineFilterState,
    cache: PosteriorCache,
    phase_index: int,
    residual: FloatArray,
    power: float,
) -> tuple[float, float]:
    """Return the EGT above a nominal engine's, and its rise above the trend."""
    estimate, output, shift = state.estimate[phase_index], egt.output, parameters.shift
    noise_scale = max(1.0, state.noise_scale[phase_index])
    is_fault = cache.step_relevance[phase_index] >= tuned.FAULT_PROBABILITY
    # A step that is neither a fault nor maintenance is probably noise, and so is innovation.
    is_noise = not is_fault and not cache.step_maintenance[phase_index]
    for j in range(len(residual)):
        level = estimate[LEVEL, j] + power * estimate[POWER_SLOPE, j] - is_noise * estimate[STEP, j]
        shift[j] = residual[j] - level
        is_usable = math.isfinite(residual[j]) and has_baseline(state, phase_index, j)
        parameters.missing_mask[j] = j == output or not is_usable
    innovation = shift[output]
    error, others_shifted = _estimate_shared_error(egt, parameters, noise_scale)
    reading, innovation = residual[output] - error, innovation - error

    step, margin = 0.0, tuned.SHARED_ERROR_SIGMAS * egt.shared_error_std
    if is_fault and cache.probability[phase_index, SUDDEN, egt.fault] >= tuned.FAULT_PROBABILITY:
        for j in range(len(residual)):  # only the EGT has shifted, so the others give the error
            shift[j] = estimate[STEP, j]
        step = estimate[STEP, output] - _estimate_shared_error(egt, parameters, noise_scale)[0]
    elif is_fault:
        step_std = math.sqrt(state.covariance[phase_index, STEP, STEP])
        step = _shrink_toward_zero(estimate[STEP, output], margin * step_std)
    step += cache.confirmed_shift[phase_index, output]

    noise_margin = tuned.EGT_NOISE_SHRINKAGE * (math.sqrt(noise_scale) - 1)
    innovation = _shrink_toward_zero(innovation, noise_margin + others_shifted * margin)
    is_significant = innovation**2 * egt.precision[output, output] > tuned.EGT_NOISE_CHI_SQUARED
    is_new_step = state.step_age[phase_index] == 1 and not is_noise
    has_step = step != 0 and not is_new_step
    # Once a step is estimated, noise on top of it is no further rise.
    rise = step + (innovation if is_significant or not has_step else 0.0)
    if (others_shifted or has_step) and not state.had_egt_anomaly[phase_index]:
        rise = min(rise, max(step, egt.max_uncorroborated_rise))
    # A recent step may be noise, so it is not added to the rise of the confirmed faults.
    if state.step_age[phase_index] <= tuned.RECENT_STEP_AGE:
        earlier_rise = max(cache.confirmed_shift[phase_index, output], 0.0)
        rise = min(rise, max(earlier_rise, rise - earlier_rise))
    state.had_egt_anomaly[phase_index] = others_shifted or is_significant or is_new_step
    return reading, rise


@jit_inline
def _estimate_shared_error(
    egt: EgtParameters, parameters: BaselineFilterParameters, noise_scale: float
) -> tuple[float, bool]:
    """Return the EGT's error that `parameters.shift` implies, and whether it is more than noise.

    The error is 0 in that case.
    """
    shift = parameters.shift
    impute_conditional_mean(egt.precision, shift, parameters.missing_mask, parameters.workspace)
    squared_length = compute_quadratic_form(shift, egt.precision, parameters.product)
    is_leak_like = shift[egt.output] < -tuned.LEAK_LIKE_ERROR_SIGMAS * egt.shared_error_std
    threshold = parameters.outlier_threshold if is_leak_like else parameters.step_threshold
    is_shifted = squared_length > noise_scale * threshold
    return (0.0 if is_shifted else shift[egt.output]), is_shifted


@jit_inline
def _shrink_toward_zero(value: float, margin: float) -> float:
    return math.copysign(max(abs(value) - margin, 0.0), value)
