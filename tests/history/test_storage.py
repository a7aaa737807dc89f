"""The stored history: its size, its loading, and recovery when it or a state is lost."""

from contextlib import closing

import numpy as np
import pytest

from stream_monitor.history.store import HistoryStore
from tests.history.harness import InMemoryPartition
from tests.history.messages import renumber_cycles, send_individually
from tests.pipeline.simulated_engine import (
    HPT_FAULT,
)


def test_a_reading_in_order_does_not_wait_for_the_history_to_load(engine, partition):
    first, late, third, fourth = engine.simulate_flights(4)
    partition.send([first, third])
    partition.restart(load=False)
    assert partition.send([late]).assessments == []
    assert [assessment.cycle for assessment in partition.send([fourth]).assessments] == [4]
    partition.load_history()
    assert [assessment.cycle for assessment in partition.run_steps().assessments] == [2, 3, 4]


@pytest.mark.parametrize("states", [{}, {"007101": b"\x92garbage"}], ids=["lost", "damaged"])
def test_a_lost_or_damaged_state_is_rebuilt_from_the_history(engine, partition, states):
    alert, *_ = partition.send(
        engine.simulate_flights(40) + engine.simulate_flights(20, HPT_FAULT)
    ).alerts
    partition.send(engine.create_event("acknowledge", alert_id=alert.id))
    partition.states = dict(states)
    partition.restart()
    published = partition.send(engine.simulate_flights(1, HPT_FAULT))
    assert [(a.cycle, a.diagnosis.fault) for a in published.assessments] == [(61, "hpt")]
    assert (published.alerts, partition.losses) == ([], [])
    assert [(a.id, a.state) for a in partition.list_fleet()[0].alerts] == [
        (alert.id, "acknowledged")
    ]


def test_a_damaged_state_with_no_history_is_a_reported_loss(engine):
    partition = InMemoryPartition(engine.bundle, states={engine.name: b"\x01garbage"})
    assert partition.losses == ["state_lost"]
    assert len(partition.send(engine.simulate_flights(3)).assessments) == 3


def test_a_large_batch_is_stored_in_small_segments_of_under_200_bytes_a_reading(engine, partition):
    readings = renumber_cycles(
        engine.simulate_flights(5000, phase="cruise", aircraft="G-ABCD", position=1), range(5000)
    )
    partition.send(readings)
    assert max(map(len, partition.segments)) < 200_000
    assert sum(map(len, partition.segments)) < 200 * len(readings)
    partition.restart()
    rebuilt = partition.send(engine.create_event("rebuild", keep_readings=True))
    assert (rebuilt.assessments, len(rebuilt.events)) == ([], 1)


def test_a_lost_history_is_reported_and_no_replay_clears_the_fault(engine, partition):
    partition.send(engine.simulate_flights(40) + engine.simulate_flights(20, HPT_FAULT))
    partition.segments.clear()
    partition.restart()
    late, newest = engine.simulate_flights(2, HPT_FAULT)
    published = partition.send([newest, late])
    assert (partition.losses, published.alerts) == (["history_lost"], [])
    assert {assessment.diagnosis.fault for assessment in published.assessments} == {"hpt"}


@pytest.mark.parametrize("cycles", [range(1, 41), [None] * 40], ids=["cycles", "no cycles"])
def test_a_reading_that_arrives_alone_is_stored_in_under_200_bytes(engine, partition, cycles):
    readings = engine.simulate_flights(40, phase="cruise", aircraft="G-ABCD", position=1)
    partition.next_offset = 2**40
    send_individually(partition, renumber_cycles(readings, cycles))
    key_size = 16
    assert sum(len(segment) + key_size for segment in partition.segments[1:]) < 200 * 39
    partition.restart()
    assert partition.send(engine.create_event("rebuild", keep_readings=True)).assessments == []


def test_readings_that_arrived_alone_are_read_with_other_sensors(engine, partition):
    readings = engine.simulate_flights(3)
    send_individually(partition, readings)

    def read_values(segments):
        errors = []
        with closing(HistoryStore("three-shaft", ["new", "T5", "T3"], errors.append)) as store:
            store.add_loaded_segments(segments)
            store.index_segments()
            entries = store.read_log(engine.name).entries
        return [np.frombuffer(entry.values).tolist()[1:] for entry in entries], len(errors)

    expected = [[r["sensors"]["T5"], r["sensors"]["T3"]] for r in readings]
    assert read_values(partition.segments) == (expected, 0)
    assert read_values(partition.segments[1:]) == ([], 2)  # only the first lists the sensors
