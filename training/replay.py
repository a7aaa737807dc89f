"""Run a `History` through the pipeline. This is training's only use of `Monitor`."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from stream_monitor.arrays import BoolArray, FloatArray, IntArray
from stream_monitor.batch import Batch
from stream_monitor.bundle.loader import Bundle
from stream_monitor.divergence.tracker import DivergenceTracker
from stream_monitor.events import CONTROL_EVENTS
from stream_monitor.identifiers import format_reading_suffix
from stream_monitor.messages import Alert, Diagnosis
from stream_monitor.pipeline import Monitor
from stream_monitor.serialization.json_encoder import AssessmentEncoder
from training.history import FlightLabel, History

BATCH_SIZE = 5000  # rows
_NO_LABEL = FlightLabel(None, None, None)


class BatchTrace(NamedTuple):
    """The intermediate arrays of one batch, with a row for each reading and each event."""

    engine: IntArray  # (n,) index into the history's engine_ids
    cycle: IntArray  # (n,)
    kind: IntArray  # (n,) RowKind
    subject: IntArray  # (n,) as in RowTable
    is_counted: BoolArray  # (n,) true for a reading that reported no cycle
    influence: FloatArray  # (n, outputs, health + inputs)
    residual: FloatArray  # (n, outputs) from a nominal engine, in units of noise
    used: BoolArray  # (n, outputs) false for an excluded sensor
    power: FloatArray  # (n,)
    step: FloatArray  # (n, outputs) the diagnosis's, in units of noise
    smoothed_margin: FloatArray  # (n,)


class ReplayResult(NamedTuple):
    """The alerts, and a row for each assessment, sorted by engine and cycle."""

    engine: IntArray  # (n,) index into the history's engine_ids
    cycle: IntArray  # (n,)
    lives: FloatArray  # (n, 4) median, low, high and restricted mean; NaN where there is none
    smoothed_margin: FloatArray  # (n,) NaN where there is none
    status: list[str]
    diagnosis: list[Diagnosis | None]
    alerts: list[Alert]

    @property
    def final_lives(self) -> FloatArray:
        """(engines, 4) at each engine's last assessment."""
        return self.lives[self._last_rows]

    @property
    def final_diagnoses(self) -> list[Diagnosis | None]:
        """The diagnosis of each engine's last assessment."""
        return [self.diagnosis[row] for row in self._last_rows]

    @property
    def _last_rows(self) -> IntArray:
        return np.flatnonzero(np.diff(self.engine, append=-1))


def replay_history(bundle: Bundle, history: History) -> ReplayResult:
    """Return the assessments and alerts that `bundle` gives, with the default limits."""
    index_of_engine = _index_engine_ids(history)
    engine, status, diagnosis = list[int](), list[str](), list[Diagnosis | None]()
    cycles, lives, alerts = [np.empty(0, np.int64)], [np.empty((0, 4))], list[Alert]()
    margins: list[FloatArray] = [np.empty(0)]
    for _, results in _run_monitor(bundle, history, Monitor.process_batch):
        table = results.assessments
        engine += [index_of_engine[engine_id] for engine_id in table.engine_id]
        cycles.append(table.cycle.astype(np.int64))
        lives.append(np.column_stack(table.life).astype(float).round(1))  # as published
        margins.append(table.egt_trend.smoothed)
        status += table.status
        diagnosis += table.diagnosis
        alerts += results.alerts
    return ReplayResult(
        engine=np.array(engine, np.int64),
        cycle=np.concatenate(cycles),
        lives=np.concatenate(lives),
        smoothed_margin=np.concatenate(margins),
        status=status,
        diagnosis=diagnosis,
        alerts=alerts,
    )


def list_alerts(bundle: Bundle, history: History) -> list[Alert]:
    """Return every alert message that `analyze` would write, with the default limits."""
    alerts, encoder = list[Alert](), AssessmentEncoder(bundle)
    with closing(DivergenceTracker(bundle, {})) as tracker:
        for _, results in _run_monitor(bundle, history, Monitor.process_batch):
            alerts += results.alerts
            assessments = encoder.encode_table(results.assessments).json
            tracker.add_results(assessments, results.events)
        deque(tracker.replay_changes(), maxlen=0)
        for engine_id in sorted(tracker.changed_engine_ids):
            alerts += tracker.list_alerts(engine_id)
    return alerts


def trace_history(bundle: Bundle, history: History) -> Iterator[BatchTrace]:
    """Yield the arrays from which the life model's features are computed, a batch at a time."""
    index_of_engine = _index_engine_ids(history)
    for batch, outputs in _run_monitor(bundle, history, Monitor.run_stages):
        yield BatchTrace(
            engine=np.array([index_of_engine[engine_id] for engine_id in batch.engine_id]),
            cycle=batch.cycle,
            kind=outputs.validation.rows.kind,
            subject=outputs.validation.rows.subject,
            is_counted=batch.find_counted_rows(),
            influence=outputs.diagnosis.selection.influence,
            residual=outputs.validation.residual,
            used=outputs.diagnosis.selection.used,
            power=outputs.correction.power,
            step=outputs.diagnosis.shifts.step,
            smoothed_margin=outputs.prognosis.egt_trend.smoothed,
        )


def _run_monitor[Output](
    bundle: Bundle, history: History, method: Callable[[Monitor, Batch], Output]
) -> Iterator[tuple[Batch, Output]]:
    """Call `method` of a new `Monitor` on each batch, and yield the batch with the output."""
    monitor = Monitor(bundle)
    for batch in _iterate_batches(history):
        yield batch, method(monitor, batch)


def _iterate_batches(history: History) -> Iterator[Batch]:
    """Merge readings and events by engine and cycle. An event follows its cycle's readings."""
    index_of_engine, reading_count = _index_engine_ids(history), len(history)
    events = [
        event
        for event in history.events
        if event.engine_id in index_of_engine
        and event.cycle is not None
        and event.event not in CONTROL_EVENTS
    ]
    event_engines = np.array([index_of_engine[event.engine_id] for event in events], np.int64)
    engine = np.append(history.engine, event_engines)
    cycle = np.append(history.cycle, np.array([event.cycle for event in events], np.int64))
    order = np.lexsort((cycle, engine))
    is_counted = np.array([name in history.counted_engine_ids for name in history.engine_ids])
    for start in range(0, len(order), BATCH_SIZE):
        rows = order[start : start + BATCH_SIZE]
        is_event = rows >= reading_count
        sensors = history.sensors[np.minimum(rows, reading_count - 1)]
        labels = [
            history.labels[row] if history.labels and row < reading_count else _NO_LABEL
            for row in rows
        ]
        time, aircraft, position = zip(*labels, strict=True)
        yield Batch(
            engine_id=[history.engine_ids[index] for index in engine[rows]],
            cycle=cycle[rows],
            sensors=np.where(is_event[:, None], np.nan, sensors),
            events={
                int(index): events[rows[index] - reading_count]
                for index in np.flatnonzero(is_event)
            },
            phase=[history.phase[row] if row < reading_count else None for row in rows],
            time=time,
            aircraft=aircraft,
            position=position,
            id_suffixes={
                int(index): format_reading_suffix(None, history.phase[rows[index]], time[index])
                for index in np.flatnonzero(is_counted[engine[rows]] & ~is_event)
            },
        )


def _index_engine_ids(history: History) -> dict[str, int]:
    return {engine_id: index for index, engine_id in enumerate(history.engine_ids)}
