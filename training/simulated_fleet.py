"""The simulators and simulated histories on which a bundle is fitted."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from rich.console import Console
from rich.progress import track

from stream_monitor.arrays import FloatArray
from stream_monitor.bundle.manifest import EgtMargin
from training.fleet.scenarios import LifeGenerator
from training.fleet.simulator import (
    FleetSimulator,
    OutputModel,
    concatenate_histories,
    make_thermodynamic_model,
)
from training.history import History
from training.hybrid import HybridModel

# Cycles between readings, assigned to the lives round-robin. Most lives are sampled sparsely,
# because the count of lives matters more to the life model than the count of rows.
READING_INTERVALS = (1, 5, 5, *[20] * 6, *[60] * 14)
FAULT_PROBABILITY = 0.3  # that a simulated life has a fault


def build_simulators(
    hybrid: HybridModel, simulator_count: int, is_fused: bool, rng: np.random.Generator
) -> list[FleetSimulator]:
    """Return the nominal engine's simulator, then simulators with perturbed component maps.

    `is_fused` means that the hybrid net was fitted to a fleet's history. It then replaces the
    thermodynamic model as the nominal engine.
    """
    engine = hybrid.engine
    nominal = FleetSimulator(
        engine, hybrid.sensors, hybrid.net.predict if is_fused else make_thermodynamic_model(engine)
    )
    variants = [nominal.with_varied_maps(rng) for _ in range(simulator_count - 1)]
    if is_fused:
        variants = [
            replace(nominal, output_model=transfer_fault_response(nominal, variant.output_model))
            for variant in variants
        ]
    return [nominal, *variants]


def transfer_fault_response(nominal: FleetSimulator, variant_model: OutputModel) -> OutputModel:
    """Return the model of `nominal`, plus the change that other maps make to its fault response.

    A history determines the outputs of healthy engines, so those do not change.
    """
    nominal_model = make_thermodynamic_model(nominal.engine)

    def predict_outputs(inputs: FloatArray, health: FloatArray) -> FloatArray:
        distinct, indices = np.unique(inputs, axis=0, return_inverse=True)
        no_change = np.zeros((len(distinct), health.shape[1]))
        stacked = np.vstack([inputs, distinct]), np.vstack([health, no_change])
        degraded, healthy = np.split(
            variant_model(*stacked) - nominal_model(*stacked), [len(inputs)]
        )
        return nominal.output_model(inputs, health) + degraded - healthy[indices]

    return predict_outputs


def simulate_lives(
    simulators: Sequence[FleetSimulator],
    egt: EgtMargin | None,
    life_count: int,
    rng: np.random.Generator,
) -> History:
    """Simulate `life_count` lives, divided equally between `simulators`."""
    histories = []
    tasks = list(
        zip(simulators, np.array_split(np.arange(life_count), len(simulators)), strict=True)
    )
    for simulator, life_indices in track(tasks, "Simulating lives", console=Console(stderr=True)):
        generator = LifeGenerator(simulator.engine, egt)
        scenarios = [
            generator.generate_scenario(
                str(index),
                rng,
                spacing=READING_INTERVALS[index % len(READING_INTERVALS)],
                fault_probability=FAULT_PROBABILITY,
            )
            for index in life_indices
        ]
        histories.append(simulator.simulate_history(scenarios, rng))
    return concatenate_histories(histories)
