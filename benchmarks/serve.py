"""Measures `serve` on a SQLite database of ten million assessments, against an empty one.

One engine's flights go through the pipeline and the database's own code. SQL then copies its rows
to the other engines, which takes minutes and 12 GB in the temporary directory.
"""

import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
import psutil

from benchmarks.result import BenchmarkResult
from stream_monitor.kafka.connection import Connection, ResourceNames
from stream_monitor.kafka.topics import ensure_topics
from stream_monitor.report.database import FetchedRecords, FleetDatabase, schema
from stream_monitor.report.database.message_rows import OutputMessage
from tests.kafka.cluster import KafkaCluster
from tests.kafka.processes import wait_until
from tests.pipeline.simulated_engine import HPC_FAULT, SimulatedEngine, load_cached_bundle
from tests.report.server_process import ServerProcess

ENGINE_TYPE, PREFIX, TEMPLATE_ID = "three-shaft", "engine", "E0000"
ENGINE_COUNT, FLIGHT_COUNT = 2000, 5000
WASH_INTERVAL = 500  # cycles
FLIGHT_INTERVAL = timedelta(hours=6)
RESTART_COUNT, REQUEST_COUNT = 3, 9
VIEW_PATHS = ("engines", "alerts", "planning", "margins", "engine", "series")


def _store_template_engine(database: FleetDatabase) -> Iterator[BenchmarkResult]:
    engine, messages, now = SimulatedEngine(name=TEMPLATE_ID), [], datetime.now(UTC)
    for start in range(0, FLIGHT_COUNT, WASH_INTERVAL):
        messages += engine.create_event("wash") if start else []
        messages += engine.simulate_flights(WASH_INTERVAL - 100, aircraft="G-TEST", position=1)
        is_last = start + WASH_INTERVAL == FLIGHT_COUNT
        messages += engine.simulate_flights(100, HPC_FAULT if is_last else {}, aircraft="G-TEST")
    for message in messages:
        message["time"] = now - (FLIGHT_COUNT - message["cycle"]) * FLIGHT_INTERVAL
    published, fetches = engine.process_messages(messages), []
    for name in ("assessments", "alerts", "events"):
        outputs = [
            (offset, OutputMessage(ENGINE_TYPE, each, msgspec.json.encode(each), now))
            for offset, each in enumerate(getattr(published, name))
        ]
        fetches.append(FetchedRecords(name, 0, "", outputs, len(outputs), now.timestamp()))
    start_time = time.process_time()
    database.store_records(fetches)
    stored_time = time.process_time()
    database.refresh_engines(60)
    refresh_seconds = time.process_time() - stored_time
    microseconds = 1e6 * (stored_time - start_time) / FLIGHT_COUNT
    yield BenchmarkResult("serve: CPU to store an assessment", "µs", [microseconds])
    yield BenchmarkResult("serve: CPU to update an engine's summary", "ms", [1e3 * refresh_seconds])


def _copy_template_engine(path: Path) -> None:
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF")
        for table in (schema.assessments, schema.alerts, schema.events, schema.engines):
            columns = ", ".join(
                f"replace({column.name}, :template, :copy)"
                if column.name in ("engine_id", "id", "message", "summary", "margin_history")
                else f'"{column.name}"'
                for column in table.columns
            )
            connection.execute(f"CREATE TEMP TABLE template AS SELECT * FROM {table.name}")
            connection.executemany(
                f"INSERT INTO {table.name} SELECT {columns} FROM template",
                ({"template": TEMPLATE_ID, "copy": f"E{n:04}"} for n in range(1, ENGINE_COUNT)),
            )
            connection.execute("DROP TABLE template")
            connection.commit()


def _measure_restart(broker: str, path: Path) -> tuple[float, int]:
    """Return the seconds until it has reached Kafka and listed the fleet, and its memory then."""
    start_time = time.perf_counter()
    with ServerProcess(broker, PREFIX, "--database", path) as server:
        wait_until(lambda: "backlog" in server.get_json("status"), "Kafka", interval=0.02)
        server.get_json("engines")
        seconds = time.perf_counter() - start_time
        return seconds, psutil.Process(server.process.pid).memory_info().rss


def _measure_views(broker: str, path: Path) -> Iterator[BenchmarkResult]:
    with ServerProcess(broker, PREFIX, "--database", path) as server:
        process, memory_sizes = psutil.Process(server.process.pid), []
        samples: dict[str, list[float]] = {name: [] for name in VIEW_PATHS}
        cpu_seconds = dict.fromkeys(VIEW_PATHS, 0.0)
        for index in range(REQUEST_COUNT):
            engine_id = f"E{index * ENGINE_COUNT // REQUEST_COUNT:04}"
            parameters = {"engine_type": ENGINE_TYPE, "engine_id": engine_id}
            for name in VIEW_PATHS:
                cpu_seconds[name] -= sum(process.cpu_times()[:2])
                answer = server.client.get(f"api/v1/{name}", params=parameters).raise_for_status()
                cpu_seconds[name] += sum(process.cpu_times()[:2])
                samples[name].append(1e3 * answer.elapsed.total_seconds())
            memory_sizes.append(process.memory_info().rss / 1e6)
    for name in VIEW_PATHS:
        yield BenchmarkResult(f"serve: GET /api/v1/{name}", "ms", samples[name], "200")
        yield BenchmarkResult("Its mean CPU time", "ms", [1e3 * cpu_seconds[name] / REQUEST_COUNT])
    yield BenchmarkResult("serve: memory after each round of these requests", "MB", memory_sizes)


def run_benchmarks() -> Iterator[BenchmarkResult]:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        empty_path, full_path = directory / "empty.sqlite", directory / "full.sqlite"
        manifests = [load_cached_bundle(each).manifest for each in ("cmapss", ENGINE_TYPE)]
        FleetDatabase(str(empty_path), PREFIX, manifests).close()
        with closing(FleetDatabase(str(full_path), PREFIX, manifests)) as database:
            yield from _store_template_engine(database)
        _copy_template_engine(full_path)
        row_bytes = full_path.stat().st_size / (ENGINE_COUNT * FLIGHT_COUNT)
        yield BenchmarkResult("serve: database size for each assessment", "B", [row_bytes])
        with KafkaCluster(directory) as kafka:
            ensure_topics(Connection(kafka.address, ResourceNames(PREFIX)), [ENGINE_TYPE])
            _measure_restart(kafka.address, empty_path)  # The broker creates its offsets topic.
            pairs = [
                (
                    _measure_restart(kafka.address, full_path),
                    _measure_restart(kafka.address, empty_path),
                )
                for _ in range(RESTART_COUNT)
            ]
            for index, (label, target) in enumerate([("restart time", "2"), ("memory", "")]):
                ratios = [full[index] / empty[index] for full, empty in pairs]
                yield BenchmarkResult(f"serve: {label}, full against empty", "×", ratios, target)
            yield from _measure_views(kafka.address, full_path)
