"""Follow the levels of an aircraft's engines in one phase, and test the latest flights for a step.

A flight's deltas are the engines' levels, plus an error that they share, plus each engine's own
noise. Subtracting the mean innovation removes the shared error, which is most of the variance.
The test is a generalised likelihood ratio under a Student t distribution, so that one outlier is
not a step. The EGT is also tested alone, since an outlier in another output would hide its step.
Values are in units of one engine's noise, and NaN where there is none.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_monitor.arrays import FloatArray, IntArray
from stream_monitor.divergence import parameters as tuned
from stream_monitor.numerics.jit import jit_inline, jit_kernel, jit_subroutine
from stream_monitor.numerics.linalg import factorize_cholesky

# A series is the innovation of the engine in one slot minus the mean, or is that mean.
COMMON_SERIES = tuned.MAX_AIRCRAFT_ENGINES
NO_STEP = NO_OUTPUT = -1
OWN, SHARED = range(2)  # the two covariances


class LevelFilter(NamedTuple):
    level: FloatArray  # (slots, outputs)
    level_count: IntArray  # (slots, outputs) the flights in `level`; 0 restarts it
    covariance: FloatArray  # (2, outputs, outputs)
    covariance_count: IntArray  # (2, outputs)
    window: FloatArray  # (WINDOW_FLIGHTS, slots, outputs) the latest flights, oldest first


class FilterWorkspace(NamedTuple):
    series: FloatArray  # (WINDOW_FLIGHTS, slots + 1, outputs)
    whitened: FloatArray  # (WINDOW_FLIGHTS, outputs)
    factor: FloatArray  # (outputs, outputs)
    selected: IntArray  # (outputs,)
    weights: FloatArray  # (slots + 1,)


def create_level_filter(output_count: int) -> LevelFilter:
    shape = (tuned.MAX_AIRCRAFT_ENGINES, output_count)
    return LevelFilter(
        level=np.zeros(shape),
        level_count=np.zeros(shape, np.int64),
        covariance=np.zeros((2, output_count, output_count)),
        covariance_count=np.zeros((2, output_count), np.int64),
        window=np.full((tuned.WINDOW_FLIGHTS, *shape), np.nan),
    )


def create_filter_workspace(output_count: int) -> FilterWorkspace:
    return FilterWorkspace(
        series=np.empty((tuned.WINDOW_FLIGHTS, COMMON_SERIES + 1, output_count)),
        whitened=np.empty((tuned.WINDOW_FLIGHTS, output_count)),
        factor=np.empty((output_count, output_count)),
        selected=np.empty(output_count, np.int64),
        weights=np.empty(COMMON_SERIES + 1),
    )


def get_settled_levels(state: LevelFilter) -> FloatArray:
    return np.where(state.level_count >= tuned.SETTLING_FLIGHTS, state.level, np.nan)


@jit_subroutine
def compute_covariance_entry(state: LevelFilter, kind: int, i: int, j: int) -> float:
    """The estimate, shrunk towards its diagonal and inflated while it rests on few flights."""
    count = min(state.covariance_count[kind, i], state.covariance_count[kind, j])
    weight = tuned.SHRINKAGE_FLIGHTS * state.level.shape[1]
    shrinkage = weight / (weight + min(count, 2 / tuned.COVARIANCE_GAIN))
    if i == j:
        return state.covariance[kind, i, i] * (1 + weight / max(count, 1)) + tuned.MIN_STD**2
    return (1 - shrinkage) * state.covariance[kind, i, j]


def compute_series(levels: FloatArray, flights: FloatArray) -> FloatArray:
    """(flights, series, outputs) each engine's innovation minus its partners', then their mean.

    `flights` is (flights, slots, outputs). The result is NaN unless two engines have the output.
    """
    series = np.empty((len(flights), COMMON_SERIES + 1, levels.shape[1]))
    _fill_series(levels, flights, series)
    return series


@jit_kernel
def _fill_series(levels: FloatArray, flights: FloatArray, series: FloatArray) -> None:
    for flight, j in np.ndindex(len(flights), levels.shape[1]):
        column = series[flight, :, j]
        for slot in range(COMMON_SERIES):
            column[slot] = flights[flight, slot, j] - levels[slot, j]
        count = _subtract_mean(column)
        for slot in range(COMMON_SERIES + 1):
            scale = count / (count - 1) if slot < COMMON_SERIES else 1.0
            column[slot] *= scale if count > 1 else np.nan


@jit_inline
def _subtract_mean(column: FloatArray) -> int:
    """Move the mean of the slots into COMMON_SERIES, and return the count of those with a value."""
    total, count = 0.0, 0
    for slot in range(COMMON_SERIES):
        if not math.isnan(column[slot]):
            total, count = total + column[slot], count + 1
    column[COMMON_SERIES] = mean = total / count if count else np.nan
    for slot in range(COMMON_SERIES):
        column[slot] -= mean
    return count


def compute_covariances(state: LevelFilter) -> FloatArray:
    """(2, outputs, outputs) an engine's own covariance, and the shared one."""
    covariances = np.empty_like(state.covariance)
    _fill_covariances(state, covariances)
    return covariances


