"""The daemon on a Kafka that is restricted like a hosted one, misconfigured, or failing."""

import asyncio
import json
import os
import sys
from contextlib import closing

import confluent_kafka
import pytest
from kafka import KafkaProducer, TopicPartition
from kafka.admin import ConfigResource
from kafka.structs import OffsetAndMetadata

from stream_monitor.errors import UserError
from stream_monitor.kafka.admin import open_admin_client
from stream_monitor.kafka.connection import Connection, ResourceNames
from stream_monitor.kafka.preflight import PreflightWarning, generate_cluster_checks
from stream_monitor.kafka.topics import ensure_topics
from stream_monitor.streaming.transaction import open_transactional_store
from tests.kafka.cluster import KafkaCluster
from tests.kafka.processes import run_stream_monitor, wait_until
from tests.streaming.short_timeout_worker import OUTAGE_FILE_VARIABLE, PROGRESS_TIMEOUT_SECONDS

OPTIONS = ("--engine-type", "cmapss", "--partitions", 1)
PROGRAM = [sys.executable, "-m", "tests.streaming.short_timeout_worker"]


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    """Every test here also shows that a worker joins and commits under these two limits."""
    settings = {"group.min.session.timeout.ms": 10_000, "socket.request.max.bytes": 1_046_528}
    with KafkaCluster(tmp_path_factory.mktemp("restricted_kafka"), settings=settings) as cluster:
        yield cluster


@pytest.fixture
def connection(kafka, names):
    connection = Connection(kafka.address, names)
    ensure_topics(connection, ["cmapss"], partitions=1)
    return connection


@pytest.fixture
def topic(names):
    return names.get_readings_topic("cmapss")


def get_metric_value(worker, name):
    return sum(sample.value for sample in worker.fetch_samples(name))


def get_losses(worker):
    return {
        sample.labels["reason"]: sample.value for sample in worker.fetch_samples("losses_total")
    }


def wait_until_unready(worker, cause):
    wait_until(lambda: cause in worker.fetch_page("/readyz")[1], f"/readyz to say {cause!r}")


def run_checks(connection):
    """Return each check's text or exception, by subject."""
    results = {}
    with open_admin_client(connection) as admin:
        for subject, verify in generate_cluster_checks(admin, connection, ["cmapss"]):
            try:
                results[subject] = verify()
            except UserError as error:
                results[subject] = error
    return results


def commit_offset(kafka, names, topic, offset):
    with kafka.create_admin_client() as admin:
        offsets = {TopicPartition(topic, 0): OffsetAndMetadata(offset, "", -1)}
        admin.alter_group_offsets(names.group, offsets)


def test_check_reports_a_compacted_readings_topic_and_a_small_message_limit(
    kafka, names, connection, topic
):
    with kafka.create_admin_client() as admin:
        configs = admin.describe_configs([ConfigResource("topic", topic)])["topic"][topic]
    assert int(configs["retention.ms"]["value"]) == 90 * 86_400_000
    kafka.configure_topic(topic, {"cleanup.policy": "compact,delete"})
    kafka.configure_topic(names.alerts, {"max.message.bytes": "262144"})
    result = run_stream_monitor(
        "check", *OPTIONS[:2], "--broker", kafka.address, "--prefix", names.prefix
    )
    first, second = (line for line in result.stdout.splitlines() if line.startswith("FAIL"))
    assert f"{topic} has cleanup.policy=compact,delete" in first
    assert f"{names.alerts} has max.message.bytes=262144" in second
    assert "a session timeout of 10 s" in result.stdout
    assert result.returncode == 1


def test_check_reports_committed_offsets_with_neither_states_nor_history(
    kafka, names, connection, topic
):
    subject = "offsets of cmapss"
    assert run_checks(connection)[subject] == "none committed yet"
    commit_offset(kafka, names, topic, 1)
    assert "no reading has been assessed" in run_checks(connection)[subject]
    kafka.send_messages(names.assessments, [{"engine_id": "A"}])
    with kafka.create_admin_client() as admin:
        admin.delete_topics([names.get_state_topic("cmapss")])
    assert isinstance(run_checks(connection)[subject], PreflightWarning)
    kafka.send_messages(names.get_history_topic("cmapss"), [{"engine_id": "A"}])
    assert "will rebuild the states" in run_checks(connection)[subject]


def test_a_checkpoint_larger_than_the_request_limit_commits(kafka, names, connection):
    async def commit_large_checkpoint():
        async with open_transactional_store(connection, "cmapss", 0) as store:
            batcher = store.create_batcher()
            for output_topic in names.outputs:
                batcher.add_by_key(output_topic, [("A", bytes(1000))] * 1500)
            await store.commit_checkpoint(batcher, 1)

    asyncio.run(commit_large_checkpoint())
    assert len(kafka.read_records(names.events, 1500)) == 1500


def test_expired_and_truncated_readings_are_logged_and_counted(
    kafka, names, connection, topic, make_readings, start_worker
):
    readings = make_readings("A", 31)
    kafka.send_messages(topic, readings[:30])
    commit_offset(kafka, names, topic, 10)
    with kafka.create_admin_client() as admin:
        admin.delete_records({TopicPartition(topic, 0): 25})  # as retention does
    worker = start_worker(*OPTIONS)
    assessed_cycles = [m["cycle"] for m in kafka.read_messages(names.assessments, 5)]
    assert assessed_cycles == [reading["cycle"] for reading in readings[25:30]]
    # The offset was committed by hand, so no state goes with it.
    assert get_losses(worker) == {"readings_expired": 1, "state_lost": 1}
    (line,) = (json.loads(text) for text in worker.log.splitlines() if "readings_expired" in text)
    assert (line["level"], line["offset"], line["log_start_offset"]) == ("error", 10, 25)

    assert worker.stop() == 0
    commit_offset(kafka, names, topic, 1000)  # as after an unclean leader election
    worker.start()
    wait_until(lambda: get_losses(worker) == {"readings_truncated": 1}, "the truncation")
    kafka.send_messages(topic, readings[30:])
    assert len(kafka.read_messages(names.assessments, 6)) == 6


