"""The elements connected along the gas path, and their steady-state balance equations."""

from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor

from stream_monitor.errors import UserError
from training.engine.atmosphere import FlightCondition
from training.engine.design import Design
from training.engine.elements.burner import burn_fuel, compute_required_fuel_flow
from training.engine.elements.compressor import SizedCompressor, compress_air
from training.engine.elements.nozzle import compute_gross_thrust, compute_throat
from training.engine.elements.station import Station
from training.engine.elements.turbine import SizedTurbine
from training.engine.gas import GAS_CONSTANT

HealthByName = dict[str, Tensor]  # keyed by `Design.health_names`; fractions, not percentages

_MIN_NOZZLE_PRESSURE_RATIO = 1.02


class DesignError(UserError):
    """The design values are inconsistent or physically infeasible."""


@dataclass(frozen=True)
class GasPath:
    """The stations, speeds and fuel flow of a batch of points, which need not be balanced."""

    flight: FlightCondition
    stations: dict[str, Station]  # the exit of each compressor, the burner and each turbine
    speeds: dict[str, Tensor]  # by spool, as fractions of the design speed
    fuel_flow: Tensor  # kg/s

    def get_upstream_station(self, name: str) -> Station:
        """Return the station upstream of element `name`, before any duct, split or bleed."""
        names = list(self.stations)
        if name == names[0]:
            return _make_intake_station(self.flight, self.stations[name].flow)
        return self.stations[names[names.index(name) - 1]]

    @property
    def core_flow(self) -> Tensor:
        return list(self.stations.values())[1].flow

    def compute_nozzle_inlets(self, design: Design) -> dict[str, Station]:
        fan, *_, last = self.stations.values()
        bypass = replace(fan, flow=fan.flow - self.core_flow)
        return {
            "bypass": bypass.apply_duct_loss(design.bypass_loss),
            "exhaust": last.apply_duct_loss(design.exhaust_loss),
        }

    def compute_compressor_power(self, design: Design, spool: str) -> Tensor:
        """Return the power in W that the compressors on `spool` absorb."""
        driven_compressors = [
            name for name in design.compressors if design.get_driving_turbine(name) == spool
        ]
        station_pairs = [
            (self.stations[name], self.get_upstream_station(name)) for name in driven_compressors
        ]
        powers = [
            outlet.flow * (outlet.enthalpy - inlet.enthalpy) for outlet, inlet in station_pairs
        ]
        return sum(powers[1:], powers[0])

    def compute_thrust(self, design: Design) -> Tensor:
        """Return the net thrust in N."""
        flight = self.flight
        bypass, core = (
            compute_gross_thrust(inlet, flight.pressure)
            for inlet in self.compute_nozzle_inlets(design).values()
        )
        airspeed = flight.mach * (1.4 * GAS_CONSTANT * flight.temperature).sqrt()
        return bypass + core - self.stations["fan"].flow * airspeed


@dataclass(frozen=True)
class Imbalance:
    """Log ratios that are zero in a steady state. Each field has shape (n, balances)."""

    work: Tensor  # per spool: turbine power over compressor power
    flow: Tensor  # per component after the first core compressor: map flow over inlet flow
    pressure: Tensor  # per nozzle: throat pressure from continuity over that from expansion


