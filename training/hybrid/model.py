"""The complete hybrid net, from input readings and health to output readings."""

import torch
from torch import Tensor, nn

from stream_monitor.arrays import FloatArray
from training.engine import Engine
from training.hybrid.head import FleetHead
from training.hybrid.network import GasPathNet
from training.hybrid.simulation import compute_output_scales

_CHUNK_SIZE = 4096
_MAX_LOG_READING = 10.0
_FINITE_DIFFERENCE_STEP = 0.1  # percent of health


class HybridNet(nn.Module):
    zero: Tensor
    scale: Tensor

    def __init__(self, engine: Engine, physics: GasPathNet) -> None:
        super().__init__()
        self.physics = physics
        self.head: FleetHead | None = None
        for name, values in zip(("zero", "scale"), compute_output_scales(engine), strict=True):
            self.register_buffer(name, torch.from_numpy(values).float())

    def forward(self, inputs: Tensor, health: Tensor) -> Tensor:
        log_readings = self.compute_log_readings(self.physics.features(inputs), health)
        return self.zero + self.scale * log_readings.clamp(max=_MAX_LOG_READING).exp()

    def compute_log_readings(self, features: Tensor, health: Tensor) -> Tensor:
        log_readings = self.physics(features, health).sensors
        return log_readings if self.head is None else log_readings + self.head(features, health)

    @torch.no_grad()
    def linearize(self, features: Tensor, health: Tensor) -> tuple[Tensor, Tensor]:
        """Return the ln readings (n, outputs) and their Jacobian (n, outputs, health)."""
        log_readings = self.compute_log_readings(features, health)
        health_steps = _FINITE_DIFFERENCE_STEP * torch.eye(health.shape[1])
        perturbed = torch.stack(
            [self.compute_log_readings(features, health + step) for step in health_steps], 2
        )
        return log_readings, (perturbed - log_readings[:, :, None]) / _FINITE_DIFFERENCE_STEP

    @torch.no_grad()
    def predict(self, inputs: FloatArray, health: FloatArray | None = None) -> FloatArray:
        """Return the output readings (n, outputs) in sensor units. `health` defaults to zero."""
        input_tensor = torch.tensor(inputs, dtype=torch.float32)
        health_tensor = torch.tensor(0 if health is None else health, dtype=torch.float32)
        health_tensor = health_tensor.expand(len(input_tensor), self.physics.health_count)
        chunks = zip(input_tensor.split(_CHUNK_SIZE), health_tensor.split(_CHUNK_SIZE), strict=True)
        return torch.cat([self(*chunk) for chunk in chunks]).double().numpy()
