"""Consumes the daemon's output topics into the database, from the offsets that it stores."""

import asyncio
import logging
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import KafkaError
from sqlalchemy.exc import SQLAlchemyError

from stream_monitor.kafka.connection import Connection
from stream_monitor.messages import Alert, Assessment, Divergence, Event, Reject
from stream_monitor.report.cluster_watcher import ClusterWatcher, TopicInfo
from stream_monitor.report.database import FetchedRecords, FleetDatabase
from stream_monitor.report.database.connection import convert_to_database_time, describe_error
from stream_monitor.report.database.message_rows import OutputMessage
from stream_monitor.report.payloads import Notice

MAX_POLL_RECORDS = 5000  # in one transaction
POLL_TIMEOUT_MS = 500
RETRY_DELAY_SECONDS = 2
MAX_REFRESH_SECONDS = 0.5  # in one transaction, for which a write through the API may wait
# While records are waiting, summaries get this share of the time, since most are soon outdated.
CATCH_UP_REFRESH_SHARE = 0.1

log = logging.getLogger(__name__)


class OutputConsumer:
    """It joins no group and commits no offsets, so any number of instances can run."""

    def __init__(self, database: FleetDatabase, connection: Connection, read_rejects: bool) -> None:
        names = connection.names
        self.required_topics = (names.assessments, names.alerts, names.events)
        message_types = {
            names.assessments: Assessment,
            names.alerts: Alert,
            names.events: Event,
            names.divergence: Divergence,
            **({names.rejects: Reject} if read_rejects else {}),
        }
        self.watcher = ClusterWatcher(connection, message_types, database.types)
        self.lag: int | None = None  # records that are not yet stored; None before the first poll
        self.notices: dict[str, Notice] = {}  # by a key that identifies their cause
        self._decoders = {name: msgspec.json.Decoder(kind) for name, kind in message_types.items()}
        self._database = database
        self._connection = connection
        self._positions: dict[TopicPartition, int] = {}
        self._skipped_count = 0
        self._stale_since: float | None = time.monotonic()  # None if every summary is current

    @property
    def stale_seconds(self) -> float:
        """For how long some engine's summary has been behind its stored messages."""
        return time.monotonic() - self._stale_since if self._stale_since else 0.0

    async def run_until_cancelled(self) -> None:
        """Retry after every failure of Kafka or the database, with a notice meanwhile."""
        with self.watcher.run_in_background():
            while True:
                try:
                    if topics := self._get_existing_topics():
                        await self._consume_topics(topics)
                    else:
                        await self._refresh_engines(MAX_REFRESH_SECONDS)
                        await asyncio.sleep(POLL_TIMEOUT_MS / 1000)
                except (KafkaError, TimeoutError, OSError, SQLAlchemyError) as error:
                    is_database_error = isinstance(error, SQLAlchemyError)
                    action = "use the database" if is_database_error else "read the output topics"
                    cause = describe_error(error) if isinstance(error, SQLAlchemyError) else error
                    log.error("cannot %s; retrying", action, extra={"cause": str(cause)})
                    self.notices["error"] = Notice("warning", f"Cannot {action}: {cause}")
                    await asyncio.sleep(RETRY_DELAY_SECONDS)

    async def wait_until_caught_up(self) -> None:
        """Return when all that was published before this call is stored and summarized."""
        async with AIOKafkaConsumer(**self._connection.build_consumer_settings()) as consumer:
            end_offsets = await consumer.end_offsets(list(self._positions))
        while self._stale_since or any(
            self._positions[partition] < offset for partition, offset in end_offsets.items()
        ):
            await asyncio.sleep(0.05)

    def _get_existing_topics(self) -> dict[str, TopicInfo]:
        """Consuming a missing topic could make the broker create it with the wrong settings."""
        topics = self.watcher.snapshot.topics if self.watcher.snapshot else {}
        return {name: topics[name] for name in self._decoders if name in topics}

    async def _consume_topics(self, topics: dict[str, TopicInfo]) -> None:
        """Return when a topic is created, deleted or given more partitions."""
        partitions = [
            TopicPartition(name, index)
            for name, info in topics.items()
            for index in range(info.partition_count)
        ]
        async with AIOKafkaConsumer(**self._connection.build_consumer_settings()) as consumer:
            consumer.assign(partitions)
            await self._seek_stored_offsets(consumer, partitions, topics)
            while topics == self._get_existing_topics():
                timeout_ms = 0 if self._stale_since and not self.lag else POLL_TIMEOUT_MS
                fetched = await consumer.getmany(
                    timeout_ms=timeout_ms, max_records=MAX_POLL_RECORDS
                )
                start_time = time.monotonic()
                if fetched:
                    self._stale_since = self._stale_since or start_time
                    await asyncio.to_thread(self._store_records, list(fetched.values()), topics)
                self._positions = {
                    topic_partition: await consumer.position(topic_partition)
                    for topic_partition in partitions
                }
                self.lag = sum(
                    max((consumer.last_stable_offset(partition) or 0) - position, 0)
                    for partition, position in self._positions.items()
                )
                refresh_seconds = MAX_REFRESH_SECONDS
                if fetched and self.lag > MAX_POLL_RECORDS:
                    refresh_seconds = CATCH_UP_REFRESH_SHARE * (time.monotonic() - start_time)
                await self._refresh_engines(refresh_seconds)

    async def _refresh_engines(self, max_seconds: float) -> None:
        is_done = await asyncio.to_thread(self._database.refresh_engines, max_seconds)
        self._stale_since = None if is_done else self._stale_since or time.monotonic()
        self.notices.pop("error", None)

    async def _seek_stored_offsets(
        self,
        consumer: AIOKafkaConsumer,
        partitions: list[TopicPartition],
        topics: dict[str, TopicInfo],
    ) -> None:
        """Resume each partition, unless its topic is not the one whose offsets are stored."""
        stored_offsets = await asyncio.to_thread(self._database.read_offsets)
        earliest = await consumer.beginning_offsets(partitions)
        latest = await consumer.end_offsets(partitions)
        stored = {
            topic_partition: stored_offsets[topic_partition]
            for topic_partition in partitions
            if topic_partition in stored_offsets
        }
        recreated_topics = {
            partition.topic
            for partition, (topic_id, offset) in stored.items()
            if topic_id != topics[partition.topic].topic_id or offset > latest[partition]
        }
        for topic in recreated_topics:
            await asyncio.to_thread(self._database.delete_offsets, topic)
            self.notices["recreated"] = Notice(
                "warning",
                "The output topics were created again, and the page also shows the data of the "
                "earlier ones. Delete the database to show only the new data.",
            )
        for partition in partitions:
            offset = earliest[partition]
            if partition in stored and partition.topic not in recreated_topics:
                # The offset after a transaction's last record holds only its commit marker.
                has_gap = offset > stored[partition].next_offset + 1
                if has_gap and partition.topic in self.required_topics:
                    self.notices["expired"] = Notice(
                        "warning",
                        f"Kafka deleted messages of {partition.topic} before they were stored, "
                        "so the page lacks them.",
                    )
                offset = max(offset, stored[partition].next_offset)
            consumer.seek(partition, offset)

    def _store_records(
        self, partition_records: list[list[ConsumerRecord]], topics: dict[str, TopicInfo]
    ) -> None:
        fetches = []
        for records in partition_records:
            last = records[-1]
            outputs, topic_id = self._decode_records(records), topics[last.topic].topic_id
            position = last.offset + 1, last.timestamp / 1000
            fetches.append(FetchedRecords(last.topic, last.partition, topic_id, outputs, *position))
        self._database.store_records(fetches)

    def _decode_records(
        self, records: Sequence[ConsumerRecord]
    ) -> list[tuple[int, OutputMessage[Any]]]:
        """Decode one partition's `records`, and count those that are not the daemon's."""
        outputs, decode = [], self._decoders[records[0].topic].decode
        for record in records:
            try:
                message = decode(record.value or b"")
                if isinstance(message, Event):
                    engine_type = dict(record.headers)["engine_type"].decode()
                else:
                    engine_type = message.engine_type
                convert_to_database_time(
                    getattr(message, "time", None)
                )  # It overflows in the year 1.
                published_at = datetime.fromtimestamp(record.timestamp / 1000, UTC)
            except ValueError, RecursionError, KeyError, OverflowError:
                self._skipped_count += 1
                self.notices["undecodable"] = Notice(
                    "info",
                    f"Skipped messages that are not the daemon's: {self._skipped_count:,}, "
                    f"the latest in {record.topic}.",
                )
            else:
                output = OutputMessage(engine_type, message, record.value, published_at)
                outputs.append((record.offset, output))
        return outputs
