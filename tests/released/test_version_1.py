"""A bundle and engine states that release 0.1.0 wrote, both of format version 1.

The bundle is `three-shaft` with an `oil` channel. `states.json.gz` has, for each engine, the stored
state, and its fields, pending events and summary as that release read them. NaN is written -999.
"""

import base64
import gzip
import json
from pathlib import Path

import msgspec
import numpy as np
import pytest

from stream_monitor.bundle.loader import load_bundle
from stream_monitor.pipeline import Monitor
from stream_monitor.pipeline.prognosis.margin_filter import LEVEL, RECOVERY
from stream_monitor.pipeline.state.codec import decode_state
from stream_monitor.pipeline.state.version_1 import get_version_1_labels
from tests.history.harness import InMemoryPartition
from tests.pipeline.simulated_engine import HPT_FAULT, SimulatedEngine, process_messages

DIRECTORY = Path(__file__).parent / "0.1.0"
ENGINES = json.loads(gzip.decompress((DIRECTORY / "states.json.gz").read_bytes()))
BUNDLE = load_bundle(DIRECTORY / "bundle")

# A field that is not listed has kept its name.
RENAMED_SECTIONS = {"references": "baseline", "verdicts": "posterior", "validate": "validation"}
RENAMED_FIELDS = {
    "order.newest": "newest_cycle",
    "order.phases": "phase_keys",
    "alert.rise": "previous_rise",
    "alert.opened": "opened_cycle",
    "alert.pressure": "trigger_count",
    "alert.calm": "clear_count",
    "life.readings": "reading_count",
    "life.visits": "visit_count",
    "life.previous_run": "previous_run_length",
    "references.last": "last_residual",
    "references.scatter": "excess_variance",
    "references.presence": "availability",
    "references.evidence": "innovation_sum",
    "references.response": "step_response",
    "references.information": "step_information",
    "references.strength": "glr_statistic",
    "references.powers": "mean_power",
    "references.onset": "candidate_cycle",
    "references.readings": "reading_count",
    "references.age": "candidate_age",
    "references.settled": "settling_count",
    "references.sloped": "slope_free",
    "verdicts.estimated": "imputation_weight",
    "verdicts.asked_length": "queried_length",
    "verdicts.due_cycle": "maintenance_cycle",
    "verdicts.implicated": "any_class_percent",
    "verdicts.due": "pending_maintenance",
    "verdicts.fresh": "readings_until_refresh",
    "validate.usual": "residual_ewma",
    "validate.withheld": "pending_jump",
    "validate.last": "last_values",
    "validate.power": "power_ewma",
    "validate.repeats": "repeat_count",
    "validate.copies": "stale_count",
    "validate.started": "initialized",
    "channels.first": "first_values",
    "channels.readings": "reading_count",
}
# Version 1 fields for repeats and late readings. The stored history has that role.
OBSOLETE_ORDER_FIELDS = {
    "stride",
    "leap",
    "highest",
    "forgotten",
    "forgotten_event",
    "readings",
    "events",
    "next_reading",
    "next_event",
}


def restore_monitor(bundle):
    monitor = Monitor(bundle)
    for engine_id, stored in ENGINES.items():
        monitor.restore_state(engine_id, base64.b64decode(stored["state"]))
    return monitor


def test_the_bundle_keeps_its_version_and_gains_its_component_kinds():
    kinds = BUNDLE.manifest.component_kinds
    assert BUNDLE.version == "three-shaft-fd2753278317"
    assert [name for name in kinds if kinds[name] == "turbine"] == ["hpt", "ipt", "lpt"]


