"""The faults that earlier steps have shown. They last until a repair, or evidence of recovery.

The filter's STEP state holds only the latest step. When that step ends, its posterior becomes the
confirmed faults, and the prior of the next step. So a step that is noise, wear or maintenance never
enters the estimate of an earlier fault.
"""

from stream_monitor.arrays import FloatArray
from stream_monitor.numerics.jit import jit_inline, jit_subroutine
from stream_monitor.pipeline.diagnosis import parameters as tuned
from stream_monitor.pipeline.diagnosis.baseline_filter import merge_step_into_level
from stream_monitor.pipeline.diagnosis.context import INITIAL_BASELINE, STEP, BaselineFilterState
from stream_monitor.pipeline.diagnosis.network import (
    GRADUAL,
    MIN_FAULT_SEVERITY,
    SUDDEN,
    InferenceTables,
)
from stream_monitor.pipeline.diagnosis.posterior_cache import MAINTAINED, PosteriorCache


@jit_inline
def add_confirmed_faults(
    tables: InferenceTables, cache: PosteriorCache, phase_index: int, posterior: FloatArray
) -> None:
    """Add to `posterior` the joint states that keep a confirmed fault as it was, or reverse it."""
    reversal = tables.change_probability[tables.reversal_index]
    remaining_fraction = 1 - tables.change_size[tables.reversal_index] / max(reversal, 1e-9)
    for fault, probability in enumerate(cache.confirmed_probability[phase_index]):
        if probability > 0:
            size = abs(cache.confirmed_size[phase_index, fault]) / probability
            severity, reversed_severity = 0, 0
            for bound in tables.fault_class_bounds[fault]:
                severity += size >= bound
                reversed_severity += remaining_fraction * size >= bound
            if remaining_fraction > tuned.MIN_REMAINING_FRACTION:
                reversed_severity = max(reversed_severity, MIN_FAULT_SEVERITY)
            unchanged = max(1 - tables.change_probability[fault] - reversal, 0.0)
            posterior[fault, max(severity, MIN_FAULT_SEVERITY)] += probability * unchanged
            posterior[fault, reversed_severity] += probability * reversal


@jit_inline
def is_step_in_initial_baseline(cache: PosteriorCache, phase_index: int) -> bool:
    """Whether the step began at a change of instruments, which does not change health."""
    flags = cache.step_maintenance[phase_index]
    return flags > 0 and not flags & MAINTAINED


@jit_subroutine
def end_step(state: BaselineFilterState, cache: PosteriorCache, phase_index: int) -> None:
    """Confirm the step's posterior if it changes the faults, then merge the step into the level."""
    estimate, shift = state.estimate[phase_index], cache.confirmed_shift[phase_index]
    confirmed = cache.confirmed_probability[phase_index]
    is_confirmed = cache.step_relevance[phase_index] >= tuned.MIN_CONFIRMED_RELEVANCE
    total = 0.0
    for fault in range(len(confirmed)):
        if is_confirmed:
            probability = cache.probability[phase_index, SUDDEN, fault]
            is_kept = probability >= tuned.MIN_CONFIRMED_PROBABILITY
            confirmed[fault] = is_kept * probability
            cache.confirmed_size[phase_index, fault] = is_kept * cache.size[phase_index, fault]
        cache.probability[phase_index, SUDDEN, fault] = confirmed[fault]
        if confirmed[fault] == 0:
            cache.severity[phase_index, SUDDEN, fault] = 0
        cache.serviced[phase_index, fault] = 0
        total += confirmed[fault]
    if is_confirmed:
        for j in range(len(shift)):
            shift[j] = (total > 0) * (shift[j] + estimate[STEP, j])
            if is_step_in_initial_baseline(cache, phase_index):
                estimate[INITIAL_BASELINE, j] -= estimate[STEP, j]
        cache.confirmed_cycle[phase_index] = state.step_cycle[phase_index]
        cache.readings_until_refresh[phase_index] = 0
    cache.step_relevance[phase_index] = cache.step_maintenance[phase_index] = 0
    merge_step_into_level(state, phase_index)


@jit_subroutine
def clear_fault(
    signatures: FloatArray, cache: PosteriorCache, phase_index: int, repaired_fault: int
) -> None:
    """Clear `repaired_fault`, and the causes that were only its alternatives."""
    confirmed, size = cache.confirmed_probability[phase_index], cache.confirmed_size[phase_index]
    shift, was_confirmed = cache.confirmed_shift[phase_index], confirmed[repaired_fault] > 0
    has_other_fault = False
    for fault in range(len(confirmed)):
        has_other_fault |= fault != repaired_fault and confirmed[fault] >= tuned.FAULT_PROBABILITY
    clears_all = was_confirmed and not has_other_fault
    for j in range(len(shift)):
        shift[j] = (
            0 if clears_all else shift[j] - size[repaired_fault] * signatures[repaired_fault, j]
        )
    for fault in range(len(confirmed)):
        if fault == repaired_fault or (clears_all and confirmed[fault] > 0):
            confirmed[fault] = size[fault] = cache.is_established[phase_index, fault] = 0
            for onset in (SUDDEN, GRADUAL):
                cache.probability[phase_index, onset, fault] = 0
                cache.severity[phase_index, onset, fault] = 0
    cache.readings_until_refresh[phase_index] = 0
