"""The remaining-life multilayer perceptron, for fleets with many removals."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from stream_monitor.pipeline.prognosis.life_summary import (
    BASELINE_WINDOW,
    WINDOW_COUNT,
    LifeFeature,
)
from training.prognosis.distribution import LifeForecast
from training.prognosis.examples import LifeExamples
from training.prognosis.perceptron import ScheduledOptimizer, create_perceptron

HIDDEN_SIZES = (64, 48, 32)
BATCH_SIZE = 1024
WEIGHT_CUTOFF_HORIZONS = 1.3  # a longer predicted life gets less weight, unless it is typical
MAX_LOCATION_OFFSET = 2.5  # the log of the largest ratio of a median to the typical life
MAX_STANDARDIZED_INPUT = 12.0  # σ; clamps features that are outside the training distribution

# The features before the window means are the mean power, counts, weights and lags.
_COUNT_FEATURES = LifeFeature.MEANS.value


class LifeNetScaler(nn.Module):
    """Standardizes the nets' inputs, and converts their outputs to a forecast."""

    input_mean: Tensor
    decorrelation: Tensor

    def __init__(self, examples: LifeExamples, offset: float) -> None:
        super().__init__()
        inputs = _apply_log_transform(torch.from_numpy(examples.features))
        self.register_buffer("input_mean", inputs.mean(dim=0))
        self.register_buffer("decorrelation", _compute_decorrelation(inputs))
        self.offset = offset
        self.mean_log_life = float(np.log(examples.remaining_cycles + self.offset).mean())

    def standardize_features(self, features: Tensor) -> Tensor:
        inputs = (_apply_log_transform(features) - self.input_mean) @ self.decorrelation
        return inputs.clamp(-MAX_STANDARDIZED_INPUT, MAX_STANDARDIZED_INPUT)

    def build_forecast(self, outputs: Tensor) -> LifeForecast:
        location, scale, skew = outputs.unbind(dim=-1)
        return LifeForecast(
            location=self.mean_log_life + location.clamp(max=MAX_LOCATION_OFFSET),
            scale=0.01 + 0.5 * torch.sigmoid(scale - 1),
            skew=0.7 * torch.tanh(skew),
            offset=self.offset,
        )


class LifeNetEnsemble(nn.Module):
    """Maps features to a forecast, with the mean of the nets' outputs."""

    def __init__(self, scaler: LifeNetScaler, nets: Sequence[nn.Module]) -> None:
        super().__init__()
        self.scaler, self.nets = scaler, nn.ModuleList(nets)

    def forward(self, features: Tensor) -> LifeForecast:
        inputs = self.scaler.standardize_features(features)
        outputs = torch.stack([net(inputs) for net in self.nets])
        return self.scaler.build_forecast(outputs.mean(dim=0))


def _apply_log_transform(features: Tensor) -> Tensor:
    counts, means = features[:, :_COUNT_FEATURES], features[:, _COUNT_FEATURES:]
    return torch.cat([torch.log(counts + 5), means], dim=1)


def _compute_decorrelation(inputs: Tensor) -> Tensor:
    """Return the matrix that differences adjacent windows, then scales to unit variance.

    The window means are highly correlated, and the wear rate is in their small differences.
    """
    mode_count = (inputs.shape[1] - _COUNT_FEATURES) // WINDOW_COUNT
    differences = torch.eye(WINDOW_COUNT) - torch.diag(torch.ones(BASELINE_WINDOW), -1)
    transform = torch.block_diag(
        torch.eye(_COUNT_FEATURES), torch.kron(differences, torch.eye(mode_count))
    )
    std = (inputs @ transform).std(dim=0)
    return transform * torch.where(std > 1e-4, 1 / std, 0)


def train_net(
    sample_epoch: Callable[[], LifeExamples],
    scaler: LifeNetScaler,
    epoch_count: int,
    weight_decay: float,
    horizon: float,
) -> nn.Module:
    """Minimize the weighted negative log-likelihood, with new examples in every epoch."""
    net = create_perceptron((len(scaler.input_mean), *HIDDEN_SIZES, 3))
    optimizer = ScheduledOptimizer(net, weight_decay, epoch_count, BATCH_SIZE)
    cutoff_cycles = max(WEIGHT_CUTOFF_HORIZONS * horizon, math.exp(scaler.mean_log_life))
    for epoch in range(epoch_count):
        examples = sample_epoch()
        inputs = scaler.standardize_features(torch.from_numpy(examples.features))
        remaining_cycles = torch.from_numpy(examples.remaining_cycles)
        event_observed = torch.from_numpy(examples.event_observed)
        for rows in optimizer.iterate_batches(epoch, len(inputs)):
            forecast = scaler.build_forecast(net(inputs[rows]))
            losses = forecast.compute_negative_log_likelihood(
                remaining_cycles[rows], event_observed[rows]
            )
            optimizer.apply_loss((losses * compute_sample_weights(forecast, cutoff_cycles)).mean())
    return net.requires_grad_(False)


@torch.no_grad()
def compute_sample_weights(forecast: LifeForecast, cutoff_cycles: float) -> Tensor:
    """Weight each example by its forecast's width, and less if its median exceeds the cutoff.

    The unweighted likelihood is dominated by the last cycles, where the forecast is narrowest.
    The weights depend on the features and not on the label, so the optimal forecast is unchanged.
    """
    median = torch.exp(forecast.location)
    width = median.clamp(max=cutoff_cycles / WEIGHT_CUTOFF_HORIZONS) * forecast.scale
    weights = width * (cutoff_cycles / median).clamp(max=1) ** 3
    return weights / weights.mean()
