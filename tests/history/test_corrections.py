"""What a late, corrected or voided message changes, and what it leaves alone."""

from datetime import timedelta

import pytest

from stream_monitor.history import replay
from stream_monitor.messages import MAX_PHASES
from tests.history.harness import select_current
from tests.history.messages import START, renumber_cycles, send_individually
from tests.pipeline.simulated_engine import (
    HPT_FAULT,
    SimulatedEngine,
    list_alert_changes,
    list_error_reasons,
)


def test_a_history_sent_twice_adds_no_message_and_no_storage(engine, partition):
    history = (
        engine.simulate_flights(300)
        + engine.create_event("wash")
        + engine.simulate_flights(50, HPT_FAULT)
    )
    assert len(partition.send(history).assessments) == 350
    segment_count, repeat_output = len(partition.segments), partition.send(history)
    assert (
        repeat_output.assessments,
        repeat_output.alerts,
        repeat_output.events,
        repeat_output.errors,
    ) == ([], [], [], [])
    assert (repeat_output.repeat_count, len(partition.segments)) == (351, segment_count)


def test_a_history_loaded_after_a_live_reading_finds_the_fault_and_pages_once(engine, partition):
    *history, live = engine.simulate_flights(60, backfill=True) + engine.simulate_flights(
        30, HPT_FAULT, backfill=True
    )
    partition.send([live | {"backfill": False}])
    published = partition.send(history)
    assert published.errors == []
    newest = published.assessments[-1]
    assert (newest.cycle, newest.revision, newest.diagnosis.fault) == (90, 1, "hpt")
    assert [alert.subject for alert in published.alerts if not alert.backfill] == ["hpt"]


def test_a_correction_revises_only_what_follows_and_the_old_version_is_ignored(engine, partition):
    readings = engine.simulate_flights(40)
    partition.send(readings)
    corrected = readings[29] | {"sensors": readings[29]["sensors"] | {"T3": None}}
    revised = partition.send([corrected]).assessments
    assert (revised[0].cycle, revised[0].excluded) == (30, {"T3": "missing"})
    assert {assessment.revision for assessment in revised} == {1}
    assert partition.send(readings).assessments == []


def test_a_second_report_of_a_flight_has_its_time_in_its_id(engine, partition):
    published = send_individually(
        partition, renumber_cycles(engine.simulate_flights(3, phase="cruise"), [1, 1, 2])
    )
    suffixes = [
        assessment.id.removeprefix("three-shaft/007101/") for assessment in published.assessments
    ]
    assert suffixes == ["1/cruise", "1/cruise@2027-01-01T06:00:00Z", "2/cruise"]


def test_equal_values_with_another_time_or_none_are_the_same_reading(engine, partition):
    (reading,) = engine.simulate_flights(1)
    send_individually(
        partition, [reading | {"time": START}, reading | {"time": START + timedelta(1)}, reading]
    )
    (current,) = partition.published.get_current_assessments().values()
    assert (current.time, len(partition.published.assessments)) == (START + timedelta(1), 2)


def test_a_shop_visit_dated_before_a_fault_leaves_its_alert_and_acknowledgement(engine, partition):
    alert, *_ = partition.send(
        engine.simulate_flights(60) + engine.simulate_flights(20, HPT_FAULT)
    ).alerts
    partition.send(engine.create_event("acknowledge", alert_id=alert.id, note="borescope booked"))
    partition.restart()
    assert partition.send(engine.create_event("shop_visit", cycle=20)).alerts == []
    (open_alert,) = partition.published.get_open_alerts().values()
    assert (open_alert.id, open_alert.evidence["note"]) == (alert.id, "borescope booked")
    assert [(a.id, a.state) for a in partition.list_fleet()[0].alerts] == [
        (alert.id, "acknowledged")
    ]


