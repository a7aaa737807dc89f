"""The table type that every format produces, and the scoring of candidate header rows."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from stream_monitor.ingest.errors import InputError
from stream_monitor.values import normalize_name

MAX_COLUMNS = 10_000
HEADER_SEARCH_ROWS = 50
BLOCK_ROWS = 50_000
_NUMBER_PATTERN = re.compile(r"\s*[-+]?\.?\d[\d.]*([eE][-+]?\d+)?\s*")

# Returns frames that have at least the columns of its first argument, with `line` and `row_error`.
# Those that are also in the second hold numbers, so it may convert them from text.
ColumnReader = Callable[[Collection[str], Collection[str]], Iterable[pl.DataFrame]]


@dataclass(frozen=True)
class RawTable:
    """A header and frames of unparsed cells.

    Each frame has the columns "0", "1", ... by column index, `line`, and `row_error`, which
    describes a malformed row and is null otherwise.
    """

    name: str
    header: list[str] | None  # None if the first row contains only numbers
    column_count: int
    frames: Iterable[pl.DataFrame]
    sheet: str = ""
    read_columns: ColumnReader | None = None  # a faster alternative to `frames`

    @classmethod
    def from_columns(cls, name: str, header: list[str], read_columns: ColumnReader) -> RawTable:
        """`read_columns` must be lazy, as a generator function is."""
        frames = read_columns([str(index) for index in range(len(header))], ())
        return cls(name, header, len(header), frames, read_columns=read_columns)

    def read_frames(
        self, keys: Collection[str], numeric_keys: Collection[str]
    ) -> Iterable[pl.DataFrame]:
        """The arguments are those of a `ColumnReader`."""
        return self.read_columns(keys, numeric_keys) if self.read_columns else self.frames

    def __post_init__(self) -> None:
        if self.column_count > MAX_COLUMNS:
            raise InputError(f"{self.name} has more than {MAX_COLUMNS:,} columns")


class HeaderScore(NamedTuple):
    """The row with the greatest score, in tuple order, is the header."""

    expected_name_count: int
    name_count: int


def is_number(cell: str) -> bool:
    return _NUMBER_PATTERN.fullmatch(cell) is not None


def score_header(cells: Sequence[str], expected_keys: Collection[str]) -> HeaderScore:
    keys = {normalize_name(cell) for cell in cells[:MAX_COLUMNS] if not is_number(cell)} - {""}
    return HeaderScore(len(keys.intersection(expected_keys)), len(keys))


def convert_to_raw_frame(
    frame: pl.DataFrame, first_line: int, keys: Sequence[str] = ()
) -> pl.DataFrame:
    """Give `frame` the columns of a `RawTable` frame, numbering its lines from `first_line`."""
    keys = keys or [str(index) for index in range(frame.width)]
    return frame.select(
        *(pl.nth(index).alias(key) for index, key in enumerate(keys)),
        line=pl.int_range(first_line, first_line + frame.height),
        row_error=pl.lit(None, pl.String),
    )
