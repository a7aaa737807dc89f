"""Novelty detection: give no life for wear that is unlike any in the training fleet.

A Gaussian mixture describes the fleet's moving averages of every observable mode of health. The
score is the squared Mahalanobis distance to the nearest cluster, and its threshold is set on
held-out engines.
"""

import numpy as np
import torch
from scipy import stats
from torch import Tensor, nn

from stream_monitor.arrays import FloatArray, IntArray
from stream_monitor.pipeline.prognosis.life_summary import WINDOW_COUNT, LifeFeature
from training.prognosis.block_sum import sum_blocks
from training.prognosis.mixture import fit_gaussian_mixture
from training.prognosis.selection import FOLD_COUNT

# Indices into EWMA_TIME_CONSTANTS. One detects a large change at once, the other a small one.
TESTED_WINDOWS = (0, 2)
ENGINES_PER_CLUSTER = 5
MAX_CLUSTER_COUNT = 12
# The threshold is this multiple of this quantile of each held-out engine's largest score. On
# C-MAPSS's training engines, the quantile is about 30 and the median 10.
THRESHOLD_FACTOR = 2.0
THRESHOLD_QUANTILE = 0.99


class NoveltyScore(nn.Module):
    """Maps features with every mode to an (n, tested windows) score."""

    rotation: Tensor  # (modes, clusters × modes) to each cluster's axes, in units of noise
    rotated_means: Tensor  # (clusters × modes,)
    variances: Tensor  # (clusters × modes,)

    def __init__(
        self,
        features: FloatArray,
        engine_count: int,
        noise_whitening: FloatArray,
        rng: np.random.Generator,
    ) -> None:
        super().__init__()
        self.mode_count = len(noise_whitening)
        means, weights = zip(*self._select_windows(torch.from_numpy(features)), strict=True)
        cluster_count = int(np.clip(engine_count // ENGINES_PER_CLUSTER, 1, MAX_CLUSTER_COUNT))
        points = torch.cat(means).numpy() @ noise_whitening
        mixture = fit_gaussian_mixture(points, torch.cat(weights)[:, 0].numpy(), cluster_count, rng)
        self.cluster_count = cluster_count
        variances, axes = np.linalg.eigh(mixture.covariances_)
        for name, values in {
            "rotation": noise_whitening @ np.hstack(list(axes)),
            "rotated_means": np.einsum("ki,kij->kj", mixture.means_, axes).ravel(),
            "variances": variances.ravel(),
        }.items():
            self.register_buffer(name, torch.from_numpy(values).float())

    def forward(self, features: Tensor) -> Tensor:
        scores = []
        for mean, weight in self._select_windows(features):
            deviation = mean @ self.rotation - self.rotated_means
            terms = deviation * deviation / (self.variances + 1 / weight)
            scores.append(sum_blocks(terms, self.mode_count, self.cluster_count).amin(dim=1))
        return torch.stack(scores, dim=1)

    def _select_windows(self, features: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Return each tested window's (n, modes) mean and (n, 1) weight."""
        means = features[:, LifeFeature.MEANS.value :].split(self.mode_count, dim=1)
        return [
            (means[window], features[:, LifeFeature.WEIGHTS + window, None])
            for window in TESTED_WINDOWS
        ]


class NoveltyGuard(nn.Module):
    """Runs `model` on the wear modes, and replaces its output with NaN where the wear is novel."""

    model_columns: Tensor
    thresholds: Tensor  # (tested windows,)

    def __init__(
        self,
        model: nn.Module,
        wear_mode_count: int,
        features: FloatArray,
        engine: IntArray,
        noise_whitening: FloatArray,
        rng: np.random.Generator,
    ) -> None:
        """`features` have every mode, with the wear modes first. `engine` is (n,)."""
        super().__init__()
        self.model = model
        columns = np.arange(features.shape[1])
        wear_columns = columns[LifeFeature.MEANS :].reshape(WINDOW_COUNT, -1)[:, :wear_mode_count]
        model_columns = np.append(columns[: LifeFeature.MEANS], wear_columns)
        self.register_buffer("model_columns", torch.from_numpy(model_columns))
        engine = np.unique(engine, return_inverse=True)[1]
        self.score = NoveltyScore(features, int(engine.max()) + 1, noise_whitening, rng)

        scores = _score_out_of_fold(features, engine, noise_whitening, rng)
        self.register_buffer("thresholds", _compute_thresholds(scores, engine))

    def forward(self, features: Tensor) -> Tensor:
        lives: Tensor = self.model(features.index_select(1, self.model_columns))
        excess = self.score(features) - self.thresholds
        return lives.masked_fill(excess.amax(dim=1, keepdim=True) > 0, torch.nan)


def _score_out_of_fold(
    features: FloatArray, engine: IntArray, noise_whitening: FloatArray, rng: np.random.Generator
) -> FloatArray:
    scores, folds = np.zeros((len(features), len(TESTED_WINDOWS))), engine % FOLD_COUNT
    for is_held_out in np.unique(folds)[:, None] == folds:
        if not is_held_out.all():
            score = NoveltyScore(features[~is_held_out], engine.max() + 1, noise_whitening, rng)
            scores[is_held_out] = score(torch.from_numpy(features[is_held_out])).numpy()
    return scores


def _compute_thresholds(scores: FloatArray, engine: IntArray) -> Tensor:
    engines, engine = np.unique(engine, return_inverse=True)
    if len(engines) < 2:  # the scatter between engines is unknown
        return torch.full((len(TESTED_WINDOWS),), torch.inf)
    largest_scores = np.zeros((len(engines), len(TESTED_WINDOWS)))
    np.maximum.at(largest_scores, engine, scores)
    quantiles = np.quantile(largest_scores, THRESHOLD_QUANTILE, axis=0)
    # Student's t allows for a small fleet, which has no engine near that quantile.
    ratio = stats.t.ppf(THRESHOLD_QUANTILE, len(engines) - 1) / stats.norm.ppf(THRESHOLD_QUANTILE)
    return torch.from_numpy(THRESHOLD_FACTOR * ratio**2 * quantiles).float()
