"""The kernel that runs the margin's filter, its events and its tests over the rows of a batch."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from stream_monitor.arrays import FloatArray, IntArray
from stream_monitor.numerics.jit import jit_kernel, jit_subroutine
from stream_monitor.pipeline.admission.rows import RowKind, RowTable
from stream_monitor.pipeline.prognosis.margin_filter import (
    LEVEL,
    MODE_COUNT,
    SLOPE,
    STATE_SIZE,
    add_jump,
    discard_recovery,
    merge_modes,
    update_modes,
)
from stream_monitor.pipeline.state.schema import Stored

# Readings on each side of a wash before its recovery is given. A design choice.
MIN_RECOVERY_READINGS = 4
# K per 1,000 cycles, and K: the priors of the slope, and of the jump at a wash or a probe's change.
# Design choices that are wide for published rates of deterioration and wash recoveries.
INITIAL_SLOPE_STD, JUMP_STD = 30.0, 20.0
# Cycles. The mean recovery per cycle is averaged over several wash intervals.
RECOVERY_TIME_CONSTANT = 3000.0
# The noise is a moving average of squared differences between readings. Its prior is worth the
# first count of readings, and its memory the second. Design choices.
NOISE_PRIOR_READINGS, NOISE_MEMORY_READINGS = 4, 60
# Multiple of the variance at which such a difference is clipped, so that a jump is not noise: 3σ.
MAX_NOISE_SAMPLE = 9.0
# K. The smallest noise, for a series that is constant or was smoothed already.
MIN_NOISE_STD = 0.05
# So many successive readings this many σ to one side of the level are a jump, and not outliers.
JUMP_READINGS, JUMP_SIGMAS = 3, 4.0
# K, and K per reading. A jump beyond the first, which exceeds a usual wash, is taken at once. The
# level follows a smaller one at the second. Design choices.
MIN_IMMEDIATE_JUMP, MAX_JUMP_RATE = 15.0, 1.5
# The CUSUM test for an unreported wash. Its allowance for each reading is in σ, but at least the
# second value in K. Its threshold is in allowances, and one reading adds at most the fourth value.
# Empirical: it finds a recovery of 2σ in about seven readings.
CUSUM_ALLOWANCE, MIN_CUSUM_ALLOWANCE, CUSUM_THRESHOLD, MAX_CUSUM_INCREMENT = 1.0, 1.5, 7.0, 2.0
# Readings after a start or a known jump in which the level settles, and that test is suspended.
SETTLING_READINGS = 16
# Readings after a wash, and cycles before it, in which the filter cannot separate a sudden fault
# from the recovery. Empirical: a later 3% leak moves the recovery by under 1 K.
CONFOUNDED_READINGS, CONFOUNDED_CYCLES = 24, 10
NO_FAULT_ONSET = -(2**31)  # before any cycle


class MarginState(NamedTuple):
    """For each engine, in the EGT sensor's unit. Only `cycle` is an age; others are reported."""

    probabilities: Annotated[FloatArray, Stored("f4", MODE_COUNT)]
    means: Annotated[FloatArray, Stored("f4", MODE_COUNT, STATE_SIZE)]
    covariances: Annotated[FloatArray, Stored("f4", MODE_COUNT, STATE_SIZE, STATE_SIZE)]
    noise_variance: Annotated[FloatArray, Stored("f4")]
    last_margin: Annotated[FloatArray, Stored("f4")]
    nominal: Annotated[FloatArray, Stored("f8")]  # as of the last reading; 0 if unknown
    washed_cycles: Annotated[FloatArray, Stored("f4")]  # since the first wash, with forgetting
    cusum: Annotated[FloatArray, Stored("f4")]
    cusum_level: Annotated[FloatArray, Stored("f4")]  # the level when `cusum` was last 0
    cusum_cycle: Annotated[IntArray, Stored("i4")]  # of the first reading since then
    cycle: Annotated[IntArray, Stored("i4")]
    reading_count: Annotated[IntArray, Stored("i4")]
    wash_cycle: Annotated[IntArray, Stored("i4")]  # + 1, and 0 for none
    unreported_wash_cycle: Annotated[IntArray, Stored("i4")]  # + 1, and 0 for none
    since_wash: Annotated[IntArray, Stored("u1")]  # 1 + readings since; 0 if it has no recovery
    settling_count: Annotated[IntArray, Stored("u1")]  # readings that remain
    outlier_run: Annotated[IntArray, Stored("i1")]  # negative below the level


