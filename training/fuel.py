"""The fuel that deterioration costs, from the thermodynamic model."""

import numpy as np
import torch

from stream_monitor.arrays import FloatArray
from stream_monitor.bundle.manifest import FuelSensitivity
from stream_monitor.numerics.least_squares import solve_regularized
from stream_monitor.pipeline.diagnosis.parameters import MAX_AVERAGED_READINGS
from stream_monitor.pipeline.model import EngineModel
from training.engine import Engine
from training.engine.matching import split_health_by_name
from training.engine.operating import AXES
from training.fleet.faults import compute_fault_health

POWER_STEP = 0.01  # relative; for the slope of fuel flow against thrust
HEALTH_STEP = 0.5  # per cent, to each side of a central difference
SAMPLE_COUNT = 20_000
# The deterioration that the regression covers: its size in per cent, and its change of flow
# capacity over its loss of efficiency. Both span the simulator's faults and wear.
MAX_SEVERITY = 3.5
FLOW_RATIO_RANGE = (0.5, 2.5)
# The estimates are nearly collinear, so without these two disturbances the slopes would be large
# and cancel each other, until a sensor is excluded. The second is in per cent. Design choices.
EXCLUDED_SENSOR_SHARE = 0.03
ESTIMATE_ERROR_STD = 0.05


def compute_fuel_penalty(engine: Engine, health: FloatArray) -> FloatArray:
    """Return the extra fuel flow of each row of `health` (n, health), in per cent.

    It is relative to a nominal engine that gives the same thrust at the reference condition.
    """
    health = np.vstack([np.zeros((2, health.shape[1])), health])
    conditions = np.tile(engine.reference, (len(health), 1))
    conditions[1, AXES.index("power")] *= 1 - POWER_STEP
    inputs, cycle = engine.compute_inputs(conditions), engine.cycle
    path = cycle.compute_gas_path(
        engine.operating_point.decode_inputs(torch.from_numpy(inputs))[0],
        torch.from_numpy(engine.solve(inputs, health).state),
        split_health_by_name(cycle, torch.from_numpy(health)),
    )
    fuel_flow, thrust = path.fuel_flow.numpy(), path.compute_thrust(cycle.design).numpy()
    log_fuel_flow, log_thrust = np.log(fuel_flow / fuel_flow[0]), np.log(thrust / thrust[0])
    slope = log_fuel_flow[1] / log_thrust[1]
    return 100 * np.expm1(log_fuel_flow - slope * log_thrust)[2:]


def fit_fuel_sensitivities(model: EngineModel, engine: Engine) -> dict[str, FuelSensitivity]:
    """Regress the fuel penalty of simulated deterioration on the pipeline's estimate of health.

    The cycle's own gradient would not do. The sensors cannot see every health value, so the
    estimate is shrunk, and it would give `three-shaft` about half of its true penalty.
    Return {} if the cycle does not converge.
    """
    steps = HEALTH_STEP * np.eye(len(engine.health_names))
    above, below = compute_fuel_penalty(engine, np.vstack([steps, -steps])).reshape(2, -1)
    if not np.isfinite(above + below).all():
        return {}
    rng = np.random.default_rng(0)
    health = _sample_deterioration(engine, rng)
    estimates = _estimate_noisy_health(model, health, rng)[:, : 2 * len(engine.components)]
    slopes = np.linalg.lstsq(estimates, health @ (above - below) / (2 * HEALTH_STEP))[0]
    pairs = zip(engine.components, slopes.reshape(-1, 2).round(4).tolist(), strict=True)
    return {component: FuelSensitivity(*pair) for component, pair in pairs}


def _sample_deterioration(engine: Engine, rng: np.random.Generator) -> FloatArray:
    """Return (n, health). Half of the rows have every component worn, and half have one fault."""
    sizes = rng.uniform(0, MAX_SEVERITY, (len(engine.components), SAMPLE_COUNT))
    is_faulty = np.arange(len(sizes))[:, None] == rng.integers(len(sizes), size=SAMPLE_COUNT)
    sizes *= np.where(np.arange(SAMPLE_COUNT) % 2, is_faulty, rng.random(SAMPLE_COUNT))
    faults = zip(engine.components, sizes, rng.uniform(*FLOW_RATIO_RANGE, sizes.shape), strict=True)
    return np.sum([compute_fault_health(engine, *fault) for fault in faults], axis=0)


def _estimate_noisy_health(
    model: EngineModel, health: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Return what `diagnosis.health.estimate_health` gives for `health`, once it has settled."""
    influence, std = model.reference.influence, MAX_AVERAGED_READINGS**-0.5
    input_errors = rng.normal(0, std, (len(health), len(model.inputs.names)))
    shifts = np.hstack([health, input_errors]) @ influence[0].T
    shifts = (shifts + rng.normal(0, std, shifts.shape)).astype(np.float32)
    weights = (rng.random(shifts.shape) > EXCLUDED_SENSOR_SHARE) * np.float32(std**-2)
    input_std = np.full_like(input_errors, std)
    estimates = solve_regularized(influence, shifts, weights, model.health_prior_factor, input_std)
    return estimates + rng.normal(0, ESTIMATE_ERROR_STD, estimates.shape)
