"""Resolve one engine's messages, in any order of arrival, into the rows that the pipeline gets."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import groupby, islice
from operator import attrgetter
from typing import NamedTuple

import msgspec
import numpy as np

from stream_monitor.batch import Batch, CycleAnomaly
from stream_monitor.events import CONTROL_EVENTS
from stream_monitor.history.cursor import TimelineCursor, compute_event_sort_key
from stream_monitor.history.entries import (
    Entry,
    EventEntry,
    ReadingEntry,
    convert_to_batch,
    fold_phase,
)
from stream_monitor.history.ordering import CounterRuns, OrderedReadings, order_readings
from stream_monitor.history.versions import is_deletion, select_current_versions
from stream_monitor.identifiers import ReadingKey, format_reading_suffix, parse_reading_suffix
from stream_monitor.messages import Event

UNORDERABLE_EVENT_DETAIL = "the event needs a cycle, since this engine's readings have no times"

type _IdKey = tuple[int | None, str]  # a cycle and a folded phase


class TimelineRow(msgspec.Struct, gc=False):
    entry: Entry
    cycle: int  # as published: the reported one, or else the age
    age: int
    id_suffix: str | None = None  # only if the id includes the time
    anomaly: CycleAnomaly | None = None
    has_wrong_cycle: bool = False


class Timeline(NamedTuple):
    rows: list[TimelineRow]
    cursor: TimelineCursor
    control_events: list[EventEntry]  # the current ones that are not among `rows`
    voided: list[Entry]
    repeat_count: int
    starts_at_origin: bool


class TimelineSettings(NamedTuple):
    id_prefix: str  # the engine's
    cycle_gap: int  # a larger jump of the counter is an anomaly
    origin: TimelineCursor | None = None  # the end of a past that is not among the entries
    include_acknowledgements: bool = False  # as rows, where no live alert has received them


def resolve_timeline(entries: Sequence[Entry], settings: TimelineSettings) -> Timeline:
    """`entries` are one engine's, in their order of arrival.

    1. Drop repeats, superseded versions, and what a `rebuild` has cleared.
    2. Order the readings, give each its age and id, and drop those that are voided.
    3. Insert the events that are not voided.
    4. Bound the cursor, so that only a message that changes none of this can be appended.
    """
    current = select_current_versions(entries)
    origin = None if current.has_cleared_readings else settings.origin
    targets = _find_void_targets([entry.event for entry in current.events])
    void_suffixes = {target.removeprefix(settings.id_prefix) for target in targets}

    readings, voided, reserved_keys = current.readings, list[Entry](), set[_IdKey]()
    while True:  # voiding a reading can change the ids of others, which may be targets too
        ordered = order_readings(readings)
        cursor = msgspec.structs.replace(origin) if origin else TimelineCursor()
        rows = _number_readings(ordered, cursor, settings.cycle_gap, reserved_keys)
        if not (matches := _match_targets(rows, void_suffixes)):
            break
        voided += matches
        reserved_keys |= {(r.cycle, fold_phase(r.phase)) for r, id_ in matches.items() if not id_}
        readings = [reading for reading in readings if reading not in matches]
    deleted_suffixes = {e.event.target or "" for e in current.events if is_deletion(e.event)}
    _bound_cursor(cursor, entries, rows, void_suffixes | deleted_suffixes)
    if cursor.cycle >= 0 and cursor.time and not (origin and origin.time):
        # The first reading with both would put those with no time after those with no cycle.
        cursor.accepts_cycles = any(r.cycle is not None and r.order_time for r in readings)
    if settings.origin and not origin:  # its assessments were published, so they are revised
        cursor.min_cycle = settings.origin.cycle

    events, control_events = [], []
    for entry in current.events:
        kind = entry.event.event
        if entry.event.id in targets:
            voided.append(entry)
        elif kind not in CONTROL_EVENTS or (
            kind == "acknowledge" and settings.include_acknowledgements
        ):
            events.append(entry)
        else:
            control_events.append(entry)
    if targets or deleted_suffixes or any(e.event.discard_events for e in control_events):
        cursor.accepts_events = False  # one may be voided, or may revise a withdrawn one
    if events:
        rows = _insert_events(rows, events, cursor, origin or TimelineCursor())
    return Timeline(rows, cursor, control_events, voided, current.repeat_count, origin is not None)


def create_event_row(entry: EventEntry, previous_cycle: int, previous_age: int) -> TimelineRow:
    """The arguments after `entry` are those of the reading that it follows."""
    if (cycle := entry.event.cycle) is None:
        return TimelineRow(entry, previous_cycle, previous_age)
    return TimelineRow(entry, cycle, previous_age + max(cycle - previous_cycle, 0))


def convert_rows_to_batch(
    engine_ids: Sequence[str], rows: Sequence[TimelineRow], sensor_count: int
) -> Batch:
    return replace(
        convert_to_batch(engine_ids, [row.entry for row in rows], sensor_count),
        cycle=np.array([row.cycle for row in rows], np.int64),
        age=np.array([row.age for row in rows], np.int64),
        id_suffixes={index: row.id_suffix for index, row in enumerate(rows) if row.id_suffix},
        anomalies={index: row.anomaly for index, row in enumerate(rows) if row.anomaly},
    )


def _find_void_targets(events: Iterable[Event]) -> set[str]:
    """The targets of the voids that are not voided themselves."""
    targets_by_id = {event.id: event.target or "" for event in events if event.event == "void"}
    targets: set[str] = set()
    for _ in range(len(targets_by_id) + 1):  # each pass settles one more link of every chain
        previous, targets = targets, {t for id_, t in targets_by_id.items() if id_ not in targets}
        if targets == previous:
            break
    return targets


def _number_readings(
    ordered: OrderedReadings, cursor: TimelineCursor, cycle_gap: int, reserved_keys: set[_IdKey]
) -> list[TimelineRow]:
    """Advance `cursor` through the readings, and return their rows.

    `reserved_keys` are those of the voided readings whose ids have no time.
    """
    readings, wrong_cycles, wrong_times = ordered
    used_keys = set(reserved_keys)
    trusted_cycles = (r.cycle for r in readings if r.cycle is not None and r not in wrong_cycles)
    if readings and readings[0] in wrong_cycles and not cursor.flight_phases:
        cursor.age = max(next(trusted_cycles, 0) - 2, 0)  # it is the flight before that one
    rows = []
    for reading in readings:
        cycle, time, previous = reading.cycle, reading.order_time, cursor.cycle
        trusted_cycle, anomaly = cycle, None
        if cycle is None:
            pass
        elif reading in wrong_times or (reading.time and not time and cursor.time):
            time, anomaly = None, CycleAnomaly("wrong_time", previous)
        elif cycle < previous or reading in wrong_cycles:
            anomaly = CycleAnomaly("decrease" if cycle < previous else "wrong_cycle", previous)
            trusted_cycle = None if reading in wrong_cycles else cycle
        elif cycle - previous > cycle_gap and cursor.is_jump(cycle, time):
            is_confirmed = readings[-1].cycle != cycle
            anomaly = CycleAnomaly("jump" if is_confirmed else "unconfirmed_jump", previous)
            trusted_cycle = cycle if is_confirmed else None
        age = cursor.append_reading(trusted_cycle, time, reading.phase)
        row = TimelineRow(
            reading, age if cycle is None else cycle, age, None, anomaly, reading in wrong_cycles
        )
        cursor.published_cycle = row.cycle
        key = cycle, cursor.flight_phases[-1]
        if reading.time and (
            cycle is None or cycle < previous or cursor.has_reset or key in used_keys
        ):
            row.id_suffix = format_reading_suffix(cycle, reading.phase, reading.time)
        else:
            used_keys.add(key)
        rows.append(row)
    has_shared_keys = wrong_times or len(used_keys) - len(reserved_keys) < len(rows)
    return _resolve_id_conflicts(rows) if has_shared_keys else rows


def _resolve_id_conflicts(rows: list[TimelineRow]) -> list[TimelineRow]:
    """A reading with no time has no other id, so a timed one of its cycle and phase yields."""
    readings = [(row, row.entry) for row in rows if isinstance(row.entry, ReadingEntry)]
    untimed_keys = {(r.cycle, fold_phase(r.phase)) for _, r in readings if not r.time}
    for row, reading in readings if untimed_keys else ():
        if reading.time and (reading.cycle, fold_phase(reading.phase)) in untimed_keys:
            row.id_suffix = format_reading_suffix(reading.cycle, reading.phase, reading.time)
    return rows


def _match_targets(
    rows: Iterable[TimelineRow], suffixes: set[str]
) -> dict[ReadingEntry, str | None]:
    """Return each target's `id_suffix`. A target may have the time even if the id does not."""
    matches = {}
    for row in rows if suffixes else ():
        if isinstance(reading := row.entry, ReadingEntry):
            with_time = format_reading_suffix(reading.cycle, reading.phase, reading.time)
            own = row.id_suffix or format_reading_suffix(reading.cycle, reading.phase, None)
            if own in suffixes or with_time in suffixes:
                matches[reading] = row.id_suffix
    return matches


