"""Plots of predicted against true remaining life."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from stream_monitor.arrays import BoolArray, FloatArray
from training.prognosis.scores import MEDIAN, compute_coverage, compute_restricted_rmse
from training.replay import ReplayResult

BIN_WIDTH_CYCLES = 10
MAX_PLOTTED_CYCLES = 200


def plot_life_trajectories(
    replay: ReplayResult, true_lives: FloatArray, engines: dict[str, int], path: Path
) -> None:
    """Plot life against cycle for each of `engines`, which maps a title to an engine index."""
    figure = Figure(figsize=(3.2 * len(engines), 3), layout="constrained")
    subplots = figure.subplots(1, len(engines), sharey=True, squeeze=False)[0]
    for axes, (title, engine_index) in zip(subplots, engines.items(), strict=True):
        mask = replay.engine == engine_index
        cycle, (median, low, high, _) = replay.cycle[mask], replay.lives[mask].T
        axes.fill_between(cycle, low, high, alpha=0.25, linewidth=0, label="90% interval")
        axes.plot(cycle, median, label="median")
        axes.plot(cycle, true_lives[mask], "k--", linewidth=1, label="true")
        axes.set(title=title, xlabel="cycle")
    subplots[0].set(ylabel="cycles left", ylim=(0, None))
    subplots[0].legend(frameon=False)
    figure.savefig(path, dpi=90)


def plot_life_errors(lives: FloatArray, true_lives: FloatArray, horizon: float, path: Path) -> None:
    """Plot RMSE against the true life, and coverage against the predicted and the true life."""
    figure = Figure(figsize=(12.8, 3.2), layout="constrained")
    error_axes, predicted_axes, true_axes = figure.subplots(1, 3)
    true_bins = _build_bin_masks(true_lives)
    errors = [
        compute_restricted_rmse(lives[mask], true_lives[mask], horizon)
        for mask in true_bins.values()
    ]
    error_axes.plot(list(true_bins), errors, "o-")
    error_axes.set(xlabel="true life, cycles", ylabel=f"RMSE, cap {horizon:g}", ylim=(0, None))
    for axes, bins, label in (
        (predicted_axes, _build_bin_masks(lives[:, MEDIAN]), "median"),
        (true_axes, true_bins, "true life"),
    ):
        coverages = [compute_coverage(lives[mask], true_lives[mask]) for mask in bins.values()]
        axes.plot(list(bins), coverages, "o-")
        axes.axhline(90, color="k", linestyle="--", linewidth=1)
        axes.set(xlabel=f"{label}, cycles", ylabel="within the interval, %", ylim=(60, 100))
    figure.savefig(path, dpi=90)


def _build_bin_masks(cycles: FloatArray) -> dict[float, BoolArray]:
    """Return the mask of each non-empty bin, by the bin's midpoint."""
    bin_starts = cycles // BIN_WIDTH_CYCLES * BIN_WIDTH_CYCLES
    return {
        start + BIN_WIDTH_CYCLES / 2: mask
        for start in range(0, MAX_PLOTTED_CYCLES, BIN_WIDTH_CYCLES)
        if np.any(mask := bin_starts == start)
    }
