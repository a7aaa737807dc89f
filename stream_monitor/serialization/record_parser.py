"""Parse a record, flat or with a `sensors` object, into a reading, an event or both."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache, partial
from typing import Any, NamedTuple

import msgspec

from stream_monitor import values
from stream_monitor.bundle.manifest import Sensor
from stream_monitor.events import format_event_id
from stream_monitor.identifiers import format_engine_prefix, format_reading_suffix
from stream_monitor.messages import MAX_NAME_LENGTH, MAX_SENSORS, Event
from stream_monitor.serialization.documents import MessageError
from stream_monitor.serialization.envelopes import DELETED_KEY, SUPERSEDED, Record, is_deleted

_READING_FIELDS = (
    "engine_id", "cycle", "sensors", "phase", "time", "aircraft", "position", "backfill",
)  # fmt: skip
_DAEMON_FIELDS = ("id", "revision", "withdrawn")  # of an event; ignored in the input
_EVENT_ONLY_FIELDS = [
    name for name in Event.__struct_fields__ if name not in (*_READING_FIELDS, *_DAEMON_FIELDS)
]
_WHOLE_ROW_ADVICE = "Have the database log whole rows, as with REPLICA IDENTITY FULL"
_CACHED_KEY_SETS = 64  # a producer has a few; each can take as much memory as a message


class ParsedReading(NamedTuple):
    engine_id: str
    cycle: int | None
    sensors: list[float]  # in the bundle's order; NaN where missing
    phase: str | None
    time: datetime | None
    aircraft: str | None
    position: str | int | None
    backfill: bool


class KeyMatch(NamedTuple):
    keys: dict[str, str]  # the key of each name that has one
    ordered_keys: list[Any]  # each name's key, or None
    ambiguous_keys: dict[str, list[str]]  # of each name that several keys match, but none exactly
    unknown_keys: list[str]

    def get_value(self, record: Record, name: str) -> Any:
        if (key := self.keys.get(name)) is not None:
            return record[key]
        if keys := self.ambiguous_keys.get(name):
            detail = f"the keys {keys[0]!r:.40} and {keys[1]!r:.40} both match {name}"
            raise MessageError("invalid", detail)
        return None


def create_key_matcher(names: Sequence[str]) -> Callable[[tuple[str, ...]], KeyMatch]:
    """Return a cached function that matches a record's keys to `names`.

    An exact match is preferred. Names that differ only in case, such as P2 and p2, need one.
    """
    exact_names = dict.fromkeys(names)
    counts = Counter(map(values.normalize_name, exact_names))
    loose_names = {k: name for name in exact_names if counts[k := values.normalize_name(name)] == 1}
    return lru_cache(_CACHED_KEY_SETS)(partial(_match_keys, exact_names, loose_names))


def _match_keys(
    exact_names: dict[str, None], loose_names: dict[str, str], keys: tuple[str, ...]
) -> KeyMatch:
    match = KeyMatch({key: key for key in keys if key in exact_names}, [], {}, [])
    candidates: dict[str, list[str]] = {}
    for key in keys:
        if key not in exact_names:
            name = loose_names.get(values.normalize_name(key))
            if name is None or name in match.keys:
                match.unknown_keys.append(key[:MAX_NAME_LENGTH])
            else:
                candidates.setdefault(name, []).append(key)
    for name, name_keys in candidates.items():
        if len(name_keys) == 1:
            match.keys[name] = name_keys[0]
        else:
            match.ambiguous_keys[name] = name_keys
    match.ordered_keys.extend(map(match.keys.get, exact_names))
    return match


class RecordParser:
    """Parses the records of one engine type."""

    def __init__(self, sensors: Sequence[Sensor]) -> None:
        self._sensor_names = [sensor.name for sensor in sensors]
        self._required_names = {sensor.name for sensor in sensors if not sensor.optional}
        self._match_sensors = create_key_matcher(self._sensor_names)
        self._match_fields = create_key_matcher([*_READING_FIELDS, *_EVENT_ONLY_FIELDS])

    def parse_record(
        self, record: Record, unknown_keys: Counter[str]
    ) -> Iterator[ParsedReading | Event]:
        """Yield the reading, and then the event. `MessageError` can follow the reading.

        If the reading has no key for a sensor, its unmatched keys are counted in `unknown_keys`.
        A deleted record gives the events that remove its reading and its event.
        """
        if not is_deleted(record):
            yield from self._parse_messages(record, unknown_keys)
            return
        try:
            yield from list(map(_create_deletion, self._parse_messages(record, Counter())))
        except MessageError as error:
            if record[DELETED_KEY] != SUPERSEDED:
                detail = (
                    f"the deleted row cannot be identified: {error.detail}. {_WHOLE_ROW_ADVICE}"
                )
                raise MessageError(error.reason, detail) from None

    def _parse_messages(
        self, record: Record, unknown_keys: Counter[str]
    ) -> Iterator[ParsedReading | Event]:
        fields = _RecordFields(record, self._match_fields(tuple(record)))
        engine_id = fields.parse_field("engine_id", values.parse_identifier)
        if engine_id is None:
            keys = ", ".join(f"{key!r:.40}" for key in list(record)[:10]) or "none"
            raise MessageError("invalid", f"`engine_id` is missing or empty; the keys are {keys}")
        sensors = fields.parse_field("sensors", _parse_sensors_object)
        sensor_match = self._match_sensors(tuple(record if sensors is None else sensors))
        reading = ParsedReading(
            engine_id,
            fields.parse_field("cycle", values.parse_cycle),
            self._parse_sensor_values(record if sensors is None else sensors, sensor_match),
            fields.parse_field("phase", _parse_flat_phase if sensors is None else _parse_phase),
            fields.parse_field("time", values.parse_time),
            fields.parse_field("aircraft", values.parse_identifier),
            fields.parse_field("position", _parse_position),
            bool(fields.parse_field("backfill", values.parse_flag)),
        )
        has_event = fields.has_event()
        if not has_event or not all(map(math.isnan, reading.sensors)):
            if reading.cycle is None and reading.time is None:
                raise MessageError("invalid", "a reading needs a `cycle` or a `time`")
            if sensors is not None and len(sensor_match.keys) < len(self._sensor_names):
                unknown_keys.update(sensor_match.unknown_keys)
            elif sensors is None and not self._required_names <= sensor_match.keys.keys():
                unknown_keys.update(set(sensor_match.unknown_keys) & set(fields.match.unknown_keys))
            yield reading
        if has_event:
            yield _parse_event(fields, reading)

    def extract_identity(self, record: Record) -> tuple[str | None, int | None]:
        """Return the engine id and the cycle of a rejected record, as far as they are valid."""
        fields, engine_id, cycle = (
            _RecordFields(record, self._match_fields(tuple(record))),
            None,
            None,
        )
        with suppress(MessageError):
            if engine_id := fields.parse_field("engine_id", values.parse_identifier):
                cycle = fields.parse_field("cycle", values.parse_cycle)
        return engine_id, cycle

    def _parse_sensor_values(self, source: Record, match: KeyMatch) -> list[float]:
        numbers: list[Any] = list(map(source.get, match.ordered_keys))
        for index, value in enumerate(numbers):
            if type(value) is not float or value - value:  # NaN for an infinite value
                name = self._sensor_names[index]
                value = match.get_value(source, name)
                number = _parse_value(f"sensor {name!r}", value, values.parse_number)
                numbers[index] = math.nan if number is None else number
        return numbers


class _RecordFields(NamedTuple):
    record: Record
    match: KeyMatch

    def parse_field[T](self, name: str, parse: Callable[[Any], T]) -> T | None:
        value = self.match.get_value(self.record, name)
        return None if value is None else _parse_value(name, value, parse)

    def has_event(self) -> bool:
        try:
            return self.parse_field("event", values.parse_event_kind) is not None
        except MessageError:
            return True


def _create_deletion(message: ParsedReading | Event) -> Event:
    """Unlike a `void`, this event lets the row be inserted again."""
    if isinstance(message, Event):
        target = format_event_id("", message).removeprefix(
            format_engine_prefix("", message.engine_id)
        )
    elif message.phase or any(abs(value) > 0 for value in message.sensors):  # else NaN or a default
        target = format_reading_suffix(message.cycle, message.phase, message.time)
    else:
        raise MessageError("invalid", "it has only its key, so its phase is unknown")
    return Event(engine_id=message.engine_id, event="rebuild", keep_readings=True, target=target)


def _parse_value[T](name: str, value: Any, parse: Callable[[Any], T]) -> T:
    try:
        return parse(value)
    except values.InvalidValueError as error:
        raise MessageError("invalid", f"{name} is {value!r:.40}, which is not {error}") from None


def _parse_sensors_object(value: Any) -> Record:
    if not isinstance(value, dict):
        raise values.InvalidValueError("an object")
    if len(value) > MAX_SENSORS:
        detail = f"{len(value):,} sensors; the limit is {MAX_SENSORS}"
        raise MessageError("too_many_sensors", detail)
    return value


_parse_phase = values.parse_identifier  # ids and stored states contain the spelling that was sent


def _parse_flat_phase(value: Any) -> str | None:
    """A flat record is a table's row, so a standard phase gets its standard spelling."""
    phase = _parse_phase(value)
    key = phase and values.get_phase_key(phase)
    return key if key in values.STANDARD_PHASES else phase


def _parse_position(value: Any) -> str | int | None:
    text = values.parse_identifier(value)
    if text is None or isinstance(value, str) or not re.fullmatch(r"-?\d{1,18}", text):
        return text
    return int(text)


def _parse_components(value: Any) -> Any:
    return re.findall(r"\w+", value) if isinstance(value, str) else value


def _parse_event(fields: _RecordFields, reading: ParsedReading) -> Event:
    parsers: dict[str, Callable[[Any], Any]] = {
        "event": values.parse_event_kind,
        "components": _parse_components,
        "sensor": values.parse_identifier,
        "by": values.parse_identifier,
        "discard_events": values.parse_flag,
    }
    members = reading._asdict() | {
        name: fields.parse_field(name, parsers.get(name, lambda value: value))
        for name in _EVENT_ONLY_FIELDS
    }
    try:
        return msgspec.convert({k: v for k, v in members.items() if v is not None}, Event)
    except msgspec.ValidationError as error:
        raise MessageError("invalid", str(error)[:300]) from None
