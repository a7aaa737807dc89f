"""A cross-validation ensemble: one net for each fold, all of which go into the bundle."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from rich.console import Console
from rich.progress import track

from stream_monitor.arrays import BoolArray, IntArray
from stream_monitor.pipeline.admission.rows import RowKind
from training.prognosis.distribution import LifeForecast, concatenate_forecasts
from training.prognosis.examples import LabeledHistory, LifeExamples, concatenate_examples
from training.prognosis.net import LifeNetEnsemble, LifeNetScaler, train_net
from training.prognosis.wear_curves import (
    WearCurves,
    fit_curve_mixture,
    fit_wear_curves,
    sample_lives,
)

MIN_REMOVALS = 40
# If a smaller fraction of the engines ran to removal, their curves are a biased sample.
MIN_COMPLETE_FRACTION = 0.9

# Training with synthetic lives, which are sampled anew for each epoch.
EPOCH_COUNT = 80  # at an effort of 1
PILOT_EPOCH_COUNT = 2  # of a first fit, which shows whether the nets can be the best model
SYNTHETIC_READINGS_PER_EPOCH = 500_000
SYNTHETIC_KEEP_FRACTION = 0.25  # used as examples; consecutive readings are nearly redundant
REAL_READINGS_PER_EPOCH = 16_000
WEIGHT_DECAY = 0.02

# Training without them overfits quickly, so it is short and strongly regularized.
REAL_ONLY_EPOCH_COUNT = 15
REAL_ONLY_READINGS_PER_RUN = 70  # in each epoch
REAL_ONLY_WEIGHT_DECAY = 1.0


def can_synthesize_lives(history: LabeledHistory) -> bool:
    """Wear curves describe only engines that run from new to removal with no maintenance."""
    has_maintenance = np.isin(history.kind, (RowKind.WASH, RowKind.SHOP_VISIT)).any()
    complete_fraction = len(history.find_complete_lives()) / history.engine_count
    return not has_maintenance and complete_fraction >= MIN_COMPLETE_FRACTION


def fit_ensemble(
    history: LabeledHistory,
    examples: LifeExamples,
    fold_of_run: IntArray,
    horizon: float,
    offset: float,
    synthetic_epoch_count: int,
    rng: np.random.Generator,
) -> tuple[LifeNetEnsemble, LifeForecast]:
    """Return the model, and the out-of-fold forecast of `examples`, which are sorted by fold.

    If `synthetic_epoch_count` is 0, no synthetic lives are used.
    """
    scaler = LifeNetScaler(history.build_augmented_examples(history.is_reading, rng), offset)
    curves = fit_wear_curves(history) if synthetic_epoch_count else None
    epoch_count = synthetic_epoch_count or REAL_ONLY_EPOCH_COUNT
    weight_decay = WEIGHT_DECAY if curves else REAL_ONLY_WEIGHT_DECAY
    example_folds = fold_of_run[examples.run]
    nets, forecasts = [], []
    for fold in track(np.unique(example_folds), "Remaining life", console=Console(stderr=True)):
        sample_epoch = _make_epoch_sampler(history, curves, fold_of_run[history.run] != fold, rng)
        net = train_net(sample_epoch, scaler, epoch_count, weight_decay, horizon)
        held_out_features = torch.from_numpy(examples.features[example_folds == fold])
        forecasts.append(LifeNetEnsemble(scaler, [net])(held_out_features))
        nets.append(net)
    return LifeNetEnsemble(scaler, nets), concatenate_forecasts(forecasts)


def _make_epoch_sampler(
    history: LabeledHistory,
    curves: WearCurves | None,
    training_mask: BoolArray,
    rng: np.random.Generator,
) -> Callable[[], LifeExamples]:
    """Return a function that samples one epoch's examples from the rows in `training_mask`."""

    def sample_real_examples(count: int) -> LifeExamples:
        mask = history.sample_readings(training_mask, count, rng)
        return history.build_augmented_examples(mask, rng)

    if curves is None:
        run_count = len(np.unique(history.run[training_mask]))
        count = max(REAL_ONLY_READINGS_PER_RUN * run_count, REAL_READINGS_PER_EPOCH)
        return partial(sample_real_examples, count)
    mixture = fit_curve_mixture(curves, np.isin(curves.engine, history.engine[training_mask]), rng)

    def sample_mixed_examples() -> LifeExamples:
        lives = sample_lives(mixture, SYNTHETIC_READINGS_PER_EPOCH, rng)
        mask = rng.random(len(lives.cycle)) < SYNTHETIC_KEEP_FRACTION
        synthetic = lives.build_augmented_examples(mask, rng)
        return concatenate_examples([synthetic, sample_real_examples(REAL_READINGS_PER_EPOCH)])

    return sample_mixed_examples
