"""The stored format of the history: compressed, columnar segments of one partition's log.

The log is append-only. Beside the received versions it records what was published, which a replay
compares its results with.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import repeat

import cramjam
import msgspec
import numpy as np
from crc32c import crc32c

from stream_monitor.arrays import FloatArray
from stream_monitor.batch import Batch
from stream_monitor.errors import UserError
from stream_monitor.history.cursor import TimelineCursor
from stream_monitor.history.entries import (
    Entry,
    EventEntry,
    ReadingEntry,
    normalize_time,
    split_value_rows,
)
from stream_monitor.history.versions import clears_readings
from stream_monitor.identifiers import format_engine_prefix, format_reading_suffix
from stream_monitor.messages import Alert

SEGMENT_VERSION = 1
WITHDRAWN_DIGEST = 0
# Before compression, so that a segment is within the smallest message size that brokers allow.
MAX_SEGMENT_BYTES = 190_000
MIN_COMPRESSED_BYTES = 300  # below this, as for one reading, the frame costs more than it saves
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


class SegmentError(UserError):
    """A record of the history topic that this release cannot read."""


class Publication(msgspec.Struct, array_like=True, tag=2, gc=False):
    """The latest revision of an assessment or an event, as it was published."""

    id: str
    cycle: int
    digest: int  # of the message without its revision
    revision: int = 0


class AlertRecord(msgspec.Struct, array_like=True, tag=3):
    alert: Alert


class OriginBoundary(msgspec.Struct, array_like=True, gc=False):
    """The newest reading of a state that has no stored history. Nothing before it can change."""

    cycle: int
    time: datetime | None
    phase_hashes: list[int]  # of the readings of `cycle`


class Origin(msgspec.Struct, array_like=True, tag=4):
    """A state that no stored history leads to. It replaces all earlier records."""

    state: bytes
    cursor: TimelineCursor
    boundary: OriginBoundary | None  # None if the state had no reading
    open_alerts: list[Alert]


type LogRecord = ReadingEntry | EventEntry | Publication | AlertRecord | Origin


class ReadingColumns(msgspec.Struct, array_like=True):
    sensors: Sequence[str] | int  # or the digest of a list that an earlier segment has
    engine_id: Sequence[str]
    offset: Sequence[int]
    cycle: Sequence[int]  # −1 for none
    time: Sequence[datetime | None] | None
    phase: Sequence[str | None] | None
    aircraft: Sequence[str | None] | None
    position: Sequence[str | int | None] | None
    backfill: Sequence[bool] | None
    # If every row was assessed on arrival, these two replace its `Publication`.
    digest: Sequence[int] | None
    timed_id_cycle: Sequence[int | None] | None  # the published cycle, if the id includes the time
    values: bytes  # float64 (rows, sensors)
    events: dict[int, EventEntry]  # the rows that are events


class PublicationColumns(msgspec.Struct, array_like=True):
    engine_id: Sequence[str]
    id: Sequence[str]
    cycle: Sequence[int]
    digest: Sequence[int]
    revision: Sequence[int] | None = None  # all zero


class Segment(msgspec.Struct, array_like=True, omit_defaults=True):
    entries: list[ReadingColumns] = []
    publications: list[PublicationColumns] = []
    others: list[tuple[str, AlertRecord | Origin]] = []  # each with its engine id


@dataclass
class EngineLog:
    """One engine's records, each list in the order in which they were written."""

    entries: list[Entry] = field(default_factory=list)
    publications: dict[str, Publication] = field(default_factory=dict)  # by id
    alerts: list[Alert] = field(default_factory=list)
    origin: Origin | None = None

    def add_records(self, records: Iterable[LogRecord]) -> None:
        for record in records:
            if isinstance(record, Publication):
                self.publications[record.id] = record
            elif isinstance(record, AlertRecord):
                self.alerts.append(record.alert)
            elif isinstance(record, Origin):
                self.origin, self.entries, self.publications = record, [], {}
                self.alerts = list(record.open_alerts)
            else:
                self.entries.append(record)

    def list_events(self) -> list[EventEntry]:
        return [entry for entry in self.entries if isinstance(entry, EventEntry)]

    def find_active_origin(self) -> Origin | None:
        """The origin, unless a `rebuild` has discarded it."""
        return None if any(clears_readings(e.event) for e in self.list_events()) else self.origin


_encode_msgpack = msgspec.msgpack.Encoder().encode
_decode_segment = msgspec.msgpack.Decoder(Segment).decode


def compute_digests(messages: Iterable[bytes]) -> list[int]:
    return [digest or 1 for digest in map(crc32c, messages)]


def compute_sensors_digest(sensors: Sequence[str]) -> int:
    return crc32c(_encode_msgpack(sensors))


def create_reading_columns(
    sensors: Sequence[str] | int,
    batch: Batch,
    offsets: Sequence[int],
    events: dict[int, EventEntry],
) -> ReadingColumns:
    times = list(map(normalize_time, batch.time)) if batch.time and any(batch.time) else None
    has_backfill = batch.backfill is not None and batch.backfill.any()
    return ReadingColumns(
        sensors=sensors,
        engine_id=batch.engine_id,
        offset=offsets,
        cycle=batch.cycle.tolist(),
        time=times,
        phase=_omit_if_null(batch.phase),
        aircraft=_omit_if_null(batch.aircraft),
        position=_omit_if_null(batch.position),
        backfill=np.asarray(batch.backfill).tolist() if has_backfill else None,
        digest=None,
        timed_id_cycle=None,
        values=np.asarray(batch.sensors, np.float64).tobytes(),
        events=events,
    )


