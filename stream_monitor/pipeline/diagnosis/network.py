"""Exact inference in the Bayesian network, by enumerating its joint states.

The discrete nodes select at most two causes and a mode for each. Given those, the sizes and the
residuals are jointly normal, so each joint state is one hypothesis of `numerics.mixture`.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from stream_monitor.arrays import FloatArray, IntArray
from stream_monitor.bundle.manifest import UNEXPLAINED, Cause, Mode, Network, Prior
from stream_monitor.numerics.jit import jit_inline, jit_kernel, jit_subroutine
from stream_monitor.numerics.mixture import (
    Hypothesis,
    Mixture,
    build_mixture,
    fit_hypotheses,
    normalize_weights,
    set_column_entry,
)
from stream_monitor.numerics.special import compute_normal_survival
from stream_monitor.pipeline.diagnosis.parameters import (
    NEGLIGIBLE_PROBABILITY,
    REVERSAL_PROBABILITY,
    REVERSAL_STD,
    UNEXPLAINED_VARIANCE_SCALES,
)

SUDDEN, GRADUAL = range(2)  # the onset, which selects a prior
SEVERITIES = ("N", "VL", "L", "M", "H")
VERY_LOW_SEVERITY = SEVERITIES.index("VL")
MIN_FAULT_SEVERITY = SEVERITIES.index("L")
NO_MODE = -1  # the first mode of a joint state that has one cause


class InferenceTables(NamedTuple):
    """The constants of a network, then the further inputs and outputs of `compute_posterior`.

    A change is one of the faults, the reversal of earlier faults, or anything that is no fault.
    """

    mixture: Mixture  # the labels of a hypothesis are its two modes
    log_healthy_prior: FloatArray  # (onsets,)
    log_unexplained_prior: FloatArray  # (onsets,)
    change_index: IntArray  # (modes + 1,) the last is that of `NO_MODE`
    fault_class_bounds: FloatArray  # (faults, 4) infinite for a fault with no cause
    signed: IntArray  # (faults,)
    unexplained_index: int  # among the changes, like the next
    reversal_index: int
    reversal_column: int  # among the mixture's columns

    log_odds: FloatArray  # (changes,) added to the log prior of each state that has the change
    prior_size: FloatArray  # (faults,) before the shift; a class is that of the sum
    change_probability: FloatArray  # (changes,) of any size
    change_size: FloatArray  # (changes,) the posterior mean


def build_inference_tables(network: Network, faults: Sequence[str]) -> InferenceTables:
    """The reversal is impossible until the caller sets its `log_odds`."""
    network = _add_reversal(network)
    # Causes share columns. The reversal's signature is a placeholder, and must not be shared.
    columns = list(
        dict.fromkeys(row for cause in network.causes for row, _ in _list_columns(cause))
    )
    priors = network.sudden, network.gradual
    reversal_index, no_fault_index = len(faults), len(faults) + 1
    changes = [faults.index(c.name) if c.name else no_fault_index for c in network.causes[:-1]]
    changes.append(reversal_index)
    causes = [{cause.name: cause for cause in network.causes}.get(name) for name in faults]
    log_odds = np.zeros(no_fault_index + 1)
    log_odds[reversal_index] = -math.inf
    mixture = build_mixture(columns, _list_joint_states(network, columns))
    tables = InferenceTables(
        mixture=mixture,
        log_healthy_prior=np.log(np.maximum([prior.healthy for prior in priors], 1e-300)),
        log_unexplained_prior=np.log(np.maximum([prior.unexplained for prior in priors], 1e-300)),
        change_index=np.array([*(changes[mode.cause] for mode in network.modes), no_fault_index]),
        fault_class_bounds=np.array([c.classes if c else (math.inf,) * 4 for c in causes], float),
        signed=np.array([bool(cause and cause.signed) for cause in causes], np.int64),
        unexplained_index=faults.index(UNEXPLAINED),
        reversal_index=reversal_index,
        reversal_column=len(columns) - 1,
        log_odds=log_odds,
        prior_size=np.zeros(len(faults)),
        change_probability=np.zeros_like(log_odds),
        change_size=np.zeros_like(log_odds),
    )
    set_reversible_shift(tables, np.zeros(len(network.noise)))
    return tables


def _add_reversal(network: Network) -> Network:
    """Append the cause that undoes the earlier faults, alone or together with a recovery."""
    reversal = Cause(
        name=None,
        signature=[math.inf] * len(network.noise),
        signature_factors=[],
        classes=(0, 0, 0, 0),
    )
    recoveries = [i for i, mode in enumerate(network.modes) if not network.causes[mode.cause].name]

    def extend_prior(prior: Prior) -> Prior:
        pair = [REVERSAL_PROBABILITY * prior.single[mode] for mode in recoveries]
        return replace(prior, single=[*prior.single, REVERSAL_PROBABILITY], pair=prior.pair + pair)

    return replace(
        network,
        causes=[*network.causes, reversal],
        modes=[*network.modes, Mode(len(network.causes), 1.0, REVERSAL_STD)],
        pairs=network.pairs + [(mode, len(network.modes)) for mode in recoveries],
        sudden=extend_prior(network.sudden),
        gradual=extend_prior(network.gradual),
    )


@jit_inline
def set_reversible_shift(tables: InferenceTables, shift: FloatArray) -> None:
    """Make the reversal's signature the opposite of `shift` (outputs,)."""
    for j in range(len(shift)):
        set_column_entry(tables.mixture, tables.reversal_column, j, -shift[j])


