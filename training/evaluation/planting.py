"""Plant changes in a fleet's history, and count how often and how soon they raise an alert."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
from rich.console import Console
from rich.progress import track

from stream_monitor.arrays import BoolArray, FloatArray, IntArray
from stream_monitor.bundle.loader import Bundle
from stream_monitor.bundle.manifest import Sensor
from stream_monitor.errors import UserError
from stream_monitor.messages import Alert
from training.history import History
from training.replay import list_alerts

# Reported flights before an onset that a trial replays, at most and at least, and after it. Design
# choices: the baselines and the noise estimates have settled by the first.
LEAD_IN_FLIGHTS, MIN_LEAD_IN_FLIGHTS, FOLLOW_UP_FLIGHTS = 120, 40, 10
PROMPT_FLIGHTS = 3
MAX_REPORT_SKEW = timedelta(minutes=10)  # between the reports of two engines from one flight
SCORED_KINDS = ("fault", "sensor", "exceedance", "margin")
MAX_LISTED_SUBJECTS = 3

_TERM_PATTERN = re.compile(r"(?P<name>.+)=\s*(?P<sign>[+-]?)(?P<size>\d*\.?\d+)\s*(?P<percent>%?)")


class PlantedChange(NamedTuple):
    """A changed reading is `scale` × the reading + `offset`. Both are (sensors,)."""

    label: str
    scale: FloatArray
    offset: FloatArray
    is_lasting: bool  # otherwise it affects one flight


class Trial(NamedTuple):
    """One engine's flights around an onset, with those of the other engines of its aircraft."""

    history: History
    engine_id: str
    follow_up_cycles: IntArray  # the onset first
    has_partner: bool


class TrialOutcome(NamedTuple):
    """Of the alerts that the same flights do not raise without the change."""

    delay: float  # flights up to the first alert, counting the onset's; infinite if there is none
    is_urgent_at_once: bool
    subjects: set[str]
    alerts_partner: bool


def parse_change(text: str, sensors: Sequence[Sensor], is_lasting: bool) -> PlantedChange:
    """Parse terms such as `EGT=+4.5` (added), `FF=-0.7%` (scaled) and `EGT=1090` (replaced)."""
    names = [sensor.name for sensor in sensors]
    scale, offset = np.ones(len(names)), np.zeros(len(names))
    for term in text.split(","):
        match = _TERM_PATTERN.fullmatch(term.strip())
        if match is None or (match["percent"] and not match["sign"]):
            raise UserError(f"cannot plant {term!r}: write it like EGT=+4.5, FF=-0.7% or EGT=1090")
        if (name := match["name"].strip()) not in names:
            raise UserError(f"cannot plant {term!r}: the sensors are {', '.join(names)}")
        column, size = names.index(name), float(match["sign"] + match["size"])
        if match["percent"]:
            scale[column] = 1 + size / 100
        else:
            scale[column], offset[column] = float(bool(match["sign"])), size
    return PlantedChange(text if is_lasting else f"{text} once", scale, offset, is_lasting)


def evaluate_planted_changes(
    bundle: Bundle, history: History, changes: Sequence[PlantedChange], onset_count: int
) -> dict[str, Any]:
    """Plant each change at `onset_count` onsets, one engine and one onset at a time."""
    outcomes: dict[str, list[TrialOutcome]] = {}
    onsets = track(select_onsets(history, onset_count), "Planting", console=Console(stderr=True))
    for engine_index, flight_index in onsets:
        trial = create_trial(history, engine_index, flight_index)
        untouched_alerts = list_alerts(bundle, trial.history)
        for change in changes:
            alerts = list_alerts(bundle, plant_change(trial, change))
            label = change.label if trial.has_partner else f"{change.label}, with no partner"
            outcomes.setdefault(label, []).append(score_trial(trial, alerts, untouched_alerts))
    first_messages = {alert.id: alert for alert in reversed(list_alerts(bundle, history))}
    return {
        "planted changes": {label: _summarize_outcomes(rows) for label, rows in outcomes.items()},
        "alerts in the untouched history": {
            "reported flights": len(np.unique(np.c_[history.engine, history.cycle], axis=0)),
            **Counter(map(_format_subject, first_messages.values())),
        },
    }


def select_onsets(history: History, onset_count: int) -> list[tuple[int, int]]:
    """Return (engine index, index among its flights), evenly spaced over all engines' flights."""
    candidates = [
        (engine_index, flight_index)
        for engine_index in range(len(history.engine_ids))
        for flight_index in range(
            MIN_LEAD_IN_FLIGHTS, len(_list_cycles(history, engine_index)) - FOLLOW_UP_FLIGHTS + 1
        )
    ]
    if not candidates:
        minimum = MIN_LEAD_IN_FLIGHTS + FOLLOW_UP_FLIGHTS
        raise UserError(f"planting a change needs an engine with {minimum} reported flights")
    indices = (np.arange(onset_count) + 0.5) * len(candidates) / onset_count
    return [candidates[index] for index in np.unique(indices.astype(int))]


