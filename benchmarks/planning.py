"""Compares the fleet page's planning with the truth of a simulated `three-shaft` fleet.

Each engine is stopped at a random point of its life, and all of those points are on one date.
"""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import msgspec
import numpy as np

from benchmarks.result import BenchmarkResult
from stream_monitor.bundle.loader import Bundle, load_bundle
from stream_monitor.messages import Reading
from stream_monitor.pipeline import Monitor
from stream_monitor.report import Report
from stream_monitor.report.fleet import build_planned_fleet
from stream_monitor.report.payloads import EngineSummary, TypePlan
from stream_monitor.report.planning import plan_fleet
from tests.pipeline.simulated_engine import process_messages
from training.engine import Engine
from training.engine.spec import load_spec
from training.fleet.scenarios import LifeGenerator
from training.fleet.simulator import FleetSimulator, Scenario, make_thermodynamic_model
from training.fleet.wear import EROSION_EXPONENT
from training.fuel import compute_fuel_penalty

ENGINE_TYPE = "three-shaft"
ENGINE_COUNT = 150
READING_INTERVAL = 4  # cycles
MIN_AGE = 200  # cycles
CYCLES_PER_DAY_RANGE = (3, 7)
TODAY = datetime(2026, 1, 1, tzinfo=UTC)


class EngineTruth(NamedTuple):
    fuel_penalty: float  # per cent, since the first flight
    wash_recovery: float  # K
    removal_time: datetime


def _compute_truth(generator: LifeGenerator, life: Scenario, age: int, rate: float) -> EngineTruth:
    """`life` has every cycle from 1. Its margin with no fouling is linear in cycle^exponent."""
    assert generator.margin_coefficients is not None
    margins = life.health @ generator.margin_coefficients[1:]
    clean_rows = np.array([0, *(event.cycle for event in life.events if event.event == "wash")])
    line = np.polyfit(life.cycles[clean_rows] ** EROSION_EXPONENT, margins[clean_rows], 1)
    first, last = compute_fuel_penalty(generator.engine, life.health[[0, age - 1]])
    return EngineTruth(
        fuel_penalty=last - first,
        wash_recovery=np.polyval(line, age**EROSION_EXPONENT) - margins[age - 1],
        removal_time=TODAY + timedelta(days=(len(life.cycles) - age) / rate),
    )


def simulate_fleet(bundle: Bundle, seed: int) -> tuple[Report, dict[str, EngineTruth]]:
    rng, sensors = np.random.default_rng(seed), bundle.manifest.sensors
    engine, names = Engine.from_spec(load_spec(ENGINE_TYPE)), [sensor.name for sensor in sensors]
    generator = LifeGenerator(engine, bundle.manifest.egt)
    simulator = FleetSimulator(engine, sensors, make_thermodynamic_model(engine))
    monitor, report, truths = Monitor(bundle), Report([bundle.manifest]), {}
    for engine_id in map(str, range(ENGINE_COUNT)):
        life, rate = generator.generate_scenario(engine_id, rng), rng.uniform(*CYCLES_PER_DAY_RANGE)
        age = int(rng.integers(MIN_AGE, len(life.cycles)))
        truths[engine_id] = _compute_truth(generator, life, age, rate)
        rows = slice((age - 1) % READING_INTERVAL, age, READING_INTERVAL)
        flown = replace(life, cycles=life.cycles[rows], health=life.health[rows])
        history = simulator.simulate_history([flown], rng)
        messages = [
            Reading(engine_id, cycle, dict(zip(names, values, strict=True)))
            for cycle, values in zip(history.cycle.tolist(), history.sensors.tolist(), strict=True)
        ] + [event for event in life.events if event.cycle < age]
        messages = [
            msgspec.structs.replace(each, time=TODAY - timedelta(days=(age - each.cycle) / rate))
            for each in sorted(messages, key=lambda message: message.cycle)
        ]
        results = process_messages(monitor, messages)
        report.add_messages(ENGINE_TYPE, results.assessments, events=results.events)
    return report, truths


def _score_errors(
    label: str, unit: str, pairs: list[tuple[float, float]]
) -> Iterator[BenchmarkResult]:
    """Each of `pairs` is an estimate and its truth."""
    estimate, truth = np.array(pairs).T
    yield BenchmarkResult(f"{label}: mean truth", unit, [truth.mean()])
    yield BenchmarkResult(f"{label}: mean error", unit, [np.mean(estimate - truth)])
    yield BenchmarkResult(f"{label}: RMS error", unit, [np.mean((estimate - truth) ** 2) ** 0.5])


def _score_coverage(label: str, is_covered: list[bool]) -> BenchmarkResult:
    label = f"{label}: within the 90% range, of {len(is_covered)}"
    return BenchmarkResult(label, "%", [100 * np.mean(is_covered)], "90")


def _score_removals(
    label: str, engines: list[EngineSummary], plan: TypePlan, truths: dict[str, EngineTruth]
) -> Iterator[BenchmarkResult]:
    pairs = [(e.removal, truths[e.engine_id].removal_time.date()) for e in engines if e.removal]
    is_covered = [each.earliest <= date <= (each.latest or date) for each, date in pairs]
    yield _score_coverage(f"{label}, dates", is_covered)
    months = [f"{date:%Y-%m}" for _, date in pairs]
    counts = [(forecast, months.count(forecast.month)) for forecast in plan.removals]
    yield _score_coverage(f"{label}, months", [each.low <= n <= each.high for each, n in counts])
    yield BenchmarkResult(f"{label}: expected in a year", "", [sum(f.expected for f, _ in counts)])
    yield BenchmarkResult(f"{label}: true in a year", "", [sum(n for _, n in counts)])


def score_planning(report: Report, truths: dict[str, EngineTruth]) -> Iterator[BenchmarkResult]:
    engines, (plan,) = build_planned_fleet(report)
    pairs = [(e.fuel_penalty.percent, truths[e.engine_id].fuel_penalty) for e in engines]
    yield from _score_errors("Fuel penalty", "%", pairs)
    washes = [(e.wash, truths[e.engine_id].wash_recovery) for e in engines]
    yield from _score_errors("Wash recovery", "K", [(wash.recovery, k) for wash, k in washes])
    yield _score_coverage("Wash recovery", [wash.low <= k <= wash.high for wash, k in washes])
    for label, is_due in (("due", True), ("not due", False)):
        mean = np.mean([kelvin for wash, kelvin in washes if wash.due == is_due])
        yield BenchmarkResult(f"Wash recovery: mean truth where {label}", "K", [mean])
    yield from _score_removals("Removals by life", engines, plan, truths)
    engines = [msgspec.structs.replace(each, life=None, removal=None) for each in engines]
    (plan,) = plan_fleet(engines, {}, TODAY)
    yield from _score_removals("Removals by margin", engines, plan, truths)


def run_benchmarks() -> Iterator[BenchmarkResult]:
    return score_planning(*simulate_fleet(load_bundle(ENGINE_TYPE), seed=17))
