"""Run the tutorial's airline example end to end: simulate, fit, analyze and evaluate."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.commands import read_json_lines
from tests.kafka.processes import COMMAND

EXAMPLE_DIRECTORY = Path(__file__).parent.parent / "examples" / "airline"
MAPPING_OPTIONS = ("--mapping", EXAMPLE_DIRECTORY / "acars.toml")
TRAIN_COMMAND = Path(COMMAND).with_name("stream-monitor-train")

pytestmark = pytest.mark.slow


def run_command(work_directory, *command):
    process = subprocess.run(command, cwd=work_directory, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


@pytest.fixture(scope="module")
def work_directory(tmp_path_factory):
    work_directory = tmp_path_factory.mktemp("airline")
    run_command(work_directory, sys.executable, EXAMPLE_DIRECTORY / "simulate.py", ".")
    history_options = ("--history", "history", *MAPPING_OPTIONS)
    run_command(
        work_directory,
        TRAIN_COMMAND,
        "fit",
        EXAMPLE_DIRECTORY / "engine.toml",
        *history_options,
        "--out",
        "b",
        "--effort",
        "0.2",
    )
    run_command(
        work_directory,
        COMMAND,
        "analyze",
        "current",
        "--engine-type",
        "b",
        *MAPPING_OPTIONS,
        "--out",
        "out",
    )
    return work_directory


def test_both_injected_faults_raise_alerts(work_directory):
    alerts = read_json_lines(work_directory / "out" / "alerts.jsonl")
    assert {(a["engine_id"], a["subject"]) for a in alerts if a["kind"] in ("fault", "margin")} == {
        ("007121", "hpt"),
        ("007121", "divergence"),
        ("007124", "oil_pressure"),
    }


def test_simultaneous_wear_is_attributed_to_all_compressors(work_directory):
    """The simulator reduces each compressor's efficiency by about 0.5 points in 900 cycles."""
    assessments = [
        a
        for a in read_json_lines(work_directory / "out" / "assessments.jsonl")
        if 800 < a["cycle"] < 900
    ]
    assert all(a["rul"] and a["status"] == "ok" for a in assessments)
    for name in ("fan", "lpc", "hpc"):
        assert (
            -1
            < sum(a["health"][name]["efficiency"] for a in assessments) / len(assessments)
            < -0.15
        ), name


def test_backtest_counts_the_removals_in_the_history(work_directory):
    run_command(
        work_directory,
        TRAIN_COMMAND,
        "evaluate",
        "b",
        "--history",
        "history",
        *MAPPING_OPTIONS,
        "--out",
        "scores",
    )
    report = json.loads((work_directory / "scores" / "evaluation.json").read_text())
    assert report["removals"] == (work_directory / "history/events.csv").read_text().count(
        "shop_visit"
    )
    assert report["alerts"]["any"]["removals caught"] > report["removals"] / 2
