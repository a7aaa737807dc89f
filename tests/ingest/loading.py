"""A three-sensor engine type, and a loader that verifies the row counts of every load."""

from dataclasses import dataclass

import msgspec

from stream_monitor.bundle.manifest import Sensor
from stream_monitor.ingest import LoadStatistics, Source, TableMapping, read_history
from stream_monitor.kafka.readings import convert_to_messages


def make_sensor(name, unit, typical, bounds):
    return Sensor(name=name, unit=unit, role="output", bounds=bounds, typical=typical, reference=0)


SENSORS = [
    make_sensor("T3", "K", (650, 900), (200, 1500)),
    make_sensor("p3", "Pa", (8e5, 4e6), (1e4, 1e7)),
    make_sensor("N1", "rpm", (3000, 5200), (0, 8000)),
]


@dataclass
class LoadResult:
    messages: list[dict]
    lines: list[int]  # the source line of each message
    rejects: list
    statistics: LoadStatistics

    def get_column(self, name):
        """Return each message's field or sensor `name`."""
        return [m.get(name, m.get("sensors", {}).get(name)) for m in self.messages]

    def get_sequence(self):
        """Return the kind of each event and the cycle of each reading, in order."""
        return [message.get("event") or message.get("cycle") for message in self.messages]


def load_files(*paths, mapping=None, sensors=SENSORS, **options):
    """`mapping` is TOML text, and `options` are passed to `read_history`."""
    mapping = mapping and msgspec.toml.decode(mapping, type=TableMapping)
    with read_history([Source(path, mapping) for path in paths], sensors, **options) as history:
        accepted, lines, statistics = [], [], history.statistics
        for chunk in history.iter_message_chunks():
            chunk_messages = list(convert_to_messages(chunk.batch, sensors))
            accepted += msgspec.json.decode(msgspec.json.encode(chunk_messages))
            lines += [chunk.get_source(row)["line"] for row in range(len(chunk.batch))]
        rejects = list(statistics.iter_rejects())
    input_count = (
        statistics.row_count + statistics.derived_counts.total() - statistics.recorder_sample_count
    )
    skipped_count = statistics.repeat_count + statistics.excluded_count
    assert input_count == statistics.accepted_count + len(rejects) + skipped_count
    assert len(accepted) == statistics.accepted_count or "correct" in " ".join(statistics.notices)
    return LoadResult(accepted, lines, rejects, statistics)
