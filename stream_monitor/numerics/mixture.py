"""Posterior weights in a mixture of linear Gaussian hypotheses about one observation.

A hypothesis says that z = V a + e, where e ~ N(0, Σ) and the coefficients a are independent and
normal. The columns of V come from one shared set. With V scaled by the coefficients' prior σ, the
marginal likelihood needs only V'Σ⁻¹z and the Gram matrix V'Σ⁻¹V, which are computed once for the
whole set. The last two coefficients of a hypothesis may have a non-zero prior mean, and their
posterior moments are returned.
"""

import math
from collections.abc import Sequence
from itertools import batched, groupby
from typing import Any, NamedTuple

import numpy as np

from stream_monitor.arrays import FloatArray, IntArray
from stream_monitor.numerics.jit import jit_inline
from stream_monitor.numerics.linalg import factorize_cholesky, factorize_cholesky_lanes
from stream_monitor.numerics.simd import (
    LANE_COUNT,
    allocate_aligned,
    broadcast,
    compute_sqrt,
    gather_vector,
    load_vector,
    pad_to_lanes,
    store_vector,
)
from stream_monitor.numerics.special import compute_vector_exp


class Hypothesis(NamedTuple):
    labels: tuple[int, int]  # the caller's names for the last two coefficients
    columns: list[int]  # indices into the shared set; its length selects a column of zeros
    prior_std: list[float]  # of each coefficient
    prior_mean: list[float]  # of the last two, in units of their `prior_std`
    prior_probability: Sequence[float]  # under each of the caller's priors


class Mixture(NamedTuple):
    """Hypotheses with equally many coefficients form groups of `LANE_COUNT`.

    `labels` and the results are indexed by group and lane. The other fields are internal.
    """

    labels: IntArray  # (groups, 2, LANE_COUNT)
    weight: FloatArray  # (groups, LANE_COUNT) result of `normalize_weights`
    posterior_mean: FloatArray  # (groups, 2, LANE_COUNT) result of `fit_hypotheses`
    inverse_std: FloatArray  # (groups, 2, LANE_COUNT) the same

    columns: FloatArray  # (dimension, blocks, LANE_COUNT) the shared set, zeros, the observation
    coefficient_counts: IntArray  # (groups,)
    gram_indices: IntArray  # (entries, LANE_COUNT) each group's lower triangle, then its V'Σ⁻¹z
    prior_std: FloatArray  # (groups, coefficients, LANE_COUNT)
    prior_mean: FloatArray  # (groups, 2, LANE_COUNT)
    log_prior: FloatArray  # (priors, groups, LANE_COUNT) minus half the squared `prior_mean`
    whitened: FloatArray  # `columns` × the inverse Cholesky factor of Σ
    gram: FloatArray  # (columns, blocks, LANE_COUNT) lower triangle
    system: FloatArray  # (coefficients + 1, coefficients, LANE_COUNT)
    exponent: FloatArray  # (groups, LANE_COUNT)


