"""A fan, booster or core compressor."""

from dataclasses import dataclass

import torch
from torch import Tensor

from training.engine.design import Compressor
from training.engine.elements.station import Station

_KAPPA = 2 / 7  # (γ − 1) / γ; used only to define the maps' work coordinate


def compress_air(inlet: Station, pressure_ratio: Tensor, efficiency: Tensor | float) -> Station:
    """Return the exit station for `pressure_ratio` and the isentropic `efficiency`."""
    ideal_temperature = inlet.gas.solve_isentropic_temperature(inlet.temperature, pressure_ratio)
    enthalpy = (
        inlet.enthalpy
        + (inlet.gas.compute_enthalpy(ideal_temperature) - inlet.enthalpy) / efficiency
    )
    initial_temperature = inlet.temperature + (ideal_temperature - inlet.temperature) / efficiency
    temperature = inlet.gas.solve_temperature(enthalpy, initial_temperature)
    return Station(temperature, inlet.pressure * pressure_ratio, inlet.flow)


@dataclass(frozen=True)
class SizedCompressor:
    """A compressor whose map is scaled to the design point.

    `speed` is a fraction of the design speed. The health deltas are fractions, not percentages.
    """

    design: Compressor
    temperature: float  # K, inlet temperature at the design point
    reduced_flow: float

    def compute_exit_station(
        self,
        upstream: Station,
        speed: Tensor,
        loading: Tensor,
        efficiency_delta: Tensor,
        flow_delta: Tensor,
    ) -> Station:
        """Return the exit station. Its flow comes from the map, not from `upstream.flow`."""
        compressor_map, T = self.design.map, upstream.temperature
        backbone = self._compute_backbone(T, speed)
        pressure = upstream.pressure * (1 - self.design.duct_loss)
        reduced_flow = (
            self.reduced_flow * compressor_map.compute_flow(backbone, loading) * (1 + flow_delta)
        )
        return compress_air(
            Station(T, pressure, reduced_flow * pressure / T.sqrt()),
            self._compute_pressure_ratio(backbone, loading),
            self.design.efficiency * compressor_map.compute_efficiency(backbone, loading)
            + efficiency_delta,
        )

    def compute_stall_margin(self, upstream: Station, outlet: Station, speed: Tensor) -> Tensor:
        """Return the percentage by which pressure ratio over flow can rise at `speed`."""
        backbone = self._compute_backbone(upstream.temperature, speed)
        stall_loading = torch.full_like(backbone, self.design.map.stall_loading)
        flow = self.reduced_flow * self.design.map.compute_flow(backbone, stall_loading)
        operating_ratio = outlet.pressure / (outlet.flow * upstream.temperature.sqrt())
        return 100 * (
            self._compute_pressure_ratio(backbone, stall_loading) / flow / operating_ratio - 1
        )

    def _compute_backbone(self, temperature: Tensor, speed: Tensor) -> Tensor:
        return self.design.map.compute_backbone(
            (speed * (self.temperature / temperature).sqrt()).log()
        )

    def _compute_pressure_ratio(self, backbone: Tensor, loading: Tensor) -> Tensor:
        work = (self.design.pressure_ratio**_KAPPA - 1) * self.design.map.compute_work(
            backbone, loading
        )
        return (work.log1p() / _KAPPA).exp()
