"""Advance the date of recorder samples whose time of day wraps at midnight while the date stays."""

from datetime import timedelta
from typing import Any

import polars as pl

from stream_monitor.ingest.sorting.flight_store import MIN_GAP_BETWEEN_FLIGHTS

_MIN_WRAP_STEP = timedelta(days=1) - MIN_GAP_BETWEEN_FLIGHTS


class MidnightUnwrapper:
    """Follows each engine's samples through one table's frames, in the table's order."""

    def __init__(self, timezone: str) -> None:
        self._timezone = timezone
        self._last_samples = (
            pl.DataFrame()
        )  # ends with each engine's last one in the previous frame
        self._last_time_range: list[Any] = []  # of `_last_samples`
        self._has_wrapped = False  # whether any of them is on the next day

    def unwrap_times(self, engine_ids: pl.Series, times: pl.Series) -> pl.Series:
        """Add a day to the times from a wrap up to the next pause or change of date."""
        new_samples = pl.DataFrame({"engine_id": engine_ids, "time": times})
        time_range = _get_time_range(times)
        limits = time_range + self._last_time_range
        if time_range and not self._has_wrapped and max(limits) - min(limits) <= _MIN_WRAP_STEP:
            self._last_samples, self._last_time_range = new_samples, time_range
            return times
        no_samples = pl.DataFrame(schema={"is_next_day": pl.Boolean})  # supplies that column
        samples = pl.concat(
            [no_samples, self._last_samples, new_samples], how="diagonal"
        ).with_columns(is_next_day=self._detect_next_day())
        self._last_samples = (
            samples.drop_nulls("time")
            .unique("engine_id", keep="last")
            .filter(pl.col("engine_id").is_in(engine_ids.implode()))
        )
        self._last_time_range = _get_time_range(self._last_samples["time"])
        self._has_wrapped = self._last_samples["is_next_day"].any()
        day_count = pl.col("is_next_day").cast(int)
        return samples.tail(len(times)).select(pl.col("time") + pl.duration(days=day_count))["time"]

    def _detect_next_day(self) -> pl.Expr:
        time = pl.col("time")
        previous_time = time.forward_fill().shift()
        local_date, previous_date = (
            value.dt.convert_time_zone(self._timezone).dt.date() for value in (time, previous_time)
        )
        step = time - previous_time
        is_wrap = (step < -_MIN_WRAP_STEP) & (local_date == previous_date)
        change = pl.when(is_wrap).then(True).when(step.abs() > MIN_GAP_BETWEEN_FLIGHTS).then(False)
        return pl.coalesce("is_next_day", change).forward_fill().over("engine_id").fill_null(False)


def _get_time_range(times: pl.Series) -> list[Any]:
    return [times.min(), times.max()] if times.null_count() < len(times) else []
