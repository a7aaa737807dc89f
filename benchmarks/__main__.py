"""Run the benchmarks, and print each figure as its median and range."""

import argparse
import importlib
import statistics
from collections.abc import Iterator

from benchmarks import daemon
from benchmarks.result import BenchmarkResult

BENCHMARKS = [*daemon.BENCHMARKS, "files", "recorder", "stages", "page", "serve", "planning", "fit"]


def run_benchmarks(names: list[str]) -> Iterator[BenchmarkResult]:
    if daemon_names := [name for name in names if name in daemon.BENCHMARKS]:
        yield from daemon.run_benchmarks(daemon_names)
    for name in names:
        if name not in daemon.BENCHMARKS:
            yield from importlib.import_module(f"benchmarks.{name}").run_benchmarks()


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def format_result(result: BenchmarkResult) -> str:
    figure = f"{_format_number(statistics.median(result.samples))} {result.unit}"
    if len(result.samples) > 1:
        figure += (
            f" ({_format_number(min(result.samples))} to {_format_number(max(result.samples))})"
        )
    return f"{result.label:64} {figure:44} {result.target and f'target {result.target}'}".rstrip()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", action="append", choices=BENCHMARKS, help="default: all of them")
    for result in run_benchmarks(parser.parse_args().only or BENCHMARKS):
        print(format_result(result), flush=True)


main()
