"""Identify a component's signature from the health steps at its single-component shop visits."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from training.hybrid.fleet import FleetEstimate
from training.hybrid.latent import LatentHealth

_WINDOW_SEGMENTS = 3  # segments averaged on each side of a visit
_RIDGE_SCALE = 1.0  # percent; steps that total less than this have little effect


def attribute_visit_steps(
    fleet: FleetEstimate, latent: LatentHealth, wear_mask: Tensor
) -> LatentHealth:
    """Remove from the other components' health what correlates with one component's visit steps.

    That cross-coupling is an error of the model's signature. Once it is removed from the health,
    the next fit of the head adds it to the visited component's signature.
    """
    health = latent.health.clone()
    for component_mask, health_steps in compute_visit_steps(fleet, latent.health):
        if wear_mask[component_mask].all():
            component_steps = health_steps[:, component_mask]
            ridge = _RIDGE_SCALE**2 * torch.eye(component_steps.shape[1])
            cross_coupling = torch.linalg.solve(
                component_steps.T @ component_steps + ridge, component_steps.T @ health_steps
            )
            health -= latent.health[:, component_mask] @ cross_coupling.where(
                wear_mask & ~component_mask, 0
            )
    return replace(latent, health=health)


def compute_visit_steps(fleet: FleetEstimate, health: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Return, for each visited component, its health mask and its steps (visits, health)."""
    history, segments = fleet.history, fleet.segments
    engine_indices = {name: index for index, name in enumerate(history.engine_ids)}
    health_steps = defaultdict(list)
    for event in history.events:
        if event.event == "shop_visit" and len(event.components) == 1 and event.cycle is not None:
            rows = history.get_engine_rows(engine_indices[event.engine_id])
            visit_row = rows.start + np.searchsorted(history.cycle[rows], event.cycle, "right") - 1
            index = int(segments.row_segments[max(visit_row, rows.start)])
            first_segment, last_segment = segments.row_segments[[rows.start, rows.stop - 1]]
            if first_segment + _WINDOW_SEGMENTS <= index <= last_segment - _WINDOW_SEGMENTS:
                before = health[index - _WINDOW_SEGMENTS : index]
                after = health[index + 1 : index + 1 + _WINDOW_SEGMENTS]
                health_steps[event.components[0]].append(after.mean(0) - before.mean(0))
    return [
        (membership > 0, torch.stack(health_steps[name]))
        for name, membership in zip(
            fleet.engine.components, fleet.component_membership.T, strict=True
        )
        if name in health_steps
    ]
