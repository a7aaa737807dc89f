import pytest

from stream_monitor.errors import UserError
from stream_monitor.pipeline.limits import load_limits
from tests.pipeline.simulated_engine import (
    FOULING,
    HPT_FAULT,
    SimulatedEngine,
    list_alert_changes,
    list_error_reasons,
    process_messages,
)


def write_limits(directory, text):
    (directory / "limits.toml").write_text(text)
    return load_limits(directory / "limits.toml")


@pytest.mark.parametrize("noise", [0.0, 1.0])
@pytest.mark.parametrize(
    ("engine_type", "egt", "kelvin"), [("three-shaft", "T5", 1), ("cmapss", "T50", 1.8)]
)
def test_a_rapid_rise_of_egt_is_urgent_by_its_second_step(engine_type, egt, kelvin, noise):
    engine = SimulatedEngine(engine_type, steady=True, noise=noise)
    flat = engine.simulate_flights(50)
    rising = [engine.simulate_flights(1, offsets={egt: kelvin * rise})[0] for rise in (15, 30, 45)]
    first = engine.process_messages(flat + rising).alerts[0]
    assert (first.level, first.cycle) == ("urgent", 52)


def test_one_egt_outlier_during_a_fault_raises_no_rapid_rise_alert():
    engine, fault = SimulatedEngine(), {"hpt": (-2.0, 1.0)}
    results = engine.process_messages(
        engine.simulate_flights(40)
        + engine.simulate_flights(60, fault)
        + engine.simulate_flights(1, fault, {"T5": 20})
        + engine.simulate_flights(10, fault)
    )
    assert {alert.subject for alert in results.alerts if alert.kind != "rul"} == {"hpt"}


def test_an_alert_keeps_its_id_as_it_opens_is_acknowledged_escalates_and_closes():
    engine = SimulatedEngine()
    monitor = engine.create_monitor()
    (opened,) = process_messages(
        monitor, engine.simulate_flights(40) + engine.simulate_flights(20, {"hpt": (-0.75, 1.5)})
    ).alerts
    acknowledged = engine.create_event("acknowledge", alert_id=opened.id, by="line maintenance")
    escalation = engine.simulate_flights(20, {"hpt": (-1.5, 3.0)})
    later = [
        a
        for a in process_messages(
            monitor, acknowledged + escalation + engine.create_event("shop_visit")
        ).alerts
        if a.kind == "fault"
    ]
    assert [(alert.state, alert.level) for alert in [opened, *later]] == [
        ("open", "advisory"),
        ("acknowledged", "advisory"),
        ("open", "warning"),
        ("closed", "warning"),
    ]
    assert {alert.id for alert in later} == {opened.id}
    assert list_error_reasons(process_messages(monitor, acknowledged)) == ["unknown_alert"]


def test_a_backfill_sends_no_notification_until_a_live_reading_finds_the_alert_open():
    engine = SimulatedEngine()
    monitor = engine.create_monitor()
    backfill_results = process_messages(
        monitor,
        engine.simulate_flights(40, backfill=True)
        + engine.simulate_flights(20, HPT_FAULT, backfill=True),
    )
    assert backfill_results.alerts and all(alert.backfill for alert in backfill_results.alerts)
    assert all(alert.backfill for alert in next(iter(monitor.summarize_fleet())).alerts)
    live = process_messages(monitor, engine.simulate_flights(3, HPT_FAULT)).alerts
    assert [(a.id, a.state, a.backfill, a.cycle) for a in live] == [
        (backfill_results.alerts[0].id, "open", False, 61)
    ]
    assert not any(alert.backfill for alert in next(iter(monitor.summarize_fleet())).alerts)


def test_the_margin_follows_egt_projects_its_end_and_alerts_at_the_users_red_line(tmp_path):
    engine = SimulatedEngine()
    egt = engine.bundle.manifest.egt
    readings = [engine.simulate_flights(1, offsets={"T5": 0.01 * k})[0] for k in range(1000)]
    results = engine.process_messages(
        readings,
        write_limits(tmp_path, f"[three-shaft]\negt_redline = {egt.hot_day + 10 + 6 * egt.gain}"),
    )
    trend = results.assessments[-1].egt_trend
    assert trend.smoothed == pytest.approx(10 - 4 * egt.gain, abs=3)
    assert trend.per_1000_cycles == pytest.approx(-10 * egt.gain, rel=0.15)
    assert trend.zero_cycle == pytest.approx(600 + 1000 / egt.gain, rel=0.15)
    assert list_alert_changes(results, "margin") == [("egt_margin", "open")]
    assert list_alert_changes(engine.process_messages(readings), "margin") == []


def test_a_sudden_fault_lowers_the_margin_and_is_not_projected_as_a_trend():
    engine = SimulatedEngine()
    assessments = engine.process_messages(
        engine.simulate_flights(60) + engine.simulate_flights(60, HPT_FAULT)
    ).assessments
    before, after = assessments[59].egt_trend, assessments[-1].egt_trend
    assert after.smoothed < before.smoothed - 5
    assert after.zero_cycle is None


def test_the_wash_recovery_is_reported():
    engine = SimulatedEngine(noise=0.0)
    assessments = engine.process_messages(
        engine.simulate_flights(60, FOULING)
        + engine.create_event("wash")
        + engine.simulate_flights(20)
    ).assessments
    recovery = assessments[-1].egt_margin - assessments[59].egt_margin
    assert recovery > 3
    assert assessments[-1].egt_trend.wash_recovery == pytest.approx(recovery, abs=1)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("rul_cycles = 40", "table"),
        ("[cmapss]\nrul = 40", "rul"),
        ("[three-shaft.channels.vib]\nhigh = 2", "vib"),
        ("[three-shaft.redlines.EGT]\nhigh = 2", "EGT"),
        ("[three-shaft.redlines.T5]\nlow = 2000", "must be below"),
    ],
)
def test_an_invalid_limits_file_is_refused_with_the_cause(tmp_path, text, named):
    with pytest.raises(UserError, match=named):
        SimulatedEngine().create_monitor(write_limits(tmp_path, text))
