"""Tune a cycle's design values and map shapes to the early readings of a fleet's engines."""

from collections.abc import Callable

import msgspec
import numpy as np
from scipy.optimize import least_squares

from stream_monitor.arrays import BoolArray, FloatArray
from stream_monitor.errors import UserError
from training.engine.cycle import DesignError
from training.engine.envelope import Envelope
from training.engine.model import Engine
from training.engine.operating import AXES
from training.engine.spec import Spec
from training.engine.variation import (
    TunableParameter,
    list_design_parameters,
    list_map_parameters,
    perturb_design,
)
from training.history import History

MIN_READING_COUNT = 50
_SAMPLE_SIZE = 60
_EFFECTIVE_SAMPLE_SIZE = 20  # weight of the sample against the priors, in independent points
_MODEL_ERROR_STD = 0.01  # expected relative error of a tuned cycle
_UNCONVERGED_RESIDUAL = 20.0  # standard deviations, for a point that does not converge
_FINITE_DIFFERENCE_STEP = 1e-3  # prior standard deviations
# The quantile of observed fan speed that is the design speed if the file gives none.
_DESIGN_SPEED_QUANTILE = 0.98
_BLEED_RANGE_MARGIN = 0.2  # fraction of a bleed's typical range that is added on each side
# A phase is secondary if it has under the first fraction of the gas-path sensors of the phase with
# the most, and the second fraction of its readings lies in that phase's envelope.
_MAX_SECONDARY_SENSOR_FRACTION, _MIN_SECONDARY_OVERLAP = 0.5, 0.8


class HistoryError(UserError):
    """The history has too few valid readings to train this engine type."""


MAX_EVALUATIONS = 12  # of the residuals, by the least-squares solver


def tune_engine(spec: Spec, history: History) -> Engine:
    """Return the engine fitted to the early readings of `history`, with its observed envelope."""
    inputs = history.sensors[:, spec.input_columns]
    engine = _fit_envelope(_fit_design_fan_speed(Engine.from_spec(spec), inputs), inputs)
    candidate_rows = np.flatnonzero(find_usable_rows(engine, history) & history.get_early_mask())
    rows = np.random.default_rng(0).permutation(candidate_rows)[:_SAMPLE_SIZE]
    design = engine.cycle.design
    parameters = list_design_parameters(design) + list_map_parameters(design)
    compute_residuals = make_residual_function(engine, parameters, history.sensors[rows])

    def compute_jacobian(z_scores: FloatArray) -> FloatArray:
        residuals = compute_residuals(z_scores)
        differences = [
            compute_residuals(z_scores + step) - residuals
            for step in _FINITE_DIFFERENCE_STEP * np.eye(len(z_scores))
        ]
        # A difference of 1 or more means that the step changed whether a point converges.
        return np.where(np.abs(differences) < 1, differences, 0).T / _FINITE_DIFFERENCE_STEP

    start = np.zeros(len(parameters))
    result = least_squares(
        compute_residuals, start, compute_jacobian, x_scale=1.0, ftol=3e-3, max_nfev=MAX_EVALUATIONS
    )
    return _fit_envelope(engine.with_design(perturb_design(design, parameters, result.x)), inputs)


def find_secondary_phases(spec: Spec, history: History) -> list[str | None]:
    """Return the phases that repeat another's flight conditions with few of its sensors.

    A snapshot at peak EGT is one. It is not steady, and its offset would be fitted as noise.
    """
    phases, inputs = np.array(history.phase, object), history.sensors[:, spec.input_columns]
    sensor_counts = np.isfinite(history.sensors[:, spec.output_columns]).sum(axis=1)
    counts = {phase: np.median(sensor_counts[phases == phase]) for phase in dict.fromkeys(phases)}
    min_count = _MAX_SECONDARY_SENSOR_FRACTION * max(counts.values())
    sparse_phases = [phase for phase, count in counts.items() if count < min_count]
    full_inputs = inputs[[phase not in sparse_phases for phase in history.phase]]
    if not sparse_phases or len(full_inputs) < MIN_READING_COUNT:
        return []
    engine = _fit_envelope(_fit_design_fan_speed(Engine.from_spec(spec), inputs), full_inputs)
    is_inside = find_usable_rows(engine, history)
    return [
        phase
        for phase in sparse_phases
        if is_inside[phases == phase].mean() >= _MIN_SECONDARY_OVERLAP
    ]


