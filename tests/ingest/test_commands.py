"""End-to-end tests of the commands, with the shipped three-shaft type and Apache Kafka."""

import csv
import json
import os
import pty
import subprocess
import threading

import pytest

from stream_monitor.errors import UserError
from stream_monitor.kafka.connection import Connection
from stream_monitor.kafka.readings import send_message_groups
from stream_monitor.kafka.topics import ensure_readings_topic
from stream_monitor.messages import Reading
from tests.commands import invoke_command, read_json_lines
from tests.ingest.factories import ENGINE_TYPE, add_egt_offsets, simulate_rows
from tests.kafka.cluster import KafkaCluster
from tests.kafka.processes import COMMAND, find_free_port


@pytest.fixture
def write_table(tmp_path):
    def write_table(rows, name="readings.csv"):
        with (tmp_path / name).open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
        return tmp_path / name

    return write_table


@pytest.fixture
def run_analyze(tmp_path):
    def run_analyze(*arguments):
        results = {
            "output": invoke_command("analyze", *arguments, "--out", tmp_path / "out").output
        }
        for path in (tmp_path / "out").glob("*.jsonl"):
            results[path.stem] = read_json_lines(path)
        return results

    return run_analyze


@pytest.fixture
def broker_options(kafka, prefix):
    return "--broker", kafka.address, "--prefix", prefix


def test_analyze_writes_all_outputs_and_preserves_leading_zeros_in_ids(
    write_table, run_analyze, tmp_path
):
    results = run_analyze(write_table(simulate_rows(30)))
    assert [a["engine_id"] for a in results["assessments"]] == ["007101"] * 30
    assert results["alerts"] == results["rejects"] == []
    assert "<html" in (tmp_path / "out/report.html").read_text()
    assert "Read 30 rows from 1 file: 30 used, 0 rejected" in results["output"]


def test_analyze_ignores_its_outputs_in_an_input_directory(write_table, run_analyze, tmp_path):
    write_table(simulate_rows(5))
    assert run_analyze(tmp_path) == run_analyze(tmp_path)


def test_egt_steps_give_an_urgent_alert_by_the_second_step(write_table, run_analyze):
    alerts = run_analyze(write_table(add_egt_offsets(simulate_rows(53), [15, 30, 45])))["alerts"]
    assert min(a["cycle"] for a in alerts if a["level"] == "urgent") <= 52
    assert all(a.get("backfill", False) == (a["cycle"] < 53) for a in alerts)


def test_decreasing_cycle_count_with_increasing_time_gives_a_data_alert(write_table, run_analyze):
    rows = [row | {"cycle": c} for row, c in zip(simulate_rows(3), (8000, 8001, 6500), strict=True)]
    assert [a["kind"] for a in run_analyze(write_table(rows[::-1]))["alerts"]] == ["data"]


def test_invalid_messages_are_rejected_with_their_lines(write_file, run_analyze):
    sensors = dict(list(simulate_rows(1)[0].items())[3:])
    first, last = (
        json.dumps({"engine_id": "E", "cycle": n, "sensors": sensors}).encode() for n in (1, 2)
    )
    lines = [first, b'{"egt":"XXXX"}', b"\xff\xfe not JSON", b"null", last]
    results = run_analyze(write_file(b"\n".join(lines), "a.jsonl"))
    assert len(results["assessments"]) == 2
    reasons = {r["source"]["line"]: r["reason"] for r in results["rejects"]}
    assert reasons == {2: "invalid", 3: "not_json", 4: "invalid"}
    assert "a.jsonl, line 3: not_json" in results["output"]


def test_pipeline_rejects_name_the_file_and_line(write_table, run_analyze):
    rows = simulate_rows(3)
    rows[1] = {name: rows[1][name] for name in ("engine_id", "cycle", "time")}
    (reject,) = run_analyze(path := write_table(rows))["rejects"]
    assert (reject["reason"], reject["source"]) == ("no_sensors", {"file": str(path), "line": 3})


def convert_to_celsius(rows):
    return [row | {name: row[name] - 273.15 for name in row if name[0] == "T"} for row in rows]


