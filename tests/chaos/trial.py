"""One run with injected faults: its workload, its workers, and the check of their outputs."""

import itertools
import json
import random
import threading
import time
import uuid
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, replace

import confluent_kafka
import msgspec

from stream_monitor.bundle.loader import Bundle, load_bundle
from stream_monitor.demo.fleet import generate_demo_fleet
from stream_monitor.history.heads import decode_stored_engine
from stream_monitor.kafka.connection import Connection, ResourceNames
from stream_monitor.kafka.topics import ensure_topics
from stream_monitor.pipeline.alert_ids import DIVERGENCE_ID_SUFFIX
from tests.commands import read_json_lines
from tests.history.harness import InMemoryPartition
from tests.kafka.processes import (
    COMMAND,
    TIMEOUT_SECONDS,
    WorkerProcess,
    run_stream_monitor,
    wait_until,
)
from tests.kafka.reference import (
    assert_same_final_results,
    assert_same_messages,
    is_close,
    list_open_alert_keys,
    run_analyze,
    select_last_revisions,
)

FLEET_COPY_COUNT = 5  # of the demo's fleet, each with its own noise
MALFORMED = [b"\xff\xfe", b'{"egt":"XXXX"}', b"[1, 2", None, b'{"engine_id":"x","cycle":-1}']


@dataclass(frozen=True)
class ChaosWorkload:
    """Messages to send, and the outputs and states that a run without faults produces."""

    bundle: Bundle
    messages: list  # of (key, value); a tenth of them are malformed
    assessments: list
    alerts: list
    divergences: list
    states: dict
    is_in_order: bool = True


def _rename_copy(message, copy):
    names = ("engine_id", "aircraft") if getattr(message, "aircraft", None) else ("engine_id",)
    return msgspec.structs.replace(message, **{n: f"{getattr(message, n)}-{copy}" for n in names})


def build_workload(kafka, directory, engine_type, seed):
    """Return a simulated fleet's records as `ingest` sends them, with the engines interleaved."""
    bundle = load_bundle(engine_type)
    file = directory / "fleet.jsonl"
    fleet = [
        _rename_copy(message, copy)
        for copy in range(FLEET_COPY_COUNT)
        for message in generate_demo_fleet(bundle, seed + copy).messages
    ]
    file.write_bytes(msgspec.json.Encoder().encode_lines(fleet))
    names = ResourceNames(f"workload-{uuid.uuid4().hex[:8]}")
    options = ["--engine-type", engine_type, "--broker", kafka.address, "--prefix", names.prefix]
    result = run_stream_monitor("ingest", file, *options)
    assert result.returncode == 0, result.stderr
    histories = defaultdict(list)
    for record in kafka.read_records(names.get_readings_topic(engine_type)):
        histories[record.key].append((record.key, record.value))
    rng, messages = random.Random(seed), []
    for message in filter(None, itertools.chain(*itertools.zip_longest(*histories.values()))):
        messages.append(message)
        if rng.random() < 1 / 9:
            messages.append((message[0], rng.choice(MALFORMED)))
    partition = InMemoryPartition(bundle)
    partition.send([value for _, value in messages])
    outputs = run_analyze(file, engine_type, directory / "analyzed")
    divergences = read_json_lines(directory / "analyzed" / "divergence.jsonl")
    return ChaosWorkload(bundle, messages, *outputs, divergences, partition.states)