def _list_columns(cause: Cause) -> list[tuple[tuple[float, ...], float]]:
    """Return the signature and each factor, as a column and the scale that multiplies it.

    A factor's largest entry is scaled to 1, so that parallel factors share a column.
    """
    columns = [(tuple(cause.signature), 1.0)]
    for factor in cause.signature_factors:
        if scale := max(factor, key=abs):
            columns.append((tuple(round(value / scale, 9) for value in factor), abs(scale)))
    return columns


def _list_joint_states(
    network: Network, shared_columns: list[tuple[float, ...]]
) -> list[Hypothesis]:
    """The coefficients of a state are its causes' signature factors, then their two sizes."""
    cause_columns = [
        [(shared_columns.index(row), scale) for row, scale in _list_columns(cause)]
        for cause in network.causes
    ]
    zero_column = len(shared_columns)
    pairs = [(NO_MODE, mode) for mode in range(len(network.modes))] + network.pairs
    priors = [prior.single + prior.pair for prior in (network.sudden, network.gradual)]
    states = []
    for pair, probability in zip(pairs, zip(*priors, strict=True), strict=True):
        factors, signatures, prior_mean = [], [], []
        for index in pair:
            if index == NO_MODE:
                signatures.append((zero_column, 1.0))
                prior_mean.append(0.0)
                continue
            mode = network.modes[index]
            (signature_column, _), *factor_columns = cause_columns[mode.cause]
            rms_size = math.hypot(mode.mean, mode.deviation)
            factors += [(column, scale * rms_size) for column, scale in factor_columns]
            signatures.append((signature_column, mode.deviation))
            prior_mean.append(mode.mean / mode.deviation)
        columns, prior_std = map(list, zip(*factors, *signatures, strict=True))
        states.append(Hypothesis(pair, columns, prior_std, prior_mean, probability))
    return states


@jit_subroutine
def compute_posterior(
    tables: InferenceTables,
    onset: int,
    shift: FloatArray,
    covariance: FloatArray,
    posterior: FloatArray,
) -> None:
    """Fill `posterior` (faults, severities) with each fault's probability of each class.

    `covariance` is that of `shift` on a healthy engine, and is overwritten. Class N stays zero.
    """
    mixture = tables.mixture
    squared_distance = fit_hypotheses(mixture, onset, shift, covariance)
    for group in range(mixture.weight.shape[0]):
        for lane in range(mixture.weight.shape[1]):
            for slot in range(2):
                change = tables.change_index[mixture.labels[group, slot, lane]]
                mixture.exponent[group, lane] += tables.log_odds[change]
    log_healthy = tables.log_healthy_prior[onset]
    log_unexplained = tables.log_unexplained_prior[onset]
    log_unexplained += tables.log_odds[tables.unexplained_index]
    log_unexplained += _compute_unexplained_log_ratio(squared_distance, len(shift))
    log_scale, total = normalize_weights(mixture, max(log_healthy, log_unexplained))

    for fault in range(len(posterior)):
        for severity in range(len(SEVERITIES)):
            posterior[fault, severity] = 0
    for change in range(len(tables.change_size)):
        tables.change_probability[change] = tables.change_size[change] = 0
    unexplained = math.exp(log_unexplained - log_scale)
    total += math.exp(log_healthy - log_scale) + unexplained
    posterior[tables.unexplained_index, MIN_FAULT_SEVERITY] = unexplained / total
    tables.change_probability[tables.unexplained_index] = unexplained / total
    for group in range(mixture.weight.shape[0]):
        for lane in range(mixture.weight.shape[1]):
            if mixture.weight[group, lane] > NEGLIGIBLE_PROBABILITY * total:
                probability = mixture.weight[group, lane] / total
                for slot in range(2):
                    _add_class_probabilities(tables, group, slot, lane, probability, posterior)


# The same function, for callers in Python.
infer_posterior = jit_kernel(compute_posterior)


@jit_inline
def _compute_unexplained_log_ratio(squared_distance: float, size: int) -> float:
    """The log likelihood ratio of an unexplained shift against a healthy engine."""
    total = log_likelihood = 0.0
    for scale in UNEXPLAINED_VARIANCE_SCALES:
        log_likelihood = -0.5 * (squared_distance / scale + size * math.log(scale))
        total += math.exp(log_likelihood)
    # Where the sum underflows, the last and widest scale dominates it.
    log_total = math.log(total) if total > 1e-300 else log_likelihood
    return 0.5 * squared_distance + log_total - math.log(len(UNEXPLAINED_VARIANCE_SCALES))


@jit_inline
def _add_class_probabilities(
    tables: InferenceTables,
    group: int,
    slot: int,
    lane: int,
    probability: float,
    posterior: FloatArray,
) -> None:
    """Divide a state's `probability` among one mode's classes, by the posterior of its size."""
    mixture = tables.mixture
    mean, inverse_std = (
        mixture.posterior_mean[group, slot, lane],
        mixture.inverse_std[group, slot, lane],
    )
    change = tables.change_index[mixture.labels[group, slot, lane]]
    tables.change_probability[change] += probability
    tables.change_size[change] += probability * mean
    if change >= len(posterior):
        return
    size, higher_survival = tables.prior_size[change] + mean, 0.0
    for severity in range(len(SEVERITIES) - 1, 0, -1):
        bound = tables.fault_class_bounds[change, severity - 1]
        survival = compute_normal_survival((bound - size) * inverse_std)
        if tables.signed[change]:
            survival += compute_normal_survival((bound + size) * inverse_std)
        posterior[change, severity] += probability * (survival - higher_survival)
        higher_survival = survival
