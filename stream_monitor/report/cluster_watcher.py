"""Polls Kafka for the output topics' partitions, and for the daemon's presence and backlog."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from kafka import KafkaAdminClient, TopicPartition
from kafka.admin import OffsetSpec
from kafka.errors import GroupAuthorizationFailedError

from stream_monitor.errors import UserError
from stream_monitor.kafka.admin import open_admin_client
from stream_monitor.kafka.connection import Connection

POLL_INTERVAL_SECONDS = 2

log = logging.getLogger(__name__)


class TopicInfo(NamedTuple):
    topic_id: str  # differs once a topic is deleted and created again
    partition_count: int


class DaemonState(NamedTuple):
    is_running: bool  # whether its consumer group has a member
    backlog: int  # messages on the readings topics that it has not committed
    stalled_seconds: float  # the longest that a partition with a backlog has made no progress


class ClusterSnapshot(NamedTuple):
    unix_time: float
    topics: dict[str, TopicInfo]  # those that exist, and that this user may describe
    daemon: DaemonState | None  # None if this user may not describe its group


class ClusterWatcher:
    """Updates `snapshot` and `error` from a thread, whose blocking calls then delay no request."""

    def __init__(
        self, connection: Connection, topics: Iterable[str], engine_types: Iterable[str]
    ) -> None:
        self.snapshot: ClusterSnapshot | None = None
        self.error: str | None = None  # why the last attempt failed
        self._connection = connection
        self._topics = {*topics, *map(connection.names.get_readings_topic, engine_types)}
        # For each partition with a backlog: the daemon's offset, and since when it has been there.
        self._waiting: dict[TopicPartition, tuple[int, float]] = {}

    @contextmanager
    def run_in_background(self) -> Iterator[None]:
        stop = threading.Event()
        threading.Thread(target=self._poll_until_stopped, args=[stop], daemon=True).start()
        try:
            yield
        finally:
            stop.set()

    def _poll_until_stopped(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                with open_admin_client(self._connection) as admin:
                    while not stop.is_set():
                        self.snapshot, self.error = self._fetch_snapshot(admin), None
                        stop.wait(POLL_INTERVAL_SECONDS)
            except Exception as error:  # The thread must outlive every failure.
                self.error = str(error) if isinstance(error, UserError) else repr(error)
                if not stop.is_set():
                    log.error("cannot query Kafka; retrying", extra={"cause": self.error})
                stop.wait(POLL_INTERVAL_SECONDS)

    def _fetch_snapshot(self, admin: KafkaAdminClient) -> ClusterSnapshot:
        committed = None if self._connection.embedded else self._fetch_committed_offsets(admin)
        names = self._topics | {partition.topic for partition in committed or ()}
        topics = {
            description["name"]: TopicInfo(
                str(description.get("topic_id")), len(description["partitions"])
            )
            for description in admin.describe_topics(sorted(names))
            if description["partitions"]
        }
        daemon = None if committed is None else self._fetch_daemon_state(admin, topics, committed)
        return ClusterSnapshot(time.time(), topics, daemon)

    def _fetch_committed_offsets(self, admin: KafkaAdminClient) -> dict[TopicPartition, int] | None:
        group = self._connection.names.group
        try:
            offsets = admin.list_group_offsets(group)[group]
        except GroupAuthorizationFailedError:
            return None
        return {partition: committed.offset for partition, committed in offsets.items()}

    def _fetch_daemon_state(
        self,
        admin: KafkaAdminClient,
        topics: dict[str, TopicInfo],
        committed: dict[TopicPartition, int],
    ) -> DaemonState:
        names = self._connection.names
        partitions = [
            TopicPartition(topic, index)
            for topic, info in topics.items()
            if topic.startswith(names.get_readings_topic(""))
            for index in range(info.partition_count)
        ]
        earliest = admin.list_partition_offsets(dict.fromkeys(partitions, OffsetSpec.EARLIEST))
        latest = admin.list_partition_offsets(dict.fromkeys(partitions, OffsetSpec.LATEST))
        now, backlog, waiting = time.monotonic(), 0, {}
        for partition in partitions:
            offset = max(committed.get(partition, 0), earliest[partition].offset)
            if latest[partition].offset > offset:
                backlog += latest[partition].offset - offset
                previous_offset, since = self._waiting.get(partition, (None, now))
                waiting[partition] = offset, since if offset == previous_offset else now
        self._waiting = waiting
        stalled_seconds = now - min((since for _, since in waiting.values()), default=now)
        members = admin.describe_groups([names.group])[names.group]["members"]
        return DaemonState(bool(members), backlog, stalled_seconds)
