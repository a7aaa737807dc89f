"""What an engine's readings lack: sensors that it used to report, and readings that are judged."""

from typing import Annotated, NamedTuple

import numpy as np

from stream_monitor.arrays import BoolArray, IntArray
from stream_monitor.numerics.jit import jit_kernel
from stream_monitor.pipeline.admission.rows import RowKind, RowTable
from stream_monitor.pipeline.alerts.parameters import UNJUDGED_WINDOW_READINGS
from stream_monitor.pipeline.state.schema import Stored
from stream_monitor.pipeline.validation.codes import Exclusion


class CoverageState(NamedTuple):
    """For each phase."""

    unjudged_bits: Annotated[IntArray, Stored("i8")]  # bit k: the kth latest reading was unjudged
    unjudged_count: Annotated[IntArray, Stored("u1")]  # the bits that are set
    reported: Annotated[IntArray, Stored("u1", "sensors")]  # whether it ever had a usable value


class Coverage(NamedTuple):
    unjudged_count: IntArray  # (n,) among the latest readings of the row's phase
    reported: BoolArray  # (n, sensors) the row's phase has had a usable value of the sensor


def track_coverage(state: CoverageState, rows: RowTable, exclusion: IntArray) -> Coverage:
    coverage = Coverage(np.zeros(len(exclusion), np.uint8), np.zeros(exclusion.shape, bool))
    _scan_coverage(state, rows.kind, rows.phase_index, exclusion, coverage)
    return coverage


@jit_kernel
def _scan_coverage(
    state: CoverageState,
    kinds: IntArray,
    phase_indices: IntArray,
    exclusion: IntArray,
    coverage: Coverage,
) -> None:
    for row in range(len(kinds)):
        kind, phase_index = kinds[row], phase_indices[row]
        if not RowKind.UPDATE <= kind <= RowKind.UNUSABLE:
            continue
        unjudged = kind == RowKind.UNUSABLE
        bits = state.unjudged_bits[phase_index] << 1 | unjudged
        expired = bits >> UNJUDGED_WINDOW_READINGS
        state.unjudged_bits[phase_index] = bits - (expired << UNJUDGED_WINDOW_READINGS)
        state.unjudged_count[phase_index] += unjudged - expired
        coverage.unjudged_count[row] = state.unjudged_count[phase_index]
        for sensor in range(exclusion.shape[1]):
            if exclusion[row, sensor] == Exclusion.NONE:
                state.reported[phase_index, sensor] = 1
            coverage.reported[row, sensor] = state.reported[phase_index, sensor]
