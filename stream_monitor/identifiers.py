"""The ids of assessments. They are deterministic, so a replay gives the same ids."""

import re
from datetime import datetime
from typing import NamedTuple
from urllib.parse import quote, unquote

NO_CYCLE_TEXT = "-"
_UNRESERVED = re.compile(r"[\w.-]*", re.ASCII)
_READING_SUFFIX = re.compile(r"(-|[0-9]{1,9})(?:/[^/@]+)?(?:@(.+))?")


class ReadingKey(NamedTuple):
    cycle: int | None
    time: datetime | None


def escape_name(name: str) -> str:
    return name if _UNRESERVED.fullmatch(name) else quote(name, safe="")


def format_engine_prefix(engine_type: str, engine_id: str) -> str:
    """The start of the id of each of the engine's assessments, alerts and events."""
    return f"{engine_type}/{escape_name(engine_id)}/"


def format_reading_suffix(
    cycle: int | None, phase: str | None, time: datetime | None = None
) -> str:
    """The rest of an assessment's id. Pass `time`, in UTC, only if the id needs it."""
    suffix = NO_CYCLE_TEXT if cycle is None else str(cycle)
    if phase:
        suffix += f"/{escape_name(phase)}"
    return f"{suffix}@{time.replace(tzinfo=None).isoformat()}Z" if time else suffix


def parse_reading_suffix(suffix: str) -> ReadingKey | None:
    if not (match := _READING_SUFFIX.fullmatch(suffix)):
        return None
    try:
        time = datetime.fromisoformat(match[2]) if match[2] else None
    except ValueError:
        return None
    if time and not match[2].endswith("Z"):
        return None
    return ReadingKey(None if match[1] == NO_CYCLE_TEXT else int(match[1]), time)


def parse_reading_phase(suffix: str) -> str:
    """`suffix` is one that `parse_reading_suffix` accepts. The result is empty for no phase."""
    return unquote(suffix.partition("@")[0].partition("/")[2])
