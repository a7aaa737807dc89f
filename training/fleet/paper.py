"""The fleet paper's two cases (its section 3): single snapshots against a baseline snapshot."""

from typing import Literal, NamedTuple

import numpy as np

from stream_monitor.arrays import FloatArray, IntArray
from stream_monitor.bundle.manifest import Sensor
from stream_monitor.demo.fleet import add_sensor_noise
from training.fleet.faults import (
    COMPONENT_LEVELS,
    LEAK_LEVELS,
    compute_fault_health,
    is_leak,
    sample_production_scatter,
)
from training.fleet.simulator import FleetSimulator

Case = Literal["production scatter", "flight conditions"]
CASES: tuple[Case, ...] = ("production scatter", "flight conditions")

COMPONENTS = ("ipc", "hpc", "hpt", "ipt", "lpt")
# The paper does not locate its valve, so it is at the usual position of a handling bleed.
BLEED_SITE = "ipc.leak"
SITES = (*COMPONENTS, BLEED_SITE)
# Flight conditions from Table 2: m, K and Mach number.
ALTITUDE, ISA_OFFSETS, MACHS = 11_000.0, (-10.0, 15.0), (0.82, 0.85)
TRAINING_LEVEL_COUNT, MAX_FAULT_SIZE, MAX_LEAK_SIZE = 21, 3.3, 4.0


class FaultCondition(NamedTuple):
    site: str
    size: float
    level: str


TABLE_4 = [
    FaultCondition(site, size, level)
    for site in SITES
    for level, size in (LEAK_LEVELS if is_leak(site) else COMPONENT_LEVELS).items()
]


def list_training_faults() -> list[FaultCondition]:
    """Return evenly spaced fault sizes at each site, labeled with their severity level."""
    faults = []
    for site in SITES:
        level_edges, max_size = (
            ((1e-9, 1e-9, 2), MAX_LEAK_SIZE)
            if is_leak(site)
            else ((1e-9, 1.1, 2.2), MAX_FAULT_SIZE)
        )
        for size in np.linspace(0, max_size, TRAINING_LEVEL_COUNT).tolist():
            faults.append(
                FaultCondition(site, size, list(COMPONENT_LEVELS)[np.digitize(size, level_edges)])
            )
    return faults


class Snapshots(NamedTuple):
    """One row for each fault of each unit. A unit is an engine in case 1 and a flight in case 2."""

    faults: list[FaultCondition]
    fault_index: IntArray  # (n,) index into `faults`
    baseline: FloatArray  # (n, sensors) the same engine without the fault, at top of climb
    reading: FloatArray  # (n, sensors)

    def add_noise(
        self, sensors: list[Sensor], noise_scale: float, rng: np.random.Generator
    ) -> Snapshots:
        baseline, reading = (
            add_sensor_noise(sensors, readings, rng, noise_scale)
            for readings in (self.baseline, self.reading)
        )
        return self._replace(baseline=baseline, reading=reading)


def simulate_snapshots(
    simulator: FleetSimulator,
    case: Case,
    faults: list[FaultCondition],
    unit_count: int,
    rng: np.random.Generator,
) -> Snapshots:
    """Simulate noise-free snapshots of `faults` on `unit_count` units; omit unconverged rows."""
    engine, health_names = simulator.engine, simulator.engine.health_names
    top_of_climb = inputs = np.tile(engine.reference_inputs, (unit_count, 1))
    initial_health: FloatArray = np.zeros((unit_count, len(health_names)))
    if case == "production scatter":
        initial_health = sample_production_scatter(health_names, unit_count, rng)
    else:
        isa_offset_and_mach = rng.uniform(*ISA_OFFSETS, unit_count), rng.uniform(*MACHS, unit_count)
        inputs = engine.inputs_at(ALTITUDE, *isa_offset_and_mach, 1.0)
    fault_deltas = np.vstack(
        [compute_fault_health(engine, condition.site, condition.size) for condition in faults]
    )
    unit_index, fault_index = np.divmod(np.arange(unit_count * len(faults)), len(faults))
    reading = simulator.simulate_readings(
        inputs[unit_index], initial_health[unit_index] + fault_deltas[fault_index]
    )
    converged = np.isfinite(reading).all(axis=1)
    baseline = simulator.simulate_readings(top_of_climb, initial_health)[unit_index]
    return Snapshots(faults, fault_index[converged], baseline[converged], reading[converged])
