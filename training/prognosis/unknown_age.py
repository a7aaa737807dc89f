"""Models for an engine whose age is unknown, because its readings report no cycle."""

import torch
from torch import Tensor, nn

from stream_monitor.pipeline.prognosis.life_summary import LifeFeature
from training.prognosis.distribution import LifeForecast


def find_unknown_ages(features: Tensor) -> Tensor:
    """Return an (n,) mask of the rows whose age counts from the engine's first reading."""
    return features[:, LifeFeature.AGE_UNKNOWN.value] > 0


class AgeSwitch(nn.Module):
    """Maps features to the forecast of one model if the age is known, and of another if not."""

    def __init__(self, known_age: nn.Module, unknown_age: nn.Module) -> None:
        super().__init__()
        self.known_age, self.unknown_age = known_age, unknown_age

    def forward(self, features: Tensor) -> LifeForecast:
        return select_forecasts(features, self.known_age(features), self.unknown_age(features))


def select_forecasts(
    features: Tensor, known_age: LifeForecast, unknown_age: LifeForecast
) -> LifeForecast:
    """Take each row from the forecast for its kind of age. Both must have the same offset."""
    mask = find_unknown_ages(features)
    return LifeForecast(
        location=torch.where(mask, unknown_age.location, known_age.location),
        scale=torch.where(mask, unknown_age.scale, known_age.scale),
        skew=torch.where(mask, unknown_age.skew, known_age.skew),
        offset=known_age.offset,
    )


class AgeRemoval(nn.Module):
    """Counts every age from the first reading, for a model that was fitted on no known ages."""

    def forward(self, features: Tensor) -> Tensor:
        counts = list(features[:, : LifeFeature.WEIGHTS.value].unbind(dim=1))
        age = counts[LifeFeature.AGE] - counts[LifeFeature.UNOBSERVED_CYCLES]
        counts[LifeFeature.AGE_UNKNOWN] = torch.ones_like(age)
        counts[LifeFeature.AGE] = age
        counts[LifeFeature.UNOBSERVED_CYCLES] = torch.zeros_like(age)
        counts[LifeFeature.RUN_LENGTH] = torch.minimum(counts[LifeFeature.RUN_LENGTH], age)
        return torch.cat([torch.stack(counts, dim=1), features[:, LifeFeature.WEIGHTS.value :]], 1)
