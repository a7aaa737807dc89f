"""Compares the daemon's rate on a real fleet's kinds of feed with its rate on plain readings."""

import io
import json
import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial

import fastavro
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient

from benchmarks.environment import BenchmarkEnvironment
from benchmarks.fleet import MEASURED_FLIGHTS, WARM_UP_FLIGHTS, BenchmarkFleet, Record
from benchmarks.result import BenchmarkResult
from stream_monitor.bundle.loader import list_shipped_types, load_bundle
from tests.kafka.cluster import KafkaCluster
from tests.kafka.registry import RegistryServer

ENGINE_TYPE = "three-shaft"
ROUND_COUNT = 3
FLIGHTS_PER_DAY, LATE_DAYS, LATE_FRACTION = 4, 3, 0.1
LONG_HISTORY_FLIGHTS = 1000
IDLE_SECONDS = 20

type Transform = Callable[[Iterable[Record]], Iterable[Record]]


def _add_aircraft(records: Iterable[Record]) -> Iterator[Record]:
    start = datetime(2025, 1, 1, tzinfo=UTC)
    for key, value in records:
        reading = json.loads(value)
        aircraft, position = divmod(int(key), 2)
        flight_time = start + timedelta(days=reading["cycle"] / FLIGHTS_PER_DAY)
        labels = {"aircraft": f"A{aircraft}", "position": position + 1}
        yield key, json.dumps(reading | labels | {"time": flight_time.isoformat()}).encode()


def _delay_readings(records: Iterable[Record]) -> list[Record]:
    rng = random.Random(0)

    def draw_arrival_cycle(record: Record) -> int:
        is_late = rng.random() < LATE_FRACTION
        return json.loads(record[1])["cycle"] + is_late * LATE_DAYS * FLIGHTS_PER_DAY

    return sorted(records, key=draw_arrival_cycle)


def _create_avro_transform(registry_url: str) -> Transform:
    sensors = load_bundle(ENGINE_TYPE).manifest.sensors
    sensor_fields = [{"name": sensor.name, "type": ["null", "double"]} for sensor in sensors]
    fields = [
        {"name": "engine_id", "type": "string"},
        {"name": "cycle", "type": "long"},
        {"name": "phase", "type": ["null", "string"]},
        {"name": "sensors", "type": {"type": "record", "name": "Values", "fields": sensor_fields}},
    ]
    schema = {"type": "record", "name": "Reading", "fields": fields}
    client = SchemaRegistryClient({"url": registry_url})
    header = b"\0" + client.register_schema("r", Schema(json.dumps(schema), "AVRO")).to_bytes(4)
    parsed_schema = fastavro.parse_schema(schema)

    def encode_records(records: Iterable[Record]) -> Iterator[Record]:
        for key, value in records:
            fastavro.schemaless_writer(stream := io.BytesIO(), parsed_schema, json.loads(value))
            yield key, header + stream.getvalue()

    return encode_records


def _measure_rate(
    kafka: KafkaCluster,
    transform: Transform,
    *options: str,
    engine_count: int = 1000,
    earlier_flight_count: int = WARM_UP_FLIGHTS,
) -> float:
    """Readings per CPU second, including the replays and divergence that follow the last commit."""
    fleet = BenchmarkFleet(ENGINE_TYPE, engine_count)
    with BenchmarkEnvironment(kafka, fleet) as environment:
        environment.start_worker(*options).wait_until_ready()
        for flight_count in (earlier_flight_count, MEASURED_FLIGHTS):
            records = transform(fleet.generate_records(flight_count))
            start_cpu_seconds = environment.read_cpu_seconds()
            reading_count = environment.measure_backlog(records).reading_count
            environment.wait_until_idle()
        return reading_count / (environment.read_cpu_seconds() - start_cpu_seconds)


def measure_feeds(kafka: KafkaCluster) -> Iterator[BenchmarkResult]:
    measure_rate = partial(_measure_rate, kafka)
    measure_long = partial(
        measure_rate, engine_count=200, earlier_flight_count=LONG_HISTORY_FLIGHTS
    )
    ratios = defaultdict(list)
    with RegistryServer(kafka.directory) as registry:
        encode_avro = _create_avro_transform(registry.url)
        for _ in range(ROUND_COUNT):
            plain_rate, long_plain_rate = measure_rate(list), measure_long(list)
            cases = {
                "paired engines": measure_rate(_add_aircraft) / plain_rate,
                "Avro": measure_rate(encode_avro, "--schema-registry", registry.url) / plain_rate,
                "a tenth of the readings three days late": measure_rate(_delay_readings)
                / plain_rate,
                f"  with {LONG_HISTORY_FLIGHTS:,} earlier flights": measure_long(_delay_readings)
                / long_plain_rate,
            }
            for label, ratio in cases.items():
                ratios[label].append(ratio)
    for label, samples in ratios.items():
        yield BenchmarkResult(f"{label}, against plain", "×", samples)


def measure_idle_worker(kafka: KafkaCluster) -> Iterator[BenchmarkResult]:
    fleet = BenchmarkFleet(ENGINE_TYPE, 1000)
    other_types = [f"--engine-type={name}" for name in list_shipped_types() if name != ENGINE_TYPE]
    percentages = []
    with BenchmarkEnvironment(kafka, fleet) as environment:
        environment.start_worker(*other_types).wait_until_ready()
        environment.measure_backlog(fleet.generate_records(WARM_UP_FLIGHTS))
        environment.wait_until_idle()
        for _ in range(ROUND_COUNT):
            start_cpu_seconds = environment.read_cpu_seconds()
            time.sleep(IDLE_SECONDS)
            cpu_seconds = environment.read_cpu_seconds() - start_cpu_seconds
            percentages.append(100 * cpu_seconds / IDLE_SECONDS)
    yield BenchmarkResult("an idle worker with both types", "% of a core", percentages, "2")
