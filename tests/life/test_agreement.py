"""The shipped bundles' lives agree with the margin, the faults and the overhauls."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_monitor.bundle.loader import load_bundle
from stream_monitor.demo.fleet import generate_demo_fleet
from stream_monitor.pipeline import Monitor
from stream_monitor.pipeline.limits import TypeLimits
from stream_monitor.pipeline.prognosis.life_summary import WINDOW_COUNT
from tests.pipeline.simulated_engine import (
    HPC_FAULT,
    HPT_FAULT,
    LPT_FAULT,
    SimulatedEngine,
    list_alert_changes,
    load_cached_bundle,
    process_messages,
)

RELEASED_BUNDLE = Path(__file__).parents[1] / "released" / "0.1.0" / "bundle"


def simulate_final_assessment(health=(), offsets=(), bundle="three-shaft", limits=None):
    """Every call has the same noise. The changes apply to the last 60 of 160 flights."""
    engine = SimulatedEngine(bundle)
    readings = engine.simulate_flights(100) + engine.simulate_flights(60, health, offsets)
    return engine.process_messages(readings, limits).assessments[-1]


def test_the_median_life_is_zero_at_zero_margin():
    engine = SimulatedEngine()
    readings = [
        reading
        for loss in np.linspace(0, 2.8, 40)
        for reading in engine.simulate_flights(
            25, dict.fromkeys(("ipc", "hpc", "hpt", "ipt"), (-loss, 0))
        )
    ]
    assessments = engine.process_messages(readings).assessments
    assert {a.rul.median for a in assessments if a.egt_trend.smoothed < -3} == {0}
    assert min(a.rul.median for a in assessments if a.egt_trend.smoothed > 20) > 200


@pytest.mark.parametrize("seed", range(4))
def test_the_median_life_is_positive_while_a_short_record_has_margin(seed):
    bundle = load_cached_bundle("three-shaft")
    fleet = generate_demo_fleet(bundle, seed=2 * seed)
    (engine_id,) = (t.engine_id for t in fleet.ground_truth if t.description.startswith("old"))
    results = process_messages(
        Monitor(bundle), [m for m in fleet.messages if m.engine_id == engine_id]
    )
    assert min(a.rul.median for a in results.assessments if a.egt_trend.smoothed > 2) > 20


def test_a_lower_red_line_shortens_the_life():
    limits = {"three-shaft": TypeLimits(egt_redline=880)}
    assessment = simulate_final_assessment(limits=limits)
    assert assessment.egt_trend.smoothed < -3
    assert assessment.rul.median == 0


@pytest.mark.parametrize("fault", [HPC_FAULT, HPT_FAULT, LPT_FAULT, {"lpt": (-0.5, 3.0)}], ids=str)
def test_a_fault_does_not_increase_the_life(fault):
    assert (
        simulate_final_assessment(fault).rul.median < 1.03 * simulate_final_assessment().rul.median
    )


def test_the_life_follows_a_fault_while_the_egt_is_missing():
    healthy, faulty = (
        simulate_final_assessment(health, {"T5": None}) for health in ({}, HPT_FAULT)
    )
    assert healthy.egt_margin is None
    assert healthy.rul.median == pytest.approx(simulate_final_assessment().rul.median, rel=0.1)
    assert faulty.rul.median < 0.95 * healthy.rul.median


@given(
    st.lists(st.floats(-30, 100), min_size=WINDOW_COUNT + 1, max_size=WINDOW_COUNT + 1),
    st.floats(1, 5000),
    st.floats(0, 50),
)
def test_quantiles_are_ordered_and_never_rise_as_the_margin_falls(margins, age, loss):
    published, *averages = margins
    lags = np.minimum([5, 14, 40, 110, 400, np.inf, np.inf], age / 2)
    features = np.array([[published, *(lags + 1), *lags, *averages]] * 2)
    features[1, [0, *range(-WINDOW_COUNT, -2)]] -= loss  # all but the whole run and the baseline
    before, after = load_cached_bundle("three-shaft").run_net("life.onnx", features=features)[0]
    median, low, high, _ = before
    assert 0 <= low <= median <= high
    assert (after <= before * (1 + 1e-4) + 0.01).all()


@pytest.mark.parametrize("age", [150, 3000])
@pytest.mark.parametrize(
    "bundle", ["cmapss", "three-shaft", RELEASED_BUNDLE], ids=["cmapss", "three-shaft", "released"]
)
def test_an_overhauled_engine_has_the_life_of_a_new_one(bundle, age):
    engine = SimulatedEngine(load_bundle(bundle))
    readings = engine.simulate_flights(60)
    expected = engine.process_messages(readings).assessments[-1].rul.median
    engine.cycle = age - 100
    history = engine.simulate_flights(100, {"hpc": (-0.6, -0.6)}) + engine.create_event(
        "shop_visit"
    )
    history += [reading | {"cycle": age + reading["cycle"]} for reading in readings]
    assert engine.process_messages(history).assessments[-1].rul.median == pytest.approx(
        expected, rel=0.1
    )


@pytest.mark.parametrize("fault", [HPT_FAULT, LPT_FAULT], ids=str)
def test_out_of_distribution_wear_gives_a_note_and_no_life(fault):
    assessment = simulate_final_assessment(fault, bundle="cmapss")
    assert (assessment.status, assessment.rul) == ("ok", None)
    assert "unlike any in the model's training data" in assessment.note


def test_a_leak_or_fouling_raises_no_life_alert_and_known_wear_keeps_its_life():
    bundle = load_cached_bundle("cmapss")
    fleet = generate_demo_fleet(bundle, seed=0)
    results = {
        truth.description.partition(",")[0]: process_messages(
            Monitor(bundle), [m for m in fleet.messages if m.engine_id == truth.engine_id]
        )
        for truth in fleet.ground_truth
    }
    assert results["bleed valve leak"].assessments[-1].rul is None
    for description in ("bleed valve leak", "fouling"):
        assert list_alert_changes(results[description], "rul") == []
    assert results["fouling"].assessments[-1].rul
    for description in ("sound", "wears out"):
        assert all(assessment.rul for assessment in results[description].assessments)


@pytest.mark.parametrize("fan_health", [(-0.8, -1.6), (-1.35, -2.7)], ids=str)
def test_a_fan_fault_is_not_taken_for_the_reverse_of_the_fleets_fan_wear(fan_health):
    assert simulate_final_assessment({"fan": fan_health}, bundle="cmapss").rul is None


@pytest.mark.parametrize("seed", range(5))
def test_growing_fouling_gives_no_life_and_no_life_alert(seed):
    engine = SimulatedEngine("cmapss", seed=seed)
    readings = [
        reading
        for loss in np.linspace(0, 0.3, 60)
        for reading in engine.simulate_flights(
            1, dict.fromkeys(("fan", "lpc", "hpc"), (-loss, -2 * loss))
        )
    ]
    results = engine.process_messages(readings)
    assert results.assessments[-1].rul is None
    assert list_alert_changes(results, "rul") == []


def replace_cycles_with_times(readings):
    start = datetime(2026, 1, 1, tzinfo=UTC)
    return [r | {"cycle": None, "time": start + timedelta(days=r["cycle"])} for r in readings]


def test_readings_with_no_cycle_have_a_shorter_lower_bound_than_those_of_a_new_engine():
    engine = SimulatedEngine("cmapss")
    readings = engine.simulate_flights(10)
    new = engine.process_messages(readings).assessments[-1]
    unknown_age = engine.process_messages(replace_cycles_with_times(readings)).assessments[-1]
    assert new.cycle == unknown_age.cycle == 10
    assert unknown_age.rul.low < 0.9 * new.rul.low


def test_a_released_bundle_gives_a_note_and_no_life_for_readings_with_no_cycle():
    engine = SimulatedEngine(load_bundle(RELEASED_BUNDLE))
    readings = replace_cycles_with_times(engine.simulate_flights(20))
    assessment = engine.process_messages(readings).assessments[-1]
    assert assessment.rul is None
    assert "needs a `cycle`" in assessment.note


@pytest.mark.parametrize("seed", range(5))
def test_a_sudden_fault_opens_a_life_alert_only_if_the_life_model_knows_it(seed):
    for fault, expected in (({"lpt": (-0.7, 1.4)}, []), (HPC_FAULT, [("life", "open")])):
        engine = SimulatedEngine("cmapss", seed=seed)
        readings = engine.simulate_flights(50) + engine.simulate_flights(40, fault)
        assert list_alert_changes(engine.process_messages(readings), "rul") == expected
