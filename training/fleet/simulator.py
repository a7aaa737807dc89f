"""Simulate a history from scenarios: solve the engine at each flight and add sensor noise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stream_monitor.arrays import FloatArray, IntArray
from stream_monitor.bundle.manifest import Sensor
from stream_monitor.demo.fleet import add_sensor_noise
from stream_monitor.messages import Event
from stream_monitor.pipeline.model import select_sensors
from training.engine import Engine
from training.history import History

# Maps inputs (n, inputs) and health (n, health) to outputs (n, outputs); NaN if unconverged.
OutputModel = Callable[[FloatArray, FloatArray], FloatArray]

SIMULATED_SOURCE = "our own simulator alone"  # data source of a bundle trained without a history
MAX_TAKE_OFF_MACH = 0.4
SOLVER_BATCH_SIZE = 20_000


def make_thermodynamic_model(engine: Engine) -> OutputModel:
    def compute_outputs(inputs: FloatArray, health: FloatArray) -> FloatArray:
        batches = [
            slice(start, start + SOLVER_BATCH_SIZE)
            for start in range(0, len(inputs), SOLVER_BATCH_SIZE)
        ]
        return np.concatenate(
            [engine.solve(inputs[batch], health[batch]).sensors for batch in batches]
        )

    return compute_outputs


@dataclass(frozen=True)
class Scenario:
    """The ground truth of one simulated engine: its health, events and faults by cycle."""

    engine_id: str
    cycles: IntArray  # (n,)
    health: FloatArray  # (n, health)
    events: list[Event] = field(default_factory=list)
    # (n,) by sensor name, in noise standard deviations
    biases: dict[str, FloatArray] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    onset: int | None = None  # the first cycle that has the faults

    def make_event(self, kind: Any, cycle: int, **details: Any) -> Event:
        return Event(engine_id=self.engine_id, cycle=int(cycle), event=kind, **details)


@dataclass(frozen=True)
class FleetSimulator:
    """Simulates the readings of `sensors` on one engine type with `output_model`."""

    engine: Engine
    sensors: list[Sensor]
    output_model: OutputModel

    def simulate_readings(self, inputs: FloatArray, health: FloatArray) -> FloatArray:
        """Return noise-free readings (n, sensors). A channel has its reference value."""
        readings = np.tile([sensor.reference for sensor in self.sensors], (len(inputs), 1))
        readings[:, self.engine.spec.input_columns] = inputs
        readings[:, self.engine.spec.output_columns] = self.output_model(inputs, health)
        return readings

    def simulate_history(
        self, scenarios: Sequence[Scenario], rng: np.random.Generator, noise_scale: float = 1.0
    ) -> History:
        """Simulate `scenarios` at conditions drawn from the envelope, omitting unconverged rows."""
        flight_counts = [len(scenario.cycles) for scenario in scenarios]
        conditions = self.engine.envelope.sample_conditions(sum(flight_counts), rng)
        readings = self.simulate_readings(
            self.engine.compute_inputs(conditions),
            np.vstack([scenario.health for scenario in scenarios]),
        )
        self._apply_biases(readings, scenarios, np.cumsum([0, *flight_counts]))
        egt = self.engine.spec.egt
        phases: list[str | None] = [None] * len(readings)
        if egt and egt.phase:
            phases = [
                egt.phase if mach < MAX_TAKE_OFF_MACH else "cruise" for mach in conditions[:, 2]
            ]
        history = History(
            engine_ids=[scenario.engine_id for scenario in scenarios],
            engine=np.repeat(np.arange(len(scenarios)), flight_counts),
            cycle=np.concatenate([scenario.cycles for scenario in scenarios]),
            phase=phases,
            sensors=add_sensor_noise(self.sensors, readings, rng, noise_scale),
            events=[event for scenario in scenarios for event in scenario.events],
        )
        return history.select_rows(np.isfinite(readings.sum(axis=1)))

    def _apply_biases(
        self, readings: FloatArray, scenarios: Sequence[Scenario], starts: IntArray
    ) -> None:
        """Add each scenario's sensor biases to `readings` in place, from its row in `starts`."""
        group = select_sensors(self.sensors, "input", "output")
        for scenario, start in zip(scenarios, starts, strict=False):
            rows = readings[start : start + len(scenario.cycles)]
            for name, bias in scenario.biases.items():
                sensor_index = group.names.index(name)
                rows[:, group.columns[sensor_index]] += (
                    bias * group.compute_noise_std(group.select_columns(rows))[:, sensor_index]
                )

    def with_varied_maps(self, rng: np.random.Generator) -> FleetSimulator:
        engine = self.engine.vary_maps(rng)
        return FleetSimulator(engine, self.sensors, make_thermodynamic_model(engine))


def concatenate_histories(histories: Sequence[History]) -> History:
    """Concatenate `histories`, whose engine ids must be distinct."""
    offsets = np.cumsum([0] + [len(history.engine_ids) for history in histories])
    return History(
        engine_ids=[name for history in histories for name in history.engine_ids],
        engine=np.concatenate(
            [history.engine + offset for history, offset in zip(histories, offsets, strict=False)]
        ),
        cycle=np.concatenate([history.cycle for history in histories]),
        phase=[phase for history in histories for phase in history.phase],
        sensors=np.vstack([history.sensors for history in histories]),
        events=[event for history in histories for event in history.events],
    )
