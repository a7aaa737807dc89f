"""Confluent's wire format: a zero byte, a schema id of four bytes, and the payload."""

from collections.abc import Callable, Mapping
from typing import Any

from stream_monitor.serialization.documents import MessageError, check_size, parse_json

FRAME_BYTES = 5

type PayloadDecoder = Callable[[bytes], Any]
type PayloadDecoders = Mapping[int, PayloadDecoder | MessageError]  # by schema id


def parse_value(value: bytes | None, decoders: PayloadDecoders) -> Any:
    """Return the document in `value`, which is JSON or framed. Raises `MessageError`."""
    value = check_size(value)
    if (schema_id := get_schema_id(value)) is None:
        return parse_json(value)
    if (decoder := decoders.get(schema_id)) is None:
        raise MessageError(
            "not_json",
            f"the value has Confluent's schema registry framing, with the schema id {schema_id}: "
            "give `run` the option --schema-registry",
        )
    if isinstance(decoder, MessageError):
        raise MessageError(decoder.reason, decoder.detail)  # a cached one would keep tracebacks
    return decoder(value[FRAME_BYTES:])


def get_schema_id(value: bytes | None) -> int | None:
    """Return None unless `value` is framed. No JSON text starts with a zero byte."""
    if value and value[0] == 0 and len(value) >= FRAME_BYTES:
        return int.from_bytes(value[1:FRAME_BYTES])
    return None
