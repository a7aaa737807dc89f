"""The task that compares the engines of each aircraft, for one engine type.

An aircraft's engines lie in any partitions, so every partition task copies its assessments to one
partition of the aircraft topic, in its own transaction. The worker that owns that partition number
of the readings topic runs this task. The task keeps no offset: it reads the compacted topic from
its start, which also has the record of what was published.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, closing

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.errors import KafkaError

from stream_monitor.divergence.aircraft import compile_divergence_kernels
from stream_monitor.divergence.publisher import DivergencePublisher, DivergenceUpdate
from stream_monitor.divergence.records import Record, encode_json
from stream_monitor.divergence.tracker import DivergenceTracker
from stream_monitor.kafka.connection import AIRCRAFT_PARTITION, Connection
from stream_monitor.kafka.producer import RecordBatcher
from stream_monitor.streaming.partition_task import (
    RETRY_DELAY_SECONDS,
    STEP_PAUSE_SECONDS,
    EngineTypeContext,
)
from stream_monitor.streaming.transaction import (
    OPERATION_TIMEOUT_SECONDS,
    open_transactional_producer,
)

BARRIER_KEY = "barrier"
MAX_TRANSACTION_MESSAGES = 5000
# With a backlog, replays wait this long, so that one replay serves many changes.
MAX_COALESCING_SECONDS = 5.0
# While readings wait for their assessments, this task pauses for up to this long between rounds.
MAX_DEFERRAL_SECONDS = 30.0
IDLE_SECONDS = 0.2  # with no new record, after which a replay starts
LONG_POLL_SECONDS = 1  # a fetch returns earlier if it has a record
MAX_STEP_SECONDS = 0.02  # of work between pauses for the partition tasks

log = logging.getLogger(__name__)


class DivergenceTask:
    """Publishes exactly once. Any failure discards its memory, and it reads the topic again."""

    def __init__(
        self,
        connection: Connection,
        type_context: EngineTypeContext,
        has_backlog: Callable[[], bool],
    ) -> None:
        """`has_backlog` tells whether any of this worker's readings partitions is behind."""
        self._connection, self._context, self._has_backlog = connection, type_context, has_backlog
        self._engine_type = type_context.bundle.engine_type
        self.name = connection.names.get_aircraft_topic(self._engine_type)
        self.last_error: str | None = None  # cleared once it has caught up
        self._partition = TopicPartition(self.name, AIRCRAFT_PARTITION)

    async def run_until_cancelled(self, assignment_stable: asyncio.Event) -> None:
        while True:
            await assignment_stable.wait()
            try:
                await self._run_session()
            except Exception as error:
                self.last_error = repr(error)
                log.error(
                    "divergence is restarted from its topic",
                    extra={"topic": self.name, "cause": self.last_error},
                    exc_info=not isinstance(error, KafkaError | TimeoutError),
                )
            finally:
                self._context.metrics.divergence_alerts = None
            await asyncio.sleep(RETRY_DELAY_SECONDS)

    async def _run_session(self) -> None:
        """Until the topic has a record, as with readings that name no aircraft, only wait."""
        async with self._open_consumer() as consumer:
            records = await self._wait_for_records(consumer)
            await asyncio.to_thread(compile_divergence_kernels, self._context.bundle)
            transactional_id = self._connection.names.get_transactional_id(
                self._engine_type, "aircraft"
            )
            with closing(DivergenceTracker(self._context.bundle, self._context.limits)) as tracker:
                publisher = DivergencePublisher(self._engine_type, tracker)
                async with open_transactional_producer(
                    self._connection, transactional_id, [self.name]
                ) as (producer, partition_counts):
                    # The previous owner is fenced, so all of its records precede this one.
                    barrier = BARRIER_KEY, secrets.token_hex().encode()
                    await self._commit(
                        producer, partition_counts, [DivergenceUpdate(records=[barrier])]
                    )
                    while True:
                        tracker.add_records(records)
                        publisher.restore_records(records)
                        if barrier in records:
                            break
                        records = await self._fetch_records(consumer)
                    while True:
                        await self._publish_updates(producer, partition_counts, publisher)
                        await self._add_new_records(tracker, consumer)

    @asynccontextmanager
    async def _open_consumer(self) -> AsyncIterator[AIOKafkaConsumer]:
        settings = self._connection.build_consumer_settings()
        consumer = AIOKafkaConsumer(**settings, fetch_max_wait_ms=LONG_POLL_SECONDS * 1000)
        try:
            async with asyncio.timeout(OPERATION_TIMEOUT_SECONDS):
                await consumer.start()
            consumer.assign([self._partition])
            yield consumer
        finally:
            await consumer.stop()

    async def _fetch_records(
        self, consumer: AIOKafkaConsumer, timeout_seconds: float = LONG_POLL_SECONDS
    ) -> list[Record]:
        await asyncio.sleep(STEP_PAUSE_SECONDS)
        fetched = await consumer.getmany(timeout_ms=timeout_seconds * 1000)
        records = fetched.get(self._partition, ())
        return [((r.key or b"").decode(errors="replace"), r.value or b"") for r in records]

    async def _wait_for_records(self, consumer: AIOKafkaConsumer) -> list[Record]:
        """Return the next fetch that has any, once the assessments have caught up."""
        while not (records := await self._fetch_records(consumer)):
            self.last_error = None
        deadline = time.monotonic() + MAX_DEFERRAL_SECONDS
        while self._has_backlog() and time.monotonic() < deadline:
            await asyncio.sleep(IDLE_SECONDS)
        return records

    async def _add_new_records(
        self, tracker: DivergenceTracker, consumer: AIOKafkaConsumer
    ) -> None:
        """Add records until the topic is idle or the coalescing time is over."""
        tracker.add_records(await self._wait_for_records(consumer))
        deadline = time.monotonic() + MAX_COALESCING_SECONDS
        while time.monotonic() < deadline and (
            records := await self._fetch_records(consumer, IDLE_SECONDS)
        ):
            tracker.add_records(records)

    async def _publish_updates(
        self,
        producer: AIOKafkaProducer,
        partition_counts: dict[str, int],
        publisher: DivergencePublisher,
    ) -> None:
        updates, message_count = [], 0
        pause_time = time.monotonic() + MAX_STEP_SECONDS
        for update in publisher.generate_updates():
            if update.records:
                updates.append(update)
                message_count += len(update.divergences) + len(update.alerts)
            if message_count >= MAX_TRANSACTION_MESSAGES:
                await self._commit(producer, partition_counts, updates)
                updates, message_count = [], 0
            if time.monotonic() > pause_time:
                await asyncio.sleep(STEP_PAUSE_SECONDS)
                pause_time = time.monotonic() + MAX_STEP_SECONDS
        if updates:
            await self._commit(producer, partition_counts, updates)
        self._context.metrics.divergence_alerts = publisher.list_open_alerts()
        self.last_error = None

    async def _commit(
        self,
        producer: AIOKafkaProducer,
        partition_counts: dict[str, int],
        updates: Sequence[DivergenceUpdate],
    ) -> None:
        names, batcher = self._connection.names, RecordBatcher(producer, partition_counts)
        for update in updates:
            batcher.add_by_key(names.divergence, update.divergences)
            batcher.add_by_key(names.alerts, ((m.engine_id, encode_json(m)) for m in update.alerts))
            batcher.add_to_partition(self._partition, update.records)
        async with asyncio.timeout(OPERATION_TIMEOUT_SECONDS):
            await producer.begin_transaction()
            await batcher.send_batches()
            await producer.commit_transaction()
