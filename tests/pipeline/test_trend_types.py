import json
import subprocess
import sys

import numpy as np
import pytest
from scipy import signal

from stream_monitor.bundle.loader import load_bundle
from stream_monitor.errors import UserError
from stream_monitor.pipeline import Monitor, compile_kernels
from tests.ingest.loading import load_files
from tests.pipeline.simulated_engine import process_messages

ENGINE_FILE = """
name = "exports"
operating_point = ["N1"]

[sensors]
margin = { measures = "egt_margin", unit = "degC" }
vibration = { measures = "channel", high = 4, redline = 6 }
N1 = { measures = "channel", unit = "%", typical = [80, 100] }
"""


@pytest.fixture
def write_engine_file(tmp_path):
    def write_file(text=ENGINE_FILE):
        (tmp_path / "exports.toml").write_text(text)
        return tmp_path / "exports.toml"

    return write_file


def simulate_export(margins, vibration_changes=0.0, first_cycle=1):
    rng = np.random.default_rng(0)
    speeds = rng.uniform(80, 100, len(margins))
    vibrations = 1 + 0.05 * (speeds - 90) + vibration_changes + rng.normal(0, 0.05, len(margins))
    rows = np.column_stack([margins + rng.normal(0, 1, len(margins)), vibrations, speeds]).tolist()
    return [
        {
            "engine_id": "A",
            "cycle": cycle,
            "sensors": dict(zip(("margin", "vibration", "N1"), row, strict=True)),
        }
        for cycle, row in enumerate(rows, first_cycle)
    ]


def list_open_alerts(results):
    return [(a.kind, a.subject, a.cycle) for a in results.alerts if a.state == "open"]


def test_a_margin_export_is_projected_and_alerts_only_at_its_limit(write_engine_file):
    bundle, cycles = load_bundle(write_engine_file()), np.arange(1000)
    compile_kernels(bundle)
    results = process_messages(Monitor(bundle), simulate_export(45 - 0.04 * cycles))
    last = results.assessments[-1]
    assert (last.status, last.health, last.diagnosis, last.rul) == ("ok", None, None, None)
    assert last.egt_trend.per_1000_cycles == pytest.approx(-40, rel=0.15)
    assert last.egt_trend.zero_cycle == pytest.approx(1125, abs=40)
    assert list_open_alerts(results) == [("margin", "egt_margin", pytest.approx(875, abs=30))]


def test_a_mapped_margin_is_converted_as_a_temperature_difference(write_engine_file, tmp_path):
    (tmp_path / "export.csv").write_text("engine_id,cycle,EGTHDM,vibration,N1\nA,1,72,1,90")
    result = load_files(
        tmp_path / "export.csv",
        mapping='[sensors]\nmargin = { column = "EGTHDM", unit = "degF" }',
        sensors=load_bundle(write_engine_file()).manifest.sensors,
    )
    assert result.messages[0]["sensors"]["margin"] == pytest.approx(40)


@pytest.mark.parametrize("gain", [0.2, 0.05])
def test_a_smoothed_export_alerts_on_a_drift_and_not_on_its_noise(write_engine_file, gain):
    bundle = load_bundle(write_engine_file('name = "x"\nsensors.DFF.measures = "channel"'))
    drift = 0.02 * np.maximum(np.arange(2100) - 2000, 0)
    values = signal.lfilter([gain], [1, gain - 1], np.random.default_rng(0).normal(drift, 0.3))
    readings = [
        {"engine_id": "A", "cycle": cycle, "sensors": {"DFF": value}}
        for cycle, value in list(enumerate(values.tolist()))[100:]
    ]
    alerts = list_open_alerts(process_messages(Monitor(bundle), readings))
    assert alerts == [("fault", "DFF", pytest.approx(2050, abs=50))]


def test_a_sudden_drop_of_the_margin_alerts_and_a_rise_does_not(write_engine_file):
    readings = simulate_export(np.repeat([40, 55, 43], 50))
    results = process_messages(Monitor(load_bundle(write_engine_file())), readings)
    assert list_open_alerts(results) == [("fault", "margin", 102)]


def test_a_channel_is_corrected_for_the_operating_point_and_has_limits(write_engine_file):
    readings = simulate_export(np.full(70, 40), np.repeat([0, 0.5], [60, 10]))
    readings[-1]["sensors"]["vibration"] = 7
    results = process_messages(Monitor(load_bundle(write_engine_file())), readings)
    assert list_open_alerts(results) == [
        ("fault", "vibration", 62),
        ("margin", "vibration", 70),
        ("exceedance", "vibration", 70),
    ]


def test_an_engine_keeps_its_baselines_when_the_file_gains_a_channel(write_engine_file):
    old = Monitor(load_bundle(write_engine_file()))
    process_messages(old, simulate_export(np.full(60, 40)))
    new = Monitor(load_bundle(write_engine_file(ENGINE_FILE + 'oil = { measures = "channel" }')))
    assert new.bundle.version != old.bundle.version
    new.restore_state("A", old.encode_states(["A"])["A"])
    results = process_messages(new, simulate_export(np.full(5, 40), 1.0, first_cycle=61))
    assert list_open_alerts(results) == [("fault", "vibration", 62)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"egt_margin"', '"hpt.temperature"', r"sensor margin: .*with no \[cycle\]"),
        ('unit = "degC"', 'unit = "psi"', "unit` of temperature"),
        ('unit = "%"', 'unit = "furlongz"', "not a unit"),
        ("high = 4", "low = 5, high = 4", "5 must be below 4"),
        (", typical = [80, 100]", "", "needs `typical`"),
        ("vibration =", "cycle =", "reserved"),
        ("[sensors]", "[cycle]\nspools = 2\n[sensors]", "stream-monitor-train fit"),
    ],
)
def test_an_invalid_file_is_refused_with_the_cause(write_engine_file, old, new, message):
    with pytest.raises(UserError, match=message):
        load_bundle(write_engine_file(ENGINE_FILE.replace(old, new)))


def test_analyze_takes_the_file_and_imports_no_training_code(write_engine_file, tmp_path):
    path = write_engine_file(
        'name = "oil"\n[sensors]\npressure = { measures = "channel", low = 40 }'
    )
    rows = [
        f"{engine},{cycle},2025-01-0{cycle}T10:00:00,A,{pressure}"
        for engine, pressures in {"left": (60, 60, 30), "right": (70, 70, 71)}.items()
        for cycle, pressure in enumerate(pressures, 1)
    ]
    (tmp_path / "oil.csv").write_text("\n".join(["engine_id,cycle,time,aircraft,pressure", *rows]))
    program = (
        "import sys; sys.modules.update(torch=None, training=None)\n"
        "from stream_monitor.cli import main; main()"
    )
    arguments = ["analyze", "oil.csv", "--engine-type", path, "--out", "out"]
    subprocess.run([sys.executable, "-c", program, *arguments], cwd=tmp_path, check=True)
    alerts, divergences = (
        list(map(json.loads, (tmp_path / "out" / name).read_text().splitlines()))
        for name in ("alerts.jsonl", "divergence.jsonl")
    )
    assert [(a["engine_id"], a["subject"], a["cycle"]) for a in alerts] == [("left", "pressure", 3)]
    assert [m["deltas"]["pressure"] for m in divergences] == [0, 0, 0, 0, -31, 31]
