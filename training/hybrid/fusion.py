"""Fusion training: fit the net's head to a history, with a growing weight on the fleet's data.

The paper labels readings with the fraction of life used. Here they are unlabeled: each round infers
every engine's health through the net, then refits the head to the readings. The early rounds use
the thermodynamic model's signatures, which therefore determine the wearing component.
"""

from dataclasses import replace

import numpy as np
import torch
from rich.progress import Progress
from scipy.special import expit
from torch import Tensor

from training.engine import Engine
from training.history import History
from training.hybrid.fleet import FleetEstimate
from training.hybrid.head import FleetHead, HeadTrainingData, select_hinges
from training.hybrid.latent import LatentHealth
from training.hybrid.model import HybridNet
from training.hybrid.shop_visits import attribute_visit_steps, compute_visit_steps

# The fraction of the mixed rounds at which the fleet's weight is 0.5 (the paper's Eq. 13).
_SCHEDULE_MIDPOINT = 0.24
_SCHEDULE_STEEPNESS = 12.0
_SIGNATURE_ERROR = 0.3  # relative error of a simulated signature
# A component keeps its simulated signature if its mean squared wear is below this fraction of the
# largest component's.
_MIN_RELATIVE_WEAR = 0.1
# The fraction of an engine's wear in one component above which its signature is identifiable.
_DOMINANT_WEAR_FRACTION = 0.9
_ROBUST_STEPS = 3


@torch.no_grad()
def fuse_history(
    net: HybridNet, engine: Engine, history: History, round_count: int, progress: Progress
) -> Tensor | None:
    """Set `net.head` to a head fitted to `history`, and return the mask of wearing health values.

    Return None if the components wear together. Their signatures are then not identifiable, so
    every component keeps the thermodynamic model's signature and can wear.
    """
    fleet = _fit_new_engines(net, FleetEstimate.from_history(engine, net, history))
    fleet = fleet.fit_health(net, signature_error=_SIGNATURE_ERROR)
    is_separable = _is_wear_separable(fleet)
    wear_mask = (
        _find_degrading_health_values(fleet) if is_separable else fleet.component_membership.any(1)
    )
    mixed_fractions = expit(
        _SCHEDULE_STEEPNESS * (np.arange(round_count) / round_count - _SCHEDULE_MIDPOINT)
    )
    for fleet_fraction in progress.track(
        [*mixed_fractions, *[1.0] * round_count], description="Fusing with the fleet"
    ):
        latent = fleet.update_latent_health(net, wear_mask, _SIGNATURE_ERROR * (1 - fleet_fraction))
        fleet = replace(
            fleet, latent=_center_health(fleet, attribute_visit_steps(fleet, latent, wear_mask))
        )
        # Regress on a posterior sample: the posterior mean's noise would bias the signatures.
        cholesky = torch.linalg.cholesky(latent.covariance).float()[fleet.segments.row_segments]
        deviation = (cholesky @ torch.randn(*cholesky.shape[:2], 1))[:, :, 0]
        health = fleet.row_health + fleet_fraction * deviation
        _refit_head(net, fleet, health, fleet.weight, wear_mask & is_separable, fleet_fraction)
        fleet = fleet.screen_outliers(net)
    return wear_mask if is_separable else None


def _refit_head(
    net: HybridNet,
    fleet: FleetEstimate,
    health: Tensor,
    weight: Tensor,
    wear_mask: Tensor,
    fleet_fraction: float,
) -> None:
    residuals = fleet.log_readings - net.physics(fleet.features, health).sensors
    hinge_directions, knots = select_hinges(
        fleet.component_membership[:, fleet.component_membership[wear_mask].any(0)],
        health,
        fleet.history.engine,
    )
    net.head = FleetHead(fleet.features, wear_mask, hinge_directions, knots)
    # Wear cannot affect a sensor upstream of the fan, so its signature is not fitted.
    is_upstream = torch.tensor(
        [fleet.engine.sensor_models[name].is_at_intake for name in fleet.engine.spec.outputs]
    )
    engine = torch.from_numpy(fleet.history.engine)
    training_data = HeadTrainingData(
        fleet.features, health, engine, residuals, weight, fleet.latent.offset_variance
    )
    net.head.fit_weights(training_data, torch.where(is_upstream, 1e-6, fleet_fraction))


def _fit_new_engines(net: HybridNet, fleet: FleetEstimate) -> FleetEstimate:
    """Fit the head's offsets and slopes, assuming zero wear in each engine's early readings."""
    # Later readings get a small weight, to cover conditions absent from the early ones.
    age_weights = torch.from_numpy(np.where(fleet.history.get_early_mask(), 1, 0.1))[:, None]
    empty_wear_mask = torch.zeros(len(fleet.component_membership), dtype=torch.bool)
    for _ in range(_ROBUST_STEPS):
        _refit_head(net, fleet, fleet.row_health, fleet.weight * age_weights, empty_wear_mask, 1.0)
        fleet = fleet.screen_outliers(net)
    return fleet


def _is_wear_separable(fleet: FleetEstimate) -> bool:
    """Return whether there are single-component shop visits, or most engines wear in only one."""
    squared_wear = (
        fleet.segments.sum_by_engine(fleet.latent.wear.square()).float()
        @ fleet.component_membership
    )
    has_dominant_component = squared_wear.amax(1) > _DOMINANT_WEAR_FRACTION * squared_wear.sum(1)
    has_visits = bool(compute_visit_steps(fleet, fleet.latent.health))
    return has_visits or bool(has_dominant_component.float().mean() > 0.5)


def _find_degrading_health_values(fleet: FleetEstimate) -> Tensor:
    squared_wear = fleet.latent.wear.square().mean(0).float() @ fleet.component_membership
    is_wearing = squared_wear >= _MIN_RELATIVE_WEAR * squared_wear.max()
    return fleet.component_membership[:, is_wearing].any(1)


def _center_health(fleet: FleetEstimate, latent: LatentHealth) -> LatentHealth:
    """Shift `latent.health` so that its mean over the engines' first segments is zero."""
    initial_health = latent.health[fleet.segments.is_first].mean(0)
    return replace(latent, health=latent.health - initial_health)