@jit_kernel
def _fill_covariances(state: LevelFilter, covariances: FloatArray) -> None:
    for kind, i, j in np.ndindex(covariances.shape):
        covariances[kind, i, j] = compute_covariance_entry(state, kind, i, j)


@jit_kernel
def add_flight(
    state: LevelFilter, deltas: FloatArray, egt_output: int, workspace: FilterWorkspace
) -> int:
    """Shift `deltas` (slots, outputs) into the window. Return the series that steps, or NO_STEP."""
    _update_filter(state, workspace)
    window = state.window
    for flight in range(len(window)):
        source = window[flight + 1] if flight + 1 < len(window) else deltas
        for slot in range(source.shape[0]):
            for j in range(source.shape[1]):
                window[flight, slot, j] = source[slot, j]
        _split_innovations(state, window[flight], workspace.series[flight])
    for series in range(COMMON_SERIES + 1):
        factor = tuned.COMMON_STEP_FACTOR if series == COMMON_SERIES else 1.0
        size = _whiten_series(state, series, len(window), workspace)
        threshold = factor * (tuned.STEP_OFFSET + tuned.STEP_PER_SENSOR * size)
        if _compute_log_ratio(workspace.whitened, size) > threshold:
            return series
    for series in range(COMMON_SERIES):
        if egt_output != NO_OUTPUT and _has_output_step(state, series, egt_output, workspace):
            return series
    return NO_STEP


@jit_subroutine
def _split_innovations(state: LevelFilter, deltas: FloatArray, series: FloatArray) -> None:
    """Fill `series`. An engine's is scaled to the variance of its own noise."""
    for j in range(deltas.shape[1]):
        for slot in range(COMMON_SERIES):
            settled = state.level_count[slot, j] >= tuned.SETTLING_FLIGHTS
            series[slot, j] = deltas[slot, j] - state.level[slot, j] if settled else np.nan
        count = _subtract_mean(series[:, j])
        scale = math.sqrt(count / (count - 1)) if count > 1 else np.nan
        for slot in range(COMMON_SERIES):
            series[slot, j] *= scale


@jit_subroutine
def _whiten_series(
    state: LevelFilter, series: int, flight_count: int, workspace: FilterWorkspace
) -> int:
    """Fill `workspace.whitened` from the outputs that these flights have; return their count."""
    kind, size = SHARED if series == COMMON_SERIES else OWN, 0
    selected, factor, whitened = workspace.selected, workspace.factor, workspace.whitened
    for j in range(len(selected)):
        usable = state.covariance_count[kind, j] >= tuned.MIN_COVARIANCE_FLIGHTS
        for flight in range(flight_count):
            usable &= not math.isnan(workspace.series[flight, series, j])
        if usable:
            selected[size] = j
            for k in range(size + 1):
                factor[size, k] = compute_covariance_entry(state, kind, j, selected[k])
            size += 1
    factorize_cholesky(factor, size)
    for flight in range(flight_count):
        for i in range(size):
            total = workspace.series[flight, series, selected[i]]
            for k in range(i):
                total -= factor[i, k] * whitened[flight, k]
            whitened[flight, i] = total / factor[i, i]
    return size


