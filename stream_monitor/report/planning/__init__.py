"""Planning figures for each engine type: fuel penalty, washes and removals."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from statistics import fmean

from stream_monitor.report.payloads import EngineSummary, PastWash, TypePlan
from stream_monitor.report.planning.removals import forecast_removals
from stream_monitor.report.planning.washes import fit_wash_model


def plan_fleet(
    engines: Iterable[EngineSummary], washes: Mapping[str, Sequence[PastWash]], now: datetime
) -> list[TypePlan]:
    """Set `wash` and `removal` of each engine in service. `washes` is by engine type."""
    engines_by_type = defaultdict(list)
    for engine in engines:
        if not engine.retired:
            engines_by_type[engine.engine_type].append(engine)
    return [
        _plan_type(name, engines_by_type[name], washes.get(name, ()), now)
        for name in sorted(engines_by_type)
    ]


def _plan_type(
    engine_type: str, engines: list[EngineSummary], washes: Sequence[PastWash], now: datetime
) -> TypePlan:
    measured_washes = [wash for wash in washes if wash.interval and wash.recovery is not None]
    if wash_model := fit_wash_model(measured_washes):
        washable = [engine for engine in engines if engine.cycles_since_wash is not None]
        forecasts = wash_model.forecast_washes([e.cycles_since_wash or 0 for e in washable])
        for engine, forecast in zip(washable, forecasts, strict=True):
            engine.wash = forecast
    removals = forecast_removals(engines, now)
    for engine, removal in removals.by_engine:
        engine.removal = removal
    penalties = [engine.fuel_penalty.percent for engine in engines if engine.fuel_penalty]
    return TypePlan(
        engine_type=engine_type,
        engine_count=len(engines),
        wash_count=len(measured_washes),
        due_count=sum(engine.wash.due for engine in engines if engine.wash),
        forecast_count=len(removals.by_engine),
        removals=removals.by_month,
        forecast_from=removals.start_date,
        mean_fuel_penalty=round(fmean(penalties), 2) if penalties else None,
        wash_threshold=round(wash_model.threshold, 1) if wash_model else None,
    )
