"""Check that a life agrees with the rest of an assessment: its faults, overhauls and margin.

Each case replays the same readings with and without a change, so the sensors' noise cancels.
"""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np

from stream_monitor.arrays import FloatArray
from stream_monitor.bundle.loader import Bundle
from stream_monitor.messages import Event
from stream_monitor.pipeline.model import get_engine_model
from training.engine import Engine
from training.fleet.faults import compute_fault_health, get_level_size, list_fault_sites
from training.fleet.scenarios import LifeGenerator
from training.fleet.simulator import FleetSimulator, make_thermodynamic_model
from training.fleet.wear import FOULING_SEVERITY
from training.history import History
from training.prognosis.removals import compute_life_labels
from training.prognosis.scores import MEDIAN, compute_coverage, compute_restricted_rmse
from training.replay import ReplayResult, replay_history
from training.simulated_fleet import FAULT_PROBABILITY

PAIRED_ENGINE_COUNT = 40
FAULTY_FLIGHTS = 30  # the lives are compared at the last
FOULING_RAMP_FLIGHTS = 20
FLIGHTS_AFTER_WASH = 30
OVERHAUL_AGE_FACTORS = (1, 3, 10)  # of the record's length
SIMULATED_LIFE_COUNT = 100  # at an effort of 1, with a reading for every flight
THREE_SHAFT_RECORD_FLIGHTS = 600
LIFE_BAND_EDGES = (0, 200, 800, 2000, 4000, np.inf)  # cycles
EXHAUSTED_MARGIN_KELVIN = -3.0
OVERRUN_EFFICIENCY_LOSS = 1.0  # per cent, of the HPT; it takes the last flights past zero margin


def evaluate_three_shaft_life(
    bundle: Bundle, engine: Engine, seed: int, effort: float
) -> dict[str, Any]:
    """Score new lives from our simulator, and run the paired cases on their first flights."""
    rng = np.random.default_rng([seed, 2])
    generator = LifeGenerator(engine, bundle.manifest.egt)
    scenarios = [
        generator.generate_scenario(str(index), rng, fault_probability=FAULT_PROBABILITY)
        for index in range(max(round(effort * SIMULATED_LIFE_COUNT), 2))
    ]
    simulator = FleetSimulator(engine, bundle.manifest.sensors, make_thermodynamic_model(engine))
    history = simulator.simulate_history(scenarios, rng)
    return {
        "by true life": score_life_bands(bundle, history),
        f"below {EXHAUSTED_MARGIN_KELVIN:g} K of smoothed margin": score_exhausted_margin(
            bundle, engine, history
        ),
    } | evaluate_paired_cases(bundle, engine, history, THREE_SHAFT_RECORD_FLIGHTS)


