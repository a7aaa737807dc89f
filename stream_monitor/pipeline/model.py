"""A bundle's engine model as arrays, in the stages' units: multiples of each sensor's noise."""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_monitor.arrays import BoolArray, FloatArray, IntArray
from stream_monitor.bundle.loader import Bundle
from stream_monitor.bundle.manifest import Sensor, compute_noise_std
from stream_monitor.numerics.jit import jit_kernel
from stream_monitor.numerics.simd import pad_to_lanes


class SensorGroup(NamedTuple):
    """A subset of an engine type's sensors. Each array has an entry for each sensor."""

    names: tuple[str, ...]
    columns: IntArray  # indices into a batch's `sensors`
    reference: FloatArray
    absolute_noise: FloatArray
    relative_noise: FloatArray
    logarithmic: BoolArray  # far enough from zero to vary multiplicatively

    def compute_noise_std(self, values: FloatArray) -> FloatArray:
        absolute = self.absolute_noise.astype(values.dtype)
        if not self.relative_noise.any():
            return np.broadcast_to(absolute, values.shape)
        return compute_noise_std(absolute, self.relative_noise.astype(values.dtype), values)

    def select_columns(self, table: NDArray[Any]) -> NDArray[Any]:
        return table.take(self.columns, axis=1)

    def linearize_values(self, values: FloatArray) -> FloatArray:
        """Take the log of the `logarithmic` sensors, so that all relate almost linearly."""
        return np.log(np.maximum(values, 1e-9), where=self.logarithmic, out=values.astype(float))


def select_sensors(sensors: Sequence[Sensor], *roles: str) -> SensorGroup:
    columns = [i for role in roles for i, sensor in enumerate(sensors) if sensor.role == role]
    selected = [sensors[i] for i in columns]
    return SensorGroup(
        names=tuple(sensor.name for sensor in selected),
        columns=np.array(columns, np.int64),
        reference=np.array([sensor.reference for sensor in selected], float),
        absolute_noise=np.array([sensor.noise for sensor in selected], float),
        relative_noise=np.array([sensor.relative_noise for sensor in selected], float),
        logarithmic=np.array([s.typical[0] > 0.05 * abs(s.typical[1]) for s in selected], bool),
    )


class Linearization(NamedTuple):
    """A nominal engine at each reading's operating point."""

    inputs: FloatArray  # (n, inputs)
    nominal: FloatArray  # (n, outputs)
    noise: FloatArray  # (n, outputs) σ
    # (n, outputs, health + inputs) σ per 1% of each health value, then per σ of each input
    influence: FloatArray
    power: FloatArray  # (n,) about −1 to 1 across the envelope
    in_envelope: BoolArray  # (n,)

    def compute_residual(self, outputs: FloatArray) -> FloatArray:
        return ((outputs - self.nominal) / self.noise).astype(np.float32)


class EngineModel:
    """The hybrid net, and the constants derived from a manifest that several stages share."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self.manifest = manifest = bundle.manifest
        self.inputs = select_sensors(manifest.sensors, "input")
        self.outputs = select_sensors(manifest.sensors, "output")
        self.channels = select_sensors(manifest.sensors, "channel")
        self.gas_path = select_sensors(manifest.sensors, "input", "output")
        self.bounds = np.array([sensor.bounds for sensor in manifest.sensors], float)
        self.health_count = 2 * len(manifest.components) + len(manifest.leaks)
        self.health_prior_factor = np.linalg.cholesky(
            np.reshape(manifest.correction.health_prior, (self.health_count,) * 2)
        )
        self.reference = self.linearize(self.inputs.reference[None])
        self.reference_noise = self.reference.noise[0].astype(float)

    def predict_outputs(self, inputs: FloatArray, health: FloatArray) -> FloatArray:
        return self.bundle.run_net("hybrid.onnx", inputs=inputs, health=health)[0]

    def linearize(self, inputs: FloatArray, input_noise: FloatArray | None = None) -> Linearization:
        inputs = inputs.astype(np.float32)
        if self.manifest.is_trend_type:
            empty, power = np.empty((len(inputs), 0), np.float32), np.zeros(len(inputs), np.float32)
            influence = np.empty((len(inputs), 0, inputs.shape[1]), np.float32)
            return Linearization(inputs, empty, empty, influence, power, np.ones(len(inputs), bool))
        nominal_health = np.zeros((len(inputs), self.health_count), np.float32)
        nominal = self.predict_outputs(inputs, nominal_health)
        influence, power, distance = self.bundle.run_net("influence.onnx", inputs=inputs)
        noise = np.ascontiguousarray(self.outputs.compute_noise_std(nominal))
        if input_noise is None:
            input_noise = self.inputs.compute_noise_std(inputs)
        _normalize_influence(influence, noise, np.array(input_noise, np.float32, order="C"))
        return Linearization(inputs, nominal, noise, influence, power, distance <= 1)

    def is_in_envelope(self, inputs: FloatArray) -> BoolArray:
        return self.bundle.run_net("influence.onnx", inputs=inputs)[2] <= 1

    @cached_property
    def noise_precision(self) -> FloatArray:
        """(outputs, outputs) inverse covariance of one reading's errors, padded."""
        return pad_to_lanes(np.linalg.inv(self.manifest.network.noise))

    @cached_property
    def reading_precision(self) -> FloatArray:
        """The inverse covariance of the inputs and outputs across the envelope."""
        return np.linalg.inv(self.manifest.correction.readings.covariance)


@cache
def get_engine_model(bundle: Bundle) -> EngineModel:
    return EngineModel(bundle)


@jit_kernel
def _normalize_influence(influence: FloatArray, noise: FloatArray, input_noise: FloatArray) -> None:
    row_count, output_count, column_count = influence.shape
    health_count = column_count - input_noise.shape[1]
    for row in range(row_count):
        for j in range(output_count):
            scale = np.float32(1) / noise[row, j]
            for k in range(health_count):
                influence[row, j, k] *= scale
            for k in range(health_count, column_count):
                influence[row, j, k] *= scale * input_noise[row, k - health_count]
