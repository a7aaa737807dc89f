"""Serves the page, the API and the planning metrics over HTTP."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import uvicorn
from litestar import Litestar, MediaType, Response, get
from litestar.datastructures import State
from litestar.di import Provide
from litestar.exceptions import PermissionDeniedException
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from sqlalchemy.exc import SQLAlchemyError

from stream_monitor.errors import UserError
from stream_monitor.messages import MAX_MESSAGE_BYTES
from stream_monitor.report.access import has_loopback_host, is_loopback
from stream_monitor.report.api import FleetController
from stream_monitor.report.database.connection import describe_error
from stream_monitor.report.document import render_document
from stream_monitor.report.metrics import PlanningCollector
from stream_monitor.report.service import FleetService

SHUTDOWN_TIMEOUT_SECONDS = 5

log = logging.getLogger(__name__)


def create_application(service: FleetService, host: str) -> Litestar:
    html, collector = b"".join(render_document()), PlanningCollector(service.database)

    @get("/", media_type=MediaType.HTML, include_in_schema=False)
    async def get_page() -> bytes:
        return html

    @get("/healthz", include_in_schema=False)
    async def get_health() -> str:
        return "ok\n"

    @get("/metrics", include_in_schema=False, sync_to_thread=True)
    def get_metrics() -> Response[bytes]:
        content_type = CONTENT_TYPE_PLAIN_0_0_4.removesuffix("; charset=utf-8")  # Litestar adds it
        return Response(generate_latest(collector), media_type=content_type)

    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    if service.write_policy.access != "off":  # Forbid framing, to prevent clickjacking.
        headers["Content-Security-Policy"] = "frame-ancestors 'self'"
    return Litestar(
        [get_page, get_health, get_metrics, FleetController],
        state=State({"service": service}),
        dependencies={"service": Provide(lambda: service, sync_to_thread=False)},
        guards=[_require_loopback_host] if is_loopback(host) else [],
        exception_handlers={SQLAlchemyError: _report_database_error},
        after_exception=[_log_unexpected_error],
        response_headers=headers,
        request_max_body_size=MAX_MESSAGE_BYTES,
        logging_config=None,
        # Litestar's HTML renderers load their scripts from the internet, so none is enabled.
        openapi_config=OpenAPIConfig(
            title="stream-monitor",
            version="1",
            path="/api/v1",
            use_handler_docstrings=True,
            render_plugins=[JsonRenderPlugin()],
        ),
    )


def _require_loopback_host(request: Any, _: object) -> None:
    if not has_loopback_host(request.headers):
        raise PermissionDeniedException("This page listens on loopback: open it as localhost.")


def _report_database_error(_: object, error: SQLAlchemyError) -> Response[dict[str, Any]]:
    detail = f"cannot use the database: {describe_error(error)}"
    return Response({"status_code": 503, "detail": detail}, status_code=503)


async def _log_unexpected_error(error: Exception, scope: Any) -> None:
    if getattr(error, "status_code", 500) == 500 and not isinstance(error, SQLAlchemyError):
        log.error("a request failed", extra={"path": scope["path"]}, exc_info=error)


class EmbeddedServer(uvicorn.Server):
    """Leaves the signals to the command that runs it."""

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


def open_listener(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise UserError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    # Connections inherit it. Nagle's algorithm would delay each answer's body by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@asynccontextmanager
async def serve_fleet(
    service: FleetService, host: str, listener: socket.socket
) -> AsyncIterator[str]:
    """Serve on `listener`, which is bound to `host`, and yield the page's URL."""
    config = uvicorn.Config(
        create_application(service, host),
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
    )
    server = EmbeddedServer(config)
    url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"
    task = asyncio.create_task(server.serve([listener]))
    try:
        yield url
    finally:
        server.should_exit = True
        await task
