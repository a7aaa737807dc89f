"""Select the inputs of divergence, and pack them into records of the aircraft topic."""

import secrets
from collections.abc import Iterable, Iterator
from itertools import batched

import msgspec

from stream_monitor.divergence.flights import AircraftReading
from stream_monitor.messages import Event
from stream_monitor.pipeline.alert_ids import DIVERGENCE_ID_SUFFIX

READINGS_KEY, EVENTS_KEY = "readings/", "events/"
MAX_RECORD_BYTES = 100_000

type Record = tuple[str, bytes]  # the value is JSON Lines

reading_decoder = msgspec.json.Decoder(AircraftReading)
encode_json = msgspec.json.Encoder().encode


def select_readings(assessments: Iterable[bytes]) -> list[AircraftReading]:
    """`assessments` are published JSON. A revision counts, since it may remove the aircraft."""
    readings = map(reading_decoder.decode, assessments)
    return [reading for reading in readings if reading.aircraft or reading.revision]


def select_events(events: Iterable[Event]) -> list[Event]:
    return [
        event
        for event in events
        if event.event == "retire" or (event.alert_id or "").endswith(DIVERGENCE_ID_SUFFIX)
    ]


def create_input_records(assessments: Iterable[bytes], events: Iterable[Event]) -> list[Record]:
    return [
        *pack_records(READINGS_KEY, select_readings(assessments)),
        *pack_records(EVENTS_KEY, select_events(events)),
    ]


def pack_records(key_prefix: str, items: Iterable[object]) -> Iterator[Record]:
    """Each record has a key of its own, so compaction keeps them all."""
    lines = list(map(encode_json, items))
    line_count = max(MAX_RECORD_BYTES // max(map(len, lines), default=1), 1)
    for chunk in batched(lines, line_count, strict=False):
        yield key_prefix + secrets.token_urlsafe(12), b"\n".join(chunk)
