"""Special functions. The compiled ones are several times faster than the C library's."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from stream_monitor.numerics.jit import jit_inline
from stream_monitor.numerics.simd import broadcast

_MAX_SIGMAS, _STEPS_PER_SIGMA = 6, 256
_SURVIVAL_TABLE = np.vectorize(NormalDist().cdf)(
    _MAX_SIGMAS - np.arange(2 * _MAX_SIGMAS * _STEPS_PER_SIGMA + 2) / _STEPS_PER_SIGMA
)


def compute_chi_square_threshold(degrees_of_freedom: int, probability: float) -> float:
    """The value that a χ² variable exceeds with `probability`, by bisection."""

    def compute_survival(value: float) -> float:
        half, is_odd = value / 2, degrees_of_freedom % 2
        powers = (index + is_odd / 2 for index in range(degrees_of_freedom // 2))
        terms = (math.exp(p * math.log(half) - half - math.lgamma(p + 1)) for p in powers)
        return is_odd * math.erfc(math.sqrt(half)) + sum(terms)

    low, high = 0.0, 2 * degrees_of_freedom - 3 * math.log(probability)  # a Chernoff bound
    while low < (middle := (low + high) / 2) < high:
        low, high = (middle, high) if compute_survival(middle) > probability else (low, middle)
    return high


@jit_inline
def compute_normal_survival(z_score: float) -> float:
    """P(Z > `z_score`) for a standard normal Z, within 1e-6, by linear interpolation."""
    clipped = z_score if z_score < _MAX_SIGMAS else _MAX_SIGMAS  # NaN takes the second branch
    position = max(clipped + _MAX_SIGMAS, 0.0) * _STEPS_PER_SIGMA
    index = int(position)
    step = _SURVIVAL_TABLE[index + 1] - _SURVIVAL_TABLE[index]
    return float(_SURVIVAL_TABLE[index] + (position - index) * step)


@jit_inline
def compute_vector_exp(exponent: Any) -> Any:
    """exp(max(`exponent`, −60)) for a SIMD vector with no positive lane, to 1 part in 50,000."""
    reduced = max(exponent, -60) * (1 / 128)
    series = broadcast(0)
    for term in range(7, 0, -1):
        series = reduced * (1 / term) * (1 + series)
    result = 1 + series
    for _ in range(7):  # to the power of 128
        result *= result
    return result
