"""Measures the CPU time, memory and wall time of a command."""

import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.result import BenchmarkResult

REPEAT_COUNT = 3
# A child inherits its parent's peak memory, so the command runs under this small wrapper process.
RUSAGE_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""


class ResourceUsage(NamedTuple):
    """Each field has one value per repetition."""

    cpu_seconds: np.ndarray
    megabytes: np.ndarray
    wall_seconds: np.ndarray


def measure_commands(
    *commands: Sequence[object], repeat_count: int = REPEAT_COUNT
) -> list[ResourceUsage]:
    """Run `commands` in turns, and return the usage of each."""
    samples = []
    for command in commands * repeat_count:
        start_time = time.monotonic()
        output = subprocess.check_output([sys.executable, "-c", RUSAGE_SCRIPT, *map(str, command)])
        samples.append([*map(float, output.split()), time.monotonic() - start_time])
    by_command = np.reshape(samples, (repeat_count, len(commands), -1)).transpose(1, 2, 0)
    return [ResourceUsage(*fields) for fields in by_command]


def compute_growth_ratios(
    label: str, large: ResourceUsage, small: ResourceUsage
) -> Iterator[BenchmarkResult]:
    ratios = large.cpu_seconds / small.cpu_seconds, large.megabytes / small.megabytes
    yield BenchmarkResult(f"  {label}: time for ten times the rows", "×", list(ratios[0]), "11")
    yield BenchmarkResult(f"  {label}: memory for ten times the rows", "×", list(ratios[1]))
    yield BenchmarkResult(f"  {label}: memory", "MB", list(large.megabytes))
