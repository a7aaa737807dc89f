"""The thermodynamic model of one engine type, with inputs and outputs in its sensors' units."""

from dataclasses import dataclass, replace

import msgspec
import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from stream_monitor.arrays import BoolArray, FloatArray
from stream_monitor.bundle.manifest import ComponentKind
from training.engine.atmosphere import FlightCondition
from training.engine.cycle import Cycle, DesignError, size_cycle
from training.engine.datasheet import complete_design
from training.engine.design import Design
from training.engine.envelope import Envelope
from training.engine.matching import match_components, split_health_by_name
from training.engine.operating import AXES, OperatingPoint, validate_operating_point
from training.engine.quantities import build_quantity_table
from training.engine.sensor_model import SensorModel, build_sensor_models
from training.engine.spec import EgtSpec, Spec, SpecError
from training.engine.variation import list_map_parameters, perturb_design

_START_SAMPLE_SIZE, _START_RIDGE = 300, 1e-3


@dataclass(frozen=True)
class Solution:
    """The steady states of a batch of points. Every value of an unconverged point is NaN."""

    sensors: FloatArray  # (n, outputs)
    converged: BoolArray  # (n,)
    stall_margins: FloatArray  # (n, compressors), percent
    stations: dict[str, FloatArray]  # (n, 3) at each element's exit: K, Pa and kg/s
    state: FloatArray  # (n, unknowns) of the cycle