def build_mixture(shared_columns: Sequence[Any], hypotheses: Sequence[Hypothesis]) -> Mixture:
    column_count = LANE_COUNT * math.ceil((len(shared_columns) + 2) / LANE_COUNT)
    columns = allocate_aligned(len(shared_columns[0]), column_count)
    columns[:, : len(shared_columns)] = np.transpose(shared_columns)
    columns = columns.reshape(len(columns), -1, LANE_COUNT)
    ordered = sorted(hypotheses, key=lambda hypothesis: len(hypothesis.columns))
    impossible = [0.0] * len(ordered[0].prior_probability)
    groups = [
        [*group, *[group[0]._replace(prior_probability=impossible)] * (LANE_COUNT - len(group))]
        for _, same_size in groupby(ordered, lambda hypothesis: len(hypothesis.columns))
        for group in batched(same_size, LANE_COUNT, strict=False)
    ]
    counts = [len(group[0].columns) for group in groups]
    prior_std = allocate_aligned(len(groups), max(counts), LANE_COUNT)
    for index, group in enumerate(groups):
        prior_std[index, : counts[index]] = np.transpose([member.prior_std for member in group])
    labels, prior_mean, probability = (
        np.array([[getattr(member, name) for member in group] for group in groups]).swapaxes(1, 2)
        for name in ("labels", "prior_mean", "prior_probability")
    )
    with np.errstate(divide="ignore"):
        log_prior = np.log(probability.swapaxes(0, 1)) - 0.5 * (prior_mean**2).sum(axis=1)
    gram_indices = np.vstack([_compute_gram_indices(group, column_count) for group in groups])
    return Mixture(
        labels=labels.copy(),
        weight=allocate_aligned(len(groups), LANE_COUNT),
        posterior_mean=allocate_aligned(*labels.shape),
        inverse_std=allocate_aligned(*labels.shape),
        columns=columns,
        coefficient_counts=np.array(counts),
        gram_indices=gram_indices.astype(np.uint32, "C"),
        prior_std=prior_std,
        prior_mean=pad_to_lanes(prior_mean),
        log_prior=pad_to_lanes(log_prior),
        whitened=allocate_aligned(*columns.shape),
        gram=allocate_aligned(column_count, column_count // LANE_COUNT, LANE_COUNT),
        system=allocate_aligned(max(counts) + 1, max(counts), LANE_COUNT),
        exponent=allocate_aligned(len(groups), LANE_COUNT),
    )


def _compute_gram_indices(group: list[Hypothesis], column_count: int) -> IntArray:
    columns = np.transpose([[*hypothesis.columns, column_count - 1] for hypothesis in group])
    first, second = (columns[index[:-1]] for index in np.tril_indices(len(columns)))
    return np.maximum(first, second) * column_count + np.minimum(first, second)


@jit_inline
def set_column_entry(mixture: Mixture, column: int, index: int, value: float) -> None:
    """Change one entry of a column of the shared set."""
    mixture.columns[index, column // LANE_COUNT, column % LANE_COUNT] = value


@jit_inline
def fit_hypotheses(
    mixture: Mixture, prior_index: int, observation: FloatArray, covariance: FloatArray
) -> float:
    """Marginalise each hypothesis's coefficients, and return z'Σ⁻¹z. Overwrites `covariance`."""
    _whiten_columns(mixture, observation, covariance)
    _compute_gram_matrix(mixture.whitened, mixture.gram)
    entry = 0
    for group, size in enumerate(mixture.coefficient_counts):
        _fit_group(mixture, prior_index, group, size, entry)
        entry += size * (size + 3) // 2
    return mixture.gram[-1, -1, -1]


@jit_inline
def normalize_weights(mixture: Mixture, min_log_scale: float) -> tuple[float, float]:
    """Finish `weight`, after `fit_hypotheses`. Returns (log_scale, the sum of the weights).

    weight × exp(log_scale) is a hypothesis's prior times its likelihood ratio against z = e.
    """
    maximum, lanes = broadcast(min_log_scale), mixture.system[0, 0]
    for group in range(len(mixture.weight)):
        maximum = max(maximum, load_vector(mixture.exponent[group]))
    store_vector(lanes, maximum)
    log_scale, total, sums = min_log_scale, 0.0, broadcast(0)
    for exponent in lanes:
        log_scale = max(log_scale, exponent)
    for group in range(len(mixture.weight)):
        likelihood = compute_vector_exp(load_vector(mixture.exponent[group]) - log_scale)
        weight = likelihood * load_vector(mixture.weight[group])
        store_vector(mixture.weight[group], weight)
        sums += weight
    store_vector(lanes, sums)
    for lane_sum in lanes:
        total += lane_sum
    return log_scale, total


@jit_inline
def _whiten_columns(mixture: Mixture, observation: FloatArray, covariance: FloatArray) -> None:
    factorize_cholesky(covariance, len(observation))
    for i in range(len(observation)):
        mixture.columns[i, -1, -1] = observation[i]
        for block in range(mixture.columns.shape[1]):
            total = load_vector(mixture.columns[i, block])
            for k in range(i):
                total -= covariance[i, k] * load_vector(mixture.whitened[k, block])
            store_vector(mixture.whitened[i, block], total * (1 / covariance[i, i]))


@jit_inline
def _compute_gram_matrix(whitened: FloatArray, gram: FloatArray) -> None:
    """Four rows at a time, so that each load serves four products."""
    for left in range(whitened.shape[1]):
        for right in range(left + 1):
            for lane in range(0, LANE_COUNT, 4):
                p = q = r = s = broadcast(0)
                for i in range(len(whitened)):
                    factors, row = whitened[i, left], load_vector(whitened[i, right])
                    p, q = p + factors[lane] * row, q + factors[lane + 1] * row
                    r, s = r + factors[lane + 2] * row, s + factors[lane + 3] * row
                for k, products in enumerate((p, q, r, s)):
                    store_vector(gram[left * LANE_COUNT + lane + k, right], products)


@jit_inline
def _fit_group(mixture: Mixture, prior_index: int, group: int, size: int, entry: int) -> None:
    """`entry` is the group's first row in `gram_indices`."""
    system, std, first, second = mixture.system, mixture.prior_std[group], size - 2, size - 1
    for i in range(size + 1):
        row_std = load_vector(std[i]) if i < size else broadcast(1)
        for k in range(min(i + 1, size)):
            gram = gather_vector(mixture.gram, mixture.gram_indices[entry])
            store_vector(system[i, k], row_std * load_vector(std[k]) * gram)
            entry += 1
    for k in range(2):
        target = system[size, first + k]
        store_vector(target, load_vector(target) + load_vector(mixture.prior_mean[group, k]))
    factorize_cholesky_lanes(system, size)

    exponent, occam_factor = load_vector(mixture.log_prior[prior_index, group]), broadcast(1)
    for k in range(size):
        exponent += 0.5 * load_vector(system[size, k]) * load_vector(system[size, k])
        occam_factor *= load_vector(system[k, k])
    store_vector(mixture.exponent[group], exponent)
    store_vector(mixture.weight[group], occam_factor)

    second_std = load_vector(system[second, second])
    second_mean = load_vector(system[size, second]) * second_std
    store_vector(mixture.posterior_mean[group, 1], load_vector(std[second]) * second_mean)
    store_vector(mixture.inverse_std[group, 1], 1 / (load_vector(std[second]) * second_std))
    coupling = load_vector(system[second, first])
    first_std = load_vector(std[first]) * load_vector(system[first, first])
    first_mean = first_std * (load_vector(system[size, first]) - coupling * second_mean)
    store_vector(mixture.posterior_mean[group, 0], first_mean)
    coupling *= second_std
    marginal_std = first_std * compute_sqrt(1 + coupling * coupling)
    store_vector(mixture.inverse_std[group, 0], 1 / marginal_std)
