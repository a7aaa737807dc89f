"""What existing feeds send: through a file, Apache Kafka and a real schema registry."""

import json
import uuid

import confluent_kafka.schema_registry as confluent
import msgspec
import psutil
import pytest

from stream_monitor.errors import TransientError
from stream_monitor.kafka.connection import ResourceNames
from stream_monitor.kafka.producer import get_partition_for_key
from stream_monitor.serialization.schema_registry import SchemaRegistry
from tests.kafka.processes import WorkerProcess, run_stream_monitor, wait_until
from tests.kafka.reference import is_close, run_analyze
from tests.kafka.registry import RegistryServer
from tests.pipeline.simulated_engine import SimulatedEngine
from tests.serialization.avro_values import define_record, encode_avro
from tests.serialization.cases import CASE_BUILDERS, build_case, flatten_reading, simulate_fault

THREE_SHAFT = ("--engine-type", "three-shaft")
SENSOR_NAMES = [sensor.name for sensor in SimulatedEngine().bundle.manifest.sensors]
SENSORS_SCHEMA = {
    "type": "record",
    "name": "fleet.Sensors",
    "fields": [{"name": name, "type": ["null", "double"]} for name in SENSOR_NAMES],
}


def define_reading_schema(name, sensors_type=SENSORS_SCHEMA):
    return define_record(
        name, engine_id="string", cycle="int", phase="string", sensors=sensors_type
    )


def frame_payload(schema_id, payload):
    return b"\0" + schema_id.to_bytes(4) + payload


def encode_framed_reading(schema_id, reading):
    return frame_payload(schema_id, encode_avro(define_reading_schema("Reading"), reading))


def assert_assessed_as(assessments, readings):
    """Compare one engine's assessments with those of `readings`, but for a phase's letter case."""
    expected = msgspec.to_builtins(SimulatedEngine().process_messages(readings).assessments)
    actual = [a for a in assessments if a["engine_id"] == readings[0]["engine_id"]]
    assert len(actual) == len(readings)
    for assessment, expected_assessment in zip(actual, expected, strict=True):
        assert assessment.get("phase", "").lower() == expected_assessment.get("phase", "")
        ignored = dict.fromkeys(("id", "phase", "backfill"))
        assert is_close(assessment | ignored, expected_assessment | ignored)


def assert_case_results(name, assessments, alerts):
    readings = build_case(name).readings
    assert_assessed_as(assessments, readings)
    faults = {a["subject"] for a in alerts if a["engine_id"] == readings[0]["engine_id"]}
    assert faults == ({"hpc"} if len(readings) == 30 else set())


class FeedDaemon:
    """A worker with its own topics."""

    def __init__(self, kafka, directory, *arguments):
        self.kafka, self.prefix = kafka, f"test-{uuid.uuid4().hex[:8]}"
        self.names = ResourceNames(self.prefix)
        self.options = ["--broker", kafka.address, "--prefix", self.prefix, *THREE_SHAFT]
        self.worker = WorkerProcess([*self.options, "--partitions", 2, *arguments], directory)

    def __enter__(self):
        self.worker.start().wait_until_ready()
        return self

    def __exit__(self, *_):
        self.worker.kill()

    def send_values(self, engine_id, values):
        topic = self.names.get_readings_topic("three-shaft")
        return self.kafka.send_messages(topic, [(engine_id.encode(), value) for value in values])

    def wait_for_messages(self, topic, count, condition):
        def read_matches():
            messages = list(filter(condition, self.kafka.read_messages(topic)))
            return len(messages) >= count and messages

        return wait_until(read_matches, f"{count} messages on {topic}")

    def wait_for_assessments(self, readings):
        engine_id = readings[0]["engine_id"]
        return self.wait_for_messages(
            self.names.assessments, len(readings), lambda m: m["engine_id"] == engine_id
        )

    def wait_for_rejects(self, sent):
        sources = [{"topic": m.topic, "partition": m.partition, "offset": m.offset} for m in sent]
        return self.wait_for_messages(
            self.names.rejects, len(sent), lambda m: m["source"] in sources
        )


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with RegistryServer(tmp_path_factory.mktemp("registry")) as server:
        yield server


