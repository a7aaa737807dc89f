"""A fault keeps its alert until a repair or evidence of recovery, whatever else happens."""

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

IPC_FAULT = {"ipc": (-1.35, -2.7)}


def simulate_ramp(engine, flight_count, health, start, stop):
    """`health` is scaled from `start` to `stop`, in steps of five flights."""
    readings = []
    for flight in range(0, flight_count, 5):
        scale = start + (stop - start) * flight / flight_count
        scaled = {
            name: (scale * efficiency, scale * flow) for name, (efficiency, flow) in health.items()
        }
        readings += engine.simulate_flights(5, scaled)
    return readings


@pytest.mark.parametrize("health", [HPT_FAULT, IPC_FAULT], ids=["hpt", "ipc"])
def test_a_fault_that_never_changes_has_one_alert_after_3000_flights(health):
    engine, (component,) = SimulatedEngine(seed=1), health
    results = engine.process_messages(
        engine.simulate_flights(30) + engine.simulate_flights(2970, health)
    )
    assert {(alert.subject, alert.state) for alert in results.alerts if alert.kind != "rul"} == {
        (component, "open")
    }
    assert {a.diagnosis.fault for a in results.assessments[50:] if a.diagnosis} == {component}


def test_a_sensor_with_more_noise_than_the_model_allows_gives_no_second_fault():
    engine = SimulatedEngine()
    readings = engine.simulate_flights(30) + engine.simulate_flights(2970, HPT_FAULT)
    for reading in readings:
        reading["sensors"]["N_LP"] *= engine.rng.normal(1, 0.003)
    assert list_alert_changes(engine.process_messages(readings)) == [("hpt", "open")]


def test_three_consecutive_faults_are_all_diagnosed_and_a_repair_closes_only_its_own():
    engine = SimulatedEngine()
    monitor, remaining = engine.create_monitor(), HPC_FAULT | LPT_FAULT
    readings = engine.simulate_flights(40)
    for health in (HPC_FAULT, remaining, remaining | HPT_FAULT):
        readings += engine.simulate_flights(100, health)
    assert list_alert_changes(process_messages(monitor, readings)) == [
        ("hpc", "open"),
        ("lpt", "open"),
        ("hpt", "open"),
    ]
    results = process_messages(
        monitor,
        engine.create_event("shop_visit", components=["hpt"])
        + engine.simulate_flights(100, remaining),
    )
    assert list_alert_changes(results) == [("hpt", "closed")]
    assert sorted(results.assessments[-1].diagnosis.faults) == ["hpc", "lpt"]


def test_two_small_steps_of_one_component_add_up_to_a_medium_fault():
    engine = SimulatedEngine()
    results = engine.process_messages(
        engine.simulate_flights(40)
        + engine.simulate_flights(100, {"hpt": (-0.75, 1.5)})
        + engine.simulate_flights(100, {"hpt": (-1.5, 3.0)})
    )
    assert [results.assessments[row].diagnosis.severity for row in (139, 239)] == ["L", "M"]


@pytest.mark.parametrize("is_removed", [False, True])
def test_a_wash_closes_a_compressors_alert_only_if_it_removes_the_fault(is_removed):
    engine = SimulatedEngine()
    results = engine.process_messages(
        engine.simulate_flights(40, FOULING)
        + engine.simulate_flights(100, FOULING | {"hpc": (-1.75, -3.5)})
        + engine.create_event("wash")
        + engine.simulate_flights(100, {} if is_removed else HPC_FAULT)
    )
    assert list_alert_changes(results) == [("hpc", "open")] + is_removed * [("hpc", "closed")]


@pytest.mark.parametrize("recovery_flights", [0, 400], ids=["sudden", "slow"])
def test_an_old_fault_closes_on_the_evidence_of_an_unreported_recovery(recovery_flights):
    engine = SimulatedEngine()
    results = engine.process_messages(
        engine.simulate_flights(40)
        + engine.simulate_flights(200, HPT_FAULT)
        + simulate_ramp(engine, recovery_flights, HPT_FAULT, 1, 0)
        + engine.simulate_flights(80)
    )
    assert list_alert_changes(results) == [("hpt", "open"), ("hpt", "closed")]


@pytest.mark.parametrize("health", [HPC_FAULT, IPC_FAULT], ids=["hpc", "ipc"])
def test_a_fault_that_grows_over_1000_flights_is_found_and_is_not_later_classified_as_wear(health):
    engine, (component,) = SimulatedEngine(), health
    results = engine.process_messages(
        simulate_ramp(engine, 1000, health, 0, 1) + engine.simulate_flights(3000, health)
    )
    assert list_alert_changes(results) == [(component, "open")]
    assert next(alert.cycle for alert in results.alerts if alert.kind == "fault") < 1100


def test_a_fault_from_the_third_reading_is_found_when_the_warm_up_ends():
    engine = SimulatedEngine()
    results = engine.process_messages(
        engine.simulate_flights(2) + engine.simulate_flights(10, HPT_FAULT)
    )
    assert list_alert_changes(results) == [("hpt", "open")]


def test_a_fault_right_after_an_install_is_found_and_shows_in_health():
    engine = SimulatedEngine()
    results = engine.process_messages(
        engine.simulate_flights(40)
        + engine.create_event("install")
        + engine.simulate_flights(100, HPT_FAULT)
    )
    assert list_alert_changes(results) == [("hpt", "open")]
    assert all(a.health["hpt"].flow > 1.5 for a in results.assessments[45:])


@pytest.mark.parametrize("change", [(-2.5, 1.25), (-2.0, -2.0), (-3.0, 0.0)])
@pytest.mark.parametrize("component", ["hpt", "lpt"])
def test_a_turbine_fault_is_diagnosed_for_any_flow_capacity_change(component, change):
    engine = SimulatedEngine()
    results = engine.process_messages(
        engine.simulate_flights(30) + engine.simulate_flights(10, {component: change})
    )
    assert list_alert_changes(results) == [(component, "open")]


@pytest.mark.parametrize(("flight_count", "expected"), [(3, False), (20, True)])
def test_only_a_lasting_egt_rise_adds_to_that_of_an_earlier_fault(flight_count, expected):
    """Each fault raises the EGT by about 15 K, and the limit is 22 K."""
    engine, first = SimulatedEngine(noise=0.2), {"ipt": (-3.5, 1.0)}
    results = engine.process_messages(
        engine.simulate_flights(40)
        + engine.simulate_flights(100, first)
        + engine.simulate_flights(flight_count, first | {"hpt": (-3.5, 1.0)})
        + engine.simulate_flights(20, first)
    )
    assert (("egt_rise", "open") in list_alert_changes(results, "margin")) == expected
