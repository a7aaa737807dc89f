"""The tables of the read side. docs/api.md describes those that users may query."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Double,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    TypeDecorator,
)

SCHEMA_VERSION = 1


class UserText(TypeDecorator[str]):
    """Text that may contain NUL, which PostgreSQL refuses. A noncharacter stands for it."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\0", "\uffff")

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\uffff", "\0")


metadata = MetaData()


def _define_engine_key() -> list[Column[Any]]:
    return [Column(name, UserText, primary_key=True) for name in ("engine_type", "engine_id")]


def _define_message_table(name: str, *columns: Column[Any]) -> Table:
    """A table with the latest message of each id. SQLite stores an engine's rows together."""
    return Table(
        name,
        metadata,
        *_define_engine_key(),
        Column("id", UserText, primary_key=True),
        Column("cycle", BigInteger),
        Column("time", DateTime(timezone=True)),
        Column("unix_time", Double),
        Column("withdrawn", Boolean, nullable=False),
        *columns,
        Column("message", Text, nullable=False),
        sqlite_with_rowid=False,
    )


assessments = _define_message_table(
    "assessments",
    Column("revision", BigInteger, nullable=False),
    Column("phase", UserText),
    Column("aircraft", UserText),
    Column("position", UserText),
    Column("status", Text),
    Column("fault", UserText),
    Column("severity", Text),
    Column("probability", Double),
    Column("life_median", Double),
    Column("life_low", Double),
    Column("life_high", Double),
    Column("egt_margin", Double),
    Column("egt_margin_smoothed", Double),
    Column("has_health", Boolean),
    Column("has_events", Boolean),
)
Index("assessments_by_time", assessments.c.time)

divergences = _define_message_table(
    "divergences",
    Column("revision", BigInteger, nullable=False),
    Column("phase", UserText),
    Column("aircraft", UserText),
)

events = _define_message_table(
    "events",
    Column("revision", BigInteger, nullable=False),
    Column("event", Text, nullable=False),
    Column("author", UserText),
    Column("note", UserText),
    Column("published_at", DateTime(timezone=True)),
)

alerts = _define_message_table(
    "alerts",
    Column("kind", Text, nullable=False),
    Column("subject", UserText, nullable=False),
    Column("state", Text, nullable=False),
    Column("level", Text, nullable=False),
    Column("summary", UserText, nullable=False),
    Column("opened_cycle", BigInteger, nullable=False),
    Column("opened_time", DateTime(timezone=True)),
    Column("history", Text, nullable=False),  # an `AlertHistory`
)

writes = Table(
    "writes",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("engine_type", UserText, nullable=False),
    Column("engine_id", UserText, nullable=False),
    Column("author", UserText),
    Column("requested_at", DateTime(timezone=True), nullable=False),
    Column("status", Text, nullable=False, index=True),
    Column("detail", UserText),
    Column("source_partition", Integer, nullable=False),
    Column("source_offset", BigInteger, nullable=False),
    Column("message", Text, nullable=False),
)

# The tables below are internal.

# The JSON columns are derived from the tables above, and are out of date if `stale_since` is set.
engines = Table(
    "engines",
    metadata,
    *_define_engine_key(),
    Column("stale_since", DateTime(timezone=True), index=True),
    Column("summary", Text),
    Column("washes", Text),
    Column("margin_history", Text),
    Column("detail", Text),
)

# A reject can be consumed before its write is recorded, so every event's reject is stored.
event_rejects = Table(
    "event_rejects",
    metadata,
    Column("engine_type", UserText, primary_key=True),
    Column("source_partition", Integer, primary_key=True),
    Column("source_offset", BigInteger, primary_key=True),
    Column("detail", UserText, nullable=False),
)

offsets = Table(
    "offsets",
    metadata,
    Column("topic", Text, primary_key=True),
    Column("partition", Integer, primary_key=True),
    Column("topic_id", Text, nullable=False),
    Column("next_offset", BigInteger, nullable=False),
    Column("published_unix_time", Double, nullable=False),  # of the partition's last record
)

# It has one row, which every writing transaction locks first.
database_info = Table(
    "stream_monitor_info",
    metadata,
    Column("schema_version", Integer, primary_key=True, autoincrement=False),
    Column("prefix", Text, nullable=False),
    Column("summary_fingerprint", Text, nullable=False),
)
