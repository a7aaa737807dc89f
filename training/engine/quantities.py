"""The quantities that a sensor can measure, keyed by the engine file's `measures` value."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from training.engine.atmosphere import SEA_LEVEL_TEMPERATURE, compute_pressure_altitude
from training.engine.cycle import Cycle, GasPath
from training.engine.elements.station import Station


@dataclass(frozen=True)
class MeasurableQuantity:
    unit: str  # the SI unit, in pint's notation
    compute_value: Callable[[GasPath], Tensor]


def build_quantity_table(cycle: Cycle) -> dict[str, MeasurableQuantity]:
    design = cycle.design
    pressure_recovery = 1 - design.compressors["fan"].duct_loss
    table = {
        "altitude": MeasurableQuantity(
            "m", lambda path: compute_pressure_altitude(path.flight.pressure)
        ),
        "mach": MeasurableQuantity("", lambda path: path.flight.mach),
        "ambient.temperature": MeasurableQuantity("K", lambda path: path.flight.temperature),
        "ambient.pressure": MeasurableQuantity("Pa", lambda path: path.flight.pressure),
        "freestream.temperature": MeasurableQuantity(
            "K", lambda path: path.flight.total_temperature
        ),
        "freestream.pressure": MeasurableQuantity("Pa", lambda path: path.flight.total_pressure),
        "inlet.temperature": MeasurableQuantity("K", lambda path: path.flight.total_temperature),
        "inlet.pressure": MeasurableQuantity(
            "Pa", lambda path: path.flight.total_pressure * pressure_recovery
        ),
        "fuel_flow": MeasurableQuantity("kg/s", lambda path: path.fuel_flow),
        "thrust": MeasurableQuantity("N", lambda path: path.compute_thrust(design)),
        "bypass_ratio": MeasurableQuantity(
            "", lambda path: path.stations["fan"].flow / path.core_flow - 1
        ),
        "fuel_air_ratio": MeasurableQuantity(
            "", lambda path: path.fuel_flow / (path.stations["burner"].flow - path.fuel_flow)
        ),
    }
    for name in [*cycle.design_point.stations, *cycle.areas]:
        table |= _build_station_quantities(cycle, name)
    for name in design.compressors:
        table |= _build_compressor_quantities(cycle, name)
    for name in design.turbines:
        table |= _build_turbine_quantities(cycle, name)
    return table


def _build_station_quantities(cycle: Cycle, name: str) -> dict[str, MeasurableQuantity]:
    def get_station(path: GasPath) -> Station:
        return path.stations.get(name) or path.compute_nozzle_inlets(cycle.design)[name]

    def compute_static_pressure(path: GasPath) -> Tensor:
        relative_flow = (
            get_station(path).reduced_flow / get_station(cycle.design_point).reduced_flow
        )
        return get_station(path).pressure * (1 - cycle.design.dynamic_head * relative_flow**2)

    return {
        f"{name}.temperature": MeasurableQuantity("K", lambda path: get_station(path).temperature),
        f"{name}.pressure": MeasurableQuantity("Pa", lambda path: get_station(path).pressure),
        f"{name}.static_pressure": MeasurableQuantity("Pa", compute_static_pressure),
        f"{name}.flow": MeasurableQuantity("kg/s", lambda path: get_station(path).flow),
        f"{name}.enthalpy": MeasurableQuantity("J/kg", lambda path: get_station(path).enthalpy),
    }


def _build_compressor_quantities(cycle: Cycle, name: str) -> dict[str, MeasurableQuantity]:
    def compute_speed(path: GasPath) -> Tensor:
        return (
            cycle.design.compressors[name].speed
            * path.speeds[cycle.design.get_driving_turbine(name)]
        )

    def compute_corrected_speed(path: GasPath) -> Tensor:
        return (
            compute_speed(path)
            * (SEA_LEVEL_TEMPERATURE / path.get_upstream_station(name).temperature).sqrt()
        )

    return {
        f"{name}.speed": MeasurableQuantity("rpm", compute_speed),
        f"{name}.corrected_speed": MeasurableQuantity("rpm", compute_corrected_speed),
    }


def _build_turbine_quantities(cycle: Cycle, name: str) -> dict[str, MeasurableQuantity]:
    turbine = cycle.design.turbines[name]
    cooling_fraction = turbine.vane_cooling + turbine.blade_cooling
    return {
        f"{name}.cooling_flow": MeasurableQuantity(
            "kg/s", lambda path: cooling_fraction * path.stations["hpc"].flow
        )
    }
