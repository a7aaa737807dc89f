"""The output of the alert rules for one reading."""

from typing import NamedTuple

from stream_monitor.arrays import IntArray
from stream_monitor.numerics.jit import jit_inline

NO_DATA, CLEAR, ADVISORY, WARNING, URGENT = range(-1, 4)


class RuleSignals(NamedTuple):
    """One reading's result for each alert key."""

    level: IntArray  # NO_DATA to URGENT
    increment: IntArray  # of the trigger count


@jit_inline
def set_signal(signals: RuleSignals, key: int, level: int, increment: int) -> None:
    signals.level[key], signals.increment[key] = level, increment
