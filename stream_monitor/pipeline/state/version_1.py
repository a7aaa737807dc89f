"""The record types of state version 1, which stores no fingerprint. They never change.

The names are today's, so that `migration.copy_matching_fields` finds each field.
"""

from functools import cache
from typing import Any

import numpy as np

from stream_monitor.pipeline.state.records import RecordTypes
from stream_monitor.pipeline.state.schema import AlertKey, StateSchema


def get_version_1_labels(schema: StateSchema, axis: str) -> tuple[Any, ...]:
    if axis == "parts":  # it has an entry for each pair of health values
        health_count = len(schema.get_axis_labels("health"))
        return (*schema.parts, *range(schema.leak_count))[: health_count // 2]
    if axis != "alert_keys":
        return schema.get_axis_labels(axis)
    return (
        *(AlertKey("fault", name) for name in (*schema.components, "bleed_valve", "unexplained")),
        *(AlertKey("sensor", name) for name in schema.sensors),
        *(AlertKey("margin", name) for name in schema.list_sensors("channel")),
        AlertKey("rul", "life"),
        AlertKey("margin", "egt_margin"),
        AlertKey("margin", "egt_rise"),
        AlertKey("data", "cycle_count"),
        AlertKey("data", "readings"),
    )


@cache
def get_version_1_record_types(schema: StateSchema) -> RecordTypes:
    sensors, components = len(schema.sensors), len(schema.components)
    inputs, outputs, channels = map(schema.roles.count, "ioc")
    faults, health = components + 2 + sensors, 2 * components + schema.leak_count
    keys = len(get_version_1_labels(schema, "alert_keys"))
    engine = {
        "order": [
            ("newest_time", "f8", ()),
            ("newest_cycle", "i4", ()),
            ("stride", "i4", ()),
            ("unconfirmed_cycle", "i4", ()),
            ("highest_cycle", "i4", ()),
            ("low_watermark", "i4", ()),
            ("event_low_watermark", "i4", ()),
            ("phase_keys", "u4", (16,)),
            ("readings", "i4", (256,)),
            ("events", "u4", (2, 16)),
            ("next_reading", "u2", ()),
            ("next_event", "u1", ()),
            ("retired", "u1", ()),
        ],
        "margin": [
            ("sums", "f8", (6,)),
            ("smoothed", "f4", ()),
            ("before_wash", "f4", ()),
            ("recovery", "f4", ()),
            ("cycle", "i4", ()),
            ("since_wash", "u1", ()),
        ],
        "alert": [
            ("life", "f4", (4,)),
            ("margin", "f4", ()),
            ("previous_rise", "f4", ()),
            ("opened_cycle", "i4", (keys,)),
            ("level", "u1", (keys,)),
            ("trigger_count", "u1", (keys,)),
            ("clear_count", "u1", (keys,)),
            ("phase", "u1", (keys,)),
            ("flags", "u1", (keys,)),
            ("has_life", "u1", ()),
            ("has_margin", "u1", ()),
        ],
        "life": [
            ("reading_count", "i4", ()),
            ("first_cycle", "i4", ()),
            ("cycle", "i4", ()),
            ("visit_count", "i4", (health // 2,)),
            ("visit_cycle", "i4", (health // 2,)),
            ("previous_run_length", "i4", (health // 2,)),
            ("weight", "f4", (7,)),
            ("lag", "f4", (7,)),
            ("mean", "f4", (7, health)),
        ],
    }
    phase = {
        "baseline": [
            ("covariance", "f8", (5, 5)),
            ("estimate", "f4", (5, outputs)),
            ("last_residual", "f4", (outputs,)),
            ("excess_variance", "f4", (outputs,)),
            ("availability", "f4", (outputs,)),
            ("innovation_sum", "f4", (5, outputs)),
            ("step_response", "f4", (5, 5)),
            ("step_information", "f4", (5,)),
            ("glr_statistic", "f4", (5,)),
            ("mean_power", "f4", (2,)),
            ("candidate_cycle", "i4", (5,)),
            ("reading_count", "i4", ()),
            ("cycle", "i4", ()),
            ("first_cycle", "i4", ()),
            ("step_cycle", "i4", ()),
            ("step_age", "i4", ()),
            ("candidate_age", "u1", (5,)),
            ("settling_count", "u1", (outputs,)),
            ("slope_free", "u1", ()),
        ],
        "posterior": [
            ("probability", "f4", (2, faults)),
            ("imputation_weight", "f4", (inputs,)),
            ("queried_length", "f4", ()),
            ("maintenance_cycle", "i4", ()),
            ("severity", "u1", (2, faults)),
            ("any_class_percent", "u1", (faults,)),
            ("pending_maintenance", "u1", ()),
            ("readings_until_refresh", "u1", ()),
        ],
        "validation": [
            ("residual_ewma", "f4", (outputs,)),
            ("pending_jump", "f4", (outputs,)),
            ("last_values", "f4", (sensors,)),
            ("power_ewma", "f4", ()),
            ("repeat_count", "u1", (outputs,)),
            ("stale_count", "u1", ()),
            ("initialized", "u1", (outputs,)),
        ],
        "channels": [
            ("first_values", "f4", (9, channels)),
            ("reading_count", "u1", (channels,)),
        ],
    }
    return RecordTypes._make(
        np.dtype([(name, np.dtype(f, align=True)) for name, f in sections.items()], align=True)
        for sections in (engine, phase)
    )
