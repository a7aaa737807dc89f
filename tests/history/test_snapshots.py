"""A recent change replays only the recent readings, whatever the length of the history."""

import pytest

from stream_monitor.history.snapshots import LIVE_SNAPSHOT_INTERVAL, SNAPSHOT_INTERVAL
from stream_monitor.pipeline.limits import TypeLimits
from tests.history.harness import InMemoryPartition, select_current
from tests.history.messages import renumber_cycles
from tests.pipeline.simulated_engine import HPT_FAULT, SimulatedEngine

FLIGHT_COUNT = 8 * LIVE_SNAPSHOT_INTERVAL + 40
MAX_REPLAYED_COUNT = 40 + SNAPSHOT_INTERVAL


def send_in_batches(partition, messages):
    for start in range(0, len(messages), 32):
        partition.send(messages[start : start + 32])


def correct_reading(reading, error=1.0):
    return reading | {"sensors": reading["sensors"] | {"T5": reading["sensors"]["T5"] + error}}


def assert_equals_one_batch(partition, messages):
    expected = InMemoryPartition(partition.bundle, partition.limits).send(messages)
    assert partition.published.get_current_assessments() == expected.get_current_assessments()
    assert partition.published.get_open_alerts().keys() == expected.get_open_alerts().keys()


CYCLES = {
    "regular": range(1, FLIGHT_COUNT + 1),
    "no cycles": [None] * FLIGHT_COUNT,
    "some cycles": [cycle if cycle % 2 else None for cycle in range(1, FLIGHT_COUNT + 1)],
    "a reset": [*range(1, 401), *range(1, FLIGHT_COUNT - 399)],
    "a wrong cycle": [*range(1, 100), 10_000, *range(101, FLIGHT_COUNT + 1)],
}


@pytest.mark.parametrize("cycles", CYCLES.values(), ids=CYCLES)
def test_a_late_reading_replays_only_the_recent_readings(cycles):
    engine = SimulatedEngine()
    readings = renumber_cycles(engine.simulate_flights(FLIGHT_COUNT), cycles)
    partition = InMemoryPartition(engine.bundle)
    send_in_batches(partition, readings[:-12] + readings[-11:])
    assert 12 <= partition.send([readings[-12]]).replayed_count <= MAX_REPLAYED_COUNT
    assert_equals_one_batch(partition, readings)


def test_a_feed_that_corrects_each_reading_replays_only_the_recent_readings():
    engine = SimulatedEngine()
    readings, partition = engine.simulate_flights(100), InMemoryPartition(engine.bundle)
    corrections = list(map(correct_reading, readings))
    partition.send(readings[:3])
    counts = [
        partition.send([reading, correction]).replayed_count
        for reading, correction in zip(readings[3:], corrections, strict=False)
    ]
    assert max(counts) <= SNAPSHOT_INTERVAL + 4
    assert_equals_one_batch(partition, corrections[:-3] + readings[-3:])


def test_a_backdated_event_and_its_void_replay_only_the_recent_readings():
    engine = SimulatedEngine()
    readings, partition = engine.simulate_flights(FLIGHT_COUNT), InMemoryPartition(engine.bundle)
    send_in_batches(partition, readings)
    first = select_current(partition.published.assessments)
    washed = partition.send(engine.create_event("wash", cycle=FLIGHT_COUNT - 10))
    voided = partition.send(engine.create_event("void", target=washed.events[0].id))
    assert max(washed.replayed_count, voided.replayed_count) <= MAX_REPLAYED_COUNT
    assert len(washed.assessments) == len(voided.assessments) == 10
    assert partition.published.get_current_assessments() == first


@pytest.mark.parametrize("flights_after_fault", [20, LIVE_SNAPSHOT_INTERVAL])
def test_an_alert_from_before_the_snapshot_keeps_its_acknowledgement(flights_after_fault):
    engine = SimulatedEngine()
    partition = InMemoryPartition(engine.bundle)
    partition.send(engine.simulate_flights(60) + engine.simulate_flights(20, HPT_FAULT))
    alert = partition.published.get_open_alerts()[engine.name, "fault", "hpt"]
    partition.send(engine.create_event("acknowledge", alert_id=alert.id, note="known"))
    readings = engine.simulate_flights(flights_after_fault, HPT_FAULT)
    send_in_batches(partition, readings)
    for error in (0.5, 1.0):
        published = partition.send([correct_reading(readings[-2], error)])
        assert (published.alerts, published.events) == ([], [])
    assert published.replayed_count <= SNAPSHOT_INTERVAL + 2
    assert (alert.id, "acknowledged") in [(a.id, a.state) for a in partition.list_fleet()[0].alerts]


def test_the_first_replay_with_new_limits_applies_them_to_the_whole_history():
    engine = SimulatedEngine()
    readings, partition = engine.simulate_flights(FLIGHT_COUNT), InMemoryPartition(engine.bundle)
    partition.send(readings[:100])
    partition.limits = {engine.bundle.engine_type: TypeLimits(egt_redline=900.0)}
    partition.restart()
    send_in_batches(partition, readings[100:])
    corrections = list(map(correct_reading, readings[-2:]))
    assert partition.send(corrections[:1]).replayed_count == FLIGHT_COUNT
    assert partition.send(corrections[1:]).replayed_count <= SNAPSHOT_INTERVAL + 1
    assert_equals_one_batch(partition, readings[:-2] + corrections)


def test_a_state_that_was_lost_leaves_no_snapshot_of_its_replacement():
    engine = SimulatedEngine()
    readings, partition = engine.simulate_flights(FLIGHT_COUNT), InMemoryPartition(engine.bundle)
    partition.send(readings[:40])
    partition.states = {}
    partition.restart(load=False)
    send_in_batches(partition, readings[40:])
    partition.load_history()
    partition.run_steps()
    assert_equals_one_batch(partition, readings)
