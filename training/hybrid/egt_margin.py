"""A nominal engine's EGT at its rated take-off, from the cycle and the fused net."""

import numpy as np

from stream_monitor.arrays import FloatArray
from stream_monitor.bundle.manifest import EgtMargin
from training.engine import Engine, SpecError
from training.hybrid.model import HybridNet

_WEAR_STEP = -0.5  # points of every efficiency, for the ratio of EGT rises


def fit_egt_margin(engine: Engine, fused_net: HybridNet | None = None) -> EgtMargin | None:
    """Return the EGT margin's parameters, or None if the engine file has no `[egt]` table.

    `gain` is the cycle's EGT rise from wear at take-off over that at the reference condition.
    """
    spec, egt = engine.spec, engine.spec.egt
    if egt is None:
        return None
    column, zero = spec.outputs.index(egt.sensor), engine.sensor_models[egt.sensor].zero
    worn_health = [_WEAR_STEP * name.endswith("efficiency") for name in engine.health_names]
    health = np.array([np.zeros(len(worn_health)), worn_health])
    take_off_egt = egt.redline - engine.compute_egt_margin(health)
    reference_inputs = np.tile(engine.reference_inputs, (2, 1))
    reference_egt = engine.solve(reference_inputs, health).sensors[:, column]
    gain = np.diff(take_off_egt)[0] / np.diff(reference_egt)[0]
    conditions = np.array([engine.find_rated_condition(name) for name in (None, *egt.ratings)])
    hot_days = engine.solve(engine.compute_inputs(conditions)).sensors[:, column]
    if not np.isfinite([gain, *hot_days]).all():
        raise SpecError(
            f"the cycle of {spec.name} does not converge at the take-off condition of [egt]: "
            "check `rated_fan_speed` and `ratings`, which are in the fan speed sensor's unit"
        )
    if fused_net:
        # The net gives the fleet's level within the operated range, and the cycle extrapolates.
        inputs = engine.compute_inputs(_project_onto_operated_range(engine, conditions))
        fleet_egt, cycle_egt = fused_net.predict(inputs), engine.solve(inputs).sensors
        ratio = (fleet_egt[:, column] - zero) / (cycle_egt[:, column] - zero)
        hot_days = zero + (hot_days - zero) * ratio
    return EgtMargin(
        sensor=egt.sensor,
        redline=egt.redline,
        hot_day=float(hot_days[0]),
        gain=float(gain),
        phase=egt.phase,
        ratings=dict(zip(egt.ratings, hot_days[1:].tolist(), strict=True)),
    )


def _project_onto_operated_range(engine: Engine, conditions: FloatArray) -> FloatArray:
    """Return, for each of `conditions` (n, axes), the nearest point in the envelope's boxes."""
    envelope, targets = engine.envelope, conditions[:, None]
    points = targets.clip(
        envelope.centers - envelope.half_widths, envelope.centers + envelope.half_widths
    )
    distances = np.linalg.norm((points - targets) / envelope.axis_scales, axis=2)
    return points[np.arange(len(points)), distances.argmin(axis=1)]
