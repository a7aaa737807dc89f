import numpy as np
import pytest

from stream_monitor.pipeline.diagnosis.cause_variants import build_extended_network
from stream_monitor.pipeline.diagnosis.network import (
    MIN_FAULT_SEVERITY,
    SEVERITIES,
    SUDDEN,
    build_inference_tables,
    infer_posterior,
)
from stream_monitor.pipeline.model import get_engine_model
from tests.pipeline.simulated_engine import load_cached_bundle
from training.diagnosis.reference import PgmpyReference


def load_network(engine_type):
    return build_extended_network(get_engine_model(load_cached_bundle(engine_type)))


@pytest.mark.parametrize(("seed", "sigmas"), [*((seed, 6) for seed in range(5)), (1, 40), (2, 40)])
@pytest.mark.parametrize("engine_type", ["cmapss", "three-shaft"])
def test_inference_agrees_with_pgmpy(engine_type, seed, sigmas):
    """Shifts of up to two causes. Small ones are ambiguous; large ones test float32."""
    network, rng = load_network(engine_type), np.random.default_rng(seed)
    covariance = np.array(network.noise) * rng.uniform(0.1, 1)
    shift = rng.multivariate_normal(np.zeros(len(covariance)), covariance)
    for index in rng.choice(10, seed % 3):
        signature = np.array(network.causes[index].signature)
        shift += sigmas * signature / np.sqrt(signature @ np.linalg.solve(covariance, signature))
    reference = PgmpyReference(network, network.sudden, shift, covariance)
    posterior = np.empty((len(reference.fault_names), len(SEVERITIES)))
    infer_posterior(
        build_inference_tables(network, reference.fault_names),
        SUDDEN,
        shift,
        covariance.copy(),
        posterior,
    )
    expected = [reference.query_probability(fault) for fault in reference.fault_names]
    assert posterior[:, MIN_FAULT_SEVERITY:].sum(axis=1) == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize("engine_type", ["cmapss", "three-shaft"])
def test_the_joint_states_of_each_prior_sum_to_one(engine_type):
    network = load_network(engine_type)
    for prior in (network.sudden, network.gradual):
        assert prior.healthy + prior.unexplained + sum(prior.single + prior.pair) == pytest.approx(
            1
        )
