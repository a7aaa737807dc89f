"""Reduce each flight's recorder data to a take-off and a stable-cruise snapshot."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from typing import Any

import numpy as np
import polars as pl

from stream_monitor.arrays import FloatArray
from stream_monitor.batch import RowError
from stream_monitor.bundle.manifest import Sensor
from stream_monitor.ingest.derivation.flight_windows import (
    CRUISE_SECONDS,
    MAX_SAMPLE_INTERVAL_SECONDS,
    ParameterSeries,
    TimeWindow,
    find_cruise_window,
    find_takeoff_window,
)
from stream_monitor.ingest.errors import InputError
from stream_monitor.ingest.load_statistics import LoadStatistics
from stream_monitor.ingest.mapping.schema import RecorderSettings
from stream_monitor.ingest.sorting.flight_store import NO_TIME, FlightSamples, RecordedFlight
from stream_monitor.values import normalize_name

_EGT_NAMES = ("egt", "itt", "tgt", "t45", "t48", "t49", "t495", "t5", "t50")  # by preference
_FRAME_ROWS = 1_000


def extract_snapshots(
    flights: Iterable[RecordedFlight],
    recorder: RecorderSettings,
    sensors: Sequence[Sensor],
    statistics: LoadStatistics,
) -> Iterator[pl.DataFrame]:
    """Yield frames of records: each flight's take-off and cruise. A missing one is a reject."""
    snapshots = _iter_snapshots(flights, recorder, sensors, statistics)
    for rows in batched(snapshots, _FRAME_ROWS, strict=False):
        values = np.array([row.pop("sensors") for row in rows])
        yield pl.from_dicts(rows, infer_schema_length=None).with_columns(sensors=values)


def _iter_snapshots(
    flights: Iterable[RecordedFlight],
    recorder: RecorderSettings,
    sensors: Sequence[Sensor],
    statistics: LoadStatistics,
) -> Iterator[dict[str, Any]]:
    speed_index = _get_sensor_index(sensors, recorder.speed, "speed")
    egt_index = _find_egt_index(sensors, recorder, statistics)
    for labels, samples in flights:
        statistics.recorder_sample_count += len(samples.line)
        statistics.derived_counts["snapshots expected from them"] += 2
        seconds, samples = _sort_samples(samples, recorder)
        altitude = ParameterSeries.from_column(seconds, samples.altitude)
        speed, egt = (
            None
            if index is None
            else ParameterSeries.from_column(
                seconds, samples.sensors[:, index], sensors[index].bounds
            )
            for index in (speed_index, egt_index)
        )
        assert speed
        for phase, window, reason, detail in (
            (
                "takeoff",
                find_takeoff_window(speed, altitude, egt),
                "no_takeoff",
                "no take-off from the ground",
            ),
            (
                "cruise",
                find_cruise_window(speed, altitude, recorder),
                "no_stable_cruise",
                f"no stable {CRUISE_SECONDS} s of cruise above {recorder.cruise_above_ft:,.0f} ft",
            ),
        ):
            if window is None:
                cause = _describe_sampling({recorder.speed: speed, "altitude": altitude})
                detail = f"this flight has {detail}{cause}"
                error = RowError(0, reason, detail, labels["engine_id"], labels["cycle"])
                statistics.reject_row(error, int(samples.file[0]), int(samples.line[0]))
            else:
                yield {**labels, "phase": phase} | _reduce_window(samples, seconds, sensors, window)


def _get_sensor_index(sensors: Sequence[Sensor], name: str, key: str) -> int:
    sensor_names = [sensor.name for sensor in sensors]
    if name not in sensor_names:
        raise InputError(f"[recorder] {key} must be one of the sensors {', '.join(sensor_names)}")
    return sensor_names.index(name)


