"""Remaining life by censored kernel ridge regression, for fleets with tens of removals.

A fleet with several failure modes has too few lives of each for a net to learn them separately.
The size of an engine's wear, measured from the fleet's new engines, and its growth mean nearly the
same in every mode. So the kernel is a radial basis function of those norms, of age and of the mean
power. It is multiplied by a linear kernel of the mean power and of the wear's direction, which lets
each of them stretch the life.

The constants were chosen by cross-validation on N-CMAPSS's 60 development engines.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.cluster.vq import kmeans2
from torch import Tensor, nn

from stream_monitor.arrays import BoolArray, FloatArray, IntArray
from stream_monitor.pipeline.prognosis.life_summary import (
    BASELINE_WINDOW,
    EWMA_TIME_CONSTANTS,
    RUN_WINDOW,
    WINDOW_COUNT,
    LifeFeature,
)
from training.prognosis.block_sum import sum_blocks
from training.prognosis.distribution import LifeForecast
from training.prognosis.examples import LifeExamples
from training.prognosis.tobit import fit_tobit_ridge

MIN_REMOVALS = 20
MAX_REGRESSION_ROWS = 8000
CENTER_COUNT = 32  # of the Nyström approximation
INVERSE_SQUARED_LENGTH = 0.7  # per mean squared difference of the standardized inputs
AGE_WEIGHT = 3.0  # of the standardized age, relative to the other inputs
MIN_INPUT_STD = 0.05  # keeps a nearly constant input, such as a steady power, from adding noise
JITTER = 1e-4  # added to the kernel's eigenvalues, so that float32 suffices
LINEAR_KERNEL_STD = 0.3  # of the power and the direction, relative to the constant term
MIN_DIRECTED_WEAR = 3.0  # σ of one reading; the direction of smaller wear is shrunk to zero
SHORT_WINDOW_FRACTION = 1 / 8  # of the mean remaining life
RIDGE_PENALTIES = (0.03, 0.1, 0.3)  # the candidates, in runs
MIN_SCALE = 0.02  # of a forecast
NEW_ENGINE_FRACTION = 0.3  # of the examples; the youngest, whose mean is the origin of wear


class WearMetric(NamedTuple):
    """The size of wear is the norm of (modes − `origin`) @ `noise_whitening`."""

    origin: FloatArray  # (modes,)
    noise_whitening: FloatArray  # (modes, modes)


def fit_wear_metric(examples: LifeExamples, noise_whitening: FloatArray) -> WearMetric:
    run_length = examples.features[:, LifeFeature.RUN_LENGTH]
    is_new = run_length <= np.quantile(run_length, NEW_ENGINE_FRACTION)
    shortest_window = examples.features[is_new, LifeFeature.MEANS :][:, : len(noise_whitening)]
    return WearMetric(shortest_window.mean(axis=0), noise_whitening)


class KernelTerms(nn.Module):
    """Maps features to a design matrix whose coefficients have a unit prior."""

    origin: Tensor
    noise_whitening: Tensor
    input_mean: Tensor
    input_scale: Tensor
    linear_mean: Tensor
    linear_scale: Tensor
    centers: Tensor  # (centers, inputs)
    whitening: Tensor  # (centers, centers)

    def __init__(
        self, examples: LifeExamples, metric: WearMetric, rng: np.random.Generator
    ) -> None:
        super().__init__()
        features = torch.from_numpy(examples.features)
        time_constant = SHORT_WINDOW_FRACTION * (examples.remaining_cycles.mean() + 1)
        ratios = EWMA_TIME_CONSTANTS[: RUN_WINDOW - 1] / time_constant
        self.short_window = int(abs(np.log(ratios)).argmin())
        self.mode_count = len(metric.origin)
        self.register_buffer("origin", torch.from_numpy(metric.origin).float())
        self.register_buffer("noise_whitening", torch.from_numpy(metric.noise_whitening).float())
        inputs, linear_inputs = self._compute_inputs(features)
        self.input_count = inputs.shape[1]
        self.register_buffer("input_mean", inputs.mean(dim=0))
        self.register_buffer("input_scale", 1 / inputs.std(dim=0).clamp(min=MIN_INPUT_STD))
        self.input_scale[0] *= AGE_WEIGHT
        self.register_buffer("linear_mean", linear_inputs.mean(dim=0))
        self.register_buffer("linear_scale", torch.full_like(self.linear_mean, LINEAR_KERNEL_STD))
        self.linear_scale[0] /= linear_inputs[:, 0].std().clamp(min=MIN_INPUT_STD)
        standardized = ((inputs - self.input_mean) * self.input_scale).numpy()
        centers = kmeans2(standardized, CENTER_COUNT, minit="++", rng=rng)[0]
        self.register_buffer("centers", torch.from_numpy(centers).float())
        eigenvalues, eigenvectors = torch.linalg.eigh(self._compute_kernel(self.centers))
        self.register_buffer("whitening", eigenvectors * (eigenvalues + JITTER).rsqrt())

    def forward(self, features: Tensor) -> Tensor:
        inputs, linear_inputs = self._compute_inputs(features)
        inputs = (inputs - self.input_mean) * self.input_scale
        basis = self._compute_kernel(inputs) @ self.whitening
        linear_inputs = (linear_inputs - self.linear_mean) * self.linear_scale
        products = (basis[:, :, None] * linear_inputs[:, None]).flatten(1)
        return torch.cat([inputs, basis, products], dim=1)

    def _compute_inputs(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the inputs of the radial kernel, and those of the linear one."""
        means = features[:, LifeFeature.MEANS.value :].reshape(-1, WINDOW_COUNT, self.mode_count)
        means = (means - self.origin) @ self.noise_whitening
        short, long = means[:, self.short_window], means[:, self.short_window + 1]
        run, baseline = means[:, RUN_WINDOW], means[:, BASELINE_WINDOW]
        wear = [short, short - baseline, long - baseline, short - long, long - run]
        norms = torch.log(1 + sum_blocks(torch.cat(wear, dim=1) ** 2, self.mode_count, len(wear)))
        direction = long * (MIN_DIRECTED_WEAR**2 + sum_blocks(long * long, self.mode_count)).rsqrt()
        power = features[:, LifeFeature.MEAN_POWER.value, None]
        return (
            torch.cat([features[:, LifeFeature.RUN_LENGTH.value, None], power, norms], dim=1),
            torch.cat([power, direction], dim=1),
        )

    def _compute_kernel(self, inputs: Tensor) -> Tensor:
        difference = (inputs[:, None] - self.centers).flatten(1)
        distance = sum_blocks(difference * difference, self.input_count, CENTER_COUNT)
        return torch.exp(-INVERSE_SQUARED_LENGTH / self.input_count * distance)


