"""A convergent nozzle of fixed area."""

from dataclasses import dataclass

import torch
from torch import Tensor

from training.engine.elements.station import Station
from training.engine.gas import GAS_CONSTANT

_VELOCITY_COEFFICIENT = 0.99
# Below this ln(inlet pressure / ambient pressure) the expansion is extrapolated smoothly, so that
# the residuals stay finite at the solver's intermediate states.
_MIN_LOG_PRESSURE_RATIO = 0.002


@dataclass(frozen=True)
class Throat:
    pressure: Tensor  # Pa, static: the ambient pressure, or the critical pressure if choked
    velocity: Tensor
    volume_flow: Tensor  # m³/s of the inlet's mass flow at the throat's static state

    @property
    def area(self) -> Tensor:
        """The area in m² that `volume_flow` requires."""
        return self.volume_flow / self.velocity

    def compute_continuity_pressure(self, area: float) -> Tensor:
        """Return the static pressure at which the inlet's mass flow passes through `area`."""
        return self.pressure * self.area / area


def compute_throat(inlet: Station, ambient_pressure: Tensor) -> Throat:
    """Return the throat state of an isentropic expansion from `inlet`, limited by choking."""
    # The throat temperature is within 17% of the inlet's, so one mean cp is sufficient.
    cp = inlet.gas.compute_cp(0.93 * inlet.temperature)
    kappa = GAS_CONSTANT / cp
    critical_expansion = (2 - 2 * kappa).div(2 - kappa).log() / -kappa
    available_expansion = (inlet.pressure / ambient_pressure).log()
    extrapolated_expansion = _MIN_LOG_PRESSURE_RATIO**2 / (
        2 * _MIN_LOG_PRESSURE_RATIO - available_expansion.clamp(max=_MIN_LOG_PRESSURE_RATIO)
    )
    available_expansion = torch.where(
        available_expansion > _MIN_LOG_PRESSURE_RATIO, available_expansion, extrapolated_expansion
    )
    expansion = torch.minimum(available_expansion, critical_expansion)
    temperature = inlet.temperature * (-kappa * expansion).exp()
    pressure = inlet.pressure * (-expansion).exp()
    velocity = (2 * cp * (inlet.temperature - temperature)).sqrt()
    return Throat(pressure, velocity, inlet.flow * GAS_CONSTANT * temperature / pressure)


def compute_gross_thrust(inlet: Station, ambient_pressure: Tensor) -> Tensor:
    """Return momentum thrust plus pressure thrust, in N."""
    nozzle_throat = compute_throat(inlet, ambient_pressure)
    return _VELOCITY_COEFFICIENT * inlet.flow * nozzle_throat.velocity + nozzle_throat.area * (
        nozzle_throat.pressure - ambient_pressure
    )
