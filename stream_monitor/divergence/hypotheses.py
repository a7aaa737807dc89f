"""The steps that each cause can make, and the likelihood of a measured step under each."""

import math
from typing import NamedTuple

import numpy as np

from stream_monitor.arrays import FloatArray, IntArray
from stream_monitor.bundle.manifest import SENSOR_PREFIX, UNEXPLAINED
from stream_monitor.divergence import parameters as tuned
from stream_monitor.divergence.level_filter import NO_OUTPUT
from stream_monitor.numerics.jit import jit_inline, jit_kernel
from stream_monitor.numerics.linalg import factorize_cholesky
from stream_monitor.pipeline.model import EngineModel

WASH = "wash"
STEP_SIZES = np.array(tuned.STEP_SIZES)


class Hypotheses(NamedTuple):
    """The normal distributions of a step of size 1, in units of noise. A cause can have several.

    The covariance is that of the factors, plus `variance` on the diagonal.
    """

    causes: tuple[str, ...]
    cause_index: IntArray  # (hypotheses,)
    log_prior: FloatArray  # (hypotheses,) of each of `STEP_SIZES`
    vectors: FloatArray  # (hypotheses, 1 + factors, outputs) the mean, then the factors
    factor_count: IntArray  # (hypotheses,) the rows of `vectors` after these are 0
    variance: FloatArray  # (hypotheses,)
    egt_output: int  # or NO_OUTPUT


def build_hypotheses(model: EngineModel) -> Hypotheses:
    size, manifest = len(model.outputs.names), model.manifest
    identity, no_factors = np.eye(size), np.zeros((0, size))
    changes = [
        (
            cause.name or WASH,
            np.array(cause.signature),
            np.reshape(cause.signature_factors, (-1, size)),
        )
        for cause in manifest.network.causes
        if not (cause.name or "").startswith(SENSOR_PREFIX)
    ]
    components = [change for change in changes if change[0] != WASH]
    # A component that recovers, as in an unreported repair, is no more a fault than a wash is.
    washes = [change for change in changes if change[0] == WASH]
    washes += [(WASH, -signature, factors) for _, signature, factors in components]
    unit_noise = np.ones((1, len(model.inputs.names)))
    influence = model.linearize(model.inputs.reference[None], unit_noise).influence[0]
    biases = zip(
        model.outputs.names + model.inputs.names,
        np.vstack([identity, influence[:, model.health_count :].T]),
        strict=True,
    )
    # A commanded input, such as a valve's position, is a setting and has no bias.
    settings = {s.name for s in manifest.sensors if s.role == "input" and s.may_repeat}
    sensors = [
        (SENSOR_PREFIX + name, sign * signature, no_factors)
        for name, signature in biases
        for sign in (1, -1)
        if signature.any() and name not in settings
    ]
    rows = [(UNEXPLAINED, tuned.UNEXPLAINED_PRIOR, np.zeros(size), no_factors, 1.0)]
    for members, prior in (
        (components, tuned.COMPONENT_PRIOR),
        (washes, tuned.WASH_PRIOR),
        (sensors, tuned.SENSOR_PRIOR),
    ):
        for name, signature, factors in members:
            is_output_bias = np.count_nonzero(signature) == 1
            error = tuned.BIAS_ERROR if is_output_bias else tuned.SIGNATURE_ERROR
            length = np.linalg.norm(signature)
            rows.append((name, prior / len(members), signature / length, factors / length, error))
    names, priors, means, factor_sets, errors = zip(*rows, strict=True)
    factor_counts = np.array([len(factors) for factors in factor_sets])
    vectors = np.zeros((len(rows), 1 + factor_counts.max(), size))
    for row, mean, factors in zip(vectors, means, factor_sets, strict=True):
        row[0], row[1 : 1 + len(factors)] = mean, factors
    causes = tuple(dict.fromkeys(names))
    return Hypotheses(
        causes=causes,
        cause_index=np.array([causes.index(name) for name in names]),
        log_prior=np.log(np.array(priors) / len(tuned.STEP_SIZES)),
        vectors=vectors,
        factor_count=factor_counts,
        variance=np.square(errors) / size,
        egt_output=model.outputs.names.index(manifest.exhaust.sensor)
        if manifest.exhaust
        else NO_OUTPUT,
    )


def compute_log_odds(
    hypotheses: Hypotheses, information: FloatArray, precision: FloatArray
) -> FloatArray:
    """(series, hypotheses, sizes) the log odds against no step.

    Each series' measurement is in information form, so an unmeasured output has zeros.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(precision)
    log_ratios = np.empty((len(precision), len(hypotheses.vectors), len(STEP_SIZES)))
    _fill_log_ratios(
        hypotheses.vectors @ eigenvectors[:, None],
        hypotheses.factor_count,
        hypotheses.variance,
        np.vecmat(information, eigenvectors),
        np.ascontiguousarray(eigenvalues),
        np.empty((hypotheses.vectors.shape[1],) * 2),
        log_ratios,
    )
    return log_ratios + hypotheses.log_prior[:, None]


def compute_posterior_step(
    hypotheses: Hypotheses, index: int, size: float, information: FloatArray, precision: FloatArray
) -> FloatArray:
    """(outputs,) the mean of the step, given one hypothesis and size."""
    vectors, identity = size * hypotheses.vectors[index], np.eye(len(information))
    covariance = vectors[1:].T @ vectors[1:] + size**2 * hypotheses.variance[index] * identity
    return np.linalg.solve(identity + covariance @ precision, vectors[0] + covariance @ information)


@jit_kernel
def _fill_log_ratios(
    vectors: FloatArray,
    factor_count: IntArray,
    variance: FloatArray,
    information: FloatArray,
    precision: FloatArray,
    system: FloatArray,
    log_ratios: FloatArray,
) -> None:
    for series, index, size_index in np.ndindex(log_ratios.shape):
        log_ratios[series, index, size_index] = _compute_log_ratio(
            vectors[series, index, : 1 + factor_count[index]],
            float(variance[index]),
            STEP_SIZES[size_index],
            information[series],
            precision[series],
            system,
        )


@jit_inline
def _compute_log_ratio(
    vectors: FloatArray,
    variance: float,
    size: float,
    information: FloatArray,
    precision: FloatArray,
    system: FloatArray,
) -> float:
    """The likelihood ratio, in a basis in which `precision` is diagonal.

    The diagonal variance is integrated out for each output, and then the factors together, by
    Woodbury's identity. `system` is workspace for their precision, followed by their information.
    """
    count, variance = len(vectors) - 1, variance * size**2
    for j in range(count + 1):
        for k in range(count):
            system[j, k] = j == k
    exponent, determinant = 0.0, 1.0
    for i in range(len(precision)):
        inflation, mean = 1 + variance * precision[i], size * vectors[0, i]
        residual = (information[i] - precision[i] * mean) / inflation
        exponent += (information[i] + residual) * mean + variance * information[i] * residual
        determinant *= inflation
        for j in range(count):
            system[count, j] += size * vectors[1 + j, i] * residual
            weight = size**2 * vectors[1 + j, i] * precision[i] / inflation
            for k in range(j + 1):
                system[j, k] += weight * vectors[1 + k, i]
    factorize_cholesky(system, count)
    for j in range(count):
        for k in range(j):
            system[count, j] -= system[j, k] * system[count, k]
        system[count, j] /= system[j, j]
        exponent += system[count, j] ** 2
        determinant *= system[j, j] ** 2
    return 0.5 * (exponent - math.log(determinant))
