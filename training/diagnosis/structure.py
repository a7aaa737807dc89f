"""The discrete part of the network, in pgmpy: first cause -> second cause -> residuals.

The states of a cause node are modes. A mode is a cause with a normal distribution of its size.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DiscreteBayesianNetwork
from scipy.stats import norm

from stream_monitor.bundle.manifest import Cause, Mode, Prior
from training.diagnosis.parameters import COMPONENT_MODES, RECOVERY_MODES, SENSOR_MODES, PriorRates


@dataclass(frozen=True)
class CauseStructure:
    causes: list[Cause]
    modes: list[Mode]
    mode_probabilities: list[float]  # P(mode | its cause)
    pairs: list[tuple[int, int]]  # indices of modes that can occur together

    def get_cause_rate(self, mode_index: int, rates: PriorRates) -> float:
        """Return the prior probability of the cause to which the mode belongs."""
        cause = self.causes[self.modes[mode_index].cause]
        rate = rates.sensor if cause.signed else rates.component if cause.name else rates.recovery
        return rate + rates.observed_wear.get(cause.name, 0.0)


def fit_structure(
    causes: list[Cause], simulated_faults: pd.DataFrame, rng: np.random.Generator
) -> CauseStructure:
    """List the modes and their pairs. The CPT of component modes is fitted to the faults' sizes."""
    density = norm.pdf(simulated_faults[["size"]].to_numpy(), *np.transpose(COMPONENT_MODES))
    sampled_modes = rng.multinomial(1, density / density.sum(axis=1, keepdims=True)).argmax(axis=1)
    network = DiscreteBayesianNetwork([("cause", "mode")])
    network.fit(simulated_faults[["cause"]].assign(mode=sampled_modes))
    cpt = network.get_cpds("mode")
    modes, mode_probabilities, wide_modes = list[Mode](), list[float](), []
    for cause_index, cause in enumerate(causes):
        size_mixture = SENSOR_MODES if cause.signed else RECOVERY_MODES
        if cause_index in cpt.state_names["cause"]:
            size_mixture = {
                COMPONENT_MODES[state]: cpt.get_value(mode=state, cause=cause_index)
                for state in cpt.state_names["mode"]
            }
        wide_modes.append(len(modes))
        modes += [Mode(cause_index, mean, std) for mean, std in size_mixture]
        mode_probabilities += map(float, size_mixture.values())
    # All leaks have the name `bleed_valve`, so a pair of leaks would count that fault twice.
    names = [causes[mode.cause].name for mode in modes]
    pairs = [pair for pair in combinations(wide_modes, 2) if names[pair[0]] != names[pair[1]]]
    return CauseStructure(causes, modes, mode_probabilities, pairs)


def build_cause_network(structure: CauseStructure, rates: PriorRates) -> DiscreteBayesianNetwork:
    """The states of `first` are the modes, healthy and unexplained; of `second`, modes and none."""
    mode_count = len(structure.modes)
    mode_priors = [
        structure.get_cause_rate(index, rates) * probability
        for index, probability in enumerate(structure.mode_probabilities)
    ]
    total_rate = sum(mode_priors)
    first_cpt = [*mode_priors, 1 - total_rate - rates.unexplained, rates.unexplained]
    second_cpt = np.zeros((mode_count + 1, mode_count + 2))
    for first, second in structure.pairs:
        # One entry represents both orders of the pair, and every mode of its first cause.
        pair_rate = 2 * rates.second_cause * structure.get_cause_rate(second, rates)
        second_cpt[second, first] = pair_rate / (total_rate * structure.mode_probabilities[first])
    second_cpt[mode_count] = 1 - second_cpt.sum(axis=0)
    network = DiscreteBayesianNetwork([("first", "second")])
    network.add_cpds(
        TabularCPD("first", mode_count + 2, np.reshape(first_cpt, (-1, 1))),
        TabularCPD("second", mode_count + 1, second_cpt, ["first"], [mode_count + 2]),
    )
    network.check_model()
    return network


def compute_joint_prior(structure: CauseStructure, rates: PriorRates) -> Prior:
    network = build_cause_network(structure, rates)
    joint = network.get_cpds("second").values * network.get_cpds("first").values
    *single, healthy, unexplained = joint[-1].tolist()
    pair = [float(joint[second, first]) for first, second in structure.pairs]
    return Prior(healthy=healthy, unexplained=unexplained, single=single, pair=pair)
