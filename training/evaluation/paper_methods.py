"""The fleet paper's three classifiers and the bundle's, each given one snapshot and a baseline."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from msgspec.structs import replace
from pgmpy.models import DiscreteBayesianNetwork

from stream_monitor.arrays import FloatArray
from stream_monitor.bundle.manifest import UNEXPLAINED, Network
from stream_monitor.pipeline.correction import correct_unvalidated
from stream_monitor.pipeline.diagnosis.network import (
    MIN_FAULT_SEVERITY,
    SEVERITIES,
    SUDDEN,
    build_inference_tables,
    infer_posterior,
)
from stream_monitor.pipeline.model import EngineModel
from training.diagnosis.parameters import COMPONENT_CLASS_EDGES
from training.evaluation.bayes_limit import compute_baseline_shrinkage
from training.fleet.faults import get_fault_name
from training.fleet.paper import COMPONENTS, SITES, Snapshots

Alarms = frozenset[tuple[str, str]]  # one snapshot's prediction: (fault name, class) pairs

ALARM_CLASSES = ("L", "M")
BIN_COUNT = 20  # states of each sensor's node in the paper's network
ADAPTATION_ITERATIONS = 4
MAX_ADAPTED_HEALTH = 15  # per cent
MISSING_SENSOR_VARIANCE = 1e6  # σ²; large enough that the sensor carries no information
# Eq. 7's exponents of inlet temperature and pressure, by the first letter of a sensor's name.
CORRECTION_EXPONENTS = {"T": (1.0, 0.0), "p": (0.0, 1.0), "N": (0.5, 0.0)}


class SensorSet(NamedTuple):
    missing_sensors: tuple[str, ...]
    fixed_health: tuple[str, ...]  # not adapted, so that the matching system stays square


SENSOR_SETS = {
    "Set 1": SensorSet((), ()),
    "Set 2": SensorSet(("N_LP", "p43"), ("hpt.efficiency", "lpt.efficiency")),
    "Set 3": SensorSet(("N_IP", "p46"), ("ipc.flow", "lpt.flow")),
}


class SnapshotClassifiers:
    """The four classifiers, for one sensor set."""

    def __init__(
        self, model: EngineModel, health_names: Sequence[str], sensor_set: SensorSet
    ) -> None:
        self.model, self.health_names = model, list(health_names)
        self.is_available = np.array(
            [name not in sensor_set.missing_sensors for name in model.outputs.names]
        )
        names = (f"{site}.{kind}" for site in COMPONENTS for kind in ("efficiency", "flow"))
        self.adapted_indices = [
            health_names.index(name) for name in names if name not in sensor_set.fixed_health
        ]

    def classify_with_network(self, training: Snapshots, test: Snapshots) -> list[Alarms]:
        """The paper's network alone, on the ratios of corrected readings to their baselines."""

        def compute_ratios(snapshots: Snapshots) -> FloatArray:
            reading, baseline = map(self._correct_to_inlet, (snapshots.reading, snapshots.baseline))
            return (reading / baseline)[:, self.is_available]

        return _classify_with_naive_bayes(training, compute_ratios(training), compute_ratios(test))

    def classify_with_adaptation(self, test: Snapshots) -> list[Alarms]:
        """The paper's adaptive model alone: Eq. 6's severity of each component that degraded."""
        change = self._adapt_health(test.reading) - self._adapt_health(test.baseline)
        alarms = []
        for site in COMPONENTS:
            column = self.health_names.index(f"{site}.efficiency")
            efficiency, flow = change[:, column : column + 2].T
            flow_sign = 1 if self.model.manifest.component_kinds[site] == "turbine" else -1
            is_degraded = 2 * flow * flow_sign > efficiency
            size = np.hypot(efficiency, flow) * is_degraded
            levels = np.digitize(size, COMPONENT_CLASS_EDGES[1:3])
            alarms.append([(site, ALARM_CLASSES[level - 1]) if level else None for level in levels])
        return [frozenset(filter(None, row)) for row in zip(*alarms, strict=True)]

    def classify_with_hybrid(self, training: Snapshots, test: Snapshots) -> list[Alarms]:
        """The paper's network, on all outputs of the adapted model at the reference condition."""

        def compute_ratios(snapshots: Snapshots) -> FloatArray:
            inputs = np.tile(self.model.inputs.reference, (len(snapshots.reading), 1))
            reading, baseline = (
                self.model.predict_outputs(inputs, self._adapt_health(readings))
                for readings in (snapshots.reading, snapshots.baseline)
            )
            return reading / baseline

        return _classify_with_naive_bayes(training, compute_ratios(training), compute_ratios(test))

    def classify_with_bundle(
        self, test: Snapshots, noise_scale: float
    ) -> tuple[list[Alarms], FloatArray]:
        """Return the alarms of the bundle's correction stage and network, and their probabilities.

        The network is given what the paper's network learns from its training set: the noise,
        Table 1's production scatter, and a high prior for the six faults. The fan and the sensor
        faults keep their default priors.
        """
        model, network = self.model, self.model.manifest.network
        cause_names = dict.fromkeys(cause.name for cause in network.causes if cause.name)
        fault_names = [*cause_names, UNEXPLAINED]
        tables = build_inference_tables(_apply_protocol_prior(network), fault_names)
        is_missing = np.isin(
            range(test.reading.shape[1]), model.outputs.columns[~self.is_available]
        )
        reading, baseline = (
            np.nan_to_num(
                correct_unvalidated(model, np.where(is_missing, np.nan, values)).reference_residual
            )
            for values in (test.reading, test.baseline)
        )
        noise_covariance = noise_scale**2 * np.array(network.noise)
        noise_covariance += np.diag(MISSING_SENSOR_VARIANCE * ~self.is_available)
        influence = model.reference.influence[0, :, : model.health_count].T
        gain, covariance = compute_baseline_shrinkage(
            self.health_names, influence, noise_covariance
        )
        posterior, alarms, probabilities = np.empty((len(fault_names), len(SEVERITIES))), [], []
        for shift in reading - baseline @ gain.T:
            infer_posterior(tables, SUDDEN, shift, covariance.copy(), posterior)
            # The paper has no class H, so it counts as M.
            at_least_medium = posterior[:, MIN_FAULT_SEVERITY + 1 :].sum(axis=1)
            by_class = np.column_stack([posterior[:, MIN_FAULT_SEVERITY], at_least_medium])
            fault, level = np.unravel_index(by_class.argmax(), by_class.shape)
            healthy_probability = max(1 - by_class.sum(), 0)
            if by_class.max() > healthy_probability:
                alarms.append(frozenset([(fault_names[fault], ALARM_CLASSES[level])]))
                probabilities.append(by_class[fault].sum())
            else:
                alarms.append(frozenset())
                probabilities.append(healthy_probability)
        return alarms, np.array(probabilities)

    def _correct_to_inlet(self, readings: FloatArray) -> FloatArray:
        """Apply Eq. 7 to the outputs."""
        inputs, outputs = self.model.inputs, self.model.outputs
        values = dict(zip(inputs.names, inputs.select_columns(readings).T, strict=True))
        exponents = np.array([CORRECTION_EXPONENTS[name[0]] for name in outputs.names])
        temperature_factor = values["T1"][:, None] ** exponents[:, 0]
        pressure_factor = values["p1"][:, None] ** exponents[:, 1]
        return outputs.select_columns(readings) / temperature_factor / pressure_factor

    def _adapt_health(self, readings: FloatArray) -> FloatArray:
        """Solve the square, unregularized matching system by the chord method on the hybrid net."""
        model = self.model
        point = model.linearize(model.inputs.select_columns(readings))
        jacobian = point.influence[:, self.is_available][:, :, self.adapted_indices]
        inverse = np.linalg.inv(jacobian.astype(float))
        health = np.zeros((len(readings), model.health_count))
        outputs = model.outputs.select_columns(readings)
        for _ in range(ADAPTATION_ITERATIONS):
            residual = (outputs - model.predict_outputs(point.inputs, health)) / point.noise
            step = np.einsum("nij,nj->ni", inverse, residual[:, self.is_available])
            health[:, self.adapted_indices] += step
            health = health.clip(-MAX_ADAPTED_HEALTH, MAX_ADAPTED_HEALTH)
        return health


