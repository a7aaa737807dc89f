"""Derives one engine's summary and series from its stored messages."""

import time
from collections.abc import Mapping
from datetime import UTC, datetime
from itertools import batched
from typing import Any

import msgspec
import numpy as np
import sqlalchemy as sa

from stream_monitor.arrays import FloatArray, IntArray
from stream_monitor.bundle.manifest import FuelSensitivity
from stream_monitor.messages import Assessment, Event
from stream_monitor.report.database import schema
from stream_monitor.report.database.connection import match_engine
from stream_monitor.report.database.message_rows import MAX_KEYS_PER_QUERY
from stream_monitor.report.engine_record import EngineRecord
from stream_monitor.report.payloads import AlertHistory, EncodedSeries
from stream_monitor.report.row_selection import (
    FlightColumns,
    select_flight_samples,
    select_rows_to_apply,
)
from stream_monitor.report.time_series import (
    PlottedFlight,
    SeriesByPhase,
    append_to_phase,
    encode_phases,
)
from stream_monitor.values import SECONDS_PER_DAY

MAX_CHARTED_FLIGHTS = 50_000  # per engine, the newest; more than an engine flies in its life

_decode_assessment = msgspec.json.Decoder(Assessment).decode
_decode_flight = msgspec.json.Decoder(PlottedFlight).decode


def update_engine_row(
    connection: sa.Connection,
    engine_type: str,
    engine_id: str,
    fuel_sensitivities: Mapping[str, FuelSensitivity],
) -> None:
    """Derive the engine's row of `engines` from the other tables, or delete it if it has none."""
    record = EngineRecord(engine_type, engine_id, fuel_sensitivities)
    _apply_assessments(connection, record)
    query = _select_current_rows(schema.alerts, record, "id", "history")
    for alert_id, text in connection.execute(query.order_by(schema.alerts.c.opened_cycle)):
        record.alerts[alert_id] = msgspec.json.decode(text, type=AlertHistory)
    query = _select_current_rows(schema.events, record, "message").order_by(
        schema.events.c.published_at
    )
    record.events = [msgspec.json.decode(text, type=Event) for text in connection.scalars(query)]

    condition = match_engine(schema.engines, engine_type, engine_id)
    if not record.is_listed:
        connection.execute(schema.engines.delete().where(condition))
        return
    summary = record.build_summary()
    summary.updated_at = datetime.now(UTC)
    payloads = {
        "summary": summary,
        "washes": record.washes or None,
        "margin_history": record.build_margin_history(),
        "detail": record.build_detail(),
    }
    values = {
        name: payload and msgspec.json.encode(payload).decode()
        for name, payload in payloads.items()
    }
    connection.execute(schema.engines.update().where(condition).values(stale_since=None, **values))


def load_series(
    connection: sa.Connection, table: sa.Table, engine_type: str, engine_id: str
) -> list[EncodedSeries]:
    """`table` is `assessments` or `divergences`."""
    query = (
        sa.select(table.c.cycle, table.c.unix_time, table.c.message)
        .where(match_engine(table, engine_type, engine_id), ~table.c.withdrawn)
        .limit(MAX_CHARTED_FLIGHTS)
    )
    rows = connection.execute(query).all()
    if len(rows) == MAX_CHARTED_FLIGHTS:  # Only then is it worth sorting the messages in SQL.
        newest_first = table.c.unix_time.desc().nulls_last(), table.c.cycle.desc()
        rows = connection.execute(query.order_by(*newest_first)).all()
    if not rows:
        return []
    cycles, unix_times, messages = zip(*rows, strict=True)
    series_by_phase: SeriesByPhase = {}
    for row in order_flights(np.array(cycles), np.array(unix_times, float)).tolist():
        append_to_phase(series_by_phase, _decode_flight(messages[row]), MAX_CHARTED_FLIGHTS)
    return encode_phases(series_by_phase)


def order_flights(cycles: IntArray, unix_times: FloatArray) -> IntArray:
    """Return the indices of one engine's flights, by time and then by cycle.

    A flight with no time, or with one in the future, follows the flight of the preceding cycle.
    """
    by_cycle = np.lexsort((unix_times, cycles))
    times = unix_times[by_cycle]
    is_timed = times <= time.time() + SECONDS_PER_DAY
    last_timed = np.maximum.accumulate(np.where(is_timed, np.arange(len(times)), -1))
    filled_times = np.where(last_timed >= 0, times[last_timed], -np.inf)
    return by_cycle[np.argsort(filled_times, kind="stable")]


def _select_current_rows(
    table: sa.Table, record: EngineRecord, *names: str
) -> sa.Select[*tuple[Any, ...]]:
    engine = match_engine(table, record.engine_type, record.engine_id)
    return sa.select(*(table.c[name] for name in names)).where(engine, ~table.c.withdrawn)


def _apply_assessments(connection: sa.Connection, record: EngineRecord) -> None:
    """Scan the engine's plain columns, then decode only the messages that determine `record`."""
    table = schema.assessments
    names = (
        *("id", "cycle", "unix_time", "egt_margin_smoothed", "aircraft", "position", "status"),
        *("has_events", "probability", "has_health", "life_median"),
    )
    rows = connection.execute(
        _select_current_rows(table, record, *names).order_by(table.c.id)
    ).all()
    if not rows:
        return
    unordered = dict(zip(names, np.array(list(zip(*rows, strict=True)), object), strict=True))
    order = order_flights(unordered["cycle"].astype(int), unordered["unix_time"].astype(float))
    columns = {name: column[order] for name, column in unordered.items()}
    flights = FlightColumns(
        starts_engine=np.arange(len(rows)) == 0,
        cycle=columns["cycle"].astype(int),
        unix_time=columns["unix_time"].astype(float),
        margin=columns["egt_margin_smoothed"].astype(float),
        aircraft=columns["aircraft"].tolist(),
        position=columns["position"].tolist(),
        is_ok=columns["status"] == "ok",
        has_events=columns["has_events"].astype(bool),
        has_diagnosis=np.isfinite(columns["probability"].astype(float)),
        has_health=columns["has_health"].astype(bool),
        has_life=np.isfinite(columns["life_median"].astype(float)),
    )
    for sample in select_flight_samples(flights)[1]:
        record.add_flight(sample)
    selected_ids = columns["id"][select_rows_to_apply(flights)].tolist()
    for ids in batched(selected_ids, MAX_KEYS_PER_QUERY, strict=False):
        query = _select_current_rows(table, record, "id", "message").where(table.c.id.in_(ids))
        messages = {row.id: row.message for row in connection.execute(query)}
        for assessment_id in ids:
            record.apply_assessment(_decode_assessment(messages[assessment_id]))
