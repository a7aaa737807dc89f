"""Read CSV and other delimited text, detecting the delimiter and the header row."""

import codecs
import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from statistics import mode
from typing import IO, Any

import polars as pl

from stream_monitor.ingest.errors import InputError
from stream_monitor.ingest.formats.regular_block import read_regular_block
from stream_monitor.ingest.formats.table import (
    HEADER_SEARCH_ROWS,
    MAX_COLUMNS,
    HeaderScore,
    RawTable,
    convert_to_raw_frame,
    is_number,
    score_header,
)
from stream_monitor.ingest.mapping.schema import TableMapping
from stream_monitor.ingest.sources import Source

BLOCK_CHARACTERS = 6_000_000
MAX_LINE_CHARACTERS = 1_000_000
_MAX_FRAME_CELLS = 500_000
_SAMPLE_LINE_COUNT = 1_000  # from which a table with no header gets its number of columns
DELIMITERS = (",", ";", "\t", "|", " ")  # the first wins a tie
_DEFAULT_HEADER_PATTERN = re.compile(r"[,;\t]?0([,;\t])1\1(?:2)\1")  # pandas numbers its columns
_INTERNAL_DELIMITER = "\x1f"  # ASCII unit separator; joins cells after their quotes are removed


def read_text_table(source: Source, expected_keys: Collection[str]) -> Iterator[RawTable]:
    """Yield one table. This is a generator so that the file stays open while it is read."""
    name = str(source.path)
    with source.open_stream() as binary_stream:
        encoding = codecs.lookup((source.mapping or TableMapping()).encoding).name
        # The decoder of utf-8-sig is five times slower than that of utf-8.
        stream = io.TextIOWrapper(binary_stream, encoding.removesuffix("-sig"))
        text = _read_block(stream).removeprefix("\ufeff")
        if not text or text.isspace():
            raise InputError(f"{name} is empty")
        lines = text.split("\n", HEADER_SEARCH_ROWS)[:HEADER_SEARCH_ROWS]
        _check_line_lengths(lines, name)
        header: list[str] | None
        if default_header := _DEFAULT_HEADER_PATTERN.match(lines[0]):
            delimiter, data_start = default_header[1], 1
            header = lines[0].split(delimiter)
            column_count = len(header)
        elif first_row := _find_headerless_start(lines, expected_keys):
            header, (delimiter, data_start) = None, first_row
            sample_lines = filter(
                str.strip, text.split("\n", _SAMPLE_LINE_COUNT)[data_start:_SAMPLE_LINE_COUNT]
            )
            column_count = mode(len(_split_line(line, delimiter)) for line in sample_lines)
        else:
            header, delimiter, data_start = _find_header(lines, expected_keys)
            column_count = len(header)
        body = text[sum(len(line) + 1 for line in lines[:data_start]) :]
        reader = _BodyReader(stream, body, data_start, delimiter, column_count, name)
        frames = reader.read_frames([str(index) for index in range(column_count)], ())
        yield RawTable(name, header, column_count, frames, read_columns=reader.read_frames)


def _find_headerless_start(
    lines: Sequence[str], expected_keys: Collection[str]
) -> tuple[str, int] | None:
    """Return the delimiter and index of the first row of numbers, unless a header precedes it."""
    for index, line in enumerate(lines[:HEADER_SEARCH_ROWS]):
        rows = {delimiter: _split_line(line, delimiter) for delimiter in DELIMITERS}
        if any(
            score_header(cells, expected_keys).expected_name_count > 1 for cells in rows.values()
        ):
            return None
        delimiter = max(rows, key=lambda each: _count_numbers(rows[each]))
        cells = rows[delimiter]
        if _count_numbers(cells[:2]) == 2 and _count_numbers(cells) > len(cells) / 2:
            has_header = any(
                len(_split_line(above, delimiter)) > len(cells) / 2 for above in lines[:index]
            )
            return None if has_header else (delimiter, index)
    return None


def _count_numbers(cells: Sequence[str]) -> int:
    return sum(is_number(re.sub(r"(?<=\d),(?=\d)", ".", cell)) for cell in cells[:MAX_COLUMNS])


def _split_line(line: str, delimiter: str) -> list[str]:
    """Return the trimmed cells, without the empty ones at the end."""
    line = line[: csv.field_size_limit()]
    if delimiter == " ":
        line = line.replace("\t", " ")
    reader = _create_csv_reader([line], delimiter, strict=False)
    cells = [cell.strip() for cell in next(reader)]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _find_header(lines: list[str], expected_keys: Collection[str]) -> tuple[list[str], str, int]:
    """Return the column names, the delimiter, and the index of the line after the header."""
    best_score, best = HeaderScore(-1, 0), (list[str](), DELIMITERS[0], 1)
    for line_number, line in enumerate(lines, 1):
        if sum(map(str.isalpha, line)) < best_score.expected_name_count:
            continue  # a row of numbers has too few letters for that many names
        for delimiter in DELIMITERS:
            cells = _split_line(line, delimiter)
            if (score := _score_split(cells, delimiter, expected_keys)) > best_score:
                best_score, best = score, (cells, delimiter, line_number)
    return best


