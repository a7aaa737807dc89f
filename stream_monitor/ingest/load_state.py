"""What a load must know of an engine's earlier loads, and the daemon's history does not hold."""

from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl
from msgspec import Struct

from stream_monitor.ingest.errors import InputError

_RELATIVE_TOLERANCE = 1e-6  # for a file that was saved again as float32


class CounterSample(Struct, array_like=True):
    """The counters of one reading."""

    cycle: int | None
    time: datetime | None
    phase: str | None
    counts: dict[str, float]  # by `CounterColumn.key`


class FirstReading(Struct, array_like=True):
    """The first reading of a C-MAPSS unit, which tells it from a unit of the same number."""

    file_name: str
    cycle: int
    values: list[float | None]


class EngineLoadState(Struct, omit_defaults=True):
    counter_samples: list[CounterSample] = []
    first_reading: FirstReading | None = None


type LoadStates = dict[str, EngineLoadState]  # by engine id


def check_first_readings(
    records: pl.DataFrame, file_name: str, states: LoadStates, checked_ids: set[str]
) -> None:
    """Raise `InputError` if another C-MAPSS file began one of these engines with other values.

    `records` are readings of the file `file_name`. Their first readings are added to `states`.
    `checked_ids` are the engines of that file's earlier frames, and is updated.
    """
    firsts = records.sort("cycle").unique("engine_id", keep="first", maintain_order=True)
    for engine_id, cycle, values in firsts.select("engine_id", "cycle", "sensors").rows():
        state = states.setdefault(engine_id, EngineLoadState())
        known = state.first_reading
        if known is None or cycle < known.cycle:
            state.first_reading = FirstReading(file_name, cycle, values)
        elif cycle == known.cycle and not (
            engine_id in checked_ids and known.file_name == file_name
        ):
            known_values = np.array(known.values, float)
            if (np.abs(values - known_values) > _RELATIVE_TOLERANCE * np.abs(known_values)).any():
                raise InputError(
                    f"engine {engine_id} of {file_name} differs at cycle {cycle} from engine "
                    f"{engine_id} of {known.file_name}: unit numbers restart in each C-MAPSS file. "
                    f"Load it alone with --id-prefix {Path(file_name).name.partition('.')[0]}-, or "
                    "use `rebuild` to replace the other."
                )
        checked_ids.add(engine_id)
