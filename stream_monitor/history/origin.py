"""Make a state that has no stored history, such as one of version 1, the origin of replays."""

from datetime import UTC, datetime

import msgspec

from stream_monitor.history.cursor import MAX_TIME, TimelineCursor
from stream_monitor.history.heads import HistoryHead
from stream_monitor.history.segments import Origin, OriginBoundary
from stream_monitor.messages import Alert
from stream_monitor.pipeline import Monitor


def create_origin_head(monitor: Monitor, engine_id: str) -> HistoryHead:
    """`monitor` has the engine's restored state."""
    if (boundary := find_origin_boundary(monitor, engine_id)) is None:
        return HistoryHead()
    cycle, time = boundary.cycle, boundary.time
    cursor = TimelineCursor(
        cycle=cycle,
        published_cycle=cycle,
        age=cycle,
        time=time,
        is_timed=time is not None,
        flight_phases=("",),
        is_numbered=True,
    )
    return HistoryHead(cursor, origin=boundary)


def find_origin_boundary(monitor: Monitor, engine_id: str) -> OriginBoundary | None:
    if (newest := monitor.find_newest_flight(engine_id)) is None:
        return None
    is_valid = 0 < newest.seconds < MAX_TIME.timestamp()
    time = datetime.fromtimestamp(newest.seconds, UTC) if is_valid else None
    return OriginBoundary(newest.cycle, time, newest.phase_hashes)


def create_origin(monitor: Monitor, engine_id: str, head: HistoryHead) -> Origin:
    """The engine's present state. A state has no text of its open alerts."""
    open_alerts = [
        Alert(
            id=alert.id,
            engine_type=monitor.bundle.engine_type,
            engine_id=engine_id,
            cycle=head.cursor.published_cycle,
            kind=alert.kind,
            subject=alert.subject,
            state=alert.state,  # type: ignore[arg-type]
            level=alert.level,  # type: ignore[arg-type]
            summary=f"Still open: {alert.subject}",
            evidence={},
            backfill=alert.backfill,
        )
        for alert in monitor.list_open_alerts(engine_id)
    ]
    state = monitor.encode_states([engine_id])[engine_id]
    return Origin(state, msgspec.structs.replace(head.cursor), head.origin, open_alerts)
