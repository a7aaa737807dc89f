"""The files for Prometheus, Alertmanager and Grafana."""

import json
import re
import subprocess
import time
from pathlib import Path

import pytest

from deploy.generate import render_files
from stream_monitor.streaming.metrics import WorkerMetrics
from tests.deploy.factories import make_bundle, make_engine_summary, make_open_alert, scrape_metrics
from tests.deploy.servers import (
    DEPLOY_DIRECTORY,
    query_prometheus,
    read_yaml,
    run_http_server,
    run_prometheus,
)
from tests.kafka.processes import wait_until
from tests.requirements import require_program

GRAFANA_RULES = "grafana/alerting/stream-monitor.yml"
DASHBOARDS = sorted((DEPLOY_DIRECTORY / "grafana/dashboards").glob("*.json"))


def run_tool(tool, *arguments):
    result = subprocess.run(
        [require_program(tool), *map(str, arguments)], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


def read_rules(name):
    return [rule for group in read_yaml(name)["groups"] for rule in group["rules"]]


def test_the_generated_files_are_current():
    stale = [path.name for path, text in render_files().items() if path.read_text("utf-8") != text]
    assert stale == [], "run: python -m deploy.generate"


def test_the_rules_pass_their_unit_tests():
    run_tool("promtool", "test", "rules", Path(__file__).with_name("rules.yml"))


def test_prometheus_and_alertmanager_accept_their_configurations():
    run_tool("promtool", "check", "config", DEPLOY_DIRECTORY / "prometheus/prometheus.yml")
    run_tool("amtool", "check-config", DEPLOY_DIRECTORY / "alertmanager/alertmanager.yml")


def test_grafana_has_the_same_rules_as_prometheus():
    grafana = [
        (r["title"], r["data"][0]["model"]["expr"], r["for"], r["labels"], r["annotations"])
        for r in read_rules(GRAFANA_RULES)
    ]
    assert grafana == [tuple(rule.values()) for rule in read_rules("prometheus/alerts.yml")]


def test_grafanas_files_do_not_replace_policies_or_contact_points():
    keys = {
        key for path in (DEPLOY_DIRECTORY / "grafana").rglob("*.yml") for key in read_yaml(path)
    }
    assert keys == {"apiVersion", "datasources", "providers", "groups"}


def test_grafanas_rules_contain_nothing_that_provisioning_would_expand_or_refuse():
    assert "$" not in (DEPLOY_DIRECTORY / GRAFANA_RULES).read_text("utf-8")
    uids = [rule["uid"] for rule in read_rules(GRAFANA_RULES)]
    assert len({uid for uid in uids if re.fullmatch(r"[\w-]{1,40}", uid)}) == len(uids)


def test_every_panel_and_rule_names_the_provisioned_data_source():
    (source,) = read_yaml("grafana/provisioning/datasources/stream-monitor.yml")["datasources"]
    panels = [panel for path in DASHBOARDS for panel in json.loads(path.read_bytes())["panels"]]
    used = {panel["datasource"]["uid"] for panel in panels}
    used |= {rule["data"][0]["datasourceUid"] for rule in read_rules(GRAFANA_RULES)}
    assert used == {source["uid"]}


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    """The address of a Prometheus whose scraped metrics give data for every panel."""
    metrics = WorkerMetrics(engine_limit=3)
    type_metrics = metrics.add_engine_type(make_bundle())
    levels = ("urgent", "warning", "advisory", "advisory")
    fleet = [
        make_engine_summary(f"E{n}", make_open_alert(level=level), last_seen=0)
        for n, level in enumerate(levels)
    ]
    gauges = type_metrics.register_partition(0, lambda: fleet)
    gauges.lag, gauges.last_checkpoint = 50_000, time.monotonic() - 600
    type_metrics.record_loss("readings_expired", "injected")

    def handle_scrape(_):
        with type_metrics.time_stage("decode"):
            type_metrics.increment_counters(assessed=100, rejects=["not_json"] * 50)
        return scrape_metrics(metrics)

    directory = tmp_path_factory.mktemp("servers") / "prometheus"
    with (
        run_http_server(handle_scrape) as worker,
        run_http_server(lambda _: b"not metrics") as invalid_target,
        run_prometheus(directory, [worker, invalid_target]) as address,
    ):
        ready_query = 'count_over_time(up[1m]) > 3 and on () ALERTS{alertname="MonitorWorkerDown"}'
        wait_until(lambda: len(query_prometheus(address, ready_query)) == 2, "a few scrapes")
        yield address


@pytest.mark.parametrize("path", DASHBOARDS, ids=lambda path: path.stem)
def test_every_panel_gets_data_from_a_real_prometheus(prometheus, path):
    range_parameters = {
        "endpoint": "query_range",
        "start": time.time() - 60,
        "end": time.time(),
        "step": 1,
    }
    for panel in json.loads(path.read_bytes())["panels"]:
        (target,) = panel["targets"]
        expression = target["expr"].replace("$__rate_interval", "1m").replace(" or vector(0)", "")
        assert query_prometheus(
            prometheus, expression, **({} if target["instant"] else range_parameters)
        ), panel["title"]


def test_grafanas_rules_pass_their_threshold_on_a_real_prometheus(prometheus):
    inactive_rules = set()
    for rule in read_rules(GRAFANA_RULES):
        series = query_prometheus(prometheus, rule["data"][0]["model"]["expr"])
        assert all(float(sample["value"][1]) > 0 for sample in series)
        if not series:
            inactive_rules.add(rule["title"])
    assert inactive_rules == {"MonitorDown", "MonitorPartitionsUnowned", "MonitorSettingsDiffer"}
