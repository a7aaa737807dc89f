"""Atomic commits of one source partition's outputs, history, states and consumer offset."""

import asyncio
import itertools
import secrets
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from aiokafka import AIOKafkaProducer, ConsumerRecord, TopicPartition

from stream_monitor.kafka.connection import Connection
from stream_monitor.kafka.consumer import read_partition_to_end
from stream_monitor.kafka.producer import RecordBatcher
from stream_monitor.streaming.faust_adapter import force_close_producer

MAX_BATCH_BYTES = 1_000_000  # just under a broker's default message.max.bytes
# For starting a producer, and for one commit. The broker also aborts a dead worker's open
# transaction after this time.
OPERATION_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class TransactionalStore:
    """The Kafka storage of one source partition. Create it with `open_transactional_store`."""

    connection: Connection
    producer: AIOKafkaProducer
    source_partition: TopicPartition
    state_partition: TopicPartition
    history_partition: TopicPartition
    partition_counts: dict[str, int]  # for each topic that a transaction can write
    _key_prefix: str = field(default_factory=lambda: secrets.token_urlsafe(9))
    _segment_numbers: Iterator[int] = field(default_factory=itertools.count)

    async def read_states(self) -> dict[str, bytes]:
        """Return the last committed state of each engine, by engine id."""
        states: dict[bytes, bytes | None] = {}

        def update_states(records: Sequence[ConsumerRecord]) -> None:
            states.update((record.key, record.value) for record in records)

        await read_partition_to_end(self.connection, self.state_partition, update_states)
        return {key.decode(): state for key, state in states.items() if state is not None}

    async def read_history(self, on_segments: Callable[[list[bytes]], None]) -> None:
        """Call `on_segments` with each fetch of the segments that earlier owners committed."""
        own_prefix = self._key_prefix.encode()

        def select_segments(records: Sequence[ConsumerRecord]) -> None:
            on_segments(
                [r.value for r in records if r.value and not (r.key or b"").startswith(own_prefix)]
            )

        await read_partition_to_end(self.connection, self.history_partition, select_segments)

    def add_segments(self, batcher: RecordBatcher, segments: Iterable[bytes]) -> None:
        """Each has a key of its own, so compaction keeps them all."""
        keys = (f"{self._key_prefix}{number:x}" for number in self._segment_numbers)
        records = ((key, segment) for segment, key in zip(segments, keys, strict=False))
        batcher.add_to_partition(self.history_partition, records)

    def create_batcher(self) -> RecordBatcher:
        return RecordBatcher(self.producer, self.partition_counts)

    async def commit_checkpoint(self, batcher: RecordBatcher, next_offset: int) -> None:
        """Publish the records of `batcher` and the source's `next_offset`, both or neither.

        1. Begin a transaction.
        2. Send the outputs, history and states, and wait for every acknowledgement. aiokafka would
           commit despite a failed send, and the broker refuses sends during step 3.
        3. Add `next_offset` to the transaction, as the consumer group's offset.
        4. Commit, which makes all of it visible to `read_committed` consumers.

        After an exception the caller must discard this store and its in-memory states. Opening
        the next store aborts the transaction, unless step 4 had already reached the broker.
        """
        offsets = {self.source_partition: next_offset}
        async with asyncio.timeout(OPERATION_TIMEOUT_SECONDS):
            await self.producer.begin_transaction()
            await batcher.send_batches()
            await self.producer.send_offsets_to_transaction(offsets, self.connection.names.group)
            await self.producer.commit_transaction()


@asynccontextmanager
async def open_transactional_store(
    connection: Connection, engine_type: str, partition: int
) -> AsyncIterator[TransactionalStore]:
    """Become the only writer for `partition` of the readings topic of `engine_type`."""
    names = connection.names
    topics = names.get_readings_topic(engine_type), *names.get_compacted_topics(engine_type)
    source, state, history = (TopicPartition(topic, partition) for topic in topics)
    transactional_id = names.get_transactional_id(engine_type, partition)
    async with open_transactional_producer(connection, transactional_id, topics) as (
        producer,
        counts,
    ):
        yield TransactionalStore(connection, producer, source, state, history, counts)


@asynccontextmanager
async def open_transactional_producer(
    connection: Connection, transactional_id: str, topics: Sequence[str]
) -> AsyncIterator[tuple[AIOKafkaProducer, dict[str, int]]]:
    """Yield a started producer, and the partition counts of `topics` and of the output topics.

    Starting it fences the previous owner of `transactional_id`: the broker aborts that owner's open
    transaction, and refuses its later requests.
    """
    producer = AIOKafkaProducer(
        **connection.build_client_settings(),
        transactional_id=transactional_id,
        transaction_timeout_ms=OPERATION_TIMEOUT_SECONDS * 1000,
        max_batch_size=MAX_BATCH_BYTES,
    )
    try:
        async with asyncio.timeout(OPERATION_TIMEOUT_SECONDS):
            await producer.start()
            all_topics = (*topics, *connection.names.outputs)
            counts = {topic: len(await producer.partitions_for(topic)) for topic in all_topics}
        yield producer, counts
    finally:
        await force_close_producer(producer)
