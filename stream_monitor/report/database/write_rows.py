"""Records the events that the API sends, and matches each with the daemon's answer."""

from datetime import UTC, datetime
from typing import Any

import msgspec
import sqlalchemy as sa

from stream_monitor.events import format_event_id
from stream_monitor.messages import Event
from stream_monitor.report.database import schema
from stream_monitor.report.database.connection import convert_to_database_time, match_engine
from stream_monitor.report.payloads import WriteRecord


def insert_write(
    connection: sa.Connection, engine_type: str, event: Event, partition: int, offset: int
) -> WriteRecord:
    """`partition` and `offset` locate `event` on its readings topic."""
    statement = schema.writes.insert().values(
        engine_type=engine_type,
        engine_id=event.engine_id,
        author=event.by,
        requested_at=datetime.now(UTC),
        status="pending",
        source_partition=partition,
        source_offset=offset,
        message=msgspec.json.encode(event).decode(),
    )
    return build_write_record(connection.execute(statement.returning(schema.writes)).one())


def build_write_record(row: sa.Row[Any]) -> WriteRecord:
    event = msgspec.json.decode(row.message, type=Event)
    requested_at = convert_to_database_time(row.requested_at)
    assert requested_at
    return WriteRecord(row.id, row.engine_type, event, requested_at, row.status, row.detail)


def resolve_pending_writes(connection: sa.Connection) -> None:
    """Mark a write as rejected if a reject names its offset, or applied if its event is stored."""
    writes, rejects = schema.writes, schema.event_rejects
    is_same_source = (column == writes.c[column.name] for column in rejects.primary_key)
    query = (
        sa.select(writes, rejects.c.detail.label("reject_detail"))
        .outerjoin(rejects, sa.and_(*is_same_source))
        .where(writes.c.status == "pending")
    )
    for row in connection.execute(query).all():
        update = writes.update().where(writes.c.id == row.id)
        if row.reject_detail is not None:
            connection.execute(update.values(status="rejected", detail=row.reject_detail))
        elif _is_applied(connection, row.engine_type, build_write_record(row).event):
            connection.execute(update.values(status="applied"))


def _is_applied(connection: sa.Connection, engine_type: str, sent: Event) -> bool:
    """The daemon publishes no second copy of a repeat, so an earlier copy counts too."""
    events = schema.events
    query = sa.select(events.c.id).where(
        match_engine(events, engine_type, sent.engine_id),
        events.c.id == format_event_id(engine_type, sent),
    )
    return connection.execute(query).first() is not None
