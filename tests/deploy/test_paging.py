"""End to end, from a fault in Kafka to a webhook, through a real Prometheus and Alertmanager."""

import json
import subprocess
from contextlib import ExitStack

import msgspec

from stream_monitor.bundle.loader import load_bundle
from stream_monitor.demo.fleet import generate_demo_fleet
from stream_monitor.messages import Event, Reading
from tests.deploy.servers import query_prometheus, run_alertmanager, run_http_server, run_prometheus
from tests.kafka.processes import find_free_port, wait_until
from tests.requirements import require_program

ENGINE_TYPE = "three-shaft"
LIVE_ENGINE_ID, BACKFILL_ENGINE_ID = '<img src=x> "live"', "loaded from a file"


def generate_faulty_history():
    """Return a demo engine's readings until 15 cycles after a fault's onset, and the component."""
    bundle = load_bundle(ENGINE_TYPE)
    fleet = generate_demo_fleet(bundle, 1)
    truth = next(
        candidate
        for candidate in fleet.ground_truth
        if candidate.onset_cycle
        and len(candidate.faults) == 1
        and candidate.faults[0] in bundle.manifest.components
    )
    readings = [
        message
        for message in fleet.messages
        if isinstance(message, Reading)
        and message.engine_id == truth.engine_id
        and message.cycle <= truth.onset_cycle + 15
    ]
    return msgspec.to_builtins(readings), truth.faults[0]


def test_a_fault_pages_until_a_shop_visit_across_worker_restarts_and_rebalances(
    kafka, prefix, start_worker, tmp_path
):
    readings, component = generate_faulty_history()
    topic, ports, notifications = (
        f"{prefix}.readings.{ENGINE_TYPE}",
        [find_free_port(), find_free_port()],
        [],
    )
    fault = f'{{kind="fault", subject="{component}", state="open"}}'

    def get_notification_statuses():
        faults = (
            notification
            for notification in notifications
            if notification["labels"].get("subject") == component
        )
        return {notification["status"] for notification in faults}

    def wait_for_stable_assignment(worker_count):
        """Wait until `worker_count` workers own the partitions and the rules are evaluated."""
        owner_count_query = "count(count by (instance) (stream_monitor_engines)) or vector(0)"
        stable_query = (
            f"min_over_time((({owner_count_query}) == bool {worker_count})[3s:500ms]) == 1"
        )
        wait_until(
            lambda: query_prometheus(prometheus, stable_query),
            f"{worker_count} workers to own partitions",
        )

    with ExitStack() as stack:
        webhook = run_http_server(lambda body: notifications.extend(json.loads(body)["alerts"]))
        alertmanager = stack.enter_context(
            run_alertmanager(tmp_path / "alertmanager", stack.enter_context(webhook))
        )
        first_worker = start_worker("--engine-type", ENGINE_TYPE, port=ports[0])
        kafka.send_messages(
            topic, [reading | {"engine_id": LIVE_ENGINE_ID} for reading in readings]
        )
        kafka.send_messages(
            topic,
            [reading | {"engine_id": BACKFILL_ENGINE_ID, "backfill": True} for reading in readings],
        )
        # The alert's level, which is a label, can rise until every reading has been assessed.
        kafka.read_messages(f"{prefix}.assessments", min_count=2 * len(readings))
        targets = [f"127.0.0.1:{port}" for port in ports]
        prometheus = stack.enter_context(
            run_prometheus(tmp_path / "prometheus", targets, [alertmanager])
        )
        assert wait_until(get_notification_statuses, "a notification") == {"firing"}
        lint_command = [require_program("promtool"), "check", "metrics"]
        assert (
            subprocess.run(
                lint_command, input=first_worker.fetch_page("/metrics")[1], text=True
            ).returncode
            == 0
        )

        first_worker.stop()
        wait_for_stable_assignment(0)
        assert query_prometheus(prometheus, f"ALERTS{fault}")
        first_worker.start().wait_until_ready()
        wait_for_stable_assignment(1)
        start_worker("--engine-type", ENGINE_TYPE, port=ports[1])
        wait_for_stable_assignment(2)
        assert len(query_prometheus(prometheus, f"stream_monitor_engine_alert{fault}")) == 1
        assert (
            len(query_prometheus(prometheus, "stream_monitor_engine_last_seen_timestamp_seconds"))
            == 2
        )
        assert get_notification_statuses() == {"firing"}

        visit = Event(engine_id=LIVE_ENGINE_ID, cycle=readings[-1]["cycle"], event="shop_visit")
        kafka.send_messages(topic, [msgspec.to_builtins(visit)])
        wait_until(lambda: "resolved" in get_notification_statuses(), "the notification to resolve")
        assert query_prometheus(
            prometheus, f'stream_monitor_engine_alert{{engine_id="{BACKFILL_ENGINE_ID}"}}'
        )
    assert {notification["labels"]["engine_id"] for notification in notifications} == {
        LIVE_ENGINE_ID
    }
