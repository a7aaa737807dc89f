"""The report's read model, checked through the payloads that the page receives."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_monitor.report import Report
from stream_monitor.report import report as report_module
from stream_monitor.report.alert_history import MAX_ALERT_CHANGES
from stream_monitor.report.engine_record import MAX_CLOSED_ALERTS, MAX_EVENTS
from stream_monitor.report.fleet import build_planned_fleet
from tests.report.factories import (
    ENGINE_TYPE,
    HPC_FAULT,
    make_alert,
    make_assessment,
    make_event,
    make_life,
)


def build_report(*assessments, alerts=(), events=()):
    report = Report()
    report.add_messages(ENGINE_TYPE, assessments, alerts, events)
    return report


def decode_series(report, sensor, engine_id="1"):
    """Return the arrays of cycles, flight counts, means, minima and maxima of `sensor`."""
    (series,) = report.get_series(ENGINE_TYPE, engine_id).assessments
    column, scales = (
        series.columns.index(f"delta:{sensor}"),
        np.frombuffer(series.scales, np.float32),
    )

    def dequantize_column(quantized, column_count):
        quantized = np.frombuffer(quantized, np.int16).reshape(-1, column_count)[:, column]
        return np.where(quantized == -32768, np.nan, quantized * scales[column])

    mean = dequantize_column(series.values, len(scales))
    bucket_sizes = np.frombuffer(series.flight_counts, np.float32)
    raw_values = mean[len(bucket_sizes) :]
    minimum, maximum = dequantize_column(
        series.extremes, series.columns.index("margin") + 1
    ).reshape(2, len(bucket_sizes))
    cycles = series.first_cycle + np.frombuffer(series.axes, np.float32)[::2].astype(float)
    flight_counts = np.r_[bucket_sizes, np.ones(len(raw_values))]
    return cycles, flight_counts, mean, np.r_[minimum, raw_values], np.r_[maximum, raw_values]


def test_a_short_history_is_kept_at_full_resolution_even_at_high_cycle_counts():
    first_cycle = 99_000_001
    cycles, _, mean, _, _ = decode_series(
        build_report(*(make_assessment("1", first_cycle + n, t5=n / 7) for n in range(50))), "T5"
    )
    assert cycles.tolist() == list(range(first_cycle, first_cycle + 50))
    assert mean == pytest.approx(np.arange(50) / 7, abs=1e-3)


def test_a_long_history_preserves_the_position_of_a_spike_and_a_step():
    flights = [
        make_assessment("1", n, t5=40 if n == 777 else 5 * (n >= 20_000)) for n in range(50_000)
    ]
    cycles, _, mean, _, maximum = decode_series(build_report(*flights), "T5")
    assert len(cycles) <= 1.25 * report_module.MAX_FLIGHT_LIMIT
    assert maximum.max() == pytest.approx(40, abs=0.01)
    assert cycles[maximum.argmax()] == pytest.approx(777, abs=64)
    assert cycles[np.argmax(mean > 2.5)] == pytest.approx(20_000, abs=64)
    assert cycles[-1000:].tolist() == list(range(49_000, 50_000))


@given(st.integers(0, 2**32), st.integers(1, 900), st.floats(0, 0.9))
def test_each_point_aggregates_exactly_the_flights_in_its_bucket(
    seed, flight_count, missing_fraction
):
    random = np.random.default_rng(seed)
    t5_values = np.where(
        random.random(flight_count) < missing_fraction, np.nan, random.normal(0, 10, flight_count)
    )
    t5_values[-1] = 1.0  # T5 always appears, but possibly only after the first downsampling
    flights = [
        make_assessment("1", n, deltas={"p3": 0.0} | ({} if np.isnan(t5) else {"T5": t5}))
        for n, t5 in enumerate(t5_values)
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(report_module, "MAX_FLIGHT_LIMIT", 64)
        cycles, sizes, _, minimum, maximum = decode_series(build_report(*flights), "T5")
    assert sizes.sum() == flight_count
    buckets = np.split(t5_values, np.cumsum(sizes[:-1]).astype(int))
    assert minimum == pytest.approx(
        [np.fmin.reduce(bucket) for bucket in buckets], abs=0.01, nan_ok=True
    )
    assert maximum == pytest.approx(
        [np.fmax.reduce(bucket) for bucket in buckets], abs=0.01, nan_ok=True
    )
    assert cycles == pytest.approx(np.cumsum(sizes) - (sizes + 1) / 2, abs=0.01)


def test_a_growing_fleet_downsamples_the_existing_series():
    report = build_report(*(make_assessment("1", n) for n in range(4000)))
    report.add_messages(ENGINE_TYPE, [make_assessment(f"other {n}", 1) for n in range(3000)])
    cycles, flight_counts, *_ = decode_series(report, "T5")
    assert len(cycles) <= 1.25 * report_module.MIN_FLIGHT_LIMIT
    assert flight_counts.sum() == 4000


def test_values_are_stored_by_name_regardless_of_key_order():
    report = build_report(
        make_assessment("1", 1, deltas={}, health=None),
        make_assessment("1", 2, deltas={"T5": 1.0, "p3": 2.0}),
        make_assessment("1", 3, deltas={"p3": 4.0, "T5": 3.0}, health=None),
    )
    assert decode_series(report, "T5")[2] == pytest.approx([np.nan, 1, 3], abs=1e-3, nan_ok=True)


def test_the_fleet_is_ordered_by_alert_fault_and_life_with_retired_engines_last():
    order = ["urgent", "warning", "acknowledged", "fault", "short life", "closed", "retired"]
    report = build_report(
        *(
            make_assessment(name, 1, rul=make_life({"short life": 50, "retired": 1}.get(name, 500)))
            for name in reversed(order)
        ),
        make_assessment("fault", 2, diagnosis=HPC_FAULT),
        alerts=[
            make_alert("urgent", 1, level="advisory", id="minor"),
            make_alert("urgent", 1, level="urgent"),
            make_alert("warning", 1),
            make_alert("acknowledged", 1, state="acknowledged"),
            make_alert("closed", 1, level="urgent"),
            make_alert("closed", 1, level="urgent", state="closed"),
        ],
        events=[make_event("retired", "retire", 1)],
    )
    assert [row.engine_id for row in build_planned_fleet(report).engines] == order


def test_an_event_is_recorded_once_when_an_assessment_repeats_it():
    wash = make_event("1", "wash", 5)
    report = build_report(make_assessment("1", 5), events=[wash])
    report.add_messages(ENGINE_TYPE, [make_assessment("1", 6, events=[wash])])
    assert report.get_detail(ENGINE_TYPE, "1").events == [wash]


@pytest.mark.parametrize("events_first", [True, False])
def test_an_engine_moves_and_returns_to_service_whichever_topic_is_read_first(events_first):
    events = [
        make_event("1", "retire", 5),
        make_event("1", "install", 6, aircraft="new", position=2),
    ]
    flights = [make_assessment("1", cycle, aircraft="old", position=1) for cycle in (5, 6)]
    report = Report()
    for part in [{"events": events}, {"assessments": flights}][:: 1 if events_first else -1]:
        report.add_messages(ENGINE_TYPE, **part)
    (row,) = build_planned_fleet(report).engines
    assert (row.retired, row.aircraft, row.position) == (False, "new", 2)


def test_an_alert_keeps_its_evidence_when_acknowledged_and_closed():
    acknowledged = make_alert("1", 7, state="acknowledged", evidence={"event": "acknowledge"})
    report = build_report(
        alerts=[make_alert("1", 5), acknowledged, make_alert("1", 9, state="closed", evidence={})]
    )
    (history,) = report.get_detail(ENGINE_TYPE, "1").alerts
    assert (history.state, history.alert.evidence["onset"]) == ("closed", "sudden")


def test_old_alerts_and_events_are_dropped_but_never_an_open_alert():
    report = build_report(
        alerts=[make_alert("1", n, id="open") for n in range(500)]
        + [make_alert("1", n, id=str(n), state="closed") for n in range(500)],
        events=[make_event("1", "wash", n) for n in range(500)],
    )
    detail = report.get_detail(ENGINE_TYPE, "1")
    assert (len(detail.alerts), len(detail.events)) == (MAX_CLOSED_ALERTS + 1, MAX_EVENTS)
    changes = detail.alerts[0].changes
    assert (len(changes), changes[0].cycle, changes[-1].cycle) == (MAX_ALERT_CHANGES, 0, 499)


def test_an_engine_that_returns_with_a_reset_counter_is_not_retired():
    retire = make_event("1", "retire", 5000)
    report = build_report(
        make_assessment("1", 5000), make_assessment("1", 1, events=[retire]), events=[retire]
    )
    assert not report.list_summaries()[0].retired


def test_another_phase_that_is_not_judged_leaves_its_flight_judged():
    unjudged = make_assessment("1", 9, phase="climb", status="out_of_envelope", rul=None)
    (summary,) = build_report(make_assessment("1", 9), unjudged).list_summaries()
    assert (summary.status, summary.life.median) == ("ok", 500)
