"""A trend type: an engine file with no `[cycle]`, which needs no fit and has no nets."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from stream_monitor.bundle.manifest import (
    Correction,
    Exhaust,
    Gaussian,
    Manifest,
    Network,
    Prior,
    Sensor,
)
from stream_monitor.bundle.spec_file import (
    UNBOUNDED,
    Finite,
    TypeName,
    read_spec_table,
    validate_sensor_names,
    validate_sensor_tables,
)
from stream_monitor.errors import UserError
from stream_monitor.messages import MAX_SENSORS, Name
from stream_monitor.units import get_unit_conversion

NO_LIFE_REASON = "a trend type has no engine model, so it gives no health, diagnosis or life"
# Kelvin. The default bounds of a margin. They exclude one that was converted like a temperature.
MAX_MARGIN_KELVIN = 200.0
# Kelvin. The default σ of a margin, and its smallest. A design choice, for smoothed exports.
MARGIN_NOISE_KELVIN = 1.0


class TrendSensorSpec(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    measures: Literal["channel", "egt_margin"]
    unit: str = ""
    noise: Annotated[float, Meta(gt=0, le=UNBOUNDED[1])] | None = None
    optional: bool = False
    may_repeat: bool = False
    bounds: tuple[Finite, Finite] | None = None
    typical: tuple[Finite, Finite] | None = None
    low: Finite | None = None
    high: Finite | None = None
    low_redline: Finite | None = None
    redline: Finite | None = None

    def __post_init__(self) -> None:
        ranges = {
            "`bounds`": self.bounds,
            "`typical`": self.typical,
            "`low` and `high`": (self.low, self.high),
            "`low_redline` and `redline`": (self.low_redline, self.redline),
        }
        for name, (low, high) in ((name, pair) for name, pair in ranges.items() if pair):
            if low is not None and high is not None and low >= high:
                raise ValueError(f"{name}: {low:g} must be below {high:g}")
        conversion = get_unit_conversion("K", self.unit)
        if self.measures == "egt_margin" and conversion is None:
            raise ValueError('an `egt_margin` needs a `unit` of temperature, such as "degC"')


class TrendTypeSpec(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: TypeName
    description: str = ""
    operating_point: list[str] = []  # the channels that the others are corrected for
    sensors: Annotated[dict[Name, TrendSensorSpec], Meta(min_length=1, max_length=MAX_SENSORS)]

    def __post_init__(self) -> None:
        if sum(sensor.measures == "egt_margin" for sensor in self.sensors.values()) > 1:
            raise ValueError("only one sensor can measure `egt_margin`")
        validate_sensor_names(self.sensors)
        for name in self.operating_point:
            sensor = self.sensors.get(name)
            if sensor is None or sensor.measures != "channel":
                raise ValueError(f"operating_point names {name}, which is no channel in [sensors]")
            if sensor.typical is None or (sensor.low, sensor.high) != (None, None):
                raise ValueError(
                    f"{name} is in operating_point, so it needs `typical`, and no `low` or `high`"
                )


def read_trend_type(path: Path) -> Manifest:
    """The manifest of a type with no outputs and no components. It has no hashes yet."""
    spec = _read_spec(path)
    sensors, exhaust = [], None
    for name, sensor in spec.sensors.items():
        bounds, noise = UNBOUNDED, 0.0
        if sensor.measures == "egt_margin" and (
            conversion := get_unit_conversion("K", sensor.unit)
        ):
            exhaust, limit = Exhaust(name, conversion.scale), MAX_MARGIN_KELVIN * conversion.scale
            bounds, noise = (-limit, limit), MARGIN_NOISE_KELVIN * conversion.scale
        bounds = sensor.bounds or bounds
        typical = sensor.typical or bounds
        sensors.append(
            Sensor(
                name=name,
                unit=sensor.unit,
                role="input" if name in spec.operating_point else "channel",
                bounds=bounds,
                typical=typical,
                reference=sum(typical) / 2,
                noise=sensor.noise or noise,
                optional=sensor.optional,
                may_repeat=sensor.may_repeat,
                is_difference=sensor.measures == "egt_margin",
                limits=(sensor.low, sensor.high),
                redlines=(sensor.low_redline, sensor.redline),
            )
        )
    prior = Prior(healthy=1, unexplained=0, single=[], pair=[])
    return Manifest(
        engine_type=spec.name,
        description=spec.description,
        sensors=sensors,
        components=[],
        component_kinds={},
        leaks=[],
        exhaust=exhaust,
        correction=Correction(health_prior=[], readings=Gaussian([], []), fleet_std=[]),
        network=Network(
            causes=[],
            modes=[],
            pairs=[],
            sudden=prior,
            gradual=prior,
            noise=[],
            model_error_covariance=[],
            signature_relative_error=0,
            wear_covariance=[],
            drift_time_constant=0,
            power_gain=[],
        ),
        no_life_reason=NO_LIFE_REASON,
    )


def _read_spec(path: Path) -> TrendTypeSpec:
    try:
        table = read_spec_table(path)
        if "cycle" in table:
            raise ValueError(
                "it has a [cycle], so make a bundle of it with `stream-monitor-train fit`, and "
                "give the bundle's directory"
            )
        hint = 'with no [cycle], a sensor measures "channel" or "egt_margin"'
        validate_sensor_tables(table, TrendSensorSpec, hint)
        return msgspec.convert(table, TrendTypeSpec)
    except (OSError, ValueError, RecursionError, msgspec.ValidationError) as error:
        raise UserError(f"cannot use the engine file {path}: {error}") from error
