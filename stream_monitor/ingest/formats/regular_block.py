"""Read a block of delimited text with polars' CSV reader, if each line is one complete row.

That reader is fast, but it pads short rows, ignores excess cells and reports no line numbers, so
the block's shape is checked first.
"""

from collections.abc import Collection
from contextlib import suppress

import numpy as np
import polars as pl


def read_regular_block(
    text: str,
    delimiter: str,
    column_count: int,
    keys: Collection[str],
    numeric_keys: Collection[str],
    max_line_bytes: int,
) -> pl.DataFrame | None:
    """Return the columns `keys` with a row for each line, or None if the block is irregular.

    The columns `numeric_keys` are floats if every cell in them is a plain number or is empty.
    """
    if delimiter == " " or ('"' in text and ' "' in text) or text.startswith("\ufeff"):
        return None
    content = (text if text.endswith("\n") else text + "\n").encode(errors="replace")
    line_count, cell_count = _measure_block(content, delimiter, max_line_bytes)
    if not max(column_count, 2) <= cell_count <= column_count + 1:
        return None
    excess_keys = [str(column_count)] if cell_count > column_count else []  # a trailing delimiter
    for float_keys in (numeric_keys, ()) if numeric_keys else ((),):
        with suppress(pl.exceptions.PolarsError):
            frame = pl.read_csv(
                content,
                has_header=False,
                separator=delimiter,
                columns=sorted(map(int, {*keys, *excess_keys})),
                schema={
                    key: pl.Float64 if key in float_keys else pl.String
                    for key in map(str, range(cell_count))
                },
            )
            is_regular = (
                frame.height == line_count
                and all(frame[key].null_count() == line_count for key in excess_keys)
                and not _has_empty_row(frame)  # it may have a value in another column
            )
            return frame.drop(excess_keys).rechunk() if is_regular else None
    return None


def _measure_block(content: bytes, delimiter: str, max_line_bytes: int) -> tuple[int, int]:
    """Return the number of lines, and of cells in each, which is 0 if the lines differ in it."""
    codes = np.frombuffer(content, np.uint8)
    line_starts = np.append(0, np.flatnonzero(codes == ord("\n")) + 1)
    is_delimiter = codes == ord(delimiter)
    # Sums of bytes are four times faster than wider ones. They are modulo 256, so the total must
    # agree too.
    counts = np.add.reduceat(is_delimiter.view(np.uint8), line_starts[:-1], dtype=np.uint8)
    first_count = np.count_nonzero(is_delimiter[: line_starts[1]])
    is_regular = (
        (counts == counts[0]).all()
        and np.count_nonzero(is_delimiter) == first_count * len(counts)
        and np.diff(line_starts).max() <= max_line_bytes
    )
    return len(counts), int(first_count) + 1 if is_regular else 0


def _has_empty_row(frame: pl.DataFrame) -> bool:
    return (
        all(column.has_nulls() for column in frame)
        and frame.select(pl.all_horizontal(pl.all().is_null()).any()).item()
    )