def test_an_event_with_only_a_date_acts_at_that_date(engine, partition):
    partition.send(renumber_cycles(engine.simulate_flights(40), range(1, 41)))
    published = partition.send([{"engine_id": engine.name, "event": "wash", "time": "2027-01-05"}])
    assert [event.cycle for event in published.events] == [17]
    assert (published.assessments[0].cycle, published.assessments[0].events[0].event) == (
        18,
        "wash",
    )


def test_an_old_date_among_readings_with_no_times_is_rejected(engine, partition):
    published = partition.send(
        engine.simulate_flights(5) + engine.create_event("wash", cycle=None, time="2020-01-01")
    )
    assert "needs a cycle" in published.errors[0].detail


def test_voiding_invalid_readings_withdraws_them_and_their_alert(engine, partition):
    first = partition.send(engine.simulate_flights(40) + engine.simulate_flights(8, HPT_FAULT))
    voids = [engine.create_event("void", target=a.id)[0] for a in first.assessments[40:]]
    published = partition.send(voids)
    assert [(a.cycle, a.withdrawn, a.revision) for a in published.assessments] == [
        (c, True, 1) for c in range(41, 49)
    ]
    assert {(a.id, a.state, a.withdrawn) for a in published.alerts} == {
        (a.id, "closed", True) for a in first.alerts
    }
    assert (partition.list_fleet()[0].cycle, partition.list_fleet()[0].alerts) == (40, [])

    partition.send([engine.create_event("void", target=event.id)[0] for event in published.events])
    assert partition.published.get_current_assessments() == select_current(first.assessments)
    assert [key[-1] for key in partition.published.get_open_alerts()] == ["hpt"]


def test_voiding_a_shop_visit_opens_the_alert_that_it_closed(engine, partition):
    history = (
        engine.simulate_flights(40)
        + engine.simulate_flights(20, HPT_FAULT)
        + engine.create_event("shop_visit")
    )
    (visit,) = partition.send(history).events
    published = partition.send(engine.create_event("void", target=visit.id))
    assert [event.id for event in published.events if event.withdrawn] == [visit.id]
    assert [key[-1] for key in partition.published.get_open_alerts()] == ["hpt"]


@pytest.mark.parametrize("timed", [True, False])
def test_a_mistyped_first_cycle_loses_no_reading_and_raises_a_data_alert(engine, partition, timed):
    readings = engine.simulate_flights(40) + engine.simulate_flights(20, HPT_FAULT)
    published = send_individually(
        partition, renumber_cycles(readings, [10_001, *range(2, 61)], timed)
    )
    current = published.get_current_assessments()
    assert (len(current), published.errors) == (60, [])
    assert current["three-shaft/007101/60"].diagnosis.fault == "hpt"
    assert ("cycle_count", "open") in list_alert_changes(published)
    assert partition.list_fleet()[0].cycle == 60


def test_a_counter_reset_changes_no_diagnosis_and_no_life(engine, partition):
    readings = engine.simulate_flights(60) + engine.simulate_flights(20, HPT_FAULT)
    expected = engine.process_messages(readings).assessments
    published = send_individually(
        partition, renumber_cycles(readings, [*range(1, 51), *range(1, 31)])
    )
    assert [(a.diagnosis, a.rul) for a in published.assessments] == [
        (a.diagnosis, a.rul) for a in expected
    ]
    assert published.assessments[50].id == "three-shaft/007101/1@2027-01-13T12:00:00Z"
    assert list_alert_changes(published, "data") == [
        ("cycle_count", "open"),
        ("cycle_count", "closed"),
    ]


def test_a_flight_with_an_incorrect_year_is_ordered_by_its_cycle(engine, partition):
    readings = renumber_cycles(engine.simulate_flights(30), range(1, 31))
    expected = [assessment.rul for assessment in engine.process_messages(readings).assessments]
    readings[20]["time"] += timedelta(days=3650)
    current = send_individually(partition, readings).get_current_assessments()
    assert [assessment.rul for assessment in current.values()] == expected
    assert ("cycle_count", "open") in list_alert_changes(partition.published)


