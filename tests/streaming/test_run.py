"""`stream-monitor run` as a child process, against Apache Kafka."""

import json
import os
import socket
import sys

import confluent_kafka
import psutil
import pytest

from stream_monitor.kafka.producer import get_partition_for_key
from stream_monitor.messages import MAX_MESSAGE_BYTES
from tests import requirements
from tests.kafka.processes import run_stream_monitor, wait_until
from tests.kafka.reference import assert_same_messages, run_analyze

CMAPSS = ("--engine-type", "cmapss")

pytestmark = pytest.mark.slow


@pytest.fixture
def run_command(kafka, prefix):
    return lambda *arguments: run_stream_monitor(
        *arguments, "--broker", kafka.address, "--prefix", prefix
    )


def get_exported_engine_ids(worker):
    return {s.labels["engine_id"] for s in worker.fetch_samples() if "engine_id" in s.labels}


def group_by_engine(assessments):
    """Return each engine's assessments, with `id` and `engine_id` blanked."""
    by_engine = {}
    for assessment in assessments:
        by_engine.setdefault(assessment["engine_id"], []).append(
            assessment | {"id": 0, "engine_id": 0}
        )
    return by_engine


def test_invalid_messages_are_rejected_with_their_offsets_and_the_rest_assessed(
    kafka, names, make_readings, start_worker
):
    worker = start_worker()
    first, second = make_readings("007101", 2)
    invalid_messages = [
        b'{"egt":"XXXX"}',
        b"\xff\xfe",
        None,
        b" " * (MAX_MESSAGE_BYTES + 1),
        *[b"{"] * 500,
    ]
    sent = kafka.send_messages(
        names.get_readings_topic("cmapss"),
        [first, *((b"007101", v) for v in invalid_messages), second],
    )

    assessed = [(a["engine_id"], a["cycle"]) for a in kafka.read_messages(names.assessments, 2)]
    assert assessed == [("007101", first["cycle"]), ("007101", second["cycle"])]
    assert [
        reject["source"] for reject in kafka.read_messages(names.rejects, len(invalid_messages))
    ] == [{"topic": m.topic, "partition": m.partition, "offset": m.offset} for m in sent[1:-1]]
    assert worker.fetch_page("/healthz") == (200, "ok\n")
    sockets = psutil.Process(worker.process.pid).net_connections()
    assert [s.laddr for s in sockets if s.status == "LISTEN"] == [("127.0.0.1", worker.port)]

    assert worker.stop() == 0
    with kafka.create_admin_client() as admin:
        assert admin.describe_groups([names.group])[names.group]["members"] == []
    assert len([json.loads(line) for line in worker.log.splitlines()]) < 40


def test_an_engine_has_one_history_whichever_partitions_it_is_sent_to(
    kafka, names, make_readings, start_worker
):
    worker = start_worker(*CMAPSS)
    topic = names.get_readings_topic("cmapss")
    kafka.send_messages(topic, make_readings("reference", 30))

    def send_readings(readings, compression, **overrides):
        settings = {"bootstrap.servers": kafka.address, "compression.type": compression}
        producer = confluent_kafka.Producer(settings | {"enable.idempotence": True})
        for reading in readings:
            producer.produce(
                topic, json.dumps(reading), **{"key": reading["engine_id"], **overrides}
            )
        assert producer.flush(60) == 0

    for compression in ("gzip", "snappy", "lz4", "zstd"):  # librdkafka's partitioner is not murmur2
        send_readings(make_readings(compression, 30), compression)
    other_partition = (get_partition_for_key("split", 6) + 1) % 6
    send_readings(make_readings("split", 15), "none", key=None, partition=other_partition)
    kafka.read_messages(names.assessments, 5 * 30 + 15)
    send_readings(
        make_readings("split", 30)[15:],
        "none",
        key="not its id",
        partition=(other_partition + 1) % 6,
    )

    by_engine = group_by_engine(kafka.read_messages(names.assessments, 6 * 30))
    assert len(by_engine) == 6
    assert all(history == by_engine["reference"] for history in by_engine.values())
    assert "wrong partition" in worker.log
    assert '"split"' in worker.log


def test_each_engine_is_exported_by_one_worker_until_it_retires(
    kafka, names, make_readings, start_worker
):
    fleet = {f"E{number}" for number in range(12)}
    first = start_worker(*CMAPSS)
    kafka.send_messages(
        names.get_readings_topic("cmapss"),
        [m for engine in fleet for m in make_readings(engine, 15)],
    )
    wait_until(lambda: get_exported_engine_ids(first) == fleet, "the fleet's metrics")
    second = start_worker(*CMAPSS)
    first.wait_until_ready()
    exported = get_exported_engine_ids(first), get_exported_engine_ids(second)
    assert all(exported)
    assert '"level":"error"' not in first.log + second.log
    assert sorted([*exported[0], *exported[1]]) == sorted(fleet)

    kafka.send_messages(
        names.get_readings_topic("cmapss"), [{"engine_id": "E3", "event": "retire"}]
    )
    assert [event["event"] for event in kafka.read_messages(names.events, 1)] == ["retire"]
    assert second.stop() == 0
    wait_until(lambda: get_exported_engine_ids(first) == fleet - {"E3"}, "the takeover")


