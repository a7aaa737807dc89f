"""Properties of air and of its products of combustion with kerosene, in SI units."""

from functools import cached_property

import torch
from torch import Tensor

GAS_CONSTANT = 287.05  # J/(kg K); burning kerosene changes it by less than 0.01%
MAX_TEMPERATURE = 2150.0  # K; the polynomials are not valid above it

# cp in kJ/(kg K), in rising powers of T / 1000 K: Walsh and Fletcher, Gas Turbine Performance,
# formulae 3.23 and 3.24. _FUEL_COEFFICIENTS are weighted by `fuel_fraction`.
_AIR_COEFFICIENTS = (
    0.992313,
    0.236688,
    -1.852148,
    6.083152,
    -8.893933,
    7.097112,
    -3.234725,
    0.794571,
    -0.081873,
)
_FUEL_COEFFICIENTS = (
    -0.718874,
    8.747481,
    -15.863157,
    17.254096,
    -10.233795,
    3.081778,
    -0.361112,
    -0.003919,
    0,
)
_POWERS = torch.arange(len(_AIR_COEFFICIENTS), dtype=torch.float64)[:, None]
_CP = torch.tensor([_AIR_COEFFICIENTS, _FUEL_COEFFICIENTS], dtype=torch.float64).T * 1000.0 ** (
    1 - _POWERS
)
_ENTHALPY = _CP / (_POWERS + 1)
_ENTROPY = _CP / _POWERS.clamp(min=1)
_NEWTON_STEPS = 2  # from a constant-cp estimate, the relative error is then below 1e-7


def _evaluate_polynomial(coefficients: tuple[Tensor, ...], x: Tensor) -> Tensor:
    value = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        value = torch.addcmul(coefficient, value, x)
    return value


class Gas:
    """A mixture of air and combustion products for each point of a batch. `T` is in K."""

    def __init__(self, fuel_fraction: Tensor) -> None:
        self.fuel_fraction = fuel_fraction  # (n,) or (1,): burnt fuel mass over total mass

    def _mix_coefficients(self, table: Tensor) -> tuple[Tensor, ...]:
        return torch.addcmul(table[:, :1], table[:, 1:], self.fuel_fraction).unbind()

    @cached_property
    def _cp_coefficients(self) -> tuple[Tensor, ...]:
        return self._mix_coefficients(_CP)

    @cached_property
    def _enthalpy_coefficients(self) -> tuple[Tensor, ...]:
        return self._mix_coefficients(_ENTHALPY)

    @cached_property
    def _entropy_coefficients(self) -> tuple[Tensor, ...]:
        return self._mix_coefficients(_ENTROPY)

    def compute_cp(self, T: Tensor) -> Tensor:
        """Return the specific heat capacity at constant pressure, in J/(kg K)."""
        return _evaluate_polynomial(self._cp_coefficients, T)

    def compute_enthalpy(self, T: Tensor) -> Tensor:
        """Return the specific enthalpy relative to 0 K, in J/kg."""
        return T * _evaluate_polynomial(self._enthalpy_coefficients, T)

    def compute_entropy(self, T: Tensor) -> Tensor:
        """Return the integral of cp / T, the temperature-dependent part of the entropy."""
        return torch.addcmul(
            self._entropy_coefficients[0] * T.log(),
            T,
            _evaluate_polynomial(self._entropy_coefficients[1:], T),
        )

    def solve_temperature(self, enthalpy: Tensor, initial_temperature: Tensor) -> Tensor:
        """Return the temperature at which the gas has `enthalpy`, by Newton's method."""
        T = initial_temperature
        for _ in range(_NEWTON_STEPS):
            T = torch.addcdiv(T, enthalpy - self.compute_enthalpy(T), self.compute_cp(T))
        return T

    def solve_isentropic_temperature(self, T: Tensor, pressure_ratio: Tensor) -> Tensor:
        """Return the temperature after an isentropic change from `T` by `pressure_ratio`."""
        entropy_change = GAS_CONSTANT * pressure_ratio.log()
        target_entropy = self.compute_entropy(T) + entropy_change
        T = T * (entropy_change / self.compute_cp(T)).exp()
        for _ in range(_NEWTON_STEPS):
            T = T * ((target_entropy - self.compute_entropy(T)) / self.compute_cp(T)).exp()
        return T


AIR = Gas(torch.zeros(1, dtype=torch.float64))
