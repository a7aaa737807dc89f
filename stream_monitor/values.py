"""The rules for names and values that tables, JSON Lines and the readings topic share.

A `parse_` function takes a value of any type, and returns None if it is missing. If it is invalid,
the function raises `InvalidValueError`.
"""

import math
import re
import unicodedata
from datetime import MAXYEAR, MINYEAR, UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from functools import lru_cache
from typing import Any, get_args
from uuid import UUID

from stream_monitor.messages import MAX_CYCLE, MAX_NAME_LENGTH, EventKind

# The patterns are valid in both Python and polars.
MISSING_VALUE_PATTERN = r"(?i)^(|-+|\*+|x+|n/?a|nan|nat|null|none|#n/a|#[a-z/0]+[!?])$"
# A whole number that passed through a float column. In a table, which has no types, it is group 1.
FLOAT_IDENTIFIER_PATTERN = r"^(0|[1-9][0-9]*)\.0+$"
DATE_FORMATS = ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d-%b-%Y", "%d %b %Y", "%b %d, %Y", "%Y%m%d")
STANDARD_PHASES = ("takeoff", "climb", "cruise", "descent")
TRUE_TEXTS = ("true", "yes", "y", "1", "1.0")
FALSE_TEXTS = ("false", "no", "n", "0", "0.0")
# Unix seconds of 1980 and 2100. Their ratio is below 1,000, so a number's magnitude gives its unit,
# and 202603030930 is not taken for milliseconds.
EPOCH_SECONDS_RANGE = (315_532_800, 4_102_444_800)
EPOCH_UNITS_PER_SECOND = (1, 1_000, 1_000_000, 1_000_000_000)
SECONDS_PER_DAY = 86_400

_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MAX_EXACT_FLOAT = 2**53
_MAX_TIME_LENGTH = 100
_NUMBER_TYPES = (float, int, Decimal)  # compared with type(), because bool is a subclass of int
_match_missing = re.compile(MISSING_VALUE_PATTERN).match
_match_grouped_number = re.compile(r"[-+]?[1-9]\d{0,2}([ ']\d{3})+([.,]\d*)?").fullmatch
# A comma that cannot be a thousands separator.
_match_decimal_comma = re.compile(r"(?![-+]?[1-9]\d{0,2},\d{3}$)[-+]?\d+,\d+").fullmatch
_match_date_and_time = re.compile(
    r"(?P<date>[^:]*?)(?:[ T](?P<clock>\d\d?:.*?)(?: ?(?P<half>[AP]M))?)?", re.IGNORECASE
).fullmatch


class InvalidValueError(ValueError):
    """Its message says what was expected, such as "a number"."""


