"""Times `fit` once on each example whose data are under STREAM_MONITOR_DATA."""

import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.result import BenchmarkResult
from benchmarks.usage import measure_commands
from stream_monitor.bundle.loader import load_bundle

EXAMPLES_DIRECTORY = Path(__file__).parent.parent / "examples"
HISTORY_FILES = {"takeoff": ["reports.csv.gz"], "ncmapss": ["flights.csv.gz", "events.csv"]}


def _measure_fit(name: str, history_paths: list[Path]) -> Iterator[BenchmarkResult]:
    example = EXAMPLES_DIRECTORY / name
    command = [Path(sys.executable).with_name("stream-monitor-train"), "fit"]
    options = [example / "engine.toml", "--history", *history_paths]
    if (mapping_path := example / "reports.toml").exists():
        options += ["--mapping", mapping_path]
    with tempfile.TemporaryDirectory() as directory:
        (usage,) = measure_commands([*command, *options, "--out", directory], repeat_count=1)
        metrics = load_bundle(directory).manifest.trained_on["engine model"]
    yield BenchmarkResult(f"fit {name}: wall time", "s", list(usage.wall_seconds))
    yield BenchmarkResult(f"  {name}: CPU time", "s", list(usage.cpu_seconds))
    yield BenchmarkResult(f"  {name}: memory", "MB", list(usage.megabytes))
    error = metrics["pretraining_error_percent"]["rms"]
    yield BenchmarkResult(f"  {name}: the net's RMS error against the cycle", "%", [error])


def run_benchmarks() -> Iterator[BenchmarkResult]:
    data_directory = Path(os.environ.get("STREAM_MONITOR_DATA", "data"))
    for name, file_names in HISTORY_FILES.items():
        history_paths = [data_directory / name / file_name for file_name in file_names]
        if all(path.exists() for path in history_paths):
            yield from _measure_fit(name, history_paths)
        else:
            print(f"fit {name}: skipped, because {data_directory / name} lacks its files")
