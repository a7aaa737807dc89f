"""The kernel that runs the filter, the maintenance and the network over the rows of a batch."""

import math
from typing import NamedTuple

import numpy as np

from stream_monitor.arrays import BoolArray, FloatArray, IntArray
from stream_monitor.numerics.jit import jit_inline, jit_kernel
from stream_monitor.numerics.linalg import impute_conditional_mean
from stream_monitor.pipeline.admission.rows import RowKind, RowTable
from stream_monitor.pipeline.diagnosis import parameters as tuned
from stream_monitor.pipeline.diagnosis.baseline_filter import (
    compute_wear_variance,
    restart_filter,
    update_filter,
    update_slope_prior,
)
from stream_monitor.pipeline.diagnosis.confirmed_faults import is_step_in_initial_baseline
from stream_monitor.pipeline.diagnosis.context import (
    INITIAL_BASELINE,
    LEVEL,
    POWER_SLOPE,
    STEP,
    BaselineFilterParameters,
    BaselineFilterState,
)
from stream_monitor.pipeline.diagnosis.egt_estimates import EgtParameters, estimate_egt
from stream_monitor.pipeline.diagnosis.maintenance import (
    MaintenanceContext,
    apply_maintenance,
    defer_for_jump,
    queue_maintenance,
)
from stream_monitor.pipeline.diagnosis.network import GRADUAL, SUDDEN
from stream_monitor.pipeline.diagnosis.posterior_cache import PosteriorCache, QueryContext
from stream_monitor.pipeline.diagnosis.queries import update_posteriors
from stream_monitor.pipeline.diagnosis.sensor_tracking import has_baseline


class DiagnosisContext(NamedTuple):
    """The constants of an engine type, and workspace."""

    filter: BaselineFilterParameters
    query: QueryContext
    maintenance: MaintenanceContext
    power_gain: FloatArray  # (outputs,)
    input_columns: IntArray
    egt: EgtParameters


class CorrectedReadings(NamedTuple):
    """What the kernel reads of the validation's and the correction's outputs."""

    reference_residual: FloatArray
    power: FloatArray
    used: BoolArray
    exclusion: IntArray
    confirms_jump: BoolArray


class BaselineShifts(NamedTuple):
    """Shifts are (n, outputs), in units of noise at the reference condition."""

    warmed_up: BoolArray  # (n,)
    has_baseline: BoolArray  # (n, outputs)
    delta: FloatArray  # this reading minus the initial baseline
    wear: FloatArray  # the level minus the initial baseline
    step: FloatArray  # the shift that sudden faults have caused
    wear_variance: FloatArray  # (n,) in multiples of one reading's


class FaultPosteriors(NamedTuple):
    probability: FloatArray  # (n, onsets, faults) of class L or worse
    severity: IntArray  # (n, onsets, faults) index into SEVERITIES
    any_class_percent: IntArray  # (n, faults) valid only where the sudden probability is positive
    onset_cycle: IntArray  # (n, onsets) of the step, and of the initial baseline


class EgtEstimates(NamedTuple):
    """Every array is (n,), in units of noise, and NaN where there is no value."""

    reading: FloatArray  # from a nominal engine, minus the error that all sensors share
    rise: FloatArray  # of this reading above the trend


def allocate_scan_outputs(
    row_count: int, output_count: int, fault_count: int
) -> tuple[BaselineShifts, FaultPosteriors, EgtEstimates]:
    shifts = BaselineShifts(
        warmed_up=np.zeros(row_count, bool),
        has_baseline=np.zeros((row_count, output_count), bool),
        delta=np.zeros((row_count, output_count), np.float32),
        wear=np.zeros((row_count, output_count), np.float32),
        step=np.zeros((row_count, output_count), np.float32),
        wear_variance=np.ones(row_count, np.float32),
    )
    faults = FaultPosteriors(
        probability=np.zeros((row_count, 2, fault_count), np.float32),
        severity=np.zeros((row_count, 2, fault_count), np.uint8),
        any_class_percent=np.zeros((row_count, fault_count), np.uint8),
        onset_cycle=np.zeros((row_count, 2), np.int64),
    )
    return shifts, faults, EgtEstimates(*np.full((2, row_count), np.nan, np.float32))