def test_a_header_name_that_is_not_utf8_loses_no_message_of_its_batch(
    kafka, names, connection, topic, make_readings, start_worker
):
    class Latin1Name(str):
        def encode(self, *_):
            return super().encode("latin-1")

    readings = make_readings("A", 12)
    for compression, batch in ((None, readings[:6]), ("gzip", readings[6:])):
        settings = {"bootstrap_servers": kafka.address, "compression_type": compression}
        with closing(KafkaProducer(**settings, linger_ms=1000)) as producer:
            for index, reading in enumerate(batch):
                headers = [(Latin1Name("température"), b"1")] if index == 3 else []
                producer.send(topic, json.dumps(reading).encode(), key=b"A", headers=headers)
            producer.flush()
    worker = start_worker(*OPTIONS)
    assessed_cycles = [m["cycle"] for m in kafka.read_messages(names.assessments, 12)]
    assert assessed_cycles == [reading["cycle"] for reading in readings]
    assert "not UTF-8" in worker.log


def test_workers_warn_of_different_limits_and_stop_when_partitions_are_added(
    kafka, topic, start_worker, tmp_path
):
    (tmp_path / "limits.toml").write_text("[cmapss]\nfault_probability = 0.95\n")
    first = start_worker(*OPTIONS)
    assert "different limits" not in first.log
    workers = [first, start_worker(*OPTIONS, "--limits", tmp_path / "limits.toml")]
    wait_until(lambda: all("different limits" in w.log for w in workers), "both warnings")
    assert len({w.fetch_samples("settings_info")[0].labels["digest"] for w in workers}) == 2

    with kafka.create_admin_client() as admin:
        admin.create_partitions({topic: 2})
    for worker in workers:
        assert worker.process.wait(60) == 1
        assert f"{topic} has gained partitions, from 1 to 2" in worker.log


def test_a_blocked_worker_is_unready_but_live_and_then_catches_up(
    kafka, names, topic, make_readings, start_worker, tmp_path
):
    outage_file, readings = tmp_path / "outage", make_readings("A", 10)
    environment = os.environ | {OUTAGE_FILE_VARIABLE: str(outage_file)}
    worker = start_worker(*OPTIONS, program=PROGRAM, env=environment)

    producer = confluent_kafka.Producer(
        {"bootstrap.servers": kafka.address, "transactional.id": names.prefix}
    )
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(topic, b"never committed")
    assert producer.flush(60) == 0
    kafka.send_messages(topic, readings[:5])
    wait_until_unready(worker, "waits for the transaction that is open at offset 0")
    assert get_metric_value(worker, "consumer_lag_messages") == 6
    assert get_metric_value(worker, "checkpoint_age_seconds") > PROGRESS_TIMEOUT_SECONDS - 2
    producer.abort_transaction(60)
    kafka.read_messages(names.assessments, 5)

    outage_file.touch()
    kafka.send_messages(topic, readings[5:])
    wait_until(lambda: worker.log.count("the dependency is down") >= 3, "three attempts")
    assert worker.fetch_page("/healthz")[0] == 200
    outage_file.unlink()
    assessed_cycles = [m["cycle"] for m in kafka.read_messages(names.assessments, 10)]
    assert assessed_cycles == [reading["cycle"] for reading in readings]
    assert kafka.read_messages(names.rejects) == []
    worker.wait_until_ready()


def test_a_stopped_broker_increases_the_checkpoint_age_and_does_not_fail_liveness(
    kafka, names, topic, make_readings, start_worker
):
    """One worker is idle, so `MonitorStuck` must fire on its age; one has uncommitted work."""
    worker = start_worker(*OPTIONS, program=PROGRAM)
    busy_names = ResourceNames(f"{names.prefix}-busy")
    busy_worker = start_worker(*OPTIONS, "--prefix", busy_names.prefix, program=PROGRAM)
    kafka.configure_topic(busy_names.assessments, {"max.message.bytes": "100"})
    kafka.send_messages(busy_names.get_readings_topic("cmapss"), make_readings("A", 5))
    wait_until_unready(busy_worker, "MessageSizeTooLarge")
    kafka.kill_broker(0)

    def is_checkpoint_old():
        assert worker.fetch_page("/healthz")[0] == busy_worker.fetch_page("/healthz")[0] == 200
        return get_metric_value(worker, "checkpoint_age_seconds") > PROGRESS_TIMEOUT_SECONDS + 2

    try:
        wait_until(is_checkpoint_old, "the checkpoint to age", interval=0.5)
        assert worker.fetch_page("/readyz")[0] == 503
        assert busy_worker.fetch_samples("engines") == []  # on which `MonitorDown` fires
    finally:
        kafka.start_brokers(0)
    kafka.send_messages(topic, make_readings("A", 5))
    assert len(kafka.read_messages(names.assessments, 5)) == 5
    kafka.configure_topic(busy_names.assessments, {"max.message.bytes": "1048588"})
    assert len(kafka.read_messages(busy_names.assessments, 5)) == 5
    worker.wait_until_ready()
    busy_worker.wait_until_ready()
    assert get_losses(worker) == {}
