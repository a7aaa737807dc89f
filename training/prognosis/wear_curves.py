"""A generative model of a fleet's wear curves, from which synthetic lives are sampled.

Each complete life is a smooth curve of the wear modes against the fraction of life used. Its length
and its coefficients form one point, and a Gaussian mixture is fitted to the points. The fit removes
each point's estimation error (extreme deconvolution: Bovy, Hogg and Roweis, 2011), so that sampled
lives scatter no more about the failure threshold than real ones.
"""

from dataclasses import dataclass

import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.ndimage import uniform_filter1d
from scipy.special import softmax

from stream_monitor.arrays import BoolArray, FloatArray, IntArray
from stream_monitor.pipeline.admission.rows import RowKind
from training.prognosis.examples import LabeledHistory, sample_views

# The basis is these powers of the fraction of life used. It approximates exp(a·tᵇ) and linear wear.
EXPONENTS = np.array([0.0, 1.3, 2.6, 5.0, 10.0])
LIVES_PER_CLUSTER = 70
MAX_CLUSTER_COUNT = 8
EM_ITERATIONS = 60
MIN_SIGNAL_TO_NOISE = 1.6  # a ratio of variances; a principal axis below it is dropped
MAX_RESIDUAL_RATIO = 3.0  # of a life's mean squared residual to the median; above it, an outlier
RESIDUAL_WINDOW = 8  # readings in the moving average that separates a poor fit from noise


@dataclass(frozen=True)
class WearCurves:
    """The weighted least-squares fit of each complete life."""

    engine: IntArray  # (lives,)
    length: FloatArray  # (lives,) cycles
    is_inlier: BoolArray  # (lives,) false for a poor fit, as after an unreported repair
    coefficients: FloatArray  # (lives, exponents × modes), in a basis that whitens the noise
    covariance: FloatArray  # (lives, exponents × modes, exponents × modes) of the coefficients
    to_power_basis: FloatArray  # (exponents × modes, exponents × modes)
    row_offsets: IntArray  # (lives + 1,) life i has the readings row_offsets[i]:row_offsets[i + 1]
    residual: FloatArray  # (views, readings, modes) about the curves
    weight: FloatArray  # (views, readings)
    power: FloatArray  # (readings,)


@dataclass(frozen=True)
class WearCurveMixture:
    """A Gaussian mixture over points: log(length), then the coefficients projected on `axes`."""

    curves: WearCurves
    # (lives, clusters) of sampling that life's residuals together with that cluster's curve
    probabilities: FloatArray
    means: FloatArray  # (clusters, point)
    cholesky_factors: FloatArray  # (clusters, point, point) of the covariances
    mean_coefficients: FloatArray  # (exponents × modes,)
    axes: FloatArray  # (point − 1, exponents × modes)


