"""The state, constants and workspace that the validation kernels share."""

from typing import Annotated, NamedTuple

import numpy as np

from stream_monitor.arrays import BoolArray, FloatArray, IntArray
from stream_monitor.numerics.simd import pad_to_lanes
from stream_monitor.pipeline.model import EngineModel
from stream_monitor.pipeline.state.schema import Stored


class ValidationState(NamedTuple):
    """For each phase. Residuals are in units of noise."""

    residual_ewma: Annotated[FloatArray, Stored("f4", "outputs")]
    pending_jump: Annotated[FloatArray, Stored("f4", "outputs")]  # the last reading's, or zeros
    last_values: Annotated[FloatArray, Stored("f4", "sensors")]  # of the last accepted reading
    last_reported: Annotated[FloatArray, Stored("f4", "sensors")]  # accepted or not
    power_ewma: Annotated[FloatArray, Stored("f4")]
    repeat_count: Annotated[IntArray, Stored("u1", "outputs")]
    input_repeat_count: Annotated[IntArray, Stored("u1", "inputs")]
    stale_count: Annotated[IntArray, Stored("u1")]  # successive readings equal to `last_values`
    initialized: Annotated[IntArray, Stored("u1", "outputs")]  # whether `residual_ewma` has a value


class ValidationContext(NamedTuple):
    """The constants of an engine type, then workspace. Vectors are (outputs,)."""

    output_columns: IntArray
    input_columns: IntArray  # (inputs,)
    can_freeze: BoolArray  # (sensors,)
    fleet_std: FloatArray
    precision: FloatArray  # (outputs, outputs) padded

    change: FloatArray  # the residual minus its moving average, with exclusions imputed
    information_vector: FloatArray  # `change` × `precision`, padded
    product: FloatArray  # padded
    missing_mask: BoolArray
    workspace: FloatArray


def create_validation_context(model: EngineModel) -> ValidationContext:
    sensors, size = model.manifest.sensors, len(model.outputs.names)
    return ValidationContext(
        output_columns=model.outputs.columns,
        input_columns=model.inputs.columns,
        can_freeze=np.array([not sensor.may_repeat for sensor in sensors]),
        fleet_std=np.array(model.manifest.correction.fleet_std),
        precision=model.noise_precision,
        change=np.empty(size),
        information_vector=pad_to_lanes(np.zeros(size)),
        product=pad_to_lanes(np.zeros(size)),
        missing_mask=np.empty(size, bool),
        workspace=np.empty((size + 1, size)),
    )
