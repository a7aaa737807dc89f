"""Shifts and drifts of channels, from a Kalman filter for each channel and phase.

A value is its baseline, plus a change that is a random walk, plus a linear function of the power
and the flight condition, plus noise. The covariance is in multiples of the noise's variance, which
is estimated from the differences between successive innovations. Where the noise is
autocorrelated, as in a smoothed export, the innovations' mean square is larger and is used instead.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from stream_monitor.arrays import BoolArray, FloatArray, IntArray
from stream_monitor.numerics.jit import jit_inline, jit_kernel
from stream_monitor.pipeline.admission.rows import RowKind, RowTable
from stream_monitor.pipeline.model import EngineModel
from stream_monitor.pipeline.state.schema import Stored
from stream_monitor.pipeline.validation.codes import ReadingQuality
from stream_monitor.pipeline.validation.validate import ValidationOutput

# "Empirical" marks a value that was set on the oil and vibration of one airliner's two engines.

# Inputs that a channel is regressed on: enough for altitude, Mach number, temperature and power.
MAX_COVARIATES = 4
# Readings that establish the baseline and the noise. A design choice: five for each slope.
WARM_UP_READINGS = 20
# Noise σ by which two successive values must differ from the prediction to be a shift. Empirical:
# healthy vibration steps by 4σ.
SHIFT_SIGMAS = 6.0
# Noise variances added to the change for each reading. A design choice: it follows in 10 readings.
RANDOM_WALK_VARIANCE = 0.01
# Noise variances of the baseline, of a shift, and of a slope over half of an input's typical
# range. Far wider than any real one, so that the data decide.
DIFFUSE_VARIANCE = 1e4
# Per reading: the gain of the noise's variance. A design choice: it follows the seasons.
NOISE_GAIN = 1 / 64
# Noise σ at which a difference is clipped in the noise's estimate, and an innovation in the update.
CLIP_SIGMAS = 3.0
# Fraction of the value: the smallest σ, so that a constant channel has one. A design choice.
MIN_RELATIVE_STD = 1e-3
# Decimals. The σ is at least one unit of the last decimal that the values use, up to this one.
MAX_DECIMALS = 6

BASELINE, CHANGE, FIRST_SLOPE = range(3)
STATE_SIZE = FIRST_SLOPE + MAX_COVARIATES


class ChannelTrendState(NamedTuple):
    """For each phase, in the channel's unit."""

    covariance: Annotated[FloatArray, Stored("f8", STATE_SIZE, STATE_SIZE, "channels")]
    estimate: Annotated[FloatArray, Stored("f8", STATE_SIZE, "channels")]
    origin: Annotated[FloatArray, Stored("f4", MAX_COVARIATES, "channels")]  # the first covariates
    variance: Annotated[FloatArray, Stored("f4", "channels")]  # of the noise
    mean_square: Annotated[FloatArray, Stored("f4", "channels")]  # of the innovations
    last_innovation: Annotated[FloatArray, Stored("f4", "channels")]
    baseline_cycle: Annotated[IntArray, Stored("i4", "channels")]
    outlier_cycle: Annotated[IntArray, Stored("i4", "channels")]
    reading_count: Annotated[IntArray, Stored("u1", "channels")]  # saturates
    outlier_sign: Annotated[IntArray, Stored("i1", "channels")]  # of the last value, if withheld
    decimals: Annotated[IntArray, Stored("u1", "channels")]


class ChannelTrends(NamedTuple):
    """Every array is (n, channels)."""

    change: FloatArray  # since the baseline; NaN with no value, or during the warm-up
    noise_std: FloatArray
    sudden: BoolArray  # this reading confirmed a shift
    since_cycle: IntArray  # of that shift, or else of the baseline


class _TrendScan(NamedTuple):
    """What the kernel reads, then its workspace."""

    values: FloatArray  # (n, channels)
    covariates: FloatArray  # (n, MAX_COVARIATES)
    prior_variance: FloatArray  # (STATE_SIZE,)
    columns: IntArray  # (channels,) index among the sensors
    stated_std: FloatArray  # (channels,) the bundle's noise
    margin_column: int  # a channel has it only if it is a trend type's EGT margin
    phase_indices: IntArray
    regressors: FloatArray  # (STATE_SIZE,)
    gain: FloatArray  # (STATE_SIZE,)


