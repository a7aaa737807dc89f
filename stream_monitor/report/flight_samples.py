"""A few evenly spaced flights of one engine, which give its rate of use and its margin's course."""

from itertools import pairwise
from math import isfinite

from msgspec import Struct

from stream_monitor.report.payloads import MarginHistory
from stream_monitor.values import SECONDS_PER_DAY

MIN_SAMPLE_SPACING = 20  # cycles; it is doubled to stay within MAX_SAMPLE_COUNT
MAX_SAMPLE_COUNT = 64
USAGE_WINDOW_DAYS = 90  # long enough to average over rotations and line checks
MIN_USAGE_DAYS = 7  # an airline's schedule repeats weekly
MAX_CYCLES_PER_DAY = 30  # no aircraft flies more, so a faster count is a counter's error


class FlightSample(Struct, gc=False):
    cycle: int
    unix_time: float  # NaN if it has none
    margin: float  # smoothed; NaN if it has none


class FlightSamples(Struct, gc=False):
    """The first flight of each block of `spacing` cycles, or the block's first with a margin."""

    samples: list[FlightSample] = []
    spacing: int = MIN_SAMPLE_SPACING

    def add_flight(self, flight: FlightSample) -> None:
        samples = self.samples
        if not samples or flight.cycle // self.spacing != samples[-1].cycle // self.spacing:
            samples.append(flight)
        elif isfinite(flight.margin) and not isfinite(samples[-1].margin):
            samples[-1] = flight
        if len(samples) > MAX_SAMPLE_COUNT:
            self.samples, self.spacing = [], 2 * self.spacing
            for sample in samples:
                self.add_flight(sample)

    def compute_cycles_per_day(self, latest: FlightSample) -> float | None:
        """Return the rate of use over at least `USAGE_WINDOW_DAYS` before `latest`, if known."""
        timed = [sample for sample in (*self.samples, latest) if isfinite(sample.unix_time)]
        total_cycles, total_days = 0, 0.0
        for later, earlier in pairwise(reversed(timed)):
            cycles = later.cycle - earlier.cycle
            days = (later.unix_time - earlier.unix_time) / SECONDS_PER_DAY
            if 0 <= cycles <= MAX_CYCLES_PER_DAY * days:
                total_cycles, total_days = total_cycles + cycles, total_days + days
            if total_days >= USAGE_WINDOW_DAYS:
                break
        return round(total_cycles / total_days, 3) if total_days >= MIN_USAGE_DAYS else None

    def build_margin_history(self, engine_id: str, latest: FlightSample) -> MarginHistory:
        samples = [s for s in self.samples if isfinite(s.margin) and s.cycle != latest.cycle]
        samples.append(latest)
        return MarginHistory(
            engine_id,
            [sample.cycle for sample in samples],
            [int(s.unix_time) if isfinite(s.unix_time) else None for s in samples],
            [sample.margin for sample in samples],
        )
