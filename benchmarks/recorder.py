"""Compares `convert` on a day of 4 Hz recorder data with polars reading the same columns."""

import sys
import tempfile
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.result import BenchmarkResult
from benchmarks.usage import REPEAT_COUNT, compute_growth_ratios, measure_commands
from tests.kafka.processes import COMMAND

AIRCRAFT_COUNT = 100
FLIGHTS_PER_DAY = 5
FLIGHT_SECONDS = 7200
ROWS_PER_SECOND = 4
ENGINE_FILE = Path(__file__).parents[1] / "examples/recorder/engine.toml"
MAPPING = """
positions = [1, 2]
columns = { engine_id = "{tail}-{position}", aircraft = "tail" }
recorder = { speed = "N1", altitude = { column = "ALT", unit = "ft" } }

[sensors]
altitude = "ALT"
mach = "MACH"
TAT = "TAT"
N1 = "N1_{position}"
N2 = "N2_{position}"
EGT = "EGT_{position}"
FF = "FF_{position}"
"""
# Converting the times afterwards is faster than having `read_csv` do it.
POLARS_SCRIPT = """
import pathlib, sys, polars
for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    table = polars.read_csv(path) if path.suffix == ".csv" else polars.read_parquet(path)
    if sys.argv[2] == "times" and path.suffix == ".csv":
        table["time"].str.to_datetime()
"""


def simulate_flight(aircraft_index: int, flight_index: int) -> pl.DataFrame:
    """Return the samples of a twin-engined aircraft. TAT is recorded once a second."""
    rng = np.random.default_rng([aircraft_index, flight_index])
    seconds = np.arange(FLIGHT_SECONDS * ROWS_PER_SECOND) / ROWS_PER_SECOND
    altitude = np.interp(seconds, [630, 1800, 5700, 6900], [400, 33_000, 33_000, 100])
    knots = [590, 600, 660, 700, 1780, 1800, 5700, 5720]
    speed = np.interp(seconds, knots, [25, 94, 94.4, 90, 96, 84, 84, 35])
    start = np.datetime64(datetime(2026, 3, 2) + timedelta(hours=3 * flight_index))
    columns = {
        "time": start + (seconds * 1e3).astype("m8[ms]"),
        "tail": f"A{aircraft_index:03}",
        "ALT": rng.normal(altitude, 5).round(),
        "MACH": rng.normal(0.2 + altitude / 60_000, 0.001).round(4),
        "TAT": np.where(seconds % 1, np.nan, rng.normal(20 - altitude / 700, 0.2).round(2)),
    }
    for position in (1, 2):
        columns |= {
            f"N1_{position}": rng.normal(speed, 0.05).round(3),
            f"N2_{position}": rng.normal(50 + speed / 2, 0.05).round(3),
            f"EGT_{position}": rng.normal(300 + 3 * speed, 1).round(1),
            f"FF_{position}": rng.normal(25 * speed, 10).round(),
        }
    return pl.DataFrame(columns, nan_to_null=True)


def write_day(directory: Path, aircraft_count: int, layout: str) -> Path:
    """`layout` is "csv" or "parquet" for a file per flight, or "single" for one CSV file."""
    directory.mkdir()
    for aircraft_index, flight_index in product(range(aircraft_count), range(FLIGHTS_PER_DAY)):
        flight = simulate_flight(aircraft_index, flight_index)
        name = "day.csv" if layout == "single" else f"{aircraft_index}_{flight_index}.{layout}"
        with (directory / name).open("ab") as file:
            if layout == "parquet":
                flight.write_parquet(file)
            else:
                flight.write_csv(file, include_header=not file.tell())
    return directory


def measure_layout(
    directory: Path, layout: str, repeat_count: int = REPEAT_COUNT
) -> Iterator[BenchmarkResult]:
    (mapping_path := directory / "mapping.toml").write_text(MAPPING)
    day = write_day(directory / "day", AIRCRAFT_COUNT, layout)
    tenth = write_day(directory / "tenth", AIRCRAFT_COUNT // 10, layout)
    options = "--engine-type", ENGINE_FILE, "--mapping", mapping_path, "--out", directory / "o.csv"
    baseline, text_baseline, large, small = measure_commands(
        (sys.executable, "-c", POLARS_SCRIPT, day, "times"),
        (sys.executable, "-c", POLARS_SCRIPT, day, "text"),
        (COMMAND, "convert", day, *options),
        (COMMAND, "convert", tenth, *options),
        repeat_count=repeat_count,
    )
    snapshot_count = pl.read_csv(directory / "o.csv").height
    assert snapshot_count == AIRCRAFT_COUNT // 10 * FLIGHTS_PER_DAY * 4, snapshot_count
    yield BenchmarkResult(f"recorder data, {layout}", "CPU s", list(large.cpu_seconds))
    for label, ratios, target in (
        ("CPU time against polars", large.cpu_seconds / baseline.cpu_seconds, "3"),
        ("wall time against polars", large.wall_seconds / baseline.wall_seconds, "3"),
        (
            "CPU time against polars with times as text",
            large.cpu_seconds / text_baseline.cpu_seconds,
            "",
        ),
    ):
        yield BenchmarkResult(f"  {label}", "×", list(ratios), target)
    yield from compute_growth_ratios("convert", large, small)


def run_benchmarks() -> Iterator[BenchmarkResult]:
    for layout in ("csv", "single", "parquet"):
        with tempfile.TemporaryDirectory() as directory:
            yield from measure_layout(Path(directory), layout)