@pytest.fixture(scope="module")
def register_schema(registry):
    client = confluent.SchemaRegistryClient({"url": registry.url})

    def register(subject, schema, schema_type="AVRO", references=()):
        text = schema if isinstance(schema, str) else json.dumps(schema)
        return client.register_schema(subject, confluent.Schema(text, schema_type, [*references]))

    return register


@pytest.fixture(scope="module")
def daemon(kafka, registry, tmp_path_factory):
    with FeedDaemon(
        kafka, tmp_path_factory.mktemp("feeds"), "--schema-registry", registry.url
    ) as d:
        yield d


@pytest.fixture(scope="module")
def analyzed_cases(tmp_path_factory):
    """Return the assessments and alerts of a directory with a file for each case."""
    directory = tmp_path_factory.mktemp("cases")
    for name in CASE_BUILDERS:
        (directory / f"{name}.jsonl").write_bytes(b"\n".join(build_case(name).encode_values()))
    return run_analyze(directory, "three-shaft", tmp_path_factory.mktemp("out"))


@pytest.mark.parametrize("name", CASE_BUILDERS)
def test_a_file_gives_the_results_of_its_standard_form(analyzed_cases, name):
    assert_case_results(name, *analyzed_cases)


@pytest.mark.parametrize("name", CASE_BUILDERS)
def test_the_topic_gives_the_results_of_its_standard_form(kafka, daemon, name):
    case = build_case(name)
    daemon.send_values(case.readings[0]["engine_id"], case.encode_values())
    assessments = daemon.wait_for_assessments(case.readings)
    assert_case_results(name, assessments, kafka.read_messages(daemon.names.alerts))


def test_each_item_of_an_array_reaches_the_partition_of_its_engine(daemon):
    ids_by_partition = {get_partition_for_key(f"A{n}", 2): f"A{n}" for n in range(20)}
    first, second = (simulate_fault(engine_id)[:3] for engine_id in ids_by_partition.values())
    sent = daemon.send_values("any", [json.dumps([*first, 5, *second]).encode(), b"[]"])
    for readings in (first, second):
        assert_assessed_as(daemon.wait_for_assessments(readings), readings)
    assert [reject["reason"] for reject in daemon.wait_for_rejects(sent)] == ["invalid", "empty"]


def test_keys_that_match_no_sensor_are_named_in_a_warning_and_a_metric(daemon):
    readings = list(map(flatten_reading, simulate_fault("renamed")[:2]))
    for reading in readings:
        reading["TGT"] = reading.pop("T5")
    daemon.send_values("renamed", [json.dumps(reading).encode() for reading in readings])

    def get_counts():
        samples = daemon.worker.fetch_samples("unknown_keys_total")
        return {sample.labels["key"]: sample.value for sample in samples}

    wait_until(lambda: get_counts() == {"TGT": 2}, "the metric")
    assert daemon.worker.log.count('"keys":["TGT"]') == 1


def test_avro_and_json_schema_values_give_the_results_of_plain_json(daemon, register_schema):
    register_schema("sensors", SENSORS_SCHEMA)
    reference = confluent.SchemaReference("fleet.Sensors", "sensors", 1)
    avro_id = register_schema("avro", define_reading_schema("Reading"))
    referring_id = register_schema(
        "referring", define_reading_schema("Referring", "fleet.Sensors"), references=[reference]
    )
    json_schema = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}
    json_id = register_schema("json", json_schema, "JSON")
    readings = simulate_fault("framed")
    values = [encode_framed_reading(avro_id, reading) for reading in readings[:10]]
    values += [encode_framed_reading(referring_id, reading) for reading in readings[10:20]]
    values += [frame_payload(json_id, json.dumps(reading).encode()) for reading in readings[20:]]
    daemon.send_values("framed", values)
    assert_assessed_as(daemon.wait_for_assessments(readings), readings)


