"""Decode Avro values with their writer's schema."""

import io
import json
from collections.abc import Sequence
from typing import Any

import fastavro

from stream_monitor.messages import MAX_NESTING
from stream_monitor.serialization.documents import MessageError
from stream_monitor.serialization.envelopes import convert_unscaled_decimal

MAX_SCHEMA_TYPES = 10_000  # with each use of a named type counted again


class AvroDecoder:
    def __init__(self, schema_texts: Sequence[str]) -> None:
        """The last schema is the value's, and the others define the named types that it uses.

        Raises `MessageError` if it is invalid, or could make a small value expand without limit.
        """
        self._named_types: dict[str, Any] = {}
        self._type_count = 0
        self._has_variable_decimals = False
        try:
            for text in schema_texts:
                self._schema = fastavro.parse_schema(json.loads(text), self._named_types)
        except Exception as error:  # fastavro raises unrelated exception types
            raise MessageError("invalid", f"the Avro schema is invalid: {error!r:.200}") from None
        self._check_type(self._schema, depth=0)

    def decode_value(self, payload: bytes) -> Any:
        stream = io.BytesIO(payload)
        try:
            document = fastavro.schemaless_reader(stream, self._schema)
            if self._has_variable_decimals:
                document = _convert_variable_decimals(document)
        except Exception as error:  # as above
            detail = f"the value does not fit its Avro schema: {error!r:.200}"
            raise MessageError("invalid", detail) from None
        if unread_count := len(payload) - stream.tell():
            detail = f"the value does not fit its Avro schema: {unread_count:,} bytes are left over"
            raise MessageError("invalid", detail)
        return document

    def _check_type(self, schema: Any, depth: int) -> bool:
        """Check the limits, and return whether a value of `schema` takes at least one byte."""
        self._type_count += 1
        if depth > MAX_NESTING:
            detail = f"the Avro schema is recursive, or nested more than {MAX_NESTING} levels deep"
            raise MessageError("too_deep", detail)
        if self._type_count > MAX_SCHEMA_TYPES:
            detail = f"the Avro schema has more than {MAX_SCHEMA_TYPES:,} types"
            raise MessageError("too_large", detail)
        if isinstance(schema, str):
            schema = self._named_types.get(schema, {"type": schema})
        if isinstance(schema, list):
            for branch in schema:
                self._check_type(branch, depth)
            return True
        match schema["type"]:
            case "record" | "error":
                self._has_variable_decimals |= schema["name"].endswith(".VariableScaleDecimal")
                return sum(self._check_type(f["type"], depth + 1) for f in schema["fields"]) > 0
            case "array" if not self._check_type(schema["items"], depth + 1):
                raise MessageError("invalid", "the Avro schema has an array of empty items")
            case "map":
                self._check_type(schema["values"], depth + 1)
            case "fixed":
                return schema["size"] > 0
        return schema["type"] != "null"


def _convert_variable_decimals(value: Any) -> Any:
    """Convert Debezium's records for a column of type NUMERIC with no scale."""
    if isinstance(value, list):
        return list(map(_convert_variable_decimals, value))
    if not isinstance(value, dict):
        return value
    if value.keys() == {"scale", "value"} and isinstance(value["value"], bytes):
        return convert_unscaled_decimal(value["value"], value["scale"])
    return {key: _convert_variable_decimals(item) for key, item in value.items()}
