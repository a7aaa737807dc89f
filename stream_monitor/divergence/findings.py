"""Choose the alert that a step's posterior supports, and describe it."""

import math
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from stream_monitor.bundle.manifest import SENSOR_PREFIX, UNEXPLAINED
from stream_monitor.divergence import parameters as tuned
from stream_monitor.divergence.hypotheses import WASH
from stream_monitor.divergence.isolation import CausePosterior
from stream_monitor.divergence.level_filter import COMMON_SERIES
from stream_monitor.pipeline.alerts.description import AlertDescription, format_title
from stream_monitor.pipeline.model import EngineModel
from stream_monitor.pipeline.state.schema import AlertKey

DIVERGENCE = AlertKey("fault", "divergence")
AIR_DATA = AlertKey("sensor", "air_data")


class DivergenceFinding(NamedTuple):
    series: int
    key: AlertKey


def select_finding(
    model: EngineModel,
    posterior: CausePosterior,
    current: DivergenceFinding | None,
    fault_probability: float,
) -> DivergenceFinding | None:
    """Select a sensor or the air data if it reaches its threshold, else the likeliest engine."""
    probabilities = _compute_finding_probabilities(model, posterior)
    engines = {f: p for f, p in probabilities.items() if f.key == DIVERGENCE}
    for finding, probability in probabilities.items():
        if finding not in engines and probability >= max(
            tuned.SENSOR_PROBABILITY, fault_probability
        ):
            return finding
    if current and probabilities.get(current, 0) >= tuned.CLEAR_PROBABILITY:
        return current
    if sum(engines.values()) >= fault_probability:
        return max(engines, key=engines.__getitem__)
    return None


def is_conclusive(
    model: EngineModel, posterior: CausePosterior, finding: DivergenceFinding
) -> bool:
    """Whether the other findings, and having none, are too improbable to replace `finding`."""
    probabilities = _compute_finding_probabilities(model, posterior)
    probability = probabilities.pop(finding, 0)
    if finding.key == DIVERGENCE:  # it includes the engine's sensors
        probability -= sum(p for f, p in probabilities.items() if f.series == finding.series)
    return probability >= tuned.CONCLUSIVE_PROBABILITY


def _compute_finding_probabilities(
    model: EngineModel, posterior: CausePosterior
) -> dict[DivergenceFinding, float]:
    probabilities = {}
    for series, causes in posterior.probabilities.items():
        if series == COMMON_SERIES:
            inputs = (causes.get(SENSOR_PREFIX + name, 0) for name in model.inputs.names)
            probabilities[DivergenceFinding(series, AIR_DATA)] = sum(inputs)
            continue
        probabilities[DivergenceFinding(series, DIVERGENCE)] = sum(causes.values()) - causes[WASH]
        for name in model.gas_path.names:
            key = AlertKey("sensor", name)
            probabilities[DivergenceFinding(series, key)] = causes.get(SENSOR_PREFIX + name, 0)
    return probabilities


def describe_finding(
    model: EngineModel,
    posterior: CausePosterior,
    finding: DivergenceFinding,
    partners: list[str],
    since_cycle: int,
) -> AlertDescription:
    estimate = posterior.estimates[finding.series]
    causes = sorted(
        posterior.probabilities[finding.series].items(), key=itemgetter(1), reverse=True
    )
    cause = next(name for name, _ in causes if name != WASH)
    probability = _compute_finding_probabilities(model, posterior)[finding]
    certainty = f"{min(math.floor(100 * probability), 99)}% sure"
    noise, deltas = model.reference_noise[estimate.mask], {}
    for column, decimals, observed, expected in zip(
        model.outputs.columns[estimate.mask],
        np.ceil(2 - np.log10(noise)).astype(int).tolist(),  # as in an assessment's deltas
        estimate.step[estimate.mask] * noise,
        posterior.compute_expected_step(finding.series, cause)[estimate.mask] * noise,
        strict=True,
    ):
        sensor = model.manifest.sensors[column]
        observed, expected = (round(float(value), decimals) + 0.0 for value in (observed, expected))
        deltas[sensor.name] = {"seen": observed, "expected": expected, "unit": sensor.unit}
    others, since = " and ".join(partners), f"from about cycle {since_cycle}"
    if finding.key == AIR_DATA:
        suspects = [
            name.removeprefix(SENSOR_PREFIX)
            for name, value in causes
            if name == cause or value >= tuned.ALTERNATIVE_PROBABILITY
        ]
        summary = (
            f"This engine has shifted together with {others}, {since}: check the aircraft's air "
            f"data ({certainty}; most like an error of {' or '.join(suspects)})"
        )
    elif finding.key == DIVERGENCE:
        summary = (
            f"This engine has diverged from {others}, {since} ({certainty} that it is this "
            f"engine; the likeliest cause is {_format_cause(cause)})"
        )
    else:
        summary = f"Sudden {_format_cause(cause)} against {others}, {since} ({certainty})"
    return AlertDescription(
        summary,
        {
            "onset": "sudden",
            "since_cycle": since_cycle,
            "partners": partners,
            "causes": [
                {"cause": name, "probability": round(probability, 3)}
                for name, probability in causes
                if probability >= tuned.LISTED_PROBABILITY
            ],
            "deltas": deltas,
        },
    )


def _format_cause(cause: str) -> str:
    if cause.startswith(SENSOR_PREFIX):
        return f"bias of sensor {cause.removeprefix(SENSOR_PREFIX)}"
    title = format_title(AlertKey("fault", cause))
    return f"a {title}" if cause == UNEXPLAINED else title
