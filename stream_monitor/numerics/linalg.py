"""Dense linear algebra on small matrices, for use inside kernels."""

import math

from stream_monitor.arrays import BoolArray, FloatArray
from stream_monitor.numerics.jit import jit_inline, jit_subroutine
from stream_monitor.numerics.simd import (
    LANE_COUNT,
    broadcast,
    compute_sqrt,
    load_vector,
    store_vector,
)


@jit_inline
def factorize_cholesky(matrix: FloatArray, size: int) -> None:
    """Replace the lower triangle of the leading `size` × `size` block by its Cholesky factor."""
    for j in range(size):
        inverse = 1.0
        for i in range(j, size):
            total = matrix[i, j]
            for k in range(j):
                total -= matrix[i, k] * matrix[j, k]
            if i == j:
                inverse = 1 / math.sqrt(total)
            matrix[i, j] = total * inverse


@jit_inline
def factorize_cholesky_lanes(system: FloatArray, size: int) -> None:
    """In each lane, factorise I + `system` and forward-substitute the right-hand side, row `size`.

    The lower triangle becomes the Cholesky factor, with its diagonal inverted.
    """
    for j in range(size):
        inverse = broadcast(1)
        for i in range(j, size + 1):
            total = load_vector(system[i, j])
            for k in range(j):
                total -= load_vector(system[i, k]) * load_vector(system[j, k])
            if i == j:
                # The exact pivot is at least 1, and rounding must not take it below that.
                inverse = 1 / compute_sqrt(1 + max(total, 0))
            store_vector(system[i, j], inverse if i == j else total * inverse)


@jit_inline
def solve_cholesky(factor: FloatArray, vector: FloatArray, size: int) -> None:
    """Replace `vector` by the solution of factor × factor' × x = vector."""
    for i in range(size):
        total = vector[i]
        for k in range(i):
            total -= factor[i, k] * vector[k]
        vector[i] = total / factor[i, i]
    for i in range(size - 1, -1, -1):
        total = vector[i]
        for k in range(i + 1, size):
            total -= factor[k, i] * vector[k]
        vector[i] = total / factor[i, i]


@jit_inline
def multiply_vector_matrix(vector: FloatArray, matrix: FloatArray, product: FloatArray) -> None:
    """Set `product` to `vector` × `matrix`. Both of those come from `pad_to_lanes`."""
    for start in range(0, len(product), LANE_COUNT):
        total = broadcast(0)
        for i in range(len(vector)):
            total += vector[i] * load_vector(matrix[i, start:])
        store_vector(product[start:], total)


@jit_inline
def compute_quadratic_form(vector: FloatArray, matrix: FloatArray, product: FloatArray) -> float:
    """Return vector' × matrix × vector. Sets `product` as `multiply_vector_matrix` does."""
    multiply_vector_matrix(vector, matrix, product)
    total = 0.0
    for j in range(len(vector)):
        total += vector[j] * product[j]
    return total


@jit_subroutine
def impute_conditional_mean(
    precision: FloatArray, vector: FloatArray, missing_mask: BoolArray, workspace: FloatArray
) -> None:
    """Replace the masked entries of a zero-mean normal `vector` by their mean given the others.

    `workspace` is (size + 1, size).
    """
    size, missing_count = len(vector), 0
    information_vector = workspace[size]
    for i in range(size):
        if missing_mask[i]:
            information_vector[missing_count], column = 0.0, 0
            for j in range(size):
                if missing_mask[j]:
                    workspace[missing_count, column] = precision[i, j]
                    column += 1
                else:
                    information_vector[missing_count] -= precision[i, j] * vector[j]
            missing_count += 1
    if missing_count == 0:
        return
    factorize_cholesky(workspace, missing_count)
    solve_cholesky(workspace, information_vector, missing_count)
    column = 0
    for i in range(size):
        if missing_mask[i]:
            vector[i] = information_vector[column]
            column += 1
