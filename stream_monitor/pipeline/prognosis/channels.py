"""Channels outside the gas path, such as oil and vibration: a delta from the initial baseline."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from stream_monitor.arrays import FloatArray, IntArray
from stream_monitor.numerics.jit import jit_kernel
from stream_monitor.pipeline.admission.rows import RowKind, RowTable
from stream_monitor.pipeline.state.schema import Stored

BASELINE_READINGS = 9


class ChannelState(NamedTuple):
    """For each phase. The baseline is the median of `first_values`, in the channel's unit."""

    first_values: Annotated[FloatArray, Stored("f4", BASELINE_READINGS, "channels")]  # sorted
    reading_count: Annotated[IntArray, Stored("u1", "channels")]


def compute_channel_deltas(state: ChannelState, rows: RowTable, values: FloatArray) -> FloatArray:
    """`values` is (n, channels), NaN where excluded."""
    deltas = np.full(values.shape, np.nan)
    if values.shape[1]:
        _scan_channels(state, rows, values, deltas)
    return deltas


@jit_kernel
def _scan_channels(
    state: ChannelState, rows: RowTable, values: FloatArray, deltas: FloatArray
) -> None:
    for row in range(len(values)):
        kind, phase_index = rows.kind[row], rows.phase_index[row]
        if not RowKind.UPDATE <= kind <= RowKind.UNUSABLE:
            continue
        for channel, value in enumerate(values[row]):
            first = state.first_values[phase_index, :, channel]
            count = np.int64(state.reading_count[phase_index, channel])
            if kind == RowKind.UPDATE and count < BASELINE_READINGS and not math.isnan(value):
                index = count
                while index and first[index - 1] > value:
                    first[index] = first[index - 1]
                    index -= 1
                first[index] = value
                count += 1
                state.reading_count[phase_index, channel] = count
            if count:
                deltas[row, channel] = value - first[count // 2]
