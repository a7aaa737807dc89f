"""Keep each aircraft's divergence equal to that of its assessments, in whatever order they come."""

import math
import pickle
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from stream_monitor.bundle.loader import Bundle
from stream_monitor.divergence.aircraft import AircraftScanner, AircraftState, DivergenceContext
from stream_monitor.divergence.flights import (
    AircraftReading,
    ReportGroup,
    compute_divergences,
    group_by_time,
    tabulate_deltas,
)
from stream_monitor.divergence.records import (
    EVENTS_KEY,
    READINGS_KEY,
    Record,
    encode_json,
    reading_decoder,
    select_events,
    select_readings,
)
from stream_monitor.messages import Alert, AlertState, Divergence, Event
from stream_monitor.pipeline.alerts.messages import describe_event
from stream_monitor.pipeline.limits import Limits, TypeLimits
from stream_monitor.pipeline.model import get_engine_model
from stream_monitor.values import convert_to_unix_time

# Report groups between the snapshots that a replay can start from. Each is also one step of work.
SNAPSHOT_INTERVAL = 128

_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA cache_size = -16000;
CREATE TABLE readings (
    aircraft TEXT, seconds REAL, cycle INT, id TEXT UNIQUE, value BLOB,
    PRIMARY KEY (aircraft, seconds, cycle, id)
) WITHOUT ROWID;
CREATE TABLE snapshots (
    aircraft TEXT, seconds REAL, group_count INT, state BLOB, PRIMARY KEY (aircraft, seconds)
);
"""


_decode_events = msgspec.json.Decoder(Event).decode_lines


class Snapshot(NamedTuple):
    """An aircraft's state after `group_count` report groups, which end at `seconds`."""

    seconds: float
    group_count: int
    state: AircraftState


class ReplayedRange(NamedTuple):
    """All the divergences of `aircraft` with a time after `start_seconds`, up to `end_seconds`."""

    aircraft: str
    start_seconds: float
    end_seconds: float
    divergences: list[Divergence]