def fit_wear_curves(history: LabeledHistory) -> WearCurves:
    """Fit a curve to each of `history.find_complete_lives()`."""
    mask = history.is_reading & history.event_observed
    mask &= np.isin(history.engine, history.find_complete_lives())
    engine, row_offsets = np.unique(history.engine[mask], return_index=True)
    row_offsets = np.append(row_offsets, mask.sum())
    cycle, weight = history.cycle[mask], history.weight[:, mask]
    length = cycle + history.remaining_cycles[mask]
    residual = history.health[:, mask] @ history.projection.T  # the curves are subtracted below

    powers = (cycle / length)[:, None] ** EXPONENTS
    to_orthonormal = np.linalg.inv(np.linalg.cholesky(powers.T @ powers / len(powers))).T
    basis = powers @ to_orthonormal
    coefficients, inverse_grams, noise_covariances = [], [], []
    for rows in map(slice, row_offsets[:-1], row_offsets[1:], strict=True):
        weighted_basis = basis[rows].T * weight[0, rows]
        inverse_grams.append(np.linalg.inv(weighted_basis @ basis[rows]))
        coefficients.append(inverse_grams[-1] @ weighted_basis @ residual[0, rows])
        residual[:, rows] -= basis[rows] @ coefficients[-1]
        row_count = rows.stop - rows.start
        # Correct for the degrees of freedom that the fit used.
        residual[:, rows] *= np.sqrt(row_count / (row_count - len(EXPONENTS)))
        weighted_residual = residual[0, rows].T * weight[0, rows]
        noise_covariances.append(weighted_residual @ residual[0, rows] / row_count)

    noise_cholesky = np.linalg.cholesky(np.mean(noise_covariances, axis=0))
    whitening = np.linalg.inv(noise_cholesky)
    smoothed = uniform_filter1d(residual[0] @ whitening.T, RESIDUAL_WINDOW, axis=0)
    squared_error = (smoothed**2).sum(axis=1) * weight[0]
    mean_squared_error = np.add.reduceat(squared_error, row_offsets[:-1]) / np.diff(row_offsets)
    whitened_noise = whitening @ np.array(noise_covariances) @ whitening.T
    return WearCurves(
        engine=engine,
        length=length[row_offsets[:-1]],
        is_inlier=mean_squared_error < MAX_RESIDUAL_RATIO * np.median(mean_squared_error),
        coefficients=(np.array(coefficients) @ whitening.T).reshape(len(engine), -1),
        covariance=np.array(list(map(np.kron, inverse_grams, whitened_noise, strict=True))),
        to_power_basis=np.kron(to_orthonormal, noise_cholesky).T,
        row_offsets=row_offsets,
        residual=residual,
        weight=weight,
        power=history.power[mask],
    )


def fit_curve_mixture(
    curves: WearCurves, mask: BoolArray, rng: np.random.Generator
) -> WearCurveMixture:
    """Fit the mixture to the inliers among the lives in `mask` (lives,)."""
    mask = mask & curves.is_inlier
    coefficients, covariance = curves.coefficients[mask], curves.covariance[mask]
    mean_coefficients = coefficients.mean(axis=0)
    variances, axes = np.linalg.eigh(np.cov(coefficients.T))
    noise_variances = np.einsum("ij,ik,kj->j", axes, covariance.mean(axis=0), axes)
    axes = axes[:, variances > MIN_SIGNAL_TO_NOISE * noise_variances].T

    projected = (coefficients - mean_coefficients) @ axes.T
    points = np.column_stack([np.log(curves.length[mask]), projected])
    error_covariances = np.zeros((len(points), len(axes) + 1, len(axes) + 1))
    error_covariances[:, 1:, 1:] = axes @ covariance @ axes.T
    error_covariances[:, 0, 0] = curves.length[mask] ** -2.0  # one cycle, on the log scale
    responsibilities, means, covariances = _run_extreme_deconvolution(
        points, error_covariances, rng
    )
    probabilities = np.zeros((len(mask), len(means)))
    probabilities[mask] = responsibilities / responsibilities.sum()
    return WearCurveMixture(
        curves, probabilities, means, np.linalg.cholesky(covariances), mean_coefficients, axes
    )


