"""Opens a SQLite or PostgreSQL database, and hides the differences between the two."""

import hashlib
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from stream_monitor.errors import UserError
from stream_monitor.report.database import schema

SQLITE_PAGE_BYTES = 16_384  # a smaller page puts each assessment on an overflow page of its own
LOCK_TIMEOUT_SECONDS = 30
CONNECT_TIMEOUT_SECONDS = 10

type Row = Mapping[str, Any]


class DatabaseError(UserError):
    """The database cannot be opened, or belongs to another fleet or release."""


def get_default_path(broker: str, prefix: str) -> Path:
    """Return a file in the user's state directory. Each cluster and prefix has its own."""
    directory = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
    digest = hashlib.sha256(broker.encode()).hexdigest()[:8]
    return Path(directory, "stream-monitor", f"{prefix}-{digest}.sqlite")


def parse_database_url(location: str) -> sa.URL:
    """`location` is a SQLite or PostgreSQL URL, or the path of a SQLite file."""
    if "://" not in location:
        return sa.URL.create("sqlite", database=location)
    try:
        url = sa.make_url(location)
    except ArgumentError, ValueError:
        url = None  # Do not print `location`: it may contain a password.
    if url and url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url and url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url.set(drivername="sqlite")
    raise DatabaseError("--database must be a file, sqlite:///FILE or postgresql://USER@HOST/NAME")


def describe_location(url: sa.URL) -> str:
    """Return `url` with no credentials, which can also be in its query."""
    if url.get_backend_name() == "sqlite":
        return str(url.database)
    return f"postgresql://{url.host or ''}{f':{url.port}' if url.port else ''}/{url.database or ''}"


def describe_error(error: SQLAlchemyError | OSError) -> str:
    """Return the cause without the statement and its parameters."""
    return str(error.orig if isinstance(error, DBAPIError) else error).partition("\n")[0]


def open_sql_engine(url: sa.URL, prefix: str, summary_fingerprint: str) -> sa.Engine:
    """Create the tables if they are missing. A new `summary_fingerprint` outdates every summary."""
    try:
        engine = _create_sql_engine(url)
        with engine.begin() as connection:
            _initialize_tables(connection, prefix, summary_fingerprint)
    except (SQLAlchemyError, OSError, DatabaseError) as error:
        cause = str(error) if isinstance(error, DatabaseError) else describe_error(error)
        raise DatabaseError(
            f"cannot use the database {describe_location(url)}: {cause}. "
            "Give another with --database."
        ) from None
    return engine


def _create_sql_engine(url: sa.URL) -> sa.Engine:
    if url.get_backend_name() != "sqlite":
        arguments = {"connect_timeout": CONNECT_TIMEOUT_SECONDS}
        return sa.create_engine(url, pool_pre_ping=True, connect_args=arguments)
    Path(str(url.database)).parent.mkdir(parents=True, exist_ok=True)
    engine = sa.create_engine(url, connect_args={"timeout": LOCK_TIMEOUT_SECONDS})

    @sa.event.listens_for(engine, "connect")
    def configure_connection(connection: sqlite3.Connection, _: object) -> None:
        # After a power failure, NORMAL can lose the last transactions, with their offsets.
        for pragma in (f"page_size={SQLITE_PAGE_BYTES}", "journal_mode=WAL", "synchronous=NORMAL"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _initialize_tables(connection: sa.Connection, prefix: str, summary_fingerprint: str) -> None:
    info_table = schema.database_info
    existing_tables = set(sa.inspect(connection).get_table_names())
    if info_table.name not in existing_tables:
        if conflicts := existing_tables & schema.metadata.tables.keys():
            raise DatabaseError(f"another program has a table {min(conflicts)} in it")
        info_table.create(connection)
    if not (info := connection.execute(sa.select(info_table)).first()):
        connection.execute(info_table.insert().values((schema.SCHEMA_VERSION, prefix, "")))
    elif info.schema_version != schema.SCHEMA_VERSION:
        raise DatabaseError(
            f"its tables have version {info.schema_version}, "
            f"and this release reads version {schema.SCHEMA_VERSION}"
        )
    elif info.prefix != prefix:
        raise DatabaseError(f"it holds the topics of --prefix {info.prefix}")
    schema.metadata.create_all(connection)
    if not info or info.summary_fingerprint != summary_fingerprint:
        connection.execute(info_table.update().values(summary_fingerprint=summary_fingerprint))
        connection.execute(schema.engines.update().values(stale_since=datetime.now(UTC)))


@contextmanager
def begin_exclusive_transaction(engine: sa.Engine) -> Iterator[sa.Connection]:
    """Begin a transaction that excludes every other writer, in this process or another."""
    with engine.begin() as connection:
        connection.execute(
            schema.database_info.update().values(prefix=schema.database_info.c.prefix)
        )
        yield connection


def upsert_rows(connection: sa.Connection, table: sa.Table, rows: Sequence[Row]) -> None:
    """Insert `rows` in order. One replaces the row with its key, unless that has a higher revision.

    A replaced row keeps its `stale_since`, so that the engine keeps its position in the queue.
    """
    if not rows:
        return
    statement = (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(table)
    new = statement.excluded
    values: dict[str, Any] = {name: new[name] for name in rows[0] if not table.c[name].primary_key}
    condition = None
    if "revision" in values:
        condition = new.revision >= table.c.revision
    elif "stale_since" in values:
        condition = table.c.stale_since.is_(None)
    connection.execute(
        statement.on_conflict_do_update(
            index_elements=list(table.primary_key), set_=values, where=condition
        ),
        rows,
    )


def match_engine(table: sa.Table, engine_type: str, engine_id: str) -> sa.ColumnElement[bool]:
    return (table.c.engine_type == engine_type) & (table.c.engine_id == engine_id)


def convert_to_database_time(time: datetime | None) -> datetime | None:
    """SQLite stores and returns no offset, so its times must all be in UTC."""
    return time and (time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC))
