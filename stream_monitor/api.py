"""The Python API, which docs/python.md describes. `stream-monitor analyze` calls it."""

import os
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

import msgspec
import polars as pl

from stream_monitor.analysis import OUTPUT_FILES, AnalysisSummary, run_analysis
from stream_monitor.assessment_frames import AssessmentFrameBuilder
from stream_monitor.bundle.loader import load_bundle
from stream_monitor.errors import UserError
from stream_monitor.ingest import LoadStatistics, Source, find_sources, load_mapping, read_history
from stream_monitor.ingest.progress import ProgressCallback, ignore_progress, track_chunks
from stream_monitor.ingest.sources import find_mapping
from stream_monitor.messages import Reject
from stream_monitor.pipeline.limits import TypeLimits, load_limits
from stream_monitor.pipeline.results import AssessmentTable
from stream_monitor.result_tables import RESULT_TYPES, MessageFlattener
from stream_monitor.table_files import TableSpool, write_table_file

if TYPE_CHECKING:
    import pandas as pd

type FilePath = str | os.PathLike[str]
type Input = FilePath | pl.DataFrame | pl.LazyFrame | pd.DataFrame
TableFormat = Literal["parquet", "csv"]


class AnalysisResult:
    """The results as polars tables. One that is in a file is read when first used."""

    def __init__(
        self,
        read_table: Callable[[str], pl.DataFrame],
        statistics: LoadStatistics,
        summary: AnalysisSummary,
    ) -> None:
        self.statistics = statistics
        self.summary = summary
        self._read_table = read_table

    @cached_property
    def assessments(self) -> pl.DataFrame:
        """A row for each reading."""
        return self._read_table("assessments")

    @cached_property
    def divergence(self) -> pl.DataFrame:
        """A row for each assessment that has a partner on its aircraft."""
        return self._read_table("divergence")

    @cached_property
    def alerts(self) -> pl.DataFrame:
        """A row for each change of an alert. The last row of an `id` is its current state."""
        return self._read_table("alerts")

    @cached_property
    def rejects(self) -> pl.DataFrame:
        """A row for each input row that was not used. `source.line` counts from 1."""
        return self._read_table("rejects")

    @property
    def notices(self) -> list[str]:
        """Remarks on the input, such as a sensor that has no column."""
        return list(self.statistics.notices)

    def __repr__(self) -> str:
        return f"<AnalysisResult: {self.statistics.format_summary('used')}>"


def analyze(
    table: Input | Sequence[Input],
    engine_type: FilePath,
    *,
    mapping: FilePath | Sequence[FilePath] | None = None,
    limits: FilePath | None = None,
    events: bool = True,
    raw_values: bool = False,
    id_prefix: str = "",
    output_directory: FilePath | None = None,
    formats: Collection[TableFormat] = (),
    on_progress: ProgressCallback = ignore_progress,
) -> AnalysisResult:
    """Assess a fleet's history, with the same results as the daemon.

    `table` is a polars or pandas table, a file or a directory, or a list of any of these.
    `engine_type` is a shipped type, a bundle's directory or a trend type's file. The other
    arguments are the options of `stream-monitor analyze`; `formats` adds tables to the files in
    `output_directory`.

    Raises `UserError`, whose message names the cause, if the input cannot be used as a whole.

        >>> result = analyze("train_FD001.txt", "cmapss")
        >>> result.assessments.select("engine_id", "cycle", "rul.median").shape
        (20631, 3)
    """
    if not set(formats) <= set(get_args(TableFormat)) or (formats and output_directory is None):
        raise UserError('`formats` is a list of "parquet" and "csv", and needs `output_directory`')
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory if output_directory is None else output_directory)
        sources = _collect_sources(_convert_to_list(table), _convert_to_list(mapping), directory)
        bundle = load_bundle(os.fspath(engine_type))
        type_limits = load_limits(None if limits is None else Path(limits))
        frame_builder = AssessmentFrameBuilder(bundle, raw_values)
        frames, spool = [frame_builder.empty_frame], TableSpool(Path(temporary_directory))
        spool.add_block(frame_builder.empty_frame)

        def collect_assessments(table: AssessmentTable) -> None:
            if formats or output_directory is None:
                (spool.add_block if formats else frames.append)(frame_builder.build_frame(table))

        with read_history(
            sources,
            bundle.manifest.sensors,
            engine_type=bundle.engine_type,
            include_events=events,
            id_prefix=id_prefix,
            cycle_gap=type_limits.get(bundle.engine_type, TypeLimits()).cycle_gap,
            on_progress=lambda row_count: on_progress("Reading", row_count, None),
        ) as history:
            chunks, statistics = track_chunks(history, on_progress), history.statistics
            summary = run_analysis(
                chunks,
                statistics,
                bundle,
                type_limits,
                directory,
                raw_values,
                collect_assessments,
                writes_assessments=output_directory is not None,
            )
        flattener = MessageFlattener(bundle.manifest, raw_values)
        if output_directory is None:
            tables = {
                name: pl.concat(flattener.read_blocks(name, directory)) for name in RESULT_TYPES
            }
            tables["assessments"] = pl.concat(frames)
            return AnalysisResult(tables.__getitem__, statistics, summary)
        if formats:
            _write_tables(flattener, spool, formats, directory, Path(temporary_directory))
        return AnalysisResult(_create_table_reader(flattener, directory), statistics, summary)


