"""The `stream-monitor` command. Each command imports what it needs when it runs."""

import atexit
import gc
import sys
from collections.abc import Callable

import typer

from stream_monitor.cli import (
    analyze,
    check,
    convert,
    demo,
    event,
    export,
    ingest,
    mapping,
    rebuild,
    run,
    schema,
    serve,
)
from stream_monitor.errors import UserError

app = typer.Typer(
    help="Condition monitoring for aero-engine fleets. Its output is advisory.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they print local variables, which may hold a password
    rich_markup_mode=None,
)
COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo.run_demo,
    "run": run.start_daemon,
    "check": check.check_settings,
    "ingest": ingest.ingest_files,
    "analyze": analyze.analyze_files,
    "mapping": mapping.print_mapping_draft,
    "convert": convert.convert_files,
    "event": event.send_event,
    "rebuild": rebuild.rebuild_engines,
    "export": export.export_history,
    "serve": serve.serve,
    "schema": schema.print_schema,
}
for name, command in COMMANDS.items():
    app.command(name)(command)


def main() -> None:
    # Imports and batches allocate many objects but few reference cycles, so run the garbage
    # collector rarely, and skip its pass at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        app()
    except UserError as error:
        sys.exit(f"Error: {error}")
