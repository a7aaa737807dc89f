"""Fit a life model to removals, and run it in the pipeline."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest

from stream_monitor.pipeline.model import get_engine_model
from tests.life.factories import attach_life_model, copy_bundle_without_life, simulate_history
from training.engine.spec import LifeSpec
from training.evaluation.backtest import run_backtest
from training.evaluation.life_cases import add_health_change
from training.prognosis.fit import fit_life
from training.prognosis.removals import compute_life_labels
from training.prognosis.scores import compute_coverage
from training.replay import replay_history

SHOP_VISIT_SPEC = LifeSpec(event="shop_visit", component="hpt", horizon=2000, alert_cycles=150)
FAILURE_SPEC = LifeSpec(event="failure", horizon=130, alert_cycles=20)


def sample_run_lengths(engine_count, seed):
    return np.random.default_rng(seed).integers(700, 1300, (engine_count, 4)).tolist()


def hide_ages(history, first_cycles):
    """Start each engine at its entry of `first_cycles`, as if its readings had only times."""
    skipped_cycles = np.array(first_cycles) - 1
    history = history.select_rows(history.cycle > skipped_cycles[history.engine])
    skipped_by_id = dict(zip(history.engine_ids, skipped_cycles.tolist(), strict=True))
    events = [
        msgspec.structs.replace(event, cycle=event.cycle - skipped_by_id[event.engine_id])
        for event in history.events
    ]
    return replace(
        history,
        cycle=history.cycle - skipped_cycles[history.engine],
        events=[event for event in events if event.cycle > 0],
        counted_engine_ids=frozenset(history.engine_ids),
    )


def compute_unknown_age_coverage(bundle, history):
    """Over the first ten cycles after each engine's random start in mid-life."""
    lengths = history.cycle[history.get_last_rows()]
    history = hide_ages(history, np.random.default_rng(0).integers(1, 0.8 * lengths))
    replay = replay_history(bundle, history.select_rows(history.cycle <= 10))
    labels = compute_life_labels(history, (), replay.engine, replay.cycle)
    return compute_coverage(replay.lives, labels.remaining_cycles)


@pytest.fixture(scope="module")
def shop_visit_bundle(tmp_path_factory):
    bundle = copy_bundle_without_life(tmp_path_factory.mktemp("life"))
    fit = fit_life(
        bundle, simulate_history(sample_run_lengths(4, 0), last_cycle=3600), SHOP_VISIT_SPEC, seed=0
    )
    return attach_life_model(bundle, fit)


def test_removal_ends_a_run_and_the_last_run_is_censored():
    history = simulate_history([[30, 20, 50]], last_cycle=70)
    remaining_cycles, event_observed, _ = compute_life_labels(
        history, ["hpt"], history.engine, history.cycle
    )
    assert remaining_cycles.tolist() == [20, 10, 0, 10, 0, 10, 0]
    assert event_observed.tolist() == [True] * 5 + [False] * 2
    assert not compute_life_labels(
        history, ["hpc"], history.engine, history.cycle
    ).event_observed.any()


def test_too_few_removals_give_a_reason_and_no_model(tmp_path):
    fit = fit_life(
        copy_bundle_without_life(tmp_path),
        simulate_history([[500, 600], [700]]),
        SHOP_VISIT_SPEC,
        seed=0,
    )
    assert fit.model is None
    assert "too few removals" in fit.no_life_reason
    assert "has 3" in fit.no_life_reason
    assert not (tmp_path / "life.onnx").exists()


def test_censored_engines_do_not_count_as_failures(tmp_path):
    history = simulate_history([[900]] * 10, "retire", last_cycle=500)
    assert (
        "has 0"
        in fit_life(
            copy_bundle_without_life(tmp_path), history, FAILURE_SPEC, seed=0
        ).no_life_reason
    )


def test_censored_runs_increase_the_predicted_life(tmp_path):
    lengths = np.linspace(400, 1600, 30).astype(int)
    history = simulate_history(lengths[:, None].tolist(), "retire", last_cycle=1000)

    def predict_initial_life(training_history):
        bundle = copy_bundle_without_life(tmp_path)
        replay = replay_history(
            attach_life_model(bundle, fit_life(bundle, training_history, FAILURE_SPEC, seed=0)),
            history,
        )
        return np.median(replay.lives[replay.cycle <= 10, 0])

    uncensored = history.select_rows(lengths[history.engine] <= 1000)
    assert (
        1.1 * predict_initial_life(uncensored)
        < predict_initial_life(history)
        < 1.1 * lengths.mean()
    )


