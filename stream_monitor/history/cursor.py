"""The end of an engine's timeline, which tells without a replay that a message is in order."""

from datetime import UTC, datetime, timedelta

import msgspec

from stream_monitor.history.entries import MIN_VALID_TIME, fold_phase, rank_phase
from stream_monitor.messages import MAX_CYCLE, Event

MAX_TIME = datetime(9999, 1, 1, tzinfo=UTC)
# No aircraft flies more cycles in a day, so a jump of the counter within this rate is accepted.
MAX_CYCLES_PER_DAY = 24
# A reading with no cycle starts a new flight if it is this long after the previous reading.
MAX_FLIGHT_DURATION = timedelta(hours=20)
TAKEOFF_RANK = rank_phase("takeoff")[0]

type EventSortKey = tuple[datetime, int, str]


class TimelineCursor(msgspec.Struct, array_like=True, gc=False):
    """The last reading, the events after it, and the bounds for appending to the timeline."""

    cycle: int = -1  # the last one that was reported and is trusted
    published_cycle: int = 0  # the last reading's: its own, or else its age
    age: int = 0  # cycles since new: it continues across a reset of the counter
    age_offset: int = 0  # age − cycle, in the current run of the counter
    has_reset: bool = False
    time: datetime | None = None  # the last one that is trusted
    is_timed: bool = False  # whether that is the last reading's
    flight_phases: tuple[str, ...] = ()  # of the last flight, folded; empty before any reading
    last_event: EventSortKey | None = None
    has_trailing_event: bool = False
    # A reading can be appended only strictly within these bounds. The lower ones come from trailing
    # events, and the upper ones from versions that are stored but are not part of the timeline.
    min_cycle: int = -1
    min_time: datetime = MIN_VALID_TIME
    max_cycle: int = MAX_CYCLE + 1
    max_time: datetime = MAX_TIME
    accepts_events: bool = True
    accepts_cycles: bool = True  # readings that have one
    is_numbered: bool = False  # whether `cycle` is the last reading's
    reading_count: int = 0

    def can_append_reading(
        self, cycle: int | None, time: datetime | None, phase: str | None, cycle_gap: int
    ) -> bool:
        """Whether the reading is new, follows everything stored, and contradicts nothing."""
        if time is None:
            if self.has_reset:
                return False
        elif not self.min_time < time < self.max_time or (self.time and time < self.time):
            return False
        if cycle is None:
            if self.min_cycle >= self.age or self.max_cycle <= MAX_CYCLE:
                return False
            if time == self.time:
                return self.cycle < 0 and self._follows_by_phase(phase)
            return self.is_timed or not self.flight_phases
        if not (self.accepts_cycles and self.min_cycle < cycle < self.max_cycle):
            return False
        if cycle > self.cycle:
            is_regular = cycle - self.cycle <= cycle_gap or not self.is_jump(cycle, time)
            return is_regular and (time is not None or self.published_cycle == max(self.cycle, 0))
        if cycle != self.published_cycle or self.age != cycle + self.age_offset:
            return False
        if time is None or time == self.time:
            return self.is_timed == (time is not None) and self._follows_by_phase(phase)
        return self.is_timed and fold_phase(phase) not in self.flight_phases

    def is_jump(self, cycle: int, time: datetime | None) -> bool:
        """Whether the elapsed time fails to explain the increase of the counter to `cycle`."""
        if self.cycle < 0:
            return False
        if time is None or self.time is None:
            return True
        return cycle - self.cycle > (time - self.time) / timedelta(days=1) * MAX_CYCLES_PER_DAY

    def append_reading(self, cycle: int | None, time: datetime | None, phase: str | None) -> int:
        """Advance past a reading, and return its age. `cycle` is None if absent or not trusted."""
        folded = fold_phase(phase)
        if cycle is None:
            is_new_flight = self._starts_flight(time, folded)
            self.age = self.published_cycle = self.age + is_new_flight
        else:
            is_new_flight = cycle != self.cycle
            if cycle < self.cycle:
                self.age_offset, self.has_reset = self.age + 1 - cycle, True
            self.cycle = self.published_cycle = cycle
            if cycle + self.age_offset > self.age:
                self.age = cycle + self.age_offset
        self.flight_phases = (folded,) if is_new_flight else (*self.flight_phases[-31:], folded)
        self.is_timed, self.is_numbered = time is not None, cycle is not None
        self.has_trailing_event = False
        self.reading_count += 1
        if time is not None:
            self.time = time
        return self.age

    def raise_lower_bounds(self, cycle: int | None, time: datetime | None) -> None:
        """Keep out every reading up to `cycle` or `time`."""
        self.min_cycle = max(self.min_cycle, -1 if cycle is None else cycle)
        self.min_time = max(self.min_time, time or MIN_VALID_TIME)

    def get_event_date(self) -> tuple[int | None, datetime | None]:
        """The cycle and the time that put an event after the last reading."""
        has_cycle = self.cycle == self.published_cycle or not self.is_timed
        time = self.time if self.has_reset or not has_cycle else None
        return (self.published_cycle if has_cycle else None), time

    def can_append_event(self, event: Event) -> bool:
        key = compute_event_sort_key(event)
        if not self.accepts_events or (self.last_event and self.last_event[-1] == event.id):
            return False
        if self.has_trailing_event and self.last_event and key < self.last_event:
            return False
        if event.cycle is not None:
            return not self.has_reset and event.cycle >= self.age
        return self.time is None or (self.is_timed and key[0] >= self.time)

    def append_event(self, event: Event) -> None:
        """Keep out the readings that precede `event`, which follows the last reading."""
        self.last_event, self.has_trailing_event = compute_event_sort_key(event), True
        self.raise_lower_bounds(event.cycle, event.time if event.cycle is None else None)

    def _follows_by_phase(self, phase: str | None) -> bool:
        is_new = fold_phase(phase) not in self.flight_phases
        return is_new and rank_phase(phase) > rank_phase(self.flight_phases[-1])

    def _starts_flight(self, time: datetime | None, folded_phase: str) -> bool:
        if time is None or self.time is None or not self.flight_phases:
            return True
        return time > self.time and (
            folded_phase in self.flight_phases
            or rank_phase(folded_phase)[0] == TAKEOFF_RANK
            or time - self.time > MAX_FLIGHT_DURATION
        )


# Events at one position are in the order in which an engine meets them, unless their times differ.
_EVENT_ORDER = ("acknowledge", "wash", "shop_visit", "sensor_change", "install", "retire")


def compute_event_sort_key(event: Event) -> EventSortKey:
    return event.time or MAX_TIME, _EVENT_ORDER.index(event.event), event.id or ""
