"""The parts of a running `serve`, and the operations that involve more than the database."""

import asyncio
import time
from collections.abc import Iterable
from datetime import UTC, datetime

import msgspec
from aiokafka.errors import KafkaError

from stream_monitor.bundle.manifest import Manifest
from stream_monitor.events import InvalidEventError, format_event_id, validate_event
from stream_monitor.kafka.connection import BrokerError, Connection
from stream_monitor.kafka.readings import UNMAPPED_HEADER, open_readings_producer
from stream_monitor.messages import Event
from stream_monitor.report.access import WritePolicy
from stream_monitor.report.consumer import OutputConsumer
from stream_monitor.report.database import FleetDatabase
from stream_monitor.report.database.connection import convert_to_database_time
from stream_monitor.report.freshness import MAX_SNAPSHOT_AGE_SECONDS, list_notices
from stream_monitor.report.payloads import FleetStatus, WriteRecord

SEND_TIMEOUT_SECONDS = 20  # less than the page waits for an answer


class FleetService:
    """`source` describes the data, for the page's header."""

    def __init__(
        self,
        connection: Connection,
        database_location: str,
        manifests: Iterable[Manifest],
        write_policy: WritePolicy,
        source: str,
    ) -> None:
        connection.build_consumer_settings()  # An unreadable TLS file is no reason to keep waiting.
        self._manifests = {manifest.engine_type: manifest for manifest in manifests}
        self._connection = connection
        self._source = source
        self.write_policy = write_policy
        prefix = connection.names.prefix
        self.database = FleetDatabase(database_location, prefix, self._manifests.values())
        self.consumer = OutputConsumer(self.database, connection, write_policy.access != "off")

    def build_status(self, user: str | None) -> FleetStatus:
        snapshot, names = self.consumer.watcher.snapshot, self._connection.names
        daemon = snapshot.daemon if snapshot and self._is_kafka_responding() else None
        return FleetStatus(
            source=self._source,
            generated_at=datetime.now(UTC),
            notices=list(list_notices(self.consumer, self._connection)),
            types=self.database.types,
            write_access=self.write_policy.access,
            user=user,
            last_assessed_at=self.database.get_last_published_time(names.assessments),
            backlog=daemon.backlog if daemon else None,
        )

    async def send_event(self, engine_type: str, event: Event) -> WriteRecord:
        """Publish `event` on its readings topic, and record it as pending.

        Raise `InvalidEventError` if it is refused, and `BrokerError` if Kafka does not confirm it.
        """
        event = await asyncio.to_thread(self._prepare_event, engine_type, event)
        if not self._is_kafka_responding():
            raise BrokerError("Kafka is not responding, so the event was not sent")
        topic = self._connection.names.get_readings_topic(engine_type)
        try:
            async with (
                asyncio.timeout(SEND_TIMEOUT_SECONDS),
                open_readings_producer(self._connection) as producer,
            ):
                value, key = msgspec.json.encode(event), event.engine_id.encode()
                sent = await producer.send_and_wait(topic, value, key, headers=[UNMAPPED_HEADER])
        except (KafkaError, TimeoutError) as error:
            raise BrokerError(f"Kafka did not confirm the event on {topic}: {error!r}") from None
        add_write = self.database.add_write
        return await asyncio.to_thread(add_write, engine_type, event, sent.partition, sent.offset)

    def _prepare_event(self, engine_type: str, event: Event) -> Event:
        """Validate `event`, and date it now if it has neither a cycle nor a time."""
        if event.event == "rebuild":
            raise InvalidEventError("a rebuild can discard data: use `stream-monitor rebuild`")
        if not (detail := self.database.get_detail(engine_type, event.engine_id)):
            raise InvalidEventError(
                f"the fleet has no engine {event.engine_id!r} of the type {engine_type!r}"
            )
        if manifest := self._manifests.get(engine_type):  # Otherwise the daemon's check suffices.
            event = validate_event(event, manifest)
        try:
            event_time = convert_to_database_time(event.time)
        except OverflowError:
            raise InvalidEventError(f"the time {event.time} is out of range") from None
        if event_time is None and event.cycle is None:
            event_time = datetime.now(UTC)
        event = msgspec.structs.replace(event, time=event_time)
        if format_event_id(engine_type, event) in (
            stored_event.target for stored_event in detail.events
        ):
            raise InvalidEventError(
                "this event was voided, and the daemon would ignore it as a repeat: "
                "give it another time or cycle"
            )
        return event

    def _is_kafka_responding(self) -> bool:
        snapshot = self.consumer.watcher.snapshot
        return snapshot is not None and time.time() - snapshot.unix_time <= MAX_SNAPSHOT_AGE_SECONDS
