"""The manifest values that derive from a trained hybrid net: sensors and the health prior."""

import numpy as np

from stream_monitor.arrays import FloatArray
from stream_monitor.bundle.manifest import Sensor
from training.engine import Engine
from training.engine.sensor_description import describe_sensor
from training.hybrid.fleet import FleetEstimate
from training.hybrid.model import HybridNet
from training.hybrid.noise import estimate_noise, estimate_quantization_noise, find_inliers

_DEFAULT_HEALTH_STD = {"efficiency": 1.0, "flow": 1.5, "leak": 1.0}  # percent
_MIN_STD_FRACTION = 0.4  # of the default, so that faults absent from a history stay possible
_TYPICAL_QUANTILES = (0.002, 0.998)


def describe_sensors(engine: Engine, net: HybridNet, fleet: FleetEstimate | None) -> list[Sensor]:
    spec = engine.spec
    inputs = engine.sample_inputs(2000, np.random.default_rng(0))
    inputs = np.r_[engine.reference_inputs[None], inputs]
    readings = dict(
        zip(spec.inputs + spec.outputs, np.c_[inputs, net.predict(inputs)].T, strict=True)
    )
    sensors = []
    for name in spec.sensors:
        if spec.get_role(name) == "channel":
            sensors.append(_describe_channel(engine, name, fleet))
            continue
        noise = None
        if fleet and name in spec.outputs and fleet.inliers[:, spec.outputs.index(name)].any():
            noise = tuple(term[spec.outputs.index(name)] for term in vars(fleet.noise).values())
        values = readings[name]
        sensors.append(
            describe_sensor(engine, name, (values.min(), values.max()), values[0], noise)
        )
    return sensors


def _describe_channel(engine: Engine, name: str, fleet: FleetEstimate | None) -> Sensor:
    if fleet:
        values = fleet.history.sensors[:, [list(engine.spec.sensors).index(name)]]
        min_noise = estimate_quantization_noise(values)
        values = np.where(find_inliers(values, min_noise), values, np.nan)
        if np.isfinite(values).any():
            noise = estimate_noise(values, 0 * values, fleet.history.engine, min_noise).absolute[0]
            low, high = np.nanquantile(values, _TYPICAL_QUANTILES)
            return describe_sensor(
                engine, name, (low, high), float(np.nanmedian(values)), (noise, 0.0)
            )
    low, high = engine.spec.sensors[name].declared_range
    return describe_sensor(engine, name, (low, high), (low + high) / 2, None)


def estimate_health_prior(engine: Engine, fleet: FleetEstimate | None) -> FloatArray:
    """Return the prior covariance (health, health), from `fleet` if given, in percent squared."""
    default_covariance = np.diag(
        [_DEFAULT_HEALTH_STD[name.partition(".")[2]] ** 2 for name in engine.health_names]
    )
    if fleet is None:
        return default_covariance
    health = fleet.latent.health.numpy()
    return health.T @ health / len(health) + _MIN_STD_FRACTION**2 * default_covariance
