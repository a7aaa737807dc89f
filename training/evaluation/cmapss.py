"""Score a bundle at the last cycle of NASA's 707 test engines, as the literature does."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from rich.console import Console
from rich.progress import track

from stream_monitor.arrays import BoolArray, FloatArray
from stream_monitor.bundle.loader import Bundle
from stream_monitor.cli.analyze import analyze_files
from stream_monitor.errors import UserError
from training import cmapss
from training.engine import Engine, load_spec
from training.evaluation.life_cases import evaluate_paired_cases
from training.evaluation.life_plots import plot_life_errors, plot_life_trajectories
from training.evaluation.paper_life import predict_paper_lives
from training.evaluation.run_to_failure import evaluate_run_to_failure
from training.history import History
from training.prognosis.scores import (
    MEDIAN,
    RESTRICTED_MEAN,
    compute_coverage,
    compute_interval_width,
    compute_restricted_rmse,
    compute_rmse,
)
from training.replay import replay_history

PAPER_LIFE_CAP = 130  # cycles; the hybrid-net paper's
COMMON_LIFE_CAP = 125  # cycles; that of most other papers
PAPER_WINDOW = 30  # readings; implied by the sample counts in the paper's Table 1
PAIRED_RECORD_FLIGHTS = 80  # the shortest training life has 128
RUL_FIELDS = ("median", "low", "high", "restricted_mean")


def evaluate_cmapss(bundle: Bundle, data_directory: Path, output_directory: Path) -> dict[str, Any]:
    """Return all scores of `bundle`, and save the plots in `output_directory`."""
    if bundle.manifest.life is None:
        raise UserError(f"the bundle gives no remaining life: {bundle.manifest.no_life_reason}")
    test, true_lives = (
        cmapss.load_test_history(data_directory),
        cmapss.load_true_lives(data_directory),
    )
    subset_masks = build_subset_masks(test)
    lives = np.concatenate(
        [analyze_test_subset(bundle, data_directory, subset) for subset in cmapss.SUBSETS]
    )
    training = cmapss.load_training_history(data_directory)
    paper_lives = {
        name: predict_paper_lives(bundle, training, test, window).clip(max=PAPER_LIFE_CAP)
        for name, window in {
            "last reading": 1,
            f"mean of the last {PAPER_WINDOW}": PAPER_WINDOW,
        }.items()
    }
    _save_plots(bundle, test, true_lives, output_directory)
    return {
        "test engines": {
            subset: _score_test_engines(lives[mask], true_lives[mask])
            for subset, mask in subset_masks.items()
        },
        "held-out training engines": bundle.manifest.trained_on["life"]["held-out engines"],
        "training engines, run to failure": evaluate_run_to_failure(bundle, training),
        "training engines, with simulated changes": evaluate_paired_cases(
            bundle, Engine.from_spec(load_spec("cmapss")), training, PAIRED_RECORD_FLIGHTS
        ),
        "incomplete records": _evaluate_robustness(bundle, test, true_lives),
        f"the paper's estimator, RMSE at cap {PAPER_LIFE_CAP}": {
            method: {
                subset: compute_rmse(predicted[mask], true_lives[mask].clip(max=PAPER_LIFE_CAP))
                for subset, mask in subset_masks.items()
            }
            for method, predicted in paper_lives.items()
        },
    }


def analyze_test_subset(bundle: Bundle, data_directory: Path, subset: str) -> FloatArray:
    """Run the `analyze` command, and return the (engines, 4) lives at each engine's last cycle."""
    rul_type = pl.Struct(dict.fromkeys(RUL_FIELDS, pl.Float64))
    schema = pl.Schema([("engine_id", pl.String()), ("cycle", pl.Int64()), ("rul", rul_type)])
    path = cmapss.find_data_file(data_directory, "test", subset)
    with tempfile.TemporaryDirectory() as output_directory:
        analyze_files([path], str(bundle.directory), Path(output_directory))
        assessments = pl.read_ndjson(Path(output_directory) / "assessments.jsonl", schema=schema)
    final = assessments.sort("cycle").group_by(pl.col("engine_id").cast(int)).last()
    return final.sort("engine_id")["rul"].struct.unnest().to_numpy()


def build_subset_masks(history: History) -> dict[str, BoolArray]:
    """Return an (engines,) mask for each subset in `history`, and one named "all"."""
    subsets = np.array([engine_id.partition("-")[0] for engine_id in history.engine_ids])
    masks = {str(subset): subsets == subset for subset in np.unique(subsets)}
    return masks | {"all": np.ones(len(subsets), np.bool_)}


