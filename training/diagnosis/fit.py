"""Fit the Bayesian network: its noise model, its causes and its priors."""

from collections.abc import Sequence

import numpy as np

from stream_monitor.arrays import FloatArray
from stream_monitor.bundle.manifest import Network
from stream_monitor.pipeline.model import EngineModel
from training.diagnosis import parameters
from training.diagnosis.causes import estimate_wear_covariance, find_wear_directions, fit_causes
from training.diagnosis.noise import (
    estimate_model_error_covariance,
    estimate_noise_and_drift,
    fit_power_gain,
)
from training.diagnosis.structure import compute_joint_prior, fit_structure
from training.fleet.simulator import FleetSimulator
from training.history import History


def fit_network(
    model: EngineModel,
    simulators: Sequence[FleetSimulator],
    history: History,
    fleet_wear: FloatArray | None,
    rng: np.random.Generator,
) -> Network:
    """Fit the network to faults from `simulators`, and to the noise in `history`.

    The simulators differ in their component maps, so that the network does not overfit one set.
    `fleet_wear` (engines, health) holds the health changes observed in a real fleet. If given, it
    sets the simulated faults' ratio of efficiency to flow, and raises the gradual prior of the
    components that degraded.
    """
    power_gain = fit_power_gain(model, simulators[0], rng)
    noise_covariance, drift_time_constant = estimate_noise_and_drift(model, history, power_gain)
    causes, simulated_faults = fit_causes(model, simulators, noise_covariance, fleet_wear, rng)
    structure = fit_structure(causes, simulated_faults, rng)
    model_error_covariance = estimate_model_error_covariance(model, simulators, rng)
    wear_covariance = estimate_wear_covariance(model, simulators, rng)
    observed_wear: dict[str | None, float] = {}
    if fleet_wear is None:
        wear_covariance = parameters.UNOBSERVED_WEAR_FACTOR**2 * wear_covariance
    else:
        engine = simulators[0].engine
        for component in model.manifest.components:
            degraded_count = len(find_wear_directions(engine, component, fleet_wear))
            observed_wear[component] = (
                parameters.DEGRADED_FLIGHT_FRACTION * degraded_count / len(fleet_wear)
            )
    gradual_rates = parameters.GRADUAL_RATES._replace(observed_wear=observed_wear)
    return Network(
        causes=causes,
        modes=structure.modes,
        pairs=structure.pairs,
        sudden=compute_joint_prior(structure, parameters.SUDDEN_RATES),
        gradual=compute_joint_prior(structure, gradual_rates),
        noise=noise_covariance.tolist(),
        model_error_covariance=model_error_covariance.tolist(),
        signature_relative_error=parameters.SIGNATURE_RELATIVE_ERROR,
        wear_covariance=wear_covariance.tolist(),
        drift_time_constant=drift_time_constant,
        power_gain=power_gain.tolist(),
    )
