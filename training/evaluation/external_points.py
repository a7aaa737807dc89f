"""Score streams resampled from another simulator's operating points, which training never uses."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stream_monitor.arrays import FloatArray
from stream_monitor.bundle.loader import Bundle
from stream_monitor.bundle.manifest import BLEED_VALVE
from stream_monitor.demo.fleet import add_sensor_noise
from training.evaluation.streams import (
    FAULTY_FLIGHTS,
    HEALTHY_FLIGHTS,
    find_alerted_faults,
    group_opened_alerts,
)
from training.history import History
from training.replay import replay_history

# The engine counts are for an effort of 1.
ENGINES_PER_FAULT = 300
HEALTHY_ENGINE_COUNT = 400
FLIGHTS_PER_HEALTHY_ENGINE = 500


def evaluate_external_points(
    bundle: Bundle, path: Path, seed: int, effort: float = 1.0
) -> dict[str, Any]:
    """The CSV file has the columns `fault` and `level`, and one for each sensor, as in `T25_K`."""
    table, sensors = pd.read_csv(path), bundle.manifest.sensors
    columns = [
        next(column for column in table if column.startswith(f"{sensor.name}_"))
        for sensor in sensors
    ]
    points_by_fault = {
        key: rows[columns].to_numpy() for key, rows in table.groupby(["fault", "level"])
    }
    healthy_points, rng = points_by_fault["none", "N"], np.random.default_rng([seed, 3])

    def sample_history(engine_count: int, *segments: tuple[FloatArray, int]) -> History:
        """A segment is an array of points, and the count of flights to resample from it."""
        readings = np.hstack(
            [rng.choice(points, (engine_count, flight_count)) for points, flight_count in segments]
        )
        engine, flight = np.indices(readings.shape[:2]).reshape(2, -1)
        noisy = add_sensor_noise(sensors, readings.reshape(-1, len(sensors)), rng)
        engine_ids = [str(index) for index in range(engine_count)]
        return History(engine_ids, engine, flight + 1, [None] * len(flight), noisy, [])

    accuracies, engine_count = {}, max(round(effort * ENGINES_PER_FAULT), 1)
    for (fault, level), points in points_by_fault.items():
        if level not in ("L", "M"):
            continue
        history = sample_history(
            engine_count, (healthy_points, HEALTHY_FLIGHTS), (points, FAULTY_FLIGHTS)
        )
        alerts = group_opened_alerts(replay_history(bundle, history).alerts)
        expected = {BLEED_VALVE if fault.startswith("leak") else fault}
        is_correct = [
            find_alerted_faults(alerts[engine_id], HEALTHY_FLIGHTS + FAULTY_FLIGHTS) == expected
            for engine_id in history.engine_ids
        ]
        accuracies[f"{fault} {level}"] = round(100 * float(np.mean(is_correct)), 1)
    history = sample_history(
        max(round(effort * HEALTHY_ENGINE_COUNT), 1), (healthy_points, FLIGHTS_PER_HEALTHY_ENGINE)
    )
    alert_count = len({alert.id for alert in replay_history(bundle, history).alerts})
    mean_accuracy = float(np.mean(list(accuracies.values())))
    return {
        "right component and no other in 10 flights, per cent": round(mean_accuracy, 1),
        "sound flights": len(history),
        "alerts in 10,000 sound flights": round(1e4 * alert_count / len(history), 2),
        "by fault": accuracies,
    }
