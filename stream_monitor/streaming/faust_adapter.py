"""Adapt Faust so that an agent receives a whole fetch as one event, and Faust commits nothing.

Faust provides the consumer group, the heartbeat thread and the agents. Three parts are replaced:

- Delivery. Faust creates four asyncio tasks for each message, which limits even an empty agent to
  about 7,000 messages/s. With one event for each fetch, that cost is negligible.
- Commits. Faust commits an input's offset even if sending its output failed, or its agent raised,
  so a failure loses readings. `transaction.py` commits outputs, states and offset atomically.
- Tables. Their recovery waits for a record at the changelog's last offset, which in a
  transactional topic is a commit marker and is never delivered. `partition_task.py` restores the
  engine states instead.

Faust's producer, web server and topic creation are also disabled. It cannot request the broker's
default replication factor, so `kafka/topics.py` creates the topics.

Only this module and `lenient_headers.py` use private names of Faust or aiokafka, which is why both
are pinned. `tests/streaming/test_faust_adapter.py` fails if one of those names disappears.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import faust
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRecord, TopicPartition
from aiokafka.errors import (
    KafkaError,
    NoOffsetForPartitionError,
    OffsetOutOfRangeError,
    ProducerClosed,
)
from faust.app import base
from faust.tables import TableManager
from faust.transport.drivers import aiokafka as aiokafka_driver
from faust.types import TP, Message

from stream_monitor.kafka.connection import Connection
from stream_monitor.streaming.assignor import SettingsComparingAssignor
from stream_monitor.streaming.lenient_headers import enable_lenient_headers

# The broker accumulates records for this long, which sets the latency and the commit rate.
FETCH_MAX_WAIT_SECONDS = 0.1
FETCH_BYTES = 2**20
# aiokafka hides a failed fetch, and keeps the end offsets of the last response. A working leader
# responds every FETCH_MAX_WAIT_SECONDS.
MAX_RESPONSE_AGE_SECONDS = 5
# `getmany` ignores its own timeout during a rebalance, which lasts as long as Kafka is down.
POLL_TIMEOUT_SECONDS = 5
METADATA_MAX_AGE_SECONDS = 5  # the delay before added partitions are noticed

# `getmany` reads every assigned partition if it is given none, so this one is always given.
_PLACEHOLDER_PARTITION = TopicPartition("", 0)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PartitionFetch:
    """The committed records of one partition, from `start_offset` to before `end_offset`."""

    records: Sequence[ConsumerRecord]
    start_offset: int
    end_offset: int
    last_stable_offset: int  # the end of the partition's committed records, at the fetch
    high_watermark: int  # the end of all its records, including those of open transactions
    is_offset_reset: bool = False  # the log lacks `start_offset`, and starts at `end_offset`


@dataclass(frozen=True)
class GroupSettings:
    session_timeout_seconds: int
    assignor: SettingsComparingAssignor


class _GroupConsumerThread(aiokafka_driver.AIOKafkaConsumerThread):
    def _create_worker_consumer(self, transport: Any) -> AIOKafkaConsumer:
        connection, group_settings = transport.app.connection, transport.app.group_settings
        return AIOKafkaConsumer(
            **connection.build_consumer_settings() | {"auto_offset_reset": "none"},
            group_id=connection.names.group,
            partition_assignment_strategy=[group_settings.assignor],
            session_timeout_ms=group_settings.session_timeout_seconds * 1000,
            metadata_max_age_ms=METADATA_MAX_AGE_SECONDS * 1000,
            heartbeat_interval_ms=500,
            rebalance_timeout_ms=30_000,
            max_poll_interval_ms=120_000,
            fetch_max_wait_ms=int(FETCH_MAX_WAIT_SECONDS * 1000),
            fetch_min_bytes=FETCH_BYTES,
            max_partition_fetch_bytes=FETCH_BYTES,
        )


class _GroupConsumer(aiokafka_driver.Consumer):
    def _new_consumer_thread(self) -> _GroupConsumerThread:
        return _GroupConsumerThread(self, loop=self.loop, beacon=self.beacon)

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Disable Faust's warning that it has not committed an offset."""


class _GroupTransport(aiokafka_driver.Transport):
    Consumer = _GroupConsumer


class _DisabledTableManager(TableManager):
    async def on_start(self) -> None:
        """Unblock the agents, which wait for `_tables_registered`, without starting recovery."""
        self._tables_registered.set()


class _PassThroughSchema(faust.Schema):
    def loads_value(self, app: Any, message: Any, **_: Any) -> Any:
        return message.value


async def _poll_consumer(
    consumer: AIOKafkaConsumer, positions: Mapping[TP, int], timeout_seconds: float
) -> dict[TP, PartitionFetch]:
    subscription = consumer._subscription.subscription
    assignment = subscription.assignment if subscription else None
    states = {tp: assignment.state_value(tp) for tp in positions} if assignment else {}
    states = {tp: state for tp, state in states.items() if state}
    for tp, state in states.items():
        if not state.has_valid_position or state.position != positions[tp]:
            consumer.seek(TopicPartition(*tp), positions[tp])
    partitions = [_PLACEHOLDER_PARTITION, *(TopicPartition(*tp) for tp in states)]
    try:
        records = await consumer.getmany(*partitions, timeout_ms=timeout_seconds * 1000)
    except NoOffsetForPartitionError:  # a rebalance undid the seek, which the next poll repeats
        return {}
    except OffsetOutOfRangeError as error:
        return await _create_reset_fetches(consumer, error.args[0])
    except UnicodeDecodeError as error:
        log.warning("a header's name is not UTF-8", extra={"header": repr(error.object[:100])})
        enable_lenient_headers()
        # Discard the partly read response, which would skip records.
        for tp in consumer.assignment().intersection(states):
            consumer.seek(TopicPartition(*tp), positions[tp])
        return {}
    except KafkaError:
        consumer._coordinator.request_rejoin()  # nothing else restarts a failed heartbeat task
        raise
    if not (assignment and assignment.active):  # a rebalance has invalidated the positions
        return {}
    min_time_ms = (time.time() - MAX_RESPONSE_AGE_SECONDS) * 1000
    return {
        tp: PartitionFetch(
            records.get(tp, ()), positions[tp], state.position, state.lso, state.highwater
        )
        for tp, state in states.items()
        if state.has_valid_position and (tp in records or (state.timestamp or 0) >= min_time_ms)
    }


