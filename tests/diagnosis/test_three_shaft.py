"""The shipped bundle on the fleet paper's protocol and on streams, with small samples."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from stream_monitor.pipeline.model import get_engine_model
from tests.pipeline.simulated_engine import load_cached_bundle
from tests.requirements import require_data
from training.engine import Engine, load_spec
from training.engine.variation import TunableParameter, perturb_design
from training.evaluation.bayes_limit import compute_bayes_limit, read_influence_table
from training.evaluation.external_points import evaluate_external_points
from training.evaluation.paper_tables import evaluate_paper_protocol
from training.evaluation.service import NOISE_SAMPLERS, ServiceTrials
from training.evaluation.streams import StreamTrials, compute_calibration_error
from training.fleet.scenarios import add_fault, make_healthy_scenario
from training.fleet.simulator import FleetSimulator, make_thermodynamic_model
from training.replay import replay_history
from training.simulated_fleet import transfer_fault_response

BIN_DIRECTORY = Path(sys.executable).parent


@pytest.fixture(scope="module")
def engine():
    return Engine.from_spec(load_spec("three-shaft"))


def test_bayes_limit_on_the_pycycle_influence_matrix_matches_the_known_value(engine):
    influence = read_influence_table(require_data("pycycle/influence.csv"))
    sensors = load_cached_bundle("three-shaft").manifest.sensors
    limit = compute_bayes_limit(engine, influence, sensors, (), 1.0, np.random.default_rng(0))
    assert limit == pytest.approx(89.6, abs=1)


def test_single_flight_accuracy_exceeds_the_paper_and_approaches_the_bayes_limit(engine):
    means = evaluate_paper_protocol(load_cached_bundle("three-shaft"), engine, 0, 0.2, None)[
        "mean of the 18 rows"
    ]
    for name, target in {"Set 1": 98, "Set 2": 96, "Set 3": 96}.items():
        assert means[f"3σ, production scatter, {name}"]["ours"] >= target
    noisy = means["1σ, production scatter, Set 1"]
    assert (
        noisy["Bayes limit"] - 3 < noisy["ours"] < noisy["Bayes limit"] + 2
    )  # sampling error: ± 1


def test_streams_have_short_detection_delays_and_few_false_alerts(engine):
    bundle = load_cached_bundle("three-shaft")
    trials = StreamTrials(
        bundle,
        [FleetSimulator(engine, bundle.manifest.sensors, make_thermodynamic_model(engine))],
        100,
        0,
    )
    assert (
        trials.measure_detection(trials.make_fault_injector(("hpc", "M")))["named in 5 flights"]
        >= 99
    )
    assert trials.measure_detection(trials.make_fault_injector(("hpc", "L")))["named in 10"] >= 90
    assert trials.measure_detection(trials.make_bias_injector("p43", 5))["and nothing else"] >= 90
    assert (
        trials.measure_detection(trials.make_fault_injector(("hpc", "M"), ("lpt", "M")))[
            "named in 10"
        ]
        >= 80
    )
    assert trials.measure_false_alerts(100_000, report_washes=True)["in 10,000 flights"] <= 1


@pytest.fixture
def service_trials(engine):
    """The bundle's net stands in for the thermodynamic model, which is ten times slower."""
    bundle = load_cached_bundle("three-shaft")
    simulator = FleetSimulator(
        engine, bundle.manifest.sensors, get_engine_model(bundle).predict_outputs
    )
    return ServiceTrials(bundle, simulator, 0, 0.25)


def test_faults_keep_their_alerts_through_years_of_wear_and_washes(service_trials):
    assert service_trials.measure_fault_through_washes()["alert open"] >= 90


@pytest.mark.parametrize("event", ["install", "sensor_change", "wash"])
def test_a_fault_on_the_first_flight_after_maintenance_is_found(service_trials, event):
    assert service_trials.measure_fault_after_event(event)["alert open"] >= 95


@pytest.mark.parametrize("event", ["install", "sensor_change"])
def test_a_new_instruments_offset_is_no_component_fault(service_trials, event):
    assert service_trials.measure_offsets(event)["one that names no sensor"] <= 1


@pytest.mark.parametrize("noise", NOISE_SAMPLERS)
def test_misspecified_noise_raises_few_alerts(service_trials, noise):
    report = service_trials.measure_noise(NOISE_SAMPLERS[noise])
    assert report["in 10,000 flights"] <= 4.5  # 3, plus two sampling errors


def test_diagnosis_generalizes_to_the_pycycle_engine():
    report = evaluate_external_points(
        load_cached_bundle("three-shaft"), require_data("pycycle/points.csv"), 0, 0.5
    )
    assert report["right component and no other in 10 flights, per cent"] >= 95
    assert report["alerts in 10,000 sound flights"] <= 1


def test_calibration_error_is_the_difference_between_confidence_and_accuracy():
    probabilities = np.array([0.9] * 10 + [0.6] * 10)
    assert compute_calibration_error(
        probabilities, np.array([True] * 15 + [False] * 5)
    ) == pytest.approx(0.1)


def test_analyze_raises_margin_and_life_alerts_on_a_simulated_life(tmp_path):
    subprocess.run(
        [BIN_DIRECTORY / "stream-monitor-train", "simulate", "--engines", "1", "--out", tmp_path],
        check=True,
    )
    arguments = [
        "analyze",
        tmp_path / "messages.jsonl",
        "--engine-type",
        "three-shaft",
        "--out",
        tmp_path,
    ]
    subprocess.run([BIN_DIRECTORY / "stream-monitor", *arguments], check=True)
    truth_rows = list(csv.DictReader((tmp_path / "truth.csv").open()))
    assert len((tmp_path / "assessments.jsonl").read_text().splitlines()) == len(truth_rows)
    alerts = map(json.loads, (tmp_path / "alerts.jsonl").read_text().splitlines())
    assert {"egt_margin", "life"} <= {alert["subject"] for alert in alerts}


def test_an_ipc_without_variable_stators_does_not_make_a_fault_look_like_a_speed_bias(engine):
    """Its speed responds 2.5 times as much to each fault as with the map that training had."""
    bundle = load_cached_bundle("three-shaft")
    flow_slope = TunableParameter(("compressors", "ipc", "map", "flow_slope"), 1.0, 0)
    variant = engine.with_design(perturb_design(engine.cycle.design, [flow_slope], np.log([0.4])))
    nominal = FleetSimulator(engine, bundle.manifest.sensors, make_thermodynamic_model(engine))
    model = transfer_fault_response(nominal, make_thermodynamic_model(variant))
    trials = StreamTrials(bundle, [FleetSimulator(engine, nominal.sensors, model)], 40, 0)
    scores = trials.measure_detection(trials.make_fault_injector(("ipt", "M")))
    assert scores["and nothing else"] >= 90


def test_a_leak_that_raises_the_egt_by_14_kelvin_seldom_opens_the_alert_for_22(service_trials):
    engine, rng = service_trials.engine, np.random.default_rng(0)
    healthy = (make_healthy_scenario(engine, str(k), np.arange(1, 41), rng) for k in range(600))
    scenarios = [add_fault(engine, scenario, "hpc.leak", 3.0, 31) for scenario in healthy]
    history = service_trials.simulator.simulate_history(scenarios, rng)
    alerts = replay_history(service_trials.bundle, history).alerts
    assert len({a.engine_id for a in alerts if a.subject == "egt_rise"}) < 0.08 * len(scenarios)
