"""Group recorder samples into flights, which may be in any order and span several files.

Samples are too many to sort. They are appended to temporary files as they arrive, and only the
segments are sorted: the runs of consecutive rows that belong to one flight.
"""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from datetime import timedelta
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_monitor.arrays import FloatArray, IntArray
from stream_monitor.ingest.errors import InputError
from stream_monitor.ingest.sorting.engine_blocks import ENGINE_SORT_KEY
from stream_monitor.ingest.sorting.external_sort import ExternalSorter

MAX_FLIGHT_SAMPLES = 1_000_000
MIN_GAP_BETWEEN_FLIGHTS = timedelta(minutes=10)  # applies only to samples without a cycle
NO_TIME = -(2**62)
_MIN_GAP_MICROSECONDS = MIN_GAP_BETWEEN_FLIGHTS // timedelta(microseconds=1)
_MIN_MEAN_SEGMENT_ROWS = 100  # a frame with shorter segments is sorted first
# The first key suffices for interleaved engines, and is much faster than the second.
_SEGMENT_SORT_KEYS = (pl.col("engine_id").hash(), ["engine_id", "cycle", "time"])
_SEGMENT_BUFFER_SIZE = 5_000
_LABEL_COLUMNS = ("engine_id", "cycle", "aircraft", "position", "backfill")


class FlightSamples(NamedTuple):
    """Each array has an element or a row for each sample."""

    file: IntArray
    line: IntArray
    time: IntArray  # Unix microseconds, or NO_TIME
    altitude: FloatArray  # feet
    sensors: FloatArray
    counters: FloatArray

    def take_rows(self, rows: IntArray) -> FlightSamples:
        columns: list[Any] = [column[rows] for column in self]
        return FlightSamples(*columns)


class RecordedFlight(NamedTuple):
    labels: dict[str, Any]  # the first value of each of `_LABEL_COLUMNS`
    samples: FlightSamples  # in their order of arrival


class _Segment(NamedTuple):
    engine_id: str
    cycle: int | None
    aircraft: str | None
    position: str | None
    backfill: bool | None
    file: int
    min_time: int
    max_time: int
    first_row: int  # in the temporary files
    row_count: int


_SEGMENT_SCHEMA = dict.fromkeys(_Segment._fields, pl.Int64) | {
    **dict.fromkeys(("engine_id", "aircraft", "position"), pl.String),
    "backfill": pl.Boolean,
}


class _ArrayFile:
    """A temporary file of rows that have one shape and type."""

    def __init__(self, stack: ExitStack) -> None:
        self._file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._empty_rows: NDArray[Any] = np.empty(0)

    def append_rows(self, rows: NDArray[Any]) -> None:
        self._empty_rows = rows[:0].copy()
        self._file.write(np.ascontiguousarray(rows).ravel().data)

    def read_rows(self, segments: Sequence[_Segment]) -> NDArray[Any]:
        row_count = sum(segment.row_count for segment in segments)
        rows = np.empty((row_count, *self._empty_rows.shape[1:]), self._empty_rows.dtype)
        start = 0
        for segment in segments:
            self._file.seek(segment.first_row * rows[0].nbytes)
            self._file.readinto(rows[start : (start := start + segment.row_count)].ravel().data)
        return rows


