"""Component matching: solve for the state in which all of a cycle's balances are zero."""

import torch
from torch import Tensor

from training.engine.atmosphere import FlightCondition
from training.engine.cycle import Cycle, HealthByName
from training.engine.gas import MAX_TEMPERATURE
from training.engine.solver import solve_newton

_CHUNK_SIZE = 2048  # points per solve, chosen to fit the CPU cache
_FUEL_PER_SPEED = 3.0  # d ln fuel flow / d ln fan speed, for the initial estimate
_CORE_PER_FAN = 0.4  # d ln core speed / d ln fan speed, for the initial estimate


def split_health_by_name(cycle: Cycle, health: Tensor) -> HealthByName:
    """Split `health` (n, health), in percent, into named columns of fractions."""
    return dict(zip(cycle.design.health_names, (health / 100).T.contiguous(), strict=True))


def match_components(
    cycle: Cycle,
    flight: FlightCondition,
    power: Tensor,
    is_fuel_controlled: bool,
    health: Tensor,
    start: Tensor | None,
) -> Tensor:
    """Return the balanced state (n, unknowns) at `power`; NaN in rows that do not converge.

    `power` fixes the corrected fuel flow if `is_fuel_controlled`, else the corrected fan speed. The
    finite entries of `start` replace the default initial estimate.
    """
    fan_index = cycle.unknowns.index(f"{cycle.design.get_driving_turbine('fan')}.speed")
    fixed_index = cycle.unknowns.index("fuel") if is_fuel_controlled else fan_index
    free_indices = [index for index in range(len(cycle.unknowns)) if index != fixed_index]
    log_power = power.log()
    boundary_conditions = torch.stack([flight.temperature, flight.pressure, flight.mach, log_power])

    def assemble_state(unknowns: Tensor, log_power: Tensor) -> Tensor:
        return torch.cat(
            [unknowns[:, :fixed_index], log_power[:, None], unknowns[:, fixed_index:]], 1
        )

    def solve_chunk(chunk: Tensor, initial_state: Tensor) -> Tensor:
        def compute_residuals(unknowns: Tensor, rows: Tensor) -> Tensor:
            T, p, mach, log_power = boundary_conditions[:, chunk[rows]]
            health_by_name = split_health_by_name(cycle, health[chunk[rows]])
            path = cycle.compute_gas_path(
                FlightCondition(T, p, mach), assemble_state(unknowns, log_power), health_by_name
            )
            imbalance = cycle.compute_imbalance(path, health_by_name)
            residuals = torch.cat([imbalance.work, imbalance.flow, imbalance.pressure], 1)
            exceeds_max_temperature = path.stations["burner"].temperature > MAX_TEMPERATURE
            return residuals.masked_fill_(exceeds_max_temperature[:, None], torch.nan)

        roots, converged = solve_newton(compute_residuals, initial_state[:, free_indices])
        return assemble_state(roots, log_power[chunk]).masked_fill_(~converged[:, None], torch.nan)

    slopes = torch.zeros(len(cycle.unknowns), dtype=power.dtype)
    slopes[: len(cycle.turbines)] = _CORE_PER_FAN
    slopes[fan_index], slopes[-1] = 1.0, _FUEL_PER_SPEED
    estimated_state = log_power[:, None] * slopes / slopes[fixed_index]
    state = (
        estimated_state.clone() if start is None else start.where(start.isfinite(), estimated_state)
    )
    for chunk in torch.arange(len(power)).split(_CHUNK_SIZE):
        state[chunk] = solve_chunk(chunk, state[chunk])
    return state
