"""Readings and events as columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple

import numpy as np

from stream_monitor.arrays import BoolArray, FloatArray, IntArray
from stream_monitor.identifiers import NO_CYCLE_TEXT
from stream_monitor.messages import Event


class RowError(NamedTuple):
    """Why one input was not used. The caller adds its source to make a `Reject`."""

    row: int
    reason: str
    detail: str
    engine_id: str | None = None
    cycle: int | None = None


class CycleAnomaly(NamedTuple):
    """A reading whose cycle or time contradicts those of the readings around it."""

    kind: Literal["decrease", "jump", "unconfirmed_jump", "wrong_cycle", "wrong_time"]
    previous_cycle: int  # the last trusted one; −1 for none


@dataclass(frozen=True)
class Batch:
    """A row for each message, within the limits of `messages`. An absent column is all null."""

    engine_id: Sequence[str]
    cycle: IntArray  # (n,); −1 for a message without one
    sensors: FloatArray  # (n, sensors) in the bundle's order and units; NaN where missing
    events: Mapping[int, Event] = field(default_factory=dict)  # the rows that are events
    phase: Sequence[str | None] | None = None
    time: Sequence[datetime | None] | None = None
    aircraft: Sequence[str | None] | None = None
    position: Sequence[str | int | None] | None = None
    backfill: BoolArray | None = None
    # The history sets these, and a `cycle` for every row, when it puts the rows in order.
    age: IntArray | None = None  # cycles since new, which never decrease; by default `cycle`
    id_suffixes: Mapping[int, str] = field(default_factory=dict)  # where an id includes the time
    anomalies: Mapping[int, CycleAnomaly] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.engine_id)

    def take_rows(self, rows: Sequence[int]) -> Batch:
        """`rows` are distinct and in ascending order."""
        if len(rows) == len(self):
            return self
        columns: dict[str, Any] = {}
        for name, column in vars(self).items():
            if isinstance(column, Mapping):
                columns[name] = {i: column[row] for i, row in enumerate(rows) if row in column}
            elif isinstance(column, np.ndarray):
                columns[name] = column[np.array(rows, np.int64)]
            elif column is not None:
                columns[name] = [column[row] for row in rows]
        return Batch(**columns)

    def find_counted_rows(self) -> BoolArray:
        """Return a mask of the readings that reported no cycle, so that the history counted one."""
        mask = np.zeros(len(self), np.bool_)
        mask[[row for row, text in self.id_suffixes.items() if text[0] == NO_CYCLE_TEXT]] = True
        return mask

    def create_error(self, row: int, reason: str, detail: str) -> RowError:
        cycle = int(self.cycle[row])
        return RowError(row, reason, detail, self.engine_id[row], cycle if cycle >= 0 else None)
