"""Wait for the daemon's answer to messages that were sent to a readings topic."""

import time
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

import msgspec
from kafka import KafkaConsumer, TopicPartition
from kafka.errors import KafkaError

from stream_monitor.errors import UserError
from stream_monitor.kafka.connection import Connection
from stream_monitor.kafka.producer import get_partition_for_key
from stream_monitor.messages import Event, Reject

POLL_MILLISECONDS = 100
REQUEST_TIMEOUT_MILLISECONDS = 5_000


class AnswerUnavailableError(UserError):
    """The answer cannot be read, so it is unknown whether the daemon accepted the messages."""


@dataclass
class AnswerReader:
    """Reads what the daemon publishes after this reader was opened."""

    connection: Connection
    topic: str  # the readings topic
    consumer: KafkaConsumer
    start_offsets: dict[TopicPartition, int] = field(default_factory=dict)  # of `topic`
    end_offsets: dict[TopicPartition, int] = field(default_factory=dict)
    engine_ids: Collection[str] = ()
    rejects: list[Reject] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    error: str | None = None  # why no answer can be read

    def mark_sent(self, engine_ids: Collection[str]) -> None:
        """Call it once the messages of `engine_ids` are sent."""
        with self._convert_errors():
            numbers = {get_partition_for_key(id_, len(self.start_offsets)) for id_ in engine_ids}
            partitions = [TopicPartition(self.topic, number) for number in numbers]
            self.engine_ids, self.end_offsets = engine_ids, self._fetch_end_offsets(partitions)

    def poll_answers(self) -> None:
        """Add to `rejects` those of the sent messages, and to `events` those of their engines."""
        with self._convert_errors():
            for partition, records in self.consumer.poll(POLL_MILLISECONDS).items():
                values = [
                    r.value
                    for r in records
                    if (r.key or b"").decode(errors="replace") in self.engine_ids
                ]
                if partition.topic == self.connection.names.events:
                    self.events += [msgspec.json.decode(value, type=Event) for value in values]
                else:
                    rejects = (msgspec.json.decode(value, type=Reject) for value in values)
                    self.rejects += filter(self._is_for_sent_message, rejects)

    def count_unprocessed(self) -> int:
        """The number of records up to the last sent one that the daemon has not committed."""
        with self._convert_errors():
            return sum(
                max(
                    end
                    - (
                        self.consumer.committed(partition, timeout_ms=REQUEST_TIMEOUT_MILLISECONDS)
                        or 0
                    ),
                    0,
                )
                for partition, end in self.end_offsets.items()
            )

    def wait_until_processed(self, stall_timeout_seconds: float) -> None:
        """Read every answer. Raises if the daemon makes no progress for the timeout."""
        previous, deadline = None, 0.0
        while remaining := self.count_unprocessed():
            if remaining != previous:
                previous, deadline = remaining, time.monotonic() + stall_timeout_seconds
            elif time.monotonic() > deadline:
                raise AnswerUnavailableError(
                    f"the daemon has read nothing for {stall_timeout_seconds:g} s: is it running?"
                )
            self.poll_answers()
        with self._convert_errors():
            ends = self._fetch_end_offsets(list(self.consumer.assignment()))
            while any(self.consumer.position(partition) < end for partition, end in ends.items()):
                self.poll_answers()

    def seek_to_ends(self) -> None:
        try:
            with self._convert_errors():
                names = self.connection.names
                outputs = [
                    *self._list_partitions(names.rejects),
                    *self._list_partitions(names.events),
                ]
                self.consumer.assign(outputs)
                for partition, offset in self._fetch_end_offsets(outputs).items():
                    self.consumer.seek(partition, offset)
                self.start_offsets = self._fetch_end_offsets(self._list_partitions(self.topic))
        except AnswerUnavailableError as error:
            self.error = str(error)

    def _is_for_sent_message(self, reject: Reject) -> bool:
        partition = TopicPartition(reject.source.get("topic"), reject.source.get("partition"))
        offsets = range(self.start_offsets.get(partition, 0), self.end_offsets.get(partition, 0))
        return reject.source.get("offset") in offsets

    def _list_partitions(self, topic: str) -> list[TopicPartition]:
        if not (numbers := self.consumer.partitions_for_topic(topic)):
            raise AnswerUnavailableError(
                f"this user may not read {topic}, or no daemon has created it yet"
            )
        return [TopicPartition(topic, number) for number in numbers]

    def _fetch_end_offsets(self, partitions: list[TopicPartition]) -> dict[TopicPartition, int]:
        return self.consumer.end_offsets(partitions, timeout_ms=REQUEST_TIMEOUT_MILLISECONDS)

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        if self.error:
            raise AnswerUnavailableError(self.error)
        try:
            yield
        except KafkaError as error:
            raise AnswerUnavailableError(
                f"this user may not read it, or Kafka failed: {error}"
            ) from None


@contextmanager
def open_answer_reader(connection: Connection, topic: str) -> Iterator[AnswerReader]:
    """Open it before sending. If the answers cannot be read, only its later calls raise."""
    consumer = KafkaConsumer(
        **connection.build_sync_client_settings(),
        group_id=connection.names.group,  # only to read its offsets: this consumer never joins
        enable_auto_commit=False,
        allow_auto_create_topics=False,
        isolation_level="read_committed",
    )
    with closing(consumer):
        reader = AnswerReader(connection, topic, consumer)
        reader.seek_to_ends()
        yield reader
