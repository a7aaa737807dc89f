import math
from itertools import pairwise
from typing import NamedTuple, get_type_hints

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_monitor.bundle.loader import load_unverified_bundle
from stream_monitor.demo.fleet import generate_demo_fleet
from stream_monitor.pipeline import Monitor
from stream_monitor.pipeline.prognosis.margin_scan import MarginState
from stream_monitor.pipeline.state import codec, records
from stream_monitor.pipeline.state.records import StateError
from tests.pipeline.simulated_engine import (
    HPT_FAULT,
    SimulatedEngine,
    list_alert_changes,
    load_cached_bundle,
    process_messages,
)

TYPES = st.sampled_from(["cmapss", "three-shaft"])


def encode_all_states(monitor):
    """Include an engine that has only events, which the fleet's summary omits."""
    return monitor.encode_states(monitor._store.engine_indices)


def restart_monitor(monitor, states, bundle=None):
    states.update(encode_all_states(monitor))
    restarted = Monitor(bundle or monitor.bundle)
    for name, state in states.items():
        restarted.restore_state(name, state)
    return restarted


def iterate_floats(value):
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iterate_floats(item)
    elif isinstance(value, float):
        yield value


@given(TYPES, st.lists(st.integers(0, 1000), max_size=8), st.randoms(use_true_random=False))
def test_results_are_independent_of_batch_boundaries_and_restarts(engine_type, cuts, random):
    messages = msgspec.to_builtins(generate_demo_fleet(load_cached_bundle(engine_type), 0).messages)
    for reading in random.sample([m for m in messages if "sensors" in m], 30):
        reading["sensors"][random.choice([*reading["sensors"]])] = random.choice([None, 0.0, 700.0])
    monitor = Monitor(load_cached_bundle(engine_type))
    uninterrupted = process_messages(monitor, messages)
    final = encode_all_states(monitor)

    monitor, states, assessments, alerts = Monitor(load_cached_bundle(engine_type)), {}, [], []
    for start, stop in pairwise([0, *sorted(cuts), None]):
        results = process_messages(monitor, messages[start:stop])
        assessments += results.assessments
        alerts += results.alerts
        monitor = restart_monitor(monitor, states)
    assert assessments == uninterrupted.assessments
    assert alerts == uninterrupted.alerts
    assert states == final


@given(TYPES, st.data())
def test_outputs_have_no_nan_for_any_sensor_values(engine_type, data):
    engine = SimulatedEngine(engine_type)
    readings = engine.simulate_flights(40)
    names = st.sampled_from([*readings[0]["sensors"]])
    factors = st.none() | st.floats(0.5, 1.5) | st.floats(-1e300, 1e300)
    for start in data.draw(st.lists(st.integers(0, 39), max_size=4)):
        damage = data.draw(st.dictionaries(names, factors))
        for reading in readings[start : start + data.draw(st.integers(1, 20))]:
            for name, factor in damage.items():
                value = reading["sensors"][name]
                reading["sensors"][name] = (
                    factor and value and max(min(factor * value, 1e300), -1e300)
                )
    results = engine.process_messages(readings + engine.simulate_flights(3))
    assert len(results.assessments) + len(results.errors) == 43
    assert all(
        map(
            math.isfinite,
            iterate_floats(msgspec.to_builtins([results.assessments, results.alerts])),
        )
    )


def test_a_state_does_not_grow_with_the_history():
    engine = SimulatedEngine()
    monitor = engine.create_monitor()
    sizes = [
        len(
            process_messages(monitor, engine.simulate_flights(flights))
            and encode_all_states(monitor)[engine.name]
        )
        for flights in (1, 3000)
    ]
    assert sizes[0] == sizes[1] < 5000


class ScaledNet:
    """A net that errs by a fixed fraction in each output, as a model from another fit might."""

    def __init__(self, net, factors):
        self.net, self.factors = net, factors

    def run(self, names, inputs):
        return [self.net.run(names, inputs)[0] * self.factors]


