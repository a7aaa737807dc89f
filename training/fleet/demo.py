"""The simulated aircraft that go into a bundle, for `stream-monitor demo`."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stream_monitor.arrays import FloatArray, IntArray
from stream_monitor.bundle.manifest import EgtMargin
from stream_monitor.demo.fleet import DemoScript, EngineGroundTruth, LateEvent, save_demo_data
from training.engine import Engine
from training.fleet.faults import (
    get_level_size,
    is_leak,
    list_fault_sites,
    sample_production_scatter,
)
from training.fleet.scenarios import (
    LifeGenerator,
    add_fault,
    add_sensor_bias,
    make_healthy_scenario,
)
from training.fleet.simulator import FleetSimulator, Scenario, concatenate_histories
from training.fleet.wear import sample_wear_profile
from training.history import History

FLIGHT_COUNT = 120
SENSOR_BIAS = 8.0  # noise standard deviations
WASH_ENTRY_DELAY = 25  # flights between the late wash and its entry
# From its last flight until its EGT margin is zero. Fewer would leave a margin within the noise.
OLD_ENGINE_CYCLES_LEFT = 300
# Simulated wear grows as exp(WEAR_OUT_GROWTH × the fraction of life used).
WEAR_OUT_GROWTH = 4.0
# Prefixes of `measures`, for the inputs that the aircraft supplies to both of its engines.
AIR_DATA_QUANTITIES = ("altitude", "mach", "ambient.", "freestream.")


class DemoEngine(NamedTuple):
    scenario: Scenario
    description: str = "sound"
    is_last_event_late: bool = False


type DemoAircraft = tuple[DemoEngine, DemoEngine]  # both engines have the same number of flights


def write_demo_lives(
    output_directory: Path,
    simulator: FleetSimulator,
    egt: EgtMargin | None,
    history: History | None,
    fitted_health: FloatArray | None,
    rng: np.random.Generator,
) -> None:
    """Simulate the demo's aircraft without noise and write them to `output_directory`.

    `fitted_health` (history rows, health) determines the size of the wear-out case.
    """
    engine, spec = simulator.engine, simulator.engine.spec
    engine_ids = (f"demo-{spec.name}-{number}" for number in range(1, 100))
    fleet = _make_faulty_aircraft(simulator, engine_ids, history is None, rng)
    worn = None
    if history and fitted_health is not None:
        worn = _make_worn_out_engine(engine, next(engine_ids), history, fitted_health)
    elif egt:
        worn = _make_old_engine(engine, next(engine_ids), egt, rng)
    if worn:
        # The partner is new, and has only the last FLIGHT_COUNT flights. The others get cycle 0.
        cycles = np.maximum(worn.scenario.cycles - worn.scenario.cycles[-FLIGHT_COUNT:][0] + 1, 0)
        partner = _make_new_scenario(engine, next(engine_ids), cycles, history is None, rng)
        fleet.append((worn, DemoEngine(partner)))

    # Equal seeds give both engines of an aircraft the same flight conditions.
    simulated = concatenate_histories(
        [
            simulator.simulate_history(
                [demo_engine.scenario], np.random.default_rng(seed), noise_scale=0
            )
            for aircraft, seed in zip(fleet, rng.integers(2**32, size=len(fleet)), strict=True)
            for demo_engine in aircraft
        ]
    )
    simulated = simulated.select_rows(simulated.cycle > 0)
    engines = [demo_engine for aircraft in fleet for demo_engine in aircraft]
    script = DemoScript(
        ground_truth=[
            EngineGroundTruth(scenario.engine_id, scenario.faults, scenario.onset, description)
            for scenario, description, _ in engines
        ],
        events=simulated.events,
        phases=simulated.phase,
        late_events=[
            LateEvent(simulated.events.index(demo_engine.scenario.events[-1]), WASH_ENTRY_DELAY)
            for demo_engine in engines
            if demo_engine.is_last_event_late
        ],
        air_data_sensors=[
            name
            for name in spec.inputs
            if spec.sensors[name].measures.startswith(AIR_DATA_QUANTITIES)
        ],
    )
    save_demo_data(output_directory, script, simulated.engine, simulated.cycle, simulated.sensors)


def _make_faulty_aircraft(
    simulator: FleetSimulator,
    engine_ids: Iterator[str],
    has_simulated_lives: bool,
    rng: np.random.Generator,
) -> list[DemoAircraft]:
    """Return four aircraft, each with a sudden fault in its first engine.

    Two have both engines washed, which gives the four washes that a wash forecast needs. If
    `has_simulated_lives`, those engines are in mid-life. A real fleet's may not last that long.
    """
    engine = simulator.engine

    def make_new_scenario() -> Scenario:
        cycles = np.arange(1, FLIGHT_COUNT + 1)
        return _make_new_scenario(engine, next(engine_ids), cycles, has_simulated_lives, rng)

    def make_washed_engine(flight: int, interval: int) -> Scenario:
        if has_simulated_lives:
            return _make_washed_scenario(engine, next(engine_ids), flight, interval, 2, rng)
        return _make_washed_scenario(engine, next(engine_ids), flight, flight, 1, rng)

    def add_medium_fault(scenario: Scenario, site: str, flight: int) -> Scenario:
        onset = int(scenario.cycles[flight - 1])
        return add_fault(engine, scenario, site, get_level_size(site, "M"), onset)

    leak_site = [site for site in list_fault_sites(engine.health_names) if is_leak(site)][-1]
    sensor_names = [
        sensor.name
        for sensor in simulator.sensors
        if sensor.role == "output" and not sensor.may_repeat
    ]

    def add_probe_bias(scenario: Scenario, flight: int) -> Scenario:
        probe, onset = sensor_names[len(sensor_names) // 5], int(scenario.cycles[flight - 1])
        return add_sensor_bias(scenario, probe, SENSOR_BIAS, onset)

    def make_unrepaired_engine(flight: int) -> DemoEngine:
        if not has_simulated_lives:  # the pair below can exceed a real fleet's wear at failure
            return DemoEngine(add_medium_fault(make_new_scenario(), "hpt", flight), "HPT fault")
        scenario = add_medium_fault(
            add_medium_fault(make_new_scenario(), "lpt", flight), "hpc", flight
        )
        return DemoEngine(scenario, "LPT and HPC faults at once")

    return [
        (
            DemoEngine(
                _add_shop_visit(add_medium_fault(make_new_scenario(), "hpt", 45), engine, 90),
                "HPT fault, repaired in the shop",
            ),
            DemoEngine(make_new_scenario()),
        ),
        (
            DemoEngine(add_probe_bias(make_washed_engine(70, 700), 45), "biased probe"),
            DemoEngine(make_washed_engine(70, 700), "fouling, and a wash entered late", True),
        ),
        (
            DemoEngine(
                add_medium_fault(make_washed_engine(85, 500), leak_site, 50), "bleed valve leak"
            ),
            DemoEngine(make_washed_engine(85, 500)),
        ),
        (
            make_unrepaired_engine(75),
            DemoEngine(make_new_scenario()),
        ),
    ]


def _make_new_scenario(
    engine: Engine,
    engine_id: str,
    cycles: IntArray,
    has_simulated_lives: bool,
    rng: np.random.Generator,
) -> Scenario:
    """Return a healthy engine. It has no wear if the life model knows only a real fleet's."""
    scenario = make_healthy_scenario(engine, engine_id, cycles, rng)
    if has_simulated_lives:
        return scenario
    return replace(scenario, health=np.tile(scenario.health[0], (len(cycles), 1)))


