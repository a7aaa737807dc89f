"""Migrate an engine's state from an earlier format, or from the bundle that wrote it to another."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from stream_monitor.arrays import StructuredArray
from stream_monitor.pipeline.correction import correct_unvalidated
from stream_monitor.pipeline.diagnosis.baseline_filter import inflate_covariance
from stream_monitor.pipeline.diagnosis.context import (
    INITIAL_BASELINE,
    LEVEL,
    POWER_SLOPE,
    BaselineFilterState,
)
from stream_monitor.pipeline.diagnosis.network import SUDDEN
from stream_monitor.pipeline.diagnosis.parameters import BUNDLE_CHANGE_VARIANCE
from stream_monitor.pipeline.model import EngineModel
from stream_monitor.pipeline.prognosis.margin_filter import LEVEL as MARGIN_LEVEL
from stream_monitor.pipeline.prognosis.margin_scan import (
    INITIAL_SLOPE_STD,
    NOISE_PRIOR_READINGS,
    SETTLING_READINGS,
    MarginState,
)
from stream_monitor.pipeline.state.records import (
    ENGINE_SECTIONS,
    PHASE_SECTIONS,
    EngineSnapshot,
    StateError,
    get_record_types,
)
from stream_monitor.pipeline.state.schema import StateSchema, get_stored_fields, view_records
from stream_monitor.pipeline.state.version_1 import get_version_1_labels

# Version 1 stores neither of these: a typical σ of one margin, in the EGT sensor's unit, and the
# readings that its smoothed margin and its wash recovery were worth.
VERSION_1_MARGIN_NOISE, VERSION_1_MEAN_READINGS = 3.0, 16


def migrate_version_1(old: EngineSnapshot) -> EngineSnapshot:
    new = copy_matching_fields(old, partial(get_version_1_labels, old.schema), old.schema)
    _convert_margin_regression(
        old.engine["margin"][0], view_records(MarginState, new.engine["margin"])
    )
    # Version 1 has no confirmed faults: its step holds them all, and is confirmed when it ends.
    posterior, validation = new.phases["posterior"], new.phases["validation"]
    posterior["step_relevance"] = posterior["probability"][:, SUDDEN].max(axis=1)
    validation["last_reported"] = validation["last_values"]
    return new


def _convert_margin_regression(old: Any, state: MarginState) -> None:
    """Start the margin's filter from version 1's smoothed value and weighted regression sums."""
    count, sum_t, sum_tt, sum_m, sum_tm, sum_mm = old["sums"].tolist()
    if count <= 0:
        return
    time_squares, products = sum_tt - sum_t**2 / count, sum_tm - sum_t * sum_m / count
    slope = products / time_squares if time_squares > 0 else 0.0
    residual_squares = max(sum_mm - sum_m**2 / count - slope * products, 0.0)
    noise = (residual_squares + NOISE_PRIOR_READINGS * VERSION_1_MARGIN_NOISE**2) / (
        max(count - 2, 0) + NOISE_PRIOR_READINGS
    )
    slope_information = max(time_squares, 0) / 1000**2 / noise
    slope_variance = 1 / (slope_information + INITIAL_SLOPE_STD**-2)
    level_variance = noise / min(count, VERSION_1_MEAN_READINGS)
    recovery_variance = level_variance + noise / max(int(old["since_wash"]) - 1, 1)
    slope *= 1000 * slope_information * slope_variance
    state.probabilities[:] = 1 / state.probabilities.shape[1]
    state.means[:] = old["smoothed"], slope, old["recovery"], 0
    state.covariances[:] = np.diag([level_variance, slope_variance, recovery_variance, 0])
    state.noise_variance[:], state.last_margin[:] = noise, old["smoothed"]
    state.reading_count[:], state.settling_count[:] = math.ceil(count), SETTLING_READINGS


def migrate_to_bundle(
    old: EngineSnapshot, model: EngineModel, schema: StateSchema
) -> EngineSnapshot:
    """Match fields by their labels, then shift the baselines by the difference between the models.

    Each phase keeps its last raw reading and the old model's residual of it. The new model corrects
    the same reading, and both baselines shift by the difference, so wear and faults are unchanged.
    """
    if (old.schema.components, old.schema.leak_count) != (schema.components, schema.leak_count):
        raise StateError(
            f"it was written by {old.schema.model}, whose components "
            f"({', '.join(old.schema.components)}) are not those of {schema.model}; "
            "give the new engine type a name of its own"
        )
    new = copy_matching_fields(old, old.schema.get_axis_labels, schema)
    if old.schema.list_sensors("input") != schema.list_sensors("input"):
        new.phases["channel_trends"]["reading_count"] = 0  # its slopes are for the old inputs
    margin = view_records(MarginState, new.engine["margin"])
    margin.covariances[0, :, MARGIN_LEVEL, MARGIN_LEVEL] += (
        BUNDLE_CHANGE_VARIANCE * margin.noise_variance
    )
    margin.settling_count[:] = SETTLING_READINGS
    if len(new.phases) and not model.manifest.is_trend_type:
        _shift_baselines(new.phases, old.schema, model, schema)
    return new


def copy_matching_fields(
    old: EngineSnapshot, get_old_labels: Callable[[str], tuple[Any, ...]], schema: StateSchema
) -> EngineSnapshot:
    """Copy `old` into the records of `schema`, by name. A new field or label starts at zero."""
    types = get_record_types(schema)
    engine, phases = np.zeros(1, types.engine), np.zeros(len(old.phases), types.phase)
    for sections, source, target in (
        (ENGINE_SECTIONS, old.engine, engine),
        (PHASE_SECTIONS, old.phases, phases),
    ):
        for section in sections.keys() & set(source.dtype.names or ()):
            fields = get_stored_fields(sections[section])
            for name in fields.keys() & set(source.dtype[section].names or ()):
                axis = fields[name].shape[-1] if fields[name].shape else None
                if not isinstance(axis, str) or get_old_labels(axis) == schema.get_axis_labels(
                    axis
                ):
                    target[section][name] = source[section][name]
                    continue
                old_labels, new_labels = get_old_labels(axis), schema.get_axis_labels(axis)
                common = [label for label in new_labels if label in old_labels]
                values = source[section][name][..., list(map(old_labels.index, common))]
                target[section][name][..., list(map(new_labels.index, common))] = values
    return old._replace(schema=schema, engine=engine, phases=phases)


def _shift_baselines(
    phases: StructuredArray, old_schema: StateSchema, model: EngineModel, schema: StateSchema
) -> None:
    state, validation = view_records(BaselineFilterState, phases["baseline"]), phases["validation"]
    old_outputs = old_schema.list_sensors("output")
    old_noise = dict(zip(old_outputs, np.frombuffer(old_schema.noise, np.float32), strict=True))
    scale = [old_noise.get(name, 0.0) for name in model.outputs.names] / model.reference_noise
    values = np.where(
        np.isin(schema.sensors, old_schema.sensors), validation["last_values"], np.nan
    )
    residual = correct_unvalidated(model, values).reference_residual
    difference = residual - scale * state.last_residual
    known = np.isfinite(difference) & (state.reading_count > 0)[:, None]
    difference = np.where(known, difference, 0)

    state.estimate[:] *= scale
    phases["posterior"]["confirmed_shift"] *= scale
    state.estimate[:, [LEVEL, INITIAL_BASELINE]] += difference[:, None]
    state.last_residual[:] = np.where(known, residual, np.nan)
    state.settling_count[~known] = 0  # its offset under the new model is learnt again
    for index in np.flatnonzero(state.reading_count).tolist():
        state.covariance[index, POWER_SLOPE, POWER_SLOPE] += BUNDLE_CHANGE_VARIANCE
        inflate_covariance(state, index, INITIAL_BASELINE, BUNDLE_CHANGE_VARIANCE)
    validation["residual_ewma"] = scale * validation["residual_ewma"] + difference
    validation["pending_jump"] = 0
    validation["initialized"] *= known
    phases["posterior"]["readings_until_refresh"] = 0