def normalize_name(name: str) -> str:
    """Return the comparison key of `name`: case-folded, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


EVENT_KINDS_BY_KEY = {normalize_name(kind): kind for kind in get_args(EventKind)}


@lru_cache(maxsize=1024)
def get_phase_key(phase: str) -> str:
    """Return the text that is equal for all spellings of one phase."""
    key = normalize_name(phase)
    return key if key in STANDARD_PHASES else unicodedata.normalize("NFC", phase).strip().casefold()


def is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return _match_missing(value.strip()) is not None
    return value is None or value != value


def parse_identifier(value: Any) -> str | None:
    """Parse an engine id, phase or aircraft. Text is unchanged, and 4402.0 becomes "4402"."""
    if value is None or value == "" or value != value:
        return None
    if type(value) in (float, Decimal):
        if not abs(value) < _MAX_EXACT_FLOAT:
            raise InvalidValueError("text, or a number that a float holds exactly")
        value = int(value) if value == int(value) else str(value)
    if type(value) not in (str, int, UUID) or len(text := str(value)) > MAX_NAME_LENGTH:
        raise InvalidValueError(f"a number or text of at most {MAX_NAME_LENGTH} characters")
    return text


def parse_number(value: Any) -> float | None:
    """Parse a number or its text. An infinite value is missing."""
    if is_missing(value):
        return None
    if isinstance(value, str):
        value = unicodedata.normalize("NFKC", value).strip().replace("−", "-")
        if _match_grouped_number(value):
            value = value.replace(" ", "").replace("'", "")
        if _match_decimal_comma(value):
            value = value.replace(",", ".")
        if "_" in value:  # only Python's float() accepts it
            raise InvalidValueError("a number")
    elif type(value) not in _NUMBER_TYPES:
        raise InvalidValueError("a number")
    try:
        number = float(value)
    except OverflowError:
        return None
    except ValueError:
        raise InvalidValueError("a number") from None
    return number if math.isfinite(number) else None


def parse_cycle(value: Any) -> int | None:
    try:
        if (number := parse_number(value)) is None:
            return None
        if number.is_integer() and 0 <= number <= MAX_CYCLE:
            return int(number)
    except InvalidValueError:
        pass
    raise InvalidValueError(f"a whole number from 0 to {MAX_CYCLE:,}")


def parse_flag(value: Any) -> bool | None:
    if is_missing(value):
        return None
    text = str(value).strip().lower()
    if text not in TRUE_TEXTS + FALSE_TEXTS:
        raise InvalidValueError("true or false")
    return text in TRUE_TEXTS


def parse_event_kind(value: Any) -> str | None:
    """Return the `EventKind` in any spelling. A false flag, such as 0, is missing."""
    if is_missing(value) or str(value).strip().lower() in FALSE_TEXTS:
        return None
    if isinstance(value, str) and (kind := EVENT_KINDS_BY_KEY.get(normalize_name(value))):
        return kind
    raise InvalidValueError(f"one of {', '.join(EVENT_KINDS_BY_KEY.values())}")


def parse_time(value: Any, timezone: tzinfo = UTC) -> datetime | None:
    """Parse a date and time, a date (as midnight) or a Unix time, and return it in UTC.

    `timezone` applies to a value that has no offset.
    """
    if is_missing(value):
        return None
    try:
        if type(value) in _NUMBER_TYPES or isinstance(value, str):
            value = _parse_time_text(str(value).strip())
        elif type(value) is date:
            value = datetime.combine(value, time())
        if isinstance(value, datetime):
            return convert_to_utc(value, timezone)
    except ValueError:
        pass
    raise InvalidValueError(
        "an ISO 8601 time or a Unix time from 1980 to 2100 (a mapping can set `time_format`)"
    )


def convert_to_utc(value: datetime, timezone: tzinfo = UTC) -> datetime:
    """Convert `value`, unless that could leave the range of `datetime`."""
    if value.tzinfo is None:
        value = value.replace(tzinfo=timezone)
    return value.astimezone(UTC) if MINYEAR < value.year < MAXYEAR else value


def convert_to_unix_time(value: datetime | None) -> float:
    """Return NaN for None. A time with no offset is in UTC."""
    if value is None:
        return math.nan
    return (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp()


def _parse_time_text(text: str) -> datetime:
    if len(text) > _MAX_TIME_LENGTH:
        raise ValueError(text)
    if len(text) > len("20260303") and re.fullmatch(r"\d+(\.\d*)?([eE]\+?\d\d?)?", text):
        return _convert_epoch(Decimal(text))
    # Java appends a zone's name to its offset, as in +01:00[Europe/Berlin].
    text = re.sub(r"(?<=[\dZ])\[[\w/+-]+\]$", "", text)
    text = re.sub(r" ?(Z|UTC|GMT)$", "+00:00", text, flags=re.IGNORECASE)
    try:
        # fromisoformat accepts any separator, and would take a date's offset for a time of day.
        if re.fullmatch(r"\d{4}-?\d\d-?\d\d([T ].*)?", text):
            return datetime.fromisoformat(text)
    except ValueError:
        pass
    parts = _match_date_and_time(text)
    if not parts or not re.search(r"\d{4}", parts["date"]):
        raise ValueError(text)
    return datetime.combine(_parse_date(parts["date"]), _parse_clock(parts["clock"], parts["half"]))


def _convert_epoch(number: Decimal) -> datetime:
    minimum, maximum = EPOCH_SECONDS_RANGE
    for units_per_second in EPOCH_UNITS_PER_SECOND:
        if minimum <= (seconds := number / units_per_second) < maximum:
            return _UNIX_EPOCH + timedelta(microseconds=round(seconds * 1_000_000))
    raise ValueError(number)


def _parse_date(text: str) -> date:
    if not text.isdigit() or len(text) == len("20260303"):  # %Y%m%d would accept 202613
        for date_format in DATE_FORMATS:
            try:
                return date.strptime(text, date_format)
            except ValueError:
                continue
    raise ValueError(text)


def _parse_clock(text: str | None, half_of_day: str | None) -> time:
    if text is None:
        return time()
    clock = time.fromisoformat(text if text[2:3] == ":" else f"0{text}")
    if half_of_day is None:
        return clock
    if not 1 <= clock.hour <= 12:
        raise ValueError(text)
    return clock.replace(hour=clock.hour % 12 + (12 if half_of_day.upper() == "PM" else 0))
