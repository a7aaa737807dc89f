"""The ids of alerts."""

import re
from urllib.parse import unquote

from stream_monitor.identifiers import escape_name
from stream_monitor.pipeline.state.schema import AlertKey

DIVERGENCE_ID_SUFFIX = "/divergence"  # ends the id of an alert that compares engines
_ALERT_SUFFIX = re.compile(r"([0-9]{1,9})/(\w+)/([^/]+)")


def format_alert_id(prefix: str, key: AlertKey, opened_cycle: int) -> str:
    return f"{prefix}{opened_cycle}/{key.kind}/{escape_name(key.subject)}"


def parse_alert_id(prefix: str, alert_id: str) -> tuple[tuple[str, str], int] | None:
    """Return ((kind, subject), opened_cycle), or None if `alert_id` lacks this `prefix`."""
    match = alert_id.startswith(prefix) and _ALERT_SUFFIX.fullmatch(alert_id, len(prefix))
    return ((match[2], unquote(match[3])), int(match[1])) if match else None
