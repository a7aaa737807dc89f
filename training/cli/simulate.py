"""`stream-monitor-train simulate`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from training.cli.options import SeedOption


class SimulatedFleetKind(StrEnum):
    LIVES = "lives"
    PRODUCTION_SCATTER = "production-scatter"
    FLIGHT_CONDITIONS = "flight-conditions"


def run_simulate(
    engine: Annotated[
        str, typer.Argument(help="An engine file, or a shipped type.")
    ] = "three-shaft",
    output_directory: Annotated[
        Path, typer.Option("--out", help="The directory to write to.")
    ] = Path("simulated"),
    fleet_kind: Annotated[
        SimulatedFleetKind,
        typer.Option("--fleet", help="Whole lives, or a case of the fleet paper."),
    ] = SimulatedFleetKind.LIVES,
    engine_count: Annotated[
        int | None,
        typer.Option("--engines", min=1, max=10_000, help="[default: 10 lives, or 100 of a case]"),
    ] = None,
    bundle_name: Annotated[
        str | None,
        typer.Option("--bundle", help="The engine file's bundle.  [default: the shipped type]"),
    ] = None,
    noise_scale: Annotated[
        float, typer.Option("--noise", min=0, max=10, help="Scales the sensors' noise.")
    ] = 1.0,
    seed: SeedOption = 0,
) -> None:
    """Simulate a fleet: messages.jsonl for `analyze` or `ingest`, and truth.csv beside it."""
    import numpy as np

    from stream_monitor.bundle.loader import load_bundle
    from training.engine import load_spec
    from training.fleet.export import make_fleet_simulator, write_case, write_lives

    spec, rng = load_spec(engine), np.random.default_rng(seed)
    bundle = load_bundle(bundle_name or spec.name)
    simulator = make_fleet_simulator(spec, bundle)
    output_directory.mkdir(parents=True, exist_ok=True)
    if fleet_kind == SimulatedFleetKind.LIVES:
        message_count = write_lives(
            output_directory, simulator, bundle.manifest.egt, engine_count or 10, noise_scale, rng
        )
    else:
        case = fleet_kind.replace("-", " ")
        message_count = write_case(
            output_directory, simulator, case, engine_count or 100, noise_scale, rng
        )
    print(
        f"Wrote {message_count:,} messages to {output_directory / 'messages.jsonl'}, "
        f"and {output_directory / 'truth.csv'}"
    )
