"""The SIMD routines, against numpy and scipy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtr

from stream_monitor.numerics.jit import jit_kernel
from stream_monitor.numerics.linalg import compute_quadratic_form, impute_conditional_mean
from stream_monitor.numerics.simd import (
    LANE_COUNT,
    broadcast,
    compute_sqrt,
    gather_vector,
    load_vector,
    pad_to_lanes,
    store_vector,
)
from stream_monitor.numerics.special import compute_normal_survival, compute_vector_exp

SEEDS = st.integers(0, 2**32 - 1)


@jit_kernel
def apply_vector_operations(left, right, indices, results):
    a, b = load_vector(left), load_vector(right)
    store_vector(results[0], a + b)
    store_vector(results[1], a - 2.5)
    store_vector(results[2], 3 * b)
    store_vector(results[3], a / b)
    store_vector(results[4], max(a, b))
    store_vector(results[5], compute_sqrt(a))
    store_vector(results[6], broadcast(7))
    store_vector(results[7], gather_vector(left, indices))
    store_vector(results[8], compute_vector_exp(0 - a))


@jit_kernel
def impute_and_measure(precision, padded_precision, vector, missing_mask, product, workspace):
    impute_conditional_mean(precision, vector, missing_mask, workspace)
    return compute_quadratic_form(vector, padded_precision, product)


@given(SEEDS)
def test_vector_operations_equal_those_of_numpy(seed):
    rng = np.random.default_rng(seed)
    a, b = rng.uniform(0.01, 50, (2, LANE_COUNT)).astype(np.float32)
    indices = rng.integers(0, LANE_COUNT, LANE_COUNT, np.uint32)
    results = np.empty((9, LANE_COUNT), np.float32)
    apply_vector_operations(a, b, indices, results)
    expected = [a + b, a - 2.5, 3 * b, a / b, np.maximum(a, b), np.sqrt(a), 0 * a + 7, a[indices]]
    np.testing.assert_array_equal(results[:8], expected)
    np.testing.assert_allclose(results[8], np.exp(-a), rtol=5e-5)


@given(SEEDS, st.integers(1, 40))
def test_imputation_gives_the_conditional_mean_and_the_marginal_distance(seed, size):
    rng = np.random.default_rng(seed)
    factor = rng.normal(size=(size, size))
    covariance = factor @ factor.T / size + np.eye(size)
    vector, missing = rng.normal(size=size), rng.random(size) < 0.3
    weights = np.linalg.solve(covariance[~missing][:, ~missing], vector[~missing])
    expected_distance = vector[~missing] @ weights
    precision, product = np.linalg.inv(covariance), pad_to_lanes(np.zeros(size))
    distance = impute_and_measure(
        precision, pad_to_lanes(precision), vector, missing, product, np.empty((size + 1, size))
    )
    np.testing.assert_allclose(vector, covariance[:, ~missing] @ weights, atol=1e-9)
    assert distance == pytest.approx(expected_distance, rel=1e-4, abs=1e-6)


def test_the_survival_table_is_accurate_to_a_millionth_and_is_never_read_out_of_bounds():
    z_scores = np.append(np.random.default_rng(0).uniform(-8, 8, 2000), [-np.inf, -6, 6, np.inf])
    assert list(map(compute_normal_survival, z_scores)) == pytest.approx(ndtr(-z_scores), abs=1e-6)
    assert compute_normal_survival(np.nan) < 1e-6
