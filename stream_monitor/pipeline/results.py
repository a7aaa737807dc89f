"""What the pipeline returns for a batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from stream_monitor.arrays import BoolArray, FloatArray, IntArray
from stream_monitor.batch import RowError
from stream_monitor.messages import Alert, Diagnosis, Event, Status
from stream_monitor.pipeline.admission.admit import AdmissionOutput
from stream_monitor.pipeline.correction import CorrectionOutput
from stream_monitor.pipeline.diagnosis.diagnose import DiagnosisOutput
from stream_monitor.pipeline.prognosis.margin_trend import MarginTrends
from stream_monitor.pipeline.prognosis.prognose import PrognosisOutput
from stream_monitor.pipeline.prognosis.remaining_life import RemainingLife
from stream_monitor.pipeline.validation.validate import ValidationOutput


class StageOutputs(NamedTuple):
    """Each array has a row for each row of the batch, events and rejected rows included."""

    admission: AdmissionOutput
    validation: ValidationOutput
    correction: CorrectionOutput
    diagnosis: DiagnosisOutput
    prognosis: PrognosisOutput


@dataclass(frozen=True)
class AssessmentTable:
    """The fields of `messages.Assessment` as columns. Numbers are unrounded, and NaN for none.

    Equal entries of `excluded` and `diagnosis` are shared objects, which may not be modified.
    """

    sensors: tuple[str, ...]  # the columns of `deltas`
    components: tuple[str, ...]  # the columns of `efficiency` and `flow`

    id: Sequence[str]
    engine_id: Sequence[str]
    cycle: IntArray
    status: Sequence[Status]
    note: Sequence[str | None]
    excluded: Sequence[dict[str, str]]
    deltas: FloatArray  # (n, sensors)
    efficiency: FloatArray  # (n, components)
    flow: FloatArray  # (n, components)
    diagnosis: Sequence[Diagnosis | None]
    life: RemainingLife
    egt_margin: FloatArray
    egt_trend: MarginTrends
    phase: Sequence[str | None]
    time: Sequence[datetime | None]
    seconds: FloatArray  # `time` as Unix time
    aircraft: Sequence[str | None]
    position: Sequence[str | int | None]
    backfill: BoolArray
    events: Sequence[list[Event] | None]
    values: FloatArray  # (n, sensors) the readings, with the columns of `Batch.sensors`

    def __len__(self) -> int:
        return len(self.id)


class BatchResults(NamedTuple):
    assessments: AssessmentTable
    alerts: list[Alert]
    errors: list[RowError]
    events: list[Event]  # those that were applied, each with its cycle
