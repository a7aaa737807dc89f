"""Red lines, the limits and trends of channels, and the alerts on what readings lack."""

from functools import cache

import msgspec
import numpy as np
import pytest

from stream_monitor.bundle.loader import load_unverified_bundle
from stream_monitor.bundle.manifest import Sensor
from stream_monitor.pipeline.limits import TypeLimits, ValueLimits
from tests.pipeline.simulated_engine import (
    HPT_FAULT,
    SimulatedEngine,
    list_alert_changes,
    load_cached_bundle,
    process_messages,
)


def create_limits(**fields):
    return {"three-shaft": TypeLimits(**fields)}


def list_alerts(results, kind):
    return [(a.subject, a.state, a.level, a.cycle) for a in results.alerts if a.kind == kind]


@cache
def load_bundle_with_oil():
    base = load_cached_bundle("three-shaft")
    oil = Sensor(
        name="oil", unit="psi", role="channel", bounds=(0, 200), typical=(50, 70), reference=60
    )
    oil = msgspec.structs.replace(oil, limits=(20, 150))
    manifest = msgspec.structs.replace(base.manifest, sensors=[*base.manifest.sensors, oil])
    return load_unverified_bundle(base.directory, manifest)


def process_oil_readings(changes, limits=None, events=(), noise=1.0, power_effect=0.0):
    """The oil reads 60 psi plus `changes`. `events` has the fields of events by their cycle."""
    engine, rng, messages = SimulatedEngine(), np.random.default_rng(1), []
    power = engine.model.manifest.sensors[engine.model.inputs.columns[-1]]
    for change in changes:
        (reading,) = engine.simulate_flights(1)
        relative_power = (reading["sensors"][power.name] - power.reference) / np.ptp(power.typical)
        oil = 60 + change + power_effect * relative_power + noise * rng.normal()
        reading["sensors"]["oil"] = float(oil)
        messages.append(reading)
        if fields := dict(events).get(engine.cycle):
            messages += engine.create_event(**fields)
    engine.bundle = load_bundle_with_oil()
    return engine.process_messages(messages, limits)


@pytest.mark.parametrize(
    ("health", "offsets", "agreement"), [({}, {"T5": 80}, "disagree"), (HPT_FAULT, {}, "agree")]
)
def test_one_value_beyond_the_red_line_is_urgent_at_once(health, offsets, agreement):
    engine = SimulatedEngine(steady=True, noise=0.3)
    readings = engine.simulate_flights(40) + engine.simulate_flights(1, health, offsets)
    redline = readings[-1]["sensors"]["T5"] - 0.5
    results = engine.process_messages(
        readings + engine.simulate_flights(6), create_limits(egt_redline=redline)
    )
    assert list_alerts(results, "exceedance") == [
        ("T5", "open", "urgent", 41),
        ("T5", "closed", "urgent", 46),
    ]
    opened = next(alert for alert in results.alerts if alert.kind == "exceedance")
    assert opened.evidence["agreement"] == agreement
    if agreement == "disagree":
        assert results.assessments[40].excluded == {"T5": "jump"}


def test_the_bundles_red_line_applies_to_an_engines_first_reading_but_not_to_an_impossible_one():
    engine = SimulatedEngine()
    impossible, first = engine.simulate_flights(2)
    impossible["sensors"]["T5"], first["sensors"]["T5"] = 9999, 961
    results = engine.process_messages([impossible, first])
    assert list_alerts(results, "exceedance") == [("T5", "open", "urgent", 2)]
    assert results.alerts[0].evidence["agreement"] == "unknown"


def test_any_sensor_can_have_a_low_red_line():
    results = process_oil_readings(
        [0, 0, -35], create_limits(redlines={"oil": ValueLimits(low=30)})
    )
    assert list_alerts(results, "exceedance") == [("oil", "open", "urgent", 3)]


