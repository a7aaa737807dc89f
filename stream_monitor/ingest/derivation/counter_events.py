"""Derive the counters' events of a block of engines, together with those of earlier loads.

Each load leaves the samples that a later one needs: those near its ends and near each change. The
events follow from the union, so the loads may come in any order. An event that the union no longer
gives, because a load has filled the gap in which it was assumed, is voided.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from stream_monitor.history.entries import (
    Entry,
    EventEntry,
    ReadingEntry,
    create_entries,
    create_event_entry,
)
from stream_monitor.history.timeline import Timeline
from stream_monitor.ingest.derivation.counters import create_counter_events, flag_counter_changes
from stream_monitor.ingest.load_state import CounterSample, EngineLoadState, LoadStates
from stream_monitor.ingest.mapping.schema import CounterColumn
from stream_monitor.ingest.records import IS_ENGINE_START, RecordSchema, convert_records_to_batch
from stream_monitor.messages import Event

_CONTEXT_ROWS = 2  # on each side of a change; what the median filter and the difference use
_MAX_END_SAMPLES = 100  # of an engine, apart from those near a change; the newest are kept
_MAX_SAMPLES = 2_000  # of an engine, to fit in one Kafka record


@dataclass
class CounterEventDeriver:
    engine_type: str
    counters: Sequence[CounterColumn]
    sensor_count: int
    states: LoadStates | None  # is updated; None if there are no other loads
    resolve_timeline: Callable[[str, Sequence[Entry]], Timeline]

    def derive_events(
        self, records: pl.DataFrame, timelines: Mapping[str, Timeline]
    ) -> list[EventEntry]:
        """The `offset` of each entry of `timelines`, and of the result, is a row of `records`."""
        samples: list[CounterSample] = []  # of earlier loads; they extend `records`
        sample_sources: list[int] = []  # for each, a row of `records` that has its engine
        offsets: list[int] = []
        for engine_id, timeline in timelines.items():
            entries = _list_readings(timeline)
            if entries and self.states and (state := self.states.get(engine_id)):
                earlier = [
                    ReadingEntry(offset, s.cycle, s.time, s.phase, None, None, True, b"")
                    for offset, s in enumerate(state.counter_samples, records.height + len(samples))
                ]
                samples += state.counter_samples
                sample_sources += [entries[0].offset] * len(earlier)
                entries = _list_readings(self.resolve_timeline(engine_id, [*earlier, *entries]))
            offsets += [entry.offset for entry in entries]
        earlier_rows = self._convert_samples(samples, records["engine_id"].gather(sample_sources))
        rows = pl.concat([records, earlier_rows]).with_columns(
            source=pl.Series([*range(records.height), *sample_sources], dtype=pl.Int64),
            sample_index=pl.Series(
                [*[None] * records.height, *range(len(samples))], dtype=pl.Int64
            ),
        )
        flagged = flag_counter_changes(rows[offsets], self.counters)
        events = self._create_entries(flagged)
        if self.states is None:
            return list(events.values())
        sent_events = self._create_entries(
            flag_counter_changes(rows[records.height :], self.counters)
        )
        self._update_states(flagged, samples, self.states)
        own_events = self._create_entries(flagged.filter(pl.col("sample_index").is_null()))
        return [
            *(
                entry
                for id_, entry in events.items()
                if id_ in own_events or id_ not in sent_events
            ),
            *(self._create_void(entry) for id_, entry in sent_events.items() if id_ not in events),
        ]

    def _list_compared_counters(self) -> dict[str, CounterColumn]:
        """Return the counters whose events depend on other rows, by their column in a record."""
        return {f"counter{i}": c for i, c in enumerate(self.counters) if c.when != "is_set"}

    def _convert_samples(self, samples: Sequence[CounterSample], ids: pl.Series) -> pl.DataFrame:
        columns = {
            name: [getattr(sample, name) for sample in samples]
            for name in ("cycle", "time", "phase")
        } | {
            name: [sample.counts.get(counter.key) for sample in samples]
            for name, counter in self._list_compared_counters().items()
        }
        schema = RecordSchema(self.sensor_count, len(self.counters))
        return schema.conform_frame(pl.DataFrame(columns | {"engine_id": ids}))

    def _create_entries(self, flagged: pl.DataFrame) -> dict[str | None, EventEntry]:
        events = create_counter_events(flagged, self.counters)
        batch = convert_records_to_batch(events)
        entries = create_entries(self.engine_type, batch, events["source"].to_list())
        return {entry.event.id: entry for entry in entries if isinstance(entry, EventEntry)}

    def _create_void(self, entry: EventEntry) -> EventEntry:
        void = Event(engine_id=entry.event.engine_id, event="void", target=entry.event.id)
        return create_event_entry(self.engine_type, void, entry.offset)

    def _update_states(
        self, flagged: pl.DataFrame, samples: Sequence[CounterSample], states: LoadStates
    ) -> None:
        if not (counters := self._list_compared_counters()):
            return
        has_change = pl.any_horizontal(
            pl.col(name).diff() < 0
            if counter.when == "resets"
            else pl.col(name).ne_missing(pl.col(name).shift())
            for name, counter in counters.items()
        )
        is_earlier = pl.col("sample_index").is_not_null()
        is_at_end = _mark_context(is_earlier != is_earlier.shift()) | is_earlier
        is_required = _mark_context(IS_ENGINE_START | has_change)
        retained = flagged.with_columns(is_required=is_required).filter(is_required | is_at_end)
        count_from_newest = (~pl.col("is_required")).cum_sum(reverse=True).over("engine_id")
        retained = retained.filter(pl.col("is_required") | (count_from_newest <= _MAX_END_SAMPLES))
        for (engine_id,), rows in retained.drop("sensors").group_by("engine_id"):
            states.setdefault(str(engine_id), EngineLoadState()).counter_samples = [
                CounterSample(
                    row["cycle"],
                    row["time"],
                    row["phase"],
                    ({} if row["sample_index"] is None else samples[row["sample_index"]].counts)
                    | {c.key: row[name] for name, c in counters.items() if row[name] is not None},
                )
                for row in rows.tail(_MAX_SAMPLES).iter_rows(named=True)
            ]


def _list_readings(timeline: Timeline) -> list[ReadingEntry]:
    return [row.entry for row in timeline.rows if isinstance(row.entry, ReadingEntry)]


def _mark_context(follows_boundary: pl.Expr) -> pl.Expr:
    """Mark the rows within `_CONTEXT_ROWS` of a boundary, or of either end of the frame."""
    shifts = range(-_CONTEXT_ROWS, _CONTEXT_ROWS)
    return pl.any_horizontal(
        follows_boundary.fill_null(False).shift(shift, fill_value=True) for shift in shifts
    )
