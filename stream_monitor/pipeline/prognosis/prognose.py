"""The prognosis stage."""

from typing import NamedTuple

import numpy as np

from stream_monitor.arrays import FloatArray
from stream_monitor.pipeline.admission.admit import AdmissionOutput
from stream_monitor.pipeline.correction import CorrectionOutput
from stream_monitor.pipeline.diagnosis.diagnose import DiagnosisOutput
from stream_monitor.pipeline.model import EngineModel
from stream_monitor.pipeline.prognosis.channels import compute_channel_deltas
from stream_monitor.pipeline.prognosis.egt_margin import MarginSettings, compute_egt_margins
from stream_monitor.pipeline.prognosis.margin_life import compute_margin_evidence
from stream_monitor.pipeline.prognosis.margin_trend import (
    MarginTrends,
    create_empty_trends,
    track_margin,
)
from stream_monitor.pipeline.prognosis.remaining_life import RemainingLife, predict_remaining_life
from stream_monitor.pipeline.state.store import StateViews
from stream_monitor.pipeline.validation.validate import ValidationOutput


class PrognosisOutput(NamedTuple):
    """NaN marks a row that has no value."""

    life: RemainingLife
    egt_margin: FloatArray  # (n,)
    egt_trend: MarginTrends
    channel_values: FloatArray  # (n, channels) those that are not excluded
    channel_deltas: FloatArray  # (n, channels)


def prognose_readings(
    model: EngineModel,
    margin_settings: MarginSettings | None,
    state: StateViews,
    admission: AdmissionOutput,
    validation: ValidationOutput,
    correction: CorrectionOutput,
    diagnosis: DiagnosisOutput,
) -> PrognosisOutput:
    rows, selection = validation.rows, diagnosis.selection
    if margin_settings:
        series = compute_egt_margins(
            model, margin_settings, admission, validation, correction, diagnosis
        )
        margin, trend = series.margin, track_margin(state.margin, rows, series)
        evidence = compute_margin_evidence(
            model, series.nominal, trend.smoothed, diagnosis.shifts.step
        )
    else:
        margin, trend = np.full(len(rows.kind), np.nan), create_empty_trends(len(rows.kind))
        evidence = None
    life = predict_remaining_life(
        model.bundle,
        state.life,
        rows,
        admission.batch.find_counted_rows(),
        selection,
        validation.residual,
        correction,
        evidence,
    )
    excluded = model.channels.select_columns(selection.exclusion)
    values = np.where(excluded, np.nan, model.channels.select_columns(admission.batch.sensors))
    deltas = compute_channel_deltas(state.channels, rows, values)
    return PrognosisOutput(life, margin, trend, values, deltas)
