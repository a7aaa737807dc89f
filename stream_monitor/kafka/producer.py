"""The partitioner and the record batching of every producer: the daemon, `ingest` and the demo.

Whole batches go to aiokafka's `send_batch`, because its `send` creates a future for each record.
"""

import asyncio
import functools
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.partitioner import murmur2
from aiokafka.producer.message_accumulator import BatchBuilder

DELIVERY_TIMEOUT_SECONDS = 60  # for one batch; longer than a broker restart or a leader election
# aiokafka puts every queued batch for a broker in one request, and Azure Event Hubs refuses
# requests over 1,046,528 bytes. No batch may be larger than this either.
MAX_REQUEST_BYTES = 1_000_000
BATCH_OVERHEAD_BYTES = 300  # in a request: the topic's name, of at most 249 bytes, and its framing

type KeyedRecord = tuple[str, bytes | None]  # the key, which is an engine id, and the value
type Headers = Sequence[tuple[str, bytes]]


@functools.lru_cache(maxsize=2**18)
def _hash_key(key: str) -> int:
    return murmur2(key.encode()) & 0x7FFFFFFF


def get_partition_for_key(key: str, partition_count: int) -> int:
    """Return the partition that the Java client, kafka-python and aiokafka choose for `key`."""
    return _hash_key(key) % partition_count


class RecordBatcher:
    """Collects records into batches for each partition, then sends them in order.

    `partition_counts` maps each topic that `add_by_key` receives to its number of partitions.
    """

    def __init__(self, producer: AIOKafkaProducer, partition_counts: Mapping[str, int]) -> None:
        self.batches: dict[TopicPartition, list[BatchBuilder]] = {}
        self.delivered_count = 0  # records that the broker has acknowledged
        self._producer = producer
        self._partition_counts = partition_counts

    def add_by_key(self, topic: str, records: Iterable[KeyedRecord], headers: Headers = ()) -> None:
        """Add each record to the partition of `topic` that its key hashes to."""
        partition_count = self._partition_counts[topic]
        records_by_partition = defaultdict(list)
        for record in records:
            records_by_partition[get_partition_for_key(record[0], partition_count)].append(record)
        for partition, partition_records in records_by_partition.items():
            self.add_to_partition(TopicPartition(topic, partition), partition_records, headers)

    def add_to_partition(
        self, partition: TopicPartition, records: Iterable[KeyedRecord], headers: Headers = ()
    ) -> None:
        """Add `records` to `partition`. An empty key is sent as a null key."""
        timestamp_ms = int(time.time() * 1000)
        headers = list(headers)
        batches = self.batches.get(partition)
        batch = batches[-1] if batches else self._producer.create_batch()
        for key, value in records:
            if not batches:
                batches = self.batches[partition] = [batch]
            key_bytes = key.encode() or None
            # `append` returns None when the batch is full. An empty batch accepts any record.
            while (
                batch.append(timestamp=timestamp_ms, key=key_bytes, value=value, headers=headers)
                is None
            ):
                batch = self._producer.create_batch()
                batches.append(batch)

    async def send_batches(self) -> None:
        """Return when the broker has acknowledged every batch, or raise the first error."""
        while batches := self._take_request_batches():
            async with asyncio.timeout(DELIVERY_TIMEOUT_SECONDS):
                await asyncio.gather(*(self._send_batch(*item) for item in batches.items()))

    def _take_request_batches(self) -> dict[TopicPartition, BatchBuilder]:
        """Remove and return batches that fit in `MAX_REQUEST_BYTES`, or one that does not.

        Each partition gives at most one, so that no record is written after a failed one.
        """
        taken: dict[TopicPartition, BatchBuilder] = {}
        free_bytes = MAX_REQUEST_BYTES
        # Longest queue first, so that no partition is left to send its batches alone.
        for partition, batches in sorted(self.batches.items(), key=lambda item: -len(item[1])):
            if batches and (not taken or batches[0].size() <= free_bytes):
                taken[partition] = batches.pop(0)
                free_bytes -= taken[partition].size() + BATCH_OVERHEAD_BYTES
        return taken

    async def _send_batch(self, target: TopicPartition, batch: BatchBuilder) -> None:
        await (await self._producer.send_batch(batch, target.topic, partition=target.partition))
        self.delivered_count += batch.record_count()