def test_unit_error_aborts_analyze_and_preserves_previous_results(
    write_table, run_analyze, tmp_path
):
    run_analyze(write_table(simulate_rows(5)))
    before = (tmp_path / "out/assessments.jsonl").read_text()
    with pytest.raises(UserError, match=r"column T25 .* likely unit is degC"):
        run_analyze(write_table(convert_to_celsius(simulate_rows(20))))
    assert (tmp_path / "out/assessments.jsonl").read_text() == before


def test_other_engine_type_is_out_of_envelope_and_not_a_unit_error(write_table, run_analyze):
    scale_factors = {"T3": 1.25, "T5": 1.3, "Wf": 2.2, "p3": 2.5, "N_LP": 0.7, "N_HP": 1.3}
    rows = [
        row | {name: row[name] * scale_factors[name] for name in scale_factors}
        for row in simulate_rows(20)
    ]
    assert {a["status"] for a in run_analyze(write_table(rows))["assessments"]} == {
        "out_of_envelope"
    }


def test_load_with_no_usable_row_fails(write_table, run_analyze):
    with pytest.raises(UserError, match="no row could be used"):
        run_analyze(write_table([row | {"cycle": "?"} for row in simulate_rows(2)]))


def test_mapping_command_prints_a_draft(write_table):
    rows = [
        {"ESN": row.pop("engine_id"), "FF": row.pop("Wf") * 3600} | row for row in simulate_rows(5)
    ]
    draft = invoke_command("mapping", write_table(rows)).stdout
    assert 'engine_id = "ESN"' in draft
    assert 'Wf = { column = "FF", unit = "?" }' in draft


def test_progress_bar_is_shown_on_a_terminal(write_table, tmp_path):
    master_fd, slave_fd = pty.openpty()
    arguments = [
        write_table(simulate_rows(5)),
        "--engine-type",
        ENGINE_TYPE,
        "--out",
        tmp_path / "out",
    ]
    environment = os.environ | {"TERM": "xterm"}
    subprocess.run([COMMAND, "analyze", *arguments], stderr=slave_fd, env=environment, check=True)
    assert b"Reading" in os.read(master_fd, 10_000)
    os.close(master_fd), os.close(slave_fd)


def sort_by_engine(messages):
    return sorted(messages, key=lambda message: message["engine_id"])


def test_daemon_matches_analyze_and_ingest_is_idempotent(
    write_table, run_analyze, kafka, prefix, broker_options, start_worker
):
    rows = add_egt_offsets(simulate_rows(300), [30] * 10) + [
        r | {"T3": None} for r in simulate_rows(40, "B")
    ]
    washes = [{"engine_id": r["engine_id"], "time": r["time"], "event": "wash"} for r in rows[::9]]
    files = write_table(rows), write_table(washes, "events.csv")
    expected = run_analyze(*files)
    start_worker("--engine-type", ENGINE_TYPE)
    for _ in range(2):
        assert (
            f"{len(rows) + len(washes)} sent"
            in invoke_command("ingest", *files, *broker_options).stdout
        )
    newest_file = write_table(
        simulate_rows(1, first_cycle=301) + simulate_rows(1, "B", first_cycle=41), "newest.csv"
    )
    invoke_command("ingest", newest_file, "--backfill", *broker_options)
    assessments = kafka.read_messages(f"{prefix}.assessments", min_count=len(rows) + 2)
    last_cycles = {"007101": 300, "B": 40}
    for name, published in (
        ("assessments", assessments),
        ("alerts", kafka.read_messages(f"{prefix}.alerts")),
    ):
        assert expected[name]
        assert sort_by_engine(
            m for m in published if m["cycle"] <= last_cycles[m["engine_id"]]
        ) == sort_by_engine(expected[name])


def test_aborted_load_sends_nothing(write_table, kafka, prefix, broker_options):
    files = (
        write_table(simulate_rows(20)),
        write_table(convert_to_celsius(simulate_rows(20, "B")), "second.csv"),
    )
    with pytest.raises(UserError, match="degC"):
        invoke_command("ingest", *files, *broker_options)
    assert kafka.read_records(f"{prefix}.readings.{ENGINE_TYPE}") == []


