"""Score diagnoses and fault alerts against the components that removals name as found."""

from collections import defaultdict

import numpy as np

from stream_monitor.messages import Alert
from training.history import History
from training.replay import ReplayResult

MIN_LEAD_CYCLES = 5


def score_findings(history: History, replay: ReplayResult) -> dict[str, float]:
    """Return nothing if no `retire` or `shop_visit` with a cycle has `components`."""
    index_of_engine = {engine_id: index for index, engine_id in enumerate(history.engine_ids)}
    fault_alerts = defaultdict[str, list[Alert]](list)
    for alert in replay.alerts:
        if alert.kind == "fault":
            fault_alerts[alert.engine_id].append(alert)
    outcomes = []
    for event in history.events:
        is_removal = event.event in ("retire", "shop_visit") and event.engine_id in index_of_engine
        if not is_removal or not event.components or event.cycle is None:
            continue
        found = {name.lower() for name in event.components}
        rows = np.flatnonzero(
            (replay.engine == index_of_engine[event.engine_id]) & (replay.cycle <= event.cycle)
        )
        last_diagnosis = next(filter(None, (replay.diagnosis[row] for row in rows[::-1])), None)
        named = set(last_diagnosis.faults if last_diagnosis else ())
        state_by_subject = {
            alert.subject: alert.state
            for alert in fault_alerts[event.engine_id]
            if alert.cycle <= event.cycle - MIN_LEAD_CYCLES
        }
        alerted = {subject for subject, state in state_by_subject.items() if state != "closed"}
        outcomes.append(
            (bool(named) and named <= found, bool(alerted & found), bool(alerted - found))
        )
    if not outcomes:
        return {}
    correct, alerted_in_time, wrong = (100 * np.mean(outcomes, axis=0)).round(1).tolist()
    return {
        "removals": len(outcomes),
        "only those components named at the last diagnosis, %": correct,
        f"an alert on one of them open {MIN_LEAD_CYCLES} cycles before, %": alerted_in_time,
        "an alert on another open then, %": wrong,
    }
