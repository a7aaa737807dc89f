"""The alert rules: the level that one reading indicates for each alert key, and its debounce."""

import math
from typing import NamedTuple

import numpy as np

from stream_monitor.arrays import BoolArray, FloatArray, IntArray
from stream_monitor.numerics.jit import jit_inline
from stream_monitor.pipeline.admission.rows import AnomalyCode, RowKind
from stream_monitor.pipeline.alerts import parameters as tuned
from stream_monitor.pipeline.alerts.channel_trends import ChannelTrends
from stream_monitor.pipeline.alerts.coverage import Coverage
from stream_monitor.pipeline.alerts.fault_rules import (
    FaultRules,
    create_fault_rules,
    evaluate_fault_rules,
    has_sudden_fault,
)
from stream_monitor.pipeline.alerts.limit_rules import (
    LimitRules,
    create_limit_rules,
)
from stream_monitor.pipeline.alerts.signals import (
    ADVISORY,
    CLEAR,
    NO_DATA,
    URGENT,
    WARNING,
    RuleSignals,
    set_signal,
)
from stream_monitor.pipeline.diagnosis.baseline_scan import FaultPosteriors
from stream_monitor.pipeline.limits import TypeLimits
from stream_monitor.pipeline.model import EngineModel
from stream_monitor.pipeline.prognosis.remaining_life import RemainingLife
from stream_monitor.pipeline.state import schema as keys
from stream_monitor.pipeline.state.schema import AlertKey, StateSchema
from stream_monitor.pipeline.validation.codes import Exclusion, ReadingQuality


class AlertRules(NamedTuple):
    """An engine type's limits. A name that ends in `_key` indexes `StateSchema.alert_keys`."""

    faults: FaultRules
    limits: LimitRules
    life_cycles: float
    margin_limit: float  # in the EGT sensor's unit
    units_per_kelvin: float
    rise_kelvin: float
    kelvin_per_noise: float  # NaN for a type with no EGT
    egt_column: int  # index among the sensors
    optional: IntArray  # (sensors,)
    channel_columns: IntArray  # (channels,) index among the sensors
    harmless_sign: FloatArray  # (channels,) of a change away from its only limit; otherwise 0
    unexplained_key: int  # the keys before it are the parts
    first_sensor_key: int
    life_key: int
    margin_key: int
    rise_key: int
    cycle_count_key: int
    readings_key: int
    unjudged_key: int
    first_exceedance_key: int
    first_trend_key: int


class RuleInputs(NamedTuple):
    """What the rules read of the earlier stages' outputs, for each row of the batch."""

    anomaly: IntArray
    quality: IntArray
    exclusion: IntArray
    warmed_up: BoolArray
    faults: FaultPosteriors
    egt_rise: FloatArray
    life: RemainingLife
    smoothed_margin: FloatArray
    limit_levels: IntArray  # (n, limits)
    channel_trends: ChannelTrends
    coverage: Coverage


