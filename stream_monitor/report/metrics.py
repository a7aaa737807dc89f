"""The planning figures as Prometheus metrics."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from stream_monitor.report.database import FleetDatabase
from stream_monitor.report.fleet import build_planned_fleet
from stream_monitor.streaming.metrics import ENGINE_LIMIT, PREFIX
from stream_monitor.units import get_unit_conversion

_ENGINE_GAUGES = {
    "engine_fuel_penalty_ratio": "Extra fuel flow at constant thrust, since the first baseline.",
    "engine_wash_recovery_kelvin": "EGT margin that a wash would recover now.",
    "engine_wash_due": "1 if a wash is due.",
}
_MONTH_GAUGES = {
    "expected_removals": "Expected removals in a month.",
    "expected_removals_low": "Lower end of the month's 90% interval.",
    "expected_removals_high": "Upper end of the month's 90% interval.",
}


class PlanningCollector(Collector):
    """Exports the first `ENGINE_LIMIT` engines in service, by priority."""

    def __init__(self, database: FleetDatabase) -> None:
        self._database = database
        self._kelvin_per_unit = {
            name: conversion.scale
            for name, info in database.types.items()
            if info.egt and (conversion := get_unit_conversion(info.units[info.egt], "K"))
        }

    def collect(self) -> Iterator[GaugeMetricFamily]:
        engines, plans = build_planned_fleet(self._database)
        fuel_penalty, wash_recovery, wash_due = _create_gauges(_ENGINE_GAUGES, "engine_id")
        for engine in [engine for engine in engines if not engine.retired][:ENGINE_LIMIT]:
            labels = engine.engine_type, engine.engine_id
            if engine.fuel_penalty:
                fuel_penalty.add_metric(labels, round(engine.fuel_penalty.percent / 100, 4))
            if engine.wash:
                wash_due.add_metric(labels, engine.wash.due)
                if scale := self._kelvin_per_unit.get(engine.engine_type):
                    wash_recovery.add_metric(labels, engine.wash.recovery * scale)
        month_gauges = _create_gauges(_MONTH_GAUGES, "month")
        for plan in plans:
            for month in plan.removals:
                values = month.expected, month.low, month.high
                for gauge, value in zip(month_gauges, values, strict=True):
                    gauge.add_metric((plan.engine_type, month.month), value)
        yield from (fuel_penalty, wash_recovery, wash_due, *month_gauges)


def _create_gauges(descriptions: dict[str, str], label: str) -> list[GaugeMetricFamily]:
    return [
        GaugeMetricFamily(PREFIX + name, description, labels=("engine_type", label))
        for name, description in descriptions.items()
    ]
