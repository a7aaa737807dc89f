"""The kind and the engine of each row of a batch, in the form that kernels read."""

from enum import IntEnum
from typing import NamedTuple

from stream_monitor.arrays import BoolArray, FloatArray, IntArray


class RowKind(IntEnum):
    """From `WASH` on, a member is the upper-case name of an event."""

    SKIP = 0  # rejected, or a reading with no value
    UPDATE = 1  # a reading that updates the engine's state
    ASSESS_ONLY = 2  # a reading that is assessed against the state, and does not update it
    UNUSABLE = 3  # a reading that the model cannot assess
    WASH = 4
    SHOP_VISIT = 5
    SENSOR_CHANGE = 6
    INSTALL = 7
    ACKNOWLEDGE = 8
    RETIRE = 9


class AnomalyCode(IntEnum):
    """The code by which the stages receive a row's entry in `Batch.anomalies`."""

    NONE = 0
    SUSPECT_CYCLE = 1
    UNCONFIRMED_JUMP = 2  # also updates no state


class RowTable(NamedTuple):
    """Every array is (n,)."""

    engine_index: IntArray  # int64, into the engine states
    phase_index: IntArray  # int64, into the states that are kept for each phase of an engine
    cycle: IntArray  # int64 age, which never decreases
    kind: IntArray  # uint8 RowKind
    subject: IntArray  # int64: a bit mask of a shop visit's parts, or a changed sensor's index
    seconds: FloatArray  # float64 Unix time; NaN where there is none
    backfill: BoolArray
    # int64, to publish. It differs from `cycle` after a reset of the counter.
    reported_cycle: IntArray
