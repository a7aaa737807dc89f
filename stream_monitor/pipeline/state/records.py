"""The record types of an engine and of a phase, assembled from the stages' states."""

import hashlib
from functools import cache
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_monitor.arrays import StructuredArray
from stream_monitor.errors import UserError
from stream_monitor.messages import Event
from stream_monitor.pipeline.admission.phases import AdmissionState
from stream_monitor.pipeline.alerts.channel_trends import ChannelTrendState
from stream_monitor.pipeline.alerts.coverage import CoverageState
from stream_monitor.pipeline.alerts.lifecycle import AlertLifecycleState
from stream_monitor.pipeline.diagnosis.context import BaselineFilterState
from stream_monitor.pipeline.diagnosis.posterior_cache import PosteriorCache
from stream_monitor.pipeline.prognosis.channels import ChannelState
from stream_monitor.pipeline.prognosis.life_summary import LifeSummary
from stream_monitor.pipeline.prognosis.margin_scan import MarginState
from stream_monitor.pipeline.state.schema import StateSchema, create_record_type
from stream_monitor.pipeline.validation.context import ValidationState

ENGINE_SECTIONS: dict[str, Any] = {
    "order": AdmissionState,
    "margin": MarginState,
    "alert": AlertLifecycleState,
    "life": LifeSummary,
}
PHASE_SECTIONS: dict[str, Any] = {
    "baseline": BaselineFilterState,
    "posterior": PosteriorCache,
    "validation": ValidationState,
    "channels": ChannelState,
    "channel_trends": ChannelTrendState,
    "coverage": CoverageState,
}


class StateError(UserError):
    """A stored state that this release, or this bundle, cannot use."""


class DamagedStateError(StateError):
    """A stored state that cannot be decoded."""


class RecordTypes(NamedTuple):
    engine: np.dtype[Any]
    phase: np.dtype[Any]


class EngineSnapshot(NamedTuple):
    """One engine's state, outside a store."""

    schema: StateSchema
    last_seen: float
    engine: StructuredArray  # (1,)
    phases: StructuredArray  # (phases,)
    pending_events: list[Event]


@cache
def get_record_types(schema: StateSchema) -> RecordTypes:
    def get_axis_size(axis: str) -> int:
        return len(schema.get_axis_labels(axis))

    def assemble_type(sections: dict[str, Any]) -> np.dtype[Any]:
        fields = [(name, create_record_type(s, get_axis_size)) for name, s in sections.items()]
        return np.dtype(fields, align=True)

    return RecordTypes(assemble_type(ENGINE_SECTIONS), assemble_type(PHASE_SECTIONS))


@cache
def compute_fingerprint(schema: StateSchema) -> bytes:
    """Eight bytes that change with the name, dtype, shape or offset of any stored field."""
    description = [record_type.descr for record_type in get_record_types(schema)], schema.alert_keys
    return hashlib.sha256(msgspec.msgpack.encode(description)).digest()[:8]
