"""Parse the fields that hold text, such as `engine_id`, once for each distinct value."""

import re
import unicodedata
from collections.abc import Sequence

import polars as pl

from stream_monitor.ingest.mapping.binding import FieldTemplate, TableColumn
from stream_monitor.ingest.mapping.schema import TableMapping
from stream_monitor.ingest.parsing.cells import PADDING_CHARACTERS, convert_to_text
from stream_monitor.ingest.records import encode_position, parse_position
from stream_monitor.messages import MAX_NAME_LENGTH
from stream_monitor.table_files import ESCAPED_FORMULA_PATTERN
from stream_monitor.values import (
    EVENT_KINDS_BY_KEY,
    FALSE_TEXTS,
    FLOAT_IDENTIFIER_PATTERN,
    STANDARD_PHASES,
    TRUE_TEXTS,
    is_missing,
    normalize_name,
)

# Excel appends midnight to a date, and prepends its epoch to a time of day.
EXCEL_PADDING_PATTERN = r"^1899-12-3\d | 00:00:00(\.0+)?$"
_IDENTIFIER_FIELDS = ("engine_id", "phase", "aircraft", "position")
_match_totals = re.compile(r"(?i)((grand |sub)?totals?|sum|average|mean):?").fullmatch
_match_escaped_formula = re.compile(ESCAPED_FORMULA_PATTERN).match
_match_float_identifier = re.compile(FLOAT_IDENTIFIER_PATTERN).match
_replace_excel_padding = re.compile(EXCEL_PADDING_PATTERN).sub


class LabelParser:
    """Parses one field. `backfill` becomes a boolean, and `position` JSON."""

    def __init__(self, field: str, template: FieldTemplate, mapping: TableMapping) -> None:
        self._field, self._template, self._missing = field, template, mapping.missing
        self._keys = list(dict.fromkeys(p.key for p in template if isinstance(p, TableColumn)))
        spellings: dict[str, str] = {}
        if field == "phase":
            spellings = {name: name for name in STANDARD_PHASES} | mapping.phases
        elif field == "event":
            spellings = {**EVENT_KINDS_BY_KEY, **mapping.events}
        self._canonical_values = {normalize_name(name): value for name, value in spellings.items()}

    def parse_frame(self, frame: pl.DataFrame) -> tuple[pl.Series, pl.Series | None]:
        """Return each row's value, and its error or null. The errors are None if all are valid."""
        cells = pl.DataFrame(
            [
                c if (c := frame[key]).dtype == pl.String else convert_to_text(c)
                for key in self._keys
            ]
        )
        rows, indices = [cells.row(0) if self._keys else ()], None
        if not all(column.eq_missing(column[:1]).all() for column in cells):
            distinct = cells.unique()
            rows = distinct.rows()
            indices = cells.join(
                distinct.with_row_index(), self._keys, nulls_equal=True, maintain_order="left"
            )["index"]

        def expand_values(
            values: Sequence[str | bool | None], dtype: type[pl.DataType]
        ) -> pl.Series:
            series = pl.Series(values, dtype=dtype)
            return series.new_from_index(0, frame.height) if indices is None else series[indices]

        texts = list(map(self._render_template, rows))
        errors = list(map(self._find_error, texts))
        dtype = pl.Boolean if self._field == "backfill" else pl.String
        values = expand_values(list(map(self._convert_text, texts)), dtype)
        return values, expand_values(errors, pl.String) if any(errors) else None

    def _render_template(self, cells: Sequence[str | None]) -> str | None:
        texts = list(map(self._clean_text, cells))
        if None in texts or (len(self._template) == 1 and texts):
            return None if None in texts else texts[0]
        parts = (
            part
            if isinstance(part, str)
            else _replace_excel_padding("", texts[self._keys.index(part.key)] or "", 1)
            for part in self._template
        )
        return self._clean_text("".join(parts))

    def _clean_text(self, cell: str | None) -> str | None:
        """As `CellParser.parse_text`. An identifier that passed through a float loses its ".0"."""
        text = (cell or "").strip(PADDING_CHARACTERS)
        text = text[1:] if _match_escaped_formula(text) else text
        if not text or text in self._missing:
            return None
        if self._field not in _IDENTIFIER_FIELDS:
            return text
        match = _match_float_identifier(text)
        return match[1] if match else unicodedata.normalize("NFC", text)

    def _find_error(self, text: str | None) -> str | None:
        if self._field == "engine_id" and (text is None or _match_totals(text)):
            return "this is a row of totals" if text else "engine_id is empty"
        if self._field in _IDENTIFIER_FIELDS and len(text or "") > MAX_NAME_LENGTH:
            return f"{self._field} is longer than {MAX_NAME_LENGTH} characters"
        return None

    def _convert_text(self, text: str | None) -> str | bool | None:
        """Replace known spellings and the mapping's aliases. A false flag is no event."""
        if text is None:
            return None
        if self._field == "backfill":
            return text.lower() in TRUE_TEXTS
        if self._field == "position":
            return encode_position(parse_position(text))
        if not self._canonical_values:
            return text
        is_absent = self._field == "event" and (is_missing(text) or text.lower() in FALSE_TEXTS)
        return self._canonical_values.get(normalize_name(text), None if is_absent else text)
