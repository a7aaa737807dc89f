"""The state, constants and workspace that the Kalman filter and the step detector share."""

from statistics import NormalDist
from typing import Annotated, NamedTuple

import numpy as np

from stream_monitor.arrays import BoolArray, FloatArray, IntArray
from stream_monitor.numerics.simd import pad_to_lanes
from stream_monitor.numerics.special import compute_chi_square_threshold
from stream_monitor.pipeline.diagnosis.parameters import (
    CANDIDATE_COUNT,
    FALSE_STEP_PROBABILITY,
    MATCHED_FILTER_COUNT,
    OUTLIER_PROBABILITY,
    WEAR_IMPUTATION_NOISE,
)
from stream_monitor.pipeline.model import EngineModel
from stream_monitor.pipeline.state.schema import Stored

# The filter's state vector for each output. TREND is per cycle, and POWER_SLOPE per unit of power.
LEVEL, TREND, POWER_SLOPE, STEP, INITIAL_BASELINE = range(5)
STATE_SIZE = 5


class BaselineFilterState(NamedTuple):
    """For each phase, in units of noise."""

    covariance: Annotated[FloatArray, Stored("f8", STATE_SIZE, STATE_SIZE)]
    estimate: Annotated[FloatArray, Stored("f4", STATE_SIZE, "outputs")]
    last_residual: Annotated[FloatArray, Stored("f4", "outputs")]  # at the reference condition
    excess_variance: Annotated[FloatArray, Stored("f4", "outputs")]  # observed over stated, minus 1
    availability: Annotated[FloatArray, Stored("f4", "outputs")]  # in recent readings, 0 to 1
    previous_innovation: Annotated[FloatArray, Stored("f4", "outputs")]  # whitened
    noise_scale: Annotated[
        FloatArray, Stored("f4")
    ]  # observed variance over stated; at least 1 in use
    autocorrelation: Annotated[FloatArray, Stored("f4")]  # of successive innovations
    tail_weight: Annotated[FloatArray, Stored("f4")]  # mean excess variance of outliers
    # For each candidate onset: its weighted sum of whitened innovations, the error that a unit step
    # would have left in the state vector, its Fisher information, and its statistic over threshold.
    innovation_sum: Annotated[FloatArray, Stored("f4", CANDIDATE_COUNT, "outputs")]
    step_response: Annotated[FloatArray, Stored("f4", CANDIDATE_COUNT, STATE_SIZE)]
    step_information: Annotated[FloatArray, Stored("f4", CANDIDATE_COUNT)]
    glr_statistic: Annotated[FloatArray, Stored("f4", CANDIDATE_COUNT)]
    mean_power: Annotated[FloatArray, Stored("f4", 2)]  # measured and implied, until `slope_free`
    candidate_cycle: Annotated[IntArray, Stored("i4", CANDIDATE_COUNT)]
    reading_count: Annotated[IntArray, Stored("i4")]
    cycle: Annotated[IntArray, Stored("i4")]
    first_cycle: Annotated[IntArray, Stored("i4")]
    step_cycle: Annotated[IntArray, Stored("i4")]
    step_age: Annotated[IntArray, Stored("i4")]  # readings since a step was detected; 0 for none
    candidate_age: Annotated[IntArray, Stored("u1", CANDIDATE_COUNT)]  # 0 for a free slot
    settling_count: Annotated[
        IntArray, Stored("u1", "outputs")
    ]  # readings behind a sensor's offset
    is_step_imputed: Annotated[IntArray, Stored("u1", "outputs")]  # its sensor was new at the step
    had_egt_anomaly: Annotated[IntArray, Stored("u1")]  # at the previous reading
    slope_free: Annotated[IntArray, Stored("u1")]


class BaselineFilterParameters(NamedTuple):
    """The constants of an engine type, then workspace."""

    precision: FloatArray  # (outputs, outputs) of one reading's noise, padded
    whitening: FloatArray  # (outputs, outputs) innovation × this has unit covariance, padded
    coloring: FloatArray  # its inverse, padded
    wear_precision: FloatArray  # (outputs, outputs) of a shift that components cause
    matched_filters: FloatArray  # (outputs, MATCHED_FILTER_COUNT) whitened unit vectors, padded
    sensor_shares: FloatArray  # (MATCHED_FILTER_COUNT, outputs) of each filter's variance
    drift_time_constant: float  # cycles
    step_threshold: float  # χ²
    matched_filter_threshold: float  # σ
    outlier_threshold: float  # χ²

    innovation: FloatArray  # (outputs,)
    whitened: FloatArray  # (outputs,) the innovation, padded
    gain: FloatArray  # (STATE_SIZE,)
    missing_mask: BoolArray  # (outputs,)
    shift: FloatArray  # (outputs,)
    product: FloatArray  # (outputs,) padded
    projections: FloatArray  # (MATCHED_FILTER_COUNT,) padded
    projection_thresholds: FloatArray  # (MATCHED_FILTER_COUNT,) χ²
    workspace: FloatArray  # for `impute_conditional_mean`


def create_filter_parameters(model: EngineModel) -> BaselineFilterParameters:
    network = model.manifest.network
    noise = np.array(network.noise)
    size = len(noise)
    coloring = np.ascontiguousarray(np.linalg.cholesky(noise).T)
    wear = model.reference.influence[0, :, : model.health_count] @ model.health_prior_factor
    faults = [cause.signature for cause in network.causes if cause.name and not cause.signed]
    signatures = np.array(faults) @ np.linalg.inv(coloring)
    lengths = np.linalg.norm(signatures, axis=1, keepdims=True)
    weakest = lengths.ravel().argsort()[:MATCHED_FILTER_COUNT]
    filters, sensor_directions = (signatures / lengths)[weakest], np.linalg.inv(coloring)
    sensor_directions /= np.linalg.norm(sensor_directions, axis=1, keepdims=True)
    return BaselineFilterParameters(
        precision=model.noise_precision,
        whitening=pad_to_lanes(np.linalg.inv(coloring)),
        coloring=pad_to_lanes(coloring),
        wear_precision=np.linalg.inv(wear @ wear.T + WEAR_IMPUTATION_NOISE * noise),
        matched_filters=pad_to_lanes(filters.T),
        sensor_shares=(filters @ sensor_directions.T) ** 2,
        drift_time_constant=float(network.drift_time_constant),
        step_threshold=compute_chi_square_threshold(size, FALSE_STEP_PROBABILITY),
        matched_filter_threshold=-NormalDist().inv_cdf(FALSE_STEP_PROBABILITY),
        outlier_threshold=compute_chi_square_threshold(size, OUTLIER_PROBABILITY),
        innovation=np.empty(size),
        whitened=pad_to_lanes(np.zeros(size)),
        gain=np.empty(STATE_SIZE),
        missing_mask=np.empty(size, bool),
        shift=np.empty(size),
        product=pad_to_lanes(np.zeros(size)),
        projections=pad_to_lanes(np.zeros(MATCHED_FILTER_COUNT)),
        projection_thresholds=np.empty(MATCHED_FILTER_COUNT),
        workspace=np.empty((size + 1, size)),
    )
