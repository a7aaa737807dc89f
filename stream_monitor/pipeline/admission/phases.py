"""Find the state of each reading's phase, and record each engine's newest reading."""

import zlib
from functools import lru_cache
from typing import Annotated, NamedTuple

from stream_monitor.arrays import FloatArray, IntArray
from stream_monitor.messages import MAX_PHASES
from stream_monitor.numerics.jit import jit_inline, jit_kernel
from stream_monitor.pipeline.admission.rows import RowKind, RowTable
from stream_monitor.pipeline.state.schema import Stored
from stream_monitor.values import get_phase_key

TOO_MANY_PHASES = -1


class AdmissionState(NamedTuple):
    """For each engine."""

    newest_time: Annotated[FloatArray, Stored("f8")]  # Unix time; 0 for none
    newest_cycle: Annotated[IntArray, Stored("i4")]  # as published, plus one; 0 for no reading
    phase_keys: Annotated[IntArray, Stored("u4", MAX_PHASES)]  # 0 for a free slot
    retired: Annotated[IntArray, Stored("u1")]


def hash_phase(phase: str | None) -> int:
    return list_phase_hashes(phase)[0]


@lru_cache(maxsize=1024)
def list_phase_hashes(phase: str | None) -> tuple[int, ...]:
    """The phase's key, then those that a version 1 state may have: it hashed a name as it came."""
    if not phase:
        return (1,) * 5
    key = get_phase_key(phase)
    spellings = key, phase, phase.lower(), key.upper(), key.capitalize()
    return tuple(max(zlib.crc32(spelling.encode()), 2) for spelling in spellings)


@jit_kernel
def assign_phases(
    state: AdmissionState,
    phase_indices: IntArray,
    phase_count: int,
    rows: RowTable,
    phase_codes: IntArray,
    phase_hashes: IntArray,
) -> int:
    """Set `rows.phase_index`, or `TOO_MANY_PHASES`, and return the new `phase_count`.

    `phase_codes` (n,) index the rows of `phase_hashes`, which come from `list_phase_hashes`.
    """
    for row in range(len(phase_codes)):
        engine, kind = rows.engine_index[row], rows.kind[row]
        if kind == RowKind.RETIRE:
            state.retired[engine] = 1
        if kind != RowKind.UPDATE and kind != RowKind.ASSESS_ONLY:
            continue
        phase = _find_or_add_phase(state.phase_keys[engine], phase_hashes[phase_codes[row]])
        if phase == TOO_MANY_PHASES:
            rows.phase_index[row] = TOO_MANY_PHASES
            continue
        if phase_indices[engine, phase] == 0:
            phase_indices[engine, phase] = phase_count
            phase_count += 1
        rows.phase_index[row] = phase_indices[engine, phase]
        if kind == RowKind.UPDATE:
            state.newest_cycle[engine], state.retired[engine] = rows.reported_cycle[row] + 1, 0
            if rows.seconds[row] > 0:
                state.newest_time[engine] = rows.seconds[row]
    return phase_count


@jit_inline
def _find_or_add_phase(phase_keys: IntArray, hashes: IntArray) -> int:
    for key in hashes:
        for index in range(MAX_PHASES):
            if phase_keys[index] == key:
                phase_keys[index] = hashes[0]
                return index
    for index in range(MAX_PHASES):
        if phase_keys[index] == 0:
            phase_keys[index] = hashes[0]
            return index
    return TOO_MANY_PHASES