class MarginSeries(NamedTuple):
    """The margins of a batch's rows, and the constants of their sensor."""

    margin: FloatArray  # (n,) float64, NaN where a row has none
    # (n,) float64: the margin of a nominal engine. A new red line or rating changes it, and moves
    # the level at once.
    nominal: FloatArray
    fault_onset: IntArray  # (n,) the age at which a sudden fault began, or `NO_FAULT_ONSET`
    noise_std: float  # of one margin. It is a prior: each engine's own is learnt.
    kelvin: float  # one kelvin in the margin's unit
    sensor_column: int  # of the EGT sensor


class MarginEstimates(NamedTuple):
    """The filter and the fields of `MarginState` after each row that has a margin, else zeros."""

    moments: FloatArray  # (n, STATE_SIZE + 1, STATE_SIZE) as `merge_modes` returns them
    probabilities: FloatArray  # (n, MODE_COUNT)
    washed_cycles: FloatArray
    cycle: IntArray
    reading_count: IntArray
    wash_cycle: IntArray
    unreported_wash_cycle: IntArray
    since_wash: IntArray


def scan_margins(state: MarginState, rows: RowTable, series: MarginSeries) -> MarginEstimates:
    """Update `state` with the margins and the events of `rows`."""
    row_count = len(rows.kind)
    estimates = MarginEstimates(
        np.zeros((row_count, STATE_SIZE + 1, STATE_SIZE)),
        np.zeros((row_count, MODE_COUNT)),
        np.zeros(row_count),
        *np.zeros((5, row_count), np.int64),
    )
    workspace = np.empty((MODE_COUNT + 1, STATE_SIZE + 1, STATE_SIZE))
    _scan_rows(state, rows, series, estimates, workspace)
    return estimates


@jit_kernel
def _scan_rows(
    state: MarginState,
    rows: RowTable,
    series: MarginSeries,
    estimates: MarginEstimates,
    workspace: FloatArray,
) -> None:
    kelvin = series.kelvin
    for row in range(len(rows.kind)):
        engine, kind, cycle = rows.engine_index[row], rows.kind[row], rows.cycle[row]
        probabilities, means = state.probabilities[engine], state.means[engine]
        covariances, margin = state.covariances[engine], series.margin[row]
        reported_cycle = rows.reported_cycle[row]
        is_wash, jump_variance = kind == RowKind.WASH, 0.0
        is_summed = is_wash and state.washed_cycles[engine] > 0
        if kind == RowKind.SHOP_VISIT:
            state.reading_count[engine] = state.since_wash[engine] = 0
            state.wash_cycle[engine] = state.unreported_wash_cycle[engine] = 0
            state.washed_cycles[engine] = 0
        elif is_wash:
            state.wash_cycle[engine], state.unreported_wash_cycle[engine] = reported_cycle + 1, 0
            state.since_wash[engine] = state.reading_count[engine] >= MIN_RECOVERY_READINGS
            state.washed_cycles[engine] = max(state.washed_cycles[engine], 1.0)
        if is_wash or (kind == RowKind.SENSOR_CHANGE and rows.subject[row] == series.sensor_column):
            jump_variance = JUMP_STD * JUMP_STD * kelvin * kelvin
            state.settling_count[engine] = SETTLING_READINGS

        is_update = kind == RowKind.UPDATE and not math.isnan(margin)
        elapsed_cycles = float(max(cycle - state.cycle[engine], 0))
        if is_update and state.reading_count[engine] == 0:
            _start_filter(state, engine, margin, series.noise_std, kelvin)
        elif is_update:
            shift = series.nominal[row] - state.nominal[engine] if state.nominal[engine] else 0.0
            state.last_margin[engine] += shift
            state.cusum_level[engine] += shift
            _shift_level(means, shift)
            jump_variance = _screen_reading(
                state, engine, margin, reported_cycle, elapsed_cycles, kelvin
            )
        if jump_variance > 0:
            add_jump(means, covariances, jump_variance, is_wash, is_summed)
        if is_update:
            if state.reading_count[engine]:
                decay = math.exp(-elapsed_cycles / RECOVERY_TIME_CONSTANT)
                if state.washed_cycles[engine] > 0:
                    state.washed_cycles[engine] *= decay
                    state.washed_cycles[engine] += (1 - decay) * RECOVERY_TIME_CONSTANT
                noise_variance = float(state.noise_variance[engine])
                update_modes(
                    probabilities,
                    means,
                    covariances,
                    margin,
                    noise_variance,
                    elapsed_cycles,
                    decay,
                    kelvin,
                    workspace,
                )
            state.cycle[engine], state.last_margin[engine] = cycle, margin
            state.nominal[engine] = series.nominal[row]
            state.reading_count[engine] += 1
            state.since_wash[engine] += 0 < state.since_wash[engine] <= CONFOUNDED_READINGS
            wash_age = state.wash_cycle[engine] - 1 + cycle - reported_cycle
            is_settling = 0 < state.since_wash[engine] <= CONFOUNDED_READINGS
            if is_settling and series.fault_onset[row] > wash_age - CONFOUNDED_CYCLES:
                state.since_wash[engine] = 0
                discard_recovery(means, covariances)

        if state.reading_count[engine] and not math.isnan(margin):
            for mode in range(MODE_COUNT):
                estimates.probabilities[row, mode] = probabilities[mode]
            merge_modes(estimates.probabilities[row], means, covariances, estimates.moments[row])
            estimates.washed_cycles[row] = state.washed_cycles[engine]
            estimates.cycle[row] = state.cycle[engine]
            estimates.reading_count[row] = state.reading_count[engine]
            estimates.wash_cycle[row] = state.wash_cycle[engine]
            estimates.unreported_wash_cycle[row] = state.unreported_wash_cycle[engine]
            estimates.since_wash[row] = state.since_wash[engine]


