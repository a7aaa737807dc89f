"""Score the diagnosis on what a textbook fault lacks: years of service, maintenance, other ratios
of flow to efficiency, other noise, and another compressor map.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track
from scipy.signal import lfilter

from stream_monitor.arrays import FloatArray
from stream_monitor.bundle.loader import Bundle
from stream_monitor.bundle.manifest import SENSOR_PREFIX
from stream_monitor.messages import Alert
from training.engine import Engine
from training.engine.variation import list_map_parameters, perturb_design
from training.evaluation.bayes_limit import read_influence_table
from training.evaluation.streams import FAULTY_FLIGHTS, HEALTHY_FLIGHTS, ONSET_CYCLE
from training.fleet.faults import (
    FLOW_RATIO,
    compute_fault_health,
    get_fault_name,
    get_level_size,
    list_fault_sites,
    sample_production_scatter,
)
from training.fleet.scenarios import add_fault, make_healthy_scenario
from training.fleet.simulator import (
    FleetSimulator,
    OutputModel,
    Scenario,
    concatenate_histories,
    make_thermodynamic_model,
)
from training.fleet.wear import FOULING_SEVERITY
from training.history import History
from training.replay import replay_history
from training.simulated_fleet import transfer_fault_response

# The counts are for an effort of 1.
SHORT_ENGINE_COUNT, LONG_ENGINE_COUNT, NOISE_FLIGHT_COUNT = 400, 40, 200_000
LASTING_FLIGHTS, GROWTH_FLIGHTS, FLIGHTS_PER_NOISY_ENGINE = 3000, 1000, 500
EARLY_ONSET_CYCLE = 3
FAULT_SIZE_RANGE = (1.5, 4.0)  # %
# The ranges of flow change over efficiency loss, by name: for compressors, then for turbines.
FLOW_RATIO_RANGES = {
    "NASA's ProDiMES": ((1.0, 2.0), (0.5, 1.0)),
    "from 0 to 4": ((0.0, 4.0), (0.0, 4.0)),
    "deposits in turbines": ((1.0, 2.0), (-2.0, -0.5)),
}
MIN_ENGINE_COUNT, ENGINES_PER_MAP = 8, 4
OTHER_MAP_SIGMAS = (3.0, 4.0)  # in every parameter of the map's prior; training draws within 2
INPUT_OFFSET_STD, OUTPUT_OFFSET_STD, LARGE_OFFSET = 2.0, 0.3, 5.0  # σ of a reading's noise
NOISE_SCALE, STUDENT_DEGREES_OF_FREEDOM, AUTOCORRELATION = 1.6, 3, 0.45

NoiseSampler = Callable[[np.random.Generator, tuple[int, ...]], FloatArray]
# Each returns (engines, flights, sensors), in multiples of the stated σ.
NOISE_SAMPLERS: dict[str, NoiseSampler] = {
    f"{NOISE_SCALE} times the stated": lambda rng, shape: rng.normal(0, NOISE_SCALE, shape),
    f"Student t({STUDENT_DEGREES_OF_FREEDOM})": lambda rng, shape: rng.standard_t(
        STUDENT_DEGREES_OF_FREEDOM, shape
    ),
    f"autocorrelation {AUTOCORRELATION}": lambda rng, shape: lfilter(
        [np.sqrt(1 - AUTOCORRELATION**2)], [1, -AUTOCORRELATION], rng.normal(size=shape), axis=1
    ),
}


def evaluate_service_cases(
    bundle: Bundle, engine: Engine, seed: int, effort: float, influence_path: Path | None = None
) -> dict[str, Any]:
    """Rates are in per cent. `influence_path` gives another model's response to health."""
    output_model = make_thermodynamic_model(engine)
    if influence_path:
        output_model = make_influence_model(engine, influence_path)
    simulator = FleetSimulator(engine, bundle.manifest.sensors, output_model)
    report: dict[str, Any] = {}
    cases = list(ServiceTrials(bundle, simulator, seed, effort).generate_cases())
    for section, name, run_case in track(cases, "In service", console=Console(stderr=True)):
        report.setdefault(section, {})[name] = run_case()
    return report


