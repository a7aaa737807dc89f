"""Replacing the bundle of a fleet that already has states."""

import shutil
from collections import Counter

import msgspec
import numpy as np
import onnx
import pytest

from stream_monitor.bundle.loader import load_bundle, write_manifest
from stream_monitor.demo.fleet import generate_demo_fleet
from tests.kafka.processes import run_stream_monitor

SWAP_CYCLE = 100  # after the onset of every injected fault


def copy_with_model_bias(bundle, directory):
    """Return a copy of `bundle` whose predictions are off by about 0.3%, well above the noise."""
    shutil.copytree(bundle.directory, directory)
    net = onnx.load(directory / "hybrid.onnx")
    output = net.graph.output[0]
    width = sum(sensor.role == "output" for sensor in bundle.manifest.sensors)
    factors = np.random.default_rng(0).normal(1, 0.003, width).astype(np.float32)
    net.graph.initializer.append(onnx.numpy_helper.from_array(factors, "factors"))
    net.graph.node.append(onnx.helper.make_node("Mul", [output.name, "factors"], ["biased"]))
    output.name = "biased"
    onnx.save(net, directory / "hybrid.onnx")
    cases = {
        name: {key: np.array(rows) for key, rows in answer.inputs.items()}
        for name, answer in bundle.manifest.known_answers.items()
    }
    return write_manifest(directory, bundle.manifest, cases)


def get_open_fault_ids(alerts):
    latest = {alert["id"]: alert for alert in alerts if alert["kind"] in ("fault", "sensor")}
    return {name for name, alert in latest.items() if alert["state"] != "closed"}


def wait_for_results(kafka, names, messages):
    """Return the assessments of `messages`, once their aircraft's engines are compared too."""
    assessments = kafka.read_messages(names.assessments, sum("sensors" in m for m in messages))
    engine_counts = Counter((a["aircraft"], a["time"]) for a in assessments if a["status"] == "ok")
    kafka.read_messages(names.divergence, sum(n for n in engine_counts.values() if n > 1))
    return assessments


def assert_swap_keeps_alerts(kafka, names, start_worker, old, new):
    topic = names.get_readings_topic(old.engine_type)
    fleet = generate_demo_fleet(old, 0)
    messages = [m for m in msgspec.to_builtins(fleet.messages) if m["cycle"] <= SWAP_CYCLE + 20]
    before = [m for m in messages if m["cycle"] <= SWAP_CYCLE]
    after = [m for m in messages if m["cycle"] > SWAP_CYCLE]

    worker = start_worker("--engine-type", old.directory)
    kafka.send_messages(topic, before)
    wait_for_results(kafka, names, before)
    assert worker.stop() == 0
    earlier_alerts = kafka.read_messages(names.alerts)
    assert get_open_fault_ids(earlier_alerts)

    start_worker("--engine-type", new.directory)
    kafka.send_messages(topic, after)
    assessments = wait_for_results(kafka, names, messages)
    later_results = {(a["model"], a["status"]) for a in assessments if a["cycle"] > SWAP_CYCLE}
    assert later_results == {(new.version, "ok")}
    alerts = kafka.read_messages(names.alerts)
    assert get_open_fault_ids(alerts) == get_open_fault_ids(earlier_alerts)
    raised = {a["id"] for a in alerts if a["kind"] in ("fault", "sensor")}
    assert raised <= {a["id"] for a in earlier_alerts}


def test_a_new_bundle_raises_no_fault_alert_and_loses_no_open_one(
    kafka, names, start_worker, tmp_path
):
    old = load_bundle("three-shaft")
    new = copy_with_model_bias(old, tmp_path / "new")
    assert_swap_keeps_alerts(kafka, names, start_worker, old, new)


@pytest.mark.parametrize("command", ["run", "check"])
def test_a_corrupt_bundle_is_refused_with_the_cause(kafka, prefix, tmp_path, command):
    directory = shutil.copytree(load_bundle("cmapss").directory, tmp_path / "corrupt")
    with (directory / "hybrid.onnx").open("ab") as net:
        net.write(b"\0")
    options = ["--broker", kafka.address, "--prefix", prefix, "--engine-type", directory]
    result = run_stream_monitor(command, *options)
    assert result.returncode == 1
    assert "hybrid.onnx does not match" in result.stdout + result.stderr
    assert "Traceback" not in result.stderr
