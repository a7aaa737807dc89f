"""The life of a type with no history: the time until its EGT margin reaches zero.

Each quantile is a margin over the rate at which it is lost. So the life never increases as the
margin falls. The median is positive while the published margin is, and zero once that is below
−`MARGIN_TOLERANCE_KELVIN`.
Training fits only how the moving averages are weighted, and the errors of the margin and the rate.
"""

import math

import numpy as np
import torch
from scipy import stats
from torch import Tensor, nn

from stream_monitor.pipeline.model import EngineModel
from stream_monitor.pipeline.prognosis.life_summary import RUN_WINDOW, WINDOW_COUNT
from stream_monitor.pipeline.prognosis.margin_life import (
    NO_MARGIN,
    MarginFeature,
    compute_margin_sensitivity,
)
from stream_monitor.pipeline.prognosis.remaining_life import WearModes
from training.prognosis.block_sum import sum_blocks
from training.prognosis.calibration import compute_normal_scores, summarize_quantiles
from training.prognosis.examples import LifeExamples
from training.prognosis.wear_modes import PRIOR_STD_FACTOR

MARGIN_TOLERANCE_KELVIN = 2.0  # about the scatter of the smoothed margin, with a reading a flight
MIN_PUBLISHED_FRACTION = 1 / 3  # the rest may go to fouling before the next wash; a design choice
MIN_RATE_RATIO = 0.3  # of an engine's own rate to the fleet's; a design choice
OFFSET_FACTOR = 0.1  # of the horizon; the loss is on log(life + offset)
# Of the horizon. The interval's loss weights each band of true life equally, so that it also holds
# for the few readings near the end of a life.
BAND_EDGES = (0.2, 0.8, 2.0, 4.0)
MAX_FITTED_ROWS = 8000
STEP_COUNT = 250
LEARNING_RATE = 0.08


class MarginLifeModel(nn.Module):
    """Maps the columns of `MarginFeature` to (n, 4): median, low, high and restricted mean.

    At the normal score z, life = max(margin + its error × z, 0) / rate × exp(the rate's error × z).
    The margin is the averaged one, clamped between a fraction of the published one and that plus
    the tolerance. Each error has one value below the median and one above. A quadratic term allows
    for slowing wear.
    """

    scores: Tensor  # (2, quantiles) the negative part of each normal score, then the positive

    def __init__(self, examples: LifeExamples, horizon: float, units_per_kelvin: float) -> None:
        super().__init__()
        self.typical_margin = float(abs(examples.features[:, MarginFeature.MARGINS]).mean())
        self.typical_life, self.horizon = float(examples.remaining_cycles.mean()), horizon
        self.tolerance = MARGIN_TOLERANCE_KELVIN * units_per_kelvin
        z = torch.tensor(compute_normal_scores(), dtype=torch.float32)
        self.register_buffer("scores", torch.stack([z.clamp(max=0), z.clamp(min=0)]))
        # The parameters are in units of the typical margin and life.
        self.log_fleet_rate = nn.Parameter(torch.tensor(0.0))
        self.log_fleet_slope = nn.Parameter(torch.tensor(0.0))
        self.own_slope_logit = nn.Parameter(torch.tensor(0.0))  # its weight in a long record
        self.log_half_weight_lag = nn.Parameter(torch.tensor(-2.0))
        self.log_curvature = nn.Parameter(torch.tensor(-1.0))  # erosion slows with age
        self.window_logits = nn.Parameter(torch.zeros(RUN_WINDOW))
        self.log_margin_bias = nn.Parameter(torch.tensor(-3.0))  # the fouling that is to come
        # For a margin from many readings, and what one from a single reading adds.
        self.log_margin_error = nn.Parameter(torch.full((2, 2), -3.0))
        self.log_published_error = nn.Parameter(torch.full((2, 2), -3.0))
        # For the fleet's rate, for the engine's own, and what a single reading adds.
        self.log_rate_error = nn.Parameter(torch.full((3, 2), -1.5))

    def forward(self, features: Tensor) -> Tensor:
        return summarize_quantiles(self.compute_quantiles(features, self.scores), self.horizon)

    def compute_quantiles(self, features: Tensor, scores: Tensor) -> Tensor:
        published, weight, lag, margin = features.split([1, *[WINDOW_COUNT] * 3], dim=1)
        lag, margin = lag / self.typical_life, margin / self.typical_margin

        # The slope is between the longest decaying window and the whole run.
        span = (lag[:, RUN_WINDOW] - lag[:, RUN_WINDOW - 1]).clamp(min=1e-6)[:, None]
        slope = (margin[:, RUN_WINDOW] - margin[:, RUN_WINDOW - 1])[:, None] / span
        log_ratio = torch.log((slope / self.log_fleet_slope.exp()).clamp(min=MIN_RATE_RATIO))
        maturity = span**2 / (span**2 + torch.exp(2 * self.log_half_weight_lag))
        log_rate = self.log_fleet_rate + maturity * self.own_slope_logit.sigmoid() * log_ratio

        weight = weight[:, :RUN_WINDOW]
        fractions = torch.softmax(self.window_logits + torch.log(weight), dim=1)
        projected = (margin - lag * log_rate.exp())[:, :RUN_WINDOW]
        averaged = sum_blocks(fractions * projected, RUN_WINDOW) - self.log_margin_bias.exp()
        floor = MIN_PUBLISHED_FRACTION * published / self.typical_margin
        averaged = torch.where(published < NO_MARGIN, torch.maximum(averaged, floor), averaged)
        noise = (1 + sum_blocks(fractions * weight, RUN_WINDOW)).rsqrt()
        rate_error = torch.cat([1 - maturity, maturity, noise], dim=1) @ self.log_rate_error.exp()
        error_terms = torch.cat([torch.ones_like(noise), noise], dim=1)
        bound = (published + self.tolerance) / self.typical_margin
        margins = torch.minimum(
            averaged + error_terms @ self.log_margin_error.exp() @ scores,
            bound + error_terms @ self.log_published_error.exp() @ scores,
        )
        duration = margins.relu() * torch.exp(rate_error @ scores - log_rate)
        return self.typical_life * duration * (1 + self.log_curvature.exp() * duration)