def _add_shop_visit(scenario: Scenario, engine: Engine, cycle: int) -> Scenario:
    """Add a shop visit at `cycle` that restores the faulty component's initial health."""
    is_repaired = [name.startswith(scenario.faults[0] + ".") for name in engine.health_names]
    health = np.where(
        np.outer(scenario.cycles > cycle, is_repaired), scenario.health[0], scenario.health
    )
    visit = scenario.make_event("shop_visit", cycle, components=tuple(scenario.faults))
    return replace(scenario, health=health, events=[visit])


def _make_washed_scenario(
    engine: Engine,
    engine_id: str,
    wash_flight: int,
    wash_interval: int,
    wash_count: int,
    rng: np.random.Generator,
) -> Scenario:
    """Return a healthy engine with `wash_count` washes. The last follows flight `wash_flight`."""
    wear = sample_wear_profile(engine, rng)._replace(wash_interval=wash_interval)
    last_wash = wash_count * wash_interval
    cycles = last_wash - wash_flight + np.arange(1, FLIGHT_COUNT + 1)
    health = sample_production_scatter(engine.health_names, 1, rng) + wear.compute_health(cycles)
    scenario = Scenario(engine_id, cycles, health)
    washes = wear.list_wash_cycles(1, cycles[-1])
    return replace(scenario, events=[scenario.make_event("wash", cycle) for cycle in washes])


def _make_old_engine(
    engine: Engine, engine_id: str, egt: EgtMargin, rng: np.random.Generator
) -> DemoEngine:
    """Return FLIGHT_COUNT flights near the end of a simulated life, and its washes until then."""
    life = LifeGenerator(engine, egt).generate_scenario(engine_id, rng)
    rows = slice(-FLIGHT_COUNT - OLD_ENGINE_CYCLES_LEFT, -OLD_ENGINE_CYCLES_LEFT)
    cycles = life.cycles[rows]
    events = [event for event in life.events if (event.cycle or 0) < cycles[-1]]
    return DemoEngine(
        replace(life, cycles=cycles, health=life.health[rows], events=events[-1:]),
        f"old engine, {OLD_ENGINE_CYCLES_LEFT} cycles left",
    )


def _make_worn_out_engine(
    engine: Engine, engine_id: str, history: History, fitted_health: FloatArray
) -> DemoEngine | None:
    """Return an engine with the mean wear of the most frequently failing component.

    Return None if no retired engine has a fitted health at its last reading.
    """
    retired_ids = {event.engine_id for event in history.events if event.event == "retire"}
    last_rows = [
        history.get_engine_rows(index).stop - 1
        for index, name in enumerate(history.engine_ids)
        if name in retired_ids
    ]
    last_rows = [row for row in last_rows if np.isfinite(fitted_health[row]).all()]
    if not last_rows:
        return None
    components = engine.components
    severities = np.linalg.norm(
        fitted_health[last_rows, : 2 * len(components)].reshape(len(last_rows), -1, 2), axis=2
    )
    component_index = np.bincount(severities.argmax(axis=1)).argmax()
    matching_rows = np.array(last_rows)[severities.argmax(axis=1) == component_index]
    median_life = int(np.median(history.cycle[matching_rows]))
    cycles = np.unique(np.linspace(1, 0.97 * median_life, 2 * FLIGHT_COUNT).round().astype(int))
    growth = np.expm1(WEAR_OUT_GROWTH * cycles / median_life) / np.expm1(WEAR_OUT_GROWTH)
    health = np.outer(growth, fitted_health[matching_rows].mean(axis=0))
    scenario = Scenario(engine_id, cycles, health, faults=[components[component_index]])
    return DemoEngine(scenario, "wears out, almost to failure")
