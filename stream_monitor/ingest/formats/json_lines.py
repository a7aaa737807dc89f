"""Read JSON Lines: as blocks of lines for the message decoder, or as a table of flat objects."""

import codecs
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from types import NoneType
from typing import IO, Any

import msgspec
import polars as pl

from stream_monitor.ingest.errors import InputError
from stream_monitor.ingest.formats.table import MAX_COLUMNS, RawTable
from stream_monitor.ingest.sources import Source
from stream_monitor.messages import MAX_MESSAGE_BYTES, MAX_NAME_LENGTH
from stream_monitor.serialization.documents import MessageError, decode_json, parse_json
from stream_monitor.serialization.envelopes import DELETED_KEY, Record, extract_records
from stream_monitor.values import normalize_name

MAX_ARRAY_FILE_BYTES = 20_000_000  # such a file is parsed whole, in about ten times this memory
_BLOCK_BYTES = 2_000_000
_BLOCK_LINES = 10_000
_MIN_EXPECTED_KEYS = 3  # an engine id, a cycle and a sensor


def read_line_blocks(source: Source) -> Iterator[tuple[list[int], list[bytes]]]:
    """Yield the line numbers and the content of the non-blank lines, in blocks.

    In a file that is one JSON array, each item counts as a line.
    """
    line_numbers, lines, byte_count = [], [], 0
    items = _read_array_items(source)
    with source.open_stream() as stream:
        for line_number, line in enumerate(items or _read_truncated_lines(stream), 1):
            if line := line.removeprefix(codecs.BOM_UTF8).strip():
                line_numbers.append(line_number)
                lines.append(line)
                byte_count += len(line)
            if byte_count >= _BLOCK_BYTES or len(lines) >= _BLOCK_LINES:
                yield line_numbers, lines
                line_numbers, lines, byte_count = [], [], 0
    if lines:
        yield line_numbers, lines


def read_flat_table(source: Source, expected_names: Collection[str]) -> RawTable | None:
    """Return the file as a table with a column for each key, or None if it contains messages.

    It contains messages if any line has `sensors`, an envelope or an array, or if a key has several
    spellings, which would be several columns.
    """
    header: dict[str, Any] = {}  # the values are not used
    is_empty = has_only_events = True
    for _, lines in read_line_blocks(source):
        is_empty, decode_row = False, _create_row_decoder(tuple(header))
        for line in lines:
            if (not has_only_events and decode_row(line)) or not (
                document := _decode_container(line)
            ):
                continue
            is_wrapped = next(extract_records(document)) is not document
            if (
                is_wrapped
                or DELETED_KEY in document
                or "sensors" in document
                or len(header) > MAX_COLUMNS
            ):
                return None
            has_only_events &= bool(document.get("event")) and "engine_id" in document
            header |= flatten_record(document)
    if is_empty:
        raise InputError(f"{source.path} is empty")
    key_counts = Counter(map(normalize_name, header))
    expected_counts = Counter(map(normalize_name, set(expected_names) & header.keys()))
    matching_keys = key_counts.keys() & set(map(normalize_name, expected_names))
    if (
        len(matching_keys) < _MIN_EXPECTED_KEYS
        or has_only_events
        or "sensors" in key_counts
        or any(key_counts[key] > max(expected_counts[key], 1) for key in matching_keys)
    ):
        return None
    read_columns = partial(_read_flat_frames, source, tuple(header))
    return RawTable.from_columns(str(source.path), list(header), read_columns)


def flatten_record(record: Record) -> Record:
    """Name the members of nested objects `parent.member`, but those of `sensors` by themselves."""
    if dict not in map(type, record.values()):
        return record
    flat_record: Record = {}
    for key, value in record.items():
        if isinstance(value, dict):
            prefix = "" if key.casefold() == "sensors" else f"{key[:MAX_NAME_LENGTH]}."
            flat_record |= {prefix + name: item for name, item in flatten_record(value).items()}
        else:
            flat_record[key] = value
    return flat_record


