"""The pipeline: (readings, engine states) -> (results, engine states), one batch at a time."""

import copy
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import numpy as np

from stream_monitor.batch import Batch
from stream_monitor.bundle.loader import Bundle
from stream_monitor.identifiers import format_engine_prefix
from stream_monitor.pipeline.admission.admit import admit_batch
from stream_monitor.pipeline.admission.rows import RowKind
from stream_monitor.pipeline.alert_ids import parse_alert_id
from stream_monitor.pipeline.alerts.alert import AlertOutput, raise_alerts
from stream_monitor.pipeline.alerts.lifecycle import ACKNOWLEDGED, PAGED, amend_alert
from stream_monitor.pipeline.alerts.rules import create_alert_rules
from stream_monitor.pipeline.assessment_builder import AssessmentBuilder
from stream_monitor.pipeline.correction import correct_readings
from stream_monitor.pipeline.diagnosis.diagnose import create_diagnosis_context, diagnose_readings
from stream_monitor.pipeline.event_echo import echo_events
from stream_monitor.pipeline.limits import Limits, TypeLimits
from stream_monitor.pipeline.model import get_engine_model
from stream_monitor.pipeline.prognosis.egt_margin import create_margin_settings
from stream_monitor.pipeline.prognosis.prognose import prognose_readings
from stream_monitor.pipeline.results import BatchResults, StageOutputs
from stream_monitor.pipeline.state.codec import decode_state, encode_states
from stream_monitor.pipeline.state.migration import migrate_to_bundle
from stream_monitor.pipeline.state.records import StateError
from stream_monitor.pipeline.state.schema import StateSchema
from stream_monitor.pipeline.state.store import StateStore
from stream_monitor.pipeline.state.summary import (
    FleetSummary,
    NewestFlight,
    OpenAlertState,
    describe_alert,
)
from stream_monitor.pipeline.trend_stages import run_trend_stages
from stream_monitor.pipeline.validation.validate import validate_readings

StageTimer = Callable[[str], AbstractContextManager[Any]]


