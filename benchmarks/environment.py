"""Temporary topics on a real broker, the processes that consume them, and their resource usage."""

import subprocess
import sys
import time
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import confluent_kafka
import psutil

from benchmarks.fleet import BenchmarkFleet
from stream_monitor.kafka.connection import DEFAULT_PARTITIONS, Connection, ResourceNames
from stream_monitor.kafka.topics import ensure_topics
from tests.kafka.cluster import KafkaCluster
from tests.kafka.processes import TIMEOUT_SECONDS, WorkerProcess, wait_until

PEER_DIRECTORY = Path(__file__).with_name("peers")
QUIX_REQUIREMENT = "quixstreams==3.28.2"


class BacklogMeasurement(NamedTuple):
    reading_count: int
    cpu_seconds: float
    wall_seconds: float

    @property
    def rate(self) -> float:
        """Readings per CPU second of the workers."""
        return self.reading_count / self.cpu_seconds


def install_quix_streams() -> Path:
    """Return the Python of a separate venv, since Quix Streams needs an older confluent-kafka."""
    directory = Path("build") / QUIX_REQUIREMENT.replace("==", "-")
    python = directory / "bin" / "python"
    if not (directory / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", directory], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", QUIX_REQUIREMENT], check=True)
        (directory / "installed").touch()
    return python


class BenchmarkEnvironment:
    def __init__(self, kafka: KafkaCluster, fleet: BenchmarkFleet) -> None:
        self.kafka, self.fleet = kafka, fleet
        self.names = ResourceNames(f"bench-{uuid.uuid4().hex[:8]}")
        self.topic = self.names.get_readings_topic(fleet.engine_type)
        self.processes: list[subprocess.Popen[bytes]] = []
        self._client_settings = {"bootstrap.servers": kafka.address, "log_level": 3}

    def __enter__(self) -> BenchmarkEnvironment:
        ensure_topics(Connection(self.kafka.address, self.names), [self.fleet.engine_type])
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes:
            process.kill()
            process.wait()
        with self.kafka.create_admin_client() as admin:
            admin.delete_topics([name for name in admin.list_topics() if self.names.prefix in name])

    def create_producer(self, **settings: object) -> confluent_kafka.Producer:
        ordered = {"partitioner": "murmur2", "enable.idempotence": True}
        unbounded = {"queue.buffering.max.messages": 0}
        return confluent_kafka.Producer(self._client_settings | ordered | unbounded | settings)

    def create_assessment_consumer(self) -> confluent_kafka.Consumer:
        """Return a consumer of committed assessments, positioned at the end offsets."""
        consumer = confluent_kafka.Consumer(
            self._client_settings | {"group.id": "reader", "enable.auto.commit": False}
        )
        partitions = [
            confluent_kafka.TopicPartition(self.names.assessments, index)
            for index in range(DEFAULT_PARTITIONS)
        ]
        for partition in partitions:
            partition.offset = consumer.get_watermark_offsets(partition)[1]
        consumer.assign(partitions)
        return consumer

    def start_worker(self, *options: str) -> WorkerProcess:
        arguments = ["--broker", self.kafka.address, "--prefix", self.names.prefix, *options]
        worker = WorkerProcess(
            [*arguments, "--engine-type", self.fleet.engine_type], self.kafka.directory
        )
        self.processes.append(worker.start().process)
        return worker

    def start_peer(self, python: Path, script: str, sample_path: Path) -> None:
        topics = [self.topic, self.names.assessments, self.names.group]
        state_directory = self.kafka.directory / self.names.prefix
        command = [
            python,
            PEER_DIRECTORY / script,
            self.kafka.address,
            *topics,
            sample_path,
            state_directory,
        ]
        with state_directory.with_suffix(".log").open("wb") as log:
            self.processes.append(subprocess.Popen(command, stdout=log, stderr=log))

    def measure_backlog(
        self, records: Iterable[tuple[bytes, bytes]], **settings: object
    ) -> BacklogMeasurement:
        """Produce `records`, and measure the time until the consumers commit the last offset.

        `records` are written in one transaction, so that they all become readable at once.
        """
        producer = self.create_producer(**{"transactional.id": self.names.prefix}, **settings)
        producer.init_transactions()
        producer.begin_transaction()
        reading_count = 0
        for key, value in records:
            producer.produce(self.topic, value, key)
            reading_count += 1
        producer.flush()
        start_cpu_seconds, start_time = self.read_cpu_seconds(), time.monotonic()
        producer.commit_transaction()
        self.wait_until_consumed()
        return BacklogMeasurement(
            reading_count,
            self.read_cpu_seconds() - start_cpu_seconds,
            time.monotonic() - start_time,
        )

    def wait_until_consumed(self) -> None:
        def is_consumed() -> bool:
            assert all(process.poll() is None for process in self.processes), (
                f"see {self.kafka.directory}"
            )
            lag = self.kafka.get_group_lag(self.names.group, self.topic)
            return lag is not None and lag <= DEFAULT_PARTITIONS  # a commit marker per partition

        wait_until(
            is_consumed, "the backlog to be consumed", timeout=10 * TIMEOUT_SECONDS, interval=0.25
        )

    def wait_until_idle(self, interval_seconds: float = 2) -> None:
        """Wait until the last process has used under a tenth of a core for `interval_seconds`."""
        process = psutil.Process(self.processes[-1].pid)
        wait_until(
            lambda: process.cpu_percent(interval_seconds) < 10,
            "the background work to finish",
            timeout=10 * TIMEOUT_SECONDS,
        )

    def read_rss_megabytes(self) -> float:
        return psutil.Process(self.processes[-1].pid).memory_info().rss / 1e6

    def read_peak_rss_megabytes(self) -> float:
        status = Path(f"/proc/{self.processes[-1].pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6

    def read_cpu_seconds(self) -> float:
        return sum(sum(psutil.Process(process.pid).cpu_times()[:2]) for process in self.processes)
