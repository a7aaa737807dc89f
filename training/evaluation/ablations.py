"""Retrain the cmapss bundle with other seeds, with parts disabled, and on each subset alone."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from stream_monitor.bundle.loader import Bundle, load_unverified_bundle
from stream_monitor.bundle.manifest import LifeModel
from training import cmapss
from training.engine import load_spec
from training.evaluation.cmapss import PAPER_LIFE_CAP, build_subset_masks
from training.evaluation.run_to_failure import (
    FAN_OR_HPC_ACCURACY_KEY,
    HPC_ACCURACY_KEY,
    evaluate_run_to_failure,
)
from training.fit import fit_bundle
from training.history import History
from training.hybrid import TrainingOptions
from training.prognosis.fit import fit_life
from training.prognosis.scores import MEDIAN, compute_coverage, compute_restricted_rmse
from training.replay import replay_history

SEEDS = (0, 1, 2)


def evaluate_ablations(data_directory: Path, effort: float) -> dict[str, Any]:
    """Run eleven trainings, each at `effort`, and return their scores as one table."""
    title = f"test RMSE at cap {PAPER_LIFE_CAP}, effort {effort:g}"
    return {title: dict(_generate_ablation_rows(data_directory, effort))}


def _generate_ablation_rows(
    data_directory: Path, effort: float
) -> Iterator[tuple[str, dict[str, float]]]:
    spec, default_options = load_spec("cmapss"), TrainingOptions(effort=effort)
    training = cmapss.load_training_history(data_directory)
    configurations = {f"seed {seed}": (seed, default_options) for seed in SEEDS} | {
        "no disequilibrium loss": (0, replace(default_options, disequilibrium=False)),
        "no fusion training": (0, replace(default_options, fusion=False)),
        "no simulated pre-training": (0, replace(default_options, simulation=False)),
    }
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        for name, (seed, options) in configurations.items():
            bundle = fit_bundle(spec, training, seed, directory, options)
            life_report = bundle.manifest.trained_on["life"]
            yield name, _score_bundle(bundle, data_directory, training, life_report)
            if (seed, options) == (0, default_options):
                bundle = _replace_life_model(bundle, None)
                life = fit_life(bundle, training, spec.life, seed, use_synthetic_lives=False)
                bundle = _replace_life_model(bundle, life.model)
                scores = _score_bundle(bundle, data_directory, training, life.report)
                yield "no simulated lives", scores
        subset_errors = {}
        for subset in cmapss.SUBSETS:
            history = cmapss.load_training_history(data_directory, [subset])
            bundle = fit_bundle(spec, history, 0, directory, default_options)
            subset_errors[subset] = _score_test_subsets(bundle, data_directory, [subset])[subset]
        yield "each subset alone", subset_errors


def _replace_life_model(bundle: Bundle, life: LifeModel | None) -> Bundle:
    manifest = msgspec.structs.replace(bundle.manifest, life=life)
    return load_unverified_bundle(bundle.directory, manifest)


def _score_bundle(
    bundle: Bundle, data_directory: Path, training: History, life_report: dict[str, Any]
) -> dict[str, float]:
    run_to_failure = evaluate_run_to_failure(bundle, training)
    return _score_test_subsets(bundle, data_directory, cmapss.SUBSETS) | {
        "cross-validated": life_report["held-out engines"]["all"]["RMSE of the restricted mean"],
        "hpc named, %": run_to_failure[HPC_ACCURACY_KEY],
        "fan told from hpc, %": run_to_failure[FAN_OR_HPC_ACCURACY_KEY],
    }


def _score_test_subsets(
    bundle: Bundle, data_directory: Path, subsets: Sequence[str]
) -> dict[str, float]:
    test = cmapss.load_test_history(data_directory, subsets)
    true_lives = cmapss.load_true_lives(data_directory, subsets)
    lives = replay_history(bundle, test).final_lives
    has_life = np.isfinite(lives[:, MEDIAN])
    errors = {
        subset: compute_restricted_rmse(
            lives[mask & has_life], true_lives[mask & has_life], PAPER_LIFE_CAP
        )
        for subset, mask in build_subset_masks(test).items()
    }
    return errors | {
        "coverage, %": compute_coverage(lives, true_lives),
        "engines with no life": int((~has_life).sum()),
    }
