"""Simulate changes of health that a fleet's history may lack: fouling, faults and offsets.

Each is added to the wear modes of the fleet's own readings, so that the two lives can be compared.
"""

from typing import NamedTuple

import numpy as np

from stream_monitor.arrays import BoolArray, FloatArray
from stream_monitor.bundle.manifest import Manifest
from stream_monitor.pipeline.prognosis.remaining_life import WearModes
from training.fleet.faults import FLOW_RATIO, PRODUCTION_SCATTER_STD
from training.fleet.wear import COMPONENT_LOG_STD, FOULING_SEVERITY
from training.prognosis.examples import LabeledHistory
from training.prognosis.wear_modes import OTHER_MODE_VARIANCE

# These priors are design choices. They are wide, since a classifier must generalize from them.
FOULING_PROBABILITY = 0.6  # of a change; the others are sudden faults of one component
FOULING_LOG_STD = 0.5  # of the severity, between engines
FAULT_SEVERITY_RANGE = (0.5, 3.0)  # per cent
FLOW_RATIO_RANGE = (0.5, 2.5)
WASH_PROBABILITY = 0.3
# These three are fractions of an engine's record. A negative onset is its start.
ONSET_RANGE = (-0.3, 0.9)
MIN_FOULING_DURATION = 0.05
WASH_DELAY_RANGE = (0.1, 0.6)
RELATIVE_RESPONSE_ERROR = 0.15  # the influence matrix's, in a random direction


class HealthResponse(NamedTuple):
    """How the components' health appears in the modes."""

    matrix: FloatArray  # (modes, 2 × components) per unit of efficiency and of flow
    is_compressor: BoolArray  # (components,)

    def compute_modes(self, severity: FloatArray, flow_ratio: FloatArray) -> FloatArray:
        """Map (n, components) deteriorations, as in `compute_fault_health`, to (n, modes)."""
        efficiency_loss = severity / np.hypot(1, flow_ratio)
        flow_change = efficiency_loss * flow_ratio * np.where(self.is_compressor, -1, 1)
        return flow_change @ self.matrix[:, 1::2].T - efficiency_loss @ self.matrix[:, ::2].T

    def compute_offset_factor(self) -> FloatArray:
        """Return the (modes, k) covariance factor of production scatter and constant fouling."""
        std = [PRODUCTION_SCATTER_STD["efficiency"], PRODUCTION_SCATTER_STD["flow"]]
        fouling = self.compute_modes(FOULING_SEVERITY * self.is_compressor, np.array(FLOW_RATIO))
        return np.column_stack([self.matrix * np.tile(std, len(self.is_compressor)), fouling])


class ForeignChanges(NamedTuple):
    modes: FloatArray  # (n, modes) for each row of a history
    is_fouling: BoolArray  # (engines,) false for a fault


def build_health_response(
    modes: WearModes, wear_mode_count: int, manifest: Manifest
) -> HealthResponse:
    kinds = np.array([manifest.component_kinds[name] for name in manifest.components])
    matrix = modes.projection[:, : 2 * len(kinds)].astype(float)
    # The prior shrinks the estimates of the other modes.
    matrix[wear_mode_count:] *= OTHER_MODE_VARIANCE / (1 + OTHER_MODE_VARIANCE)
    return HealthResponse(matrix, kinds == "compressor")


def sample_foreign_changes(
    history: LabeledHistory,
    response: HealthResponse,
    noise_whitening: FloatArray,
    rng: np.random.Generator,
) -> ForeignChanges:
    """Give each engine either fouling that grows linearly and may be washed, or a sudden fault."""
    engine_count, component_count = shape = history.engine_count, len(response.is_compressor)
    is_fouling = rng.random(engine_count) < FOULING_PROBABILITY
    fouling = response.is_compressor * rng.lognormal(0, COMPONENT_LOG_STD, shape)
    fouling *= FOULING_SEVERITY * rng.lognormal(0, FOULING_LOG_STD, (engine_count, 1))
    faults = np.eye(component_count)[rng.integers(component_count, size=engine_count)]
    faults *= rng.uniform(*FAULT_SEVERITY_RANGE, (engine_count, 1))
    change = response.compute_modes(
        np.where(is_fouling[:, None], fouling, faults), rng.uniform(*FLOW_RATIO_RANGE, shape)
    )
    size = np.sqrt(np.mean((change @ noise_whitening) ** 2, axis=1, keepdims=True))
    error = rng.normal(0, RELATIVE_RESPONSE_ERROR * size, change.shape)
    change += error @ np.linalg.inv(noise_whitening)

    onset = rng.uniform(*ONSET_RANGE, engine_count).clip(min=0)
    duration = np.where(is_fouling, MIN_FOULING_DURATION ** rng.random(engine_count), 1e-9)
    is_washed = is_fouling & (rng.random(engine_count) < WASH_PROBABILITY)
    wash_delay = np.where(is_washed, rng.uniform(*WASH_DELAY_RANGE, engine_count), np.inf)
    engine = history.engine
    elapsed = history.cycle / np.maximum(history.last_cycle, 1)[engine] - onset[engine]
    growth = (elapsed / duration[engine]).clip(0, 1) * (elapsed <= wash_delay[engine])
    return ForeignChanges((growth[:, None] * change[engine]).astype(np.float32), is_fouling)
