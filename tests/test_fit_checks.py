"""What `fit` refuses, how it anchors the margin, and its diagnostics."""

import numpy as np
import pytest
from msgspec.structs import replace

from stream_monitor.pipeline.model import get_engine_model
from tests.engine.factories import TWO_SPOOL, make_engine, parse_spec
from tests.pipeline.simulated_engine import SimulatedEngine, load_cached_bundle
from training.engine import Engine, SpecError, load_spec
from training.engine.spec import MarginAnchor
from training.engine.tuning import find_secondary_phases
from training.fit_diagnostics import diagnose_fit
from training.history import History
from training.margin import calibrate_margin, validate_margin_definition

EGT_TABLE = '[egt]\nsensor = "EGT"\nredline = 950\n'
BUNDLE = load_cached_bundle("three-shaft")


def create_history(sensors, phases):
    rows = np.arange(len(sensors))
    return History(["E1"], 0 * rows, rows + 1, phases, sensors, [])


@pytest.fixture(scope="module")
def take_off_sensors():
    """Take-offs at up to 93% of the design's corrected fan speed, which is 96.0% on the hot day."""
    conditions = np.random.default_rng(0).uniform(
        [0, -10, 0.23, 0.9], [900, 15, 0.3, 0.93], (300, 4)
    )
    engine = make_engine()
    inputs = engine.compute_inputs(conditions)
    return np.c_[inputs, engine.solve(inputs).sensors]


@pytest.mark.parametrize(
    ("keys", "expected_message"),
    [
        ("", r"(?s)rated_fan_speed.*flight manual.*N1 = 95\.9.*anchors"),
        ('rated_fan_speed = 99\nphase = "take-off"', "'take-off'.*takeoff"),
        ('anchors = [{ engine_id = "E2", margin = 40 }]', "'E2'"),
    ],
)
def test_a_margin_that_cannot_be_stated_is_refused(take_off_sensors, keys, expected_message):
    history = create_history(take_off_sensors, ["takeoff"] * 300)
    with pytest.raises(SpecError, match=expected_message):
        validate_margin_definition(parse_spec(TWO_SPOOL + EGT_TABLE + keys), history)


def test_a_sparse_phase_is_secondary_only_at_the_conditions_of_a_full_one(take_off_sensors):
    peak = take_off_sensors.copy()
    peak[:, 5:-1] = np.nan
    cruise = peak.copy()
    cruise[:, :3] += 33_000, 0.5, -40
    phases = np.repeat(["takeoff", "peak", "cruise"], 300).tolist()
    history = create_history(np.r_[take_off_sensors, peak, cruise], phases)
    assert find_secondary_phases(parse_spec(TWO_SPOOL), history) == ["peak"]


def test_an_anchored_margin_agrees_with_the_known_one():
    engine = SimulatedEngine(noise=0.1)
    readings = engine.simulate_flights(60, offsets={"T5": 8})
    history = create_history(np.array([list(r["sensors"].values()) for r in readings]), [None] * 60)
    spec = load_spec("three-shaft")
    spec = replace(spec, egt=replace(spec.egt, anchors=[MarginAnchor(engine_id="E1", margin=31.0)]))
    egt, _ = calibrate_margin(
        get_engine_model(BUNDLE), BUNDLE.manifest.egt, Engine.from_spec(spec), history
    )
    smoothed = engine.process_messages(readings).assessments[-1].egt_trend.smoothed
    assert smoothed + BUNDLE.manifest.egt.hot_day - egt.hot_day == pytest.approx(31, abs=1)


def test_a_shipped_fit_has_a_short_summary_with_no_problems():
    lines = diagnose_fit(BUNDLE.manifest).format_lines()
    assert lines[0] == "The fit is good." and len(lines) < 6


@pytest.mark.parametrize(
    ("figures", "expected_text"),
    [
        ({"cycle_error_percent": {"T5": 31.0}}, "far from T5 (31%). Check the `unit`"),
        ({"readings_inside_envelope_percent": 60.0}, "40% of the readings"),
        ({"pretraining_error_percent": {"rms": 0.2}}, "higher --effort"),
    ],
)
def test_a_metric_beyond_its_limit_is_reported_with_its_remedy(figures, expected_text):
    manifest = replace(BUNDLE.manifest, trained_on={"engine model": figures})
    headline, *lines = diagnose_fit(manifest).format_lines()
    assert headline == "The fit needs changes:" and expected_text in " ".join(lines)
