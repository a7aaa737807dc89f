"""The distribution of remaining life: its quantiles, and its likelihood under right censoring."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class LifeForecast(NamedTuple):
    """log(life + offset) = location + scale × sinh(asinh(z) + skew), for a standard normal z.

    This is the sinh-arcsinh family of Jones and Pewsey (2009). With a small `offset`, errors are
    proportional to the life; with a large one, they are constant.
    """

    location: Tensor  # (n,)
    scale: Tensor  # (n,)
    skew: Tensor  # (n,)
    offset: float  # cycles

    def compute_quantiles(self, z: Tensor) -> Tensor:
        """Return the (n, k) lives at the normal scores `z`, of shape (k,) or (n, k)."""
        exponential = (z + torch.sqrt(1 + z * z)) * torch.exp(self.skew)[..., None]
        standardized = (exponential - 1 / exponential) / 2  # sinh(asinh(z) + skew)
        log_life = self.location[..., None] + self.scale[..., None] * standardized
        return (torch.exp(log_life) - self.offset).clamp(min=0)

    def compute_normal_score(self, remaining_cycles: Tensor) -> Tensor:
        """The inverse of `compute_quantiles`."""
        return torch.sinh(torch.asinh(self._standardize_life(remaining_cycles)) - self.skew)

    def compute_negative_log_likelihood(
        self, remaining_cycles: Tensor, event_observed: Tensor
    ) -> Tensor:
        """Use the density where `event_observed` is true, and the survival function elsewhere."""
        z = self.compute_normal_score(remaining_cycles)
        standardized = self._standardize_life(remaining_cycles)
        jacobian = torch.sqrt((1 + z * z) / (1 + standardized * standardized)) / (
            self.scale * (remaining_cycles + self.offset)
        )
        negative_log_density = (z * z + math.log(2 * math.pi)) / 2 - torch.log(jacobian)
        if event_observed.all():
            return negative_log_density
        return torch.where(event_observed, negative_log_density, -torch.special.log_ndtr(-z))

    def _standardize_life(self, remaining_cycles: Tensor) -> Tensor:
        return (torch.log(remaining_cycles + self.offset) - self.location) / self.scale


def concatenate_forecasts(forecasts: Sequence[LifeForecast]) -> LifeForecast:
    """The `forecasts` must have the same offset."""
    return LifeForecast(
        location=torch.cat([forecast.location for forecast in forecasts]),
        scale=torch.cat([forecast.scale for forecast in forecasts]),
        skew=torch.cat([forecast.skew for forecast in forecasts]),
        offset=forecasts[0].offset,
    )
