"""The predicted distribution, its calibration, and the wear curve model."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from stream_monitor.pipeline.admission.rows import RowKind
from training.prognosis.calibration import CalibratedLifeModel
from training.prognosis.distribution import LifeForecast
from training.prognosis.examples import LabeledHistory, LifeExamples
from training.prognosis.wear_curves import fit_curve_mixture, fit_wear_curves, sample_lives


def make_forecast(median, scale, skew=0.0, offset=10.0):
    location = torch.log(torch.as_tensor(median, dtype=torch.float32).reshape(-1) + offset)
    return LifeForecast(location, 0 * location + scale, 0 * location + skew, offset)


@given(st.floats(30, 300), st.floats(0.05, 0.4), st.floats(-0.7, 0.7), st.floats(0.5, 2))
def test_survival_function_equals_the_integral_of_the_density(median, scale, skew, life_ratio):
    forecast, remaining_cycles = make_forecast(median, scale, skew), life_ratio * median
    grid = torch.linspace(0, 1, 4000) ** 3 * 200 * median + remaining_cycles
    density = torch.exp(-forecast.compute_negative_log_likelihood(grid, torch.tensor(True)))
    survival = torch.exp(
        -forecast.compute_negative_log_likelihood(
            torch.tensor([remaining_cycles]), torch.tensor([False])
        )
    )
    assert float(survival) == pytest.approx(integrate.trapezoid(density, grid), abs=2e-3)


@given(st.floats(-0.7, 0.7), st.floats(-2, 2))
def test_normal_score_is_the_inverse_of_the_quantile(skew, z):
    forecast = make_forecast(200, 0.2, skew)
    assert float(
        forecast.compute_normal_score(forecast.compute_quantiles(torch.tensor([z]))[0])
    ) == pytest.approx(z, abs=1e-3)


@pytest.mark.parametrize("censoring_cycle", [np.inf, 150])
def test_calibration_corrects_an_overconfident_forecast(censoring_cycle):
    rng = np.random.default_rng(0)
    median = rng.uniform(20, 120, 4000)
    life = ((median + 10) * rng.lognormal(0, 0.2, len(median)) - 10).astype(np.float32)
    examples = LifeExamples(
        np.zeros((len(life), 1)),
        life.clip(max=censoring_cycle),
        life <= censoring_cycle,
        np.arange(len(life)),
    )
    overconfident = make_forecast(median, 0.12)
    model = CalibratedLifeModel(lambda _: overconfident, overconfident, examples, 100, rng)
    lives = model(torch.from_numpy(examples.features)).numpy()
    assert np.mean((lives[:, 1] <= life) & (life <= lives[:, 2])) == pytest.approx(0.9, abs=0.02)
    expected_mean = stats.lognorm(0.2, -10, median[0] + 10).expect(lambda x: min(x, 100))
    assert lives[0, 3] == pytest.approx(expected_mean, rel=0.02)


def make_noisy_lives(rng, engine_count=150, repaired_engines=()):
    """Wear rises exponentially from N(0, 2²) to exactly 20, with noise of σ = 1."""
    length = rng.integers(100, 200, engine_count)
    engine = np.repeat(np.arange(engine_count), length)
    cycle = np.concatenate([np.arange(1, end + 1) for end in length])
    life_fraction = cycle / length[engine]
    life_fraction = np.where(
        np.isin(engine, repaired_engines) & (life_fraction < 0.5), 2 * life_fraction, life_fraction
    )
    start = rng.normal(0, 2, engine_count)[engine]
    wear = start + (20 - start) * np.expm1(3 * life_fraction**1.5) / np.expm1(3)
    health = (wear + rng.standard_normal((2, len(wear))))[..., None].astype(np.float32)
    return LabeledHistory(
        engine=engine,
        cycle=cycle,
        kind=np.full(len(cycle), RowKind.UPDATE, np.uint8),
        subject=0 * cycle,
        is_counted=cycle < 0,
        run=engine,
        remaining_cycles=(length[engine] - cycle).astype(np.float32),
        event_observed=cycle > 0,
        health=health,
        weight=np.ones((2, len(cycle)), np.float32),
        power=np.zeros(len(cycle), np.float32),
        projection=np.eye(1, dtype=np.float32),
        renewed_components=0,
    )


def test_sampled_lives_match_the_initial_and_final_wear_distributions():
    rng = np.random.default_rng(0)
    curves = fit_wear_curves(make_noisy_lives(rng))
    sampled = sample_lives(fit_curve_mixture(curves, curves.is_inlier, rng), 300_000, rng)
    first, last = (
        sampled.health[0, sampled.cycle == 1],
        sampled.health[0, sampled.remaining_cycles == 0],
    )
    assert first.std() == pytest.approx(np.hypot(2, 1), rel=0.15)
    assert last.mean() == pytest.approx(20, abs=0.2)
    assert last.std() == pytest.approx(1, abs=0.07)


def test_life_with_an_unreported_repair_is_an_outlier():
    curves = fit_wear_curves(make_noisy_lives(np.random.default_rng(0), repaired_engines=(3, 40)))
    assert curves.engine[~curves.is_inlier].tolist() == [3, 40]