def test_engines_past_the_workers_limit_are_rejected(kafka, names, make_readings, start_worker):
    # Existing output topics, whose partition count differs from the readings topic's.
    with kafka.create_admin_client() as admin:
        admin.create_topics({topic: {"num_partitions": 5} for topic in names.outputs})
    start_worker(*CMAPSS, "--max-engines", 3)
    kafka.send_messages(
        names.get_readings_topic("cmapss"), [m for e in "ABCDEFGH" for m in make_readings(e, 1)]
    )
    assert len(kafka.read_messages(names.rejects, 5)) == 5
    assessments = kafka.read_records(names.assessments, 3)
    assert [r.partition for r in assessments] == [
        get_partition_for_key(r.key.decode(), 5) for r in assessments
    ]
    assert len(assessments) == 3


def test_a_crash_in_the_pipeline_rejects_only_the_message_that_caused_it(
    kafka, names, make_readings, start_worker
):
    start_worker(*CMAPSS, program=[sys.executable, "-m", "tests.streaming.crashing_worker"])
    readings = make_readings("crashed", 20) + [
        m for m in make_readings("control", 20) if m["cycle"] != 13
    ]
    kafka.send_messages(names.get_readings_topic("cmapss"), readings)
    by_engine = group_by_engine(kafka.read_messages(names.assessments, 38))
    assert by_engine["crashed"] == by_engine["control"]
    (reject,) = kafka.read_messages(names.rejects, 1)
    assert (reject["reason"], reject["detail"]) == ("internal_error", "ArithmeticError('injected')")


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ({"num_partitions": 8, "configs": {"cleanup.policy": "compact"}}, "5 partitions but"),
        ({"num_partitions": 5}, "Set cleanup.policy=compact"),
    ],
)
def test_a_misconfigured_state_topic_is_refused_at_start(kafka, names, run_command, state, cause):
    topics = {
        names.get_readings_topic("cmapss"): {"num_partitions": 5},
        names.get_state_topic("cmapss"): state,
    }
    with kafka.create_admin_client() as admin:
        admin.create_topics(topics, wait_for_metadata=True)
    result = run_command("run", *CMAPSS)
    assert result.returncode == 1
    assert cause in result.stderr


def test_added_partitions_are_refused_rather_than_splitting_histories(
    kafka, names, make_readings, start_worker
):
    worker = start_worker(*CMAPSS, "--partitions", 1)
    kafka.send_messages(
        names.get_readings_topic("cmapss"), [m for e in "ABCDEFGH" for m in make_readings(e, 1)]
    )
    kafka.read_messages(names.assessments, 8)
    worker.stop()
    with kafka.create_admin_client() as admin:
        topics = [names.get_readings_topic("cmapss"), *names.get_compacted_topics("cmapss")]
        admin.create_partitions(dict.fromkeys(topics, 3))
    assert worker.start().process.wait(120) == 1
    assert "has gained partitions" in worker.log


def test_a_port_in_use_is_a_clear_error(run_command):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = run_command("run", *CMAPSS, "--port", listener.getsockname()[1])
    assert result.returncode == 1
    assert "needs a --port of its own" in result.stderr


def test_check_passes_on_a_new_broker_and_creates_no_topic(kafka, prefix, run_command):
    result = run_command("check")
    assert result.returncode == 0, result.stdout
    with kafka.create_admin_client() as admin:
        assert not [topic for topic in admin.list_topics() if topic.startswith(prefix)]


def test_fd004_through_kafka_equals_analyze_despite_a_kill(
    kafka, names, run_command, start_worker, tmp_path
):
    file = requirements.require_data("cmapss/test_FD004.txt.gz")
    assessments, alerts = run_analyze(file, "cmapss", tmp_path / "analyzed")
    assert len({a["id"] for a in assessments}) == 41_214
    assert run_command("ingest", file, *CMAPSS).returncode == 0
    worker = start_worker(*CMAPSS, ready=False)
    with kafka.create_admin_client() as admin:
        wait_until(
            lambda: admin.list_group_offsets(names.group)[names.group],
            "a first checkpoint",
            interval=0.005,
        )
    worker.kill()
    worker.start()
    assert_same_messages(kafka.read_messages(names.assessments, 41_214), assessments, "assessments")
    assert_same_messages(kafka.read_messages(names.alerts), alerts, "alerts")


def test_a_worker_that_is_still_loading_its_models_stops_cleanly(start_worker, tmp_path):
    empty_caches = dict.fromkeys(("NUMBA_CACHE_DIR", "XDG_CACHE_HOME"), str(tmp_path))
    worker = start_worker(ready=False, env=os.environ | empty_caches)
    wait_until(
        lambda: worker.fetch_page("/healthz")[0] == 200, "the worker to listen", interval=0.005
    )
    assert worker.stop() == 0
    assert "stopped" in worker.log
