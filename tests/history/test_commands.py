"""`ingest`, `event`, `rebuild` and `export`, against one daemon on Apache Kafka."""

import base64
import json
import uuid
from contextlib import closing

import msgspec
import pytest
from kafka import KafkaProducer
from typer.testing import CliRunner

from stream_monitor.cli import app
from stream_monitor.errors import UserError
from stream_monitor.kafka.connection import Connection, ResourceNames
from stream_monitor.kafka.topics import ensure_topics
from tests.commands import invoke_command
from tests.history.messages import renumber_cycles
from tests.kafka.processes import WorkerProcess, wait_until
from tests.kafka.reference import list_open_alert_keys, select_last_revisions
from tests.pipeline.simulated_engine import HPT_FAULT, SimulatedEngine
from tests.released.test_version_1 import ENGINES

ENGINE_TYPE = "three-shaft"


class DaemonClient:
    """The commands and the output topics of one prefix."""

    def __init__(self, kafka, directory):
        self.kafka, self.directory = kafka, directory
        self.names = ResourceNames(f"test-{uuid.uuid4().hex[:8]}")
        self.broker_options = ["--broker", kafka.address, "--prefix", self.names.prefix]
        self.options = [*self.broker_options, "--engine-type", ENGINE_TYPE]

    def invoke(self, *arguments):
        return invoke_command(*arguments, *self.broker_options, engine_type=ENGINE_TYPE)

    def write_file(self, messages):
        path = self.directory / f"{uuid.uuid4().hex}.jsonl"
        path.write_bytes(msgspec.json.Encoder().encode_lines(messages))
        return path

    def read_topic(self, topic, engine_id):
        return [m for m in self.kafka.read_messages(topic) if m["engine_id"] == engine_id]

    def read_current(self, engine_id):
        return select_last_revisions(self.read_topic(self.names.assessments, engine_id))

    def list_open_subjects(self, engine_id):
        return [
            key[-1] for key in list_open_alert_keys(self.read_topic(self.names.alerts, engine_id))
        ]


@pytest.fixture(scope="module")
def daemon(kafka, tmp_path_factory):
    """Its state topic starts with the engine `faulty`, as release 0.1.0 stored it."""
    client = DaemonClient(kafka, tmp_path_factory.mktemp("daemon"))
    ensure_topics(Connection(kafka.address, client.names), [ENGINE_TYPE])
    with closing(KafkaProducer(bootstrap_servers=kafka.address)) as producer:
        state = base64.b64decode(ENGINES["faulty"]["state"])
        producer.send(client.names.get_state_topic(ENGINE_TYPE), state, b"faulty").get()
    client.worker = WorkerProcess(client.options, client.directory).start().wait_until_ready()
    yield client
    client.worker.kill()


def simulate_faulty_history(engine_id):
    engine = SimulatedEngine(name=engine_id)
    readings = engine.simulate_flights(40) + engine.simulate_flights(20, HPT_FAULT)
    return renumber_cycles(readings, range(1, 61))


def test_an_export_gives_analyze_the_results_of_the_daemon(daemon, tmp_path):
    *earlier, newest = simulate_faulty_history("exported")
    assert "--wait" in daemon.invoke("ingest", daemon.write_file([newest])).stderr
    assert "accepted" in daemon.invoke("ingest", daemon.write_file(earlier), "--wait").stdout
    assert (
        "after cycle 17"
        in daemon.invoke("event", "wash", "exported", "--time", "2027-01-05").stderr
    )
    daemon.invoke("event", "void", "exported", "--target", "three-shaft/exported/30")
    wait_until(lambda: len(daemon.read_current("exported")) == 59, "the void to be applied")
    assert daemon.list_open_subjects("exported") == ["hpt"]

    for name in ("history.csv", "history.parquet"):
        result = daemon.invoke("export", "--engine", "exported", "--out", tmp_path / name)
        assert "62 rows of 1 engine" in result.stdout
        arguments = [
            "analyze",
            tmp_path / name,
            "--engine-type",
            ENGINE_TYPE,
            "--out",
            tmp_path / "out",
        ]
        assert CliRunner().invoke(app, list(map(str, arguments))).exit_code == 0
        analyzed = map(json.loads, (tmp_path / "out/assessments.jsonl").read_text().splitlines())
        assert {a["id"]: (a["deltas"], a["rul"]) for a in analyzed} == {
            id_: (a["deltas"], a["rul"]) for id_, a in daemon.read_current("exported").items()
        }


def test_rebuild_reports_and_withdraws_discarded_readings(daemon):
    history = simulate_faulty_history("rebuilt")
    daemon.invoke("ingest", daemon.write_file(history), "--wait")
    assert "rebuild 1 engine" in daemon.invoke("rebuild", "--engine", "rebuilt").stdout
    with pytest.raises(UserError, match="no history is stored for 7101"):
        daemon.invoke("rebuild", "--engine", "7101")

    corrected = daemon.write_file(history[:40])
    result = daemon.invoke("rebuild", corrected, "--all", "--dry-run")
    assert "20 stored readings that the files lack, from cycle 41 to 60" in result.stdout
    assert daemon.list_open_subjects("rebuilt") == ["hpt"]
    daemon.invoke("rebuild", corrected, "--all")
    wait_until(lambda: daemon.list_open_subjects("rebuilt") == [], "the alert to be withdrawn")
    assert [a["cycle"] for a in daemon.read_current("rebuilt").values()] == list(range(1, 41))


def test_the_commands_report_what_the_daemon_rejects_or_warns_of(daemon):
    assert "no reading" in daemon.invoke("event", "wash", "unknown").stderr
    with pytest.raises(UserError, match="unknown_alert"):
        daemon.invoke(
            "event", "acknowledge", "faulty", "--alert-id", "three-shaft/faulty/1/fault/fan"
        )
    before_upgrade = daemon.write_file(SimulatedEngine(name="faulty").simulate_flights(3))
    with pytest.raises(UserError, match="rejected 3"):
        daemon.invoke("ingest", before_upgrade, "--wait")
    metrics = daemon.worker.fetch_page("/metrics")[1]
    assert 'engine_id="faulty",kind="fault",subject="hpt"' in metrics
    assert 'engine_id="unknown"' not in metrics


def test_event_reports_an_unreadable_output_topic(kafka, tmp_path):
    assert "cannot be read" in DaemonClient(kafka, tmp_path).invoke("event", "wash", "E").stderr


def test_a_deleted_state_topic_is_rebuilt_from_the_history(daemon):
    *history, newest = simulate_faulty_history("recovered")
    daemon.invoke("ingest", daemon.write_file(history), "--wait")
    alerts = daemon.read_topic(daemon.names.alerts, "recovered")
    daemon.worker.stop()
    state_topic = daemon.names.get_state_topic(ENGINE_TYPE)
    with daemon.kafka.create_admin_client() as admin:
        admin.delete_topics([state_topic])
        wait_until(lambda: state_topic not in admin.list_topics(), "the topic to be deleted")
    daemon.invoke("ingest", daemon.write_file([newest]))
    daemon.worker.start().wait_until_ready()
    wait_until(lambda: len(daemon.read_current("recovered")) == 60, "the newest assessment")
    assert (
        daemon.read_current("recovered")["three-shaft/recovered/60"]["diagnosis"]["fault"] == "hpt"
    )
    assert daemon.read_topic(daemon.names.alerts, "recovered") == alerts
    assert "stream_monitor_losses_total{" not in daemon.worker.fetch_page("/metrics")[1]
