"""Fit each cause's linear-Gaussian CPD to simulated faults that pass through the correction stage.

A shift is a change of the reference residuals, in units of their noise.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from msgspec.structs import replace
from pgmpy.models import LinearGaussianBayesianNetwork

from stream_monitor.arrays import FloatArray
from stream_monitor.bundle.manifest import MAX_SIGNATURE_FACTORS, SENSOR_PREFIX, Cause
from stream_monitor.pipeline.correction import correct_unvalidated
from stream_monitor.pipeline.model import EngineModel
from training.diagnosis import parameters
from training.diagnosis.parameters import (
    COMPONENT_CLASS_EDGES,
    LEAK_CLASS_EDGES,
    SENSOR_CLASS_EDGES,
)
from training.engine import Engine
from training.fleet.faults import (
    FLOW_RATIO,
    compute_fault_health,
    get_fault_name,
    is_leak,
    list_fault_sites,
    sample_production_scatter,
)
from training.fleet.simulator import FleetSimulator
from training.fleet.wear import RESTORED_FRACTION, sample_wear_profile


def fit_causes(
    model: EngineModel,
    simulators: Sequence[FleetSimulator],
    noise_covariance: FloatArray,
    fleet_wear: FloatArray | None,
    rng: np.random.Generator,
) -> tuple[list[Cause], pd.DataFrame]:
    """Return the causes, and the simulated faults as a table with columns `cause` and `size`.

    The order is: components and leaks, the recovery, input biases, output biases.
    """
    engine = simulators[0].engine
    sample_count = parameters.FAULTS_PER_SIMULATOR * len(simulators)
    sites = list_fault_sites(engine.health_names)
    sizes = [_sample_fault_sizes(sample_count, rng) for _ in sites]
    faults = [
        _sample_fault_directions(engine, site, sample_count, fleet_wear, rng)
        * np.abs(size)[:, None]
        for site, size in zip(sites, sizes, strict=True)
    ]
    recoveries = np.array([_sample_recovery(engine, rng) for _ in range(sample_count)])
    before, *after_faults, after_recovery = _simulate_readings(
        simulators, [*faults, recoveries], rng
    )
    causes = [
        _fit_cause(
            get_fault_name(site),
            np.abs(size),
            _compute_shifts(model, before, after),
            noise_covariance,
            LEAK_CLASS_EDGES if is_leak(site) else COMPONENT_CLASS_EDGES,
        )
        for site, size, after in zip(sites, sizes, after_faults, strict=True)
    ]
    shifts = _compute_shifts(model, before, after_recovery)
    causes.append(
        _fit_cause(None, np.ones(sample_count), shifts, noise_covariance, COMPONENT_CLASS_EDGES)
    )
    causes += _fit_input_bias_causes(model, before, noise_covariance, rng)
    causes += _build_output_bias_causes(model.outputs.names)
    fault_tables = [pd.DataFrame({"cause": k, "size": size}) for k, size in enumerate(sizes)]
    return causes, pd.concat(fault_tables)


def estimate_wear_covariance(
    model: EngineModel, simulators: Sequence[FleetSimulator], rng: np.random.Generator
) -> FloatArray:
    """Return the second moment of the shift from 1,000 cycles of normal wear."""
    engine = simulators[0].engine
    health_changes = [
        sample_wear_profile(engine, rng).compute_health(
            rng.integers(*parameters.WEAR_AGE_RANGE, 1)
        )[0]
        for _ in range(parameters.FAULTS_PER_SIMULATOR * len(simulators))
    ]
    shifts = _compute_shifts(
        model, *_simulate_readings(simulators, [np.array(health_changes)], rng)
    )
    shifts = shifts[np.isfinite(shifts).all(axis=1)]
    return shifts.T @ shifts / len(shifts)


def find_wear_directions(engine: Engine, component: str, fleet_wear: FloatArray) -> FloatArray:
    """Return (n, health) changes of unit size, one for each engine whose `component` reached L.

    The result is empty if n would be below `MIN_DEGRADED_ENGINES`.
    """
    component_mask = compute_fault_health(engine, component, np.ones(1)) != 0
    changes = np.nan_to_num(fleet_wear) * component_mask
    efficiency_loss = -changes[:, engine.health_names.index(f"{component}.efficiency")]
    # An efficiency loss is no less severe if its flow change is below the paper's `FLOW_RATIO`.
    size = np.maximum(np.linalg.norm(changes, axis=1), efficiency_loss * np.hypot(1, FLOW_RATIO))
    is_degraded = (size > COMPONENT_CLASS_EDGES[1]) & (efficiency_loss > 0)
    is_degraded &= is_degraded.sum() >= parameters.MIN_DEGRADED_ENGINES
    return changes[is_degraded] / size[is_degraded, None]


def _fit_input_bias_causes(
    model: EngineModel, readings: FloatArray, noise_covariance: FloatArray, rng: np.random.Generator
) -> list[Cause]:
    """Return a cause for each input whose bias in `readings` has a detectable effect."""
    causes = []
    for name, column in zip(model.inputs.names, model.inputs.columns, strict=True):
        size, biased = rng.uniform(*parameters.INPUT_BIAS_RANGE, len(readings)), readings.copy()
        sensor = model.manifest.sensors[column]
        biased[:, column] += size * sensor.compute_noise_std(readings[:, column])
        shifts = _compute_shifts(model, readings, biased)
        effect = np.nanmean(shifts, axis=0) / size.mean()
        if effect @ np.linalg.solve(noise_covariance, effect) > parameters.MIN_INPUT_BIAS_EFFECT**2:
            cause = _fit_cause(
                SENSOR_PREFIX + name,
                size,
                shifts,
                noise_covariance,
                SENSOR_CLASS_EDGES,
                factor_count=1,
            )
            causes.append(replace(cause, signed=True))
    return causes


def _build_output_bias_causes(output_names: Sequence[str]) -> list[Cause]:
    """An output's bias shifts only that output, so its signature is a unit vector."""
    return [
        Cause(
            name=SENSOR_PREFIX + name,
            signature=signature,
            signature_factors=[],
            classes=SENSOR_CLASS_EDGES,
            signed=True,
        )
        for name, signature in zip(output_names, np.eye(len(output_names)).tolist(), strict=True)
    ]


