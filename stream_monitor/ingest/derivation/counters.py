"""Derive maintenance events from the changes of a table's counter columns."""

from collections.abc import Sequence

import msgspec
import polars as pl

from stream_monitor.ingest.mapping.schema import CounterColumn
from stream_monitor.ingest.records import IS_ENGINE_START, forward_fill_by_engine
from stream_monitor.messages import Event


def flag_counter_changes(records: pl.DataFrame, counters: Sequence[CounterColumn]) -> pl.DataFrame:
    """Add `triggered<index>`, true on the last row before `counter<index>` changes.

    For an `is_set` counter it is true on the flagged row. `records` must be sorted by cycle.
    """
    is_engine_end = IS_ENGINE_START.shift(-1, fill_value=True)
    for index, counter in enumerate(counters):
        value = pl.col(f"counter{index}")
        if counter.when == "is_set":
            is_triggered = value > 0
        else:
            filled = forward_fill_by_engine(value, float("nan")).fill_nan(None)
            records = records.with_columns(filled)
            neighbors = (
                pl.when(~IS_ENGINE_START).then(value.shift()).fill_null(value),
                pl.when(~is_engine_end).then(value.shift(-1)).fill_null(value),
            )
            # A three-point median filter preserves steps and removes isolated outliers.
            median = value.clip(pl.min_horizontal(neighbors), pl.max_horizontal(neighbors))
            change = median.shift(-1) - median
            is_triggered = ~is_engine_end & (change > 0 if counter.when == "rises" else change < 0)
        records = records.with_columns(is_triggered.fill_null(False).alias(f"triggered{index}"))
    return records


def create_counter_events(records: pl.DataFrame, counters: Sequence[CounterColumn]) -> pl.DataFrame:
    """Return an event record for each row and event kind that `flag_counter_changes` flagged."""
    triggered_frames, events = [], []
    for kind in dict.fromkeys(counter.event for counter in counters):
        components_by_flag = {
            f"triggered{index}": counter.components
            for index, counter in enumerate(counters)
            if counter.event == kind
        }
        triggered = records.filter(pl.any_horizontal(*components_by_flag))
        triggered_frames.append(triggered)
        for row in triggered.select("engine_id", *components_by_flag).iter_rows(named=True):
            name_lists = [names for flag, names in components_by_flag.items() if row[flag]]
            # An empty list means all components, so it absorbs the other lists.
            components = tuple(sorted(set().union(*name_lists))) if all(name_lists) else ()
            event = Event(engine_id=row["engine_id"], event=kind, components=components)
            events.append(msgspec.json.encode(event).decode())
    if not events:
        return records.clear()
    event_records = pl.concat(triggered_frames)
    return event_records.with_columns(
        *(pl.when(False).then(name).alias(name) for name in ("phase", "aircraft", "position")),
        event=pl.Series(events),
        sensors=event_records["sensors"].to_numpy() * float("nan"),
    )
