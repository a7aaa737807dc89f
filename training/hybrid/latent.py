"""Infer the latent health of a history's unlabeled readings.

A reading's deviation from the nominal engine is the sum of its engine's health level, its sensor
offsets, and wear about that level. The level and offsets are constant for an engine, and wear is
constant within a segment of _SEGMENT_LENGTH readings.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from stream_monitor.arrays import IntArray
from training.hybrid.model import HybridNet

_SEGMENT_LENGTH = 3  # readings
_CHUNK_SIZE = 4096
_ARD_ITERATIONS = 8
_ISOTROPIC_VARIANCE = 0.3  # added to the diagonal of the normalized wear covariance
_LEVEL_STD = 1.0  # percent, of a wearing component's mean health between engines
_WEAR_VARIANCE_BOUNDS = (1e-5, 25.0)  # percent squared
_OFFSET_VARIANCE_BOUNDS = (1e-14, 1e-4)  # of ln reading


@dataclass(frozen=True)
class Segments:
    """A partition of each engine's rows into runs of _SEGMENT_LENGTH consecutive readings."""

    row_segments: Tensor  # (n,)
    engine: Tensor  # (segments,)

    @classmethod
    def from_engine_indices(cls, engine: IntArray) -> Segments:
        position = np.arange(len(engine)) - np.searchsorted(engine, engine)
        is_first = position % _SEGMENT_LENGTH == 0
        return cls(torch.from_numpy(is_first.cumsum() - 1), torch.from_numpy(engine[is_first]))

    @property
    def engine_count(self) -> int:
        return int(self.engine[-1]) + 1

    @property
    def is_first(self) -> Tensor:
        """(segments,) true for each engine's first segment."""
        return self.engine.diff(prepend=self.engine[:1] - 1) > 0

    def sum_by_engine(self, values: Tensor) -> Tensor:
        totals = values.new_zeros(self.engine_count, *values.shape[1:])
        return totals.index_add_(0, self.engine, values)

    def sum_products_by_engine(self, left: Tensor, right: Tensor) -> Tensor:
        """Return the sum of leftᵀ × right over each engine's segments."""
        counts = self.engine.bincount().tolist()
        pairs = zip(left.split(counts), right.split(counts), strict=True)
        return torch.stack(
            [
                left_block.flatten(0, 1).T @ right_block.flatten(0, 1)
                for left_block, right_block in pairs
            ]
        )


@dataclass(frozen=True)
class NormalEquations:
    """Normal equations whose columns are health, sensor offsets and the right-hand side."""

    wear: Tensor  # (segments, health, columns)
    offsets: Tensor  # (engines, outputs, columns)


@dataclass(frozen=True)
class LatentHealth:
    health: Tensor  # (segments, health)
    wear: Tensor  # (segments, health) the time-varying part of `health`
    covariance: Tensor  # (segments, health, health) of the wear
    offsets: Tensor  # (engines, outputs) in ln reading
    offset_variance: Tensor  # (outputs,)


def build_normal_equations(
    net: HybridNet,
    features: Tensor,
    log_readings: Tensor,
    weight: Tensor,
    segments: Segments,
    latent: LatentHealth,
    signature_error: float,
) -> NormalEquations:
    """Linearize `net` at `latent.health`. `signature_error` is a signature's relative error."""
    (segment_count, health_count), output_count = latent.health.shape, log_readings.shape[1]
    wear = log_readings.new_zeros(segment_count, health_count, health_count + output_count + 1)
    precision, information_vector = log_readings.new_zeros(2, segment_count, output_count)
    for rows in torch.arange(len(features)).split(_CHUNK_SIZE):
        segment_indices = segments.row_segments[rows]
        health = latent.health[segment_indices]
        predicted, jacobian = (
            values.double() for values in net.linearize(features[rows], health.float())
        )
        squared_shift = (jacobian @ latent.wear[segment_indices, :, None])[:, :, 0].square()
        # A segment's readings share one signature error, so it does not average out.
        signature_variance = (
            _SEGMENT_LENGTH
            * signature_error**2
            * (squared_shift + squared_shift.mean(1, keepdim=True))
        )
        row_precision = 1 / (weight[rows] ** -2 + signature_variance)
        target = (
            log_readings[rows] - predicted + (jacobian @ health[:, :, None])[:, :, 0]
        ).nan_to_num()
        weighted_jacobian = jacobian.mT * row_precision[:, None]
        right_hand_side = weighted_jacobian @ target[:, :, None]
        blocks = [weighted_jacobian @ jacobian, weighted_jacobian, right_hand_side]
        wear.index_add_(0, segment_indices, torch.cat(blocks, 2))
        precision.index_add_(0, segment_indices, row_precision)
        information_vector.index_add_(0, segment_indices, row_precision * target)
    cross, precision, information_vector = map(
        segments.sum_by_engine, (wear[:, :, health_count:-1].mT, precision, information_vector)
    )
    return NormalEquations(
        wear, torch.cat([cross, precision.diag_embed(), information_vector[:, :, None]], 2)
    )


