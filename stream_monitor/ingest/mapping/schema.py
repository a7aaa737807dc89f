"""The schema of a mapping file. Field names are its TOML keys, which docs/data.md describes."""

import math
import re
from datetime import date
from pathlib import Path
from typing import Annotated, Literal, get_args
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Meta, Struct

from stream_monitor.ingest.errors import MappingError
from stream_monitor.messages import EventKind, Name

# A column's name, or a list with a name for each of the mapping's `positions`.
ColumnName = str | tuple[str, ...]
FieldName = Literal[
    "engine_id", "cycle", "phase", "time", "aircraft", "position", "backfill",
    "event", "components", "sensor", "alert_id", "target", "by", "note",
]  # fmt: skip
FIELD_NAMES: tuple[FieldName, ...] = get_args(FieldName)
UNIT_PLACEHOLDER = "?"  # written in drafts; the user must replace it
PositiveFloat = Annotated[float, Meta(gt=0)]
SignLetter = Annotated[str, Meta(pattern="^[A-Za-z]$")]


class MappingSection(Struct, frozen=True, forbid_unknown_fields=True):
    """A TOML table in which an unknown key is an error."""


class ConstantField(MappingSection, frozen=True):
    """A field that has the same value in every row."""

    value: str | int


class MeasurementColumn(MappingSection, frozen=True):
    """A numeric column. cell × `scale` + `offset` is in `unit`, by default the sensor's unit."""

    column: ColumnName
    unit: str | None = None
    full_scale: PositiveFloat | None = None  # the value of 100%, in the sensor's unit
    scale: float = 1.0
    offset: float = 0.0

    def __post_init__(self) -> None:
        if self.scale == 0 or not math.isfinite(self.scale + self.offset):
            raise ValueError("`scale` and `offset` must be finite, and `scale` must not be 0")


class SnapshotOverrides(MappingSection, frozen=True):
    """The entries of a mapping that differ in one of a row's snapshots."""

    columns: dict[FieldName, ColumnName | ConstantField] = {}
    sensors: dict[str, ColumnName | MeasurementColumn] = {}  # "" removes the sensor
    ambient: MeasurementColumn | None = None


class CounterColumn(MappingSection, frozen=True):
    """A column whose changes generate events."""

    column: ColumnName
    event: Literal["wash", "shop_visit"]
    components: tuple[str, ...] = ()
    when: Literal["rises", "resets", "is_set"] = "rises"

    @property
    def key(self) -> str:
        """Identifies the counter from one load to the next."""
        return self.column if isinstance(self.column, str) else ",".join(self.column)


class RecorderSettings(MappingSection, frozen=True):
    """The parameters for extracting snapshots from continuous flight data."""

    speed: str  # the name of the sensor that indicates the power setting
    altitude: MeasurementColumn  # a length, or a static pressure
    egt: str | None = None  # the name of a sensor; by default, the one with a usual name for EGT
    rows_per_second: Annotated[float, Meta(ge=0.125, le=1000)] = 1  # of a table with no times
    cruise_above_ft: float = 20_000
    altitude_tolerance_ft: PositiveFloat = 200
    speed_tolerance_percent: PositiveFloat = 1


class TableMapping(MappingSection, frozen=True):
    """The defaults describe a table whose columns are named after the fields and sensors."""

    files: str = "*"
    file_name: str = ""  # a regular expression whose named groups can be used in `columns`
    sheet: str | None = None
    encoding: str = "utf-8-sig"
    decimal: Literal[".", ","] | None = None
    missing: tuple[str | float, ...] = ()
    minus_sign: SignLetter | None = None
    plus_sign: SignLetter | None = None
    time_format: str | None = None
    earliest_date: date | None = None  # a date with no year is in the year that starts here
    timezone: str = "UTC"
    positions: tuple[str | int, ...] = ()
    count_cycles: bool = False
    check_units: bool = True
    columns: dict[FieldName, ColumnName | ConstantField] = {}
    sensors: dict[str, ColumnName | MeasurementColumn] = {}
    ambient: MeasurementColumn | None = None  # an altitude or a static pressure, for gauges
    snapshots: dict[Name, SnapshotOverrides] = {}  # by phase
    phases: dict[str, str] = {}
    events: dict[str, EventKind] = {}
    counters: tuple[CounterColumn, ...] = ()
    recorder: RecorderSettings | None = None

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding)
            ZoneInfo(self.timezone)
            re.compile(self.file_name)
        except (LookupError, OSError, re.error) as error:
            raise ValueError(f"invalid `encoding`, `timezone` or `file_name`: {error}") from error
        sensors_without_unit = ", ".join(
            name
            for section in self.list_sections()
            for name, entry in section.sensors.items()
            if isinstance(entry, MeasurementColumn) and entry.unit == UNIT_PLACEHOLDER
        )
        if sensors_without_unit:
            raise ValueError(
                f'replace "{UNIT_PLACEHOLDER}" with the unit of {sensors_without_unit}'
            )
        if self.count_cycles and "cycle" in self.columns:
            raise ValueError("set a `cycle` column or `count_cycles`, not both")
        if self.minus_sign and self.minus_sign.upper() == (self.plus_sign or "").upper():
            raise ValueError("`minus_sign` and `plus_sign` must differ")
        if self.snapshots and self.recorder:
            raise ValueError("set [snapshots] or [recorder], not both")
        if self.snapshots and any(section.columns.get("phase") for section in self.list_sections()):
            raise ValueError("a snapshot's name is its phase, so remove `phase` from [columns]")
        if self.has_dates_without_year and not re.search("%[-_0]?[dej]", self.time_format or ""):
            raise ValueError(
                "`time_format` has no day: join a date to the time of day in [columns], as in "
                'time = "{DATE} {UTC}"'
            )
        if self.has_dates_without_year != (self.earliest_date is not None):
            raise ValueError(
                "a `time_format` with no year needs `earliest_date`, such as "
                "earliest_date = 2026-11-01; no other format uses it"
            )

    def list_sections(self) -> list[TableMapping | SnapshotOverrides]:
        """Return every part of the mapping that has `columns` and `sensors`."""
        return [self, *self.snapshots.values()]

    @property
    def engines_per_row(self) -> int:
        return len(self.positions) or 1

    @property
    def has_dates_without_year(self) -> bool:
        time_format = self.time_format
        return time_format not in (None, "excel") and not re.search(
            "%[-_0]?[YyGgFDxcsv+]", time_format or ""
        )


def load_mapping(path: Path) -> TableMapping:
    try:
        return msgspec.toml.decode(path.read_text("utf-8-sig"), type=TableMapping)
    except (OSError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise MappingError(f"cannot use the mapping {path}: {error}") from error
