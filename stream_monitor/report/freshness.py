"""Lists the reasons why the page may be stale, so that missing alerts are not read as health."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime

from stream_monitor.kafka.connection import Connection
from stream_monitor.report.cluster_watcher import DaemonState
from stream_monitor.report.consumer import OutputConsumer
from stream_monitor.report.payloads import Notice

MAX_SNAPSHOT_AGE_SECONDS = 12  # several polls of the watcher
MAX_STALL_SECONDS = 10  # a working daemon commits every second
MAX_QUIET_BACKLOG = 1000  # messages; a smaller backlog is cleared before the page next refreshes


def list_notices(consumer: OutputConsumer, connection: Connection) -> Iterator[Notice]:
    snapshot, error = consumer.watcher.snapshot, consumer.watcher.error
    if snapshot is None:
        yield Notice("warning", f"Waiting for Kafka: {error}" if error else "Connecting to Kafka.")
    elif time.time() - snapshot.unix_time > MAX_SNAPSHOT_AGE_SECONDS:
        since = datetime.fromtimestamp(snapshot.unix_time, UTC)
        yield Notice(
            "warning",
            f"Kafka has not responded since {since:%Y-%m-%d %H:%M} UTC. "
            "The page shows the data from that time.",
        )
    elif missing := [name for name in consumer.required_topics if name not in snapshot.topics]:
        yield Notice(
            "warning",
            f"Waiting for the daemon to create its topics, or for the right to read them: "
            f"{', '.join(missing)}.",
        )
    elif snapshot.daemon:
        yield from _list_daemon_notices(snapshot.daemon)
    elif not connection.embedded:
        yield Notice(
            "info",
            "The page cannot tell whether the daemon is running. "
            f"Grant Describe on the group {connection.names.group} and on the readings topics.",
        )
    if (consumer.lag or 0) > MAX_QUIET_BACKLOG:
        yield Notice("warning", f"Still reading the history: {consumer.lag:,} messages remain.")
    elif consumer.stale_seconds > MAX_STALL_SECONDS:
        yield Notice("warning", "Still updating the engines' figures from their new flights.")
    yield from list(consumer.notices.values())


def _list_daemon_notices(daemon: DaemonState) -> Iterator[Notice]:
    backlog = f"Messages that wait for it: {daemon.backlog:,}."
    if not daemon.is_running:
        yield Notice("warning", f"The daemon is not running, so nothing is assessed. {backlog}")
    elif daemon.stalled_seconds > MAX_STALL_SECONDS:
        yield Notice("warning", f"The daemon is not assessing new readings. {backlog}")
    elif daemon.backlog > MAX_QUIET_BACKLOG:
        yield Notice("warning", f"The daemon is behind. {backlog}")
