"""Learn each engine's noise: its scale, its autocorrelation, and which readings are outliers."""

import math

from stream_monitor.numerics.jit import jit_inline
from stream_monitor.numerics.linalg import compute_quadratic_form, multiply_vector_matrix
from stream_monitor.pipeline.diagnosis import parameters as tuned
from stream_monitor.pipeline.diagnosis.context import (
    STEP,
    BaselineFilterParameters,
    BaselineFilterState,
)


@jit_inline
def estimate_reading_variance(
    parameters: BaselineFilterParameters,
    state: BaselineFilterState,
    phase_index: int,
    prediction_variance: float,
) -> float:
    """Return this reading's noise variance, 1 or more. Sets `parameters.whitened`.

    As under Student's t distribution, the variance of an outlier grows with its squared distance.
    The distance is from the nearest of the prediction, the previous reading and the level before a
    recent step, so that the readings which show a shift, or refute one, keep their weight.
    """
    whitened, previous = parameters.whitened, state.previous_innovation[phase_index]
    multiply_vector_matrix(parameters.innovation, parameters.whitening, whitened)
    squared_length, previous_squared_length, inner_product = 1e-12, 1e-12, 0.0
    for j in range(len(previous)):
        squared_length += whitened[j] * whitened[j]
        previous_squared_length += previous[j] * previous[j]
        inner_product += whitened[j] * previous[j]
        previous[j] = whitened[j]
    cosine = inner_product / math.sqrt(squared_length * previous_squared_length)
    sample_count = state.reading_count[phase_index] + tuned.AUTOCORRELATION_PRIOR_READINGS
    gain = max(tuned.AUTOCORRELATION_GAIN, 1 / sample_count)
    state.autocorrelation[phase_index] += gain * (cosine - state.autocorrelation[phase_index])
    fraction = min(max(inner_product / previous_squared_length, 0.0), 1.0)
    squared_length += fraction * (fraction * previous_squared_length - 2 * inner_product)
    if 0 < state.step_age[phase_index] <= tuned.RECENT_STEP_AGE:
        shift, product = parameters.shift, parameters.product
        for j in range(len(shift)):
            shift[j] = parameters.innovation[j] + state.estimate[phase_index, STEP, j]
        squared_length = min(
            squared_length, compute_quadratic_form(shift, parameters.precision, product)
        )
    threshold = parameters.outlier_threshold * max(1.0, state.noise_scale[phase_index])
    variance = max(1.0, squared_length / threshold - prediction_variance)
    excess = min(variance - 1, tuned.MAX_TAIL_SAMPLE)
    state.tail_weight[phase_index] += gain * (excess - state.tail_weight[phase_index])
    return variance


@jit_inline
def update_noise_scale(
    parameters: BaselineFilterParameters,
    state: BaselineFilterState,
    phase_index: int,
    expected_variance: float,
) -> None:
    """Update each sensor's excess variance, and the engine's scale, which is their mean."""
    precision, information_vector = parameters.precision, parameters.product
    multiply_vector_matrix(parameters.innovation, precision, information_vector)
    excess, total, sensor_count = state.excess_variance[phase_index], 0.0, 0
    sample_count = state.reading_count[phase_index] + tuned.EXCESS_VARIANCE_PRIOR_READINGS
    gain = max(tuned.EXCESS_VARIANCE_GAIN, 1 / sample_count)
    for j in range(len(excess)):
        if not parameters.missing_mask[j]:
            square = information_vector[j] ** 2 / (precision[j, j] * expected_variance)
            clipped = min(square, tuned.MAX_SQUARED_INNOVATION * max(1.0, 1 + excess[j]))
            excess[j] += gain * (clipped - 1 - excess[j])
            total, sensor_count = total + excess[j], sensor_count + 1
    state.noise_scale[phase_index] = 1 + total / max(sensor_count, 1)


@jit_inline
def estimate_shared_noise_scale(state: BaselineFilterState, phase_index: int) -> float:
    """A winsorised mean of the sensors' variances, so that one noisy sensor masks no other."""
    scale, excess = max(1.0, state.noise_scale[phase_index]), state.excess_variance[phase_index]
    for _ in range(tuned.WINSORIZING_ITERATIONS):
        limit, total = (1 + tuned.EXCESS_VARIANCE_THRESHOLD) * scale, 0.0
        for sensor_excess in excess:
            total += min(1 + sensor_excess, limit)
        scale = max(1.0, total / len(excess))
    return scale


@jit_inline
def compute_noise_inflation(
    state: BaselineFilterState, phase_index: int, noise_scale: float
) -> float:
    """The variance of a mean of this engine's readings, over that under the stated white noise.

    The factors are the scale, an allowance for heavy tails, and the long-run variance of a
    first-order autoregression.
    """
    scale = max(1.0, noise_scale - tuned.NOISE_SCALE_TOLERANCE)
    scale *= 1 + tuned.TAIL_FACTOR * max(state.tail_weight[phase_index] - tuned.TAIL_TOLERANCE, 0.0)
    autocorrelation = state.autocorrelation[phase_index] - tuned.AUTOCORRELATION_TOLERANCE
    autocorrelation = min(max(autocorrelation, 0.0), tuned.MAX_AUTOCORRELATION)
    return scale * (1 + autocorrelation) / (1 - autocorrelation)
