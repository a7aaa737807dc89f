"""The rules that every engine file follows, with or without a `[cycle]`."""

import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from stream_monitor.ingest.mapping.schema import FIELD_NAMES

MAX_FILE_BYTES = 1_000_000
UNBOUNDED = (-1e12, 1e12)

Finite = Annotated[float, Meta(ge=UNBOUNDED[0], le=UNBOUNDED[1])]
# An engine type's name becomes part of Kafka topic names, which restricts its characters.
TypeName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*\Z", max_length=64)]


def read_spec_table(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"an engine file may have at most {MAX_FILE_BYTES:,} bytes")
    return tomllib.loads(path.read_text("utf-8-sig"))


def validate_sensor_tables(
    table: dict[str, Any], sensor_type: type[Struct], measures_hint: str = ""
) -> None:
    """Validate each sensor separately to name it, because msgspec's errors omit dictionary keys."""
    sensors = table.get("sensors")
    for name, sensor in sensors.items() if isinstance(sensors, dict) else ():
        try:
            msgspec.convert(sensor, sensor_type)
        except msgspec.ValidationError as error:
            suffix = f" ({measures_hint})" if measures_hint and "measures" in str(error) else ""
            raise ValueError(f"sensor {name}: {error}{suffix}") from error


def validate_sensor_names(names: Iterable[str]) -> None:
    if reserved_names := set(FIELD_NAMES).intersection(names):
        raise ValueError(
            f"a sensor cannot be called {min(reserved_names)}: it is a reserved column name"
        )
