"""Correction: estimate each reading's health, and convert it to the reference flight condition."""

from typing import NamedTuple

import numpy as np

from stream_monitor.arrays import BoolArray, FloatArray
from stream_monitor.numerics.jit import jit_kernel
from stream_monitor.numerics.least_squares import solve_regularized
from stream_monitor.pipeline.model import EngineModel, Linearization
from stream_monitor.pipeline.validation.operating_point import find_operating_point

# Per cent. The hybrid net is trained to about this health deviation, and is extrapolated linearly.
MAX_TRAINED_HEALTH = 6.0


class CorrectionOutput(NamedTuple):
    """Residuals and influences are in units of the reading's noise."""

    residual: FloatArray  # (n, outputs) from a nominal engine, minus the net's nonlinear part
    influence: FloatArray  # (n, outputs, health + inputs)
    health: FloatArray  # (n, health) per cent from nominal, from this reading alone
    power: FloatArray  # (n,)
    reference_residual: FloatArray  # (n, outputs) this engine's, at the reference condition


def correct_readings(
    model: EngineModel, point: Linearization, residual: FloatArray, used: BoolArray
) -> CorrectionOutput:
    """Invert the linear model, then evaluate the hybrid net at that health.

    The part of `residual` that the net does not explain is carried to the reference unchanged, so
    that the diagnosis can detect a shift that no component causes, such as a sensor's bias.
    """
    health = solve_regularized(point.influence, residual, used, model.health_prior_factor)
    health = health.clip(-MAX_TRAINED_HEALTH, MAX_TRAINED_HEALTH)
    explained = (model.predict_outputs(point.inputs, health) - point.nominal) / point.noise
    unexplained = residual - explained
    output = CorrectionOutput(
        np.empty_like(unexplained), point.influence, health, point.power, np.empty_like(unexplained)
    )
    _add_linear_response(unexplained, model.reference.influence[0], output)
    return output


@np.errstate(all="ignore")
def correct_unvalidated(model: EngineModel, sensors: FloatArray) -> CorrectionOutput:
    """Run this stage alone on `sensors` (n, sensors), using every value that is not NaN."""
    point = find_operating_point(model, sensors)
    residual = point.compute_residual(model.outputs.select_columns(sensors))
    return correct_readings(model, point, residual, np.isfinite(residual))


@jit_kernel
def _add_linear_response(
    unexplained: FloatArray, reference_influence: FloatArray, output: CorrectionOutput
) -> None:
    for row in range(len(unexplained)):
        for j in range(unexplained.shape[1]):
            at_condition = at_reference = unexplained[row, j]
            for k in range(output.health.shape[1]):
                at_condition += output.influence[row, j, k] * output.health[row, k]
                at_reference += reference_influence[j, k] * output.health[row, k]
            output.residual[row, j], output.reference_residual[row, j] = at_condition, at_reference
