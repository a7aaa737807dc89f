"""Score the whole pipeline on simulated streams: its false alert rate and its detection delay."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

from stream_monitor.arrays import BoolArray, FloatArray
from stream_monitor.bundle.loader import Bundle
from stream_monitor.bundle.manifest import SENSOR_PREFIX, UNEXPLAINED
from stream_monitor.messages import Alert
from training.engine import Engine
from training.fleet.faults import get_level_size, is_leak, list_fault_sites
from training.fleet.scenarios import add_fault, add_sensor_bias, make_healthy_scenario
from training.fleet.simulator import (
    FleetSimulator,
    Scenario,
    concatenate_histories,
    make_thermodynamic_model,
)
from training.history import History
from training.replay import replay_history

FaultInjector = Callable[[Scenario], Scenario]

HEALTHY_FLIGHTS = 30  # before the fault
FAULTY_FLIGHTS = 10
ONSET_CYCLE = HEALTHY_FLIGHTS + 1
ENGINES_PER_CASE = 400  # at an effort of 1
MAP_VARIANT_COUNT = 8
FALSE_ALERT_FLIGHTS = 1_000_000  # at an effort of 1
FALSE_ALERT_FLIGHTS_PER_ENGINE = 2500  # in a longer run, normal wear would exhaust the EGT margin
ENGINES_PER_REPLAY = 50  # bounds the memory of the false alert test
BIAS_SIZE = 5.0  # σ
DRIFT_SIZE = 8.0  # σ
DRIFT_CYCLES = 100
UNEXPLAINED_BIAS_SIZE = 10.0  # σ, on half of the outputs at once
CALIBRATION_BIN_COUNT = 10


def evaluate_streams(
    bundle: Bundle, engine: Engine, seed: int, effort: float = 1.0, vary_maps: bool = False
) -> dict[str, Any]:
    """Rates are in per cent. `vary_maps` uses component maps that are not in the training set."""
    rng = np.random.default_rng([seed, 1])
    simulators = [FleetSimulator(engine, bundle.manifest.sensors, make_thermodynamic_model(engine))]
    if vary_maps:
        simulators = [simulators[0].with_varied_maps(rng) for _ in range(MAP_VARIANT_COUNT)]
    engine_count = max(round(effort * ENGINES_PER_CASE), len(simulators))
    trials = StreamTrials(bundle, simulators, engine_count, seed)
    report: dict[str, Any] = defaultdict(dict)
    cases = list(_generate_cases(trials, round(effort * FALSE_ALERT_FLIGHTS)))
    for section, name, run_case in track(cases, "Streams", console=Console(stderr=True)):
        report[section][name] = run_case()
    probabilities, is_correct = np.array(trials.calibration_samples).T
    report["expected calibration error, ten flights after a change"] = round(
        compute_calibration_error(probabilities, is_correct), 4
    )
    return dict(report)


def group_opened_alerts(alerts: Iterable[Alert]) -> defaultdict[str, list[Alert]]:
    """Return the first message of each alert, by engine id."""
    seen_ids, alerts_by_engine = set(), defaultdict(list)
    for alert in alerts:
        if alert.id not in seen_ids:
            seen_ids.add(alert.id)
            alerts_by_engine[alert.engine_id].append(alert)
    return alerts_by_engine


def find_alerted_faults(alerts: Iterable[Alert], last_cycle: int) -> set[str]:
    """Return the fault names in the `fault` and `sensor` alerts up to `last_cycle`."""
    return {
        (SENSOR_PREFIX if alert.kind == "sensor" else "") + alert.subject
        for alert in alerts
        if alert.cycle <= last_cycle and alert.kind in ("fault", "sensor")
    }


def compute_calibration_error(probabilities: FloatArray, is_correct: BoolArray) -> float:
    """Return the expected calibration error, with bins of equal width."""
    bins = np.minimum(
        (probabilities * CALIBRATION_BIN_COUNT).astype(int), CALIBRATION_BIN_COUNT - 1
    )
    return float(np.abs(np.bincount(bins, probabilities - is_correct)).sum() / len(probabilities))


class StreamTrials:
    """Simulates and scores engines with production scatter, normal wear and injected faults."""

    def __init__(
        self, bundle: Bundle, simulators: Sequence[FleetSimulator], engine_count: int, seed: int
    ) -> None:
        self.bundle, self.simulators, self.engine_count = bundle, simulators, engine_count
        self.engine, self.rng = simulators[0].engine, np.random.default_rng(seed)
        # Each engine's final diagnosis: its probability, and whether it was correct.
        self.calibration_samples: list[tuple[float, bool]] = []

    def measure_detection(
        self,
        inject_fault: FaultInjector,
        faulty_flights: int = FAULTY_FLIGHTS,
        missing_sensor: str | None = None,
        early_flights: int = 5,
    ) -> dict[str, float]:
        """Return the detection rates, `early_flights` and `faulty_flights` after the onset."""
        cycles = np.arange(1, ONSET_CYCLE + faulty_flights)
        scenarios = [
            inject_fault(make_healthy_scenario(self.engine, str(index), cycles, self.rng))
            for index in range(self.engine_count)
        ]
        history = self._simulate_history(scenarios)
        if missing_sensor:
            column = list(self.engine.spec.sensors).index(missing_sensor)
            history.sensors[history.cycle > HEALTHY_FLIGHTS // 2, column] = np.nan
        replay = replay_history(self.bundle, history)
        alerts = group_opened_alerts(replay.alerts)
        diagnoses = dict(zip(history.engine_ids, replay.final_diagnoses, strict=True))
        scores, ignored = [], {f"{SENSOR_PREFIX}{missing_sensor}"}
        for scenario in scenarios:
            expected = set(scenario.faults)
            early, final = (
                find_alerted_faults(alerts[scenario.engine_id], HEALTHY_FLIGHTS + count) - ignored
                for count in (early_flights, faulty_flights)
            )
            has_wrong_component = any(
                not name.startswith(SENSOR_PREFIX) for name in final - expected
            )
            scores.append(
                (expected <= early, expected <= final, expected == final, has_wrong_component)
            )
            if faulty_flights == FAULTY_FLIGHTS and (diagnosis := diagnoses[scenario.engine_id]):
                is_correct = diagnosis.fault in expected if expected else diagnosis.fault is None
                self.calibration_samples.append((diagnosis.probability, is_correct))
        columns = (
            f"named in {early_flights} flights",
            f"named in {faulty_flights}",
            "and nothing else",
            "wrong component",
        )
        return dict(zip(columns, (100 * np.mean(scores, axis=0)).round(1).tolist(), strict=True))

    def measure_false_alerts(self, flight_count: int, report_washes: bool) -> dict[str, Any]:
        """Count alerts on fault-free engines. A life or margin alert is due to wear, not false."""
        cycles = np.arange(1, FALSE_ALERT_FLIGHTS_PER_ENGINE + 1)
        engine_count = max(flight_count // len(cycles), 1)
        false_count = wear_count = 0
        for start in range(0, engine_count, ENGINES_PER_REPLAY):
            scenarios = [
                make_healthy_scenario(self.engine, str(index), cycles, self.rng)
                for index in range(start, min(start + ENGINES_PER_REPLAY, engine_count))
            ]
            history = self._simulate_history(scenarios)
            if not report_washes:
                history = replace(history, events=[])
            for alerts in group_opened_alerts(replay_history(self.bundle, history).alerts).values():
                for alert in alerts:
                    if alert.kind == "rul" or alert.subject == "egt_margin":
                        wear_count += 1
                    else:
                        false_count += 1
        simulated_flights = engine_count * len(cycles)
        return {
            "flights": simulated_flights,
            "false alerts": false_count,
            "in 10,000 flights": round(1e4 * false_count / simulated_flights, 2),
            "life and margin alerts on worn engines": wear_count,
        }

    def make_fault_injector(self, *faults: tuple[str, str]) -> FaultInjector:
        """Each fault is a site and a level, such as ("hpc", "M")."""

        def inject_faults(scenario: Scenario) -> Scenario:
            for site, level in faults:
                size = get_level_size(site, level)
                scenario = add_fault(self.engine, scenario, site, size, ONSET_CYCLE)
            return scenario

        return inject_faults

    def make_bias_injector(self, sensor: str, size: float, ramp_cycles: int = 1) -> FaultInjector:
        """The bias has a random sign, and reaches `size` σ after `ramp_cycles`."""

        def inject_bias(scenario: Scenario) -> Scenario:
            signed_size = size * self.rng.choice([-1, 1])
            return add_sensor_bias(scenario, sensor, signed_size, ONSET_CYCLE, ramp_cycles)

        return inject_bias

    def inject_unexplained_shift(self, scenario: Scenario) -> Scenario:
        outputs = self.engine.spec.outputs
        for sensor in self.rng.choice(outputs, len(outputs) // 2, replace=False):
            scenario = self.make_bias_injector(sensor, UNEXPLAINED_BIAS_SIZE)(scenario)
        return replace(scenario, faults=[UNEXPLAINED])

    def _simulate_history(self, scenarios: Sequence[Scenario]) -> History:
        """Assign `scenarios` to the simulators round-robin."""
        return concatenate_histories(
            [
                simulator.simulate_history(assigned, self.rng)
                for index, simulator in enumerate(self.simulators)
                if (assigned := scenarios[index :: len(self.simulators)])
            ]
        )


def _generate_cases(
    trials: StreamTrials, false_alert_flights: int
) -> Iterator[tuple[str, str, Callable[[], dict[str, Any]]]]:
    """Yield each case's report section, its row name, and the function that runs it."""
    spec, sites = trials.engine.spec, list_fault_sites(trials.engine.health_names)
    measure = trials.measure_detection
    for name, flight_count, report_washes in (
        ("washes reported", false_alert_flights, True),
        ("washes not reported", false_alert_flights // 4, False),
    ):
        yield (
            "sound engines",
            name,
            partial(trials.measure_false_alerts, flight_count, report_washes),
        )
    yield "one fault", "none", partial(measure, trials.make_fault_injector())
    for site in sites:
        for level in ("L", "M"):
            injector = trials.make_fault_injector((site, level))
            yield "one fault", f"{site} {level}", partial(measure, injector)
    for sensor in spec.outputs + spec.inputs:
        injector = trials.make_bias_injector(sensor, BIAS_SIZE)
        yield f"a bias of {BIAS_SIZE:.0f}σ", sensor, partial(measure, injector)
    for pair in combinations([site for site in sites if not is_leak(site)], 2):
        injector = trials.make_fault_injector(*((site, "M") for site in pair))
        yield "two M faults", " and ".join(pair), partial(measure, injector)
    for sensor in spec.sensors:
        run_case = partial(measure, trials.make_fault_injector(("hpc", "M")), missing_sensor=sensor)
        yield "an M fault of the HPC, one sensor lost", sensor, run_case
    for sensor in spec.outputs[::4]:
        injector = trials.make_bias_injector(sensor, DRIFT_SIZE, DRIFT_CYCLES)
        run_case = partial(measure, injector, DRIFT_CYCLES, early_flights=60)
        yield f"a drift to {DRIFT_SIZE:.0f}σ over {DRIFT_CYCLES} flights", sensor, run_case
    run_case = partial(measure, trials.inject_unexplained_shift)
    yield "no known fault", "half the sensors shift", run_case
