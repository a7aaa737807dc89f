"""Factories of output messages with fixed, known values."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from stream_monitor.bundle.manifest import Exhaust, FuelSensitivity, Sensor
from stream_monitor.messages import Alert, Assessment, ComponentHealth, Diagnosis, Event, Life

ENGINE_TYPE = "twin"
HEALTHY = Diagnosis(None, "N", 0.99, [], {})
HPC_FAULT = Diagnosis("hpc", "M", 0.9, ["hpc"], {"hpc": 0.9})
INJECTION_STRINGS = [
    "<img src=x onerror=alert(1)>",
    "=1+1",
    "</script><script>alert(2)</script>",
    'a"b\\c,d\ne',
    "@SUM(A1)",
    "x&engine=y#z%",
    "__proto__",
    "007101",
]


def make_manifest(per_kelvin=1.0):
    """Return a stub with the manifest fields that the page and the metrics read."""
    common_fields = {"role": "output", "bounds": (0, 1e7), "typical": (0, 1e7), "reference": 800.0}
    return SimpleNamespace(
        engine_type=ENGINE_TYPE,
        sensors=[
            Sensor(name="p3", unit="Pa", noise=1000, **common_fields),
            Sensor(name="T5", unit="K", noise=1, **common_fields),
        ],
        exhaust=Exhaust("T5", per_kelvin),
        life=None,
        components=["hpc", "hpt"],
        fuel_sensitivities={"hpc": FuelSensitivity(-0.5, 0), "hpt": FuelSensitivity(-0.5, 0)},
    )


def make_life(median):
    return Life(median, median - 10, median + 20, min(median, 130))


def make_assessment(engine_id, cycle, t5=0.0, **overrides):
    defaults = {
        "id": f"{engine_id}/{cycle}",
        "engine_type": ENGINE_TYPE,
        "model": "v1",
        "status": "ok",
        "excluded": {},
        "deltas": {"p3": -1000 * t5, "T5": t5},
        "health": {"hpc": ComponentHealth(-t5 / 10, -t5 / 5), "hpt": ComponentHealth(0.0, 0.1)},
        "diagnosis": HEALTHY,
        "rul": make_life(500),
        "egt_margin": 60 - t5,
    }
    return Assessment(engine_id=engine_id, cycle=cycle, **defaults | overrides)


def make_alert(engine_id, cycle, **overrides):
    defaults = {
        "id": f"alert of {engine_id}",
        "engine_type": ENGINE_TYPE,
        "kind": "fault",
        "subject": "hpc",
        "state": "open",
        "level": "warning",
        "summary": "T5 rose and p3 fell.",
        "evidence": {
            "onset": "sudden",
            "since_cycle": cycle - 2,
            "severity": "M",
            "causes": [
                {"cause": "hpc", "probability": 0.9},
                {"cause": "sensor:T5", "probability": 0.07},
            ],
            "deltas": {
                "p3": {"seen": -9000.0, "expected": -8500.0, "unit": "Pa"},
                "T5": {"seen": 12.0, "expected": 11.5, "unit": "K"},
            },
        },
    }
    return Alert(engine_id=engine_id, cycle=cycle, **defaults | overrides)


def make_event(engine_id, kind, cycle=None, **overrides):
    return Event(engine_id=engine_id, event=kind, cycle=cycle, **overrides)


def get_flight_time(cycle):
    return datetime(2026, 1, 1, tzinfo=UTC) + timedelta(hours=8 * cycle)


def generate_flights(engine_id, position, onset_cycle=None, cycles=range(1, 101), **overrides):
    """Yield flights on one aircraft, 8 hours apart. T5 rises by 12 K at `onset_cycle`."""
    for cycle in cycles:
        faulty = onset_cycle and cycle >= onset_cycle
        fields = {
            "t5": (12 if faulty else 0) + cycle % 2,
            "diagnosis": HPC_FAULT if faulty else HEALTHY,
            "rul": make_life(400 - cycle),
            "time": get_flight_time(cycle),
            "aircraft": "G-TEST",
            "position": position,
        }
        yield make_assessment(engine_id, cycle, **fields | overrides)
