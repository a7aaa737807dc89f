"""Plan an engine's replay from its latest usable snapshot, and track what the replay has given."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from stream_monitor.history.alerts import select_supported_alerts
from stream_monitor.history.cursor import TimelineCursor
from stream_monitor.history.entries import Entry, EventEntry, ReadingEntry, fold_phase
from stream_monitor.history.heads import HistoryHead
from stream_monitor.history.segments import (
    WITHDRAWN_DIGEST,
    AlertRecord,
    EngineLog,
    LogRecord,
    Origin,
    Publication,
)
from stream_monitor.history.snapshots import Snapshot, SnapshotPoint, plan_snapshots
from stream_monitor.history.store import Block, HistoryStore, create_log
from stream_monitor.history.tails import find_preceding_entries, resolve_tail
from stream_monitor.history.timeline import Timeline, TimelineSettings, resolve_timeline
from stream_monitor.identifiers import format_engine_prefix, parse_reading_suffix
from stream_monitor.messages import Alert
from stream_monitor.pipeline import Monitor


class _RecordedState(NamedTuple):
    point: SnapshotPoint
    state: bytes
    confirmed_count: int
    alert_count: int


@dataclass
class EngineReplay:
    engine_id: str
    id_prefix: str
    # These cover the whole history.
    origin: Origin | None
    has_discarded_origin: bool
    events: list[EventEntry]
    published_alerts: list[Alert]
    acknowledged_ids: set[str]  # of the alerts whose acknowledgements are not voided or discarded
    alerts: list[Alert]  # as replayed
    # These cover only what follows the snapshot, if there is one.
    has_snapshot: bool
    has_aircraft: bool  # whether any version of a reading names one
    start_state: bytes | None
    timeline: Timeline
    snapshot_points: Iterator[SnapshotPoint]  # lazy, so that the steps share their cost
    unconfirmed: dict[str, Publication]  # published, and not yet given by this replay
    confirmed: list[Publication] = field(default_factory=list)  # in the order in which it gave them
    _states: list[_RecordedState] = field(default_factory=list)
    _new_records: list[LogRecord] = field(default_factory=list)

    def add_record(self, record: LogRecord) -> None:
        """Take a record that is stored during the replay. Only an acknowledgement acts by then."""
        if isinstance(record, AlertRecord):
            self.published_alerts.append(record.alert)
            self.acknowledged_ids.add(record.alert.id)
        else:
            self._new_records.append(record)

    def confirm_message(self, message_id: str, cycle: int, digest: int) -> int | None:
        """Return the revision to publish the message with, or None if that content is published."""
        previous = self.unconfirmed.pop(message_id, None)
        if previous and previous.digest == digest:
            self.confirmed.append(previous)
            return None
        # After a rebuild, an id may also be one that was published before the origin.
        revision = previous.revision + 1 if previous else int(self.has_discarded_origin)
        self.confirmed.append(Publication(message_id, cycle, digest, revision))
        return revision

    def record_state(self, point: SnapshotPoint, state: bytes) -> None:
        self._states.append(_RecordedState(point, state, len(self.confirmed), len(self.alerts)))

    def create_snapshots(self) -> Iterator[tuple[str, int, Snapshot]]:
        """Call it once the `unconfirmed` messages are withdrawn."""
        withdrawn = [
            Publication(
                p.id, p.cycle, WITHDRAWN_DIGEST, p.revision + (p.digest != WITHDRAWN_DIGEST)
            )
            for p in self.unconfirmed.values()
        ]
        for point, state, confirmed_count, alert_count in self._states:
            publications = self.confirmed[confirmed_count:]
            if self.events:  # a control event is confirmed last, wherever it belongs
                earlier_ids = _collect_event_ids(self.events) - _collect_event_ids(point.tail)
                publications = [each for each in publications if each.id not in earlier_ids]
            publications += [p for p in withdrawn if not self._is_before(p, point.cursor)]
            tail = [*point.tail, *publications, *self._new_records]
            snapshot = Snapshot(point.cursor, state, tail, self.alerts[:alert_count])
            yield self.engine_id, point.level, snapshot

    def restore_head(self, head: HistoryHead) -> None:
        """Set the fields of `head` that summarise the whole log."""
        if not self.has_snapshot:
            readings = (r.entry for r in self.timeline.rows if isinstance(r.entry, ReadingEntry))
            head.phases = tuple({fold_phase(reading.phase) for reading in readings})
        head.last_event_offset = max((entry.offset for entry in self.events), default=-1)
        head.origin = self.origin.boundary if self.origin else None
        head.deferred_cycle = head.deferred_time = None

    def _is_before(self, publication: Publication, cursor: TimelineCursor) -> bool:
        """Whether it is an assessment whose id no reading after `cursor` can have."""
        if (key := parse_reading_suffix(publication.id.removeprefix(self.id_prefix))) is None:
            return False
        if key.time and cursor.time and key.time < cursor.time:
            return True
        return key.cycle is not None and key.cycle < cursor.cycle


class _ReplayStart(NamedTuple):
    cursor: TimelineCursor | None  # a snapshot's
    state: bytes | None
    alerts: list[Alert]  # those that lead to `state`
    log: EngineLog  # what follows
    timeline: Timeline


def plan_replay(store: HistoryStore, monitor: Monitor, engine_id: str) -> EngineReplay:
    """`store` must be current. The snapshots after the replay's start are deleted from it."""
    sparse_blocks = store.read_sparse_blocks(engine_id)
    sparse_log = create_log(sparse_blocks)
    events, origin = sparse_log.list_events(), sparse_log.find_active_origin()
    settings = TimelineSettings(
        id_prefix=format_engine_prefix(monitor.bundle.engine_type, engine_id),
        cycle_gap=monitor.limits.cycle_gap,
        origin=sparse_log.origin.cursor if sparse_log.origin else None,
    )

    def try_snapshot(sequence: int, snapshot: Snapshot) -> _ReplayStart | None:
        log = create_log([Block(sequence, snapshot.tail), *store.read_blocks(engine_id, sequence)])
        cursor, alerts = snapshot.cursor, snapshot.alerts
        if find_preceding_entries(log.entries, cursor, events, settings.id_prefix):
            return None
        if (timeline := resolve_tail(log.entries, cursor, settings)) is None:
            return None
        if alerts is None:
            alerts = _list_live_alerts(sparse_blocks, sequence)
        return _ReplayStart(cursor, snapshot.state, alerts, log, timeline)

    if (start := store.pop_snapshots_until(engine_id, try_snapshot)) is None:
        log = store.read_log(engine_id)
        state, alerts = (origin.state, list(origin.open_alerts)) if origin else (None, [])
        start = _ReplayStart(None, state, alerts, log, resolve_timeline(log.entries, settings))
    points = plan_snapshots(start.log.entries, start.timeline.rows, start.cursor, events, settings)
    return EngineReplay(
        engine_id=engine_id,
        id_prefix=settings.id_prefix,
        origin=origin,
        has_discarded_origin=origin is not sparse_log.origin,
        events=events,
        published_alerts=sparse_log.alerts,
        acknowledged_ids=_find_acknowledged_ids(events, sparse_log.origin, settings),
        alerts=start.alerts,
        has_snapshot=start.cursor is not None,
        has_aircraft=any(e.aircraft for e in start.log.entries if isinstance(e, ReadingEntry)),
        start_state=start.state,
        timeline=start.timeline,
        snapshot_points=points,
        unconfirmed=start.log.publications,
    )


def _list_live_alerts(sparse_blocks: Sequence[Block], sequence: int) -> list[Alert]:
    earlier_log = create_log(block for block in sparse_blocks if block.sequence <= sequence)
    return select_supported_alerts(earlier_log.alerts)


def _collect_event_ids(records: Iterable[LogRecord]) -> set[str | None]:
    return {record.event.id for record in records if isinstance(record, EventEntry)}


def _find_acknowledged_ids(
    all_events: Sequence[Entry], origin: Origin | None, settings: TimelineSettings
) -> set[str]:
    control_events = resolve_timeline(all_events, settings).control_events if all_events else []
    acknowledged_ids = {e.event.alert_id for e in control_events if e.event.alert_id}
    if origin and not any(entry.event.discard_events for entry in control_events):
        acknowledged_ids |= {a.id for a in origin.open_alerts if a.state == "acknowledged"}
    return acknowledged_ids