class FlightStore:
    """`stack` owns the temporary files."""

    def __init__(self, counter_count: int, stack: ExitStack) -> None:
        self._counter_names = [f"counter{index}" for index in range(counter_count)]
        self._array_files = [_ArrayFile(stack) for _ in FlightSamples._fields[1:]]
        self._row_count = 0
        self._segment_buffer: list[_Segment] = []
        self._segment_sorter = ExternalSorter([*ENGINE_SORT_KEY, "cycle", "min_time"], stack)

    def add_samples(self, samples: pl.DataFrame) -> None:
        """`samples` are records of one file, with `altitude`. Absent columns count as null."""
        if samples.is_empty():
            return
        samples = samples.with_columns(
            pl.lit(None).alias(name)
            for name in (*_LABEL_COLUMNS, *self._counter_names, "time")
            if name not in samples.columns
        )
        starts, times = _find_segment_starts(samples)
        for key in _SEGMENT_SORT_KEYS:
            if len(starts) > 1 + samples.height // _MIN_MEAN_SEGMENT_ROWS:
                samples = samples.sort(key, maintain_order=True)
                starts, times = _find_segment_starts(samples)
        columns = (
            *(_list_first_values(samples[name], starts) for name in _LABEL_COLUMNS),
            [samples["file"][0]] * len(starts),
            np.minimum.reduceat(times, starts).tolist(),
            np.maximum.reduceat(times, starts).tolist(),
            (starts + self._row_count).tolist(),
            np.diff(starts, append=samples.height).tolist(),
        )
        self._segment_buffer += map(_Segment, *columns)
        if len(self._segment_buffer) >= _SEGMENT_BUFFER_SIZE:
            self._flush_segments()
        counters = np.empty((samples.height, len(self._counter_names)))
        for index, name in enumerate(self._counter_names):
            counters[:, index] = samples[name].cast(pl.Float64).to_numpy()
        line, altitude, sensors = (samples[n].to_numpy() for n in ("line", "altitude", "sensors"))
        arrays = line.astype(np.int64, copy=False), times, altitude, sensors, counters
        for array_file, array in zip(self._array_files, arrays, strict=True):
            array_file.append_rows(array)
        self._row_count += samples.height

    def iter_flights(self) -> Iterator[RecordedFlight]:
        """Yield the flights engine by engine. Can be iterated only once."""
        self._flush_segments()
        segments: list[_Segment] = []
        max_time = NO_TIME
        for frame in self._segment_sorter.iter_sorted():
            for segment in starmap(_Segment, frame.iter_rows()):
                if segments and not _continues_flight(segment, segments[0], max_time):
                    yield self._read_flight(segments)
                    segments, max_time = [], NO_TIME
                segments.append(segment)
                max_time = max(max_time, segment.max_time)
        if segments:
            yield self._read_flight(segments)

    def _flush_segments(self) -> None:
        segments, self._segment_buffer = self._segment_buffer, []
        self._segment_sorter.add_frame(pl.DataFrame(segments, _SEGMENT_SCHEMA, orient="row"))

    def _read_flight(self, segments: Sequence[_Segment]) -> RecordedFlight:
        segments = sorted(segments, key=lambda segment: segment.first_row)
        row_counts = [segment.row_count for segment in segments]
        if sum(row_counts) > MAX_FLIGHT_SAMPLES:
            raise InputError(
                f"a flight of engine {segments[0].engine_id} has over {MAX_FLIGHT_SAMPLES:,} "
                "samples. Check the mapping's cycle column."
            )
        labels = {
            name: next((v for s in segments if (v := getattr(s, name)) is not None), None)
            for name in _LABEL_COLUMNS
        }
        files = np.repeat([segment.file for segment in segments], row_counts)
        arrays = (array_file.read_rows(segments) for array_file in self._array_files)
        return RecordedFlight(labels, FlightSamples(files, *arrays))


def _find_segment_starts(samples: pl.DataFrame) -> tuple[IntArray, IntArray]:
    """Return the first row of each segment, and the time of each sample."""
    engine_ids, cycles = samples["engine_id"], samples["cycle"]
    times = samples["time"].cast(pl.Int64).fill_null(NO_TIME).to_numpy()
    is_start = engine_ids[1:] != engine_ids[:-1]
    if cycles.null_count() < len(cycles):
        is_start |= cycles[1:].ne_missing(cycles[:-1])
    else:
        is_start |= pl.Series(np.abs(np.diff(times)) > _MIN_GAP_MICROSECONDS)
    return np.append(0, is_start.arg_true().to_numpy().astype(np.int64) + 1), times


def _list_first_values(column: pl.Series, starts: IntArray) -> list[Any]:
    """Return each segment's first value that is not null, as a label may be recorded rarely."""
    if 0 < column.null_count() < len(column):
        rows = np.where(column.is_null().to_numpy(), len(column), np.arange(len(column)))
        column, starts = column.clone().extend_constant(None, 1), np.minimum.reduceat(rows, starts)
    return [column[start] for start in starts.tolist()]


def _continues_flight(segment: _Segment, first: _Segment, max_time: int) -> bool:
    """`first` is the flight's first segment, and `max_time` the time of its last sample."""
    return (segment.engine_id, segment.cycle) == (first.engine_id, first.cycle) and (
        segment.cycle is not None or segment.min_time - max_time <= _MIN_GAP_MICROSECONDS
    )
