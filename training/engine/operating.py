"""Convert between the input sensors' readings and the flight condition and power setting."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from training.engine.atmosphere import (
    FlightCondition,
    compute_pressure_altitude,
    compute_ram_pressure_ratio,
    compute_ram_temperature_ratio,
    compute_standard_pressure,
    compute_standard_temperature,
)
from training.engine.cycle import Cycle, GasPath
from training.engine.quantities import build_quantity_table
from training.engine.sensor_model import SensorModel
from training.engine.spec import Spec, SpecError

# The first columns of a `conditions` array. The controls follow them.
AXES = ("altitude", "isa_offset", "mach", "power")

# d ln corrected core flow / d ln corrected fan speed, and / d ln corrected fuel flow: typical of
# this cycle near take-off power. They turn a bleed's mass flow into a percentage with no solve.
_CORE_FLOW_PER_SPEED, _CORE_FLOW_PER_FUEL = 1.6, 0.55

_INPUT_KINDS = {
    "altitude": "static",
    "ambient.pressure": "static",
    "mach": "mach",
    "freestream.pressure": "total",
    "inlet.pressure": "total",
    "ambient.temperature": "temperature",
    "freestream.temperature": "temperature",
    "inlet.temperature": "temperature",
    "fan.speed": "power",
    "fan.corrected_speed": "power",
    "fuel_flow": "power",
}


def validate_operating_point(spec: Spec) -> None:
    """Raise SpecError unless `spec.operating_point` determines flight condition and power."""
    sensors = [spec.sensors[name] for name in spec.operating_point]
    kinds = [None if sensor.per else _INPUT_KINDS.get(sensor.measures) for sensor in sensors]
    air_data = {"static", "mach", "total"}.intersection(kinds)
    if None in kinds or len(set(kinds)) < len(kinds) or len(air_data) != 2 or "power" not in kinds:
        raise SpecError(
            "operating_point needs one sensor of fan speed or fuel flow; two of altitude (or "
            "ambient pressure), Mach number and inlet pressure; at most one of ambient or inlet "
            "temperature; and no others"
        )


@dataclass(frozen=True)
class OperatingPoint:
    """Converts inputs (n, inputs), in their sensors' units, to conditions (n, axes) and back."""

    cycle: Cycle
    sensor_models: list[SensorModel]  # one for each input column

    @property
    def is_fuel_controlled(self) -> bool:
        """Whether the power setting is the fuel flow. Otherwise it is the fan speed."""
        return any(sensor_model.measures == "fuel_flow" for sensor_model in self.sensor_models)

    @property
    def has_bleeds(self) -> bool:
        return any(sensor_model.bleed for sensor_model in self.sensor_models)

    def decode_inputs(self, inputs: Tensor) -> tuple[FlightCondition, Tensor]:
        """Return the flight condition, and the corrected power setting over its design value."""
        columns = zip(self.sensor_models, inputs.unbind(1), strict=True)
        si_values = {
            sensor_model.measures: sensor_model.to_si(column)
            for sensor_model, column in columns
            if sensor_model.measures != "control"
        }
        flight = self._compute_flight_condition(si_values)
        theta = float(self.cycle.design_point.flight.theta)
        delta = float(self.cycle.design_point.flight.delta)
        if self.is_fuel_controlled:
            design_setting = float(self.cycle.design_point.fuel_flow) / (delta * theta**0.5)
            full_fuel_flow = design_setting * flight.delta * flight.theta.sqrt()
            return flight, si_values["fuel_flow"] / full_fuel_flow
        design_setting = self.cycle.design.compressors["fan"].speed / theta**0.5
        if "fan.speed" in si_values:
            return flight, si_values["fan.speed"] / (design_setting * flight.theta.sqrt())
        return flight, si_values["fan.corrected_speed"] / design_setting

    def select_controls(self, inputs: Tensor) -> list[Tensor]:
        return [
            inputs[:, index]
            for index, sensor_model in enumerate(self.sensor_models)
            if sensor_model.measures == "control"
        ]

    def add_bleeds(self, health: Tensor, inputs: Tensor) -> Tensor:
        """Return `health` (n, health) with the bleeds of `inputs` added to its leaks."""
        if not self.has_bleeds:
            return health
        flight, power = self.decode_inputs(inputs)
        controls = self.select_controls(inputs)
        return health + self.compute_bleeds(flight.theta, flight.delta, power, controls)

    def compute_bleeds(
        self, theta: Tensor, delta: Tensor, power: Tensor, controls: Sequence[Tensor]
    ) -> Tensor:
        """Return the bleeds as leaks, (n, health) in percent. At least one control is a bleed."""
        design_point, names = self.cycle.design_point, self.cycle.design.health_names
        design_flow = design_point.core_flow * design_point.flight.theta.sqrt()
        exponent = _CORE_FLOW_PER_FUEL if self.is_fuel_controlled else _CORE_FLOW_PER_SPEED
        core_flow = float(design_flow / design_point.flight.delta) * delta / theta.sqrt()
        control_models = [model for model in self.sensor_models if model.measures == "control"]
        leaks = []
        for sensor_model, reading in zip(control_models, controls, strict=True):
            if port := sensor_model.bleed:
                percent = sensor_model.to_si(reading)
                if port.is_mass_flow:
                    percent = 100 * percent / (core_flow * power**exponent)
                selector = [float(name == f"{port.compressor}.leak") for name in names]
                leaks.append(percent[:, None] * percent.new_tensor(selector))
        return sum(leaks[1:], leaks[0])

    def compute_conditions(self, inputs: Tensor) -> Tensor:
        flight, power = self.decode_inputs(inputs)
        altitude = compute_pressure_altitude(flight.pressure)
        offset = flight.temperature - compute_standard_temperature(altitude)
        return torch.stack([altitude, offset, flight.mach, power, *self.select_controls(inputs)], 1)

    def compute_inputs(self, conditions: Tensor) -> Tensor:
        altitude, offset, mach, power, *controls = conditions.unbind(1)
        flight = FlightCondition.from_altitude(altitude, offset, mach)
        speed, fuel_flow = self.cycle.compute_correction_scales(flight)
        speeds = dict.fromkeys(self.cycle.turbines, speed * power)
        path = GasPath(flight, self.cycle.design_point.stations, speeds, fuel_flow * power)
        quantity_table = build_quantity_table(self.cycle)
        columns = [
            controls.pop(0)
            if sensor_model.measures == "control"
            else sensor_model.compute_reading(quantity_table, path)
            for sensor_model in self.sensor_models
        ]
        return torch.stack(columns, 1)

    def _compute_flight_condition(self, si_values: dict[str, Tensor]) -> FlightCondition:
        """Derive the flight condition from `si_values`, assuming ISA if it has no temperature."""
        total_pressure = si_values.get("freestream.pressure")
        if "inlet.pressure" in si_values:
            pressure_recovery = 1 - self.cycle.design.compressors["fan"].duct_loss
            total_pressure = si_values["inlet.pressure"] / pressure_recovery
        altitude, mach = si_values.get("altitude"), si_values.get("mach")
        static_pressure = (
            si_values.get("ambient.pressure")
            if altitude is None
            else compute_standard_pressure(altitude)
        )
        if static_pressure is None:
            assert total_pressure is not None and mach is not None
            ram_ratio = compute_ram_pressure_ratio(compute_ram_temperature_ratio(mach))
            static_pressure = total_pressure / ram_ratio
        elif mach is None:
            assert total_pressure is not None
            temperature_ratio = ((total_pressure / static_pressure).log() / 3.5).exp()
            # The lower bound keeps the derivative finite at Mach 0.
            mach = (5 * temperature_ratio - 5).clamp(min=1e-6).sqrt()
        total_temperature = si_values.get(
            "inlet.temperature", si_values.get("freestream.temperature")
        )
        if total_temperature is not None:
            return FlightCondition(
                total_temperature / compute_ram_temperature_ratio(mach), static_pressure, mach
            )
        if "ambient.temperature" in si_values:
            return FlightCondition(si_values["ambient.temperature"], static_pressure, mach)
        altitude = compute_pressure_altitude(static_pressure) if altitude is None else altitude
        return FlightCondition(compute_standard_temperature(altitude), static_pressure, mach)