def build_margin_modes(model: EngineModel) -> WearModes:
    """Return one wear mode: the change of margin that a reading's health implies."""
    influence = model.reference.influence[0, :, : model.health_count]
    output, margin_per_noise = compute_margin_sensitivity(model)
    return WearModes(
        prior_factor=(PRIOR_STD_FACTOR * model.health_prior_factor).astype(np.float32),
        projection=margin_per_noise * influence[None, output],
        sensor_weights=np.ones(len(influence), np.float32),
        information_weights=np.full(model.health_count, 1 / (influence**2).sum(), np.float32),
    )


def fit_margin_model(
    examples: LifeExamples, horizon: float, units_per_kelvin: float, rng: np.random.Generator
) -> MarginLifeModel:
    """Minimize the pinball loss of the median and of the interval's bounds."""
    model = MarginLifeModel(examples, horizon, units_per_kelvin)
    band = np.digitize(examples.remaining_cycles / horizon, BAND_EDGES)
    band_size = np.bincount(band)[band]
    rows = rng.choice(len(band), MAX_FITTED_ROWS, p=1 / band_size / np.sum(1 / band_size))
    weight = torch.ones(len(rows), 3)
    weight[:, 0] = torch.from_numpy(band_size[rows] / band_size[rows].mean())  # an unbiased median
    features, offset = torch.from_numpy(examples.features[rows]), OFFSET_FACTOR * horizon
    target = torch.log(torch.from_numpy(examples.remaining_cycles[rows])[:, None] + offset)
    levels = torch.tensor(stats.norm.cdf(compute_normal_scores()[:3]), dtype=torch.float32)
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(STEP_COUNT):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * math.cos(math.pi / 2 * step / STEP_COUNT)
        error = target - torch.log(model.compute_quantiles(features, model.scores[:, :3]) + offset)
        optimizer.zero_grad()
        (weight * torch.maximum(levels * error, (levels - 1) * error)).mean().backward()
        optimizer.step()
    return model.requires_grad_(False)
