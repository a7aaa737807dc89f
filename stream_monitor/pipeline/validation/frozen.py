"""Find the sensors that repeat one value while the others change.

This check compares raw values and runs first, because a stuck value also jumps or is implausible
whenever the flight condition varies.
"""

import math

import numpy as np

from stream_monitor.arrays import BoolArray, FloatArray, IntArray
from stream_monitor.numerics.jit import jit_inline, jit_kernel
from stream_monitor.pipeline.admission.rows import RowKind, RowTable
from stream_monitor.pipeline.model import EngineModel
from stream_monitor.pipeline.validation.codes import Exclusion
from stream_monitor.pipeline.validation.context import ValidationContext, ValidationState
from stream_monitor.pipeline.validation.parameters import FROZEN_INPUT_SIGMAS, FROZEN_REPEAT_COUNT


def exclude_frozen(
    model: EngineModel,
    context: ValidationContext,
    state: ValidationState,
    rows: RowTable,
    values: FloatArray,
    exclusion: IntArray,
) -> None:
    """Set FROZEN in `exclusion`. `values` is (n, sensors), NaN if missing or out of bounds."""
    is_contradicted = _check_inputs(model, values)
    _scan_repeats(context, state, rows, values.astype(np.float32), is_contradicted, exclusion)


def _check_inputs(model: EngineModel, values: FloatArray) -> BoolArray:
    """(n, inputs) whether an input is far from its regression on all the other sensors."""
    linearized = model.gas_path.linearize_values(model.gas_path.select_columns(values))
    deviation = linearized - model.manifest.correction.readings.mean
    precision = model.reading_precision[: len(model.inputs.names)]
    information_vector = np.einsum("nj,kj->nk", deviation, precision)
    return np.abs(information_vector) > FROZEN_INPUT_SIGMAS * np.sqrt(precision.diagonal())


@jit_kernel
def _scan_repeats(
    context: ValidationContext,
    state: ValidationState,
    rows: RowTable,
    values: FloatArray,
    is_contradicted: BoolArray,
    exclusion: IntArray,
) -> None:
    for row in range(len(values)):
        if rows.kind[row] != RowKind.UPDATE:
            continue
        phase_index, reading = rows.phase_index[row], values[row]
        last = state.last_reported[phase_index]
        changed_minus_equal = 0
        for column in context.output_columns:
            if context.can_freeze[column] and not exclusion[row, column]:
                changed_minus_equal += 1 if reading[column] != last[column] else -1
        limit = FROZEN_REPEAT_COUNT * (changed_minus_equal > 0)
        for j, column in enumerate(context.output_columns):
            if context.can_freeze[column] and not exclusion[row, column]:
                is_repeat = reading[column] == last[column]
                if _count_repeat(state.repeat_count[phase_index], j, is_repeat, limit):
                    exclusion[row, column] = Exclusion.FROZEN
        # A flight condition can repeat, so an input's last count needs a contradiction.
        for k, column in enumerate(context.input_columns):
            if context.can_freeze[column] and not exclusion[row, column]:
                is_repeat, input_limit = (
                    reading[column] == last[column],
                    limit - 1 + is_contradicted[row, k],
                )
                if _count_repeat(state.input_repeat_count[phase_index], k, is_repeat, input_limit):
                    exclusion[row, column] = Exclusion.FROZEN
        for column, value in enumerate(reading):
            if not math.isnan(value):
                last[column] = value


@jit_inline
def _count_repeat(counts: IntArray, index: int, is_repeat: bool, limit: int) -> bool:
    """Reset the count, or increment it up to `limit`. Returns whether the sensor is frozen."""
    counts[index] = counts[index] + (counts[index] < limit) if is_repeat else 0
    return counts[index] == FROZEN_REPEAT_COUNT
