"""A reference implementation of the network's inference in pgmpy, for tests and benchmarks.

It shares no algebra with the pipeline: each state's likelihood is a full multivariate normal.
"""

from collections.abc import Iterator

import numpy as np
from pgmpy.factors.discrete import TabularCPD
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, norm

from stream_monitor.arrays import FloatArray
from stream_monitor.bundle.manifest import UNEXPLAINED, Network, Prior
from stream_monitor.pipeline.diagnosis.parameters import UNEXPLAINED_VARIANCE_SCALES


class PgmpyReference:
    """The network as a discrete pgmpy model, conditioned on one observed `shift`.

    The nodes `first` and `second` are the causes, with the states of `build_cause_network`. The
    binary node `residuals` carries the likelihood as virtual evidence. Each fault has a binary
    node that is true if its class is L or above.
    """

    def __init__(
        self, network: Network, prior: Prior, shift: FloatArray, covariance: FloatArray
    ) -> None:
        self.network, mode_count = network, len(network.modes)
        cause_names = dict.fromkeys(cause.name for cause in network.causes if cause.name)
        self.fault_names = [*cause_names, UNEXPLAINED]
        # Every table is indexed by (second, first).
        joint_prior = np.zeros((mode_count + 1, mode_count + 2))
        log_likelihood = np.full_like(joint_prior, -np.inf)
        fault_tables = {name: np.zeros_like(joint_prior) for name in self.fault_names}
        states = [(mode_index,) for mode_index in range(mode_count)] + network.pairs
        for mode_indices, probability in zip(states, prior.single + prior.pair, strict=True):
            index = (mode_indices[1] if len(mode_indices) > 1 else mode_count), mode_indices[0]
            mean, total_covariance = self._compute_moments(mode_indices, covariance)
            joint_prior[index] = probability
            log_likelihood[index] = multivariate_normal.logpdf(shift, mean, total_covariance)
            for name, fault_probability in self._compute_fault_probabilities(
                mode_indices, np.linalg.inv(total_covariance), shift - mean
            ):
                fault_tables[name][index] = fault_probability
        healthy_density, *unexplained_densities = (
            multivariate_normal.logpdf(shift, cov=scale * covariance)
            for scale in (1, *UNEXPLAINED_VARIANCE_SCALES)
        )
        joint_prior[mode_count, mode_count:] = prior.healthy, prior.unexplained
        log_likelihood[mode_count, mode_count:] = (
            healthy_density,
            logsumexp(unexplained_densities, b=1 / len(unexplained_densities)),
        )
        fault_tables[UNEXPLAINED][mode_count, mode_count + 1] = 1
        likelihood = np.exp(log_likelihood - log_likelihood.max())
        self.inference = VariableElimination(
            _build_discrete_model(joint_prior, fault_tables | {"residuals": likelihood})
        )

    def query_probability(self, fault_name: str) -> float:
        """Return the posterior probability of `fault_name`, by variable elimination."""
        posterior = self.inference.query([fault_name], {"residuals": 1}, show_progress=False)
        return float(posterior.values[1])

    def _compute_moments(
        self, mode_indices: tuple[int, ...], covariance: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the shift's mean and covariance, given these modes and the noise `covariance`."""
        mean = np.zeros(len(covariance))
        for mode in (self.network.modes[index] for index in mode_indices):
            cause, rms_size = self.network.causes[mode.cause], np.hypot(mode.mean, mode.deviation)
            factors = rms_size * np.reshape(cause.signature_factors, (-1, len(mean)))
            loadings = np.vstack([np.multiply(cause.signature, mode.deviation), factors])
            mean = mean + np.multiply(cause.signature, mode.mean)
            covariance = covariance + loadings.T @ loadings
        return mean, covariance

    def _compute_fault_probabilities(
        self, mode_indices: tuple[int, ...], precision: FloatArray, innovation: FloatArray
    ) -> Iterator[tuple[str, float]]:
        """Yield each named cause, with the posterior probability that its class is L or above."""
        for mode in (self.network.modes[index] for index in mode_indices):
            cause = self.network.causes[mode.cause]
            if not cause.name:
                continue
            cross_covariance = np.multiply(cause.signature, mode.deviation**2)
            mean = mode.mean + cross_covariance @ precision @ innovation
            std = np.sqrt(mode.deviation**2 - cross_covariance @ precision @ cross_covariance)
            threshold = cause.classes[1]
            negative_tail = cause.signed * norm.cdf(-threshold, mean, std)
            yield cause.name, norm.sf(threshold, mean, std) + negative_tail


def _build_discrete_model(
    joint_prior: FloatArray, child_tables: dict[str, FloatArray]
) -> DiscreteBayesianNetwork:
    """`child_tables` gives P(child is true | second, first) for each binary child."""
    second_count, first_count = joint_prior.shape
    edges = [(parent, child) for child in child_tables for parent in ("first", "second")]
    model = DiscreteBayesianNetwork([("first", "second"), *edges])
    first_prior = joint_prior.sum(axis=0)
    model.add_cpds(
        TabularCPD("first", first_count, first_prior[:, None]),
        TabularCPD("second", second_count, joint_prior / first_prior, ["first"], [first_count]),
        *(
            TabularCPD(
                name, 2, [1 - table.ravel(), table.ravel()], ["second", "first"], joint_prior.shape
            )
            for name, table in child_tables.items()
        ),
    )
    return model
