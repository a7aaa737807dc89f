"""The read model in SQLite or PostgreSQL, for `serve`."""

import hashlib
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from stream_monitor.bundle.manifest import Manifest
from stream_monitor.messages import Alert, AlertState, Assessment, Event
from stream_monitor.report.database import schema
from stream_monitor.report.database.connection import (
    begin_exclusive_transaction,
    describe_location,
    match_engine,
    open_sql_engine,
    parse_database_url,
    upsert_rows,
)
from stream_monitor.report.database.engine_rows import load_series, update_engine_row
from stream_monitor.report.database.message_rows import OutputMessage, store_messages
from stream_monitor.report.database.write_rows import (
    build_write_record,
    insert_write,
    resolve_pending_writes,
)
from stream_monitor.report.payloads import (
    EngineDetail,
    EngineSeries,
    EngineSummary,
    EngineTypeInfo,
    MarginHistory,
    PastWash,
    WriteRecord,
)

MAX_ENGINES_PER_REFRESH = 1000


class FetchedRecords(NamedTuple):
    """One partition's records from one poll."""

    topic: str
    partition: int
    topic_id: str
    outputs: Sequence[tuple[int, OutputMessage[Any]]]  # those that were decoded, with their offsets
    next_offset: int
    published_unix_time: float  # of the last record


class StoredOffset(NamedTuple):
    topic_id: str
    next_offset: int


