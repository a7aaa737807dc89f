"""Run the pipeline over a history, and write what the daemon would publish."""

import sqlite3
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from stream_monitor.bundle.loader import Bundle
from stream_monitor.divergence.tracker import DivergenceTracker
from stream_monitor.errors import UserError
from stream_monitor.ingest import Chunk, LoadStatistics
from stream_monitor.messages import Alert
from stream_monitor.pipeline import Monitor
from stream_monitor.pipeline.limits import Limits
from stream_monitor.pipeline.results import AssessmentTable
from stream_monitor.report import Report
from stream_monitor.serialization.json_encoder import AssessmentEncoder

OUTPUT_FILES = (
    "assessments.jsonl",
    "divergence.jsonl",
    "alerts.jsonl",
    "rejects.jsonl",
    "report.html",
)


@dataclass
class AnalysisSummary:
    engine_count: int = 0
    statuses: Counter[str] = field(default_factory=Counter)
    open_alerts: set[str] = field(default_factory=set)


def run_analysis(
    chunks: Iterable[Chunk],
    statistics: LoadStatistics,
    bundle: Bundle,
    limits: Limits,
    output_directory: Path,
    raw_values: bool = False,
    on_assessments: Callable[[AssessmentTable], None] = lambda table: None,
    writes_assessments: bool = True,
) -> AnalysisSummary:
    """Without `writes_assessments`, assessments.jsonl is empty and there is no report.html."""
    monitor, report, summary = Monitor(bundle, limits), Report([bundle.manifest]), AnalysisSummary()
    encoder = AssessmentEncoder(bundle, raw_values)
    encode_lines = msgspec.json.Encoder().encode_lines
    with _stage_output_files(output_directory) as (
        assessments_path,
        divergence_path,
        alerts_path,
        rejects_path,
        report_path,
    ):
        with (
            assessments_path.open("wb") as assessments,
            divergence_path.open("wb") as divergences,
            alerts_path.open("wb") as alerts,
            closing(DivergenceTracker(bundle, limits)) as tracker,
        ):

            def publish_alerts(messages: list[Alert]) -> None:
                alerts.write(encode_lines(messages))
                report.add_messages(bundle.engine_type, alerts=messages)
                for alert in messages:
                    open_ids = summary.open_alerts
                    (open_ids.discard if alert.state == "closed" else open_ids.add)(alert.id)

            for chunk in chunks:
                results = monitor.process_batch(chunk.batch)
                on_assessments(results.assessments)
                has_aircraft, with_aircraft = any(chunk.batch.aircraft or ()), list[bytes]()
                if writes_assessments or has_aircraft:
                    encoded = encoder.encode_table(results.assessments)
                    with_aircraft = encoded.json if has_aircraft else []
                if writes_assessments:
                    assessments.write(b"\n".join([*encoded.json, b""]))
                    report.add_batch(bundle.engine_type, encoded)
                report.add_messages(bundle.engine_type, events=results.events)
                summary.statuses.update(results.assessments.status)
                statistics.record_unused_rows(chunk, results.errors)
                publish_alerts(results.alerts)
                tracker.add_results(with_aircraft, results.events)
            # The chunks come engine by engine, so an aircraft is complete only now.
            for replayed in tracker.replay_changes():
                divergences.write(encode_lines(replayed.divergences))
                report.add_messages(bundle.engine_type, divergences=replayed.divergences)
            for engine_id in sorted(tracker.changed_engine_ids):
                messages = tracker.list_alerts(engine_id)
                publish_alerts(messages + tracker.acknowledge_alerts(engine_id, messages))
        statistics.write_rejects(rejects_path)
        names = [Path(name).name for name in statistics.file_names]
        source = ", ".join(names) if len(names) <= 3 else f"{len(names):,} files"
        if writes_assessments:
            report.write_html(report_path, source=source, reject_count=statistics.rejected_count)
    summary.engine_count = len(monitor)
    return summary


@contextmanager
def _stage_output_files(output_directory: Path) -> Iterator[list[Path]]:
    """Paths that replace the outputs only once all are complete."""
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=output_directory) as staging_directory:
            paths = [Path(staging_directory, name) for name in OUTPUT_FILES]
            yield paths
            for path in filter(Path.exists, paths):
                path.replace(output_directory / path.name)
    except (OSError, sqlite3.OperationalError) as error:
        raise UserError(f"cannot write the results to {output_directory}: {error}") from error
