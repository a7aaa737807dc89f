"""`stream-monitor demo`, run as a child process."""

import json
import os
import re
import subprocess
import urllib.request
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest

from stream_monitor.bundle.loader import list_shipped_types, load_bundle
from stream_monitor.demo.arrivals import list_arrivals
from stream_monitor.demo.feed import LIVE_FLIGHT_COUNT
from stream_monitor.demo.fleet import EngineGroundTruth, generate_demo_fleet
from stream_monitor.messages import Reading
from tests.kafka.processes import (
    COMMAND,
    TIMEOUT_SECONDS,
    find_free_port,
    run_stream_monitor,
    wait_until,
)
from training.fleet.demo import FLIGHT_COUNT, OLD_ENGINE_CYCLES_LEFT, WASH_ENTRY_DELAY

AIR_DATA = ("T1", "p1", "p1t")  # of the type three-shaft


@contextmanager
def start_command(*arguments):
    with subprocess.Popen([COMMAND, *arguments], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
            process.terminate()
            assert process.wait(TIMEOUT_SECONDS) == 0
        finally:
            process.kill()


class TableRow(NamedTuple):
    truth: EngineGroundTruth
    found: str
    condition: str


@pytest.fixture(scope="module")
def demo_run(tmp_path_factory):
    """The working directory and the standard output of one run."""
    directory = tmp_path_factory.mktemp("demo")
    # The demo must ignore a broker that is set in the environment.
    env = os.environ | {"COLUMNS": "300", "STREAM_MONITOR_BROKER": f"127.0.0.1:{find_free_port()}"}
    result = run_stream_monitor("demo", "--seed", 0, cwd=directory, env=env)
    assert (result.returncode, result.stderr) == (0, "")
    return directory, result.stdout


@pytest.fixture(scope="module")
def fleets():
    return [generate_demo_fleet(load_bundle(name), 0) for name in list_shipped_types()]


@pytest.fixture(scope="module")
def select_rows(demo_run, fleets):
    """`select_rows(text)` returns the rows of the engines whose description contains `text`."""
    lines = [re.split(r"\s{2,}", line.strip()) for line in demo_run[1].splitlines()]
    cells = {line[0]: line[2:] for line in lines}

    def select_matching_rows(text):
        truths = [each for fleet in fleets for each in fleet.ground_truth]
        rows = [TableRow(t, *cells[t.engine_id]) for t in truths if text in t.description]
        assert rows
        return rows

    return select_matching_rows


def parse_life_interval(row):
    bounds = re.search(r"life ([\d,]+) to ([\d,]+)", row.condition).groups()
    return [int(bound.replace(",", "")) for bound in bounds]


def test_the_demo_assesses_every_reading_and_writes_only_its_report(demo_run, fleets):
    directory, output = demo_run
    reading_count = sum(isinstance(m, Reading) for fleet in fleets for m in fleet.messages)
    assert f"Assessed {reading_count:,} " in output
    assert "demo-output/report.html" in output
    assert [path.name for path in directory.rglob("*")] == ["demo-output", "report.html"]


def test_each_sudden_fault_is_found_alone_and_against_the_partner(select_rows):
    for truth, found, _ in select_rows(""):
        if truth.onset_cycle is not None:
            for label in [*truth.faults, "divergence"]:
                first_cycle = int(re.search(rf"{label} \((\d+)", found)[1])
                assert 0 <= first_cycle - truth.onset_cycle <= 10, (truth, found)


def test_a_healthy_engine_has_no_alert(select_rows):
    for row in select_rows("sound"):
        assert re.fullmatch(r"nothing|wash [^;]*", row.found), row
        assert row.condition.startswith("sound;")


def test_the_repair_closes_every_alert(select_rows):
    for row in select_rows("repaired"):
        assert all("closed" in finding for finding in row.found.split(";")), row
        assert row.condition.startswith("sound;")


def test_the_late_wash_revises_the_flights_before_its_entry(select_rows):
    for row in select_rows("entered late"):
        assert row.found.endswith(f"{WASH_ENTRY_DELAY} flights assessed again")
    assert sum("again" in row.found for row in select_rows("")) == len(list_shipped_types())


def test_only_engines_near_end_of_life_have_a_life_alert(select_rows):
    (worn_out,), (old,) = select_rows("wears out"), select_rows("old engine")
    assert [row for row in select_rows("") if "low life" in row.found] == [worn_out, old]
    assert worn_out.condition.startswith(f"{worn_out.truth.faults[0]};")
    assert [row for row in select_rows("") if "low margin" in row.found] == [old]
    low, high = parse_life_interval(old)
    assert low <= OLD_ENGINE_CYCLES_LEFT <= high


def test_both_engines_of_an_aircraft_report_the_same_flight():
    fleet = generate_demo_fleet(load_bundle("three-shaft"), 0)
    flights = defaultdict(list)
    for message in fleet.messages:
        if isinstance(message, Reading):
            flights[message.aircraft, message.time].append(message.sensors)
    for left, right in flights.values():
        assert [left[name] for name in AIR_DATA] == [right[name] for name in AIR_DATA]
        assert left["Wf"] == pytest.approx(right["Wf"], rel=0.15)  # its noise is 2%
        assert left["T5"] != right["T5"]


def test_a_fleet_from_the_first_release_has_no_late_event():
    fleet = generate_demo_fleet(load_bundle(Path(__file__).parents[1] / "released/0.1.0/bundle"), 0)
    assert [m for arrival in list_arrivals(fleet) for m in arrival.messages] == fleet.messages


def test_the_served_fleet_keeps_receiving_readings():
    with start_command("demo", "--serve", "--port", "0") as process:
        url = next(filter(None, (re.search(r"http://\S+", line) for line in process.stdout)))[0]

        def get_minimum_cycle():
            with urllib.request.urlopen(f"{url}api/v1/engines") as answer:
                return min((engine.get("cycle", 0) for engine in json.load(answer)), default=0)

        wait_until(
            lambda: get_minimum_cycle() > FLIGHT_COUNT - LIVE_FLIGHT_COUNT + 1,
            "flights after the initial ones",
        )


def test_the_fleet_can_be_fed_to_a_real_broker(kafka, names, start_worker):
    start_worker()
    with start_command("demo", "--broker", kafka.address, "--prefix", names.prefix):
        assessments = kafka.read_messages(names.assessments, 500)
    assert {a["engine_type"] for a in assessments} == set(list_shipped_types())
    assert kafka.read_messages(names.rejects) == []
