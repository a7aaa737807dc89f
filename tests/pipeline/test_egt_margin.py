"""The margin in assessments: ratings, notes, and readings that are not assessed."""

import json
import shutil
from dataclasses import replace

import pytest
from msgspec.structs import replace as replace_fields

from stream_monitor.bundle import loader
from stream_monitor.errors import UserError
from stream_monitor.pipeline.limits import TypeLimits
from tests.pipeline.simulated_engine import SimulatedEngine, load_cached_bundle
from tests.released.test_version_1 import DIRECTORY as RELEASED_DIRECTORY


@pytest.fixture(scope="module")
def rated_bundle():
    bundle = load_cached_bundle("three-shaft")
    egt = replace_fields(bundle.manifest.egt, ratings={"high": bundle.manifest.egt.hot_day + 25})
    return replace(bundle, manifest=replace_fields(bundle.manifest, egt=egt))


def test_an_engine_at_a_higher_rating_has_less_margin(rated_bundle):
    engine = SimulatedEngine(rated_bundle)
    readings = engine.simulate_flights(12)
    readings += [reading | {"engine_id": "other"} for reading in readings]
    limits = {"three-shaft": TypeLimits(egt_ratings={"high": ["other"]})}
    default, high = engine.process_messages(readings, limits).assessments[11::12]
    assert default.egt_margin - high.egt_margin == pytest.approx(25, abs=0.02)
    assert default.egt_trend.smoothed - high.egt_trend.smoothed == pytest.approx(25, abs=0.02)


def test_an_unknown_rating_is_refused(rated_bundle):
    with pytest.raises(UserError, match=r"'27k'.*high"):
        SimulatedEngine(rated_bundle).create_monitor(
            {"three-shaft": TypeLimits(egt_ratings={"27k": []})}
        )


def test_an_unreported_wash_has_a_note():
    engine = SimulatedEngine(noise=0.3)
    readings = engine.simulate_flights(80, offsets={"T5": 4}) + engine.simulate_flights(20)
    assessments = engine.process_messages(readings).assessments
    assert assessments[79].note is None
    assert "near cycle 81 as after a wash" in assessments[-1].note


def test_a_version_1_bundle_of_a_history_keeps_its_margin_with_a_note(tmp_path):
    directory = shutil.copytree(RELEASED_DIRECTORY / "bundle", tmp_path / "bundle")
    simulated = loader.load_bundle(directory)
    document = json.loads((directory / "manifest.json").read_text())
    document["trained_on"] = {"data": {"source": "a fleet's history"}}
    document["hashes"]["manifest.json"] = loader._hash_document(document)
    (directory / "manifest.json").write_text(json.dumps(document))
    readings = SimulatedEngine(simulated).simulate_flights(10)
    expected, actual = (
        SimulatedEngine(bundle).process_messages(readings).assessments[-1]
        for bundle in (simulated, loader.load_bundle(directory))
    )
    assert actual.egt_margin == expected.egt_margin
    assert "speeds flown" in actual.note and "speeds flown" not in (expected.note or "")


def test_a_reading_outside_the_envelope_has_no_deltas():
    engine = SimulatedEngine()
    readings = engine.simulate_flights(10) + engine.simulate_flights(1, offsets={"T1": 70})
    *_, inside, outside = engine.process_messages(readings).assessments
    assert inside.deltas and (outside.status, outside.deltas) == ("out_of_envelope", {})