class KernelLifeModel(nn.Module):
    """Maps features to a forecast. The regression's target is log(life + `mean_life`)."""

    coefficients: Tensor  # (terms + 1,) with the intercept last

    def __init__(
        self, terms: KernelTerms, coefficients: FloatArray, mean_life: float, offset: float
    ) -> None:
        super().__init__()
        self.terms, self.mean_life, self.offset = terms, mean_life, offset
        self.register_buffer("coefficients", torch.from_numpy(coefficients).float())
        self.scale_intercept, self.scale_slope = MIN_SCALE, 0.0

    def forward(self, features: Tensor) -> LifeForecast:
        prediction = self.terms(features) @ self.coefficients[:-1, None] + self.coefficients[-1]
        return self.build_forecast(prediction[:, 0])

    def build_forecast(self, prediction: Tensor) -> LifeForecast:
        location = torch.log((torch.exp(prediction) - self.mean_life).clamp(min=0) + self.offset)
        scale = (self.scale_intercept + self.scale_slope * location).clamp(min=MIN_SCALE)
        return LifeForecast(location, scale, 0 * location, self.offset)

    def fit_scale(self, held_out_prediction: Tensor, examples: LifeExamples) -> None:
        """Regress the size of the uncensored errors on the location."""
        location = self.build_forecast(held_out_prediction).location.numpy()
        error = abs(np.log(examples.remaining_cycles + self.offset) - location)
        mask = examples.event_observed
        line = np.polyfit(location[mask], np.sqrt(np.pi / 2) * error[mask], 1)
        self.scale_slope, self.scale_intercept = line.tolist()


def fit_kernel_model(
    training: LifeExamples,
    metric: WearMetric,
    examples: LifeExamples,
    is_scored: BoolArray,
    fold_of_run: IntArray,
    offset: float,
    rng: np.random.Generator,
) -> tuple[KernelLifeModel, LifeForecast]:
    """Fit `training`, and return the model with the out-of-fold forecast of `examples`.

    Those in `is_scored` select the ridge penalty and set the scale.
    """
    terms, mean_life = (
        KernelTerms(training, metric, rng),
        float(training.remaining_cycles.mean()),
    )
    design = terms(torch.from_numpy(training.features)).double().numpy()
    held_out_design = terms(torch.from_numpy(examples.features)).numpy()
    target = np.log(training.remaining_cycles + mean_life)
    variance = design.var(axis=0) + 1e-12  # `fit_tobit_ridge` standardizes the columns

    def fit_rows(mask: BoolArray, ridge: float) -> FloatArray:
        penalty = ridge / len(np.unique(training.run[mask])) / variance
        return fit_tobit_ridge(design[mask], target[mask], training.event_observed[mask], penalty)

    def predict_out_of_fold(ridge: float) -> Tensor:
        prediction = np.empty(len(held_out_design), np.float32)
        for fold in np.unique(fold_of_run[examples.run]):
            coefficients = fit_rows(fold_of_run[training.run] != fold, ridge)
            mask = fold_of_run[examples.run] == fold
            prediction[mask] = held_out_design[mask] @ coefficients[:-1] + coefficients[-1]
        return torch.from_numpy(prediction)

    def compute_squared_error(ridge: float) -> float:
        error = np.log(examples.remaining_cycles + mean_life) - predictions[ridge].numpy()
        error = np.where(examples.event_observed, error, error.clip(min=0))
        return float(np.mean(error[is_scored] ** 2))

    predictions = {ridge: predict_out_of_fold(ridge) for ridge in RIDGE_PENALTIES}
    ridge = min(predictions, key=compute_squared_error)
    model = KernelLifeModel(terms, fit_rows(np.ones(len(design), bool), ridge), mean_life, offset)
    scored_predictions = predictions[ridge][torch.from_numpy(is_scored)]
    model.fit_scale(scored_predictions, examples.select_rows(is_scored))
    return model, model.build_forecast(predictions[ridge])
