"""Recognize a block of engines whose timelines need no rule beyond the order of the cycles.

Most blocks are such. Resolving their timelines row by row would add a tenth to an analysis.
"""

import numpy as np
import polars as pl

from stream_monitor.history.entries import MIN_VALID_TIME, fold_phase
from stream_monitor.ingest.records import IS_ENGINE_START


def order_regular_block(records: pl.DataFrame, cycle_gap: int) -> pl.DataFrame | None:
    """Return `records`, which hold whole engines, in timeline order and with `backfill` set.

    Return None if they have an event, a repeat, a correction, an empty reading, a jump of the
    cycle, or a time or cycle that is absent or contradicts the other.
    """
    times, time, cycle = records["time"], pl.col("time"), pl.col("cycle")
    is_timed = times.null_count() < records.height
    if (
        records["event"].null_count() < records.height
        or records["cycle"].has_nulls()
        or (is_timed and (times.has_nulls() or (times < MIN_VALID_TIME).any()))
        or np.isnan(records["sensors"].to_numpy()).all(axis=1).any()
    ):
        return None
    follows_previous = time > time.shift() if is_timed else cycle > cycle.shift()
    is_in_order = (IS_ENGINE_START | follows_previous & cycle.diff().is_between(0, cycle_gap)).all()
    if not records.select(is_in_order).item():
        records = records.sort(IS_ENGINE_START.cum_sum(), "cycle", "time")
        if not records.select(is_in_order).item():
            return None
    if records["cycle"].diff().eq(0).any():
        phases = records["phase"].fill_null("")
        folded = phases.replace({phase: fold_phase(phase) for phase in phases.unique()})
        if records.select("engine_id", "cycle", folded).is_duplicated().any():
            return None
    is_superseded = ~IS_ENGINE_START.shift(-1, fill_value=True)
    return records.with_columns(backfill=pl.col("backfill").fill_null(False) | is_superseded)
