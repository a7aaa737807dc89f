"""Pair the assessments of one aircraft by time and phase, and compute their divergence."""

import math
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import chain, repeat
from typing import NamedTuple

import msgspec
import numpy as np

from stream_monitor.arrays import FloatArray
from stream_monitor.divergence.parameters import MAX_AIRCRAFT_ENGINES, PAIRING_SECONDS
from stream_monitor.messages import Divergence, Event

DECIMALS = 9  # removes only the rounding error of the subtraction

_decode_deltas = msgspec.json.Decoder(dict[str, float]).decode


class AircraftReading(msgspec.Struct, omit_defaults=True, gc=False):
    """The fields of an assessment that divergence reads. It decodes from the assessment's JSON."""

    id: str
    engine_id: str
    cycle: int
    model: str
    status: str
    deltas: msgspec.Raw  # only a replay decodes them
    phase: str | None = None
    time: datetime | None = None
    aircraft: str | None = None
    position: str | int | None = None
    backfill: bool = False
    events: list[Event] | None = None
    revision: int = 0
    withdrawn: bool = False


# One reading of each of two or more engines, in the same phase, sorted by engine id.
type Flight = list[AircraftReading]


class ReportGroup(NamedTuple):
    """An aircraft's readings within `PAIRING_SECONDS` of the first of them."""

    end_seconds: float
    readings: list[AircraftReading]
    flights: list[Flight]


class DeltaTable(NamedTuple):
    """A row for each reading of consecutive flights."""

    columns: dict[str, int]  # by sensor
    values: FloatArray  # (readings, sensors), with NaN for a missing delta
    sensors: list[Iterable[str]]  # those that each reading has, in its own order


def group_by_time(readings: Iterable[tuple[float, AircraftReading]]) -> Iterator[ReportGroup]:
    """`readings` are (Unix time, reading), in order of time."""
    end_seconds, members = -math.inf, list[AircraftReading]()
    for seconds, reading in readings:
        if seconds > end_seconds:
            if members:
                yield ReportGroup(end_seconds, members, _pair_readings(members))
            end_seconds, members = seconds + PAIRING_SECONDS, []
        members.append(reading)
    if members:
        yield ReportGroup(end_seconds, members, _pair_readings(members))


def _pair_readings(group: list[AircraftReading]) -> list[Flight]:
    """Where times are only dates, a day's flights pair in order if no engine lacks one of them."""
    phases: dict[str, dict[str, list[AircraftReading]]] = {}
    for reading in group:
        phases.setdefault(reading.phase or "", {}).setdefault(reading.engine_id, []).append(reading)
    flights = []
    for engines in phases.values():
        if len(engines) <= MAX_AIRCRAFT_ENGINES and len(set(map(len, engines.values()))) == 1:
            for readings in zip(*[engines[name] for name in sorted(engines)], strict=True):
                flight = [reading for reading in readings if reading.status == "ok"]
                if len(flight) > 1:
                    flights.append(flight)
    return flights


def tabulate_deltas(flights: Sequence[Flight], first_sensors: Sequence[str]) -> DeltaTable:
    """The columns are `first_sensors`, then the other sensors of `flights`."""
    rows = [_decode_deltas(reading.deltas) for flight in flights for reading in flight]
    names = [*dict.fromkeys(chain(first_sensors, *rows))]
    cells = chain.from_iterable([map(row.get, names, repeat(math.nan)) for row in rows])
    values = np.fromiter(cells, float, len(rows) * len(names)).reshape(len(rows), len(names))
    return DeltaTable({name: index for index, name in enumerate(names)}, values, [*rows])


@np.errstate(divide="ignore", invalid="ignore")
def compute_divergences(
    engine_type: str, flights: Sequence[Flight], table: DeltaTable
) -> list[Divergence]:
    sizes, is_present = np.fromiter(map(len, flights), np.intp), np.isfinite(table.values)
    totals, counts = (
        np.add.reduceat(terms, sizes.cumsum() - sizes, dtype=float).repeat(sizes, axis=0)
        for terms in (np.where(is_present, table.values, 0), is_present)
    )
    differences = (table.values - (totals - table.values) / (counts - 1)).round(DECIMALS) + 0.0
    rows = zip(table.sensors, differences.tolist(), strict=True)
    divergences, columns = [], table.columns
    for flight in flights:
        for reading, (sensors, row) in zip(flight, rows, strict=False):
            divergence = Divergence(
                id=reading.id,
                engine_type=engine_type,
                engine_id=reading.engine_id,
                cycle=reading.cycle,
                aircraft=reading.aircraft or "",
                partners=[other.engine_id for other in flight if other is not reading],
                deltas={s: delta for s in sensors if not math.isnan(delta := row[columns[s]])},
                phase=reading.phase,
                time=reading.time,
                position=reading.position,
                backfill=reading.backfill,
            )
            divergences.append(divergence)
    return divergences