def _run_extreme_deconvolution(
    points: FloatArray, error_covariances: FloatArray, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the responsibilities, means and covariances, by expectation-maximization."""
    cluster_count = int(np.clip(len(points) // LIVES_PER_CLUSTER, 1, MAX_CLUSTER_COUNT))
    _, labels = kmeans2(points, cluster_count, minit="++", rng=rng)
    responsibilities = (labels[:, None] == np.unique(labels)).astype(float)
    # The posterior of each noiseless point given each cluster: (points, clusters, point, ...).
    posterior_mean = np.repeat(points[:, None], responsibilities.shape[1], axis=1)
    posterior_covariance = np.repeat(error_covariances[:, None], responsibilities.shape[1], axis=1)
    for _ in range(EM_ITERATIONS):
        # Maximization step.
        cluster_sizes = responsibilities.sum(axis=0)
        means = np.einsum("nk,nki->ki", responsibilities, posterior_mean) / cluster_sizes[:, None]
        deviation = posterior_mean - means
        moments = posterior_covariance + deviation[..., None] * deviation[..., None, :]
        covariances = np.einsum("nk,nkij->kij", responsibilities, moments)
        covariances /= cluster_sizes[:, None, None]

        # Expectation step.
        total_covariance = covariances + error_covariances[:, None]
        precision, deviation = np.linalg.inv(total_covariance), points[:, None] - means
        information_vector = np.einsum("nkij,nkj->nki", precision, deviation)
        squared_distance = (information_vector * deviation).sum(axis=-1)
        log_determinant = np.linalg.slogdet(total_covariance)[1]
        log_joint = np.log(cluster_sizes) - 0.5 * (squared_distance + log_determinant)
        responsibilities = softmax(log_joint, axis=1)
        posterior_mean = means + np.einsum("kij,nkj->nki", covariances, information_vector)
        posterior_covariance = covariances @ precision @ error_covariances[:, None]
        posterior_covariance = (posterior_covariance + posterior_covariance.swapaxes(-1, -2)) / 2
    return responsibilities, means, covariances


def sample_lives(
    mixture: WearCurveMixture, reading_count: int, rng: np.random.Generator
) -> LabeledHistory:
    """Sample synthetic lives with about `reading_count` readings in total.

    Each takes its reading interval from one real life, and bootstraps its noise from that life's
    residuals. This preserves that engine's flight conditions, and the model's error at them.
    """
    curves, probabilities = mixture.curves, mixture.probabilities
    real_row_counts = np.diff(curves.row_offsets)
    life_count = max(int(reading_count / real_row_counts.mean()), 1)
    flat_index = rng.choice(probabilities.size, life_count, p=probabilities.ravel())
    source_life, cluster = np.divmod(flat_index, probabilities.shape[1])
    z = rng.standard_normal((life_count, mixture.means.shape[1], 1))
    points = mixture.means[cluster] + (mixture.cholesky_factors[cluster] @ z)[..., 0]
    length = np.ceil(np.exp(points[:, 0]))
    whitened = mixture.mean_coefficients + points[:, 1:] @ mixture.axes
    coefficients = (whitened @ curves.to_power_basis).reshape(life_count, len(EXPONENTS), -1)

    interval = np.maximum(np.round(curves.length / real_row_counts), 1)[source_life]
    row_counts = np.ceil(length / interval).astype(np.int64)
    engine, stops = np.repeat(np.arange(life_count), row_counts), np.cumsum(row_counts)
    remaining_rows = stops[engine] - 1 - np.arange(stops[-1])
    remaining_cycles = (remaining_rows * interval[engine]).astype(np.float32)
    cycle = length[engine] - remaining_cycles
    log_life_fraction = np.log(cycle / length[engine], dtype=np.float32)
    powers = np.exp(log_life_fraction[:, None] * EXPONENTS.astype(np.float32))

    # `source_rows` indexes the residuals with their view and reading axes flattened.
    view_count, rows_per_view, mode_count = curves.residual.shape
    views = sample_views(view_count, life_count, rng)
    first_rows = curves.row_offsets[source_life] + rows_per_view * views
    offsets = (rng.random(len(engine)) * real_row_counts[source_life][engine]).astype(np.int64)
    source_rows = first_rows[engine] + offsets
    wear = curves.residual.reshape(-1, mode_count).take(source_rows, axis=0)
    life_rows = map(slice, stops - row_counts, stops, strict=True)
    for rows, life_coefficients in zip(life_rows, coefficients.astype(np.float32), strict=True):
        wear[rows] += powers[rows] @ life_coefficients
    return LabeledHistory(
        engine=engine,
        cycle=cycle.astype(np.int64),
        kind=np.full(len(engine), RowKind.UPDATE, np.uint8),
        subject=np.zeros(len(engine), np.int64),
        is_counted=np.zeros(len(engine), np.bool_),
        run=engine,
        remaining_cycles=remaining_cycles,
        event_observed=np.ones(len(engine), np.bool_),
        health=wear[None],
        weight=curves.weight.take(source_rows)[None],
        power=curves.power.take(source_rows % rows_per_view),
        projection=np.eye(mode_count, dtype=np.float32),
        renewed_components=0,
    )
