"""One result of a benchmark, printed as one line."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class BenchmarkResult:
    label: str
    unit: str  # "×" for a ratio
    samples: Sequence[float]  # one per repetition
    target: str = ""
