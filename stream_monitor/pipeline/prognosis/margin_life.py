"""The features of a life that ends at zero EGT margin.

The life summary has one wear mode for such a life: the change of margin that a reading's health
implies. Its moving averages give a quiet margin and its rate, even where a reading publishes none.
They are offset to agree on average with the published margin, which also bounds the life.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from stream_monitor.arrays import BoolArray, FloatArray, IntArray
from stream_monitor.numerics.jit import jit_kernel
from stream_monitor.pipeline.model import EngineModel
from stream_monitor.pipeline.prognosis.life_summary import (
    WINDOW_COUNT,
    HealthEstimate,
    LifeFeature,
    LifeSummary,
)

OFFSET_WINDOW = 0  # the index of the moving average that is compared with the published margin
# Readings. The offset is constant, so it is averaged for long enough that the few readings before
# a probe's bias is diagnosed have little effect.
MAX_OFFSET_READINGS = 200
NO_MARGIN = 1e6  # in place of a published margin, where it bounds nothing


class MarginFeature(IntEnum):
    """The columns of the net's input. The last three are the first column of a block."""

    PUBLISHED = 0
    WEIGHTS = 1  # (windows,)
    LAGS = WEIGHTS + WINDOW_COUNT  # (windows,)
    MARGINS = LAGS + WINDOW_COUNT  # (windows,)


class MarginEvidence(NamedTuple):
    """In the EGT sensor's unit."""

    nominal: FloatArray  # (n,) the margin of a nominal engine
    smoothed: FloatArray  # (n,) as published; NaN where the reading has none
    step_gain: FloatArray  # (n,) what a diagnosed step added to the margin; never negative


def compute_margin_evidence(
    model: EngineModel, nominal: FloatArray, smoothed: FloatArray, step: FloatArray
) -> MarginEvidence:
    """`step` is the diagnosis's (n, outputs)."""
    output, margin_per_noise = compute_margin_sensitivity(model)
    return MarginEvidence(nominal, smoothed, np.maximum(margin_per_noise * step[:, output], 0))


def compute_margin_sensitivity(model: EngineModel) -> tuple[int, float]:
    """Return the EGT's index among the outputs, and the margin's change per σ of its residual."""
    definition = model.manifest.egt
    assert definition
    output = model.outputs.names.index(definition.sensor)
    return output, -definition.gain * float(model.reference_noise[output])


def remove_step_gain(
    estimate: HealthEstimate, projection: FloatArray, evidence: MarginEvidence
) -> HealthEstimate:
    """A fault can lower the EGT, as a turbine that opens does. That must not add life."""
    health_per_margin = projection / (projection**2).sum()
    return estimate._replace(
        health=estimate.health - evidence.step_gain[:, None] * health_per_margin
    )


def build_margin_features(
    summaries: LifeSummary,
    engine_indices: IntArray,
    mask: BoolArray,
    summary_features: FloatArray,
    evidence: MarginEvidence,
) -> FloatArray:
    """Update the offsets, and return the features of the rows in `mask`.

    `summary_features` has only those rows.
    """
    features = summary_features[:, LifeFeature.WEIGHTS - MarginFeature.WEIGHTS :].copy()
    features[:, MarginFeature.PUBLISHED] = (evidence.smoothed - evidence.step_gain)[mask]
    features[:, MarginFeature.MARGINS :] += evidence.nominal[mask, None]
    _apply_margin_offsets(summaries, engine_indices[mask], features)
    return features


@jit_kernel
def _apply_margin_offsets(
    state: LifeSummary, engine_indices: IntArray, features: FloatArray
) -> None:
    for row, engine in enumerate(engine_indices):
        published = features[row, MarginFeature.PUBLISHED.value]
        if math.isnan(published):
            features[row, MarginFeature.PUBLISHED.value] = NO_MARGIN
        else:
            offset = published - features[row, MarginFeature.MARGINS.value + OFFSET_WINDOW]
            count = min(state.margin_count[engine] + 1, MAX_OFFSET_READINGS)
            state.margin_offset[engine] += (offset - state.margin_offset[engine]) / count
            state.margin_count[engine] = count
        for column in range(MarginFeature.MARGINS.value, features.shape[1]):
            features[row, column] += state.margin_offset[engine]
