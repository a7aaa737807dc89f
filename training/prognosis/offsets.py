"""Remove a constant offset that an engine has from its first readings, if its fleet has none such.

A fleet can be more uniform than production engines: in C-MAPSS only the fan and the HPC differ. A
life model would take any other scatter, or fouling that was there from the start, for wear. So an
engine's initial baseline is either like the fleet's, or that plus production scatter and fouling.
The posterior mean of that offset is subtracted from every moving average.
"""

import numpy as np
import torch
from scipy.linalg import eigh
from sklearn.mixture import GaussianMixture
from torch import Tensor, nn

from stream_monitor.arrays import FloatArray
from stream_monitor.pipeline.prognosis.life_summary import (
    BASELINE_WINDOW,
    WINDOW_COUNT,
    LifeFeature,
)
from training.prognosis.block_sum import sum_blocks
from training.prognosis.mixture import fit_gaussian_mixture
from training.prognosis.unknown_age import find_unknown_ages

# The log of the prior odds of an offset. It is low enough that C-MAPSS's training engines are
# rarely taken for having one.
LOG_PRIOR_ODDS = -10.0
MAX_UNOBSERVED_FRACTION = 0.05  # of the mean age, for an engine to count as observed from new
ENGINES_PER_CLUSTER = 50
MAX_CLUSTER_COUNT = 6


class OffsetEstimator(nn.Module):
    """Maps (n, modes) baselines and their (n, 1) weights to offsets, in units of noise.

    The fleet's baselines are a Gaussian mixture. Each cluster is rotated so that it has a unit
    covariance and the offset a diagonal one. The last three buffers are (clusters × modes,).
    """

    rotation: Tensor  # (modes, clusters × modes)
    inverse_rotation: Tensor  # (clusters × modes, modes)
    log_priors: Tensor  # (clusters,) with the rotation's Jacobian
    rotated_means: Tensor
    offset_variance: Tensor
    noise_variance: Tensor  # of one reading

    def __init__(self, mixture: GaussianMixture, offset_covariance: FloatArray) -> None:
        super().__init__()
        variances, rotations = map(
            np.array, zip(*(eigh(offset_covariance, c) for c in mixture.covariances_), strict=True)
        )
        self.cluster_count, self.mode_count = variances.shape
        for name, values in {
            "rotation": np.hstack(list(rotations)),
            "inverse_rotation": np.linalg.inv(rotations).reshape(-1, self.mode_count),
            "log_priors": np.log(mixture.weights_) + np.linalg.slogdet(rotations)[1],
            "rotated_means": np.einsum("ki,kij->kj", mixture.means_, rotations).ravel(),
            "offset_variance": variances.clip(min=0).ravel(),
            "noise_variance": (rotations**2).sum(axis=1).ravel(),
        }.items():
            self.register_buffer(name, torch.from_numpy(values).float())

    def forward(self, baseline: Tensor, weight: Tensor) -> Tensor:
        deviation = baseline @ self.rotation - self.rotated_means
        fleet_variance = 1 + self.noise_variance / weight
        total_variance = fleet_variance + self.offset_variance
        with_offset = LOG_PRIOR_ODDS + self._compute_log_joint(deviation, total_variance)
        without_offset = self._compute_log_joint(deviation, fleet_variance)
        posterior = torch.cat([with_offset, without_offset], dim=1).softmax(dim=1)
        offsets = deviation * self.offset_variance / total_variance
        offsets = (
            offsets.reshape(-1, self.cluster_count, self.mode_count)
            * posterior[:, : self.cluster_count, None]
        )
        return offsets.flatten(1) @ self.inverse_rotation

    def _compute_log_joint(self, deviation: Tensor, variance: Tensor) -> Tensor:
        terms = deviation * deviation / variance + torch.log(variance)
        return self.log_priors - sum_blocks(terms, self.mode_count, self.cluster_count) / 2


class OffsetRemoval(nn.Module):
    """Maps features with every mode to the same, without the offset."""

    whitening: Tensor  # (modes, modes) of one reading's noise
    inverse_whitening: Tensor

    def __init__(
        self,
        features: FloatArray,
        engine_count: int,
        offset_covariance: FloatArray,
        noise_whitening: FloatArray,
        rng: np.random.Generator,
    ) -> None:
        super().__init__()
        self.register_buffer("whitening", torch.from_numpy(noise_whitening).float())
        self.register_buffer("inverse_whitening", torch.linalg.inv(self.whitening).contiguous())
        self.mode_count = len(noise_whitening)
        self.max_unobserved_cycles = MAX_UNOBSERVED_FRACTION * float(
            features[:, LifeFeature.AGE].mean()
        )
        cluster_count = int(np.clip(engine_count // ENGINES_PER_CLUSTER, 1, MAX_CLUSTER_COUNT))

        def fit_estimator(rows: FloatArray, window: int) -> OffsetEstimator:
            means = rows[:, LifeFeature.MEANS :].reshape(-1, WINDOW_COUNT, self.mode_count)
            weight = rows[:, LifeFeature.WEIGHTS + window]
            mixture = fit_gaussian_mixture(
                means[:, window] @ noise_whitening, weight, cluster_count, rng
            )
            return OffsetEstimator(mixture, noise_whitening.T @ offset_covariance @ noise_whitening)

        # An engine that is first seen in mid-life can begin with any of the fleet's wear.
        self.late = fit_estimator(features, 1)
        is_new = self._find_new_engines(torch.from_numpy(features)).numpy()
        self.new = fit_estimator(features[is_new], BASELINE_WINDOW) if is_new.any() else self.late

    def _find_new_engines(self, features: Tensor) -> Tensor:
        unobserved_cycles = features[:, LifeFeature.UNOBSERVED_CYCLES.value]
        return (unobserved_cycles <= self.max_unobserved_cycles) & ~find_unknown_ages(features)

    def forward(self, features: Tensor) -> Tensor:
        counts, means = (
            features[:, : LifeFeature.MEANS.value],
            features[:, LifeFeature.MEANS.value :],
        )
        baseline = means[:, BASELINE_WINDOW * self.mode_count :] @ self.whitening
        weight = counts[:, LifeFeature.WEIGHTS + BASELINE_WINDOW, None]
        is_new = self._find_new_engines(features)[:, None]
        offset = torch.where(is_new, self.new(baseline, weight), self.late(baseline, weight))
        return torch.cat(
            [counts, means - (offset @ self.inverse_whitening).repeat(1, WINDOW_COUNT)], dim=1
        )
