"""A fixed-size summary of an engine's whole history: the features of the remaining-life net.

The summary is a few moving averages of absolute health, with the engine's age and shop visits. For
wear that grows exponentially under white noise, such averages hold nearly all the information
about its level and rate. A wash needs no record, because it shows in the averages.

If the life counts down to failure, an overhaul (a shop visit of every component) gives the engine
the features of a new one. A life to the next shop visit keeps them, because it is learnt from them.

The age of an engine that has reported no cycle is unknown until an overhaul, because the flights
that the history counts from its times need not start from new.
"""

from enum import IntEnum
from typing import Annotated, NamedTuple

import numpy as np

from stream_monitor.arrays import BoolArray, FloatArray, IntArray
from stream_monitor.numerics.jit import jit_inline, jit_kernel
from stream_monitor.pipeline.admission.rows import RowKind, RowTable
from stream_monitor.pipeline.state.schema import Stored, create_record_type, view_records

# Cycles, one for each exponentially weighted window. A shop visit empties these windows.
EWMA_TIME_CONSTANTS = np.array([5.0, 14.0, 40.0, 110.0, 400.0, np.inf])
RUN_WINDOW = len(EWMA_TIME_CONSTANTS) - 1  # does not decay
# The last window is the initial baseline. Readings after this many have a rapidly falling weight.
BASELINE_WINDOW = len(EWMA_TIME_CONSTANTS)
BASELINE_WINDOW_READINGS = 25.0
WINDOW_COUNT = BASELINE_WINDOW + 1

_DECAY_PER_CYCLE = np.exp(-1.0 / EWMA_TIME_CONSTANTS)


class LifeFeature(IntEnum):
    """The columns of the net's input. The last three are the first column of a block.

    The net of a version 1 bundle takes the columns from `AGE` on.
    """

    AGE_UNKNOWN = 0  # 1 if `AGE` counts from the first reading, and otherwise 0
    MEAN_POWER = 1
    AGE = 2
    UNOBSERVED_CYCLES = 3
    READING_COUNT = 4
    RUN_LENGTH = 5
    VISIT_COUNT = 6
    PREVIOUS_RUN_LENGTH = 7
    WEIGHTS = 8  # (windows,)
    LAGS = WEIGHTS + WINDOW_COUNT  # (windows,)
    MEANS = LAGS + WINDOW_COUNT  # (windows, wear modes)


class HealthEstimate(NamedTuple):
    """From each reading alone."""

    health: FloatArray  # (n, health) float32, per cent from a nominal engine
    weight: FloatArray  # (n,) float32; about 1 for a typical reading
    power: FloatArray  # (n,) float32; about −1 to 1 across the envelope


class LifeSummary(NamedTuple):
    """For each engine. Nothing in it depends on a bundle's wear modes."""

    reading_count: Annotated[IntArray, Stored("i4")]
    first_cycle: Annotated[IntArray, Stored("i4")]
    cycle: Annotated[IntArray, Stored("i4")]
    visit_count: Annotated[IntArray, Stored("i4", "parts")]
    visit_cycle: Annotated[IntArray, Stored("i4", "parts")]
    previous_run_length: Annotated[IntArray, Stored("i4", "parts")]  # between the last visits
    weight: Annotated[FloatArray, Stored("f4", WINDOW_COUNT)]
    lag: Annotated[FloatArray, Stored("f4", WINDOW_COUNT)]  # from a window's centroid to `cycle`
    mean: Annotated[FloatArray, Stored("f4", WINDOW_COUNT, "health")]
    mean_power: Annotated[FloatArray, Stored("f4")]  # over `RUN_WINDOW`
    has_reported_cycle: Annotated[IntArray, Stored("u1")]
    # These two are updated by `margin_life`.
    margin_count: Annotated[IntArray, Stored("u1")]  # readings averaged in `margin_offset`
    margin_offset: Annotated[FloatArray, Stored("f4")]  # published minus implied by health


def create_life_summaries(
    engine_count: int, component_count: int, health_count: int
) -> LifeSummary:
    """Empty summaries outside a state store, for training."""
    sizes = {"parts": component_count + 1, "health": health_count}
    record_type = create_record_type(LifeSummary, sizes.__getitem__)
    # At least two records, so that the views are strided like a store's and share its kernel.
    return view_records(LifeSummary, np.zeros(max(engine_count, 2), record_type))


def update_life_summaries(
    summaries: LifeSummary,
    rows: RowTable,
    is_counted: BoolArray,
    estimate: HealthEstimate,
    projection: FloatArray,
    renewed_components: int,
    mask: BoolArray,
) -> FloatArray:
    """Apply each row to its engine's summary, and return the features of the rows in `mask`.

    A run starts at cycle 0, and at each shop visit of a component in the bit mask
    `renewed_components`, which is 0 for a life to failure. `projection` is (wear modes, health).
    `is_counted` is true for a reading that reported no cycle.
    """
    feature_count = LifeFeature.MEANS + WINDOW_COUNT * len(projection)
    features = np.empty((mask.sum(), feature_count), np.float32)
    _scan_life_summaries(
        summaries, rows, is_counted, estimate, projection, renewed_components, mask, features
    )
    return features