@jit_kernel
def scan_baselines(
    context: DiagnosisContext,
    state: BaselineFilterState,
    cache: PosteriorCache,
    phase_indices: IntArray,
    rows: RowTable,
    readings: CorrectedReadings,
    shifts: BaselineShifts,
    faults: FaultPosteriors,
    egt: EgtEstimates,
) -> None:
    """Update `state` and `cache` with each row, and fill its row of the last three arguments."""
    parameters = context.filter
    for row in range(len(rows.kind)):
        kind, phase_index, cycle = rows.kind[row], rows.phase_index[row], rows.cycle[row]
        if RowKind.WASH <= kind <= RowKind.INSTALL:
            subject = rows.subject[row]
            for index in phase_indices[rows.engine_index[row]]:
                if index and state.reading_count[index]:  # it may begin later in the batch
                    queue_maintenance(
                        context.maintenance,
                        context.query.signatures,
                        state,
                        cache,
                        index,
                        kind,
                        subject,
                        cycle,
                    )
        if kind != RowKind.UPDATE and kind != RowKind.ASSESS_ONLY:
            continue
        residual, used = readings.reference_residual[row], readings.used[row]
        level = state.estimate[phase_index, LEVEL]
        power = _infer_power(
            parameters, context.power_gain, level, residual, used, readings.power[row]
        )
        maintenance_due = (
            cache.pending_maintenance[phase_index] > 0
            and cycle > cache.maintenance_cycle[phase_index]
        )
        if kind == RowKind.UPDATE and not (
            maintenance_due and defer_for_jump(cache, phase_index, readings.exclusion[row])
        ):
            if readings.confirms_jump[row] and _lacks_baseline(state, phase_index, used):
                restart_filter(state, phase_index)  # the first reading was the outlier
                cache.step_maintenance[phase_index] = 0
            if maintenance_due:
                apply_maintenance(state, cache, phase_index, used, cycle)
            update_slope_prior(state, phase_index, readings.power[row], power)
            update_filter(parameters, state, phase_index, residual, used, power, cycle)
            weights = cache.imputation_weight[phase_index]
            for k, column in enumerate(context.input_columns):
                imputed = readings.exclusion[row, column]
                weights[k] = 1 if imputed else tuned.IMPUTATION_DECAY * weights[k]
            if state.reading_count[phase_index] >= tuned.WARM_UP_READINGS:
                update_posteriors(context.query, parameters, state, cache, phase_index)
        if state.reading_count[phase_index]:
            _record_shifts(state, cache, phase_index, residual, power, shifts, row)
            _record_posteriors(state, cache, phase_index, faults, row)
            output = context.egt.output
            if math.isfinite(residual[output]) and state.settling_count[phase_index, output]:
                egt.reading[row], egt.rise[row] = estimate_egt(
                    context.egt, parameters, state, cache, phase_index, residual, power
                )


@jit_inline
def _lacks_baseline(state: BaselineFilterState, phase_index: int, used: BoolArray) -> bool:
    """Whether too few readings agree with the first. One with an excluded sensor does not count."""
    last_was_partial = False
    for j in range(len(used)):
        last_was_partial |= used[j] and math.isnan(state.last_residual[phase_index, j])
    return state.reading_count[phase_index] - last_was_partial < tuned.MIN_BASELINE_READINGS


@jit_inline
def _infer_power(
    parameters: BaselineFilterParameters,
    power_gain: FloatArray,
    level: FloatArray,
    residual: FloatArray,
    used: BoolArray,
    measured_power: float,
) -> float:
    """The power that the outputs imply. A slope in the measured power would fit its noise."""
    shift, missing_mask = parameters.shift, parameters.missing_mask
    for j in range(len(residual)):
        shift[j], missing_mask[j] = residual[j] - level[j], not used[j]
    impute_conditional_mean(parameters.precision, shift, missing_mask, parameters.workspace)
    power = float(measured_power)
    for j in range(len(residual)):
        power += power_gain[j] * (shift[j] + level[j])
    return power


@jit_inline
def _record_shifts(
    state: BaselineFilterState,
    cache: PosteriorCache,
    phase_index: int,
    residual: FloatArray,
    power: float,
    shifts: BaselineShifts,
    row: int,
) -> None:
    estimate = state.estimate[phase_index]
    shifts.warmed_up[row] = state.reading_count[phase_index] >= tuned.WARM_UP_READINGS
    shifts.wear_variance[row] = compute_wear_variance(state.covariance[phase_index])
    # A step counts only if it changes a fault. It is then part of health, even after an install.
    step_weight = np.float32(cache.step_relevance[phase_index] >= tuned.FAULT_PROBABILITY)
    baseline_weight = step_weight * np.float32(is_step_in_initial_baseline(cache, phase_index))
    for j in range(len(residual)):
        baseline = estimate[INITIAL_BASELINE, j] - baseline_weight * estimate[STEP, j]
        shifts.has_baseline[row, j] = has_baseline(state, phase_index, j)
        shifts.delta[row, j] = residual[j] - baseline - power * estimate[POWER_SLOPE, j]
        shifts.wear[row, j] = estimate[LEVEL, j] - baseline
        shifts.step[row, j] = (
            cache.confirmed_shift[phase_index, j] + step_weight * estimate[STEP, j]
        )


@jit_inline
def _record_posteriors(
    state: BaselineFilterState,
    cache: PosteriorCache,
    phase_index: int,
    faults: FaultPosteriors,
    row: int,
) -> None:
    is_relevant = cache.step_relevance[phase_index] >= tuned.MIN_CONFIRMED_RELEVANCE
    step_cycle = state.step_cycle if is_relevant else cache.confirmed_cycle
    faults.onset_cycle[row, SUDDEN] = step_cycle[phase_index]
    faults.onset_cycle[row, GRADUAL] = state.first_cycle[phase_index]
    for fault in range(faults.probability.shape[2]):
        faults.any_class_percent[row, fault] = cache.any_class_percent[phase_index, fault]
        for onset in range(2):
            faults.probability[row, onset, fault] = cache.probability[phase_index, onset, fault]
            faults.severity[row, onset, fault] = cache.severity[phase_index, onset, fault]
