"""The engine file: one TOML file describes an engine type. docs/engine-file.md lists its keys."""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from stream_monitor.bundle.spec_file import (
    UNBOUNDED,
    Finite,
    TypeName,
    read_spec_table,
    validate_sensor_names,
    validate_sensor_tables,
)
from stream_monitor.errors import UserError
from stream_monitor.messages import MAX_SENSORS, Cycle, Name
from training.engine.design import Altitude, IsaOffset, Mach
from training.engine.elements.maps import Positive

SHIPPED_TYPES_DIRECTORY = Path(__file__).parent / "types"

Power = Annotated[float, Meta(ge=0.1, le=1.5)]  # the corrected power input over its design value


class SpecError(UserError):
    """The engine file is missing or invalid."""


class _SpecTable(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class SensorSpec(_SpecTable, frozen=True, kw_only=True):
    """One entry of `[sensors]`: reading = scale × (`measures` / `per`, in `unit`) + offset."""

    measures: str  # a key of `build_quantity_table`, "<compressor>.bleed", "control" or "channel"
    per: str | None = None
    unit: str = ""
    scale: Positive = 1.0
    offset: Finite = 0.0
    noise: Positive | None = None
    relative_noise: Annotated[float, Meta(gt=0, le=0.5)] | None = None
    optional: bool = False
    may_repeat: bool = False
    bounds: tuple[Finite, Finite] | None = None
    # range of a control or channel if there is no history
    typical: tuple[Finite, Finite] | None = None
    low: Finite | None = None  # a channel's alert limits
    high: Finite | None = None
    redline: Finite | None = None
    low_redline: Finite | None = None
    # of a bleed that reads 0 or 1: the percentage of the compressor's flow that it takes at 1
    percent_when_on: Annotated[float, Meta(gt=0, le=10)] | None = None

    def __post_init__(self) -> None:
        _validate_ranges(self, "bounds", "typical")
        if self.bled_compressor is None and self.percent_when_on:
            raise ValueError("only a bleed, such as `hpc.bleed`, has `percent_when_on`")
        if self.bled_compressor and (self.per or bool(self.unit) == bool(self.percent_when_on)):
            raise ValueError(
                "a bleed has no `per`, and needs either `percent_when_on` (it reads 0 or 1) or a "
                "`unit` (% of the compressor's flow, or a mass flow)"
            )
        if (
            self.low_redline is not None
            and self.redline is not None
            and self.low_redline >= self.redline
        ):
            raise ValueError(
                f"`low_redline` ({self.low_redline}) must be below `redline` ({self.redline})"
            )
        if self.measures != "channel" and (self.low, self.high) != (None, None):
            raise ValueError("only a channel has `low` and `high`")
        if self.low is not None and self.high is not None and self.low >= self.high:
            raise ValueError(f"`low` ({self.low}) must be below `high` ({self.high})")

    @property
    def bled_compressor(self) -> str | None:
        """The compressor at whose exit this sensor measures a cabin or anti-ice bleed."""
        compressor, _, quantity = self.measures.partition(".")
        return compressor if quantity == "bleed" else None

    @property
    def is_control(self) -> bool:
        """Whether it is an input beyond the operating point. A bleed is one with a known effect."""
        return self.measures == "control" or self.bled_compressor is not None

    @property
    def declared_range(self) -> tuple[float, float]:
        """The range of a control or a channel, which the thermodynamic model cannot compute."""
        if self.bled_compressor:
            return self.typical or (0.0, 1.0)
        limits = None if self.low is None or self.high is None else (self.low, self.high)
        return self.typical or limits or self.bounds or UNBOUNDED


class ReferenceCondition(_SpecTable, frozen=True, kw_only=True):
    altitude: Altitude
    isa_offset: IsaOffset = 0.0
    mach: Mach
    power: Power = 1.0


class EnvelopeSpec(_SpecTable, frozen=True, kw_only=True):
    """The monitored range of each axis, used when there is no history."""

    altitude: tuple[Altitude, Altitude] = (0.0, 12_000.0)
    isa_offset: tuple[IsaOffset, IsaOffset] = (-20.0, 25.0)
    mach: tuple[Mach, Mach] = (0.0, 0.85)
    power: tuple[Power, Power] = (0.8, 1.03)

    def __post_init__(self) -> None:
        _validate_ranges(self, *self.__struct_fields__)


class LifeSpec(_SpecTable, frozen=True, kw_only=True):
    event: Literal["failure", "shop_visit"]
    component: str | None = None  # only shop visits of this component count; all if null
    horizon: Positive
    alert_cycles: Positive


class MarginAnchor(_SpecTable, frozen=True, kw_only=True):
    """A known EGT margin of one engine of the history, such as the test cell's."""

    engine_id: Name
    margin: Finite  # in the EGT sensor's unit
    cycle: Cycle | None = None  # the engine's first reading if null
    rating: Name | None = None  # a key of `EgtSpec.ratings`; the default rating if null


class EgtSpec(_SpecTable, frozen=True, kw_only=True):
    """The EGT redline, and the hot-day take-off condition at which the margin is defined."""

    sensor: str
    redline: Finite
    phase: Name | None = None
    altitude: Altitude = 0.0
    isa_offset: IsaOffset = 15.0
    mach: Mach = 0.25
    fan_speed: Power = 1.0  # corrected, over its design value
    # What the fan speed sensor reads at that take-off, at the default rating and at each other one.
    rated_fan_speed: Positive | None = None
    ratings: dict[Name, Positive] = {}
    anchors: list[MarginAnchor] = []

    def __post_init__(self) -> None:
        if self.rated_fan_speed and self.fan_speed != 1:
            raise ValueError("[egt] has both `rated_fan_speed` and `fan_speed`; remove `fan_speed`")
        if self.ratings and not self.rated_fan_speed:
            raise ValueError("[egt] has `ratings`, and so needs `rated_fan_speed` for the default")
        for anchor in self.anchors:
            if anchor.rating not in (None, *self.ratings):
                raise ValueError(
                    f"an anchor names rating {anchor.rating}, which is not in `ratings`"
                )


class Spec(_SpecTable, frozen=True, kw_only=True):
    name: TypeName
    description: str = ""
    operating_point: list[str]  # the sensors that give the flight condition and the power
    cycle: dict[str, Any]  # `complete_design` validates `cycle` and `components`
    components: dict[str, dict[str, Any]] = {}
    sensors: Annotated[dict[Name, SensorSpec], Meta(max_length=MAX_SENSORS)]
    envelope: EnvelopeSpec = field(default_factory=EnvelopeSpec)
    reference: ReferenceCondition | None = None
    life: LifeSpec | None = None
    egt: EgtSpec | None = None

    def __post_init__(self) -> None:
        for name in self.operating_point:
            if name not in self.sensors:
                raise ValueError(f"operating_point names {name}, which is not in [sensors]")
        if not self.outputs:
            raise ValueError("[sensors] has no gas-path sensor other than those in operating_point")
        if self.egt and self.egt.sensor not in self.outputs:
            raise ValueError(f"[egt] names {self.egt.sensor}, which is not a gas-path sensor")
        if self.egt and not self.sensors[self.egt.sensor].measures.endswith(".temperature"):
            raise ValueError(f"[egt] names {self.egt.sensor}, which is not a temperature")
        if self.egt and self.egt.rated_fan_speed and self.fan_speed_sensor is None:
            raise ValueError(
                "`rated_fan_speed` is in the unit of a fan speed sensor; there is none"
            )
        validate_sensor_names(self.sensors)

    def get_role(self, name: str) -> Literal["input", "output", "channel"]:
        sensor = self.sensors[name]
        if name in self.operating_point or sensor.is_control:
            return "input"
        return "channel" if sensor.measures == "channel" else "output"

    @property
    def fan_speed_sensor(self) -> str | None:
        """The sensor of fan speed in the operating point, or else the first one."""
        for name in [*self.operating_point, *self.sensors]:
            sensor = self.sensors[name]
            if sensor.measures in ("fan.speed", "fan.corrected_speed") and not sensor.per:
                return name
        return None

    @property
    def inputs(self) -> list[str]:
        return [name for name in self.sensors if self.get_role(name) == "input"]

    @property
    def outputs(self) -> list[str]:
        return [name for name in self.sensors if self.get_role(name) == "output"]

    @property
    def controls(self) -> list[str]:
        return [name for name in self.inputs if name not in self.operating_point]

    @property
    def input_columns(self) -> list[int]:
        return [list(self.sensors).index(name) for name in self.inputs]

    @property
    def output_columns(self) -> list[int]:
        return [list(self.sensors).index(name) for name in self.outputs]


def _validate_ranges(table: Struct, *keys: str) -> None:
    for key in keys:
        if (pair := getattr(table, key)) and pair[0] > pair[1]:
            raise ValueError(f"`{key}` must be [minimum, maximum], not {list(pair)}")


def load_spec(source: str | Path) -> Spec:
    """Read the engine file at `source`, which is a path or the name of a shipped type."""
    shipped_paths = {path.stem: path for path in SHIPPED_TYPES_DIRECTORY.glob("*.toml")}
    path = shipped_paths.get(str(source), Path(source))
    if not path.is_file():
        raise SpecError(f"{source} is neither a file nor one of {', '.join(sorted(shipped_paths))}")
    try:
        table = read_spec_table(path)
        if "cycle" not in table:
            raise SpecError(
                f"{path} has no [cycle], so it is a trend type and needs no fit: "
                f"use it with --engine-type {path}, or add a [cycle] to model the gas path"
            )
        validate_sensor_tables(table, SensorSpec)
        return msgspec.convert(table, Spec)
    except (OSError, ValueError, RecursionError, msgspec.ValidationError) as error:
        raise SpecError(f"{path}: {error}") from error
