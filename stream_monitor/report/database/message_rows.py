"""Stores decoded output messages, each at its latest revision."""

import hashlib
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import batched
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from stream_monitor.messages import Alert, Assessment, Divergence, Event, Reject
from stream_monitor.report.alert_history import extend_alert_history, is_withdrawal
from stream_monitor.report.database import schema
from stream_monitor.report.database.connection import (
    Row,
    convert_to_database_time,
    match_engine,
    upsert_rows,
)
from stream_monitor.report.engine_record import get_smoothed_margin
from stream_monitor.report.payloads import AlertHistory

MAX_KEYS_PER_QUERY = 500  # well within each database's limit on parameters


class OutputMessage[M](NamedTuple):
    engine_type: str
    message: M
    json: bytes  # as it was published
    published_at: datetime


def store_messages(connection: sa.Connection, outputs: Sequence[OutputMessage[Any]]) -> None:
    """Store `outputs`, which are from one topic and in order, and outdate their engines."""
    match outputs[0].message:
        case Assessment():
            _store_assessments(connection, outputs)
        case Divergence():
            upsert_rows(connection, schema.divergences, list(map(_build_divergence_row, outputs)))
        case Alert():
            _store_alerts(connection, outputs)
        case Event():
            _store_events(connection, outputs)
        case Reject():
            rows = [row for output in outputs if (row := _build_reject_row(output))]
            return upsert_rows(connection, schema.event_rejects, rows)
    keys = dict.fromkeys((output.engine_type, output.message.engine_id) for output in outputs)
    now = datetime.now(UTC)
    rows = [{"engine_type": key[0], "engine_id": key[1], "stale_since": now} for key in keys]
    upsert_rows(connection, schema.engines, rows)


def _is_unannounced_rebuild(event: Event) -> bool:
    """Release 0.1.0 gave events no id, and withdrew nothing when it rebuilt an engine."""
    return event.event == "rebuild" and event.id is None


def _store_assessments(
    connection: sa.Connection, outputs: Sequence[OutputMessage[Assessment]]
) -> None:
    table = schema.assessments
    rows: list[Row] = []
    for output in outputs:
        if any(map(_is_unannounced_rebuild, output.message.events or ())):
            upsert_rows(connection, table, rows)
            rows = []
            engine = match_engine(table, output.engine_type, output.message.engine_id)
            connection.execute(table.delete().where(engine))
        rows.append(build_assessment_row(output))
    upsert_rows(connection, table, rows)


def _store_events(connection: sa.Connection, outputs: Sequence[OutputMessage[Event]]) -> None:
    table = schema.events
    for output in outputs:
        event = output.message
        if _is_unannounced_rebuild(event):
            engine = match_engine(table, output.engine_type, event.engine_id)
            connection.execute(table.delete().where(engine))
        row = _build_common_row(output) | {
            "id": event.id or hashlib.sha256(output.json).hexdigest(),
            "revision": event.revision,
            "event": event.event,
            "author": event.by,
            "note": event.note,
            "published_at": output.published_at,
        }
        upsert_rows(connection, table, [row])


def _store_alerts(connection: sa.Connection, outputs: Sequence[OutputMessage[Alert]]) -> None:
    table = schema.alerts
    keys = [
        (alert_output.engine_type, alert_output.message.engine_id, alert_output.message.id)
        for alert_output in outputs
    ]
    histories: dict[tuple[str, str, str], AlertHistory] = {}
    for group in batched(set(keys), MAX_KEYS_PER_QUERY, strict=False):
        engine_types, engine_ids, ids = map(set, zip(*group, strict=True))
        query = sa.select(
            table.c.engine_type, table.c.engine_id, table.c.id, table.c.history
        ).where(
            table.c.engine_type.in_(engine_types),
            table.c.engine_id.in_(engine_ids),
            table.c.id.in_(ids),
        )
        for engine_type, engine_id, alert_id, text in connection.execute(query):
            histories[engine_type, engine_id, alert_id] = msgspec.json.decode(
                text, type=AlertHistory
            )
    rows = {}
    for key, output in zip(keys, outputs, strict=True):
        alert = output.message
        history = histories[key] = extend_alert_history(histories.get(key), alert)
        rows[key] = _build_common_row(output) | {
            "withdrawn": is_withdrawal(alert),
            "kind": alert.kind,
            "subject": alert.subject,
            "state": alert.state,
            "level": alert.level,
            "summary": alert.summary,
            "opened_cycle": history.changes[0].cycle,
            "opened_time": convert_to_database_time(history.changes[0].time),
            "history": msgspec.json.encode(history).decode(),
        }
    upsert_rows(connection, table, list(rows.values()))


def _build_common_row(output: OutputMessage[Any]) -> dict[str, Any]:
    message = output.message
    time = convert_to_database_time(message.time)
    return {
        "engine_type": output.engine_type,
        "engine_id": message.engine_id,
        "id": message.id,
        "cycle": message.cycle,
        "time": time,
        "unix_time": time.timestamp() if time else None,
        "withdrawn": message.withdrawn,
        "message": output.json.decode(),
    }


def build_assessment_row(output: OutputMessage[Assessment]) -> Row:
    assessment = output.message
    diagnosis, life, position = assessment.diagnosis, assessment.rul, assessment.position
    return _build_common_row(output) | {
        "revision": assessment.revision,
        "phase": assessment.phase,
        "aircraft": assessment.aircraft,
        "position": None if position is None else str(position),
        "status": assessment.status,
        "fault": diagnosis.fault if diagnosis else None,
        "severity": diagnosis.severity if diagnosis else None,
        "probability": diagnosis.probability if diagnosis else None,
        "life_median": life.median if life else None,
        "life_low": life.low if life else None,
        "life_high": life.high if life else None,
        "egt_margin": assessment.egt_margin,
        "egt_margin_smoothed": get_smoothed_margin(assessment),
        "has_health": bool(assessment.health),
        "has_events": bool(assessment.events),
    }


def _build_divergence_row(output: OutputMessage[Divergence]) -> Row:
    divergence = output.message
    return _build_common_row(output) | {
        "revision": divergence.revision,
        "phase": divergence.phase,
        "aircraft": divergence.aircraft,
    }


def _build_reject_row(output: OutputMessage[Reject]) -> Row | None:
    """Return None unless the rejected message was an event on a topic."""
    reject = output.message
    partition, offset = reject.source.get("partition"), reject.source.get("offset")
    is_event = '"sensors":' not in (reject.message or "")
    if not (is_event and isinstance(partition, int) and isinstance(offset, int)):
        return None
    return {
        "engine_type": output.engine_type,
        "source_partition": partition,
        "source_offset": offset,
        "detail": reject.detail,
    }
