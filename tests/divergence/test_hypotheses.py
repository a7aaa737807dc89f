import numpy as np
import pytest

from stream_monitor.divergence.hypotheses import STEP_SIZES, build_hypotheses, compute_log_odds
from tests.divergence.simulated_aircraft import MODEL


def compute_log_density(deviation, covariance):
    return -0.5 * (
        deviation @ np.linalg.solve(covariance, deviation) + np.linalg.slogdet(covariance)[1]
    )


@pytest.mark.parametrize("seed", range(4))
def test_the_log_odds_are_those_of_the_normal_densities_of_the_measured_outputs(seed):
    rng, hypotheses, size = (
        np.random.default_rng(seed),
        build_hypotheses(MODEL),
        len(MODEL.outputs.names),
    )
    measured = rng.permutation(size)[seed:]
    step, factor = rng.normal(size=len(measured)), 0.1 * rng.normal(size=(len(measured), 30))
    noise, precision, information = factor @ factor.T, np.zeros((size, size)), np.zeros(size)
    precision[np.ix_(measured, measured)] = np.linalg.inv(noise)
    information[measured] = np.linalg.solve(noise, step)

    expected = np.empty((len(hypotheses.vectors), len(STEP_SIZES)))
    for index, size_index in np.ndindex(expected.shape):
        scale = STEP_SIZES[size_index]
        vectors = scale * hypotheses.vectors[index][:, measured]
        diagonal = scale**2 * hypotheses.variance[index] * np.eye(len(measured))
        covariance = noise + vectors[1:].T @ vectors[1:] + diagonal
        expected[index, size_index] = compute_log_density(step - vectors[0], covariance)
    expected += hypotheses.log_prior[:, None] - compute_log_density(step, noise)
    (log_odds,) = compute_log_odds(hypotheses, information[None], precision[None])
    np.testing.assert_allclose(log_odds, expected, rtol=1e-6, atol=1e-6)
