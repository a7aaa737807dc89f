"""The options, progress bar and load summary that the file-reading commands share.

`stream_monitor.ingest` is imported inside the functions, so that `--help` does not load polars.
"""

import signal
import sys
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_monitor.errors import UserError

if TYPE_CHECKING:
    from stream_monitor.bundle.loader import Bundle
    from stream_monitor.ingest import Chunk, LoadStatistics, SortedHistory, Source
    from stream_monitor.ingest.load_state import LoadStates
    from stream_monitor.ingest.progress import ProgressCallback
    from stream_monitor.messages import Reject

FilesArgument = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE...",
        help="CSV, TSV, Excel, Parquet, JSON Lines or C-MAPSS files, or directories. "
        "Files may be gzipped.",
    ),
]
EngineTypeOption = Annotated[
    str,
    typer.Option(
        metavar="TYPE", help="A shipped type, a bundle's directory or a trend type's file."
    ),
]
MappingsOption = Annotated[
    list[Path] | None,
    typer.Option(
        "--mapping",
        metavar="FILE",
        help="Defines the columns and units. If repeated, each file uses the first mapping whose "
        "`files` pattern matches.",
    ),
]
EventsOption = Annotated[bool, typer.Option(help="Use the events in the files and from counters.")]
IdPrefixOption = Annotated[str, typer.Option(help="A prefix for a C-MAPSS file's unit numbers.")]
RejectsFileOption = Annotated[
    Path | None,
    typer.Option("--rejects", metavar="FILE", help="Write the rejects here, as JSON Lines."),
]

MAX_PRINTED_REJECTS = 20  # a load prints all of them unless it writes them to a file


def resolve_sources(paths: Sequence[Path], mapping_paths: Sequence[Path] | None) -> list[Source]:
    from stream_monitor.ingest import find_sources, load_mapping

    return find_sources(paths, [load_mapping(path) for path in mapping_paths or ()])


@contextmanager
def read_history_with_progress(
    sources: Sequence[Source],
    bundle: Bundle,
    include_events: bool,
    id_prefix: str,
    engine_ids: Collection[str] | None = None,
    load_states: LoadStates | None = None,
) -> Iterator[tuple[Iterator[Chunk], SortedHistory]]:
    """Call `read_history`, and provide chunks that advance a progress bar as they are consumed."""
    from stream_monitor.ingest import read_history
    from stream_monitor.ingest.progress import track_chunks

    with (
        exit_on_sigterm(),
        open_progress_bar() as update_progress,
        read_history(
            sources,
            bundle.manifest.sensors,
            engine_type=bundle.engine_type,
            include_events=include_events,
            engine_ids=engine_ids,
            id_prefix=id_prefix,
            load_states=load_states,
            on_progress=lambda row_count: update_progress("Reading", row_count, None),
        ) as history,
    ):
        yield track_chunks(history, update_progress), history


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """Turn SIGTERM into `SystemExit`, so that staging and temporary directories are removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


@contextmanager
def open_progress_bar() -> Iterator[ProgressCallback]:
    if not sys.stderr.isatty():
        yield lambda stage, completed, total: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as progress:
        task_id = progress.add_task("Reading", total=None)

        def update_progress(stage: str | None, completed: int, total: int | None) -> None:
            progress.update(task_id, description=stage, completed=completed, total=total)
            if stage is None:
                progress.stop()

        yield update_progress


def print_load_summary(
    statistics: LoadStatistics,
    outcome: str,
    rejects_path: Path | None,
    rejects: Iterable[Reject] | None = None,
) -> None:
    """Print the notices, rejects and counts. Raises `UserError` if all rows were rejected.

    `outcome` describes the accepted rows, and `rejects_path` is the file that has all rejects.
    `rejects` is needed once the load has ended, when `statistics` no longer holds them.
    """
    for notice in statistics.notices:
        typer.echo(_escape_control_characters(notice), err=True)
    for reject in islice(
        rejects or statistics.iter_rejects(), MAX_PRINTED_REJECTS if rejects_path else None
    ):
        location = f"{reject.source['file']}, line {reject.source['line']}"
        message = f"{location}: {reject.reason}: {reject.detail}"
        typer.echo(_escape_control_characters(message), err=True)
    if rejects_path and statistics.rejected_count > MAX_PRINTED_REJECTS:
        typer.echo(f"All {statistics.rejected_count:,} rejects are in {rejects_path}.", err=True)
    typer.echo(statistics.format_summary(outcome))
    if statistics.rejected_count and not statistics.accepted_count:
        raise UserError("no row could be used")


def _escape_control_characters(text: str) -> str:
    """Prevent text from an input file from injecting terminal escape sequences."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
