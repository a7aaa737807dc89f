"""Describe a raw value beyond a limit, and test whether the other sensors agree with it."""

import math
from typing import Literal

import numpy as np

from stream_monitor.bundle.manifest import SENSOR_PREFIX
from stream_monitor.pipeline.alerts.description import AlertDescription
from stream_monitor.pipeline.alerts.limit_rules import LimitRules
from stream_monitor.pipeline.alerts.parameters import DISAGREEMENT_SIGMAS, MIN_AGREEING_SENSORS
from stream_monitor.pipeline.alerts.signals import URGENT
from stream_monitor.pipeline.model import EngineModel
from stream_monitor.pipeline.results import StageOutputs
from stream_monitor.pipeline.validation.codes import ReadingQuality

Agreement = Literal["agree", "disagree", "unknown"]

_AGREEMENT_TEXTS = {
    "agree": "the other sensors agree",
    "disagree": "the other sensors do not agree, so check the sensor too",
    "unknown": "the other sensors cannot confirm or contradict it",
}


def describe_limit(
    model: EngineModel, rules: LimitRules, stages: StageOutputs, key_index: int, row: int
) -> AlertDescription | None:
    """None if the row's value is within the limits, or the key no longer has any."""
    if key_index not in rules.key:
        return None
    index = rules.key.tolist().index(key_index)
    column, low, high = rules.column[index], float(rules.low[index]), float(rules.high[index])
    sensor, value = model.manifest.sensors[column], stages.admission.batch.sensors[row, column]
    if not (value < low or value > high):
        return None
    side, direction, limit = ("low", "below", low) if value < low else ("high", "above", high)
    is_redline = rules.level[index] == URGENT
    summary = (
        f"{sensor.name} reads {f'{value:g} {sensor.unit}'.strip()}, {direction} its "
        f"{'red line' if is_redline else 'limit'} of {limit:g}"
    )
    evidence = {"value": round(float(value), 3), "unit": sensor.unit, "limit": limit, "side": side}
    if not is_redline:
        return AlertDescription(summary, evidence | {"low": low, "high": high})
    agreement = _compute_agreement(model, stages, sensor.name, row)
    return AlertDescription(
        f"{summary}; {_AGREEMENT_TEXTS[agreement]}", evidence | {"agreement": agreement}
    )


def _compute_agreement(
    model: EngineModel, stages: StageOutputs, sensor: str, row: int
) -> Agreement:
    """A score test for a bias of `sensor`, against noise and any change of the engine's health."""
    network, shifts = model.manifest.network, stages.diagnosis.shifts
    signatures = [c.signature for c in network.causes if c.name == SENSOR_PREFIX + sensor]
    mask = shifts.has_baseline[row] & np.isfinite(shifts.delta[row])
    judged = shifts.warmed_up[row] and stages.validation.quality[row] <= ReadingQuality.WITHHELD
    if not (signatures and judged and mask.sum() > MIN_AGREEING_SENSORS):
        return "unknown"
    signature = np.array(signatures[0])[mask]
    if not signature.any():
        return "unknown"
    response = model.reference.influence[0, :, : model.health_count] @ model.health_prior_factor
    covariance = (np.array(network.noise) + response @ response.T)[np.ix_(mask, mask)]
    weights = np.linalg.solve(covariance, signature)
    z_score = weights @ shifts.delta[row, mask] / math.sqrt(weights @ signature)
    return "disagree" if abs(z_score) > DISAGREEMENT_SIGMAS else "agree"