@pytest.mark.parametrize("later_offset", [60, -400, None], ids=["biased", "failed", "missing"])
def test_an_urgent_alert_stays_open_while_its_sensor_is_excluded_until_a_sensor_change(
    later_offset,
):
    engine = SimulatedEngine(steady=True)
    healthy = engine.simulate_flights(50)
    monitor = engine.create_monitor(create_limits(egt_redline=healthy[0]["sensors"]["T5"] + 30))
    high = engine.simulate_flights(3, offsets={"T5": 60})
    results = process_messages(
        monitor, healthy + high + engine.simulate_flights(40, offsets={"T5": later_offset})
    )
    assert "T5" in results.assessments[-1].excluded
    # The lowered red line leaves no margin or life from the first flight on.
    urgent = {(a.subject, a.state) for a in results.alerts if a.cycle > len(healthy)}
    assert {("T5", "open"), ("egt_rise", "open")} == urgent
    results = process_messages(monitor, engine.create_event("sensor_change", sensor="T5"))
    closed = {(alert.kind, alert.subject) for alert in results.alerts}
    assert closed == {("exceedance", "T5"), ("margin", "egt_rise"), ("sensor", "T5")}


def test_a_channel_has_a_delta_and_configurable_limits():
    changes = [0] * 10 + [-45]
    results = process_oil_readings(changes, noise=0)
    assert results.assessments[-1].deltas["oil"] == -45
    assert list_alerts(results, "margin") == [("oil", "open", "warning", 11)]
    assert (
        process_oil_readings(changes, create_limits(channels={"oil": ValueLimits(low=10)})).alerts
        == []
    )


def test_a_shift_smaller_than_the_effect_of_power_alerts_on_its_second_reading_and_then_clears():
    results = process_oil_readings([0] * 80 + [-12] * 20 + [0] * 10, power_effect=60)
    assert [(a.kind, a.state, a.cycle) for a in results.alerts] == [
        ("fault", "open", 82),
        ("fault", "closed", 106),
    ]
    evidence = results.alerts[0].evidence
    assert (evidence["onset"], evidence["since_cycle"]) == ("sudden", 81)
    assert evidence["change"] == pytest.approx(-12, abs=3)


def test_a_slow_drift_alerts_within_the_limits():
    (alert,) = process_oil_readings([0] * 50 + list(np.linspace(0, 15, 300))).alerts
    assert (alert.subject, alert.evidence["onset"]) == ("oil", "gradual")
    assert 150 < alert.cycle < 280


def test_a_single_outlier_of_a_channel_does_not_alert():
    assert process_oil_readings([0] * 40 + [30] + [0] * 40 + [-30, 30] + [0] * 10).alerts == []


@pytest.mark.parametrize(
    "event", [{"kind": "shop_visit"}, {"kind": "sensor_change", "sensor": "oil"}]
)
def test_maintenance_closes_a_channels_alert_and_starts_a_new_baseline(event):
    results = process_oil_readings([0] * 40 + [15] * 50, events={50: event})
    assert [(a.state, a.cycle) for a in results.alerts] == [("open", 42), ("closed", 50)]


def test_frequent_unassessed_readings_alert_and_rare_ones_do_not():
    def process_with_period(period):
        engine = SimulatedEngine()
        readings = engine.simulate_flights(200)
        for reading in readings[:100:period]:
            reported_sensors = [*engine.model.inputs.names, "T5"]
            reading["sensors"] = {name: reading["sensors"][name] for name in reported_sensors}
        return engine.process_messages(readings)

    results = process_with_period(3)
    assert list_alert_changes(results) == [("unjudged", "open"), ("unjudged", "closed")]
    assert (results.alerts[0].cycle, results.alerts[0].evidence["count"]) == (43, 15)
    assert list_alert_changes(process_with_period(10)) == []


def test_a_sensor_is_missing_only_from_a_phase_that_has_reported_it():
    engine, readings = SimulatedEngine(), []
    for flight in range(80):
        offsets = {"T3": None} if flight >= 50 else {}
        readings += engine.simulate_flights(1, offsets=offsets, phase="cruise")
        readings += engine.simulate_flights(1, offsets={"T25": None}, phase="peak")
    assert list_alert_changes(engine.process_messages(readings)) == [("T3", "open")]
