"""Write simulated fleets to files: `messages.jsonl`, and the ground truth in `truth.csv`."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from rich.console import Console
from rich.progress import track

from stream_monitor.arrays import FloatArray
from stream_monitor.bundle.loader import Bundle
from stream_monitor.bundle.manifest import EgtMargin
from stream_monitor.demo.fleet import load_demo_data
from stream_monitor.errors import UserError
from stream_monitor.messages import Event, Reading
from stream_monitor.pipeline.model import get_engine_model
from training.engine import Engine
from training.engine.envelope import Envelope
from training.engine.spec import Spec
from training.fleet import paper
from training.fleet.faults import get_fault_name, list_fault_sites
from training.fleet.scenarios import LifeGenerator
from training.fleet.simulator import SIMULATED_SOURCE, FleetSimulator, make_thermodynamic_model

RUN_COUNT, FAULT_PROBABILITY = 2, 0.5


def make_fleet_simulator(spec: Spec, bundle: Bundle) -> FleetSimulator:
    """Return a simulator of the bundle's engine type.

    A bundle fitted to a history is simulated with its hybrid net, which models that fleet. Any
    other bundle is simulated with the thermodynamic model.
    """
    engine, manifest = Engine.from_spec(spec), bundle.manifest
    if list(spec.sensors) != [sensor.name for sensor in manifest.sensors]:
        raise UserError(f"the bundle {bundle.version} does not have the sensors of {spec.name}")
    if manifest.trained_on["data"]["source"] == SIMULATED_SOURCE:
        return FleetSimulator(engine, manifest.sensors, make_thermodynamic_model(engine))
    model = get_engine_model(bundle)
    conditions = engine.compute_conditions(model.inputs.select_columns(load_demo_data(bundle)[-1]))
    return FleetSimulator(
        engine.with_envelope(Envelope.from_conditions(conditions)),
        manifest.sensors,
        model.predict_outputs,
    )


def write_lives(
    output_directory: Path,
    simulator: FleetSimulator,
    egt: EgtMargin | None,
    engine_count: int,
    noise_scale: float,
    rng: np.random.Generator,
) -> int:
    """Write `engine_count` simulated lives, and return the number of messages.

    Each life has washes, a shop visit and a retirement. Each run has a sudden fault with
    probability FAULT_PROBABILITY.
    """
    generator = LifeGenerator(simulator.engine, egt)
    health_names = simulator.engine.health_names
    message_count = 0
    with (
        (output_directory / "messages.jsonl").open("wb") as file,
        (output_directory / "truth.csv").open("w") as truth,
    ):
        for number in track(range(engine_count), "Simulating", console=Console(stderr=True)):
            scenario = generator.generate_scenario(
                f"{number + 1:06d}", rng, RUN_COUNT, fault_probability=FAULT_PROBABILITY
            )
            simulated = simulator.simulate_history([scenario], rng, noise_scale)
            rows = zip(simulated.cycle.tolist(), simulated.phase, simulated.sensors, strict=True)
            messages: list[Reading | Event] = [
                *(_make_reading(simulator, scenario.engine_id, *row) for row in rows),
                *simulated.events,
            ]
            messages.sort(key=lambda message: message.cycle or 0)
            file.write(msgspec.json.Encoder().encode_lines(messages))
            message_count += len(messages)
            index = pd.MultiIndex.from_product(
                [[scenario.engine_id], scenario.cycles], names=["engine_id", "cycle"]
            )
            pd.DataFrame(scenario.health, index, health_names).round(3).to_csv(
                truth, header=number == 0
            )
    return message_count


def write_case(
    output_directory: Path,
    simulator: FleetSimulator,
    case: Any,
    unit_count: int,
    noise_scale: float,
    rng: np.random.Generator,
) -> int:
    """Write one of the fleet paper's cases, and return the number of messages.

    There is one engine for each unit and each row of Table 4. Its cycle 1 is the baseline snapshot
    and its cycle 2 the test snapshot.
    """
    if not set(paper.SITES) <= set(list_fault_sites(simulator.engine.health_names)):
        raise UserError("the fleet paper's cases need an engine with three shafts")
    snapshots = paper.simulate_snapshots(simulator, case, paper.TABLE_4, unit_count, rng)
    snapshots = snapshots.add_noise(simulator.sensors, noise_scale, rng)
    engine_ids = [f"{number + 1:06d}" for number in range(len(snapshots.fault_index))]
    messages = [
        _make_reading(simulator, name, cycle, None, values)
        for name, *pair in zip(engine_ids, snapshots.baseline, snapshots.reading, strict=True)
        for cycle, values in enumerate(pair, 1)
    ]
    (output_directory / "messages.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(messages))
    faults = [snapshots.faults[index] for index in snapshots.fault_index]
    truth = {
        "fault": [get_fault_name(fault.site) for fault in faults],
        "level": [fault.level for fault in faults],
    }
    pd.DataFrame(truth, pd.Index(engine_ids, name="engine_id")).to_csv(
        output_directory / "truth.csv"
    )
    return len(messages)


def _make_reading(
    simulator: FleetSimulator, engine_id: str, cycle: int, phase: str | None, values: FloatArray
) -> Reading:
    pairs = zip(simulator.sensors, values.tolist(), strict=True)
    return Reading(
        engine_id, cycle, {sensor.name: float(f"{value:.7g}") for sensor, value in pairs}, phase
    )