def track_channel_trends(
    model: EngineModel,
    state: ChannelTrendState,
    phase_indices: IntArray,
    validation: ValidationOutput,
    values: FloatArray,
) -> ChannelTrends:
    """`values` is (n, channels), NaN where excluded."""
    change, noise_std = np.full((2, *values.shape), np.nan)
    trends = ChannelTrends(
        change, noise_std, np.zeros(values.shape, bool), np.zeros(values.shape, np.int64)
    )
    if not values.shape[1]:
        return trends
    sensors = [model.manifest.sensors[column] for column in model.inputs.columns]
    # A commanded input, such as a valve's position, matters less than the flight condition.
    selected = sorted(range(len(sensors)), key=lambda k: sensors[k].may_repeat)[:MAX_COVARIATES]
    covariates, prior_variance = np.zeros((len(values), MAX_COVARIATES)), np.zeros(STATE_SIZE)
    covariates[:, : len(selected)] = validation.point.inputs[:, selected]
    usable = np.isfinite(covariates).all(axis=1)
    usable &= validation.quality <= ReadingQuality.OUTSIDE_ENVELOPE
    prior_variance[BASELINE] = DIFFUSE_VARIANCE
    for index, k in enumerate(selected, FIRST_SLOPE):
        low, high = sensors[k].typical
        prior_variance[index] = DIFFUSE_VARIANCE / ((high - low) / 2) ** 2 if high > low else 0
    scan = _TrendScan(
        values=np.where(usable[:, None], values, np.nan),
        covariates=covariates,
        prior_variance=prior_variance,
        columns=model.channels.columns,
        stated_std=np.array(model.channels.compute_noise_std(model.channels.reference)),
        margin_column=_find_margin_column(model),
        phase_indices=phase_indices,
        regressors=np.ones(STATE_SIZE),
        gain=np.empty(STATE_SIZE),
    )
    _scan_trends(state, validation.rows, scan, trends)
    return trends


def _find_margin_column(model: EngineModel) -> int:
    exhaust, names = model.manifest.exhaust, [sensor.name for sensor in model.manifest.sensors]
    return names.index(exhaust.sensor) if exhaust else -1


@jit_kernel
def _scan_trends(
    state: ChannelTrendState, rows: RowTable, scan: _TrendScan, trends: ChannelTrends
) -> None:
    for row in range(len(rows.kind)):
        kind = rows.kind[row]
        for channel in range(len(scan.columns)):
            if RowKind.WASH <= kind <= RowKind.INSTALL:
                replaced = rows.subject[row] == scan.columns[channel]
                for phase_index in scan.phase_indices[rows.engine_index[row]]:
                    if kind == RowKind.SHOP_VISIT or (kind == RowKind.SENSOR_CHANGE and replaced):
                        state.reading_count[phase_index, channel] = 0
                    elif kind != RowKind.SENSOR_CHANGE and phase_index:  # a step is no shift now
                        state.covariance[phase_index, CHANGE, CHANGE, channel] += DIFFUSE_VARIANCE
            elif RowKind.UPDATE <= kind <= RowKind.UNUSABLE and not math.isnan(
                scan.values[row, channel]
            ):
                phase_index, cycle = rows.phase_index[row], rows.cycle[row]
                if not state.reading_count[phase_index, channel]:
                    _start_filter(state, phase_index, channel, scan, row, cycle)
                _update_filter(state, phase_index, channel, scan, row, cycle, trends)


@jit_inline
def _start_filter(
    state: ChannelTrendState, phase: int, channel: int, scan: _TrendScan, row: int, cycle: int
) -> None:
    for i in range(STATE_SIZE):
        state.estimate[phase, i, channel] = scan.values[row, channel] if i == BASELINE else 0
        for j in range(STATE_SIZE):
            state.covariance[phase, i, j, channel] = scan.prior_variance[i] if i == j else 0
    for k in range(MAX_COVARIATES):
        state.origin[phase, k, channel] = scan.covariates[row, k]
    state.variance[phase, channel] = state.mean_square[phase, channel] = 0
    state.last_innovation[phase, channel] = 0
    state.outlier_sign[phase, channel] = state.decimals[phase, channel] = 0
    state.baseline_cycle[phase, channel] = cycle


