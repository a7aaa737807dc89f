"""Get the sensors of an engine type, which may be an engine file that has no bundle yet."""

import math
from pathlib import Path
from typing import NamedTuple

import msgspec

from stream_monitor.bundle.manifest import Sensor
from stream_monitor.bundle.spec_file import read_spec_table
from stream_monitor.errors import UserError

UNBOUNDED_RANGE = (-math.inf, math.inf)


class TypeDescription(NamedTuple):
    name: str
    sensors: list[Sensor]


class _DeclaredSensor(msgspec.Struct):
    """The keys of an engine file's sensor that reading a table depends on."""

    measures: str
    unit: str = ""
    bounds: tuple[float, float] = UNBOUNDED_RANGE
    optional: bool = False


class _DeclaredType(msgspec.Struct):
    name: str
    sensors: dict[str, _DeclaredSensor]


def load_type_description(engine_type: str) -> TypeDescription:
    """An engine file's sensors have no typical range, which only a fit computes."""
    path = Path(engine_type)
    if path.suffix.lower() != ".toml":
        from stream_monitor.bundle.loader import load_bundle  # imports onnxruntime

        manifest = load_bundle(engine_type).manifest
        return TypeDescription(manifest.engine_type, list(manifest.sensors))
    try:
        declared = msgspec.convert(read_spec_table(path), _DeclaredType)
    except (OSError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise UserError(f"cannot use the engine file {path}: {error}") from error
    sensors = [
        Sensor(
            name=name,
            unit=sensor.unit,
            role="channel" if sensor.measures == "channel" else "output",
            bounds=sensor.bounds,
            typical=UNBOUNDED_RANGE,
            reference=0.0,
            optional=sensor.optional,
            is_difference=sensor.measures == "egt_margin",
        )
        for name, sensor in declared.sensors.items()
    ]
    return TypeDescription(declared.name, sensors)
