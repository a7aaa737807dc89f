"""Collect the records of all files, and route them through the derivations that they need."""

from collections.abc import Sequence
from contextlib import ExitStack

import polars as pl

from stream_monitor.bundle.manifest import Sensor
from stream_monitor.ingest.derivation.recorder import extract_snapshots
from stream_monitor.ingest.derivation.year_check import YEAR_CHECK_COLUMNS, check_years
from stream_monitor.ingest.errors import InputError
from stream_monitor.ingest.load_statistics import LoadStatistics
from stream_monitor.ingest.mapping.schema import CounterColumn, RecorderSettings, TableMapping
from stream_monitor.ingest.records import RecordSchema
from stream_monitor.ingest.sorting.engine_blocks import ENGINE_SORT_KEY, iter_engine_blocks
from stream_monitor.ingest.sorting.external_sort import ExternalSorter
from stream_monitor.ingest.sorting.flight_store import FlightStore

# More distinct readings per (engine, cycle, phase) than this indicate incorrectly mapped columns.
_MAX_READINGS_PER_KEY = 10
_CONFLICT_ALLOWANCE = 100  # readings; exempts small files from that check


class RecordCollector:
    """Sorts records by engine, after reducing recorder samples to snapshots."""

    def __init__(
        self,
        sensors: Sequence[Sensor],
        counters: Sequence[CounterColumn],
        statistics: LoadStatistics,
        stack: ExitStack,
    ) -> None:
        self._sensors = sensors
        self._counters = counters
        self._statistics = statistics
        self._stack = stack
        self._schema = RecordSchema(len(sensors), len(counters))
        self._flight_stores: dict[RecorderSettings, FlightStore] = {}
        self._engine_sorter = ExternalSorter(ENGINE_SORT_KEY, stack)
        self._yearless_recorders: set[RecorderSettings] = set()
        self._yearless_sorter = ExternalSorter(ENGINE_SORT_KEY, stack)
        self._key_count = self._distinct_reading_count = 0
        self.reading_engine_ids: set[str] = set()
        self.event_engine_ids: set[str] = set()

    def add_records(self, parsed_records: pl.DataFrame, mapping: TableMapping | None) -> None:
        """Add the records that were parsed from one file with `mapping`."""
        # The parser indexes counters within one mapping; the schema, across all of them.
        counter_names = {
            f"mapping_counter{index}": f"counter{self._counters.index(counter)}"
            for index, counter in enumerate(mapping.counters if mapping else ())
            if counter in self._counters
        }
        records = parsed_records.rename(counter_names, strict=False)
        if mapping and mapping.recorder and "altitude" in records.columns:
            if mapping.recorder not in self._flight_stores:
                store = FlightStore(len(self._counters), self._stack)
                self._flight_stores[mapping.recorder] = store
            self._flight_stores[mapping.recorder].add_samples(records)
            if mapping.earliest_date:
                self._yearless_recorders.add(mapping.recorder)
        else:
            self._route_records(records, bool(mapping and mapping.earliest_date))

    def sort_by_engine(self) -> ExternalSorter:
        """Run the derivations, and return the sorter of all records. Call it once."""
        for recorder, store in self._flight_stores.items():
            flights = store.iter_flights()
            for snapshots in extract_snapshots(flights, recorder, self._sensors, self._statistics):
                self._route_records(snapshots, recorder in self._yearless_recorders)
        for records in iter_engine_blocks(self._yearless_sorter.iter_sorted()):
            check_years(records, self._statistics.file_names)
        distinct_count, key_count = self._distinct_reading_count, self._key_count
        if distinct_count > _MAX_READINGS_PER_KEY * key_count + _CONFLICT_ALLOWANCE:
            raise InputError(
                f"{distinct_count:,} different readings share {key_count:,} combinations of "
                "engine, cycle and phase. Check those columns; recorder data needs a mapping with "
                "[recorder]."
            )
        return self._engine_sorter

    def _route_records(self, records: pl.DataFrame, has_no_years: bool) -> None:
        records = self._schema.conform_frame(records)
        engine_ids, is_reading = records["engine_id"], records["event"].is_null()
        if has_no_years:
            self._yearless_sorter.add_frame(records.select(YEAR_CHECK_COLUMNS).filter(is_reading))
        self.reading_engine_ids.update(engine_ids.filter(is_reading).unique().to_list())
        self.event_engine_ids.update(engine_ids.filter(~is_reading).to_list())
        # A reading with no cycle is keyed by ten minutes of time, so recorder samples conflict too.
        interval = pl.when(pl.col("cycle").is_null()).then(pl.col("time").dt.truncate("10m"))
        readings = records.filter(is_reading).with_columns(interval.alias("time"))
        key_columns = ["engine_id", "cycle", "phase", "time"]
        key_count = distinct_count = readings.n_unique(key_columns)
        if key_count < readings.height:
            distinct_count = readings.n_unique([*key_columns, "sensors"])
        self._key_count += key_count
        self._distinct_reading_count += distinct_count
        # An undated event of a message file takes the cycle of the reading that precedes it.
        cycle = pl.coalesce("cycle", pl.col("sort_cycle").clip(0))
        self._engine_sorter.add_frame(records.with_columns(cycle=cycle))
