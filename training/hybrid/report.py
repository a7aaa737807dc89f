"""Goodness-of-fit metrics of the training steps, stored in the bundle's manifest."""

import numpy as np
import torch

from stream_monitor.arrays import BoolArray, FloatArray
from stream_monitor.bundle.manifest import Sensor
from training.engine import Engine
from training.engine.operating import AXES
from training.hybrid.fleet import FleetEstimate
from training.hybrid.model import HybridNet
from training.hybrid.noise import NoiseEstimate
from training.hybrid.pretraining import compute_disequilibrium
from training.hybrid.simulation import SimulatedPoints, to_log_readings

_CYCLE_ERROR_SAMPLE_SIZE = 2000
_MAX_AIRPORT_ALTITUDE = 3000.0  # m


def _compute_column_rms(values: FloatArray) -> FloatArray:
    """Return the RMS of each column's finite values; NaN for a column that has none."""
    return np.sqrt(np.ma.masked_invalid(values**2).mean(0).filled(np.nan))


def _label_values(names: list[str], values: FloatArray) -> dict[str, float]:
    """Map `names` to `values` rounded to 3 significant digits, omitting non-finite values."""
    pairs = zip(names, values, strict=True)
    return {name: float(f"{value:.3g}") for name, value in pairs if np.isfinite(value)}


@torch.no_grad()
def build_pretraining_report(
    engine: Engine, net: HybridNet, points: SimulatedPoints
) -> dict[str, dict[str, float]]:
    """Compare `net` with the thermodynamic model on `points`, which must be unseen in training."""
    estimate = net.physics(net.physics.features(points.inputs), points.health)
    error = 100 * (estimate.sensors - points.sensors).abs().numpy()
    error_statistics = np.array([np.sqrt((error**2).mean()), *np.quantile(error, [0.999, 1])])
    balances = vars(compute_disequilibrium(engine, points, estimate))
    imbalance_rms = np.array(
        [100 * float(imbalance.square().nanmean().sqrt()) for imbalance in balances.values()]
    )
    return {
        "pretraining_error_percent": _label_values(
            ["rms", "quantile_999", "largest"], error_statistics
        ),
        "disequilibrium_percent": _label_values(list(balances), imbalance_rms),
    }


def build_fleet_report(
    net: HybridNet, fleet: FleetEstimate, is_held_out: BoolArray, sensors: list[Sensor]
) -> dict[str, dict[str, float]]:
    """Return each output's cycle error, held-out residuals and outlier rate, and the RMS wear."""
    engine, spec = fleet.engine, fleet.engine.spec
    early_rows = np.flatnonzero(fleet.history.get_early_mask())
    rows = np.random.default_rng(0).permutation(early_rows)[:_CYCLE_ERROR_SAMPLE_SIZE]
    cycle_outputs = engine.solve(fleet.history.sensors[rows][:, spec.input_columns]).sensors
    cycle_error = np.where(
        fleet.inliers[rows],
        to_log_readings(engine, cycle_outputs) - fleet.log_readings[rows].numpy(),
        np.nan,
    )
    outputs = [sensor for sensor in sensors if sensor.role == "output"]
    noise = NoiseEstimate(
        *np.array([(sensor.noise, sensor.relative_noise) for sensor in outputs]).T
    )
    residuals = np.where(fleet.inliers, fleet.compute_residuals(net), np.nan)
    residuals = residuals / noise.compute_std(fleet.outputs)
    engine_indices = fleet.history.engine
    engine_rms = [
        _compute_column_rms(residuals[is_held_out & (engine_indices == index)])
        for index in np.unique(engine_indices[is_held_out])
    ]
    median_rms = np.ma.median(np.ma.masked_invalid(engine_rms), axis=0).filled(np.nan)
    outlier_fraction = (fleet.log_readings.isfinite().numpy() & ~fleet.inliers).mean(0)
    conditions = engine.compute_conditions(fleet.history.sensors[:, spec.input_columns])
    is_low = conditions[:, AXES.index("altitude")] < _MAX_AIRPORT_ALTITUDE
    isa_offsets = conditions[is_low, AXES.index("isa_offset")] if is_low.any() else [np.nan]
    return {
        "isa_offsets_near_the_ground": _label_values(
            ["coldest", "hottest"], np.quantile(isa_offsets, [0.01, 0.99])
        ),
        "cycle_error_percent": _label_values(spec.outputs, 100 * _compute_column_rms(cycle_error)),
        "held_out_residual_over_noise": _label_values(
            spec.outputs, _compute_column_rms(residuals[is_held_out])
        ),
        "held_out_residual_over_noise_in_the_median_engine": _label_values(
            spec.outputs, median_rms
        ),
        "wild_percent": _label_values(spec.outputs, 100 * outlier_fraction),
        "wear_rms_percent": _label_values(
            engine.health_names, _compute_column_rms(fleet.latent.health.numpy())
        ),
    }
