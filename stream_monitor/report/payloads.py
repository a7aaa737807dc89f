"""The JSON of the API, which report.html embeds too. An optional field with no value is omitted."""

from datetime import date, datetime
from typing import Literal

from msgspec import Struct

from stream_monitor.bundle.manifest import FuelSensitivity, Manifest
from stream_monitor.messages import (
    Alert,
    AlertKind,
    AlertState,
    Event,
    Level,
    MarginTrend,
    Severity,
    Status,
)

# A temperature's change in per cent is relative to its absolute value.
_ABSOLUTE_ZERO = {"degC": -273.15, "degF": -459.67}

WriteAccess = Literal["off", "open", "token", "proxy"]
WriteStatus = Literal["pending", "applied", "rejected"]


class EngineTypeInfo(Struct):
    """The parts of a bundle's manifest that the page uses."""

    units: dict[str, str]  # by sensor name, in the manifest's order
    noise: dict[str, float]  # by sensor name: one reading's σ at the reference condition
    reference: dict[str, float]  # by sensor name: the value that a delta of 100% equals
    components: list[str]
    egt: str | None  # the name of the EGT sensor
    life_event: str | None  # the event that the remaining life counts down to
    fuel_sensitivities: dict[str, FuelSensitivity]

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> EngineTypeInfo:
        sensors = manifest.sensors
        return cls(
            units={sensor.name: sensor.unit for sensor in sensors},
            noise={sensor.name: sensor.compute_noise_std(sensor.reference) for sensor in sensors},
            reference={s.name: s.reference - _ABSOLUTE_ZERO.get(s.unit, 0) for s in sensors},
            components=manifest.components,
            egt=manifest.exhaust.sensor if manifest.exhaust else None,
            life_event=manifest.life.event if manifest.life else None,
            fuel_sensitivities=manifest.fuel_sensitivities,
        )


class Notice(Struct):
    """A banner. A `warning` means that the page may not show the fleet's present state."""

    level: Literal["info", "warning"]
    text: str


class FleetStatus(Struct, omit_defaults=True):
    """Where the data comes from, and how current it is."""

    source: str  # a description of the input files or topics
    generated_at: datetime
    notices: list[Notice]
    types: dict[str, EngineTypeInfo]  # by engine type
    write_access: WriteAccess
    user: str | None = None  # who the request's token or the proxy's header names
    last_assessed_at: datetime | None = None  # when the daemon published its newest assessment
    backlog: int | None = None  # messages that wait for the daemon


class OpenAlert(Struct, omit_defaults=True, gc=False):
    """An open or acknowledged alert. `summary` describes the engine at `cycle` and `time`."""

    id: str
    kind: AlertKind
    subject: str
    level: Level
    state: AlertState
    summary: str
    cycle: int
    time: datetime | None = None


class LatestDiagnosis(Struct, gc=False):
    fault: str | None
    severity: Severity
    probability: float
    cycle: int


class LatestLife(Struct, gc=False):
    """The cycles left after `cycle`, with their 90% interval."""

    median: float
    low: float
    high: float
    cycle: int


class LatestMargin(Struct, omit_defaults=True, gc=False):
    """The EGT margin in the EGT sensor's unit, smoothed if it has a trend."""

    value: float
    cycle: int
    trend: MarginTrend | None = None


class FuelPenalty(Struct, gc=False):
    """The extra fuel flow at constant thrust since the engine's first baseline."""

    percent: float
    cycle: int


class Installation(Struct, omit_defaults=True, gc=False):
    """The first and last flight of one period on one aircraft."""

    aircraft: str
    first_cycle: int
    last_cycle: int
    position: str | int | None = None
    first_time: datetime | None = None
    last_time: datetime | None = None


class WashForecast(Struct, gc=False):
    """The EGT margin that a wash would recover now, with its 90% interval."""

    recovery: float
    low: float
    high: float
    due: bool


class RemovalForecast(Struct, gc=False):
    """The date of removal, with its 90% interval. A date that is too distant is null."""

    basis: Literal["life", "margin"]
    median: date | None
    earliest: date | None
    latest: date | None


