"""SOAP: Adam in the eigenbasis of Shampoo's preconditioner (Vyas et al., arXiv:2409.11321).

On these small regressions it converges in thousands of steps; Adam needs many times more.
"""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

_BETA1 = 0.95
_BETA2 = 0.99
_PRECONDITIONER_INTERVAL = 20  # steps between eigendecompositions
_WARMUP_STEPS = 100


class _SoapState:
    def __init__(self, weights: Tensor) -> None:
        self.weights = weights
        self.momentum, self.second_moment = torch.zeros_like(weights), torch.zeros_like(weights)
        self.row_moments, self.column_moments = (torch.zeros(size, size) for size in weights.shape)
        self.left_basis, self.right_basis = (torch.eye(size) for size in weights.shape)

    def apply_gradient(self, gradient: Tensor, step: int, learning_rate: float) -> None:
        self.row_moments.addmm_(gradient, gradient.T, beta=_BETA2)
        self.column_moments.addmm_(gradient.T, gradient, beta=_BETA2)
        if step % _PRECONDITIONER_INTERVAL == 1:
            self.left_basis = _compute_eigenvectors(self.row_moments)
            self.right_basis = _compute_eigenvectors(self.column_moments)
        self.momentum.lerp_(gradient, 1 - _BETA1)
        self.second_moment.lerp_(
            (self.left_basis.T @ gradient @ self.right_basis).square_(), 1 - _BETA2
        )
        rotated_update = (self.left_basis.T @ self.momentum @ self.right_basis).div_(
            self.second_moment.sqrt().add_(1e-12)
        )
        bias_correction = math.sqrt(1 - _BETA2**step) / (1 - _BETA1**step)
        self.weights.addmm_(
            self.left_basis @ rotated_update.clamp_(-3, 3),
            self.right_basis.T,
            alpha=-learning_rate * bias_correction,
        )


def _compute_eigenvectors(moments: Tensor) -> Tensor:
    return torch.linalg.eigh(moments.double()).eigenvectors.float()


def minimize_loss(
    compute_loss: Callable[[], Tensor],
    matrices: list[Tensor],
    step_indices: Iterable[int],
    step_count: int,
    learning_rate: float,
) -> None:
    """Minimize the stochastic `compute_loss` over `matrices` in place, for `step_count` steps.

    The learning rate rises linearly during the warmup and decays quadratically to zero.
    """
    states = [_SoapState(weights) for weights in matrices]
    for step in step_indices:
        # The logarithm keeps the gradient scale constant as the loss decreases.
        gradients = torch.autograd.grad(compute_loss().log(), matrices)
        schedule = min(1, (step + 1) / _WARMUP_STEPS) * (1 - step / step_count) ** 2
        with torch.no_grad():
            for state, gradient in zip(states, gradients, strict=True):
                state.apply_gradient(
                    gradient.nan_to_num_(0, 0, 0), step + 1, learning_rate * schedule
                )
