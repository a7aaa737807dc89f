"""`stream-monitor check`: test whether `run` would work with the same settings."""

from collections.abc import Iterator
from contextlib import contextmanager

import typer

from stream_monitor.cli.connection import add_connection_options
from stream_monitor.cli.run import EngineTypes, LimitsFile
from stream_monitor.errors import UserError
from stream_monitor.kafka.connection import Connection


@add_connection_options
def check_settings(
    connection: Connection, engine_types: EngineTypes = None, limits: LimitsFile = None
) -> None:
    """Check the bundles, broker, credentials and topics, without creating the daemon's topics."""
    from stream_monitor.bundle.loader import list_shipped_types, load_bundle
    from stream_monitor.kafka.admin import open_admin_client
    from stream_monitor.kafka.preflight import generate_cluster_checks
    from stream_monitor.pipeline.limits import load_limits

    failed_subjects = []

    @contextmanager
    def report_failure(subject: str) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            failed_subjects.append(subject)
            typer.echo(f"FAIL  {subject}: {error}")

    type_names = []
    for name in engine_types or list_shipped_types():
        with report_failure(f"bundle {name}"):
            bundle = load_bundle(name)
            type_names.append(bundle.engine_type)
            typer.echo(f"ok    bundle {name}: {bundle.version}")
    if limits:
        with report_failure("limits"):
            load_limits(limits)
            typer.echo(f"ok    limits: {limits}")
    with report_failure("broker"), open_admin_client(connection) as admin:
        user = f" as {connection.sasl.username}" if connection.sasl else ""
        typer.echo(f"ok    broker: connected to {connection.broker}{user}")
        for subject, verify in generate_cluster_checks(admin, connection, type_names):
            with report_failure(subject):
                typer.echo(f"ok    {subject}: {verify()}")
    if failed_subjects:
        raise UserError(f"these checks failed: {', '.join(failed_subjects)}")
