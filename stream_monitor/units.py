"""Convert between units, and infer the unit of a sensor's values from their magnitude."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from stream_monitor.arrays import FloatArray
from stream_monitor.bundle.manifest import Sensor

MAJORITY_FRACTION = 0.9  # the fraction of values that must agree to identify a unit
# A fraction of the typical range's largest magnitude; allows for wear, faults and extreme weather.
_PLAUSIBILITY_MARGIN = 0.05
_PERCENT_SPEED_RANGE = (15, 125)  # from ground idle to overspeed
_COMMON_UNITS = (
    *("K", "degC", "degR", "degF", "Pa", "kPa", "psi", "hPa", "bar", "inHg", "MPa"),
    *("kg/s", "kg/h", "lb/h", "lb/s", "kg/min", "lb/min", "rpm", "ft", "m", "%", ""),
)
SEA_LEVEL_PASCALS = 101_325
# `get_unit_conversion` takes these as relative to sea level. A mapping corrects for the altitude.
GAUGE_UNITS = ("psig", "barg", "kpag")
_PINT_DEFINITIONS = (
    "psia = psi",
    "psid = psi",
    "psig = psi; offset: 14.695948775513",
    "barg = bar; offset: 1.01325",
    "kpag = kilopascal; offset: 101.325",
    "lbm = pound",
    "pph = pound / hour",
    "pps = pound / second",
    "ips = inch / second",
    "rev = revolution",
)
# pint would parse C, F and R as the coulomb, the farad and the gas constant.
_UNIT_ALIASES = {"C": "degC", "F": "degF", "R": "degR", "-": ""}
# By lower-case name with no spaces. In pint, a mil is an angle, and mb is the millibarn.
_CASELESS_UNIT_ALIASES = {
    **{name: name for name in ("psi", "psia", "psid", *GAUGE_UNITS, "pph", "pps", "ips", "rpm")},
    **{f"deg{scale.lower()}": f"deg{scale}" for scale in "CFR"},
    "hz": "Hz",
    "mil": "thou",
    "mils": "thou",
    "mb": "millibar",
    "%rpm": "%",
    "min-1": "1/min",
}
_UNIT_LABELS = {
    "degC": "degC (°C)",
    "degF": "degF (°F)",
    "degR": "degR (°R)",
    "": "a pure number",
}


class UnitConversion(NamedTuple):
    """An affine conversion, callable on scalars, arrays and series."""

    scale: float = 1.0
    offset: float = 0.0

    def __call__(self, values: Any) -> Any:
        return values if self == (1, 0) else values * self.scale + self.offset


@cache
def get_unit_conversion(source_unit: str, target_unit: str) -> UnitConversion | None:
    """Return None if the units' dimensions differ. Raises ValueError if a unit is unknown."""
    if source_unit == target_unit:
        return UnitConversion()
    source, target = _parse_unit(source_unit), _parse_unit(target_unit)
    if source.dimensionality != target.dimensionality:
        return None
    offset, at_million = (_get_registry().convert(value, source, target) for value in (0.0, 1e6))
    # Rounding to 14 digits removes the floating-point error of the conversion.
    return UnitConversion(float(f"{(at_million - offset) / 1e6:.14g}"), float(f"{offset:.14g}"))


def compute_fraction_within(values: FloatArray, limits: tuple[float, float]) -> float:
    return float(np.mean((values >= limits[0]) & (values <= limits[1])))


def compute_plausible_range(sensor: Sensor) -> tuple[float, float]:
    """Return `sensor.typical`, widened by a margin and clipped to `sensor.bounds`."""
    low, high = sensor.typical
    margin = _PLAUSIBILITY_MARGIN * max(abs(low), abs(high))
    return max(low - margin, sensor.bounds[0]), min(high + margin, sensor.bounds[1])


def find_likely_unit(sensor: Sensor, value: float | FloatArray) -> str | None:
    """Return the labels of up to three units in which `value`, or most of an array, is plausible.

    The candidates include `sensor.unit`. Returns None if all values are zero, which indicates a
    failed sensor in any unit.
    """
    values = np.atleast_1d(np.asarray(value, np.float64))
    if not values.any():
        return None
    plausible_range = compute_plausible_range(sensor)
    with np.errstate(over="ignore"):
        labels = [
            _UNIT_LABELS.get(unit, unit)
            for unit, conversion in _get_common_conversions(sensor.unit).items()
            if compute_fraction_within(conversion(values), plausible_range) >= MAJORITY_FRACTION
        ]
    if labels:
        return " or ".join(labels[:3])
    if (
        sensor.unit == "rpm"
        and compute_fraction_within(values, _PERCENT_SPEED_RANGE) >= MAJORITY_FRACTION
    ):
        return "% (per cent of full speed)"
    return None


@cache
def _get_registry() -> Any:
    import pint  # imported lazily: it takes 0.25 s, and most runs convert no units

    registry: Any = pint.UnitRegistry()
    for definition in _PINT_DEFINITIONS:
        registry.define(definition)
    return registry


def _parse_unit(name: str) -> Any:
    registry = _get_registry()
    alias = _CASELESS_UNIT_ALIASES.get(name.lower().replace(" ", ""), name)
    try:
        unit = registry.Unit(_UNIT_ALIASES.get(name, alias))
        # pint takes Hz and 1/min for radians per time, but a shaft speed counts revolutions.
        is_frequency = registry.get_root_units(unit)[1] == registry.Unit("1/s")
    except Exception as error:  # pint's parser raises unrelated exception types
        raise ValueError(f"{name!r} is not a unit that pint defines") from error
    return unit * registry.revolution if is_frequency else unit


@cache
def _get_common_conversions(target_unit: str) -> dict[str, UnitConversion]:
    """Return the conversion to `target_unit` from each compatible member of `_COMMON_UNITS`."""
    try:
        return {
            unit: conversion
            for unit in _COMMON_UNITS
            if (conversion := get_unit_conversion(unit, target_unit))
        }
    except ValueError:
        return {}
