import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_monitor.numerics.least_squares import solve_regularized
from tests.pipeline.simulated_engine import HPT_FAULT, SimulatedEngine


@given(st.integers(0, 2**32 - 1), st.integers(1, 200), st.floats(0, 1))
def test_the_inversion_is_the_posterior_mean_for_any_subset_of_sensors(seed, count, fraction):
    rng = np.random.default_rng(seed)
    influence, residual = rng.normal(size=(count, 6, 5 + 2)), rng.normal(size=(count, 6))
    used, root = rng.random((count, 6)) < fraction, rng.normal(size=(5, 3))
    found = solve_regularized(influence, np.where(used, residual, np.nan), used, root)
    for row in (0, count - 1):
        health, errors = influence[row, used[row], :5], influence[row, used[row], 5:]
        covariance = health @ root @ root.T @ health.T + errors @ errors.T + np.eye(len(health))
        expected = root @ root.T @ health.T @ np.linalg.solve(covariance, residual[row, used[row]])
        assert found[row] == pytest.approx(expected, abs=2e-3)


def test_deltas_are_those_of_the_reference_condition_wherever_the_engine_flies():
    steady, varying = SimulatedEngine(steady=True, noise=0), SimulatedEngine(noise=0)
    healthy, worn = (steady.simulate_flights(1, health)[0]["sensors"] for health in ({}, HPT_FAULT))
    assessments = varying.process_messages(
        varying.simulate_flights(40) + varying.simulate_flights(20, HPT_FAULT)
    ).assessments[-10:]
    for name in ("p3", "T5", "N_HP"):
        for assessment in assessments:
            assert assessment.deltas[name] == pytest.approx(worn[name] - healthy[name], rel=0.15)


@pytest.mark.parametrize("lost", ["altitude", "mach", "tra"])
def test_a_missing_input_is_estimated_and_the_engine_keeps_its_life(lost):
    whole, gapped = (
        engine.process_messages(engine.simulate_flights(40, offsets=offsets)).assessments[-20:]
        for engine, offsets in (
            (SimulatedEngine("cmapss"), {}),
            (SimulatedEngine("cmapss"), {lost: None}),
        )
    )
    assert {(a.status, a.excluded[lost], a.diagnosis.fault) for a in gapped} == {
        ("ok", "missing", None)
    }
    assert whole[-1].rul.low < gapped[-1].rul.median < whole[-1].rul.high
