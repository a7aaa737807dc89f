"""The record frame, which has a row for each reading or event. Every format is parsed into it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import msgspec
import numpy as np
import polars as pl

from stream_monitor.batch import Batch
from stream_monitor.messages import Event

UTC_DATETIME = pl.Datetime("us", "UTC")
BASE_COLUMNS: dict[str, Any] = {
    "file": pl.Int64,  # index into `LoadStatistics.file_names`
    "line": pl.Int64,
    "engine_id": pl.String,
    "cycle": pl.Int64,
    "sort_cycle": pl.Int64,  # for an undated event of a message file: the preceding reading's
    "phase": pl.String,
    "time": UTC_DATETIME,
    "aircraft": pl.String,
    "position": pl.String,  # JSON, because it can be an integer or a string
    "backfill": pl.Boolean,
    "event": pl.String,  # JSON; null for a reading
}
IS_READING = pl.col("event").is_null()
# True on each engine's first row, in a frame that is sorted by engine.
IS_ENGINE_START = pl.col("engine_id").ne_missing(pl.col("engine_id").shift())
# Conversion to UTC can move a time outside the range of Python's datetime.
_DATETIME_RANGE = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Chunk:
    """A batch, with the source location of each row."""

    batch: Batch
    locations: pl.DataFrame  # the columns `file` and `line`
    file_names: Sequence[str]

    def get_source(self, row: int) -> dict[str, str | int]:
        """Return the value of `Reject.source` for `row`."""
        file_index, line = self.locations.row(row)
        return {"file": self.file_names[file_index], "line": line}


@dataclass(frozen=True)
class RecordSchema:
    """`BASE_COLUMNS`, a column `counter<index>` for each counter, and the array `sensors`."""

    sensor_count: int
    counter_count: int

    def conform_frame(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Select the schema's columns in order. Absent ones are null, or NaN for `sensors`."""
        counter_columns = {f"counter{index}": pl.Float64 for index in range(self.counter_count)}
        if "sensors" not in frame.columns:
            frame = frame.with_columns(sensors=np.full((frame.height, self.sensor_count), np.nan))
        return frame.select(
            *(
                (pl.col(name) if name in frame.columns else pl.lit(None)).cast(dtype).alias(name)
                for name, dtype in (BASE_COLUMNS | counter_columns).items()
            ),
            "sensors",
        )


def convert_batch_to_records(batch: Batch) -> pl.DataFrame:
    events: list[str | None] = [None] * len(batch)
    times = list(batch.time or [None] * len(batch))
    for row, event in batch.events.items():
        events[row], times[row] = msgspec.json.encode(event).decode(), event.time
    encoded_positions = {value: encode_position(value) for value in set(batch.position or ())}
    columns = {
        "engine_id": batch.engine_id,
        "cycle": batch.cycle,
        "phase": batch.phase,
        "time": times,
        "aircraft": batch.aircraft,
        "position": batch.position and [encoded_positions[value] for value in batch.position],
        "backfill": batch.backfill,
        "event": events,
    }
    records = pl.DataFrame(
        [
            pl.Series(name, values, BASE_COLUMNS[name])
            for name, values in columns.items()
            if values is not None
        ]
    )
    return records.with_columns(
        pl.col("time").clip(*_DATETIME_RANGE),
        pl.col("cycle").replace(-1, None),
        sensors=np.asarray(batch.sensors, np.float64),
    )


def convert_records_to_batch(records: pl.DataFrame) -> Batch:
    def get_optional_column(name: str) -> Any:
        return None if records[name].null_count() == records.height else records[name].to_list()

    backfill = records["backfill"].fill_null(False).to_numpy()
    events = {}
    for row in records["event"].is_not_null().arg_true():
        event = msgspec.json.decode(records["event"][row], type=Event)
        event.cycle, event.time = records["cycle"][row], records["time"][row]
        event.backfill = bool(backfill[row])
        events[row] = event
    positions = get_optional_column("position")
    decoded_positions = {text: decode_position(text) for text in set(positions or ())}
    return Batch(
        engine_id=records["engine_id"].to_list(),
        cycle=records["cycle"].fill_null(-1).to_numpy(writable=True),
        sensors=records["sensors"].to_numpy(writable=True),
        events=events,
        phase=get_optional_column("phase"),
        time=get_optional_column("time"),
        aircraft=get_optional_column("aircraft"),
        position=positions and [decoded_positions[text] for text in positions],
        backfill=backfill,
    )


def parse_position(text: str | None) -> str | int | None:
    """Return an integer if `text` is a number from 1 to 99, and `text` otherwise."""
    return int(text) if text and re.fullmatch(r"[1-9][0-9]?", text) else text


def encode_position(position: str | int | None) -> str | None:
    return None if position is None else msgspec.json.encode(position).decode()


def decode_position(text: str | None) -> str | int | None:
    return text and msgspec.json.decode(text)


def forward_fill_by_engine(value: pl.Expr, initial_value: float) -> pl.Expr:
    """Forward-fill nulls within each engine. A null in its first row becomes `initial_value`."""
    return value.fill_null(pl.when(IS_ENGINE_START).then(initial_value)).forward_fill()
