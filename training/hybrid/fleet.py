"""The state of the fusion: a history's inlier masks and weights, and its estimated health."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from stream_monitor.arrays import BoolArray, FloatArray
from training.engine import Engine
from training.history import History
from training.hybrid.latent import (
    LatentHealth,
    Segments,
    build_normal_equations,
    infer_latent_health,
)
from training.hybrid.model import HybridNet
from training.hybrid.noise import (
    NoiseEstimate,
    estimate_noise,
    estimate_quantization_noise,
    find_inliers,
)
from training.hybrid.simulation import compute_output_scales, to_log_readings

_MAX_LOG_RESIDUAL = 0.4  # limit on |ln(reading / prediction)|
_ROBUST_SCALE = 6.0  # noise standard deviations beyond which a residual is downweighted
_GAUSS_NEWTON_STEPS = 3
_INITIAL_OFFSET_STD = 0.003  # of a sensor's offset, in ln reading


@dataclass(frozen=True)
class FleetEstimate:
    engine: Engine
    history: History  # the rows with usable inputs
    features: Tensor
    log_readings: Tensor  # (n, outputs)
    min_noise: FloatArray  # (outputs,) lower bound on the noise standard deviation
    segments: Segments
    latent: LatentHealth
    inliers: BoolArray  # (n, outputs) false for a missing value or an outlier
    # (n, outputs) 1 / standard deviation of the ln readings; 0 unless an inlier
    weight: Tensor
    noise: NoiseEstimate

    @classmethod
    def from_history(cls, engine: Engine, net: HybridNet, history: History) -> FleetEstimate:
        """Return the initial estimate: zero health, with outliers screened against `net`."""
        spec = engine.spec
        outputs = history.sensors[:, spec.output_columns]
        declared_noise = np.array([spec.sensors[name].noise or 0 for name in spec.outputs])
        min_noise = np.where(
            declared_noise > 0, declared_noise, estimate_quantization_noise(outputs)
        )
        inputs = torch.from_numpy(history.sensors[:, spec.input_columns]).float()
        log_readings = torch.from_numpy(to_log_readings(engine, outputs))
        segments = Segments.from_engine_indices(history.engine)
        zero_health = log_readings.new_zeros(len(segments.engine), len(engine.health_names))
        offsets = log_readings.new_zeros(segments.engine_count, len(spec.outputs))
        return cls(
            engine=engine,
            history=history,
            features=net.physics.features(inputs),
            log_readings=log_readings,
            min_noise=min_noise,
            segments=segments,
            latent=LatentHealth(
                zero_health,
                zero_health,
                zero_health.diag_embed(),
                offsets,
                offsets[0] + _INITIAL_OFFSET_STD**2,
            ),
            inliers=np.zeros(log_readings.shape, bool),
            weight=torch.zeros_like(log_readings),
            noise=NoiseEstimate(min_noise, 0 * min_noise),
        ).screen_outliers(net)

    @property
    def outputs(self) -> FloatArray:
        return self.history.sensors[:, self.engine.spec.output_columns]

    @property
    def row_health(self) -> Tensor:
        return self.latent.health[self.segments.row_segments].float()

    @property
    def component_membership(self) -> Tensor:
        """(health, components) 1 where a health value belongs to a component; 0 for leaks."""
        pairs = [torch.ones(2, 1)] * len(self.engine.components)
        return torch.block_diag(*pairs, torch.zeros(len(self.engine.leaks), 0))

    def compute_residuals(self, net: HybridNet) -> FloatArray:
        """Return readings minus predictions; NaN if missing or beyond _MAX_LOG_RESIDUAL."""
        inputs = self.history.sensors[:, self.engine.spec.input_columns]
        predicted = net.predict(inputs, self.row_health.numpy())
        zero, _ = compute_output_scales(self.engine)
        predicted = (
            zero + (predicted - zero) * self.latent.offsets[self.history.engine].exp().numpy()
        )
        is_plausible = (
            np.abs(self.log_readings.numpy() - to_log_readings(self.engine, predicted))
            < _MAX_LOG_RESIDUAL
        )
        return np.where(is_plausible, self.outputs - predicted, np.nan)

    def screen_outliers(self, net: HybridNet) -> FleetEstimate:
        """Return a copy with the inliers, noise and weights re-estimated against `net`."""
        residuals, outputs = self.compute_residuals(net), self.outputs
        inliers = find_inliers(residuals, self.min_noise)
        inlier_residuals = np.where(inliers, residuals, np.nan)
        noise = estimate_noise(inlier_residuals, outputs, self.history.engine, self.min_noise)
        robust_std = np.hypot(noise.compute_std(outputs), inlier_residuals / _ROBUST_SCALE)
        weight = np.nan_to_num((outputs - compute_output_scales(self.engine)[0]) / robust_std)
        return replace(self, inliers=inliers, weight=torch.from_numpy(weight), noise=noise)

    def update_latent_health(
        self, net: HybridNet, wear_mask: Tensor | None = None, signature_error: float = 0
    ) -> LatentHealth:
        """Return the health after one Gauss-Newton step. By default every component can wear."""
        equations = build_normal_equations(
            net,
            self.features,
            self.log_readings,
            self.weight,
            self.segments,
            self.latent,
            signature_error,
        )
        wear_mask = self.component_membership.any(1) if wear_mask is None else wear_mask
        return infer_latent_health(equations, self.segments, self.component_membership, wear_mask)

    def fit_health(
        self, net: HybridNet, wear_mask: Tensor | None = None, signature_error: float = 0
    ) -> FleetEstimate:
        """Return a copy with the health that best explains the readings through `net`."""
        fleet = self
        for _ in range(_GAUSS_NEWTON_STEPS):
            latent = fleet.update_latent_health(net, wear_mask, signature_error)
            fleet = replace(fleet, latent=latent).screen_outliers(net)
        return fleet
