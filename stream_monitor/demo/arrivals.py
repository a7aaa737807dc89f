"""The order in which a demo fleet's messages are sent, which differs for a late event."""

from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

from stream_monitor.demo.fleet import DemoFleet, get_message_time
from stream_monitor.messages import Event, Reading


class Arrival(NamedTuple):
    """The messages of one flight time, or the late events that are entered after it."""

    time: datetime
    is_late: bool
    messages: list[Reading | Event]


def list_arrivals(fleet: DemoFleet) -> list[Arrival]:
    groups = defaultdict(list)
    for index, message in enumerate(fleet.messages):
        entry_time = fleet.entry_times.get(index)
        groups[entry_time or get_message_time(message), entry_time is not None].append(message)
    return [Arrival(*key, messages) for key, messages in sorted(groups.items())]
