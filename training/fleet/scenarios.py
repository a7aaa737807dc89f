"""Scenarios for simulated engines: periods of service, faults, sensor biases and whole lives."""

from dataclasses import replace

import numpy as np

from stream_monitor.arrays import FloatArray, IntArray
from stream_monitor.bundle.manifest import EgtMargin
from training.engine import Engine
from training.fleet.faults import (
    compute_fault_health,
    get_fault_name,
    list_fault_sites,
    sample_production_scatter,
)
from training.fleet.simulator import Scenario
from training.fleet.wear import RESTORED_FRACTION, sample_wear_profile

MAX_RUN_CYCLES = 30_000  # between shop visits
DEFAULT_RUN_CYCLES = 4000  # for a type that has no EGT limit


def make_healthy_scenario(
    engine: Engine, engine_id: str, cycles: IntArray, rng: np.random.Generator
) -> Scenario:
    """Return a healthy engine's scenario: production scatter, normal wear and wash events."""
    wear = sample_wear_profile(engine, rng)
    health = sample_production_scatter(engine.health_names, 1, rng) + wear.compute_health(cycles)
    scenario = Scenario(engine_id, cycles, health)
    washes = wear.list_wash_cycles(cycles[0], cycles[-1])
    return replace(scenario, events=[scenario.make_event("wash", cycle) for cycle in washes])


def add_fault(engine: Engine, scenario: Scenario, site: str, size: float, onset: int) -> Scenario:
    """Return `scenario` with a step fault of `size` percent at `site` from cycle `onset`."""
    step = np.outer(scenario.cycles >= onset, compute_fault_health(engine, site, size))
    faults = [*scenario.faults, get_fault_name(site)]
    return replace(scenario, health=scenario.health + step, faults=faults, onset=onset)


def add_sensor_bias(
    scenario: Scenario, sensor: str, size: float, onset: int, drift_cycles: int = 1
) -> Scenario:
    """Return `scenario` with a bias of `sensor` from cycle `onset`.

    The bias rises linearly to `size` noise standard deviations over `drift_cycles`.
    """
    bias = size * np.clip((scenario.cycles - onset + 1) / drift_cycles, 0, 1)
    faults = [*scenario.faults, f"sensor:{sensor}"]
    return replace(scenario, biases=scenario.biases | {sensor: bias}, faults=faults, onset=onset)


class LifeGenerator:
    """Generates whole lives. A run ends when the EGT margin first reaches zero.

    That is the margin which an assessment publishes, so it includes the fouling since a wash.
    """

    def __init__(self, engine: Engine, egt: EgtMargin | None) -> None:
        self.engine = engine
        # A new engine's EGT margin, then its change per percent of each health value.
        self.margin_coefficients: FloatArray | None = None
        if egt:
            health_steps = -np.eye(len(engine.health_names) + 1)[:, 1:]
            solution = engine.solve(
                np.tile(engine.reference_inputs, (len(health_steps), 1)), health_steps
            )
            nominal_egt, *perturbed_egt = solution.sensors[:, engine.spec.outputs.index(egt.sensor)]
            self.margin_coefficients = np.append(
                egt.redline - egt.hot_day, egt.gain * (np.array(perturbed_egt) - nominal_egt)
            )

    def generate_scenario(
        self,
        engine_id: str,
        rng: np.random.Generator,
        run_count: int = 1,
        spacing: int = 1,
        fault_probability: float = 0.0,
    ) -> Scenario:
        """Return a life of `run_count` runs, separated by shop visits and ended by `retire`.

        `spacing` is the number of cycles between readings. Each run has a sudden fault with
        probability `fault_probability`.
        """
        health_names = self.engine.health_names
        initial_health = sample_production_scatter(health_names, 1, rng)[0]
        scenario = Scenario(engine_id, np.empty(0, int), np.empty((0, len(health_names))))
        start_cycle = 0
        for run_index in range(run_count):
            wear = sample_wear_profile(self.engine, rng)
            ages = np.arange(1, MAX_RUN_CYCLES)
            health = initial_health + wear.compute_health(ages)
            if rng.random() < fault_probability:
                site = rng.choice(list_fault_sites(health_names))
                fault = compute_fault_health(self.engine, site, rng.uniform(0.5, 3.5))
                onset = rng.uniform(0, ages[self._find_run_end(ages, health)])
                health += np.outer(ages > onset, fault)
            last_row = self._find_run_end(ages, health)
            run_rows = slice(0, last_row + 1, spacing)
            run_length, ages, health = ages[last_row], ages[run_rows], health[run_rows]
            washes = [
                scenario.make_event("wash", start_cycle + cycle)
                for cycle in wear.list_wash_cycles(1, run_length)
            ]
            end_event = scenario.make_event(
                "shop_visit" if run_index < run_count - 1 else "retire", start_cycle + run_length
            )
            scenario = replace(
                scenario,
                cycles=np.append(scenario.cycles, start_cycle + ages),
                health=np.vstack([scenario.health, health]),
                events=[*scenario.events, *washes, end_event],
            )
            erosion = wear.compute_erosion(np.array([run_length]))[0]
            initial_health = initial_health + (1 - RESTORED_FRACTION) * erosion
            start_cycle = start_cycle + run_length
        return scenario

    def _find_run_end(self, ages: IntArray, health: FloatArray) -> int:
        """Return the index into `ages` of the run's last cycle."""
        is_expired = ages >= DEFAULT_RUN_CYCLES
        if self.margin_coefficients is not None:
            is_expired = self.margin_coefficients[0] + health @ self.margin_coefficients[1:] <= 0
        return int(is_expired.argmax()) if is_expired.any() else len(ages) - 1
