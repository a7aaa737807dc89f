"""`stream-monitor export`: write the stored history as a table."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from stream_monitor.cli.connection import add_connection_options
from stream_monitor.cli.loading import EngineTypeOption
from stream_monitor.errors import UserError
from stream_monitor.kafka.connection import Connection


@add_connection_options
def export_history(
    engine_type: EngineTypeOption,
    output_path: Annotated[
        Path, typer.Option("--out", metavar="FILE", help="A .csv or .parquet file to write.")
    ],
    connection: Connection,
    engines: Annotated[
        list[str] | None,
        typer.Option("--engine", metavar="ID", help="May be repeated. By default, every engine."),
    ] = None,
) -> None:
    """Write the daemon's stored readings and events, as a table that `analyze` and `fit` read."""
    from stream_monitor.bundle.loader import load_bundle
    from stream_monitor.history.export import TableWriter
    from stream_monitor.ingest.load_statistics import format_count
    from stream_monitor.kafka.stored_history import read_stored_timelines
    from stream_monitor.table_files import check_table_suffix

    check_table_suffix(output_path)
    bundle = load_bundle(engine_type)
    sensors = [sensor.name for sensor in bundle.manifest.sensors]
    timelines = read_stored_timelines(connection, bundle.engine_type, sensors, engines or None)
    exported_ids, partial_ids = set(), []
    try:
        with tempfile.TemporaryDirectory(prefix=".", dir=output_path.parent) as directory:
            writer = TableWriter(Path(directory), sensors)
            for engine_id, timeline in timelines:
                writer.add_timeline(engine_id, timeline)
                exported_ids.add(engine_id)
                partial_ids += [engine_id] * timeline.starts_at_origin
            if missing_ids := set(engines or ()) - exported_ids:
                raise UserError(f"no history is stored for {', '.join(sorted(missing_ids))}")
            writer.write_table(output_path)
    except OSError as error:
        raise UserError(f"cannot write {output_path}: {error}") from error
    if partial_ids:
        typer.echo(
            f"For {format_count(len(partial_ids), 'engine')}, such as {partial_ids[0]!r}, "
            "the earlier history was not stored.",
            err=True,
        )
    rows, engine_count = (
        format_count(writer.row_count, "row"),
        format_count(len(exported_ids), "engine"),
    )
    typer.echo(f"Wrote {rows} of {engine_count} to {output_path}.")
