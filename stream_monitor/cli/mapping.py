"""`stream-monitor mapping`."""

from pathlib import Path
from typing import Annotated

import typer


def print_mapping_draft(
    file: Annotated[Path, typer.Argument(help="A table, or a directory of tables.")],
    engine_type: Annotated[
        str | None,
        typer.Option(
            metavar="TYPE",
            help="Match the columns to the sensors of this type, bundle or engine file.",
        ),
    ] = None,
) -> None:
    """Print a draft mapping for a file's header, for you to check and complete."""
    from stream_monitor.ingest import Source
    from stream_monitor.ingest.mapping.draft import draft_mapping
    from stream_monitor.ingest.mapping.engine_file import load_type_description

    sensors = load_type_description(engine_type).sensors if engine_type else []
    typer.echo(draft_mapping(Source(file), sensors).encode(), nl=False)
