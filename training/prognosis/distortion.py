"""Give no life where fouling has distorted it, or a fault has lengthened it.

Such a change can lie among the fleet's wear modes, where the distance of `novelty` misses it: a fan
fault can look like the reverse of a fleet's fan wear. A classifier learns to tell the fleet's
examples from those whose life a simulated change has distorted. Its threshold is set on held-out
engines, so it leaves alone the fouling that the fleet itself has.
"""

from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from stream_monitor.arrays import BoolArray, FloatArray, IntArray
from stream_monitor.pipeline.prognosis.life_summary import (
    BASELINE_WINDOW,
    WINDOW_COUNT,
    LifeFeature,
)
from training.prognosis.examples import LabeledHistory
from training.prognosis.foreign_changes import HealthResponse, sample_foreign_changes
from training.prognosis.perceptron import ScheduledOptimizer, create_perceptron
from training.prognosis.scores import MEDIAN
from training.prognosis.wear_modes import estimate_noise_whitening

MIN_ENGINES = 20  # with fewer, the classifier would recognize the engines and not the changes
FOLD_COUNT = 2
# Of the log of the ratio of two medians, each plus `LIFE_OFFSET_FRACTION` of the mean life.
MAX_FOULING_EFFECT, MAX_FAULT_GAIN = 0.2, 0.1
# A fault that shortens the life by more keeps it, and so raises its alert. With 0.7, the classifier
# misses 9% of the fan faults on C-MAPSS instead of 1%.
MIN_FAULT_LOSS = 1.6
LIFE_OFFSET_FRACTION = 0.15
OFFSET_PROBABILITY = 0.25  # of a constant offset, which the life model allows for

DRAW_COUNT = 24  # of a change for each engine
READINGS_PER_ENGINE = 14  # in each draw
MAX_READINGS_PER_DRAW = 10_000
HIDDEN_SIZES = (48, 24)
BATCH_SIZE = 512
EPOCH_COUNT = 12
WEIGHT_DECAY = 0.05
INPUT_SCALE = 0.4  # per σ of one reading

# The threshold is this quantile of each held-out engine's largest logit, plus the margin.
THRESHOLD_QUANTILE = 0.98
THRESHOLD_MARGIN = 2.0


class _TrainingSet(NamedTuple):
    features: FloatArray  # (n, features)
    engine: IntArray  # (n,)
    is_distorted: BoolArray  # (n,)


def add_distortion_guard(
    model: nn.Module,
    history: LabeledHistory,
    mask: BoolArray,
    response: HealthResponse,
    rng: np.random.Generator,
) -> nn.Module:
    """`history` has every mode. Its readings in `mask` set the threshold."""
    if history.engine_count < MIN_ENGINES:
        return model
    return DistortionGuard(model, history, mask, response, rng)


class DistortionGuard(nn.Module):
    """Runs `model`, and replaces its output with NaN where the mean logit exceeds the threshold."""

    count_mean: Tensor
    mean_transform: Tensor  # (windows × modes, inputs)

    def __init__(
        self,
        model: nn.Module,
        history: LabeledHistory,
        mask: BoolArray,
        response: HealthResponse,
        rng: np.random.Generator,
    ) -> None:
        super().__init__()
        self.model, noise_whitening = model, estimate_noise_whitening(history)
        examples = history.build_augmented_examples(mask, rng, overhaul_probability=0)
        features = torch.from_numpy(examples.features)
        self.register_buffer("count_mean", _compute_log_counts(features).mean(dim=0))
        # The differences of adjacent windows, then the baseline and a short window.
        windows = np.eye(WINDOW_COUNT)
        combinations = np.column_stack([np.diff(windows), windows[:, [BASELINE_WINDOW, 1]]])
        transform = INPUT_SCALE * np.kron(combinations, noise_whitening)
        self.register_buffer("mean_transform", torch.from_numpy(transform).float())

        training = _build_training_set(model, history, response, noise_whitening, rng)
        inputs = self._compute_inputs(torch.from_numpy(training.features))
        labels = torch.from_numpy(training.is_distorted).float()
        engine = history.find_engines(examples)
        largest_logits = np.zeros(history.engine_count)
        self.nets = nn.ModuleList()
        for fold in range(FOLD_COUNT):
            mask = training.engine % FOLD_COUNT != fold
            self.nets.append(net := _train_classifier(inputs[mask], labels[mask]))
            mask = engine % FOLD_COUNT == fold
            logits = net(self._compute_inputs(features[mask]))[:, 0]
            np.maximum.at(largest_logits, engine[mask], logits.numpy())
        self.threshold = float(np.quantile(largest_logits, THRESHOLD_QUANTILE)) + THRESHOLD_MARGIN

    def forward(self, features: Tensor) -> Tensor:
        is_distorted = self.compute_logits(features) > self.threshold
        lives: Tensor = self.model(features)
        return lives.masked_fill(is_distorted, torch.nan)

    def compute_logits(self, features: Tensor) -> Tensor:
        inputs = self._compute_inputs(features)
        return torch.stack([net(inputs) for net in self.nets]).mean(dim=0)

    def _compute_inputs(self, features: Tensor) -> Tensor:
        means = features[:, LifeFeature.MEANS.value :] @ self.mean_transform
        return torch.cat([_compute_log_counts(features) - self.count_mean, means], dim=1)