@pytest.mark.parametrize("engine_id", ENGINES)
def test_every_stored_field_is_read_with_its_value(engine_id):
    stored = ENGINES[engine_id]
    snapshot = decode_state(base64.b64decode(stored["state"]))
    assert msgspec.json.decode(msgspec.json.encode(snapshot.pending_events)) == stored["events"]
    keys = snapshot.schema.alert_keys
    for old_section, fields in stored["fields"].items():
        section = RENAMED_SECTIONS.get(old_section, old_section)
        records = (snapshot.engine if section in snapshot.engine.dtype.names else snapshot.phases)[
            section
        ]
        for name, expected in fields.items():
            if section == "margin" and name not in records.dtype.names:
                continue  # the margin's regression is converted, which the next test checks
            if section == "order" and name in OBSOLETE_ORDER_FIELDS:
                continue
            if name == "known":
                actual = np.column_stack([records["has_life"], records["has_margin"]])
            else:
                actual = records[RENAMED_FIELDS.get(f"{old_section}.{name}", name)]
            if section == "alert" and actual.shape[-1] == len(keys):
                old_keys = get_version_1_labels(snapshot.schema, "alert_keys")
                old_indices = [keys.index(key) for key in old_keys]
                assert not np.delete(actual, old_indices, axis=-1).any(), name
                actual = actual[..., old_indices]
            assert np.nan_to_num(actual.astype(float), nan=-999).tolist() == expected, name


@pytest.mark.parametrize("engine_id", ENGINES)
def test_the_margins_filter_starts_from_the_stored_regression(engine_id):
    stored = ENGINES[engine_id]["fields"]["margin"]
    [margin] = decode_state(base64.b64decode(ENGINES[engine_id]["state"])).engine["margin"]
    [[count, *_]] = stored["sums"]
    assert margin["reading_count"] == pytest.approx(count, abs=1)
    if count:
        assert (
            margin["means"][0, [LEVEL, RECOVERY]].tolist()
            == stored["smoothed"] + stored["recovery"]
        )


def test_the_fleet_summary_is_the_one_that_the_release_gave():
    summaries = msgspec.json.decode(
        msgspec.json.encode(list(restore_monitor(BUNDLE).summarize_fleet()))
    )
    assert summaries == [stored["summary"] for stored in ENGINES.values() if stored["summary"]]


@pytest.mark.parametrize("bundle", [BUNDLE, load_bundle("three-shaft")], ids=["same", "shipped"])
def test_the_engines_continue_with_their_diagnoses_and_raise_no_new_alert(bundle):
    monitor = restore_monitor(bundle)
    for engine_id, health, fault in (("healthy", {}, None), ("faulty", HPT_FAULT, "hpt")):
        engine = SimulatedEngine(BUNDLE, engine_id, seed=9)
        engine.cycle = 60
        results = process_messages(monitor, engine.simulate_flights(40, health))
        assert results.alerts == []
        assert {(a.status, a.diagnosis.fault) for a in results.assessments} == {("ok", fault)}


def test_a_stored_engine_is_the_origin_of_replays_and_keeps_its_alert():
    states = {engine_id: base64.b64decode(stored["state"]) for engine_id, stored in ENGINES.items()}
    partition = InMemoryPartition(BUNDLE, states=states)
    engine = SimulatedEngine(BUNDLE, "faulty", seed=9)
    engine.cycle = 59
    before_origin, late, *others = engine.simulate_flights(20, HPT_FAULT)
    partition.send(others)
    partition.states.clear()
    partition.restart()
    published = partition.send([late, before_origin, *engine.create_event("wash", cycle=30)])
    assert [("rebuild" in error.detail, error.cycle) for error in published.errors] == [
        (True, 60),
        (True, 30),
    ]
    assert (published.assessments[0].cycle, published.assessments[0].diagnosis.fault) == (61, "hpt")
    assert partition.published.alerts == []
    fleet = {summary.engine_id: summary.alerts for summary in partition.list_fleet()}
    for engine_id, stored in ENGINES.items():
        if stored["summary"]:
            assert [list(alert) for alert in fleet[engine_id]] == stored["summary"][-1]

    published = partition.send([*engine.create_event("rebuild"), before_origin])
    assert [(a.cycle, a.revision) for a in published.assessments if not a.withdrawn] == [(60, 1)]
    assert [(alert.subject, alert.withdrawn) for alert in published.alerts] == [("hpt", True)]
