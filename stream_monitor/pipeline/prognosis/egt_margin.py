"""Each reading's EGT margin: to the red line, at the engine's rated take-off on a hot day."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_monitor.arrays import BoolArray, FloatArray
from stream_monitor.bundle.manifest import EgtMargin, Manifest
from stream_monitor.errors import UserError
from stream_monitor.pipeline.admission.admit import AdmissionOutput
from stream_monitor.pipeline.admission.phases import hash_phase
from stream_monitor.pipeline.correction import CorrectionOutput
from stream_monitor.pipeline.diagnosis.diagnose import DiagnosisOutput
from stream_monitor.pipeline.diagnosis.network import SUDDEN
from stream_monitor.pipeline.diagnosis.parameters import FAULT_PROBABILITY
from stream_monitor.pipeline.limits import TypeLimits
from stream_monitor.pipeline.model import EngineModel
from stream_monitor.pipeline.prognosis.margin_scan import NO_FAULT_ONSET, MarginSeries
from stream_monitor.pipeline.validation.codes import Exclusion
from stream_monitor.pipeline.validation.validate import ValidationOutput


class MarginSettings(NamedTuple):
    """A bundle's margin with the user's limits applied."""

    definition: EgtMargin
    nominal: float  # the margin of a nominal engine at the default rating
    nominal_by_engine: dict[str, float]  # for the engines that have another rating


def create_margin_settings(manifest: Manifest, limits: TypeLimits) -> MarginSettings | None:
    """Return None for a type that has no margin."""
    definition = manifest.egt
    ratings = definition.ratings if definition else {}
    if unknown := limits.egt_ratings.keys() - ratings.keys():
        raise UserError(
            f"egt_ratings names {min(unknown)!r}, which is not among the [egt] ratings of "
            f"{manifest.engine_type}: {', '.join(ratings) or 'it has none'}"
        )
    if definition is None:
        return None
    redline = definition.redline if limits.egt_redline is None else limits.egt_redline
    nominal_by_engine: dict[str, float] = {}
    for rating, engine_ids in limits.egt_ratings.items():
        if duplicates := nominal_by_engine.keys() & engine_ids:
            raise UserError(f"egt_ratings lists engine {min(duplicates)!r} under two ratings")
        nominal_by_engine |= dict.fromkeys(engine_ids, redline - ratings[rating])
    return MarginSettings(definition, redline - definition.hot_day, nominal_by_engine)


def compute_egt_margins(
    model: EngineModel,
    settings: MarginSettings,
    admission: AdmissionOutput,
    validation: ValidationOutput,
    correction: CorrectionOutput,
    diagnosis: DiagnosisOutput,
) -> MarginSeries:
    definition = settings.definition
    output = model.outputs.names.index(definition.sensor)
    scale = definition.gain * float(model.reference_noise[output])
    nominal = _list_nominal_margins(settings, admission.batch.engine_id)
    margin = nominal - scale * diagnosis.egt.reading.astype(float)
    if definition.input_slopes:
        offsets = (
            validation.point.inputs.clip(*np.array(definition.input_range))
            - definition.input_origin
        )
        excess = scale * correction.reference_residual[:, output].astype(float)
        excess -= (offsets * definition.input_slopes).sum(axis=1)
        margin = np.where(np.isnan(margin), np.nan, nominal - excess)
    mask = _select_margin_rows(model, definition, admission, diagnosis)
    faults = diagnosis.faults
    has_fault = faults.probability[:, SUDDEN].sum(axis=1) >= FAULT_PROBABILITY
    return MarginSeries(
        margin=np.where(mask, margin, np.nan),
        nominal=nominal,
        fault_onset=np.where(has_fault, faults.onset_cycle[:, SUDDEN], NO_FAULT_ONSET),
        noise_std=float(definition.noise or scale),
        kelvin=float(model.manifest.exhaust.per_kelvin) if model.manifest.exhaust else 1.0,
        sensor_column=int(model.outputs.columns[output]),
    )


def _list_nominal_margins(settings: MarginSettings, engine_ids: Sequence[str]) -> FloatArray:
    if not settings.nominal_by_engine:
        return np.full(len(engine_ids), settings.nominal, float)
    get_nominal = settings.nominal_by_engine.get
    return np.array([get_nominal(engine_id, settings.nominal) for engine_id in engine_ids], float)


def _select_margin_rows(
    model: EngineModel,
    definition: EgtMargin,
    admission: AdmissionOutput,
    diagnosis: DiagnosisOutput,
) -> BoolArray:
    """The readings of the margin's phase that have a usable EGT and no biased input."""
    selection = diagnosis.selection
    unbiased = (model.inputs.select_columns(selection.exclusion) != Exclusion.BIASED).all(axis=1)
    mask = selection.used[:, model.outputs.names.index(definition.sensor)] & unbiased
    return mask & (admission.keys == hash_phase(definition.phase)) if definition.phase else mask