def _compute_log_counts(features: Tensor) -> Tensor:
    return torch.log(features[:, : LifeFeature.LAGS.value] + 5)


def _build_training_set(
    model: nn.Module,
    history: LabeledHistory,
    response: HealthResponse,
    noise_whitening: FloatArray,
    rng: np.random.Generator,
) -> _TrainingSet:
    """Return the fleet's examples, and their changed copies whose life is distorted or is to stay.

    A copy for which `model` already gives NaN counts as distorted.
    """
    modes = history.health @ history.projection.T
    history = replace(history, projection=np.eye(len(noise_whitening), dtype=np.float32))
    reading_count = min(READINGS_PER_ENGINE * history.engine_count, MAX_READINGS_PER_DRAW)
    life_offset = LIFE_OFFSET_FRACTION * history.remaining_cycles.mean() + 1
    offset_factor, parts = response.compute_offset_factor(), []
    for _ in range(DRAW_COUNT):
        z = rng.standard_normal((history.engine_count, offset_factor.shape[1]))
        offsets = z @ offset_factor.T * (rng.random((len(z), 1)) < OFFSET_PROBABILITY)
        health = modes + offsets.astype(np.float32)[history.engine]
        changes = sample_foreign_changes(history, response, noise_whitening, rng)
        mask = history.sample_readings(history.is_reading, reading_count, rng)
        # Equal generators give both histories the same augmentation. It has no overhauls, because
        # an unreported one looks like a wash.
        changed = replace(history, health=health + changes.modes).build_augmented_examples(
            mask, deepcopy(rng), 0
        )
        control = replace(history, health=health).build_augmented_examples(mask, rng, 0)
        changed_life, control_life = (
            model(torch.from_numpy(examples.features))[:, MEDIAN].numpy() + life_offset
            for examples in (changed, control)
        )
        gain, engine = np.log(changed_life / control_life), history.find_engines(control)
        is_distorted = np.where(
            changes.is_fouling[engine], abs(gain) > MAX_FOULING_EFFECT, gain > MAX_FAULT_GAIN
        )
        is_distorted |= np.isnan(changed_life) & np.isfinite(control_life)
        mask = is_distorted | (~changes.is_fouling[engine] & (gain < -MIN_FAULT_LOSS))
        parts.append((control.features, engine, np.zeros(len(engine), np.bool_)))
        parts.append((changed.features[mask], engine[mask], is_distorted[mask]))
    return _TrainingSet(*map(np.concatenate, zip(*parts, strict=True)))


def _train_classifier(inputs: Tensor, labels: Tensor) -> nn.Module:
    net = create_perceptron((inputs.shape[1], *HIDDEN_SIZES, 1))
    optimizer = ScheduledOptimizer(net, WEIGHT_DECAY, EPOCH_COUNT, BATCH_SIZE)
    for epoch in range(EPOCH_COUNT):
        for rows in optimizer.iterate_batches(epoch, len(inputs)):
            logits = net(inputs[rows])[:, 0]
            optimizer.apply_loss(
                nn.functional.binary_cross_entropy_with_logits(logits, labels[rows])
            )
    return net.requires_grad_(False)
