"""A worker's disposable local copy of one partition's history, indexed by engine, in SQLite."""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from stream_monitor.errors import TransientError
from stream_monitor.history.entries import Entry, EventEntry, ReadingEntry
from stream_monitor.history.segments import (
    EngineLog,
    LogRecord,
    Publication,
    SegmentError,
    SegmentReader,
)
from stream_monitor.history.snapshots import Snapshot
from stream_monitor.history.versions import RepeatFilter

INDEX_STEP_BYTES = 1_000_000  # of segments: about 8,000 readings, or 30 ms
_FIRST_LIVE_SEQUENCE = 2**48  # segments that this worker writes follow all that it loads

# A block is one engine's records from consecutive segments, and has the last one's sequence.
# `sparse_blocks` repeats its events, alerts and origin, which a replay needs from all blocks.
# `block_ranges` has the range of its readings' times, and of the cycles of those with no time.
_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA cache_size = -512;
CREATE TABLE spool (sequence INTEGER PRIMARY KEY, segment BLOB);
CREATE TABLE blocks (engine_id TEXT, sequence INTEGER, records BLOB, UNIQUE (engine_id, sequence));
CREATE TABLE sparse_blocks (
    engine_id TEXT, sequence INTEGER, records BLOB, UNIQUE (engine_id, sequence)
);
CREATE TABLE block_ranges (
    engine_id TEXT, is_timed INTEGER, maximum, minimum, sequence INTEGER,
    PRIMARY KEY (engine_id, is_timed, maximum, minimum, sequence)
) WITHOUT ROWID;
CREATE TABLE snapshots (
    engine_id TEXT, level INTEGER, reading_count INTEGER, sequence INTEGER, snapshot BLOB,
    UNIQUE (engine_id, level)
);
CREATE INDEX snapshots_by_sequence ON snapshots (sequence, engine_id);
"""

_DENSE_RECORD_TYPES = ReadingEntry, Publication

_encode_msgpack = msgspec.msgpack.Encoder().encode
_decode_records = msgspec.msgpack.Decoder(list[LogRecord]).decode
_decode_snapshot = msgspec.msgpack.Decoder(Snapshot).decode


class Block(NamedTuple):
    sequence: int
    records: list[LogRecord]


class HistoryStore:
    """Segments are spooled as they are, and indexed later, so that writing one costs little.

    `on_damaged` is called with the error for each stored segment that cannot be read. The methods
    that read an engine's records need a store that `is_current`.
    """

    def __init__(
        self, engine_type: str, sensors: Sequence[str], on_damaged: Callable[[SegmentError], None]
    ) -> None:
        self.is_loaded = False  # set by the owner, once it has added every earlier segment
        self.spooled_bytes = 0
        self.reader, self._on_damaged = SegmentReader(engine_type, sensors), on_damaged
        self._next_loaded, self._next_live = 0, _FIRST_LIVE_SEQUENCE
        # With no name, SQLite makes a private file under TMPDIR, which no crash leaves behind.
        self._database = sqlite3.connect("", check_same_thread=False)
        with self._open_transaction():
            self._database.executescript(_SCHEMA)

    @property
    def is_current(self) -> bool:
        return self.is_loaded and not self.spooled_bytes

    def close(self) -> None:
        self._database.close()

    def add_loaded_segments(self, segments: Sequence[bytes]) -> None:
        self._spool_segments(segments, self._next_loaded)
        self._next_loaded += len(segments)

    def add_live_segments(self, segments: Sequence[bytes]) -> None:
        self._spool_segments(segments, self._next_live)
        self._next_live += len(segments)

    def index_segments(self) -> bool:
        """Index about `INDEX_STEP_BYTES` of the spool, and return whether there was any.

        Live segments wait until the store `is_loaded`. An engine's block ends at its snapshot.
        """
        if not self.spooled_bytes:
            return False
        limit = self._next_live if self.is_loaded else _FIRST_LIVE_SEQUENCE
        groups: dict[str, list[LogRecord]] = defaultdict(list)
        blocks, size, sequence = list[tuple[str, Block]](), 0, -1
        with self._open_transaction() as database:
            query = "SELECT sequence, segment FROM spool WHERE sequence < ? ORDER BY sequence"
            for sequence, stored in database.execute(query, (limit,)):
                try:
                    for engine_id, record in self.reader.read_records(stored):
                        groups[engine_id].append(record)
                except SegmentError as error:
                    self._on_damaged(error)
                query = "SELECT engine_id FROM snapshots WHERE sequence = ?"
                for (engine_id,) in database.execute(query, (sequence,)):
                    if engine_id in groups:
                        blocks.append((engine_id, Block(sequence, groups.pop(engine_id))))
                if (size := size + len(stored)) >= INDEX_STEP_BYTES:
                    break
            blocks += [(id_, Block(sequence, records)) for id_, records in groups.items()]
            _insert_blocks(database, blocks)
            database.execute("DELETE FROM spool WHERE sequence <= ?", (sequence,))
        self.spooled_bytes -= size
        return size > 0

    def list_engine_ids(self, loaded_only: bool = False) -> list[str]:
        limit = _FIRST_LIVE_SEQUENCE if loaded_only else self._next_live
        query = "SELECT engine_id FROM blocks GROUP BY engine_id HAVING min(sequence) < ?"
        return [engine_id for (engine_id,) in self._fetch_rows(query, limit)]

    def read_log(self, engine_id: str) -> EngineLog:
        return create_log(self.read_blocks(engine_id))

    def read_blocks(self, engine_id: str, after_sequence: int = -1) -> list[Block]:
        query = (
            "SELECT sequence, records FROM blocks WHERE engine_id = ? AND sequence > ? ORDER BY 1"
        )
        return self._fetch_blocks(query, engine_id, after_sequence)

    def read_sparse_blocks(self, engine_id: str) -> list[Block]:
        query = "SELECT sequence, records FROM sparse_blocks WHERE engine_id = ? ORDER BY 1"
        return self._fetch_blocks(query, engine_id)

    def find_repeats(self, engine_id: str, entries: Sequence[Entry]) -> list[Entry]:
        """Return those of `entries` that repeat a stored or an earlier one."""
        keys = [_get_search_key(entry) for entry in entries if isinstance(entry, ReadingEntry)]
        blocks = self._read_overlapping_blocks(engine_id, keys)
        stored = (r for b in blocks for r in b.records if isinstance(r, ReadingEntry))
        key_counts = Counter([*keys, *set(keys).intersection(map(_get_search_key, stored))])
        if len(keys) == len(entries) and len(key_counts) == key_counts.total():
            return []

        def is_relevant(record: LogRecord) -> bool:
            if isinstance(record, ReadingEntry):
                return key_counts[_get_search_key(record)] > 1
            return isinstance(record, EventEntry)

        repeat_filter = RepeatFilter()
        for _, records in sorted(dict([*self.read_sparse_blocks(engine_id), *blocks]).items()):
            for record in filter(is_relevant, records):
                repeat_filter.admit_entry(record)  # type: ignore[arg-type]
        return [e for e in filter(is_relevant, entries) if not repeat_filter.admit_entry(e)]

    def add_snapshots(self, snapshots: Iterable[tuple[str, int, Snapshot]]) -> None:
        """Each has an engine id and a level. Add the segments that lead to them first."""
        rows = (
            (id_, level, each.cursor.reading_count, self._next_live - 1, _encode_msgpack(each))
            for id_, level, each in snapshots
        )
        with self._open_transaction() as database:
            database.executemany("REPLACE INTO snapshots VALUES (?, ?, ?, ?, ?)", rows)

    def pop_snapshots_until[Result](
        self, engine_id: str, try_snapshot: Callable[[int, Snapshot], Result | None]
    ) -> Result | None:
        """Delete the engine's snapshots, latest first, until `try_snapshot` returns a result.

        It is given the sequence of the last segment before the snapshot.
        """
        query = "SELECT rowid FROM snapshots WHERE engine_id = ? ORDER BY reading_count DESC"
        with self._open_transaction() as database:
            for row_id in database.execute(query, (engine_id,)).fetchall():
                query = "SELECT sequence, snapshot FROM snapshots WHERE rowid = ?"
                sequence, stored = database.execute(query, row_id).fetchone()
                if (result := try_snapshot(sequence, _decode_snapshot(stored))) is not None:
                    return result
                database.execute("DELETE FROM snapshots WHERE rowid = ?", row_id)
        return None

    def delete_snapshots(self, engine_id: str) -> None:
        with self._open_transaction() as database:
            database.execute("DELETE FROM snapshots WHERE engine_id = ?", (engine_id,))

    def _read_overlapping_blocks(self, engine_id: str, keys: Sequence[_SearchKey]) -> list[Block]:
        query = """
            SELECT sequence, records FROM block_ranges CROSS JOIN blocks USING (engine_id, sequence)
            WHERE engine_id = ? AND is_timed = ? AND maximum >= ? AND minimum <= ?
        """
        blocks = {}  # by sequence, since both ranges of a block may overlap
        for is_timed, maximum, minimum in _list_ranges(keys):
            for block in self._fetch_blocks(query, engine_id, is_timed, minimum, maximum):
                blocks[block.sequence] = block
        return list(blocks.values())

    def _fetch_blocks(self, query: str, *parameters: object) -> list[Block]:
        rows = self._fetch_rows(query, *parameters)
        return [Block(sequence, _decode_records(records)) for sequence, records in rows]

    def _fetch_rows(self, query: str, *parameters: object) -> list[Any]:
        try:
            return self._database.execute(query, parameters).fetchall()
        except sqlite3.Error as error:
            raise _create_store_error(error) from error

    def _spool_segments(self, segments: Sequence[bytes], first_sequence: int) -> None:
        with self._open_transaction() as database:
            database.executemany(
                "INSERT INTO spool VALUES (?, ?)", enumerate(segments, first_sequence)
            )
        self.spooled_bytes += sum(map(len, segments))

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._database:
                yield self._database
        except sqlite3.Error as error:
            raise _create_store_error(error) from error


def create_log(blocks: Iterable[Block]) -> EngineLog:
    engine_log = EngineLog()
    for block in blocks:
        engine_log.add_records(block.records)
    return engine_log


def _create_store_error(error: sqlite3.Error) -> TransientError:
    """A failure of the disk is no fault of the message that was being processed."""
    return TransientError(f"the local copy of the history in TMPDIR failed: {error}")


type _SearchKey = datetime | int


def _get_search_key(reading: ReadingEntry) -> _SearchKey:
    """A repeat has the key of the version that it repeats."""
    return reading.time or reading.cycle or 0


def _list_ranges(keys: Sequence[_SearchKey]) -> Iterator[tuple[bool, float, float]]:
    """Whether it is of times, the maximum and the minimum, for each kind of key in `keys`."""
    if cycles := [key for key in keys if isinstance(key, int)]:
        yield False, max(cycles), min(cycles)
    if len(cycles) < len(keys):
        times = [key for key in keys if not isinstance(key, int)]
        yield True, max(times).timestamp(), min(times).timestamp()


def _insert_blocks(database: sqlite3.Connection, blocks: Sequence[tuple[str, Block]]) -> None:
    sparse_rows, range_rows = [], []
    for engine_id, (sequence, records) in blocks:
        keys = [_get_search_key(r) for r in records if isinstance(r, ReadingEntry)]
        range_rows += [(engine_id, *each, sequence) for each in _list_ranges(keys)]
        if sparse := [r for r in records if not isinstance(r, _DENSE_RECORD_TYPES)]:
            sparse_rows.append((engine_id, sequence, _encode_msgpack(sparse)))
    rows = ((id_, sequence, _encode_msgpack(records)) for id_, (sequence, records) in blocks)
    database.executemany("INSERT INTO blocks VALUES (?, ?, ?)", rows)
    database.executemany("INSERT INTO sparse_blocks VALUES (?, ?, ?)", sparse_rows)
    database.executemany("INSERT INTO block_ranges VALUES (?, ?, ?, ?, ?)", range_rows)
