"""The hybrid net: the thermodynamic model as one forward pass, fused with a fleet's history."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.console import Console
from rich.progress import Progress

from stream_monitor.arrays import BoolArray, FloatArray
from stream_monitor.bundle.manifest import ComponentKind, EgtMargin, Sensor
from training.engine import Engine
from training.engine.tuning import find_usable_rows
from training.history import History
from training.hybrid.egt_margin import fit_egt_margin
from training.hybrid.export import export_onnx
from training.hybrid.fleet import FleetEstimate
from training.hybrid.fusion import fuse_history
from training.hybrid.influence import distill_influence_net
from training.hybrid.model import HybridNet
from training.hybrid.network import GasPathNet
from training.hybrid.pretraining import pretrain_net
from training.hybrid.report import build_fleet_report, build_pretraining_report
from training.hybrid.simulation import simulate_points
from training.hybrid.summary import describe_sensors, estimate_health_prior

_TRAINING_POINT_COUNT = 50_000
_VALIDATION_POINT_COUNT = 4000
_PRETRAINING_STEPS = 7000
_MIXED_ROUNDS = 7
_DISTILLATION_STEPS = 2500
_MAX_FUSION_ROWS = 60_000  # more rows take longer without improving the fit
_HOLDOUT_INTERVAL = 7  # one engine in this many is held out
_HOLDOUT_RUN_LENGTH = 60  # readings; the holdout unit if there are too few engines


@dataclass(frozen=True)
class TrainingOptions:
    effort: float = 1.0  # scales the point, step and round counts; 0.05 suits a trial run
    disequilibrium: bool = True  # this flag and the next two are for ablations
    simulation: bool = True
    fusion: bool = True

    def scale_count(self, count: int, minimum: int) -> int:
        """Return `count` scaled by `effort`, and at least `minimum`."""
        return max(round(self.effort * count), minimum)


@dataclass(frozen=True)
class HybridModel:
    """A trained hybrid net, with the values that a bundle's manifest takes from it."""

    engine: Engine
    net: HybridNet
    sensors: list[Sensor]
    egt: EgtMargin | None
    health_prior: FloatArray  # (health, health)
    health: FloatArray | None  # (history rows, health); NaN where a row's inputs are unusable
    wear_separable: bool  # whether the history identifies each wearing component's signature
    held_out_engine_ids: list[str]  # engines excluded from the fusion
    report: dict[str, Any]

    @property
    def components(self) -> list[str]:
        return self.engine.components

    @property
    def component_kinds(self) -> dict[str, ComponentKind]:
        return self.engine.component_kinds

    @property
    def leaks(self) -> list[str]:
        return self.engine.leaks


def train_hybrid(
    engine: Engine,
    history: History | None,
    seed: int,
    output_directory: Path,
    options: TrainingOptions | None = None,
) -> HybridModel:
    """Train the nets, and write `hybrid.onnx` and `influence.onnx` to `output_directory`.

    The steps are pretraining on simulated points, fusion with `history`, and distillation of the
    derivatives. If `history` is given, `engine` must have been tuned to it.
    """
    options, rng = options or TrainingOptions(), np.random.default_rng(seed)
    with torch.random.fork_rng(devices=[]), Progress(console=Console(stderr=True)) as progress:
        torch.manual_seed(seed)
        net = _build_pretrained_net(engine, options, rng, progress)
        report: dict[str, Any] = build_pretraining_report(
            engine, net, simulate_points(engine, _VALIDATION_POINT_COUNT, rng)
        )
        fleet, health, wear_mask, held_out_engine_ids = None, None, None, list[str]()
        if history is not None:
            is_usable = find_usable_rows(engine, history)
            usable_history = history.select_rows(is_usable)
            is_held_out, held_out_engine_ids = _select_holdout(usable_history, rng)
            if options.fusion:
                fusion_history = usable_history.select_rows(
                    _limit_fusion_rows(usable_history, ~is_held_out, rng)
                )
                wear_mask = fuse_history(
                    net, engine, fusion_history, options.scale_count(_MIXED_ROUNDS, 3), progress
                )
            fleet = FleetEstimate.from_history(engine, net, usable_history)
            fleet = fleet.fit_health(net, wear_mask)
            health = np.full((len(history), len(engine.health_names)), np.nan)
            health[is_usable] = fleet.row_health.numpy()
        sensors = describe_sensors(engine, net, fleet)
        if fleet:
            report |= build_fleet_report(net, fleet, is_held_out, sensors)
            report["readings_inside_envelope_percent"] = round(100 * float(is_usable.mean()), 2)
        noise_std = [
            sensor.compute_noise_std(sensor.reference)
            for sensor in sensors
            if sensor.role == "output"
        ]
        step_count = options.scale_count(_DISTILLATION_STEPS, 300)
        influence, influence_error = distill_influence_net(
            engine, net, np.array(noise_std), step_count, rng, progress
        )
        report["influence_error_percent"] = round(100 * influence_error, 2)
    input_example = {"inputs": torch.from_numpy(engine.sample_inputs(2, rng)).float()}
    output_directory.mkdir(parents=True, exist_ok=True)
    health_example = {"health": torch.zeros(2, len(engine.health_names))}
    export_onnx(net, output_directory / "hybrid.onnx", input_example | health_example, ["sensors"])
    export_onnx(
        influence,
        output_directory / "influence.onnx",
        input_example,
        ["influence", "power", "distance"],
    )
    wear_separable = wear_mask is not None
    egt = fit_egt_margin(engine, net if fleet else None)
    prior = estimate_health_prior(engine, fleet if wear_separable else None)
    return HybridModel(
        engine, net, sensors, egt, prior, health, wear_separable, held_out_engine_ids, report
    )


def _build_pretrained_net(
    engine: Engine, options: TrainingOptions, rng: np.random.Generator, progress: Progress
) -> HybridNet:
    points = simulate_points(engine, options.scale_count(_TRAINING_POINT_COUNT, 4000), rng)
    physics = GasPathNet(engine, points)
    if options.simulation:
        step_count = options.scale_count(_PRETRAINING_STEPS, 200)
        pretrain_net(physics, engine, points, step_count, options.disequilibrium, progress)
    else:
        physics.randomize_weights()
    return HybridNet(engine, physics.requires_grad_(False))


def _select_holdout(history: History, rng: np.random.Generator) -> tuple[BoolArray, list[str]]:
    """Return the mask of held-out rows, and the ids of the engines that are held out whole."""
    engine_count = len(history.engine_ids)
    if engine_count < _HOLDOUT_INTERVAL:
        run_length = min(_HOLDOUT_RUN_LENGTH, len(history) // _HOLDOUT_INTERVAL)
        run_indices = np.arange(len(history)) // run_length
        return run_indices % _HOLDOUT_INTERVAL == _HOLDOUT_INTERVAL - 1, []
    held_out_indices = np.sort(rng.permutation(engine_count)[: engine_count // _HOLDOUT_INTERVAL])
    held_out_ids = [history.engine_ids[index] for index in held_out_indices]
    return np.isin(history.engine, held_out_indices), held_out_ids


def _limit_fusion_rows(
    history: History, row_mask: BoolArray, rng: np.random.Generator
) -> BoolArray:
    """Restrict `row_mask` to randomly chosen whole engines, up to about _MAX_FUSION_ROWS rows."""
    order = rng.permutation(len(history.engine_ids))
    row_counts = np.bincount(history.engine[row_mask], minlength=len(order))[order]
    selected_engines = order[row_counts.cumsum() - row_counts < _MAX_FUSION_ROWS]
    return row_mask & np.isin(history.engine, selected_engines)
