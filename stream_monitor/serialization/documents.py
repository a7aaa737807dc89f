"""Parse a message's bytes into a document of dicts, lists and scalars, within the input limits."""

import json
from itertools import chain
from typing import Any

import msgspec

from stream_monitor.messages import MAX_MESSAGE_BYTES, MAX_NESTING


class MessageError(Exception):
    """A message, or one record of it, is rejected. The fields are those of a `RowError`."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason, self.detail = reason, detail


def check_size(value: bytes | None) -> bytes:
    if not value:
        raise MessageError("empty", "the message has no value")
    if len(value) > MAX_MESSAGE_BYTES:
        raise MessageError("too_large", f"{len(value):,} bytes; the limit is {MAX_MESSAGE_BYTES:,}")
    return value


def parse_json(value: bytes) -> Any:
    """Apply `decode_json`, and check the limit on nesting."""
    document = decode_json(value)
    if value.count(b"{") + value.count(b"[") > MAX_NESTING:
        _check_nesting(document)
    return document


def decode_json(value: bytes) -> Any:
    """`NaN` and `Infinity`, which Python writes but JSON lacks, become null."""
    try:
        return msgspec.json.decode(value)
    except RecursionError:
        raise _create_nesting_error() from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        detail = str(error)
    try:
        # Encoding again refuses an unpaired surrogate, which `json` accepts.
        return msgspec.json.decode(msgspec.json.encode(json.loads(value.decode("utf-8-sig"))))
    except ValueError, RecursionError, msgspec.MsgspecError:
        raise MessageError("not_json", detail) from None


def _check_nesting(document: Any) -> None:
    containers = [document] if isinstance(document, dict | list) else []
    for _ in range(MAX_NESTING):
        members = chain.from_iterable(c.values() if isinstance(c, dict) else c for c in containers)
        containers = [member for member in members if isinstance(member, dict | list)]
    if containers:
        raise _create_nesting_error()


def _create_nesting_error() -> MessageError:
    return MessageError("too_deep", f"nested more than {MAX_NESTING} levels deep")
