"""Estimate the statistics of healthy engines' residuals: noise, model error and drift."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stream_monitor.arrays import FloatArray, IntArray
from stream_monitor.bundle.manifest import Correction, Gaussian
from stream_monitor.demo.fleet import add_sensor_noise
from stream_monitor.pipeline.correction import correct_unvalidated
from stream_monitor.pipeline.model import EngineModel, select_sensors
from training.diagnosis import parameters
from training.fleet.faults import sample_production_scatter
from training.fleet.simulator import FleetSimulator
from training.history import History

# The median and the 95th percentile of |z|, for a standard normal z.
HALF_NORMAL_MEDIAN = 0.6745
HALF_NORMAL_95TH_PERCENTILE = 1.96


class ReadingSegment(NamedTuple):
    """The usable readings of one phase of one engine, between two events."""

    phase: str
    cycle: IntArray  # (n,)
    residual: FloatArray  # (n, outputs) at the reference condition
    power: FloatArray  # (n,)


def fit_initial_correction(
    simulator: FleetSimulator, health_prior: FloatArray, rng: np.random.Generator
) -> Correction:
    """Return the correction parameters with an empty `fleet_std`, which needs an `EngineModel`."""
    sample_count, max_health = parameters.ENVELOPE_SAMPLE_COUNT, parameters.MAX_SAMPLED_HEALTH
    inputs = simulator.engine.sample_inputs(sample_count, rng)
    health = rng.multivariate_normal(np.zeros(len(health_prior)), health_prior, sample_count)
    noiseless = simulator.simulate_readings(inputs, health.clip(-max_health, max_health))
    readings = add_sensor_noise(simulator.sensors, noiseless, rng)
    group = select_sensors(simulator.sensors, "input", "output")
    values = group.linearize_values(
        group.select_columns(readings[np.isfinite(readings).all(axis=1)])
    )
    covariance = np.cov(values.T)
    covariance += 1e-9 * np.diag(np.diag(covariance) + 1e-6)  # keeps it positive definite
    distribution = Gaussian(values.mean(axis=0).tolist(), covariance.tolist())
    return Correction(health_prior=health_prior.tolist(), readings=distribution, fleet_std=[])


def estimate_fleet_std(model: EngineModel, history: History) -> FloatArray:
    """Return the (outputs,) standard deviation about a nominal engine, in units of noise."""
    readings = history.sensors[:: len(history) // parameters.MAX_HISTORY_READINGS + 1]
    magnitude = np.abs(correct_unvalidated(model, readings).residual)
    has_data = np.isfinite(magnitude).any(axis=0)
    percentile = np.nanquantile(np.where(has_data, magnitude, 0), 0.95, axis=0)
    minimum = (
        parameters.MIN_RELATIVE_FLEET_STD * np.abs(model.outputs.reference) / model.reference_noise
    )
    fleet_std = np.maximum(percentile / HALF_NORMAL_95TH_PERCENTILE, minimum)
    return np.maximum(fleet_std, parameters.MIN_FLEET_STD)


def fit_power_gain(
    model: EngineModel, simulator: FleetSimulator, rng: np.random.Generator
) -> FloatArray:
    """Regress the power setting's error on the errors of the reference residuals."""
    inputs = simulator.engine.sample_inputs(parameters.ENVELOPE_SAMPLE_COUNT, rng)
    readings = simulator.simulate_readings(inputs, np.zeros((len(inputs), model.health_count)))
    readings = readings[np.isfinite(readings).all(axis=1)]
    exact = correct_unvalidated(model, readings)
    noisy = correct_unvalidated(model, add_sensor_noise(simulator.sensors, readings, rng))
    residual_error = noisy.reference_residual - exact.reference_residual
    return np.linalg.lstsq(residual_error, exact.power - noisy.power)[0].astype(float)