def compute_nasa_score(predicted: FloatArray, actual: FloatArray) -> int:
    """The score of Saxena et al. (2008), which penalizes an overestimate more."""
    error = predicted - actual
    return round(float(np.expm1(np.where(error < 0, -error / 13, error / 10)).sum()))


def generate_incomplete_histories(
    history: History, sensor_names: Sequence[str]
) -> Iterator[tuple[str, History]]:
    """Yield named copies of `history` with data removed. Every engine keeps its last cycle."""
    last_cycle = history.cycle[history.get_last_rows()][history.engine]
    is_kept = np.random.default_rng(0).random(len(history)) >= 0.3
    yield "30% of cycles missing", history.select_rows(is_kept | (history.cycle == last_cycle))
    truncated = history.select_rows(history.cycle > 0.4 * last_cycle)
    yield "first 40% missing", truncated
    first_cycle = truncated.cycle[np.searchsorted(truncated.engine, truncated.engine)]
    renumbered = replace(truncated, cycle=truncated.cycle - first_cycle + 1)
    counted = replace(renumbered, counted_engine_ids=frozenset(history.engine_ids))
    yield "first 40% missing, no cycles", counted
    yield "first 40% missing, cycles reported from 1", renumbered
    for column, name in enumerate(sensor_names):
        is_missing = np.arange(len(sensor_names)) == column
        yield f"no {name}", replace(history, sensors=np.where(is_missing, np.nan, history.sensors))


def _score_test_engines(lives: FloatArray, true_lives: FloatArray) -> dict[str, float]:
    has_life = np.isfinite(lives[:, MEDIAN])
    lives, true_lives = lives[has_life], true_lives[has_life]
    restricted_mean = lives[:, RESTRICTED_MEAN]
    return {
        "engines with a life": len(lives),
        f"RMSE, cap {PAPER_LIFE_CAP}": compute_restricted_rmse(lives, true_lives, PAPER_LIFE_CAP),
        f"cap {COMMON_LIFE_CAP}": compute_rmse(
            restricted_mean.clip(max=COMMON_LIFE_CAP), true_lives.clip(max=COMMON_LIFE_CAP)
        ),
        "no cap (median)": compute_rmse(lives[:, MEDIAN], true_lives),
        "NASA score": compute_nasa_score(restricted_mean, true_lives.clip(max=PAPER_LIFE_CAP)),
        f"width, cap {COMMON_LIFE_CAP}": compute_interval_width(lives, COMMON_LIFE_CAP),
        "coverage, %": compute_coverage(lives, true_lives),
    }


def _evaluate_robustness(
    bundle: Bundle, test: History, true_lives: FloatArray
) -> dict[str, dict[str, float]]:
    sensor_names = [sensor.name for sensor in bundle.manifest.sensors]
    histories, report = generate_incomplete_histories(test, sensor_names), {}
    for name, history in track(
        histories, "Incomplete records", len(sensor_names) + 4, console=Console(stderr=True)
    ):
        lives = replay_history(bundle, history).final_lives
        has_life = np.isfinite(lives[:, MEDIAN])
        lives, actual = lives[has_life], true_lives[has_life]
        report[name] = {
            "engines with no life": int((~has_life).sum()),
            f"RMSE, cap {PAPER_LIFE_CAP}": compute_restricted_rmse(lives, actual, PAPER_LIFE_CAP),
            f"width, cap {COMMON_LIFE_CAP}": compute_interval_width(lives, COMMON_LIFE_CAP),
            "coverage, %": compute_coverage(lives, actual),
        }
    return report


def _save_plots(
    bundle: Bundle, test: History, true_lives: FloatArray, output_directory: Path
) -> None:
    replay = replay_history(bundle, test)
    failure_cycles = test.cycle[test.get_last_rows()] + true_lives
    remaining_cycles = failure_cycles[replay.engine] - replay.cycle
    # Plot the engine of each subset whose record ends closest to its failure.
    indices = [
        int(np.where(mask, true_lives, np.inf).argmin())
        for mask in build_subset_masks(test).values()
    ]
    engines = {test.engine_ids[index]: index for index in indices}
    output_directory.mkdir(parents=True, exist_ok=True)
    plot_life_trajectories(replay, remaining_cycles, engines, output_directory / "life.png")
    has_life = np.isfinite(replay.lives[:, MEDIAN])
    plot_life_errors(
        replay.lives[has_life],
        remaining_cycles[has_life],
        PAPER_LIFE_CAP,
        output_directory / "life-errors.png",
    )
