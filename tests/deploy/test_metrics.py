import asyncio
import subprocess
import threading

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from stream_monitor.streaming.metrics import WorkerMetrics
from tests.deploy.factories import make_bundle, make_engine_summary, make_open_alert, scrape_metrics
from tests.report.factories import INJECTION_STRINGS
from tests.requirements import require_program


def make_metrics(*engines, per_kelvin=1.0, **options):
    metrics = WorkerMetrics(**options)
    type_metrics = metrics.add_engine_type(make_bundle(per_kelvin))
    type_metrics.register_partition(3, lambda: engines)
    return metrics, type_metrics


def scrape_values(metrics, name, label):
    families = text_string_to_metric_families(scrape_metrics(metrics).decode())
    samples = (sample for family in families for sample in family.samples)
    return {s.labels[label]: s.value for s in samples if s.name == f"stream_monitor_{name}"}


def test_promtool_accepts_the_metrics():
    metrics, type_metrics = make_metrics(
        *(make_engine_summary(text, make_open_alert(subject=text)) for text in INJECTION_STRINGS)
    )
    with type_metrics.time_stage("decode"):
        type_metrics.increment_counters(assessed=5, rejects=["not_json"])
    check = subprocess.run(
        [require_program("promtool"), "check", "metrics"],
        input=scrape_metrics(metrics),
        capture_output=True,
    )
    assert (check.returncode, check.stdout + check.stderr) == (0, b"")


@given(st.text(min_size=1, max_size=128))
@example('x"} 1\nstream_monitor_engines{a="\\')
def test_any_id_round_trips_through_its_label(engine_id):
    metrics, _ = make_metrics(make_engine_summary(engine_id))
    assert scrape_values(metrics, "engine_life_cycles", "engine_id") == {engine_id: 100}


def test_rejects_are_counted_by_reason_and_in_a_total_that_starts_at_zero():
    metrics, type_metrics = make_metrics()
    assert scrape_values(metrics, "readings_total", "outcome")["rejected"] == 0
    type_metrics.increment_counters(
        assessed=7, repeats=2, rejects=["not_json", "too_large", "not_json"]
    )
    assert scrape_values(metrics, "rejects_total", "reason") == {"not_json": 2, "too_large": 1}
    outcomes = {"assessed": 7, "repeat": 2, "rejected": 3}
    assert scrape_values(metrics, "readings_total", "outcome") == outcomes


def test_a_released_partition_leaves_no_series():
    metrics, type_metrics = make_metrics(make_engine_summary("1", make_open_alert()))
    assert b'partition="3"' in scrape_metrics(metrics)
    type_metrics.unregister_partition(3)
    assert b'partition="3"' not in scrape_metrics(metrics)


def test_recovering_a_partition_again_does_not_reset_the_checkpoint_age():
    metrics, type_metrics = make_metrics()
    type_metrics.register_partition(3, list).last_checkpoint -= 600
    type_metrics.unregister_partition(3)
    gauges = type_metrics.register_partition(3, list)
    assert scrape_values(metrics, "checkpoint_age_seconds", "partition")["3"] >= 600
    gauges.record_checkpoint()
    assert scrape_values(metrics, "checkpoint_age_seconds", "partition")["3"] < 600


def test_an_unknown_life_or_margin_has_no_series():
    metrics, _ = make_metrics(make_engine_summary("1", rul=None, egt_margin=None, last_seen=1234.0))
    assert scrape_metrics(metrics).count(b'engine_id="1"') == 1
    assert scrape_values(metrics, "engine_last_seen_timestamp_seconds", "engine_id") == {"1": 1234}


def test_a_margin_in_rankine_is_exported_in_kelvin():
    metrics, _ = make_metrics(make_engine_summary("1", egt_margin=45.0), per_kelvin=1.8)
    assert scrape_values(metrics, "engine_egt_margin_kelvin", "engine_id")["1"] == pytest.approx(25)


def test_an_alert_from_a_backfill_is_not_exported_as_open():
    metrics, _ = make_metrics(make_engine_summary("1", make_open_alert(backfill=True)))
    assert scrape_values(metrics, "engine_alert", "state") == {"backfill": 1}


def test_past_the_limit_engines_with_alerts_are_kept_and_the_rest_counted():
    fleet = [make_engine_summary(str(n)) for n in range(9)] + [
        make_engine_summary(name, make_open_alert()) for name in "abc"
    ]
    metrics, _ = make_metrics(*fleet, engine_limit=4)
    assert set(scrape_values(metrics, "engine_life_cycles", "engine_id")) == {*"abc0"}
    assert scrape_values(metrics, "engines_unexported", "alerting") == {"true": 0, "false": 8}
    metrics.engine_limit = 2
    assert scrape_values(metrics, "engines_unexported", "alerting") == {"true": 1, "false": 9}
    assert scrape_values(metrics, "engines", "partition") == {"3": 12}


def test_the_event_loop_runs_while_a_scrape_iterates_over_the_engines():
    iteration_started, loop_ran = threading.Event(), threading.Event()

    def yield_engine_after_loop_runs():
        iteration_started.set()
        assert loop_ran.wait(30)
        yield make_engine_summary("1")

    async def scrape_concurrently():
        metrics = WorkerMetrics()
        metrics.add_engine_type(make_bundle()).register_partition(0, yield_engine_after_loop_runs)
        scrape = asyncio.create_task(metrics.render_metrics())
        while not iteration_started.is_set():
            await asyncio.sleep(0.001)
        loop_ran.set()
        return await scrape

    assert b'engine_id="1"' in asyncio.run(scrape_concurrently())
