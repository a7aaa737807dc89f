"""Compares `stream-monitor run` with other frameworks, on the same broker and messages."""

import json
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.environment import BacklogMeasurement, BenchmarkEnvironment, install_quix_streams
from benchmarks.feeds import measure_feeds, measure_idle_worker
from benchmarks.fleet import MEASURED_FLIGHTS, WARM_UP_FLIGHTS, BenchmarkFleet
from benchmarks.history import measure_replays, measure_stored_history
from benchmarks.result import BenchmarkResult
from stream_monitor.bundle.loader import list_shipped_types
from tests.kafka.cluster import KafkaCluster

REPEAT_COUNT = 3
ROUND_COUNT = 5  # for comparisons that interleave processes, since the host's speed drifts
# Limits the disk usage of ten million readings to a few gigabytes.
BROKER_SETTINGS = {
    "log.retention.bytes": 2**28,
    "log.segment.bytes": 2**26,
    "log.retention.check.interval.ms": 5000,
    "log.segment.delete.delay.ms": 1000,
    "log.cleaner.backoff.ms": 15_000,  # this and the next are Kafka's defaults
    "group.initial.rebalance.delay.ms": 3000,
}


def _measure_daemon(
    kafka: KafkaCluster, fleet: BenchmarkFleet, worker_count: int = 1, **settings: str
) -> BacklogMeasurement:
    with BenchmarkEnvironment(kafka, fleet) as environment:
        for worker in [environment.start_worker() for _ in range(worker_count)]:
            worker.wait_until_ready()
        environment.measure_backlog(fleet.generate_records(WARM_UP_FLIGHTS), **settings)
        return environment.measure_backlog(fleet.generate_records(MEASURED_FLIGHTS), **settings)


def _measure_peer(
    kafka: KafkaCluster, engine_type: str, python: Path, script: str, flight_count: int
) -> BacklogMeasurement:
    sample_path = kafka.directory / f"{engine_type}.json"
    if not sample_path.exists():  # the peers publish one of our own assessments
        with BenchmarkEnvironment(kafka, BenchmarkFleet(engine_type, 1)) as environment:
            environment.start_worker()
            environment.measure_backlog(environment.fleet.generate_records(50))
            sample_path.write_bytes(kafka.read_records(environment.names.assessments, 50)[-1].value)
    with BenchmarkEnvironment(kafka, BenchmarkFleet(engine_type, 1000)) as environment:
        environment.start_peer(python, script, sample_path)
        environment.measure_backlog(environment.fleet.generate_records(2))
        return environment.measure_backlog(environment.fleet.generate_records(flight_count))


def _collect_rates(measurements: Iterable[BacklogMeasurement]) -> np.ndarray:
    return np.array([measurement.rate for measurement in measurements])


def measure_throughput(kafka: KafkaCluster) -> Iterator[BenchmarkResult]:
    for engine_type in list_shipped_types():
        rounds = [
            (
                _measure_daemon(kafka, BenchmarkFleet(engine_type, 1000)),
                _measure_daemon(kafka, BenchmarkFleet(engine_type, 1000, with_gaps=True)),
                _measure_peer(
                    kafka, engine_type, install_quix_streams(), "quix.py", MEASURED_FLIGHTS
                ),
                _measure_peer(
                    kafka,
                    engine_type,
                    Path(sys.executable),
                    "stock_faust.py",
                    MEASURED_FLIGHTS // 10,
                ),
            )
            for _ in range(ROUND_COUNT)
        ]
        daemon_rates, gap_rates, quix_rates, faust_rates = map(
            _collect_rates, zip(*rounds, strict=True)
        )
        wall_clock_rates = [
            measurement.reading_count / measurement.wall_seconds for measurement, *_ in rounds
        ]
        yield BenchmarkResult(
            f"run, {engine_type}, 1,000 engines", "readings/CPU s", list(daemon_rates)
        )
        yield BenchmarkResult("  by the clock", "readings/s", wall_clock_rates)
        yield BenchmarkResult("  against Quix Streams", "×", list(daemon_rates / quix_rates), "2")
        yield BenchmarkResult("  against stock Faust", "×", list(daemon_rates / faust_rates), "30")
        yield BenchmarkResult(
            "  with gaps, against Quix Streams", "×", list(gap_rates / quix_rates), "2"
        )


def measure_scaling(kafka: KafkaCluster) -> Iterator[BenchmarkResult]:
    for engine_type in list_shipped_types():
        rounds = [
            (
                _measure_daemon(kafka, BenchmarkFleet(engine_type, 1000)),
                _measure_daemon(kafka, BenchmarkFleet(engine_type, 1000), worker_count=2),
                _measure_daemon(kafka, BenchmarkFleet(engine_type, 1000), partitioner="consistent"),
            )
            for _ in range(ROUND_COUNT)
        ]
        one_worker, two_workers, forwarded = map(_collect_rates, zip(*rounds, strict=True))
        yield BenchmarkResult(
            f"two workers against one, {engine_type}", "×", list(two_workers / one_worker), "0.9"
        )
        yield BenchmarkResult(
            "  librdkafka's partitioner against murmur2", "×", list(forwarded / one_worker)
        )


