"""All evaluations of the three-shaft bundle's fault isolation and remaining life."""

from pathlib import Path
from typing import Any

from stream_monitor.bundle.loader import Bundle
from training.engine import Engine, load_spec
from training.evaluation.external_points import evaluate_external_points
from training.evaluation.life_cases import evaluate_three_shaft_life
from training.evaluation.paper_tables import evaluate_paper_protocol
from training.evaluation.service import evaluate_service_cases
from training.evaluation.streams import evaluate_streams


def evaluate_three_shaft(
    bundle: Bundle, pycycle_directory: Path, seed: int, effort: float
) -> dict[str, Any]:
    """`pycycle_directory` may contain influence.csv and points.csv; both are optional."""
    engine = Engine.from_spec(load_spec("three-shaft")).with_fitted_start()
    influence_path = pycycle_directory / "influence.csv"
    points_path = pycycle_directory / "points.csv"
    return {
        "one flight, on our simulator": evaluate_paper_protocol(
            bundle, engine, seed, effort, influence_path if influence_path.exists() else None
        ),
        "streams, on our simulator": evaluate_streams(bundle, engine, seed, effort),
        "streams, on our simulator with other component maps": evaluate_streams(
            bundle, engine, seed, effort / 4, vary_maps=True
        ),
        "faults in service, on our simulator": evaluate_service_cases(bundle, engine, seed, effort),
        "faults in service, on another simulator's influence matrix": (
            evaluate_service_cases(bundle, engine, seed, effort, influence_path)
            if influence_path.exists()
            else f"not run: no {influence_path}"
        ),
        "streams from another simulator's points": (
            evaluate_external_points(bundle, points_path, seed, effort)
            if points_path.exists()
            else f"not run: no {points_path}"
        ),
        "remaining life, on our simulator": (
            evaluate_three_shaft_life(bundle, engine, seed, effort)
            if bundle.manifest.life
            else bundle.manifest.no_life_reason
        ),
    }