def test_readings_with_no_cycle_are_counted_by_flight(engine, partition):
    readings = renumber_cycles(engine.simulate_flights(6), [None] * 6)
    for reading, phase in zip(readings, ["takeoff", "cruise"] * 3, strict=True):
        reading["phase"] = phase
    assessments = send_individually(partition, readings).assessments
    assert [assessment.cycle for assessment in assessments] == [1, 1, 2, 2, 3, 3]
    assert assessments[0].id == "three-shaft/007101/-/takeoff@2027-01-01T00:00:00Z"


def test_an_engine_that_returns_after_retiring_still_has_its_fault(engine, partition):
    partition.send(engine.simulate_flights(40) + engine.simulate_flights(20, HPT_FAULT))
    assert list_alert_changes(partition.send(engine.create_event("retire"))) == [("hpt", "closed")]
    partition.restart()
    assert partition.list_fleet() == []
    assert list_alert_changes(partition.send(engine.simulate_flights(5, HPT_FAULT))) == [
        ("hpt", "open")
    ]


def test_a_rebuild_replaces_the_readings_once_and_keeps_events_and_acknowledgements(
    engine, partition
):
    incorrect = SimulatedEngine(seed=5).simulate_flights(70)
    right = engine.simulate_flights(40) + engine.simulate_flights(20, HPT_FAULT)
    wash, rebuild = (
        engine.create_event("wash", cycle=10),
        engine.create_event("rebuild", cycle=None),
    )
    messages = incorrect + wash + rebuild + right
    send_individually(partition, messages[:-60])
    partition.send(right)
    expected = engine.process_messages(right[:10] + wash + right[10:])
    assert partition.published.get_current_assessments() == select_current(expected.assessments)

    partition.next_offset = 0  # the group's offsets have expired
    repeat_output = partition.send(messages)
    assert (repeat_output.assessments, repeat_output.alerts, repeat_output.events) == ([], [], [])

    (alert,) = partition.published.get_open_alerts().values()
    partition.send(engine.create_event("acknowledge", alert_id=alert.id, note="known"))
    partition.send(rebuild)
    partition.send(right)
    (restored,) = partition.published.get_open_alerts().values()
    assert (restored.id, restored.state, restored.evidence["note"]) == (
        alert.id,
        "acknowledged",
        "known",
    )


def test_an_undated_event_acts_once_and_is_echoed_by_the_next_assessment(engine, partition):
    messages = (
        engine.simulate_flights(2)
        + engine.create_event("wash", cycle=None)
        + engine.simulate_flights(2)
    )
    published = send_individually(partition, messages)
    assert [a.events and [(e.event, e.cycle) for e in a.events] for a in published.assessments] == [
        None,
        None,
        [("wash", 2)],
        None,
    ]
    partition.next_offset = 0
    partition.restart(load=False)
    partition.send(messages)
    partition.load_history()
    partition.run_steps()
    assert (len(published.assessments), len(published.events)) == (4, 1)


def test_an_event_of_an_unknown_engine_is_kept_with_a_warning(engine, partition):
    (event,) = partition.send(engine.create_event("install")).events
    assert "no reading" in event.warning
    assert partition.list_fleet() == []
    assert partition.send(engine.simulate_flights(1)).assessments[0].events[0].id == event.id


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"event": "shop_visit", "components": ["booster"]}, "hpc"),
        ({"event": "void", "target": "x"}, "three-shaft/007101/"),
    ],
)
def test_an_invalid_event_is_rejected_with_the_valid_values(engine, partition, fields, named):
    (error,) = partition.send([{"engine_id": engine.name} | fields]).errors
    assert named in error.detail