class DivergenceTracker:
    """The aircraft of one engine type. Their readings are kept in a temporary file."""

    def __init__(self, bundle: Bundle, limits: Limits) -> None:
        self.database = sqlite3.connect("")  # SQLite deletes it when it is closed
        self.database.executescript(_SCHEMA)
        self.changed_engine_ids: set[str] = set()  # whose alerts may have changed
        self._bundle, self._limits = bundle, limits.get(bundle.engine_type, TypeLimits())
        self._changed_seconds: dict[str, float] = {}  # the earliest change, by aircraft
        self._alerts: dict[str, list[tuple[float, Alert]]] = {}  # with group times, by aircraft
        self._alerted_aircraft: dict[str, set[str]] = defaultdict(set)  # by engine id
        self._events: dict[str, dict[str | None, Event]] = defaultdict(dict)  # by engine id and id

    def close(self) -> None:
        self.database.close()

    def add_results(self, assessments: Iterable[bytes], events: Iterable[Event]) -> None:
        """`assessments` are JSON, as it is published."""
        self._store_readings(select_readings(assessments))
        self._store_events(select_events(events))

    def add_records(self, records: Iterable[Record]) -> None:
        readings = []
        for key, value in records:
            if key.startswith(READINGS_KEY):
                readings += reading_decoder.decode_lines(value)
            elif key.startswith(EVENTS_KEY):
                self._store_events(_decode_events(value))
        self._store_readings(readings)

    def mark_changed(self, aircraft: str, seconds: float) -> None:
        if seconds < self._changed_seconds.get(aircraft, math.inf):
            self._changed_seconds[aircraft] = seconds

    def replay_changes(self) -> Iterator[ReplayedRange]:
        """Replay each changed aircraft. Add no records until the iterator is exhausted."""
        changes, self._changed_seconds = self._changed_seconds, {}
        for aircraft in sorted(changes):
            yield from self._replay_aircraft(aircraft, changes[aircraft])

    def list_alerts(self, engine_id: str) -> list[Alert]:
        """Every message of the engine's alerts, as of the last replay, without acknowledgements."""
        entries = [
            entry
            for aircraft in sorted(self._alerted_aircraft.get(engine_id, ()))
            for entry in self._alerts[aircraft]
            if entry[1].engine_id == engine_id
        ]
        messages = [message for _, message in sorted(entries, key=lambda entry: entry[0])]
        retirements = (e for e in self._events.get(engine_id, {}).values() if e.event == "retire")
        for event in sorted(retirements, key=lambda event: (event.cycle or 0, event.id)):
            messages = _close_at_retirement(messages, event)
        return messages

    def acknowledge_alerts(self, engine_id: str, messages: Iterable[Alert]) -> list[Alert]:
        """A message for each alert that `messages` leave open, and that an event acknowledges."""
        events = {e.alert_id: e for _, e in sorted(self._events.get(engine_id, {}).items())}
        latest = {message.id: message for message in messages}
        return [
            _apply_event(message, events[alert_id], "acknowledged")
            for alert_id, message in latest.items()
            if message.state == "open" and alert_id in events
        ]

    def list_acknowledged_ids(self, engine_id: str) -> set[str]:
        return {e.alert_id for e in self._events.get(engine_id, {}).values() if e.alert_id}

    @cached_property
    def _context(self) -> DivergenceContext | None:
        """A trend type has no signatures to isolate a step with, so it raises no alerts."""
        if self._bundle.manifest.is_trend_type:
            return None
        return DivergenceContext(get_engine_model(self._bundle), self._limits.fault_probability)

    def _store_readings(self, readings: Iterable[AircraftReading]) -> None:
        """The last reading with an id replaces the others."""
        latest = {reading.id: reading for reading in readings}
        replaced = self.database.execute(
            "DELETE FROM readings WHERE id IN (SELECT value FROM json_each(?)) "
            "RETURNING aircraft, seconds",
            (encode_json(list(latest)).decode(),),
        ).fetchall()
        rows = [
            (r.aircraft, convert_to_unix_time(r.time), r.cycle, r.id, encode_json(r))
            for r in latest.values()
            if r.aircraft and r.time and not r.withdrawn
        ]
        self.database.executemany("INSERT INTO readings VALUES (?, ?, ?, ?, ?)", rows)
        for row in replaced + rows:
            self.mark_changed(row[0], row[1])

    def _store_events(self, events: Iterable[Event]) -> None:
        for event in events:
            stored = self._events[event.engine_id]
            stored[event.id] = event
            if event.withdrawn:
                del stored[event.id]
            self.changed_engine_ids.add(event.engine_id)

    def _replay_aircraft(self, aircraft: str, changed_seconds: float) -> Iterator[ReplayedRange]:
        seconds, group_count, state = self._pop_snapshot(aircraft, changed_seconds)
        alerts = self._alerts.setdefault(aircraft, [])
        while alerts and alerts[-1][0] > seconds:
            self.changed_engine_ids.add(alerts.pop()[1].engine_id)
        rows = self.database.execute(
            "SELECT seconds, value FROM readings WHERE aircraft = ? AND seconds > ? "
            "ORDER BY seconds, cycle, id",
            (aircraft, seconds),
        )
        groups = group_by_time((time, reading_decoder.decode(value)) for time, value in rows)
        while chunk := list(islice(groups, SNAPSHOT_INTERVAL - group_count % SNAPSHOT_INTERVAL)):
            divergences = self._replay_groups(
                aircraft, Snapshot(seconds, group_count, state), chunk
            )
            yield ReplayedRange(aircraft, seconds, chunk[-1].end_seconds, divergences)
            seconds, group_count = chunk[-1].end_seconds, group_count + len(chunk)
        yield ReplayedRange(aircraft, seconds, math.inf, [])

    def _replay_groups(
        self, aircraft: str, start: Snapshot, groups: list[ReportGroup]
    ) -> list[Divergence]:
        """Advance `start.state` over `groups`, and store its snapshots and alerts."""
        flights = [flight for group in groups for flight in group.flights]
        table = tabulate_deltas(flights, self._context.model.outputs.names if self._context else ())
        scanner = self._context and AircraftScanner(self._context, start.state, table.values)
        seconds = start.seconds
        for group_count, group in enumerate(groups, start.group_count):
            # The last group is the one that a partner's reading most often changes.
            if group_count % SNAPSHOT_INTERVAL == 0 or group is groups[-1]:
                row = aircraft, seconds, group_count, pickle.dumps(start.state)
                self.database.execute("REPLACE INTO snapshots VALUES (?, ?, ?, ?)", row)
            seconds = group.end_seconds
            for message in scanner.process_group(group) if scanner else ():
                self._alerts[aircraft].append((seconds, message))
                self._alerted_aircraft[message.engine_id].add(aircraft)
                self.changed_engine_ids.add(message.engine_id)
        return compute_divergences(self._bundle.engine_type, flights, table)

    def _pop_snapshot(self, aircraft: str, before_seconds: float) -> Snapshot:
        """The latest snapshot before that time. It is deleted, and so is every later one."""
        row = self.database.execute(
            "SELECT seconds, group_count, state FROM snapshots WHERE aircraft = ? AND seconds < ? "
            "ORDER BY seconds DESC LIMIT 1",
            (aircraft, before_seconds),
        ).fetchone()
        snapshot = (
            Snapshot(row[0], row[1], pickle.loads(row[2]))
            if row
            else Snapshot(-math.inf, 0, AircraftState())
        )
        query = "DELETE FROM snapshots WHERE aircraft = ? AND seconds >= ?"
        self.database.execute(query, (aircraft, snapshot.seconds))
        return snapshot


def _close_at_retirement(messages: list[Alert], event: Event) -> list[Alert]:
    def is_after_event(message: Alert) -> bool:
        if event.time and message.time:
            return convert_to_unix_time(message.time) > convert_to_unix_time(event.time)
        return event.cycle is not None and message.cycle > event.cycle

    earlier = [message for message in messages if not is_after_event(message)]
    latest = {message.id: message for message in earlier}
    closings = [_apply_event(m, event, "closed") for m in latest.values() if m.state != "closed"]
    return [*earlier, *closings, *(m for m in messages if m.id not in latest)]


def _apply_event(message: Alert, event: Event, state: AlertState) -> Alert:
    summary, evidence = describe_event(message.subject, event)
    cycle = message.cycle if event.cycle is None else event.cycle
    return replace(
        message, cycle=cycle, state=state, summary=summary, evidence=evidence, time=event.time
    )
