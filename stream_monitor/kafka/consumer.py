"""Read a partition from its start, outside any consumer group."""

import asyncio
from collections.abc import Callable, Sequence

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from stream_monitor.kafka.connection import Connection

FETCH_TIMEOUT_SECONDS = 30  # without any record
FETCH_MAX_BYTES = 4_000_000


async def read_partition_to_end(
    connection: Connection,
    partition: TopicPartition,
    on_records: Callable[[Sequence[ConsumerRecord]], object],
) -> None:
    """Call `on_records` with each fetch, up to the partition's last committed record."""
    consumer = AIOKafkaConsumer(
        **connection.build_consumer_settings(),
        fetch_max_wait_ms=50,
        max_partition_fetch_bytes=FETCH_MAX_BYTES,
    )
    try:
        async with asyncio.timeout(FETCH_TIMEOUT_SECONDS) as timeout:
            await consumer.start()
            consumer.assign([partition])
            end_offset = (await consumer.end_offsets([partition]))[partition]
            # The last offset is a commit marker, which advances the position but is not a record.
            while await consumer.position(partition) < end_offset:
                for records in (await consumer.getmany(timeout_ms=50)).values():
                    on_records(records)
                    timeout.reschedule(asyncio.get_running_loop().time() + FETCH_TIMEOUT_SECONDS)
    finally:
        await consumer.stop()
