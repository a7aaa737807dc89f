"""The daemon compares engines of different partitions, and agrees with `analyze`."""

import json
from datetime import UTC, datetime, timedelta

import msgspec
import numpy as np

from stream_monitor.kafka.connection import DEFAULT_PARTITIONS
from stream_monitor.kafka.producer import get_partition_for_key
from tests.kafka.processes import wait_until
from tests.kafka.reference import assert_same_messages, run_analyze, select_last_revisions
from tests.pipeline.simulated_engine import SimulatedEngine

ENGINE_IDS = ("left", "right")
ARGUMENTS = ("--engine-type", "three-shaft", "--raw-values")


def simulate_twin(flight_count, onset):
    """Both engines read the same, apart from a little noise, until the right T5 probe steps."""
    engine, rng = SimulatedEngine(), np.random.default_rng(0)
    noise = dict(zip(engine.model.outputs.names, engine.model.reference_noise, strict=True))
    start, readings = datetime(2025, 1, 1, tzinfo=UTC), {engine_id: [] for engine_id in ENGINE_IDS}
    for flight in engine.simulate_flights(flight_count):
        for position, engine_id in enumerate(ENGINE_IDS, 1):
            sensors = {
                n: v + 0.1 * noise.get(n, 0) * rng.normal() for n, v in flight["sensors"].items()
            }
            sensors["T5"] += 2 * noise["T5"] * (engine_id == "right" and flight["cycle"] >= onset)
            fields = {"engine_id": engine_id, "aircraft": "A", "position": position}
            time = (start + timedelta(hours=flight["cycle"])).isoformat()
            sensors = {name: float(value) for name, value in sensors.items()}
            readings[engine_id].append(flight | fields | {"sensors": sensors, "time": time})
    return readings.values()


def list_exported_alerts(worker):
    return [
        (sample.labels["engine_id"], sample.labels["subject"], sample.labels["state"])
        for sample in worker.fetch_samples()
        if "subject" in sample.labels and sample.labels["partition"] == "aircraft"
    ]


def test_divergence_survives_a_lagging_partner_a_kill_and_a_late_reading(
    kafka, names, start_worker, tmp_path
):
    assert len({get_partition_for_key(id_, DEFAULT_PARTITIONS) for id_ in ENGINE_IDS}) == 2
    left, right = simulate_twin(90, onset=71)
    (tmp_path / "readings.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(left + right))
    _, alerts = run_analyze(tmp_path / "readings.jsonl", "three-shaft", tmp_path / "out")
    expected_alert = next(alert for alert in alerts if alert["id"].endswith("/divergence"))
    assert (expected_alert["engine_id"], expected_alert["subject"]) == ("right", "T5")
    expected = list(map(json.loads, (tmp_path / "out/divergence.jsonl").read_text().splitlines()))
    for message in expected:
        message.pop("backfill", None)  # `analyze` marks all but an engine's last reading

    def list_divergence_alerts():
        messages = kafka.read_messages(names.alerts, 1)
        return [(m["id"], m["state"]) for m in messages if m["id"].endswith("/divergence")]

    worker, topic = start_worker(*ARGUMENTS), names.get_readings_topic("three-shaft")
    late = left.pop(20)
    kafka.send_messages(topic, left + right[:80])
    wait_until(lambda: list_exported_alerts(worker) == [("right", "T5", "open")], "the alert")
    assert kafka.read_messages(names.assessments, 1)[0]["values"].keys() == late["sensors"].keys()
    worker.kill()

    # The late reading may move the cycle at which the alert opens, but it keeps its first id.
    ((alert_id, _),) = wait_until(list_divergence_alerts, "the alert's message")
    acknowledgement = {"engine_id": "right", "event": "acknowledge", "alert_id": alert_id}
    kafka.send_messages(topic, [*right[80:], late, acknowledgement])
    worker.start()

    def read_final_divergences():
        latest = select_last_revisions(kafka.read_messages(names.divergence, 1))
        return len(latest) == len(expected) and list(latest.values())

    wait_until(lambda: list_exported_alerts(worker) == [("right", "T5", "acknowledged")], "the ack")
    published = wait_until(read_final_divergences, "every divergence")
    assert_same_messages(sorted(published, key=lambda m: m["cycle"]), expected, "divergences")
    states = ("open", "acknowledged")
    assert list_divergence_alerts() == [(alert_id, state) for state in states]
    assert worker.stop() == 0


def test_another_worker_takes_over_and_publishes_nothing_twice(kafka, names, start_worker):
    (left, right), topic = simulate_twin(90, onset=71), names.get_readings_topic("three-shaft")
    workers, expected = [start_worker(*ARGUMENTS)], [("right", "T5", "open")]
    kafka.send_messages(topic, left[:80] + right[:80])
    wait_until(lambda: list_exported_alerts(workers[0]) == expected, "the alert")
    workers.append(start_worker(*ARGUMENTS))
    wait_until(
        lambda: [alert for w in workers for alert in list_exported_alerts(w)] == expected,
        "exactly one worker to export the alert",
    )
    workers.sort(key=list_exported_alerts)
    assert workers.pop().stop() == 0
    kafka.send_messages(topic, left[80:] + right[80:])
    wait_until(lambda: list_exported_alerts(workers[0]) == expected, "the other worker's alert")

    def read_complete_divergences():
        messages = kafka.read_messages(names.divergence, 1)
        return sum(message["cycle"] == 90 for message in messages) == 2 and messages

    messages = wait_until(read_complete_divergences, "the last flight")
    assert len(select_last_revisions(messages)) == len(messages)
    alerts = kafka.read_messages(names.alerts, 1)
    assert sum(alert["id"].endswith("/divergence") for alert in alerts) == 1
