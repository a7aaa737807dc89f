"""The two queries of the Bayesian network, and their schedule.

The sudden query explains the filter's latest step. The gradual query explains the shift since the
initial baseline, beyond normal wear. Both explain a change from the confirmed faults.
"""

import math

from stream_monitor.arrays import FloatArray
from stream_monitor.numerics.jit import jit_inline, jit_subroutine
from stream_monitor.numerics.linalg import compute_quadratic_form, impute_conditional_mean
from stream_monitor.pipeline.diagnosis import parameters as tuned
from stream_monitor.pipeline.diagnosis.baseline_filter import compute_wear_variance
from stream_monitor.pipeline.diagnosis.confirmed_faults import (
    add_confirmed_faults,
    clear_fault,
    end_step,
)
from stream_monitor.pipeline.diagnosis.context import (
    INITIAL_BASELINE,
    LEVEL,
    STEP,
    BaselineFilterParameters,
    BaselineFilterState,
)
from stream_monitor.pipeline.diagnosis.network import (
    GRADUAL,
    MIN_FAULT_SEVERITY,
    SUDDEN,
    VERY_LOW_SEVERITY,
    InferenceTables,
    compute_posterior,
    set_reversible_shift,
)
from stream_monitor.pipeline.diagnosis.noise_tracking import (
    compute_noise_inflation,
    estimate_shared_noise_scale,
)
from stream_monitor.pipeline.diagnosis.posterior_cache import (
    MAINTAINED,
    REINSTALLED,
    WASHED,
    PosteriorCache,
    QueryContext,
)
from stream_monitor.pipeline.diagnosis.sensor_tracking import has_baseline


@jit_inline
def update_posteriors(
    query: QueryContext,
    parameters: BaselineFilterParameters,
    state: BaselineFilterState,
    cache: PosteriorCache,
    phase_index: int,
) -> None:
    """Repeat the queries that are stale, and end a step that is mature or changes no fault."""
    estimate = state.estimate[phase_index]
    for j in range(len(query.shift)):
        query.shift[j] = estimate[LEVEL, j] - estimate[INITIAL_BASELINE, j]
    length = math.sqrt(
        compute_quadratic_form(query.shift, parameters.precision, parameters.product)
    )
    queried_length = cache.queried_length[phase_index]
    if abs(length - queried_length) > 1 + tuned.REFRESH_LENGTH_FRACTION * queried_length:
        cache.readings_until_refresh[phase_index] = 0

    age, needs_refresh = state.step_age[phase_index], cache.readings_until_refresh[phase_index] == 0
    if age and (needs_refresh or _is_step_query_due(age, cache.step_relevance[phase_index])):
        _query_network(query, parameters, state, cache, phase_index, SUDDEN)
        is_recent = age <= tuned.RECENT_STEP_AGE
        minimum = tuned.RECENT_STEP_MIN_RELEVANCE if is_recent else tuned.OLD_STEP_MIN_RELEVANCE
        is_irrelevant = (
            2 * age >= tuned.RECENT_STEP_AGE and cache.step_relevance[phase_index] < minimum
        )
        if is_irrelevant or age >= tuned.MATURE_STEP_AGE:
            end_step(state, cache, phase_index)

    if cache.readings_until_refresh[phase_index] == 0:
        _query_network(query, parameters, state, cache, phase_index, GRADUAL)
        if not state.step_age[phase_index]:
            _apply_gradual_posterior(query.signatures, cache, phase_index)
        cache.queried_length[phase_index] = length
        averaged_readings = 1 / compute_wear_variance(state.covariance[phase_index])
        interval = tuned.MAX_POSTERIOR_AGE
        if age > 0 or averaged_readings < tuned.MIN_STABLE_LEVEL_READINGS:
            interval = min(interval, int(averaged_readings) + 2)
        cache.readings_until_refresh[phase_index] = interval
    cache.readings_until_refresh[phase_index] -= 1


@jit_inline
def _is_step_query_due(age: int, relevance: float) -> bool:
    decided = not tuned.RECENT_STEP_MIN_RELEVANCE < relevance < tuned.DECIDED_PROBABILITY
    if age <= tuned.RECENT_STEP_AGE:
        return age <= 2 or not decided or age % tuned.RECENT_DECIDED_INTERVAL == 0
    return age >= tuned.MATURE_STEP_AGE or age % tuned.OLD_STEP_INTERVAL == 0


