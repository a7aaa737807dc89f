"""A small net distilled from the hybrid net's Jacobian, so that the daemon needs no autograd."""

import numpy as np
import torch
from rich.progress import Progress
from torch import Tensor, nn

from stream_monitor.arrays import FloatArray
from training.engine import Engine
from training.engine.operating import AXES
from training.hybrid.blocks import ResidualBlock, Standardizer
from training.hybrid.model import HybridNet
from training.hybrid.soap import minimize_loss

_HIDDEN_WIDTHS = (24, 24)
_BATCH_SIZE = 256
_LEARNING_RATE = 5e-3
_MAX_POINT_COUNT = 8000
_MIN_HALF_WIDTH = 0.05  # axis scales; see `Envelope.widen_ranges`
_MIN_POWER_RANGE = 0.1


def compute_jacobian(net: HybridNet, inputs: FloatArray) -> Tensor:
    """Return the readings' Jacobian (n, outputs, health + inputs) at zero health."""
    input_tensor = torch.tensor(inputs, dtype=torch.float32, requires_grad=True)
    health = torch.zeros(len(input_tensor), net.physics.health_count, requires_grad=True)
    totals = net(input_tensor, health).sum(0)
    rows = [
        torch.autograd.grad(total, [health, input_tensor], retain_graph=True) for total in totals
    ]
    return torch.stack([torch.cat(row, 1) for row in rows], 1)


class InfluenceNet(nn.Module):
    """Maps inputs to the Jacobian, the normalized power setting and the envelope distance."""

    centers: Tensor
    max_offsets: Tensor

    def __init__(self, engine: Engine, net: HybridNet, inputs: Tensor, target: Tensor) -> None:
        super().__init__()
        self.features, self.operating_point = net.physics.features, engine.operating_point
        self.shape = target.shape[1:]
        self.standardizer = Standardizer(target.flatten(1), min_std=1e-20)
        self.block = ResidualBlock(
            self.features(inputs), self.standardizer(target.flatten(1)), _HIDDEN_WIDTHS
        )
        envelope = engine.envelope
        self.register_buffer("centers", torch.tensor(envelope.widen_ranges().centers.T).float())
        self.register_buffer(
            "max_offsets", torch.tensor(envelope.widen_ranges().half_widths.T).float()
        )
        power, half_width = (
            values[:, AXES.index("power")] for values in (envelope.centers, envelope.half_widths)
        )
        low, high = float((power - half_width).min()), float((power + half_width).max())
        self.power_center = (low + high) / 2
        self.power_half_range = max(high - low, _MIN_POWER_RANGE) / 2

    def predict_jacobian(self, features: Tensor) -> Tensor:
        return self.standardizer.invert_transform(self.block(features)).view(-1, *self.shape)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        conditions = self.operating_point.compute_conditions(inputs)
        distance = (
            ((conditions[:, :, None] - self.centers).abs() / self.max_offsets).amax(1).amin(1)
        )
        power = (conditions[:, AXES.index("power")] - self.power_center) / self.power_half_range
        return self.predict_jacobian(self.features(inputs)), power, distance.nan_to_num(1e6, 1e6)


def distill_influence_net(
    engine: Engine,
    net: HybridNet,
    noise_std: FloatArray,
    step_count: int,
    rng: np.random.Generator,
    progress: Progress,
) -> tuple[InfluenceNet, float]:
    """Return the trained net and its validation error.

    The error is the RMS relative error of the health signatures, with outputs scaled by
    `noise_std`.
    """
    point_count = min(_MAX_POINT_COUNT, 8 * step_count + 500)
    inputs = engine.compute_inputs(
        engine.envelope.widen_ranges(_MIN_HALF_WIDTH).sample_conditions(point_count, rng)
    )
    target = compute_jacobian(net, inputs)
    input_tensor = torch.from_numpy(inputs).float()
    student = InfluenceNet(engine, net, input_tensor, target)
    features = student.features(input_tensor)
    noise_column = torch.from_numpy(noise_std).float()[:, None]
    weight = 1 / (
        noise_column * (target / noise_column).square().sum(1).mean(0).sqrt().clamp(min=1e-12)
    )
    validation_count = point_count // 10

    def compute_squared_errors(rows: Tensor) -> Tensor:
        return ((student.predict_jacobian(features[rows]) - target[rows]) * weight).square().sum(1)

    def compute_loss() -> Tensor:
        rows = torch.randint(validation_count, point_count, (_BATCH_SIZE,))
        return compute_squared_errors(rows).mean()

    step_indices = progress.track(range(step_count), description="Distilling its derivatives")
    minimize_loss(
        compute_loss, list(student.block.parameters()), step_indices, step_count, _LEARNING_RATE
    )
    with torch.no_grad():
        squared_errors = compute_squared_errors(torch.arange(validation_count))
        return student, float(squared_errors[:, : net.physics.health_count].mean().sqrt())