async def _limit_poll_duration(
    poll: Awaitable[dict[TP, PartitionFetch]],
) -> dict[TP, PartitionFetch]:
    try:
        return await asyncio.wait_for(poll, POLL_TIMEOUT_SECONDS)
    except TimeoutError:
        return {}


async def _create_reset_fetches(
    consumer: AIOKafkaConsumer, invalid_offsets: Mapping[TopicPartition, int]
) -> dict[TP, PartitionFetch]:
    """Return an empty fetch from each of `invalid_offsets` to the start of its partition's log."""
    starts = await consumer.beginning_offsets(list(invalid_offsets))
    ends = await consumer.end_offsets(list(invalid_offsets))
    return {
        TP(*tp): PartitionFetch((), offset, starts[tp], ends[tp], ends[tp], is_offset_reset=True)
        for tp, offset in invalid_offsets.items()
    }


class BatchFetchApp(faust.App):
    """A Faust app whose caller chooses the offsets to fetch, and commits them itself."""

    class BootStrategy(base.BootStrategy):
        enable_kafka_producer = False
        enable_web = False

    # A Faust stream silently drops events of an older group generation, so report a constant one.
    # `PartitionTask` detects a stale fetch by its `start_offset` instead.
    consumer_generation_id: Any = property(lambda _: None, lambda _, generation: None)

    def __init__(
        self,
        connection: Connection,
        group_settings: GroupSettings,
        on_revoked: Callable[[], Awaitable[None]],
        on_assigned: Callable[[set[TP], int], Awaitable[None]],
    ) -> None:
        self.connection = connection
        self.group_settings = group_settings
        self._revocation_callback = on_revoked
        self._assignment_callback = on_assigned
        super().__init__(
            connection.names.group,
            loop=asyncio.get_running_loop(),
            TableManager=_DisabledTableManager,
            stream_wait_empty=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
        )

    def create_fetch_topic(self, topic: str) -> faust.TopicT:
        """Return a Faust topic whose event values are `PartitionFetch` objects."""
        return self.topic(topic, schema=_PassThroughSchema(), acks=False)

    async def poll_partitions(
        self, positions: Mapping[TP, int], timeout_seconds: float
    ) -> dict[TP, PartitionFetch]:
        """Fetch from each of `positions`, waiting at most `timeout_seconds` for a record.

        A partition whose leader has stopped responding is absent from the result.
        """
        poll = _poll_consumer(self._aiokafka_consumer, positions, timeout_seconds)
        return await self._run_in_consumer_thread(_limit_poll_duration(poll))

    async def deliver_fetch(self, tp: TP, fetch: PartitionFetch) -> None:
        """Pass `fetch` to the agent of its topic."""
        value: Any = fetch
        offset = fetch.start_offset
        message = Message(tp.topic, tp.partition, offset, 0, 0, None, None, value, None, 0, 0)
        await self.topics.on_message(message)

    async def fetch_committed_offset(self, tp: TopicPartition) -> int:
        return await self._run_in_consumer_thread(self._aiokafka_consumer.committed(tp)) or 0

    def get_partition_count(self, topic: str) -> int:
        """Return the count in the consumer's metadata, or 0 if that lacks `topic`."""
        return len(self._aiokafka_consumer.partitions_for_topic(topic) or ())

    @property
    def is_connected(self) -> bool:
        return self._aiokafka_consumer._coordinator.coordinator_id is not None

    @property
    def _aiokafka_consumer(self) -> AIOKafkaConsumer:
        return self.consumer._thread._ensure_consumer()  # type: ignore[attr-defined]

    def _run_in_consumer_thread[T](self, coroutine: Coroutine[Any, Any, T]) -> Awaitable[T]:
        loop = self.consumer._thread.thread_loop  # type: ignore[attr-defined]
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, loop))

    # The remaining methods override private methods of `faust.App`.

    def _new_transport(self) -> _GroupTransport:
        return _GroupTransport(self.conf.broker_consumer, self)

    def _create_directories(self) -> None:
        """Create none: Faust stores nothing on disk."""

    async def _producer_flush(self, logger: Any) -> None:
        """Do nothing: Faust's producer is never started."""

    async def _on_partitions_revoked(self, revoked: set[TP]) -> None:
        await self._revocation_callback()

    async def _on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        await self.topics.on_partitions_assigned(assigned)
        self.flow_control.resume()
        await self._assignment_callback(assigned, generation_id)


async def force_close_producer(producer: AIOKafkaProducer) -> None:
    """Fail the undelivered batches and close `producer`, leaving none of its tasks running.

    `stop` alone would wait indefinitely for a broker that is down.
    """
    sender_task = producer._sender.sender_task
    while sender_task and not sender_task.done():
        sender_task.cancel()
        await asyncio.sleep(0)
    producer._message_accumulator.fail_all(ProducerClosed())
    await producer.stop()