def create_trial(history: History, engine_index: int, flight_index: int) -> Trial:
    cycles = _list_cycles(history, engine_index)
    follow_up_cycles = cycles[flight_index : flight_index + FOLLOW_UP_FLIGHTS]
    is_own = (history.engine == engine_index) & (history.cycle <= follow_up_cycles[-1])
    is_own &= history.cycle >= cycles[max(flight_index - LEAD_IN_FLIGHTS, 0)]
    is_partner = _select_aircraft_rows(history, is_own) & (history.engine != engine_index)
    is_follow_up = is_own & (history.cycle >= follow_up_cycles[0])
    has_partner = bool((_select_aircraft_rows(history, is_follow_up) & is_partner).any())
    selected = history.select_rows(is_own | is_partner)
    engine_cycles = {
        engine_id: selected.cycle[selected.get_engine_rows(index)]
        for index, engine_id in enumerate(selected.engine_ids)
    }
    events = [
        event
        for event in selected.events
        if event.cycle is not None
        and engine_cycles[event.engine_id][0] <= event.cycle < engine_cycles[event.engine_id][-1]
    ]
    engine_id = history.engine_ids[engine_index]
    return Trial(replace(selected, events=events), engine_id, follow_up_cycles, has_partner)


def plant_change(trial: Trial, change: PlantedChange) -> History:
    history = trial.history
    cycles = trial.follow_up_cycles if change.is_lasting else trial.follow_up_cycles[:1]
    is_changed = history.engine == history.engine_ids.index(trial.engine_id)
    is_changed &= np.isin(history.cycle, cycles)
    changed = history.sensors * change.scale + change.offset
    return replace(history, sensors=np.where(is_changed[:, None], changed, history.sensors))


def score_trial(
    trial: Trial, alerts: Sequence[Alert], untouched_alerts: Sequence[Alert]
) -> TrialOutcome:
    """An alert counts if it opens or rises in level because of the change."""
    untouched = {(alert.id, alert.level) for alert in untouched_alerts}
    caused = [
        alert
        for alert in alerts
        if alert.kind in SCORED_KINDS
        and alert.state == "open"
        and (alert.id, alert.level) not in untouched
    ]
    own = [alert for alert in caused if alert.engine_id == trial.engine_id]
    delays = np.searchsorted(trial.follow_up_cycles, [alert.cycle for alert in own], side="right")
    return TrialOutcome(
        delay=float(min(delays, default=np.inf)),
        is_urgent_at_once=any(
            alert.level == "urgent" and delay == 1 for alert, delay in zip(own, delays, strict=True)
        ),
        subjects=set(map(_format_subject, own)),
        alerts_partner=len(own) < len(caused),
    )


def _list_cycles(history: History, engine_index: int) -> IntArray:
    return np.unique(history.cycle[history.get_engine_rows(engine_index)])


def _select_aircraft_rows(history: History, mask: BoolArray) -> BoolArray:
    """The rows of every engine on the aircraft of the rows in `mask`, over the same period."""
    labels = [history.labels[row] for row in np.flatnonzero(mask)] if history.labels else []
    aircraft = {label.aircraft for label in labels if label.aircraft}
    times = [label.time for label in labels if label.time]
    if not (history.labels and aircraft and times):
        return np.zeros(len(history), bool)
    start, end = min(times) - MAX_REPORT_SKEW, max(times) + MAX_REPORT_SKEW
    return np.array(
        [
            label.aircraft in aircraft and label.time is not None and start <= label.time <= end
            for label in history.labels
        ]
    )


def _format_subject(alert: Alert) -> str:
    return f"{alert.kind} {alert.subject}"


def _summarize_outcomes(outcomes: Sequence[TrialOutcome]) -> dict[str, Any]:
    def compute_percentage(count: Any) -> int:
        return round(100 * int(count) / len(outcomes))

    delays = np.array([outcome.delay for outcome in outcomes])
    subjects = Counter(subject for outcome in outcomes for subject in sorted(outcome.subjects))
    return {
        "trials": len(outcomes),
        "urgent at once, %": compute_percentage(sum(o.is_urgent_at_once for o in outcomes)),
        f"alert within {PROMPT_FLIGHTS} flights, %": compute_percentage(
            np.sum(delays <= PROMPT_FLIGHTS)
        ),
        f"within {FOLLOW_UP_FLIGHTS}, %": compute_percentage(np.isfinite(delays).sum()),
        "median flights": float(median) if np.isfinite(median := np.median(delays)) else None,
        "alerts raised": [
            f"{subject} {compute_percentage(count)}%"
            for subject, count in subjects.most_common(MAX_LISTED_SUBJECTS)
        ],
        "on another engine, %": compute_percentage(sum(o.alerts_partner for o in outcomes)),
    }