def _find_egt_index(
    sensors: Sequence[Sensor], recorder: RecorderSettings, statistics: LoadStatistics
) -> int | None:
    if recorder.egt:
        return _get_sensor_index(sensors, recorder.egt, "egt")
    keys = [normalize_name(sensor.name) for sensor in sensors]
    index = next((keys.index(name) for name in _EGT_NAMES if name in keys), None)
    if index is None:
        statistics.add_notice(
            f"Take-off snapshots are at the peak of {recorder.speed}: [recorder] has no `egt`."
        )
    return index


def _sort_samples(
    samples: FlightSamples, recorder: RecorderSettings
) -> tuple[FloatArray, FlightSamples]:
    """Return the elapsed seconds and the samples, in that order.

    Samples with no time are dropped, unless all have none. Those of one file that share a time,
    because the clock is coarser than the sample rate, are spread evenly over one tick of the clock.
    """
    times = samples.time
    if times[0] != NO_TIME and (times[1:] > times[:-1]).all():
        return (times - times[0]) / 1e6, samples
    rows = np.flatnonzero(times != NO_TIME)
    rows = rows[times[rows].argsort(kind="stable")]
    steps = np.diff(times[rows])
    if not steps.any():
        return np.arange(len(times)) / recorder.rows_per_second, samples
    indices = np.arange(len(rows))
    is_tick_start = np.append(True, (steps > 0) | (np.diff(samples.file[rows]) != 0))
    index_in_tick = indices - np.maximum.accumulate(indices * is_tick_start)
    spacing = np.median(steps[steps > 0]) / (index_in_tick.max() + 1)
    seconds = (times[rows] - times[rows[0]] + spacing * index_in_tick) / 1e6
    order = seconds.argsort(kind="stable")
    return seconds[order], samples.take_rows(rows[order])


def _describe_sampling(parameters: dict[str, ParameterSeries]) -> str:
    """Return a clause about the first parameter that is recorded too rarely, if any."""
    for name, (seconds, _) in parameters.items():
        if len(seconds) < 2:
            return f", and fewer than two usable values of {name}"
        if (interval := np.median(np.diff(seconds))) > MAX_SAMPLE_INTERVAL_SECONDS:
            return (
                f"; {name} has a value every {interval:.3g} s, "
                f"and needs one every {MAX_SAMPLE_INTERVAL_SECONDS} s"
            )
    return ""


def _reduce_window(
    samples: FlightSamples, seconds: FloatArray, sensors: Sequence[Sensor], window: TimeWindow
) -> dict[str, Any]:
    """Return the fields of the sample at the center of `window`, with each sensor's median."""
    margin = MAX_SAMPLE_INTERVAL_SECONDS
    rows = slice(*seconds.searchsorted([window.start - margin, window.stop + margin]))
    center_row = int(np.abs(seconds - window.center).argmin())
    values = samples.sensors[rows].T
    fields = {
        "file": int(samples.file[center_row]),
        "line": int(samples.line[center_row]),
        "time": None if (time := int(samples.time[center_row])) == NO_TIME else time,
        "sensors": [
            _compute_median(ParameterSeries.from_column(seconds[rows], column, s.bounds), window)
            for s, column in zip(sensors, values, strict=True)
        ],
    }
    for index, column in enumerate(samples.counters.T):  # it may be recorded rarely too
        counts = pl.Series(column, nan_to_null=True)
        fields[f"counter{index}"] = counts.forward_fill().backward_fill()[center_row]
    return fields


def _compute_median(series: ParameterSeries, window: TimeWindow) -> float:
    """A slow parameter with no sample in `window` gets its nearest one, if that is close enough."""
    if len(values := series.select_time_range(*window).values):
        return float(np.median(values))
    seconds, values = series.select_time_range(
        window.center - MAX_SAMPLE_INTERVAL_SECONDS, window.center + MAX_SAMPLE_INTERVAL_SECONDS
    )
    return float(values[np.abs(seconds - window.center).argmin()]) if len(values) else np.nan
