"""Measures replays, and what a large stored history costs a worker."""

import json
import random
import time
import uuid
from collections.abc import Iterable, Iterator

from benchmarks.environment import BenchmarkEnvironment
from benchmarks.fleet import BenchmarkFleet, Record
from benchmarks.result import BenchmarkResult
from stream_monitor.streaming.history_loader import LOAD_DELAY_SECONDS
from tests.kafka.cluster import KafkaCluster
from tests.kafka.processes import TIMEOUT_SECONDS, WorkerProcess, wait_until

ENGINE_TYPE = "three-shaft"  # 14 sensors
REPEAT_COUNT = 3
LONG_HISTORY_READINGS = 20_000
STORED_READINGS = 10_000_000
HEALTHY_FLIGHTS = 50  # of a simulated life, before its faults


def _produce_records(environment: BenchmarkEnvironment, records: Iterable[Record]) -> None:
    producer = environment.create_producer()
    for key, value in records:
        producer.produce(environment.topic, value, key)
    producer.flush()


def _time_until_settled(
    environment: BenchmarkEnvironment,
    records: list[Record],
    last_cycle: int,
    probe: bytes = b"",
) -> tuple[float, float]:
    """Send `records`, and wait for the engine's assessments to stop at `last_cycle`.

    Returns the seconds until then, and the longest wait of a reading of the engine `probe`, which
    is sent every 50 ms meanwhile.
    """
    consumer, producer = environment.create_assessment_consumer(), environment.create_producer()
    template = json.loads(next(BenchmarkFleet(ENGINE_TYPE, 1).generate_records(1))[1])
    sent_times: list[float] = []

    def send_probe() -> None:
        reading = template | {"engine_id": probe.decode(), "cycle": len(sent_times)}
        producer.produce(environment.topic, json.dumps(reading), probe)
        sent_times.append(time.monotonic())

    if probe:  # so that the clients' own connections are not timed
        send_probe()
        consumer.poll(TIMEOUT_SECONDS)
    start = time.monotonic()
    _produce_records(environment, records)
    settled, longest_wait, seen_cycles = None, 0.0, set()
    while settled is None or time.monotonic() < settled + 2:
        if probe and time.monotonic() > sent_times[-1] + 0.05:
            send_probe()
        for message in consumer.consume(5000, 0.01):
            cycle = int(message.value().split(b'"cycle":', 1)[1].split(b",", 1)[0])
            if message.key() == probe:
                longest_wait = max(longest_wait, time.monotonic() - sent_times[cycle])
            else:
                seen_cycles.add(cycle)
                if settled or (last_cycle in seen_cycles and len(seen_cycles) > 0.9 * last_cycle):
                    settled = time.monotonic()
        assert time.monotonic() < start + TIMEOUT_SECONDS, "the replay did not finish"
    consumer.close()
    return settled - start, longest_wait


def measure_replays(kafka: KafkaCluster) -> Iterator[BenchmarkResult]:
    fleet = BenchmarkFleet(ENGINE_TYPE, 1, flight_limit=HEALTHY_FLIGHTS)
    records = list(fleet.generate_records(LONG_HISTORY_READINGS))

    def rename_engine(engine_id: bytes) -> list[Record]:
        return [(engine_id, value.replace(key, engine_id, 1)) for key, value in records]

    backdated, reversed_loads, waits = [], [], []
    with BenchmarkEnvironment(kafka, fleet) as environment:
        environment.start_worker().wait_until_ready()
        for index in range(REPEAT_COUNT):
            engine_id, count = b"in-order-%d" % index, LONG_HISTORY_READINGS
            in_order, _ = _time_until_settled(environment, rename_engine(engine_id), count)
            event = b'{"engine_id":"%s","cycle":1,"event":"shop_visit"}' % engine_id
            seconds, wait = _time_until_settled(
                environment, [(engine_id, event)], count, b"probe-%d" % index
            )
            newest_first, _ = _time_until_settled(
                environment, rename_engine(b"reversed-%d" % index)[::-1], count
            )
            backdated.append(seconds / in_order)
            reversed_loads.append(newest_first / in_order)
            waits.append(1000 * wait)
    label = f"an event at the start of {LONG_HISTORY_READINGS:,} readings, against loading them"
    yield BenchmarkResult(label, "×", backdated, "at most 3")
    yield BenchmarkResult("  the longest wait of another engine's reading", "ms", waits, "1,000")
    yield BenchmarkResult(
        "loading them newest first, against oldest first", "×", reversed_loads, "at most 3"
    )


def _measure_restart(environment: BenchmarkEnvironment, worker: WorkerProcess) -> float:
    """Return the seconds from the start until every engine's next reading is committed."""
    worker.stop()
    _produce_records(environment, environment.fleet.generate_records(1))
    start = time.monotonic()
    environment.processes[:] = [worker.start().process]
    wait_until(
        lambda: environment.kafka.get_group_lag(environment.names.group, environment.topic) == 0,
        "the readings to be assessed",
    )
    return time.monotonic() - start


def _perturb_values(records: Iterable[Record]) -> Iterator[Record]:
    """Make the engines' values distinct, since copies of one life would compress to nothing."""
    rng = random.Random(0)
    for key, value in records:
        reading = json.loads(value)
        for name, number in reading["sensors"].items():
            reading["sensors"][name] = number * rng.gauss(1, 1e-6)
        yield key, json.dumps(reading).encode()


def measure_stored_history(kafka: KafkaCluster) -> Iterator[BenchmarkResult]:
    """The large history is copies of 20,000 readings' segments, which load like any others."""
    fleet = BenchmarkFleet(ENGINE_TYPE, 1000)
    with BenchmarkEnvironment(kafka, fleet) as environment:
        worker = environment.start_worker().wait_until_ready()
        _produce_records(environment, _perturb_values(fleet.generate_records(20)))
        environment.wait_until_consumed()
        topic = environment.names.get_history_topic(ENGINE_TYPE)
        empty_seconds = _measure_restart(environment, worker)
        environment.wait_until_idle(2 * LOAD_DELAY_SECONDS)
        empty_megabytes = environment.read_peak_rss_megabytes()

        segments, reading_count = kafka.read_records(topic), 21 * len(fleet.keys)
        producer = environment.create_producer()
        for _ in range(STORED_READINGS // reading_count + 1):
            for segment in segments:
                producer.produce(topic, segment.value, uuid.uuid4().bytes, segment.partition)
            producer.flush()
        full_seconds = _measure_restart(environment, worker)
        start = time.monotonic()
        environment.wait_until_idle(2 * LOAD_DELAY_SECONDS)
        load_seconds, full_megabytes = (
            time.monotonic() - start,
            environment.read_peak_rss_megabytes(),
        )
    size = sum(len(segment.key) + len(segment.value) for segment in segments) / reading_count
    yield BenchmarkResult("history, 14 sensors", "bytes/reading", [size], "200")
    label = f"with {STORED_READINGS:,} stored readings, against none"
    yield BenchmarkResult(
        f"{label}: time to assess again", "×", [full_seconds / empty_seconds], "1.3"
    )
    yield BenchmarkResult(f"{label}: peak memory", "×", [full_megabytes / empty_megabytes], "1.3")
    yield BenchmarkResult("  loading them in the background", "s", [load_seconds])
