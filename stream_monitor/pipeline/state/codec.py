"""The stored format of an engine's state.

A state is `HEADER`, the schema's fingerprint, the `StateSchema` as MessagePack, the engine's
record, a record for each of its phases, and its pending events as MessagePack. Version 1 has
no fingerprint, and its state of a retired engine ends after the `order` section of its record.
"""

import struct
from functools import cache
from typing import Any

import msgspec
import numpy as np

from stream_monitor.arrays import IntArray
from stream_monitor.messages import MAX_PHASES, Event
from stream_monitor.pipeline.state.migration import migrate_version_1
from stream_monitor.pipeline.state.records import (
    DamagedStateError,
    EngineSnapshot,
    compute_fingerprint,
    get_record_types,
)
from stream_monitor.pipeline.state.schema import StateSchema
from stream_monitor.pipeline.state.store import StateStore, view_bytes
from stream_monitor.pipeline.state.version_1 import get_version_1_record_types

STATE_VERSION = 2
HEADER = struct.Struct("<BBHd")  # version, phase count, length of the schema, last seen
FINGERPRINT_SIZE = 8


def encode_states(store: StateStore, engine_indices: IntArray) -> list[bytes]:
    schema = msgspec.msgpack.encode(store.schema)
    prefix = compute_fingerprint(store.schema) + schema
    engines, phases = (
        view_bytes(records).reshape(-1).data for records in (store.engines, store.phases)
    )
    engine_size, phase_size = store.engines.itemsize, store.phases.itemsize
    counts = np.count_nonzero(store.views.order.phase_keys[engine_indices], axis=1)
    phase_indices = store.phase_indices[engine_indices, : counts.max(initial=0)]
    phase_offsets = phase_indices.astype(np.int64) * phase_size
    columns = (engine_indices, counts, store.last_seen[engine_indices], phase_offsets)
    states = []
    for index, count, last_seen, offsets in zip(*(c.tolist() for c in columns), strict=True):
        header = HEADER.pack(STATE_VERSION, count, len(schema), last_seen)
        pieces: list[Any] = [header, prefix, engines[index * engine_size :][:engine_size]]
        for offset in offsets[:count]:
            pieces.append(phases[offset : offset + phase_size])
        if index in store.pending_events:
            pieces.append(msgspec.msgpack.encode(store.pending_events[index]))
        states.append(b"".join(pieces))
    return states


def decode_state(stored: bytes) -> EngineSnapshot:
    """Decode a state of any released version into the current record types."""
    version = stored[0] if stored else "none"
    if version not in (1, STATE_VERSION):
        raise DamagedStateError(
            f"it has state version {version}; this release reads 1 to {STATE_VERSION}"
        )
    try:
        _, phase_count, schema_length, last_seen = HEADER.unpack_from(stored)
        schema_offset = HEADER.size + (0 if version == 1 else FINGERPRINT_SIZE)
        offset = schema_offset + schema_length
        schema = _decode_schema(stored[schema_offset:offset])
        if version == 1:
            types = get_version_1_record_types(schema)
        elif stored[HEADER.size : schema_offset] == compute_fingerprint(schema):
            types = get_record_types(schema)
        else:
            raise DamagedStateError(
                "its schema fingerprint is not this release's: it is damaged, or its fields differ"
            )
        if version == 1 and len(stored) == offset + types.engine["order"].itemsize:
            stored = stored.ljust(offset + types.engine.itemsize, b"\0")
        engine = np.frombuffer(stored, types.engine, 1, offset)
        phases = np.frombuffer(stored, types.phase, phase_count, offset + engine.nbytes)
        tail = stored[offset + engine.nbytes + phases.nbytes :]
        events = msgspec.msgpack.decode(tail, type=list[Event]) if tail else []
    except (struct.error, ValueError, msgspec.DecodeError) as error:
        raise DamagedStateError(f"it is damaged: {error}") from error
    if phase_count > MAX_PHASES:
        raise DamagedStateError(f"it is damaged: {phase_count} phases")
    snapshot = EngineSnapshot(schema, last_seen, engine, phases, events)
    return migrate_version_1(snapshot) if version == 1 else snapshot


@cache
def _decode_schema(encoded: bytes) -> StateSchema:
    return msgspec.msgpack.decode(encoded, type=StateSchema)
