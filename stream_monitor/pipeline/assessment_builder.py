"""Select the assessed rows from the stages' outputs, and give each its id, status and note."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from itertools import compress
from operator import add
from typing import Any

import numpy as np

from stream_monitor.arrays import BoolArray, FloatArray, IntArray
from stream_monitor.identifiers import format_engine_prefix, format_reading_suffix
from stream_monitor.messages import Event, Status
from stream_monitor.pipeline.admission.rows import AnomalyCode, RowKind
from stream_monitor.pipeline.diagnosis.parameters import WARM_UP_READINGS
from stream_monitor.pipeline.diagnosis.summary import DiagnosisSummarizer
from stream_monitor.pipeline.model import EngineModel
from stream_monitor.pipeline.prognosis.margin_trend import MarginTrends
from stream_monitor.pipeline.prognosis.remaining_life import RemainingLife, describe_missing_life
from stream_monitor.pipeline.results import AssessmentTable, StageOutputs
from stream_monitor.pipeline.state.store import StateStore
from stream_monitor.pipeline.validation.codes import (
    EXCLUSION_NAMES,
    QUALITY_NOTES,
    Exclusion,
    ReadingQuality,
)
from stream_monitor.pipeline.validation.unit_hints import format_unit_hints

WARM_UP_NOTE = f"no diagnosis until the baseline has {WARM_UP_READINGS} readings of this phase"
CYCLE_GAP_NOTE = (
    "the cycle is far ahead of the last: it moves no trend until the next reading confirms it"
)
UNRATED_MARGIN_NOTE = (
    "this bundle may state the EGT margin at the speeds flown, which overstates it for derated "
    "take-offs: fit it again with `rated_fan_speed` or `anchors` in [egt]"
)
UNREPORTED_WASH_NOTE = (
    "the EGT margin rose near cycle {cycle} as after a wash, but none was reported"
)
# Cycles after such a rise in which assessments have that note. A design choice: about two months,
# which covers its detection even with a report of every tenth flight.
WASH_NOTE_CYCLES = 200


class AssessmentBuilder:
    def __init__(self, model: EngineModel, store: StateStore) -> None:
        self._model, self._store = model, store
        self._id_prefixes: list[str] = []  # by engine index
        self._diagnoses = DiagnosisSummarizer(store.schema.faults)
        # Most readings have no exclusion, so each distinct mapping is built once.
        self._map_exclusions = lru_cache(1024)(partial(_map_exclusions, store.schema.sensors))

    def build_table(
        self, stages: StageOutputs, events: Mapping[int, list[Event]]
    ) -> AssessmentTable:
        """`events` has, by row, the events that the row's assessment echoes."""
        admission, validation, _, diagnosis, prognosis = stages
        batch, rows, components = admission.batch, validation.rows, self._store.schema.components
        selected = np.flatnonzero((rows.kind >= RowKind.UPDATE) & (rows.kind <= RowKind.UNUSABLE))
        row_list = selected.tolist()

        def select_rows(column: Sequence[Any] | None) -> Sequence[Any]:
            if column is None:
                return [None] * len(row_list)
            return column if len(row_list) == len(batch) else [column[row] for row in row_list]

        assessed = validation.quality[selected] <= ReadingQuality.WITHHELD
        health = np.where(
            assessed[:, None], diagnosis.health[selected, : 2 * len(components)], np.nan
        )
        life = RemainingLife._make(column[selected] for column in prognosis.life)
        statuses, notes = self._compute_statuses(stages, selected, ~np.isnan(life.median))
        exclusion = diagnosis.selection.exclusion[selected]
        exclusion_keys = exclusion.view(f"V{exclusion.shape[1]}").ravel().tolist()
        diagnosed = assessed & diagnosis.shifts.warmed_up[selected] & bool(components)
        phases = select_rows(batch.phase)
        return AssessmentTable(
            sensors=self._model.outputs.names + self._model.channels.names,
            components=components,
            id=self._format_ids(stages, selected, phases),
            engine_id=select_rows(batch.engine_id),
            cycle=rows.reported_cycle[selected],
            status=statuses,
            note=notes,
            excluded=list(map(self._map_exclusions, exclusion_keys)),
            deltas=self._compute_deltas(stages).take(selected, axis=0),
            efficiency=health[:, 0::2],
            flow=health[:, 1::2],
            diagnosis=self._diagnoses.summarize_rows(diagnosis.faults, selected, diagnosed),
            life=life,
            egt_margin=prognosis.egt_margin[selected],
            egt_trend=MarginTrends._make(column[selected] for column in prognosis.egt_trend),
            phase=phases,
            time=select_rows(batch.time),
            seconds=rows.seconds[selected],
            aircraft=select_rows(batch.aircraft),
            position=select_rows(batch.position),
            backfill=rows.backfill[selected],
            events=list(map(events.get, row_list)) if events else [None] * len(row_list),
            values=batch.sensors if len(row_list) == len(batch) else batch.sensors[selected],
        )

    def _format_ids(
        self, stages: StageOutputs, selected: IntArray, phases: Sequence[str | None]
    ) -> list[str]:
        prefixes, engine_type = self._id_prefixes, self._model.manifest.engine_type
        new_ids = self._store.engine_ids[len(prefixes) :]
        prefixes += [format_engine_prefix(engine_type, engine_id) for engine_id in new_ids]
        rows, id_suffixes = stages.admission.rows, stages.admission.batch.id_suffixes
        suffixes = map(format_reading_suffix, rows.reported_cycle[selected].tolist(), phases)
        if id_suffixes:
            suffixes = map(id_suffixes.get, selected.tolist(), suffixes)
        return list(
            map(add, map(prefixes.__getitem__, rows.engine_index[selected].tolist()), suffixes)
        )

    def _compute_deltas(self, stages: StageOutputs) -> FloatArray:
        """A biased sensor keeps its delta, because that is how an engineer sees the bias."""
        assessed = stages.validation.quality <= ReadingQuality.WITHHELD
        delta = np.where(
            stages.validation.used & assessed[:, None], stages.diagnosis.shifts.delta, np.nan
        )
        return np.hstack([delta * self._model.reference_noise, stages.prognosis.channel_deltas])

    def _compute_statuses(
        self, stages: StageOutputs, selected: IntArray, has_life: BoolArray
    ) -> tuple[list[Status], list[str | None]]:
        """Each reading's status, and the note on what its assessment lacks."""
        statuses: list[Status] = ["ok"] * len(selected)
        notes: list[str | None] = [None] * len(selected)
        manifest, sensors = self._model.manifest, stages.admission.batch.sensors
        quality, anomaly = (
            stages.validation.quality[selected],
            stages.admission.anomaly[selected],
        )
        warmed_up = stages.diagnosis.shifts.warmed_up[selected]
        exclusion = stages.validation.exclusion[selected]
        is_implausible = (exclusion == Exclusion.OUT_OF_BOUNDS.value) | (
            exclusion == Exclusion.IMPLAUSIBLE.value
        )
        suspect_unit = (quality > ReadingQuality.TOO_FEW_SENSORS) | is_implausible.any(axis=1)
        note_rows = np.flatnonzero(
            suspect_unit | (quality > 0) | (anomaly > 0) | ~warmed_up | ~has_life
        )
        columns = (
            c[note_rows].tolist() for c in (suspect_unit, has_life, quality, anomaly, warmed_up)
        )
        for index, check_unit, life_known, *codes in zip(note_rows.tolist(), *columns, strict=True):
            unit_note = (
                format_unit_hints(manifest, sensors[selected[index]]) if check_unit else None
            )
            life_note = None if life_known else describe_missing_life(self._model.bundle)
            statuses[index], notes[index] = _compute_status(*codes, unit_note, life_note)
        self._append_margin_notes(stages, selected, notes)
        return statuses, notes

    def _append_margin_notes(
        self, stages: StageOutputs, selected: IntArray, notes: list[str | None]
    ) -> None:
        definition, trend = self._model.manifest.egt, stages.prognosis.egt_trend
        wash_cycles = trend.unreported_wash_cycle[selected]
        elapsed_cycles = stages.validation.rows.reported_cycle[selected] - wash_cycles
        for index in np.flatnonzero(np.abs(elapsed_cycles) <= WASH_NOTE_CYCLES).tolist():
            note = UNREPORTED_WASH_NOTE.format(cycle=int(wash_cycles[index]))
            notes[index] = _join_notes(notes[index], note)
        if definition and not definition.is_rated:
            has_margin = np.isfinite(stages.prognosis.egt_margin[selected])
            for index in np.flatnonzero(has_margin).tolist():
                notes[index] = _join_notes(notes[index], UNRATED_MARGIN_NOTE)


def _join_notes(first: str | None, second: str) -> str:
    return f"{first}; {second}" if first else second


@lru_cache(maxsize=1024)
def _compute_status(
    quality: ReadingQuality,
    anomaly: AnomalyCode,
    warmed_up: bool,
    unit_note: str | None,
    life_note: str | None,
) -> tuple[Status, str | None]:
    status: Status = "out_of_envelope"
    notes = [QUALITY_NOTES.get(quality), unit_note]
    if quality <= ReadingQuality.WITHHELD:
        status = "ok" if warmed_up else "warming_up"
        gap_note = CYCLE_GAP_NOTE if anomaly == AnomalyCode.UNCONFIRMED_JUMP else None
        notes += [None if warmed_up else WARM_UP_NOTE, gap_note, life_note]
    return status, "; ".join(filter(None, notes)) or None


def _map_exclusions(sensors: tuple[str, ...], codes: bytes) -> dict[str, str]:
    excluded = compress(zip(sensors, codes, strict=True), codes)
    return {name: EXCLUSION_NAMES[code] for name, code in excluded}