def _write_tables(
    flattener: MessageFlattener,
    assessments: TableSpool,
    formats: Collection[TableFormat],
    directory: Path,
    temporary_directory: Path,
) -> None:
    try:
        for name in RESULT_TYPES:
            spool = assessments if name == "assessments" else TableSpool(temporary_directory)
            for block in () if spool is assessments else flattener.read_blocks(name, directory):
                spool.add_block(block)
            for table_format in formats:
                write_table_file(spool.scan_table(), directory / f"{name}.{table_format}")
    except OSError as error:
        raise UserError(f"cannot write the results to {directory}: {error}") from error


def _create_table_reader(
    flattener: MessageFlattener, directory: Path
) -> Callable[[str], pl.DataFrame]:
    def get_report_version() -> tuple[int, int]:
        status = (directory / "report.html").stat()
        return status.st_ino, status.st_mtime_ns

    def read_table(name: str) -> pl.DataFrame:
        if get_report_version() != report_version:
            raise UserError(f"a later analysis has replaced the results in {directory}")
        return pl.concat(flattener.read_blocks(name, directory))

    report_version = get_report_version()
    return read_table


def iter_rejects(output_directory: Path) -> Iterator[Reject]:
    with (output_directory / "rejects.jsonl").open("rb") as file:
        yield from map(msgspec.json.Decoder(Reject).decode, file)


def _convert_to_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple | Iterator) else [value]


def _collect_sources(
    inputs: Sequence[Input], mapping_paths: Sequence[FilePath], output_directory: Path
) -> list[Source]:
    table_names = [
        f"{name}.{table_format}" for name in RESULT_TYPES for table_format in get_args(TableFormat)
    ]
    output_paths = {(output_directory / name).resolve() for name in (*OUTPUT_FILES, *table_names)}
    mappings = [load_mapping(Path(path)) for path in mapping_paths]
    pandas = sys.modules.get("pandas")  # optional, and already imported if a table is its own
    sources = []
    for number, item in enumerate(inputs, 1):
        if isinstance(item, str | os.PathLike):
            if Path(item).resolve() in output_paths:
                raise UserError("the results would overwrite an input file: choose another --out")
            # An input directory may contain the results of an earlier run.
            files = find_sources([Path(item)], mappings)
            sources += [file for file in files if file.path.resolve() not in output_paths]
        elif isinstance(
            item, (pl.DataFrame, pl.LazyFrame, *([pandas.DataFrame] if pandas else []))
        ):
            label = Path("table" if len(inputs) == 1 else f"table{number}")
            data_frame = item.collect() if isinstance(item, pl.LazyFrame) else item
            sources.append(Source(label, find_mapping(label, mappings), data_frame))
        else:
            raise TypeError(
                f"expected a polars or pandas table or a path, not {type(item).__name__}"
            )
    if not sources:
        raise UserError("there is no input to analyze")
    return sources
