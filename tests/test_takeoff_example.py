"""Fit examples/takeoff on real reports from June 2019 on, and judge it on the earlier flights."""

from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import stream_monitor
from tests.requirements import require_data
from training.engine import load_spec
from training.evaluation.planting import evaluate_planted_changes, parse_change
from training.fit import fit_bundle
from training.history_files import read_history_for_spec
from training.hybrid import TrainingOptions

EXAMPLE_DIRECTORY = Path(__file__).parent.parent / "examples" / "takeoff"
MAPPING_PATH = EXAMPLE_DIRECTORY / "reports.toml"
SPEC = load_spec(EXAMPLE_DIRECTORY / "engine.toml")
FIT_START = datetime(2019, 6, 1, tzinfo=UTC)
PARTNER_START = datetime(2019, 1, 1, tzinfo=UTC)  # one engine has no earlier reports


@pytest.fixture(scope="module")
def reports_path():
    return require_data("takeoff/reports.csv.gz")


@pytest.fixture(scope="module")
def history(reports_path):
    return read_history_for_spec(SPEC, [reports_path], [MAPPING_PATH])


@pytest.fixture(scope="module")
def bundle(history, tmp_path_factory):
    later = history.select_rows(np.array([label.time >= FIT_START for label in history.labels]))
    return fit_bundle(SPEC, later, 0, tmp_path_factory.mktemp("takeoff"), TrainingOptions(0.05))


def test_the_margin_matches_the_reported_one_and_the_wash_is_detected(bundle, reports_path):
    results = stream_monitor.analyze(reports_path, bundle.directory, mapping=MAPPING_PATH)
    reference = pl.read_csv(reports_path, try_parse_dates=True).select(
        "egtm",
        engine_id=pl.format("{}-{}", "aircraft", "position"),
        time=pl.col("time").dt.replace_time_zone("UTC"),
    )
    margins = (
        results.assessments.filter(pl.col("time") < FIT_START)
        .join(reference, ["engine_id", "time"])
        .drop_nulls(["egtm", "egt_trend.smoothed"])
        .sort("engine_id", "cycle")
    )
    smoothed, expected = margins["egt_trend.smoothed"], margins["egtm"]
    assert len(margins) > 1290
    assert abs((smoothed - expected).mean()) < 7 and (smoothed - expected).std() < 2
    assert np.corrcoef(smoothed, expected)[0, 1] > 0.96
    steps = margins.select(pl.col("egt_trend.smoothed").diff().over("engine_id").abs().max())
    assert steps.item() < 4
    may_notes = margins.filter(pl.col("time").dt.month() == 5)["note"]
    assert may_notes.str.contains("as after a wash").all()


def test_planted_changes_are_found_and_unmodified_flights_raise_no_fault(bundle, history):
    is_unseen = [PARTNER_START <= label.time < FIT_START for label in history.labels]
    texts = ["EGT=+4.5,FF=+0.7%,N2=+0.2%", "EGT=+11"]
    changes = [parse_change(text, bundle.manifest.sensors, is_lasting=True) for text in texts]
    report = evaluate_planted_changes(bundle, history.select_rows(np.array(is_unseen)), changes, 4)
    gas_path, probe = (report["planted changes"][text] for text in texts)
    assert min(row["alert within 3 flights, %"] for row in (gas_path, probe)) >= 75
    assert probe["alerts raised"][0] == "sensor EGT 100%"
    untouched = report["alerts in the untouched history"]
    assert not [subject for subject in untouched if subject.startswith(("fault", "sensor"))]
