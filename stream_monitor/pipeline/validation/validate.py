"""The validation stage: check each reading alone, then against its engine's recent readings."""

from typing import NamedTuple

import numpy as np

from stream_monitor.arrays import BoolArray, FloatArray, IntArray
from stream_monitor.numerics.jit import jit_inline, jit_kernel
from stream_monitor.pipeline.admission.rows import RowKind, RowTable
from stream_monitor.pipeline.model import EngineModel, Linearization
from stream_monitor.pipeline.validation.codes import Exclusion, ReadingQuality
from stream_monitor.pipeline.validation.context import (
    ValidationContext,
    ValidationState,
    create_validation_context,
)
from stream_monitor.pipeline.validation.frozen import exclude_frozen
from stream_monitor.pipeline.validation.jumps import JUMP_CONFIRMED, exclude_jumps
from stream_monitor.pipeline.validation.operating_point import find_operating_point
from stream_monitor.pipeline.validation.parameters import (
    MAX_SENSOR_DEVIATION,
    RESIDUAL_EWMA_GAIN,
    STALE_REPEAT_COUNT,
)
from stream_monitor.pipeline.validation.sensors import (
    classify_reading_quality,
    exclude_implausible,
    is_repeated_report,
)
from stream_monitor.pipeline.validation.unit_hints import find_unit_hints


class ValidationOutput(NamedTuple):
    rows: RowTable  # the admitted rows, with the kind of each unusable or withheld reading changed
    point: Linearization
    residual: FloatArray  # (n, outputs) from a nominal engine, in units of noise
    exclusion: IntArray  # (n, sensors) Exclusion
    used: BoolArray  # (n, outputs) not excluded
    quality: IntArray  # (n,) ReadingQuality
    confirms_jump: BoolArray  # (n,) it confirms the jump of the previous reading


class _ValidationScan(NamedTuple):
    """The rows that the kernel reads, then those that it completes."""

    phase_index: IntArray
    values: FloatArray
    residual: FloatArray
    power: FloatArray
    kind: IntArray
    exclusion: IntArray
    quality: IntArray
    confirms_jump: BoolArray


def exclude_out_of_bounds(model: EngineModel, sensors: FloatArray) -> tuple[FloatArray, IntArray]:
    """Return the physically possible values, with NaN for the others, and their `Exclusion`."""
    in_bounds = (sensors >= model.bounds[:, 0]) & (sensors <= model.bounds[:, 1])
    exclusion = np.where(in_bounds, 0, Exclusion.OUT_OF_BOUNDS - np.isnan(sensors)).astype(np.uint8)
    return np.where(in_bounds, sensors, np.nan), exclusion


def validate_readings(
    model: EngineModel, state: ValidationState, rows: RowTable, sensors: FloatArray
) -> ValidationOutput:
    values, exclusion = exclude_out_of_bounds(model, sensors)
    context = create_validation_context(model)
    exclude_frozen(model, context, state, rows, values, exclusion)
    values[exclusion == Exclusion.FROZEN.value] = np.nan
    point = find_operating_point(model, values)
    residual = point.compute_residual(model.outputs.select_columns(values))
    quality = np.where(point.in_envelope, 0, ReadingQuality.OUTSIDE_ENVELOPE).astype(np.uint8)

    implausible = np.abs(residual) > MAX_SENSOR_DEVIATION * context.fleet_std
    implausible_count = implausible.sum(axis=1) + (exclusion == Exclusion.OUT_OF_BOUNDS).sum(axis=1)
    suspect = ((implausible_count > 1) | ~point.in_envelope) & (rows.kind != RowKind.SKIP)
    for row in np.flatnonzero(suspect):
        if len(find_unit_hints(model.manifest, sensors[row])) > 1:
            quality[row] = ReadingQuality.WRONG_UNIT

    scan = _ValidationScan(
        phase_index=rows.phase_index,
        values=values.astype(np.float32),
        residual=residual,
        power=point.power,
        kind=rows.kind.copy(),
        exclusion=exclusion,
        quality=quality,
        confirms_jump=np.zeros(len(quality), bool),
    )
    _validate_rows(context, state, scan)
    used = model.outputs.select_columns(exclusion) == Exclusion.NONE
    return ValidationOutput(
        rows._replace(kind=scan.kind),
        point,
        residual,
        exclusion,
        used,
        quality,
        scan.confirms_jump,
    )


@jit_kernel
def _validate_rows(
    context: ValidationContext, state: ValidationState, scan: _ValidationScan
) -> None:
    for row in range(len(scan.kind)):
        kind, phase_index = scan.kind[row], scan.phase_index[row]
        if kind != RowKind.UPDATE and kind != RowKind.ASSESS_ONLY:
            continue
        values, residual, exclusion = scan.values[row], scan.residual[row], scan.exclusion[row]
        initialized, last_values = state.initialized[phase_index], state.last_values[phase_index]
        if scan.quality[row] == ReadingQuality.GOOD:
            exclude_implausible(context, initialized, residual, exclusion)
            scan.quality[row] = classify_reading_quality(context, initialized, residual, exclusion)
        if scan.quality[row] == ReadingQuality.GOOD and kind == RowKind.UPDATE:
            stale_count = min(state.stale_count[phase_index] + 1, STALE_REPEAT_COUNT)
            if not is_repeated_report(context, last_values, values, exclusion):
                stale_count = 0
            state.stale_count[phase_index] = stale_count
            if stale_count == STALE_REPEAT_COUNT:
                scan.quality[row] = ReadingQuality.STALE
        if scan.quality[row] != ReadingQuality.GOOD:
            scan.kind[row] = RowKind.UNUSABLE
        elif kind == RowKind.UPDATE:
            power_change = scan.power[row] - state.power_ewma[phase_index]
            jump_count = exclude_jumps(
                context, state, phase_index, residual, power_change, exclusion
            )
            scan.confirms_jump[row] = jump_count == JUMP_CONFIRMED
            if jump_count > 1:
                scan.quality[row], scan.kind[row] = ReadingQuality.WITHHELD, RowKind.ASSESS_ONLY
                continue
            gain = 1.0 if scan.confirms_jump[row] else RESIDUAL_EWMA_GAIN
            state.power_ewma[phase_index] += gain * power_change
            _update_residual_ewma(context, state, phase_index, residual, exclusion, gain)
            for column in range(len(values)):
                last_values[column] = np.nan if exclusion[column] else values[column]


@jit_inline
def _update_residual_ewma(
    context: ValidationContext,
    state: ValidationState,
    phase_index: int,
    residual: FloatArray,
    exclusion: IntArray,
    gain: float,
) -> None:
    for j, column in enumerate(context.output_columns):
        if not state.initialized[phase_index, j] and not exclusion[column]:
            state.residual_ewma[phase_index, j], state.initialized[phase_index, j] = residual[j], 1
        else:
            state.residual_ewma[phase_index, j] += gain * context.change[j]
