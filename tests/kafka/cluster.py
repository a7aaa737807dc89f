"""Apache Kafka from Maven Central, in KRaft mode on loopback."""

import functools
import json
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import ConfigResource
from kafka.errors import KafkaError

from tests import requirements
from tests.kafka.processes import TIMEOUT_SECONDS, find_free_port, wait_until

CLUSTER_ID = "c3RyZWFtLW1vbml0b3ItMQ"
FAST_START_JAVA_OPTIONS = ("-XX:TieredStopAtLevel=1",)


@functools.cache
def get_class_path():
    with tempfile.NamedTemporaryFile("r") as output:
        pom = Path(__file__).with_name("pom.xml")
        goal = ["dependency:build-classpath", f"-Dmdep.outputFile={output.name}"]
        subprocess.run(
            [requirements.require_program("mvn"), "-q", "-B", "-f", pom, *goal], check=True
        )
        return Path(output.name).read_text()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class KafkaCluster:
    """A cluster that runs as a context manager. `listeners` maps extra listeners to protocols."""

    def __init__(
        self,
        directory,
        broker_count=1,
        settings=None,
        listeners=None,
        java_options=FAST_START_JAVA_OPTIONS,
        class_path=None,
    ):
        self.directory = Path(directory)
        self.java = [
            requirements.require_program("java"),
            "-Xmx512m",
            "-XX:+UseSerialGC",
            *java_options,
        ]
        self.java += ["-cp", class_path or get_class_path()]
        self.protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        self.ports = [
            {name: find_free_port() for name in self.protocols} for _ in range(broker_count)
        ]
        self.settings = settings or {}
        self.processes = {}
        self.address = self.get_listener_address("PLAINTEXT")

    def get_listener_address(self, name):
        return ",".join(f"127.0.0.1:{ports[name]}" for ports in self.ports)

    def __enter__(self):
        nodes = range(len(self.ports))
        try:
            for node in nodes:
                self._format_storage(node)
            self.start_brokers(*nodes)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for node in list(self.processes):
            self.kill_broker(node)

    def _format_storage(self, node):
        listeners = {name: f"{name}://127.0.0.1:{port}" for name, port in self.ports[node].items()}
        voters = (f"{n}@127.0.0.1:{ports['CONTROLLER']}" for n, ports in enumerate(self.ports))
        replica_count = len(self.ports)
        settings = {
            "node.id": node,
            "process.roles": "broker,controller",
            "log.dirs": self.directory / f"data-{node}",
            "listeners": ",".join(listeners.values()),
            "advertised.listeners": ",".join(listeners.values()),
            "listener.security.protocol.map": ",".join(map(":".join, self.protocols.items())),
            "inter.broker.listener.name": "PLAINTEXT",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(voters),
            "default.replication.factor": replica_count,
            "min.insync.replicas": min(replica_count, 2),
            "offsets.topic.replication.factor": replica_count,
            "offsets.topic.num.partitions": 3,
            "transaction.state.log.replication.factor": replica_count,
            "transaction.state.log.min.isr": min(replica_count, 2),
            "transaction.state.log.num.partitions": 3,
            "group.initial.rebalance.delay.ms": 0,
            "log.cleaner.backoff.ms": 500,
            "log.cleaner.dedupe.buffer.size": 2**24,
            **self.settings,
        }
        file = self.directory / f"broker-{node}.properties"
        file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        tool = ["kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c", file]
        subprocess.run([*self.java, *tool], check=True, capture_output=True)

    def start_brokers(self, *nodes):
        for node in nodes:
            with (self.directory / f"broker-{node}.log").open("ab") as log:
                command = [*self.java, "kafka.Kafka", self.directory / f"broker-{node}.properties"]
                self.processes[node] = subprocess.Popen(command, stdout=log, stderr=log)

        def is_started(node):
            assert self.processes[node].poll() is None, f"Kafka exited; see {self.directory}"
            return _is_listening(self.ports[node]["PLAINTEXT"])

        wait_until(lambda: all(map(is_started, nodes)), "Kafka to listen")
        with self.create_admin_client() as admin:
            wait_until(
                lambda: len(admin.describe_cluster()["brokers"]) >= len(self.processes),
                "every broker to join",
            )

    def kill_broker(self, node):
        process = self.processes.pop(node)
        process.kill()
        process.wait()

    def stop_broker(self, node):
        process = self.processes.pop(node)
        process.terminate()
        process.wait(TIMEOUT_SECONDS)

    def create_admin_client(self):
        return KafkaAdminClient(
            bootstrap_servers=self.address,
            bootstrap_timeout_ms=TIMEOUT_SECONDS * 1000,
            reconnect_backoff_max_ms=1000,
        )

    def configure_topic(self, topic, settings):
        with self.create_admin_client() as admin:
            admin.alter_configs([ConfigResource("topic", topic, settings)])

    def get_group_lag(self, group, topic):
        """Return the number of offsets of `topic` that `group` has not committed, or None."""
        consumer = KafkaConsumer(bootstrap_servers=self.address, group_id=group)
        try:
            partitions = [TopicPartition(topic, n) for n in consumer.partitions_for_topic(topic)]
            end_offsets = consumer.end_offsets(partitions)
            return sum(end_offsets[p] - (consumer.committed(p) or 0) for p in partitions)
        except KafkaError:
            return None
        finally:
            consumer.close(autocommit=False)

    def send_messages(self, topic, messages):
        """Send dicts as JSON keyed by engine id, or (key, value) pairs of bytes unchanged."""
        producer = KafkaProducer(bootstrap_servers=self.address, linger_ms=20, batch_size=2**18)
        try:
            pairs = (
                (m["engine_id"].encode(), json.dumps(m).encode()) if isinstance(m, dict) else m
                for m in messages
            )
            futures = [producer.send(topic, key=key, value=value) for key, value in pairs]
            return [future.get(TIMEOUT_SECONDS) for future in futures]
        finally:
            producer.close()

    def read_records(self, topic, min_count=0, timeout=TIMEOUT_SECONDS):
        """Return every committed record of `topic`, once there are at least `min_count`."""
        consumer = KafkaConsumer(
            bootstrap_servers=self.address,
            isolation_level="read_committed",
            auto_offset_reset="earliest",
            allow_auto_create_topics=False,
            fetch_max_wait_ms=100,
            max_poll_records=10_000,
        )
        try:
            with self.create_admin_client() as admin:
                admin.wait_for_topics([topic], timeout * 1000)
                count = len(admin.describe_topics([topic])[0]["partitions"])
            partitions = [TopicPartition(topic, number) for number in range(count)]
            consumer.assign(partitions)
            records, deadline = [], time.monotonic() + timeout
            while len(records) < min_count or any(
                consumer.position(p) < end for p, end in consumer.end_offsets(partitions).items()
            ):
                if time.monotonic() > deadline:
                    raise TimeoutError(f"{topic} has {len(records)} records, not {min_count}")
                for fetched in consumer.poll(200).values():
                    records += fetched
            return records
        finally:
            consumer.close()

    def read_messages(self, topic, min_count=0, timeout=TIMEOUT_SECONDS):
        """Return the values of `read_records` as parsed JSON."""
        return [json.loads(record.value) for record in self.read_records(topic, min_count, timeout)]
