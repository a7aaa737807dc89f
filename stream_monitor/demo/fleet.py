"""The noise-free simulated engine histories in a bundle, and demo messages generated from them."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from stream_monitor.arrays import FloatArray, IntArray
from stream_monitor.bundle.loader import Bundle
from stream_monitor.bundle.manifest import Sensor, compute_noise_std
from stream_monitor.messages import Event, Reading

DEMO_FILE = "demo.npz"
FLIGHT_INTERVAL = timedelta(hours=6)
SHOP_VISIT_DURATION = timedelta(days=10)  # for which the engine's aircraft does not fly


class EngineGroundTruth(msgspec.Struct, frozen=True):
    """The faults that were injected into one simulated engine."""

    engine_id: str
    faults: list[str]
    onset_cycle: int | None = msgspec.field(name="cycle")  # None if there is no sudden fault
    description: str = msgspec.field(name="story")


class LateEvent(msgspec.Struct, frozen=True):
    event_index: int  # into `DemoScript.events`
    delay_flight_count: int


class DemoScript(msgspec.Struct, frozen=True):
    """The part of `DEMO_FILE` that is stored as JSON."""

    ground_truth: list[EngineGroundTruth] = msgspec.field(name="planted")
    events: list[Event]
    phases: list[str | None]  # one for each reading
    late_events: list[LateEvent] = []
    air_data_sensors: list[str] = []  # the aircraft's own, so both engines report the same values


class DemoData(NamedTuple):
    """The contents of `DEMO_FILE`."""

    script: DemoScript
    engine_indices: IntArray  # (readings,) into `script.ground_truth`
    cycles: IntArray  # (readings,)
    sensor_values: FloatArray  # (readings, sensors), without noise


class DemoFleet(NamedTuple):
    messages: list[Reading | Event]  # in time order
    ground_truth: list[EngineGroundTruth]
    entry_times: dict[int, datetime]  # of the late events, by their index in `messages`


def save_demo_data(
    directory: Path,
    script: DemoScript,
    engine_indices: IntArray,
    cycles: IntArray,
    sensor_values: FloatArray,
) -> None:
    """Write the fields of a `DemoData` to `DEMO_FILE` in `directory`."""
    np.savez_compressed(
        directory / DEMO_FILE,
        allow_pickle=False,
        script=np.frombuffer(msgspec.json.encode(script), np.uint8),
        engine=engine_indices,
        cycle=cycles,
        sensors=sensor_values.astype(np.float32),
    )


def load_demo_data(bundle: Bundle) -> DemoData:
    with np.load(bundle.directory / DEMO_FILE) as stored:
        script = msgspec.json.decode(stored["script"].tobytes(), type=DemoScript)
        return DemoData(script, stored["engine"], stored["cycle"], stored["sensors"].astype(float))


def add_sensor_noise(
    sensors: list[Sensor], values: FloatArray, rng: np.random.Generator, scale: float = 1.0
) -> FloatArray:
    """Return `values` (n, sensors) plus `scale` times Gaussian noise. Commanded inputs get none."""
    absolute, relative = np.array([(sensor.noise, sensor.relative_noise) for sensor in sensors]).T
    has_noise = [not (sensor.may_repeat and sensor.role == "input") for sensor in sensors]
    noise_std = scale * compute_noise_std(absolute, relative, values) * has_noise
    return values + noise_std * rng.standard_normal(values.shape)


def generate_demo_fleet(bundle: Bundle, seed: int) -> DemoFleet:
    """Add noise from `seed` to the demo data of `bundle`, and return it as messages.

    Each pair of consecutive engines shares an aircraft. Every engine's last flight is today.
    """
    data = load_demo_data(bundle)
    script, sensors = data.script, bundle.manifest.sensors
    values = add_sensor_noise(sensors, data.sensor_values, np.random.default_rng(seed))
    schedule = _FlightSchedule(data)
    readings, air_data = [], dict[tuple[int, datetime], dict[str, float | None]]()
    for engine_index, cycle, phase, row in zip(
        data.engine_indices.tolist(),
        data.cycles.tolist(),
        script.phases,
        values.tolist(),
        strict=True,
    ):
        engine_id = script.ground_truth[engine_index].engine_id
        aircraft_index, position_index = divmod(engine_index, 2)
        time = schedule.compute_time(engine_id, cycle)
        snapshot: dict[str, float | None] = {
            sensor.name: float(f"{value:.7g}") for sensor, value in zip(sensors, row, strict=True)
        }
        snapshot |= air_data.setdefault(
            (aircraft_index, time), {name: snapshot[name] for name in script.air_data_sensors}
        )
        aircraft = f"DEMO-{bundle.engine_type[0].upper()}{aircraft_index + 1}"
        readings.append(
            Reading(engine_id, cycle, snapshot, phase, time, aircraft, position_index + 1)
        )
    events = [
        msgspec.structs.replace(
            event, time=schedule.compute_time(event.engine_id, event.cycle or 0)
        )
        for event in script.events
    ]
    messages: list[Reading | Event] = [*readings, *events]
    messages.sort(key=get_message_time)
    entry_times = {
        messages.index(event := events[late.event_index]): get_message_time(event)
        + late.delay_flight_count * FLIGHT_INTERVAL
        for late in script.late_events
    }
    return DemoFleet(messages, script.ground_truth, entry_times)


def get_message_time(message: Reading | Event) -> datetime:
    assert message.time
    return message.time


class _FlightSchedule:
    """Both engines of an aircraft fly together, and wait while either is in the shop."""

    def __init__(self, data: DemoData) -> None:
        self._today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
        self._aircraft_indices, self._last_cycles = {}, {}
        for index, truth in enumerate(data.script.ground_truth):
            self._aircraft_indices[truth.engine_id] = index // 2
            self._last_cycles[truth.engine_id] = data.cycles[data.engine_indices == index].max()
        self._visits = [
            self._locate_flight(event.engine_id, event.cycle or 0)
            for event in data.script.events
            if event.event == "shop_visit"
        ]

    def compute_time(self, engine_id: str, cycle: int) -> datetime:
        aircraft_index, later_flight_count = self._locate_flight(engine_id, cycle)
        later_visit_count = sum(
            index == aircraft_index and count <= later_flight_count for index, count in self._visits
        )
        return (
            self._today
            - later_flight_count * FLIGHT_INTERVAL
            - later_visit_count * SHOP_VISIT_DURATION
        )

    def _locate_flight(self, engine_id: str, cycle: int) -> tuple[int, int]:
        """Return the index of the engine's aircraft, and the number of flights after `cycle`."""
        return self._aircraft_indices[engine_id], int(self._last_cycles[engine_id] - cycle)
