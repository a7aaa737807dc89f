"""The read model of one engine: its latest figures, alerts, events and past washes."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from math import nan

from msgspec import Struct

from stream_monitor.bundle.manifest import FuelSensitivity
from stream_monitor.messages import Assessment, Event, MarginTrend, Status
from stream_monitor.report.alert_history import rank_alert, summarize_open_alert
from stream_monitor.report.flight_samples import FlightSample, FlightSamples
from stream_monitor.report.payloads import (
    AlertHistory,
    EngineDetail,
    EngineSummary,
    FuelPenalty,
    Installation,
    LatestDiagnosis,
    LatestLife,
    LatestMargin,
    MarginHistory,
    PastWash,
)
from stream_monitor.report.planning.washes import NORMAL_QUANTILE
from stream_monitor.values import convert_to_unix_time

# What the page shows of each engine. The oldest entries are omitted first.
MAX_CLOSED_ALERTS = 50
MAX_EVENTS = 200
MAX_INSTALLATIONS = 20
NEW_ENGINE_CYCLES = 20  # an engine that is first seen by this cycle was clean at cycle 0


def get_smoothed_margin(assessment: Assessment) -> float | None:
    return assessment.egt_trend.smoothed if assessment.egt_trend else assessment.egt_margin


def sample_flight(assessment: Assessment) -> FlightSample:
    margin = get_smoothed_margin(assessment)
    unix_time = convert_to_unix_time(assessment.time)
    return FlightSample(assessment.cycle, unix_time, nan if margin is None else margin)


class EngineRecord(Struct, gc=False):
    engine_type: str
    engine_id: str
    fuel_sensitivities: Mapping[str, FuelSensitivity]
    alerts: dict[str, AlertHistory] = {}  # by id, oldest first; none is withdrawn
    events: list[Event] = []  # none is withdrawn
    flights: FlightSamples | None = None
    # The fields below are set by `apply_assessment`.
    cycle: int | None = None
    time: datetime | None = None
    model: str | None = None
    status: Status | None = None
    note: str | None = None
    excluded: dict[str, str] | None = None
    diagnosis: LatestDiagnosis | None = None
    faults: list[str] | None = None
    life: LatestLife | None = None
    margin: LatestMargin | None = None
    margin_time: datetime | None = None
    fuel_penalty: FuelPenalty | None = None
    installations: list[Installation] = []
    washes: list[PastWash] = []
    recovering_wash: PastWash | None = None  # the one that `wash_recovery` now belongs to
    clean_cycle: int | None = None  # of the latest wash or shop visit
    echoed_events: tuple[tuple[str, int | None], ...] = ()  # the kind and cycle of each

    def add_flight(self, flight: FlightSample) -> None:
        if self.flights is None:
            self.flights = FlightSamples()
        self.flights.add_flight(flight)

    def apply_assessment(self, assessment: Assessment) -> None:
        """Update each figure that `assessment` has. It must follow those applied before."""
        cycle = assessment.cycle
        for event in assessment.events or ():
            self._apply_echoed_event(event, assessment)
        if assessment.aircraft:
            self._update_installation(assessment, assessment)
        if self.installations:
            installation = self.installations[-1]
            installation.last_cycle = cycle
            installation.last_time = assessment.time or installation.last_time
        if diagnosis := assessment.diagnosis:
            self.diagnosis = LatestDiagnosis(
                diagnosis.fault, diagnosis.severity, diagnosis.probability, cycle
            )
            self.faults = diagnosis.faults or None
        if life := assessment.rul:
            self.life = LatestLife(life.median, life.low, life.high, cycle)
        if (margin := get_smoothed_margin(assessment)) is not None:
            trend = assessment.egt_trend
            self.margin, self.margin_time = LatestMargin(margin, cycle, trend), assessment.time
            if trend and (wash := self.recovering_wash):
                wash.recovery, wash.std = _read_wash_recovery(trend)
        if (health := assessment.health) and health.keys() == self.fuel_sensitivities.keys():
            percent = sum(
                slope.efficiency * health[name].efficiency + slope.flow * health[name].flow
                for name, slope in self.fuel_sensitivities.items()
            )
            self.fuel_penalty = FuelPenalty(round(percent, 2) + 0.0, cycle)
        self.time = assessment.time or self.time
        if cycle == self.cycle and self.status == "ok" != assessment.status:
            return  # Keep the `ok` assessment from another phase of the same flight.
        self.cycle, self.model, self.status = cycle, assessment.model, assessment.status
        self.note, self.excluded = assessment.note, assessment.excluded or None

    def _apply_echoed_event(self, event: Event, assessment: Assessment) -> None:
        self.echoed_events = (*self.echoed_events[-MAX_EVENTS:], (event.event, event.cycle))
        cycle = assessment.cycle if event.cycle is None else event.cycle
        if event.event == "wash":
            clean_cycle = self.clean_cycle
            if clean_cycle is None and self._get_first_cycle() <= NEW_ENGINE_CYCLES:
                clean_cycle = 0
            is_known = clean_cycle is not None and clean_cycle < cycle
            self.recovering_wash = PastWash(cycle - (clean_cycle or 0) if is_known else None)
            self.washes.append(self.recovering_wash)
            self.clean_cycle = cycle
        elif event.event == "shop_visit":
            self.recovering_wash, self.clean_cycle = None, cycle
        elif event.event == "install" and event.aircraft:
            self._update_installation(event, assessment)

    def _update_installation(self, source: Assessment | Event, flight: Assessment) -> None:
        """Start an installation at `flight`, if `source` names another aircraft or position."""
        assert source.aircraft
        if self.installations:
            current = self.installations[-1]
            same_position = source.position is None or str(source.position) == str(current.position)
            if current.aircraft == source.aircraft and same_position:
                return
        self.installations.append(
            Installation(source.aircraft, flight.cycle, flight.cycle, source.position, flight.time)
        )
        del self.installations[:-MAX_INSTALLATIONS]

    def _get_first_cycle(self) -> int:
        return self.flights.samples[0].cycle if self.flights else 0

    def _list_events_after_last_flight(self) -> list[Event]:
        """The cycle is not sufficient, because an event before a counter's reset has a high one."""
        return _sort_events(
            event
            for event in self.events
            if (event.cycle is None or event.cycle >= (self.cycle or 0))
            and (event.event, event.cycle) not in self.echoed_events
        )

    @property
    def is_listed(self) -> bool:
        """An event alone, such as one with a mistyped engine id, adds no engine to the fleet."""
        return self.cycle is not None or bool(self.alerts)

    def build_summary(self) -> EngineSummary:
        alerts = [summarize_open_alert(h) for h in self.alerts.values() if h.state != "closed"]
        summary = EngineSummary(
            engine_type=self.engine_type,
            engine_id=self.engine_id,
            retired=False,
            alerts=sorted(alerts, key=rank_alert),
            cycle=self.cycle,
            time=self.time,
            status=self.status,
            installations=self.installations,
            diagnosis=self.diagnosis,
            life=self.life,
            egt_margin=self.margin,
            fuel_penalty=self.fuel_penalty,
        )
        if self.installations:
            current = self.installations[-1]
            summary.aircraft, summary.position = current.aircraft, current.position
        if self.flights and self.cycle is not None:
            clean_cycle = self._get_first_cycle() if self.clean_cycle is None else self.clean_cycle
            if clean_cycle <= self.cycle:
                summary.cycles_since_wash = self.cycle - clean_cycle
            if self.time:
                latest = FlightSample(self.cycle, convert_to_unix_time(self.time), nan)
                summary.cycles_per_day = self.flights.compute_cycles_per_day(latest)
        for event in self._list_events_after_last_flight() if self.events else ():
            if event.event == "retire":
                summary.retired = True
            elif event.event == "install" and event.aircraft:
                summary.aircraft, summary.position = event.aircraft, event.position
            elif event.event in ("wash", "shop_visit"):
                summary.cycles_since_wash = 0
                summary.in_shop |= event.event == "shop_visit"
        return summary

    def build_detail(self) -> EngineDetail:
        """An `acknowledge` event is omitted, because its alert's history shows it."""
        alerts = list(self.alerts.values())
        closed = [history.alert.id for history in alerts if history.state == "closed"]
        if omitted_ids := set(closed[:-MAX_CLOSED_ALERTS]):
            alerts = [history for history in alerts if history.alert.id not in omitted_ids]
        events = [event for event in self.events if event.event not in ("acknowledge", "rebuild")]
        events = _sort_events(events)[-MAX_EVENTS:]
        return EngineDetail(self.model, self.note, self.excluded, self.faults, alerts, events)

    def build_margin_history(self) -> MarginHistory | None:
        if not (self.flights and self.margin):
            return None
        unix_time = convert_to_unix_time(self.margin_time)
        latest = FlightSample(self.margin.cycle, unix_time, self.margin.value)
        return self.flights.build_margin_history(self.engine_id, latest)


def _read_wash_recovery(trend: MarginTrend) -> tuple[float | None, float]:
    """Return the recovery and its σ. An insignificant one has only its interval, and counts too."""
    low, high = trend.wash_recovery_low, trend.wash_recovery_high
    if low is None or high is None:
        return trend.wash_recovery, 0.0
    return round((low + high) / 2, 2), round((high - low) / (2 * NORMAL_QUANTILE), 2)


def _sort_events(events: Iterable[Event]) -> list[Event]:
    return sorted(events, key=lambda event: event.cycle or 0)