def test_each_phase_has_its_own_baseline_whatever_its_letter_case(engine):
    climb = SimulatedEngine(seed=1).simulate_flights(40, offsets={"T5": 20}, phase="climb")
    cruise = engine.simulate_flights(20, phase="cruise") + engine.simulate_flights(
        20, phase="CRUISE"
    )
    results = engine.process_messages(
        [reading for pair in zip(climb, cruise, strict=True) for reading in pair]
    )
    assert len({assessment.id for assessment in results.assessments}) == 80
    assert list_alert_changes(results) == []
    assert {assessment.status for assessment in results.assessments[16:]} == {"ok"}


def test_limits_on_engines_and_phases_reject_only_the_excess_rows(engine, partition):
    (reading,) = engine.simulate_flights(1)
    partition.max_engines = 2
    engines = [reading | {"engine_id": name} for name in "abc"]
    assert list_error_reasons(partition.send(engines)) == ["too_many_engines"]
    phases = [reading | {"phase": str(k)} for k in range(MAX_PHASES + 1)]
    assert list_error_reasons(engine.process_messages(phases)) == ["too_many_phases"]


def test_ids_of_different_readings_differ_for_any_characters_in_their_names(engine):
    (reading,) = engine.simulate_flights(1)
    pair = [reading | {"engine_id": "a/1", "cycle": 2}, reading | {"engine_id": "a", "phase": "2"}]
    first, second = engine.process_messages(pair).assessments
    assert first.id != second.id


def test_an_acknowledgement_in_the_middle_of_a_replay_is_kept(engine, partition, monkeypatch):
    monkeypatch.setattr(replay, "STEP_ROWS", 20)
    history = engine.simulate_flights(60) + engine.simulate_flights(20, HPT_FAULT)
    alert, *_ = partition.send(history).alerts
    partition.send(engine.create_event("wash", cycle=10), settle=False)
    partition.run_steps(limit=2)
    partition.send(engine.create_event("acknowledge", alert_id=alert.id))
    assert [(a.id, a.state) for a in partition.list_fleet()[0].alerts] == [
        (alert.id, "acknowledged")
    ]
    assert partition.published.alerts[-1].state == "acknowledged"


def create_deletion(engine, message_id):
    suffix = message_id.removeprefix("three-shaft/007101/")
    return engine.create_event("rebuild", cycle=None, keep_readings=True, target=suffix)


@pytest.mark.parametrize("timed", [True, False])
def test_a_deleted_reading_or_event_can_be_sent_again(engine, partition, timed):
    readings = renumber_cycles(engine.simulate_flights(60, phase="cruise"), range(1, 61), timed)
    wash = engine.create_event("wash", cycle=55)
    first = partition.send(readings + wash)
    expected = partition.published.get_current_assessments()
    reading_id, event_id = "three-shaft/007101/57/cruise", first.events[0].id
    deletions = create_deletion(engine, reading_id) + create_deletion(engine, event_id)
    for _ in range(2):
        offset = partition.next_offset
        deleted = partition.send(deletions)
        withdrawn = [m.id for m in deleted.assessments + deleted.events if m.withdrawn]
        assert withdrawn == [reading_id, event_id]
        assert partition.send(readings + wash).repeat_count == 59
        assert partition.published.get_current_assessments() == expected
    partition.next_offset = offset  # the group's offsets have expired
    assert partition.send(deletions).repeat_count == 2


def test_a_deletion_with_a_time_keeps_the_other_report_of_the_flight(engine, partition):
    readings = renumber_cycles(engine.simulate_flights(3, phase="cruise"), [1, 1, 2])
    partition.send(readings)
    partition.send(create_deletion(engine, "1/cruise@2027-01-01T00:00:00Z"))
    current = partition.published.get_current_assessments().values()
    assert [assessment.time for assessment in current] == [r["time"] for r in readings[1:]]


def test_voiding_a_reading_after_a_reset_keeps_the_id_of_the_earlier_one(engine, partition):
    first = partition.send(renumber_cycles(engine.simulate_flights(20), [*range(1, 11)] * 2))
    target = first.assessments[-1].id
    published = partition.send(engine.create_event("void", target=target))
    assert [(a.id, a.withdrawn) for a in published.assessments] == [(target, True)]
