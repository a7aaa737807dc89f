"""The standardized operating-point features that are the nets' inputs."""

import torch
from torch import Tensor, nn

from training.engine import Engine
from training.hybrid.blocks import Standardizer

SIMILARITY_FEATURE_COUNT = 3  # corrected quantities depend only on these first features
AIR_FEATURE_COUNT = 4  # those plus the inlet pressure; the controls follow
_MAX_Z_SCORE = 8.0  # features are clamped so that outputs are finite for any input


class OperatingFeatures(nn.Module):
    """ln inlet temperature, ln ram compression, ln corrected power, ln inlet pressure, controls."""

    def __init__(self, engine: Engine, inputs: Tensor) -> None:
        super().__init__()
        self.operating_point = engine.operating_point
        self.standardizer = Standardizer(self.compute_raw_features(inputs))

    def compute_raw_features(self, inputs: Tensor) -> Tensor:
        flight, power = self.operating_point.decode_inputs(inputs)
        ratios = [flight.theta, flight.total_pressure / flight.pressure, power, flight.delta]
        log_ratios = torch.stack(ratios, 1).clamp(min=1e-3).log()
        controls = self.operating_point.select_controls(inputs)
        return torch.cat([log_ratios, torch.stack(controls, 1)], 1) if controls else log_ratios

    def add_bleeds(self, health: Tensor, features: Tensor) -> Tensor:
        """Return `health` (n, health) with the bleeds that `features` encode added to its leaks."""
        if not self.operating_point.has_bleeds:
            return health
        raw_features = self.standardizer.invert_transform(features)
        theta, _, power, delta = raw_features[:, :AIR_FEATURE_COUNT].exp().unbind(1)
        controls = raw_features[:, AIR_FEATURE_COUNT:].unbind(1)
        return health + self.operating_point.compute_bleeds(theta, delta, power, controls)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.standardizer(self.compute_raw_features(inputs)).clamp(
            -_MAX_Z_SCORE, _MAX_Z_SCORE
        )
