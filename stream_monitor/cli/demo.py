"""`stream-monitor demo`: run simulated fleets through the daemon, with no setup."""

from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stream_monitor.cli.connection import add_connection_options
from stream_monitor.cli.run import EngineTypes, load_bundles
from stream_monitor.errors import UserError
from stream_monitor.kafka.connection import Connection

if TYPE_CHECKING:
    from stream_monitor.bundle.loader import Bundle


@add_connection_options
def run_demo(
    context: typer.Context,
    connection: Connection | None = None,
    engine_types: EngineTypes = None,
    output_directory: Annotated[
        Path, typer.Option("--out", help="The report's directory.", file_okay=False, metavar="DIR")
    ] = Path("demo-output"),
    serve: Annotated[
        bool,
        typer.Option("--serve", help="Keep the fleet flying, and serve its page, with writes."),
    ] = False,
    port: Annotated[int, typer.Option(help="The page's port.", min=0, max=65535)] = 8464,
    seed: Annotated[
        int | None, typer.Option(help="For the sensors' noise. [default: random]", min=0)
    ] = None,
) -> None:
    """Fly a simulated fleet through the daemon, on an embedded broker.

    With --broker, only feed that fleet to a real Kafka, until stopped.
    """
    import random

    from stream_monitor.streaming.logs import configure_logging

    configure_logging(quiet=True)
    bundles = load_bundles(engine_types)
    seed = random.randrange(1000) if seed is None else seed
    # Ignore STREAM_MONITOR_BROKER: it may name a production cluster.
    source = context.get_parameter_source("broker")
    if connection and source and source.name == "COMMANDLINE":
        if serve:
            raise UserError("with --broker, use `stream-monitor serve` for the page")
        _feed_external_broker(connection, bundles, seed)
    elif serve:
        from stream_monitor.demo.runner import serve_live_fleets

        _warm_up_models(bundles)
        notice = "The fleet is flying. Its page is at {} (Ctrl-C stops it)."
        _run_until_signal(
            serve_live_fleets(bundles, seed, port, lambda url: typer.echo(notice.format(url)))
        )
    else:
        _replay_and_report(bundles, seed, output_directory)


def _warm_up_models(bundles: list[Bundle]) -> None:
    from stream_monitor.pipeline import compile_kernels

    typer.echo("Loading the models. The first run compiles them, which can take a minute.")
    for bundle in bundles:
        compile_kernels(bundle)


def _run_until_signal(coroutine: Coroutine[Any, Any, None]) -> None:
    import asyncio
    import signal

    async def run_with_sigterm_handler() -> None:
        task = asyncio.create_task(coroutine)
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        await task

    with suppress(KeyboardInterrupt, asyncio.CancelledError):
        asyncio.run(run_with_sigterm_handler())


def _feed_external_broker(connection: Connection, bundles: list[Bundle], seed: int) -> None:
    from stream_monitor.demo.feed import feed_fleets
    from stream_monitor.kafka.topics import ensure_readings_topic

    for bundle in bundles:
        topic = ensure_readings_topic(connection, bundle.engine_type)
        typer.echo(f"Feeding simulated engines to {topic}")
    _run_until_signal(feed_fleets(connection, bundles, seed))


def _replay_and_report(bundles: list[Bundle], seed: int, output_directory: Path) -> None:
    import asyncio
    from functools import partial

    from rich.console import Console
    from rich.progress import Progress

    from stream_monitor.demo.fleet import generate_demo_fleet
    from stream_monitor.demo.runner import replay_fleets
    from stream_monitor.demo.table import build_summary_table

    try:
        output_directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(
            f"cannot create {output_directory}: {error.strerror}. Give another --out."
        ) from None
    _warm_up_models(bundles)
    fleets = {bundle.engine_type: generate_demo_fleet(bundle, seed) for bundle in bundles}
    report_path = output_directory / "report.html"
    console = Console(markup=False, highlight=False)
    with Progress(transient=True, disable=not console.is_terminal) as progress:
        progress_task = progress.add_task(
            "Flying the fleet", total=sum(len(fleet.messages) for fleet in fleets.values())
        )
        results = asyncio.run(
            replay_fleets(bundles, fleets, report_path, partial(progress.advance, progress_task))
        )
    for bundle in bundles:
        console.print(build_summary_table(bundle.manifest, fleets[bundle.engine_type], results))
    assessment_count = sum(len(result.assessments) for result in results.values())
    typer.echo("Each pair is one aircraft. A life is in cycles. Each range is a 90% interval.")
    typer.echo(f"Assessed {assessment_count:,} simulated readings (--seed {seed}).")
    typer.echo(f"The fleet page is {report_path}")