def estimate_model_error_covariance(
    model: EngineModel, simulators: Sequence[FleetSimulator], rng: np.random.Generator
) -> FloatArray:
    """Return the persistent covariance of noiseless residuals about a line fitted in power."""
    errors = []
    for simulator in simulators:
        inputs = simulator.engine.sample_inputs(parameters.MODEL_ERROR_SAMPLE_COUNT, rng)
        health = sample_production_scatter(simulator.engine.health_names, 1, rng)
        readings = simulator.simulate_readings(inputs, health.repeat(len(inputs), axis=0))
        corrected = correct_unvalidated(model, readings[np.isfinite(readings).all(axis=1)])
        design = np.column_stack([np.ones_like(corrected.power), corrected.power])
        residual = corrected.reference_residual
        errors.append(residual - design @ np.linalg.lstsq(design, residual)[0])
    is_quantized = [model.manifest.sensors[column].may_repeat for column in model.outputs.columns]
    minimum_std = np.where(
        is_quantized, parameters.QUANTIZED_MODEL_ERROR_STD, parameters.MIN_MODEL_ERROR_STD
    )
    persistent = parameters.PERSISTENT_ERROR_FRACTION * np.cov(np.vstack(errors).T)
    return persistent + np.diag(minimum_std**2)


def estimate_noise_and_drift(
    model: EngineModel, history: History, power_gain: FloatArray
) -> tuple[FloatArray, float]:
    """Return the noise covariance, and the drift time constant in cycles.

    Differences between consecutive readings measure noise. Differences at a lag of
    `DRIFT_LAG_READINGS` measure noise plus drift.
    """
    lag, no_rows = parameters.DRIFT_LAG_READINGS, np.empty((0, len(power_gain)))
    noise_parts, lagged_parts, lag_cycles = [no_rows], [no_rows], [np.empty(0)]
    noise_parts_by_phase = defaultdict(list)
    for segment in _iterate_segments(model, history):
        level = _remove_power_trend(segment, power_gain)
        noise_parts.append(np.diff(level, axis=0) / np.sqrt(2))
        noise_parts_by_phase[segment.phase].append(noise_parts[-1])
        lagged_parts.append(level[lag:] - level[:-lag])
        lag_cycles.append(np.subtract(segment.cycle[lag:], segment.cycle[:-lag], dtype=float))
    noise_samples = np.vstack(noise_parts)
    covariance = _estimate_robust_covariance(noise_samples)
    noise_distance = np.median(_compute_squared_mahalanobis(noise_samples, covariance))
    drift = _compute_squared_mahalanobis(np.vstack(lagged_parts), covariance) - 2 * noise_distance
    phase_covariances = [
        _estimate_robust_covariance(samples)
        for samples in map(np.vstack, noise_parts_by_phase.values())
        if len(samples) >= parameters.MIN_PHASE_READINGS
    ]
    if len(phase_covariances) > 1:
        covariance = _inflate_for_phases(covariance, phase_covariances)
    if not len(drift):
        return covariance, parameters.DRIFT_TIME_CONSTANT_RANGE[1]
    mean_drift = np.minimum(drift, np.quantile(drift, parameters.DRIFT_WINSOR_QUANTILE)).mean()
    time_constant = np.sqrt(np.mean(np.concatenate(lag_cycles) ** 2.0) / max(mean_drift, 1e-3))
    return covariance, float(np.clip(time_constant, *parameters.DRIFT_TIME_CONSTANT_RANGE))