def test_a_replacement_bundle_continues_a_history_with_its_alerts_and_raises_no_new_one():
    old = load_cached_bundle("three-shaft")
    new = load_unverified_bundle(old.directory, msgspec.structs.replace(old.manifest, hashes={}))
    factors = np.float32([1.01, 0.99] * 5)
    new.nets["hybrid.onnx"] = ScaledNet(new.nets["hybrid.onnx"], factors)
    healthy, faulty = SimulatedEngine(name="healthy"), SimulatedEngine(name="faulty", seed=1)
    monitor = Monitor(old)
    before = process_messages(
        monitor,
        healthy.simulate_flights(80)
        + faulty.simulate_flights(50)
        + faulty.simulate_flights(30, HPT_FAULT),
    )
    monitor = restart_monitor(monitor, {}, new)
    after = process_messages(
        monitor, healthy.simulate_flights(60) + faulty.simulate_flights(60, HPT_FAULT)
    )

    assert list_alert_changes(after) == []
    assert after.assessments[0].status == "ok"
    assert after.assessments[0].model != before.assessments[0].model
    assert abs(after.assessments[0].deltas["N_HP"]) < 80  # the models differ by 100 rpm
    assert [
        alert.id
        for summary in monitor.summarize_fleet()
        for alert in summary.alerts
        if alert.kind == "fault"
    ] == [before.alerts[0].id]
    previous_health, current_health = (
        results.assessments[-1].health["hpt"] for results in (before, after)
    )
    assert current_health.flow == pytest.approx(previous_health.flow, abs=0.4)


def test_a_bundle_with_its_sensors_in_another_order_reads_the_state():
    old = load_cached_bundle("three-shaft")
    *others, fuel = old.manifest.sensors
    reordered = msgspec.structs.replace(
        old.manifest, sensors=[*others[:3], fuel, *others[3:]], hashes={}
    )
    engine = SimulatedEngine()
    monitor = Monitor(old)
    process_messages(
        monitor, engine.simulate_flights(40) + engine.simulate_flights(20, offsets={"T3": 25})
    )
    monitor = restart_monitor(monitor, {}, load_unverified_bundle(old.directory, reordered))
    results = process_messages(monitor, engine.simulate_flights(20, offsets={"T3": 25}))
    assert results.alerts == []
    assert [alert.subject for alert in next(iter(monitor.summarize_fleet())).alerts] == ["T3"]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [(lambda state: state[:-100], "damaged"), (lambda state: b"\x09" + state[1:], "version 9")],
)
def test_a_damaged_or_newer_state_is_refused_with_the_cause(damage, cause):
    engine = SimulatedEngine()
    monitor = engine.create_monitor()
    process_messages(monitor, engine.simulate_flights(3))
    ((name, state),) = encode_all_states(monitor).items()
    with pytest.raises(StateError, match=cause):
        engine.create_monitor().restore_state(name, damage(state))
    with pytest.raises(StateError, match="components"):
        Monitor(load_cached_bundle("cmapss")).restore_state(name, state)


def test_a_state_is_refused_after_two_of_its_fields_are_swapped(monkeypatch):
    engine = SimulatedEngine()
    monitor = engine.create_monitor()
    process_messages(monitor, engine.simulate_flights(3))
    ((name, state),) = encode_all_states(monitor).items()

    first, second, third, *others = get_type_hints(MarginState, include_extras=True).items()
    swapped_type = NamedTuple("SwappedState", [first, third, second, *others])
    monkeypatch.setitem(records.ENGINE_SECTIONS, "margin", swapped_type)
    monkeypatch.setattr(records, "get_record_types", records.get_record_types.__wrapped__)
    monkeypatch.setattr(codec, "compute_fingerprint", records.compute_fingerprint.__wrapped__)
    with pytest.raises(StateError, match="fingerprint"):
        monitor.restore_state(name, state)
