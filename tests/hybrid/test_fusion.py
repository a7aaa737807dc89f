from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

from tests.engine.factories import parse_spec
from tests.hybrid.simulated_fleet import (
    ENGINE_FILE_TEXT,
    FLIGHT_COUNT,
    NOISE,
    make_true_engine,
    simulate_fleet,
)
from training.engine import tune_engine
from training.engine.tuning import HistoryError
from training.hybrid import TrainingOptions, train_hybrid

TRUE_ENGINE = make_true_engine()
HISTORY, HEALTH, IS_OUTLIER = simulate_fleet(TRUE_ENGINE, outlier_fraction=0.02)
INPUTS = HISTORY.sensors[~IS_OUTLIER, :4]


@pytest.fixture(scope="module")
def tuned_engine():
    return tune_engine(parse_spec(ENGINE_FILE_TEXT), HISTORY)


@pytest.fixture(scope="module")
def fusion_result(tuned_engine, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("fused")
    return train_hybrid(
        tuned_engine, HISTORY, 0, output_directory, TrainingOptions(effort=0.1)
    ), output_directory


def convert_to_absolute_units(readings):
    return readings + 273.15 * np.array([0, 0, 1, 0, 1, 0, 1])


def test_tuning_recovers_the_cycle_despite_outliers(tuned_engine):
    error = (
        convert_to_absolute_units(tuned_engine.solve(INPUTS).sensors)
        / convert_to_absolute_units(TRUE_ENGINE.solve(INPUTS).sensors)
        - 1
    )
    assert np.abs(error).max() < 0.015


def test_envelope_contains_only_observed_conditions(tuned_engine):
    unseen = simulate_fleet(TRUE_ENGINE, seed=1)[0].sensors[:, :4]
    assert tuned_engine.envelope.contains(tuned_engine.compute_conditions(unseen)).mean() > 0.99
    outside_inputs = np.r_[
        TRUE_ENGINE.inputs_at(0, 0, 0.25, 1), INPUTS[:1] * [1, 1, 1, 0.8], INPUTS[:1] * [0, 1, 1, 1]
    ]
    assert not tuned_engine.envelope.contains(tuned_engine.compute_conditions(outside_inputs)).any()


def test_wear_is_attributed_to_the_correct_component(fusion_result):
    health = fusion_result[0].health.reshape(-1, FLIGHT_COUNT, 12)
    change = np.nanmean(health[:, 90:100], 1) - np.nanmean(health[:, :10], 1)
    truth = HEALTH.reshape(health.shape)[:, 90:100].mean(1) - HEALTH.reshape(health.shape)[
        :, :10
    ].mean(1)
    # the true efficiency loss is 1.8 points
    assert np.abs(change - truth)[:, 0:10:2].max() < 0.6


def test_noise_is_estimated_and_held_out_residuals_match_it(fusion_result):
    hybrid = fusion_result[0]
    outputs = [sensor for sensor in hybrid.sensors if sensor.role == "output"]
    actual = [sensor.compute_noise_std(sensor.reference) for sensor in outputs]
    assert actual == pytest.approx(NOISE, rel=0.25)
    assert len(hybrid.held_out_engine_ids) == 2
    assert max(hybrid.report["held_out_residual_over_noise"].values()) < 1.1


def test_zero_health_predicts_the_fleets_new_engine(fusion_result):
    error = (fusion_result[0].net.predict(INPUTS) - TRUE_ENGINE.solve(INPUTS).sensors) / NOISE
    assert np.sqrt(np.mean(error**2)) < 0.7


def test_component_without_wear_keeps_its_simulated_signature(fusion_result):
    hybrid, inputs = fusion_result[0], np.tile(fusion_result[0].engine.reference_inputs, (2, 1))
    health = np.outer([0, -2], np.eye(12)[hybrid.engine.health_names.index("fan.flow")])
    actual, expected = (
        np.diff(np.log(convert_to_absolute_units(readings)), axis=0)
        for readings in (
            hybrid.net.predict(inputs, health),
            hybrid.engine.solve(inputs, health).sensors,
        )
    )
    assert np.linalg.norm(actual - expected) < 0.05 * np.linalg.norm(expected)


def test_channel_description_excludes_outliers(fusion_result):
    oil = fusion_result[0].sensors[-1]
    assert (oil.role, oil.limits) == ("channel", (40, None))
    assert (oil.reference, oil.noise) == pytest.approx((60, 2), rel=0.1)
    assert 50 < oil.typical[0] < oil.typical[1] < 70


def test_onnx_export_includes_the_fused_head(fusion_result):
    feeds = {"inputs": np.float32(INPUTS), "health": np.float32(HEALTH[~IS_OUTLIER])}
    (actual,) = onnxruntime.InferenceSession(fusion_result[1] / "hybrid.onnx").run(None, feeds)
    assert (
        np.abs((actual - fusion_result[0].net.predict(INPUTS, HEALTH[~IS_OUTLIER])) / NOISE).max()
        < 0.01
    )


@pytest.mark.parametrize("disabled_option", ["simulation", "fusion"])
def test_an_ablation_trains_on_one_short_history_with_a_sensor_missing(
    tuned_engine, disabled_option, tmp_path
):
    short_history = HISTORY.select_rows((HISTORY.engine == 0) & (HISTORY.cycle < 60))
    short_history.sensors[:, 6] = np.nan
    hybrid = train_hybrid(
        tuned_engine,
        short_history,
        0,
        tmp_path,
        replace(TrainingOptions(effort=0.01), **{disabled_option: False}),
    )
    assert np.isfinite(hybrid.net.predict(INPUTS)).all() and np.isfinite(hybrid.health_prior).all()
    assert all(
        sensor.noise + sensor.relative_noise > 0
        for sensor in hybrid.sensors
        if sensor.role == "output"
    )


def test_history_with_too_few_usable_readings_raises_error():
    in_kelvin = replace(HISTORY, sensors=HISTORY.sensors + 273.15 * np.eye(12)[2])
    for history in (HISTORY.select_rows(HISTORY.cycle < 2), in_kelvin):
        with pytest.raises(HistoryError, match="readings"):
            tune_engine(parse_spec(ENGINE_FILE_TEXT), history)