@dataclass(frozen=True)
class Engine:
    """The steady-state model of an engine type.

    `health` has shape (n, health_names) and is in percent: percentage points for an efficiency, and
    a relative change for a flow or a leak.

    >>> engine = Engine.from_spec(load_spec("three-shaft"))
    >>> engine.solve(engine.inputs_at(10_668, 0, 0.82, [0.9, 1.0])).sensors.shape
    (2, 10)
    """

    spec: Spec
    cycle: Cycle
    sensor_models: dict[str, SensorModel]
    envelope: Envelope
    # (axes,) the reference condition, to which readings are corrected
    reference: FloatArray
    # (regressors, unknowns) a linear estimate of the state, from which `solve` starts
    start_coefficients: FloatArray | None = None

    @classmethod
    def from_spec(cls, spec: Spec) -> Engine:
        try:
            cycle = size_cycle(complete_design(spec.cycle, spec.components))
        except (msgspec.ValidationError, DesignError) as error:
            raise SpecError(f"[cycle] or [components] of {spec.name}: {error}") from error
        sensor_models = build_sensor_models(spec, cycle)
        validate_operating_point(spec)
        if spec.life and spec.life.component not in (None, *cycle.design.components):
            raise SpecError(f"[life] names {spec.life.component}, which this engine does not have")
        envelope = Envelope.from_spec(spec)
        return cls(spec, cycle, sensor_models, envelope, envelope.centers[0]).with_envelope(
            envelope
        )

    def with_envelope(self, envelope: Envelope) -> Engine:
        """Return a copy with `envelope` and its reference condition.

        The reference is the file's `[reference]`, or else the center of the box with most weight.
        """
        reference = envelope.centers[envelope.weights.argmax()].copy()
        if self.spec.reference:
            reference[: len(AXES)] = [getattr(self.spec.reference, axis) for axis in AXES]
        return replace(self, envelope=envelope, reference=reference)

    def with_design(self, design: Design) -> Engine:
        return replace(self, cycle=size_cycle(design))

    def with_fitted_start(self) -> Engine:
        """Return a copy that solves in about a third of the iterations, as its variants do too."""
        rng = np.random.default_rng(0)
        inputs = self.sample_inputs(_START_SAMPLE_SIZE, rng)
        health = rng.normal(size=(len(inputs), len(self.health_names)))
        solution = self.solve(inputs, health)
        if solution.converged.mean() < 0.5:
            return self
        regressors = self._build_start_regressors(inputs, health)[solution.converged]
        # The ridge keeps the slope near zero for a regressor that hardly varies in the envelope.
        gram = regressors.T @ regressors + _START_RIDGE * np.eye(regressors.shape[1])
        coefficients = np.linalg.solve(gram, regressors.T @ solution.state[solution.converged])
        return replace(self, start_coefficients=coefficients)

    @np.errstate(invalid="ignore", divide="ignore")
    def _build_start_regressors(self, inputs: FloatArray, health: FloatArray | None) -> FloatArray:
        _, _, mach, power = self.compute_conditions(inputs).T[: len(AXES)]
        shape = len(inputs), len(self.health_names)
        deviations = np.broadcast_to(0 if health is None else health, shape)
        return np.column_stack([np.ones_like(power), np.log(power), mach**2, deviations])

    def vary_maps(self, rng: np.random.Generator) -> Engine:
        """Return a copy with the same design point and map shapes drawn from their priors."""
        parameters = list_map_parameters(self.cycle.design)
        z_scores = rng.normal(size=len(parameters)).clip(-2, 2)
        return self.with_design(perturb_design(self.cycle.design, parameters, z_scores))

    @property
    def components(self) -> list[str]:
        return self.cycle.design.components

    @property
    def component_kinds(self) -> dict[str, ComponentKind]:
        return self.cycle.design.component_kinds

    @property
    def leaks(self) -> list[str]:
        return self.cycle.design.leaks

    @property
    def health_names(self) -> list[str]:
        return self.cycle.design.health_names

    @property
    def operating_point(self) -> OperatingPoint:
        return OperatingPoint(self.cycle, [self.sensor_models[name] for name in self.spec.inputs])

    @property
    def reference_inputs(self) -> FloatArray:
        return self.compute_inputs(self.reference[None])[0]

    def compute_conditions(self, inputs: FloatArray) -> FloatArray:
        """Convert `inputs` (n, inputs), in sensor units, to conditions (n, axes)."""
        return self.operating_point.compute_conditions(_to_tensor(inputs)).numpy()

    def compute_inputs(self, conditions: FloatArray) -> FloatArray:
        """Convert `conditions` (n, axes) to inputs (n, inputs), in sensor units."""
        return self.operating_point.compute_inputs(_to_tensor(conditions)).numpy()

    def inputs_at(
        self, altitude: ArrayLike, isa_offset: ArrayLike, mach: ArrayLike, power: ArrayLike
    ) -> FloatArray:
        """Return the inputs (n, inputs) at these conditions, with controls at the reference.

        `altitude` is in m, `isa_offset` in K, and `power` is the corrected power setting over its
        design value. The arguments broadcast.
        """
        axes = np.broadcast_arrays(altitude, isa_offset, mach, power, *self.reference[len(AXES) :])
        return self.compute_inputs(np.column_stack(axes))

    def sample_inputs(self, count: int, rng: np.random.Generator) -> FloatArray:
        return self.compute_inputs(self.envelope.sample_conditions(count, rng))

    def solve(
        self, inputs: FloatArray, health: FloatArray | None = None, start: FloatArray | None = None
    ) -> Solution:
        """Solve each row of `inputs`. `start` is the `state` of a nearby solution."""
        if start is None and self.start_coefficients is not None:
            start = self._build_start_regressors(inputs, health) @ self.start_coefficients
        point, input_tensor = self.operating_point, _to_tensor(inputs)
        deviations = point.add_bleeds(_to_tensor(0 if health is None else health), input_tensor)
        return self._solve_steady_state(
            *point.decode_inputs(input_tensor), point.is_fuel_controlled, deviations, start
        )

    def compute_egt_margin(self, health: FloatArray) -> FloatArray:
        """Return the redline minus the hot-day take-off EGT, (n,), in the sensor's unit."""
        egt = self._get_egt_spec()
        flight = self._create_hot_day(len(health))
        speed = torch.full_like(flight.mach, self._compute_rated_speed(None))
        solution = self._solve_steady_state(flight, speed, False, _to_tensor(health), None)
        return egt.redline - solution.sensors[:, self.spec.outputs.index(egt.sensor)]

    def find_rated_condition(self, rating: str | None = None) -> FloatArray:
        """Return the (axes,) hot-day take-off of a nominal engine at `rating`, with bleeds off."""
        egt, power = self._get_egt_spec(), self._compute_rated_speed(rating)
        if self.operating_point.is_fuel_controlled:
            speed = _to_tensor([power])
            solution = self._solve_steady_state(
                self._create_hot_day(1), speed, False, _to_tensor(0), None
            )
            power = float(np.exp(solution.state[0, self.cycle.unknowns.index("fuel")]))
        controls = [
            self.sensor_models[name].zero if self.sensor_models[name].bleed else reference
            for name, reference in zip(self.spec.controls, self.reference[len(AXES) :], strict=True)
        ]
        return np.array([egt.altitude, egt.isa_offset, egt.mach, power, *controls])

    def _get_egt_spec(self) -> EgtSpec:
        if self.spec.egt is None:
            raise SpecError(f"{self.spec.name} has no [egt] table")
        return self.spec.egt

    def _create_hot_day(self, count: int) -> FlightCondition:
        egt = self._get_egt_spec()
        take_off = _to_tensor([egt.altitude, egt.isa_offset, egt.mach])
        return FlightCondition.from_altitude(*take_off[:, None].expand(-1, count))

    def _compute_rated_speed(self, rating: str | None) -> float:
        """Return the corrected fan speed at `rating`, over its design value."""
        egt, sensor = self._get_egt_spec(), self.spec.fan_speed_sensor
        reading = egt.rated_fan_speed if rating is None else egt.ratings[rating]
        if reading is None or sensor is None:
            return egt.fan_speed
        sensor_model = self.sensor_models[sensor]
        theta = (
            float(self._create_hot_day(1).theta) if sensor_model.measures == "fan.speed" else 1.0
        )
        theta /= float(self.cycle.design_point.flight.theta)
        design_speed = self.cycle.design.compressors["fan"].speed
        return float(sensor_model.to_si(reading) / (design_speed * theta**0.5))

    @torch.no_grad()
    def _solve_steady_state(
        self,
        flight: FlightCondition,
        power: Tensor,
        is_fuel_controlled: bool,
        health: Tensor,
        start: FloatArray | None,
    ) -> Solution:
        cycle = self.cycle
        deviations = health.expand(len(power), len(self.health_names))
        initial_state = None if start is None else _to_tensor(start)
        state = match_components(
            cycle, flight, power, is_fuel_controlled, deviations, initial_state
        )
        converged = state.isfinite().all(1)
        path = cycle.compute_gas_path(flight, state, split_health_by_name(cycle, deviations))
        quantity_table = build_quantity_table(cycle)
        sensors = torch.stack(
            [
                self.sensor_models[name].compute_reading(quantity_table, path)
                for name in self.spec.outputs
            ],
            1,
        )
        sensors[~converged] = torch.nan
        stations = {
            name: torch.stack([station.temperature, station.pressure, station.flow], 1).numpy()
            for name, station in path.stations.items()
        }
        margins = cycle.compute_stall_margins(path).numpy()
        return Solution(sensors.numpy(), converged.numpy(), margins, stations, state.numpy())


def _to_tensor(values: ArrayLike) -> Tensor:
    return torch.from_numpy(np.array(values, dtype=np.float64))
