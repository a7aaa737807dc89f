"""Training points from the thermodynamic model, as logarithms of corrected quantities."""

from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor

from stream_monitor.arrays import FloatArray
from training.engine import Engine, SpecError
from training.engine.atmosphere import FlightCondition
from training.engine.quantities import build_quantity_table

MAX_HEALTH_DEVIATION = 5.0  # percent
_MIN_HALF_WIDTH = 0.3  # axis scales; see `Envelope.widen_ranges`


@dataclass(frozen=True)
class SimulatedPoints:
    inputs: Tensor  # (n, inputs)
    health: Tensor  # (n, health)
    state: Tensor  # (n, unknowns) of the cycle
    stations: Tensor  # (n, elements, 3) ln of corrected temperature, pressure and flow
    sensors: Tensor  # (n, outputs) as returned by `to_log_readings`

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, rows: Tensor | slice) -> SimulatedPoints:
        return SimulatedPoints(*(getattr(self, field.name)[rows] for field in fields(self)))


def compute_station_scales(flight: FlightCondition) -> Tensor:
    """Return the divisors (n, 1, 3) that correct temperature, pressure and flow to standard day."""
    theta, delta = flight.theta, flight.delta
    return torch.stack([theta, delta, delta / theta.sqrt()], 1)[:, None]


def compute_output_scales(engine: Engine) -> tuple[FloatArray, FloatArray]:
    """Return `zero` and `scale`, each (outputs,), in reading = zero + scale × exp(ln reading).

    The ln reading is 0 at the design point.
    """
    quantity_table = build_quantity_table(engine.cycle)
    sensor_models = [engine.sensor_models[name] for name in engine.spec.outputs]
    zero = np.array([sensor_model.zero for sensor_model in sensor_models])
    return zero, np.array(
        [
            float(sensor_model.compute_reading(quantity_table, engine.cycle.design_point))
            for sensor_model in sensor_models
        ]
    ) - zero


def to_log_readings(engine: Engine, outputs: FloatArray) -> FloatArray:
    """Convert `outputs` to ln readings; NaN where the SI value is missing or not positive."""
    zero, scale = compute_output_scales(engine)
    ratio = (outputs - zero) / scale
    return np.log(np.where((ratio > 0) & np.isfinite(ratio), ratio, np.nan))


def sample_health(engine: Engine, count: int, rng: np.random.Generator) -> FloatArray:
    """Draw health (count, health): small deviations everywhere, large ones at about 1.5 sites."""
    names = engine.health_names
    site_keys = [name.replace(".flow", ".efficiency") for name in names]
    _, site_indices = np.unique(site_keys, return_inverse=True)
    is_faulty = (rng.random((count, site_indices.max() + 1)) < 1.5 / site_indices.max())[
        :, site_indices
    ]
    upper_bounds = np.array(
        [
            MAX_HEALTH_DEVIATION / 2 if "efficiency" in name else MAX_HEALTH_DEVIATION
            for name in names
        ]
    )
    lower_bounds = np.array([-1.0 if "leak" in name else -MAX_HEALTH_DEVIATION for name in names])
    scatter = rng.normal(size=(count, len(names))) * rng.uniform(0, 1.5, (count, 1))
    return np.where(is_faulty, rng.uniform(lower_bounds, upper_bounds, scatter.shape), scatter)


def simulate_points(engine: Engine, count: int, rng: np.random.Generator) -> SimulatedPoints:
    """Solve `count` points with random conditions and health, omitting unconverged points."""
    inputs = engine.compute_inputs(
        engine.envelope.widen_ranges(_MIN_HALF_WIDTH).sample_conditions(count, rng)
    )
    health = sample_health(engine, count, rng)
    solution = engine.solve(inputs, health)
    sensors = to_log_readings(engine, solution.sensors)
    converged = np.isfinite(sensors).all(1)
    if converged.mean() < 0.5:
        raise SpecError(
            f"{engine.spec.name} converges in only {converged.mean():.0%} of its envelope: "
            "check the design values, and the unit of the power sensor"
        )
    flight, _ = engine.operating_point.decode_inputs(torch.from_numpy(inputs))
    stations = torch.from_numpy(np.stack(list(solution.stations.values()), 1))
    stations = stations / compute_station_scales(flight)
    columns = (inputs, health, solution.state, stations.log(), sensors)
    return SimulatedPoints(*(torch.as_tensor(column).float() for column in columns))[
        torch.from_numpy(converged)
    ]
