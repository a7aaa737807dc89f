"""Fit each life model that a fleet has enough removals for, and select the best out of fold."""

from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from stream_monitor.arrays import BoolArray, FloatArray, IntArray
from training.prognosis import ensemble, kernel, linear
from training.prognosis.distribution import LifeForecast
from training.prognosis.examples import LabeledHistory, LifeExamples, concatenate_examples
from training.prognosis.unknown_age import AgeSwitch, select_forecasts
from training.prognosis.wear_modes import estimate_noise_whitening

FOLD_COUNT = 4
OFFSET_FACTOR = 0.15  # LifeForecast.offset, as a multiple of the mean remaining life
# Caps one example's loss, so that a single outlying engine cannot decide the model selection.
MAX_NEGATIVE_LOG_LIKELIHOOD = 12.0
# Nats per example, over the best other model; above it the nets get no full training. That training
# lowers their loss by about 0.12 on C-MAPSS.
MAX_PILOT_EXCESS_LOSS = 0.2
AUGMENTED_FRACTION = 0.25  # of the kernel regression's examples
UNKNOWN_AGE_SAMPLE_COUNT = 12  # of each engine's first reading


class LifeCandidate(NamedTuple):
    description: str
    model: nn.Module  # maps features to a LifeForecast
    held_out_forecast: LifeForecast


def assign_folds(history: LabeledHistory, rng: np.random.Generator) -> IntArray:
    """Return each run's fold. Folds are grouped by engine, unless only one engine has removals."""
    has_several_engines = len(np.unique(history.engine[history.event_observed])) > 1
    group = history.engine if has_several_engines else history.run
    # Round-robin assignment, with the groups that have a removal first, stratifies the folds.
    has_removal = np.bincount(group, history.event_observed) > 0
    rank = np.lexsort((rng.random(len(has_removal)), ~has_removal)).argsort()
    fold_of_run = np.zeros(history.run.max() + 1, np.int64)
    fold_of_run[history.run] = rank[group] % FOLD_COUNT
    return fold_of_run


def select_model(
    history: LabeledHistory,
    examples: LifeExamples,
    fold_of_run: IntArray,
    modes_to_health: FloatArray,
    horizon: float,
    synthetic_effort: float,
    rng: np.random.Generator,
) -> LifeCandidate:
    """Return the candidate with the highest out-of-fold likelihood of `examples`."""
    candidates = [_fit_linear_candidate(history, examples, fold_of_run, modes_to_health)]
    offset = OFFSET_FACTOR * float(examples.remaining_cycles.mean())
    if examples.removal_count >= kernel.MIN_REMOVALS:
        candidates.append(_fit_kernel_candidate(history, examples, fold_of_run, offset, rng))

    def compute_validation_loss(candidate: LifeCandidate) -> float:
        losses = candidate.held_out_forecast.compute_negative_log_likelihood(
            torch.from_numpy(examples.remaining_cycles), torch.from_numpy(examples.event_observed)
        )
        return float(losses.clamp(max=MAX_NEGATIVE_LOG_LIKELIHOOD).mean())

    def fit_nets(synthetic_epoch_count: int) -> LifeCandidate:
        description = f"{FOLD_COUNT} nets, trained on the runs"
        if synthetic_epoch_count:
            description += " and on lives drawn from their curves"
        nets, forecast = ensemble.fit_ensemble(
            history, examples, fold_of_run, horizon, offset, synthetic_epoch_count, rng
        )
        return LifeCandidate(description, nets, forecast)

    if examples.removal_count >= ensemble.MIN_REMOVALS:
        best_loss = min(map(compute_validation_loss, candidates))
        pilot = fit_nets(ensemble.PILOT_EPOCH_COUNT if synthetic_effort else 0)
        candidates.append(pilot)
        epoch_count = round(synthetic_effort * ensemble.EPOCH_COUNT)
        is_promising = compute_validation_loss(pilot) < best_loss + MAX_PILOT_EXCESS_LOSS
        if is_promising and epoch_count > ensemble.PILOT_EPOCH_COUNT:
            candidates.append(fit_nets(epoch_count))
    return min(candidates, key=compute_validation_loss)


def _fit_linear_candidate(
    history: LabeledHistory,
    examples: LifeExamples,
    fold_of_run: IntArray,
    modes_to_health: FloatArray,
) -> LifeCandidate:
    # A component has two rows of health: efficiency and flow.
    renewed_rows = [
        row for row in range(len(modes_to_health)) if history.renewed_components >> row // 2 & 1
    ]
    to_component_health = (
        modes_to_health[renewed_rows] if renewed_rows else np.eye(1, len(history.projection))
    )
    terms = linear.RegressionTerms(examples, to_component_health, has_visits=bool(renewed_rows))
    removed_engine_count = len(np.unique(history.engine[history.event_observed]))
    linear_model, forecast = linear.fit_linear_model(
        terms, examples, fold_of_run[examples.run], removed_engine_count
    )
    return LifeCandidate(linear_model.description, linear_model, forecast)


def _fit_kernel_candidate(
    history: LabeledHistory,
    examples: LifeExamples,
    fold_of_run: IntArray,
    offset: float,
    rng: np.random.Generator,
) -> LifeCandidate:
    def sample_readings(fraction: float) -> BoolArray:
        count = round(fraction * kernel.MAX_REGRESSION_ROWS)
        return history.sample_readings(history.is_reading, count, rng)

    complete = history.build_examples(sample_readings(1 - AUGMENTED_FRACTION))
    augmented = history.build_augmented_examples(sample_readings(AUGMENTED_FRACTION), rng)
    known = concatenate_examples([complete, augmented])
    known = known.select_rows(~known.is_age_unknown)
    unknown = history.build_unknown_age_examples(sample_readings(1), UNKNOWN_AGE_SAMPLE_COUNT, rng)
    metric = kernel.fit_wear_metric(complete, estimate_noise_whitening(history))

    def fit_regression(training: LifeExamples, mask: BoolArray) -> tuple[nn.Module, LifeForecast]:
        return kernel.fit_kernel_model(training, metric, examples, mask, fold_of_run, offset, rng)

    model, forecast = fit_regression(unknown, examples.is_age_unknown)
    if known.removal_count:
        known_model, known_forecast = fit_regression(known, ~examples.is_age_unknown)
        model = AgeSwitch(known_model, model)
        forecast = select_forecasts(torch.from_numpy(examples.features), known_forecast, forecast)
    return LifeCandidate("kernel regression on age, wear and mean power", model, forecast)
