"""Collect the messages to publish, with the records of them that the history keeps."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from stream_monitor.batch import RowError
from stream_monitor.events import CONTROL_EVENTS
from stream_monitor.history.segments import (
    AlertRecord,
    PublicationColumns,
    Segment,
    compute_digests,
)
from stream_monitor.history.snapshots import Snapshot
from stream_monitor.messages import Alert, Event


@dataclass
class HistoryOutput:
    assessments: list[tuple[str, bytes]] = field(default_factory=list)  # engine id and JSON
    alerts: list[Alert] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    errors: list[RowError] = field(default_factory=list)
    repeat_count: int = 0
    replayed_count: int = 0
    may_have_aircraft: bool = False  # whether a version of an assessment's reading may name one
    segment: Segment = field(default_factory=Segment)
    snapshots: list[tuple[str, int, Snapshot]] = field(default_factory=list)  # engine id and level

    def add_assessments(self, columns: PublicationColumns, json: Sequence[bytes]) -> None:
        if json:
            self.assessments += zip(columns.engine_id, json, strict=True)
            self.segment.publications.append(columns)

    def add_alerts(self, alerts: Sequence[Alert]) -> None:
        self.alerts += alerts
        self.segment.others += [(alert.engine_id, AlertRecord(alert)) for alert in alerts]

    def add_events(self, events: Sequence[Event], digests: Sequence[int]) -> None:
        if events:
            self.events += events
            columns = PublicationColumns(
                engine_id=[event.engine_id for event in events],
                id=[event.id or "" for event in events],
                cycle=[event.cycle or 0 for event in events],
                digest=digests,
                revision=[event.revision for event in events],
            )
            self.segment.publications.append(columns)


def compute_event_digests(events: Sequence[Event]) -> list[int]:
    """A control event has no position, so the cycle in its published copy is not compared."""
    return compute_digests(
        msgspec.msgpack.encode((event.event in CONTROL_EVENTS or event.cycle, event.by, event.note))
        for event in events
    )