def test_linear_model_has_lower_error_than_the_age_baseline(shop_visit_bundle):
    report = run_backtest(shop_visit_bundle, simulate_history(sample_run_lengths(5, 1), seed=1))
    errors = report["error of the life, cycles"]["all engines"]
    assert errors["RMSE"] < 0.8 * errors["by cycles since the last removal"]
    assert errors["coverage, %"] > 80
    assert report["alerts"]["rul"]["removals caught"] == report["removals"] == 20
    assert report["alerts"]["rul"]["false in 1,000 flights"] < 0.1


def test_life_of_an_engine_first_observed_in_mid_life_depends_on_its_wear(shop_visit_bundle):
    history = simulate_history([[1000] * 6], seed=2)
    late_start = replace(
        history.select_rows((history.cycle > 5100) & (history.cycle <= 5300)), events=[]
    )
    _, low, high, _ = replay_history(shop_visit_bundle, late_start).lives[-1]
    assert 300 < low < 700 < high


def test_an_engine_with_no_cycles_is_not_taken_for_a_new_one(shop_visit_bundle):
    history = hide_ages(simulate_history([[1000]], seed=2), [601])
    replay = replay_history(shop_visit_bundle, history.select_rows(history.cycle <= 100))
    _, low, high, _ = replay.lives[-1]
    assert low < 300 < high


def test_a_model_fitted_on_no_cycles_ignores_the_reported_ones(tmp_path):
    lengths = np.random.default_rng(0).integers(800, 1200, (12, 1)).tolist()
    history = hide_ages(simulate_history(lengths, "retire"), range(1, 600, 50))
    bundle = copy_bundle_without_life(tmp_path)
    bundle = attach_life_model(bundle, fit_life(bundle, history, FAILURE_SPEC, seed=0))
    with_cycles = replace(
        history, cycle=history.cycle + 5000, events=[], counted_engine_ids=frozenset()
    )
    assert replay_history(bundle, with_cycles).lives == pytest.approx(
        replay_history(bundle, history).lives, abs=1, nan_ok=True
    )


def test_lives_do_not_depend_on_the_batch_size(shop_visit_bundle, monkeypatch):
    history = simulate_history(sample_run_lengths(2, 3), seed=3)
    expected = replay_history(shop_visit_bundle, history).lives
    monkeypatch.setattr("training.replay.BATCH_SIZE", 37)
    assert np.array_equal(replay_history(shop_visit_bundle, history).lives, expected)
    median, low, high, restricted = expected.T
    assert ((low >= 0) & (low <= median) & (median <= high) & (restricted <= 2000)).all()


def test_many_failures_train_nets_with_calibrated_coverage_on_new_engines(tmp_path):
    def simulate_failures(engine_count, seed):
        lengths = np.random.default_rng(seed).integers(100, 300, (engine_count, 1)).tolist()
        return simulate_history(lengths, "retire", reading_interval=1, wear_exponent=3, seed=seed)

    bundle = copy_bundle_without_life(tmp_path)
    fit = fit_life(bundle, simulate_failures(80, 0), FAILURE_SPEC, seed=0, effort=0.04)
    assert "nets" in fit.report["method"]
    bundle, history = attach_life_model(bundle, fit), simulate_failures(60, 1)
    assert compute_unknown_age_coverage(bundle, history) > 75
    errors = run_backtest(bundle, history)["error of the life, cycles"]
    assert 84 < errors["all engines"]["coverage, %"] < 97
    assert errors["all engines"]["RMSE"] < errors["all engines"]["by cycles since the last removal"]


def test_tens_of_failures_fit_a_kernel_model_that_gives_no_life_for_novel_wear(
    tmp_path, monkeypatch
):
    def simulate_failures(engine_count, seed):
        lengths = np.random.default_rng(seed).integers(60, 140, (engine_count, 1)).tolist()
        return simulate_history(lengths, "retire", reading_interval=1, wear_exponent=4, seed=seed)

    bundle = copy_bundle_without_life(tmp_path)
    fit = fit_life(bundle, simulate_failures(30, 0), FAILURE_SPEC, seed=0)
    assert "kernel" in fit.report["method"]
    bundle, history = attach_life_model(bundle, fit), simulate_failures(20, 1)
    errors = run_backtest(bundle, history)["error of the life, cycles"]["all engines"]
    assert errors["readings"] == len(history)
    assert compute_unknown_age_coverage(bundle, history) > 75
    assert errors["RMSE"] < 0.8 * errors["by cycles since the last removal"]
    expected = replay_history(bundle, history).lives
    monkeypatch.setattr("training.replay.BATCH_SIZE", 37)
    assert np.array_equal(replay_history(bundle, history).lives, expected)

    health = np.zeros((len(history), get_engine_model(bundle).health_count))
    health[history.cycle > 30, 2 * bundle.manifest.components.index("ipc")] = -3
    assert np.isnan(
        replay_history(bundle, add_health_change(bundle, history, health)).final_lives
    ).all()
