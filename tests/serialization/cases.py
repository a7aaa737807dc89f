"""Kinds of message that producers send, each with the readings that it encodes."""

import json
from typing import NamedTuple

from tests.pipeline.simulated_engine import HPC_FAULT, SimulatedEngine


class MessageCase(NamedTuple):
    documents: list  # as a producer writes them
    readings: list  # the same content in the standard form

    def encode_values(self):
        return [json.dumps(document).encode() for document in self.documents]


def simulate_fault(engine_id):
    """Return 30 readings, with an HPC fault from cycle 16."""
    engine = SimulatedEngine(name=engine_id)
    healthy = engine.simulate_flights(15, phase="cruise")
    return healthy + engine.simulate_flights(15, HPC_FAULT, phase="cruise")


def flatten_reading(reading):
    return {name: value for name, value in reading.items() if name != "sensors"} | reading[
        "sensors"
    ]


def change_phase_case(readings):
    changed = [reading | {"phase": "CRUISE"} for reading in readings[15:]]
    return MessageCase(readings[:15] + changed, readings)


def change_sensor_case(readings):
    changed = [
        reading | {"sensors": {name.upper(): value for name, value in reading["sensors"].items()}}
        for reading in readings[15:]
    ]
    return MessageCase(readings[:15] + changed, readings)


def change_id_type(readings):
    changed = [reading | {"engine_id": float(reading["engine_id"])} for reading in readings[15:]]
    return MessageCase(readings[:15] + changed, readings)


def vary_value_notations(readings):
    first_sensors, ninth_sensors = readings[0]["sensors"], readings[8]["sensors"]
    changes = [  # what is sent, and what it means
        (
            {"sensors": first_sensors | {"T3": float("nan")}},
            {"sensors": first_sensors | {"T3": None}},
        ),
        ({"sensors": readings[1]["sensors"] | {"valid": True}}, {}),
        ({"sensors": readings[2]["sensors"] | {"source": "acars"}}, {}),
        ({"event": None}, {}),
        ({"backfill": None}, {}),
        ({"phase": ""}, {"phase": None}),
        ({"engine_id": int(readings[6]["engine_id"])}, {}),
        ({"cycle": "8"}, {}),
        ({"sensors": {name: str(value) for name, value in ninth_sensors.items()}}, {}),
        ({"time": 1_772_443_800_000}, {"time": "2026-03-02T09:30:00Z"}),
        ({"time": "2026-03-03T09:30Z"}, {"time": "2026-03-03T09:30:00Z"}),
        ({"time": "2026-03-04"}, {"time": "2026-03-04T00:00:00Z"}),
    ]
    pairs = list(zip(readings, changes, strict=False))
    return MessageCase(
        [reading | sent for reading, (sent, _) in pairs],
        [reading | meaning for reading, (_, meaning) in pairs],
    )


def wrap_in_envelopes(readings):
    tags = {"engine_id": readings[3]["engine_id"], "phase": "cruise"}
    fields = {"cycle": 4, **readings[3]["sensors"]}
    documents = [
        readings[0],
        {"schema": {"type": "struct"}, "payload": flatten_reading(readings[1])},
        {"before": None, "after": flatten_reading(readings[2]), "op": "c"},
        {"name": "engine", "tags": tags, "fields": fields, "timestamp": 1_772_443_800},
        flatten_reading(readings[4]),
        readings[5:7],
    ]
    expected = [*readings[:3], readings[3] | {"time": "2026-03-02T09:30:00Z"}, *readings[4:7]]
    return MessageCase(documents, expected)


CASE_BUILDERS = {
    "control": lambda readings: MessageCase(readings, readings),
    "phase case": change_phase_case,
    "sensor case": change_sensor_case,
    "float id": change_id_type,
    "loose values": vary_value_notations,
    "envelopes": wrap_in_envelopes,
}


def build_case(name):
    """Each case has its own engine, so that all can share a topic."""
    return CASE_BUILDERS[name](simulate_fault(str(4400 + list(CASE_BUILDERS).index(name))))
