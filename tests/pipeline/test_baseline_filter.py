"""The Kalman filter, against direct conditioning of the joint Gaussian of all its measurements."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import block_diag

from stream_monitor.numerics.jit import jit_kernel
from stream_monitor.pipeline.diagnosis import parameters as tuned
from stream_monitor.pipeline.diagnosis.baseline_filter import update_filter
from stream_monitor.pipeline.diagnosis.context import (
    INITIAL_BASELINE,
    LEVEL,
    POWER_SLOPE,
    STATE_SIZE,
    TREND,
    BaselineFilterState,
    create_filter_parameters,
)
from stream_monitor.pipeline.state.schema import create_record_type, view_records
from tests.pipeline.simulated_engine import SimulatedEngine


@jit_kernel
def run_filter(parameters, state, residuals, used, powers, cycles):
    for row in range(len(cycles)):
        update_filter(parameters, state, 0, residuals[row], used, powers[row], cycles[row])


def condition_on_measurements(time_constant, residuals, powers, cycles):
    """The final state is linear in the initial state and in each interval's process noise."""
    prior = np.zeros((STATE_SIZE, STATE_SIZE))
    prior[np.ix_([LEVEL, INITIAL_BASELINE], [LEVEL, INITIAL_BASELINE])] = tuned.DIFFUSE_VARIANCE
    prior[TREND, TREND] = (tuned.INITIAL_TREND_STD / time_constant) ** 2
    prior[POWER_SLOPE, POWER_SLOPE] = tuned.CONSTRAINED_SLOPE_VARIANCE
    covariances, measurement_rows = [prior], []
    state_map = np.eye(STATE_SIZE, STATE_SIZE * (len(cycles) + 1))
    for index, elapsed in enumerate(np.diff(cycles, prepend=cycles[0]), start=1):
        interval, noise = elapsed / time_constant, np.zeros(STATE_SIZE)
        noise[LEVEL] = tuned.LEVEL_NOISE * interval + tuned.INTEGRATED_TREND_NOISE * interval**3
        noise[TREND] = tuned.TREND_NOISE * interval / time_constant**2
        covariances.append(np.diag(noise))
        state_map[LEVEL] += elapsed * state_map[TREND]
        state_map[:, index * STATE_SIZE : (index + 1) * STATE_SIZE] += np.eye(STATE_SIZE)
        measurement_rows.append(state_map[LEVEL] + powers[index - 1] * state_map[POWER_SLOPE])
    sources, design = block_diag(*covariances), np.array(measurement_rows)
    cross = state_map @ sources @ design.T
    gain = np.linalg.solve(design @ sources @ design.T + np.eye(len(cycles)), cross.T).T
    return gain @ residuals, state_map @ sources @ state_map.T - gain @ cross.T


@given(st.integers(0, 2**32 - 1), st.integers(1, 60))
def test_the_filter_gives_the_posterior_of_its_state_space_model(seed, reading_count):
    rng, model = np.random.default_rng(seed), SimulatedEngine().model
    parameters, size = create_filter_parameters(model), len(model.outputs.names)
    cycles, powers = rng.integers(1, 20, reading_count).cumsum(), rng.uniform(-1, 1, reading_count)
    # With a tenth of the stated noise, no step is detected.
    noise = 0.1 * rng.multivariate_normal(np.zeros(size), model.manifest.network.noise, len(cycles))
    residuals = rng.normal(0, 3, size) + np.outer(powers, rng.normal(0, 0.3, size)) + noise
    records = np.zeros(2, create_record_type(BaselineFilterState, lambda axis: size))
    state = view_records(BaselineFilterState, records)
    run_filter(parameters, state, residuals, np.ones(size, bool), powers, cycles)

    mean, covariance = condition_on_measurements(
        parameters.drift_time_constant, residuals, powers, cycles
    )
    np.testing.assert_allclose(state.estimate[0], mean, atol=1e-3)
    np.testing.assert_allclose(state.covariance[0], covariance, atol=1e-6)
