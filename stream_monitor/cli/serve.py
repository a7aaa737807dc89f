"""`stream-monitor serve`: serves the live fleet page and its API."""

from contextlib import closing, suppress
from typing import Annotated

from stream_monitor.cli.connection import add_connection_options, declare_option, read_secret
from stream_monitor.cli.run import EngineTypes, load_bundles
from stream_monitor.kafka.connection import Connection


@add_connection_options
def serve(
    connection: Connection,
    engine_types: EngineTypes = None,
    host: Annotated[
        str, declare_option("HOST", "The address to listen on. Reading needs no login.")
    ] = "127.0.0.1",
    port: Annotated[int, declare_option("PORT", "The port to listen on.", min=0, max=65535)] = 8464,
    database: Annotated[
        str | None,
        declare_option(
            "DATABASE",
            "A SQLite file, or postgresql://USER@HOST/NAME. "
            "[default: a file in ~/.local/state/stream-monitor]",
            metavar="URL",
        ),
    ] = None,
    allow_writes: Annotated[
        bool,
        declare_option(
            "ALLOW_WRITES",
            "Let users acknowledge alerts, record maintenance and void. Beyond loopback this needs "
            "--user-header, or NAME:TOKEN entries in STREAM_MONITOR_WRITE_TOKENS[_FILE].",
        ),
    ] = False,
    user_header: Annotated[
        str | None,
        declare_option(
            "USER_HEADER", "The header in which your proxy names the user.", metavar="NAME"
        ),
    ] = None,
) -> None:
    """Store the output topics in a database, and serve the fleet page and its API until stopped.

    It shows every engine type. Those named by --engine-type also get their units and fuel penalty.
    """
    import asyncio
    import signal

    from stream_monitor.report.access import build_write_policy
    from stream_monitor.report.database.connection import get_default_path
    from stream_monitor.report.server import open_listener, serve_fleet
    from stream_monitor.report.service import FleetService
    from stream_monitor.streaming.logs import configure_logging

    configure_logging(quiet=True)
    policy = build_write_policy(allow_writes, host, read_secret("WRITE_TOKENS"), user_header)
    manifests = [bundle.manifest for bundle in load_bundles(engine_types)]
    prefix = connection.names.prefix
    location = database or str(get_default_path(connection.broker, prefix))
    listener = open_listener(host, port)
    service = FleetService(connection, location, manifests, policy, f"topics {prefix}.*")

    async def serve_until_stopped() -> None:
        async with serve_fleet(service, host, listener) as url:
            consumer_task = asyncio.create_task(service.consumer.run_until_cancelled())
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, consumer_task.cancel)
            print(f"The fleet page is at {url}")
            print(f"Its database is {service.database.location}", flush=True)
            await consumer_task

    with listener, closing(service.database), suppress(KeyboardInterrupt, asyncio.CancelledError):
        asyncio.run(serve_until_stopped())
