"""Turn a tracker's results into the messages that bring the published ones up to date.

What was published is stored as keyed records too, so a successor publishes nothing twice.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from stream_monitor.divergence.records import Record, encode_json, pack_records
from stream_monitor.divergence.tracker import DivergenceTracker, ReplayedRange
from stream_monitor.history.alerts import reconcile_alerts
from stream_monitor.history.segments import compute_digests
from stream_monitor.messages import Alert, Divergence
from stream_monitor.pipeline.state.summary import OpenAlertState
from stream_monitor.values import convert_to_unix_time

PUBLICATIONS_KEY = "divergences/"
ALERT_KEY = "alert/"  # followed by the alert's id
WITHDRAWN_DIGEST = 0

_SCHEMA = """
CREATE TABLE publications (
    id TEXT PRIMARY KEY, engine_id TEXT, cycle INT, aircraft TEXT, seconds REAL, revision INT,
    digest INT
) WITHOUT ROWID;
CREATE INDEX publications_by_time ON publications (aircraft, seconds);
"""


class PublishedDivergence(NamedTuple):
    """The last message of one divergence. It is a row of `publications`, and a record's line."""

    id: str
    engine_id: str
    cycle: int
    aircraft: str
    seconds: float
    revision: int
    digest: int


_decode_publications = msgspec.json.Decoder(PublishedDivergence).decode_lines


@dataclass
class DivergenceUpdate:
    """Messages, and the records to store in the same transaction."""

    divergences: list[tuple[str, bytes]] = field(default_factory=list)  # engine id and JSON
    alerts: list[Alert] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)


class DivergencePublisher:
    def __init__(self, engine_type: str, tracker: DivergenceTracker) -> None:
        self._engine_type, self._tracker, self._database = engine_type, tracker, tracker.database
        self._database.executescript(_SCHEMA)
        self._alerts: dict[str, dict[str, list[Alert]]] = defaultdict(dict)  # by engine and id

    def restore_records(self, records: Iterable[Record]) -> None:
        """Load the records of earlier updates. The next updates verify everything in them."""
        for key, value in records:
            if key.startswith(PUBLICATIONS_KEY):
                self._store_publications(publications := _decode_publications(value))
                for aircraft in {publication.aircraft for publication in publications}:
                    self._tracker.mark_changed(aircraft, -math.inf)
            elif key.startswith(ALERT_KEY):
                messages = msgspec.json.decode(value, type=list[Alert])
                self._alerts[messages[0].engine_id][messages[0].id] = messages
                self._tracker.changed_engine_ids.add(messages[0].engine_id)

    def generate_updates(self) -> Iterator[DivergenceUpdate]:
        """Each is a short step of work. If one cannot be published, discard this publisher."""
        yield from map(self._reconcile_divergences, self._tracker.replay_changes())
        while self._tracker.changed_engine_ids:
            yield self._reconcile_alerts(self._tracker.changed_engine_ids.pop())

    def list_open_alerts(self) -> list[tuple[str, OpenAlertState]]:
        """(engine id, alert), for the metrics."""
        return [
            (
                engine_id,
                OpenAlertState(
                    last.id,
                    last.kind,
                    last.subject,
                    last.level,
                    last.state,
                    backfill=all(message.backfill for message in messages),
                ),
            )
            for engine_id, alerts in self._alerts.items()
            for messages in alerts.values()
            if (last := messages[-1]).state != "closed"
        ]

    def _reconcile_divergences(self, replayed: ReplayedRange) -> DivergenceUpdate:
        update, publications = DivergenceUpdate(), []
        published = self._find_publications(replayed)
        encoded = list(map(encode_json, replayed.divergences))
        for message, json, digest in zip(
            replayed.divergences, encoded, compute_digests(encoded), strict=True
        ):
            if old := published.pop(message.id, None):
                if old.digest == digest:
                    continue
                message.revision = old.revision + 1
            update.divergences.append((message.engine_id, encode_json(message) if old else json))
            identity = message.id, message.engine_id, message.cycle, message.aircraft
            seconds = convert_to_unix_time(message.time)
            publications.append((*identity, seconds, message.revision, digest))
        for old in published.values():
            if old.digest != WITHDRAWN_DIGEST:
                message = Divergence(
                    old.id, self._engine_type, old.engine_id, old.cycle, old.aircraft, [], {}
                )
                message.revision, message.withdrawn = old.revision + 1, True
                update.divergences.append((message.engine_id, encode_json(message)))
                publications.append(
                    old._replace(revision=message.revision, digest=WITHDRAWN_DIGEST)
                )
        self._store_publications(publications)
        update.records += pack_records(PUBLICATIONS_KEY, publications)
        return update

    def _find_publications(self, replayed: ReplayedRange) -> dict[str, PublishedDivergence]:
        """Those in the replayed range, and those of its ids that were published elsewhere."""
        rows = self._database.execute(
            "SELECT * FROM publications WHERE aircraft = ? AND seconds > ? AND seconds <= ? "
            "UNION ALL SELECT * FROM publications WHERE id IN (SELECT value FROM json_each(?))",
            (*replayed[:3], encode_json([m.id for m in replayed.divergences]).decode()),
        )
        return {row[0]: PublishedDivergence._make(row) for row in rows}

    def _store_publications(self, rows: Iterable[tuple[Any, ...]]) -> None:
        self._database.executemany("REPLACE INTO publications VALUES (?,?,?,?,?,?,?)", rows)

    def _reconcile_alerts(self, engine_id: str) -> DivergenceUpdate:
        tracker, alerts = self._tracker, self._alerts[engine_id]
        published = [message for messages in alerts.values() for message in messages]
        messages = reconcile_alerts(
            published, tracker.list_alerts(engine_id), tracker.list_acknowledged_ids(engine_id)
        ).messages
        messages += tracker.acknowledge_alerts(engine_id, published + messages)
        for message in messages:
            alerts.setdefault(message.id, []).append(message)
        changed_ids = dict.fromkeys(message.id for message in messages)
        records: list[Record] = [(ALERT_KEY + i, encode_json(alerts[i])) for i in changed_ids]
        return DivergenceUpdate(alerts=messages, records=records)
