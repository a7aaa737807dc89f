"""Convert a forecast to the four published values, with an interval calibrated on held-out data."""

import numpy as np
import torch
from scipy import stats
from torch import Tensor, nn

from stream_monitor.arrays import BoolArray, FloatArray
from training.prognosis.distribution import LifeForecast
from training.prognosis.examples import LifeExamples
from training.prognosis.unknown_age import find_unknown_ages

TARGET_COVERAGE = 0.9
QUADRATURE_NODE_COUNT = 16  # quantiles that are averaged for the restricted mean
REMOVALS_PER_BIN = 20
MAX_BIN_COUNT = 10


class CalibratedLifeModel(nn.Module):
    """Maps features to (n, 4): median, low, high and restricted mean.

    Known and unknown ages are calibrated separately, if each has two removals.
    """

    normal_scores: Tensor  # of the median, the interval's bounds, and the quadrature nodes

    def __init__(
        self,
        model: nn.Module,
        held_out_forecast: LifeForecast,
        examples: LifeExamples,
        horizon: float,
        rng: np.random.Generator,
    ) -> None:
        """`model` maps features to a `LifeForecast`."""
        super().__init__()
        self.model, self.horizon = model, horizon
        remaining_cycles = torch.from_numpy(examples.remaining_cycles)
        z = held_out_forecast.compute_normal_score(remaining_cycles).numpy()
        # A censored example's score is a lower bound, so impute it from the tail above that.
        censored = ~examples.event_observed
        z[censored] = stats.truncnorm.rvs(z[censored].astype(float), np.inf, random_state=rng)

        def fit_factor(mask: BoolArray) -> ScoreFactor:
            mask = mask | (examples.select_rows(mask).removal_count < 2)
            location = held_out_forecast.location[torch.from_numpy(mask)]
            return ScoreFactor(location, z[mask], examples.select_rows(mask))

        self.known_age = fit_factor(~examples.is_age_unknown)
        self.unknown_age = fit_factor(examples.is_age_unknown)
        self.register_buffer("normal_scores", torch.from_numpy(compute_normal_scores()).float())

    def forward(self, features: Tensor) -> Tensor:
        return self.summarize_forecast(self.model(features), find_unknown_ages(features))

    def summarize_forecast(self, forecast: LifeForecast, is_age_unknown: Tensor) -> Tensor:
        factor = torch.where(
            is_age_unknown[:, None],
            self.unknown_age(forecast.location),
            self.known_age(forecast.location),
        )
        quantiles = forecast.compute_quantiles(factor * self.normal_scores)
        return summarize_quantiles(quantiles, self.horizon)


class ScoreFactor(nn.Module):
    """Maps a forecast's (n,) location to the (n, 1) factor of its normal scores.

    The factor is piecewise linear, and gives each bin of held-out forecasts `TARGET_COVERAGE`.
    """

    knots: Tensor  # (bins,) median location
    factors: Tensor  # (bins,)

    def __init__(self, location: Tensor, z: FloatArray, examples: LifeExamples) -> None:
        """`z` is the normal score of each example's life."""
        super().__init__()
        bin_count = int(np.clip(examples.removal_count // REMOVALS_PER_BIN, 2, MAX_BIN_COUNT))
        bins = np.array_split(np.argsort(location.numpy()), bin_count)
        weight = 1 / np.bincount(examples.run)[examples.run]  # every run has a total weight of 1
        factors = np.array(
            [
                np.quantile(
                    abs(z[rows]), TARGET_COVERAGE, weights=weight[rows], method="inverted_cdf"
                )
                for rows in bins
            ]
        )
        # Student's t allows for the quantile being estimated from `removal_count` runs.
        upper = (1 + TARGET_COVERAGE) / 2
        factors *= stats.t.ppf(upper, examples.removal_count - 1) / stats.norm.ppf(upper) ** 2
        self.register_buffer("knots", torch.stack([location[rows].median() for rows in bins]))
        self.register_buffer("factors", torch.tensor(factors, dtype=torch.float32))

    def forward(self, location: Tensor) -> Tensor:
        widths = (self.knots[1:] - self.knots[:-1]).clamp(min=1e-6)
        fractions = ((location[:, None] - self.knots[:-1]) / widths).clamp(0, 1)
        return self.factors[0] + fractions @ (self.factors[1:] - self.factors[:-1])[:, None]


def compute_normal_scores() -> FloatArray:
    """Return the scores of the median, of the interval's bounds, and of the quadrature nodes."""
    upper = (1 + TARGET_COVERAGE) / 2
    nodes = (np.arange(QUADRATURE_NODE_COUNT) + 0.5) / QUADRATURE_NODE_COUNT
    return stats.norm.ppf([0.5, 1 - upper, upper, *nodes])


def summarize_quantiles(quantiles: Tensor, horizon: float) -> Tensor:
    """Map the lives at `compute_normal_scores` to (n, 4): median, low, high and restricted mean."""
    node_weights = torch.full((QUADRATURE_NODE_COUNT, 1), 1 / QUADRATURE_NODE_COUNT)
    restricted_mean = quantiles[:, 3:].clamp(max=horizon) @ node_weights
    return torch.cat([quantiles[:, :3], restricted_mean], dim=1)