def find_usable_rows(engine: Engine, history: History) -> BoolArray:
    """Return a mask of the rows whose inputs are complete and inside the envelope."""
    return engine.envelope.contains(
        engine.compute_conditions(history.sensors[:, engine.spec.input_columns])
    )


def _select_plausible_conditions(engine: Engine, inputs: FloatArray) -> FloatArray:
    conditions = engine.compute_conditions(inputs)
    altitude, offset, mach, power = conditions[:, : len(AXES)].T
    is_plausible = (np.abs(altitude - 9000) < 11_000) & (np.abs(offset) < 80) & (np.abs(mach) < 1)
    is_valid = np.isfinite(conditions).all(1) & is_plausible & (power > 0)
    if is_valid.sum() < MIN_READING_COUNT:
        raise HistoryError(
            f"only {is_valid.sum()} of {len(is_valid)} readings have possible values for all "
            f"of {', '.join(engine.spec.inputs)}; fitting needs {MIN_READING_COUNT}"
        )
    return conditions[is_valid]


def _fit_envelope(engine: Engine, inputs: FloatArray) -> Engine:
    envelope = Envelope.from_conditions(_select_plausible_conditions(engine, inputs))
    # The cycle gives a bleed's effect, so it is monitored in use even if the history never used it.
    for axis, name in enumerate(engine.spec.controls, len(AXES)):
        if (sensor := engine.spec.sensors[name]).bled_compressor:
            low, high = sensor.declared_range
            margin = _BLEED_RANGE_MARGIN * (high - low)
            envelope = envelope.extend_axis(axis, low - margin, high + margin)
    return engine.with_envelope(envelope)


def _fit_design_fan_speed(engine: Engine, inputs: FloatArray) -> Engine:
    """Scale the fan's design speed to `inputs`, if it sets the power and the file omits it."""
    is_speed_declared = "speed" in engine.spec.components.get("fan", {})
    if engine.operating_point.is_fuel_controlled or is_speed_declared:
        return engine
    power = _select_plausible_conditions(engine, inputs)[:, AXES.index("power")]
    full_power = np.quantile(power, _DESIGN_SPEED_QUANTILE)
    speed = TunableParameter(("compressors", "fan", "speed"), 1.0, 0)
    return engine.with_design(perturb_design(engine.cycle.design, [speed], np.log([full_power])))


def make_residual_function(
    engine: Engine, parameters: list[TunableParameter], readings: FloatArray
) -> Callable[[FloatArray], FloatArray]:
    """Return a function from the z-scores of `parameters` to data and then prior residuals."""
    spec = engine.spec
    inputs, outputs = readings[:, spec.input_columns], readings[:, spec.output_columns]
    zero = np.array([engine.sensor_models[name].zero for name in spec.outputs])
    noise = np.array([spec.sensors[name].noise or 0 for name in spec.outputs])
    measured = np.where(outputs > zero, outputs - zero, np.nan)
    error_std = np.hypot(_MODEL_ERROR_STD, noise / measured)
    start = None

    def compute_residuals(z_scores: FloatArray) -> FloatArray:
        nonlocal start
        try:
            trial_engine = engine.with_design(
                perturb_design(engine.cycle.design, parameters, z_scores)
            )
        except DesignError, msgspec.ValidationError:
            return np.full(outputs.size + len(z_scores), _UNCONVERGED_RESIDUAL)
        solution = trial_engine.solve(inputs, start=start)
        start = solution.state
        with np.errstate(invalid="ignore"):
            error = np.log((solution.sensors - zero) / measured) / error_std
        error = np.where(np.isnan(measured), 0, np.nan_to_num(error, nan=_UNCONVERGED_RESIDUAL))
        # Linear for small errors and a square root for large ones, to downweight outliers.
        robust_error = error / (1 + (error / 3) ** 2) ** 0.25
        return np.r_[robust_error.ravel() * np.sqrt(_EFFECTIVE_SAMPLE_SIZE / len(inputs)), z_scores]

    return compute_residuals
