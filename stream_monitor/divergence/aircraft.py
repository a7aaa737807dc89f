"""The divergence alerts of one aircraft, as a function of its readings in order of time."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec
import numpy as np

from stream_monitor.arrays import FloatArray
from stream_monitor.bundle.loader import Bundle
from stream_monitor.divergence import parameters as tuned
from stream_monitor.divergence.findings import (
    AIR_DATA,
    DIVERGENCE,
    DivergenceFinding,
    describe_finding,
    is_conclusive,
    select_finding,
)
from stream_monitor.divergence.flights import AircraftReading, Flight, ReportGroup
from stream_monitor.divergence.hypotheses import build_hypotheses
from stream_monitor.divergence.isolation import CausePosterior, StepEstimate, estimate_steps
from stream_monitor.divergence.level_filter import (
    COMMON_SERIES,
    NO_STEP,
    LevelFilter,
    add_flight,
    compute_series,
    create_filter_workspace,
    create_level_filter,
    get_settled_levels,
)
from stream_monitor.identifiers import format_engine_prefix
from stream_monitor.messages import Alert, Event
from stream_monitor.pipeline.alert_ids import (
    DIVERGENCE_ID_SUFFIX,
    format_alert_id,
)
from stream_monitor.pipeline.alerts.description import AlertDescription
from stream_monitor.pipeline.model import EngineModel, get_engine_model
from stream_monitor.pipeline.state.schema import AlertKey

EMPTY_ROW = -1


@dataclass
class InstalledEngine:
    slot: int  # its index in the filters' arrays
    reading: AircraftReading  # the latest that was paired
    absent_count: int = 0  # paired flights since then


@dataclass
class OpenDivergence:
    """An alert, and the data that tests whether its step persists."""

    message: Alert
    phase: str | None
    series: int
    levels: FloatArray  # (slots, outputs) before the step
    estimate: StepEstimate
    clear_count: int = 0


@dataclass
class Isolation:
    """A step whose cause is still being revised. The phase's filter is frozen meanwhile."""

    flights: list[FloatArray]  # (slots, outputs) since the onset
    onset_cycles: dict[str, int]  # by engine id
    finding: DivergenceFinding | None = None
    is_conclusive: bool = False
    is_refuted: bool = False  # later flights show that there was no step
    alert_keys: list[tuple[str, AlertKey]] = field(default_factory=list)  # those that it opened


@dataclass
class PhaseState:
    filter: LevelFilter
    window_cycles: list[dict[str, int]] = field(default_factory=list)  # of the filter's window
    isolation: Isolation | None = None


@dataclass
class AircraftState:
    engines: dict[str, InstalledEngine] = field(default_factory=dict)
    phases: dict[str | None, PhaseState] = field(default_factory=dict)
    alerts: dict[tuple[str, AlertKey], OpenDivergence] = field(default_factory=dict)


class DivergenceContext:
    """The constants of an engine type, and workspace."""

    def __init__(self, model: EngineModel, fault_probability: float) -> None:
        self.model, self.fault_probability = model, fault_probability
        self.hypotheses = build_hypotheses(model)
        self.workspace = create_filter_workspace(len(model.outputs.names))

    def add_flight(self, state: LevelFilter, deltas: FloatArray) -> int:
        return add_flight(state, deltas, self.hypotheses.egt_output, self.workspace)


