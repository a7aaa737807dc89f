"""One received version of a reading or an event, and its conversion from and to a batch."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from itertools import repeat

import msgspec
import numpy as np

from stream_monitor.arrays import FloatArray
from stream_monitor.batch import Batch, RowError
from stream_monitor.events import format_event_id
from stream_monitor.messages import Event
from stream_monitor.values import get_phase_key

# An earlier time comes from a clock that was never set: Unix time starts in 1970, and GPS in 1980.
MIN_VALID_TIME = datetime(1981, 1, 1, tzinfo=UTC)
# Readings of one flight with equal times, or none, are in this order. Other phases follow by name.
_FLIGHT_PHASES = ("", "start", "idle", "taxi", "takeoff", "climb", "cruise", "descent", "approach")


class ReadingEntry(msgspec.Struct, array_like=True, tag=0, gc=False, eq=False):
    offset: int  # in the readings topic, or the row of a load
    cycle: int | None
    time: datetime | None
    phase: str | None
    aircraft: str | None
    position: str | int | None
    backfill: bool
    values: bytes  # float64, in the order of the sensors

    @property
    def order_time(self) -> datetime | None:
        """`time`, unless it comes from an unset clock and the reading has a cycle."""
        time = self.time
        return time if time is None or time >= MIN_VALID_TIME or self.cycle is None else None


class EventEntry(msgspec.Struct, array_like=True, tag=1, eq=False):
    offset: int
    event: Event  # with its `id`
    is_pinned: bool = False  # it arrived undated, and got the cycle or time of the newest reading


type Entry = ReadingEntry | EventEntry


@lru_cache(maxsize=1024)
def fold_phase(phase: str | None) -> str:
    return get_phase_key(phase) if phase else ""


@lru_cache(maxsize=1024)
def rank_phase(phase: str | None) -> tuple[int, str]:
    folded = fold_phase(phase)
    return _FLIGHT_PHASES.index(folded) if folded in _FLIGHT_PHASES else len(_FLIGHT_PHASES), folded


def normalize_time(time: datetime | None) -> datetime | None:
    """Decoded times are in UTC, except in the years 1 and 9999, where converting can overflow."""
    return time if time is None or time.tzinfo is UTC else time.replace(tzinfo=UTC)


def split_value_rows(sensors: FloatArray) -> list[bytes]:
    """Each row as bytes, with one encoding for every NaN and for zero, so that they compare."""
    values = np.ascontiguousarray(np.where(np.isnan(sensors), np.nan, sensors + 0.0), np.float64)
    return values.view(f"V{8 * sensors.shape[1]}").ravel().tolist()


def create_event_entry(engine_type: str, event: Event, offset: int) -> EventEntry:
    """Copy `event`, and replace the fields that only the daemon may set."""
    event = msgspec.structs.replace(
        event, time=normalize_time(event.time), revision=0, withdrawn=False, warning=None
    )
    event.id = format_event_id(engine_type, event)
    return EventEntry(offset, event)


def create_entries(engine_type: str, batch: Batch, offsets: Sequence[int]) -> list[Entry]:
    entries: list[Entry] = list(
        map(
            ReadingEntry,
            offsets,
            [cycle if cycle >= 0 else None for cycle in batch.cycle.tolist()],
            map(normalize_time, batch.time) if batch.time else repeat(None),
            batch.phase or repeat(None),
            batch.aircraft or repeat(None),
            batch.position or repeat(None),
            repeat(False) if batch.backfill is None else batch.backfill.tolist(),
            split_value_rows(batch.sensors),
        )
    )
    for row, event in batch.events.items():
        entries[row] = create_event_entry(engine_type, event, offsets[row])
    return entries


def convert_to_batch(
    engine_ids: Sequence[str], entries: Sequence[Entry], sensor_count: int
) -> Batch:
    events = {row: e.event for row, e in enumerate(entries) if isinstance(e, EventEntry)}
    readings: list[ReadingEntry] = list(entries)  # type: ignore[arg-type]
    no_values = np.full(sensor_count, np.nan).tobytes()
    for row, event in events.items():
        readings[row] = ReadingEntry(
            0, event.cycle, None, None, None, None, event.backfill, no_values
        )
    values = bytearray().join([reading.values for reading in readings])
    return Batch(
        engine_id=engine_ids,
        cycle=np.array([-1 if r.cycle is None else r.cycle for r in readings], np.int64),
        sensors=np.frombuffer(values).reshape(-1, sensor_count),
        events=events,
        phase=[reading.phase for reading in readings],
        time=[reading.time for reading in readings],
        aircraft=[reading.aircraft for reading in readings],
        position=[reading.position for reading in readings],
        backfill=np.array([reading.backfill for reading in readings], bool),
    )


def find_empty_readings(batch: Batch, sensor_names: Iterable[str]) -> list[RowError]:
    """A reading with no value is rejected, so that it cannot replace one that has values."""
    rows = np.flatnonzero(np.isnan(batch.sensors).all(axis=1)).tolist()
    detail = f"it has a value for none of: {' '.join(sensor_names)}"
    return [
        batch.create_error(row, "no_sensors", detail) for row in rows if row not in batch.events
    ]
