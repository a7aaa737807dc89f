"""Assessments of an aircraft whose engines share most of their error, as real ones do."""

from contextlib import closing
from datetime import UTC, datetime, timedelta

import msgspec
import numpy as np

from stream_monitor.divergence.records import create_input_records
from stream_monitor.divergence.tracker import DivergenceTracker
from stream_monitor.pipeline.model import get_engine_model
from tests.pipeline.simulated_engine import load_cached_bundle

BUNDLE = load_cached_bundle("three-shaft")
MODEL = get_engine_model(BUNDLE)
START = datetime(2025, 1, 1, tzinfo=UTC)
OWN_NOISE_FRACTION = 0.2


def compute_health_step(component, efficiency, flow):
    """The step of the outputs, in units of noise, that the engine model gives for this change."""
    health = np.zeros((2, MODEL.health_count))
    column = 2 * BUNDLE.manifest.components.index(component)
    health[1, column : column + 2] = efficiency, flow
    before, after = MODEL.predict_outputs(np.tile(MODEL.inputs.reference, (2, 1)), health)
    return (after - before) / MODEL.reference_noise


def compute_bias_step(sensor, size):
    """An output's bias is `size` σ. An input's is the fraction `size` of its value."""
    if sensor in MODEL.outputs.names:
        return size * (np.array(MODEL.outputs.names) == sensor)
    inputs = np.tile(MODEL.inputs.reference, (2, 1))
    inputs[1, MODEL.inputs.names.index(sensor)] *= 1 + size
    true, assumed = MODEL.predict_outputs(inputs, np.zeros((2, MODEL.health_count)))
    return (true - assumed) / MODEL.reference_noise


class SimulatedAircraft:
    def __init__(self, engine_ids=("left", "right"), seed=0):
        self.engine_ids = list(engine_ids)
        self.rng, self.flight_count, self.offsets = np.random.default_rng(seed), 0, {}

    def simulate_flights(self, count, steps=(), **fields):
        """`steps` has a vector in units of noise, by engine id. Each engine reports 2 s later."""
        assessments, size = [], len(MODEL.outputs.names)
        for _ in range(count):
            self.flight_count += 1
            shared_error = self.rng.normal(size=size)
            for position, engine_id in enumerate(self.engine_ids, 1):
                offset = self.offsets.setdefault(engine_id, 2 * self.rng.normal(size=size))
                own_error = OWN_NOISE_FRACTION * self.rng.normal(size=size)
                deltas = offset + shared_error + own_error + dict(steps).get(engine_id, 0)
                deltas = (deltas * MODEL.reference_noise).tolist()
                assessments.append(
                    {
                        "id": f"three-shaft/{engine_id}/{self.flight_count}",
                        "engine_id": engine_id,
                        "cycle": self.flight_count,
                        "model": BUNDLE.version,
                        "status": "ok",
                        "deltas": dict(zip(MODEL.outputs.names, deltas, strict=True)),
                        "time": START + timedelta(hours=self.flight_count, seconds=2 * position),
                        "aircraft": "A",
                        "position": position,
                        **fields,
                    }
                )
        return assessments


def create_records(assessments, events=()):
    return create_input_records(map(msgspec.json.encode, assessments), events)


def track_divergence(assessments, events=()):
    """Return the divergences and the alert messages of a whole history."""
    with closing(DivergenceTracker(BUNDLE, {})) as tracker:
        tracker.add_records(create_records(assessments, events))
        divergences = [m for replayed in tracker.replay_changes() for m in replayed.divergences]
        engine_ids = sorted(tracker.changed_engine_ids)
        return divergences, [
            alert for engine_id in engine_ids for alert in tracker.list_alerts(engine_id)
        ]


def list_alert_changes(assessments, events=()):
    alerts = track_divergence(assessments, events)[1]
    return [(alert.engine_id, alert.subject, alert.state, alert.cycle) for alert in alerts]
