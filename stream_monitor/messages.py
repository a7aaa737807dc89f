"""The messages on the topics and in the output files. Each is keyed by its engine's id."""

from datetime import datetime
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, Struct

MAX_MESSAGE_BYTES = 65_536
MAX_NESTING = 32
MAX_SENSORS = 512
MAX_NAME_LENGTH = 128
MAX_CYCLE = 100_000_000
MAX_PHASES = 16
DEFAULT_CYCLE_GAP = 1000  # a larger jump of a cycle counter is an anomaly
MAX_ENGINES = 1_000_000

Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
Cycle = Annotated[int, Meta(ge=0, le=MAX_CYCLE)]
EventKind = Literal[
    "wash", "shop_visit", "sensor_change", "install", "retire", "acknowledge", "rebuild", "void"
]
Status = Literal[
    "ok", "warming_up", "out_of_envelope", "withdrawn", "late"
]  # only 0.1.0 gave `late`
Severity = Literal["N", "VL", "L", "M", "H"]
AlertKind = Literal["fault", "sensor", "rul", "margin", "data", "exceedance"]
AlertState = Literal["open", "acknowledged", "closed"]
Level = Literal["advisory", "warning", "urgent"]
LEVELS: tuple[Level, ...] = get_args(Level)  # in ascending order of priority


class Reading(Struct, omit_defaults=True, gc=False):
    """One snapshot of one engine. It has `sensors`, and a `cycle`, a `time` or both."""

    engine_id: Name
    cycle: Cycle | None = None
    sensors: dict[str, float | None] = {}
    phase: Name | None = None
    time: datetime | None = None  # UTC where it has no offset
    aircraft: Name | None = None
    position: Name | int | None = None
    backfill: bool = False


class Event(Struct, omit_defaults=True, kw_only=True):
    """Something done to an engine. It acts after its cycle's readings, else at its time, else now.

    `rebuild` clears the engine's stored readings, so that they can be sent again.
    """

    engine_id: Name
    cycle: Cycle | None = None
    event: EventKind
    time: datetime | None = None
    components: Annotated[tuple[Name, ...], Meta(max_length=32)] = ()  # shop_visit; none means all
    sensor: Name | None = None  # sensor_change
    aircraft: Name | None = None  # install
    position: Name | int | None = None  # install
    alert_id: Annotated[str, Meta(max_length=2000)] | None = None  # acknowledge
    by: Name | None = None
    note: Annotated[str, Meta(max_length=2000)] | None = None
    target: Annotated[str, Meta(max_length=2000)] | None = None  # void: an assessment or an event
    keep_readings: bool = False  # rebuild: only replay the stored history
    discard_events: bool = False  # rebuild
    backfill: bool = False
    # Set by the daemon, and ignored in its input.
    id: Annotated[str, Meta(max_length=2000)] | None = None
    revision: int = 0
    withdrawn: bool = False
    warning: Annotated[str, Meta(max_length=2000)] | None = None


class ComponentHealth(Struct, gc=False):
    """Change since the engine's first baseline, in per cent."""

    efficiency: float
    flow: float


class Diagnosis(Struct, gc=False):
    """`fault` is the likeliest of `faults`; with none, `probability` is that of a sound engine."""

    fault: str | None
    severity: Severity
    probability: float
    faults: list[str]
    probabilities: dict[str, float]  # every cause at 1% or more


class Life(Struct, gc=False):
    """Cycles left. `low` and `high` bound a 90% interval."""

    median: float
    low: float
    high: float
    restricted_mean: float


class MarginTrend(Struct, omit_defaults=True, gc=False):
    """The EGT margin's trend, in the EGT sensor's unit. `_low` and `_high` bound a 90% interval."""

    smoothed: float
    per_1000_cycles: float | None
    zero_cycle: int | None
    wash_recovery: float | None  # the margin that the wash at `wash_cycle` recovered
    smoothed_low: float | None = None
    smoothed_high: float | None = None
    per_1000_cycles_low: float | None = None
    per_1000_cycles_high: float | None = None
    zero_cycle_low: int | None = None
    zero_cycle_high: int | None = None
    wash_recovery_low: float | None = None
    wash_recovery_high: float | None = None
    wash_cycle: int | None = None  # the latest reported wash
    unreported_wash_cycle: int | None = None  # a later rise that looks like a wash


class Assessment(Struct, omit_defaults=True, gc=False):
    """The answer to one reading. `note` says why a field is null."""

    id: str
    engine_type: str
    engine_id: str
    cycle: int
    model: str
    status: Status
    excluded: dict[str, str]
    deltas: dict[str, float]  # at the reference condition, in the sensor's unit
    health: dict[str, ComponentHealth] | None
    diagnosis: Diagnosis | None
    rul: Life | None
    note: str | None = None
    egt_margin: float | None = None
    egt_trend: MarginTrend | None = None
    phase: str | None = None
    time: datetime | None = None
    aircraft: str | None = None
    position: str | int | None = None
    backfill: bool = False
    events: list[Event] | None = None
    values: dict[str, float] | None = None  # with --raw-values: the reading, in the type's units
    revision: int = 0  # the highest one of an `id` replaces the others
    withdrawn: bool = False  # the reading was voided, and the other fields are empty


class Divergence(Struct, omit_defaults=True, gc=False):
    """One assessment's `deltas` minus the mean of those of the other engines on its aircraft."""

    id: str  # the assessment's
    engine_type: str
    engine_id: str
    cycle: int
    aircraft: str
    partners: list[str]  # the ids of the other engines
    deltas: dict[str, float]  # in the sensor's unit
    phase: str | None = None
    time: datetime | None = None
    position: str | int | None = None
    backfill: bool = False
    revision: int = 0  # the highest one of an `id` replaces the others
    withdrawn: bool = False  # the assessment has no partner any more, and `deltas` is empty


class Alert(Struct, omit_defaults=True):
    """One change of an alert; `id` is the same from open to closed.

    An alert marked `backfill` pages nobody. It is sent again without the mark once a live reading
    finds it still open. The evidence of a `fault` or `sensor` alert is::

        {"onset": "sudden" | "gradual", "since_cycle": 31, "severity": "L",
         "causes": [{"cause": "hpc", "probability": 0.97}, ...],
         "deltas": {"T5": {"seen": 4.1, "expected": 3.8, "unit": "K"}, ...}}

    Other evidence is flat: names with numbers or text.
    """

    id: str
    engine_type: str
    engine_id: str
    cycle: int
    kind: AlertKind
    subject: str
    state: AlertState
    level: Level
    summary: str
    evidence: dict[str, Any]
    time: datetime | None = None
    backfill: bool = False
    withdrawn: bool = False  # closed because the corrected history does not support it


class Reject(Struct, omit_defaults=True):
    """An input that could not be used. `reason` is one of a few fixed words, `detail` the cause."""

    reason: str
    detail: str
    source: dict[str, str | int]  # topic, partition and offset; or file and line
    engine_type: str
    engine_id: str | None = None
    cycle: int | None = None
    message: str | None = None  # the start of the input, as text