class Monitor:
    """The engines of one partition, or of one run over files. It is not thread-safe.

    It takes each engine's rows in their final order, which `history` determines. No stage looks
    ahead, so the results do not depend on how the rows are divided into batches.
    """

    def __init__(self, bundle: Bundle, limits: Limits | None = None) -> None:
        self.bundle = bundle
        self._model = model = get_engine_model(bundle)
        self._store = store = StateStore(_get_state_schema(bundle))
        self.limits = (limits or {}).get(bundle.engine_type, TypeLimits())
        self._rules = create_alert_rules(model, store.schema, self.limits)
        self._margin_settings = create_margin_settings(bundle.manifest, self.limits)
        self._diagnosis_context = (
            None if bundle.manifest.is_trend_type else create_diagnosis_context(model, store.schema)
        )
        self._assessment_builder = AssessmentBuilder(model, store)

    def __len__(self) -> int:
        return len(self._store.engine_indices)

    def process_batch(
        self, batch: Batch, now: float = 0.0, timer: StageTimer = nullcontext
    ) -> BatchResults:
        """Run the five stages. `now` is only stored, as the engines' last-seen time."""
        stages = self.run_stages(batch, timer)
        with timer("alert"):
            alerts = raise_alerts(self._model, self._rules, self._store, stages)
        with timer("assess"):
            return self._collect_results(stages, alerts, now)

    @np.errstate(all="ignore")  # events and unusable readings carry NaN through the arrays
    def run_stages(self, batch: Batch, timer: StageTimer = nullcontext) -> StageOutputs:
        """Run the stages before the alerts. Training takes its features from here."""
        model, store = self._model, self._store
        with timer("validate"):
            admission = admit_batch(store, model.manifest, batch)
            if self._diagnosis_context is None:
                return run_trend_stages(model, store, admission)
            validation = validate_readings(
                model, store.views.validation, admission.rows, batch.sensors
            )
        with timer("correct"):
            correction = correct_readings(
                model, validation.point, validation.residual, validation.used
            )
        with timer("diagnose"):
            diagnosis = diagnose_readings(
                model, self._diagnosis_context, store, validation, correction
            )
        with timer("prognose"):
            prognosis = prognose_readings(
                model,
                self._margin_settings,
                store.views,
                admission,
                validation,
                correction,
                diagnosis,
            )
        return StageOutputs(admission, validation, correction, diagnosis, prognosis)

    def encode_states(self, engine_ids: Iterable[str]) -> dict[str, bytes]:
        """The stored form of the state of each of these engines that has one."""
        known = self._store.engine_indices
        indices = {engine_id: known[engine_id] for engine_id in engine_ids if engine_id in known}
        states = encode_states(self._store, np.array(list(indices.values()), np.int64))
        return dict(zip(indices, states, strict=True))

    def restore_state(self, engine_id: str, state: bytes) -> None:
        """Load a stored state, migrating it if another release or bundle wrote it."""
        try:
            snapshot = decode_state(state)
            if snapshot.schema != self._store.schema:
                snapshot = migrate_to_bundle(snapshot, self._model, self._store.schema)
        except StateError as error:
            raise type(error)(f"the state of engine {engine_id!r} is refused: {error}") from error
        self._store.restore_engine(engine_id, snapshot)

    def summarize_fleet(self) -> FleetSummary:
        return FleetSummary(self._store, self.bundle.engine_type)

    def list_open_alerts(self, engine_id: str) -> list[OpenAlertState]:
        index, state = self._store.engine_indices[engine_id], self._store.views.alert
        return [
            describe_alert(self.bundle.engine_type, engine_id, state, index, key_index, key)
            for key_index, key in enumerate(self._store.schema.alert_keys)
            if state.level[index, key_index]
        ]

    def find_newest_flight(self, engine_id: str) -> NewestFlight | None:
        store, index = self._store, self._store.engine_indices[engine_id]
        order, cycle = store.views.order, int(store.views.order.newest_cycle[index]) - 1
        is_flown = store.views.baseline.cycle[store.phase_indices[index]] >= cycle
        phase_hashes = order.phase_keys[index][is_flown | (order.retired[index] > 0)].tolist()
        return (
            NewestFlight(cycle, float(order.newest_time[index]), phase_hashes)
            if cycle >= 0
            else None
        )

    def create_empty_copy(self) -> Monitor:
        """A monitor with the same bundle and limits and no engines, for use in the same thread."""
        monitor = copy.copy(self)
        monitor._store = StateStore(self._store.schema)
        monitor._assessment_builder = AssessmentBuilder(self._model, monitor._store)
        return monitor

    def adopt_engine(self, engine_id: str, source: Monitor, now: float) -> None:
        """Replace the engine's state by its state in `source`, or reset it if it has none there."""
        if (index := source._store.engine_indices.get(engine_id)) is not None:
            snapshot = source._store.copy_snapshot(index)
            self._store.restore_engine(engine_id, snapshot._replace(last_seen=now))
        elif (index := self._store.engine_indices.get(engine_id)) is not None:
            self._store.reset_engine(index)

    def amend_open_alert(
        self, engine_id: str, alert_id: str, is_acknowledged: bool, is_paged: bool
    ) -> None:
        """Give the open alert of that kind and subject this id and acknowledgement."""
        store = self._store
        parsed = parse_alert_id(format_engine_prefix(self.bundle.engine_type, engine_id), alert_id)
        if parsed and parsed[0] in store.schema.alert_keys:  # another bundle may have other keys
            key_index = store.schema.alert_keys.index(parsed[0])
            flags = ACKNOWLEDGED * is_acknowledged | PAGED * is_paged
            amend_alert(
                store.views.alert, store.engine_indices[engine_id], key_index, parsed[1], flags
            )

    def _collect_results(
        self, stages: StageOutputs, alerts: AlertOutput, now: float
    ) -> BatchResults:
        store, admission, rows = self._store, stages.admission, stages.validation.rows
        errors = sorted([*admission.errors, *alerts.errors])
        rejected = {error.row for error in errors}
        valid_events = {
            r: event for r, event in admission.batch.events.items() if r not in rejected
        }
        events = echo_events(store.pending_events, rows, valid_events)
        table = self._assessment_builder.build_table(stages, events.by_row)
        store.last_seen[rows.engine_index[(rows.kind > 0) & (rows.kind < RowKind.WASH)]] = now
        return BatchResults(table, alerts.alerts, errors, events.applied)


@cache
def _get_state_schema(bundle: Bundle) -> StateSchema:
    manifest = bundle.manifest
    return StateSchema(
        model=bundle.version,
        sensors=tuple(sensor.name for sensor in manifest.sensors),
        roles="".join(sensor.role[0] for sensor in manifest.sensors),
        components=tuple(manifest.components),
        leak_count=len(manifest.leaks),
        noise=get_engine_model(bundle).reference.noise.tobytes(),
    )


def compile_kernels(bundle: Bundle) -> None:
    """Compile the kernels, or load them from the cache, before any reading has to wait for them."""
    sensors = np.array([[sensor.reference for sensor in bundle.manifest.sensors]] * 2)
    sensors[1, get_engine_model(bundle).inputs.columns[:1]] = np.nan
    Monitor(bundle).process_batch(Batch(["engine"] * 2, np.arange(2), sensors))
