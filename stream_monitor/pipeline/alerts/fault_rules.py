"""The alert rules for the diagnosis: component faults, sensor biases and unexplained shifts."""

from typing import NamedTuple

from stream_monitor.arrays import IntArray
from stream_monitor.numerics.jit import jit_inline
from stream_monitor.pipeline.alerts.parameters import (
    DEBOUNCE_2_READINGS,
    DEBOUNCE_3_READINGS,
    DEBOUNCE_5_READINGS,
)
from stream_monitor.pipeline.alerts.signals import (
    ADVISORY,
    CLEAR,
    NO_DATA,
    WARNING,
    RuleSignals,
    set_signal,
)
from stream_monitor.pipeline.diagnosis.baseline_scan import FaultPosteriors
from stream_monitor.pipeline.diagnosis.network import GRADUAL, MIN_FAULT_SEVERITY, SUDDEN
from stream_monitor.pipeline.diagnosis.parameters import (
    CLEAR_PROBABILITY,
    FAULT_PROBABILITY,
    GRADUAL_PROBABILITY,
)
from stream_monitor.pipeline.limits import TypeLimits
from stream_monitor.pipeline.state.schema import StateSchema

# Probabilities. A fault that the sensors cannot isolate alerts when its causes together reach the
# first. A cause that reaches the second is one of its alternatives. Empirical.
AMBIGUOUS_FAULT_PROBABILITY, ALTERNATIVE_CAUSE_PROBABILITY = 0.95, 0.1


class FaultRules(NamedTuple):
    fault_probability: float
    unexplained_key: int  # the alert keys before it are the parts, and those after it the sensors


def create_fault_rules(schema: StateSchema, limits: TypeLimits) -> FaultRules:
    return FaultRules(float(limits.fault_probability), len(schema.parts))


@jit_inline
def evaluate_fault_rules(
    rules: FaultRules, open_level: IntArray, faults: FaultPosteriors, row: int, signals: RuleSignals
) -> None:
    """Set the signals of the fault and sensor keys. `open_level` is the engine's, for each key."""
    _evaluate_isolated_fault_rule(rules, faults, row, signals)
    for onset in (SUDDEN, GRADUAL):
        _evaluate_ambiguous_fault_rule(rules, open_level, faults, row, onset, signals)


@jit_inline
def has_sudden_fault(faults: FaultPosteriors, row: int) -> bool:
    """Whether the causes of a step together are more likely than not."""
    total = 0.0
    for probability in faults.probability[row, SUDDEN]:
        total += probability
    return total >= FAULT_PROBABILITY


@jit_inline
def _evaluate_isolated_fault_rule(
    rules: FaultRules, faults: FaultPosteriors, row: int, signals: RuleSignals
) -> None:
    """A sudden fault alerts from class L, and a gradual one from class M.

    A small fault is near the boundary of its class, so `fault_probability` applies to its cause.
    That it reaches class L need only be more likely than not.
    """
    probability, severity = faults.probability[row], faults.severity[row]
    gradual_limit = max(GRADUAL_PROBABILITY, rules.fault_probability)
    for fault in range(probability.shape[1]):
        sudden, gradual = probability[SUDDEN, fault], probability[GRADUAL, fault]
        if max(sudden, gradual) < CLEAR_PROBABILITY:
            if fault <= rules.unexplained_key:
                signals.level[fault] = CLEAR
            continue
        worst = severity[GRADUAL, fault] if gradual >= gradual_limit else 0
        isolated = faults.any_class_percent[row, fault] >= 100 * rules.fault_probability
        is_sudden = sudden >= FAULT_PROBABILITY and isolated
        if is_sudden:
            worst = max(worst, severity[SUDDEN, fault])
        if is_sudden or worst > MIN_FAULT_SEVERITY:
            # Two outliers of one sensor look like its bias, so a sensor needs a third reading.
            increment = (
                DEBOUNCE_3_READINGS if fault > rules.unexplained_key else DEBOUNCE_2_READINGS
            )
            set_signal(signals, fault, _get_level(rules, fault, worst), increment)
        elif signals.level[fault] == CLEAR:
            signals.level[fault] = NO_DATA


@jit_inline
def _evaluate_ambiguous_fault_rule(
    rules: FaultRules,
    open_level: IntArray,
    faults: FaultPosteriors,
    row: int,
    onset: int,
    signals: RuleSignals,
) -> None:
    """A certain fault that the sensors cannot isolate alerts once, on its most likely cause.

    The alert stays open while the fault is more likely than not. A cause that is certain by itself
    is another fault, and does not count. A gradual fault alerts from class M here too, but not
    beside a part's open alert, since the error of that part's signature looks the same.
    """
    limit = max(AMBIGUOUS_FAULT_PROBABILITY, rules.fault_probability)
    probabilities, total, most_likely, largest = faults.probability[row, onset], 0.0, 0, 0.0
    for fault, probability in enumerate(probabilities):
        if probability < limit:
            total += probability
            if probability > largest:
                most_likely, largest = fault, probability
    if total < FAULT_PROBABILITY:
        return
    alerted = False
    for fault, probability in enumerate(probabilities):
        alerted |= onset == GRADUAL and fault < rules.unexplained_key and open_level[fault] > 0
        is_alternative = ALTERNATIVE_CAUSE_PROBABILITY <= probability < limit
        if is_alternative and (open_level[fault] or signals.level[fault] > CLEAR):
            alerted = True
            if signals.level[fault] == CLEAR:
                signals.level[fault] = NO_DATA
    severity = faults.severity[row, onset, most_likely]
    if total >= limit and not alerted and (onset == SUDDEN or severity > MIN_FAULT_SEVERITY):
        level = _get_level(rules, most_likely, severity)
        set_signal(signals, most_likely, level, DEBOUNCE_5_READINGS)


@jit_inline
def _get_level(rules: FaultRules, fault: int, severity: int) -> int:
    level = ADVISORY + max(severity - MIN_FAULT_SEVERITY, 0)
    if fault < rules.unexplained_key:
        return level
    return WARNING if fault == rules.unexplained_key else min(level, WARNING)
