"""Look up the schemas of framed values in a Confluent-compatible registry, in the background."""

import math
import time
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from stream_monitor.errors import TransientError, UserError
from stream_monitor.serialization.avro import AvroDecoder
from stream_monitor.serialization.documents import MessageError, parse_json
from stream_monitor.serialization.framing import PayloadDecoder, PayloadDecoders, get_schema_id

BLOCKING_SECONDS = 0.1  # the longest that the caller, which is the event loop, waits for lookups
REQUEST_TIMEOUT_SECONDS = 4  # below the daemon's timeout for its exit
ERROR_CACHE_SECONDS = 10  # after this, an id that was unknown or unusable is looked up again
MAX_REFERENCES = 100
# Any other 404, such as that of a wrong path or of a proxy, says nothing about the schema.
_NOT_FOUND_CODES = (40401, 40402, 40403)  # a subject, a version and a schema


@dataclass
class _Lookup:
    future: Future[PayloadDecoder | MessageError]
    expiry_time: float = math.inf  # monotonic; set when an error is first used


class SchemaRegistry:
    """Caches a decoder for each schema id. Only one thread may call its methods."""

    def __init__(
        self,
        url: str,
        ca_file: Path | None = None,
        username: str | None = None,
        password: str | None = None,
    ) -> None:
        """`url` can list several addresses of one registry, with commas."""
        settings: dict[str, Any] = {
            "url": url,
            "timeout": REQUEST_TIMEOUT_SECONDS,
            "max.retries": 0,
        }
        if ca_file:
            settings["ssl.ca.location"] = str(ca_file)
        if username:
            settings["basic.auth.user.info"] = f"{username}:{password}"
        try:
            for address in url.split(","):
                _check_address(address.strip())
            self._client = SchemaRegistryClient(settings)
        except (ValueError, OSError) as error:
            raise UserError(f"cannot use the schema registry: {error}") from None
        self._url = url
        self._executor = ThreadPoolExecutor(4, "schema-registry")
        self._lookups: dict[int, _Lookup] = {}
        self._last_failure: str | None = None  # reported while the next lookup runs

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)

    def load_decoders(self, values: Iterable[bytes | None]) -> PayloadDecoders:
        """Return, for the schema id of each framed value, its decoder or the error to reject with.

        Raises `TransientError` if a lookup failed, or is still running. It then continues, and a
        later call gets its result.
        """
        lookups = self._start_lookups({*map(get_schema_id, values)} - {None})
        if pending_ids := [key for key, lookup in lookups.items() if not lookup.future.done()]:
            wait_text = f"waiting for {self._url} to send the schema {pending_ids[0]}"
            raise TransientError(self._last_failure or wait_text)
        errors = {key: e for key, lookup in lookups.items() if (e := lookup.future.exception())}
        for schema_id in errors:
            del self._lookups[schema_id]
        if errors:
            schema_id, error = errors.popitem()
            self._last_failure = (
                f"cannot get the schema {schema_id} from {self._url}: "
                f"{type(error).__name__}: {error!s:.300}"
            )
            raise TransientError(self._last_failure)
        if all(entry.future.done() for entry in self._lookups.values()):
            self._last_failure = None
        for lookup in lookups.values():
            if isinstance(lookup.future.result(), MessageError):
                lookup.expiry_time = min(lookup.expiry_time, time.monotonic() + ERROR_CACHE_SECONDS)
        return {schema_id: lookup.future.result() for schema_id, lookup in lookups.items()}

    def _start_lookups(self, schema_ids: set[Any]) -> dict[int, _Lookup]:
        now = time.monotonic()
        self._lookups = {k: entry for k, entry in self._lookups.items() if entry.expiry_time > now}
        started = {
            schema_id: _Lookup(self._executor.submit(self._fetch_decoder, schema_id))
            for schema_id in schema_ids - self._lookups.keys()
        }
        self._lookups |= started
        wait([lookup.future for lookup in started.values()], BLOCKING_SECONDS)
        return {schema_id: self._lookups[schema_id] for schema_id in schema_ids}

    def _fetch_decoder(self, schema_id: int) -> PayloadDecoder | MessageError:
        """Any exception is a failure of the registry, and not of the message."""
        detail = f"the registry has no schema {schema_id}, or lacks one that it refers to"
        if schema_id >= 2**31:  # ids are signed, and a registry cannot parse this one
            return MessageError("unknown_schema", detail)
        try:
            return self._create_decoder(self._client.get_schema(schema_id))
        except MessageError as error:
            return error
        except SchemaRegistryError as error:
            if error.error_code not in _NOT_FOUND_CODES:
                raise
            return MessageError("unknown_schema", detail)

    def _create_decoder(self, schema: Schema) -> PayloadDecoder:
        if schema.schema_str is None:
            raise ValueError("the response has no schema")
        if schema.schema_type == "JSON":
            return parse_json
        if schema.schema_type not in ("AVRO", None):
            detail = f"its schema is {schema.schema_type}; only Avro and JSON Schema are read"
            raise MessageError("invalid", detail)
        return AvroDecoder(self._fetch_schema_texts(schema, set())).decode_value

    def _fetch_schema_texts(self, schema: Schema, visited: set[Any]) -> list[str]:
        """Return the texts of the schemas that `schema` refers to, and then its own."""
        texts = []
        for reference in schema.references or ():
            key: Any = (reference.subject, reference.version)
            if key not in visited:
                visited.add(key)
                if len(visited) > MAX_REFERENCES:
                    detail = f"the Avro schema refers to more than {MAX_REFERENCES} others"
                    raise MessageError("too_large", detail)
                referenced = self._client.get_version(key[0], key[1], deleted=True)
                texts += self._fetch_schema_texts(referenced.schema, visited)
        return [*texts, schema.schema_str or ""]


def _check_address(address: str) -> None:
    if "@" in address:  # the address is logged, and visible to all local users
        raise ValueError(
            "its URL may not hold a password. Use --schema-registry-username and "
            "STREAM_MONITOR_SCHEMA_REGISTRY_PASSWORD."
        )
    parts = urlsplit(address)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f"{address!r} is not an http:// or https:// URL")
