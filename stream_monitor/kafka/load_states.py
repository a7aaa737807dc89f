"""Keep each engine's load state, from one `ingest` to the next, in a compacted topic."""

import asyncio
from collections.abc import Mapping, Sequence

import msgspec
from aiokafka import ConsumerRecord, TopicPartition
from aiokafka.errors import KafkaError

from stream_monitor.ingest.load_state import EngineLoadState, LoadStates
from stream_monitor.kafka.connection import BrokerError, Connection
from stream_monitor.kafka.consumer import read_partition_to_end
from stream_monitor.kafka.producer import RecordBatcher
from stream_monitor.kafka.readings import open_readings_producer
from stream_monitor.kafka.topics import ensure_loads_topic

_encode_state = msgspec.json.Encoder().encode
_decode_state = msgspec.json.Decoder(EngineLoadState).decode


class LoadStateTopic:
    """`states` are read on creation. Call `save_states` once the load's messages are delivered."""

    def __init__(self, connection: Connection, engine_type: str) -> None:
        self._connection = connection
        self._partition = TopicPartition(ensure_loads_topic(connection, engine_type), 0)
        self._stored: dict[str, bytes] = {}

        def add_records(records: Sequence[ConsumerRecord]) -> None:
            self._stored |= {record.key.decode(): record.value for record in records if record.key}

        try:
            asyncio.run(read_partition_to_end(connection, self._partition, add_records))
            self.states: LoadStates = {k: _decode_state(v) for k, v in self._stored.items() if v}
        except (KafkaError, TimeoutError, msgspec.DecodeError) as error:
            raise BrokerError(f"cannot read {self._partition.topic}: {error!r}") from None

    def save_states(self, states: Mapping[str, EngineLoadState]) -> None:
        encoded = ((engine_id, _encode_state(state)) for engine_id, state in states.items())
        records = [(key, value) for key, value in encoded if value != self._stored.get(key)]

        async def send_records() -> None:
            async with open_readings_producer(self._connection) as producer:
                await producer.partitions_for(self._partition.topic)
                batcher = RecordBatcher(producer, {})
                batcher.add_to_partition(self._partition, records)
                await batcher.send_batches()

        try:
            asyncio.run(send_records())
        except (KafkaError, TimeoutError) as error:
            raise BrokerError(
                f"the messages were sent, but writing {self._partition.topic} failed: {error!r}. "
                "The next load needs that topic, so correct this and run the same command again."
            ) from None
