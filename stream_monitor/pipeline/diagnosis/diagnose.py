"""The diagnosis stage."""

from typing import NamedTuple

import numpy as np

from stream_monitor.arrays import FloatArray
from stream_monitor.pipeline.correction import CorrectionOutput
from stream_monitor.pipeline.diagnosis.baseline_scan import (
    BaselineShifts,
    CorrectedReadings,
    DiagnosisContext,
    EgtEstimates,
    FaultPosteriors,
    allocate_scan_outputs,
    scan_baselines,
)
from stream_monitor.pipeline.diagnosis.context import create_filter_parameters
from stream_monitor.pipeline.diagnosis.egt_estimates import create_egt_parameters
from stream_monitor.pipeline.diagnosis.health import (
    SensorSelection,
    estimate_health,
    exclude_biased_sensors,
)
from stream_monitor.pipeline.diagnosis.maintenance import create_maintenance_context
from stream_monitor.pipeline.diagnosis.posterior_cache import create_query_context
from stream_monitor.pipeline.model import EngineModel
from stream_monitor.pipeline.state.schema import StateSchema
from stream_monitor.pipeline.state.store import StateStore
from stream_monitor.pipeline.validation.validate import ValidationOutput


class DiagnosisOutput(NamedTuple):
    shifts: BaselineShifts
    faults: FaultPosteriors
    egt: EgtEstimates
    selection: SensorSelection
    health: FloatArray  # (n, health) per cent from the initial baseline


def create_diagnosis_context(model: EngineModel, schema: StateSchema) -> DiagnosisContext:
    return DiagnosisContext(
        filter=create_filter_parameters(model),
        query=create_query_context(model, schema),
        maintenance=create_maintenance_context(model, schema),
        power_gain=np.array(model.manifest.network.power_gain, float),
        input_columns=model.inputs.columns,
        egt=create_egt_parameters(model, schema),
    )


def diagnose_readings(
    model: EngineModel,
    context: DiagnosisContext,
    store: StateStore,
    validation: ValidationOutput,
    correction: CorrectionOutput,
) -> DiagnosisOutput:
    """Update each engine's baselines, infer its faults, and estimate its health."""
    readings = CorrectedReadings(
        reference_residual=correction.reference_residual,
        power=correction.power,
        used=validation.used,
        exclusion=validation.exclusion,
        confirms_jump=validation.confirms_jump,
    )
    row_count, output_count = validation.used.shape
    shifts, faults, egt = allocate_scan_outputs(row_count, output_count, len(store.schema.faults))
    state, cache, rows = store.views.baseline, store.views.posterior, validation.rows
    scan_baselines(context, state, cache, store.phase_indices, rows, readings, shifts, faults, egt)
    selection = exclude_biased_sensors(model, faults, validation.exclusion, correction.influence)
    health = estimate_health(model, shifts, selection.biased)
    return DiagnosisOutput(shifts, faults, egt, selection, health)
