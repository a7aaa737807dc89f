"""A fleet's past readings and events, in memory for training."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

import numpy as np

from stream_monitor.arrays import BoolArray, FloatArray, IntArray
from stream_monitor.messages import Event


class FlightLabel(NamedTuple):
    """When and where a reading was taken, which pairs it with the aircraft's other engines."""

    time: datetime | None
    aircraft: str | None
    position: str | int | None


@dataclass(frozen=True)
class History:
    """A row for each reading, sorted by engine and cycle. Outliers have not been removed."""

    engine_ids: list[str]
    engine: IntArray  # (n,) index into engine_ids
    cycle: IntArray  # (n,)
    phase: list[str | None]  # (n,)
    sensors: FloatArray  # (n, sensors) in the engine file's order and units; NaN where missing
    events: list[Event]  # sorted by engine and cycle
    labels: list[FlightLabel] | None = None  # (n,); a simulated history has none
    counted_engine_ids: frozenset[str] = frozenset()  # those whose readings reported no cycle

    def __len__(self) -> int:
        return len(self.engine)

    def get_engine_rows(self, engine_index: int) -> slice:
        start, stop = np.searchsorted(self.engine, [engine_index, engine_index + 1])
        return slice(int(start), int(stop))

    def get_last_rows(self) -> IntArray:
        """Return the (engines,) index of each engine's last reading."""
        return np.flatnonzero(np.diff(self.engine, append=-1))

    def get_early_mask(self) -> BoolArray:
        """Return an (n,) mask of the first fifth of each engine's readings, where wear is small."""
        row_counts = np.bincount(self.engine)
        index_in_engine = np.arange(len(self)) - (np.cumsum(row_counts) - row_counts)[self.engine]
        return index_in_engine < row_counts[self.engine] / 5

    def select_rows(self, mask: BoolArray) -> History:
        """Return the rows in `mask`, with the events of the engines that still have a row."""
        selected_engines, engine = np.unique(self.engine[mask], return_inverse=True)
        engine_ids = [self.engine_ids[index] for index in selected_engines]
        selected_ids = set(engine_ids)
        return replace(
            self,
            engine_ids=engine_ids,
            engine=engine,
            cycle=self.cycle[mask],
            phase=[self.phase[row] for row in np.flatnonzero(mask)],
            sensors=self.sensors[mask],
            labels=self.labels and [self.labels[row] for row in np.flatnonzero(mask)],
            events=[event for event in self.events if event.engine_id in selected_ids],
        )
