"""A multilayer perceptron, and its optimizer."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

LEARNING_RATE = 1e-2
WARMUP_SLOPE = 30  # the learning rate's warm-up takes about 1/30 of the steps


def create_perceptron(layer_sizes: Sequence[int]) -> nn.Module:
    layers = [layer for sizes in pairwise(layer_sizes) for layer in (nn.Linear(*sizes), nn.SiLU())]
    return nn.Sequential(*layers[:-1])


class ScheduledOptimizer:
    """AdamW with gradient clipping, and a learning rate that rises and then falls linearly."""

    def __init__(
        self, net: nn.Module, weight_decay: float, epoch_count: int, batch_size: int
    ) -> None:
        self._parameters = list(net.parameters())
        self._optimizer = torch.optim.AdamW(self._parameters, weight_decay=weight_decay, fused=True)
        self._epoch_count, self._batch_size = epoch_count, batch_size

    def iterate_batches(self, epoch: int, row_count: int) -> Iterator[Tensor]:
        """Yield the shuffled row indices of each step of `epoch`, and set its learning rate."""
        batches = torch.randperm(row_count).tensor_split(max(row_count // self._batch_size, 1))
        for step, rows in enumerate(batches):
            progress = (epoch + (step + 0.5) / len(batches)) / self._epoch_count
            schedule = min(progress * WARMUP_SLOPE, 1 - progress)
            self._optimizer.param_groups[0]["lr"] = LEARNING_RATE * schedule
            yield rows

    def apply_loss(self, loss: Tensor) -> None:
        self._optimizer.zero_grad()
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(self._parameters, 1.0, foreach=True)
        self._optimizer.step()
