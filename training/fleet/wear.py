"""Normal wear: permanent erosion of every component, and fouling that a wash removes.

The rates are our own assumptions. They exhaust an engine's EGT margin in a few thousand cycles.
"""

from typing import NamedTuple

import numpy as np

from stream_monitor.arrays import FloatArray, IntArray
from training.engine import Engine
from training.fleet.faults import compute_fault_health

EROSION_SEVERITY = 0.5  # percent, after the first 1,000 cycles
EROSION_EXPONENT = 0.9
FOULING_SEVERITY = 0.7  # percent, the asymptote for an unwashed compressor
FOULING_TIME_CONSTANT = 400  # cycles
WASH_INTERVAL_RANGE = (300, 900)  # cycles
RESTORED_FRACTION = 0.85  # fraction of a component's erosion that a shop visit removes
# Standard deviations of ln rate: between engines, and between one engine's components.
ENGINE_LOG_STD, COMPONENT_LOG_STD = 0.3, 0.35


class WearProfile(NamedTuple):
    """The wear rates and wash interval of one engine."""

    erosion: FloatArray  # (health,) after 1,000 cycles
    fouling: FloatArray  # (health,)
    wash_interval: int

    def list_wash_cycles(self, first_cycle: int, last_cycle: int) -> IntArray:
        wash_cycles = np.arange(self.wash_interval, last_cycle, self.wash_interval)
        return wash_cycles[wash_cycles >= first_cycle]

    def compute_erosion(self, cycles: IntArray) -> FloatArray:
        return np.outer((cycles / 1000) ** EROSION_EXPONENT, self.erosion)

    def compute_health(self, cycles: IntArray) -> FloatArray:
        """Return erosion plus fouling, (n, health). A wash follows the reading of its cycle."""
        cycles_since_wash = (cycles - 1) % self.wash_interval
        return self.compute_erosion(cycles) + np.outer(
            -np.expm1(-cycles_since_wash / FOULING_TIME_CONSTANT), self.fouling
        )


def sample_wear_profile(engine: Engine, rng: np.random.Generator) -> WearProfile:
    def sample_health_change(median_size: float, components: list[str]) -> FloatArray:
        sizes = (
            median_size
            * rng.lognormal(0, ENGINE_LOG_STD)
            * rng.lognormal(0, COMPONENT_LOG_STD, len(components))
        )
        faults = zip(components, sizes, rng.uniform(0.5, 2.5, len(components)), strict=True)
        return np.sum([compute_fault_health(engine, *fault)[0] for fault in faults], axis=0)

    compressors = [name for name, kind in engine.component_kinds.items() if kind == "compressor"]
    return WearProfile(
        sample_health_change(EROSION_SEVERITY, engine.components),
        sample_health_change(FOULING_SEVERITY, compressors),
        int(rng.integers(*WASH_INTERVAL_RANGE)),
    )
