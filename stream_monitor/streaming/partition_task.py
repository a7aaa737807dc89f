"""The task of one assigned partition: fence, restore the states, then process and checkpoint."""

import asyncio
import logging
import time
from bisect import bisect_left
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from stream_monitor.batch import RowError
from stream_monitor.bundle.loader import Bundle
from stream_monitor.errors import TransientError, UserError
from stream_monitor.kafka.connection import Connection
from stream_monitor.pipeline.limits import Limits
from stream_monitor.serialization.json_decoder import JsonDecoder, RecordMapper
from stream_monitor.streaming.faust_adapter import PartitionFetch
from stream_monitor.streaming.history_loader import load_history, wait_until_load_is_due
from stream_monitor.streaming.metrics import EngineTypeMetrics
from stream_monitor.streaming.processor import BatchProcessor
from stream_monitor.streaming.transaction import TransactionalStore, open_transactional_store

if TYPE_CHECKING:
    from stream_monitor.serialization.schema_registry import SchemaRegistry

# While there is a backlog, a checkpoint is due after this interval or at this size.
CHECKPOINT_INTERVAL_SECONDS = 1.0
MAX_UNCOMMITTED_KILOBYTES = 8_000
# Longer than a heartbeat interval, so that a fenced worker sees the rebalance before it retries.
RETRY_DELAY_SECONDS = 2.0
STEP_PAUSE_SECONDS = 0.02  # between background steps, so that fetched readings are processed
# The next step then waits for their commit, since it would delay each of the commit's round trips.
MAX_STEP_DELAY_SECONDS = 0.25
REPLAY_POLL_SECONDS = 0.05  # while a replay is pending but not yet due

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EngineTypeContext:
    """The objects that all partitions of one readings topic share."""

    bundle: Bundle
    limits: Limits
    metrics: EngineTypeMetrics
    mapper: RecordMapper | None = None
    registry: SchemaRegistry | None = None
    raw_values: bool = False  # whether assessments have `values`

    @cached_property
    def decoder(self) -> JsonDecoder:
        return JsonDecoder(self.bundle.manifest.sensors, self.mapper, self.registry)