def measure_large_fleet(kafka: KafkaCluster) -> Iterator[BenchmarkResult]:
    """Both sizes are measured on healthy engines, after their warm-up."""
    for engine_type in list_shipped_types():
        with BenchmarkEnvironment(kafka, BenchmarkFleet(engine_type, 100_000)) as environment:
            environment.start_worker()
            for _ in range(4):
                environment.measure_backlog(environment.fleet.generate_records(3))
            large_rates = _collect_rates(
                environment.measure_backlog(environment.fleet.generate_records(2))
                for _ in range(REPEAT_COUNT)
            )
            megabytes = environment.read_peak_rss_megabytes()
        with BenchmarkEnvironment(
            kafka, BenchmarkFleet(engine_type, 1000, flight_limit=WARM_UP_FLIGHTS)
        ) as environment:
            environment.start_worker()
            environment.measure_backlog(environment.fleet.generate_records(WARM_UP_FLIGHTS))
            small_rates = _collect_rates(
                environment.measure_backlog(environment.fleet.generate_records(MEASURED_FLIGHTS))
                for _ in range(REPEAT_COUNT)
            )
        yield BenchmarkResult(
            f"100,000 engines against 1,000, {engine_type}",
            "×",
            list(large_rates / small_rates),
            "0.6",
        )
        yield BenchmarkResult("  peak memory", "MB", [megabytes], "1000")


def _measure_latencies(environment: BenchmarkEnvironment, seconds: int) -> list[float]:
    """Return the seconds from producing each reading to consuming its committed assessment.

    The first second is excluded, because the producer and the consumer are still connecting.
    """
    send_times, latencies = {}, []
    consumer, producer = environment.create_assessment_consumer(), environment.create_producer()

    def produce_readings() -> None:
        start = time.monotonic()
        for count, (key, value) in enumerate(environment.fleet.generate_records(seconds)):
            time.sleep(max(start + count / 1000 - time.monotonic(), 0))
            send_times[key, json.loads(value)["cycle"]] = time.monotonic()
            producer.produce(environment.topic, value, key)
        producer.flush()

    threading.Thread(target=produce_readings).start()
    while len(latencies) < seconds * 1000:
        message = consumer.poll(60)
        latencies.append(
            time.monotonic() - send_times[message.key(), json.loads(message.value())["cycle"]]
        )
    consumer.close()
    return latencies[1000:]


def measure_latency(kafka: KafkaCluster) -> Iterator[BenchmarkResult]:
    for engine_type in list_shipped_types():
        with BenchmarkEnvironment(kafka, BenchmarkFleet(engine_type, 1000)) as environment:
            environment.start_worker()
            _measure_latencies(environment, WARM_UP_FLIGHTS)
            latencies = 1000 * np.array(
                [_measure_latencies(environment, 20) for _ in range(REPEAT_COUNT)]
            )
        label = f"latency at 1,000 readings/s, {engine_type}"
        yield BenchmarkResult(
            f"{label}, 99th percentile", "ms", list(np.percentile(latencies, 99, axis=1)), "250"
        )
        yield BenchmarkResult("  median", "ms", list(np.median(latencies, axis=1)))


def measure_restart(kafka: KafkaCluster) -> Iterator[BenchmarkResult]:
    """Measure the time from stopping a worker until its replacement has assessed every engine."""
    with BenchmarkEnvironment(kafka, BenchmarkFleet("cmapss", 10_000)) as environment:
        worker = environment.start_worker()
        environment.measure_backlog(environment.fleet.generate_records(WARM_UP_FLIGHTS))
        for signal_name, stop in (("kill -9", worker.kill), ("SIGTERM", worker.stop)):
            seconds = []
            for _ in range(REPEAT_COUNT):
                start_time = time.monotonic()
                stop()
                environment.processes[:] = [worker.start().process]
                environment.measure_backlog(environment.fleet.generate_records(1))
                seconds.append(time.monotonic() - start_time)
            yield BenchmarkResult(
                f"restart with 10,000 engines, after {signal_name}", "s", seconds, "10"
            )


def measure_memory(kafka: KafkaCluster) -> Iterator[BenchmarkResult]:
    with BenchmarkEnvironment(
        kafka, BenchmarkFleet("cmapss", 1000, flight_limit=40)
    ) as environment:
        environment.start_worker()
        megabytes = []
        for _ in range(20):
            environment.measure_backlog(environment.fleet.generate_records(500))
            megabytes.append(environment.read_rss_megabytes())
    yield BenchmarkResult("memory after one million readings", "MB", [megabytes[1]])
    yield BenchmarkResult(
        "  after ten million, against that", "×", [megabytes[-1] / megabytes[1]], "1"
    )


BENCHMARKS = {
    "throughput": measure_throughput,
    "feeds": measure_feeds,
    "idle": measure_idle_worker,
    "scaling": measure_scaling,
    "large_fleet": measure_large_fleet,
    "latency": measure_latency,
    "restart": measure_restart,
    "memory": measure_memory,
    "replays": measure_replays,
    "history": measure_stored_history,
}


def run_benchmarks(names: list[str]) -> Iterator[BenchmarkResult]:
    with (
        tempfile.TemporaryDirectory() as directory,
        KafkaCluster(directory, settings=BROKER_SETTINGS, java_options=()) as kafka,
    ):
        for benchmark in names:
            yield from BENCHMARKS[benchmark](kafka)
