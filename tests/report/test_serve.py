"""`stream-monitor serve` on Apache Kafka. The tests publish the daemon's output themselves."""

import msgspec
import pytest
from kafka import KafkaProducer
from playwright.sync_api import expect

from stream_monitor.kafka.connection import Connection, ResourceNames
from stream_monitor.kafka.topics import ensure_topics
from tests.kafka.processes import find_free_port, run_stream_monitor, wait_until
from tests.report.browsing import click_link, drag_x_range, hover_left_edge
from tests.report.factories import (
    ENGINE_TYPE,
    generate_flights,
    make_alert,
    make_assessment,
    make_event,
)
from tests.report.server_process import ServerProcess


@pytest.fixture
def publisher(kafka, prefix):
    """A function that writes one transaction like the daemon. The first call creates the topics."""
    names = ResourceNames(prefix)
    producer = KafkaProducer(bootstrap_servers=kafka.address, transactional_id=prefix)
    producer.init_transactions()

    def publish_transaction(*, abort=False, **messages):
        ensure_topics(Connection(kafka.address, names), [], partitions=2)
        producer.begin_transaction()
        for topic, values in messages.items():
            for value in values:
                producer.send(
                    getattr(names, topic),
                    key=getattr(value, "engine_id", "").encode(),
                    value=msgspec.json.encode(value),
                    headers=[("engine_type", ENGINE_TYPE.encode())],
                )
        producer.flush()
        producer.abort_transaction() if abort else producer.commit_transaction()

    yield publish_transaction
    producer.close()


def refresh_page(page):
    """Skip the wait for the page's next refresh. Its clock must be installed."""
    page.clock.fast_forward(5000)


def test_the_page_shows_committed_output_and_a_refresh_preserves_the_view(
    kafka, prefix, publisher, page, postgres_url
):
    with ServerProcess(kafka.address, prefix, "--database", postgres_url) as server:
        server.wait_for_notice("Waiting for the daemon to create its topics")
        publisher(assessments=[make_assessment("aborted", 1)], abort=True)
        publisher(
            assessments=[*generate_flights("a/b?c", 1), make_assessment("old", 1), {"not": "ours"}],
            alerts=[make_alert("a/b?c", 1)],
            events=[make_event("old", "retire", 1)],
        )
        server.wait_for_engine("old", lambda engine: engine["retired"])
        server.wait_for_engine("a/b?c", lambda engine: engine.get("cycle") == 100)
        page.clock.install()
        page.goto(server.url)
        expect(page.locator("tbody th a")).to_have_text(["a/b?c", "old"])
        expect(page.get_by_text("Skipped messages that are not the daemon's: 1")).to_be_visible()

        click_link(page, "a/b?c")
        expect(page.get_by_text("Units are not shown")).to_be_visible()
        expect(page.get_by_role("button", name="Acknowledge")).to_have_count(0)
        chart = page.get_by_role("group", name="Δ T5", exact=True)
        drag_x_range(chart, 0.5, 0.9)
        chart.get_by_text("Raw").click()
        chart.focus()
        expect(hover_left_edge(chart)).to_have_text("51")
        page.get_by_text("T5 rose").evaluate("node => getSelection().selectAllChildren(node)")
        top = chart.bounding_box()["y"]
        publisher(assessments=generate_flights("a/b?c", 1, cycles=range(101, 120)))
        server.wait_for_engine("a/b?c", lambda engine: engine["cycle"] == 119)
        with page.expect_response("**/series?*"):
            refresh_page(page)
        expect(page.locator("dl")).to_contain_text("Cycle 119")
        expect(chart.locator(".u-value").first).to_have_text("51")
        expect(chart.locator("tr.u-off")).to_contain_text("Raw")
        expect(chart).to_be_focused()
        assert "T5 rose" in page.evaluate("String(getSelection())")
        assert chart.bounding_box()["y"] == top
        assert page.evaluate("scrollY") > 0

        publisher(alerts=[make_alert("old", 1, level="urgent")])
        server.wait_for_engine("old", lambda engine: engine["alerts"])
        refresh_page(page)
        expect(page.get_by_text("New urgent alert: HP compressor on old")).to_be_in_viewport()
        page.get_by_role("button", name="Dismiss").click()
        expect(page.get_by_text("New urgent alert")).to_have_count(0)
        assert server.stop() == 0
        refresh_page(page)
        expect(page.get_by_text("The server is not responding")).to_be_in_viewport()


def test_the_api_is_documented_and_access_controlled_and_its_data_persists_without_kafka(
    kafka, prefix, publisher, tmp_path
):
    options = "--database", tmp_path / "fleet.sqlite"
    closed = make_alert("1", 3, state="closed", evidence={})
    publisher(
        assessments=[make_assessment("1", 1), make_assessment("1", 1, t5=5, revision=1)],
        alerts=[make_alert("1", 1), closed],
    )
    with ServerProcess(kafka.address, prefix, *options) as server:
        server.wait_for_engine("1", lambda engine: engine.get("egt_margin", {}).get("value") == 55)
        wait_until(lambda: server.get_json("alerts") != [], "the alert")
        assert server.get_json("alerts") == [msgspec.to_builtins(closed)]
        assert server.get_json("alerts", state="open") == []
        (assessment,) = server.get_json("assessments", engine_type=ENGINE_TYPE, engine_id="1")
        assert assessment["revision"] == 1

        description = server.get_json("openapi.json")
        assert {"/api/v1/engines", "/api/v1/events"} <= description["paths"].keys()
        assert "fuel_penalty" in description["components"]["schemas"]["EngineSummary"]["properties"]
        client = server.client
        assert client.get("api/v1/engine?engine_type=x&engine_id=y").status_code == 404
        assert client.get("api/v1/writes?limit=0").status_code == 400
        assert client.get("api/v1/engines", headers={"Host": "other.example"}).status_code == 403
        refusal = client.post("api/v1/events", json={})
        assert (refusal.status_code, "--allow-writes" in refusal.text) == (403, True)

        port = client.base_url.port
        second_server = run_stream_monitor("serve", "--broker", kafka.address, "--port", port)
        assert second_server.returncode == 1
        assert f"cannot listen on 127.0.0.1:{port}" in second_server.stderr

    with ServerProcess(f"127.0.0.1:{find_free_port()}", prefix, *options) as server:
        assert [engine["engine_id"] for engine in server.get_json("engines")] == ["1"]
        server.wait_for_notice("Kafka")
