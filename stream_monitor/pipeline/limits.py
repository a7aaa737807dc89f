"""Red lines and alert limits: settings that change with no retraining."""

from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from stream_monitor.errors import UserError
from stream_monitor.messages import DEFAULT_CYCLE_GAP

Positive = Annotated[float, Meta(gt=0)]


class ValueLimits(Struct, frozen=True, forbid_unknown_fields=True):
    """In the sensor's unit."""

    low: float | None = None
    high: float | None = None

    def apply_override(self, override: ValueLimits) -> ValueLimits:
        return ValueLimits(
            self.low if override.low is None else override.low,
            self.high if override.high is None else override.high,
        )


class TypeLimits(Struct, frozen=True, forbid_unknown_fields=True):
    """A null takes the bundle's value."""

    fault_probability: Annotated[float, Meta(gt=0.5, lt=1)] = 0.7
    rul_cycles: Positive | None = None  # an alert opens when the life's lower bound falls to this
    egt_redline: float | None = None  # in the EGT sensor's unit
    egt_ratings: dict[str, list[str]] = {}  # engine ids by the name of a thrust rating
    egt_margin_kelvin: float = 10.0  # an alert opens when the smoothed margin falls to this
    egt_rise_kelvin: Positive = 22.0  # this rise over two flights is urgent
    cycle_gap: Annotated[int, Meta(gt=0, le=10**9)] = (
        DEFAULT_CYCLE_GAP  # a larger gap raises an alert
    )
    channels: dict[str, ValueLimits] = {}  # a value beyond one is a warning
    redlines: dict[str, ValueLimits] = {}  # for any sensor; a value beyond one is urgent


# A table for each engine type, by its name.
Limits = dict[str, TypeLimits]


def load_limits(path: Path | None) -> Limits:
    if path is None:
        return {}
    try:
        return msgspec.toml.decode(path.read_text("utf-8-sig"), type=Limits)
    except msgspec.ValidationError as error:
        hint = "limits belong in a table named for the engine type, such as [three-shaft]"
        raise UserError(f"{path}: {error} ({hint})") from error
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise UserError(f"{path}: {error}") from error
