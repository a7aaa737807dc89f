"""One broker for the whole session; each test uses its own topic prefix."""

import uuid

import pytest

from tests.kafka.cluster import KafkaCluster
from tests.kafka.processes import WorkerProcess


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    with KafkaCluster(tmp_path_factory.mktemp("kafka")) as cluster:
        yield cluster


@pytest.fixture
def prefix():
    return f"test-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def start_worker(kafka, prefix, tmp_path):
    """`start_worker("--engine-type", "cmapss")` returns a ready worker with this test's prefix."""
    workers = []

    def start_process(*arguments, ready=True, **options):
        arguments = ["--broker", kafka.address, "--prefix", prefix, *arguments]
        workers.append(worker := WorkerProcess(arguments, tmp_path, **options).start())
        return worker.wait_until_ready() if ready else worker

    yield start_process
    for worker in workers:
        worker.kill()
