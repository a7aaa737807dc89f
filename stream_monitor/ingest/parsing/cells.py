"""Parse cells as text and numbers, in the notations that spreadsheets and exports use."""

from typing import NamedTuple

import numpy as np
import polars as pl

from stream_monitor.arrays import BoolArray, FloatArray
from stream_monitor.ingest.errors import InputError
from stream_monitor.ingest.mapping.schema import TableMapping
from stream_monitor.ingest.parsing.times import TimeParser
from stream_monitor.table_files import ESCAPED_FORMULA_PATTERN
from stream_monitor.values import MISSING_VALUE_PATTERN

PADDING_CHARACTERS = " \t\r\n\0\xa0"
_THOUSANDS_SEPARATORS = {".": ", '", ",": ". '", None: " '"}  # by decimal separator


class ParsedColumn(NamedTuple):
    values: pl.Series  # null where the cell is missing or invalid
    is_invalid: pl.Series


def convert_to_text(cells: pl.Series) -> pl.Series:
    """Return trimmed strings, with null for empty cells. Whole floats lose their ".0"."""
    if cells.dtype.is_float():
        cells = cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    elif cells.dtype == pl.List(pl.String):
        cells = cells.list.join(" ")
    elif cells.dtype.is_nested() or cells.dtype.base_type() is pl.Duration:
        raise InputError(f"a column of type {cells.dtype} cannot be used")
    return cells.cast(pl.String).str.strip_chars(PADDING_CHARACTERS).replace("", None)


class CellParser:
    """Parses one table's cells. Notation that the mapping does not set is inferred from them.

    With no `sample_columns` nothing is inferred, so each cell's value depends on that cell alone.
    """

    def __init__(self, mapping: TableMapping, sample_columns: list[pl.Series]) -> None:
        self._mapping = mapping
        self._missing_texts = [marker for marker in mapping.missing if isinstance(marker, str)]
        markers = pl.Series([str(marker) for marker in mapping.missing], dtype=pl.String)
        self._missing_numbers = markers.cast(pl.Float64, strict=False).to_numpy()
        self._decimal_separator: str | None = mapping.decimal
        self._has_sampled_text = mapping.decimal is not None
        self.infer_decimal_separator(sample_columns)
        self._time_parser = TimeParser(mapping, infers_day_order=bool(sample_columns))

    def infer_decimal_separator(self, sample_columns: list[pl.Series]) -> None:
        """Only the first sample that has a column of text counts."""
        text_columns = [column for column in sample_columns if column.dtype == pl.String]
        if text_columns and not self._has_sampled_text:
            self._decimal_separator = _infer_decimal_separator(text_columns)
            self._has_sampled_text = True

    def parse_text(self, cells: pl.Series) -> pl.Series:
        """Apply `convert_to_text`, and replace the mapping's `missing` markers with null."""
        text = convert_to_text(cells).str.replace(ESCAPED_FORMULA_PATTERN, "$1")
        return text.set(text.is_in(self._missing_texts), None) if self._missing_texts else text

    def parse_numbers(self, cells: pl.Series) -> ParsedColumn:
        values, is_invalid = self.parse_number_array(cells)
        return ParsedColumn(pl.Series(values, nan_to_null=True), pl.Series(is_invalid))

    def parse_number_array(self, cells: pl.Series) -> tuple[FloatArray, BoolArray]:
        """Return the values, with NaN where missing or invalid, and which are invalid."""
        # A direct cast handles most cells; only the others need the slower normalization.
        is_numeric = cells.dtype.is_numeric() or cells.dtype == pl.Boolean
        if is_numeric or (cells.dtype == pl.String and self._decimal_separator != ","):
            values = cells.cast(pl.Float64, strict=False).to_numpy(writable=True)
        else:
            values = np.full(len(cells), np.nan)
        is_invalid = np.zeros(len(cells), bool)
        is_unparsed = is_invalid if is_numeric else np.isnan(values) & ~cells.is_null().to_numpy()
        if len(unparsed_rows := np.flatnonzero(is_unparsed)):
            text = self.mask_missing_values(cells.gather(unparsed_rows))
            numbers = self._normalize_number_text(text).cast(pl.Float64, strict=False)
            values[unparsed_rows] = numbers.to_numpy()
            is_invalid[unparsed_rows] = (numbers.is_null() & text.is_not_null()).to_numpy()
        values[np.isinf(values)] = np.nan
        if len(self._missing_numbers):
            values[np.isin(values, self._missing_numbers)] = np.nan
        return values, is_invalid

    def parse_times(self, cells: pl.Series) -> ParsedColumn:
        if self._missing_texts and cells.dtype == pl.String:
            cells = cells.set(cells.is_in(self._missing_texts), None)
        times = self._time_parser.parse_regular_times(cells)
        is_invalid = times.is_null() & cells.is_not_null()
        if len(unparsed_rows := is_invalid.arg_true()):
            text = self.mask_missing_values(cells.gather(unparsed_rows))
            parsed = self._time_parser.parse_times(text, lambda t: self.parse_numbers(t).values)
            times = times.scatter(unparsed_rows, parsed)
            is_invalid = is_invalid.scatter(unparsed_rows, parsed.is_null() & text.is_not_null())
        return ParsedColumn(times, is_invalid)

    def mask_missing_values(self, cells: pl.Series) -> pl.Series:
        """Apply `parse_text`, and also replace standard markers such as "n/a" with null."""
        text = self.parse_text(cells)
        return text.set(text.str.contains(MISSING_VALUE_PATTERN), None)

    def _normalize_number_text(self, text: pl.Series) -> pl.Series:
        """Remove thousands separators, and use ASCII digits, signs and decimal points."""
        text = text.str.normalize("NFKC").str.replace("−", "-", literal=True)
        for letter, sign in ((self._mapping.minus_sign, "-"), (self._mapping.plus_sign, "+")):
            if letter:
                pattern = rf"(?i)^(?:{letter} *([\d.,]+)|([\d.,]+) *{letter})$"
                text = text.str.replace(pattern, sign + "${1}${2}")
        thousands = _THOUSANDS_SEPARATORS[self._decimal_separator]
        is_grouped = text.str.contains(rf"^[-+]?[1-9]\d{{0,2}}([{thousands}]\d{{3}})+(\D\d*)?$")
        text = text.str.replace_all(f"[{thousands}]", "").zip_with(is_grouped, text)
        if self._decimal_separator == ".":
            return text
        with_point = text.str.replace(",", ".", literal=True)
        if self._decimal_separator == ",":
            return with_point
        return text.zip_with(text.str.contains(r"^[-+]?[1-9]\d{0,2},\d{3}$"), with_point)


def _infer_decimal_separator(text_columns: list[pl.Series]) -> str | None:
    """Return "." or ",", whichever has more unambiguous uses, or None for a tie.

    A use is unambiguous if it cannot be a thousands separator, as in 12,5 or 0.125.
    """
    cells = pl.concat([column.head(1000).alias("") for column in text_columns]).str.strip_chars()
    point_count, comma_count = (
        cells.str.contains(
            rf"^[-+]?((0|\d{{4,}}|\d+([^\d{separator}]\d+)+){separator}\d+"
            rf"|[\d\s]+{separator}(\d\d?|\d{{4,}}))$"
        ).sum()
        for separator in (r"\.", ",")
    )
    if point_count == comma_count:
        return None
    return "." if point_count > comma_count else ","
