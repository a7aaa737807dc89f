"""Forecasts removals by month, from each engine's remaining cycles and its rate of use.

An engine's remaining cycles are a two-piece log-normal distribution through its median and its 90%
interval. The engines are independent, so a month's count has a Poisson binomial distribution.
"""

from collections.abc import Sequence
from datetime import UTC, date, datetime
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np

from stream_monitor.arrays import FloatArray
from stream_monitor.report.payloads import EngineSummary, MonthlyRemovals, RemovalForecast
from stream_monitor.report.planning.washes import NORMAL_QUANTILE
from stream_monitor.values import SECONDS_PER_DAY, convert_to_unix_time

MONTH_COUNT = 12
MAX_IDLE_DAYS = 90  # an engine that has not flown for longer is in storage or in a shop
# An older life is not planned with, because the life model has since declined to give one. A few
# unjudged readings are tolerated.
MAX_LIFE_AGE_CYCLES = 20
MAX_FORECAST_DAYS = 50 * 365  # no engine stays on a wing for longer

_Z_SCORES = np.linspace(-5, 5, 201)
_NORMAL_CDF = np.array([NormalDist().cdf(z) for z in _Z_SCORES.tolist()])


class RemainingCycles(NamedTuple):
    """The cycles from `cycle` to an engine's removal."""

    basis: Literal["life", "margin"]
    cycle: int
    median: float
    low: float
    high: float


class FleetRemovals(NamedTuple):
    start_date: date | None
    by_engine: list[tuple[EngineSummary, RemovalForecast]]
    by_month: list[MonthlyRemovals]


def forecast_removals(engines: Sequence[EngineSummary], now: datetime) -> FleetRemovals:
    """Forecast from the newest flight of `engines`, so that old data is planned from its end."""
    active_engines = [engine for engine in engines if engine.cycles_per_day and not engine.in_shop]
    last_times = [
        min(convert_to_unix_time(engine.time), now.timestamp()) for engine in active_engines
    ]
    start_time = max(last_times, default=0.0)
    selected, bases, rows = [], [], []
    for engine, last_time in zip(active_engines, last_times, strict=True):
        idle_days = (start_time - last_time) / SECONDS_PER_DAY
        if idle_days <= MAX_IDLE_DAYS and (remaining := _get_remaining_cycles(engine)):
            flown_cycles = max((engine.cycle or 0) - remaining.cycle, 0)
            selected.append(engine)
            bases.append(remaining.basis)
            rows.append((engine.cycles_per_day, flown_cycles, *remaining[2:]))
    if not selected:
        return FleetRemovals(None, [], [])
    table = np.array(rows, float)
    rates, elapsed_cycles, quantiles = table[:, :1], table[:, 1:2], np.maximum(table[:, 2:], 0)
    start_date = datetime.fromtimestamp(start_time, UTC).date()

    days = np.maximum(quantiles - elapsed_cycles, 0) / rates
    offsets = np.where(days <= MAX_FORECAST_DAYS, days, np.nan).round().astype("timedelta64[D]")
    dates = (np.datetime64(start_date) + offsets).tolist()  # NaT becomes None
    forecasts = [RemovalForecast(basis, *row) for basis, row in zip(bases, dates, strict=True)]

    months = np.datetime64(start_date, "M") + np.arange(MONTH_COUNT + 1).astype("timedelta64[M]")
    end_days = (months[1:].astype("datetime64[s]").astype(float) - start_time) / SECONDS_PER_DAY
    cumulative = _compute_removal_probability(elapsed_cycles + rates * end_days, quantiles)
    probabilities = np.diff(cumulative, prepend=0)  # an overdue engine falls in the first month
    by_month = [
        _summarize_month(str(month), column)
        for month, column in zip(months[:-1], probabilities.T, strict=True)
    ]
    return FleetRemovals(start_date, list(zip(selected, forecasts, strict=True)), by_month)


def _get_remaining_cycles(engine: EngineSummary) -> RemainingCycles | None:
    """Use a recent life, or else the cycle at which the margin reaches zero."""
    if (life := engine.life) and (engine.cycle or 0) - life.cycle <= MAX_LIFE_AGE_CYCLES:
        return RemainingCycles("life", life.cycle, life.median, life.low, life.high)
    if not (margin := engine.egt_margin):
        return None
    if margin.value <= 0:
        return RemainingCycles("margin", margin.cycle, 0, 0, 0)
    if not margin.trend or (zero_cycle := margin.trend.zero_cycle) is None:
        return None
    if (earliest := margin.trend.zero_cycle_low) is None:  # from release 0.1.0
        return None
    latest = np.inf if margin.trend.zero_cycle_high is None else margin.trend.zero_cycle_high
    remaining = (cycle - margin.cycle for cycle in (zero_cycle, earliest, latest))
    return RemainingCycles("margin", margin.cycle, *remaining)


def _compute_removal_probability(cycles: FloatArray, quantiles: FloatArray) -> FloatArray:
    """Return P(removed within `cycles`), (engines, months). `quantiles` is median, low, high."""
    log_median, log_low, log_high = np.log1p(quantiles).T[:, :, None]
    distance = np.log1p(cycles) - log_median
    width = np.where(distance < 0, log_median - log_low, log_high - log_median)
    return np.interp(NORMAL_QUANTILE * distance / np.maximum(width, 1e-6), _Z_SCORES, _NORMAL_CDF)


def _summarize_month(month: str, probabilities: FloatArray) -> MonthlyRemovals:
    """The interval is from the Cornish-Fisher expansion, which corrects for the count's skew."""
    variances = probabilities * (1 - probabilities)
    mean, variance = float(probabilities.sum()), float(variances.sum())
    third_moment = float(variances @ (1 - 2 * probabilities))
    center = mean + (NORMAL_QUANTILE**2 - 1) / 6 * third_moment / max(variance, 1e-12)
    half_width = NORMAL_QUANTILE * variance**0.5
    low, high = max(round(center - half_width), 0), round(center + half_width)
    return MonthlyRemovals(month, round(mean, 2), low, min(high, len(probabilities)))
