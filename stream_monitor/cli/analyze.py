"""`stream-monitor analyze`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from stream_monitor.cli.loading import (
    EngineTypeOption,
    EventsOption,
    FilesArgument,
    IdPrefixOption,
    MappingsOption,
    exit_on_sigterm,
    open_progress_bar,
    print_load_summary,
)


class TableFormat(StrEnum):
    PARQUET = "parquet"
    CSV = "csv"


def analyze_files(
    files: FilesArgument,
    engine_type: EngineTypeOption,
    output_directory: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="The directory for the results.")
    ],
    mappings: MappingsOption = None,
    limits_path: Annotated[
        Path | None, typer.Option("--limits", metavar="FILE", help="Red lines and alert limits.")
    ] = None,
    events: EventsOption = True,
    id_prefix: IdPrefixOption = "",
    raw_values: Annotated[
        bool, typer.Option("--raw-values", help="Add each reading's values to its assessment.")
    ] = False,
    formats: Annotated[
        list[TableFormat] | None,
        typer.Option("--format", help="Also write the results as tables. May be repeated."),
    ] = None,
) -> None:
    """Assess files with no broker, and write assessments, alerts, rejects and a report."""
    from stream_monitor.api import analyze, iter_rejects
    from stream_monitor.ingest.load_statistics import format_count

    with exit_on_sigterm(), open_progress_bar() as update_progress:
        result = analyze(
            files,
            engine_type,
            mapping=mappings,
            limits=limits_path,
            events=events,
            raw_values=raw_values,
            id_prefix=id_prefix,
            output_directory=output_directory,
            formats=[table_format.value for table_format in formats or ()],
            on_progress=update_progress,
        )
    rejects_path, summary = output_directory / "rejects.jsonl", result.summary
    print_load_summary(result.statistics, "used", rejects_path, iter_rejects(output_directory))
    statuses = ", ".join(f"{count:,} {status}" for status, count in summary.statuses.most_common())
    typer.echo(
        f"{format_count(summary.statuses.total(), 'assessment')} of "
        f"{format_count(summary.engine_count, 'engine')}{f' ({statuses})' if statuses else ''}; "
        f"{format_count(len(summary.open_alerts), 'alert')} open. "
        f"See {output_directory / 'report.html'}"
    )
