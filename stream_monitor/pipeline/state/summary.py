"""The latest values and open alerts of each engine, for the metrics."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stream_monitor.identifiers import format_engine_prefix
from stream_monitor.messages import LEVELS, AlertKind, Life
from stream_monitor.pipeline.alert_ids import format_alert_id
from stream_monitor.pipeline.alerts.lifecycle import (
    ACKNOWLEDGED,
    PAGED,
    AlertLifecycleState,
)
from stream_monitor.pipeline.state.schema import AlertKey
from stream_monitor.pipeline.state.store import StateStore


class OpenAlertState(NamedTuple):
    id: str
    kind: AlertKind
    subject: str
    level: str
    state: str
    backfill: bool  # no live reading has found it open yet


class NewestFlight(NamedTuple):
    cycle: int
    seconds: float  # Unix time; 0 for none
    phase_hashes: list[int]  # of its readings


class LatestEngineValues(NamedTuple):
    engine_id: str
    cycle: int
    last_seen: float
    rul: Life | None
    egt_margin: float | None
    alerts: list[OpenAlertState]


class FleetSummary:
    """A cheap copy of the engines that are not retired, which another thread can iterate."""

    def __init__(self, store: StateStore, engine_type: str) -> None:
        order = store.views.order
        self._indices = np.flatnonzero((order.newest_cycle > 0) & (order.retired == 0))
        self._engine_type, self._alert_keys = engine_type, store.schema.alert_keys
        self._engine_ids = store.engine_ids  # append-only, so it needs no copy
        self._cycles = order.newest_cycle[self._indices] - 1
        self._last_seen = store.last_seen[self._indices]
        self._alerts = AlertLifecycleState._make(f[self._indices] for f in store.views.alert)

    def __len__(self) -> int:
        return len(self._indices)

    def __iter__(self) -> Iterator[LatestEngineValues]:
        state = self._alerts
        alerts: list[list[OpenAlertState]] = [[] for _ in self._indices]
        for row, key_index in np.argwhere(state.level).tolist():
            engine_id = self._engine_ids[self._indices[row]]
            key = self._alert_keys[key_index]
            alerts[row].append(
                describe_alert(self._engine_type, engine_id, state, row, key_index, key)
            )
        lives, margins = state.life.astype(float).round(1), state.margin.astype(float).round(2)
        columns = (self._indices, self._cycles, self._last_seen, state.has_life, state.has_margin)
        for index, cycle, last_seen, has_life, has_margin, life, margin, open_alerts in zip(
            *(column.tolist() for column in (*columns, lives, margins)), alerts, strict=True
        ):
            latest = Life(*life) if has_life else None, margin if has_margin else None
            yield LatestEngineValues(
                self._engine_ids[index], cycle, last_seen, *latest, open_alerts
            )


def describe_alert(
    engine_type: str,
    engine_id: str,
    state: AlertLifecycleState,
    row: int,
    key_index: int,
    key: AlertKey,
) -> OpenAlertState:
    prefix, flags = format_engine_prefix(engine_type, engine_id), int(state.flags[row, key_index])
    return OpenAlertState(
        id=format_alert_id(prefix, key, int(state.opened_cycle[row, key_index])),
        kind=key.kind,
        subject=key.subject,
        level=LEVELS[state.level[row, key_index] - 1],
        state="acknowledged" if flags & ACKNOWLEDGED else "open",
        backfill=not flags & PAGED,
    )
