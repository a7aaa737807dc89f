"""Limits on raw values: the red lines of any sensor, and the limits of channels."""

from typing import NamedTuple

import numpy as np

from stream_monitor.arrays import FloatArray, IntArray
from stream_monitor.bundle.manifest import Manifest
from stream_monitor.errors import UserError
from stream_monitor.pipeline.alerts.signals import CLEAR, NO_DATA, URGENT, WARNING
from stream_monitor.pipeline.limits import TypeLimits, ValueLimits
from stream_monitor.pipeline.state.schema import AlertKey, StateSchema
from stream_monitor.pipeline.validation.codes import Exclusion, ReadingQuality


class LimitRules(NamedTuple):
    """Every array has an entry for each alert key that has a limit."""

    key: IntArray
    column: IntArray  # index among the sensors
    level: IntArray
    low: FloatArray  # NaN for no limit
    high: FloatArray


def create_limit_rules(manifest: Manifest, schema: StateSchema, limits: TypeLimits) -> LimitRules:
    _validate_names(manifest, "channels", limits.channels, schema.list_sensors("channel"))
    _validate_names(manifest, "sensors", limits.redlines, schema.sensors)
    indices, ranges = [], []
    for column, sensor in enumerate(manifest.sensors):
        redlines = ValueLimits(*sensor.redlines)
        if manifest.egt and manifest.egt.sensor == sensor.name and redlines.high is None:
            redlines = ValueLimits(redlines.low, manifest.egt.redline)
        if manifest.exhaust and manifest.exhaust.sensor == sensor.name and sensor.role == "output":
            redlines = redlines.apply_override(ValueLimits(high=limits.egt_redline))
        channel_limits = ValueLimits(*sensor.limits)
        for key, level, default, overrides in (
            (AlertKey("exceedance", sensor.name), URGENT, redlines, limits.redlines),
            (AlertKey("margin", sensor.name), WARNING, channel_limits, limits.channels),
        ):
            merged = default.apply_override(overrides.get(sensor.name, ValueLimits()))
            if merged.low is not None and merged.high is not None and merged.low >= merged.high:
                raise UserError(
                    f"the low limit of {sensor.name} ({merged.low:g}) must be below "
                    f"its high limit ({merged.high:g})"
                )
            if merged != ValueLimits():
                indices.append((schema.alert_keys.index(key), column, level))
                ranges.append((merged.low, merged.high))
    keys, columns, levels = np.array(indices, np.int64).reshape(-1, 3).T.copy()
    low, high = np.array(ranges, float).reshape(-1, 2).T.copy()
    return LimitRules(keys, columns, levels, low, high)


def evaluate_limit_rules(
    rules: LimitRules, sensors: FloatArray, exclusion: IntArray, quality: IntArray
) -> IntArray:
    """(n, limits) the level that each raw value indicates.

    Any possible value in the right unit can trigger an alert, even if it is excluded. Only one that
    is not excluded is clear, so that a failed sensor closes nothing.
    """
    values, reason = sensors.take(rules.column, axis=1), exclusion.take(rules.column, axis=1)
    beyond = ((values < rules.low) | (values > rules.high)) & (reason != Exclusion.OUT_OF_BOUNDS)
    levels = np.where(beyond, rules.level, np.where(reason == Exclusion.NONE, CLEAR, NO_DATA))
    levels[quality == ReadingQuality.WRONG_UNIT] = NO_DATA
    return np.ascontiguousarray(levels)


def _validate_names(
    manifest: Manifest, noun: str, overrides: dict[str, ValueLimits], names: tuple[str, ...]
) -> None:
    if unknown := overrides.keys() - set(names):
        raise UserError(
            f"the limits name {', '.join(sorted(unknown))}, but the {noun} of "
            f"{manifest.engine_type} are: {', '.join(names) or 'none'}"
        )
