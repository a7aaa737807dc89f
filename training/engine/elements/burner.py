"""The combustion chamber. The fuel's temperature and its heating value's datum are 25 °C."""

import torch
from torch import Tensor

from training.engine.design import Design
from training.engine.elements.station import Station
from training.engine.gas import AIR, Gas

_PURE_FUEL = Gas(torch.ones(1, dtype=torch.float64))  # enthalpy is linear in `fuel_fraction`
_FUEL_DATUM_ENTHALPY = float(
    _PURE_FUEL.compute_enthalpy(torch.tensor([298.15], dtype=torch.float64))
)
_MEAN_CP = 1250.0  # J/(kg K), for the initial temperature estimate


def burn_fuel(design: Design, air: Station, fuel_flow: Tensor) -> Station:
    """Return the exit station after burning `fuel_flow` (kg/s) in `air`."""
    flow = air.flow + fuel_flow
    gas = Gas(fuel_flow / flow)
    enthalpy = (
        air.flow * air.enthalpy + fuel_flow * (design.heating_value * 1e6 + _FUEL_DATUM_ENTHALPY)
    ) / flow
    initial_temperature = air.temperature + (enthalpy - air.enthalpy) / _MEAN_CP
    pressure = air.pressure * (1 - design.burner_loss)
    return Station(gas.solve_temperature(enthalpy, initial_temperature), pressure, flow, gas)


def compute_required_fuel_flow(design: Design, air: Station, temperature: Tensor) -> Tensor:
    """Return the fuel flow in kg/s that heats `air` to `temperature` in K."""
    heat_release = (
        design.heating_value * 1e6 + _FUEL_DATUM_ENTHALPY - _PURE_FUEL.compute_enthalpy(temperature)
    )
    return air.flow * (AIR.compute_enthalpy(temperature) - air.enthalpy) / heat_release
