"""Fault isolability: which causes a set of sensors can distinguish."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stream_monitor.arrays import FloatArray
from stream_monitor.bundle.manifest import BLEED_VALVE, SENSOR_PREFIX, Manifest
from training.diagnosis.parameters import (
    ISOLATION_BASELINE_FLIGHTS,
    ISOLATION_FAULT_FLIGHTS,
    MIN_ISOLATION_DISTANCE,
)


def compute_cosine_similarities(vectors: FloatArray) -> FloatArray:
    """Return the cosine between every two rows of `vectors` (the fleet paper's Eq. 4)."""
    unit_vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    return unit_vectors @ unit_vectors.T


def build_isolation_report(
    manifest: Manifest, missing_sensors: Sequence[str] = ()
) -> dict[str, Any]:
    """Compare a class M fault of each component and leak with every other cause."""
    network = manifest.network
    is_available = [
        sensor.name not in missing_sensors for sensor in manifest.sensors if sensor.role == "output"
    ]
    covariance = (
        np.array(network.noise) * (1 / ISOLATION_FAULT_FLIGHTS + 1 / ISOLATION_BASELINE_FLIGHTS)
        + network.model_error_covariance
    )
    cholesky = np.linalg.cholesky(covariance[np.ix_(is_available, is_available)])
    causes = [
        cause
        for cause in network.causes
        if cause.name and cause.name.removeprefix(SENSOR_PREFIX) not in missing_sensors
    ]
    signatures = np.array([cause.signature for cause in causes])[:, is_available]
    whitened = np.linalg.solve(cholesky, signatures.T).T
    similarities, leaks, report = compute_cosine_similarities(whitened), iter(manifest.leaks), {}
    for index, cause in enumerate(causes):
        if cause.signed:
            continue
        # The Mahalanobis distance from a healthy engine, at the midpoint of class M.
        distance = np.linalg.norm(whitened[index]) * sum(cause.classes[2:]) / 2
        cosines = {
            str(other.name): abs(cosine) if other.signed else max(cosine, 0.0)
            for other, cosine in zip(causes, similarities[index].clip(-1, 1), strict=True)
            if other.name != cause.name
        }
        nearest = max(cosines, key=cosines.__getitem__)
        ambiguous_with = ", ".join(
            name
            for name, cosine in cosines.items()
            if distance * np.sqrt(1 - cosine**2) < MIN_ISOLATION_DISTANCE
        )
        is_detectable = distance >= MIN_ISOLATION_DISTANCE
        label = f"{BLEED_VALVE} ({next(leaks)})" if cause.name == BLEED_VALVE else cause.name
        report[str(label)] = {
            "σ from a sound engine": round(float(distance), 1),
            "most alike": nearest,
            "cosine": round(float(cosines[nearest]), 3),
            "cannot be told from": (
                (ambiguous_with or "nothing") if is_detectable else "a sound engine"
            ),
        }
    return report
