"""Regularised weighted least squares for a batch of small systems."""

from functools import partial
from typing import NamedTuple

import numpy as np

from stream_monitor.arrays import BoolArray, FloatArray, IntArray
from stream_monitor.numerics.jit import jit_inline, jit_kernel
from stream_monitor.numerics.linalg import factorize_cholesky_lanes
from stream_monitor.numerics.simd import (
    LANE_COUNT,
    allocate_aligned,
    broadcast,
    compute_sqrt,
    gather_vector,
    load_vector,
    store_vector,
)


def solve_regularized(
    design: FloatArray,
    observations: FloatArray,
    weights: FloatArray | BoolArray,
    prior_factor: FloatArray,
    nuisance_std: FloatArray | None = None,
) -> FloatArray:
    """The posterior mean (n, parameters) under the prior covariance prior_factor × prior_factor'.

    `design` is (n or 1, equations, parameters + nuisances). The nuisance parameters are
    marginalised, each with a prior σ of 1 or of `nuisance_std` (n, nuisances). `weights`
    (n, equations) are inverse variances, and zero excludes an equation. The prior keeps the system
    positive definite for any subset of equations.
    """
    row_count, equation_count = observations.shape
    parameter_count, rank = prior_factor.shape
    nuisance_count = design.shape[2] - parameter_count
    if nuisance_std is None:
        nuisance_std = np.ones((row_count, nuisance_count), np.float32)
    unknown_count = rank + nuisance_count
    workspace = _SolverWorkspace(
        matrix_offsets=np.empty(LANE_COUNT, np.uint32),
        design_row=allocate_aligned(parameter_count, LANE_COUNT),
        scaled_design=allocate_aligned(unknown_count, equation_count, LANE_COUNT),
        weighted_system=allocate_aligned(unknown_count + 1, equation_count, LANE_COUNT),
        normal_equations=allocate_aligned(unknown_count + 1, unknown_count, LANE_COUNT),
        nuisance_std=allocate_aligned(nuisance_count, LANE_COUNT),
        weight=allocate_aligned(LANE_COUNT),
        value=allocate_aligned(LANE_COUNT),
    )
    solution = np.empty((row_count, parameter_count), np.float32)
    convert = partial(np.ascontiguousarray, dtype=np.float32)
    _solve_rows(
        convert(design),
        convert(observations),
        convert(weights),
        convert(prior_factor),
        convert(nuisance_std),
        workspace,
        solution,
    )
    return solution


class _SolverWorkspace(NamedTuple):
    """For `LANE_COUNT` systems, which are the last axis of each array."""

    matrix_offsets: IntArray  # flat index of each lane's design matrix, from the first
    design_row: FloatArray  # (parameters,)
    scaled_design: FloatArray  # (unknowns, equations) for unknowns with a unit prior
    weighted_system: FloatArray  # (unknowns + 1, equations); the last row is the observations
    normal_equations: FloatArray  # (unknowns + 1, unknowns); the last row is the right-hand side
    nuisance_std: FloatArray  # (nuisances,)
    weight: FloatArray
    value: FloatArray


@jit_kernel
def _solve_rows(
    design: FloatArray,
    observations: FloatArray,
    weights: FloatArray,
    prior_factor: FloatArray,
    nuisance_std: FloatArray,
    workspace: _SolverWorkspace,
    solution: FloatArray,
) -> None:
    (parameter_count, rank), (row_count, equation_count) = prior_factor.shape, observations.shape
    system, normal = workspace.weighted_system, workspace.normal_equations
    unknown_count, weight, value = len(normal) - 1, workspace.weight, workspace.value
    for start in range(0, row_count, LANE_COUNT):
        lane_count = min(LANE_COUNT, row_count - start)
        if start == 0 or len(design) > 1:
            _scale_design(design[start:], prior_factor, workspace)
        for lane in range(lane_count):
            for k in range(unknown_count - rank):
                workspace.nuisance_std[k, lane] = nuisance_std[start + lane, k]
        for j in range(equation_count):
            for lane in range(lane_count):
                weight[lane] = weights[start + lane, j]
                value[lane] = observations[start + lane, j] if weight[lane] > 0 else 0
            scale = compute_sqrt(load_vector(weight))
            for q in range(unknown_count):
                size = scale if q < rank else scale * load_vector(workspace.nuisance_std[q - rank])
                store_vector(system[q, j], size * load_vector(workspace.scaled_design[q, j]))
            store_vector(system[unknown_count, j], scale * load_vector(value))
        _solve_normal_equations(system, normal)
        for k in range(parameter_count):
            total = broadcast(0)
            for q in range(rank):
                total += prior_factor[k, q] * load_vector(normal[unknown_count, q])
            store_vector(value, total)
            for lane in range(lane_count):
                solution[start + lane, k] = value[lane]


@jit_inline
def _scale_design(
    design: FloatArray, prior_factor: FloatArray, workspace: _SolverWorkspace
) -> None:
    """Fill `scaled_design` from the first matrices of `design`. Extra lanes repeat the last."""
    (row_count, equation_count, column_count), (parameter_count, rank) = (
        design.shape,
        prior_factor.shape,
    )
    scaled, row = workspace.scaled_design, workspace.design_row
    for lane in range(LANE_COUNT):
        workspace.matrix_offsets[lane] = min(lane, row_count - 1) * equation_count * column_count
    for j in range(equation_count):
        for k in range(column_count):
            target = row[k] if k < parameter_count else scaled[rank + k - parameter_count, j]
            store_vector(target, gather_vector(design[0, j, k:], workspace.matrix_offsets))
        for q in range(rank):
            total = broadcast(0)
            for k in range(parameter_count):
                total += prior_factor[k, q] * load_vector(row[k])
            store_vector(scaled[q, j], total)


@jit_inline
def _solve_normal_equations(system: FloatArray, normal: FloatArray) -> None:
    """Least squares with a unit prior. The solution is left in the last row of `normal`."""
    unknown_count = len(normal) - 1
    for i in range(unknown_count + 1):
        last = min(i, unknown_count - 1)
        for a in range(0, last + 1, 3):  # three independent sums hide the latency of each
            b, c = min(a + 1, last), min(a + 2, last)
            sum_a = sum_b = sum_c = broadcast(0)
            for j in range(system.shape[1]):
                factor = load_vector(system[i, j])
                sum_a += factor * load_vector(system[a, j])
                sum_b += factor * load_vector(system[b, j])
                sum_c += factor * load_vector(system[c, j])
            store_vector(normal[i, a], sum_a)
            store_vector(normal[i, b], sum_b)
            store_vector(normal[i, c], sum_c)
    factorize_cholesky_lanes(normal, unknown_count)
    solution = normal[unknown_count]
    for j in range(unknown_count - 1, -1, -1):
        total = load_vector(solution[j])
        for k in range(j + 1, unknown_count):
            total -= load_vector(normal[k, j]) * load_vector(solution[k])
        store_vector(solution[j], total * load_vector(normal[j, j]))
