"""Describe an engine type's sensors as the `Sensor` records of a bundle's manifest."""

import numpy as np

from stream_monitor.arrays import FloatArray
from stream_monitor.bundle.manifest import Sensor
from stream_monitor.bundle.spec_file import UNBOUNDED
from training.engine.model import Engine
from training.engine.quantities import build_quantity_table
from training.engine.sensor_model import PERCENT_UNITS

_AIR_DATA_BOUNDS = {"altitude": (-1500.0, 20_000.0), "mach": (-0.05, 1.2)}  # SI
_MIN_TEMPERATURE = 160.0  # K
_MAX_INTAKE_TEMPERATURE = 370.0  # K
# Standard deviation as a fraction of the SI value, from the fleet paper's Table 5.
_RELATIVE_NOISE_BY_UNIT = {"K": 0.004, "Pa": 0.0025, "rpm": 0.001}
_DEFAULT_RELATIVE_NOISE = 0.01
_DEFAULT_SPEED_UNCERTAINTY = (
    5.0  # The maximum factor between a default spool speed and the true one.
)


def describe_sensor(
    engine: Engine,
    name: str,
    typical: tuple[float, float],
    reference: float,
    noise: tuple[float, float] | None,
) -> Sensor:
    """Return the `Sensor` called `name`. `noise` is the pair (absolute, relative).

    Noise and bounds in the engine file take precedence over `noise` and the computed bounds.
    """
    sensor_spec, role = engine.spec.sensors[name], engine.spec.get_role(name)
    if sensor_spec.noise or sensor_spec.relative_noise:
        noise = (sensor_spec.noise or 0.0, sensor_spec.relative_noise or 0.0)
    elif noise is None and role == "output":
        noise_fraction = _RELATIVE_NOISE_BY_UNIT.get(
            _get_si_unit(engine, name), _DEFAULT_RELATIVE_NOISE
        )
        zero = engine.sensor_models[name].zero
        noise = (noise_fraction * abs(reference - zero), 0.0) if zero else (0.0, noise_fraction)
    absolute, relative = noise or (0.0, 0.0)
    return Sensor(
        name=name,
        unit=sensor_spec.unit,
        role=role,
        bounds=sensor_spec.bounds or _compute_bounds(engine, name, typical),
        typical=(float(typical[0]), float(typical[1])),
        reference=float(reference),
        noise=float(absolute),
        relative_noise=float(relative),
        optional=sensor_spec.optional,
        may_repeat=sensor_spec.may_repeat or sensor_spec.is_control,
        limits=(sensor_spec.low, sensor_spec.high),
        redlines=(sensor_spec.low_redline, sensor_spec.redline),
    )


def simulate_nominal_readings(engine: Engine, conditions: FloatArray) -> FloatArray:
    """Return a new engine's readings (n, sensors); NaN for channels and unconverged outputs."""
    spec, inputs = engine.spec, engine.compute_inputs(conditions)
    readings = np.full((len(inputs), len(spec.sensors)), np.nan)
    readings[:, spec.input_columns] = inputs
    readings[:, spec.output_columns] = engine.solve(inputs).sensors
    return readings


def describe_expected_sensors(engine: Engine) -> list[Sensor]:
    """Describe the sensors from the engine file alone, which is sufficient to load a history."""
    readings = simulate_nominal_readings(
        engine, engine.envelope.sample_conditions(500, np.random.default_rng(0))
    )
    sensors = []
    for column, (name, sensor_spec) in zip(readings.T, engine.spec.sensors.items(), strict=True):
        if sensor_spec.is_control or sensor_spec.measures == "channel":
            low, high = sensor_spec.declared_range
        else:
            low, high = np.nanmin(column), np.nanmax(column)
            component, _, quantity = sensor_spec.measures.partition(".")
            is_speed_known = (
                "speed" in engine.spec.components.get(component, {})
                or sensor_spec.unit in PERCENT_UNITS
            )
            if quantity.endswith("speed") and not is_speed_known:
                low, high = low / _DEFAULT_SPEED_UNCERTAINTY, high * _DEFAULT_SPEED_UNCERTAINTY
        sensors.append(describe_sensor(engine, name, (low, high), (low + high) / 2, None))
    return sensors


def _get_si_unit(engine: Engine, name: str) -> str:
    sensor_spec = engine.spec.sensors[name]
    return "" if sensor_spec.per else build_quantity_table(engine.cycle)[sensor_spec.measures].unit


def _compute_bounds(engine: Engine, name: str, typical: tuple[float, float]) -> tuple[float, float]:
    """Return the physically possible range of sensor `name`, including outside the envelope."""
    sensor_model = engine.sensor_models[name]
    if sensor_model.measures in ("control", "channel"):
        return UNBOUNDED
    unit = _get_si_unit(engine, name)
    (low, high) = (sensor_model.to_si(float(value)) for value in typical)
    if sensor_model.measures in _AIR_DATA_BOUNDS:
        low, high = _AIR_DATA_BOUNDS[sensor_model.measures]
    elif unit == "K":
        low = _MIN_TEMPERATURE
        high = _MAX_INTAKE_TEMPERATURE if sensor_model.is_at_intake else 1.7 * high
    elif unit == "rpm":
        low, high = 0.1 * low, 1.5 * high
    else:
        # Pressures and flows at sea level are several times those in cruise.
        min_altitude = (engine.envelope.centers - engine.envelope.half_widths)[:, 0].min()
        low, high = 0.02 * low, 2.5 * high * np.exp(max(min_altitude, 0) / 7000)
    return float(sensor_model.from_si(low)), float(sensor_model.from_si(high))
