"""Read and validate all input files, then provide their records in processing order."""

import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import batched

import polars as pl

from stream_monitor.batch import Batch
from stream_monitor.bundle.manifest import Sensor
from stream_monitor.history.entries import Entry, convert_to_batch
from stream_monitor.history.timeline import Timeline, convert_rows_to_batch
from stream_monitor.ingest.collector import RecordCollector
from stream_monitor.ingest.errors import InputError
from stream_monitor.ingest.load_state import LoadStates
from stream_monitor.ingest.load_statistics import LoadStatistics, format_count
from stream_monitor.ingest.parsing.files import parse_files
from stream_monitor.ingest.records import IS_READING, Chunk, convert_records_to_batch
from stream_monitor.ingest.sorting.engine_blocks import iter_engine_blocks
from stream_monitor.ingest.sorting.external_sort import ExternalSorter
from stream_monitor.ingest.sorting.regular_blocks import order_regular_block
from stream_monitor.ingest.sorting.timelines import TimelineResolver
from stream_monitor.ingest.sources import Source
from stream_monitor.messages import DEFAULT_CYCLE_GAP

CHUNK_ROWS = 10_000  # above `engine_blocks.BLOCK_ROWS`, so that a usual block is one chunk
_MAX_REPORTED_IDS = 20


@dataclass(frozen=True)
class SortedHistory:
    """The validated records of one load. Iterate it once, inside `read_history`'s context.

    Every record that precedes a reading or a `retire` event of its engine has `backfill` set.
    """

    statistics: LoadStatistics
    engine_ids: set[str]  # the engines that have readings
    _sorter: ExternalSorter
    _resolver: TimelineResolver

    def __len__(self) -> int:
        """The number of records, repeats included."""
        return self._sorter.row_count

    def iter_chunks(self) -> Iterator[Chunk]:
        """Yield the rows for the pipeline: engine by engine, with corrections and voids applied."""
        return self._iter_chunks(self._split_timeline_rows)

    def iter_message_chunks(self) -> Iterator[Chunk]:
        """Yield the messages for the daemon, in that order. It applies the voids itself."""
        return self._iter_chunks(self._split_timeline_messages)

    def iter_timelines(self) -> Iterator[tuple[str, Timeline]]:
        for records in self._iter_blocks():
            yield from self._resolver.resolve_block(records).items()

    def _iter_chunks(
        self, split_timelines: Callable[[pl.DataFrame], Iterator[Chunk]]
    ) -> Iterator[Chunk]:
        resolver = self._resolver
        for records in self._iter_blocks():
            ordered = (
                None if resolver.counters else order_regular_block(records, resolver.cycle_gap)
            )
            if ordered is None:
                yield from split_timelines(records)
                continue
            self.statistics.accepted_count += ordered.height
            for frame in ordered.iter_slices(CHUNK_ROWS):
                locations = frame.select("file", "line")
                yield Chunk(convert_records_to_batch(frame), locations, self.statistics.file_names)

    def _split_timeline_rows(self, records: pl.DataFrame) -> Iterator[Chunk]:
        timelines = self._resolver.resolve_block(records)
        rows = ((id_, row) for id_, timeline in timelines.items() for row in timeline.rows)
        for chunk in batched(rows, CHUNK_ROWS, strict=False):
            engine_ids, chunk_rows = map(list, zip(*chunk, strict=True))
            batch = convert_rows_to_batch(engine_ids, chunk_rows, len(self._resolver.sensor_names))
            yield self._create_chunk(batch, records, [row.entry for row in chunk_rows])

    def _split_timeline_messages(self, records: pl.DataFrame) -> Iterator[Chunk]:
        entries = (
            (engine_id, entry)
            for engine_id, t in self._resolver.resolve_block(records).items()
            for entry in (*t.control_events, *t.voided, *(row.entry for row in t.rows))
        )
        for chunk in batched(entries, CHUNK_ROWS, strict=False):
            engine_ids, chunk_entries = map(list, zip(*chunk, strict=True))
            batch = convert_to_batch(engine_ids, chunk_entries, len(self._resolver.sensor_names))
            yield self._create_chunk(batch, records, chunk_entries)

    def _iter_blocks(self) -> Iterator[pl.DataFrame]:
        resolver = self._resolver
        yield from iter_engine_blocks(self._sorter.iter_sorted())
        if resolver.superseded_count:
            rows = format_count(resolver.superseded_count, "row")
            self.statistics.add_notice(f"Later rows with other values correct {rows}.")
        if resolver.voided_count:
            self.statistics.add_notice(f"Events void {format_count(resolver.voided_count, 'row')}.")

    def _create_chunk(self, batch: Batch, records: pl.DataFrame, entries: Sequence[Entry]) -> Chunk:
        locations = records.select("file", "line")[[entry.offset for entry in entries]]
        return Chunk(batch, locations, self.statistics.file_names)


