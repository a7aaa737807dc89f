"""Derive remaining-life labels from a history's removal events."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from stream_monitor.arrays import BoolArray, FloatArray, IntArray
from stream_monitor.messages import Event
from training.history import History


class LifeLabels(NamedTuple):
    """A run is an engine's interval between removals. It is censored if no removal ends it."""

    remaining_cycles: FloatArray  # (n,) to the removal or, if censored, to the last reading
    event_observed: BoolArray  # (n,) false if censored
    run: IntArray  # (n,) an index that is unique across the fleet


def list_renewed_components(event: str, components: Sequence[str]) -> list[str]:
    """Return the components whose shop visit is `LifeModel.event`; none for a failure."""
    return [name for name in components if event in ("shop visit", f"{name} shop visit")]


def find_removal_cycles(history: History, components: Collection[str]) -> list[IntArray]:
    """Return each engine's shop visits of `components` or, if that is empty, its retirements."""
    cycles = defaultdict(list)
    for event in history.events:
        if event.cycle is not None and _is_removal(event, components):
            cycles[event.engine_id].append(event.cycle)
    return [np.unique(np.array(cycles[engine_id], np.int64)) for engine_id in history.engine_ids]


def _is_removal(event: Event, components: Collection[str]) -> bool:
    if not components:
        return event.event == "retire"
    # A shop visit that lists no components applies to all of them.
    is_relevant = not event.components or not set(event.components).isdisjoint(components)
    return event.event == "shop_visit" and is_relevant


def compute_life_labels(
    history: History, components: Collection[str], engine: IntArray, cycle: IntArray
) -> LifeLabels:
    """Label each (`engine`, `cycle`) pair. `engine` holds sorted indices into the history's ids."""
    remaining_cycles, run = np.empty(len(cycle), np.float32), np.empty(len(cycle), np.int64)
    event_observed, run_count = np.empty(len(cycle), np.bool_), 0
    for index, removal_cycles in enumerate(find_removal_cycles(history, components)):
        rows = slice(*np.searchsorted(engine, [index, index + 1]))
        last_cycle = history.cycle[history.get_engine_rows(index)].max(initial=0)
        run_ends = np.append(removal_cycles, last_cycle)
        run_in_engine = np.searchsorted(removal_cycles, cycle[rows])
        remaining_cycles[rows] = np.maximum(run_ends[run_in_engine] - cycle[rows], 0)
        event_observed[rows] = run_in_engine < len(removal_cycles)
        run[rows] = run_count + run_in_engine
        run_count += len(run_ends)
    return LifeLabels(remaining_cycles, event_observed, run)
