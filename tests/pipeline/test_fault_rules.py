"""The alert rule for a gradual fault that two components share."""

import numpy as np
import pytest

from stream_monitor.pipeline.alerts.fault_rules import FaultRules, evaluate_fault_rules
from stream_monitor.pipeline.alerts.signals import CLEAR, NO_DATA, RuleSignals
from stream_monitor.pipeline.diagnosis.baseline_scan import FaultPosteriors
from stream_monitor.pipeline.diagnosis.network import GRADUAL, SEVERITIES

PART_COUNT = 3


@pytest.mark.parametrize(
    ("probabilities", "severity", "open_keys", "expected"),
    [
        ((0, 0.6, 0.4), "M", [], [1]),
        ((0, 0.6, 0.4), "L", [], []),
        ((0, 0.6, 0.2), "M", [], []),
        ((0, 0.6, 0.4), "M", [0], []),
    ],
)
def test_a_certain_gradual_fault_of_class_m_alerts_once(
    probabilities, severity, open_keys, expected
):
    key_count = PART_COUNT + 1
    faults = FaultPosteriors(
        probability=np.zeros((1, 2, key_count)),
        severity=np.zeros((1, 2, key_count), int),
        any_class_percent=np.zeros((1, key_count), int),
        onset_cycle=np.zeros((1, 2), int),
    )
    faults.probability[0, GRADUAL, :PART_COUNT] = probabilities
    faults.severity[0, GRADUAL, 1] = SEVERITIES.index(severity)
    signals = RuleSignals(np.full(key_count, NO_DATA), np.zeros(key_count, int))
    open_level = np.isin(np.arange(key_count), open_keys).astype(int)
    evaluate_fault_rules(FaultRules(0.9, PART_COUNT), open_level, faults, 0, signals)
    assert np.flatnonzero(signals.level > CLEAR).tolist() == expected
