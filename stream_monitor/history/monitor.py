"""Keep each engine's results equal to those of its history, as its messages arrive in any order."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from importlib.metadata import version
from itertools import chain

import msgspec
import numpy as np

from stream_monitor.batch import Batch
from stream_monitor.bundle.loader import Bundle
from stream_monitor.history.engines import LossHandler, PartitionEngines
from stream_monitor.history.entries import create_entries
from stream_monitor.history.intake import BatchRouter, RecordSources, RoutedBatch
from stream_monitor.history.output import HistoryOutput, compute_event_digests
from stream_monitor.history.replay import UNKNOWN_ENGINE_WARNING
from stream_monitor.history.runner import ReplayRunner
from stream_monitor.history.segments import (
    PublicationColumns,
    Segment,
    SegmentError,
    compute_digests,
    compute_sensors_digest,
    create_reading_columns,
    encode_segments,
)
from stream_monitor.history.store import INDEX_STEP_BYTES, HistoryStore
from stream_monitor.messages import MAX_ENGINES
from stream_monitor.pipeline import Monitor
from stream_monitor.pipeline.limits import Limits
from stream_monitor.pipeline.monitor import StageTimer
from stream_monitor.serialization.json_encoder import AssessmentEncoder

ORIGINS_PER_STEP = 200  # each adds a state to the transaction
# Batches between segments that list the sensors. The others have only the list's digest.
SENSOR_LIST_INTERVAL = 256


class HistoryMonitor:
    """The engines of one partition.

    A message that extends its engine's timeline is assessed at once, without reading the history.
    Any other is only stored, and `run_background_step` then replays its engine.
    """

    def __init__(
        self,
        bundle: Bundle,
        limits: Limits | None = None,
        on_loss: LossHandler = lambda reason, message, **details: None,
        clock: Callable[[], float] = time.monotonic,
        raw_values: bool = False,
    ) -> None:
        self.monitor = Monitor(bundle, limits)
        self._sensor_names = [sensor.name for sensor in bundle.manifest.sensors]
        self._sensors_digest = compute_sensors_digest(self._sensor_names)
        self._batch_count = 0
        self.store = HistoryStore(
            bundle.engine_type, self._sensor_names, self._report_damaged_segment
        )
        self._on_loss = on_loss
        self._encoder = AssessmentEncoder(bundle, raw_values)
        settings = version("stream-monitor"), bundle.version, self.monitor.limits, raw_values
        (digest,) = compute_digests([msgspec.msgpack.encode(settings, order="sorted")])
        self.engines: PartitionEngines = PartitionEngines(
            self.monitor, self.store, digest, lambda id_: self._runner.request_replay(id_), on_loss
        )
        self._runner = ReplayRunner(self.engines, self.store, self._encoder, on_loss, clock)
        self._router = BatchRouter(
            bundle.manifest, self.monitor.limits.cycle_gap, self.engines.heads, digest
        )
        self._unsaved_segments: list[bytes] = []

    def __len__(self) -> int:
        return len(self.engines.heads)

    @property
    def pending_replay_count(self) -> int:
        return len(self._runner.scheduler) + len(self._runner.active_replays)

    @property
    def has_unsaved_changes(self) -> bool:
        return bool(self.engines.changed_ids or self._unsaved_segments)

    def start_history(self) -> None:
        """Store an empty segment, so that an empty history topic always means a loss."""
        self._unsaved_segments += encode_segments(Segment())

    def process_batch(
        self,
        batch: Batch,
        sources: RecordSources,
        max_engines: int = MAX_ENGINES,
        timer: StageTimer = nullcontext,
    ) -> HistoryOutput:
        output = HistoryOutput(may_have_aircraft=any(batch.aircraft or ()))
        engine_ids = set(batch.engine_id)
        with timer("history"):
            self.engines.save_origins(self.engines.unsaved_origin_ids & engine_ids, output)
            blocked_ids = self._find_blocked_ids(engine_ids)
            routed = self._router.route_batch(batch, sources, blocked_ids, max_engines)
            output.errors += routed.errors
            repeats = self._find_repeats(batch, sources, routed)
            self.engines.changed_ids |= engine_ids & self.engines.heads.keys()
        rejected = self._assess_rows(batch, routed, repeats, output, timer)
        with timer("history"):
            self._defer_rows(batch, [row for row in routed.deferred if row not in repeats])
            output.repeat_count = len(repeats)
            rows = routed.appended
            if routed.deferred or repeats or rejected:
                rows = sorted({*rows, *routed.deferred} - repeats - rejected)
            self._record_entries(batch, sources, routed, rows, output)
            if routed.snapshot_levels:
                self.engines.take_snapshots(routed.snapshot_levels, output)
            segments = self._store_output(output)
            if not engine_ids.isdisjoint(replays := self._runner.active_replays):
                for engine_id, record in chain(*map(self.store.reader.read_records, segments)):
                    if replay := replays.get(engine_id):
                        replay.add_record(record)
        return output

    def run_background_step(self, has_backlog: bool) -> HistoryOutput | None:
        """Do about 50 ms of indexing or of a replay. Returns None if nothing is due."""
        output = HistoryOutput()
        if self._runner.active_replays:
            output = self._runner.take_step(has_backlog)
        elif self.engines.unsaved_origin_ids:
            self.engines.save_origins(
                list(self.engines.unsaved_origin_ids)[:ORIGINS_PER_STEP], output
            )
        elif not self.store.is_loaded:
            return None
        elif self._runner.is_replay_due(has_backlog):
            self.store.index_segments()
            if self.store.is_current:
                output = self._runner.take_step(has_backlog)
        elif not has_backlog and self.store.spooled_bytes >= INDEX_STEP_BYTES:
            self.store.index_segments()
        else:
            return None
        self._store_output(output)
        return output

    def create_checkpoint(self) -> tuple[list[tuple[str, bytes]], list[bytes]]:
        """Return the changed engines' ids and values for the state topic, and the new segments."""
        segments, self._unsaved_segments = self._unsaved_segments, []
        return self.engines.encode_changed_engines(), segments

    def _find_blocked_ids(self, engine_ids: set[str]) -> set[str]:
        """The engines whose readings wait for a replay. None waits for the history to load."""
        blocked_ids = engine_ids & (self.engines.stateless_ids | self._runner.active_replays.keys())
        if self.store.is_loaded and self._runner.scheduler:
            blocked_ids.update(filter(self._runner.scheduler.__contains__, engine_ids))
        return blocked_ids

    def _find_repeats(self, batch: Batch, sources: RecordSources, routed: RoutedBatch) -> set[int]:
        """Check the rows that the cursor cannot vouch for, if the store is nearly current.

        A repeat that is missed here is stored, and is ignored by the replay.
        """
        acknowledgements = [r for r, e in routed.events.items() if e.event.event == "acknowledge"]
        if not (routed.deferred or acknowledgements) or not self.store.is_loaded:
            return set()
        self.store.index_segments()
        if not self.store.is_current:
            return set()
        entries = create_entries(self.monitor.bundle.engine_type, batch, sources.offsets)
        suspect_rows = {*routed.deferred, *acknowledgements}
        suspect_ids = {batch.engine_id[row] for row in suspect_rows}
        rows_by_engine = defaultdict(list)
        for row in sorted(suspect_rows.union(routed.appended)):
            if batch.engine_id[row] in suspect_ids:
                rows_by_engine[batch.engine_id[row]].append(row)
        repeats = set[int]()
        for engine_id, rows in rows_by_engine.items():
            rows_by_entry = {routed.events.get(row) or entries[row]: row for row in rows}
            found = self.store.find_repeats(engine_id, list(rows_by_entry))
            repeats.update(rows_by_entry[entry] for entry in found)
        return repeats & suspect_rows

    def _assess_rows(
        self,
        batch: Batch,
        routed: RoutedBatch,
        repeats: set[int],
        output: HistoryOutput,
        timer: StageTimer,
    ) -> set[int]:
        """Run the appended rows through the pipeline, and return the rows that it rejects."""
        rows, ages = routed.appended, np.array(routed.ages, np.int64)
        if repeats:
            ages, rows = (
                ages[[r not in repeats for r in rows]],
                [r for r in rows if r not in repeats],
            )
        if not rows:
            return set()
        cycles = batch.cycle.copy()
        cycles[list(routed.cycles)] = list(routed.cycles.values())
        events = {row: entry.event for row, entry in routed.events.items()}
        annotated = replace(batch, cycle=cycles, events=events, id_suffixes=routed.id_suffixes)
        results = self.monitor.process_batch(
            replace(annotated.take_rows(rows), age=ages), now=time.time(), timer=timer
        )
        with timer("encode"):
            table = results.assessments
            json = self._encoder.encode_table(table).json
        with timer("history"):
            columns = PublicationColumns(
                table.engine_id, table.id, table.cycle.tolist(), compute_digests(json)
            )
            output.add_assessments(columns, json)
            output.add_alerts(results.alerts)
            published = [
                event
                if self.engines.heads[event.engine_id].cursor.flight_phases
                else msgspec.structs.replace(event, warning=UNKNOWN_ENGINE_WARNING)
                for event in results.events
            ]
            output.add_events(published, compute_event_digests(published))
        output.errors += [error._replace(row=rows[error.row]) for error in results.errors]
        return {rows[error.row] for error in results.errors}

    def _defer_rows(self, batch: Batch, rows: Sequence[int]) -> None:
        rebuilt_ids = {e.engine_id for e in batch.events.values() if e.event == "rebuild"}
        for engine_id in {batch.engine_id[row] for row in rows}:
            head = self.engines.heads[engine_id]
            head.needs_replay, head.cursor.accepts_events = True, False
            self._runner.request_replay(engine_id, engine_id in rebuilt_ids)

    def _record_entries(
        self,
        batch: Batch,
        sources: RecordSources,
        routed: RoutedBatch,
        rows: Sequence[int],
        output: HistoryOutput,
    ) -> None:
        if not rows:
            return
        offsets, events = sources.offsets, routed.events
        if len(rows) < len(batch):
            offsets = [offsets[row] for row in rows]
            events = {index: events[row] for index, row in enumerate(rows) if row in events}
        has_list = self._batch_count % SENSOR_LIST_INTERVAL == 0
        self._batch_count += 1
        sensors = self._sensor_names if has_list else self._sensors_digest
        columns = create_reading_columns(sensors, batch.take_rows(rows), offsets, events)
        if len(output.assessments) == len(rows):
            columns.digest = output.segment.publications.pop().digest
            if routed.id_suffixes:
                columns.timed_id_cycle = list(map(routed.cycles.get, rows))
        output.segment.entries.append(columns)

    def _store_output(self, output: HistoryOutput) -> list[bytes]:
        segment, segments = output.segment, []
        if segment.entries or segment.publications or segment.others:
            segments = encode_segments(segment)
            self.store.add_live_segments(segments)
            self._unsaved_segments += segments
        if output.snapshots:
            self.store.add_snapshots(output.snapshots)
        return segments

    def _report_damaged_segment(self, error: SegmentError) -> None:
        self._on_loss("history_damaged", "a record of the history is skipped", cause=str(error))
