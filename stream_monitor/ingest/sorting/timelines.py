"""Resolve each engine's records into its timeline, by the same rules as the daemon's history."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import polars as pl

from stream_monitor.batch import RowError
from stream_monitor.events import (
    CONTROL_EVENTS,
    InvalidEventError,
    format_event_id,
    validate_void_target,
)
from stream_monitor.history.entries import (
    Entry,
    EventEntry,
    ReadingEntry,
    create_entries,
    find_empty_readings,
)
from stream_monitor.history.timeline import (
    UNORDERABLE_EVENT_DETAIL,
    Timeline,
    TimelineSettings,
    resolve_timeline,
)
from stream_monitor.identifiers import format_engine_prefix
from stream_monitor.ingest.derivation.counter_events import CounterEventDeriver
from stream_monitor.ingest.load_state import LoadStates
from stream_monitor.ingest.load_statistics import LoadStatistics
from stream_monitor.ingest.mapping.schema import CounterColumn
from stream_monitor.ingest.records import convert_records_to_batch


@dataclass
class TimelineResolver:
    """The `offset` of an entry is its row in the block of records that it comes from."""

    engine_type: str
    sensor_names: Sequence[str]
    counters: Sequence[CounterColumn]
    cycle_gap: int
    statistics: LoadStatistics
    load_states: LoadStates | None
    superseded_count: int = 0
    voided_count: int = 0

    def resolve_block(self, records: pl.DataFrame) -> dict[str, Timeline]:
        """`records` hold whole engines, each in file order. Counts every record in `statistics`."""
        entries = dict(self._group_entries(records))
        timelines = {
            id_: self._resolve_engine(id_, engine_entries)
            for id_, engine_entries in entries.items()
        }
        changed_ids = {id_ for id_, t in timelines.items() if self._pin_events(entries[id_], t)}
        for engine_id, entry in self._derive_counter_events(records, timelines):
            entries[engine_id].append(entry)
            changed_ids.add(engine_id)
        for engine_id in changed_ids:
            timelines[engine_id] = self._resolve_engine(engine_id, entries[engine_id])
        for engine_id, timeline in timelines.items():
            distinct_count = len(entries[engine_id]) - timeline.repeat_count
            self.statistics.repeat_count += timeline.repeat_count
            self.statistics.accepted_count += distinct_count
            self.voided_count += len(timeline.voided)
            current_count = len(timeline.rows) + len(timeline.control_events) + len(timeline.voided)
            self.superseded_count += distinct_count - current_count
            _mark_backfill(timeline)
        return timelines

    def _group_entries(self, records: pl.DataFrame) -> Iterator[tuple[str, list[Entry]]]:
        batch = convert_records_to_batch(records)
        errors = {error.row: error for error in find_empty_readings(batch, self.sensor_names)}
        entries = create_entries(self.engine_type, batch, range(len(batch)))
        start = 0
        for engine_id, group in groupby(batch.engine_id):
            rows = range(start, start := start + len(list(group)))
            events = [entry for row in rows if isinstance(entry := entries[row], EventEntry)]
            readings = (
                [e for e in entries[rows.start : rows.stop] if isinstance(e, ReadingEntry)]
                if events
                else []
            )
            is_untimed = bool(readings) and not any(reading.order_time for reading in readings)
            for entry in events:
                if detail := self._check_event(entry, is_untimed):
                    errors[entry.offset] = batch.create_error(entry.offset, "invalid", detail)
            yield engine_id, [entries[row] for row in rows if row not in errors]
        for error in errors.values():
            self._reject_record(records, error)

    def _check_event(self, entry: EventEntry, has_untimed_readings: bool) -> str | None:
        event = entry.event
        if event.event == "void" and self.engine_type:
            try:
                validate_void_target(event, self.engine_type)
            except InvalidEventError as error:
                return str(error)
        is_unorderable = event.time and event.cycle is None and has_untimed_readings
        return (
            UNORDERABLE_EVENT_DETAIL
            if is_unorderable and event.event not in CONTROL_EVENTS
            else None
        )

    def _reject_record(self, records: pl.DataFrame, error: RowError) -> None:
        self.statistics.reject_row(error, records["file"][error.row], records["line"][error.row])

    def _resolve_engine(self, engine_id: str, entries: Sequence[Entry]) -> Timeline:
        prefix = format_engine_prefix(self.engine_type, engine_id)
        settings = TimelineSettings(prefix, self.cycle_gap, include_acknowledgements=True)
        return resolve_timeline(entries, settings)

    def _pin_events(self, entries: Sequence[Entry], timeline: Timeline) -> bool:
        """Date each undated event by the last reading, so that sending it again repeats it."""
        cursor, has_changed = timeline.cursor, False
        for entry in entries if cursor.has_trailing_event and cursor.flight_phases else ():
            event = entry.event if isinstance(entry, EventEntry) else None
            if (
                event
                and event.cycle is None
                and event.time is None
                and event.event not in CONTROL_EVENTS
            ):
                event.cycle, event.time = cursor.get_event_date()
                event.id, has_changed = format_event_id(self.engine_type, event), True
        return has_changed

    def _derive_counter_events(
        self, records: pl.DataFrame, timelines: dict[str, Timeline]
    ) -> list[tuple[str, Entry]]:
        if not self.counters:
            return []
        deriver = CounterEventDeriver(
            self.engine_type,
            self.counters,
            len(self.sensor_names),
            self.load_states,
            self._resolve_engine,
        )
        entries = deriver.derive_events(records, timelines)
        self.statistics.derived_counts["events from counters"] += len(entries)
        return [(entry.event.engine_id, entry) for entry in entries]


def _mark_backfill(timeline: Timeline) -> None:
    """Mark every row that precedes a reading or a `retire` event, to suppress its notifications."""
    is_superseded = False
    for row in reversed(timeline.rows):
        if isinstance(entry := row.entry, ReadingEntry):
            entry.backfill |= is_superseded
            is_superseded = is_superseded or not (
                row.anomaly and row.anomaly.kind == "unconfirmed_jump"
            )
        else:
            entry.event.backfill |= is_superseded
            is_superseded |= entry.event.event == "retire"
