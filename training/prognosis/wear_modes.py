"""Find the wear modes: the principal directions of health that a fleet's readings can resolve."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space

from stream_monitor.arrays import BoolArray, FloatArray
from stream_monitor.pipeline.admission.rows import RowKind
from stream_monitor.pipeline.prognosis.remaining_life import WearModes
from training.prognosis.examples import LabeledHistory
from training.replay import BatchTrace

BLOCK_SIZE = 16  # consecutive readings over which health is treated as constant
MAX_SAMPLED_READINGS = 50_000
EM_ITERATIONS = 30
MAX_MODE_COUNT = 6
MIN_RELATIVE_EIGENVALUE = 0.015  # to the largest; smaller modes are mostly model error
# Multiplies the prior's standard deviation. The life summary averages many readings, so a low bias
# in each estimate matters more than a low variance.
PRIOR_STD_FACTOR = 4.0
# The other modes only detect novel wear. Their prior variance is this multiple of one
# reading's noise, so that they add little noise to the wear modes.
OTHER_MODE_VARIANCE = 0.25
MIN_OTHER_MODE_INFORMATION = 0.5  # signal-to-noise ratio of one reading, under the health prior
INLIER_FRACTION = 0.8  # of successive differences; the others have fast wear, repairs or outliers
ROBUST_ITERATIONS = 4
MIN_NOISE_VARIANCE = 1e-4  # of a mode


class _ReadingBlocks(NamedTuple):
    """Each shape starts with (blocks, BLOCK_SIZE, outputs). Values are 0 where `used` is false."""

    health_influence: FloatArray  # (..., health)
    input_influence: FloatArray  # (..., inputs) of an error of one σ
    residual: FloatArray
    used: BoolArray


def fit_wear_modes(
    traces: Iterable[BatchTrace],
    reading_count: int,
    health_prior: FloatArray,
    rng: np.random.Generator,
) -> tuple[WearModes, int]:
    """Fit health's second moment, downweight the sensors that it fits poorly, and fit it again.

    Return the modes, and the count of wear modes. The other observable directions follow those.
    """
    sample_fraction = MAX_SAMPLED_READINGS / reading_count
    samples = [_sample_blocks(trace, len(health_prior), sample_fraction, rng) for trace in traces]
    blocks = _ReadingBlocks(*map(np.concatenate, zip(*samples, strict=True)))
    _, _, health = _fit_second_moment(blocks, np.ones(blocks.used.shape[2]), health_prior)
    error = blocks.residual - np.einsum("brmh,bh->brm", blocks.health_influence, health)
    expected_sum = (blocks.used + (blocks.input_influence**2).sum(axis=3)).sum(axis=(0, 1)) + 1
    sensor_weights = np.minimum(expected_sum / ((error**2).sum(axis=(0, 1)) + 1), 1)
    moment, information, _ = _fit_second_moment(blocks, sensor_weights, health_prior)

    cholesky = np.linalg.cholesky(moment)
    eigenvalues, eigenvectors = np.linalg.eigh(cholesky.T @ information @ cholesky)
    count = min((eigenvalues > MIN_RELATIVE_EIGENVALUE * eigenvalues[-1]).sum(), MAX_MODE_COUNT)
    eigenvalues, eigenvectors = eigenvalues[::-1][:count], eigenvectors[:, ::-1][:, :count]
    projection = (eigenvectors * np.sqrt(eigenvalues)).T @ np.linalg.inv(cholesky)
    information_diagonal = (
        np.einsum("brmh,m->h", blocks.health_influence**2, sensor_weights)
        / blocks.used.any(axis=2).sum()
    )
    variance = np.diag(moment)
    prior_factor = PRIOR_STD_FACTOR * cholesky @ eigenvectors
    other_factor = _find_null_space_modes(projection, information, health_prior)
    prior_factor = np.hstack([prior_factor, other_factor])
    modes = WearModes(
        prior_factor=prior_factor.astype(np.float32),
        projection=np.vstack([projection, other_factor.T @ information]).astype(np.float32),
        sensor_weights=sensor_weights.astype(np.float32),
        information_weights=(variance / (variance @ information_diagonal)).astype(np.float32),
    )
    return modes, int(count)


def estimate_noise_whitening(history: LabeledHistory) -> FloatArray:
    """Return the (modes, modes) matrix that whitens the differences between successive readings.

    The wear modes assume independent sensors. Where most of the noise is shared, as in the means of
    whole flights, some of their combinations are ten times quieter than others.
    """
    mask = history.is_reading
    differences = np.diff(history.health[0, mask] @ history.projection.T, axis=0) / np.sqrt(2)
    differences = differences[np.diff(history.engine[mask]) == 0].astype(float)
    inliers = differences
    for _ in range(ROBUST_ITERATIONS):
        covariance = inliers.T @ inliers / len(inliers) + MIN_NOISE_VARIANCE * np.eye(
            inliers.shape[1]
        )
        whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T
        distance = np.linalg.norm(differences @ whitening, axis=1)
        inliers = differences[distance <= np.quantile(distance, INLIER_FRACTION)]
    return whitening


def _find_null_space_modes(
    projection: FloatArray, information: FloatArray, health_prior: FloatArray
) -> FloatArray:
    """Return a prior factor (health, other modes) for the observable null space of `projection`."""
    cholesky = np.linalg.cholesky(health_prior)
    basis = cholesky @ null_space(projection @ cholesky)
    eigenvalues, eigenvectors = np.linalg.eigh(basis.T @ information @ basis)
    mask = eigenvalues > MIN_OTHER_MODE_INFORMATION
    return basis @ eigenvectors[:, mask] * np.sqrt(OTHER_MODE_VARIANCE / eigenvalues[mask])


def _sample_blocks(
    trace: BatchTrace, health_count: int, sample_fraction: float, rng: np.random.Generator
) -> _ReadingBlocks:
    """Split each engine's readings into zero-padded blocks, and return a random sample of them."""
    rows = np.flatnonzero(trace.kind == RowKind.UPDATE)
    engine = trace.engine[rows]
    index_in_engine = np.arange(len(rows)) - np.searchsorted(engine, engine)
    starts = np.flatnonzero(index_in_engine % BLOCK_SIZE == 0)
    indices = starts[rng.random(len(starts)) < sample_fraction, None] + np.arange(BLOCK_SIZE)
    is_same_engine = indices < np.searchsorted(engine, engine[indices[:, :1]], side="right")
    rows = rows[np.where(is_same_engine, indices, 0)]
    used = trace.used[rows] & is_same_engine[..., None]
    influence = np.where(used[..., None], trace.influence[rows], 0)
    residual = np.where(used, trace.residual[rows], 0)
    return _ReadingBlocks(
        influence[..., :health_count], influence[..., health_count:], residual, used
    )


def _fit_second_moment(
    blocks: _ReadingBlocks, sensor_weights: FloatArray, moment: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Run expectation-maximization from the initial value `moment`.

    Return health's second moment, one reading's mean information matrix, and each block's health.
    """
    scale = np.sqrt(sensor_weights)[:, None]
    augmented = np.concatenate([blocks.health_influence, blocks.residual[..., None]], 3) * scale
    input_influence = blocks.input_influence * scale
    # A Schur complement eliminates the input errors from each reading's normal equations.
    cross = input_influence.mT @ augmented
    input_precision = input_influence.mT @ input_influence + np.eye(input_influence.shape[3])
    schur = augmented.mT @ augmented - cross.mT @ np.linalg.solve(input_precision, cross)
    normal = schur.sum(axis=1)
    information, information_vector = normal[:, :-1, :-1], normal[:, :-1, -1:]
    for _ in range(EM_ITERATIONS):
        posterior_covariance = np.linalg.inv(np.linalg.inv(moment) + information)
        health = (posterior_covariance @ information_vector)[..., 0]
        moment = health.T @ health / len(health) + posterior_covariance.mean(axis=0)
    return moment, information.sum(axis=0) / blocks.used.any(axis=2).sum(), health
