"""Decide which received versions are repeats, which are superseded, and which are current.

This is the only place where the order of arrival matters: of two versions of one reading or event,
the later wins.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec
import numpy as np

from stream_monitor.history.entries import Entry, EventEntry, ReadingEntry, fold_phase
from stream_monitor.identifiers import parse_reading_phase, parse_reading_suffix
from stream_monitor.messages import Event

# With fewer sensors, two reports can have equal values by chance, as after a reset of the counter.
MIN_MATCHED_VALUES = 3


type _Slot = tuple[int | None, str, datetime | None]  # all versions of a reading have the same one


def is_deletion(event: Event) -> bool:
    """A `rebuild` with a `target` clears one reading or event. The target has no engine prefix."""
    return event.event == "rebuild" and event.target is not None


def clears_readings(event: Event) -> bool:
    return event.event == "rebuild" and not event.keep_readings


class RepeatFilter:
    """Recognises a version that was seen before, even if it was superseded or voided since.

    A `rebuild` starts a generation, in which the cleared versions may be sent again. They are then
    repeats only at their original offsets, as when the consumer group has lost its own.
    """

    def __init__(self) -> None:
        self.reading_generation = self._event_generation = 0
        self._deletion_counts: Counter[_Slot | str] = Counter()  # by slot or event id suffix
        self._keys: set[Hashable] = set()

    def admit_entry(self, entry: Entry) -> bool:
        """Return whether `entry` is new. Entries must be passed in their order of arrival."""
        add_key, deletion_counts = self._add_key, self._deletion_counts
        if isinstance(entry, ReadingEntry):
            version = _get_reading_version(entry)
            generation = self.reading_generation, deletion_counts.get(_get_slot(entry))
            return add_key((entry.offset, version)) and add_key((generation, version))
        event = entry.event
        if not add_key((entry.offset, event.event if entry.is_pinned else event.id)):
            return False
        if event.event != "rebuild":
            generation = self._event_generation, deletion_counts.get(_get_id_suffix(event))
            return add_key((generation, event.id, event.by, event.note))
        if event.target is not None:
            deletion_counts[_parse_slot(event.target) or event.target] += 1
        elif event.time and not add_key(event.id):
            return False
        self.reading_generation += not event.keep_readings
        self._event_generation += event.discard_events
        return True

    def _add_key(self, key: Hashable) -> bool:
        """Return whether `key` was absent."""
        size = len(self._keys)
        self._keys.add(key)
        return len(self._keys) > size


class CurrentVersions(NamedTuple):
    readings: list[ReadingEntry]
    events: list[EventEntry]  # with one entry for each id
    repeat_count: int
    has_cleared_readings: bool


def select_current_versions(entries: Sequence[Entry]) -> CurrentVersions:
    """`entries` are one engine's, in their order of arrival."""
    # Most histories have one reading for each cycle and phase, and then only events can repeat.
    all_readings = [entry for entry in entries if isinstance(entry, ReadingEntry)]
    has_unique_readings = len(set(map(_get_slot, all_readings))) == len(all_readings)
    repeat_filter, repeat_count = RepeatFilter(), 0
    readings: list[ReadingEntry] = []
    events: dict[str | None, EventEntry] = {}
    for entry in entries:
        if isinstance(entry, ReadingEntry):
            if has_unique_readings or repeat_filter.admit_entry(entry):
                readings.append(entry)
            else:
                repeat_count += 1
        elif not repeat_filter.admit_entry(entry):
            repeat_count += 1
        else:
            event = entry.event
            if event.event == "rebuild":
                readings = readings if event.keep_readings else []
                events = {} if event.discard_events else events
            if is_deletion(event):
                readings = _delete_reading(readings, event.target or "")
                events = {
                    i: e for i, e in events.items() if _get_id_suffix(e.event) != event.target
                }
            events[event.id] = entry
    if not has_unique_readings:
        readings = _apply_corrections(readings)
    return CurrentVersions(
        readings, list(events.values()), repeat_count, repeat_filter.reading_generation > 0
    )


def _get_reading_version(reading: ReadingEntry) -> Hashable:
    labels = fold_phase(reading.phase), reading.aircraft, reading.position and str(reading.position)
    return reading.cycle, reading.time, *labels, reading.values


def _get_slot(reading: ReadingEntry) -> _Slot:
    return reading.cycle, fold_phase(reading.phase), reading.time if reading.cycle is None else None


def _parse_slot(suffix: str) -> _Slot | None:
    if (key := parse_reading_suffix(suffix)) is None:
        return None
    return (
        key.cycle,
        fold_phase(parse_reading_phase(suffix)),
        key.time if key.cycle is None else None,
    )


def _get_id_suffix(event: Event) -> str:
    return (event.id or "").split("/", 2)[-1]


def _delete_reading(readings: list[ReadingEntry], suffix: str) -> list[ReadingEntry]:
    """Drop every version of the reading. An absent time, on either side, matches any."""
    if (key := parse_reading_suffix(suffix)) is None:
        return readings
    slot, deleted = _parse_slot(suffix), set[ReadingEntry]()
    candidates = [r for r in readings if r.cycle == key.cycle and _get_slot(r) == slot]
    for versions in _group_versions(candidates):
        times = {version.time for version in versions if version.time}
        if not (key.time and times) or key.time in times:
            deleted.update(versions)
    return [reading for reading in readings if reading not in deleted]


def _apply_corrections(readings: Iterable[ReadingEntry]) -> list[ReadingEntry]:
    by_slot = defaultdict(list)
    for reading in readings:
        by_slot[_get_slot(reading)].append(reading)
    current: list[ReadingEntry] = []
    for versions in by_slot.values():
        current += (
            versions if len(versions) == 1 else map(_select_latest, _group_versions(versions))
        )
    return current


def _group_versions(versions: Sequence[ReadingEntry]) -> Iterable[list[ReadingEntry]]:
    """Group the versions of one cycle and phase into readings.

    Versions with equal times or equal values are one reading. A version with no time also belongs
    to the only reading that has a time, if there is exactly one.
    """
    parents: dict[Hashable, Hashable] = {}  # a disjoint-set forest of times and values

    def find_root(key: Hashable) -> Hashable:
        while (parent := parents.setdefault(key, key)) != key:
            parents[key], key = parents[parent], parent
        return key

    for version in versions:
        if version.time and np.isfinite(np.frombuffer(version.values)).sum() >= MIN_MATCHED_VALUES:
            parents[find_root(version.values)] = find_root(version.time)
    timed_roots = {find_root(version.time) for version in versions if version.time}
    untimed_root = next(iter(timed_roots)) if len(timed_roots) == 1 else None
    groups = defaultdict(list)
    for version in versions:
        key = version.time or version.values
        groups[find_root(key) if key in parents else untimed_root].append(version)
    return groups.values()


def _select_latest(versions: Sequence[ReadingEntry]) -> ReadingEntry:
    """A version with no time keeps the time of the version that it corrects."""
    latest = versions[0]
    for version in versions[1:]:
        if latest.time and not version.time:
            labels = version.aircraft or latest.aircraft, version.position or latest.position
            version = msgspec.structs.replace(
                version, time=latest.time, aircraft=labels[0], position=labels[1]
            )
        latest = version
    return latest