def _bound_cursor(
    cursor: TimelineCursor,
    entries: Iterable[Entry],
    rows: Sequence[TimelineRow],
    target_suffixes: Iterable[str],
) -> None:
    """A reading at or next to a version that is not a regular row must be resolved with it."""
    regular = {row.entry for row in rows if not row.anomaly}
    others = [e for e in entries if e not in regular and isinstance(e, ReadingEntry)]
    if others:  # a regular row keeps out the other versions of its identity
        identities = {_get_identity(e) for e in regular if isinstance(e, ReadingEntry)}
        others = [entry for entry in others if _get_identity(entry) not in identities]
    keys = [ReadingKey(entry.cycle, entry.time) for entry in others]
    keys += filter(None, map(parse_reading_suffix, target_suffixes))
    for cycle, time in keys:
        if cycle is not None and cycle >= cursor.cycle:
            cursor.max_cycle = min(cursor.max_cycle, cycle - 1)
        if time and (cursor.time is None or time >= cursor.time):
            cursor.max_time = min(cursor.max_time, time)
    # The next flights decide whether a recent anomaly is a lone contradiction, or is real.
    for _, flight in islice(groupby(reversed(rows), attrgetter("age")), 2):
        if any(row.anomaly for row in flight):
            cursor.max_cycle, cursor.accepts_events = -1, False


