"""Exclude the sensors that the network finds biased, and estimate health from the others."""

from typing import NamedTuple

import numpy as np

from stream_monitor.arrays import BoolArray, FloatArray, IntArray
from stream_monitor.numerics.least_squares import solve_regularized
from stream_monitor.pipeline.diagnosis.baseline_scan import BaselineShifts, FaultPosteriors
from stream_monitor.pipeline.diagnosis.network import GRADUAL, SUDDEN
from stream_monitor.pipeline.diagnosis.parameters import (
    BIASED_INPUT_STD_FACTOR,
    BIASED_PROBABILITY,
    MAX_AVERAGED_READINGS,
)
from stream_monitor.pipeline.model import EngineModel
from stream_monitor.pipeline.validation.codes import Exclusion


class SensorSelection(NamedTuple):
    """The sensors that health and life are estimated from."""

    biased: BoolArray  # (n, sensors)
    exclusion: IntArray  # (n, sensors) the validation's, with BIASED added
    used: BoolArray  # (n, outputs) not excluded for any reason
    influence: FloatArray  # the correction's, with the σ of each biased input inflated


def exclude_biased_sensors(
    model: EngineModel, faults: FaultPosteriors, exclusion: IntArray, influence: FloatArray
) -> SensorSelection:
    """The nets have already run on a biased input, so it is excluded by inflating its σ."""
    probability = faults.probability[:, :, -exclusion.shape[1] :]
    largest = np.maximum(probability[:, SUDDEN], probability[:, GRADUAL])
    biased = largest >= np.float64(BIASED_PROBABILITY)
    exclusion = exclusion.copy()
    exclusion[biased & (exclusion == Exclusion.NONE.value)] = Exclusion.BIASED
    rows, inputs = np.nonzero(model.inputs.select_columns(biased))
    if len(rows):
        influence = influence.copy()
        influence[rows, :, model.health_count + inputs] *= BIASED_INPUT_STD_FACTOR
    used = model.outputs.select_columns(exclusion) == Exclusion.NONE.value
    return SensorSelection(biased, exclusion, used, influence)


def estimate_health(model: EngineModel, shifts: BaselineShifts, biased: BoolArray) -> FloatArray:
    """(n, health) the change since the initial baseline, in per cent."""
    variance = np.maximum(shifts.wear_variance.astype(float), 1 / MAX_AVERAGED_READINGS)[:, None]
    trusted = shifts.has_baseline & ~model.outputs.select_columns(biased)
    weights = trusted * (1 / variance).astype(np.float32)
    factor = np.where(model.inputs.select_columns(biased), BIASED_INPUT_STD_FACTOR, 1)
    input_std = np.sqrt(variance).astype(np.float32) * factor
    return solve_regularized(
        model.reference.influence, shifts.wear, weights, model.health_prior_factor, input_std
    )
