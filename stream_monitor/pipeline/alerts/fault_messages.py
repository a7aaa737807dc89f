"""Describe a diagnosed fault: its onset, its possible causes and the deltas that show it."""

import math
from functools import lru_cache
from operator import itemgetter

import numpy as np

from stream_monitor.arrays import FloatArray
from stream_monitor.bundle.manifest import UNEXPLAINED
from stream_monitor.pipeline.alerts.description import AlertDescription, format_title
from stream_monitor.pipeline.alerts.fault_rules import ALTERNATIVE_CAUSE_PROBABILITY
from stream_monitor.pipeline.diagnosis.cause_variants import build_extended_network
from stream_monitor.pipeline.diagnosis.diagnose import DiagnosisOutput
from stream_monitor.pipeline.diagnosis.network import (
    GRADUAL,
    MIN_FAULT_SEVERITY,
    SEVERITIES,
    SUDDEN,
)
from stream_monitor.pipeline.diagnosis.parameters import (
    CLEAR_PROBABILITY,
    FAULT_PROBABILITY,
    LISTED_PROBABILITY,
)
from stream_monitor.pipeline.model import EngineModel
from stream_monitor.pipeline.state.schema import StateSchema

# A component's signatures span its two health values. A weaker direction is only the difference
# between the fitted signature and the influence matrix. A design choice.
MIN_SINGULAR_VALUE_RATIO = 0.05
SEVERITY_LABELS = {"L": "small", "M": "medium", "H": "large"}


def describe_fault(
    model: EngineModel,
    schema: StateSchema,
    diagnosis: DiagnosisOutput,
    fault: int,
    row: int,
    cycle_offset: int,
) -> AlertDescription | None:
    """Describe the alert key at index `fault`, or return None if `row` has no evidence of it.

    `cycle_offset` is the engine's age minus its reported cycle, nonzero after a counter's reset.
    """
    key = schema.alert_keys[fault]
    is_excluded = (
        key.kind == "sensor"
        and diagnosis.selection.exclusion[row, schema.sensors.index(key.subject)]
    )
    minimum = CLEAR_PROBABILITY if is_excluded else ALTERNATIVE_CAUSE_PROBABILITY
    if diagnosis.faults.probability[row, :, fault].max() < minimum:
        return None
    shifts, faults = diagnosis.shifts, diagnosis.faults
    by_onset = faults.probability[row, :, fault].tolist()
    onset = SUDDEN if by_onset[SUDDEN] >= min(by_onset[GRADUAL], FAULT_PROBABILITY) else GRADUAL
    pairs = zip(schema.faults, faults.probability[row, onset].tolist(), strict=True)
    causes = dict(sorted(pairs, key=itemgetter(1), reverse=True))
    severity = SEVERITIES[max(*faults.severity[row, :, fault].tolist(), MIN_FAULT_SEVERITY)]
    named = {schema.faults[fault], *(n for n in causes if causes[n] >= FAULT_PROBABILITY)}

    mask = shifts.has_baseline[row]
    names, units, maps = _build_delta_maps(model, frozenset(named), mask.tobytes())
    values = _round_to_three_digits(
        maps @ (shifts.step if onset == SUDDEN else shifts.wear)[row, mask]
    )
    deltas = {
        name: {"seen": seen, "expected": expected, "unit": unit}
        for name, unit, seen, expected in zip(names, units, *values, strict=True)
    }

    onset_name = ("sudden", "gradual")[onset]
    cycle = max(int(faults.onset_cycle[row, onset]) - cycle_offset, 0)
    title = f"bias of sensor {key.subject}" if key.kind == "sensor" else format_title(key)
    size = "" if key.subject == UNEXPLAINED else f", {SEVERITY_LABELS[severity]}"
    percent = min(math.floor(100 * by_onset[onset]), 99)
    since = f"from about cycle {cycle}" if onset == SUDDEN else "against the first baseline"
    others = [n for n in causes if n not in named and causes[n] >= ALTERNATIVE_CAUSE_PROBABILITY]
    alternatives = f"; or else {' or '.join(others)}" if others and percent < 90 else ""
    return AlertDescription(
        f"{onset_name.capitalize()}{size} {title}, {since} ({percent}% sure{alternatives})",
        {
            "onset": onset_name,
            "since_cycle": cycle,
            "severity": severity,
            "causes": [
                {"cause": name, "probability": round(probability, 3)}
                for rank, (name, probability) in enumerate(causes.items())
                if probability >= LISTED_PROBABILITY or (rank < 3 and probability >= 0.0005)
            ],
            "deltas": deltas,
        },
    )


@lru_cache(maxsize=1024)
def _build_delta_maps(
    model: EngineModel, causes: frozenset[str], mask_bytes: bytes
) -> tuple[list[str], list[str], FloatArray]:
    """The masked outputs' names and units, and two linear maps from their shift to those units.

    The first map gives the shift itself. The second gives its generalised least-squares fit by the
    signatures of `causes`.
    """
    network, mask = build_extended_network(model), np.frombuffer(mask_bytes, bool)
    sensors = [model.manifest.sensors[column] for column in model.outputs.columns[mask]]
    selected = [cause.signature for cause in network.causes if cause.name in causes]
    signatures = np.reshape(selected, (len(selected), len(mask))).T[mask]
    whitening = np.linalg.inv(np.linalg.cholesky(np.array(network.noise)[np.ix_(mask, mask)]))
    projection = (
        signatures
        @ np.linalg.pinv(whitening @ signatures, rtol=MIN_SINGULAR_VALUE_RATIO)
        @ whitening
    )
    maps = model.reference_noise[mask, None] * np.array([np.eye(len(sensors)), projection])
    return [sensor.name for sensor in sensors], [sensor.unit for sensor in sensors], maps


def _round_to_three_digits(values: FloatArray) -> list[list[float]]:
    decimals = 2 - np.floor(np.log10(np.maximum(np.abs(values), 1e-18)))
    multiplier, divisor = 10.0 ** np.maximum(decimals, 0), 10.0 ** np.maximum(-decimals, 0)
    return (np.rint(values * multiplier / divisor) * divisor / multiplier).tolist()
