"""Readings of a simulated engine, and the pipeline as the daemon calls it."""

from functools import cache

import msgspec
import numpy as np

from stream_monitor.bundle.loader import load_bundle
from stream_monitor.demo.fleet import add_sensor_noise, load_demo_data
from stream_monitor.pipeline import Monitor
from stream_monitor.pipeline.model import get_engine_model
from stream_monitor.serialization.json_decoder import JsonDecoder
from stream_monitor.serialization.json_encoder import AssessmentEncoder
from tests.history.harness import InMemoryPartition

load_cached_bundle = cache(load_bundle)

# The fleet paper's medium faults: points of efficiency, then per cent of flow.
HPC_FAULT = {"hpc": (-1.35, -2.7)}
HPT_FAULT = {"hpt": (-1.35, 2.7)}
LPT_FAULT = {"lpt": (-1.35, 2.7)}
FOULING = {"fan": (-0.3, -0.6), "ipc": (-0.5, -1.0), "hpc": (-0.4, -0.8)}


class SimulatedEngine:
    """Flies at the conditions of the bundle's demo fleet, or, if `steady`, at the reference."""

    def __init__(self, bundle="three-shaft", name="007101", seed=0, steady=False, noise=1.0):
        self.bundle = load_cached_bundle(bundle) if isinstance(bundle, str) else bundle
        self.model, self.name, self.noise = get_engine_model(self.bundle), name, noise
        self.rng, self.cycle = np.random.default_rng(seed), 0
        self.conditions = self.model.inputs.select_columns(load_demo_data(self.bundle)[-1])
        if steady:
            self.conditions = self.model.inputs.reference[None]

    def simulate_flights(self, flight_count, health=(), offsets=(), **fields):
        """`offsets` are added to sensors, in their units. An offset of None makes one missing."""
        manifest, model = self.bundle.manifest, self.model
        deviations = np.zeros((flight_count, model.health_count))
        for component, change in dict(health).items():
            column = 2 * manifest.components.index(component)
            deviations[:, column : column + 2] = change
        table = np.tile([sensor.reference for sensor in manifest.sensors], (flight_count, 1))
        table[:, model.inputs.columns] = inputs = self.rng.choice(self.conditions, flight_count)
        table[:, model.outputs.columns] = model.predict_outputs(inputs, deviations)
        readings = []
        for row in add_sensor_noise(manifest.sensors, table, self.rng, self.noise).tolist():
            sensors = {
                sensor.name: value for sensor, value in zip(manifest.sensors, row, strict=True)
            }
            for name, offset in dict(offsets).items():
                sensors[name] = None if offset is None else sensors[name] + offset
            self.cycle += 1
            readings.append(
                {"engine_id": self.name, "cycle": self.cycle, "sensors": sensors, **fields}
            )
        return readings

    def create_event(self, kind, **fields):
        return [{"engine_id": self.name, "cycle": self.cycle, "event": kind, **fields}]

    def create_monitor(self, limits=None):
        return Monitor(self.bundle, limits)

    def process_messages(self, messages, limits=None):
        """Return what a new daemon publishes for `messages`, which may be in any order."""
        return InMemoryPartition(self.bundle, limits).send(messages)


def process_messages(monitor, messages):
    """Return the `BatchResults` of `messages`, which are in order, with decoded assessments."""
    values = [m if isinstance(m, bytes | None) else msgspec.json.encode(m) for m in messages]
    decoded = JsonDecoder(monitor.bundle.manifest.sensors).decode_messages(values)
    results = monitor.process_batch(decoded.batch)
    assessments = list(AssessmentEncoder(monitor.bundle).encode_table(results.assessments))
    return results._replace(assessments=assessments, errors=decoded.errors + results.errors)


def list_alert_changes(results, *kinds):
    """The distinct (subject, state) of the alert messages of these kinds, in order."""
    kinds = kinds or ("fault", "sensor", "data")
    return list(dict.fromkeys((a.subject, a.state) for a in results.alerts if a.kind in kinds))


def list_error_reasons(results):
    return [error.reason for error in results.errors]
