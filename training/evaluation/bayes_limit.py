"""The Bayes-optimal accuracy on the fleet paper's 18 rows, for a linearized engine."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from stream_monitor.arrays import FloatArray
from stream_monitor.bundle.manifest import Sensor
from training.engine import Engine
from training.fleet.faults import PRODUCTION_SCATTER_STD, compute_fault_health, is_leak
from training.fleet.paper import TABLE_4

SAMPLES_PER_FAULT = 4000  # Monte Carlo samples for each point of Table 4


def compute_influence_table(engine: Engine) -> pd.DataFrame:
    """Return each output's (column) change in per cent, for 1% of each health value and input."""
    health_count, input_count = len(engine.health_names), len(engine.spec.inputs)
    steps = np.eye(health_count + input_count + 1)  # the last row is the unperturbed engine
    inputs = engine.reference_inputs * (1 + steps[:, health_count:-1] / 100)
    outputs = engine.solve(inputs, steps[:, :health_count]).sensors
    changes = 100 * (outputs[:-1] / outputs[-1] - 1)
    return pd.DataFrame(changes, [*engine.health_names, *engine.spec.inputs], engine.spec.outputs)


def read_influence_table(path: Path) -> pd.DataFrame:
    """Read an influence table with rows such as `eff_hpc` and columns such as `T25_pct`."""
    table = pd.read_csv(path, index_col="parameter").filter(like="_pct")
    table.index = table.index.str.replace(r"^(eff|flow|leak)_(\w+)", r"\2.\1", regex=True)
    table.index = table.index.str.replace(".eff", ".efficiency", regex=False)
    return table.rename(columns=lambda name: name.removesuffix("_pct"))


def compute_baseline_shrinkage(
    health_names: Sequence[str], influence: FloatArray, noise_covariance: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the gain for a noisy baseline, and the covariance of snapshot − gain × baseline.

    Production scatter is smaller than one snapshot's noise, so the posterior mean of an engine's
    offset is its baseline shrunk towards zero. `influence` is (health, outputs).
    """
    health_std = np.array([PRODUCTION_SCATTER_STD[name.partition(".")[2]] for name in health_names])
    scatter_factors = influence * health_std[:, None]
    scatter_covariance = scatter_factors.T @ scatter_factors
    gain = scatter_covariance @ np.linalg.inv(scatter_covariance + noise_covariance)
    return gain, noise_covariance + scatter_covariance - gain @ scatter_covariance


def compute_bayes_limit(
    engine: Engine,
    influence: pd.DataFrame,
    sensors: Sequence[Sensor],
    missing_sensors: Sequence[str],
    noise_scale: float,
    rng: np.random.Generator,
) -> float:
    """Return the accuracy in per cent of the Bayes classifier that knows Tables 1 and 4.

    It observes one snapshot and one noisy baseline. `engine` defines only the faults' health
    vectors, so `influence` may come from another model of it.
    """
    influence = influence.drop(columns=list(missing_sensors))
    noise_percent = pd.Series(
        {sensor.name: 100 * noise_scale * sensor.relative_noise for sensor in sensors}
    )
    inputs = [sensor.name for sensor in sensors if sensor.role == "input"]
    input_factors = influence.loc[inputs].to_numpy() * noise_percent[inputs].to_numpy()[:, None]
    output_variances = noise_percent[influence.columns] ** 2
    noise_covariance = input_factors.T @ input_factors + np.diag(output_variances)

    health_names = [name for name in influence.index if name not in inputs]
    health_influence = influence.loc[health_names].to_numpy()
    health = pd.DataFrame(
        np.vstack([compute_fault_health(engine, fault.site, fault.size) for fault in TABLE_4]),
        columns=engine.health_names,
    )
    shifts = health.reindex(columns=health_names, fill_value=0.0).to_numpy() @ health_influence
    _, covariance = compute_baseline_shrinkage(health_names, health_influence, noise_covariance)
    means = np.linalg.solve(np.linalg.cholesky(covariance), shifts.T).T
    # A component's N and VL points share one row of the paper, and have the label "no alarm".
    is_no_alarm = np.array([fault.level in ("N", "VL") for fault in TABLE_4])
    weights = np.where(is_no_alarm & [not is_leak(fault.site) for fault in TABLE_4], 0.5, 1.0)
    labels = np.where(is_no_alarm, 0, np.arange(len(TABLE_4)))
    accuracies = []
    for label, mean in zip(labels, means, strict=True):
        samples = mean + rng.standard_normal((SAMPLES_PER_FAULT, len(mean)))
        log_likelihood = samples @ means.T - (means**2).sum(axis=1) / 2
        joint = weights * np.exp(log_likelihood - log_likelihood.max(axis=1, keepdims=True))
        predicted_labels = (joint @ np.eye(len(means))[labels]).argmax(axis=1)
        accuracies.append(np.mean(predicted_labels == label))
    return float(100 * np.average(accuracies, weights=weights))
