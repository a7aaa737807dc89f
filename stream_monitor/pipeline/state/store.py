"""The states of a set of engines in memory: one array of engine records, one of phase records."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stream_monitor.arrays import IntArray, StructuredArray
from stream_monitor.messages import MAX_PHASES, Event
from stream_monitor.pipeline.admission.phases import AdmissionState
from stream_monitor.pipeline.alerts.channel_trends import ChannelTrendState
from stream_monitor.pipeline.alerts.coverage import CoverageState
from stream_monitor.pipeline.alerts.lifecycle import AlertLifecycleState
from stream_monitor.pipeline.diagnosis.context import BaselineFilterState
from stream_monitor.pipeline.diagnosis.posterior_cache import PosteriorCache
from stream_monitor.pipeline.prognosis.channels import ChannelState
from stream_monitor.pipeline.prognosis.life_summary import LifeSummary
from stream_monitor.pipeline.prognosis.margin_scan import MarginState
from stream_monitor.pipeline.state.records import (
    ENGINE_SECTIONS,
    PHASE_SECTIONS,
    EngineSnapshot,
    get_record_types,
)
from stream_monitor.pipeline.state.schema import StateSchema, view_records
from stream_monitor.pipeline.validation.context import ValidationState


class StateViews(NamedTuple):
    """Each section of the records, as the arrays that its stage's kernel takes."""

    order: AdmissionState
    margin: MarginState
    alert: AlertLifecycleState
    life: LifeSummary
    baseline: BaselineFilterState
    posterior: PosteriorCache
    validation: ValidationState
    channels: ChannelState
    channel_trends: ChannelTrendState
    coverage: CoverageState


class StateStore:
    """An all-zero record is that of a new engine. Index 0 serves rows that have no engine."""

    def __init__(self, schema: StateSchema) -> None:
        self.schema = schema
        types = get_record_types(schema)
        self.engine_indices: dict[str, int] = {}
        self.engine_ids = [""]
        self.engines = np.zeros(2, types.engine)
        self.phases = np.zeros(2, types.phase)
        self.phase_count = 1
        self.phase_indices = np.zeros((2, MAX_PHASES), np.int32)  # each engine's, into `phases`
        self.last_seen = np.zeros(2)
        self.pending_events: dict[int, list[Event]] = {}  # for the engine's next assessment

    @cached_property
    def views(self) -> StateViews:
        engine = {name: view_records(s, self.engines[name]) for name, s in ENGINE_SECTIONS.items()}
        phase = {name: view_records(s, self.phases[name]) for name, s in PHASE_SECTIONS.items()}
        return StateViews(**engine, **phase)

    def add_engines(self, engine_ids: Sequence[str]) -> None:
        first_index = len(self.engine_ids)
        self.engine_indices.update({name: first_index + i for i, name in enumerate(engine_ids)})
        self.engine_ids += engine_ids
        for name in ("engines", "phase_indices", "last_seen"):
            self._grow_array(name, len(self.engine_ids))

    def reserve_phases(self, count: int) -> None:
        self._grow_array("phases", self.phase_count + count)

    def reset_engine(self, index: int) -> None:
        """Give the engine the state of one that was never seen. It keeps its phase indices."""
        view_bytes(self.engines)[index] = 0
        view_bytes(self.phases)[self.phase_indices[index]] = 0
        self.pending_events.pop(index, None)

    def restore_engine(self, engine_id: str, snapshot: EngineSnapshot) -> None:
        """Replace any state that the engine has. `snapshot` has this store's schema."""
        if engine_id not in self.engine_indices:
            self.add_engines([engine_id])
        index = self.engine_indices[engine_id]
        self.reset_engine(index)
        view_bytes(self.engines)[index] = view_bytes(snapshot.engine)
        phase_count = int(np.count_nonzero(snapshot.engine["order"]["phase_keys"]))
        self.reserve_phases(phase_count)
        indices: IntArray = self.phase_indices[index]
        for phase in range(np.count_nonzero(indices), phase_count):
            indices[phase] = self.phase_count
            self.phase_count += 1
        view_bytes(self.phases)[indices[: len(snapshot.phases)]] = view_bytes(snapshot.phases)
        self.last_seen[index] = snapshot.last_seen
        if snapshot.pending_events:
            self.pending_events[index] = snapshot.pending_events

    def copy_snapshot(self, index: int) -> EngineSnapshot:
        phase_count = np.count_nonzero(self.views.order.phase_keys[index])
        phases = view_bytes(self.phases)[self.phase_indices[index, :phase_count]]
        return EngineSnapshot(
            self.schema,
            float(self.last_seen[index]),
            view_bytes(self.engines)[index].copy().view(self.engines.dtype),
            phases.reshape(-1).view(self.phases.dtype),
            list(self.pending_events.get(index, ())),
        )

    def _grow_array(self, name: str, size: int) -> None:
        old = getattr(self, name)
        if size > len(old):
            new = np.zeros((size + size // 2, *old.shape[1:]), old.dtype)
            view_bytes(new)[: len(old)] = view_bytes(old)
            setattr(self, name, new)
            self.__dict__.pop("views", None)


def view_bytes(array: StructuredArray) -> IntArray:
    """Each row as bytes, which numpy copies much faster than nested records."""
    row_size = array.itemsize * math.prod(array.shape[1:])
    return array.view(np.uint8).reshape(len(array), row_size)
