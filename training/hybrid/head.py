"""The head: a correction from the thermodynamic model's readings to those of a fleet."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.cluster.vq import vq
from scipy.sparse import csr_array
from scipy.spatial.distance import pdist
from torch import Tensor, nn

from stream_monitor.arrays import IntArray
from training.engine.envelope import find_cluster_centers
from training.hybrid.features import AIR_FEATURE_COUNT

_MAX_REGIME_COUNT = 6
# The wear, in percent, at which a signature's slope can change.
_KNOTS = (0.4, 1.0, 2.0, 3.5, 5.5)
_DIRECTION_COUNT = 8  # in a component's plane of efficiency and flow
_MIN_ENGINES_PER_HINGE = 10  # with fewer engines beyond its knot, a hinge would overfit
# Prior standard deviations of the coefficients, in ln reading. A regime's deviation from the common
# coefficient has one of _REGIME_STD_RATIOS times that standard deviation: the first for the wear
# terms, and the likeliest for the others. Regimes fitted to noise would extrapolate badly.
_OFFSET_STD = 0.1
_SLOPE_STD = 0.03  # per standard deviation of a feature
_SIGNATURE_STD = 0.002  # per percent of health
_HINGE_STD = 0.0004
_REGIME_STD_RATIOS = (0.5, 0.1, 0.02, 0.002)


@dataclass(frozen=True)
class HeadTrainingData:
    """The residuals of a fleet's ln readings from the gas-path net, with their regressors."""

    features: Tensor
    health: Tensor
    engine: Tensor  # (n,)
    residuals: Tensor  # (n, outputs)
    weight: Tensor  # (n, outputs) 1 / noise
    offset_variance: Tensor  # (outputs,) of each engine's constant sensor offset


class FleetHead(nn.Module):
    """A softmax mixture of one linear model per flight regime, added to the ln readings.

    The terms are a constant, the features, the wearing health values, and hinge functions of those
    values. The output is linear in `weights`, so the fit has a closed-form solution.
    """

    gating: Tensor
    # (2, features) the history's range. Beyond it the correction is constant, and the cycle alone
    # extrapolates: a slope fitted to a summer's temperatures does not hold in winter.
    feature_range: Tensor
    wear_selector: Tensor  # (health, wearing values) selection matrix
    hinge_directions: Tensor  # (health, hinges)
    knots: Tensor  # (hinges,)
    weights: Tensor  # (regimes, terms, outputs)

    def __init__(
        self, features: Tensor, wear_mask: Tensor, hinge_directions: Tensor, knots: Tensor
    ) -> None:
        """Cluster `features` into regimes. Only the values in `wear_mask` get new signatures."""
        super().__init__()
        self.register_buffer("gating", _fit_gating(features))
        self.register_buffer("feature_range", torch.stack([features.amin(0), features.amax(0)]))
        self.register_buffer("wear_selector", torch.eye(len(wear_mask))[:, wear_mask])
        self.register_buffer("hinge_directions", hinge_directions)
        self.register_buffer("knots", knots)
        self.register_buffer("weights", None)

    def compute_gates(self, features: Tensor) -> Tensor:
        logits = torch.addmm(self.gating[-1], features[:, :AIR_FEATURE_COUNT], self.gating[:-1])
        return logits.softmax(1)

    def compute_terms(self, features: Tensor, health: Tensor) -> Tensor:
        columns = [torch.ones_like(features[:, :1]), features]
        if self.wear_selector.shape[1]:
            columns.append(health @ self.wear_selector)
        if len(self.knots):
            columns.append((health @ self.hinge_directions - self.knots).relu())
        return torch.cat(columns, 1)

    def forward(self, features: Tensor, health: Tensor) -> Tensor:
        regime_count, _, output_count = self.weights.shape
        features = features.maximum(self.feature_range[0]).minimum(self.feature_range[1])
        terms = self.compute_terms(features, health)
        regime_outputs = terms @ self.weights.transpose(0, 1).flatten(1)
        gates = self.compute_gates(features)[:, None]
        return (gates @ regime_outputs.view(-1, regime_count, output_count))[:, 0]

    def fit_weights(self, training_data: HeadTrainingData, fleet_fractions: Tensor) -> None:
        """Set `weights` by ridge regression, with each engine's sensor offsets marginalized.

        `fleet_fractions` (outputs,) is the fleet's fraction of the data on the wear terms. The rest
        is simulated copies of the same rows, whose residuals are zero.
        """
        features, health = training_data.features, training_data.health
        gates = self.compute_gates(features).double()
        terms = self.compute_terms(features, health).double()
        regime_count = gates.shape[1]
        design_matrix = (gates[:, :, None] * terms[:, None]).flatten(1)
        term_counts = torch.tensor(
            [1, features.shape[1], self.wear_selector.shape[1], len(self.knots)]
        )
        prior_stds = design_matrix.new_tensor([_OFFSET_STD, _SLOPE_STD, _SIGNATURE_STD, _HINGE_STD])
        is_feature_term = torch.tensor([True, True, False, False]).repeat_interleave(term_counts)
        priors = [
            _build_prior_precision(
                prior_stds.repeat_interleave(term_counts),
                torch.where(is_feature_term, ratio, _REGIME_STD_RATIOS[0]),
                regime_count,
            )
            for ratio in _REGIME_STD_RATIOS
        ]
        is_wear_term = (~is_feature_term).double().repeat(regime_count)
        solutions = []
        for output_index, fleet_fraction in enumerate(fleet_fractions):
            normal_matrix = _build_head_equations(design_matrix, training_data, output_index)
            simulation_weights = (
                1 + (1 - fleet_fraction) / fleet_fraction * is_wear_term[:, None] * is_wear_term
            )
            solution = _solve_with_best_prior(
                normal_matrix[:-1, :-1] * simulation_weights, normal_matrix[:-1, -1], priors
            )
            solutions.append(solution.view(regime_count, -1))
        self.weights = torch.stack(solutions, 2).float()