@contextmanager
def read_history(
    sources: Iterable[Source],
    sensors: Sequence[Sensor],
    *,
    engine_type: str = "",
    include_events: bool = True,
    engine_ids: Collection[str] | None = None,
    id_prefix: str = "",
    cycle_gap: int = DEFAULT_CYCLE_GAP,
    load_states: LoadStates | None = None,
    on_progress: Callable[[int], None] = lambda row_count: None,
) -> Iterator[SortedHistory]:
    """Load `sources`. Any `InputError` is raised on entry, before a record is available.

    1. `parse_files` reads each file (`formats`), binds its columns (`mapping`) and converts its
       cells to records (`parsing`).
    2. `RecordCollector` reduces recorder samples to snapshots (`derivation`), and sorts by engine.
    3. `SortedHistory` resolves each engine's timeline, with its counters' events (`sorting`).

    `engine_ids` restricts the load to those engines, each of which must have a reading.
    `id_prefix` is prepended to the unit numbers of C-MAPSS files. `load_states` are those of
    earlier loads, and include this load once the history has been iterated.
    """
    files = [file for source in sources for file in source.list_files()]
    mappings = [file.mapping for file in files if file.mapping and include_events]
    counters = list(dict.fromkeys(counter for mapping in mappings for counter in mapping.counters))
    with ExitStack() as stack:
        statistics = LoadStatistics(engine_type, stack.enter_context(tempfile.TemporaryFile()))
        collector = RecordCollector(sensors, counters, statistics, stack)
        try:
            states = {} if load_states is None else load_states
            for source, records in parse_files(files, sensors, id_prefix, states, statistics):
                selected = _filter_records(records, include_events, engine_ids, statistics)
                collector.add_records(selected, source.mapping)
                on_progress(statistics.row_count)
            sorter = collector.sort_by_engine()
        except OSError as error:
            raise InputError(f"cannot sort in {tempfile.gettempdir()} (TMPDIR): {error}") from error
        if missing_ids := set(engine_ids or ()) - collector.reading_engine_ids:
            raise InputError(f"the files contain no reading of {', '.join(sorted(missing_ids))}")
        _report_suspect_ids(collector.reading_engine_ids, collector.event_engine_ids, statistics)
        names = [sensor.name for sensor in sensors]
        resolver = TimelineResolver(
            engine_type, names, counters, cycle_gap, statistics, load_states
        )
        yield SortedHistory(statistics, collector.reading_engine_ids, sorter, resolver)


def _filter_records(
    records: pl.DataFrame,
    include_events: bool,
    engine_ids: Collection[str] | None,
    statistics: LoadStatistics,
) -> pl.DataFrame:
    original_count = records.height
    if not include_events and "event" in records.columns:
        records = records.filter(IS_READING)
    if engine_ids is not None:
        records = records.filter(pl.col("engine_id").is_in(list(engine_ids)))
    statistics.excluded_count += original_count - records.height
    return records


def _report_suspect_ids(
    reading_ids: set[str], event_ids: set[str], statistics: LoadStatistics
) -> None:
    """Report signs that a spreadsheet removed an id's leading zeros, which splits its history."""
    if reading_ids and (event_only_ids := sorted(event_ids - reading_ids)):
        id_list = ", ".join(event_only_ids[:_MAX_REPORTED_IDS])
        statistics.add_notice(f"These engines have events but no readings: {id_list}.")
    padded_ids = sorted(
        engine_id
        for engine_id in reading_ids
        if engine_id[0] == "0" and engine_id.lstrip("0") in reading_ids
    )
    for engine_id in padded_ids[:_MAX_REPORTED_IDS]:
        statistics.add_notice(
            f"{engine_id} and {engine_id.lstrip('0')} are treated as different engines."
        )
