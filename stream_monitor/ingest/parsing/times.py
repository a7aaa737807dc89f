"""Parse a column of times: in a mapping's `time_format`, or by the rules of `values.parse_time`."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time
from functools import cache
from zoneinfo import ZoneInfo

import polars as pl

from stream_monitor.ingest.errors import InputError
from stream_monitor.ingest.mapping.schema import TableMapping
from stream_monitor.ingest.records import UTC_DATETIME
from stream_monitor.values import (
    DATE_FORMATS,
    EPOCH_SECONDS_RANGE,
    EPOCH_UNITS_PER_SECOND,
    SECONDS_PER_DAY,
    InvalidValueError,
    parse_time,
)

_CLOCK_FORMATS = (" %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p", "")
_DEFAULT_FORMATS = [
    *(f"%Y-%m-%d{clock_format}%#z" for clock_format in _CLOCK_FORMATS[:2]),
    *(
        date_format + clock_format
        for date_format in DATE_FORMATS
        for clock_format in _CLOCK_FORMATS
    ),
]
_YEAR_RANGE = (1900, 9000)
_MIN_MICROSECONDS, _MAX_MICROSECONDS = (
    int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) * 1_000_000
    for year in (_YEAR_RANGE[0], _YEAR_RANGE[1] + 1)
)
_EXCEL_EPOCH_DAYS = 25_569  # Excel's serial number of 1970-01-01
_AMBIGUOUS_DATE_PATTERN = r"^(\d\d?)[/-](\d\d?)[/-](\d{4})"  # day first or month first
_NUMBER_PATTERN = r"^(\d{9,}([.,]\d*)?|\d([.,]\d+)?[eE]\+?\d\d?)$"  # longer than 20260303
_ISO_TIME_PATTERN = re.compile(r"\d{4}-\d\d-\d\d([T ])\d\d:\d\d:\d\d(?:\.\d+)?(Z|\+00:00)?")

NumberParser = Callable[[pl.Series], pl.Series]


class TimeParser:
    """If `infers_day_order`, the first ambiguous dates decide whether the day or month is first."""

    def __init__(self, mapping: TableMapping, infers_day_order: bool) -> None:
        self._mapping = mapping
        self._infers_day_order = infers_day_order
        self._is_day_first: bool | None = None

    def parse_regular_times(self, cells: pl.Series) -> pl.Series:
        """Return UTC times for typed cells, and for text in the ISO 8601 layout of the first cell.

        Any other cell is null, and needs the much slower `parse_times`.
        """
        times = pl.Series(values=[], dtype=UTC_DATETIME).clear(len(cells))
        if isinstance(cells.dtype, pl.Datetime):
            times = cells.dt.cast_time_unit("us")
            is_local = cells.dtype.time_zone is None
            times = self._localize_times(times) if is_local else times.dt.convert_time_zone("UTC")
        elif cells.dtype == pl.String and not self._mapping.time_format:
            first_text = cells.first(ignore_nulls=True) or ""
            if match := _ISO_TIME_PATTERN.fullmatch(str(first_text)):
                separator, offset = match.groups("")
                times = _parse_naive_times(cells, f"%Y-%m-%d{separator}%H:%M:%S%.f{offset}")
                times = times.dt.replace_time_zone("UTC") if offset else self._localize_times(times)
        return _mask_implausible_years(times)

    def parse_times(self, text: pl.Series, parse_numbers: NumberParser) -> pl.Series:
        """Return UTC times, with null for invalid text."""
        time_format = (self._mapping.time_format or "").replace(".%f", "%.f")
        if not time_format:
            times = self._parse_default_formats(text, parse_numbers)
        elif time_format == "excel":
            days = parse_numbers(text).clip(0, 1e7) - _EXCEL_EPOCH_DAYS
            times = self._localize_times(_convert_seconds((days * SECONDS_PER_DAY).round()))
        elif time_format == "%s":
            numbers = parse_numbers(text)
            # The mapping states that these are Unix times, so those before 1980 are valid too.
            early_seconds = numbers.set(~numbers.is_between(0, EPOCH_SECONDS_RANGE[0]), None)
            seconds = _scale_to_epoch_seconds(numbers).fill_null(early_seconds)
            times = _convert_seconds(seconds).dt.replace_time_zone("UTC")
        elif self._mapping.earliest_date:
            times = self._parse_without_year(text, time_format, self._mapping.earliest_date)
        else:
            times = self._parse_format(text, time_format)
        return _mask_implausible_years(times)

    def _parse_default_formats(self, text: pl.Series, parse_numbers: NumberParser) -> pl.Series:
        """Parse the common formats as a column, and each remaining text with `parse_time`."""
        times = pl.repeat(None, len(text), dtype=UTC_DATETIME, eager=True)
        if (is_number := text.str.contains(_NUMBER_PATTERN)).any():
            seconds = _scale_to_epoch_seconds(parse_numbers(text.set(~is_number, None)))
            times = _convert_seconds(seconds).dt.replace_time_zone("UTC")
        text = self._reorder_ambiguous_dates(text)
        # Require a four-digit year: polars' %Y accepts two, and would read 03-01-26 as year 3.
        has_year = text.str.contains(r"^[^:]*\d{4}") & ~text.str.contains(_AMBIGUOUS_DATE_PATTERN)
        normalized = text.set(is_number | ~has_year, None).str.replace(r"(\d)T(\d)", "$1 $2")
        normalized = normalized.str.replace(r" ?(Z|UTC|GMT)$", "+00:00")
        for time_format in _DEFAULT_FORMATS:
            if not (times.is_null() & normalized.is_not_null()).any():
                return times
            times = times.fill_null(self._parse_format(normalized, time_format))
        remaining = text.filter(times.is_null() & normalized.is_not_null()).unique()
        parsed = pl.Series([self._parse_one_time(value) for value in remaining], dtype=UTC_DATETIME)
        return times.fill_null(text.replace_strict(remaining, parsed, default=None))

    def _parse_one_time(self, text: str) -> datetime | None:
        try:
            parsed = parse_time(text, ZoneInfo(self._mapping.timezone))
        except InvalidValueError:
            return None
        return parsed if parsed and _YEAR_RANGE[0] <= parsed.year <= _YEAR_RANGE[1] else None

    def _parse_without_year(self, text: pl.Series, time_format: str, earliest: date) -> pl.Series:
        """Give each time the year that puts it in the twelve months from `earliest`."""
        start = datetime.combine(earliest, time(), ZoneInfo(self._mapping.timezone))
        this_year, next_year = (
            self._parse_format(f"{year}|" + text, f"%Y|{time_format}")
            for year in (earliest.year, earliest.year + 1)
        )
        is_too_early = this_year.dt.epoch("s") < start.timestamp()
        return this_year.set(is_too_early, None).fill_null(next_year)

    def _parse_format(self, text: pl.Series, time_format: str) -> pl.Series:
        try:
            if not re.search("%[#:]*z|%s", time_format):
                return self._localize_times(_parse_naive_times(text, time_format))
            times = text.str.to_datetime(time_format, time_unit="us", strict=False)
        except pl.exceptions.PolarsError as error:
            raise InputError(f"cannot use time_format = {time_format!r}: {error}") from error
        return times.dt.convert_time_zone("UTC")

    def _localize_times(self, times: pl.Series) -> pl.Series:
        return times.dt.replace_time_zone(
            self._mapping.timezone, ambiguous="earliest", non_existent="null"
        ).dt.convert_time_zone("UTC")

    def _reorder_ambiguous_dates(self, text: pl.Series) -> pl.Series:
        """Rewrite dates such as 01/02/2026 as year-month-day."""
        dates = text.filter(text.str.contains(_AMBIGUOUS_DATE_PATTERN))
        if dates.is_empty() or not self._infers_day_order:
            return text
        if self._is_day_first is None:
            self._is_day_first = _infer_day_first(dates)
        replacement = "$3-$2-$1" if self._is_day_first else "$3-$1-$2"
        return text.str.replace(_AMBIGUOUS_DATE_PATTERN, replacement)


def _parse_naive_times(text: pl.Series, time_format: str) -> pl.Series:
    """polars is six times faster for fields of fixed width, so `%.f` is given each usual width."""

    def parse_text(text: pl.Series, time_format: str) -> pl.Series:
        return text.str.to_datetime(time_format, time_unit="us", strict=False, cache=False)

    if "%.f" not in time_format:
        return parse_text(text, time_format)
    lengths = text.str.len_bytes()
    times = pl.Series(values=[], dtype=pl.Datetime("us")).clear(len(text))
    for fixed_format, length in _list_fixed_formats(time_format):
        if (has_length := lengths == length).all(ignore_nulls=False):
            times = parse_text(text, fixed_format)
        elif has_length.any():
            times = times.fill_null(parse_text(text.set(~has_length, None), fixed_format))
    if times.null_count() > text.null_count():
        times = times.fill_null(parse_text(text.set(times.is_not_null(), None), time_format))
    return times


@cache
def _list_fixed_formats(time_format: str) -> list[tuple[str, int]]:
    """Return `time_format` with each usual width of `%.f`, and the length of its text."""
    formats = [time_format.replace("%.f", fraction) for fraction in ("", ".%3f", ".%6f", ".%9f")]
    example = pl.Series([datetime(2000, 10, 10, 10)])
    return [(each, example.dt.strftime(each).str.len_bytes()[0]) for each in formats]


def _mask_implausible_years(times: pl.Series) -> pl.Series:
    microseconds = times.to_physical()
    is_implausible = (microseconds < _MIN_MICROSECONDS) | (microseconds >= _MAX_MICROSECONDS)
    return times.set(is_implausible, None) if is_implausible.any() else times


def _scale_to_epoch_seconds(numbers: pl.Series) -> pl.Series:
    """Divide by the unit that puts each number in `EPOCH_SECONDS_RANGE`; null if none does."""
    candidates = (pl.lit(numbers) / units for units in EPOCH_UNITS_PER_SECOND)
    return pl.select(
        pl.coalesce(
            pl.when(seconds.is_between(*EPOCH_SECONDS_RANGE, closed="left")).then(seconds)
            for seconds in candidates
        )
    ).to_series()


def _convert_seconds(unix_seconds: pl.Series) -> pl.Series:
    """Return times with no time zone."""
    return (unix_seconds * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us"))


def _infer_day_first(dates: pl.Series) -> bool:
    """Identify the day as the only component that exceeds 12 in some date."""
    first_exceeds_12, second_exceeds_12 = (
        (dates.str.extract(_AMBIGUOUS_DATE_PATTERN, group).cast(int, strict=False) > 12).any()
        for group in (1, 2)
    )
    if first_exceeds_12 == second_exceeds_12:
        raise InputError(
            f"the date {dates[0]!r} could have the day or the month first. "
            'Set the order in a mapping, such as time_format = "%d/%m/%Y %H:%M".'
        )
    return first_exceeds_12