def make_influence_model(engine: Engine, influence_path: Path) -> OutputModel:
    """Our nominal engine, with the linear response to health of an influence table."""
    influence = read_influence_table(influence_path).loc[engine.health_names, engine.spec.outputs]
    nominal_model, response = make_thermodynamic_model(engine), influence.to_numpy() / 100
    return lambda inputs, health: nominal_model(inputs, 0 * health) * (1 + health @ response)


class ServiceTrials:
    """Each case assigns its fault sites to its engines in turn."""

    def __init__(self, bundle: Bundle, simulator: FleetSimulator, seed: int, effort: float) -> None:
        self.bundle, self.simulator, self.engine = bundle, simulator, simulator.engine
        self.rng, self.effort = np.random.default_rng([seed, 4]), effort
        self.sites, kinds = list_fault_sites(self.engine.health_names), self.engine.component_kinds
        self.compressors = [name for name, kind in kinds.items() if kind == "compressor"]

    def generate_cases(self) -> Iterator[tuple[str, str, Callable[[], dict[str, Any]]]]:
        """Yield each case's report section, its row name, and the function that runs it."""
        section = "an M fault over a long time"
        yield section, f"unchanged for {LASTING_FLIGHTS} flights", self.measure_lasting_fault
        yield section, "of a compressor, with wear and washes", self.measure_fault_through_washes
        yield section, f"growing over {GROWTH_FLIGHTS} flights", self.measure_growing_fault
        section = f"a fault, {FAULTY_FLIGHTS} flights later"
        for event in ("install", "sensor_change", "wash", "shop_visit"):
            yield section, f"M, right after {event}", partial(self.measure_fault_after_event, event)
        yield section, "M, from the third reading", self.measure_early_fault
        for name in FLOW_RATIO_RANGES:
            yield section, f"flow ratios: {name}", partial(self.measure_flow_ratios, name)
        for sigmas in OTHER_MAP_SIGMAS:
            for name, sites in (("any fault", self.sites), ("an IPC fault", ["ipc"])):
                run_case = partial(self.measure_other_maps, "ipc", sigmas, sites)
                yield section, f"IPC maps {sigmas:.0f}σ away: {name}, L or M", run_case
        for event in ("install", "sensor_change"):
            yield "instruments' offsets", f"after {event}", partial(self.measure_offsets, event)
        for name, sampler in NOISE_SAMPLERS.items():
            yield "sound engines with other noise", name, partial(self.measure_noise, sampler)

    def measure_lasting_fault(self) -> dict[str, Any]:
        scenarios = []
        for scenario, site in self._generate_engines(
            LONG_ENGINE_COUNT, LASTING_FLIGHTS, self.sites
        ):
            health = sample_production_scatter(self.engine.health_names, 1, self.rng)
            unworn = replace(scenario, health=health.repeat(LASTING_FLIGHTS, axis=0), events=[])
            scenarios.append(self._add_medium_fault(unworn, site))
        return self._score_faults(scenarios)

    def measure_fault_through_washes(self) -> dict[str, Any]:
        engines = self._generate_engines(LONG_ENGINE_COUNT, LASTING_FLIGHTS, self.compressors)
        return self._score_faults([self._add_medium_fault(*engine) for engine in engines])

    def measure_growing_fault(self) -> dict[str, Any]:
        """The fault reaches the middle of class M, on top of normal wear."""
        scenarios = []
        for scenario, site in self._generate_engines(
            2 * LONG_ENGINE_COUNT, GROWTH_FLIGHTS, self.sites
        ):
            size = get_level_size(site, "M") * scenario.cycles / GROWTH_FLIGHTS
            scenarios.append(self._add_fault_health(scenario, site, size))
        return self._score_faults(scenarios)

    def measure_fault_after_event(self, event: str) -> dict[str, Any]:
        """A wash removes a compressor's whole fouling. A shop visit is of another component."""
        scenarios = []
        for scenario, site in self._generate_short_engines(self.sites):
            details: dict[str, Any] = {}
            restored = self.compressors if event == "wash" else []
            if event == "sensor_change":
                details["sensor"] = str(self.rng.choice(list(self.engine.spec.sensors)))
            elif event == "shop_visit":
                restored = [str(self.rng.choice([c for c in self.engine.components if c != site]))]
                details["components"] = tuple(restored)
            for component in restored:
                size = FOULING_SEVERITY * (scenario.cycles < ONSET_CYCLE)
                health = scenario.health + compute_fault_health(self.engine, component, size)
                scenario = replace(scenario, health=health)
            events = [scenario.make_event(event, HEALTHY_FLIGHTS, **details)]
            scenarios.append(self._add_medium_fault(replace(scenario, events=events), site))
        return self._score_faults(scenarios)

    def measure_early_fault(self) -> dict[str, Any]:
        flight_count = EARLY_ONSET_CYCLE - 1 + FAULTY_FLIGHTS
        engines = self._generate_engines(SHORT_ENGINE_COUNT, flight_count, self.sites)
        return self._score_faults([self._add_medium_fault(*e, EARLY_ONSET_CYCLE) for e in engines])

    def measure_flow_ratios(self, range_name: str) -> dict[str, Any]:
        scenarios = []
        for scenario, site in self._generate_short_engines(self.engine.components):
            ratio = self.rng.uniform(*FLOW_RATIO_RANGES[range_name][site not in self.compressors])
            size = self.rng.uniform(*FAULT_SIZE_RANGE) * (scenario.cycles >= ONSET_CYCLE)
            scenarios.append(self._add_fault_health(scenario, site, size, ratio))
        return self._score_faults(scenarios)

    def measure_other_maps(
        self, component: str, sigmas: float, sites: Sequence[str]
    ) -> dict[str, Any]:
        """The map changes the response to every fault, and not the healthy engine."""
        scenarios = [
            add_fault(
                self.engine,
                scenario,
                site,
                get_level_size(site, "LM"[self.rng.integers(2)]),
                ONSET_CYCLE,
            )
            for scenario, site in self._generate_short_engines(sites)
        ]
        design, histories = self.engine.cycle.design, []
        parameters = [p for p in list_map_parameters(design) if component in p.path]
        for indices in batched(range(len(scenarios)), ENGINES_PER_MAP, strict=False):
            z_scores = sigmas * self.rng.choice([-1.0, 1.0], len(parameters))
            variant = self.engine.with_design(perturb_design(design, parameters, z_scores))
            model = transfer_fault_response(self.simulator, make_thermodynamic_model(variant))
            simulator = replace(self.simulator, output_model=model)
            histories.append(simulator.simulate_history([scenarios[i] for i in indices], self.rng))
        return self._score_faults(scenarios, concatenate_histories(histories))

    def measure_offsets(self, event: str) -> dict[str, Any]:
        """One sensor gets a large offset. At an install, every sensor also gets a normal one."""
        spec, scenarios = self.engine.spec, []
        for scenario, sensor in self._generate_engines(
            SHORT_ENGINE_COUNT, 3 * HEALTHY_FLIGHTS, list(spec.sensors)
        ):
            offsets = {sensor: LARGE_OFFSET * float(self.rng.choice([-1, 1]))}
            if event == "install":
                stds = dict.fromkeys(spec.inputs, INPUT_OFFSET_STD) | dict.fromkeys(
                    spec.outputs, OUTPUT_OFFSET_STD
                )
                offsets = {name: self.rng.normal(0, std) for name, std in stds.items()} | offsets
            biases: dict[str, FloatArray] = {
                name: size * (scenario.cycles >= ONSET_CYCLE) for name, size in offsets.items()
            }
            changed_sensor = sensor if event == "sensor_change" else None
            events = [scenario.make_event(event, HEALTHY_FLIGHTS, sensor=changed_sensor)]
            scenarios.append(replace(scenario, biases=biases, events=events))
        alerts = self._replay_alerts(self.simulator.simulate_history(scenarios, self.rng))
        faults = [alert for alert in alerts if alert.kind == "fault" and alert.state == "open"]
        unqualified = [alert for alert in faults if SENSOR_PREFIX not in alert.summary]
        return {
            title: round(100 * len({alert.engine_id for alert in selected}) / len(scenarios), 1)
            for title, selected in (
                ("any alert", alerts),
                ("a fault's alert", faults),
                ("one that names no sensor", unqualified),
            )
        }

    def measure_noise(self, sample_noise: NoiseSampler) -> dict[str, Any]:
        engine_count = NOISE_FLIGHT_COUNT // FLIGHTS_PER_NOISY_ENGINE
        engines, names = (
            self._generate_engines(engine_count, FLIGHTS_PER_NOISY_ENGINE, self.sites),
            list(self.engine.spec.sensors),
        )
        healthy = [scenario for scenario, _ in engines]
        noise = sample_noise(self.rng, (len(healthy), FLIGHTS_PER_NOISY_ENGINE, len(names)))
        scenarios = [
            replace(scenario, biases=dict(zip(names, errors.T, strict=True)))
            for scenario, errors in zip(healthy, noise, strict=True)
        ]
        history = self.simulator.simulate_history(scenarios, self.rng, noise_scale=0)
        alert_count = len({alert.id for alert in self._replay_alerts(history)})
        return {
            "flights": len(history),
            "false alerts": alert_count,
            "in 10,000 flights": round(1e4 * alert_count / len(history), 2),
        }

    def _generate_engines(
        self, engine_count: int, flight_count: int, subjects: Sequence[str]
    ) -> Iterator[tuple[Scenario, str]]:
        """Yield healthy engines, each with the next of `subjects`."""
        cycles = np.arange(1, flight_count + 1)
        for index in range(max(round(self.effort * engine_count), MIN_ENGINE_COUNT)):
            scenario = make_healthy_scenario(self.engine, str(index), cycles, self.rng)
            yield scenario, subjects[index % len(subjects)]

    def _generate_short_engines(self, sites: Sequence[str]) -> Iterator[tuple[Scenario, str]]:
        return self._generate_engines(SHORT_ENGINE_COUNT, HEALTHY_FLIGHTS + FAULTY_FLIGHTS, sites)

    def _add_medium_fault(
        self, scenario: Scenario, site: str, onset: int = ONSET_CYCLE
    ) -> Scenario:
        return add_fault(self.engine, scenario, site, get_level_size(site, "M"), onset)

    def _add_fault_health(
        self, scenario: Scenario, site: str, size: FloatArray, ratio: float = FLOW_RATIO
    ) -> Scenario:
        """`size` is (flights,), in per cent."""
        health = scenario.health + compute_fault_health(self.engine, site, size, ratio)
        return replace(scenario, health=health, faults=[get_fault_name(site)])

    def _replay_alerts(self, history: History) -> list[Alert]:
        """Omit the alerts of life and margin, which are due to wear, and of raw values."""
        alerts = replay_history(self.bundle, history).alerts
        return [
            alert
            for alert in alerts
            if alert.kind not in ("rul", "exceedance") and alert.subject != "egt_margin"
        ]

    def _score_faults(
        self, scenarios: Sequence[Scenario], history: History | None = None
    ) -> dict[str, Any]:
        """A fault counts if its alert opened and never closed."""
        states: dict[str, dict[str, set[str]]] = {scenario.engine_id: {} for scenario in scenarios}
        history = history or self.simulator.simulate_history(scenarios, self.rng)
        for alert in self._replay_alerts(history):
            states[alert.engine_id].setdefault(alert.subject, set()).add(alert.state)
        is_open = np.array([states[s.engine_id].get(s.faults[0]) == {"open"} for s in scenarios])
        has_other = np.array([bool(states[s.engine_id].keys() - s.faults) for s in scenarios])
        sites = np.array([scenario.faults[0] for scenario in scenarios])
        by_site = {str(site): 100 * is_open[sites == site].mean() for site in np.unique(sites)}
        worst_site = min(by_site, key=by_site.__getitem__)
        return {
            "engines": len(scenarios),
            "alert open": round(100 * is_open.mean(), 1),
            "and no other subject": round(100 * (is_open & ~has_other).mean(), 1),
            "worst fault": f"{worst_site}, {by_site[worst_site]:.0f}",
        }
