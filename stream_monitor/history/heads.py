"""What the daemon keeps in memory and in the state topic about each engine's history."""

from datetime import datetime

import msgspec

from stream_monitor.history.cursor import TimelineCursor
from stream_monitor.history.segments import OriginBoundary
from stream_monitor.pipeline.state.records import DamagedStateError


class HistoryHead(msgspec.Struct, array_like=True, gc=False):
    cursor: TimelineCursor = msgspec.field(default_factory=TimelineCursor)
    phases: tuple[str, ...] = ()  # folded; all that the stored readings have
    last_event_offset: int = -1
    needs_replay: bool = False
    # While it needs a replay: the newest reading that the cursor has not passed.
    deferred_cycle: int | None = None
    deferred_time: datetime | None = None
    origin: OriginBoundary | None = None
    # Of the release, bundle and limits that gave all the engine's results; 0 if several did.
    settings_digest: int = 0


class StoredEngine(msgspec.Struct, array_like=True, gc=False):
    """A value of the state topic, as MessagePack. A state of version 1 is stored with no head."""

    head: HistoryHead
    state: bytes | None  # the pipeline's; None until a replay has produced one


encode_stored_engine = msgspec.msgpack.Encoder().encode
_decode_stored_engine = msgspec.msgpack.Decoder(StoredEngine).decode


def is_version_1(stored: bytes) -> bool:
    return stored[:1] == b"\x01"


def decode_stored_engine(stored: bytes) -> StoredEngine:
    try:
        return _decode_stored_engine(stored)
    except msgspec.DecodeError as error:
        raise DamagedStateError(f"it is damaged: {error}") from error
