"""Outlier rejection: withhold a jump once, and accept it if the next reading confirms it."""

import math

from stream_monitor.arrays import FloatArray, IntArray
from stream_monitor.numerics.jit import jit_inline
from stream_monitor.numerics.linalg import compute_quadratic_form, impute_conditional_mean
from stream_monitor.pipeline.validation.codes import Exclusion
from stream_monitor.pipeline.validation.context import ValidationContext, ValidationState
from stream_monitor.pipeline.validation.parameters import (
    CONDITION_ERROR_FRACTION,
    JOINT_JUMP_SIGMAS,
    MIN_CONFIRMATION_COSINE,
    POWER_ERROR_SIGMAS,
    SENSOR_JUMP_SIGMAS,
)

JUMP_CONFIRMED = -1


@jit_inline
def exclude_jumps(
    context: ValidationContext,
    state: ValidationState,
    phase_index: int,
    residual: FloatArray,
    power_change: float,
    exclusion: IntArray,
) -> int:
    """Exclude the sensors that jumped and return their count, or return `JUMP_CONFIRMED`.

    Sets `context.change`.
    """
    pending, ewma = state.pending_jump[phase_index], state.residual_ewma[phase_index]
    change, precision = context.change, context.precision
    for j, column in enumerate(context.output_columns):
        context.missing_mask[j] = exclusion[column] or not state.initialized[phase_index, j]
        change[j] = residual[j] - ewma[j]
    squared_distance = _impute_change(context)
    outlier = _find_largest_outlier(context, squared_distance, 0.0)
    if outlier >= 0:  # the allowance is rarely needed, so it is computed only here
        squared_residual = compute_quadratic_form(ewma, precision, context.product)
        allowance = CONDITION_ERROR_FRACTION**2 * squared_residual
        allowance += (POWER_ERROR_SIGMAS * power_change) ** 2
        outlier = _find_largest_outlier(context, squared_distance, allowance)

    if outlier >= 0:
        squared_pending, inner_product = (
            compute_quadratic_form(pending, precision, context.product),
            0.0,
        )
        for j in range(len(change)):
            inner_product += context.product[j] * change[j]
        confirmed = inner_product > MIN_CONFIRMATION_COSINE * math.sqrt(
            squared_pending * squared_distance
        )
    else:
        confirmed = False
    for j in range(len(change)):
        pending[j] = change[j] if outlier >= 0 and not confirmed else 0
    if confirmed:
        return JUMP_CONFIRMED

    jump_count = 0
    while outlier >= 0:
        exclusion[context.output_columns[outlier]] = Exclusion.JUMP
        context.missing_mask[outlier] = True
        jump_count += 1
        outlier = _find_largest_outlier(context, _impute_change(context), allowance)
    return jump_count


@jit_inline
def _impute_change(context: ValidationContext) -> float:
    """Impute the masked entries of `context.change`, and return its squared Mahalanobis length."""
    change, precision = context.change, context.precision
    impute_conditional_mean(precision, change, context.missing_mask, context.workspace)
    return compute_quadratic_form(change, precision, context.information_vector)


@jit_inline
def _find_largest_outlier(
    context: ValidationContext, squared_distance: float, allowance: float
) -> int:
    """The output that disagrees most with the others, or −1 if the reading is no jump."""
    outlier, largest = -1, 0.0
    for j in range(len(context.change)):
        squared_z_score = context.information_vector[j] ** 2 / context.precision[j, j]
        if squared_z_score > largest and not context.missing_mask[j]:
            outlier, largest = j, squared_z_score
    joint_jump = squared_distance - len(context.change) > JOINT_JUMP_SIGMAS**2 + allowance
    return outlier if joint_jump or largest > SENSOR_JUMP_SIGMAS**2 + allowance else -1