class FleetDatabase:
    """Every method is one transaction, and may be called from any thread or process."""

    def __init__(self, location: str, prefix: str, manifests: Iterable[Manifest] = ()) -> None:
        url = parse_database_url(location)
        self.location = describe_location(url)
        self.types = {
            manifest.engine_type: EngineTypeInfo.from_manifest(manifest) for manifest in manifests
        }
        sensitivities = {name: info.fuel_sensitivities for name, info in self.types.items()}
        summary_inputs = msgspec.json.encode([version("stream-monitor"), sensitivities])
        self.sql_engine = open_sql_engine(url, prefix, hashlib.sha256(summary_inputs).hexdigest())

    def close(self) -> None:
        self.sql_engine.dispose()

    def store_records(self, fetches: Iterable[FetchedRecords]) -> None:
        """Store the messages and their offsets together. Skip what another process has stored."""
        with begin_exclusive_transaction(self.sql_engine) as connection:
            stored_offsets = _read_offsets(connection)
            for fetch in fetches:
                stored = stored_offsets.get((fetch.topic, fetch.partition))
                start_offset = stored.next_offset if stored else 0
                if outputs := [
                    output for offset, output in fetch.outputs if offset >= start_offset
                ]:
                    store_messages(connection, outputs)
                if fetch.next_offset > start_offset:
                    row = {name: getattr(fetch, name) for name in schema.offsets.c.keys()}  # noqa: SIM118
                    upsert_rows(connection, schema.offsets, [row])

    def refresh_engines(self, max_seconds: float) -> bool:
        """Update the pending writes and the oldest summaries. Return whether none is outdated."""
        table = schema.engines
        stale_query = (
            sa.select(table.c.engine_type, table.c.engine_id)
            .where(table.c.stale_since.is_not(None))
            .order_by(table.c.stale_since)
            .limit(MAX_ENGINES_PER_REFRESH)
        )
        pending_query = sa.select(schema.writes.c.id).where(schema.writes.c.status == "pending")
        if not (self._fetch_values(stale_query.limit(1)) or self._fetch_values(pending_query)):
            return True
        deadline = time.monotonic() + max_seconds
        with begin_exclusive_transaction(self.sql_engine) as connection:
            keys = connection.execute(stale_query).all()
            for engine_type, engine_id in keys:
                info = self.types.get(engine_type)
                sensitivities = info.fuel_sensitivities if info else {}
                update_engine_row(connection, engine_type, engine_id, sensitivities)
                if time.monotonic() > deadline:
                    break
            resolve_pending_writes(connection)
            return connection.execute(stale_query.limit(1)).first() is None

    def read_offsets(self) -> dict[tuple[str, int], StoredOffset]:
        """Return the stored offsets, by topic and partition."""
        with self.sql_engine.connect() as connection:
            return _read_offsets(connection)

    def delete_offsets(self, topic: str) -> None:
        with begin_exclusive_transaction(self.sql_engine) as connection:
            connection.execute(schema.offsets.delete().where(schema.offsets.c.topic == topic))

    def add_write(self, engine_type: str, event: Event, partition: int, offset: int) -> WriteRecord:
        with begin_exclusive_transaction(self.sql_engine) as connection:
            return insert_write(connection, engine_type, event, partition, offset)

    def list_writes(self, limit: int) -> list[WriteRecord]:
        """Return the newest writes first."""
        query = sa.select(schema.writes).order_by(schema.writes.c.id.desc()).limit(limit)
        with self.sql_engine.connect() as connection:
            return list(map(build_write_record, connection.execute(query)))

    def list_summaries(self) -> list[EngineSummary]:
        query = sa.select(schema.engines.c.summary).order_by(*schema.engines.primary_key)
        return self._decode_values(query, EngineSummary)

    def list_washes(self) -> dict[str, list[PastWash]]:
        table = schema.engines
        query = sa.select(table.c.engine_type, table.c.washes).where(table.c.washes.is_not(None))
        washes: dict[str, list[PastWash]] = defaultdict(list)
        decoder = msgspec.json.Decoder(list[PastWash])
        with self.sql_engine.connect() as connection:
            for engine_type, text in connection.execute(query):
                washes[engine_type] += decoder.decode(text)
        return washes

    def list_margin_histories(self, engine_type: str) -> list[MarginHistory]:
        table = schema.engines
        query = sa.select(table.c.margin_history).where(table.c.engine_type == engine_type)
        return self._decode_values(query.order_by(table.c.engine_id), MarginHistory)

    def get_detail(self, engine_type: str, engine_id: str) -> EngineDetail | None:
        table = schema.engines
        query = sa.select(table.c.detail).where(match_engine(table, engine_type, engine_id))
        return next(iter(self._decode_values(query, EngineDetail)), None)

    def get_series(self, engine_type: str, engine_id: str) -> EngineSeries:
        with self.sql_engine.connect() as connection:
            return EngineSeries(
                load_series(connection, schema.assessments, engine_type, engine_id),
                load_series(connection, schema.divergences, engine_type, engine_id),
            )

    def list_alerts(self, states: Sequence[AlertState] | None = None) -> list[Alert]:
        """Return each alert's latest message."""
        table = schema.alerts
        query = sa.select(table.c.message).order_by(*table.primary_key)
        return self._decode_values(
            query.where(table.c.state.in_(states)) if states else query, Alert
        )

    def list_assessments(
        self, engine_type: str, engine_id: str, from_cycle: int, to_cycle: int, limit: int
    ) -> list[Assessment]:
        """Return those that are not withdrawn, by cycle and time."""
        table = schema.assessments
        query = (
            sa.select(table.c.message)
            .where(match_engine(table, engine_type, engine_id), ~table.c.withdrawn)
            .where(table.c.cycle.between(from_cycle, to_cycle))
            .order_by(table.c.cycle, table.c.unix_time, table.c.id)
        )
        return self._decode_values(query.limit(limit), Assessment)

    def count_assessments(self) -> int:
        query = sa.select(sa.func.count()).where(~schema.assessments.c.withdrawn)
        return self._fetch_values(query)[0]

    def get_last_published_time(self, topic: str) -> datetime | None:
        table = schema.offsets
        query = sa.select(sa.func.max(table.c.published_unix_time)).where(table.c.topic == topic)
        (unix_time,) = self._fetch_values(query)
        return None if unix_time is None else datetime.fromtimestamp(unix_time, UTC)

    def _fetch_values(self, query: sa.Select[Any]) -> Sequence[Any]:
        with self.sql_engine.connect() as connection:
            return connection.scalars(query).all()

    def _decode_values[T](self, query: sa.Select[Any], value_type: type[T]) -> list[T]:
        """Decode the JSON in the first column of `query`, omitting nulls."""
        decode = msgspec.json.Decoder(value_type).decode
        return [decode(text) for text in self._fetch_values(query) if text]


def _read_offsets(connection: sa.Connection) -> dict[tuple[str, int], StoredOffset]:
    return {
        (row.topic, row.partition): StoredOffset(row.topic_id, row.next_offset)
        for row in connection.execute(sa.select(schema.offsets))
    }
