"""Adapt the network's component causes to the removals in a fleet's history.

A removal's shift is what the engine had lost when it was removed. If its `components` name one
component, the shift is a sample of that component's signature. Failures also show how much wear
matters: an engine that fails at class L would never raise a gradual alert.
"""

from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from scipy.special import logsumexp

from stream_monitor.arrays import BoolArray, FloatArray
from stream_monitor.bundle.manifest import BLEED_VALVE, MAX_SIGNATURE_FACTORS, Cause, Mode, Network
from stream_monitor.events import validate_event
from stream_monitor.messages import Event
from stream_monitor.pipeline.correction import correct_unvalidated
from stream_monitor.pipeline.diagnosis.cause_variants import append_modes
from stream_monitor.pipeline.model import EngineModel
from training.diagnosis.parameters import COMPONENT_CLASS_EDGES
from training.engine import Engine
from training.history import History

# Readings in the median before a removal, where wear is fastest, and in that without the wear.
FINAL_READINGS, BASELINE_READINGS = 3, 10
MIN_REMOVALS = 3  # of a component, to learn from; assumed
# Fractions of a shift: the error of a simulated signature when components are compared, and the
# error that regularizes their health. Assumed.
PRIOR_SIGNATURE_ERROR, RESIDUAL_ERROR = 0.1, 0.05
SIMULATION_WEIGHT = 3.0  # removals that a simulated signature counts as; empirical, on N-CMAPSS
HEALTH_PRIOR_STD = 5.0  # %; of a health value's change by a removal; assumed
COMPONENT_PENALTY = 8.0  # χ² that a second component must explain; assumed
MIN_SHIFT_FRACTION = 0.5  # of a removal's shift, for a component to count as its cause; assumed
# Class M begins at this quantile of the sizes, this many readings before failure. On N-CMAPSS's
# development engines that gives five flights' notice; the rest is the lag of the filter and alert.
LEAD_QUANTILE, LEAD_READINGS = 0.1, 15
# The classes change only if more than this fraction of the failures were still below M by then. It
# is about 0.45 in C-MAPSS, whose alerts are timely, and 0.9 in N-CMAPSS.
MAX_LATE_FRACTION = 2 / 3


class Removals(NamedTuple):
    shift: FloatArray  # (removals, outputs) of the reference residuals, in units of noise
    lead_shift: FloatArray  # the same, `LEAD_READINGS` earlier
    found: BoolArray  # (removals, components) all false if the event names none
    is_failure: BoolArray  # (removals,)


def learn_from_removals(
    model: EngineModel, engine: Engine, network: Network, history: History, retire_is_failure: bool
) -> Network:
    """Return `network` with the signatures and classes that the removals in `history` imply."""
    removals = find_removals(model, history, retire_is_failure)
    if len(removals.shift) < MIN_REMOVALS:
        return network
    components, is_named = model.manifest.components, removals.found.any(axis=1)
    influence = model.reference.influence[0, :, : 2 * len(components)].astype(float)
    # Fusion has no labels, and bends a component's signature towards any wear that resembles it.
    cycle_influence = _compute_cycle_influence(model, engine)
    candidates = removals.found | ~is_named[:, None]
    found = np.array(
        [
            select_components(cycle_influence, np.array(network.noise), *pair)
            for pair in zip(removals.shift, candidates, strict=True)
        ]
    )
    # These two are (removals, components, 2).
    health, lead_health = (
        _estimate_health(influence, shifts, found).reshape(len(found), -1, 2)
        for shifts in (removals.shift, removals.lead_shift)
    )
    lead_size = np.linalg.norm(lead_health, axis=2)
    is_late = lead_size[removals.is_failure].max(axis=1) < COMPONENT_CLASS_EDGES[2]
    needs_lower_classes = is_late.sum() > MAX_LATE_FRACTION * len(is_late)
    # Wear below class M gave the simulated faults no direction, so inferred findings count too.
    findings = np.where(is_named[:, None], removals.found, found & needs_lower_classes)
    is_single, causes, scales = findings.sum(axis=1) == 1, list(network.causes), {}
    for index, cause in enumerate(causes):
        if cause.name not in components:
            continue
        component = components.index(cause.name)
        plane, changes = influence[:, 2 * component : 2 * component + 2], health[:, component]
        lengths = np.linalg.norm([changes @ plane.T, removals.shift], axis=2)
        is_cause = lengths[0] > MIN_SHIFT_FRACTION * lengths[1]
        # Components can have nearly the same signature, so a shift that two share is ambiguous.
        if (mask := is_cause & is_single).sum() >= MIN_REMOVALS:
            cause = _fit_signature(
                cause, removals.shift[mask] / np.linalg.norm(changes[mask], axis=1, keepdims=True)
            )
        if needs_lower_classes and (mask := is_cause & removals.is_failure).sum() >= MIN_REMOVALS:
            scale = float(np.quantile(lead_size[mask, component], LEAD_QUANTILE)) / cause.classes[2]
            if scale < 1:
                cause, scales[index] = _scale_class_thresholds(cause, scale), scale
        causes[index] = cause
    return _add_scaled_modes(replace(network, causes=causes), scales)


