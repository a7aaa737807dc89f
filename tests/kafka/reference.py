"""Compare the daemon's outputs with those of `analyze`, which is the reference."""

import math
from collections import Counter

from tests.commands import read_json_lines
from tests.kafka.processes import run_stream_monitor


def run_analyze(file, engine_type, output_directory):
    """Return the assessments and the alerts that `analyze` writes for `file`."""
    result = run_stream_monitor(
        "analyze", file, "--engine-type", engine_type, "--out", output_directory
    )
    assert result.returncode == 0, result.stderr
    return [
        read_json_lines(output_directory / f"{name}.jsonl") for name in ("assessments", "alerts")
    ]


def is_close(a, b):
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(is_close(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(is_close, a, b, strict=True))
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=1e-4)
    return a == b


def assert_same_messages(published, expected, description):
    """Assert that each message is published once, in its engine's order, with equal content."""
    published_ids, expected_ids = (
        Counter((m["id"], m["cycle"]) for m in messages) for messages in (published, expected)
    )
    lost, extra = expected_ids - published_ids, published_ids - expected_ids
    assert not lost, f"{lost.total()} {description} lost, such as {next(iter(lost))}"
    assert not extra, f"{extra.total()} {description} too many, such as {next(iter(extra))}"
    by_engine = (
        sorted(messages, key=lambda m: m["engine_id"]) for messages in (published, expected)
    )
    for published_message, expected_message in zip(*by_engine, strict=True):
        assert published_message == expected_message or is_close(
            published_message, expected_message
        ), f"{description} differ:\n{published_message}\n{expected_message}"


def select_last_revisions(messages):
    """Return the last revision of each id that is not withdrawn. No revision may come twice."""
    latest = {}
    for message in messages:
        previous = latest.get(message["id"], {"revision": -1})
        assert message.get("revision", 0) > previous.get("revision", 0), message["id"]
        latest[message["id"]] = message
    return {
        id_: {key: value for key, value in message.items() if key != "revision"}
        for id_, message in latest.items()
        if not message.get("withdrawn")
    }


def list_open_alert_keys(alerts):
    latest = {alert["id"]: alert for alert in alerts}.values()
    return sorted(
        (a["engine_id"], a["kind"], a["subject"]) for a in latest if a["state"] != "closed"
    )


def assert_same_final_results(assessments, alerts, expected_assessments, expected_alerts):
    """Assert that each id's last assessment, and the open alerts' kinds and subjects, are equal."""
    published = sorted(select_last_revisions(assessments).values(), key=lambda m: m["id"])
    assert_same_messages(
        published, sorted(expected_assessments, key=lambda m: m["id"]), "assessments"
    )
    assert list_open_alert_keys(alerts) == list_open_alert_keys(expected_alerts)
