"""A tail that is accepted after a cursor resolves as it does in the whole history."""

import random
from datetime import UTC, datetime, timedelta

import msgspec
import numpy as np

from stream_monitor.history import snapshots
from stream_monitor.history.entries import EventEntry, ReadingEntry, create_event_entry
from stream_monitor.history.tails import find_preceding_entries, resolve_tail
from stream_monitor.history.timeline import TimelineSettings, resolve_timeline
from stream_monitor.identifiers import format_reading_suffix
from stream_monitor.messages import Event

START = datetime(2026, 1, 1, tzinfo=UTC)
SETTINGS = TimelineSettings(id_prefix="type/a/", cycle_gap=50)


def generate_readings(rng):
    """Up to 14 flights, whose cycles and times are often absent, wrong or equal."""
    untimed, unnumbered = rng.choice(
        [(0, 0), (0, 0), (1, 0), (0, 1), (0.3, 0), (0, 0.4), (0.3, 0.3)]
    )
    error_rate, cycle, time = rng.choice([0, 0.05]), rng.choice([1, 5]), START
    for _ in range(rng.randint(4, 14)):
        cycle = 1 if rng.random() < error_rate else cycle + rng.choice([1, 1, 2])
        time += timedelta(days=1)
        for phase in rng.choice([["cruise"], ["takeoff", "cruise"], ["cruise", "cruise"]]):
            time += timedelta(hours=rng.choice([0, 1, 1]))
            labels = [cycle, time]
            if rng.random() < untimed:
                labels[1] = None
            elif rng.random() < unnumbered:
                labels[0] = None
            elif rng.random() < error_rate:
                labels[0] += rng.choice([-1, 2, 1000])
            elif rng.random() < error_rate:
                labels[1] += timedelta(days=rng.choice([-20_000, -3, 3, 3000]))
            for _ in range(rng.choice([1] * 9 + [2])):  # versions
                values = np.array([rng.random() for _ in range(3)]).tobytes()
                yield ReadingEntry(0, *labels, phase, None, None, False, values)


def create_event_near(entry, rng):
    if isinstance(entry, EventEntry):
        suffix, dates = entry.event.id.removeprefix(SETTINGS.id_prefix), []
    else:
        time = entry.time and entry.time + timedelta(minutes=rng.choice([0, 30]))
        id_time = entry.time if entry.cycle is None or rng.random() < 0.5 else None
        suffix = format_reading_suffix(entry.cycle, entry.phase, id_time)
        cycle = entry.cycle or rng.randint(1, 14)
        dates = [{"cycle": cycle}, {"cycle": cycle, "time": time}, {"time": time or START}]
    fields = rng.choice(
        [
            *({"event": rng.choice(["wash", "shop_visit"]), **date} for date in dates),
            {"event": "void", "target": SETTINGS.id_prefix + suffix},
            {"event": "rebuild", "keep_readings": True, "target": suffix}
            if rng.random() < 0.9
            else {"event": "rebuild", "discard_events": rng.random() < 0.5},
        ]
    )
    return create_event_entry("type", Event(engine_id="a", **fields), 0)


def generate_entries(rng):
    entries = list(generate_readings(rng))
    for _ in range(rng.choice([0, 2, 5])):
        index = rng.randrange(len(entries))
        entries.insert(index + rng.randint(0, 3), create_event_near(entries[index], rng))
    for _ in range(rng.choice([0, 3])):  # late or repeated
        index = rng.randrange(len(entries))
        entry = entries.pop(index) if rng.random() < 0.7 else entries[index]
        entries.insert(index + rng.randint(1, 6), entry)
    return [msgspec.structs.replace(entry, offset=offset) for offset, entry in enumerate(entries)]


def list_events(entries):
    return [entry for entry in entries if isinstance(entry, EventEntry)]


def list_starts(received):
    """Yield the rows, cursor and tail of the live snapshot, and of each that a replay takes."""
    timeline = resolve_timeline(received, SETTINGS)
    if timeline.cursor.flight_phases:
        yield timeline.rows, timeline.cursor, []
    events = list_events(received)
    for point in snapshots.plan_snapshots(received, timeline.rows, None, events, SETTINGS):
        yield timeline.rows[: point.row_count], point.cursor, point.tail


def count_accepted_tails(seed):
    entries, accepted_count = generate_entries(random.Random(seed)), 0
    expected = msgspec.to_builtins(resolve_timeline(entries, SETTINGS).rows)
    for count in range(1, len(entries) + 1):
        for rows, cursor, earlier_tail in list_starts(entries[:count]):
            tail = earlier_tail + entries[count:]
            if find_preceding_entries(tail, cursor, list_events(entries), SETTINGS.id_prefix):
                continue
            if timeline := resolve_tail(tail, cursor, SETTINGS):
                assert msgspec.to_builtins(rows + timeline.rows) == expected, (seed, count)
                accepted_count += bool(tail)
    return accepted_count


def test_the_rows_before_a_snapshot_and_those_of_its_tail_are_the_whole(monkeypatch):
    monkeypatch.setattr(snapshots, "SNAPSHOT_INTERVAL", 1)
    rare_case_seeds = [2451, 3082, 3161, 4033, 6836]
    assert sum(map(count_accepted_tails, [*range(200), *rare_case_seeds])) > 4000