def _sample_fault_sizes(sample_count: int, rng: np.random.Generator) -> FloatArray:
    ranges = np.array(parameters.FAULT_SIZE_RANGES)
    range_index = rng.choice(len(ranges), sample_count, p=parameters.FAULT_SIZE_RANGE_PROBABILITIES)
    low, high = ranges[range_index].T
    return rng.uniform(low, high, sample_count)


def _sample_fault_directions(
    engine: Engine,
    site: str,
    sample_count: int,
    fleet_wear: FloatArray | None,
    rng: np.random.Generator,
) -> FloatArray:
    """Return (sample_count, health) changes of unit size, mostly from `fleet_wear` if possible."""
    angle = np.arctan(FLOW_RATIO) + rng.normal(0, parameters.FAULT_ANGLE_STD, sample_count)
    flow_ratio = np.tan(angle.clip(0, parameters.MAX_FAULT_ANGLE))
    directions = compute_fault_health(engine, site, np.ones(sample_count), flow_ratio)
    if fleet_wear is None or is_leak(site):
        return directions
    observed = find_wear_directions(engine, site, fleet_wear)
    if not len(observed):
        return directions
    resampled = rng.choice(observed, sample_count)
    use_observed = rng.random((sample_count, 1)) < parameters.OBSERVED_DIRECTION_PROBABILITY
    return np.where(use_observed, resampled, directions)


def _sample_recovery(engine: Engine, rng: np.random.Generator) -> FloatArray:
    """Return the (health,) change from a wash or, with `OVERHAUL_PROBABILITY`, an overhaul."""
    wear = sample_wear_profile(engine, rng)
    restored_fraction = RESTORED_FRACTION * (rng.random() < parameters.OVERHAUL_PROBABILITY)
    erosion = wear.compute_erosion(rng.integers(*parameters.OVERHAUL_AGE_RANGE, 1))[0]
    return np.negative(wear.fouling + restored_fraction * erosion)


def _simulate_readings(
    simulators: Sequence[FleetSimulator],
    health_changes: Sequence[FloatArray],
    rng: np.random.Generator,
) -> list[FloatArray]:
    """Return the noiseless readings of n new engines, then theirs after each (n, health) change.

    Each simulator solves all of its engines in one batch, because a batch has a large fixed cost.
    """
    parts, all_changes = [], np.array([0 * health_changes[0], *health_changes])
    partitions = np.array_split(all_changes, len(simulators), axis=1)
    for simulator, changes in zip(simulators, partitions, strict=True):
        change_count, engine_count, _ = changes.shape
        inputs = np.tile(simulator.engine.sample_inputs(engine_count, rng), (change_count, 1))
        initial_health = sample_production_scatter(simulator.engine.health_names, engine_count, rng)
        readings = simulator.simulate_readings(inputs, np.concatenate(initial_health + changes))
        parts.append(readings.reshape(change_count, engine_count, -1))
    return list(np.hstack(parts))


def _compute_shifts(model: EngineModel, before: FloatArray, after: FloatArray) -> FloatArray:
    """Return the (n, outputs) shifts between two arrays of readings."""
    residual_before, residual_after = (
        correct_unvalidated(model, readings).reference_residual.astype(float)
        for readings in (before, after)
    )
    return residual_after - residual_before


def _fit_cause(
    name: str | None,
    size: FloatArray,
    shifts: FloatArray,
    noise_covariance: FloatArray,
    class_edges: tuple[float, float, float, float],
    factor_count: int = MAX_SIGNATURE_FACTORS,
) -> Cause:
    """Fit the signature by maximum likelihood, and its factors by principal component analysis."""
    converged = np.isfinite(shifts).all(axis=1)
    size, shifts = size[converged], shifts[converged]
    children = [f"z{index}" for index in range(shifts.shape[1])]
    # Adding each sample's negation forces the regression's intercept to zero.
    samples = pd.DataFrame(np.vstack([shifts, -shifts]), columns=children).assign(
        size=[*size, *-size]
    )
    network = LinearGaussianBayesianNetwork([("size", child) for child in children])
    network.fit(samples)
    signature = np.array([network.get_cpds(child).beta[1] for child in children])

    noise_cholesky = np.linalg.cholesky(noise_covariance)
    errors = np.linalg.solve(noise_cholesky, (shifts / size[:, None] - signature).T).T
    # An error parallel to the signature is a change of size, which the size node already models.
    whitened_signature = np.linalg.solve(noise_cholesky, signature)
    parallel = errors @ whitened_signature / (whitened_signature @ whitened_signature)
    errors -= np.outer(parallel, whitened_signature)
    _, singular_values, axes = np.linalg.svd(errors / np.sqrt(len(errors)), full_matrices=False)
    factors = (singular_values[:, None] * axes)[:factor_count] @ noise_cholesky.T
    return Cause(
        name=name,
        signature=signature.tolist(),
        signature_factors=factors.tolist(),
        classes=class_edges,
    )