@dataclass(frozen=True)
class WorkerContext:
    """The objects that all partitions of one worker share."""

    fetch_committed_offset: Callable[[TopicPartition], Awaitable[int]]
    flush_partitions: Callable[[float], Awaitable[None]]  # takes a timeout in seconds
    assignment_stable: asyncio.Event  # set while no rebalance is in progress
    restore_semaphore: asyncio.Semaphore  # limits memory: a restore holds each state twice
    # One partition at a time loads its history, and one at a time takes a step of a replay.
    load_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    step_lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class PartitionTask:
    """Processes one partition exactly once.

    The in-memory states are a cache of the state topic. Any failure discards them, and processing
    restarts from the last committed offset.
    """

    def __init__(
        self, connection: Connection, type_context: EngineTypeContext, partition: int
    ) -> None:
        topic = connection.names.get_readings_topic(type_context.bundle.engine_type)
        self.name = f"{topic}/{partition}"
        self.position = 0  # the next offset to process
        self.last_error: str | None = None  # cleared by the next successful checkpoint
        self.has_backlog = False  # whether the last fetch left committed records unread
        self.blocked_since: float | None = None  # monotonic start of a commit or of a recovery
        self._connection = connection
        self._type_context = type_context
        self._partition = partition
        self._processor: BatchProcessor | None = None
        self._committed_offset = 0
        self._committing_kilobytes = 0
        self._high_watermark = 0
        self._is_caught_up = False  # whether a fetch since the last checkpoint reached it
        self._checkpoint_due = asyncio.Event()
        self._background_work_added = asyncio.Event()
        self._pipeline_error: Exception | None = None
        self._isolation_end_offset = 0  # the end of the last fetch on which the pipeline raised
        self._poison_errors: dict[int, str] = {}  # by offset, for records that raised on their own

    @property
    def is_ready(self) -> bool:
        return self._processor is not None

    @property
    def has_capacity(self) -> bool:
        """Whether to fetch more. The limit bounds memory, and leaves CPU time for the commit."""
        if self._processor is None:
            return False
        uncommitted_kilobytes = self._processor.pending.size_kilobytes + self._committing_kilobytes
        return uncommitted_kilobytes < MAX_UNCOMMITTED_KILOBYTES

    @property
    def engine_count(self) -> int:
        return len(self._processor.history) if self._processor else 0

    def process_fetch(self, fetch: PartitionFetch, engine_quota: int) -> None:
        """Process `fetch`, and add at most `engine_quota` new engines.

        A fetch that does not start at `position` was requested before a failure, and is ignored.
        """
        if self._processor is None or fetch.start_offset != self.position:
            return
        self.has_backlog = fetch.end_offset < fetch.last_stable_offset
        try:
            self._process_records(self._processor, fetch, engine_quota)
            if fetch.records:
                # A short replay is then committed together with the change that caused it.
                self._processor.run_background_step(self.has_backlog)
                self._background_work_added.set()
        except Exception as error:  # the states are partly updated, so they must not be committed
            self._processor, self._pipeline_error = None, error
            if not isinstance(error, TransientError):
                self._isolation_end_offset = max(self._isolation_end_offset, fetch.end_offset)
        self.position, self._high_watermark = fetch.end_offset, fetch.high_watermark
        self._is_caught_up = self.position >= self._high_watermark
        self._gauges.lag = max(self._high_watermark - self._committed_offset, 0)
        if self.position >= fetch.last_stable_offset or not self.has_capacity:
            self._checkpoint_due.set()

    def _process_records(
        self, processor: BatchProcessor, fetch: PartitionFetch, engine_quota: int
    ) -> None:
        """Process the records before `_isolation_end_offset` singly, and the rest as one batch.

        This finds the record that made the pipeline raise, so that only that record is rejected.
        """
        isolated_count = bisect_left(
            fetch.records, self._isolation_end_offset, key=lambda record: record.offset
        )
        max_engines = self.engine_count + engine_quota
        for record in fetch.records[:isolated_count]:
            if error_text := self._poison_errors.get(record.offset):
                processor.reject_record(record, RowError(0, "internal_error", error_text))
                continue
            try:
                processor.process_records([record], max_engines)
            except Exception as error:
                if not isinstance(error, TransientError):
                    self._poison_errors[record.offset] = repr(error)[:300]
                raise
        if remaining_records := fetch.records[isolated_count:]:
            processor.process_records(remaining_records, max_engines)

    async def flush_checkpoints(self) -> None:
        """Return when every record processed so far is committed, or discarded by a failure."""
        target_offset = self.position
        while self.is_ready and self._committed_offset < target_offset:
            self._checkpoint_due.set()
            await asyncio.sleep(0.01)

    async def run_until_cancelled(self, worker_context: WorkerContext) -> None:
        """Restart `_run_session` after every exception except a `UserError`, which propagates."""
        while True:
            await worker_context.assignment_stable.wait()
            try:
                await self._run_session(worker_context)
            except UserError:
                raise
            except Exception as error:
                self.last_error = repr(error)
                self.blocked_since = self.blocked_since or time.monotonic()
                log.error(
                    "uncommitted work is dropped, and will be done again",
                    extra={"partition": self.name, "cause": self.last_error},
                    exc_info=not isinstance(error, KafkaError | TimeoutError | TransientError),
                )
            # A crash in the pipeline is deterministic; any other failure needs time to clear.
            if not self._pipeline_error or isinstance(self._pipeline_error, TransientError):
                await asyncio.sleep(RETRY_DELAY_SECONDS)
            self._pipeline_error = None

    async def _run_session(self, worker_context: WorkerContext) -> None:
        """Fence the previous owner first, so that the states and offset read next are final."""
        engine_type, metrics = self._type_context.bundle.engine_type, self._type_context.metrics
        async with open_transactional_store(
            self._connection, engine_type, self._partition
        ) as store:
            async with worker_context.restore_semaphore:
                processor = await self._restore_processor(store)
            try:
                offset = await worker_context.fetch_committed_offset(store.source_partition)
                if not len(processor.history):
                    await self._recover_from_history(store, processor, offset)
                self.position = self._committed_offset = offset
                summarize_fleet = processor.history.monitor.summarize_fleet
                self._gauges = metrics.register_partition(self._partition, summarize_fleet)
                self._processor, self._is_caught_up = processor, False
                log.info(
                    "partition restored",
                    extra={"partition": self.name, "engines": self.engine_count, "offset": offset},
                )
                await self._process_until_failure(store, processor, worker_context)
            finally:
                self._processor = None
                metrics.unregister_partition(self._partition)
                processor.history.store.close()

    async def _process_until_failure(
        self, store: TransactionalStore, processor: BatchProcessor, worker_context: WorkerContext
    ) -> None:
        background = asyncio.create_task(
            self._run_background_work(store, processor, worker_context)
        )
        background.add_done_callback(lambda _: self._checkpoint_due.set())
        try:
            while True:
                await self._commit_when_due(store, processor, background)
        finally:
            background.cancel()

    async def _run_background_work(
        self, store: TransactionalStore, processor: BatchProcessor, worker_context: WorkerContext
    ) -> None:
        """Load the history, and then run the replays, in steps that readings can come between."""
        history = processor.history
        if not history.store.is_loaded:
            await wait_until_load_is_due(history)
            async with worker_context.load_lock:
                await load_history(store, history)
        while self._processor is processor:
            self._background_work_added.clear()
            async with worker_context.step_lock:
                has_worked = self.has_capacity and processor.run_background_step(self.has_backlog)
                if has_worked:
                    self._checkpoint_due.set()
                    await asyncio.sleep(STEP_PAUSE_SECONDS)
                    await worker_context.flush_partitions(MAX_STEP_DELAY_SECONDS)
            if not has_worked and (history.pending_replay_count or not self.has_capacity):
                await asyncio.sleep(REPLAY_POLL_SECONDS)
            elif not has_worked:
                await self._background_work_added.wait()

    async def _recover_from_history(
        self, store: TransactionalStore, processor: BatchProcessor, committed_offset: int
    ) -> None:
        """With no states, the partition is new or they are lost, and only its history can tell."""
        if not await load_history(store, processor.history):
            if committed_offset > 0:
                message = "the group has committed offsets, but the states and the history are gone"
                self._type_context.metrics.record_loss("state_lost", message, partition=self.name)
            processor.history.start_history()

    async def _restore_processor(self, store: TransactionalStore) -> BatchProcessor:
        context = self._type_context
        processor = BatchProcessor(
            context.bundle,
            context.limits,
            store,
            context.metrics,
            context.decoder,
            context.raw_values,
        )
        states = await store.read_states()
        while states:
            processor.restore_engine(*states.popitem())
            if len(states) % 1000 == 0:
                await asyncio.sleep(0)  # yield to the other partitions and the HTTP probes
        return processor

    async def _commit_when_due(
        self, store: TransactionalStore, processor: BatchProcessor, background: asyncio.Task[None]
    ) -> None:
        """Wait until a checkpoint is due, and commit it. `process_fetch` continues meanwhile."""
        with suppress(TimeoutError):
            async with asyncio.timeout(CHECKPOINT_INTERVAL_SECONDS):
                await self._checkpoint_due.wait()
        self._checkpoint_due.clear()
        if self._pipeline_error:
            raise self._pipeline_error
        if background.done():
            background.result()  # raises its exception
        offset, metrics = self.position, self._type_context.metrics
        was_caught_up, self._is_caught_up = self._is_caught_up, False
        self._gauges.engines_awaiting_replay = processor.history.pending_replay_count
        if offset != self._committed_offset or processor.history.has_unsaved_changes:
            self.blocked_since = self.blocked_since or time.monotonic()
            with metrics.time_stage("checkpoint"):
                checkpoint = processor.take_checkpoint()
                self._committing_kilobytes = checkpoint.size_kilobytes
                try:
                    await store.commit_checkpoint(checkpoint.batcher, offset)
                finally:
                    self._committing_kilobytes = 0
            self._committed_offset = offset
            metrics.increment_counters(**checkpoint.counts, rejects=checkpoint.reject_reasons)
            self._gauges.lag = max(self._high_watermark - offset, 0)
        elif not was_caught_up:
            return  # Kafka does not respond, or records wait behind an open transaction
        self._gauges.record_checkpoint()
        self.last_error = self.blocked_since = None
