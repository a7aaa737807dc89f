"""The text and evidence of an alert message, and the title of an alert key."""

from typing import Any, NamedTuple

from stream_monitor.bundle.manifest import BLEED_VALVE, UNEXPLAINED
from stream_monitor.pipeline.state import schema as keys
from stream_monitor.pipeline.state.schema import AlertKey

TITLES = {
    BLEED_VALVE: "bleed valve leak",
    UNEXPLAINED: "shift that fits no known fault",
    "fan": "fan deterioration",
    keys.LIFE.subject: "remaining life",
    keys.EGT_MARGIN.subject: "EGT margin",
    keys.EGT_RISE.subject: "rapid EGT rise",
    keys.CYCLE_COUNT.subject: "cycle count",
    keys.READINGS.subject: "unusable readings",
    keys.UNJUDGED.subject: "unjudged readings",
}


class AlertDescription(NamedTuple):
    summary: str
    evidence: dict[str, Any]


def format_title(key: AlertKey) -> str:
    if key.kind == "sensor":
        return f"sensor {key.subject}"
    if key.kind == "exceedance":
        return f"{key.subject} beyond its red line"
    component = f"{key.subject.upper()} deterioration" if key.kind == "fault" else None
    return TITLES.get(key.subject) or component or key.subject
