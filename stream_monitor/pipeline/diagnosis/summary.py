"""Reduce each reading's posteriors to the `Diagnosis` of its assessment."""

from functools import lru_cache, partial

import numpy as np

from stream_monitor.arrays import BoolArray, FloatArray, IntArray
from stream_monitor.messages import Diagnosis
from stream_monitor.numerics.jit import jit_kernel
from stream_monitor.pipeline.diagnosis.baseline_scan import FaultPosteriors
from stream_monitor.pipeline.diagnosis.network import (
    GRADUAL,
    MIN_FAULT_SEVERITY,
    SEVERITIES,
    SUDDEN,
)
from stream_monitor.pipeline.diagnosis.parameters import FAULT_PROBABILITY, LISTED_PROBABILITY

# A cache key is uint16: the most likely cause's severity, 1 + the worst severity, and then pairs of
# a fault's index and its probability in thousandths, in descending order of probability.
_TOP_SEVERITY, _WORST_SEVERITY, _FIRST_PAIR = range(3)


class DiagnosisSummarizer:
    """Most engines are healthy and their diagnoses equal, so each distinct one is built once."""

    def __init__(self, fault_names: tuple[str, ...]) -> None:
        self._build_diagnosis = lru_cache(maxsize=1024)(partial(_build_diagnosis, fault_names))

    def summarize_rows(
        self, faults: FaultPosteriors, rows: IntArray, mask: BoolArray
    ) -> list[Diagnosis | None]:
        """A diagnosis for each of `rows`, or None where its entry of `mask` is false."""
        keys = np.zeros((len(rows), _FIRST_PAIR + 2 * faults.probability.shape[2]), np.uint16)
        _write_cache_keys(faults.probability, faults.severity, rows, mask, keys)
        stripped = keys.view(f"S{2 * keys.shape[1]}").ravel().tolist()  # without trailing zeros
        return list(map(self._build_diagnosis, stripped))


@jit_kernel
def _write_cache_keys(
    probability: FloatArray, severity: IntArray, rows: IntArray, mask: BoolArray, keys: IntArray
) -> None:
    """Each probability and severity is the larger of the two onsets'."""
    for index, row in enumerate(rows):
        if not mask[index]:
            continue
        key, end, worst = keys[index], _FIRST_PAIR, 0
        for fault in range(probability.shape[2]):
            fault_severity = max(severity[row, SUDDEN, fault], severity[row, GRADUAL, fault])
            largest = max(probability[row, SUDDEN, fault], probability[row, GRADUAL, fault])
            worst = max(worst, fault_severity)
            if largest >= LISTED_PROBABILITY:
                offset, thousandths = end, round(1000 * largest)
                while offset > _FIRST_PAIR and key[offset - 1] < thousandths:
                    key[offset], key[offset + 1] = key[offset - 2], key[offset - 1]
                    offset -= 2
                key[offset], key[offset + 1], end = fault, thousandths, end + 2
                if offset == _FIRST_PAIR:
                    key[_TOP_SEVERITY] = fault_severity
        key[_WORST_SEVERITY] = 1 + worst


def _build_diagnosis(fault_names: tuple[str, ...], key: bytes) -> Diagnosis | None:
    if not key:
        return None
    top_severity, worst, *pairs = memoryview(key + bytes(len(key) % 2)).cast("H").tolist()
    indices, thousandths = pairs[::2], pairs[1::2]
    probabilities = {fault_names[i]: p / 1000 for i, p in zip(indices, thousandths, strict=True)}
    faults = [name for name, value in probabilities.items() if value >= FAULT_PROBABILITY]
    healthy = max(1000 - sum(thousandths), 0) / 1000
    # Causes that the sensors cannot distinguish share their probability, so none may reach a half.
    if not faults and pairs and thousandths[0] > 1000 * healthy:
        faults = [fault_names[indices[0]]]
    diagnosis = Diagnosis(None, "VL" if worst > 1 else "N", healthy, faults, probabilities)
    if faults:
        diagnosis.fault, diagnosis.probability = faults[0], probabilities[faults[0]]
        diagnosis.severity = SEVERITIES[max(top_severity, MIN_FAULT_SEVERITY)]  # type: ignore[assignment]
    return diagnosis