def test_event_uses_the_same_partition_as_another_producer(kafka, prefix, broker_options):
    topic, engine_ids = f"{prefix}.readings.{ENGINE_TYPE}", ["007101", "é", "B", "C"]
    for engine_id in engine_ids:
        sent = invoke_command(
            "event", "shop_visit", engine_id, "--component", "hpt", "--cycle", 9, *broker_options
        )
    assert json.loads(sent.stdout) in kafka.read_messages(topic)
    kafka.send_messages(topic, [{"engine_id": engine_id} for engine_id in engine_ids])
    key_partitions = {
        (record.key, record.partition) for record in kafka.read_records(topic, min_count=8)
    }
    assert len(key_partitions) == len(engine_ids)
    with pytest.raises(UserError, match="the sensor 'EGT' is not one of: T1"):
        invoke_command("event", "sensor_change", "B", "--sensor", "EGT", *broker_options)


def test_second_cmapss_file_is_not_merged_into_the_first(write_file, broker_options):
    def ingest_cmapss_file(first_cycle, *options):
        rows = [
            list(row.values())[3:]
            for row in simulate_rows(5, first_cycle=first_cycle, engine_type="cmapss")
        ]
        text = "".join(f"1 {n} {' '.join(map(str, row))}\n" for n, row in enumerate(rows, 1))
        return invoke_command(
            "ingest", write_file(text, "FD.txt"), *options, *broker_options, engine_type="cmapss"
        )

    ingest_cmapss_file(1), ingest_cmapss_file(1)
    with pytest.raises(UserError, match="--id-prefix FD-"):
        ingest_cmapss_file(2)
    assert "5 sent" in ingest_cmapss_file(2, "--id-prefix", "FD-").stdout


def test_counter_change_between_two_loads_gives_its_event(
    write_table, write_file, kafka, prefix, broker_options
):
    mapping = write_file('[[counters]]\ncolumn = "W"\nevent = "wash"', "m.toml")
    for first_cycle, count in ((1, 0), (4, 1)):
        rows = [row | {"W": count} for row in simulate_rows(3, first_cycle=first_cycle)]
        invoke_command("ingest", write_table(rows), "--mapping", mapping, *broker_options)
    messages = kafka.read_messages(f"{prefix}.readings.{ENGINE_TYPE}", min_count=7)
    assert [(m["event"], m["cycle"]) for m in messages if "event" in m] == [("wash", 3)]


@pytest.mark.parametrize("row_count", [1, 50])
def test_delivery_rejected_by_the_broker_is_an_error(
    write_table, kafka, prefix, broker_options, row_count
):
    invoke_command("ingest", write_table(simulate_rows(1)), *broker_options)
    kafka.configure_topic(f"{prefix}.readings.{ENGINE_TYPE}", {"max.message.bytes": "100"})
    with pytest.raises(UserError, match=r"after 0 .*TooLarge"):
        invoke_command("ingest", write_table(simulate_rows(row_count)), *broker_options)


def test_broker_restart_delivers_each_row_once_and_in_order(tmp_path):
    def generate_groups():
        for start in range(0, 30_000, 10_000):
            if start == 10_000:
                cluster.kill_broker(0)
                restart_thread.start()
            yield [Reading(f"E{n % 9}", n, {"T3": 800}) for n in range(start, start + 10_000)]

    with KafkaCluster(tmp_path) as cluster:
        restart_thread = threading.Thread(target=cluster.start_brokers, args=[0])
        connection = Connection(cluster.address)
        topic = ensure_readings_topic(connection, ENGINE_TYPE)
        send_message_groups(connection, topic, generate_groups())
        restart_thread.join()
        cycles = [message["cycle"] for message in sort_by_engine(cluster.read_messages(topic))]
    assert cycles == sorted(range(30_000), key=lambda n: n % 9)


def test_unreachable_broker_gives_a_clear_error(write_table, monkeypatch):
    monkeypatch.setattr("stream_monitor.kafka.admin.CONNECT_TIMEOUT_SECONDS", 1)
    with pytest.raises(UserError, match="that the broker is up"):
        invoke_command(
            "ingest", write_table(simulate_rows(1)), "--broker", f"127.0.0.1:{find_free_port()}"
        )
