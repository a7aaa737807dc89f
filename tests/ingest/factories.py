"""Table rows of a simulated engine."""

from datetime import UTC, datetime, timedelta

import numpy as np

from stream_monitor.bundle.loader import load_bundle

ENGINE_TYPE = "three-shaft"


def simulate_rows(count, engine_id="007101", first_cycle=1, engine_type=ENGINE_TYPE):
    """Return `count` rows of a healthy engine at the reference condition, with sensor noise."""
    rng, start = np.random.default_rng(first_cycle), datetime(2026, 1, 1, tzinfo=UTC)
    sensors = load_bundle(engine_type).manifest.sensors
    return [
        {"engine_id": engine_id, "cycle": cycle, "time": (start + timedelta(cycle)).isoformat()}
        | {s.name: rng.normal(s.reference, s.compute_noise_std(s.reference)) for s in sensors}
        for cycle in range(first_cycle, first_cycle + count)
    ]


def add_egt_offsets(rows, offsets_kelvin):
    for row, offset in zip(rows[-len(offsets_kelvin) :], offsets_kelvin, strict=True):
        row["T5"] += offset
    return rows
