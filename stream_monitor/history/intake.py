"""Route each message of a batch: append it to its engine's timeline, defer it, or reject it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import repeat
from typing import NamedTuple

from stream_monitor.batch import Batch, RowError
from stream_monitor.bundle.manifest import Manifest
from stream_monitor.events import CONTROL_EVENTS, InvalidEventError, format_event_id, validate_event
from stream_monitor.history.entries import (
    EventEntry,
    create_event_entry,
    find_empty_readings,
    fold_phase,
    normalize_time,
)
from stream_monitor.history.heads import HistoryHead
from stream_monitor.history.segments import OriginBoundary
from stream_monitor.history.snapshots import LIVE_SNAPSHOT_INTERVAL, compute_snapshot_level
from stream_monitor.history.timeline import UNORDERABLE_EVENT_DETAIL, create_event_row
from stream_monitor.identifiers import format_reading_suffix, parse_reading_suffix
from stream_monitor.messages import MAX_PHASES, Event
from stream_monitor.pipeline.admission.admit import TOO_MANY_ENGINES_ERROR, TOO_MANY_PHASES_ERROR
from stream_monitor.pipeline.admission.phases import list_phase_hashes
from stream_monitor.values import SECONDS_PER_DAY

# An event whose time is this close to when it was sent means "now", even if readings have no times.
MAX_UNDATED_EVENT_AGE_SECONDS = SECONDS_PER_DAY
BEFORE_ORIGIN_DETAIL = (
    "this engine's history is stored only after cycle {cycle}; to change what came before, "
    "`rebuild` the engine from files"
)


class RecordSources(NamedTuple):
    """For each row of a batch, its record in the readings topic."""

    offsets: Sequence[int]
    sent_milliseconds: Sequence[int]  # Unix time


class _RejectedRowError(Exception):
    """Its arguments are the `reason` and `detail` of a `RowError`."""


@dataclass
class RoutedBatch:
    """Every index is a row of the input batch."""

    appended: list[int] = field(default_factory=list)  # in order: the pipeline gets them now
    ages: list[int] = field(default_factory=list)  # for each of `appended`
    cycles: dict[int, int] = field(default_factory=dict)  # to publish, where none was sent
    id_suffixes: dict[int, str] = field(default_factory=dict)
    deferred: list[int] = field(default_factory=list)  # they need a replay, unless they are repeats
    events: dict[int, EventEntry] = field(default_factory=dict)
    errors: list[RowError] = field(default_factory=list)
    snapshot_levels: dict[str, int] = field(default_factory=dict)  # of the engines that are due one


@dataclass
class BatchRouter:
    manifest: Manifest
    cycle_gap: int
    heads: dict[str, HistoryHead]
    settings_digest: int

    def route_batch(
        self, batch: Batch, sources: RecordSources, blocked_ids: set[str], max_engines: int
    ) -> RoutedBatch:
        """Advance the cursors past the appended rows. No row of `blocked_ids` is appended.

        Once one of an engine's rows is deferred, it joins `blocked_ids`, so that its later rows are
        assessed once, by the replay.
        """
        heads, cycle_gap, events = self.heads, self.cycle_gap, batch.events
        routed = RoutedBatch(
            errors=find_empty_readings(batch, (s.name for s in self.manifest.sensors))
        )
        empty_rows = {error.row for error in routed.errors}
        columns = (
            batch.engine_id,
            batch.cycle.tolist(),
            batch.time or repeat(None),
            batch.phase or repeat(None),
        )
        for row, (engine_id, cycle, time, phase) in enumerate(zip(*columns, strict=False)):
            if row in empty_rows:
                continue
            try:
                head = heads.get(engine_id) or self._add_head(engine_id, max_engines)
                if row in events:
                    self._route_event(head, events[row], row, sources, blocked_ids, routed)
                    continue
                cycle = cycle if cycle >= 0 else None
                if head.origin or fold_phase(phase) not in head.phases:
                    _check_reading(head, cycle, time, phase)
            except _RejectedRowError as error:
                routed.errors.append(batch.create_error(row, *error.args))
                continue
            cursor = head.cursor
            if engine_id in blocked_ids or not cursor.can_append_reading(
                cycle, time, phase, cycle_gap
            ):
                _record_deferred_reading(head, cycle, normalize_time(time))
                routed.deferred.append(row)
                blocked_ids.add(engine_id)
                continue
            routed.appended.append(row)
            routed.ages.append(cursor.append_reading(cycle, time, phase))
            if not cursor.reading_count % LIVE_SNAPSHOT_INTERVAL:
                level = compute_snapshot_level(cursor.reading_count)
                routed.snapshot_levels[engine_id] = max(
                    level, routed.snapshot_levels.get(engine_id, 0)
                )
            if cycle is None or cursor.has_reset:
                routed.id_suffixes[row] = format_reading_suffix(cycle, phase, time)
                routed.cycles[row] = cursor.age if cycle is None else cycle
        return routed

    def _add_head(self, engine_id: str, max_engines: int) -> HistoryHead:
        if len(self.heads) >= max_engines:
            raise _RejectedRowError(*TOO_MANY_ENGINES_ERROR)
        head = self.heads[engine_id] = HistoryHead(settings_digest=self.settings_digest)
        return head

    def _route_event(
        self,
        head: HistoryHead,
        event: Event,
        row: int,
        sources: RecordSources,
        blocked_ids: set[str],
        routed: RoutedBatch,
    ) -> None:
        try:
            validate_event(event, self.manifest)
        except InvalidEventError as error:
            raise _RejectedRowError("invalid", str(error)) from None
        entry = create_event_entry(self.manifest.engine_type, event, sources.offsets[row])
        event, cursor = entry.event, head.cursor
        if event.cycle is None and event.event not in CONTROL_EVENTS:
            self._pin_event(head, entry, sources.sent_milliseconds[row] / 1000)
        if head.origin:
            _check_event_origin(head.origin, event)
        routed.events[row] = entry
        may_be_redelivered = entry.is_pinned and entry.offset <= head.last_event_offset
        head.last_event_offset = max(head.last_event_offset, entry.offset)

        if event.event != "acknowledge":  # that acts on the published alert, wherever the cursor is
            is_blocked = event.engine_id in blocked_ids or event.event in CONTROL_EVENTS
            if is_blocked or may_be_redelivered or not cursor.can_append_event(event):
                if event.event == "rebuild" and not event.keep_readings:
                    head.origin, head.phases = None, ()
                routed.deferred.append(row)
                blocked_ids.add(event.engine_id)
                return
            cursor.append_event(event)
        timeline_row = create_event_row(entry, cursor.published_cycle, cursor.age)
        routed.appended.append(row)
        routed.ages.append(timeline_row.age)
        routed.cycles[row] = timeline_row.cycle

    def _pin_event(self, head: HistoryHead, entry: EventEntry, sent_seconds: float) -> None:
        """Date an event that acts now by the newest reading, so that a replay leaves it there."""
        event, cursor = entry.event, head.cursor
        (cycle, time), is_timed = cursor.get_event_date(), cursor.is_timed
        if head.deferred_cycle is not None or head.deferred_time:
            cycle, is_timed = head.deferred_cycle, head.deferred_time is not None
            time = head.deferred_time if cycle is None or cursor.has_reset else None
        elif not cursor.flight_phases:
            is_timed = True  # with no reading yet, a time is all that there is to go by
        if event.time is None:
            event.cycle, event.time, entry.is_pinned = cycle, time, True
            event.id = format_event_id(self.manifest.engine_type, event)
        elif not is_timed:  # the newest reading has no time to compare with
            if abs(sent_seconds - event.time.timestamp()) <= MAX_UNDATED_EVENT_AGE_SECONDS:
                event.cycle, entry.is_pinned = cycle, True
            elif cursor.time is None:
                raise _RejectedRowError("invalid", UNORDERABLE_EVENT_DETAIL)


def _record_deferred_reading(head: HistoryHead, cycle: int | None, time: datetime | None) -> None:
    """Keep the newest reading that awaits a replay, if it is newer than the cursor."""
    newest_cycle, newest_time = head.deferred_cycle, head.deferred_time or head.cursor.time
    if time and newest_time:
        is_newer = time > newest_time
    else:
        is_newer = cycle is None or cycle > (
            head.cursor.cycle if newest_cycle is None else newest_cycle
        )
    head.cursor.raise_lower_bounds(cycle, time)  # a replay may publish it before the cursor moves
    if is_newer:
        head.deferred_cycle, head.deferred_time = cycle, time


def _check_reading(
    head: HistoryHead, cycle: int | None, time: datetime | None, phase: str | None
) -> None:
    if origin := head.origin:
        if time and origin.time and (cycle is None or cycle < origin.cycle):
            is_before = time <= origin.time  # a lower cycle with a later time is a counter's reset
        elif cycle == origin.cycle:
            is_before = not set(origin.phase_hashes).isdisjoint(list_phase_hashes(phase))
        else:
            is_before = cycle is not None and cycle < origin.cycle
        if is_before:
            raise _create_origin_error(origin)
    if (folded := fold_phase(phase)) not in head.phases:
        if len(head.phases) >= MAX_PHASES:
            raise _RejectedRowError(*TOO_MANY_PHASES_ERROR)
        head.phases += (folded,)


def _check_event_origin(origin: OriginBoundary, event: Event) -> None:
    cycle, time, margin = event.cycle, event.time, 0
    if event.event == "void":
        suffix = (event.target or "").split("/", 2)[-1]
        (cycle, time), margin = parse_reading_suffix(suffix) or (None, None), 1
    elif event.event in CONTROL_EVENTS:
        return
    is_later = time and origin.time and time >= origin.time
    if cycle is None:
        is_before = time and origin.time and not is_later
    else:
        is_before = cycle < origin.cycle + margin and not (is_later and margin)
    if is_before:
        raise _create_origin_error(origin)


def _create_origin_error(origin: OriginBoundary) -> _RejectedRowError:
    return _RejectedRowError("already_covered", BEFORE_ORIGIN_DETAIL.format(cycle=origin.cycle))
