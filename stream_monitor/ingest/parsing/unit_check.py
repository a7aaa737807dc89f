"""Detect sensor columns whose values are implausible in their declared unit."""

from collections.abc import Iterable

import numpy as np

from stream_monitor.arrays import FloatArray
from stream_monitor.bundle.manifest import Sensor
from stream_monitor.ingest.errors import InputError
from stream_monitor.ingest.mapping.binding import SensorBinding
from stream_monitor.units import (
    MAJORITY_FRACTION,
    compute_fraction_within,
    compute_plausible_range,
    find_likely_unit,
)

_MIN_SAMPLE_SIZE = 3  # with fewer values, a wrong unit is indistinguishable from an outlier
_MAX_SAMPLE_SIZE = 2_048
_DECIMATION_FACTOR = 3  # odd, to avoid aliasing with alternating take-off and cruise rows


class ColumnSample:
    """An evenly spaced sample of a sensor column's values, before unit conversion."""

    def __init__(self, sensor: Sensor, binding: SensorBinding) -> None:
        self.sensor = sensor
        self.binding = binding
        self.values: FloatArray = np.empty(0)
        self._stride = 1

    def add_values(self, values: FloatArray) -> None:
        self.values = np.append(self.values, values[~np.isnan(values)][:: self._stride])
        while len(self.values) > _MAX_SAMPLE_SIZE:
            self.values = self.values[::_DECIMATION_FACTOR]
            self._stride *= _DECIMATION_FACTOR


def check_units(table_name: str, samples: Iterable[ColumnSample]) -> None:
    """Raise an `InputError` that lists every column which cannot be in its declared unit."""
    if unit_errors := _find_unit_errors(samples):
        error_lines = "".join(f"  {error}\n" for error in dict.fromkeys(unit_errors))
        raise InputError(
            f"nothing was loaded, since in {table_name}\n{error_lines}"
            "Declare the unit in a mapping, or check the engine type. "
            "If the values are correct, set check_units = false there."
        )


def _find_unit_errors(samples: Iterable[ColumnSample]) -> list[str]:
    """Stuck sensors, other engine types and unusual flight conditions are left to the pipeline."""
    out_of_bounds_errors: list[str] = []
    atypical_errors: list[str] = []
    has_unexplained_column = False
    for sample in samples:
        sensor, values = sample.sensor, sample.values
        if len(values) < _MIN_SAMPLE_SIZE:
            continue
        with np.errstate(over="ignore"):
            converted = sample.binding.conversion(values)
        plausible_range = compute_plausible_range(sensor)
        if compute_fraction_within(converted, plausible_range) > 1 - MAJORITY_FRACTION:
            continue
        description = _describe_implausible_column(sample)
        is_in_bounds = compute_fraction_within(converted, sensor.bounds) > 1 - MAJORITY_FRACTION
        is_stuck = np.mean(values == np.median(values)) >= MAJORITY_FRACTION
        if likely_unit := find_likely_unit(sensor, values):
            errors = atypical_errors if is_in_bounds else out_of_bounds_errors
            errors.append(f"{description}. The likely unit is {likely_unit}.")
        elif is_in_bounds:
            has_unexplained_column = True
        elif not is_stuck:
            out_of_bounds_errors.append(f"{description}.")
    # An atypical column that no unit explains suggests another engine type, in which case the
    # other atypical columns may match a unit by coincidence.
    if has_unexplained_column and not out_of_bounds_errors:
        return []
    return out_of_bounds_errors + atypical_errors


def _describe_implausible_column(sample: ColumnSample) -> str:
    sensor, binding = sample.sensor, sample.binding
    low, high = (float(f"{value:.3g}") for value in sensor.typical)
    return (
        f"column {binding.column.name} is about {np.median(sample.values):.6g}, which is "
        f"implausible in {binding.unit or 'a pure number'}: {sensor.name} is usually "
        f"{low:.7g} to {high:.7g} {sensor.unit}"
    ).rstrip()
