"""The demo's two modes on the embedded broker: a finite replay, and a live fleet page."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, closing
from datetime import UTC, datetime
from itertools import batched, groupby
from pathlib import Path

from stream_monitor.bundle.loader import Bundle
from stream_monitor.demo.arrivals import list_arrivals
from stream_monitor.demo.broker import start_embedded_broker
from stream_monitor.demo.feed import feed_fleets
from stream_monitor.demo.fleet import DemoFleet
from stream_monitor.demo.results import (
    EngineResult,
    count_divergences,
    count_paired_assessments,
    is_event_stored,
    read_engine_results,
)
from stream_monitor.kafka.connection import Connection
from stream_monitor.kafka.readings import (
    InputMessage,
    open_readings_producer,
    produce_message_groups,
)
from stream_monitor.messages import MAX_ENGINES, Event
from stream_monitor.report.access import WritePolicy
from stream_monitor.report.document import write_document
from stream_monitor.report.payloads import FleetStatus
from stream_monitor.report.service import FleetService
from stream_monitor.streaming.metrics import WorkerMetrics
from stream_monitor.streaming.partition_task import EngineTypeContext
from stream_monitor.streaming.worker import Worker

MAX_MESSAGES_IN_FLIGHT = 2000  # the embedded broker would truncate a longer backlog
TIMEOUT_SECONDS = 120
HOST = "127.0.0.1"


async def _wait_until(condition: Callable[[], bool]) -> None:
    async with asyncio.timeout(TIMEOUT_SECONDS):
        while not condition():
            await asyncio.sleep(0.02)


@asynccontextmanager
async def _start_demo_services(
    bundles: Sequence[Bundle],
) -> AsyncIterator[tuple[Connection, FleetService]]:
    """Start an embedded broker and a worker, whose outputs fill a temporary database."""
    metrics = WorkerMetrics()
    contexts = [EngineTypeContext(each, {}, metrics.add_engine_type(each)) for each in bundles]
    manifests, source = [bundle.manifest for bundle in bundles], "a simulated fleet, flying now"
    with start_embedded_broker() as connection, tempfile.TemporaryDirectory() as directory:
        location = str(Path(directory, "fleet.sqlite"))
        service = FleetService(connection, location, manifests, WritePolicy("open"), source)
        with closing(service.database):
            async with asyncio.TaskGroup() as group:
                worker = Worker(connection, contexts, MAX_ENGINES)
                tasks = [
                    group.create_task(worker.run_until_cancelled()),
                    group.create_task(service.consumer.run_until_cancelled()),
                ]
                await _wait_until(lambda: not worker.list_readiness_problems())
                yield connection, service
                for task in tasks:
                    task.cancel()


async def replay_fleets(
    bundles: Sequence[Bundle],
    fleets: Mapping[str, DemoFleet],
    report_path: Path,
    on_progress: Callable[[int], None],
) -> dict[str, EngineResult]:
    """Process `fleets`, write their page to `report_path`, and return the results by engine id.

    `fleets` is by engine type. `on_progress` receives the number of messages processed since its
    previous call.
    """
    async with (
        _start_demo_services(bundles) as (connection, service),
        open_readings_producer(connection) as producer,
    ):
        database = service.database

        async def process_group(engine_type: str, group: Sequence[InputMessage]) -> None:
            events = [message for message in group if isinstance(message, Event)]
            expected_count = database.count_assessments() + len(group) - len(events)
            topic = connection.names.get_readings_topic(engine_type)
            await produce_message_groups(producer, topic, [group])
            await _wait_until(
                lambda: (
                    database.count_assessments() >= expected_count
                    and all(is_event_stored(database, engine_type, event) for event in events)
                )
            )
            on_progress(len(group))

        async def wait_for_database() -> None:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                await service.consumer.wait_until_caught_up()

        for engine_type, fleet in fleets.items():
            # A late event is a group of its own, sent once the readings before it are assessed.
            for _, arrivals in groupby(list_arrivals(fleet), key=lambda arrival: arrival.is_late):
                messages = (message for arrival in arrivals for message in arrival.messages)
                for group in batched(messages, MAX_MESSAGES_IN_FLIGHT, strict=False):
                    await process_group(engine_type, group)
        await wait_for_database()
        paired_count = count_paired_assessments(read_engine_results(database))
        await _wait_until(lambda: count_divergences(database) >= paired_count)
        await wait_for_database()
        status = FleetStatus("a simulated fleet", datetime.now(UTC), [], database.types, "off")
        write_document(report_path, status, database)
        return read_engine_results(database)


async def serve_live_fleets(
    bundles: Sequence[Bundle], seed: int, port: int, on_ready: Callable[[str], None]
) -> None:
    """Feed the demo fleets and serve their page, until cancelled. `on_ready` receives its URL."""
    from stream_monitor.report.server import open_listener, serve_fleet

    with open_listener(HOST, port) as listener:
        async with (
            _start_demo_services(bundles) as (connection, service),
            serve_fleet(service, HOST, listener) as url,
        ):
            on_ready(url)
            await feed_fleets(connection, bundles, seed)
