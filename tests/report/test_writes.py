"""Writes through the page and the API, with a real daemon on Apache Kafka."""

import os
import re
import signal
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest
from playwright.sync_api import expect

from tests.kafka.processes import WorkerProcess, wait_until
from tests.pipeline.simulated_engine import HPC_FAULT, SimulatedEngine
from tests.report.browsing import click_link
from tests.report.server_process import ServerProcess

ENGINE_TYPE = "three-shaft"
TOKEN = "a-token-for-these-tests"
START_TIME = datetime(2026, 3, 1, 12, tzinfo=UTC)


@pytest.fixture(scope="module")
def fleet(kafka, tmp_path_factory):
    """A worker and a server with a token. The last tests stop them."""
    prefix, directory = f"test-{uuid.uuid4().hex[:8]}", tmp_path_factory.mktemp("writes")
    options = ["--broker", kafka.address, "--prefix", prefix, "--engine-type", ENGINE_TYPE]
    worker = WorkerProcess(options, directory).start()
    env = os.environ | {"STREAM_MONITOR_WRITE_TOKENS": f"Ana:{TOKEN}"}

    def send_messages(messages):
        kafka.send_messages(f"{prefix}.readings.{ENGINE_TYPE}", msgspec.to_builtins(messages))

    try:
        with ServerProcess(kafka.address, prefix, "--allow-writes", env=env) as server:
            worker.wait_until_ready()
            yield SimpleNamespace(
                prefix=prefix, worker=worker, server=server, send_messages=send_messages
            )
    finally:
        worker.kill()


def simulate_history(engine_id, fault=HPC_FAULT):
    """Return 40 daily flights, of which the last 10 have `fault`."""
    engine = SimulatedEngine(name=engine_id)
    flights = engine.simulate_flights(30) + engine.simulate_flights(10, fault)
    return [flight | {"time": START_TIME + timedelta(days=flight["cycle"])} for flight in flights]


def add_faulty_engine(fleet, engine_id):
    fleet.send_messages(simulate_history(engine_id))
    fleet.server.wait_for_engine(
        engine_id, lambda engine: engine.get("cycle") == 40 and engine["alerts"]
    )


def submit_dialog(page, action, note, token=TOKEN):
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Note").fill(note)
    dialog.get_by_label("Your token").fill(token)
    dialog.get_by_role("button", name=action, exact=True).click()


def locate_change(page, note):
    return page.locator("section", has_text="Recent changes").get_by_role("row", name=note)


def post_event(server, headers=None, **fields):
    headers = {"Authorization": f"Bearer {TOKEN}"} | (headers or {})
    event = {"engine_type": ENGINE_TYPE, "event": "wash"} | fields
    return server.client.post("api/v1/events", json=event, headers=headers)


def test_an_acknowledgement_is_pending_until_the_daemon_applies_it(fleet, page):
    add_faulty_engine(fleet, "acknowledged")
    page.goto(f"{fleet.server.url}#view=alerts")
    row = page.get_by_role("row", name="acknowledged")
    row.get_by_role("button", name="Acknowledge").click()
    submit_dialog(page, "Acknowledge", "<b>Borescope</b> booked", token="not-the-right-token")
    expect(page.get_by_role("dialog")).to_contain_text("Not sent: a write needs a valid token")
    fleet.worker.process.send_signal(signal.SIGSTOP)
    try:
        submit_dialog(page, "Acknowledge", "<b>Borescope</b> booked")
        expect(row).to_contain_text("Pending")
    finally:
        fleet.worker.process.send_signal(signal.SIGCONT)
    row.get_by_role("link", name="(acknowledged)").click()
    history = page.locator("section", has_text="History").last
    expect(history).to_contain_text(re.compile("Acknowledged by Ana.*<b>Borescope</b> booked"))
    click_link(page, "Changes")
    expect(page.get_by_role("row", name="Borescope")).to_contain_text(
        re.compile(r"Ana\d{4}-\d\d-\d\d \d\d:\d\d UTCApplied")
    )