def find_removals(model: EngineModel, history: History, retire_is_failure: bool) -> Removals:
    """Return the failures and the events with findings that have enough readings."""
    index_of_engine = {name: index for index, name in enumerate(history.engine_ids)}
    removals = []
    for event in history.events:
        is_failure = retire_is_failure and event.event == "retire"
        has_finding = event.event in ("retire", "shop_visit") and bool(event.components)
        if not (is_failure or has_finding) or event.engine_id not in index_of_engine:
            continue
        # The daemon ignores the components of a `retire`, so they have not been validated.
        names = validate_event(replace(event, event="shop_visit"), model.manifest).components
        shifts = _measure_shifts(
            model, history, history.get_engine_rows(index_of_engine[event.engine_id]), event
        )
        if shifts is not None and BLEED_VALVE not in names:
            removals.append((*shifts, np.isin(model.manifest.components, names), is_failure))
    return Removals(
        *(np.array([removal[k] for removal in removals]) for k in range(len(Removals._fields)))
    )


def _measure_shifts(
    model: EngineModel, history: History, rows: slice, event: Event
) -> FloatArray | None:
    """Return the final and the lead shift, from the readings after a visit or the first ones."""
    sensors, phase = history.sensors[rows], np.array(history.phase[rows], object)
    is_before = history.cycle[rows] <= (np.inf if event.cycle is None else event.cycle)
    if not is_before.any():
        return None
    is_same_phase = phase == phase[is_before][-1]
    before, after = sensors[is_same_phase & is_before], sensors[is_same_phase & ~is_before]
    lead = before[: -(LEAD_READINGS - FINAL_READINGS // 2)]
    baseline = (after if event.event == "shop_visit" else lead[:-FINAL_READINGS])[
        :BASELINE_READINGS
    ]
    if len(baseline) < BASELINE_READINGS or len(lead) < FINAL_READINGS:
        return None
    medians = np.ma.array(
        [
            np.ma.median(
                np.ma.masked_invalid(correct_unvalidated(model, part).reference_residual), axis=0
            )
            for part in (before[-FINAL_READINGS:], lead[-FINAL_READINGS:], baseline)
        ]
    ).filled(np.nan)
    return (medians[:2] - medians[2]).astype(float) if np.isfinite(medians).all() else None


def _compute_variance(shifts: FloatArray, relative_error: float) -> FloatArray:
    """Return the (n,) variance of one output of each shift: noise, and a signature's error."""
    return 1 + relative_error**2 * (shifts**2).mean(axis=1)


def _estimate_health(influence: FloatArray, shifts: FloatArray, found: BoolArray) -> FloatArray:
    """Return the (n, health) changes of the `found` components that explain `shifts`."""
    design = influence * found.repeat(2, axis=1)[:, None]
    ridge = _compute_variance(shifts, RESIDUAL_ERROR) / HEALTH_PRIOR_STD**2
    gram = design.mT @ design + ridge[:, None, None] * np.eye(influence.shape[1])
    return np.linalg.solve(gram, design.mT @ shifts[..., None])[..., 0]


def _compute_cycle_influence(model: EngineModel, engine: Engine) -> FloatArray:
    """Return the thermodynamic model's (outputs, component health) shift for 1% of each value."""
    losses = -np.eye(model.health_count)[: 2 * len(engine.components)]
    health = np.vstack([np.zeros(model.health_count), losses])
    outputs = engine.solve(np.tile(engine.reference_inputs, (len(health), 1)), health).sensors
    return np.nan_to_num((outputs[0] - outputs[1:]) / model.reference_noise).T


def select_components(
    influence: FloatArray, noise: FloatArray, shift: FloatArray, candidates: BoolArray
) -> BoolArray:
    """Return the mask of the one or two `candidates` with the highest posterior for `shift`.

    A component changes in efficiency, in flow or in both. An HPT's loss of efficiency has the same
    signature as one mixture of an LPT's two values, so only the simpler explanation separates them.
    """
    error_variance = PRIOR_SIGNATURE_ERROR**2 * np.mean(shift**2)
    covariance = noise + error_variance * np.eye(len(shift))
    single = list(np.eye(len(candidates), dtype=bool)[candidates])
    masks = np.array(single + [first | second for first, second in combinations(single, 2)])
    log_posteriors = []
    for mask in masks:
        choices = ([[2 * k], [2 * k + 1], [2 * k, 2 * k + 1]] for k in np.flatnonzero(mask))
        loadings = [
            HEALTH_PRIOR_STD * influence[:, np.concatenate(columns)]
            for columns in product(*choices)
        ]
        covariances = np.array([covariance + loading @ loading.T for loading in loadings])
        deviances = np.linalg.solve(covariances, shift) @ shift + np.linalg.slogdet(covariances)[1]
        log_likelihood = logsumexp(-deviances / 2, b=1 / len(loadings))
        log_posteriors.append(log_likelihood - COMPONENT_PENALTY / 2 * mask.sum())
    return masks[np.argmax(log_posteriors)]


def _fit_signature(cause: Cause, unit_shifts: FloatArray) -> Cause:
    """Pool the (n, outputs) shifts of unit size with the simulated signature and its factors."""
    total_weight = len(unit_shifts) + SIMULATION_WEIGHT
    signature = (
        unit_shifts.sum(axis=0) + SIMULATION_WEIGHT * np.array(cause.signature)
    ) / total_weight
    deviations = np.vstack(
        [unit_shifts - signature, np.sqrt(SIMULATION_WEIGHT) * np.array(cause.signature_factors)]
    )
    # A deviation along the signature is a change of size, which the size node already models.
    deviations -= np.outer(deviations @ signature, signature) / (signature @ signature)
    _, singular_values, axes = np.linalg.svd(
        deviations / np.sqrt(total_weight), full_matrices=False
    )
    factors = (singular_values[:, None] * axes)[:MAX_SIGNATURE_FACTORS]
    return replace(cause, signature=signature.tolist(), signature_factors=factors.tolist())


def _scale_class_thresholds(cause: Cause, scale: float) -> Cause:
    very_low, low, medium, high = cause.classes
    return replace(cause, classes=(scale * very_low, scale * low, scale * medium, scale * high))


def _add_scaled_modes(network: Network, scales: dict[int, float]) -> Network:
    """Move half of the prior of each mode below class M to a copy, scaled by its cause's `scales`.

    A small step would otherwise be most likely for the cause with the weakest signature.
    """
    indices = [
        index
        for index, mode in enumerate(network.modes)
        if mode.cause in scales and 0 < mode.mean < COMPONENT_CLASS_EDGES[2]
    ]
    copies = [
        Mode(mode.cause, scales[mode.cause] * mode.mean, scales[mode.cause] * mode.deviation)
        for mode in (network.modes[index] for index in indices)
    ]
    return append_modes(network, indices, copies, share=0.5)
