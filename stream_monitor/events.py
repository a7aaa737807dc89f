"""The validation and the id of an event, for the daemon and for its senders alike."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from datetime import UTC

import msgspec

from stream_monitor.bundle.manifest import BLEED_VALVE, Manifest, Sensor
from stream_monitor.errors import UserError
from stream_monitor.identifiers import format_engine_prefix, parse_reading_suffix
from stream_monitor.messages import Event

# These change the history itself or an alert, and so have no position among the readings.
CONTROL_EVENTS = frozenset(("acknowledge", "rebuild", "void"))
_EVENT_SUFFIX = re.compile(r"event/\w+/[0-9a-f]{16}")


class InvalidEventError(UserError):
    """An event that lacks a field, or names something that the engine does not have."""


def validate_event(event: Event, manifest: Manifest) -> Event:
    """Return `event` with its components and sensor in the manifest's letter case."""
    if event.event == "void":
        validate_void_target(event, manifest.engine_type)
    return resolve_event_names(event, manifest.components, manifest.sensors)


def resolve_event_names(
    event: Event, components: Iterable[str], sensors: Iterable[Sensor]
) -> Event:
    """The part of `validate_event` that needs no bundle."""
    if event.event == "shop_visit":
        parts = [*components, BLEED_VALVE]
        names = tuple(_resolve_name(name, parts, "component") for name in event.components)
        return msgspec.structs.replace(event, components=names)
    if event.event == "sensor_change":
        sensor = _resolve_name(
            event.sensor or "", [known_sensor.name for known_sensor in sensors], "sensor"
        )
        return msgspec.structs.replace(event, sensor=sensor)
    if event.event == "acknowledge" and not event.alert_id:
        raise InvalidEventError("an acknowledge event needs an alert_id")
    return event


def validate_void_target(event: Event, engine_type: str) -> None:
    prefix, target = format_engine_prefix(engine_type, event.engine_id), event.target or ""
    suffix = target.removeprefix(prefix)
    if suffix == target or not (parse_reading_suffix(suffix) or _EVENT_SUFFIX.fullmatch(suffix)):
        raise InvalidEventError(
            "a void event needs a target: the id of one of its engine's assessments or events, "
            f"which starts with {prefix}"
        )


def format_event_id(engine_type: str, event: Event) -> str:
    """The id derives from what was done and when. Another `by` or `note` is a correction."""
    time = event.time and event.time.replace(tzinfo=event.time.tzinfo or UTC).timestamp()
    identity = (
        event.cycle,
        time,
        sorted({name.casefold() for name in event.components}),
        event.sensor and event.sensor.casefold(),
        event.aircraft,
        event.position and str(event.position),
        event.alert_id or event.target,
    )
    digest = hashlib.blake2b(msgspec.msgpack.encode(identity), digest_size=8).hexdigest()
    return f"{format_engine_prefix(engine_type, event.engine_id)}event/{event.event}/{digest}"


def _resolve_name(name: str, known_names: Sequence[str], kind: str) -> str:
    if name in known_names:
        return name
    matches = [known for known in known_names if known.casefold() == name.casefold()]
    if len(matches) != 1:
        raise InvalidEventError(f"the {kind} {name!r} is not one of: {' '.join(known_names)}")
    return matches[0]
