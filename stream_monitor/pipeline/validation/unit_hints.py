"""Recognise a reading whose sensors are in other units than the declared ones."""

import math
from functools import lru_cache

from stream_monitor.arrays import FloatArray
from stream_monitor.bundle.manifest import Manifest
from stream_monitor.pipeline.validation.parameters import MIN_UNIT_MATCH_FRACTION
from stream_monitor.units import compute_plausible_range, find_likely_unit

_guess_unit_cached = lru_cache(maxsize=4096)(find_likely_unit)


def find_unit_hints(manifest: Manifest, reading: FloatArray) -> dict[str, str]:
    """Map each sensor whose value is implausible in its unit to a unit in which it is plausible.

    The result is empty unless units explain most of the implausible values.
    """
    guesses = {}
    for sensor, value in zip(manifest.sensors, reading.tolist(), strict=True):
        low, high = compute_plausible_range(sensor)
        if math.isfinite(value) and not low <= value <= high and sensor.role != "channel":
            # Rounded, so that a stream of such readings hits the cache.
            guesses[sensor.name] = _guess_unit_cached(sensor, float(f"{value:.2g}"))
    hints = {name: unit for name, unit in guesses.items() if unit}
    return hints if len(hints) >= MIN_UNIT_MATCH_FRACTION * len(guesses) else {}


def format_unit_hints(manifest: Manifest, reading: FloatArray) -> str | None:
    hints = find_unit_hints(manifest, reading)
    units = {sensor.name: sensor.unit for sensor in manifest.sensors}
    parts = [f"{name} is declared in {units[name]} but looks like {hints[name]}" for name in hints]
    return f"check the unit: {', '.join(parts)}" if parts else None
