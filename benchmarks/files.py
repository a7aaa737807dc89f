"""Compares the `analyze` and `ingest` commands with the daemon and a plain Kafka producer."""

import sys
import tempfile
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.environment import BenchmarkEnvironment
from benchmarks.fleet import BenchmarkFleet
from benchmarks.result import BenchmarkResult
from benchmarks.usage import REPEAT_COUNT, ResourceUsage, compute_growth_ratios, measure_commands
from stream_monitor.bundle.loader import list_shipped_types
from tests.kafka.cluster import KafkaCluster
from tests.kafka.processes import COMMAND

ANALYZE_READING_COUNT = 1_000_000
INGEST_READING_COUNT = 100_000
# Large batches are kafka-python's fastest setting at this delivery guarantee.
BASELINE_PRODUCER_SCRIPT = """
import sys, kafka
broker, topic, path = sys.argv[1:]
producer = kafka.KafkaProducer(
    bootstrap_servers=broker, enable_idempotence=True, batch_size=256 * 1024, linger_ms=20
)
for line in open(path, "rb"):
    producer.send(topic, line[:-1], line[14:20])
producer.flush()
"""
API_SCRIPT = """
import sys, pandas, stream_monitor
stream_monitor.analyze(pandas.read_parquet(sys.argv[1]), sys.argv[2]).assessments
"""


def _measure_command(*command: object, repeat_count: int = REPEAT_COUNT) -> ResourceUsage:
    return measure_commands(command, repeat_count=repeat_count)[0]


def _write_readings(directory: Path, fleet: BenchmarkFleet, reading_count: int) -> Path:
    """Write the readings in cycle order in each format, and return the CSV file's path."""
    path = directory / "readings.jsonl"
    with path.open("wb") as file:
        file.writelines(
            value + b"\n"
            for _, value in islice(fleet.generate_records(reading_count), reading_count)
        )
    table = pl.scan_ndjson(path, infer_schema_length=5000).unnest("sensors")
    table.sink_csv(path.with_suffix(".csv"))
    table.sink_parquet(path.with_suffix(".parquet"))
    table.sink_ndjson(path.with_suffix(".ndjson"))
    return path.with_suffix(".csv")


def _build_commands(path: Path, engine_type: str) -> dict[str, Sequence[object]]:
    """Return each way to analyze the readings of the CSV file `path`."""
    options = ("--engine-type", engine_type, "--out", path.parent / "o")
    suffixes = {"CSV": ".csv", "Parquet": ".parquet", "messages": ".jsonl", "flat JSON": ".ndjson"}
    return {
        name: (COMMAND, "analyze", path.with_suffix(suffix), *options)
        for name, suffix in suffixes.items()
    } | {"pandas": (sys.executable, "-c", API_SCRIPT, path.with_suffix(".parquet"), engine_type)}


def _compare_with_daemon(
    kafka: KafkaCluster, commands: Sequence[Sequence[object]], fleet: BenchmarkFleet
) -> list[tuple[ResourceUsage, list[float]]]:
    """Return each command's usage, and its rate against the daemon's runs before and after it."""
    usages, ratios = [], []
    with BenchmarkEnvironment(kafka, fleet) as environment:
        environment.start_worker()
        environment.measure_backlog(fleet.generate_records(20))
        daemon_rates = [environment.measure_backlog(fleet.generate_records(200)).rate]
        for command in [*commands] * REPEAT_COUNT:
            usages.append(usage := _measure_command(*command, repeat_count=1))
            daemon_rates.append(environment.measure_backlog(fleet.generate_records(200)).rate)
            ratios.append(ANALYZE_READING_COUNT / usage.cpu_seconds[0] / np.mean(daemon_rates[-2:]))
    count = len(commands)
    return [(ResourceUsage(*np.hstack(usages[i::count])), ratios[i::count]) for i in range(count)]


def measure_analyze(
    kafka: KafkaCluster, directory: Path, engine_type: str
) -> Iterator[BenchmarkResult]:
    def prepare_commands(
        engine_count: int, reading_count: int, with_gaps: bool = False
    ) -> dict[str, Sequence[object]]:
        fleet = BenchmarkFleet(engine_type, engine_count, with_gaps)
        return _build_commands(_write_readings(directory, fleet, reading_count), engine_type)

    # The first repetition fills numba's cache.
    small = _measure_command(*prepare_commands(2, 100)["CSV"], repeat_count=REPEAT_COUNT + 1)
    yield BenchmarkResult(
        f"analyze, {engine_type}, 100 rows", "s", list(small.wall_seconds[1:]), "1.5"
    )
    commands = prepare_commands(1000, ANALYZE_READING_COUNT)
    results = _compare_with_daemon(kafka, [*commands.values()], BenchmarkFleet(engine_type, 1000))
    tenths = measure_commands(*prepare_commands(1000, ANALYZE_READING_COUNT // 10).values())
    for name, (usage, ratios), tenth in zip(commands, results, tenths, strict=True):
        rates = ANALYZE_READING_COUNT / usage.cpu_seconds
        yield BenchmarkResult(f"  a million readings from {name}", "readings/CPU s", list(rates))
        yield BenchmarkResult("    against the daemon", "×", ratios, "1")
        yield from compute_growth_ratios(f"  {name}", usage, tenth)
    for label, engine_count, with_gaps in (
        ("one engine", 1, False),
        ("100,000 engines", 100_000, False),
        ("with gaps", 1000, True),
    ):
        command = prepare_commands(engine_count, ANALYZE_READING_COUNT, with_gaps)["CSV"]
        fleet = BenchmarkFleet(engine_type, 1000, with_gaps)
        ((_, ratios),) = _compare_with_daemon(kafka, [command], fleet)
        yield BenchmarkResult(f"  CSV, {label}, against the daemon", "×", ratios, "1")


def measure_ingest(
    kafka: KafkaCluster, directory: Path, engine_type: str
) -> Iterator[BenchmarkResult]:
    def run_ingest(reading_count: int) -> ResourceUsage:
        path = _write_readings(directory, BenchmarkFleet(engine_type, 1000), reading_count)
        connection_options = ("--broker", kafka.address, "--prefix", environment.names.prefix)
        return _measure_command(
            COMMAND, "ingest", path, "--engine-type", engine_type, *connection_options
        )

    with BenchmarkEnvironment(kafka, BenchmarkFleet(engine_type, 1000)) as environment:
        large, small = run_ingest(10 * INGEST_READING_COUNT), run_ingest(INGEST_READING_COUNT)
        messages = directory / "readings.jsonl"
        bare = _measure_command(
            sys.executable,
            "-c",
            BASELINE_PRODUCER_SCRIPT,
            kafka.address,
            environment.topic,
            messages,
        )
    yield BenchmarkResult(
        f"ingest, {engine_type}", "readings/CPU s", list(INGEST_READING_COUNT / small.cpu_seconds)
    )
    ratio = bare.cpu_seconds / small.cpu_seconds
    yield BenchmarkResult("  against a bare kafka-python loop", "×", list(ratio), "1")
    yield from compute_growth_ratios("ingest", large, small)


def run_benchmarks() -> Iterator[BenchmarkResult]:
    yield BenchmarkResult(
        "--help", "s", list(_measure_command(COMMAND, "--help").wall_seconds), "0.3"
    )
    with (
        tempfile.TemporaryDirectory() as directory,
        KafkaCluster(directory, java_options=()) as kafka,
    ):
        for engine_type in list_shipped_types():
            yield from measure_analyze(kafka, Path(directory), engine_type)
            yield from measure_ingest(kafka, Path(directory), engine_type)
