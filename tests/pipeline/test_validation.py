import pytest

from tests.pipeline.simulated_engine import HPT_FAULT, SimulatedEngine, list_alert_changes


@pytest.mark.parametrize(
    ("offsets", "reason"),
    [
        ({"T3": None}, "missing"),
        ({"T3": -9999}, "out_of_bounds"),
        ({"T3": 400}, "implausible"),
        ({"T3": 70}, "jump"),
    ],
)
def test_an_invalid_sensor_is_excluded_with_its_reason_and_the_others_are_used(offsets, reason):
    engine = SimulatedEngine()
    results = engine.process_messages(
        engine.simulate_flights(30)
        + engine.simulate_flights(1, offsets=offsets)
        + engine.simulate_flights(10)
    )
    assessment = results.assessments[30]
    assert assessment.excluded == {"T3": reason}
    assert assessment.status == "ok" and assessment.diagnosis.fault is None
    assert "T3" not in assessment.deltas and "T5" in assessment.deltas
    assert results.alerts == []


def test_a_jump_is_withheld_once_and_accepted_when_the_next_reading_confirms_it():
    engine = SimulatedEngine()
    first, second = engine.process_messages(
        engine.simulate_flights(30) + engine.simulate_flights(2, offsets={"T3": 70})
    ).assessments[30:]
    assert first.excluded == {"T3": "jump"} and "T3" not in first.deltas
    assert second.deltas["T3"] == pytest.approx(70, abs=20)


def test_a_constant_sensor_among_varying_ones_is_frozen():
    engine = SimulatedEngine(steady=True)
    readings = engine.simulate_flights(50)
    for reading in readings[30:]:
        reading["sensors"]["T3"] = readings[29]["sensors"]["T3"]
    results = engine.process_messages(readings)
    assert results.assessments[-1].excluded == {"T3": "frozen"}
    assert list_alert_changes(results) == [("T3", "open")]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("sensor", "value"), [("T3", 760.0), ("N_HP", 10_100.0), ("T1", 219.0)])
def test_a_probe_stuck_while_the_conditions_vary_is_frozen_until_it_moves(sensor, value, seed):
    engine = SimulatedEngine(seed=seed)
    readings = engine.simulate_flights(240)
    for reading in readings[30:200]:
        reading["sensors"][sensor] = value
    results = engine.process_messages(readings)
    assert {a.excluded.get(sensor) for a in results.assessments[45:200]} == {"frozen"}
    assert results.assessments[200].excluded.get(sensor) != "frozen"
    changes = [(a.state, a.cycle > 200) for a in results.alerts if a.subject == sensor]
    assert set(changes) == {("open", False), ("closed", True)}
    assert results.assessments[-1].diagnosis.fault is None


def test_a_flight_condition_that_repeats_and_agrees_with_the_engine_is_not_frozen():
    engine = SimulatedEngine(steady=True)
    readings = engine.simulate_flights(60)
    for reading in readings:
        reading["sensors"]["p1"] = readings[0]["sensors"]["p1"]
    assert engine.process_messages(readings).assessments[-1].excluded == {}


def test_a_constantly_repeated_report_is_not_assessed_as_healthy():
    engine = SimulatedEngine()
    readings = engine.simulate_flights(100)
    for reading in readings[20:]:
        reading["sensors"] = readings[19]["sensors"]
    results = engine.process_messages(readings)
    assert "old report" in results.assessments[-1].note
    assert results.assessments[-1].diagnosis is None
    assert list_alert_changes(results) == [("readings", "open")]


def test_coarsely_rounded_sensors_are_not_frozen():
    engine = SimulatedEngine("cmapss", steady=True)
    readings = engine.simulate_flights(40)
    for reading in readings:
        reading["sensors"] |= {name: readings[0]["sensors"][name] for name in ("T2", "P2", "farB")}
    assert engine.process_messages(readings).assessments[-1].excluded == {}


def test_celsius_where_kelvin_is_declared_gives_no_diagnosis_and_a_unit_hint():
    engine = SimulatedEngine()
    results = engine.process_messages(
        engine.simulate_flights(12, offsets=dict.fromkeys(("T1", "T25", "T3", "T5"), -273.15))
    )
    last = results.assessments[-1]
    assert (last.status, last.diagnosis, last.health, last.rul) == (
        "out_of_envelope",
        None,
        None,
        None,
    )
    assert "°C" in last.note and "T25" in last.note
    assert list_alert_changes(results) == [("readings", "open")]


def test_readings_of_another_engine_type_give_no_confident_diagnosis():
    engine = SimulatedEngine()
    readings = engine.simulate_flights(12)
    for reading in readings:
        for name, factor in {
            "p25": 0.8,
            "p3": 1.15,
            "N_LP": 1.1,
            "N_IP": 1.2,
            "N_HP": 1.08,
        }.items():
            reading["sensors"][name] *= factor
    answers = [
        (a.status, a.diagnosis, a.rul) for a in engine.process_messages(readings).assessments
    ]
    assert answers == [("out_of_envelope", None, None)] * 12


def test_a_flight_condition_outside_the_envelope_is_reported():
    engine = SimulatedEngine()
    results = engine.process_messages(
        engine.simulate_flights(20)
        + engine.simulate_flights(5, offsets={"p1": 20_000, "p1t": 30_000})
    )
    assert results.assessments[-1].status == "out_of_envelope"
    assert "envelope" in results.assessments[-1].note
    assert results.alerts == []


@pytest.mark.parametrize("index", [0, 1, 20])
def test_a_row_with_outliers_in_several_sensors_changes_no_baseline(index):
    engine = SimulatedEngine()
    outliers = {"T3": 50, "p25": -20_000, "N_HP": 200}
    results = engine.process_messages(
        engine.simulate_flights(index)
        + engine.simulate_flights(1, offsets=outliers)
        + engine.simulate_flights(60)
    )
    assert results.alerts == []
    assert abs(sum(a.deltas["N_HP"] for a in results.assessments[-30:]) / 30) < 15


@pytest.mark.parametrize("lost", ["T1", "p1", "Wf", "p3", "T5"])
def test_a_fault_is_still_diagnosed_after_a_sensor_is_lost_in_mid_life(lost):
    engine = SimulatedEngine()
    missing_sensor = {lost: None}
    results = engine.process_messages(
        engine.simulate_flights(30)
        + engine.simulate_flights(30, offsets=missing_sensor)
        + engine.simulate_flights(8, HPT_FAULT, missing_sensor)
    )
    assert list_alert_changes(results) == [(lost, "open"), ("hpt", "open")]
    assert all(assessment.diagnosis.fault is None for assessment in results.assessments[10:60])