def build_cell_frame(
    rows: Sequence[Sequence[Any]],
    keys: Collection[str],
    numeric_keys: Collection[str],
    decimal: str | None,
) -> pl.DataFrame:
    """Return the columns `keys` of a `RawTable` frame.

    One of `numeric_keys` that holds only numbers is typed. Any other is text, in which a number
    gets the mapping's `decimal` separator.
    """

    def format_cell(value: Any) -> str | None:
        if value is None or isinstance(value, str):
            return value
        text = str(value).removesuffix(".0")
        return text.replace(".", ",") if decimal == "," and not hasattr(value, "year") else text

    def convert_column(key: str, cells: Sequence[Any]) -> pl.Series:
        types = set(map(type, cells))
        if key in numeric_keys and types <= {float, int, NoneType}:
            with suppress(OverflowError, TypeError):
                return pl.Series(key, cells, pl.Float64)
        texts = cells if types <= {str, NoneType} else list(map(format_cell, cells))
        return pl.Series(key, texts, pl.String)

    columns = list(zip(*rows, strict=True))
    return pl.DataFrame([convert_column(key, columns[int(key)]) for key in keys])


def _read_array_items(source: Source) -> list[bytes] | None:
    """Return None unless the whole file is one JSON array."""
    with source.open_stream() as stream:
        start = stream.read(MAX_MESSAGE_BYTES).removeprefix(codecs.BOM_UTF8).lstrip()
        if not start.startswith(b"["):
            return None
        content = start + stream.read(MAX_ARRAY_FILE_BYTES + 1 - len(start))
    try:
        if len(content) > MAX_ARRAY_FILE_BYTES:
            raise MessageError("too_large", f"it has more than {MAX_ARRAY_FILE_BYTES:,} bytes")
        return [msgspec.json.encode(item) for item in decode_json(content)]
    except MessageError as error:
        first_line, _, other_lines = content.partition(b"\n")
        if first_line.strip() != b"[" and other_lines.strip():
            return None
        raise InputError(
            f"{source.path} is one JSON array that cannot be read: {error.detail}. "
            "Write one message on each line."
        ) from None


def _read_truncated_lines(stream: IO[bytes]) -> Iterator[bytes]:
    """Bound each line's memory. A truncated line is still rejected by the decoder as too large."""
    max_bytes = 2 * MAX_MESSAGE_BYTES
    while line := stream.readline(max_bytes):
        yield line
        while len(line) == max_bytes and not line.endswith(b"\n"):
            line = stream.readline(max_bytes)


def _decode_container(line: bytes) -> Any:
    """Return the object or array in `line`, or None."""
    try:
        document = parse_json(line)
    except MessageError:
        return None
    return document if isinstance(document, dict | list) else None


def _create_row_decoder(header: Sequence[str]) -> Callable[[bytes], Sequence[Any] | None]:
    """Return a fast decoder of a line's cells. It gives None for a nested value or another key."""
    names = {f"cell{index}": key for index, key in enumerate(header)}
    fields = [(name, float | int | str | bool | None, None) for name in names]
    try:
        row_type = msgspec.defstruct("Row", fields, rename=names, forbid_unknown_fields=True)
    except ValueError:  # a key has a character that JSON escapes
        return lambda line: None
    decode = msgspec.json.Decoder(row_type).decode

    def decode_row(line: bytes) -> Sequence[Any] | None:
        try:
            is_plain = len(b"{}") < len(line) <= MAX_MESSAGE_BYTES
            return msgspec.structs.astuple(decode(line)) if is_plain else None
        except msgspec.DecodeError, UnicodeDecodeError:
            return None

    return decode_row


def _read_flat_frames(
    source: Source, header: Sequence[str], keys: Collection[str], numeric_keys: Collection[str]
) -> Iterator[pl.DataFrame]:
    decimal = source.mapping.decimal if source.mapping else None
    decode_row = _create_row_decoder(header)
    for line_numbers, lines in read_line_blocks(source):
        rows: list[Any] = list(map(decode_row, lines))
        errors: list[str | None] = [None] * len(rows)
        for index in [index for index, row in enumerate(rows) if row is None]:
            if record := flatten_record(_decode_container(lines[index]) or {}):
                rows[index] = list(map(record.get, header))
            else:  # the "?" cells prevent the line from being dropped as a blank row
                rows[index], errors[index] = ["?"] * len(header), "not a JSON object"
        yield build_cell_frame(rows, keys, numeric_keys, decimal).with_columns(
            row_error=pl.Series(errors, dtype=pl.String), line=pl.Series(line_numbers)
        )