def _classify_with_naive_bayes(
    training: Snapshots, training_features: FloatArray, test_features: FloatArray
) -> list[Alarms]:
    """Fit and query the paper's network, which has a discrete child for each feature.

    The paper trains on one fault at a time, so its six parents are one node here, with a state for
    each fault and class.
    """
    minimum, bin_width = training_features.min(axis=0), np.ptp(training_features, 0) / BIN_COUNT
    training_bins, test_bins = (
        ((features - minimum) / bin_width).astype(int).clip(0, BIN_COUNT - 1)
        for features in (training_features, test_features)
    )
    labels = [(get_fault_name(fault.site), fault.level) for fault in training.faults]
    states = sorted(set(labels))
    state_of_fault = np.array([states.index(label) for label in labels])
    children = [f"z{index}" for index in range(training_bins.shape[1])]
    samples = np.column_stack([state_of_fault[training.fault_index], training_bins])
    # Laplace smoothing: one pseudo-sample for each state and bin.
    state_bin_pairs = np.indices((len(states), BIN_COUNT)).reshape(2, -1).T
    pseudo_samples = state_bin_pairs[:, [0] + [1] * len(children)]
    network = DiscreteBayesianNetwork([("fault", child) for child in children])
    network.fit(pd.DataFrame(np.vstack([samples, pseudo_samples]), columns=["fault", *children]))
    log_joint = np.log(network.get_cpds("fault").values) + sum(
        np.log(network.get_cpds(child).values[bins])
        for child, bins in zip(children, test_bins.T, strict=True)
    )
    state_alarms = [
        frozenset([(name, level)] if level in ALARM_CLASSES else []) for name, level in states
    ]
    distinct_alarms = list(dict.fromkeys(state_alarms))
    indicator = np.array(
        [[alarms == other for other in distinct_alarms] for alarms in state_alarms]
    )
    joint = np.exp(log_joint - log_joint.max(axis=1, keepdims=True))
    return [distinct_alarms[index] for index in (joint @ indicator).argmax(axis=1)]


def _apply_protocol_prior(network: Network) -> Network:
    """Give each of the paper's sites the same prior, in the same proportions between its modes."""
    single = np.array(network.sudden.single)
    for name in {get_fault_name(site) for site in SITES}:
        mask = [network.causes[mode.cause].name == name and mode.mean > 0 for mode in network.modes]
        single[mask] *= 3 / (len(SITES) * single[mask].sum())
    return replace(network, sudden=replace(network.sudden, single=single.tolist()))
