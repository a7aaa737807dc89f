"""Find each reading's operating point, imputing a missing input from the other sensors."""

import numpy as np

from stream_monitor.arrays import BoolArray, FloatArray
from stream_monitor.numerics.jit import jit_kernel
from stream_monitor.numerics.linalg import impute_conditional_mean
from stream_monitor.pipeline.model import EngineModel, Linearization
from stream_monitor.pipeline.validation.parameters import IMPUTATION_STD_FACTOR

# Multiples of an imputed input's σ, smallest first, by which it may be moved into the envelope.
_PROJECTION_STEPS = np.array([sign * step / 8 for step in range(1, 17) for sign in (1, -1)])


def find_operating_point(model: EngineModel, sensors: FloatArray) -> Linearization:
    inputs = model.inputs.select_columns(sensors)
    missing = np.isnan(inputs)
    rows = np.flatnonzero(missing.any(axis=1))
    if len(rows) == 0:
        return model.linearize(inputs)
    missing = missing[rows]
    imputed = np.where(missing, _regress_inputs(model, sensors[rows]), inputs[rows])
    precision = np.diag(model.reading_precision)[: inputs.shape[1]]
    regression_std = IMPUTATION_STD_FACTOR / np.sqrt(precision)
    imputed_std = missing * regression_std * np.where(model.inputs.logarithmic, imputed, 1.0)
    inputs[rows] = _project_into_envelope(model, imputed, imputed_std)
    noise = model.inputs.compute_noise_std(inputs.astype(np.float32)).copy()
    noise[rows] = np.where(missing, imputed_std, noise[rows])
    return model.linearize(inputs, noise)


def _regress_inputs(model: EngineModel, sensors: FloatArray) -> FloatArray:
    mean = np.array(model.manifest.correction.readings.mean)
    values = model.gas_path.linearize_values(model.gas_path.select_columns(sensors)) - mean
    size = values.shape[1]
    _impute_rows(model.reading_precision, values, np.isnan(values), np.empty((size + 1, size)))
    inputs = (values + mean)[:, : len(model.inputs.names)]
    np.exp(np.minimum(inputs, 50), where=model.inputs.logarithmic, out=inputs)
    return inputs.clip(*model.bounds[model.inputs.columns].T)


def _project_into_envelope(model: EngineModel, inputs: FloatArray, std: FloatArray) -> FloatArray:
    """The envelope can be narrower than the imputation's error, as it is around a set point."""
    outside = np.flatnonzero(~model.is_in_envelope(inputs))
    for steps in np.split(_PROJECTION_STEPS, [4, 12]):  # most rows need only a small step
        if len(outside) == 0:
            break
        trials = inputs[outside, None] + steps[:, None] * std[outside, None]
        inside = model.is_in_envelope(trials.reshape(-1, trials.shape[2])).reshape(trials.shape[:2])
        found = inside.any(axis=1)
        inputs[outside[found]] = trials[found, inside[found].argmax(axis=1)]
        outside = outside[~found]
    return inputs


@jit_kernel
def _impute_rows(
    precision: FloatArray, values: FloatArray, missing_mask: BoolArray, workspace: FloatArray
) -> None:
    for row in range(len(values)):
        impute_conditional_mean(precision, values[row], missing_mask[row], workspace)
