"""Resolve only a history's tail: the entries that follow a cursor and change nothing before it.

The rules are sufficient and not necessary. A tail that breaks one is resolved from an earlier
cursor, or else with the whole history.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from operator import attrgetter

import msgspec

from stream_monitor.history.cursor import TimelineCursor, compute_event_sort_key
from stream_monitor.history.entries import Entry, EventEntry, ReadingEntry
from stream_monitor.history.timeline import (
    Timeline,
    TimelineRow,
    TimelineSettings,
    resolve_timeline,
)
from stream_monitor.history.versions import is_deletion
from stream_monitor.identifiers import format_reading_suffix, parse_reading_suffix
from stream_monitor.messages import MAX_CYCLE, Event


def resolve_tail(
    tail: Sequence[Entry], start: TimelineCursor, settings: TimelineSettings
) -> Timeline | None:
    """Continue from `start`, or return None if the resolved order depends on what precedes it.

    `find_preceding_entries` must have found none in `tail`.
    """
    timeline = _append_readings(tail, start, settings.cycle_gap) or resolve_timeline(
        tail, settings._replace(origin=start)
    )
    rows = timeline.rows
    if any(row.anomaly for row in rows):  # the flights on both sides decide what is wrong
        return None
    first, last_key = rows[0].entry if rows else None, start.has_trailing_event and start.last_event
    if (
        last_key
        and isinstance(first, EventEntry)
        and compute_event_sort_key(first.event) < last_key
    ):
        return None
    # What is ordered by cycle follows the last reading with a cycle, so both neighbours need one.
    readings = (row.entry for row in rows if isinstance(row.entry, ReadingEntry))
    is_between_cycles = start.is_numbered and next((r.cycle is not None for r in readings), True)
    if start.cycle >= 0 and not is_between_cycles and any(map(_is_ordered_by_cycle, tail)):
        return None
    return timeline


def find_preceding_entries(
    tail: Sequence[Entry], start: TimelineCursor, all_events: Iterable[EventEntry], id_prefix: str
) -> list[Entry]:
    """Return the entries of `tail` that may belong before `start`, or may change what does.

    `all_events` are the engine's, including those of `tail`.
    """
    preceding: list[Entry] = [
        entry
        for entry in tail
        if isinstance(entry, ReadingEntry)
        and not _is_reading_after(start, entry.cycle, entry.order_time, entry.phase)
    ]
    if not (tail_events := [entry for entry in tail if isinstance(entry, EventEntry)]):
        return preceding
    earlier_keys = _count_event_keys(all_events, id_prefix) - _count_event_keys(
        tail_events, id_prefix
    )
    return preceding + [
        entry
        for entry in tail_events
        if any(key in earlier_keys for key in _list_event_keys(entry, id_prefix))
        or not _is_event_after(start, entry.event, id_prefix)
    ]


def _append_readings(
    tail: Sequence[Entry], start: TimelineCursor, cycle_gap: int
) -> Timeline | None:
    """A faster `resolve_timeline` for the usual tail: readings that are in order once sorted."""
    readings = [entry for entry in tail if isinstance(entry, ReadingEntry)]
    untimed_count = [reading.time for reading in readings].count(None)
    if len(readings) < len(tail) or 0 < untimed_count < len(readings):
        return None
    cursor, rows = msgspec.structs.replace(start), []
    for reading in sorted(readings, key=attrgetter("cycle" if untimed_count else "time")):
        cycle, time, phase = reading.cycle, reading.time, reading.phase
        if not cursor.can_append_reading(cycle, time, phase, cycle_gap):
            return None
        age = cursor.append_reading(cycle, time, phase)
        has_timed_id = cycle is None or cursor.has_reset
        id_suffix = format_reading_suffix(cycle, phase, time) if has_timed_id else None
        rows.append(TimelineRow(reading, cursor.published_cycle, age, id_suffix))
    return Timeline(rows, cursor, [], [], repeat_count=0, starts_at_origin=True)


def _is_reading_after(
    start: TimelineCursor, cycle: int | None, time: datetime | None, phase: str | None
) -> bool:
    if cycle is not None and (start.cycle < 0 or (cycle == start.cycle and not start.is_numbered)):
        return False
    return start.can_append_reading(cycle, time, phase, cycle_gap=MAX_CYCLE)


def _is_event_after(start: TimelineCursor, event: Event, id_prefix: str) -> bool:
    if event.event == "void" or is_deletion(event):
        if (key := parse_reading_suffix((event.target or "").removeprefix(id_prefix))) is None:
            return True  # the target is an event
        is_other_flight = key.cycle != start.cycle and (key.time is None or key.time != start.time)
        return is_other_flight and _is_reading_after(start, *key, phase=None)
    if event.event in ("acknowledge", "rebuild"):
        return event.event == "acknowledge"
    is_later = bool(event.time and start.time and event.time >= start.time)
    if event.cycle is None:
        return is_later and start.is_timed
    is_in_latest_run = not start.has_reset or event.time is None or is_later
    return is_in_latest_run and start.published_cycle <= event.cycle < start.max_cycle


def _list_event_keys(entry: EventEntry, id_prefix: str) -> list[str | int | None]:
    """Events that share a key may repeat, correct, void or delete each other."""
    event = entry.event
    keys: list[str | int | None] = [event.id, entry.offset]
    return [*keys, id_prefix + event.target.removeprefix(id_prefix)] if event.target else keys


def _count_event_keys(events: Iterable[EventEntry], id_prefix: str) -> Counter[str | int | None]:
    return Counter(key for entry in events for key in _list_event_keys(entry, id_prefix))


def _is_ordered_by_cycle(entry: Entry) -> bool:
    if isinstance(entry, ReadingEntry):
        return entry.order_time is None
    return entry.event.cycle is not None