def create_alert_rules(model: EngineModel, schema: StateSchema, limits: TypeLimits) -> AlertRules:
    manifest, limit_rules = model.manifest, create_limit_rules(model.manifest, schema, limits)
    limited = limit_rules.column == model.channels.columns[:, None]
    has_low, has_high = (
        (limited & ~np.isnan(side)).any(axis=1) for side in (limit_rules.low, limit_rules.high)
    )
    units_per_kelvin, kelvin_per_noise = 1.0, math.nan
    if manifest.exhaust:
        units_per_kelvin = manifest.exhaust.per_kelvin
    if manifest.exhaust and not manifest.is_trend_type:
        noise = model.reference_noise[model.outputs.names.index(manifest.exhaust.sensor)]
        kelvin_per_noise = noise / units_per_kelvin
    return AlertRules(
        faults=create_fault_rules(schema, limits),
        limits=limit_rules,
        life_cycles=float(
            limits.rul_cycles or (manifest.life.alert_cycles if manifest.life else 0)
        ),
        margin_limit=float(limits.egt_margin_kelvin * units_per_kelvin),
        units_per_kelvin=float(units_per_kelvin),
        rise_kelvin=float(limits.egt_rise_kelvin),
        kelvin_per_noise=float(kelvin_per_noise),
        egt_column=schema.sensors.index(manifest.exhaust.sensor) if manifest.exhaust else 0,
        optional=np.array([sensor.optional for sensor in manifest.sensors], np.int64),
        channel_columns=model.channels.columns,
        harmless_sign=has_low.astype(float) - has_high,
        unexplained_key=len(schema.parts),
        first_sensor_key=len(schema.parts) + 1,
        life_key=schema.alert_keys.index(keys.LIFE),
        margin_key=schema.alert_keys.index(keys.EGT_MARGIN),
        rise_key=schema.alert_keys.index(keys.EGT_RISE),
        cycle_count_key=schema.alert_keys.index(keys.CYCLE_COUNT),
        readings_key=schema.alert_keys.index(keys.READINGS),
        unjudged_key=schema.alert_keys.index(keys.UNJUDGED),
        first_exceedance_key=schema.alert_keys.index(AlertKey("exceedance", schema.sensors[0])),
        first_trend_key=len(schema.alert_keys) - len(model.channels.names),
    )


@jit_inline
def evaluate_alert_rules(
    rules: AlertRules,
    open_level: IntArray,
    previous_rise: float,
    inputs: RuleInputs,
    row: int,
    kind: int,
    signals: RuleSignals,
) -> float:
    """Fill `signals` for one reading, and return the `previous_rise` for the engine's next one.

    `open_level` is the engine's, for each alert key.
    """
    for key in range(len(signals.level)):
        set_signal(signals, key, NO_DATA, tuned.DEBOUNCE_2_READINGS)
    _evaluate_data_rules(rules, open_level, inputs, row, kind, signals)
    for index, key in enumerate(rules.limits.key):
        set_signal(signals, key, inputs.limit_levels[row, index], tuned.DEBOUNCE_1_READING)
    if inputs.anomaly[row] != AnomalyCode.UNCONFIRMED_JUMP:
        _evaluate_trend_rules(rules, inputs.channel_trends, row, signals)
        if inputs.quality[row] < ReadingQuality.OUTSIDE_ENVELOPE:
            reported = inputs.coverage.reported[row]
            _evaluate_sensor_rules(rules, reported, inputs.exclusion[row], signals)
        rise = inputs.egt_rise[row] * rules.kelvin_per_noise
        if inputs.warmed_up[row] and not math.isnan(rise):
            probe_alerted = open_level[rules.first_sensor_key + rules.egt_column]
            reason = inputs.exclusion[row, rules.egt_column]
            if probe_alerted and reason == Exclusion.BIASED:
                previous_rise = 0.0  # a biased probe neither opens nor closes this alert
            else:
                _evaluate_rise_rule(rules, rise, previous_rise, reason != Exclusion.NONE, signals)
                previous_rise = rise
    if kind == RowKind.UPDATE and inputs.warmed_up[row]:
        evaluate_fault_rules(rules.faults, open_level, inputs.faults, row, signals)
        _evaluate_prognosis_rules(rules, inputs.life.low[row], inputs.smoothed_margin[row], signals)
        if not open_level[rules.life_key] and has_sudden_fault(inputs.faults, row):
            # The life model reads a step as fast wear, until it has seen enough to give no life.
            signals.increment[rules.life_key] = tuned.DEBOUNCE_10_READINGS
    return previous_rise


