"""The read model in memory, for `analyze`, whose outputs are final and in order."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import pairwise
from operator import ne
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from stream_monitor.bundle.manifest import Manifest
from stream_monitor.messages import Alert, Assessment, Divergence, Event
from stream_monitor.report.alert_history import extend_alert_history, is_withdrawal
from stream_monitor.report.document import write_document
from stream_monitor.report.engine_record import EngineRecord, sample_flight
from stream_monitor.report.payloads import (
    EngineDetail,
    EngineSeries,
    EngineSummary,
    EngineTypeInfo,
    FleetStatus,
    MarginHistory,
    Notice,
    PastWash,
)
from stream_monitor.report.row_selection import (
    FlightColumns,
    select_flight_samples,
    select_rows_to_apply,
)
from stream_monitor.report.time_series import (
    CYCLE_COLUMN,
    Flight,
    PlottedFlight,
    SeriesByPhase,
    TimeSeries,
    append_to_phase,
    build_series_rows,
    encode_phases,
    get_series_schema,
)

if TYPE_CHECKING:
    from stream_monitor.pipeline.results import AssessmentTable
    from stream_monitor.serialization.json_encoder import EncodedAssessments

# Each time series retains up to a common limit of flights at full resolution. The limit starts at
# MAX_FLIGHT_LIMIT, and is halved, down to MIN_FLIGHT_LIMIT, to stay within FLEET_FLIGHT_BUDGET.
FLEET_FLIGHT_BUDGET = 2**18  # flights over all time series; about 40 MB
MAX_FLIGHT_LIMIT = 4096
MIN_FLIGHT_LIMIT = 128

type EngineKey = tuple[str, str]  # the engine's type and id


class Report:
    """The data of report.html. An engine type that is not in `manifests` has no units.

    It must be given each assessment, divergence and event once, in the order of its history.
    """

    def __init__(self, manifests: Iterable[Manifest] = ()) -> None:
        self._types = {
            manifest.engine_type: EngineTypeInfo.from_manifest(manifest) for manifest in manifests
        }
        self._engines: dict[EngineKey, EngineRecord] = {}
        self._series: defaultdict[EngineKey, SeriesByPhase] = defaultdict(dict)
        self._divergence: defaultdict[EngineKey, SeriesByPhase] = defaultdict(dict)
        self._series_count = 0
        self._flight_limit = MAX_FLIGHT_LIMIT

    def add_messages(
        self,
        engine_type: str,
        assessments: Iterable[Assessment] = (),
        alerts: Iterable[Alert] = (),
        events: Iterable[Event] = (),
        divergences: Iterable[Divergence] = (),
    ) -> None:
        """Apply decoded output messages. No order is required between the arguments."""
        for assessment in assessments:
            if not assessment.withdrawn:
                engine = self._upsert_engine(engine_type, assessment.engine_id)
                engine.add_flight(sample_flight(assessment))
                engine.apply_assessment(assessment)
                self._append_flight(self._series[engine_type, engine.engine_id], assessment)
        for divergence in divergences:
            if not divergence.withdrawn:
                flight = PlottedFlight(
                    divergence.cycle, divergence.deltas, divergence.phase, divergence.time
                )
                self._append_flight(self._divergence[engine_type, divergence.engine_id], flight)
        for alert in alerts:
            histories = self._upsert_engine(engine_type, alert.engine_id).alerts
            if is_withdrawal(alert):
                histories.pop(alert.id, None)
            else:
                histories[alert.id] = extend_alert_history(histories.get(alert.id), alert)
        for event in events:
            if not event.withdrawn:
                self._upsert_engine(engine_type, event.engine_id).events.append(event)

    def add_batch(self, engine_type: str, batch: EncodedAssessments) -> None:
        """Apply a pipeline batch from its arrays, decoding only a few assessments per engine.

        Do not also pass assessments of `engine_type` to `add_messages`, whose schemas may differ.
        """
        if not batch:
            return
        table = batch.table
        has_raw_values = engine_type in self._types and batch[0].values is not None
        raw_sensors = tuple(self._types[engine_type].units) if has_raw_values else ()
        schema = get_series_schema(table.sensors, raw_sensors, table.components)
        flights = _build_columns(table)
        series_rows = build_series_rows(table, flights.is_ok, raw_sensors)
        has_times, batch_phases = bool(np.isfinite(table.seconds).any()), dict.fromkeys(table.phase)
        engines = []
        for start, stop in pairwise([*np.flatnonzero(flights.starts_engine).tolist(), len(table)]):
            engines.append(self._upsert_engine(engine_type, table.engine_id[start]))
            series_by_phase = self._series[engine_type, table.engine_id[start]]
            row_phases = table.phase[start:stop] if len(batch_phases) > 1 else batch_phases
            distinct_phases = dict.fromkeys(row_phases)
            for phase in distinct_phases:
                rows = series_rows[start:stop]
                if len(distinct_phases) > 1:
                    rows = rows[[row_phase == phase for row_phase in row_phases]]
                if not (series := series_by_phase.get(phase)):
                    self._count_new_series()
                    series = TimeSeries(schema, int(rows[0, CYCLE_COLUMN]), bytearray())
                    series_by_phase[phase] = series
                series.append_rows(rows, has_times, self._flight_limit)
        engine_indices = flights.starts_engine.cumsum() - 1
        sample_rows, samples = select_flight_samples(flights)
        for index, sample in zip(engine_indices[sample_rows].tolist(), samples, strict=True):
            engines[index].add_flight(sample)
        applied = select_rows_to_apply(flights)
        for index, row in zip(engine_indices[applied].tolist(), applied.tolist(), strict=True):
            engines[index].apply_assessment(batch[row])

    def write_html(self, path: Path, *, source: str = "", reject_count: int = 0) -> None:
        """Write the page to `path` as one self-contained file."""
        text = f"Rejected rows: {reject_count:,}. rejects.jsonl gives the reasons."
        notices = [Notice("info", text)] if reject_count else []
        status = FleetStatus(source, datetime.now(UTC), notices, self._types, "off")
        write_document(path, status, self)

    def list_summaries(self) -> list[EngineSummary]:
        return [engine.build_summary() for engine in self._engines.values() if engine.is_listed]

    def list_washes(self) -> dict[str, list[PastWash]]:
        washes: dict[str, list[PastWash]] = defaultdict(list)
        for engine in self._engines.values():
            washes[engine.engine_type] += engine.washes
        return washes

    def list_margin_histories(self, engine_type: str) -> list[MarginHistory]:
        engines = (record for record in self._engines.values() if record.engine_type == engine_type)
        return list(filter(None, map(EngineRecord.build_margin_history, engines)))

    def get_detail(self, engine_type: str, engine_id: str) -> EngineDetail | None:
        engine = self._engines.get((engine_type, engine_id))
        return engine.build_detail() if engine else None

    def get_series(self, engine_type: str, engine_id: str) -> EngineSeries:
        key = engine_type, engine_id
        return EngineSeries(
            encode_phases(self._series.get(key, {})), encode_phases(self._divergence.get(key, {}))
        )

    def _upsert_engine(self, engine_type: str, engine_id: str) -> EngineRecord:
        if not (engine := self._engines.get((engine_type, engine_id))):
            type_info = self._types.get(engine_type)
            sensitivities = type_info.fuel_sensitivities if type_info else {}
            engine = EngineRecord(engine_type, engine_id, sensitivities)
            self._engines[engine_type, engine_id] = engine
        return engine

    def _append_flight(self, phases: SeriesByPhase, flight: Flight) -> None:
        if flight.phase not in phases:
            self._count_new_series()
        append_to_phase(phases, flight, self._flight_limit)

    def _count_new_series(self) -> None:
        """Halve the flight limit of every series, if one more would exceed the fleet's budget."""
        self._series_count += 1
        if self._flight_limit > max(MIN_FLIGHT_LIMIT, FLEET_FLIGHT_BUDGET / self._series_count):
            self._flight_limit //= 2
            for series in self._iterate_series():
                series.downsample_flights(self._flight_limit)

    def _iterate_series(self) -> Iterator[TimeSeries]:
        for series_by_phase in (*self._series.values(), *self._divergence.values()):
            yield from series_by_phase.values()


def _build_columns(table: AssessmentTable) -> FlightColumns:
    engine_ids = table.engine_id
    return FlightColumns(
        starts_engine=np.fromiter(map(ne, engine_ids, [None, *engine_ids]), bool, len(table)),
        cycle=table.cycle,
        unix_time=table.seconds,
        margin=np.where(np.isfinite(table.egt_margin), table.egt_trend.smoothed.round(2), np.nan),
        aircraft=table.aircraft,
        position=table.position,
        is_ok=np.fromiter(table.status, object, len(table)) == "ok",
        has_events=np.fromiter(table.events, object, len(table)).astype(bool),
        has_diagnosis=np.fromiter(table.diagnosis, object, len(table)).astype(bool),
        has_health=np.isfinite(table.efficiency[:, :1]).any(axis=1),
        has_life=np.isfinite(table.life.median),
    )
