"""The state machine of an alert: it opens, escalates, is acknowledged and closes.

Each reading triggers an alert key, clears it, or has no data on it. An alert opens when the trigger
count of successive readings reaches `OPEN_COUNT`, and closes when its clear count reaches
`CLOSE_COUNT`.
"""

import math
from enum import IntEnum
from typing import Annotated, NamedTuple

import numpy as np

from stream_monitor.arrays import FloatArray, IntArray
from stream_monitor.numerics.jit import jit_inline, jit_kernel, jit_subroutine
from stream_monitor.pipeline.admission.rows import RowKind, RowTable
from stream_monitor.pipeline.alerts.parameters import (
    CLOSE_COUNT,
    OPEN_COUNT,
    SAME_PHASE_CLEAR_INCREMENT,
)
from stream_monitor.pipeline.alerts.rules import (
    AlertRules,
    RuleInputs,
    evaluate_alert_rules,
)
from stream_monitor.pipeline.alerts.signals import CLEAR, RuleSignals
from stream_monitor.pipeline.state.schema import Stored

ACKNOWLEDGED, PAGED = 1, 2
NOTIFICATION_PENDING = 4  # the last change was published only as a backfill
_MAX_ALERT_KEYS = 4096


class Transition(IntEnum):
    """The first three names are published as an alert's `state`, in lower case."""

    OPEN = 0
    ACKNOWLEDGED = 1
    CLOSED = 2
    UNKNOWN_ALERT = 3  # an acknowledgement of an alert that is not open


class AlertLifecycleState(NamedTuple):
    """For each engine: its alerts, and its latest values for the fleet summary."""

    life: Annotated[FloatArray, Stored("f4", 4)]  # the fields of `RemainingLife`
    margin: Annotated[FloatArray, Stored("f4")]
    previous_rise: Annotated[FloatArray, Stored("f4")]  # of the EGT, in kelvin
    opened_cycle: Annotated[IntArray, Stored("i4", "alert_keys")]
    level: Annotated[IntArray, Stored("u1", "alert_keys")]  # 0 while closed
    trigger_count: Annotated[IntArray, Stored("u1", "alert_keys")]
    clear_count: Annotated[IntArray, Stored("u1", "alert_keys")]
    phase: Annotated[IntArray, Stored("u1", "alert_keys")]  # the last one that triggered it
    flags: Annotated[IntArray, Stored("u1", "alert_keys")]
    has_life: Annotated[IntArray, Stored("u1")]
    has_margin: Annotated[IntArray, Stored("u1")]


class AlertTransitions(NamedTuple):
    """Every array has an entry for each transition, in order."""

    row: IntArray
    key: IntArray
    transition: IntArray
    level: IntArray
    opened_cycle: IntArray


class _TransitionLog(NamedTuple):
    entries: AlertTransitions
    length: IntArray  # (1,)


def encode_acknowledge_subject(key: int, opened_cycle: int) -> int:
    return opened_cycle * _MAX_ALERT_KEYS + key


def amend_alert(
    state: AlertLifecycleState, engine: int, key: int, opened_cycle: int, flags: int
) -> None:
    """Give an open alert the opening cycle of an earlier id, and add `flags`."""
    state.opened_cycle[engine, key] = opened_cycle
    state.flags[engine, key] = int(state.flags[engine, key]) & ~ACKNOWLEDGED | flags


def update_alerts(
    rules: AlertRules,
    state: AlertLifecycleState,
    phase_indices: IntArray,
    rows: RowTable,
    inputs: RuleInputs,
) -> AlertTransitions:
    key_count = state.level.shape[1]
    entries = np.empty((len(AlertTransitions._fields), len(rows.kind) * key_count), np.int32)
    log = _TransitionLog(AlertTransitions(*entries), np.zeros(1, np.int64))
    signals = RuleSignals(*np.empty((2, key_count), np.int64))
    _scan_alerts(rules, state, phase_indices, rows, inputs, signals, log)
    return AlertTransitions(*entries[:, : log.length[0]])


@jit_kernel
def _scan_alerts(
    rules: AlertRules,
    state: AlertLifecycleState,
    phase_indices: IntArray,
    rows: RowTable,
    inputs: RuleInputs,
    signals: RuleSignals,
    log: _TransitionLog,
) -> None:
    for row in range(len(rows.kind)):
        engine, kind = rows.engine_index[row], rows.kind[row]
        level = state.level[engine]
        if kind == RowKind.ACKNOWLEDGE:
            _acknowledge_alert(state, engine, row, rows.subject[row], log)
        elif kind >= RowKind.WASH:
            for key in range(len(level)):
                if _is_closed_by_event(rules, key, kind, rows.subject[row]):
                    _close_alert(state, engine, row, key, log)
        elif kind != RowKind.SKIP:
            if kind == RowKind.UPDATE:
                _store_latest_values(state, engine, inputs, row)
            rise = float(state.previous_rise[engine])
            rise = evaluate_alert_rules(rules, level, rise, inputs, row, kind, signals)
            state.previous_rise[engine] = rise
            phase = 0
            while phase_indices[engine, phase] != rows.phase_index[row]:
                phase += 1
            for key in range(len(level)):
                if signals.level[key] > CLEAR or level[key] or state.trigger_count[engine, key]:
                    _apply_signal(state, engine, row, key, phase, rows, signals, log)