def test_maintenance_is_recorded_on_a_past_date_and_voided_and_so_is_a_reading(fleet, page):
    add_faulty_engine(fleet, "washed")
    page.goto(f"{fleet.server.url}#type={ENGINE_TYPE}&engine=washed")

    def record_wash():
        page.get_by_role("button", name="Record maintenance").click()
        page.get_by_label("Date and time, UTC").fill("2026-03-11T20:00")
        submit_dialog(page, "Record", "At the gate")

    record_wash()
    expect(locate_change(page, "At the gate")).to_contain_text("Applied")
    maintenance = page.locator("section", has=page.get_by_role("heading", name="Maintenance"))
    wash = maintenance.get_by_role("row", name="At the gate")
    expect(wash).to_contain_text("Cycle 102026-03-11 20:00 UTCAt the gate – Ana")
    wash.get_by_role("button", name="Void").click()
    submit_dialog(page, "Void", "The other engine")
    expect(locate_change(page, "The other engine")).to_contain_text("Applied")
    expect(wash).to_have_count(0)
    record_wash()
    expect(page.get_by_role("dialog")).to_contain_text("this event was voided")
    page.get_by_role("button", name="Cancel").click()

    area = page.get_by_role("group", name="Δ T5").locator(".u-over")
    area.click(position={"x": area.bounding_box()["width"] - 3, "y": 30})
    page.get_by_role("button", name="Void cycle 40").click()
    submit_dialog(page, "Void", "A test run")
    expect(locate_change(page, "A test run")).to_contain_text("Applied")
    expect(page.locator("dl")).to_contain_text("Cycle 39")


def test_a_write_is_refused_with_its_cause_or_rejected_by_the_daemon(fleet, page):
    add_faulty_engine(fleet, "refused")
    refusals = [
        (403, "another origin", {"Origin": "http://other.example"}, {}),
        (403, "another origin", {"Sec-Fetch-Site": "same-site"}, {}),
        (401, "valid token", {"Authorization": ""}, {}),
        (400, "no engine 'absent'", {}, {"engine_id": "absent"}),
        (400, "'rotor' is not one of", {}, {"event": "shop_visit", "components": ["rotor"]}),
        (400, "cycel", {}, {"cycel": 5}),
        (400, "stream-monitor rebuild", {}, {"event": "rebuild"}),
        (413, "", {}, {"note": "x" * 100_000}),
    ]
    for status, cause, headers, fields in refusals:
        answer = post_event(fleet.server, headers, **{"engine_id": "refused"} | fields)
        assert (answer.status_code, cause in answer.text) == (status, True), answer.text

    fields = {"event": "acknowledge", "alert_id": "gone", "by": "Someone else", "note": "Too late"}
    answer = post_event(fleet.server, engine_id="refused", **fields)
    assert (answer.status_code, answer.json()["event"]["by"]) == (202, "Ana")
    page.goto(f"{fleet.server.url}#type={ENGINE_TYPE}&engine=refused")
    expect(locate_change(page, "Too late")).to_contain_text(re.compile("Rejected.*alert"))


def test_a_rebuilt_engine_keeps_its_wash_and_loses_its_false_alert_in_a_refilled_database(
    fleet, kafka, page
):
    add_faulty_engine(fleet, "rebuilt")
    rebuild = {"engine_id": "rebuilt", "event": "rebuild"}
    fleet.send_messages([rebuild, *simulate_history("rebuilt", fault={})[:38]])
    assert post_event(fleet.server, engine_id="rebuilt", cycle=20).status_code == 202

    def is_rebuilt(engine):
        return (engine.get("cycle"), engine.get("cycles_since_wash"), engine["alerts"]) == (
            38,
            18,
            [],
        )

    fleet.server.wait_for_engine("rebuilt", is_rebuilt)
    assert fleet.server.stop() == 0
    for is_deleted in (False, True):
        if is_deleted:
            for path in Path(fleet.server.database).parent.glob(f"{fleet.prefix}*"):
                path.unlink()
        with ServerProcess(kafka.address, fleet.prefix) as server:
            server.wait_for_engine("rebuilt", is_rebuilt)
            page.goto(f"{server.url}#type={ENGINE_TYPE}&engine=rebuilt")
            expect(page.get_by_role("row", name="Wash")).to_contain_text("Cycle 20")
            expect(page.get_by_text("HP compressor")).to_have_count(0)


def test_a_killed_daemon_gives_a_warning_that_stays_in_view(fleet, kafka, page):
    with ServerProcess(kafka.address, fleet.prefix) as server:
        add_faulty_engine(SimpleNamespace(server=server, send_messages=fleet.send_messages), "last")
        wait_until(lambda: server.get_json("status")["notices"] == [], "a status with no notice")
        assert 'stream_monitor_expected_removals{engine_type="three-shaft",month="2026-04"}' in (
            server.client.get("metrics").text
        )
        fleet.worker.kill()
        fleet.send_messages(simulate_history("unassessed")[:3])
        server.wait_for_notice("Messages that wait for it: 3.")
        page.goto(f"{server.url}#type={ENGINE_TYPE}&engine=last")
        page.get_by_role("group", name="Δ N_HP").scroll_into_view_if_needed()
        expect(page.get_by_text("The daemon is not")).to_be_in_viewport()
        expect(
            page.get_by_text(re.compile("last assessment .* ago · backlog 3"))
        ).to_be_in_viewport()
