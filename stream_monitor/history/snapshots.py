"""Snapshots: states in the middle of an engine's timeline, from which a replay can start.

A snapshot is due at each multiple of `SNAPSHOT_INTERVAL` readings, and replaces the one of its
level, as in the Tower of Hanoi rotation of backups. An engine so keeps a logarithmic number of
them, and a replay is at most a few times as long as its change is old.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from stream_monitor.history.cursor import TimelineCursor
from stream_monitor.history.entries import Entry, EventEntry, ReadingEntry
from stream_monitor.history.segments import LogRecord
from stream_monitor.history.tails import find_preceding_entries, resolve_tail
from stream_monitor.history.timeline import (
    Timeline,
    TimelineRow,
    TimelineSettings,
    resolve_timeline,
)
from stream_monitor.history.versions import clears_readings
from stream_monitor.messages import Alert

# Readings. A snapshot costs about as much as replaying ten.
SNAPSHOT_INTERVAL = 16
# The same outside replays, where most engines never need one.
LIVE_SNAPSHOT_INTERVAL = 64
# Each resolves the history before it, so after this many only the latest snapshots are tried.
MAX_FAILED_SPLITS = 2


class Snapshot(msgspec.Struct, array_like=True):
    """With the records that are stored after it, it is all that a replay needs of the readings."""

    cursor: TimelineCursor
    state: bytes  # the pipeline's
    # The entries that follow it but were stored before it, and their publications.
    tail: list[LogRecord] = []
    alerts: list[Alert] | None = None  # those that lead to `state`; None for the published ones


class SnapshotPoint(NamedTuple):
    """Where a replay takes a snapshot."""

    row_count: int  # of the replay's rows before it
    level: int
    cursor: TimelineCursor
    tail: list[Entry]


def compute_snapshot_level(reading_count: int) -> int:
    """`reading_count` is a positive multiple of `SNAPSHOT_INTERVAL`."""
    number = reading_count // SNAPSHOT_INTERVAL
    return (number & -number).bit_length() - 1


def plan_snapshots(
    entries: Sequence[Entry],
    rows: Sequence[TimelineRow],
    start: TimelineCursor | None,
    all_events: Sequence[EventEntry],
    settings: TimelineSettings,
) -> Iterator[SnapshotPoint]:
    """`rows` are the resolved `entries`. `start` is the cursor of the snapshot that they follow."""
    reading_ends = [i + 1 for i, row in enumerate(rows) if isinstance(row.entry, ReadingEntry)]
    first_count, previous_end = start.reading_count if start else 0, 0
    cleared = _find_cleared_entries(entries) if all_events else set()
    unsplittable_end = _find_unsplittable_end(rows, cleared)
    counts, failure_count = _list_snapshot_counts(first_count, first_count + len(reading_ends)), 0
    for count in counts:
        if (end := reading_ends[count - first_count - 1]) <= max(unsplittable_end, previous_end):
            continue
        if failure_count >= MAX_FAILED_SPLITS and count not in counts[-2:]:
            continue
        earlier = {row.entry for row in rows[previous_end:end]} | cleared
        later = {row.entry for row in rows[end + SNAPSHOT_INTERVAL :]}
        if split := _split_entries(entries, earlier, later, start, all_events, settings):
            timeline, tail = split
            end = previous_end + len(timeline.rows)
            if _are_rows_equal(timeline.rows, rows[previous_end:end]):
                entries, start, previous_end = tail, timeline.cursor, end
                yield SnapshotPoint(end, compute_snapshot_level(count), start, tail)
                continue
        failure_count += 1


def _split_entries(
    entries: Sequence[Entry],
    earlier: set[Entry],
    later: set[Entry],
    start: TimelineCursor | None,
    all_events: Sequence[EventEntry],
    settings: TimelineSettings,
) -> tuple[Timeline, list[Entry]] | None:
    """Add to `earlier` what cannot follow it, and return its timeline and the other entries.

    That is mostly what is not a row, such as superseded versions. Returns None if it includes
    one of `later`.
    """
    while True:
        tail = [entry for entry in entries if entry not in earlier]
        prefix = [entry for entry in entries if entry in earlier]
        timeline = (
            resolve_tail(prefix, start, settings) if start else resolve_timeline(prefix, settings)
        )
        if timeline is None:
            return None
        preceding = find_preceding_entries(tail, timeline.cursor, all_events, settings.id_prefix)
        if not preceding:
            return timeline, tail
        if not later.isdisjoint(preceding):
            return None
        earlier.update(preceding)


def _list_snapshot_counts(first_count: int, last_count: int) -> list[int]:
    """The last reading count of each level, if it is above `first_count`, in ascending order."""
    steps = (SNAPSHOT_INTERVAL << level for level in range(last_count.bit_length()))
    counts = (last_count - (last_count - step) % (2 * step) for step in steps)
    return sorted(count for count in counts if count > first_count)


def _find_cleared_entries(entries: Sequence[Entry]) -> set[Entry]:
    """The entries that arrived before a `rebuild` that discards their kind."""
    cleared = set[Entry]()
    for index, entry in enumerate(entries):
        if isinstance(entry, EventEntry):
            if clears_readings(entry.event):
                cleared.update(e for e in entries[:index] if isinstance(e, ReadingEntry))
            if entry.event.discard_events:
                cleared.update(e for e in entries[:index] if isinstance(e, EventEntry))
    return cleared


def _find_unsplittable_end(rows: Sequence[TimelineRow], cleared: set[Entry]) -> int:
    """No tail can have an anomaly, or a reading with the cycle or time of a cleared one."""
    keys = {entry.cycle or entry.time for entry in cleared if isinstance(entry, ReadingEntry)}
    for index in reversed(range(len(rows))):
        entry = rows[index].entry
        if rows[index].anomaly:
            return index + 1
        if keys and isinstance(entry, ReadingEntry) and (entry.cycle or entry.time) in keys:
            return index
    return 0


def _are_rows_equal(rows: Sequence[TimelineRow], others: Sequence[TimelineRow]) -> bool:
    """Rows compare their entries by identity, but a correction with no time is a copy."""
    return rows == others or msgspec.msgpack.encode(rows) == msgspec.msgpack.encode(others)
