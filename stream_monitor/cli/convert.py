"""`stream-monitor convert`: write what a mapping reads as a plain table."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from stream_monitor.cli.loading import (
    EventsOption,
    FilesArgument,
    IdPrefixOption,
    MappingsOption,
    exit_on_sigterm,
    open_progress_bar,
    print_load_summary,
    resolve_sources,
)
from stream_monitor.errors import UserError


def convert_files(
    files: FilesArgument,
    engine_type: Annotated[
        str, typer.Option(metavar="TYPE", help="A shipped type, a bundle or an engine file.")
    ],
    output_path: Annotated[
        Path, typer.Option("--out", metavar="FILE", help="A .csv or .parquet file to write.")
    ],
    mappings: MappingsOption = None,
    events: EventsOption = True,
    id_prefix: IdPrefixOption = "",
) -> None:
    """Write the files' readings and events, such as recorder snapshots, as one plain table."""
    from stream_monitor.history.export import TableWriter
    from stream_monitor.ingest import read_history
    from stream_monitor.ingest.mapping.engine_file import load_type_description
    from stream_monitor.table_files import check_table_suffix

    check_table_suffix(output_path)
    sources = resolve_sources(files, mappings)
    if any(source.path.resolve() == output_path.resolve() for source in sources):
        raise UserError(f"{output_path} is also an input file: choose another --out")
    name, sensors = load_type_description(engine_type)
    try:
        with (
            exit_on_sigterm(),
            tempfile.TemporaryDirectory(prefix=".", dir=output_path.parent) as staging_directory,
            open_progress_bar() as update_progress,
            read_history(
                sources,
                sensors,
                engine_type=name,
                include_events=events,
                id_prefix=id_prefix,
                on_progress=lambda row_count: update_progress("Reading", row_count, None),
            ) as history,
        ):
            writer = TableWriter(Path(staging_directory), [sensor.name for sensor in sensors])
            for engine_id, timeline in history.iter_timelines():
                writer.add_timeline(engine_id, timeline)
            update_progress(None, len(history), len(history))
            if history.statistics.accepted_count:
                writer.write_table(output_path)
            print_load_summary(history.statistics, f"written to {output_path}", None)
    except OSError as error:
        raise UserError(f"cannot write {output_path}: {error}") from error
