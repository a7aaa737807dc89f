"""Remaining life: estimate each reading's wear, update the engine's summary, and run the net."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from stream_monitor.arrays import BoolArray, FloatArray
from stream_monitor.bundle.loader import Bundle
from stream_monitor.numerics.jit import jit_kernel
from stream_monitor.numerics.least_squares import solve_regularized
from stream_monitor.pipeline.admission.rows import RowKind, RowTable
from stream_monitor.pipeline.correction import CorrectionOutput
from stream_monitor.pipeline.diagnosis.health import SensorSelection
from stream_monitor.pipeline.prognosis.life_summary import (
    WINDOW_COUNT,
    HealthEstimate,
    LifeFeature,
    LifeSummary,
    update_life_summaries,
)
from stream_monitor.pipeline.prognosis.margin_life import (
    MarginEvidence,
    build_margin_features,
    remove_step_gain,
)

LIFE_NET = "life.onnx"
FROM_MARGIN_KEY = "from_margin"  # in `LifeModel.parameters`; true if the life ends at zero margin
MIN_READING_WEIGHT = 1e-3  # keeps a moving average defined when a reading has no information
NOVEL_WEAR_NOTE = "no remaining life: the engine's wear is unlike any in the model's training data"
UNKNOWN_AGE_NOTE = "no remaining life: this bundle needs a `cycle` in each reading, or a new fit"
_STORED_KEYS = ("root", "projection", "trust", "worth")  # of `WearModes`, in a manifest


class WearModes(NamedTuple):
    """The directions in which a fleet wears, from training. Every array is float32."""

    prior_factor: FloatArray  # (health, modes) of the wide prior for inverting one reading
    projection: FloatArray  # (modes, health) to units of about one reading's noise
    sensor_weights: FloatArray  # (outputs,) below 1 for a sensor that is noisier than stated
    information_weights: FloatArray  # (health,) map a reading's information diagonal to its weight

    def to_parameters(self) -> dict[str, Any]:
        return {key: array.tolist() for key, array in zip(_STORED_KEYS, self, strict=True)}


class RemainingLife(NamedTuple):
    """Every array is (n,), in cycles, and NaN where there is no prediction."""

    median: FloatArray
    low: FloatArray
    high: FloatArray
    restricted_mean: FloatArray


def predict_remaining_life(
    bundle: Bundle,
    summaries: LifeSummary,
    rows: RowTable,
    is_counted: BoolArray,
    selection: SensorSelection,
    residual: FloatArray,
    correction: CorrectionOutput,
    margin_evidence: MarginEvidence | None,
) -> RemainingLife:
    """Update `summaries`, and predict for each usable reading.

    The net gives NaN for an engine whose wear is outside its training distribution.

    `residual` (n, outputs) is from a nominal engine, in units of noise. A bundle with no life model
    keeps the summaries from the correction's health, so that a later bundle can use them.
    """
    life_model, row_count = bundle.manifest.life, len(rows.cycle)
    predictions = np.full((row_count, len(RemainingLife._fields)), np.nan)
    if life_model is None:
        weight = np.ones(row_count, np.float32)
        estimate = HealthEstimate(correction.health, weight, correction.power)
        no_modes = np.empty((0, correction.health.shape[1]), np.float32)
        update_life_summaries(
            summaries, rows, is_counted, estimate, no_modes, 0, np.zeros(row_count, bool)
        )
    else:
        modes, renewed = load_wear_modes(bundle), life_model.parameters["renewing"]
        estimate = estimate_reading_health(
            modes, selection.influence, residual, selection.used, correction.power
        )
        mask = (rows.kind == RowKind.UPDATE) | (rows.kind == RowKind.ASSESS_ONLY)
        evidence = margin_evidence if life_model.parameters.get(FROM_MARGIN_KEY) else None
        if evidence:
            estimate = remove_step_gain(estimate, modes.projection, evidence)
        features = update_life_summaries(
            summaries, rows, is_counted, estimate, modes.projection, renewed, mask
        )
        if evidence:
            features = build_margin_features(summaries, rows.engine_index, mask, features, evidence)
        elif _has_version_1_net(bundle):
            is_age_known = features[:, LifeFeature.AGE_UNKNOWN] == 0
            features, mask[mask] = features[is_age_known, LifeFeature.AGE :], is_age_known
        if len(features):
            predictions[mask] = bundle.run_net(LIFE_NET, features=features)[0]
    return RemainingLife(*np.ascontiguousarray(predictions.T))


def describe_missing_life(bundle: Bundle) -> str:
    """Return the note of a usable reading for which `predict_remaining_life` gives NaN."""
    if bundle.manifest.life and _has_version_1_net(bundle):
        return UNKNOWN_AGE_NOTE
    return bundle.manifest.no_life_reason or NOVEL_WEAR_NOTE


@cache
def _has_version_1_net(bundle: Bundle) -> bool:
    """Such a net lacks the columns before `LifeFeature.AGE`, and never gives NaN."""
    mean_count = WINDOW_COUNT * len(load_wear_modes(bundle).projection)
    input_count: int = bundle.nets[LIFE_NET].get_inputs()[0].shape[1]
    return input_count == LifeFeature.MEANS - LifeFeature.AGE + mean_count


@cache
def load_wear_modes(bundle: Bundle) -> WearModes:
    assert bundle.manifest.life
    parameters = bundle.manifest.life.parameters
    return WearModes(*(np.array(parameters[key], np.float32) for key in _STORED_KEYS))


def estimate_reading_health(
    modes: WearModes,
    influence: FloatArray,
    residual: FloatArray,
    used: BoolArray,
    power: FloatArray,
) -> HealthEstimate:
    """Each reading's health within the span of the modes, and its weight.

    The inversion is linear. A nonlinear step from one noisy reading would add noise, and the life
    net learns the remaining curvature.
    """
    sensor_weights, weight = used * modes.sensor_weights, np.empty(len(used), np.float32)
    diagonal = np.empty_like(modes.information_weights)
    _compute_reading_weights(influence, sensor_weights, modes.information_weights, diagonal, weight)
    health = solve_regularized(influence, residual, sensor_weights, modes.prior_factor)
    return HealthEstimate(health, weight, power)


@jit_kernel
def _compute_reading_weights(
    influence: FloatArray,
    sensor_weights: FloatArray,
    information_weights: FloatArray,
    information_diagonal: FloatArray,
    weight: FloatArray,
) -> None:
    health_count = len(information_weights)
    for row in range(len(weight)):
        for j in range(health_count):
            information_diagonal[j] = 0
        for sensor in range(sensor_weights.shape[1]):
            for j in range(health_count):
                information_diagonal[j] += (
                    sensor_weights[row, sensor] * influence[row, sensor, j] ** 2
                )
        weight[row] = MIN_READING_WEIGHT
        for j in range(health_count):
            weight[row] += information_weights[j] * information_diagonal[j]