@jit_inline
def _apply_gradual_posterior(
    signatures: FloatArray, cache: PosteriorCache, phase_index: int
) -> None:
    """Clear a confirmed fault that has slowly recovered, and mark an established gradual one."""
    for fault, confirmed in enumerate(cache.confirmed_probability[phase_index]):
        probability = cache.probability[phase_index, GRADUAL, fault]
        if probability < tuned.RECOVERED_FRACTION * confirmed:
            clear_fault(signatures, cache, phase_index, fault)
        elif confirmed >= tuned.FAULT_PROBABILITY or probability < tuned.CLEAR_PROBABILITY:
            cache.is_established[phase_index, fault] = 0
        elif probability >= tuned.GRADUAL_PROBABILITY:
            is_medium = cache.severity[phase_index, GRADUAL, fault] > MIN_FAULT_SEVERITY
            cache.is_established[phase_index, fault] |= is_medium


@jit_subroutine
def _query_network(
    query: QueryContext,
    parameters: BaselineFilterParameters,
    state: BaselineFilterState,
    cache: PosteriorCache,
    phase_index: int,
    onset: int,
) -> None:
    estimate, shift = state.estimate[phase_index], query.shift
    precision, missing_mask, size = parameters.precision, parameters.missing_mask, len(shift)
    for j in range(size):
        wear = estimate[LEVEL, j] - estimate[INITIAL_BASELINE, j]
        shift[j] = (
            estimate[STEP, j] if onset == SUDDEN else wear - cache.confirmed_shift[phase_index, j]
        )
        is_imputed = onset == SUDDEN and state.is_step_imputed[phase_index, j]
        missing_mask[j] = is_imputed or not has_baseline(state, phase_index, j)
    impute_conditional_mean(precision, shift, missing_mask, parameters.workspace)
    squared_length = compute_quadratic_form(shift, precision, parameters.product)

    variance, wear_scale = state.covariance[phase_index, STEP, STEP], 0.0
    if onset == GRADUAL:
        variance = compute_wear_variance(state.covariance[phase_index])
        kilocycles = (state.cycle[phase_index] - state.first_cycle[phase_index]) / 1000
        wear_scale = kilocycles * min(kilocycles / tuned.QUADRATIC_WEAR_KILOCYCLES, 1.0)
    noise_scale = estimate_shared_noise_scale(state, phase_index)
    noise_variance = variance * compute_noise_inflation(state, phase_index, noise_scale)
    error_scale = 1 + (tuned.SHORT_BASELINE_READINGS / state.reading_count[phase_index]) ** 2
    common_variance = (1 + tuned.EXCESS_VARIANCE_THRESHOLD) * noise_scale
    covariance = query.covariance
    for i in range(size):
        for j in range(i + 1):
            covariance[i, j] = noise_variance * query.noise_covariance[i, j]
            covariance[i, j] += error_scale * query.model_error_covariance[i, j]
            covariance[i, j] += wear_scale * query.wear_covariance[i, j]
        excess = max(1 + state.excess_variance[phase_index, i] - common_variance, 0.0)
        extra_noise = tuned.EXCESS_VARIANCE_FACTOR * variance * excess / precision[i, i]
        relative_variance = query.signature_relative_error**2 / size
        relative_variance += (1 - state.availability[phase_index, i]) ** 2
        if missing_mask[i]:
            covariance[i, i] += tuned.MISSING_SENSOR_VARIANCE
        else:
            covariance[i, i] += extra_noise + relative_variance * squared_length
    # An imputed input absorbs the part of a shift that resembles a change of that input.
    for k, weight in enumerate(cache.imputation_weight[phase_index]):
        if weight > tuned.MIN_IMPUTATION_WEIGHT:
            _add_covariance(covariance, query.input_covariance[k], float(weight) ** 2)
    _set_prior(query, cache, phase_index, onset)
    compute_posterior(query.tables, onset, shift, covariance, query.posterior)
    add_confirmed_faults(query.tables, cache, phase_index, query.posterior)
    _store_posterior(query.posterior, cache, phase_index, onset)
    if onset == SUDDEN:
        _store_step_effect(query.tables, cache, phase_index)


@jit_subroutine
def _add_covariance(covariance: FloatArray, term: FloatArray, scale: float) -> None:
    for i in range(len(covariance)):
        for j in range(i + 1):
            covariance[i, j] += scale * term[i, j]


