"""The stages of a trend type. With no gas path, only bounds, channels and the margin remain."""

import numpy as np

from stream_monitor.pipeline.admission.admit import AdmissionOutput
from stream_monitor.pipeline.admission.rows import RowKind
from stream_monitor.pipeline.correction import CorrectionOutput
from stream_monitor.pipeline.diagnosis.baseline_scan import allocate_scan_outputs
from stream_monitor.pipeline.diagnosis.diagnose import DiagnosisOutput
from stream_monitor.pipeline.diagnosis.health import SensorSelection
from stream_monitor.pipeline.model import EngineModel
from stream_monitor.pipeline.prognosis.channels import compute_channel_deltas
from stream_monitor.pipeline.prognosis.margin_scan import NO_FAULT_ONSET, MarginSeries
from stream_monitor.pipeline.prognosis.margin_trend import create_empty_trends, track_margin
from stream_monitor.pipeline.prognosis.prognose import PrognosisOutput
from stream_monitor.pipeline.prognosis.remaining_life import RemainingLife
from stream_monitor.pipeline.results import StageOutputs
from stream_monitor.pipeline.state.store import StateStore
from stream_monitor.pipeline.validation.codes import ReadingQuality
from stream_monitor.pipeline.validation.validate import ValidationOutput, exclude_out_of_bounds


def run_trend_stages(
    model: EngineModel, store: StateStore, admission: AdmissionOutput
) -> StageOutputs:
    """The arrays of the gas path have no columns, so the later steps serve both kinds of type."""
    rows, row_count = admission.rows, len(admission.batch)
    values, exclusion = exclude_out_of_bounds(model, admission.batch.sensors)
    is_reading = (rows.kind == RowKind.UPDATE) | (rows.kind == RowKind.ASSESS_ONLY)
    unusable = is_reading & exclusion.all(axis=1)
    rows = rows._replace(kind=np.where(unusable, RowKind.UNUSABLE, rows.kind).astype(np.uint8))
    point, empty = model.linearize(model.inputs.select_columns(values)), np.empty((row_count, 0))
    validation = ValidationOutput(
        rows=rows,
        point=point,
        residual=empty,
        exclusion=exclusion,
        used=empty.astype(bool),
        quality=np.where(unusable, ReadingQuality.TOO_FEW_SENSORS, 0).astype(np.uint8),
        confirms_jump=np.zeros(row_count, bool),
    )
    correction = CorrectionOutput(empty, point.influence, empty, point.power, empty)
    shifts, faults, egt = allocate_scan_outputs(row_count, 0, len(store.schema.faults))
    shifts.warmed_up[:] = True
    biased = np.zeros(exclusion.shape, bool)
    selection = SensorSelection(biased, exclusion, validation.used, point.influence)
    diagnosis = DiagnosisOutput(shifts, faults, egt, selection, empty)

    margin, trends = np.full(row_count, np.nan), create_empty_trends(row_count)
    if exhaust := model.manifest.exhaust:
        column = store.schema.sensors.index(exhaust.sensor)
        margin[is_reading] = values[is_reading, column]
        noise_std, kelvin = float(model.manifest.sensors[column].noise), float(exhaust.per_kelvin)
        no_faults = np.full(row_count, NO_FAULT_ONSET)
        series = MarginSeries(margin, np.zeros(row_count), no_faults, noise_std, kelvin, column)
        trends = track_margin(store.views.margin, rows, series)
    channel_values = model.channels.select_columns(values)
    prognosis = PrognosisOutput(
        life=RemainingLife(*np.full((len(RemainingLife._fields), row_count), np.nan)),
        egt_margin=margin,
        egt_trend=trends,
        channel_values=channel_values,
        channel_deltas=compute_channel_deltas(store.views.channels, rows, channel_values),
    )
    return StageOutputs(admission, validation, correction, diagnosis, prognosis)
