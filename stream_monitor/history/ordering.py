"""The total order of an engine's readings: by time, or by cycle if the time is absent or wrong."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from stream_monitor.history.entries import ReadingEntry, fold_phase, rank_phase


class OrderedReadings(NamedTuple):
    readings: list[ReadingEntry]
    wrong_cycles: set[ReadingEntry]  # a lone cycle that contradicts its neighbours' cycles
    wrong_times: set[ReadingEntry]  # a lone time that does, so the reading is ordered by cycle


class _FlightGroup(NamedTuple):
    """Readings that are consecutive in time, and have one cycle."""

    cycle: int
    readings: list[ReadingEntry]


class CounterRuns:
    """Finds the position of a cycle in a sequence whose cycle counter may have been reset."""

    def __init__(self) -> None:
        self._cycles: list[list[int]] = []  # for each run, in ascending order
        self._indices: list[list[int]] = []  # into the sequence

    def append_cycle(self, cycle: int, index: int) -> None:
        if not self._cycles or cycle < self._cycles[-1][-1]:
            self._cycles.append([])
            self._indices.append([])
        self._cycles[-1].append(cycle)
        self._indices[-1].append(index)

    def find_position(self, cycle: int, near_index: int | None = None) -> int:
        """The index of the element that `cycle` follows, or −1 if it is first.

        It is in the latest run, or else in the run of the element at `near_index`.
        """
        if not self._cycles:
            return -1
        run = len(self._cycles) - 1
        if near_index is not None:
            run = max(bisect_right(self._indices, near_index, key=lambda run: run[0]) - 1, 0)
        count = bisect_right(self._cycles[run], cycle)
        return self._indices[run][count - 1] if count else self._indices[run][0] - 1


def order_readings(readings: Sequence[ReadingEntry]) -> OrderedReadings:
    """The result does not depend on the order of `readings`, whose identities are distinct."""
    timed = [reading for reading in readings if reading.order_time]
    untimed = [r for r in readings if not r.order_time] if len(timed) < len(readings) else []
    timed.sort(key=lambda r: (r.time, -1 if r.cycle is None else r.cycle, rank_phase(r.phase)))
    wrong_cycles, wrong_times = _find_lone_contradictions(timed, untimed)
    if wrong_times:
        timed = [reading for reading in timed if reading not in wrong_times]
    if not (by_cycle := [*untimed, *wrong_times]):
        return OrderedReadings(timed, wrong_cycles, wrong_times)

    by_cycle.sort(key=lambda r: (r.cycle, rank_phase(r.phase), r.time is not None, r.time))
    runs = CounterRuns()
    for index, reading in enumerate(timed):
        if reading.cycle is not None and reading not in wrong_cycles:
            runs.append_cycle(reading.cycle, index)
    followers = defaultdict(list)
    for reading in by_cycle:
        followers[runs.find_position(reading.cycle or 0)].append(reading)
    ordered = followers[-1]
    for index, reading in enumerate(timed):
        ordered += [reading, *followers.get(index, ())]
    return OrderedReadings(ordered, wrong_cycles, wrong_times)


def _find_lone_contradictions(
    timed: Sequence[ReadingEntry], untimed: Sequence[ReadingEntry]
) -> tuple[set[ReadingEntry], set[ReadingEntry]]:
    """Return the readings with a wrong cycle, and those with a wrong time.

    A flight is a lone contradiction if the cycles around it ascend without it. Any other descent of
    the cycles is a reset of the counter. It is the time that is wrong if no other reading has that
    cycle and phase, and the cycle adjoins another reading's.
    """
    wrong_cycles, wrong_times = set[ReadingEntry](), set[ReadingEntry]()
    numbered = [reading for reading in timed if reading.cycle is not None]
    if all(a.cycle <= b.cycle for a, b in pairwise(numbered)):  # type: ignore[operator]
        return wrong_cycles, wrong_times
    flights = [_FlightGroup(c, list(g)) for c, g in groupby(numbered, lambda r: r.cycle or 0)]
    phases_by_cycle = defaultdict(list)
    for reading in (*numbered, *untimed):
        phases_by_cycle[reading.cycle].append(fold_phase(reading.phase))

    def has_wrong_time(flight: _FlightGroup) -> bool:
        phases, cycle = phases_by_cycle[flight.cycle], flight.cycle
        adjoins = len(phases) > len(flight.readings) or any(
            neighbor in phases_by_cycle for neighbor in (cycle - 1, cycle + 1)
        )
        return adjoins and len(set(phases)) == len(phases)

    accepted: list[_FlightGroup] = []
    for index, flight in enumerate(flights):
        if not accepted or accepted[-1].cycle <= flight.cycle:
            accepted.append(flight)
            continue
        is_last = index + 1 == len(flights)
        if len(accepted) == 1 or accepted[-2].cycle <= flight.cycle:
            lone, accepted[-1] = accepted[-1], flight
        elif is_last or accepted[-1].cycle <= flights[index + 1].cycle:
            lone = flight
        else:
            accepted.append(flight)
            continue
        (wrong_times if has_wrong_time(lone) else wrong_cycles).update(lone.readings)
    return wrong_cycles, wrong_times
