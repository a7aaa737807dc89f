"""What the page needs from a store of the read model, and the fleet in order of priority."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from math import inf
from typing import NamedTuple, Protocol

from stream_monitor.report.alert_history import rank_alert
from stream_monitor.report.payloads import (
    EngineDetail,
    EngineSeries,
    EngineSummary,
    MarginHistory,
    PastWash,
    TypePlan,
)
from stream_monitor.report.planning import plan_fleet

_NO_ALERT_RANK = 1  # greater than any result of `rank_alert`


class FleetStore(Protocol):
    """`Report` keeps the read model in memory, and `FleetDatabase` in SQL."""

    def list_summaries(self) -> list[EngineSummary]: ...
    def list_washes(self) -> Mapping[str, Sequence[PastWash]]: ...
    def list_margin_histories(self, engine_type: str) -> list[MarginHistory]: ...
    def get_detail(self, engine_type: str, engine_id: str) -> EngineDetail | None: ...
    def get_series(self, engine_type: str, engine_id: str) -> EngineSeries: ...


class PlannedFleet(NamedTuple):
    engines: list[EngineSummary]  # highest priority first
    plans: list[TypePlan]


def build_planned_fleet(store: FleetStore) -> PlannedFleet:
    engines = sorted(store.list_summaries(), key=_rank_engine)
    return PlannedFleet(engines, plan_fleet(engines, store.list_washes(), datetime.now(UTC)))


def _rank_engine(engine: EngineSummary) -> tuple[bool, int, bool, float, float]:
    """Return a sort key that is lowest for the highest priority.

    Retired engines sort last. The others sort by their highest-priority alert, then by whether a
    fault is diagnosed, then by the lower bound of remaining life, then by EGT margin.
    """
    return (
        engine.retired,
        rank_alert(engine.alerts[0]) if engine.alerts else _NO_ALERT_RANK,
        not (engine.diagnosis and engine.diagnosis.fault),
        engine.life.low if engine.life else inf,
        engine.egt_margin.value if engine.egt_margin else inf,
    )