@jit_inline
def _has_output_step(state: LevelFilter, series: int, j: int, workspace: FilterWorkspace) -> bool:
    if state.covariance_count[OWN, j] < tuned.MIN_COVARIANCE_FLIGHTS:
        return False
    whitened, std = workspace.whitened, math.sqrt(compute_covariance_entry(state, OWN, j, j))
    for flight in range(len(whitened)):
        whitened[flight, 0] = workspace.series[flight, series, j] / std
    return _compute_log_ratio(whitened, 1) > tuned.EGT_STEP_THRESHOLD  # false with a NaN


@jit_subroutine
def _compute_log_ratio(whitened: FloatArray, size: int) -> float:
    """The log likelihood ratio of a step to the window's mean, from its first `size` columns."""
    ratio = 1.0
    for flight in range(len(whitened)):
        from_zero = from_mean = tuned.DEGREES_OF_FREEDOM
        for i in range(size):
            total = 0.0
            for other in range(len(whitened)):
                total += whitened[other, i]
            from_zero += whitened[flight, i] ** 2
            from_mean += (whitened[flight, i] - total / len(whitened)) ** 2
        ratio *= from_zero / from_mean
    return (tuned.DEGREES_OF_FREEDOM + size) / 2 * math.log(ratio)


@jit_inline
def _update_filter(state: LevelFilter, workspace: FilterWorkspace) -> None:
    """Update the levels and the covariances with the window's oldest flight."""
    deltas, series, weights = state.window[0], workspace.series[0], workspace.weights
    _split_innovations(state, deltas, series)
    for index in range(len(series)):
        size, squared_distance = _whiten_series(state, index, 1, workspace), 0.0
        for i in range(size):
            squared_distance += workspace.whitened[0, i] ** 2
        limit = tuned.CLIP_OFFSET + tuned.CLIP_PER_SENSOR * size
        weights[index] = math.sqrt(limit / squared_distance) if squared_distance > limit else 1.0
    _update_covariance(state, OWN, series[:COMMON_SERIES], weights[:COMMON_SERIES])
    _update_covariance(state, SHARED, series[COMMON_SERIES:], weights[COMMON_SERIES:])
    for j in range(deltas.shape[1]):
        common = 0.0 if math.isnan(series[COMMON_SERIES, j]) else series[COMMON_SERIES, j]
        for slot in range(COMMON_SERIES):
            own = deltas[slot, j] - state.level[slot, j] - common
            if not math.isnan(own):
                state.level_count[slot, j] += 1
                gain = max(tuned.LEVEL_GAIN, 1 / state.level_count[slot, j])
                weight = 1.0 if math.isnan(series[slot, j]) else weights[slot]
                state.level[slot, j] += gain * weight * own
            # Absent engines follow too, so that the shared error always cancels in a difference.
            state.level[slot, j] += tuned.LEVEL_GAIN * weights[COMMON_SERIES] * common


@jit_subroutine
def _update_covariance(
    state: LevelFilter, kind: int, series: FloatArray, weights: FloatArray
) -> None:
    """Each output has its own gain, applied on both sides so that the result stays a covariance."""
    size, series_count = series.shape[1], 0
    for index in range(len(series)):
        present = False
        for j in range(size):
            present |= not math.isnan(series[index, j])
        series_count += present
    covariance, counts = state.covariance[kind], state.covariance_count[kind]
    for i in range(size):
        for index in range(len(series)):
            if not math.isnan(series[index, i]):
                counts[i] += 1
                break
    for i in range(size):
        for j in range(i + 1):
            total, seen_i, seen_j = 0.0, False, False
            for index in range(len(series)):
                product = series[index, i] * series[index, j] * weights[index] ** 2
                total += 0.0 if math.isnan(product) else product / series_count
                seen_i |= not math.isnan(series[index, i])
                seen_j |= not math.isnan(series[index, j])
            gain_i = max(tuned.COVARIANCE_GAIN, 1 / counts[i]) if seen_i else 0.0
            gain_j = max(tuned.COVARIANCE_GAIN, 1 / counts[j]) if seen_j else 0.0
            covariance[i, j] *= math.sqrt((1 - gain_i) * (1 - gain_j))
            covariance[i, j] += math.sqrt(gain_i * gain_j) * total
            covariance[j, i] = covariance[i, j]
