"""Newton's method on a batch of independent systems."""

from collections.abc import Callable

import torch
from torch import Tensor

# Maps states (n, unknowns) and their row indices (n,) to residuals (n, unknowns).
ResidualFunction = Callable[[Tensor, Tensor], Tensor]

TOLERANCE = 1e-8
_MAX_ITERATIONS = 40
_MAX_STEP = 0.25
_FINITE_DIFFERENCE_STEP = 1e-6
# The Jacobian is recomputed after a step that multiplies the residual norm by more than this.
_MAX_CONTRACTION_RATIO = 0.5
_MAX_STEP_HALVINGS = 4


def solve_newton(compute_residuals: ResidualFunction, start: Tensor) -> tuple[Tensor, Tensor]:
    """Return the roots (n, unknowns) and a convergence mask (n,), iterating from `start`.

    Steps are limited to _MAX_STEP and halved until the residual norm decreases. The Jacobian is
    computed by finite differences and then maintained with Broyden updates.
    """
    state = start.clone()
    converged = torch.zeros(len(state), dtype=torch.bool)
    rows = torch.arange(len(state))
    residuals = compute_residuals(state, rows)
    inverse_jacobian = state.new_empty(*state.shape, state.shape[1])
    needs_jacobian = torch.ones_like(converged)
    for _ in range(_MAX_ITERATIONS):
        residual_norm = residuals.norm(dim=1)
        converged[rows] = residual_norm < TOLERANCE
        active = residual_norm >= TOLERANCE  # false for NaN too, so such a row is dropped
        if not active.all():
            rows, residuals, inverse_jacobian, needs_jacobian, residual_norm = (
                values[active]
                for values in (rows, residuals, inverse_jacobian, needs_jacobian, residual_norm)
            )
        if not len(rows):
            break
        current_state = state[rows]
        if needs_jacobian.any():
            inverse_jacobian[needs_jacobian] = _compute_inverse_jacobian(
                compute_residuals,
                current_state[needs_jacobian],
                rows[needs_jacobian],
                residuals[needs_jacobian],
            )
        step = -_multiply_batch(inverse_jacobian, residuals)
        step *= (_MAX_STEP / step.abs().amax(1, keepdim=True)).clamp(max=1)
        next_residuals = compute_residuals(current_state + step, rows)
        for _ in range(_MAX_STEP_HALVINGS):
            not_improved = ~(next_residuals.norm(dim=1) < residual_norm)
            if not not_improved.any():
                break
            step[not_improved] /= 2
            next_residuals[not_improved] = compute_residuals(
                current_state[not_improved] + step[not_improved], rows[not_improved]
            )
        needs_jacobian = next_residuals.norm(dim=1) > _MAX_CONTRACTION_RATIO * residual_norm
        _apply_broyden_update(inverse_jacobian, step, next_residuals - residuals)
        state[rows], residuals = current_state + step, next_residuals
    return state, converged


def _multiply_batch(matrices: Tensor, vectors: Tensor) -> Tensor:
    return torch.bmm(matrices, vectors[:, :, None])[:, :, 0]


def _compute_inverse_jacobian(
    compute_residuals: ResidualFunction, state: Tensor, rows: Tensor, residuals: Tensor
) -> Tensor:
    row_count, unknown_count = state.shape
    perturbed_states = state[:, None] + _FINITE_DIFFERENCE_STEP * torch.eye(
        unknown_count, dtype=state.dtype
    )
    perturbed_residuals = compute_residuals(
        perturbed_states.flatten(0, 1), rows.repeat_interleave(unknown_count)
    ).view(row_count, unknown_count, unknown_count)
    return torch.linalg.inv_ex(
        ((perturbed_residuals - residuals[:, None]) / _FINITE_DIFFERENCE_STEP).mT
    ).inverse


def _apply_broyden_update(inverse_jacobian: Tensor, step: Tensor, residual_change: Tensor) -> None:
    """Apply Broyden's rank-one update to `inverse_jacobian` in place."""
    predicted_step = _multiply_batch(inverse_jacobian, residual_change)
    correction = (step - predicted_step) / (step * predicted_step).sum(1, keepdim=True)
    inverse_jacobian.baddbmm_(correction[:, :, None], torch.bmm(step[:, None], inverse_jacobian))
