"""A stored history as a table that `analyze`, `fit` and `ingest` read."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from stream_monitor.arrays import IntArray
from stream_monitor.history.entries import Entry, EventEntry, ReadingEntry, fold_phase
from stream_monitor.history.store import HistoryStore
from stream_monitor.history.timeline import Timeline, TimelineSettings, resolve_timeline
from stream_monitor.identifiers import format_engine_prefix
from stream_monitor.messages import DEFAULT_CYCLE_GAP
from stream_monitor.table_files import write_table_file

_PART_ROWS = 50_000
_EVENT_COLUMNS = ("event", "components", "sensor", "alert_id", "target", "by", "note")
_READING_COLUMNS: dict[str, Any] = {
    "engine_id": pl.String,
    "cycle": pl.Int64,
    "phase": pl.String,
    "time": pl.Datetime("us", "UTC"),
    "aircraft": pl.String,
    "position": pl.String,
}


def iter_stored_timelines(
    store: HistoryStore, engine_type: str, engine_ids: Iterable[str]
) -> Iterator[tuple[str, Timeline]]:
    for engine_id in engine_ids:
        log = store.read_log(engine_id)
        prefix = format_engine_prefix(engine_type, engine_id)
        origin = log.origin.cursor if log.origin else None
        settings = TimelineSettings(prefix, DEFAULT_CYCLE_GAP, origin)
        yield engine_id, resolve_timeline(log.entries, settings)


class TableWriter:
    """Collects timelines in parts under `staging_directory`, so that memory stays bounded."""

    def __init__(self, staging_directory: Path, sensors: Sequence[str]) -> None:
        self.row_count = 0
        self._directory, self._no_values = staging_directory, [None] * len(sensors)
        self._schema = (
            _READING_COLUMNS
            | dict.fromkeys(sensors, pl.Float64)
            | dict.fromkeys(_EVENT_COLUMNS, pl.String)
        )
        self._rows: list[tuple[Any, ...]] = []
        self._parts: list[Path] = []

    def add_timeline(self, engine_id: str, timeline: Timeline) -> None:
        """Add the current versions. Voids come with their targets, which take part in the ids."""
        voids = [entry for entry in timeline.control_events if entry.event.event == "void"]
        for entry in (*(row.entry for row in timeline.rows), *timeline.voided, *voids):
            self._rows.append((engine_id, *self._list_cells(entry)))
            self.row_count += 1
            if len(self._rows) == _PART_ROWS:
                self._write_part()

    def write_table(self, path: Path) -> None:
        """Write CSV or Parquet, by the suffix of `path`, which is replaced only once complete."""
        self._write_part()
        write_table_file(pl.scan_parquet(self._parts, glob=False), path)

    def _list_cells(self, entry: Entry) -> tuple[Any, ...]:
        if isinstance(entry, ReadingEntry):
            position, values = (
                entry.position and str(entry.position),
                np.frombuffer(entry.values).tolist(),
            )
            labels = entry.cycle, entry.phase, entry.time, entry.aircraft, position
            return (*labels, *values, *[None] * len(_EVENT_COLUMNS))
        event = entry.event
        labels = (
            event.cycle,
            None,
            event.time,
            event.aircraft,
            event.position and str(event.position),
        )
        subject = "; ".join(event.components) or None, event.sensor, event.alert_id, event.target
        return (*labels, *self._no_values, event.event, *subject, event.by, event.note)

    def _write_part(self) -> None:
        self._parts.append(self._directory / f"{len(self._parts)}.parquet")
        part = pl.DataFrame(self._rows, self._schema, orient="row").fill_nan(None)
        part.write_parquet(self._parts[-1])
        self._rows = []


def hash_entry_keys(timeline: Timeline) -> IntArray:
    return np.array([_hash_entry_key(row.entry) for row in timeline.rows], np.int64)


def describe_discarded(stored: Timeline, kept_keys: IntArray, discard_events: bool) -> str | None:
    """What `stored` has and a rebuild would lose. `kept_keys` are the files' `hash_entry_keys`."""
    lost = [
        row
        for row, kept in zip(stored.rows, np.isin(hash_entry_keys(stored), kept_keys), strict=True)
        if not kept
    ]
    cycles = [row.cycle for row in lost if isinstance(row.entry, ReadingEntry)]
    parts = []
    if cycles:
        span = f"from cycle {cycles[0]} to {cycles[-1]}"
        parts.append(f"{len(cycles):,} stored readings that the files lack, {span}")
    if discard_events and len(lost) > len(cycles):
        parts.append(f"{len(lost) - len(cycles):,} stored events that the files lack")
    if stored.starts_at_origin:
        parts.append("its state from before the history was stored")
    return ", and ".join(parts) or None


def _hash_entry_key(entry: Entry) -> int:
    if isinstance(entry, EventEntry):
        return hash(entry.event.id)
    return hash((entry.cycle, entry.time, fold_phase(entry.phase)))
