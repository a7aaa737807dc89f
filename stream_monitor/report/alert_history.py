"""Folds the messages of one alert into its history."""

from msgspec import structs

from stream_monitor.messages import LEVELS, Alert
from stream_monitor.report.payloads import AlertHistory, AlertHistoryEntry, OpenAlert

MAX_ALERT_CHANGES = 20  # per alert; the change that opened it is always retained


def is_withdrawal(alert: Alert) -> bool:
    """Return whether `alert` says that it never was true. Release 0.1.0 says so by a rebuild."""
    return alert.withdrawn or (alert.state == "closed" and alert.evidence.get("event") == "rebuild")


def extend_alert_history(history: AlertHistory | None, alert: Alert) -> AlertHistory:
    """Append `alert` to `history`, or start a new history if it reopens a closed id."""
    if history is None or history.state == "closed" != alert.state:
        history = AlertHistory(alert, [])
    if alert.evidence and "event" not in alert.evidence:
        history.alert = alert
    else:
        history.alert = structs.replace(history.alert, level=alert.level)
    note = alert.evidence.get("note")
    entry = AlertHistoryEntry(
        alert.cycle, alert.state, alert.level, alert.summary, alert.time, note and str(note)
    )
    if entry not in history.changes[-1:]:
        history.changes.append(entry)
    del history.changes[1 : 1 - MAX_ALERT_CHANGES]
    return history


def summarize_open_alert(history: AlertHistory) -> OpenAlert:
    alert = history.alert
    identity = alert.id, alert.kind, alert.subject
    return OpenAlert(*identity, alert.level, history.state, alert.summary, alert.cycle, alert.time)


def rank_alert(alert: OpenAlert) -> int:
    """Return a sort key of at most 0: highest level first, then open before acknowledged."""
    return -2 * LEVELS.index(alert.level) - (alert.state == "open")