@jit_inline
def _update_filter(
    state: ChannelTrendState,
    phase: int,
    channel: int,
    scan: _TrendScan,
    row: int,
    cycle: int,
    trends: ChannelTrends,
) -> None:
    """Withhold an outlier once, and treat it as a shift if the next value confirms it."""
    estimate, covariance = state.estimate[phase, :, channel], state.covariance[phase, :, :, channel]
    value, count = scan.values[row, channel], int(state.reading_count[phase, channel])
    warmed_up, gain, regressors = count >= WARM_UP_READINGS, scan.gain, scan.regressors
    for k in range(MAX_COVARIATES):
        regressors[FIRST_SLOPE + k] = scan.covariates[row, k] - state.origin[phase, k, channel]
    # A margin falls with wear and rises with a wash. Its baseline follows both, so that its change
    # is only what sudden drops have cost.
    is_margin = scan.columns[channel] == scan.margin_column
    if warmed_up:
        random_walk_state = BASELINE if is_margin else CHANGE
        covariance[random_walk_state, random_walk_state] += RANDOM_WALK_VARIANCE
    innovation, innovation_variance = value, 1.0
    for i in range(STATE_SIZE):
        innovation -= regressors[i] * estimate[i]
        gain[i] = 0
        for j in range(STATE_SIZE):
            gain[i] += covariance[i, j] * regressors[j]
        innovation_variance += regressors[i] * gain[i]
    std = max(
        math.sqrt(max(state.variance[phase, channel], state.mean_square[phase, channel])),
        _update_resolution(state.decimals[phase], channel, value),
        MIN_RELATIVE_STD * abs(estimate[BASELINE]),
        scan.stated_std[channel],
    )
    normalized = innovation / math.sqrt(innovation_variance)
    sign = (1 if innovation > 0 else -1) if abs(normalized) > SHIFT_SIGMAS * std else 0
    trends.since_cycle[row, channel] = state.baseline_cycle[phase, channel]
    if warmed_up and sign:
        if sign != state.outlier_sign[phase, channel]:
            state.outlier_sign[phase, channel], state.outlier_cycle[phase, channel] = sign, cycle
            return
        covariance[CHANGE, CHANGE] += DIFFUSE_VARIANCE
        gain[CHANGE] += DIFFUSE_VARIANCE
        innovation_variance += DIFFUSE_VARIANCE
        trends.sudden[row, channel] = True
        trends.since_cycle[row, channel] = state.outlier_cycle[phase, channel]
    elif count > STATE_SIZE - 2:  # until then the regression fits the values exactly
        variance = (normalized - state.last_innovation[phase, channel]) ** 2 / 2
        if warmed_up:
            limit = CLIP_SIGMAS * std
            variance = min(variance, limit**2)
            innovation *= limit / max(abs(normalized), limit)
        weight = max(NOISE_GAIN, 1 / (count - STATE_SIZE + 2))
        state.variance[phase, channel] += weight * (variance - state.variance[phase, channel])
        state.mean_square[phase, channel] += weight * (
            normalized**2 - state.mean_square[phase, channel]
        )
        state.last_innovation[phase, channel] = normalized
    for i in range(STATE_SIZE):
        estimate[i] += gain[i] * innovation / innovation_variance
        for j in range(STATE_SIZE):
            covariance[i, j] -= gain[i] * gain[j] / innovation_variance
    if is_margin and estimate[CHANGE] > 0:
        estimate[BASELINE], estimate[CHANGE] = estimate[BASELINE] + estimate[CHANGE], 0
    state.outlier_sign[phase, channel] = 0
    state.reading_count[phase, channel] = min(count + 1, 255)
    if warmed_up:
        trends.change[row, channel], trends.noise_std[row, channel] = estimate[CHANGE], std


@jit_inline
def _update_resolution(decimals: IntArray, channel: int, value: float) -> float:
    """Return one unit of the last decimal that the channel's values have used."""
    scale = 10.0 ** np.int64(decimals[channel])
    while decimals[channel] < MAX_DECIMALS and abs(value * scale - np.rint(value * scale)) > 1e-4:
        decimals[channel] += 1
        scale *= 10
    return 1 / scale
