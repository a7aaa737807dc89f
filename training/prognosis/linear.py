"""Remaining life by censored linear (Tobit) regression, for fleets with few removals.

If an engine is first observed in mid-life, its run length and initial baseline are unknown. There
is therefore one regression for each tier of available information:

0. The engine was observed from new.
1. Two shop visits were observed.
2. The start of the current run is known.
3. None of these holds.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from stream_monitor.arrays import BoolArray, FloatArray, IntArray
from stream_monitor.pipeline.prognosis.life_summary import BASELINE_WINDOW, LifeFeature
from training.prognosis.distribution import LifeForecast
from training.prognosis.examples import LifeExamples
from training.prognosis.tobit import fit_tobit_ridge
from training.prognosis.unknown_age import find_unknown_ages

CURRENT_HEALTH_WINDOW = 3  # the index of the moving average that is used as current health
# Both are multiples of the mean remaining life.
MAX_UNOBSERVED_FRACTION = 0.05  # for an engine to count as observed from new
OFFSET_FACTOR = 10.0  # LifeForecast.offset; this large, errors do not grow with the life
RIDGE_PENALTIES = (0.01, 0.1, 1.0)  # the candidates, for standardized health terms
MIN_REMOVALS = 6
MAX_REGRESSION_ROWS = 6000

# By tier: the maintenance terms, which are all used, and the health terms, of which at most one is.
MAINTENANCE_TERMS = (
    ("run_length", "previous_run", "visit_count"),
    ("run_length", "previous_run"),
    ("run_length",),
    (),
)
HEALTH_TERMS = (
    ("component_health", "component_health_change", "wear", "wear_change"),
    *[("component_health", "wear")] * 3,
)


class RegressionTerms(nn.Module):
    """Maps features to the design matrix of all candidate terms."""

    to_component_health: Tensor

    def __init__(
        self, examples: LifeExamples, to_component_health: FloatArray, has_visits: bool
    ) -> None:
        """`to_component_health` (k, modes) maps wear modes to the renewed components' health.

        `has_visits` is true if a removal is a shop visit, and false if it is a failure.
        """
        super().__init__()
        self.register_buffer(
            "to_component_health", torch.tensor(to_component_health.T, dtype=torch.float32)
        )
        self.mean_life = float(examples.remaining_cycles.mean())
        self.has_visits, self.mode_count = has_visits, to_component_health.shape[1]

    def compute_terms(self, features: Tensor) -> dict[str, Tensor]:
        """Return each term's (n, k) columns, by name."""

        def get_columns(start: int, count: int = 1) -> Tensor:
            return features[:, int(start) : int(start) + count]

        def get_window_mean(window: int) -> Tensor:
            return get_columns(LifeFeature.MEANS + window * self.mode_count, self.mode_count)

        wear = get_window_mean(CURRENT_HEALTH_WINDOW)
        wear_change = wear - get_window_mean(BASELINE_WINDOW)
        visit_count = get_columns(LifeFeature.VISIT_COUNT)
        previous_run_length = get_columns(LifeFeature.PREVIOUS_RUN_LENGTH)
        return {
            "run_length": get_columns(LifeFeature.RUN_LENGTH),
            "visit_count": visit_count,
            "previous_run": torch.cat([previous_run_length, visit_count.clamp(max=1)], dim=1),
            "wear": wear,
            "wear_change": wear_change,
            "component_health": wear @ self.to_component_health,
            "component_health_change": wear_change @ self.to_component_health,
        }

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat(list(self.compute_terms(features).values()), dim=1)

    def compute_tiers(self, features: Tensor) -> Tensor:
        unobserved_cycles = features[:, LifeFeature.UNOBSERVED_CYCLES.value]
        is_late_start = unobserved_cycles > MAX_UNOBSERVED_FRACTION * self.mean_life
        is_age_unknown = find_unknown_ages(features)
        visit_count = features[:, LifeFeature.VISIT_COUNT.value].clamp(max=2)
        tiers = 3 - visit_count if self.has_visits else 2 + is_age_unknown.float()
        return ((is_late_start | is_age_unknown) * tiers).long()


class TierRegression(NamedTuple):
    coefficients: FloatArray  # (terms + 1,) with the intercept last
    rmse: float  # cycles, out of fold
    uses_health: bool
    held_out_predictions: FloatArray  # (n,) cycles, out of fold


