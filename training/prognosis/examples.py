"""Training examples for the life model, with features computed by the pipeline's own code."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stream_monitor.arrays import BoolArray, FloatArray, IntArray
from stream_monitor.pipeline.admission.rows import RowKind, RowTable
from stream_monitor.pipeline.prognosis.life_summary import (
    HealthEstimate,
    LifeFeature,
    create_life_summaries,
    update_life_summaries,
)

# Data augmentation: the probability of each modification, for one engine.
GAP_PROBABILITY = 0.15
LATE_START_PROBABILITY = 0.12
RENUMBER_PROBABILITY = 0.02  # of a late start whose cycles count from its first reading
UNKNOWN_AGE_PROBABILITY = 0.08
OVERHAUL_PROBABILITY = 0.06
OVERHAUL_REPORT_PROBABILITY = 0.7  # given an overhaul
SENSOR_DROPOUT_PROBABILITY = 0.12
MAX_MISSING_FRACTION = 0.7  # of an engine's readings, through gaps or through a late start
# The prior of an unknown age: the fraction of its record that an engine had flown before its first
# reading is uniform over this range, where a negative value means that it was new.
UNKNOWN_AGE_RANGE = (-0.2, 0.9)

MIN_COMPLETE_LIFE_READINGS = 30


class LifeExamples(NamedTuple):
    """Features, with the labels of `LifeLabels`."""

    features: FloatArray  # (n, features)
    remaining_cycles: FloatArray  # (n,)
    event_observed: BoolArray  # (n,)
    run: IntArray  # (n,)

    @property
    def removal_count(self) -> int:
        return len(np.unique(self.run[self.event_observed]))

    @property
    def is_age_unknown(self) -> BoolArray:
        return self.features[:, LifeFeature.AGE_UNKNOWN] > 0

    def select_rows(self, rows: BoolArray | IntArray) -> LifeExamples:
        return LifeExamples._make(column[rows] for column in self)


def concatenate_examples(parts: Sequence[LifeExamples]) -> LifeExamples:
    return LifeExamples(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True)
class LabeledHistory:
    """Readings and events, sorted by engine, with health estimates and the labels of `LifeLabels`.

    A view is the same history as one subset of the sensors measures it. View 0 has every sensor.
    """

    engine: IntArray  # (n,)
    cycle: IntArray  # (n,)
    kind: IntArray  # (n,) RowKind
    subject: IntArray  # (n,) as in RowTable
    is_counted: BoolArray  # (n,) true for a reading that reported no cycle
    run: IntArray  # (n,)
    remaining_cycles: FloatArray  # (n,)
    event_observed: BoolArray  # (n,)
    health: FloatArray  # (views, n, health)
    weight: FloatArray  # (views, n)
    power: FloatArray  # (n,)
    projection: FloatArray  # (modes, health)
    renewed_components: int  # bit mask of the components whose shop visit is a removal

    @property
    def is_reading(self) -> BoolArray:
        return self.kind == RowKind.UPDATE

    @property
    def engine_count(self) -> int:
        return int(self.engine[-1]) + 1

    @property
    def last_cycle(self) -> IntArray:
        """(engines,)"""
        return self.cycle[np.searchsorted(self.engine, np.arange(self.engine_count), "right") - 1]

    @cached_property
    def reading_interval(self) -> FloatArray:
        """(n,) mean cycles between the readings of each row's engine; 0 if it is no reading."""
        reading_counts = np.bincount(self.engine, self.is_reading)
        steps = np.diff(self.cycle, prepend=0) * (np.diff(self.engine, prepend=-1) == 0)
        interval = (np.bincount(self.engine, steps) + 1) / np.maximum(reading_counts, 1)
        return (interval[self.engine] * self.is_reading).astype(np.float32)

    def find_complete_lives(self) -> IntArray:
        """Return the engines with at least `MIN_COMPLETE_LIFE_READINGS` uncensored readings."""
        reading_counts = np.bincount(self.engine, self.is_reading & self.event_observed)
        return np.flatnonzero(reading_counts >= MIN_COMPLETE_LIFE_READINGS)

    def find_engines(self, examples: LifeExamples) -> IntArray:
        return self.engine[np.searchsorted(self.run, examples.run)]

    def sample_readings(self, mask: BoolArray, count: int, rng: np.random.Generator) -> BoolArray:
        """Sample about `count` of the readings in `mask`, uniformly over cycles and not rows."""
        cycles = self.reading_interval * mask
        return rng.random(len(mask), np.float32) < cycles * (count / cycles.sum())

    def build_examples(self, mask: BoolArray) -> LifeExamples:
        """Build an example for each reading in `mask`, from all of its engine's earlier rows."""
        estimate = HealthEstimate(self.health[0], self.weight[0], self.power)
        return self._compute_features(
            self.engine, self.cycle, self.kind, self.is_counted, estimate, mask
        )

    def build_unknown_age_examples(
        self, mask: BoolArray, sample_count: int, rng: np.random.Generator
    ) -> LifeExamples:
        """As `build_examples`, with each engine's cycles counted from a random first reading.

        The readings in `mask` are shared among `sample_count` samples of those first readings.
        """
        estimate = HealthEstimate(self.health[0], self.weight[0], self.power)
        is_counted, parts = np.ones(len(mask), np.bool_), []
        sample_of_row = rng.integers(sample_count, size=len(mask))
        for sample in range(sample_count):
            is_before_start = self.cycle < self._sample_first_cycles(rng)[self.engine]
            kind = np.where(is_before_start, np.uint8(RowKind.SKIP), self.kind)
            rows = mask & (sample_of_row == sample)
            parts.append(
                self._compute_features(self.engine, self.cycle, kind, is_counted, estimate, rows)
            )
        return concatenate_examples(parts)

    def _sample_first_cycles(self, rng: np.random.Generator) -> IntArray:
        first_cycle = self.cycle[np.searchsorted(self.engine, np.arange(self.engine_count))]
        fractions = rng.uniform(*UNKNOWN_AGE_RANGE, self.engine_count).clip(min=0)
        return first_cycle + (fractions * (self.last_cycle - first_cycle)).astype(np.int64)

    def build_augmented_examples(
        self,
        mask: BoolArray,
        rng: np.random.Generator,
        overhaul_probability: float = OVERHAUL_PROBABILITY,
    ) -> LifeExamples:
        """As `build_examples`, with random late starts, overhauls, gaps and sensor dropout."""
        engine, engine_count = self.engine, self.engine_count

        def sample_missing_fractions(probability: float) -> FloatArray:
            is_affected = rng.random(engine_count) < probability
            return is_affected * rng.uniform(0, MAX_MISSING_FRACTION, engine_count)

        last_cycle = self.last_cycle
        start = (sample_missing_fractions(LATE_START_PROBABILITY) * last_cycle).astype(np.int64)
        is_renumbered = rng.random(engine_count) < RENUMBER_PROBABILITY / LATE_START_PROBABILITY
        is_age_hidden = rng.random(engine_count) < UNKNOWN_AGE_PROBABILITY
        start = np.where(is_age_hidden, self._sample_first_cycles(rng), start)
        cycle_offset = start * is_renumbered

        # To simulate an overhaul, engine i continues the summary and the cycles of engine i − 1.
        overhauled = np.flatnonzero(rng.random(engine_count - 1) < overhaul_probability) + 1
        start[overhauled] = rng.uniform(0, 0.95, len(overhauled)) ** 2 * last_cycle[overhauled]
        cycle_offset[overhauled] = start[overhauled] - last_cycle[overhauled - 1] - 1
        summary_index = np.arange(engine_count)
        summary_index[overhauled] -= 1
        is_counted = self.is_counted | is_age_hidden[summary_index][engine]

        is_dropped = self.is_reading & (
            rng.random(len(engine), np.float32) < sample_missing_fractions(GAP_PROBABILITY)[engine]
        )
        is_before_start = self.cycle < start[engine]
        kind = np.where(is_dropped | is_before_start, np.uint8(RowKind.SKIP), self.kind)
        reported = overhauled[rng.random(len(overhauled)) < OVERHAUL_REPORT_PROBABILITY]
        skipped_counts = np.bincount(engine, is_before_start).astype(np.int64)
        kind[np.searchsorted(engine, reported) + skipped_counts[reported]] = RowKind.SHOP_VISIT

        estimate = HealthEstimate(self.health[0], self.weight[0], self.power)
        if len(self.health) > 1:
            views = sample_views(len(self.health), engine_count, rng)
            index = views[engine], np.arange(len(engine))
            estimate = HealthEstimate(self.health[index], self.weight[index], self.power)
        cycle = self.cycle - cycle_offset[engine]
        return self._compute_features(
            summary_index[engine], cycle, kind, is_counted, estimate, mask
        )

    def _compute_features(
        self,
        engine: IntArray,
        cycle: IntArray,
        kind: IntArray,
        is_counted: BoolArray,
        estimate: HealthEstimate,
        mask: BoolArray,
    ) -> LifeExamples:
        mask = mask & (kind == RowKind.UPDATE)
        health_count = estimate.health.shape[1]
        summaries = create_life_summaries(self.engine_count, health_count // 2, health_count)
        # The summaries do not read `phase_index`, `seconds` or `backfill`.
        rows = RowTable(
            engine_index=engine,
            phase_index=engine,
            cycle=cycle,
            kind=kind,
            subject=self.subject,
            seconds=np.empty(0),
            backfill=np.empty(0, np.bool_),
            reported_cycle=cycle,
        )
        features = update_life_summaries(
            summaries, rows, is_counted, estimate, self.projection, self.renewed_components, mask
        )
        return LifeExamples(
            features, self.remaining_cycles[mask], self.event_observed[mask], self.run[mask]
        )


def sample_views(view_count: int, engine_count: int, rng: np.random.Generator) -> IntArray:
    """Return a view index for each engine: 0, except with `SENSOR_DROPOUT_PROBABILITY`."""
    views = rng.integers(1, view_count, engine_count)
    return views * (rng.random(engine_count) < SENSOR_DROPOUT_PROBABILITY)