def _score_split(
    cells: Sequence[str], delimiter: str, expected_keys: Collection[str]
) -> HeaderScore:
    score = score_header(cells, expected_keys)
    # Split at spaces, a title line can have more words than the header has columns.
    return score._replace(name_count=min(score.name_count, 2)) if delimiter == " " else score


def _create_csv_reader(lines: Iterable[str], delimiter: str, strict: bool = True) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _read_block(stream: IO[str]) -> str:
    """Read `BLOCK_CHARACTERS` characters and the remainder of the last line."""
    return stream.read(BLOCK_CHARACTERS) + stream.readline(MAX_LINE_CHARACTERS + 1)


def _check_line_lengths(lines: Iterable[str], table_name: str) -> None:
    if max(map(len, lines), default=0) > MAX_LINE_CHARACTERS:
        raise InputError(f"{table_name} has a line of more than {MAX_LINE_CHARACTERS:,} characters")


@dataclass
class _BodyReader:
    """Reads the rows of `text`, and then those of `stream`."""

    stream: IO[str]
    text: str
    line_offset: int  # the number of lines before `text`
    delimiter: str
    column_count: int
    table_name: str

    def read_frames(
        self, keys: Collection[str], numeric_keys: Collection[str]
    ) -> Iterator[pl.DataFrame]:
        while text := self.text or _read_block(self.stream):
            self.text = ""
            frame = read_regular_block(
                text, self.delimiter, self.column_count, keys, numeric_keys, MAX_LINE_CHARACTERS
            )
            if frame is None:
                yield from self._split_lines(text.removesuffix("\n").split("\n"))
            else:
                yield convert_to_raw_frame(frame, self.line_offset + 1, frame.columns)
                self.line_offset += frame.height

    def _split_lines(self, lines: list[str]) -> Iterator[pl.DataFrame]:
        """Read lines that may be empty or malformed, or be part of a quoted cell."""
        _check_line_lengths(lines, self.table_name)
        if any('"' in line for line in lines):
            rows, self.line_offset = _parse_quoted_rows(
                lines, self.stream, self.line_offset, self.delimiter, self.table_name
            )
            cells = pl.col("text").str.split(_INTERNAL_DELIMITER)
        else:
            line_numbers = pl.arange(len(lines), eager=True) + self.line_offset + 1
            rows = pl.DataFrame({"text": lines, "line": line_numbers}).filter(pl.col("text") != "")
            self.line_offset += len(lines)
            text = pl.col("text").str
            cells = (
                text.extract_all(r"\S+") if self.delimiter == " " else text.split(self.delimiter)
            )
        # Short lines are padded to `column_count` cells, so the frame size needs its own limit.
        for frame in rows.iter_slices(max(1, _MAX_FRAME_CELLS // (self.column_count + 1))):
            yield _expand_cells(frame.select("line", cells=cells), self.column_count)


def _parse_quoted_rows(
    lines: list[str], stream: IO[str], line_offset: int, delimiter: str, table_name: str
) -> tuple[pl.DataFrame, int]:
    """Return the rows that start in `lines`, and the new `line_offset`.

    A quoted cell can contain newlines, so the last row may continue in `stream`.
    """
    following_lines = iter(lambda: stream.readline(MAX_LINE_CHARACTERS), "")
    block_lines = (line.rstrip(" ") + "\n" for line in lines)
    reader = _create_csv_reader(chain(block_lines, following_lines), delimiter)
    texts, line_numbers = [], []
    try:
        while reader.line_num < len(lines):
            line_numbers.append(line_offset + reader.line_num + 1)
            texts.append(_INTERNAL_DELIMITER.join(next(reader)))
    except csv.Error as error:
        raise InputError(
            f"{table_name}, line {line_numbers[-1]}: misplaced quote ({error})"
        ) from error
    return pl.DataFrame({"text": texts, "line": line_numbers}), line_offset + reader.line_num


def _expand_cells(frame: pl.DataFrame, column_count: int) -> pl.DataFrame:
    """Expand the list column `cells`. Set `row_error` where cells are missing or in excess."""
    cells = pl.col("cells").list
    has_excess = cells.slice(column_count).list.join("").str.strip_chars() != ""
    detail = pl.format(f"the row has {{}} cells, and the table {column_count} columns", cells.len())
    return frame.select(
        *(cells.get(index, null_on_oob=True).alias(str(index)) for index in range(column_count)),
        "line",
        row_error=pl.when((cells.len() < column_count) | has_excess).then(detail),
    )