def scramble_workload(workload, seed):
    """Return the same final histories, delivered late, repeated, corrected and with voids."""
    rng, messages = random.Random(seed), list(workload.messages)
    readings = [
        (key, json.loads(value)) for key, value in messages if b'"sensors"' in (value or b"")
    ]
    for key, reading in rng.sample(readings, len(readings) // 200):
        spurious = reading | {"cycle": reading["cycle"] + 50_000, "time": None}
        phase = f"/{reading['phase']}" if reading.get("phase") else ""
        target = f"{workload.bundle.engine_type}/{reading['engine_id']}/{spurious['cycle']}{phase}"
        void = {"engine_id": reading["engine_id"], "event": "void", "target": target}
        messages += [(key, json.dumps(spurious).encode()), (key, json.dumps(void).encode())]
    messages += rng.sample(messages, len(messages) // 20)
    rng.shuffle(messages)
    for key, reading in rng.sample(readings, len(readings) // 50):
        wrong = reading | {
            "sensors": {name: 1.01 * value for name, value in reading["sensors"].items()}
        }
        messages.insert(0, (key, json.dumps(wrong).encode()))
    return replace(workload, messages=messages, is_in_order=False)


class ChaosTrial:
    def __init__(self, kafka, directory, workload, seed, program=(COMMAND,)):
        self.kafka = kafka
        self.directory = directory
        self.workload = workload
        self.program = program
        self.rng = random.Random(seed)
        self.names = ResourceNames(f"chaos-{uuid.uuid4().hex[:8]}")
        self.engine_type = workload.bundle.engine_type
        self.readings_topic = self.names.get_readings_topic(self.engine_type)
        self.state_topic = self.names.get_state_topic(self.engine_type)
        self.workers = []
        self._sent_count = 0
        self._malformed_offsets = []  # the (partition, offset) of each malformed record
        self._producer = confluent_kafka.Producer(
            {
                "bootstrap.servers": kafka.address,
                "enable.idempotence": True,
                "partitioner": "murmur2",
                "reconnect.backoff.max.ms": 500,
                "log_level": 0,
            }
        )

    def __enter__(self):
        ensure_topics(Connection(self.kafka.address, self.names), [self.engine_type])
        return self

    def __exit__(self, *_):
        for worker in self.workers:
            worker.kill()

    def start_worker(self):
        arguments = ["--broker", self.kafka.address, "--prefix", self.names.prefix]
        arguments += ["--engine-type", self.engine_type]
        self.workers.append(WorkerProcess(arguments, self.directory, program=self.program).start())
        return self.workers[-1]

    def sleep_randomly(self, max_seconds):
        time.sleep(self.rng.uniform(0, max_seconds))

    @contextmanager
    def send_in_background(self, fraction, seconds):
        """Send the next `fraction` of the workload over `seconds`, while the block runs."""
        start = self._sent_count
        self._sent_count += int(fraction * len(self.workload.messages))
        sender_thread = threading.Thread(
            target=self._send_messages,
            args=(self.workload.messages[start : self._sent_count], seconds),
        )
        sender_thread.start()
        try:
            yield
        finally:
            sender_thread.join()

    def _send_messages(self, messages, seconds):
        def record_malformed_offset(error, message):
            assert error is None, error
            self._malformed_offsets.append((message.partition(), message.offset()))

        start = time.monotonic()
        for count, (key, value) in enumerate(messages):
            time.sleep(max(start + seconds * count / len(messages) - time.monotonic(), 0))
            callback = {"on_delivery": record_malformed_offset} if value in MALFORMED else {}
            self._producer.produce(self.readings_topic, value, key, **callback)

    def wait_until_committed(self):
        """Wait until the workers have committed every record that was sent."""
        assert self._producer.flush(TIMEOUT_SECONDS) == 0
        wait_until(
            lambda: self.kafka.get_group_lag(self.names.group, self.readings_topic) == 0,
            f"the workers to catch up; see {self.directory}",
            interval=0.5,
        )

    def verify_outputs(self):
        """Send the remaining messages, and compare every output and every engine's final state."""
        self._send_messages(self.workload.messages[self._sent_count :], 0)
        self.wait_until_committed()
        read_messages = self.kafka.read_messages
        wait_until(
            lambda: not any(engine.head.needs_replay for engine in self._read_engines().values()),
            "the replays to finish",
            interval=0.5,
        )
        assessments = read_messages(self.names.assessments)
        if self.workload.is_in_order:
            assert_same_messages(assessments, self.workload.assessments, "assessments")
        wait_until(self._has_final_divergences, "the divergences to be final", interval=2)
        alerts = read_messages(self.names.alerts)
        if self.workload.is_in_order:
            # When a divergence alert is published depends on how far each partner's partition is.
            published, expected = (
                [alert for alert in each if not alert["id"].endswith(DIVERGENCE_ID_SUFFIX)]
                for each in (alerts, self.workload.alerts)
            )
            assert_same_messages(published, expected, "alerts")
            expected = {id_: decode_stored_engine(v) for id_, v in self.workload.states.items()}
            assert _strip_timestamps(self._read_engines()) == _strip_timestamps(expected), (
                "final states differ"
            )
        else:
            assert_same_final_results(
                assessments, alerts, self.workload.assessments, self.workload.alerts
            )
        sources = [reject["source"] for reject in read_messages(self.names.rejects)]
        assert sorted((s["partition"], s["offset"]) for s in sources) == sorted(
            self._malformed_offsets
        )

    def _has_final_divergences(self):
        """Whether each divergence's last revision, and the open alerts, are those of `analyze`."""
        divergences, alerts = map(
            self.kafka.read_messages, (self.names.divergence, self.names.alerts)
        )
        return is_close(
            select_last_revisions(divergences), select_last_revisions(self.workload.divergences)
        ) and list_open_alert_keys(alerts) == list_open_alert_keys(self.workload.alerts)

    def _read_engines(self):
        records = self.kafka.read_records(self.state_topic)
        return {
            key.decode(): decode_stored_engine(v)
            for key, v in {r.key: r.value for r in records}.items()
        }


def _strip_timestamps(engines):
    """Drop each state's header, which holds the wall-clock time of its last reading."""
    return {id_: (engine.head.cursor, engine.state[12:]) for id_, engine in engines.items()}