def evaluate_paired_cases(
    bundle: Bundle, engine: Engine, history: History, flight_count: int
) -> dict[str, Any]:
    """Use the first `flight_count` flights of a sample of the engines, which start from new."""
    stride = -(-len(history.engine_ids) // PAIRED_ENGINE_COUNT)
    history = history.select_rows((history.engine % stride == 0) & (history.cycle <= flight_count))
    washes = [e for e in history.events if e.event == "wash" and (e.cycle or 0) < flight_count]
    history = replace(history, events=washes)
    control = replay_history(bundle, history)

    def score_change(health: FloatArray, events: list[Event]) -> dict[str, float | None]:
        changed = replace(add_health_change(bundle, history, health), events=washes + events)
        return _compare_lives(control, replay_history(bundle, changed))

    is_faulty = history.cycle > flight_count - FAULTY_FLIGHTS
    changes = {
        f"{site} {level}": score_change(
            np.outer(is_faulty, compute_fault_health(engine, site, get_level_size(site, level))), []
        )
        for site in list_fault_sites(engine.health_names)
        for level in ("L", "M")
    }
    compressors = [name for name, kind in engine.component_kinds.items() if kind == "compressor"]
    fouling = sum(compute_fault_health(engine, name, FOULING_SEVERITY) for name in compressors)
    growth = np.minimum(history.cycle / FOULING_RAMP_FLIGHTS, 1)
    changes["fouling"] = score_change(np.outer(growth, fouling), [])
    wash_cycle = flight_count - FLIGHTS_AFTER_WASH
    changes["fouling, then a wash"] = score_change(
        np.outer(growth * (history.cycle <= wash_cycle), fouling),
        [Event(engine_id=name, cycle=wash_cycle, event="wash") for name in history.engine_ids],
    )
    overhauls = {
        f"at cycle {factor * flight_count:,}": _compare_lives(
            control, replay_history(bundle, repeat_after_overhaul(history, factor * flight_count))
        )
        for factor in OVERHAUL_AGE_FACTORS
    }
    return {
        "life with a change, over life without": changes,
        "life after an overhaul, over life from new": overhauls,
    }


def add_health_change(bundle: Bundle, history: History, health: FloatArray) -> History:
    """Add the hybrid net's response to `health` (n, health) to the outputs of `history`."""
    model, sensors = get_engine_model(bundle), history.sensors.copy()
    inputs = model.inputs.select_columns(sensors)
    response = model.predict_outputs(inputs, health) - model.predict_outputs(inputs, 0 * health)
    sensors[:, model.outputs.columns] += response
    return replace(history, sensors=sensors)


def repeat_after_overhaul(history: History, overhaul_cycle: int) -> History:
    """Return `history`, then a shop visit of every component, then the same readings again."""
    rows = np.tile(np.arange(len(history)), 2)
    cycle = np.append(history.cycle, history.cycle + overhaul_cycle)
    order = np.lexsort((cycle, history.engine[rows]))
    visits = [
        Event(engine_id=name, cycle=overhaul_cycle, event="shop_visit")
        for name in history.engine_ids
    ]
    repeated = [
        msgspec.structs.replace(e, cycle=(e.cycle or 0) + overhaul_cycle) for e in history.events
    ]
    return replace(
        history,
        engine=history.engine[rows[order]],
        cycle=cycle[order],
        phase=[history.phase[row] for row in rows[order]],
        sensors=history.sensors[rows[order]],
        events=history.events + visits + repeated,
    )


def score_life_bands(bundle: Bundle, history: History) -> dict[str, dict[str, float]]:
    assert bundle.manifest.life
    replay = replay_history(bundle, history)
    true_lives = compute_life_labels(history, (), replay.engine, replay.cycle).remaining_cycles
    has_life = np.isfinite(replay.lives[:, MEDIAN])
    masks = {
        f"{low:g} to {high:g} cycles": has_life & (true_lives >= low) & (true_lives < high)
        for low, high in pairwise(LIFE_BAND_EDGES)
    }
    return {
        name: {
            "readings": int(mask.sum()),
            "RMSE of the restricted mean": compute_restricted_rmse(
                replay.lives[mask], true_lives[mask], bundle.manifest.life.horizon
            ),
            "coverage, %": compute_coverage(replay.lives[mask], true_lives[mask]),
        }
        for name, mask in masks.items()
        if mask.any()
    }


def score_exhausted_margin(bundle: Bundle, engine: Engine, history: History) -> dict[str, float]:
    """Add wear to the last flights of each life, so that the margin falls well below zero."""
    remaining_cycles = history.cycle[history.get_last_rows()][history.engine] - history.cycle
    mask = remaining_cycles < THREE_SHAFT_RECORD_FLIGHTS
    growth = 1 - remaining_cycles[mask] / THREE_SHAFT_RECORD_FLIGHTS
    health = np.outer(growth, compute_fault_health(engine, "hpt", OVERRUN_EFFICIENCY_LOSS, 0))
    replay = replay_history(bundle, add_health_change(bundle, history.select_rows(mask), health))
    medians = replay.lives[replay.smoothed_margin < EXHAUSTED_MARGIN_KELVIN, MEDIAN]
    return {"readings": len(medians), "largest median life": float(medians.max(initial=0))}


def _compare_lives(control: ReplayResult, changed: ReplayResult) -> dict[str, float | None]:
    """Compare the medians at each engine's last reading."""
    ratios = changed.final_lives[:, MEDIAN] / np.maximum(control.final_lives[:, MEDIAN], 1)
    has_life = np.isfinite(ratios)
    alerted_control, alerted = (
        {alert.engine_id for alert in replay.alerts if alert.kind == "rul"}
        for replay in (control, changed)
    )
    quantiles = {"smallest": 0.0, "median": 0.5, "largest": 1.0}
    return (
        {"no life, %": round(100 * float(np.mean(~has_life)), 1)}
        | {
            name: round(float(np.quantile(ratios[has_life], level)), 2) if has_life.any() else None
            for name, level in quantiles.items()
        }
        | {"new life alerts, %": round(100 * len(alerted - alerted_control) / len(ratios), 1)}
    )
