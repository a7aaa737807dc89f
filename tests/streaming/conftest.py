import msgspec
import pytest

from stream_monitor.bundle.loader import load_bundle
from stream_monitor.demo.fleet import generate_demo_fleet
from stream_monitor.kafka.connection import ResourceNames


@pytest.fixture
def names(prefix):
    return ResourceNames(prefix)


@pytest.fixture(scope="session")
def make_readings():
    """`make_readings("A", 30)` returns the first 30 readings of a cmapss engine with the id A."""
    messages = msgspec.to_builtins(generate_demo_fleet(load_bundle("cmapss"), 0).messages)
    history = [m for m in messages if m["engine_id"] == messages[0]["engine_id"] and "sensors" in m]
    return lambda engine_id, count: [{**m, "engine_id": engine_id} for m in history[:count]]
