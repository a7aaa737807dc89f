"""Planting changes in a history, and scoring the alerts that they raise."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from stream_monitor.errors import UserError
from tests.pipeline.simulated_engine import SimulatedEngine, load_cached_bundle
from training.evaluation.planting import (
    create_trial,
    evaluate_planted_changes,
    parse_change,
    plant_change,
)
from training.history import FlightLabel, History

BUNDLE = load_cached_bundle("three-shaft")
SENSORS = BUNDLE.manifest.sensors
NAMES = [sensor.name for sensor in SENSORS]
FLIGHT_COUNT = 70


@pytest.fixture(scope="module")
def history():
    """Engines 0 and 1 share an aircraft, and engine 2 is alone on another."""
    readings = SimulatedEngine().simulate_flights(3 * FLIGHT_COUNT)
    engine, flight = np.divmod(np.arange(len(readings)), FLIGHT_COUNT)
    start = datetime(2024, 1, 1, tzinfo=UTC)
    labels = [
        FlightLabel(start + timedelta(hours=int(hour)), "AAB"[index], index % 2)
        for index, hour in zip(engine.tolist(), 6 * flight, strict=True)
    ]
    sensors = np.array([list(reading["sensors"].values()) for reading in readings])
    cycle = 1 + 10 * flight + 1000 * engine
    return History(["0", "1", "2"], engine, cycle, [None] * len(engine), sensors, [], labels)


def test_a_change_applies_to_one_engine_from_its_onset(history):
    trial = create_trial(history, 1, 50)
    change = parse_change(f"T5=+4.5, {NAMES[0]}=-2%,{NAMES[1]}=7", SENSORS, is_lasting=True)
    before, after = trial.history.sensors, plant_change(trial, change).sensors
    assert trial.history.engine_ids == ["0", "1"] and trial.has_partner
    assert np.flatnonzero((before != after).any(axis=1)).tolist() == list(range(110, 120))
    assert (after - before)[110:, NAMES.index("T5")] == pytest.approx(4.5)
    assert after[110:, 0] == pytest.approx(0.98 * before[110:, 0])
    assert (after[110:, 1] == 7).all()


@pytest.mark.parametrize(
    ("text", "expected_message"), [("T5+4", "like EGT"), ("T5=4%", "like EGT"), ("T9=+1", "T5")]
)
def test_an_invalid_change_is_refused(text, expected_message):
    with pytest.raises(UserError, match=expected_message):
        parse_change(text, SENSORS, is_lasting=True)


def test_a_large_change_is_detected_and_a_zero_change_is_not(history):
    changes = [
        parse_change("T5=+0", SENSORS, is_lasting=True),
        parse_change("T5=+30", SENSORS, is_lasting=True),
        parse_change("T5=990", SENSORS, is_lasting=False),
    ]
    report = evaluate_planted_changes(BUNDLE, history, changes, 3)
    rows = report["planted changes"]
    assert (rows["T5=+0"]["trials"], rows["T5=+0"]["within 10, %"]) == (2, 0)
    assert rows["T5=+30, with no partner"]["within 10, %"] == 100
    assert "sensor T5 100%" in rows["T5=+30, with no partner"]["alerts raised"]
    assert rows["T5=990 once"]["urgent at once, %"] == 100
    assert report["alerts in the untouched history"]["reported flights"] == 3 * FLIGHT_COUNT


def test_a_history_with_too_few_flights_is_refused(history):
    with pytest.raises(UserError, match="50 reported flights"):
        evaluate_planted_changes(BUNDLE, history.select_rows(history.cycle < 300), [], 3)
