"""For any delivery order, the daemon's last revisions equal `analyze` on the final history."""

from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_monitor.events import CONTROL_EVENTS, format_event_id
from stream_monitor.history import intake, replay, snapshots
from stream_monitor.ingest import Source, read_history
from stream_monitor.messages import Event
from stream_monitor.pipeline import Monitor
from stream_monitor.serialization.json_encoder import AssessmentEncoder
from tests.history.harness import InMemoryPartition, PublishedMessages, select_current
from tests.pipeline.simulated_engine import HPT_FAULT, SimulatedEngine, load_cached_bundle

START = datetime(2026, 1, 1, tzinfo=UTC)
BUNDLE = load_cached_bundle("three-shaft")


def generate_history(engine_id, random):
    """One engine's messages in their true order, with the irregularities of a real feed."""
    engine = SimulatedEngine(name=engine_id, seed=random.randrange(1000))
    style = random.choice(["untimed", "timed", "timed", "timed", "mixed", "no cycles"])
    phases = random.choice([[None], ["takeoff", "cruise"]])
    reset_flight = random.randrange(120) if style == "timed" else None
    messages, cycle = [], random.choice([0, 500])
    for flight in range(45):
        cycle = 1 if flight == reset_flight else cycle + random.choice([1, 1, 1, 3])
        time = START + timedelta(days=flight)
        reports = phases + phases[-1:] * (style == "timed" and random.random() < 0.05)
        for hour, phase in enumerate(reports):
            (reading,) = engine.simulate_flights(1, HPT_FAULT if flight > 25 else {}, phase=phase)
            reading["cycle"] = None if style == "no cycles" else cycle
            if style != "untimed" and (style != "mixed" or random.random() < 0.7):
                reading["time"] = time + timedelta(hours=hour)
                if style == "timed" and random.random() < 0.02:
                    reading |= random.choice(
                        [
                            {"cycle": cycle + 10_000},
                            {"time": reading["time"] - timedelta(days=3650)},
                        ]
                    )
            messages.append(reading)
        if random.random() < 0.08:
            dates = {
                "untimed": [{"cycle": cycle}],
                "no cycles": [{"time": time + timedelta(hours=9)}],
            }
            date = random.choice(dates.get(style, dates["untimed"] + dates["no cycles"]))
            kind = random.choice(["wash", "shop_visit", "install", "retire"])
            messages.append({"engine_id": engine_id, "event": kind, **date})
    return messages


def create_void(message):
    if "event" in message:
        target = format_event_id("three-shaft", msgspec.convert(message, Event))
    else:
        cycle = "-" if message["cycle"] is None else message["cycle"]
        phase = f"/{message['phase']}" if message["phase"] else ""
        time = f"@{message['time']:%Y-%m-%dT%H:%M:%S}Z" if "time" in message else ""
        target = f"three-shaft/{message['engine_id']}/{cycle}{phase}{time}"
    return {"engine_id": message["engine_id"], "event": "void", "target": target}


def create_acknowledgements(published):
    return [
        {"engine_id": alert.engine_id, "event": "acknowledge", "alert_id": alert.id}
        for alert in published.get_open_alerts().values()
    ]


def add_earlier_versions(deliveries, random):
    """Precede some readings by a version with other values, and repeat some of everything."""
    readings = [message for message in deliveries if "sensors" in message]
    for reading in random.sample(readings, random.choice([0, 3])):
        incorrect = reading | {
            "sensors": reading["sensors"] | {"T5": reading["sensors"]["T5"] + 40}
        }
        index = deliveries.index(reading)
        deliveries.insert(random.randint(random.choice([0, max(index - 5, 0)]), index), incorrect)
    for message in random.sample(deliveries, random.choice([0, 10])):
        deliveries.insert(random.randint(deliveries.index(message), len(deliveries)), message)


def analyze_messages(messages, path):
    path.write_bytes(msgspec.json.Encoder().encode_lines(messages))
    monitor, published = Monitor(BUNDLE), PublishedMessages()
    with read_history(
        [Source(path, None)], BUNDLE.manifest.sensors, engine_type="three-shaft"
    ) as load:
        for chunk in load.iter_chunks():
            results = monitor.process_batch(chunk.batch)
            published.assessments += AssessmentEncoder(BUNDLE).encode_table(results.assessments)
            published.alerts += results.alerts
            published.events += results.events
        assert load.statistics.rejected_count == 0
    return published


def strip_backfill(assessments):
    """`analyze` marks all but the newest row, and a producer marks what it likes."""
    for assessment in assessments.values():
        assessment.backfill = False
        for event in assessment.events or ():
            event.backfill = False
    return assessments


def select_event_cycles(events):
    current = select_current([event for event in events if event.event not in CONTROL_EVENTS])
    return {id_: event.cycle for id_, event in current.items()}


@settings(max_examples=60)
@given(random=st.randoms(use_true_random=True))
def test_the_results_are_a_function_of_the_history(random, tmp_path_factory):
    final = generate_history("a", random) + generate_history("b", random)
    for message in random.sample(final, random.choice([0, 0, 4])):
        final.insert(final.index(message) + random.choice([3, 20, 500]), create_void(message))
    deliveries, disorder = (
        list(final),
        random.choice(["none", "local", "local", "reversed", "shuffled"]),
    )
    if disorder == "local":
        deliveries.sort(key=lambda message: final.index(message) + random.choice([0] * 9 + [6]))
    elif disorder == "reversed":
        deliveries.reverse()
    elif disorder == "shuffled":
        random.shuffle(deliveries)
    add_earlier_versions(deliveries, random)

    partition, restart_probability = InMemoryPartition(BUNDLE), random.choice([0, 0.03, 0.1])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(replay, "STEP_ROWS", 40)
        patch.setattr(snapshots, "SNAPSHOT_INTERVAL", interval := random.choice([1, 2, 5]))
        patch.setattr(intake, "LIVE_SNAPSHOT_INTERVAL", interval * random.choice([1, 4]))
        while deliveries:
            size = random.choice([1, 1, 5, 5, 40])
            if random.random() < restart_probability / 2:
                partition.abort_transaction(deliveries[:size], random.choice([0, 1, None]))
            partition.send(deliveries[:size], settle=False)
            del deliveries[:size]
            partition.run_steps(limit=random.choice([0, 1, None]))
            if random.random() < 0.1:
                partition.send(create_acknowledgements(partition.published), settle=False)
            if random.random() < restart_probability:  # also in the middle of a replay
                partition.restart(load=random.random() < 0.5)
        if not partition.history.store.is_loaded:
            partition.load_history()
        partition.run_steps()

    expected = analyze_messages(final, tmp_path_factory.getbasetemp() / "final.jsonl")
    actual = partition.published
    unorderable = [error for error in actual.errors if "needs a cycle" in error.detail]
    assert (actual.errors, partition.losses) == (unorderable, [])
    if not unorderable:  # a dated event is rejected while its engine has only untimed readings
        current = strip_backfill(actual.get_current_assessments())
        assert current == strip_backfill(expected.get_current_assessments())
        assert select_event_cycles(actual.events) == select_event_cycles(expected.events)
        assert actual.get_open_alerts().keys() == expected.get_open_alerts().keys()
    in_state = {
        (alert.id, alert.state) for engine in partition.list_fleet() for alert in engine.alerts
    }
    assert in_state == {(alert.id, alert.state) for alert in actual.get_open_alerts().values()}