@jit_inline
def _evaluate_data_rules(
    rules: AlertRules,
    open_level: IntArray,
    inputs: RuleInputs,
    row: int,
    kind: int,
    signals: RuleSignals,
) -> None:
    if inputs.anomaly[row]:
        set_signal(signals, rules.cycle_count_key, WARNING, tuned.DEBOUNCE_1_READING)
    else:
        signals.level[rules.cycle_count_key] = CLEAR
    if kind == RowKind.UNUSABLE and inputs.quality[row] >= ReadingQuality.MODEL_MISMATCH:
        set_signal(signals, rules.readings_key, WARNING, tuned.DEBOUNCE_3_READINGS)
    elif kind == RowKind.UPDATE:
        signals.level[rules.readings_key] = CLEAR
    unjudged_count = inputs.coverage.unjudged_count[row]
    if unjudged_count <= tuned.UNJUDGED_CLEAR_READINGS:
        signals.level[rules.unjudged_key] = CLEAR
    elif unjudged_count >= tuned.UNJUDGED_OPEN_READINGS and not open_level[rules.readings_key]:
        # Only an unjudged reading opens it, so that the message can name a cause.
        triggered = kind == RowKind.UNUSABLE or open_level[rules.unjudged_key] > 0
        level = ADVISORY if triggered else NO_DATA
        set_signal(signals, rules.unjudged_key, level, tuned.DEBOUNCE_1_READING)


@jit_inline
def _evaluate_trend_rules(
    rules: AlertRules, trends: ChannelTrends, row: int, signals: RuleSignals
) -> None:
    for channel in range(len(rules.harmless_sign)):
        key = rules.first_trend_key + channel
        z_score = trends.change[row, channel] / trends.noise_std[row, channel]
        size = 0.0 if z_score * rules.harmless_sign[channel] > 0 else abs(z_score)
        if trends.sudden[row, channel] and size >= tuned.CHANNEL_SHIFT_SIGMAS:
            set_signal(signals, key, ADVISORY, tuned.DEBOUNCE_1_READING)
        elif size >= tuned.CHANNEL_DRIFT_SIGMAS:
            signals.level[key] = ADVISORY
        elif size < tuned.CHANNEL_CLEAR_SIGMAS:
            signals.level[key] = CLEAR


@jit_inline
def _evaluate_sensor_rules(
    rules: AlertRules, reported: BoolArray, exclusion: IntArray, signals: RuleSignals
) -> None:
    """A sensor alerts if it stays excluded."""
    for sensor, reason in enumerate(exclusion):
        key = rules.first_sensor_key + sensor
        if reason == Exclusion.NONE:
            signals.level[key] = CLEAR
        elif reason == Exclusion.MISSING:
            if reported[sensor] and not rules.optional[sensor]:
                set_signal(signals, key, ADVISORY, tuned.DEBOUNCE_20_READINGS)
        elif reason != Exclusion.BIASED:
            set_signal(signals, key, ADVISORY, tuned.DEBOUNCE_5_READINGS)


@jit_inline
def _evaluate_rise_rule(
    rules: AlertRules, rise: float, previous_rise: float, is_excluded: bool, signals: RuleSignals
) -> None:
    """This rule reads raw values, withheld ones too, and waits for no smoothing or diagnosis."""
    limit = rules.rise_kelvin
    if rise >= limit and previous_rise >= tuned.PREVIOUS_RISE_FRACTION * limit:
        set_signal(signals, rules.rise_key, URGENT, tuned.DEBOUNCE_1_READING)
    elif rise < tuned.CLEAR_RISE_FRACTION * limit and not is_excluded:
        signals.level[rules.rise_key] = CLEAR


@jit_inline
def _evaluate_prognosis_rules(
    rules: AlertRules, life_low: float, margin: float, signals: RuleSignals
) -> None:
    limit = rules.life_cycles
    if life_low <= limit:
        warning = life_low <= tuned.LIFE_WARNING_FRACTION * limit
        urgent = life_low <= tuned.LIFE_URGENT_FRACTION * limit
        signals.level[rules.life_key] = ADVISORY + warning + urgent
    elif life_low > tuned.LIFE_CLEAR_FACTOR * limit:
        signals.level[rules.life_key] = CLEAR
    if margin <= rules.margin_limit:
        signals.level[rules.margin_key] = URGENT if margin <= 0 else WARNING
    elif margin > rules.margin_limit + tuned.MARGIN_HYSTERESIS_KELVIN * rules.units_per_kelvin:
        signals.level[rules.margin_key] = CLEAR
