"""Read the history topic for a command, one partition at a time."""

import asyncio
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing

from aiokafka import ConsumerRecord, TopicPartition
from aiokafka.errors import KafkaError

from stream_monitor.history.export import iter_stored_timelines
from stream_monitor.history.segments import SegmentError
from stream_monitor.history.store import HistoryStore
from stream_monitor.history.timeline import Timeline
from stream_monitor.kafka.admin import open_admin_client
from stream_monitor.kafka.connection import BrokerError, Connection
from stream_monitor.kafka.consumer import read_partition_to_end
from stream_monitor.kafka.producer import get_partition_for_key
from stream_monitor.kafka.topics import get_partition_count


def read_stored_timelines(
    connection: Connection,
    engine_type: str,
    sensors: Sequence[str],
    engine_ids: Collection[str] | None,
) -> Iterator[tuple[str, Timeline]]:
    """Yield each stored engine's id and timeline. An `engine_ids` of None selects all."""
    topic = connection.names.get_history_topic(engine_type)
    with open_admin_client(connection) as admin:
        partition_count = get_partition_count(admin, topic)
    if partition_count is None:
        raise BrokerError(f"{topic} does not exist: the daemon creates it when it starts")
    numbers: Collection[int] = range(partition_count)
    if engine_ids is not None:
        numbers = sorted({get_partition_for_key(id_, partition_count) for id_ in engine_ids})
    for number in numbers:
        with closing(HistoryStore(engine_type, sensors, _raise_segment_error)) as store:
            _load_partition(connection, TopicPartition(topic, number), store)
            selected = [
                id_ for id_ in store.list_engine_ids() if engine_ids is None or id_ in engine_ids
            ]
            yield from iter_stored_timelines(store, engine_type, selected)


def _load_partition(connection: Connection, partition: TopicPartition, store: HistoryStore) -> None:
    def add_segments(records: Sequence[ConsumerRecord]) -> None:
        store.add_loaded_segments([record.value for record in records if record.value])

    try:
        asyncio.run(read_partition_to_end(connection, partition, add_segments))
    except (KafkaError, TimeoutError) as error:
        raise BrokerError(f"cannot read {partition.topic}: {error!r}") from None
    while store.index_segments():
        pass


def _raise_segment_error(error: SegmentError) -> None:
    raise SegmentError(f"a record of the history topic cannot be read: {error}")