def _build_prior_precision(stds: Tensor, regime_ratios: Tensor, regime_count: int) -> Tensor:
    """Each term is a coefficient that all regimes share, plus each regime's deviation from it."""
    shared = torch.kron(stds.new_ones(regime_count, regime_count), stds.square().diag())
    return torch.linalg.inv(shared + (stds * regime_ratios).square().repeat(regime_count).diag())


def _solve_with_best_prior(
    normal_matrix: Tensor, right_side: Tensor, priors: list[Tensor]
) -> Tensor:
    """Return the ridge solution for the prior precision with the highest marginal likelihood."""
    candidates = []
    for prior in priors:
        solution = torch.linalg.solve(normal_matrix + prior, right_side)
        evidence = right_side @ solution + prior.logdet() - (normal_matrix + prior).logdet()
        candidates.append((float(evidence), solution))
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _build_head_equations(
    design_matrix: Tensor, training_data: HeadTrainingData, output_index: int
) -> Tensor:
    """Return the normal equations of one output, with the right-hand side as the last column."""
    weight = training_data.weight[:, output_index]
    rows = (
        torch.cat([design_matrix, training_data.residuals[:, output_index, None].nan_to_num()], 1)
        .mul_(weight[:, None])
        .numpy()
    )
    membership = csr_array((weight.numpy(), (training_data.engine.numpy(), np.arange(len(rows)))))
    totals = membership @ rows
    precision = membership @ weight.numpy() + 1 / float(training_data.offset_variance[output_index])
    return torch.from_numpy(rows.T @ rows - totals.T @ (totals / precision[:, None]))


def _fit_gating(features: Tensor) -> Tensor:
    """Return the softmax weights, bias last: sharp for distinct regimes, smooth for a continuum."""
    points = features[:, :AIR_FEATURE_COUNT].double().numpy()
    centers = find_cluster_centers(points, _MAX_REGIME_COUNT)
    min_center_distance = pdist(centers).min() if len(centers) > 1 else 1.0
    inverse_variance = 1 / ((vq(points, centers)[1] ** 2).mean() + (min_center_distance / 4) ** 2)
    return torch.from_numpy(inverse_variance * np.c_[centers, -(centers**2).sum(1) / 2].T).float()


def select_hinges(
    component_membership: Tensor, health: Tensor, engine: IntArray
) -> tuple[Tensor, Tensor]:
    """Return hinge directions (health, hinges) and knots in each component's health plane.

    A hinge is kept only if at least _MIN_ENGINES_PER_HINGE engines exceed its knot.
    """
    angles = torch.arange(_DIRECTION_COUNT) * 2 * torch.pi / _DIRECTION_COUNT
    unit_vectors = torch.stack([angles.cos(), angles.sin()])
    axes = torch.eye(len(component_membership))
    directions = torch.cat(
        [
            axes[:, :0],
            *(axes[:, membership > 0] @ unit_vectors for membership in component_membership.T),
        ],
        1,
    )
    knots = torch.tensor(_KNOTS).repeat_interleave(directions.shape[1])
    directions = directions.repeat(1, len(_KNOTS))
    exceeds_knot = (health @ directions > knots).numpy()
    is_supported = [
        len(np.unique(engine[rows])) >= _MIN_ENGINES_PER_HINGE for rows in exceeds_knot.T
    ]
    return directions[:, is_supported], knots[is_supported]
