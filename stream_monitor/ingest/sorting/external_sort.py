"""An external merge sort, for more rows than fit in memory."""

import io
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import IO

import polars as pl

RUN_ROWS = 25_000  # rows that are sorted in memory before they spill to disk
BLOCK_ROWS = 1_000  # rows in one disk read or write
FAN_IN = 32  # runs in one merge, which keeps up to one block of each in memory


class ExternalSorter:
    """A stable sort by `key`, with nulls first. `stack` owns the temporary spill file.

    A sorted run is stored as blocks. It is represented in memory by its block index: a frame of
    each block's first row, with the block's `offset` and `size` in the spill file.
    """

    def __init__(self, key: Sequence[str | pl.Expr], stack: ExitStack) -> None:
        self._key = key
        self._stack = stack
        self._spill_file: IO[bytes] | None = None
        self._buffer: list[pl.DataFrame] = []
        self._buffered_row_count = 0
        self._runs: list[pl.DataFrame] = []
        self.row_count = 0

    def add_frame(self, frame: pl.DataFrame) -> None:
        if frame.is_empty():
            return
        sequence_number = pl.int_range(self.row_count, self.row_count + frame.height)
        self._buffer.append(frame.with_columns(sequence_number=sequence_number))
        self.row_count += frame.height
        self._buffered_row_count += frame.height
        if self._buffered_row_count >= RUN_ROWS:
            self._runs.append(self._write_run([self._drain_buffer()]))

    def iter_sorted(self) -> Iterator[pl.DataFrame]:
        """Yield all rows in order. Can be iterated only once."""
        if self._buffer and not self._runs:
            yield self._drain_buffer().drop("sequence_number")
            return
        if self._buffer:
            self._runs.append(self._write_run([self._drain_buffer()]))
        runs, self._runs = self._runs, []
        while len(runs) > FAN_IN:
            merge_count = min(FAN_IN, len(runs) - FAN_IN + 1)
            runs = [*runs[merge_count:], self._write_run(self._merge_runs(runs[:merge_count]))]
        if runs:
            yield from (frame.drop("sequence_number") for frame in self._merge_runs(runs))

    def _drain_buffer(self) -> pl.DataFrame:
        """Empty the buffer, and return its rows in order."""
        frames, self._buffer, self._buffered_row_count = self._buffer, [], 0
        return pl.concat(frames).sort(self._key, maintain_order=True)

    def _write_run(self, sorted_frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
        """Append a run to the spill file, and return its block index."""
        if self._spill_file is None:
            self._spill_file = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        index_frames = []
        for frame in sorted_frames:
            offsets, sizes = [], []
            for block in frame.iter_slices(BLOCK_ROWS):
                offsets.append(self._spill_file.seek(0, io.SEEK_END))
                sizes.append(self._spill_file.write(_serialize_frame(block)))
            # Serialization forces a copy; a view would retain the whole run's string buffers.
            first_rows = pl.read_ipc_stream(_serialize_frame(frame.gather_every(BLOCK_ROWS)))
            index_frames.append(
                first_rows.with_columns(offset=pl.Series(offsets), size=pl.Series(sizes))
            )
        return pl.concat(index_frames)

    def _merge_runs(self, runs: Sequence[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Merge `runs` by reading their blocks in the order of the blocks' first rows.

        No unread row can precede the first row of the last block read, so all rows before that
        one can be yielded.
        """
        block_index = self._sort_frames(runs)
        pending: list[pl.DataFrame] = []
        for entries in block_index.iter_slices(max(2, RUN_ROWS // BLOCK_ROWS)):
            extents = entries.select("offset", "size").rows()
            pending += [self._read_block(offset, size) for offset, size in extents]
            merged = self._sort_frames(pending)
            ready_count = merged["sequence_number"].index_of(entries["sequence_number"][-1])
            if ready_count:
                yield merged[:ready_count]
            pending = [merged[ready_count:]]
        yield pending[0]

    def _sort_frames(self, frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
        """Two sorts take half the time of one that has `sequence_number` as a further key."""
        return pl.concat(frames).sort("sequence_number").sort(self._key, maintain_order=True)

    def _read_block(self, offset: int, size: int) -> pl.DataFrame:
        assert self._spill_file
        self._spill_file.seek(offset)
        return pl.read_ipc_stream(self._spill_file.read(size))


def _serialize_frame(frame: pl.DataFrame) -> bytes:
    return frame.write_ipc_stream(None, compat_level=pl.CompatLevel.oldest()).getvalue()