def _iterate_segments(model: EngineModel, history: History) -> Iterator[ReadingSegment]:
    """Yield the segments that have at least three readings."""
    stride = len(history) // parameters.MAX_HISTORY_READINGS + 1
    for engine_index in range(0, len(history.engine_ids), stride):
        rows, engine_id = history.get_engine_rows(engine_index), history.engine_ids[engine_index]
        corrected, cycle = correct_unvalidated(model, history.sensors[rows]), history.cycle[rows]
        event_cycles = sorted(
            event.cycle or 0 for event in history.events if event.engine_id == engine_id
        )
        phase_names, phase_index = np.unique(
            [phase or "" for phase in history.phase[rows]], return_inverse=True
        )
        segment_keys = np.searchsorted(event_cycles, cycle) * len(phase_names) + phase_index
        is_usable = np.isfinite(corrected.power) & np.isfinite(corrected.reference_residual).any(
            axis=1
        )
        for key in np.unique(segment_keys):
            if (mask := is_usable & (segment_keys == key)).sum() > 2:
                yield ReadingSegment(
                    phase=str(phase_names[key % len(phase_names)]),
                    cycle=cycle[mask],
                    residual=corrected.reference_residual[mask].astype(float),
                    power=corrected.power[mask],
                )


def _remove_power_trend(segment: ReadingSegment, power_gain: FloatArray) -> FloatArray:
    """Subtract the residuals' slope in power, fitted to first differences by ridge regression."""
    power = segment.power + np.nan_to_num(segment.residual) @ power_gain
    residual_steps, power_steps = np.diff(segment.residual, axis=0), np.diff(power)
    slope = power_steps @ np.nan_to_num(residual_steps) / (power_steps @ power_steps + 1)
    return segment.residual - np.outer(power, slope)


def _inflate_for_phases(pooled: FloatArray, phase_covariances: Sequence[FloatArray]) -> FloatArray:
    """Inflate the `pooled` covariance in each direction in which a phase is noisier.

    One covariance serves all phases, although relative noise is larger in cruise than at take-off.
    """
    cholesky, identity = np.linalg.cholesky(pooled), np.eye(len(pooled))
    max_ratio = parameters.MAX_PHASE_VARIANCE_RATIO
    whitened = (
        np.linalg.solve(cholesky, np.linalg.solve(cholesky, covariance).T)
        for covariance in phase_covariances
    )
    excess = np.sum([_clip_eigenvalues(ratio, 1, max_ratio) - identity for ratio in whitened], 0)
    inflated = cholesky @ _clip_eigenvalues(identity + excess, 1, max_ratio) @ cholesky.T
    return (inflated + inflated.T) / 2


def _clip_eigenvalues(covariance: FloatArray, minimum: float, maximum: float) -> FloatArray:
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    return eigenvectors * eigenvalues.clip(minimum, maximum) @ eigenvectors.T


def _compute_squared_mahalanobis(samples: FloatArray, covariance: FloatArray) -> FloatArray:
    """Return each row's squared distance from zero. A missing value counts as zero."""
    imputed = np.nan_to_num(samples)
    return np.einsum("ni,ni->n", imputed, np.linalg.solve(covariance, imputed.T).T)


def _estimate_robust_covariance(samples: FloatArray) -> FloatArray:
    """Return the pairwise-complete covariance of the inliers, with no eigenvalue below 1."""
    # Start from medians: outliers would inflate a sample covariance and so mask themselves.
    median_magnitude = np.ma.median(np.ma.masked_invalid(np.abs(samples)), axis=0).filled(0)
    covariance = np.diag(np.maximum(median_magnitude / HALF_NORMAL_MEDIAN, 1) ** 2)
    for _ in range(parameters.ROBUST_COVARIANCE_ITERATIONS if len(samples) else 0):
        distances = _compute_squared_mahalanobis(samples, covariance)
        threshold = (
            parameters.OUTLIER_MEDIAN_FACTOR * np.median(distances)
            + parameters.OUTLIER_DISTANCE_OFFSET
        )
        inliers = samples[distances <= threshold]
        is_present, imputed = np.isfinite(inliers).astype(float), np.nan_to_num(inliers)
        pair_counts = np.maximum(is_present.T @ is_present, 1)
        covariance = _clip_eigenvalues(imputed.T @ imputed / pair_counts, 1, np.inf)
    return (covariance + covariance.T) / 2
