"""The daemon process: it runs one worker, serves its HTTP endpoints, and handles signals."""

import asyncio
import gc
import logging
import os
import signal
import threading
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from aiohttp import web
from aiokafka.errors import KafkaError

from stream_monitor.bundle.loader import Bundle
from stream_monitor.errors import UserError
from stream_monitor.kafka.connection import Connection
from stream_monitor.pipeline import compile_kernels
from stream_monitor.pipeline.limits import Limits
from stream_monitor.serialization.json_decoder import RecordMapper
from stream_monitor.streaming.metrics import CONTENT_TYPE, WorkerMetrics
from stream_monitor.streaming.partition_task import EngineTypeContext
from stream_monitor.streaming.worker import Worker

if TYPE_CHECKING:
    from stream_monitor.serialization.schema_registry import SchemaRegistry

EXIT_TIMEOUT_SECONDS = 5

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DaemonSettings:
    connection: Connection
    bundles: Sequence[Bundle]
    limits: Limits
    max_engines: int
    max_exported_engines: int  # engines with their own metric series
    session_timeout_seconds: int
    host: str
    ports: Sequence[int]  # the first free one is used
    mappers: Mapping[str, RecordMapper] = field(default_factory=dict)  # by engine type
    registry: SchemaRegistry | None = None
    raw_values: bool = False


async def run_daemon(settings: DaemonSettings) -> None:
    """Run a worker until SIGTERM or SIGINT."""
    metrics = WorkerMetrics(engine_limit=settings.max_exported_engines)
    type_contexts = [
        EngineTypeContext(
            bundle,
            settings.limits,
            metrics.add_engine_type(bundle),
            settings.mappers.get(bundle.engine_type),
            settings.registry,
            settings.raw_values,
        )
        for bundle in settings.bundles
    ]
    worker = Worker(
        settings.connection, type_contexts, settings.max_engines, settings.session_timeout_seconds
    )
    loop = asyncio.get_running_loop()
    loop.set_exception_handler(_handle_loop_error)
    async with _serve_endpoints(settings, worker, metrics):
        worker_task = asyncio.create_task(_run_worker(worker, settings.bundles))

        def cancel_worker() -> None:
            if not worker_task.cancelling():
                worker_task.cancel()

        for signal_number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(signal_number, cancel_worker)
        worker_task.add_done_callback(_schedule_forced_exit)
        with suppress(asyncio.CancelledError):
            await worker_task
    log.info("stopped")


async def _run_worker(worker: Worker, bundles: Sequence[Bundle]) -> None:
    for bundle in bundles:
        await asyncio.to_thread(compile_kernels, bundle)
        log.info("loaded", extra={"engine_type": bundle.engine_type, "model": bundle.version})
    # A batch allocates many objects but no reference cycles. Exclude the start-up objects from
    # garbage collection, and collect rarely.
    gc.freeze()
    gc.set_threshold(100_000)
    await worker.run_until_cancelled()


@asynccontextmanager
async def _serve_endpoints(
    settings: DaemonSettings, worker: Worker, metrics: WorkerMetrics
) -> AsyncIterator[None]:
    async def get_liveness(_: web.Request) -> web.Response:
        return _build_probe_response(worker.list_liveness_problems())

    async def get_readiness(_: web.Request) -> web.Response:
        return _build_probe_response(worker.list_readiness_problems())

    async def get_metrics(_: web.Request) -> web.Response:
        body = await metrics.render_metrics()
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE})

    application = web.Application()
    application.router.add_get("/healthz", get_liveness)
    application.router.add_get("/readyz", get_readiness)
    application.router.add_get("/metrics", get_metrics)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        for port in settings.ports:
            try:
                await web.TCPSite(runner, settings.host, port).start()
                break
            except OSError as error:
                cause = error.strerror
        else:
            raise UserError(
                f"cannot listen on {settings.host}:{port}: {cause}. "
                "Each worker on a host needs a --port of its own."
            )
        log.info("listening", extra={"host": settings.host, "port": runner.addresses[-1][1]})
        yield
    finally:
        await runner.cleanup()


def _build_probe_response(problems: list[str]) -> web.Response:
    return web.Response(text="\n".join(problems or ["ok"]) + "\n", status=503 if problems else 200)


def _handle_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Ignore the futures of a failed transaction: its `PartitionTask` has logged the cause."""
    if not isinstance(context.get("exception"), KafkaError):
        loop.default_exception_handler(context)


def _schedule_forced_exit(worker_task: asyncio.Task[None]) -> None:
    """Exit after a timeout, with the status 0 if a signal stopped the worker.

    A thread that compiles a kernel cannot be cancelled, and Faust's consumer thread never ends
    while Kafka is unreachable.
    """
    timer = threading.Timer(EXIT_TIMEOUT_SECONDS, os._exit, [int(not worker_task.cancelled())])
    timer.daemon = True
    timer.start()
