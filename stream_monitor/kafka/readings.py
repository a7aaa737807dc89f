"""Send readings and events to a readings topic, in order and with every delivery confirmed."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from itertools import repeat, starmap

import msgspec
from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from stream_monitor.batch import Batch
from stream_monitor.bundle.manifest import Sensor
from stream_monitor.kafka.connection import BrokerError, Connection
from stream_monitor.kafka.producer import (
    DELIVERY_TIMEOUT_SECONDS,
    RecordBatcher,
)
from stream_monitor.messages import Event, Reading

MAX_BATCH_BYTES = 200_000  # brokers accept 1 MB by default, and the smallest hosted ones 256 kB
CLOSE_TIMEOUT_SECONDS = 1
# Marks a record that has the type's names and units, which `run --mapping` must not convert.
UNMAPPED_HEADER = ("unmapped", b"")

type InputMessage = Reading | Event


def convert_to_messages(batch: Batch, sensors: Iterable[Sensor]) -> Iterator[InputMessage]:
    """Return one message for each row of `batch`. A NaN sensor value encodes as JSON null."""
    field_names = {f"s{index}": sensor.name for index, sensor in enumerate(sensors)}
    # A struct is faster than a dict to create and to encode.
    values_type = msgspec.defstruct("SensorValues", field_names, rename=field_names, gc=False)
    assert batch.backfill is not None
    optional_columns = (batch.phase, batch.time, batch.aircraft, batch.position)
    rows = zip(
        batch.engine_id,
        [cycle if cycle >= 0 else None for cycle in batch.cycle.tolist()],
        starmap(values_type, batch.sensors.tolist()),
        *(column or repeat(None) for column in optional_columns),
        batch.backfill.tolist(),
        strict=False,
    )
    return (batch.events.get(row) or Reading(*fields) for row, fields in enumerate(rows))


@asynccontextmanager
async def open_readings_producer(connection: Connection) -> AsyncIterator[AIOKafkaProducer]:
    """Yield an idempotent producer, so that a retry neither duplicates nor reorders records."""
    producer = AIOKafkaProducer(
        **connection.build_client_settings(),
        enable_idempotence=True,
        max_batch_size=MAX_BATCH_BYTES,
    )
    try:
        try:
            async with asyncio.timeout(DELIVERY_TIMEOUT_SECONDS):
                await producer.start()
        except (KafkaError, TimeoutError) as error:
            raise BrokerError(
                f"cannot start a producer on Kafka at {connection.broker}: {error!r}"
            ) from None
        yield producer
    finally:
        # After a failure, `stop` would wait indefinitely for the undelivered batches.
        with suppress(TimeoutError):
            await asyncio.wait_for(producer.stop(), CLOSE_TIMEOUT_SECONDS)
        await producer.client.close()


async def produce_message_groups(
    producer: AIOKafkaProducer, topic: str, groups: Iterable[Iterable[InputMessage]]
) -> None:
    """Send each group after the broker has acknowledged the previous one.

    A thread reads and encodes the next group while the current group is being sent.
    """
    encode = msgspec.json.Encoder().encode
    remaining_groups = iter(groups)

    def encode_next_group() -> RecordBatcher | None:
        if (group := next(remaining_groups, None)) is None:
            return None
        batcher = RecordBatcher(producer, partition_counts)
        records = [(message.engine_id, encode(message)) for message in group]
        batcher.add_by_key(topic, records, [UNMAPPED_HEADER])
        return batcher

    delivered_count = 0
    current = RecordBatcher(producer, {})
    try:
        partition_counts = {topic: len(await producer.partitions_for(topic))}
        while True:
            _, following = await asyncio.gather(
                current.send_batches(), asyncio.to_thread(encode_next_group)
            )
            if following is None:
                return
            delivered_count += current.delivered_count
            current = following
    except (KafkaError, TimeoutError) as error:
        cause = str(error) or f"no answer in {DELIVERY_TIMEOUT_SECONDS} s"
        raise BrokerError(
            f"Kafka stopped accepting messages for {topic} after "
            f"{delivered_count + current.delivered_count:,} ({cause}). "
            "Run the same command again: the daemon skips what it already has."
        ) from None


def send_message_groups(
    connection: Connection, topic: str, groups: Iterable[Iterable[InputMessage]]
) -> None:
    """Run `produce_message_groups` to completion, on a new producer and event loop."""

    async def produce_groups() -> None:
        async with open_readings_producer(connection) as producer:
            await produce_message_groups(producer, topic, groups)

    asyncio.run(produce_groups())
