"""Metrics and reports, against expected values computed by hand."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest

from stream_monitor.bundle.loader import load_bundle
from training.evaluation.backtest import AlertInterval, score_detections, score_false_alerts
from training.evaluation.cmapss import compute_nasa_score
from training.evaluation.paper_life import convert_fraction_to_cycles
from training.markdown import render_markdown
from training.model_card import write_model_card


def test_nasa_score_penalizes_overestimates_more_than_underestimates():
    actual = np.full(100, 50.0)
    assert (
        compute_nasa_score(actual - 13, actual) == compute_nasa_score(actual + 10, actual) == 172
    )  # 100 (e − 1)


def test_corrected_equation_16_gives_50_cycles_at_cycle_150_of_200():
    assert convert_fraction_to_cycles(150, 50 / 200) == pytest.approx(50)


def test_removal_is_detected_only_by_an_open_alert_from_the_same_run():
    intervals = [
        AlertInterval(0, "rul", 80, 100),
        AlertInterval(0, "rul", 150, 160),
        AlertInterval(0, "rul", 260, np.inf),
    ]
    scores = score_detections(intervals, [np.array([100, 200, 300, 400])])
    assert scores == {"removals caught": 2, "median lead time": 30, "shortest": 20}


def test_alert_is_false_only_after_its_window_ends_without_maintenance():
    confirmed, unconfirmed, censored = (
        AlertInterval(0, "fault", cycle, np.inf) for cycle in (80, 300, 980)
    )
    scores = score_false_alerts(
        [confirmed, unconfirmed, censored], [np.array([100])], [1000], 50, 2000
    )
    assert scores == {"opened": 3, "false in 1,000 flights": 0.5}


def test_markdown_table_escapes_markup_in_names():
    table = render_markdown({"engines": {"<b>a|b\n# c": {"RMSE": 1234.56, "note": None}}})
    assert table.splitlines()[-1] == r"| \<b\>a\|b # c | 1,235 | – |"


def test_model_card_contains_data_method_scores_and_limits(tmp_path):
    shipped = load_bundle("cmapss")
    card = write_model_card(replace(shipped, directory=tmp_path)).read_text()
    for expected_text in ("## Method", "engines: 709", "coverage", "## Limits", shipped.version):
        assert expected_text in card
    manifest_without_life = msgspec.structs.replace(
        shipped.manifest, life=None, no_life_reason="two removals"
    )
    card = write_model_card(
        replace(shipped, directory=tmp_path, manifest=manifest_without_life)
    ).read_text()
    assert "no remaining life: two removals" in card
