"""Partitioning and batching, compared with kafka-python's partitioner."""

import asyncio
from collections import defaultdict

from aiokafka.producer.message_accumulator import BatchBuilder
from hypothesis import given
from hypothesis import strategies as st
from kafka.partitioner.default import murmur2

from stream_monitor.kafka.producer import RecordBatcher


class RecordingBatch(BatchBuilder):
    """A 300-byte batch that keeps a copy of each record that it accepts."""

    def __init__(self):
        super().__init__(300, 0)
        self.records = []

    def append(self, *, key, value, **options):
        metadata = super().append(key=key, value=value, **options)
        if metadata is not None:
            self.records.append((key.decode(), value))
        return metadata


class RecordingProducer:
    create_batch = RecordingBatch

    def __init__(self):
        self.records_by_partition = defaultdict(list)

    async def send_batch(self, batch, topic, *, partition):
        assert batch.records
        self.records_by_partition[partition] += batch.records
        return asyncio.sleep(0)


@given(
    st.lists(st.tuples(st.text(min_size=1, max_size=3), st.binary(max_size=400)), max_size=60),
    st.integers(1, 9),
)
def test_records_keep_their_order_on_the_partition_that_producers_choose(records, partition_count):
    producer = RecordingProducer()
    batcher = RecordBatcher(producer, {"topic": partition_count})
    batcher.add_by_key("topic", records[:20])
    batcher.add_by_key("topic", records[20:])
    asyncio.run(batcher.send_batches())
    expected = defaultdict(list)
    for key, value in records:
        expected[(murmur2(key.encode()) & 0x7FFFFFFF) % partition_count].append((key, value))
    assert producer.records_by_partition == expected
    assert batcher.delivered_count == len(records)
