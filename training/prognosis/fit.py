"""Fit, calibrate and export the remaining-life model."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from stream_monitor.arrays import FloatArray
from stream_monitor.bundle.loader import Bundle
from stream_monitor.bundle.manifest import LifeModel
from stream_monitor.pipeline.model import get_engine_model
from stream_monitor.pipeline.prognosis.life_summary import HealthEstimate, create_life_summaries
from stream_monitor.pipeline.prognosis.margin_life import (
    build_margin_features,
    compute_margin_evidence,
    remove_step_gain,
)
from stream_monitor.pipeline.prognosis.remaining_life import (
    FROM_MARGIN_KEY,
    LIFE_NET,
    WearModes,
    estimate_reading_health,
)
from training.engine.spec import LifeSpec
from training.history import History
from training.hybrid.export import export_onnx
from training.prognosis import ensemble, linear
from training.prognosis.calibration import CalibratedLifeModel
from training.prognosis.distortion import add_distortion_guard
from training.prognosis.distribution import LifeForecast
from training.prognosis.examples import LabeledHistory, LifeExamples, concatenate_examples
from training.prognosis.foreign_changes import HealthResponse, build_health_response
from training.prognosis.margin import build_margin_modes, fit_margin_model
from training.prognosis.novelty import NoveltyGuard
from training.prognosis.offsets import OffsetRemoval
from training.prognosis.removals import (
    compute_life_labels,
    find_removal_cycles,
    list_renewed_components,
)
from training.prognosis.scores import score_by_remaining_life
from training.prognosis.selection import (
    FOLD_COUNT,
    UNKNOWN_AGE_SAMPLE_COUNT,
    assign_folds,
    select_model,
)
from training.prognosis.unknown_age import AgeRemoval
from training.prognosis.wear_modes import (
    estimate_noise_whitening,
    fit_wear_modes,
)
from training.replay import BatchTrace, trace_history

MAX_VALIDATION_READINGS = 200_000
UNKNOWN_AGE_FRACTION = 0.5  # of the validation readings, which are used again with a hidden age
# The count of output sensors dropped in each view after the first. One is the most common case.
DROPPED_SENSOR_COUNTS = (1, 1, 1, 2, 4)
NO_LIFE_TABLE_REASON = "the engine file has no [life] table"


@dataclass(frozen=True)
class LifeFit:
    """Has either a `model` or a `no_life_reason`."""

    model: LifeModel | None = None
    no_life_reason: str | None = None
    report: dict[str, Any] = field(default_factory=dict)  # for the model card
    # The inputs of the manifest's known answers, by net.
    test_inputs: dict[str, dict[str, FloatArray]] = field(default_factory=dict)


def fit_life(
    bundle: Bundle,
    history: History,
    spec: LifeSpec | None,
    seed: int,
    effort: float = 1.0,
    use_synthetic_lives: bool = True,
) -> LifeFit:
    """Write life.onnx to the directory of `bundle`, which must have all of its other parts.

    `effort` scales the training on synthetic lives. `use_synthetic_lives` is for an ablation.
    """
    if spec is None:
        return LifeFit(no_life_reason=NO_LIFE_TABLE_REASON)
    event = _format_event(spec)
    components = list_renewed_components(event, bundle.manifest.components)
    removal_count = sum(map(len, find_removal_cycles(history, components)))
    if removal_count < linear.MIN_REMOVALS:
        return LifeFit(no_life_reason=_describe_too_few_removals(removal_count, event))

    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    health_prior = np.array(bundle.manifest.correction.health_prior)
    modes, mode_count = fit_wear_modes(
        trace_history(bundle, history), len(history), health_prior, rng
    )
    traces = trace_history(bundle, history)
    with_all_modes = _label_traces(
        bundle, history, traces, components, modes, DROPPED_SENSOR_COUNTS, rng
    )
    uses_age = _has_known_ages(with_all_modes)
    if not uses_age:
        with_all_modes = replace(with_all_modes, is_counted=with_all_modes.is_reading)
    labeled = replace(with_all_modes, projection=modes.projection[:mode_count])
    mask = labeled.sample_readings(labeled.is_reading, MAX_VALIDATION_READINGS, rng)
    examples = labeled.build_examples(mask)
    if examples.removal_count < linear.MIN_REMOVALS:
        return LifeFit(no_life_reason=_describe_too_few_removals(examples.removal_count, event))
    is_sampled = mask & (rng.random(len(mask)) < UNKNOWN_AGE_FRACTION)
    unknown_ages = labeled.build_unknown_age_examples(is_sampled, UNKNOWN_AGE_SAMPLE_COUNT, rng)
    examples = concatenate_examples([examples, unknown_ages])
    fold_of_run = assign_folds(labeled, rng)
    examples = examples.select_rows(np.argsort(fold_of_run[examples.run], kind="stable"))

    synthetic_effort = (
        effort if use_synthetic_lives and ensemble.can_synthesize_lives(labeled) else 0
    )
    wear_factor = modes.prior_factor[:, :mode_count]
    modes_to_health = wear_factor @ np.linalg.inv(labeled.projection @ wear_factor)
    best = select_model(
        labeled, examples, fold_of_run, modes_to_health, spec.horizon, synthetic_effort, rng
    )
    model = CalibratedLifeModel(best.model, best.held_out_forecast, examples, spec.horizon, rng)
    # Augmentation shows that gaps and missing sensors are not novel wear.
    augmented = with_all_modes.build_augmented_examples(mask, rng)
    response = build_health_response(modes, mode_count, bundle.manifest)
    net = _add_novelty_guard(model, mode_count, with_all_modes, augmented, response, rng)
    net = add_distortion_guard(net, with_all_modes, mask, response, rng)
    if not uses_age:
        net = torch.nn.Sequential(AgeRemoval(), net)
    report = {"method": best.description, "wear modes": mode_count}
    report |= _score_by_age(model, best.held_out_forecast, examples, spec)
    parameters = modes.to_parameters() | {"renewing": labeled.renewed_components}
    return _export_life(bundle, spec, net, augmented.features, parameters, report)


def _has_known_ages(history: LabeledHistory) -> bool:
    """Whether most removals, and enough for a regression, are of engines that report a cycle."""
    is_removed = history.is_reading & history.event_observed
    removal_count = len(np.unique(history.run[is_removed]))
    known_count = len(np.unique(history.run[is_removed & ~history.is_counted]))
    return known_count >= max(removal_count / 2, linear.MIN_REMOVALS)


def _add_novelty_guard(
    model: torch.nn.Module,
    wear_mode_count: int,
    history: LabeledHistory,
    examples: LifeExamples,
    response: HealthResponse,
    rng: np.random.Generator,
) -> torch.nn.Module:
    """Keep `model` within its training distribution. `history` and `examples` have every mode."""
    whitening = estimate_noise_whitening(history)
    offset_factor = response.compute_offset_factor()
    removal = OffsetRemoval(
        examples.features, history.engine_count, offset_factor @ offset_factor.T, whitening, rng
    )
    features = removal(torch.from_numpy(examples.features)).numpy()
    engine = history.find_engines(examples)
    guard = NoveltyGuard(model, wear_mode_count, features, engine, whitening, rng)
    return torch.nn.Sequential(removal, guard)


def fit_margin_life(bundle: Bundle, history: History, spec: LifeSpec | None, seed: int) -> LifeFit:
    """As `fit_life`, for simulated engines that are retired when their EGT margin reaches zero."""
    if spec is None:
        return LifeFit(no_life_reason=NO_LIFE_TABLE_REASON)
    rng, model = np.random.default_rng(seed), get_engine_model(bundle)
    modes = build_margin_modes(model)
    examples = _build_margin_examples(bundle, history, modes, rng)
    assert model.manifest.exhaust
    fit_examples = partial(
        fit_margin_model,
        horizon=spec.horizon,
        units_per_kelvin=model.manifest.exhaust.per_kelvin,
        rng=rng,
    )
    lives, folds = np.empty((len(examples.run), 4)), examples.run % FOLD_COUNT
    for fold in np.unique(folds):
        net = fit_examples(examples.select_rows(folds != fold))
        lives[folds == fold] = net(torch.from_numpy(examples.features[folds == fold])).numpy()
    report = {"method": "the EGT margin over its rate of loss"} | _score_held_out(
        lives, examples, spec
    )
    parameters = modes.to_parameters() | {"renewing": 0, FROM_MARGIN_KEY: True}
    return _export_life(bundle, spec, fit_examples(examples), examples.features, parameters, report)


def _build_margin_examples(
    bundle: Bundle, history: History, modes: WearModes, rng: np.random.Generator
) -> LifeExamples:
    """Sample examples with the columns of `MarginFeature`, uniformly over cycles and not rows."""
    traces = list(trace_history(bundle, history))
    labeled = _label_traces(bundle, history, traces, (), modes, (), rng)
    smoothed = np.concatenate([trace.smoothed_margin for trace in traces])
    step = np.concatenate([trace.step for trace in traces])
    definition = bundle.manifest.egt
    assert definition
    nominal = np.full(len(smoothed), definition.redline - definition.hot_day)
    evidence = compute_margin_evidence(get_engine_model(bundle), nominal, smoothed, step)
    estimate = HealthEstimate(labeled.health[0], labeled.weight[0], labeled.power)
    health = remove_step_gain(estimate, modes.projection, evidence).health
    mask = labeled.is_reading
    examples = replace(labeled, health=health[None]).build_examples(mask)
    summaries = create_life_summaries(
        labeled.engine_count, len(bundle.manifest.components), health.shape[1]
    )
    features = build_margin_features(summaries, labeled.engine, mask, examples.features, evidence)
    weight = labeled.reading_interval[mask].astype(float)
    rows = rng.choice(len(weight), MAX_VALIDATION_READINGS, p=weight / weight.sum())
    return examples._replace(features=features).select_rows(rows)


def _score_by_age(
    model: CalibratedLifeModel, forecast: LifeForecast, examples: LifeExamples, spec: LifeSpec
) -> dict[str, Any]:
    """Score the held-out `forecast`, with the unknown ages apart unless they are all there is."""
    is_unknown = examples.is_age_unknown
    lives = model.summarize_forecast(forecast, torch.from_numpy(is_unknown)).numpy()
    unknown = _score_held_out(lives[is_unknown], examples.select_rows(is_unknown), spec)
    if is_unknown.all():
        return unknown
    known = _score_held_out(lives[~is_unknown], examples.select_rows(~is_unknown), spec)
    return known | {"held-out engines of unknown age": unknown["held-out engines"]}


def _score_held_out(lives: FloatArray, examples: LifeExamples, spec: LifeSpec) -> dict[str, Any]:
    observed = examples.event_observed
    return {
        "removals": examples.removal_count,
        "runs not yet ended": len(np.unique(examples.run[~observed])),
        "held-out engines": score_by_remaining_life(
            lives[observed], examples.remaining_cycles[observed], spec.horizon
        ),
    }


def _export_life(
    bundle: Bundle,
    spec: LifeSpec,
    net: torch.nn.Module,
    features: FloatArray,
    parameters: dict[str, Any],
    report: dict[str, Any],
) -> LifeFit:
    candidates = features[:: len(features) // 100 + 1]
    has_life = net(torch.from_numpy(candidates))[:, 0].isfinite().numpy()
    test_features = candidates[has_life][:: has_life.sum() // 4 + 1]
    export_onnx(
        net, bundle.directory / LIFE_NET, {"features": torch.from_numpy(test_features)}, ["life"]
    )
    model = LifeModel(
        event=_format_event(spec),
        horizon=spec.horizon,
        alert_cycles=spec.alert_cycles,
        parameters=parameters,
    )
    report = {"counts down to": model.event} | report
    return LifeFit(model, report=report, test_inputs={LIFE_NET: {"features": test_features}})


def _format_event(spec: LifeSpec) -> str:
    return f"{spec.component or ''} {spec.event}".strip().replace("_", " ")


def _label_traces(
    bundle: Bundle,
    history: History,
    traces: Iterable[BatchTrace],
    components: Sequence[str],
    modes: WearModes,
    dropped_sensor_counts: Sequence[int],
    rng: np.random.Generator,
) -> LabeledHistory:
    """Estimate every reading's health in each view, and label it with its remaining life."""
    output_count = sum(sensor.role == "output" for sensor in bundle.manifest.sensors)
    dropped_counts = np.minimum((0, *dropped_sensor_counts), output_count // 2)
    ranks = rng.random((len(dropped_counts), len(history.engine_ids), output_count)).argsort()
    is_available = ranks >= dropped_counts[:, None, None]  # (views, engines, outputs)
    columns, health, weight = [], [], []
    for trace in traces:
        estimates = [
            estimate_reading_health(modes, trace.influence, trace.residual, used, trace.power)
            for used in trace.used & is_available[:, trace.engine]
        ]
        columns.append(
            (trace.engine, trace.cycle, trace.kind, trace.subject, trace.is_counted, trace.power)
        )
        health.append([estimate.health for estimate in estimates])
        weight.append([estimate.weight for estimate in estimates])
    engine, cycle, kind, subject, is_counted, power = map(
        np.concatenate, zip(*columns, strict=True)
    )
    labels = compute_life_labels(history, components, engine, cycle)
    return LabeledHistory(
        engine=engine,
        cycle=cycle,
        kind=kind,
        subject=subject,
        is_counted=is_counted,
        run=labels.run,
        remaining_cycles=labels.remaining_cycles,
        event_observed=labels.event_observed,
        health=np.concatenate(health, axis=1),
        weight=np.concatenate(weight, axis=1),
        power=power,
        projection=modes.projection,
        renewed_components=sum(1 << bundle.manifest.components.index(name) for name in components),
    )


def _describe_too_few_removals(removal_count: int, event: str) -> str:
    event_name = "retire" if event == "failure" else "shop_visit"
    return (
        f"too few removals to learn a life from: the history has {removal_count} "
        f"({event}, recorded as a `{event_name}` event), and {linear.MIN_REMOVALS} are needed"
    )