def infer_latent_health(
    normal_equations: NormalEquations,
    segments: Segments,
    component_membership: Tensor,
    wear_mask: Tensor,
) -> LatentHealth:
    """Return the posterior of health and offsets under automatic relevance determination (ARD).

    Wear has a prior variance for each engine and component, and offsets have one for each sensor.
    MacKay's updates maximize the marginal likelihood, so unneeded values shrink to zero.
    `component_membership` (health, components) groups the values that share a variance, and only
    the values in `wear_mask` can wear.
    """
    equations, health_count = normal_equations.wear, len(component_membership)
    totals = torch.cat([segments.sum_by_engine(equations), normal_equations.offsets], 1)
    same_component = (component_membership @ component_membership.T).double().fill_diagonal_(1)
    wear_correlation = torch.eye(health_count, dtype=same_component.dtype)
    level_variance = _LEVEL_STD**2 * wear_mask + _WEAR_VARIANCE_BOUNDS[0]
    wear_variance = equations.new_ones(segments.engine_count, health_count)
    offset_variance = equations.new_full(
        normal_equations.offsets.shape[1:2], _OFFSET_VARIANCE_BOUNDS[1] / 100
    )
    for _ in range(_ARD_ITERATIONS):
        prior = wear_variance.where(wear_mask, 0)[segments.engine].clamp(*_WEAR_VARIANCE_BOUNDS)
        precision = wear_correlation.inverse() / prior[:, :, None]
        covariance = torch.linalg.inv(equations[:, :, :health_count] + precision)
        solved = covariance @ equations
        # Marginalize wear to get the equations for the constants (level and offsets).
        schur_complement = totals - segments.sum_products_by_engine(equations[:, :, :-1], solved)
        constant_prior = torch.cat([level_variance, offset_variance])
        constant_covariance = torch.linalg.inv(
            schur_complement[:, :, :-1] + constant_prior.reciprocal().diag()
        )
        constants = constant_covariance @ schur_complement[:, :, -1:]
        wear = solved[:, :, -1] - (solved[:, :, :-1] @ constants[segments.engine])[:, :, 0]
        level, offsets = constants[:, :health_count, 0], constants[:, health_count:, 0]
        squared_wear = (
            segments.sum_by_engine(wear * (wear @ wear_correlation.inverse())) @ same_component
        )
        degrees_of_freedom = (
            segments.sum_by_engine(1 - (covariance * precision).sum(2)) @ same_component
        )
        wear_variance = squared_wear / degrees_of_freedom.clamp(min=1e-12)
        wear_correlation = _estimate_wear_correlation(
            (wear.T @ wear + covariance.sum(0)) * same_component, same_component
        )
        determined_fraction = 1 - constant_covariance.diagonal(dim1=1, dim2=2) / constant_prior
        offset_counts = determined_fraction[:, health_count:].sum(0).clamp(min=1e-12)
        offset_variance = offsets.square().sum(0) / offset_counts
        offset_variance = offset_variance.clamp(*_OFFSET_VARIANCE_BOUNDS)
    return LatentHealth(level[segments.engine] + wear, wear, covariance, offsets, offset_variance)


def _estimate_wear_correlation(moments: Tensor, same_component: Tensor) -> Tensor:
    """Return the covariance of each component's efficiency and flow, scaled to unit mean variance.

    An isotropic prior would distort the signatures in each round until the wear appeared isotropic.
    """
    mean = same_component @ moments.diag() / same_component.sum(1)
    return moments / mean[:, None] + _ISOTROPIC_VARIANCE * torch.eye(len(moments))
