"""Checks for implausible sensors, and for readings that do not fit the engine type.

The arguments are one reading's row of each array, and the state of its phase.
"""

from stream_monitor.arrays import FloatArray, IntArray
from stream_monitor.numerics.jit import jit_inline
from stream_monitor.pipeline.validation.codes import Exclusion, ReadingQuality
from stream_monitor.pipeline.validation.context import ValidationContext
from stream_monitor.pipeline.validation.parameters import (
    ACCEPTED_LIMIT_FACTOR,
    MAX_IMPLAUSIBLE_FRACTION,
    MAX_RMS_DEVIATION,
    MAX_SENSOR_DEVIATION,
    MIN_USABLE_OUTPUTS,
)


@jit_inline
def exclude_implausible(
    context: ValidationContext, initialized: IntArray, residual: FloatArray, exclusion: IntArray
) -> None:
    for j, column in enumerate(context.output_columns):
        factor = ACCEPTED_LIMIT_FACTOR if initialized[j] else 1
        limit = MAX_SENSOR_DEVIATION * context.fleet_std[j] * factor
        if not (abs(residual[j]) <= limit or exclusion[column]):
            exclusion[column] = Exclusion.IMPLAUSIBLE


@jit_inline
def classify_reading_quality(
    context: ValidationContext, initialized: IntArray, residual: FloatArray, exclusion: IntArray
) -> int:
    good_count, bad_count, implausible_count, sum_of_squares, accepted = 0, 0, 0, 0.0, False
    for j, column in enumerate(context.output_columns):
        accepted |= initialized[j] > 0
        if exclusion[column] == Exclusion.NONE:
            good_count += 1
            sum_of_squares += (residual[j] / context.fleet_std[j]) ** 2
        elif exclusion[column] != Exclusion.MISSING:
            bad_count += 1
            implausible_count += exclusion[column] == Exclusion.IMPLAUSIBLE
    limit = MAX_RMS_DEVIATION * (ACCEPTED_LIMIT_FACTOR if accepted else 1)
    max_implausible = max(1.0, MAX_IMPLAUSIBLE_FRACTION * (good_count + bad_count))
    other_type = not accepted and implausible_count > max_implausible
    if other_type or bad_count > good_count or sum_of_squares > good_count * limit**2:
        return ReadingQuality.MODEL_MISMATCH.value
    if good_count < min(MIN_USABLE_OUTPUTS, len(residual)):
        return ReadingQuality.TOO_FEW_SENSORS.value
    return ReadingQuality.GOOD.value


@jit_inline
def is_repeated_report(
    context: ValidationContext, last_values: FloatArray, values: FloatArray, exclusion: IntArray
) -> bool:
    equal_count = 0
    for column in context.output_columns:
        if not exclusion[column]:
            if values[column] != last_values[column]:
                return False
            equal_count += context.can_freeze[column]
    return equal_count >= MIN_USABLE_OUTPUTS
