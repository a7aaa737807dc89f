"""`stream-monitor run`: the daemon."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_monitor.cli.connection import add_connection_options, declare_option
from stream_monitor.cli.feed import (
    FeedMappings,
    RegistryAuthority,
    RegistryUrl,
    RegistryUsername,
    create_registry,
    load_mappers,
)
from stream_monitor.errors import UserError
from stream_monitor.kafka.connection import DEFAULT_PARTITIONS, Connection
from stream_monitor.messages import MAX_ENGINES

if TYPE_CHECKING:
    from stream_monitor.bundle.loader import Bundle

DEFAULT_PORTS = range(9464, 9480)

log = logging.getLogger(__name__)

EngineTypes = Annotated[
    list[str] | None,
    typer.Option(
        "--engine-type",
        envvar="STREAM_MONITOR_ENGINE_TYPE",
        metavar="TYPE",
        help="A shipped type, a bundle's directory or a trend type's file; may be repeated. "
        "[default: every shipped type]",
    ),
]
LimitsFile = Annotated[
    Path | None, declare_option("LIMITS", "A TOML file of alert limits.", metavar="FILE")
]


def load_bundles(engine_types: list[str] | None) -> list[Bundle]:
    from stream_monitor.bundle.loader import list_shipped_types, load_bundle

    bundles = [load_bundle(name) for name in dict.fromkeys(engine_types or list_shipped_types())]
    names = [bundle.engine_type for bundle in bundles]
    if duplicate := next((name for name in names if names.count(name) > 1), None):
        raise UserError(f"--engine-type names two bundles of the type {duplicate}; give one")
    return bundles


@add_connection_options
def start_daemon(
    connection: Connection,
    engine_types: EngineTypes = None,
    limits: LimitsFile = None,
    mappings: FeedMappings = None,
    schema_registry: RegistryUrl = None,
    schema_registry_ca: RegistryAuthority = None,
    schema_registry_username: RegistryUsername = None,
    host: Annotated[
        str, declare_option("HOST", "Where /metrics, /healthz and /readyz listen.")
    ] = "127.0.0.1",
    port: Annotated[
        int | None,
        declare_option(
            "PORT", "Their port. [default: 9464, or the next that is free]", min=0, max=65535
        ),
    ] = None,
    partitions: Annotated[
        int, declare_option("PARTITIONS", "For topics that have to be created.", min=1)
    ] = DEFAULT_PARTITIONS,
    max_engines: Annotated[
        int, declare_option("MAX_ENGINES", "Readings of engines beyond these are rejected.", min=1)
    ] = MAX_ENGINES,
    metrics_engines: Annotated[
        int | None,
        declare_option("METRICS_ENGINES", "The most engines with metrics. [default: 20000]", min=0),
    ] = None,
    raw_values: Annotated[
        bool, declare_option("RAW_VALUES", "Give each assessment the `values` of its reading.")
    ] = False,
) -> None:
    """Assess the readings that arrive in Kafka, until stopped."""
    import asyncio

    from stream_monitor.kafka.coordinator import find_session_timeout
    from stream_monitor.pipeline.limits import load_limits
    from stream_monitor.streaming.daemon import DaemonSettings, run_daemon
    from stream_monitor.streaming.logs import configure_logging
    from stream_monitor.streaming.metrics import ENGINE_LIMIT

    configure_logging()
    bundles, type_limits = load_bundles(engine_types), load_limits(limits)
    mappers = load_mappers(mappings or (), bundles)
    registry = create_registry(schema_registry, schema_registry_ca, schema_registry_username)
    _prepare_cluster(connection, [bundle.engine_type for bundle in bundles], partitions)
    settings = DaemonSettings(
        connection=connection,
        bundles=bundles,
        limits=type_limits,
        mappers=mappers,
        registry=registry,
        max_engines=max_engines,
        max_exported_engines=ENGINE_LIMIT if metrics_engines is None else metrics_engines,
        session_timeout_seconds=asyncio.run(find_session_timeout(connection)),
        raw_values=raw_values,
        host=host,
        ports=DEFAULT_PORTS if port is None else [port],
    )
    try:
        asyncio.run(run_daemon(settings))
    finally:
        if registry:
            registry.close()


def _prepare_cluster(connection: Connection, engine_types: list[str], partitions: int) -> None:
    """Create the missing topics, and run the checks of `stream-monitor check`."""
    from stream_monitor.kafka.admin import open_admin_client
    from stream_monitor.kafka.preflight import PreflightWarning, generate_cluster_checks
    from stream_monitor.kafka.topics import ensure_topics

    ensure_topics(connection, engine_types, partitions)
    with open_admin_client(connection) as admin:
        for check in generate_cluster_checks(admin, connection, engine_types):
            try:
                check.verify()
            except PreflightWarning as warning:
                log.error("a check failed", extra={"subject": check.subject, "cause": str(warning)})