@jit_kernel
def _scan_life_summaries(
    state: LifeSummary,
    rows: RowTable,
    is_counted: BoolArray,
    estimate: HealthEstimate,
    projection: FloatArray,
    renewed_components: int,
    mask: BoolArray,
    features: FloatArray,
) -> None:
    feature_row = 0
    for row in range(len(mask)):
        kind, engine, cycle = rows.kind[row], rows.engine_index[row], rows.cycle[row]
        health = estimate.health[row]
        if kind == RowKind.UPDATE:
            state.has_reported_cycle[engine] |= not is_counted[row]
            _update_moving_averages(state, engine, cycle, health, estimate.weight[row])
            gain = estimate.weight[row] / state.weight[engine, RUN_WINDOW]
            state.mean_power[engine] += gain * (estimate.power[row] - state.mean_power[engine])
        elif kind == RowKind.SHOP_VISIT:
            _record_shop_visit(state, engine, cycle, rows.subject[row], renewed_components)
        if mask[row]:
            features[feature_row, LifeFeature.MEAN_POWER.value] = state.mean_power[engine]
            _write_age_features(
                state, engine, cycle, is_counted[row], renewed_components, features[feature_row]
            )
            _write_wear_features(state, engine, health, projection, features[feature_row])
            feature_row += 1


@jit_inline
def _update_moving_averages(
    state: LifeSummary, engine: int, cycle: int, health: FloatArray, weight: float
) -> None:
    if state.reading_count[engine] == 0:
        state.first_cycle[engine] = state.cycle[engine] = cycle
    elapsed = max(cycle - state.cycle[engine], 0)
    for window in range(WINDOW_COUNT):
        old_weight, new_weight = float(state.weight[engine, window]), float(weight)
        if window == BASELINE_WINDOW:
            new_weight /= 1.0 + (state.reading_count[engine] / BASELINE_WINDOW_READINGS) ** 4
        else:
            old_weight *= _DECAY_PER_CYCLE[window] ** elapsed
        gain = np.float32(new_weight / (old_weight + new_weight))
        state.weight[engine, window] = old_weight + new_weight
        state.lag[engine, window] = (state.lag[engine, window] + elapsed) * (1 - gain)
        mean = state.mean[engine, window]
        for j in range(len(health)):
            mean[j] += gain * (health[j] - mean[j])
    state.cycle[engine] += elapsed
    state.reading_count[engine] += 1


@jit_inline
def _record_shop_visit(
    state: LifeSummary, engine: int, cycle: int, component_mask: int, renewed_components: int
) -> None:
    for j in range(state.visit_count.shape[1]):
        if component_mask >> j & 1 and cycle > state.visit_cycle[engine, j]:
            state.previous_run_length[engine, j] = cycle - state.visit_cycle[engine, j]
            state.visit_cycle[engine, j] = cycle
            state.visit_count[engine, j] += 1
    # The readings since a backdated visit describe the engine as it is now, so they are kept.
    if cycle >= state.cycle[engine]:
        for window in range(BASELINE_WINDOW):
            state.weight[engine, window] = 0
        if _get_overhaul_cycle(state, engine, renewed_components) == cycle:
            state.weight[engine, BASELINE_WINDOW] = state.reading_count[engine] = 0


@jit_inline
def _get_overhaul_cycle(state: LifeSummary, engine: int, renewed_components: int) -> int:
    """The cycle from which age counts: that of the oldest component's last shop visit."""
    cycle = 0 if renewed_components else state.visit_cycle[engine, 0]
    for j in range(state.visit_cycle.shape[1] - 1):  # the last part is the bleed valve
        cycle = min(cycle, state.visit_cycle[engine, j])
    return cycle


@jit_inline
def _write_age_features(
    state: LifeSummary,
    engine: int,
    cycle: int,
    is_counted: bool,
    renewed_components: int,
    features: FloatArray,
) -> None:
    cycle = max(cycle, state.cycle[engine])
    overhaul_cycle = _get_overhaul_cycle(state, engine, renewed_components)
    is_age_unknown = is_counted and not state.has_reported_cycle[engine] and overhaul_cycle == 0
    if is_age_unknown:
        overhaul_cycle = state.first_cycle[engine] - 1
    age = max(cycle - overhaul_cycle, 0)
    run_length, visit_count, previous_run_length = age, 0, 0
    for j in range(state.visit_count.shape[1]):
        since_visit = max(cycle - state.visit_cycle[engine, j], 0)
        if renewed_components >> j & 1 and since_visit < run_length:
            run_length, visit_count = since_visit, state.visit_count[engine, j]
            previous_run_length = state.previous_run_length[engine, j]
    features[LifeFeature.AGE_UNKNOWN.value] = is_age_unknown
    features[LifeFeature.AGE.value] = age
    unobserved_cycles = state.first_cycle[engine] - overhaul_cycle - 1
    features[LifeFeature.UNOBSERVED_CYCLES.value] = max(unobserved_cycles, 0)
    features[LifeFeature.READING_COUNT.value] = max(state.reading_count[engine], 1)
    features[LifeFeature.RUN_LENGTH.value] = run_length
    features[LifeFeature.VISIT_COUNT.value] = visit_count
    features[LifeFeature.PREVIOUS_RUN_LENGTH.value] = previous_run_length


@jit_inline
def _write_wear_features(
    state: LifeSummary,
    engine: int,
    health: FloatArray,
    projection: FloatArray,
    features: FloatArray,
) -> None:
    """A reading that updates no state can find a window empty. Its own `health` is then used."""
    for window in range(WINDOW_COUNT):
        empty = state.weight[engine, window] == 0
        features[LifeFeature.WEIGHTS.value + window] = 1 if empty else state.weight[engine, window]
        features[LifeFeature.LAGS.value + window] = 0 if empty else state.lag[engine, window]
        mean = health if empty else state.mean[engine, window]
        for mode in range(len(projection)):
            total = np.float32(0)
            for j in range(len(health)):
                total += projection[mode, j] * mean[j]
            features[LifeFeature.MEANS.value + window * len(projection) + mode] = total
