"""A flow station: the total state of the gas between two elements."""

from dataclasses import dataclass, replace
from functools import cached_property

from torch import Tensor

from training.engine.gas import AIR, Gas


@dataclass(frozen=True)
class Station:
    temperature: Tensor  # (n,) K
    pressure: Tensor  # (n,) Pa
    flow: Tensor  # (n,) kg/s
    gas: Gas = AIR

    @cached_property
    def enthalpy(self) -> Tensor:
        return self.gas.compute_enthalpy(self.temperature)

    @property
    def reduced_flow(self) -> Tensor:
        """W √T / p, in kg √K / (s Pa)."""
        return self.flow * self.temperature.sqrt() / self.pressure

    def apply_duct_loss(self, loss: float) -> Station:
        """Return the station with its total pressure reduced by the fraction `loss`."""
        return replace(self, pressure=self.pressure * (1 - loss))


def mix_streams(main: Station, air: Station, air_fraction: float) -> Station:
    """Return `main` mixed with `air_fraction` of `air.flow`, at the pressure of `main`."""
    if not air_fraction:
        return main
    added_flow = air_fraction * air.flow
    flow = main.flow + added_flow
    gas = Gas(main.gas.fuel_fraction * main.flow / flow)
    enthalpy = (main.flow * main.enthalpy + added_flow * air.enthalpy) / flow
    initial_temperature = (main.flow * main.temperature + added_flow * air.temperature) / flow
    return Station(gas.solve_temperature(enthalpy, initial_temperature), main.pressure, flow, gas)
