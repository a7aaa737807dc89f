"""Sort records by engine, and cut them into frames that each hold whole engines."""

from collections.abc import Iterable, Iterator

import polars as pl

# Length first, so that the id "2" precedes "10".
ENGINE_SORT_KEY = (pl.col("engine_id").str.len_bytes(), pl.col("engine_id"))
BLOCK_ROWS = 5_000  # a block exceeds this only to complete its last engine


def iter_engine_blocks(sorted_frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """`sorted_frames` are sorted by `ENGINE_SORT_KEY`."""
    pending: list[pl.DataFrame] = []
    for sorted_frame in sorted_frames:
        for frame in sorted_frame.iter_slices(BLOCK_ROWS):
            engine_ids = frame["engine_id"]
            last_start = engine_ids.index_of(engine_ids[-1]) or 0
            if last_start or (pending and pending[-1]["engine_id"][-1] != engine_ids[0]):
                yield pl.concat([*pending, frame[:last_start]], rechunk=True)
                pending = []
            pending.append(frame[last_start:])
    if pending:
        yield pl.concat(pending, rechunk=True)
