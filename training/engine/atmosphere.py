"""The International Standard Atmosphere up to 20 km, and the air-data relations of flight."""

from dataclasses import dataclass

from torch import Tensor

SEA_LEVEL_TEMPERATURE = 288.15  # K
SEA_LEVEL_PRESSURE = 101_325.0  # Pa
_LAPSE_RATE = 0.0065  # K/m
_TROPOPAUSE_ALTITUDE = 11_000.0  # m
_TROPOPAUSE_PRESSURE = 22_632.04  # Pa
_PRESSURE_EXPONENT = 5.25588  # g / (R × lapse rate)
_SCALE_HEIGHT = 6341.62  # m, in the stratosphere


def compute_standard_temperature(altitude: Tensor) -> Tensor:
    """Return the ISA static temperature in K at `altitude` in m."""
    return SEA_LEVEL_TEMPERATURE - _LAPSE_RATE * altitude.clamp(max=_TROPOPAUSE_ALTITUDE)


def compute_standard_pressure(altitude: Tensor) -> Tensor:
    """Return the ISA static pressure in Pa at `altitude` in m."""
    troposphere_term = (
        _PRESSURE_EXPONENT * (compute_standard_temperature(altitude) / SEA_LEVEL_TEMPERATURE).log()
    )
    stratosphere_term = (altitude - _TROPOPAUSE_ALTITUDE).clamp(min=0) / _SCALE_HEIGHT
    return SEA_LEVEL_PRESSURE * (troposphere_term - stratosphere_term).exp()


def compute_pressure_altitude(pressure: Tensor) -> Tensor:
    """Return the altitude in m at which the ISA static pressure is `pressure` in Pa."""
    ratio = pressure.clamp(min=_TROPOPAUSE_PRESSURE) / SEA_LEVEL_PRESSURE
    troposphere_term = (
        SEA_LEVEL_TEMPERATURE / _LAPSE_RATE * (1 - (ratio.log() / _PRESSURE_EXPONENT).exp())
    )
    return troposphere_term - _SCALE_HEIGHT * (pressure / _TROPOPAUSE_PRESSURE).clamp(max=1).log()


def compute_ram_temperature_ratio(mach: Tensor) -> Tensor:
    """Return total over static temperature at `mach`, with γ = 1.4 as in an air-data computer."""
    return 1 + 0.2 * mach * mach


def compute_ram_pressure_ratio(temperature_ratio: Tensor) -> Tensor:
    """Return total over static pressure, from total over static temperature."""
    return temperature_ratio * temperature_ratio * temperature_ratio * temperature_ratio.sqrt()


@dataclass(frozen=True)
class FlightCondition:
    """The ambient state and Mach number of a batch of points."""

    temperature: Tensor  # (n,) static, K
    pressure: Tensor  # (n,) static, Pa
    mach: Tensor

    @classmethod
    def from_altitude(cls, altitude: Tensor, isa_offset: Tensor, mach: Tensor) -> FlightCondition:
        return cls(
            compute_standard_temperature(altitude) + isa_offset,
            compute_standard_pressure(altitude),
            mach,
        )

    @property
    def total_temperature(self) -> Tensor:
        return self.temperature * compute_ram_temperature_ratio(self.mach)

    @property
    def total_pressure(self) -> Tensor:
        return self.pressure * compute_ram_pressure_ratio(compute_ram_temperature_ratio(self.mach))

    @property
    def theta(self) -> Tensor:
        """Total temperature over the sea-level standard temperature."""
        return self.total_temperature / SEA_LEVEL_TEMPERATURE

    @property
    def delta(self) -> Tensor:
        """Total pressure over the sea-level standard pressure."""
        return self.total_pressure / SEA_LEVEL_PRESSURE