class LinearLifeModel(nn.Module):
    """Maps features to a forecast, with the regression of each row's tier."""

    coefficients: Tensor  # (terms + 1, tiers)
    rmse: Tensor  # (tiers,)

    def __init__(self, terms: RegressionTerms, regressions: Sequence[TierRegression]) -> None:
        super().__init__()
        self.terms = terms
        self.description = "censored linear regression on " + (
            "age, shop visits and wear"
            if regressions[0].uses_health
            else "age and shop visits alone"
        )
        coefficients = np.array([regression.coefficients for regression in regressions], np.float32)
        self.register_buffer("coefficients", torch.from_numpy(coefficients.T.copy()))
        self.register_buffer("rmse", torch.tensor([regression.rmse for regression in regressions]))

    def forward(self, features: Tensor) -> LifeForecast:
        predictions = self.terms(features) @ self.coefficients[:-1] + self.coefficients[-1]
        return self.build_forecast(predictions, self.terms.compute_tiers(features))

    def build_forecast(self, predictions: Tensor, tiers: Tensor) -> LifeForecast:
        """`predictions` is (n, tiers), and `tiers` (n,) selects one column for each row."""
        offset = OFFSET_FACTOR * self.terms.mean_life
        shifted = predictions.gather(1, tiers[:, None])[:, 0].clamp(min=0) + offset
        return LifeForecast(torch.log(shifted), self.rmse[tiers] / shifted, 0 * shifted, offset)


def fit_linear_model(
    terms: RegressionTerms, examples: LifeExamples, folds: IntArray, removed_engine_count: int
) -> tuple[LinearLifeModel, LifeForecast]:
    """Return the model, and the out-of-fold forecast of `examples`. `folds` is (n,).

    A health term is used only if it lowers the out-of-fold RMSE by more than one standard error.
    With two or three engines, a sensor's offset is confounded with wear.
    """
    features = torch.from_numpy(examples.features)
    columns_by_term, tiers = terms.compute_terms(features), terms.compute_tiers(features)
    term_of_column = np.repeat(
        list(columns_by_term), [columns.shape[1] for columns in columns_by_term.values()]
    )
    design = terms(features).double().numpy()
    relative_standard_error = (2 * removed_engine_count) ** -0.5
    regressions: list[TierRegression] = []
    for tier in reversed(range(len(MAINTENANCE_TERMS))):
        mask = tiers.numpy() <= tier
        if regressions and examples.select_rows(mask).removal_count < MIN_REMOVALS:
            regressions.insert(0, regressions[0])
            continue
        mask &= np.cumsum(mask) % (mask.sum() // MAX_REGRESSION_ROWS + 1) == 0
        base_penalty = np.where(np.isin(term_of_column, MAINTENANCE_TERMS[tier]), 1e-6, np.inf)
        health_penalties = [
            np.where(term_of_column == term, ridge, base_penalty)
            for term in HEALTH_TERMS[tier]
            for ridge in RIDGE_PENALTIES
        ]
        without_health, *with_health = (
            _cross_validate_regression(design, examples, folds, mask, penalty)
            for penalty in (base_penalty, *health_penalties)
        )
        best = min(with_health, key=lambda regression: regression.rmse)
        is_significant = best.rmse < without_health.rmse * (1 - relative_standard_error)
        regressions.insert(0, best if is_significant else without_health)
    model = LinearLifeModel(terms, regressions)
    predictions = np.column_stack([regression.held_out_predictions for regression in regressions])
    return model, model.build_forecast(torch.from_numpy(predictions.astype(np.float32)), tiers)


def _cross_validate_regression(
    design: FloatArray,
    examples: LifeExamples,
    folds: IntArray,
    mask: BoolArray,
    penalty: FloatArray,
) -> TierRegression:
    """Fit the rows in `mask`. `penalty` has a value for each column; infinity excludes it."""

    def fit_rows(rows: BoolArray) -> FloatArray:
        return fit_tobit_ridge(
            design[rows], examples.remaining_cycles[rows], examples.event_observed[rows], penalty
        )

    predictions = np.empty(len(design))
    for is_held_out in np.unique(folds)[:, None] == folds:
        is_training = mask & ~is_held_out
        coefficients = fit_rows(is_training if examples.event_observed[is_training].any() else mask)
        predictions[is_held_out] = design[is_held_out] @ coefficients[:-1] + coefficients[-1]
    error = (examples.remaining_cycles - predictions.clip(min=0))[mask]
    # A censored example is scored only if it already exceeds its prediction.
    is_scored = examples.event_observed[mask] | (error > 0)
    rmse = max(float(np.sqrt(np.mean(error[is_scored] ** 2))), 1.0)
    uses_health = bool(np.isin(penalty, RIDGE_PENALTIES).any())
    return TierRegression(fit_rows(mask), rmse, uses_health, predictions)
