"""Calibrate the EGT margin on a history: its dependence on the inputs, its noise, its anchors."""

from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from scipy.optimize import least_squares
from scipy.stats import median_abs_deviation

from stream_monitor.arrays import BoolArray, FloatArray
from stream_monitor.bundle.manifest import EgtMargin
from stream_monitor.messages import MAX_CYCLE
from stream_monitor.pipeline.correction import correct_unvalidated
from stream_monitor.pipeline.model import EngineModel
from training.engine import Engine, SpecError
from training.engine.operating import AXES
from training.engine.spec import MarginAnchor, Spec
from training.engine.tuning import MIN_READING_COUNT, find_usable_rows
from training.history import History

# The readings nearest to an anchor whose median is compared with it, and the largest distance of
# one in cycles. Design choices: the median's error is then about a third of one reading's.
ANCHOR_READINGS, MAX_ANCHOR_DISTANCE = 15, 150
# The quantile of corrected fan speed that is taken for the highest thrust flown.
FULL_THRUST_QUANTILE = 0.98
# The ridge penalty: the weight of a flight with an input's largest step and no change of EGT.
RIDGE_WEIGHT = 0.1


class MarginCalibration(NamedTuple):
    definition: EgtMargin
    report: dict[str, Any]  # for the model card


def validate_margin_definition(spec: Spec, history: History) -> None:
    """Raise SpecError unless `[egt]` has readings, and gives the thrust of its margin."""
    egt = spec.egt
    if egt is None:
        return
    if egt.phase and egt.phase not in history.phase:
        phases = ", ".join(sorted({phase for phase in history.phase if phase})) or "none"
        raise SpecError(f"[egt] names phase {egt.phase!r}, but the history's phases are: {phases}")
    for anchor in egt.anchors:
        if anchor.engine_id not in history.engine_ids:
            raise SpecError(f"an anchor names engine {anchor.engine_id!r}, which has no history")
    if egt.rated_fan_speed or egt.anchors or "speed" in spec.components.get("fan", {}):
        return
    raise SpecError(
        "[egt] has neither `rated_fan_speed` nor `anchors`, so its margin would be stated at the "
        "speeds flown, and derated take-offs would overstate it. Add one of:\n"
        f"- `rated_fan_speed`: the fan speed for full take-off thrust at {egt.altitude:g} m, "
        f"ISA{egt.isa_offset:+g} K and Mach {egt.mach:g} with bleeds off, from the power setting "
        f"tables of the flight manual.{_format_full_thrust_hint(spec, history)}\n"
        f'- `anchors = [{{ engine_id = "{history.engine_ids[0]}", margin = ... }}]`: the margin at '
        "that engine's first reading, from its test cell run or the maker's monitoring."
    )


def _format_full_thrust_hint(spec: Spec, history: History) -> str:
    engine, sensor = Engine.from_spec(spec), spec.fan_speed_sensor
    if sensor not in spec.operating_point:
        return ""
    inputs = history.sensors[_select_margin_phase(spec, history)][:, spec.input_columns]
    condition, axis = engine.find_rated_condition(), AXES.index("power")
    condition[axis] = np.nanquantile(
        engine.compute_conditions(inputs)[:, axis], FULL_THRUST_QUANTILE
    )
    speed = engine.compute_inputs(condition[None])[0, spec.inputs.index(str(sensor))]
    return (
        f" The highest thrust in the history corresponds to {sensor} = {speed:.4g} there; use that "
        "only if some take-offs were at full thrust."
    )


