import numpy as np
import pytest

from tests.pipeline.simulated_engine import (
    FOULING,
    HPC_FAULT,
    HPT_FAULT,
    LPT_FAULT,
    SimulatedEngine,
    list_alert_changes,
    process_messages,
)


@pytest.mark.parametrize("steady", [False, True])
@pytest.mark.parametrize("engine_type", ["three-shaft", "cmapss"])
def test_a_sudden_fault_is_diagnosed_with_its_severity_and_evidence(engine_type, steady):
    engine = SimulatedEngine(engine_type, steady=steady)
    results = engine.process_messages(
        engine.simulate_flights(40) + engine.simulate_flights(30, HPT_FAULT)
    )
    assert list_alert_changes(results) == [("hpt", "open")]
    alert = next(alert for alert in results.alerts if alert.kind == "fault")
    assert 41 < alert.cycle <= 45
    assert (alert.evidence["onset"], alert.evidence["causes"][0]["cause"]) == ("sudden", "hpt")
    seen, expected = np.array(
        [(d["seen"], d["expected"]) for d in alert.evidence["deltas"].values()]
    ).T
    assert np.corrcoef(seen, expected)[0, 1] > 0.9
    last = results.assessments[-1]
    assert (last.diagnosis.faults, last.diagnosis.severity) == (["hpt"], "M")
    assert min(last.health, key=lambda name: last.health[name].efficiency) == "hpt"


def test_a_fault_that_the_sensors_cannot_isolate_raises_one_alert_and_names_its_alternatives():
    engine = SimulatedEngine()
    lost = dict.fromkeys(set(engine.model.outputs.names) - {"T5", "N_LP", "p3"})
    results = engine.process_messages(
        engine.simulate_flights(60, offsets=lost) + engine.simulate_flights(60, HPC_FAULT, lost)
    )
    assert len(list_alert_changes(results)) == 1
    alert = next(alert for alert in results.alerts if alert.kind == "fault")
    assert "or else" in alert.summary
    assert "hpc" in [cause["cause"] for cause in alert.evidence["causes"]]
    diagnosis = results.assessments[-1].diagnosis
    assert diagnosis.fault is not None
    assert diagnosis.probability < 0.5


def test_a_large_fault_is_dated_from_its_own_onset_and_not_from_a_smaller_one():
    engine = SimulatedEngine(noise=0.5)
    small = {"hpc": (-0.7, -1.4)}
    results = engine.process_messages(
        engine.simulate_flights(40)
        + engine.simulate_flights(60, small)
        + engine.simulate_flights(10, small | HPT_FAULT)
    )
    alert = next(alert for alert in results.alerts if alert.subject == "hpt")
    assert alert.evidence["since_cycle"] == pytest.approx(101, abs=2)


@pytest.mark.parametrize("first", [{"T5": -60}, {"T5": None}], ids=["jumps", "is missing"])
def test_a_sensor_that_is_excluded_just_after_a_shop_visit_is_not_diagnosed_as_biased(first):
    engine, repaired = SimulatedEngine(noise=0.5), {"T5": -60}
    before = engine.simulate_flights(40) + engine.create_event("shop_visit")
    results = engine.process_messages(
        before
        + engine.simulate_flights(1, offsets=first)
        + engine.simulate_flights(40, offsets=repaired)
    )
    assert [a.summary for a in results.alerts if a.evidence.get("onset") == "sudden"] == []


def test_the_warm_up_ends_by_the_tenth_reading_and_a_note_explains_the_missing_diagnosis():
    engine = SimulatedEngine()
    first, *_, tenth = engine.process_messages(engine.simulate_flights(10)).assessments
    assert (first.status, first.diagnosis) == ("warming_up", None)
    assert "baseline" in first.note
    assert (tenth.status, tenth.diagnosis.fault) == ("ok", None)


def test_a_healthy_engine_alternating_between_sea_level_and_cruise_raises_no_alert():
    engine = SimulatedEngine("cmapss")
    altitude = engine.conditions[:, 0]
    regimes = engine.conditions[altitude < 1], engine.conditions[altitude > 34]
    readings = []
    for flight in range(80):
        engine.conditions = regimes[flight % 2]
        readings += engine.simulate_flights(1)
    assert engine.process_messages(readings).alerts == []


def test_two_simultaneous_faults_are_both_diagnosed():
    engine = SimulatedEngine()
    results = engine.process_messages(
        engine.simulate_flights(40) + engine.simulate_flights(10, HPC_FAULT | LPT_FAULT)
    )
    assert sorted(list_alert_changes(results)) == [("hpc", "open"), ("lpt", "open")]


