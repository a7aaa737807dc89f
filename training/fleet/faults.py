"""Faults and production scatter as health vectors, after the fleet paper's Tables 1 and 4."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from stream_monitor.arrays import FloatArray
from stream_monitor.bundle.manifest import BLEED_VALVE
from training.engine import Engine

FLOW_RATIO = 2.0  # change of flow capacity over loss of efficiency
# A component's severity is hypot(efficiency, flow) in percent (Eq. 6); a leak's is its flow.
COMPONENT_LEVELS = {
    name: efficiency * math.hypot(1, FLOW_RATIO)
    for name, efficiency in {"N": 0.0, "VL": 0.3, "L": 0.8, "M": 1.35}.items()
}
LEAK_LEVELS = {"N": 0.0, "L": 1.5, "M": 3.0}
PRODUCTION_SCATTER_STD = {"efficiency": 0.5 / 3, "flow": 1.0 / 3, "leak": 0.0}  # percent


def list_fault_sites(health_names: Sequence[str]) -> list[str]:
    """Return the possible fault sites: each component's name, then each leak's health name."""
    site_names = (name if is_leak(name) else name.partition(".")[0] for name in health_names)
    return list(dict.fromkeys(site_names))


def is_leak(site: str) -> bool:
    return site.endswith(".leak")


def get_fault_name(site: str) -> str:
    """Return the name under which a diagnosis reports a fault at `site`."""
    return BLEED_VALVE if is_leak(site) else site


def get_level_size(site: str, level: str) -> float:
    """Return the severity in percent of a fault of `level` at `site`."""
    return (LEAK_LEVELS if is_leak(site) else COMPONENT_LEVELS)[level]


def compute_fault_health(
    engine: Engine, site: str, size: ArrayLike, ratio: ArrayLike = FLOW_RATIO
) -> FloatArray:
    """Return the health (n, health) of faults at `site` with severity `size` in percent.

    `ratio` is the change of flow capacity over the loss of efficiency. Flow capacity decreases in a
    compressor and increases in a turbine.
    """
    health_names = engine.health_names
    size, ratio = np.broadcast_arrays(np.atleast_1d(size), ratio)
    health = np.zeros((len(size), len(health_names)))
    if is_leak(site):
        health[:, health_names.index(site)] = size
    else:
        efficiency_loss = size / np.hypot(1, ratio)
        health[:, health_names.index(f"{site}.efficiency")] = -efficiency_loss
        flow_sign = 1 if engine.component_kinds[site] == "turbine" else -1
        health[:, health_names.index(f"{site}.flow")] = efficiency_loss * ratio * flow_sign
    return health


def sample_production_scatter(
    health_names: Sequence[str], count: int, rng: np.random.Generator
) -> FloatArray:
    """Draw the health (count, health) of new engines."""
    stds = [PRODUCTION_SCATTER_STD[name.partition(".")[2]] for name in health_names]
    return rng.normal(0, stds, (count, len(health_names)))
