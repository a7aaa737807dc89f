"""Cabin and anti-ice bleed, thrust ratings and seasons in the thermodynamic model."""

import numpy as np
import pytest

from tests.engine.factories import TWO_SPOOL, make_engine
from training.engine import SpecError
from training.engine.envelope import Envelope

EGT_TABLE = '[egt]\nsensor = "EGT"\nredline = 950\n'
PLAIN_ENGINE = make_engine()
TAKE_OFF_AND_CRUISE = PLAIN_ENGINE.inputs_at([0, 10_000], 0, [0.25, 0.78], 0.95)


def solve_with_leak(percent):
    health = np.outer(percent, np.array(PLAIN_ENGINE.health_names) == "hpc.leak")
    return PLAIN_ENGINE.solve(TAKE_OFF_AND_CRUISE, health)


@pytest.mark.parametrize(("keys", "reading"), [("percent_when_on = 1.5", 1), ('unit = "%"', 1.5)])
def test_a_bleed_acts_as_a_leak_of_its_size(keys, reading):
    engine = make_engine(TWO_SPOOL + f'pack = {{ measures = "hpc.bleed", {keys} }}')
    sensors = engine.solve(np.c_[TAKE_OFF_AND_CRUISE, [reading] * 2]).sensors
    assert sensors == pytest.approx(solve_with_leak([1.5, 1.5]).sensors)


def test_a_bleed_in_mass_flow_takes_a_larger_share_in_cruise():
    engine = make_engine(TWO_SPOOL + 'pack = { measures = "hpc.bleed", unit = "kg/min" }')
    egt = engine.solve(np.c_[TAKE_OFF_AND_CRUISE, [30, 30]]).sensors[:, -1]
    no_bleed = solve_with_leak([0, 0])
    expected = solve_with_leak(100 * 0.5 / no_bleed.stations["hpc"][:, 2]).sensors[:, -1]
    assert egt - no_bleed.sensors[:, -1] == pytest.approx(expected - no_bleed.sensors[:, -1], 0.1)


def test_the_margin_is_the_red_line_less_the_egt_at_the_rated_speed_with_bleeds_off():
    bleed = 'pack = { measures = "hpc.bleed", percent_when_on = 1 }\n'
    engine = make_engine(TWO_SPOOL + bleed + EGT_TABLE + "rated_fan_speed = 98")
    hot_day_tat = 303.15 * (1 + 0.2 * 0.25**2) - 273.15
    [[*_, egt]] = PLAIN_ENGINE.solve(np.array([[0, 0.25, hot_day_tat, 98]])).sensors
    assert engine.compute_egt_margin(np.zeros((1, 12))) == pytest.approx(950 - egt, abs=0.1)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ('pack = { measures = "hpc.bleed" }', "pack.*percent_when_on"),
        ('pack = { measures = "fan.bleed", unit = "%" }', "lpc.bleed, hpc.bleed"),
        ('pack = { measures = "hpc.bleed", unit = "psi" }', "pack.*kg/s"),
        ('oil = { measures = "channel", redline = 1, low_redline = 2 }', "oil.*low_redline"),
        (EGT_TABLE + "ratings = { 27k = 101 }", "rated_fan_speed"),
        (EGT_TABLE + "rated_fan_speed = 98\nfan_speed = 0.9", "both"),
        (EGT_TABLE + 'anchors = [{ engine_id = "1", margin = 5, rating = "27k" }]', "27k"),
    ],
)
def test_invalid_keys_are_named(text, expected_message):
    with pytest.raises(SpecError, match=expected_message):
        make_engine(TWO_SPOOL + text)


def test_an_envelope_of_summer_take_offs_contains_winter_but_not_cruise():
    summer = np.random.default_rng(0).uniform([0, 3, 0.23, 0.9], [900, 18, 0.3, 1], (500, 4))
    envelope = Envelope.from_conditions(summer)
    assert envelope.contains(summer - [0, 50, 0, 0]).all()
    assert not envelope.contains(summer + np.array([10_000, 0, 0.5, 0])).any()
