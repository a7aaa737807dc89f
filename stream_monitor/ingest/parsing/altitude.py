"""Convert a column that holds an altitude or a static pressure, by the standard atmosphere."""

import numpy as np

from stream_monitor.arrays import FloatArray
from stream_monitor.ingest.errors import InputError
from stream_monitor.ingest.mapping.schema import MeasurementColumn
from stream_monitor.units import SEA_LEVEL_PASCALS, get_unit_conversion

_ALTITUDE_BOUNDS_FT = (-2_500, 60_000)  # a value outside them is a fill value
# In the ISA troposphere, p / p0 = (1 − h / _LAPSE_HEIGHT_FT) ** _PRESSURE_EXPONENT. Above it,
# the pressure falls by a factor of e in each _SCALE_HEIGHT_FT.
_LAPSE_HEIGHT_FT = 145_442
_PRESSURE_EXPONENT = 5.25588
_TROPOPAUSE_FT = 36_089
_SCALE_HEIGHT_FT = 20_806


@np.errstate(all="ignore")
def convert_to_feet(cells: FloatArray, column: MeasurementColumn, key: str) -> FloatArray:
    """Return the pressure altitude, or NaN if it is impossible. `key` names `column` in errors."""
    values, unit = cells * column.scale + column.offset, column.unit or ""
    try:
        if to_feet := get_unit_conversion(unit, "ft"):
            feet = to_feet(values)
        elif to_pascals := get_unit_conversion(unit, "Pa"):
            feet = _compute_pressure_altitude(to_pascals(values))
        else:
            raise ValueError("its unit must be that of a length or of a static pressure")
    except ValueError as error:
        raise InputError(f"the mapping's {key}: {error}") from error
    low, high = _ALTITUDE_BOUNDS_FT
    return np.where((feet >= low) & (feet <= high), feet, np.nan)


def compute_static_pascals(feet: FloatArray | float) -> FloatArray:
    ratio = (1 - np.minimum(feet, _TROPOPAUSE_FT) / _LAPSE_HEIGHT_FT) ** _PRESSURE_EXPONENT
    stratosphere_feet = np.maximum(feet - _TROPOPAUSE_FT, 0)
    return SEA_LEVEL_PASCALS * ratio * np.exp(-stratosphere_feet / _SCALE_HEIGHT_FT)


def _compute_pressure_altitude(pascals: FloatArray) -> FloatArray:
    troposphere_pascals = np.maximum(pascals, compute_static_pascals(_TROPOPAUSE_FT))
    ratio = (troposphere_pascals / SEA_LEVEL_PASCALS) ** (1 / _PRESSURE_EXPONENT)
    return _LAPSE_HEIGHT_FT * (1 - ratio) + _SCALE_HEIGHT_FT * np.log(troposphere_pascals / pascals)