def calibrate_margin(
    model: EngineModel, definition: EgtMargin, engine: Engine, history: History
) -> MarginCalibration:
    """Return `definition` with the regression, the noise and the level that `history` gives."""
    spec, output = engine.spec, model.outputs.names.index(definition.sensor)
    has_egt = np.isfinite(history.sensors[:, model.outputs.columns[output]])
    history = history.select_rows(
        has_egt & _select_margin_phase(spec, history) & find_usable_rows(engine, history)
    )
    if len(history) < MIN_READING_COUNT:
        raise SpecError(
            f"only {len(history)} readings can give an EGT margin; [egt] needs {MIN_READING_COUNT}"
        )
    residual = correct_unvalidated(model, history.sensors).reference_residual[:, output]
    excess = definition.gain * model.reference_noise[output] * residual.astype(float)
    is_successive = np.diff(history.engine) == 0
    # With fuel flow as the power setting, the pipeline removes the inputs' errors by other means.
    if not engine.operating_point.is_fuel_controlled and len(set(history.phase)) == 1:
        inputs = history.sensors[:, spec.input_columns]
        definition = _fit_input_slopes(definition, engine, inputs, excess, is_successive)
        excess -= (inputs - definition.input_origin) @ definition.input_slopes
        definition = replace(definition, noise=_estimate_noise(np.diff(excess)[is_successive]))
    errors = [
        _compute_anchor_error(anchor, definition, history, excess)
        for anchor in (spec.egt.anchors if spec.egt else [])
    ]
    shift = float(np.mean(errors)) if errors else 0.0
    ratings = {name: hot_day + shift for name, hot_day in definition.ratings.items()}
    definition = replace(definition, hot_day=definition.hot_day + shift, ratings=ratings)
    margins = definition.redline - definition.hot_day - excess
    report: dict[str, Any] = {
        "median": round(float(np.median(margins)), 1),
        "scatter of one reading": round(_estimate_noise(np.diff(excess)[is_successive]), 1),
    }
    if errors:
        report["lowered by the anchors"] = round(shift, 1)
        report["largest disagreement of an anchor"] = round(max(abs(e - shift) for e in errors), 1)
    return MarginCalibration(definition, report)


def _select_margin_phase(spec: Spec, history: History) -> BoolArray:
    margin_phase = spec.egt.phase if spec.egt else None
    return np.array([margin_phase in (None, phase) for phase in history.phase])


def _estimate_noise(differences: FloatArray) -> float:
    return float(median_abs_deviation(differences, scale="normal") / np.sqrt(2))


def _fit_input_slopes(
    definition: EgtMargin,
    engine: Engine,
    inputs: FloatArray,
    excess: FloatArray,
    is_successive: BoolArray,
) -> EgtMargin:
    """Regress `excess` on `inputs`, in flight-to-flight differences, which cancel the wear."""
    input_steps, excess_steps = (
        np.diff(inputs, axis=0)[is_successive],
        np.diff(excess)[is_successive],
    )
    scales = np.where(input_steps.any(axis=0), np.abs(input_steps).max(axis=0), np.inf)
    design = np.vstack([input_steps / scales, np.sqrt(RIDGE_WEIGHT) * np.eye(len(scales))])
    target = np.append(excess_steps, np.zeros(len(scales)))
    solution = least_squares(
        lambda weights: design @ weights - target,
        np.zeros(len(scales)),
        lambda _: design,
        loss="soft_l1",
        f_scale=max(2 * _estimate_noise(excess_steps), 1e-6),
    )
    slopes = solution.x / scales
    conditions = np.array(
        [engine.find_rated_condition(name) for name in (None, *definition.ratings)]
    )
    input_range = np.array([inputs.min(axis=0), inputs.max(axis=0)])
    origin, *rated_inputs = engine.compute_inputs(conditions).clip(*input_range)
    ratings = {
        name: hot_day + float((rated - origin) @ slopes)
        for (name, hot_day), rated in zip(definition.ratings.items(), rated_inputs, strict=True)
    }
    return replace(
        definition,
        ratings=ratings,
        input_origin=origin.tolist(),
        input_slopes=slopes.tolist(),
        input_range=input_range.tolist(),
    )


def _compute_anchor_error(
    anchor: MarginAnchor, definition: EgtMargin, history: History, excess: FloatArray
) -> float:
    """Return the computed margin minus the known one, from readings with no event in between."""
    rows = np.flatnonzero(np.array(history.engine_ids, object)[history.engine] == anchor.engine_id)
    cycles = history.cycle[rows]
    cycle = cycles.min(initial=MAX_CYCLE) if anchor.cycle is None else anchor.cycle
    event_cycles = sorted(
        event.cycle
        for event in history.events
        if event.engine_id == anchor.engine_id
        and event.cycle is not None
        and event.event in ("wash", "shop_visit")
    )
    distances = np.abs(cycles - cycle)
    is_same_run = np.searchsorted(event_cycles, cycles) == np.searchsorted(event_cycles, cycle)
    is_near = is_same_run & (distances <= MAX_ANCHOR_DISTANCE)
    nearest_rows = rows[is_near][distances[is_near].argsort(kind="stable")[:ANCHOR_READINGS]]
    if not len(nearest_rows):
        raise SpecError(
            f"the anchor of engine {anchor.engine_id!r} has no reading with an EGT margin within "
            f"{MAX_ANCHOR_DISTANCE} cycles of it"
        )
    hot_day = definition.ratings[anchor.rating] if anchor.rating else definition.hot_day
    return float(definition.redline - hot_day - np.median(excess[nearest_rows]) - anchor.margin)