class AircraftScanner:
    """Updates `state` with consecutive report groups."""

    def __init__(
        self, context: DivergenceContext, state: AircraftState, deltas: FloatArray
    ) -> None:
        """`deltas` has a row for each reading of the groups' flights, with the outputs first."""
        self.context, self.state, self.messages = context, state, list[Alert]()
        noise = context.model.reference_noise
        self._deltas = np.full((len(deltas) + 1, len(noise)), np.nan)  # with EMPTY_ROW
        self._deltas[:EMPTY_ROW] = deltas[:, : len(noise)] / noise
        # A snapshot of only a few sensors cannot distinguish a probe from an engine.
        self._rows = enumerate((2 * np.isnan(self._deltas).sum(axis=1) <= len(noise)).tolist())

    def process_group(self, group: ReportGroup) -> list[Alert]:
        """Return each change of an alert."""
        self.messages = []
        for reading in group.readings:
            if reading.events:
                self._apply_events(reading)
        for flight in group.flights:
            rows = zip(flight, self._rows, strict=False)
            usable = {row: reading for reading, (row, is_usable) in rows if is_usable}
            if len(usable) > 1:
                self._process_flight([*usable.values()], usable)
        return self.messages

    def _apply_events(self, reading: AircraftReading) -> None:
        """Apply the maintenance that the assessment echoes, whether or not it has a partner."""
        engine = self.state.engines.get(reading.engine_id)
        for event in reading.events or ():
            if engine and event.event in ("wash", "shop_visit", "sensor_change", "install"):
                self._restart_slot(engine.slot)
                for engine_id, key in list(self.state.alerts):
                    if engine_id == reading.engine_id and self._is_closed_by_event(key, event):
                        summary = f"Closed by the event {event.event}"
                        self._close_alert(engine_id, key, reading, summary)

    def _process_flight(self, flight: Flight, rows: Iterable[int]) -> None:
        self._update_engines(flight)
        slot_rows, phase_name = [EMPTY_ROW] * tuned.MAX_AIRCRAFT_ENGINES, flight[0].phase
        for reading, row in zip(flight, rows, strict=True):
            slot_rows[self.state.engines[reading.engine_id].slot] = row
        deltas = self._deltas.take(slot_rows, axis=0)
        phase = self.state.phases.get(phase_name)
        if phase is None:
            phase = self.state.phases[phase_name] = PhaseState(create_level_filter(deltas.shape[1]))
        if self.state.alerts:
            self._update_open_alerts(phase, flight, deltas)
        cycles = {reading.engine_id: reading.cycle for reading in flight}
        phase.window_cycles = [*phase.window_cycles, cycles][-tuned.WINDOW_FLIGHTS :]
        if phase.isolation:
            phase.isolation.flights.append(deltas)
        elif (series := self.context.add_flight(phase.filter, deltas)) != NO_STEP:
            self._start_isolation(phase, phase_name, series)
        if isolation := phase.isolation:
            is_last = len(isolation.flights) >= tuned.ISOLATION_FLIGHTS
            if is_last or not isolation.is_conclusive:
                self._revise_isolation(phase, isolation, flight)
            if is_last or isolation.is_refuted:
                self._end_isolation(phase, isolation)

    def _update_engines(self, flight: Flight) -> None:
        """Follow engine changes, and restart a level that may no longer hold."""
        engines, readings = self.state.engines, {reading.engine_id: reading for reading in flight}
        if engines.keys() != readings.keys():
            self._remove_absent_engines(flight)
        for engine_id, reading in readings.items():
            if engine_id not in engines:
                used_slots = {engine.slot for engine in engines.values()}
                slot = min(set(range(tuned.MAX_AIRCRAFT_ENGINES)) - used_slots)
                engines[engine_id] = InstalledEngine(slot, reading)
            engine = engines[engine_id]
            cycle_gap = reading.cycle - engine.reading.cycle
            if cycle_gap > tuned.MAX_UNPAIRED_CYCLES or reading.model != engine.reading.model:
                self._restart_slot(engine.slot)
            engine.reading, engine.absent_count = reading, 0

    def _remove_absent_engines(self, flight: Flight) -> None:
        engines, present_ids = self.state.engines, {reading.engine_id for reading in flight}
        positions = {str(reading.position) for reading in flight if reading.position is not None}
        absent_ids = sorted(engines.keys() - present_ids)
        for engine_id in sorted(absent_ids, key=lambda name: -engines[name].absent_count):
            engine = engines[engine_id]
            engine.absent_count += 1
            if (
                str(engine.reading.position) in positions
                or engine.absent_count > tuned.MAX_ABSENT_FLIGHTS
                or len(engines.keys() | present_ids) > tuned.MAX_AIRCRAFT_ENGINES
            ):
                self._remove_engine(engine_id, flight[0])

    def _remove_engine(self, engine_id: str, latest: AircraftReading) -> None:
        engine = self.state.engines.pop(engine_id)
        self._restart_slot(engine.slot)
        reading = msgspec.structs.replace(
            engine.reading, time=latest.time, backfill=latest.backfill
        )
        for alert_engine_id, key in list(self.state.alerts):
            if alert_engine_id == engine_id:
                summary = f"Closed: the engine no longer reports from aircraft {latest.aircraft}"
                self._close_alert(engine_id, key, reading, summary)

    def _restart_slot(self, slot: int) -> None:
        for phase in self.state.phases.values():
            if phase.isolation:
                self._end_isolation(phase, phase.isolation)
            phase.filter.level_count[slot], phase.filter.window[:, slot] = 0, np.nan
        for alert in self.state.alerts.values():
            if alert.series != slot:
                alert.levels[slot] = np.nan

    def _is_closed_by_event(self, key: AlertKey, event: Event) -> bool:
        if event.event == "sensor_change":
            is_input = event.sensor in self.context.model.inputs.names
            return key == AlertKey("sensor", event.sensor or "") or (key == AIR_DATA and is_input)
        return event.event == "install" or (event.event == "shop_visit" and key == DIVERGENCE)

    def _update_open_alerts(self, phase: PhaseState, flight: Flight, deltas: FloatArray) -> None:
        """Close the alerts whose step has ended, and repeat those that a backfill raised."""
        readings = {reading.engine_id: reading for reading in flight}
        for (engine_id, key), alert in list(self.state.alerts.items()):
            reading = readings.get(engine_id)
            if reading is None or reading.phase != alert.phase:
                continue
            if np.isfinite(alert.levels).any(axis=1).sum() < 2:  # its partners were restarted
                self._rebase_alert(alert, get_settled_levels(phase.filter))
            innovation = compute_series(alert.levels, deltas[None])[0, alert.series]
            is_clear = alert.estimate.compute_fraction(innovation) < tuned.CLEAR_FRACTION
            alert.clear_count = alert.clear_count + 1 if is_clear else 0
            if alert.clear_count >= tuned.CLOSE_FLIGHTS:
                self._close_alert(engine_id, key, reading, "Closed: the evidence has cleared")
                self._restart_slot(self.state.engines[engine_id].slot)
            elif alert.message.backfill and not reading.backfill:
                alert.message = msgspec.structs.replace(
                    alert.message, cycle=reading.cycle, time=reading.time, backfill=False
                )
                self.messages.append(alert.message)

    @staticmethod
    def _rebase_alert(alert: OpenDivergence, levels: FloatArray) -> None:
        """Assume that the current levels include the whole step."""
        rows = (
            slice(None) if alert.series == COMMON_SERIES else slice(alert.series, alert.series + 1)
        )
        levels[rows] -= alert.estimate.step
        alert.levels = levels

    def _start_isolation(self, phase: PhaseState, phase_name: str | None, series: int) -> None:
        alerts = self.state.alerts.values()
        if any(alert.phase == phase_name and alert.clear_count > 1 for alert in alerts):
            return  # the step of an open alert is reversing
        flights, cycles = list(phase.filter.window.copy()), phase.window_cycles
        # The window of a large step may begin a flight before it.
        first = compute_series(get_settled_levels(phase.filter), phase.filter.window)[0, series]
        later = estimate_steps(phase.filter, phase.filter.window[1:])
        if series not in later:
            return  # only one engine has a level, so there is nothing to compare
        if later[series].weights @ np.nan_to_num(first) < tuned.CLEAR_FRACTION:
            flights, cycles = flights[1:], cycles[1:]
        phase.filter.window[:] = np.nan
        phase.isolation = Isolation(flights, cycles[0])

    def _revise_isolation(self, phase: PhaseState, isolation: Isolation, flight: Flight) -> None:
        model, alerts = self.context.model, self.state.alerts
        estimates = estimate_steps(phase.filter, np.array(isolation.flights))
        posterior = CausePosterior(self.context.hypotheses, estimates)
        finding = select_finding(
            model, posterior, isolation.finding, self.context.fault_probability
        )
        isolation.is_conclusive = finding is not None and is_conclusive(model, posterior, finding)
        isolation.is_refuted = posterior.step_probability < tuned.REFUTED_PROBABILITY
        if finding != isolation.finding:
            for engine_id, key in isolation.alert_keys:
                if (engine_id, key) in alerts:
                    summary = "Closed: later flights point to another cause, or to none"
                    reading = self.state.engines[engine_id].reading
                    self._close_alert(engine_id, key, reading, summary)
            isolation.finding, isolation.alert_keys = finding, []
        for reading in flight if finding else ():
            assert finding
            engine_id, estimate = reading.engine_id, estimates[finding.series]
            alert = alerts.get((engine_id, finding.key))
            if alert and (engine_id, finding.key) in isolation.alert_keys and not alert.clear_count:
                alert.estimate = estimate
            if alert or finding.series not in (COMMON_SERIES, self.state.engines[engine_id].slot):
                continue
            partners = [other.engine_id for other in flight if other is not reading]
            onset_cycle = isolation.onset_cycles.get(engine_id, reading.cycle)
            description = describe_finding(model, posterior, finding, partners, onset_cycle)
            message = self._create_alert(reading, finding.key, description)
            levels = get_settled_levels(phase.filter)
            alerts[engine_id, finding.key] = OpenDivergence(
                message, reading.phase, finding.series, levels, estimate
            )
            isolation.alert_keys.append((engine_id, finding.key))
            self.messages.append(message)

    def _end_isolation(self, phase: PhaseState, isolation: Isolation) -> None:
        """After a step, the levels are learnt again from the flights since then."""
        phase.isolation = None
        if not isolation.is_refuted:
            phase.filter.level_count[:] = 0
        for deltas in isolation.flights:
            self.context.add_flight(phase.filter, deltas)

    def _create_alert(
        self, reading: AircraftReading, key: AlertKey, description: AlertDescription
    ) -> Alert:
        engine_type = self.context.model.manifest.engine_type
        prefix = format_engine_prefix(engine_type, reading.engine_id)
        return Alert(
            id=format_alert_id(prefix, key, reading.cycle) + DIVERGENCE_ID_SUFFIX,
            engine_type=engine_type,
            engine_id=reading.engine_id,
            cycle=reading.cycle,
            kind=key.kind,
            subject=key.subject,
            state="open",
            level="warning" if key == DIVERGENCE else "advisory",
            summary=description.summary,
            evidence=description.evidence,
            time=reading.time,
            backfill=reading.backfill,
        )

    def _close_alert(
        self, engine_id: str, key: AlertKey, reading: AircraftReading, summary: str
    ) -> None:
        message = msgspec.structs.replace(
            self.state.alerts.pop((engine_id, key)).message,
            cycle=reading.cycle,
            state="closed",
            summary=summary,
            evidence={},
            time=reading.time,
            backfill=reading.backfill,
        )
        self.messages.append(message)


def compile_divergence_kernels(bundle: Bundle) -> None:
    """Compile the kernels, or load them from the cache, before a replay has to wait for them."""
    if not bundle.manifest.is_trend_type:
        context = DivergenceContext(get_engine_model(bundle), fault_probability=1)
        state = create_level_filter(len(context.model.outputs.names))
        context.add_flight(state, state.window[0].copy())
        state.level_count[:] = state.covariance_count[:] = tuned.MIN_COVARIANCE_FLIGHTS
        CausePosterior(context.hypotheses, estimate_steps(state, np.zeros_like(state.window)))