def _omit_if_null[Value](column: Sequence[Value] | None) -> Sequence[Value] | None:
    return column if column and column.count(None) < len(column) else None


def encode_segments(segment: Segment) -> list[bytes]:
    """Encode `segment`, split into consecutive parts that fit `MAX_SEGMENT_BYTES`."""
    encoded = _encode_msgpack(segment)
    if len(encoded) > MAX_SEGMENT_BYTES:
        part_count = 2 * len(encoded) // MAX_SEGMENT_BYTES
        parts = _split_segment(segment, part_count)
        if len(parts) > 1:
            return [record for part in parts for record in encode_segments(part)]
    if len(encoded) >= MIN_COMPRESSED_BYTES:
        encoded = bytes(cramjam.zstd.compress(encoded, level=1))
    return [bytes([SEGMENT_VERSION]) + encoded]


def decode_segment(stored: bytes) -> Segment:
    if stored[:1] != bytes([SEGMENT_VERSION]):
        raise SegmentError(f"it does not start with segment version {SEGMENT_VERSION}")
    try:
        if stored.startswith(_ZSTD_MAGIC, 1):
            return _decode_segment(cramjam.zstd.decompress(stored[1:]))
        return _decode_segment(stored[1:])
    except (cramjam.DecompressionError, msgspec.DecodeError) as error:
        raise SegmentError(f"it is damaged: {error}") from error


class SegmentReader:
    """Converts a partition's segments, in their order, to records with the values of `sensors`."""

    def __init__(self, engine_type: str, sensors: Sequence[str]) -> None:
        self._engine_type, self._sensors = engine_type, list(sensors)
        self._sensors_by_digest = {compute_sensors_digest(sensors): self._sensors}

    def read_records(self, stored: bytes) -> list[tuple[str, LogRecord]]:
        """Return each record with its engine id."""
        segment = decode_segment(stored)
        records: list[tuple[str, LogRecord]] = list(segment.others)
        for columns in segment.entries:
            records += zip(columns.engine_id, self._list_entries(columns), strict=True)
            if columns.digest:
                records += zip(columns.engine_id, self._list_publications(columns), strict=True)
        for table in segment.publications:
            revisions = table.revision or repeat(0)
            rows = map(Publication, table.id, table.cycle, table.digest, revisions)
            records += zip(table.engine_id, rows, strict=True)
        return records

    def _read_values(self, columns: ReadingColumns) -> FloatArray:
        if not isinstance(digest := columns.sensors, int):
            digest = compute_sensors_digest(names := list(digest))
            self._sensors_by_digest[digest] = names
        if (stored := self._sensors_by_digest.get(digest)) is None:
            raise SegmentError(f"no earlier segment lists its sensors, whose digest is {digest}")
        values = np.frombuffer(columns.values).reshape(-1, len(stored))
        if stored == self._sensors:
            return values
        indices = [stored.index(name) if name in stored else -1 for name in self._sensors]
        return np.column_stack([values, np.full(len(values), np.nan)])[:, indices]

    def _list_entries(self, columns: ReadingColumns) -> list[Entry]:
        labels = (columns.time, columns.phase, columns.aircraft, columns.position)
        entries: list[Entry] = list(
            map(
                ReadingEntry,
                columns.offset,
                [cycle if cycle >= 0 else None for cycle in columns.cycle],
                *(column or repeat(None) for column in labels),
                columns.backfill or repeat(False),
                split_value_rows(self._read_values(columns)),
            )
        )
        for row, entry in columns.events.items():
            entries[row] = entry
        return entries

    def _list_publications(self, columns: ReadingColumns) -> Iterator[Publication]:
        engine_ids = columns.engine_id
        prefixes = {id_: format_engine_prefix(self._engine_type, id_) for id_ in set(engine_ids)}
        optional = (columns.phase, columns.time, columns.timed_id_cycle)
        for engine_id, cycle, digest, phase, time, timed_id_cycle in zip(
            engine_ids,
            columns.cycle,
            columns.digest or (),
            *(column or repeat(None) for column in optional),
            strict=False,
        ):
            if timed_id_cycle is None:
                suffix = format_reading_suffix(cycle, phase)
            else:
                suffix = format_reading_suffix(cycle if cycle >= 0 else None, phase, time)
                cycle = timed_id_cycle
            yield Publication(prefixes[engine_id] + suffix, cycle, digest)


def _split_segment(segment: Segment, part_count: int) -> list[Segment]:
    """Split each table into `part_count` ranges of rows, in an order that keeps the log's."""

    def list_slices(row_count: int) -> list[slice]:
        step = max(-(-row_count // part_count), 1)
        return [slice(start, start + step) for start in range(0, row_count, step)]

    parts = [Segment(others=segment.others[rows]) for rows in list_slices(len(segment.others))]
    for columns in segment.entries:
        slices = list_slices(len(columns.engine_id))
        parts += [Segment(entries=[_slice_entries(columns, rows)]) for rows in slices]
    for table in segment.publications:
        for rows in list_slices(len(table.id)):
            fields = (column and column[rows] for column in msgspec.structs.astuple(table))
            parts.append(Segment(publications=[PublicationColumns(*fields)]))
    return parts


def _slice_entries(columns: ReadingColumns, rows: slice) -> ReadingColumns:
    sensors, *row_columns, values, events = msgspec.structs.astuple(columns)
    row_size = len(values) // len(columns.engine_id)
    return ReadingColumns(
        sensors,
        *(column and column[rows] for column in row_columns),
        values[rows.start * row_size : rows.stop * row_size],  # type: ignore[call-arg]
        {row - rows.start: entry for row, entry in events.items() if rows.start <= row < rows.stop},
    )
