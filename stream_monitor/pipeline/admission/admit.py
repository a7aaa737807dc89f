"""Admit a batch: look up each row's engine, and its phase, and encode its event."""

from typing import NamedTuple

import numpy as np

from stream_monitor.arrays import IntArray
from stream_monitor.batch import Batch, RowError
from stream_monitor.bundle.manifest import Manifest
from stream_monitor.events import InvalidEventError, validate_event
from stream_monitor.identifiers import format_engine_prefix
from stream_monitor.messages import MAX_ENGINES, MAX_PHASES, Event
from stream_monitor.pipeline.admission.phases import (
    TOO_MANY_PHASES,
    assign_phases,
    list_phase_hashes,
)
from stream_monitor.pipeline.admission.rows import AnomalyCode, RowKind, RowTable
from stream_monitor.pipeline.alert_ids import parse_alert_id
from stream_monitor.pipeline.alerts.lifecycle import encode_acknowledge_subject
from stream_monitor.pipeline.state.schema import AlertKey, StateSchema
from stream_monitor.pipeline.state.store import StateStore
from stream_monitor.values import convert_to_unix_time

TOO_MANY_ENGINES_ERROR = "too_many_engines", "the limit of engines is reached"
TOO_MANY_PHASES_ERROR = "too_many_phases", f"an engine has at most {MAX_PHASES} phases"


class AdmissionOutput(NamedTuple):
    batch: Batch
    rows: RowTable
    keys: IntArray  # (n,) `hash_phase` of a reading's phase
    anomaly: IntArray  # (n,) AnomalyCode
    errors: list[RowError]


def admit_batch(store: StateStore, manifest: Manifest, batch: Batch) -> AdmissionOutput:
    """Each engine's rows must be in their final order, with no repeats: see `history`."""
    row_count, errors = len(batch), []
    kind = np.where(np.isnan(batch.sensors).all(axis=1), RowKind.SKIP, RowKind.UPDATE).astype("u1")
    subject, seconds = np.zeros(row_count, np.int64), np.full(row_count, np.nan)
    if batch.time and any(batch.time):
        seconds[:] = list(map(convert_to_unix_time, batch.time))
    anomalies = np.zeros(row_count, np.uint8)
    for row, anomaly in batch.anomalies.items():
        anomalies[row] = AnomalyCode.SUSPECT_CYCLE
        if anomaly.kind == "unconfirmed_jump":
            anomalies[row], kind[row] = AnomalyCode.UNCONFIRMED_JUMP, RowKind.ASSESS_ONLY
    for row, event in batch.events.items():
        try:
            subject[row] = _encode_subject(store.schema, manifest, event)
            kind[row], seconds[row] = RowKind[event.event.upper()], convert_to_unix_time(event.time)
        except InvalidEventError as error:
            errors.append(batch.create_error(row, "invalid", str(error)))

    engine_index = _look_up_engines(store, batch, kind)
    for row in np.flatnonzero((engine_index == 0) & (kind != RowKind.SKIP)).tolist():
        kind[row] = RowKind.SKIP
        errors.append(batch.create_error(row, *TOO_MANY_ENGINES_ERROR))

    rows = RowTable(
        engine_index=engine_index,
        phase_index=np.zeros(row_count, np.int64),
        cycle=np.array(batch.cycle if batch.age is None else batch.age, np.int64),
        reported_cycle=np.array(batch.cycle, np.int64),
        kind=kind,
        subject=subject,
        seconds=seconds,
        backfill=np.zeros(row_count, bool) if batch.backfill is None else np.array(batch.backfill),
    )
    phases = {phase: code for code, phase in enumerate(set(batch.phase or [None]))}
    codes = np.zeros(row_count, np.int64)
    if len(phases) > 1:
        codes[:] = list(map(phases.__getitem__, batch.phase or ()))
    hashes = np.array(list(map(list_phase_hashes, phases)), np.int64)
    store.reserve_phases(min(row_count, MAX_PHASES * len(store.engine_ids)))
    store.phase_count = assign_phases(
        store.views.order, store.phase_indices, store.phase_count, rows, codes, hashes
    )
    for row in np.flatnonzero(rows.phase_index == TOO_MANY_PHASES).tolist():
        kind[row], rows.phase_index[row], anomalies[row] = RowKind.SKIP, 0, 0
        errors.append(batch.create_error(row, *TOO_MANY_PHASES_ERROR))
    return AdmissionOutput(batch, rows, hashes[codes, 0], anomalies, errors)


def _look_up_engines(store: StateStore, batch: Batch, kind: IntArray) -> IntArray:
    """Each row's engine index, or 0 for none. Adds new engines up to `MAX_ENGINES`."""
    indices = list(map(store.engine_indices.get, batch.engine_id))
    if None in indices:
        rows = zip(batch.engine_id, indices, kind.tolist(), strict=True)
        new_ids = dict.fromkeys(name for name, index, used in rows if used and index is None)
        store.add_engines(list(new_ids)[: max(MAX_ENGINES - len(store.engine_indices), 0)])
        indices = [store.engine_indices.get(name, 0) for name in batch.engine_id]
    return np.array(indices, np.int64)


def _encode_subject(schema: StateSchema, manifest: Manifest, event: Event) -> int:
    event = validate_event(event, manifest)
    if event.event == "shop_visit":
        return sum({1 << schema.parts.index(part) for part in event.components or schema.parts})
    if event.event == "sensor_change":
        return schema.sensors.index(event.sensor)
    if event.event == "acknowledge":
        prefix = format_engine_prefix(manifest.engine_type, event.engine_id)
        parsed = parse_alert_id(prefix, event.alert_id or "")
        if parsed is None or parsed[0] not in schema.alert_keys:
            return -1
        key_index = schema.alert_keys.index(AlertKey._make(parsed[0]))
        return encode_acknowledge_subject(key_index, parsed[1])
    return 0