@dataclass(frozen=True)
class Cycle:
    """An engine sized at its design point.

    A state has shape (n, unknowns) and is zero at the design point. Its columns are ln corrected
    speed for each spool, a loading for each compressor and turbine, and ln corrected fuel flow.
    """

    design: Design
    compressors: dict[str, SizedCompressor]
    turbines: dict[str, SizedTurbine]
    areas: dict[str, float]  # m², by nozzle
    design_point: GasPath

    @property
    def unknowns(self) -> list[str]:
        speeds = [f"{spool}.speed" for spool in self.turbines]
        return [*speeds, *(f"{name}.loading" for name in self.design.components), "fuel"]

    def compute_correction_scales(self, flight: FlightCondition) -> tuple[Tensor, Tensor]:
        """Return the speed fraction and fuel flow at `flight` that correct to the design values."""
        design_flight = self.design_point.flight
        speed = (flight.theta / design_flight.theta).sqrt()
        return speed, self.design_point.fuel_flow * speed * flight.delta / design_flight.delta

    def compute_gas_path(
        self, flight: FlightCondition, state: Tensor, health: HealthByName
    ) -> GasPath:
        """Evaluate each element once at `state`, from intake to exhaust."""
        unknown_values = dict(zip(self.unknowns, state.T.contiguous(), strict=True))
        speed, fuel_flow = self.compute_correction_scales(flight)
        speeds = {spool: speed * unknown_values[f"{spool}.speed"].exp() for spool in self.turbines}
        fuel_flow = fuel_flow * unknown_values["fuel"].exp()
        stations = {}
        station = _make_intake_station(flight, fuel_flow.new_zeros(1))
        for name, compressor in self.compressors.items():
            station = stations[name] = compressor.compute_exit_station(
                station,
                speeds[self.design.get_driving_turbine(name)],
                unknown_values[f"{name}.loading"],
                health[f"{name}.efficiency"],
                health[f"{name}.flow"],
            )
        coolant = station
        air = replace(
            station, flow=station.flow * (1 - self.design.cooling_fraction - health["hpc.leak"])
        )
        station = stations["burner"] = burn_fuel(self.design, air, fuel_flow)
        for name, turbine in self.turbines.items():
            station = stations[name] = turbine.compute_exit_station(
                station,
                coolant,
                speeds[name],
                unknown_values[f"{name}.loading"],
                health[f"{name}.efficiency"],
            )
        return GasPath(flight, stations, speeds, fuel_flow)

    def compute_imbalance(self, path: GasPath, health: HealthByName) -> Imbalance:
        """Return the residuals of `path`, used by the solver and by the hybrid net's loss."""
        stations = path.stations
        work = []
        flow = [
            stations[downstream_name].flow
            / (stations[upstream_name].flow * (1 - health[f"{upstream_name}.leak"]))
            for upstream_name, downstream_name in pairwise(self.design.leaks)
        ]
        for name, turbine in self.turbines.items():
            inlet, outlet = path.get_upstream_station(name), stations[name]
            turbine_power = turbine.compute_shaft_power(inlet, outlet, stations["hpc"])
            work.append(turbine_power / path.compute_compressor_power(self.design, name))
            capacity = turbine.compute_flow_capacity(
                inlet, outlet, path.speeds[name], health[f"{name}.flow"]
            )
            flow.append(capacity / inlet.reduced_flow)
        pressure = []
        for name, inlet in path.compute_nozzle_inlets(self.design).items():
            nozzle_throat = compute_throat(inlet, path.flight.pressure)
            pressure.append(
                nozzle_throat.compute_continuity_pressure(self.areas[name]) / nozzle_throat.pressure
            )
        return Imbalance(*(torch.stack(ratios, 1).log() for ratios in (work, flow, pressure)))

    def compute_stall_margins(self, path: GasPath) -> Tensor:
        """Return the stall margins in percent, with shape (n, compressors)."""
        margins = [
            compressor.compute_stall_margin(
                path.get_upstream_station(name),
                path.stations[name],
                path.speeds[self.design.get_driving_turbine(name)],
            )
            for name, compressor in self.compressors.items()
        ]
        return torch.stack(margins, 1)


def _make_intake_station(flight: FlightCondition, flow: Tensor) -> Station:
    return Station(flight.total_temperature, flight.total_pressure, flow)


def _make_scalar_batch(value: float) -> Tensor:
    return torch.tensor([value], dtype=torch.float64)


def size_cycle(design: Design) -> Cycle:
    """Scale the maps and compute the nozzle areas so that the design point is balanced."""
    flight = FlightCondition.from_altitude(
        _make_scalar_batch(design.altitude),
        _make_scalar_batch(design.isa_offset),
        _make_scalar_batch(design.mach),
    )
    compressors, turbines, stations = {}, {}, {}
    station = _make_intake_station(flight, _make_scalar_batch(design.mass_flow))
    for name, compressor in design.compressors.items():
        flow = design.mass_flow / (1 if name == "fan" else 1 + design.bypass_ratio)
        inlet = replace(station, flow=_make_scalar_batch(flow)).apply_duct_loss(
            compressor.duct_loss
        )
        compressors[name] = SizedCompressor(
            compressor, float(inlet.temperature), float(inlet.reduced_flow)
        )
        station = stations[name] = compress_air(
            inlet, _make_scalar_batch(compressor.pressure_ratio), compressor.efficiency
        )
    coolant = station
    air = replace(station, flow=station.flow * (1 - design.cooling_fraction))
    fuel_flow = compute_required_fuel_flow(
        design, air, _make_scalar_batch(design.turbine_temperature)
    )
    station = stations["burner"] = burn_fuel(design, air, fuel_flow)
    path = GasPath(
        flight, stations, dict.fromkeys(design.turbines, _make_scalar_batch(1)), fuel_flow
    )
    for name, turbine in design.turbines.items():
        power = path.compute_compressor_power(design, name)
        turbines[name] = SizedTurbine.size_for_power(turbine, station, coolant, power)
        station = stations[name] = turbines[name].compute_exit_station(
            station, coolant, _make_scalar_batch(1), _make_scalar_batch(0), _make_scalar_batch(0)
        )
    areas = {}
    for name, inlet in path.compute_nozzle_inlets(design).items():
        if not (fuel_flow > 0 and inlet.pressure > _MIN_NOZZLE_PRESSURE_RATIO * flight.pressure):
            raise DesignError(
                f"the {name} nozzle's pressure ratio is too low at the design point: check "
                "turbine_temperature, bypass_ratio and the fan's pressure_ratio"
            )
        areas[name] = float(compute_throat(inlet, flight.pressure).area)
    return Cycle(design, compressors, turbines, areas, path)
