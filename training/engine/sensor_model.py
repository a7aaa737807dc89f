"""Convert between the model's SI quantities and the readings that a fleet reports."""

from dataclasses import dataclass
from difflib import get_close_matches

from torch import Tensor

from stream_monitor.arrays import FloatArray
from stream_monitor.units import UnitConversion, get_unit_conversion
from training.engine.cycle import Cycle, GasPath
from training.engine.quantities import MeasurableQuantity, build_quantity_table
from training.engine.spec import SensorSpec, Spec, SpecError

PERCENT_UNITS = ("%", "percent")


@dataclass(frozen=True)
class BleedPort:
    """Where a bleed leaves the cycle, and what its sensor's SI value is."""

    compressor: str
    is_mass_flow: bool  # kg/s; otherwise a percentage of the compressor's flow


@dataclass(frozen=True)
class SensorModel:
    """A sensor's linear response: reading = gain × SI value + zero."""

    measures: str
    per: str | None
    gain: float
    zero: float
    bleed: BleedPort | None = None  # of a control

    @property
    def is_at_intake(self) -> bool:
        """Whether the sensor measures only quantities upstream of the fan."""
        names = [self.measures, self.per or self.measures]
        return all(name.startswith(("ambient.", "freestream.", "inlet.")) for name in names)

    def to_si[V: (Tensor, FloatArray, float)](self, reading: V) -> V:
        return (reading - self.zero) / self.gain

    def from_si[V: (Tensor, FloatArray, float)](self, value: V) -> V:
        return self.gain * value + self.zero

    def compute_reading(
        self, quantity_table: dict[str, MeasurableQuantity], path: GasPath
    ) -> Tensor:
        value = quantity_table[self.measures].compute_value(path)
        return self.from_si(
            value / quantity_table[self.per].compute_value(path) if self.per else value
        )


def build_sensor_models(spec: Spec, cycle: Cycle) -> dict[str, SensorModel]:
    """Return the model of each sensor in `spec`, by sensor name."""
    quantity_table = build_quantity_table(cycle)
    sensor_models = {}
    for name, sensor in spec.sensors.items():
        try:
            sensor_models[name] = _build_sensor_model(sensor, quantity_table, cycle)
        except (SpecError, ValueError) as error:
            raise SpecError(f"sensor {name}: {error}") from error
        if sensor.measures in ("altitude", "mach") and name not in spec.operating_point:
            raise SpecError(f"sensor {name}: {sensor.measures} belongs in operating_point")
    return sensor_models


def _build_sensor_model(
    sensor: SensorSpec, quantity_table: dict[str, MeasurableQuantity], cycle: Cycle
) -> SensorModel:
    if sensor.bled_compressor:
        return _build_bleed_model(sensor, sensor.bled_compressor, cycle)
    if sensor.measures in ("control", "channel"):
        get_unit_conversion(sensor.unit, "")  # raises if the unit is unknown
        return SensorModel(sensor.measures, None, 1.0, 0.0)
    si_unit = _get_quantity(sensor.measures, quantity_table).unit
    if sensor.per:
        si_unit = f"({si_unit or 1}) / ({_get_quantity(sensor.per, quantity_table).unit or 1})"
    conversion = get_unit_conversion(si_unit, sensor.unit)
    if si_unit == "rpm" and sensor.unit in PERCENT_UNITS:
        rated_speed = cycle.design.compressors[sensor.measures.partition(".")[0]].rated_speed
        conversion = UnitConversion(100 / rated_speed)
    if conversion is None:
        raise SpecError(f"{sensor.measures} needs a unit like {si_unit!r}, not {sensor.unit!r}")
    gain, zero = sensor.scale * conversion.scale, sensor.scale * conversion.offset + sensor.offset
    return SensorModel(sensor.measures, sensor.per, gain, zero)


def _build_bleed_model(sensor: SensorSpec, compressor: str, cycle: Cycle) -> SensorModel:
    if compressor not in cycle.design.leaks:
        ports = ", ".join(f"{name}.bleed" for name in cycle.design.leaks)
        raise SpecError(f"this engine has no {sensor.measures!r}; it has {ports}")
    gain, is_mass_flow = 1 / (sensor.percent_when_on or 1), False
    if sensor.unit and sensor.unit not in PERCENT_UNITS:
        if (conversion := get_unit_conversion("kg/s", sensor.unit)) is None:
            raise SpecError(
                f"{sensor.measures} needs '%' or a unit like 'kg/s', not {sensor.unit!r}"
            )
        gain, is_mass_flow = conversion.scale, True
    port = BleedPort(compressor, is_mass_flow)
    return SensorModel("control", None, sensor.scale * gain, sensor.offset, port)


def _get_quantity(name: str, quantity_table: dict[str, MeasurableQuantity]) -> MeasurableQuantity:
    if name not in quantity_table:
        close_matches = get_close_matches(name, [*quantity_table, "control", "channel"], cutoff=0)
        raise SpecError(
            f"this engine has no {name!r} to measure; the nearest are {', '.join(close_matches)}"
        )
    return quantity_table[name]
