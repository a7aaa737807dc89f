"""Refuse dates with no year that do not all fall in the twelve months from `earliest_date`.

Their years cannot be inferred, since an engine may start in any year or be stored for a whole one.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view

from stream_monitor.arrays import BoolArray, FloatArray
from stream_monitor.history.cursor import MAX_CYCLES_PER_DAY
from stream_monitor.ingest.errors import InputError
from stream_monitor.values import SECONDS_PER_DAY

YEAR_CHECK_COLUMNS = ("file", "line", "engine_id", "cycle", "phase", "time")
_DAYS_PER_YEAR = 366
_MIN_ORDERED_FRACTION = 0.8  # of the steps between rows, for the rows to count as chronological
_MIN_SHARED_DAYS = 30  # in which two files both have flights, though they share none


def check_years(records: pl.DataFrame, file_names: Sequence[str]) -> None:
    """`records` have `YEAR_CHECK_COLUMNS`, and hold whole engines in file order."""
    records = records.drop_nulls("time").with_columns(
        day=pl.col("time").dt.epoch("s") / SECONDS_PER_DAY
    )
    for _, readings in records.group_by("engine_id", "phase", maintain_order=True):
        if readings["cycle"].has_nulls():
            pair = _find_wrap_by_row(readings) or _find_overlapping_files(readings)
        else:
            pair = _find_wrap_by_cycle(readings)
        if pair:
            first, second = (f"{file_names[row['file']]}, line {row['line']}" for row in pair)
            raise InputError(
                f"the readings of engine {pair[0]['engine_id']} at {first} and at {second} are not "
                "in the same twelve months from `earliest_date`. Correct that date, or give each "
                "year its own files and mapping."
            )


type _RowPair = tuple[dict[str, int], dict[str, int]]


def _find_wrap_by_cycle(readings: pl.DataFrame) -> _RowPair | None:
    """Find a fall of the date that the next year explains, and a reset of the counter does not."""
    flights = readings.sort("cycle", "day").unique("cycle", keep="first", maintain_order=True)
    steps = np.diff(_filter_median(flights["day"].to_numpy()))
    max_cycle_steps = MAX_CYCLES_PER_DAY * (steps + _DAYS_PER_YEAR)
    return _get_first_pair(flights, (steps < -1) & (np.diff(flights["cycle"]) <= max_cycle_steps))


def _find_wrap_by_row(readings: pl.DataFrame) -> _RowPair | None:
    """Find a step of half a year against the order of a file that is otherwise chronological."""
    for _, rows in readings.group_by("file", maintain_order=True):
        steps = np.diff(_filter_median(rows["day"].to_numpy()))
        for direction in (1, -1):
            ordered_count = (direction * np.diff(rows["day"]) >= 0).sum()
            is_ordered = ordered_count >= _MIN_ORDERED_FRACTION * len(steps)
            is_wrap = direction * steps < -_DAYS_PER_YEAR / 2
            if is_ordered and (pair := _get_first_pair(rows, is_wrap)):
                return pair
    return None


def _find_overlapping_files(readings: pl.DataFrame) -> _RowPair | None:
    """Find two files that cover the same months with different flights."""
    files = readings.sort("day").partition_by("file")
    for earlier, later in pairwise(files):
        shared_days = min(earlier["day"][-1], later["day"][-1]) - later["day"][0]
        if shared_days > _MIN_SHARED_DAYS and set(earlier["day"]).isdisjoint(later["day"]):
            return earlier.row(-1, named=True), later.row(0, named=True)
    return None


def _filter_median(days: FloatArray) -> FloatArray:
    """Remove a lone wrong date, unless it is the first or the last."""
    return np.median(sliding_window_view(np.pad(days, 1, mode="edge"), 3), axis=1)


def _get_first_pair(rows: pl.DataFrame, is_step_selected: BoolArray) -> _RowPair | None:
    if not is_step_selected.any():
        return None
    index = int(is_step_selected.argmax())
    return rows.row(index, named=True), rows.row(index + 1, named=True)
