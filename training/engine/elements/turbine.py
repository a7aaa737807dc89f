"""A cooled turbine."""

from dataclasses import dataclass

from torch import Tensor

from training.engine.design import Turbine
from training.engine.elements.station import Station, mix_streams
from training.engine.gas import GAS_CONSTANT


def _compute_isentropic_drop(rotor: Station, pressure_ratio: Tensor) -> tuple[Tensor, Tensor]:
    """Return the temperature drop and the enthalpy drop of an isentropic expansion."""
    ideal_temperature = rotor.gas.solve_isentropic_temperature(
        rotor.temperature, 1 / pressure_ratio
    )
    return rotor.temperature - ideal_temperature, rotor.enthalpy - rotor.gas.compute_enthalpy(
        ideal_temperature
    )


@dataclass(frozen=True)
class SizedTurbine:
    """A turbine whose map is scaled to the design point.

    `speed` is a fraction of the design speed. The health deltas are fractions, not percentages.
    """

    design: Turbine
    temperature: float  # K, inlet temperature at the design point
    reduced_flow: float
    pressure_ratio: float
    ideal_work: float  # J/kg

    @classmethod
    def size_for_power(
        cls, design: Turbine, inlet: Station, coolant: Station, power: Tensor
    ) -> SizedTurbine:
        """Return the turbine that delivers the shaft `power` (W) at the design point."""
        rotor = mix_streams(inlet, coolant, design.vane_cooling)
        gas, T = rotor.gas, rotor.temperature
        work = power / (design.shaft_efficiency * design.efficiency * rotor.flow)
        ideal_temperature = gas.solve_temperature(
            rotor.enthalpy - work, T - work / gas.compute_cp(T)
        )
        ratio = (
            (gas.compute_entropy(T) - gas.compute_entropy(ideal_temperature)) / GAS_CONSTANT
        ).exp()
        return cls(design, *map(float, (inlet.temperature, inlet.reduced_flow, ratio, work)))

    def compute_exit_station(
        self,
        inlet: Station,
        coolant: Station,
        speed: Tensor,
        loading: Tensor,
        efficiency_delta: Tensor,
    ) -> Station:
        """Return the exit station. `loading` is ln(ln pressure ratio / its design value)."""
        pressure_ratio = self.pressure_ratio ** loading.exp()
        rotor = mix_streams(inlet, coolant, self.design.vane_cooling)
        temperature_drop, work = _compute_isentropic_drop(rotor, pressure_ratio)
        blade_speed = (speed * (self.ideal_work / work).sqrt()).log()
        efficiency = (
            self.design.efficiency * self.design.map.compute_efficiency(blade_speed)
            + efficiency_delta
        )
        temperature = rotor.gas.solve_temperature(
            rotor.enthalpy - efficiency * work, rotor.temperature - efficiency * temperature_drop
        )
        outlet = Station(temperature, inlet.pressure / pressure_ratio, rotor.flow, rotor.gas)
        return mix_streams(outlet, coolant, self.design.blade_cooling)

    def compute_flow_capacity(
        self, inlet: Station, outlet: Station, speed: Tensor, flow_delta: Tensor
    ) -> Tensor:
        """Return the map's reduced flow at the pressure ratio from `inlet` to `outlet`."""
        log_corrected_speed = (speed * (self.temperature / inlet.temperature).sqrt()).log()
        ratio = inlet.pressure / outlet.pressure
        relative_flow = self.design.map.compute_flow(
            log_corrected_speed, ratio, self.pressure_ratio
        )
        return self.reduced_flow * relative_flow * (1 + flow_delta)

    def compute_shaft_power(self, inlet: Station, outlet: Station, coolant: Station) -> Tensor:
        """Return the shaft power in W, from the enthalpy balance including `coolant`."""
        cooling_flow = (self.design.vane_cooling + self.design.blade_cooling) * coolant.flow
        inlet_enthalpy_flow = inlet.flow * inlet.enthalpy + cooling_flow * coolant.enthalpy
        return self.design.shaft_efficiency * (inlet_enthalpy_flow - outlet.flow * outlet.enthalpy)