class EngineSummary(Struct, omit_defaults=True, gc=False):
    """One engine's latest figures. Each has the cycle of the last reading that gave it."""

    engine_type: str
    engine_id: str
    retired: bool
    alerts: list[OpenAlert]  # highest priority first
    cycle: int | None = None
    time: datetime | None = None
    status: Status | None = None
    aircraft: str | None = None
    position: str | int | None = None
    installations: list[Installation] = []  # oldest first
    diagnosis: LatestDiagnosis | None = None
    life: LatestLife | None = None
    egt_margin: LatestMargin | None = None
    fuel_penalty: FuelPenalty | None = None
    in_shop: bool = False  # it has not flown since its latest shop visit
    cycles_per_day: float | None = None
    cycles_since_wash: int | None = None  # or since a shop visit, or else since its first reading
    wash: WashForecast | None = None
    removal: RemovalForecast | None = None
    updated_at: datetime | None = None  # when the database last changed for this engine


class AlertHistoryEntry(Struct, omit_defaults=True, gc=False):
    """One published message of an alert, without its evidence."""

    cycle: int
    state: AlertState
    level: Level
    summary: str
    time: datetime | None = None
    note: str | None = None  # from the event that acknowledged or closed the alert


class AlertHistory(Struct):
    alert: Alert  # the latest message that had evidence, with the latest message's level
    changes: list[AlertHistoryEntry]  # oldest first

    @property
    def state(self) -> AlertState:
        return self.changes[-1].state


class EngineDetail(Struct, omit_defaults=True):
    """What the engine and alert views show in addition to the engine's summary."""

    model: str | None = None
    note: str | None = None
    excluded: dict[str, str] | None = None
    faults: list[str] | None = None
    alerts: list[AlertHistory] = []
    events: list[Event] = []


class EncodedSeries(Struct):
    """One phase's flights, quantized for charts, as little-endian arrays in base64.

    The first rows are the means of groups of flights, and the others are single flights.
    """

    phase: str | None
    columns: tuple[str, ...]
    first_cycle: int
    first_time: float | None  # Unix time, in seconds
    axes: bytes  # (rows, 2) float32: cycles since `first_cycle` and days since `first_time`
    flight_counts: bytes  # (groups,) float32
    scales: bytes  # (columns,) float32: each column's quantization step
    values: bytes  # (rows, columns) int16, with -32768 for no value
    extremes: bytes  # (2, groups, leading columns) int16: the minima, then the maxima


class EngineSeries(Struct, omit_defaults=True):
    assessments: list[EncodedSeries] = []
    divergence: list[EncodedSeries] = []


class MarginHistory(Struct, gc=False):
    """Samples of one engine's smoothed EGT margin."""

    engine_id: str
    cycles: list[int]
    unix_times: list[float | None]
    margins: list[float]


class PastWash(Struct, array_like=True, gc=False):
    interval: int | None  # cycles since the engine was last clean, if that is known
    recovery: float | None = None  # of the EGT margin
    std: float = 0.0  # of the measurement of `recovery`; 0 if it is unknown


class MonthlyRemovals(Struct):
    """The expected number of removals in one month, with its 90% interval."""

    month: str  # YYYY-MM
    expected: float
    low: int
    high: int


class TypePlan(Struct, omit_defaults=True):
    """The planning figures of one type's engines in service."""

    engine_type: str
    engine_count: int
    wash_count: int  # past washes with a known interval and recovery
    due_count: int  # engines that are due for a wash
    forecast_count: int  # engines that `removals` covers
    removals: list[MonthlyRemovals]
    forecast_from: date | None = None
    mean_fuel_penalty: float | None = None  # per cent
    wash_threshold: float | None = None  # the recovery at which a wash is due


class WriteRecord(Struct, omit_defaults=True):
    """An event that was sent through the API, and the daemon's answer."""

    id: int
    engine_type: str
    event: Event
    requested_at: datetime
    status: WriteStatus
    detail: str | None = None  # why it was rejected
