"""Selects the few assessments that determine an `EngineRecord`, so that no other is decoded."""

from collections.abc import Sequence
from operator import ne
from typing import NamedTuple

import numpy as np

from stream_monitor.arrays import BoolArray, FloatArray, IntArray
from stream_monitor.report.flight_samples import MIN_SAMPLE_SPACING, FlightSample


class FlightColumns(NamedTuple):
    """Assessments in the order of their history. Every field has an entry for each."""

    starts_engine: BoolArray
    cycle: IntArray
    unix_time: FloatArray  # NaN for none
    margin: FloatArray  # smoothed; NaN for none
    aircraft: Sequence[str | None]
    position: Sequence[str | int | None]
    is_ok: BoolArray
    has_events: BoolArray
    has_diagnosis: BoolArray
    has_health: BoolArray
    has_life: BoolArray


def select_rows_to_apply(flights: FlightColumns) -> IntArray:
    """Return the rows whose effect in `EngineRecord.apply_assessment` no later row overwrites.

    A segment starts with each engine, event and installation. The result has the first row of a
    segment that starts with either of the last two, and each segment's last row with each figure.
    """
    row_count = len(flights.cycle)
    is_selected = flights.has_events | _find_installation_starts(flights)
    segment_starts = np.flatnonzero(flights.starts_engine | is_selected)
    masks = (
        *(np.ones(row_count, bool), np.isfinite(flights.unix_time), np.isfinite(flights.margin)),
        *(flights.is_ok, flights.has_diagnosis, flights.has_health, flights.has_life),
    )
    for mask in masks:
        last_rows = np.maximum.reduceat(np.where(mask, np.arange(row_count), -1), segment_starts)
        is_selected[last_rows[last_rows >= 0]] = True
    return np.flatnonzero(is_selected)


def select_flight_samples(flights: FlightColumns) -> tuple[IntArray, list[FlightSample]]:
    """Return the rows that `FlightSamples.add_flight` could retain, and their samples."""
    is_selected = flights.starts_engine.copy()
    is_selected[1:] |= np.diff(flights.cycle // MIN_SAMPLE_SPACING) != 0
    margin_rows = np.flatnonzero(np.isfinite(flights.margin))
    blocks = is_selected.cumsum()[margin_rows]
    is_selected[margin_rows[np.diff(blocks, prepend=0) != 0]] = True
    rows = np.flatnonzero(is_selected)
    columns = (flights.cycle, flights.unix_time, flights.margin)
    return rows, list(map(FlightSample, *(column[rows].tolist() for column in columns)))


def _find_installation_starts(flights: FlightColumns) -> BoolArray:
    """Mark each row that names an aircraft, unless its engine's previous such row agrees.

    An `install` event can intervene, so a row never agrees with one before an event.
    """
    is_start = np.zeros(len(flights.cycle), bool)
    if any(flights.aircraft):
        rows = np.flatnonzero(np.fromiter(map(bool, flights.aircraft), bool))
        keys = [(flights.aircraft[row], flights.position[row]) for row in rows.tolist()]
        segments = (flights.starts_engine | flights.has_events).cumsum()[rows]
        is_start[rows] = np.diff(segments, prepend=0) != 0
        is_start[rows[1:]] |= np.fromiter(map(ne, keys[1:], keys[:-1]), bool)
    return is_start
