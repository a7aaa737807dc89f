"""The effect of an event on the baselines and the faults.

Maintenance is a step with a known onset. The network decides whether the work explains the step, so
a fault that begins on the next flight is still diagnosed.
"""

from typing import NamedTuple

import numpy as np

from stream_monitor.arrays import BoolArray, FloatArray, IntArray
from stream_monitor.numerics.jit import jit_inline
from stream_monitor.pipeline.admission.rows import RowKind
from stream_monitor.pipeline.diagnosis.baseline_filter import (
    begin_step,
    inflate_covariance,
)
from stream_monitor.pipeline.diagnosis.confirmed_faults import clear_fault, end_step
from stream_monitor.pipeline.diagnosis.context import LEVEL, BaselineFilterState
from stream_monitor.pipeline.diagnosis.network import GRADUAL, SUDDEN
from stream_monitor.pipeline.diagnosis.parameters import DIFFUSE_VARIANCE, FAULT_PROBABILITY
from stream_monitor.pipeline.diagnosis.posterior_cache import (
    DEFERRED,
    MAINTAINED,
    OVERHAULED,
    REINSTALLED,
    SERVICED,
    WASHED,
    PosteriorCache,
)
from stream_monitor.pipeline.model import EngineModel
from stream_monitor.pipeline.state.schema import StateSchema
from stream_monitor.pipeline.validation.codes import Exclusion

INPUT, CHANNEL = -1, -2  # in `output_index`


class MaintenanceContext(NamedTuple):
    output_index: IntArray  # (sensors,) an index among the outputs, INPUT or CHANNEL
    part_count: int


def create_maintenance_context(model: EngineModel, schema: StateSchema) -> MaintenanceContext:
    output_index = np.full(len(schema.sensors), CHANNEL)
    output_index[model.inputs.columns] = INPUT
    output_index[model.outputs.columns] = range(len(model.outputs.names))
    return MaintenanceContext(output_index, len(schema.parts))


@jit_inline
def queue_maintenance(
    context: MaintenanceContext,
    signatures: FloatArray,
    state: BaselineFilterState,
    cache: PosteriorCache,
    phase_index: int,
    kind: int,
    subject: int,
    cycle: int,
) -> None:
    """`kind` and `subject` are those of an event's row. `signatures` is (faults, outputs)."""
    part_count, sensor_fault = context.part_count, context.part_count + 1 + subject
    if kind == RowKind.SENSOR_CHANGE and context.output_index[subject] != INPUT:
        if context.output_index[subject] != CHANNEL:
            state.settling_count[phase_index, context.output_index[subject]] = 0
            clear_fault(signatures, cache, phase_index, sensor_fault)
        return
    if state.step_age[phase_index]:
        end_step(state, cache, phase_index)
    flags = REINSTALLED
    if kind == RowKind.WASH:
        flags = MAINTAINED | WASHED
    elif kind == RowKind.SHOP_VISIT:
        is_overhaul = subject == (1 << part_count) - 1
        flags |= MAINTAINED | (OVERHAULED if is_overhaul else SERVICED)
        for fault in range(part_count + 1):  # the last is `unexplained`
            if fault == part_count or subject >> fault & 1:
                clear_fault(signatures, cache, phase_index, fault)
                cache.serviced[phase_index, fault] = 1
    elif kind == RowKind.SENSOR_CHANGE:  # of an input, which shifts every output
        probability = cache.probability[phase_index, :, sensor_fault]
        was_biased = max(probability[SUDDEN], probability[GRADUAL]) >= FAULT_PROBABILITY
        flags = SERVICED | MAINTAINED * was_biased  # its bias was part of the apparent wear
        clear_fault(signatures, cache, phase_index, sensor_fault)
        cache.serviced[phase_index, sensor_fault] = 1
    cache.pending_maintenance[phase_index] |= flags
    cache.maintenance_cycle[phase_index] = cycle


@jit_inline
def defer_for_jump(cache: PosteriorCache, phase_index: int, exclusion: IntArray) -> bool:
    """Skip one reading if the maintenance made a sensor jump, so that all shift together."""
    if not cache.pending_maintenance[phase_index] & DEFERRED:
        for reason in exclusion:
            if reason == Exclusion.JUMP:
                cache.pending_maintenance[phase_index] |= DEFERRED
                return True
    return False


@jit_inline
def apply_maintenance(
    state: BaselineFilterState, cache: PosteriorCache, phase_index: int, used: BoolArray, cycle: int
) -> None:
    """Let the level shift. Maintenance changes health, but other instruments do not."""
    flags = cache.pending_maintenance[phase_index] & ~DEFERRED
    has_known_scope = flags & (WASHED | REINSTALLED | SERVICED) and not flags & OVERHAULED
    if state.reading_count[phase_index] and has_known_scope:
        begin_step(state, phase_index, not flags & MAINTAINED, cycle)
        cache.step_maintenance[phase_index] = flags
    else:
        for fault in range(cache.serviced.shape[1]):
            cache.serviced[phase_index, fault] = 0
        if flags & OVERHAULED and state.step_age[phase_index]:  # queued by state version 1
            cache.step_relevance[phase_index] = 0
            end_step(state, cache, phase_index)
        if state.reading_count[phase_index]:
            inflate_covariance(state, phase_index, LEVEL, DIFFUSE_VARIANCE)
    for j in range(len(used)):
        if not used[j]:  # it misses the shift, and would later seem biased
            state.settling_count[phase_index, j] = 0
    cache.pending_maintenance[phase_index] = cache.readings_until_refresh[phase_index] = 0
