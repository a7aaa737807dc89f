"""The shipped cmapss bundle on NASA's files."""

from itertools import islice

import numpy as np
import pytest

from stream_monitor.bundle.loader import load_bundle
from tests.requirements import require_data
from training import cmapss
from training.evaluation.cmapss import analyze_test_subset, generate_incomplete_histories
from training.evaluation.run_to_failure import (
    FAN_OR_HPC_ACCURACY_KEY,
    HPC_ACCURACY_KEY,
    evaluate_run_to_failure,
)
from training.prognosis.scores import compute_coverage, compute_restricted_rmse
from training.replay import replay_history

# Cycles, from Table 3 of the hybrid-net paper.
PAPER_RMSE = {"FD001": 11.34, "FD002": 19.89, "FD003": 11.87, "FD004": 22.07}


@pytest.fixture(scope="module")
def data_directory():
    return require_data("cmapss").parent


@pytest.fixture(scope="module")
def bundle():
    return load_bundle("cmapss")


@pytest.fixture(scope="module")
def run_to_failure_scores(bundle, data_directory):
    return evaluate_run_to_failure(bundle, cmapss.load_training_history(data_directory))


@pytest.mark.parametrize("subset", PAPER_RMSE)
def test_every_test_engine_has_a_life_and_rmse_is_below_the_published_value(
    bundle, data_directory, subset
):
    lives = analyze_test_subset(bundle, data_directory, subset)
    assert np.isfinite(lives).all()
    assert (
        compute_restricted_rmse(lives, cmapss.load_true_lives(data_directory, [subset]), 130)
        < PAPER_RMSE[subset]
    )


def test_interval_keeps_its_coverage_on_incomplete_histories(bundle, data_directory):
    test, true_lives = (
        cmapss.load_test_history(data_directory),
        cmapss.load_true_lives(data_directory),
    )
    for name, history in islice(generate_incomplete_histories(test, ()), 3):
        lives = replay_history(bundle, history).final_lives
        assert compute_coverage(lives, true_lives) >= 85, name
        assert compute_restricted_rmse(lives, true_lives, 130) < np.mean(
            list(PAPER_RMSE.values())
        ), name


def test_degraded_component_is_diagnosed_at_failure(run_to_failure_scores):
    assert run_to_failure_scores[HPC_ACCURACY_KEY] >= 97
    assert run_to_failure_scores[FAN_OR_HPC_ACCURACY_KEY] >= 95


def test_new_engines_rarely_raise_alerts(run_to_failure_scores):
    assert run_to_failure_scores["with any alert in the first 20 cycles"] <= 7
    assert run_to_failure_scores["last cycle of warming up"] < 10


def test_every_failure_has_a_life_alert_and_few_are_premature(run_to_failure_scores):
    assert run_to_failure_scores["with a life alert open from 10 cycles before failure"] == 709
    assert run_to_failure_scores["first opened with at most 80 cycles left, %"] >= 95
