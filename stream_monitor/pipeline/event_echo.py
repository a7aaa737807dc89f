"""Keep each engine's applied events until its next assessment, which echoes them."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec
import numpy as np

from stream_monitor.messages import Event
from stream_monitor.pipeline.admission.rows import RowKind, RowTable

MAX_PENDING_EVENTS = 16  # for each engine


class EchoedEvents(NamedTuple):
    applied: list[Event]  # each with its cycle
    by_row: dict[int, list[Event]]  # what each reading's assessment echoes


def echo_events(
    pending_events: dict[int, list[Event]], rows: RowTable, events: Mapping[int, Event]
) -> EchoedEvents:
    """`pending_events` is by engine index, and is updated. `events` are the valid ones, by row.

    An acknowledgement is not echoed: it acts on an alert when it arrives, and no replay repeats it.
    """
    output = EchoedEvents([], {})
    if not (pending_events or events):
        return output
    engines = {int(rows.engine_index[row]) for row in events}
    engines |= pending_events.keys() & set(rows.engine_index.tolist())
    affected = np.isin(rows.engine_index, list(engines)) & (rows.kind != RowKind.SKIP)
    for row in np.flatnonzero(affected).tolist():
        engine = int(rows.engine_index[row])
        if row in events:
            event = msgspec.structs.replace(events[row], cycle=int(rows.reported_cycle[row]))
            output.applied.append(event)
            if rows.kind[row] != RowKind.ACKNOWLEDGE:
                earlier = pending_events.get(engine, [])
                pending_events[engine] = [*earlier, event][-MAX_PENDING_EVENTS:]
        elif rows.kind[row] < RowKind.WASH and engine in pending_events:
            output.by_row[row] = pending_events.pop(engine)
    return output