@jit_subroutine
def _start_filter(
    state: MarginState, engine: int, margin: float, noise_std: float, kelvin: float
) -> None:
    noise_std, slope_std = max(noise_std, MIN_NOISE_STD * kelvin), INITIAL_SLOPE_STD * kelvin
    state.noise_variance[engine] = noise_std * noise_std
    state.settling_count[engine], state.outlier_run[engine] = SETTLING_READINGS, 0
    for mode in range(MODE_COUNT):
        state.probabilities[engine, mode] = 1 / MODE_COUNT
        mean, covariance = state.means[engine, mode], state.covariances[engine, mode]
        for i in range(STATE_SIZE):
            mean[i] = 0
            for j in range(STATE_SIZE):
                covariance[i, j] = 0
        mean[LEVEL], covariance[LEVEL, LEVEL] = margin, noise_std * noise_std
        covariance[SLOPE, SLOPE] = slope_std * slope_std


@jit_subroutine
def _shift_level(means: FloatArray, shift: float) -> None:
    for mode in range(MODE_COUNT):
        means[mode, LEVEL] += shift


@jit_subroutine
def _screen_reading(
    state: MarginState, engine: int, margin: float, cycle: int, elapsed_cycles: float, kelvin: float
) -> float:
    """Update the noise and the test for a wash. Return the variance of an immediate jump, or 0."""
    level, noise_variance = 0.0, float(state.noise_variance[engine])
    variance = noise_variance
    for mode in range(MODE_COUNT):
        probability, mean = state.probabilities[engine, mode], state.means[engine, mode]
        level += probability * (mean[LEVEL] + mean[SLOPE] * elapsed_cycles / 1000)
        variance += probability * state.covariances[engine, mode, LEVEL, LEVEL]

    difference, min_std = margin - state.last_margin[engine], MIN_NOISE_STD * kelvin
    sample = min(difference * difference / 2, MAX_NOISE_SAMPLE * noise_variance)
    memory = min(state.reading_count[engine] + NOISE_PRIOR_READINGS, NOISE_MEMORY_READINGS)
    state.noise_variance[engine] = max(
        noise_variance + (sample - noise_variance) / memory, min_std * min_std
    )

    if state.cusum[engine] == 0:
        state.cusum_level[engine], state.cusum_cycle[engine] = level, cycle
    allowance = max(CUSUM_ALLOWANCE * math.sqrt(noise_variance), MIN_CUSUM_ALLOWANCE * kelvin)
    increment = min((margin - state.cusum_level[engine]) / allowance - 1, MAX_CUSUM_INCREMENT)
    state.cusum[engine] = max(state.cusum[engine] + increment, 0.0)
    if state.settling_count[engine]:
        state.settling_count[engine] -= 1
        state.cusum[engine] = 0
    elif state.cusum[engine] > CUSUM_THRESHOLD:
        state.unreported_wash_cycle[engine] = state.cusum_cycle[engine] + 1
        state.settling_count[engine] = SETTLING_READINGS

    innovation, run = margin - level, state.outlier_run[engine]
    if innovation * innovation < JUMP_SIGMAS * JUMP_SIGMAS * variance:
        run = 0
    else:
        run = max(run, 0) + 1 if innovation > 0 else min(run, 0) - 1
    state.outlier_run[engine] = min(max(run, 1 - JUMP_READINGS), JUMP_READINGS - 1)
    if abs(run) < JUMP_READINGS:
        return 0.0
    if abs(innovation) > MIN_IMMEDIATE_JUMP * kelvin:
        state.outlier_run[engine] = 0
        return innovation * innovation
    max_shift = MAX_JUMP_RATE * kelvin
    _shift_level(state.means[engine], min(max(innovation, -max_shift), max_shift))
    return 0.0