def _get_identity(reading: ReadingEntry) -> Hashable:
    return reading.cycle, reading.time, fold_phase(reading.phase)


def _insert_events(
    reading_rows: Sequence[TimelineRow],
    events: Iterable[EventEntry],
    cursor: TimelineCursor,
    start: TimelineCursor,
) -> list[TimelineRow]:
    """An event follows the readings of its cycle, or else the last reading up to its time."""
    runs, times, timed_indices = CounterRuns(), list[datetime](), list[int]()
    has_cycles, last_numbered_index = cursor.cycle >= 0, -1
    for index, row in enumerate(reading_rows):
        reading = row.entry
        assert isinstance(reading, ReadingEntry)
        if not row.has_wrong_cycle and (reading.cycle is not None or not has_cycles):
            runs.append_cycle(row.cycle, last_numbered_index := index)
        if reading.order_time and not (row.anomaly and row.anomaly.kind == "wrong_time"):
            times.append(reading.order_time)
            timed_indices.append(index)

    followers = defaultdict(list)
    for entry in sorted(events, key=lambda entry: compute_event_sort_key(entry.event)):
        cycle, time, position = entry.event.cycle, entry.event.time, None
        if time:
            count = bisect_right(times, time)
            position = timed_indices[count - 1] if count else -1
        if cycle is None:
            cursor.raise_lower_bounds(None, time)
        else:
            position = runs.find_position(cycle, position if times else None)
            if position == last_numbered_index:  # readings with no cycle may follow it
                cursor.raise_lower_bounds(cycle, None)
        followers[len(reading_rows) - 1 if position is None else position].append(entry)

    rows = [create_event_row(e, start.published_cycle, start.age) for e in followers.get(-1, ())]
    for index, row in enumerate(reading_rows):
        rows.append(row)
        if index in followers:
            rows += [create_event_row(entry, row.cycle, row.age) for entry in followers[index]]
    for entry in followers.get(len(reading_rows) - 1, ()):
        cursor.append_event(entry.event)
    return rows
