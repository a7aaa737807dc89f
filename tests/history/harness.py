"""A `HistoryMonitor` with in-memory topics, and a consumer's view of what it publishes."""

import itertools
import time
from dataclasses import dataclass, field

import msgspec

from stream_monitor.history.intake import RecordSources
from stream_monitor.history.monitor import HistoryMonitor
from stream_monitor.messages import Assessment
from stream_monitor.serialization.json_decoder import JsonDecoder


@dataclass
class PublishedMessages:
    assessments: list = field(default_factory=list)
    alerts: list = field(default_factory=list)
    events: list = field(default_factory=list)
    errors: list = field(default_factory=list)
    repeat_count: int = 0
    replayed_count: int = 0

    def extend(self, other):
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)

    def get_current_assessments(self):
        return select_current(self.assessments)

    def get_open_alerts(self):
        latest = {alert.id: alert for alert in self.alerts}.values()
        open_alerts = [alert for alert in latest if alert.state != "closed"]
        by_key = {(alert.engine_id, alert.kind, alert.subject): alert for alert in open_alerts}
        assert len(by_key) == len(open_alerts), "two open alerts share a kind and a subject"
        return by_key


def select_current(messages):
    """The last revision of each id, without its revision. Revisions must only ever rise."""
    latest = {}
    for message in messages:
        assert message.id not in latest or message.revision > latest[message.id].revision, (
            message.id
        )
        latest[message.id] = message
    return {
        id_: msgspec.structs.replace(m, revision=0) for id_, m in latest.items() if not m.withdrawn
    }


class InMemoryPartition:
    def __init__(self, bundle, limits=None, states=None):
        self.bundle, self.limits = bundle, limits
        self.states, self.segments = dict(states or {}), []
        self.published, self.losses = PublishedMessages(), []
        self.next_offset, self.max_engines = 0, 1000
        self._decoder = JsonDecoder(bundle.manifest.sensors)
        self.restart()

    def restart(self, load=True):
        """Lose everything that is not in the topics."""
        clock = itertools.count(step=100).__next__  # every debounce interval has always passed
        self.history = HistoryMonitor(
            self.bundle, self.limits, lambda reason, *_, **__: self.losses.append(reason), clock
        )
        self._unloaded_segments = list(self.segments)
        for engine_id, state in self.states.items():
            self.history.engines.restore_engine(engine_id, state)
        if load:
            self.load_history()

    def load_history(self):
        self.history.store.add_loaded_segments(self._unloaded_segments)
        while self.history.store.index_segments():
            pass
        self.history.engines.finish_loading()

    def abort_transaction(self, messages, step_limit):
        """Process `messages` and some steps, commit none of it, and restart."""
        committed = dict(self.states), list(self.segments), self.published, self.next_offset
        self.published = PublishedMessages()
        self.send(messages, settle=False)
        self.run_steps(step_limit)
        self.states, self.segments, self.published, self.next_offset = committed
        self.restart()

    def send(self, messages, settle=True):
        """Return what is published for `messages`, with every replay run if `settle` is true."""
        values = [m if isinstance(m, bytes | None) else msgspec.json.encode(m) for m in messages]
        decoded = self._decoder.decode_messages(values)
        row_count = len(decoded.batch)
        offsets = range(self.next_offset, self.next_offset + row_count)
        self.next_offset += row_count
        sources = RecordSources(list(offsets), [int(1000 * time.time())] * row_count)
        published = self._commit(
            self.history.process_batch(decoded.batch, sources, self.max_engines)
        )
        published.errors[:0] = decoded.errors
        published.extend(self.run_steps() if settle else PublishedMessages())
        return published

    def run_steps(self, limit=None):
        published = PublishedMessages()
        for _ in itertools.islice(itertools.count(), limit):
            if (output := self.history.run_background_step(has_backlog=False)) is None:
                break
            published.extend(self._commit(output))
        return published

    def list_fleet(self):
        return list(self.history.monitor.summarize_fleet())

    def _commit(self, output):
        states, segments = self.history.create_checkpoint()
        self.states.update(states)
        self.segments += segments
        assessments = [msgspec.json.decode(json, type=Assessment) for _, json in output.assessments]
        published = PublishedMessages(
            assessments,
            output.alerts,
            output.events,
            output.errors,
            output.repeat_count,
            output.replayed_count,
        )
        self.published.extend(published)
        return published
