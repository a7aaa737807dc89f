"""The schema of an engine's state. Each stage declares its fields, sized by named axes."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, NamedTuple, get_type_hints

import numpy as np
from msgspec import Struct

from stream_monitor.arrays import StructuredArray
from stream_monitor.bundle.manifest import BLEED_VALVE, SENSOR_PREFIX, UNEXPLAINED
from stream_monitor.messages import AlertKind


class AlertKey(NamedTuple):
    """What an alert is about. An engine has at most one open alert for each key."""

    kind: AlertKind
    subject: str


LIFE = AlertKey("rul", "life")
EGT_MARGIN = AlertKey("margin", "egt_margin")
EGT_RISE = AlertKey("margin", "egt_rise")
CYCLE_COUNT = AlertKey("data", "cycle_count")
READINGS = AlertKey("data", "readings")
UNJUDGED = AlertKey("data", "unjudged")


class StateSchema(Struct, frozen=True, array_like=True, dict=True):
    """Stored with every state, so that a state can be read without the bundle that wrote it."""

    model: str
    sensors: tuple[str, ...]
    roles: str  # the first letter of each sensor's role
    components: tuple[str, ...]
    leak_count: int
    noise: bytes  # float32 σ of each output at the reference: the unit of the stored residuals

    def list_sensors(self, role: str) -> tuple[str, ...]:
        pairs = zip(self.sensors, self.roles, strict=True)
        return tuple(name for name, letter in pairs if letter == role[0])

    @cached_property
    def parts(self) -> tuple[str, ...]:
        """What a shop visit can repair."""
        return (*self.components, BLEED_VALVE)

    @cached_property
    def faults(self) -> tuple[str, ...]:
        return (*self.parts, UNEXPLAINED, *(SENSOR_PREFIX + name for name in self.sensors))

    @cached_property
    def alert_keys(self) -> tuple[AlertKey, ...]:
        """It begins with a key for each of `faults`, in the same order."""
        return (
            *(AlertKey("fault", name) for name in (*self.parts, UNEXPLAINED)),
            *(AlertKey("sensor", name) for name in self.sensors),
            *(AlertKey("margin", name) for name in self.list_sensors("channel")),
            *(LIFE, EGT_MARGIN, EGT_RISE, CYCLE_COUNT, READINGS, UNJUDGED),
            *(AlertKey("exceedance", name) for name in self.sensors),
            *(AlertKey("fault", name) for name in self.list_sensors("channel")),
        )

    def get_axis_labels(self, axis: str) -> tuple[Any, ...]:
        if axis == "health":
            return tuple(range(2 * len(self.components) + self.leak_count))
        if axis in ("inputs", "outputs", "channels"):
            return self.list_sensors(axis)
        return getattr(self, axis)


class Stored:
    """Annotates a field of a stage's state with its dtype and its shape for one engine or phase.

    The last dimension may be the name of an axis of `StateSchema`.
    """

    def __init__(self, dtype: str, *shape: int | str) -> None:
        self.dtype, self.shape = dtype, shape


@cache
def get_stored_fields(state_type: type[tuple[Any, ...]]) -> dict[str, Stored]:
    hints = get_type_hints(state_type, include_extras=True)
    return {name: hint.__metadata__[0] for name, hint in hints.items()}


def create_record_type(
    state_type: type[tuple[Any, ...]], get_axis_size: Callable[[str], int]
) -> np.dtype[Any]:
    fields = [
        (
            name,
            field.dtype,
            tuple(get_axis_size(d) if isinstance(d, str) else d for d in field.shape),
        )
        for name, field in get_stored_fields(state_type).items()
    ]
    return np.dtype(fields, align=True)


def view_records[State: tuple[Any, ...]](
    state_type: type[State], records: StructuredArray
) -> State:
    """A stage's fields as plain arrays, so that one compiled kernel serves every engine type."""
    return state_type(*(records[name] for name in records.dtype.names or ()))