@jit_inline
def _store_latest_values(
    state: AlertLifecycleState, engine: int, inputs: RuleInputs, row: int
) -> None:
    state.has_life[engine] = not math.isnan(inputs.life.median[row])
    for index, column in enumerate(inputs.life):
        state.life[engine, index] = column[row] if state.has_life[engine] else 0
    if not math.isnan(inputs.smoothed_margin[row]):
        state.margin[engine], state.has_margin[engine] = inputs.smoothed_margin[row], 1


@jit_inline
def _apply_signal(
    state: AlertLifecycleState,
    engine: int,
    row: int,
    key: int,
    phase: int,
    rows: RowTable,
    signals: RuleSignals,
    log: _TransitionLog,
) -> None:
    signal, increment, escalated = signals.level[key], signals.increment[key], False
    level, flags = state.level[engine], state.flags[engine]
    trigger_count, clear_count = state.trigger_count[engine], state.clear_count[engine]
    if signal > CLEAR:
        state.phase[engine, key], clear_count[key] = phase, 0
        if signal <= level[key]:
            trigger_count[key] = 0
        elif trigger_count[key] + increment < OPEN_COUNT:
            trigger_count[key] += increment
        else:
            if not level[key]:
                state.opened_cycle[engine, key] = rows.cycle[row]
            level[key], trigger_count[key], escalated = signal, 0, True
            flags[key] &= ~ACKNOWLEDGED
    elif signal == CLEAR:
        same_phase = phase == state.phase[engine, key]
        if same_phase:
            trigger_count[key] = 0
        if level[key]:
            clear_count[key] += SAME_PHASE_CLEAR_INCREMENT if same_phase else 1
            if clear_count[key] >= CLOSE_COUNT:
                _close_alert(state, engine, row, key, log)
    backfill = rows.backfill[row]
    if level[key] and (escalated or (flags[key] & NOTIFICATION_PENDING and not backfill)):
        if backfill:
            flags[key] |= NOTIFICATION_PENDING
        else:
            flags[key] = flags[key] & ~NOTIFICATION_PENDING | PAGED
        transition = Transition.ACKNOWLEDGED if flags[key] & ACKNOWLEDGED else Transition.OPEN
        _log_transition(state, engine, row, key, transition.value, log)


@jit_inline
def _acknowledge_alert(
    state: AlertLifecycleState, engine: int, row: int, subject: int, log: _TransitionLog
) -> None:
    opened_cycle, key = subject // _MAX_ALERT_KEYS, subject % _MAX_ALERT_KEYS
    if (
        subject < 0
        or not state.level[engine, key]
        or state.opened_cycle[engine, key] != opened_cycle
    ):
        _log_transition(state, engine, row, 0, Transition.UNKNOWN_ALERT.value, log)
    elif not state.flags[engine, key] & ACKNOWLEDGED:
        state.flags[engine, key] |= ACKNOWLEDGED
        _log_transition(state, engine, row, key, Transition.ACKNOWLEDGED.value, log)


@jit_inline
def _is_closed_by_event(rules: AlertRules, key: int, kind: int, subject: int) -> bool:
    if kind == RowKind.SHOP_VISIT:
        if key < rules.unexplained_key:
            return subject >> key & 1 == 1
        if key == rules.life_key or key == rules.margin_key:
            return subject == (1 << rules.unexplained_key) - 1  # a full overhaul
        return key in (rules.unexplained_key, rules.rise_key) or key >= rules.first_exceedance_key
    if kind == RowKind.SENSOR_CHANGE:
        if key >= rules.first_trend_key:
            return rules.channel_columns[key - rules.first_trend_key] == subject
        if key == rules.rise_key:
            return subject == rules.egt_column
        return key - subject in (rules.first_sensor_key, rules.first_exceedance_key)
    if kind == RowKind.INSTALL:
        return key == rules.cycle_count_key
    return kind == RowKind.RETIRE


@jit_subroutine
def _close_alert(
    state: AlertLifecycleState, engine: int, row: int, key: int, log: _TransitionLog
) -> None:
    if state.level[engine, key]:
        _log_transition(state, engine, row, key, Transition.CLOSED.value, log)
    state.level[engine, key] = state.trigger_count[engine, key] = state.clear_count[engine, key] = 0
    state.flags[engine, key] = 0


@jit_subroutine
def _log_transition(
    state: AlertLifecycleState,
    engine: int,
    row: int,
    key: int,
    transition: int,
    log: _TransitionLog,
) -> None:
    entries, index = log.entries, log.length[0]
    entries.row[index], entries.key[index], entries.transition[index] = row, key, transition
    entries.level[index] = state.level[engine, key]
    entries.opened_cycle[index] = state.opened_cycle[engine, key]
    log.length[0] += 1