def test_a_biased_probe_is_diagnosed_and_excluded_from_the_health_estimate():
    engine = SimulatedEngine()
    results = engine.process_messages(
        engine.simulate_flights(40) + engine.simulate_flights(30, offsets={"T3": 20})
    )
    last = results.assessments[-1]
    assert list_alert_changes(results) == [("T3", "open")]
    assert (last.diagnosis.fault, last.excluded) == ("sensor:T3", {"T3": "biased"})
    assert max(abs(component.efficiency) for component in last.health.values()) < 0.5


def test_a_changed_probe_closes_its_alert_and_may_have_an_offset_of_its_own():
    engine = SimulatedEngine()
    biased = engine.simulate_flights(40) + engine.simulate_flights(30, offsets={"T3": 20})
    results = engine.process_messages(
        biased
        + engine.create_event("sensor_change", sensor="T3")
        + engine.simulate_flights(100, offsets={"T3": -15})
    )
    assert [(alert.state, alert.cycle) for alert in results.alerts][-1] == ("closed", 70)
    assert results.assessments[-1].diagnosis.fault is None


def test_a_shift_that_fits_no_fault_is_unexplained():
    engine = SimulatedEngine()
    shift = {"T25": 20, "T3": -30, "p43": 9000, "N_IP": -70, "N_HP": -100}
    assert list_alert_changes(
        engine.process_messages(
            engine.simulate_flights(40) + engine.simulate_flights(10, offsets=shift)
        )
    ) == [("unexplained", "open")]


def test_a_fault_beyond_the_training_range_has_the_highest_severity():
    engine = SimulatedEngine()
    results = engine.process_messages(
        engine.simulate_flights(40) + engine.simulate_flights(10, {"hpt": (-4, 8)})
    )
    diagnosis = results.assessments[-1].diagnosis
    assert (diagnosis.fault, diagnosis.severity) == ("hpt", "H")


def test_slow_wear_of_one_component_is_diagnosed_as_gradual():
    engine = SimulatedEngine()
    readings = [engine.simulate_flights(1, {"hpt": (-0.002 * k, 0.004 * k)})[0] for k in range(900)]
    results = engine.process_messages(readings)
    assert list_alert_changes(results) == [("hpt", "open")]
    assert next(a for a in results.alerts if a.kind == "fault").evidence["onset"] == "gradual"


@pytest.mark.parametrize("reported", [True, False])
def test_a_wash_is_no_fault_and_shows_in_health(reported):
    engine = SimulatedEngine()
    results = engine.process_messages(
        engine.simulate_flights(60, FOULING)
        + reported * engine.create_event("wash")
        + engine.simulate_flights(60)
    )
    assert results.alerts == []
    assert sum(results.assessments[-1].health[name].efficiency for name in FOULING) > 0.5


def test_a_wash_does_not_clear_a_turbine_fault_but_its_shop_visit_does():
    engine = SimulatedEngine()
    monitor = engine.create_monitor()
    faulty = (
        engine.simulate_flights(40)
        + engine.simulate_flights(10, HPT_FAULT)
        + engine.create_event("wash")
        + engine.simulate_flights(40, HPT_FAULT)
    )
    other_visit = engine.create_event("shop_visit", components=["fan"]) + engine.simulate_flights(
        20, HPT_FAULT
    )
    assert list_alert_changes(process_messages(monitor, faulty + other_visit)) == [("hpt", "open")]
    repaired = process_messages(
        monitor, engine.create_event("shop_visit", components=["HPT"]) + engine.simulate_flights(60)
    )
    assert list_alert_changes(repaired) == [("hpt", "closed")]
    assert repaired.assessments[-1].health["hpt"].efficiency == pytest.approx(0, abs=0.4)


def test_an_unreported_repair_closes_the_alert_on_the_evidence():
    engine = SimulatedEngine()
    results = engine.process_messages(
        engine.simulate_flights(40)
        + engine.simulate_flights(30, HPT_FAULT)
        + engine.simulate_flights(40)
    )
    assert list_alert_changes(results) == [("hpt", "open"), ("hpt", "closed")]


def test_another_aircrafts_instruments_are_no_fault_after_an_install():
    engine = SimulatedEngine()
    results = engine.process_messages(
        engine.simulate_flights(60)
        + engine.create_event("install")
        + engine.simulate_flights(100, offsets={"T1": 4})
    )
    assert results.alerts == []