def test_values_that_no_retry_can_decode_are_rejected(daemon, register_schema):
    avro_id = register_schema("avro", define_reading_schema("Reading"))
    protobuf_id = register_schema("protobuf", 'syntax = "proto3"; message A {}', "PROTOBUF")
    schema_ids = (9999, 2**32 - 1, protobuf_id, avro_id)
    sent = daemon.send_values(
        "bad", [frame_payload(schema_id, b"\x08") for schema_id in schema_ids]
    )
    rejects = daemon.wait_for_rejects(sent)
    assert [reject["reason"] for reject in rejects] == [*["unknown_schema"] * 2, *["invalid"] * 2]
    assert "PROTOBUF" in rejects[2]["detail"]


def test_a_registry_outage_delays_readings_and_rejects_none(
    kafka, daemon, registry, register_schema
):
    schema_id = register_schema("delayed", define_reading_schema("Delayed"))
    readings = simulate_fault("delayed")[:5]
    reject_count = len(kafka.read_messages(daemon.names.rejects))
    registry_process = psutil.Process(registry.process.pid)
    registry_process.suspend()
    try:
        daemon.send_values(
            "delayed", [encode_framed_reading(schema_id, reading) for reading in readings]
        )
        wait_until(lambda: "Timeout" in daemon.worker.fetch_page("/readyz")[1], "a failed lookup")
        assert daemon.worker.fetch_page("/healthz")[0] == 200
        lags = daemon.worker.fetch_samples("consumer_lag_messages")
        assert sum(sample.value for sample in lags) >= len(readings)
    finally:
        registry_process.resume()
    assert_assessed_as(daemon.wait_for_assessments(readings), readings)
    assert len(kafka.read_messages(daemon.names.rejects)) == reject_count
    daemon.worker.wait_until_ready()


def test_an_incorrect_registry_path_rejects_nothing(registry):
    client = SchemaRegistry(f"{registry.url}/wrong")

    def get_error():
        with pytest.raises(TransientError) as raised:
            client.load_decoders([frame_payload(1, b"")])
        return str(raised.value)

    wait_until(lambda: "404" in get_error(), "the registry's answer")
    client.close()


def test_a_mapping_converts_a_feed_but_not_what_ingest_sends(kafka, tmp_path):
    """The feed has the standard names, so only `ingest`'s header distinguishes the two."""
    entries = {name: f'"{name}"' for name in SENSOR_NAMES}
    entries["T5"] = '{ column = "T5", unit = "degC" }'
    lines = [f"{name} = {entry}" for name, entry in entries.items()]
    (mapping := tmp_path / "feed.toml").write_text("\n".join(["[sensors]", *lines]))
    readings = simulate_fault("mapped")
    feed = [
        json.dumps(reading | {"sensors": (s := reading["sensors"]) | {"T5": s["T5"] - 273.15}})
        for reading in readings
    ]
    (history := tmp_path / "history.jsonl").write_text("\n".join(feed[:15]))
    with FeedDaemon(kafka, tmp_path, "--mapping", mapping) as daemon:
        result = run_stream_monitor("ingest", history, "--mapping", mapping, *daemon.options)
        assert result.returncode == 0, result.stderr
        own_partition = get_partition_for_key("mapped", 2)
        other_key = next(k for k in "abcdefgh" if get_partition_for_key(k, 2) != own_partition)
        daemon.send_values(other_key, map(str.encode, feed[15:]))  # so that they are forwarded
        assert_assessed_as(daemon.wait_for_assessments(readings), readings)
        (reject,) = daemon.wait_for_rejects(daemon.send_values("x", [frame_payload(1, b"\x02")]))
        assert "--schema-registry" in reject["detail"]