@jit_inline
def _set_prior(query: QueryContext, cache: PosteriorCache, phase_index: int, onset: int) -> None:
    """Condition the network on the earlier faults, and on the maintenance at the step's onset.

    What maintenance touched has a normal change, added to the covariance, and higher odds of a
    large one.
    """
    tables, has_confirmed_fault = query.tables, False
    flags = cache.step_maintenance[phase_index] if onset == SUDDEN else 0
    for fault, size in enumerate(cache.confirmed_size[phase_index]):
        has_confirmed_fault |= cache.confirmed_probability[phase_index, fault] > 0
        tables.prior_size[fault], odds = size, 1.0
        if onset == GRADUAL and cache.is_established[phase_index, fault]:
            odds = tuned.ESTABLISHED_FAULT_ODDS
        elif _is_serviced(tables, cache, phase_index, flags, fault):
            _add_covariance(query.covariance, query.service_covariance[fault], 1.0)
            if fault == tables.unexplained_index:
                odds = tuned.MANY_OFFSETS_ODDS
            elif fault > tables.unexplained_index:
                odds = (
                    tuned.NEW_SENSOR_ODDS
                    if cache.serviced[phase_index, fault]
                    else tuned.REINSTALLED_SENSOR_ODDS
                )
        elif cache.is_established[phase_index, fault]:
            odds = tuned.ESTABLISHED_STEP_ODDS
        tables.log_odds[fault] = math.log(odds)
    if flags & WASHED:
        _add_covariance(query.covariance, query.wash_covariance, 1.0)
        for j, mean in enumerate(query.wash_mean):
            query.shift[j] -= mean
    log_odds = math.log(tuned.MAINTAINED_REVERSAL_ODDS) if flags & MAINTAINED else 0.0
    tables.log_odds[tables.reversal_index] = log_odds if has_confirmed_fault else -math.inf
    set_reversible_shift(tables, cache.confirmed_shift[phase_index])


@jit_inline
def _is_serviced(
    tables: InferenceTables, cache: PosteriorCache, phase_index: int, flags: int, fault: int
) -> bool:
    is_reinstalled = flags & REINSTALLED > 0 and fault >= tables.unexplained_index
    return flags > 0 and (is_reinstalled or cache.serviced[phase_index, fault] > 0)


@jit_inline
def _store_posterior(
    posterior: FloatArray, cache: PosteriorCache, phase_index: int, onset: int
) -> None:
    for fault, classes in enumerate(posterior):
        probability, mode = 0.0, MIN_FAULT_SEVERITY
        for severity in range(MIN_FAULT_SEVERITY, len(classes)):
            probability += classes[severity]
            mode = severity if classes[severity] > classes[mode] else mode
        any_class = probability + classes[VERY_LOW_SEVERITY]
        if probability < tuned.FAULT_PROBABILITY:
            mode = VERY_LOW_SEVERITY if any_class >= tuned.FAULT_PROBABILITY else 0
        cache.probability[phase_index, onset, fault] = 0 if math.isnan(probability) else probability
        cache.severity[phase_index, onset, fault] = mode
        if onset == SUDDEN and probability > 0:
            cache.any_class_percent[phase_index, fault] = round(100 * any_class)


@jit_inline
def _store_step_effect(tables: InferenceTables, cache: PosteriorCache, phase_index: int) -> None:
    """Store the faults' sizes and the step's relevance.

    A change of what maintenance touched is no fault. It is listed only as the alternative to a
    part's fault that the sensors cannot distinguish from it.
    """
    probability, flags = cache.probability[phase_index, SUDDEN], cache.step_maintenance[phase_index]
    confirmed, new_part_probability = cache.confirmed_probability[phase_index], 0.0
    for part in range(tables.unexplained_index):
        if not _is_serviced(tables, cache, phase_index, flags, part):
            new_part_probability = max(new_part_probability, probability[part] - confirmed[part])
    is_ambiguous = new_part_probability >= tuned.AMBIGUOUS_OFFSET_PROBABILITY
    relevance = tables.change_probability[tables.reversal_index]
    remaining_fraction = 1 - tables.change_size[tables.reversal_index]
    for fault in range(len(probability)):
        size = remaining_fraction * cache.confirmed_size[phase_index, fault]
        if confirmed[fault] == 0 and _is_serviced(tables, cache, phase_index, flags, fault):
            is_listed = is_ambiguous and fault > tables.unexplained_index
            probability[fault] = min(probability[fault], is_listed * (1 - new_part_probability))
            cache.severity[phase_index, SUDDEN, fault] *= (
                probability[fault] >= tuned.FAULT_PROBABILITY
            )
        cache.size[phase_index, fault] = size + tables.change_size[fault]
        if confirmed[fault] >= tuned.FAULT_PROBABILITY:
            relevance += tables.change_probability[fault]
        else:
            relevance += abs(probability[fault] - confirmed[fault])
    cache.step_relevance[phase_index] = 0 if math.isnan(relevance) else min(relevance, 1.0)
