"""Backtest a bundle on a history: score its alerts and predicted lives against the removals."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stream_monitor.arrays import BoolArray, FloatArray, IntArray
from stream_monitor.bundle.loader import Bundle
from stream_monitor.messages import Alert
from training.evaluation.findings import score_findings
from training.history import History
from training.prognosis.removals import (
    compute_life_labels,
    find_removal_cycles,
    list_renewed_components,
)
from training.prognosis.scores import MEDIAN, compute_coverage, compute_rmse
from training.replay import ReplayResult, replay_history

SCORED_ALERT_KINDS = ("rul", "fault", "margin")  # about the engine, and not about its sensors
# An alert is false if no shop visit or retirement follows within this fraction of the mean run.
MATCH_WINDOW_FRACTION = 0.5
MAX_LISTED_ENGINES = 20  # the report of a larger fleet has no row for each engine


class AlertInterval(NamedTuple):
    """The cycles during which one alert was open."""

    engine: int
    kind: str
    opened_cycle: int
    closed_cycle: float  # infinite if the alert is still open


def run_backtest(bundle: Bundle, history: History) -> dict[str, Any]:
    """Events are replayed in cycle order, so no assessment depends on a later event."""
    replay = replay_history(bundle, history)
    life, all_components = bundle.manifest.life, bundle.manifest.components
    components = list_renewed_components(life.event, all_components) if life else all_components
    visits = find_removal_cycles(history, all_components)
    retirements = find_removal_cycles(history, ())
    maintenance_cycles = list(map(np.union1d, visits, retirements, strict=True))
    removal_cycles = find_removal_cycles(history, components) if life else maintenance_cycles
    engine_count, removal_count = len(history.engine_ids), sum(map(len, removal_cycles))
    engine_cycles = [history.cycle[history.get_engine_rows(index)] for index in range(engine_count)]
    flight_count = sum(int(np.ptp(cycles)) + 1 for cycles in engine_cycles)
    last_cycles = [int(cycles[-1]) for cycles in engine_cycles]
    window = MATCH_WINDOW_FRACTION * flight_count / max(removal_count, engine_count)

    all_intervals = build_alert_intervals(replay.alerts, history.engine_ids)
    intervals_by_kind = {
        kind: [interval for interval in all_intervals if interval.kind == kind]
        for kind in SCORED_ALERT_KINDS
    } | {"any": all_intervals}
    report: dict[str, Any] = {
        "engines": engine_count,
        "flights": flight_count,
        "removals": removal_count,
        "an alert is false with no removal or shop visit within, cycles": round(window),
        "alerts": {
            kind: score_detections(intervals, removal_cycles)
            | score_false_alerts(intervals, maintenance_cycles, last_cycles, window, flight_count)
            for kind, intervals in intervals_by_kind.items()
        },
    }
    if findings := score_findings(history, replay):
        report["removals that name components"] = findings
    if life is None:
        return report | {"no remaining life": bundle.manifest.no_life_reason}
    return report | {"error of the life, cycles": _score_lives(history, components, replay)}


def build_alert_intervals(
    alerts: Sequence[Alert], engine_ids: Sequence[str]
) -> list[AlertInterval]:
    """Return an interval for each alert of `SCORED_ALERT_KINDS`, in order of opening."""
    index_of_engine = {engine_id: index for index, engine_id in enumerate(engine_ids)}
    intervals: dict[str, AlertInterval] = {}
    for alert in alerts:
        if alert.kind not in SCORED_ALERT_KINDS:
            continue
        opened = AlertInterval(index_of_engine[alert.engine_id], alert.kind, alert.cycle, np.inf)
        interval = intervals.setdefault(alert.id, opened)
        if alert.state == "closed":
            intervals[alert.id] = interval._replace(closed_cycle=alert.cycle)
    return list(intervals.values())


def score_detections(
    intervals: Sequence[AlertInterval], removal_cycles: Sequence[IntArray]
) -> dict[str, float | None]:
    """A removal is detected by an alert that opens during its run and is open at its end."""
    lead_times: dict[tuple[int, int], int] = {}  # by engine and removal cycle
    for interval in intervals:
        cycles = removal_cycles[interval.engine]
        later_cycles = cycles[cycles >= interval.opened_cycle]
        if len(later_cycles) and later_cycles[0] <= interval.closed_cycle:
            removal_cycle = int(later_cycles[0])
            key = interval.engine, removal_cycle
            lead_times[key] = max(lead_times.get(key, 0), removal_cycle - interval.opened_cycle)
    return {
        "removals caught": len(lead_times),
        "median lead time": float(np.median(list(lead_times.values()))) if lead_times else None,
        "shortest": min(lead_times.values(), default=None),
    }


def score_false_alerts(
    intervals: Sequence[AlertInterval],
    maintenance_cycles: Sequence[IntArray],
    last_cycles: Sequence[int],
    window: float,
    flight_count: int,
) -> dict[str, float]:
    """An alert is false if no maintenance follows within `window` cycles of its opening.

    An open alert whose window extends beyond its engine's last cycle is censored, and not false.
    """
    false_count = 0
    for interval in intervals:
        delays = maintenance_cycles[interval.engine] - interval.opened_cycle
        is_confirmed = ((delays >= 0) & (delays <= window)).any()
        observed_cycles = last_cycles[interval.engine] - interval.opened_cycle
        is_censored = np.isinf(interval.closed_cycle) and observed_cycles < window
        false_count += not (is_confirmed or is_censored)
    return {
        "opened": len(intervals),
        "false in 1,000 flights": round(1000 * false_count / flight_count, 3),
    }


def _score_lives(
    history: History, components: Sequence[str], replay: ReplayResult
) -> dict[str, dict[str, Any]]:
    """Score the median on the uncensored rows, with two baselines that use no sensor."""
    engine, cycle = replay.engine, replay.cycle
    true_lives, event_observed, run = compute_life_labels(history, components, engine, cycle)
    removal_cycles = find_removal_cycles(history, components)
    run_starts = np.concatenate([np.append(0, cycles) for cycles in removal_cycles])
    earlier_removals = np.concatenate([np.arange(len(cycles) + 1) for cycles in removal_cycles])
    run_age = cycle - run_starts[run]
    design = np.column_stack([np.ones(len(run)), run_age, earlier_removals[run]]).astype(float)
    is_scored = event_observed & np.isfinite(replay.lives[:, MEDIAN])
    predictions = {
        "RMSE": replay.lives[:, MEDIAN],
        "by cycles since the last removal": _predict_leave_one_engine_out(
            design[:, :2], true_lives, engine, is_scored
        ),
        "by those and the count of removals": _predict_leave_one_engine_out(
            design, true_lives, engine, is_scored
        ),
    }
    listed_ids = history.engine_ids if len(history.engine_ids) <= MAX_LISTED_ENGINES else []
    masks = {engine_id: is_scored & (engine == index) for index, engine_id in enumerate(listed_ids)}
    masks["all engines"] = is_scored
    return {
        name: {
            "readings": int(mask.sum()),
            "coverage, %": compute_coverage(replay.lives[mask], true_lives[mask]),
        }
        | {
            method: compute_rmse(predicted[mask], true_lives[mask])
            if np.isfinite(predicted[mask]).all()
            else None
            for method, predicted in predictions.items()
        }
        for name, mask in masks.items()
        if mask.any()
    }


def _predict_leave_one_engine_out(
    design: FloatArray, true_lives: FloatArray, engine: IntArray, is_scored: BoolArray
) -> FloatArray:
    """Predict each engine by least squares on the others' scored rows; NaN if there are none."""
    predicted = np.full(len(true_lives), np.nan)
    augmented = np.column_stack([design, true_lives]) * is_scored[:, None]
    fleet_normal = design.T @ augmented
    for rows in np.split(np.arange(len(true_lives)), np.flatnonzero(np.diff(engine)) + 1):
        if is_scored[rows].sum() < is_scored.sum():
            normal = fleet_normal - design[rows].T @ augmented[rows]
            predicted[rows] = design[rows] @ np.linalg.lstsq(normal[:, :-1], normal[:, -1])[0]
    return predicted.clip(min=0)
