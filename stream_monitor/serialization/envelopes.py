"""Extract a document's records from arrays and Kafka Connect, Debezium or Telegraf envelopes."""

import base64
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from typing import Any, TypeGuard

from stream_monitor.serialization.documents import MessageError

type Record = dict[str, Any]

# Marks a deleted row, as Debezium's ExtractNewRecordState does. `SUPERSEDED` marks the row before
# an update, which is deleted too if it can be identified.
DELETED_KEY, SUPERSEDED = "__deleted", "superseded"
_CONNECT_KEYS = {"schema", "payload"}
_CONNECT_DECIMAL = "org.apache.kafka.connect.data.Decimal"
_CONNECT_DATES = ("org.apache.kafka.connect.data.Date", "io.debezium.time.Date")
_DEBEZIUM_DECIMAL = "io.debezium.data.VariableScaleDecimal"
_DEBEZIUM_UPSERTS = ("c", "r", "u")  # create, snapshot read and update


def extract_records(document: Any) -> Iterator[Record | MessageError]:
    """Yield at least one item: each record, or the error of an item that is not a record."""
    if isinstance(document, list):
        if not document:
            yield MessageError("empty", "the array has no items")
        for item in document:
            yield from extract_records(item)
    elif not isinstance(document, dict):
        yield MessageError("invalid", "a message is a JSON object, or an array of objects")
    elif "engine_id" in document:
        yield document
    elif "payload" in document and document.keys() <= _CONNECT_KEYS:
        yield from extract_records(_convert_connect(document["payload"], document.get("schema")))
    elif "op" in document and ("after" in document or "before" in document):
        yield from _extract_debezium(document)
    elif isinstance(document.get("fields"), dict) and isinstance(document.get("tags"), dict):
        yield _flatten_telegraf(document)
    elif document.keys() == {"metrics"} and isinstance(document["metrics"], list):
        yield from extract_records(document["metrics"])  # Telegraf's batch format
    else:
        yield document


def is_deleted(record: Record) -> bool:
    return record.get(DELETED_KEY) in ("true", True, SUPERSEDED)


def convert_unscaled_decimal(unscaled: bytes, scale: Any) -> Decimal:
    """Convert a big-endian integer with `scale` decimal digits. Raises ValueError if invalid."""
    if type(scale) is not int or abs(scale) > 1000:
        raise ValueError(f"the scale {scale!r:.40} is not a small integer")
    return Decimal(f"{int.from_bytes(unscaled, signed=True)}E{-scale}")


def _extract_debezium(change: Record) -> Iterator[Record | MessageError]:
    before, after = change.get("before"), change.get("after")
    if change["op"] in _DEBEZIUM_UPSERTS:
        if change["op"] == "u" and _may_change_identity(before, after):
            yield before | {DELETED_KEY: SUPERSEDED}
        yield from extract_records(after)
    elif change["op"] == "d" and isinstance(before, dict):
        yield before | {DELETED_KEY: True}
    else:
        yield MessageError("invalid", f"the Debezium operation {change['op']!r:.40} has no row")


def _may_change_identity(before: Any, after: Any) -> TypeGuard[Record]:
    """A mapping decides which columns identify a reading, but a measurement is not among them."""
    return (
        isinstance(before, dict)
        and isinstance(after, dict)
        and any(
            not isinstance(value, float | Decimal | dict | None) and value != after.get(key)
            for key, value in before.items()
        )
    )


def _flatten_telegraf(metric: Record) -> Record:
    """The metric's `timestamp` is the `time`, unless a tag or a field has that name."""
    record = metric["tags"] | metric["fields"]
    if "time" not in map(str.casefold, record):
        record["time"] = metric.get("timestamp")
    return record


def _convert_connect(value: Any, schema: Any) -> Any:
    """Convert the logical types that Kafka Connect writes as base64 or as a count of days.

    A value that does not fit its schema is unchanged, and is parsed as any other value.
    """
    if not isinstance(schema, dict) or value is None:
        return value
    name = schema.get("name")
    if name is None and not isinstance(value, dict | list):
        return value
    with suppress(ValueError, TypeError, KeyError, OverflowError):
        if name == _CONNECT_DECIMAL and isinstance(value, str):
            scale = int(schema["parameters"]["scale"])
            return convert_unscaled_decimal(base64.b64decode(value), scale)
        if name == _DEBEZIUM_DECIMAL:
            return convert_unscaled_decimal(base64.b64decode(value["value"]), value["scale"])
        if name in _CONNECT_DATES:
            return date(1970, 1, 1) + timedelta(days=value)
        if isinstance(value, list):
            return [_convert_connect(item, schema.get("items")) for item in value]
        if isinstance(value, dict):
            schemas = {field["field"]: field for field in schema.get("fields", ())}
            return {
                key: _convert_connect(item, schemas.get(key, schema.get("values")))
                for key, item in value.items()
            }
    return value
