import pytest

from tests.history.harness import InMemoryPartition
from tests.pipeline.simulated_engine import (
    SimulatedEngine,
)


@pytest.fixture
def engine():
    return SimulatedEngine()


@pytest.fixture
def partition(engine):
    return InMemoryPartition(engine.bundle)
