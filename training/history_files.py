"""Read a fleet's files into a `History`, with the same reader as `analyze`."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np

from stream_monitor.arrays import IntArray
from stream_monitor.batch import Batch, RowError
from stream_monitor.bundle.manifest import Manifest, Sensor
from stream_monitor.cli.loading import (
    MAX_PRINTED_REJECTS,
    exit_on_sigterm,
    print_load_summary,
    resolve_sources,
)
from stream_monitor.events import CONTROL_EVENTS, InvalidEventError, resolve_event_names
from stream_monitor.ingest import InputError, read_history
from stream_monitor.messages import MAX_PHASES, Event
from stream_monitor.pipeline.admission.admit import TOO_MANY_PHASES_ERROR
from stream_monitor.values import get_phase_key
from training.engine import Engine
from training.engine.sensor_description import describe_expected_sensors
from training.engine.spec import Spec
from training.history import FlightLabel, History


def read_history_for_spec(
    spec: Spec, paths: Sequence[Path], mapping_paths: Sequence[Path] | None
) -> History:
    """Read `paths` with the sensors of an engine file that has no bundle yet."""
    engine = Engine.from_spec(spec)
    sensors = describe_expected_sensors(engine)
    return _read_history_files(spec.name, sensors, engine.components, paths, mapping_paths)


def read_history_for_bundle(
    manifest: Manifest, paths: Sequence[Path], mapping_paths: Sequence[Path] | None
) -> History:
    return _read_history_files(
        manifest.engine_type, manifest.sensors, list(manifest.components), paths, mapping_paths
    )


class _RowSelector:
    """Rejects the rows that the pipeline's admission would, which needs a bundle."""

    def __init__(self, sensors: Sequence[Sensor], components: Sequence[str]) -> None:
        self._sensors = sensors
        self._components = components
        self._phases_by_engine: dict[str, set[str | None]] = defaultdict(set)
        self._spellings: dict[str, str] = {}  # the first one of each phase, by its key

    def select_rows(
        self, batch: Batch
    ) -> tuple[dict[int, str | None], list[Event], list[RowError]]:
        """Return each reading's phase by its row, the events at their ages, and the errors."""
        phases_by_row, events, errors = {}, [], []
        for row, engine_id in enumerate(batch.engine_id):
            if event := batch.events.get(row):
                try:
                    event = resolve_event_names(event, self._components, self._sensors)
                except InvalidEventError as error:
                    errors.append(batch.create_error(row, "invalid", str(error)))
                    continue
                if event.event not in CONTROL_EVENTS:
                    events.append(msgspec.structs.replace(event, cycle=int(_get_ages(batch)[row])))
                continue
            phase = batch.phase[row] if batch.phase else None
            phase = phase and self._spellings.setdefault(get_phase_key(phase), phase)
            known_phases = self._phases_by_engine[engine_id]
            if phase in known_phases or len(known_phases) < MAX_PHASES:
                known_phases.add(phase)
                phases_by_row[row] = phase
            else:
                errors.append(batch.create_error(row, *TOO_MANY_PHASES_ERROR))
        return phases_by_row, events, errors


def _get_ages(batch: Batch) -> IntArray:
    """The ages continue across a reset of the cycle counter."""
    return batch.cycle if batch.age is None else batch.age


def _read_history_files(
    engine_type: str,
    sensors: Sequence[Sensor],
    components: Sequence[str],
    paths: Sequence[Path],
    mapping_paths: Sequence[Path] | None,
) -> History:
    """Read `paths`, and print the notices, rejects and counts as `analyze` does."""
    row_engine_ids: list[str] = []
    phases: list[str | None] = []
    labels: list[FlightLabel] = []
    cycle_chunks, sensor_chunks = [], []
    events: list[Event] = []
    ids_with_cycle: set[str] = set()
    sources, selector = resolve_sources(paths, mapping_paths), _RowSelector(sensors, components)
    with exit_on_sigterm(), read_history(sources, sensors, engine_type=engine_type) as reader:
        for chunk in reader.iter_chunks():
            batch = chunk.batch
            phases_by_row, batch_events, errors = selector.select_rows(batch)
            reader.statistics.record_unused_rows(chunk, errors)
            reading_rows = list(phases_by_row)
            row_engine_ids += [batch.engine_id[row] for row in reading_rows]
            is_counted = batch.find_counted_rows()
            ids_with_cycle |= {batch.engine_id[row] for row in reading_rows if not is_counted[row]}
            phases += phases_by_row.values()
            columns = (batch.time, batch.aircraft, batch.position)
            batch_labels = list(map(FlightLabel, *(c or [None] * len(batch) for c in columns)))
            labels += [batch_labels[row] for row in reading_rows]
            cycle_chunks.append(_get_ages(batch)[reading_rows])
            sensor_chunks.append(batch.sensors[reading_rows])
            events += batch_events
        first_rejects = islice(reader.statistics.iter_rejects(), MAX_PRINTED_REJECTS)
        print_load_summary(reader.statistics, "used", None, first_rejects)
    if not row_engine_ids:
        raise InputError("the history contains no reading")
    engine_ids, engine = np.unique(np.array(row_engine_ids, object), return_inverse=True)
    cycle = np.concatenate(cycle_chunks)
    order = np.lexsort((cycle, engine))
    return History(
        engine_ids=engine_ids.tolist(),
        engine=engine[order],
        cycle=cycle[order],
        phase=[phases[row] for row in order],
        sensors=np.concatenate(sensor_chunks, dtype=np.float64)[order],
        events=sorted(events, key=lambda event: event.engine_id),
        labels=[labels[row] for row in order],
        counted_engine_ids=frozenset(row_engine_ids) - ids_with_cycle,
    )
