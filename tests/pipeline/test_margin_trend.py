"""The margin's filter on series with a known level, slope and wash recovery."""

import numpy as np
import pytest

from stream_monitor.pipeline.admission.rows import RowKind, RowTable
from stream_monitor.pipeline.prognosis.margin_scan import NO_FAULT_ONSET, MarginSeries, MarginState
from stream_monitor.pipeline.prognosis.margin_trend import MarginTrends, track_margin
from stream_monitor.pipeline.state.schema import create_record_type, view_records

EGT_COLUMN = 3
NOISE = 3.0


def track_series(margins, events=None, nominal=50.0, kelvin=1.0, age_offset=0, fault_onset=None):
    """Margin k is at cycle k + 1. `events` has a `RowKind` by the cycle that it follows."""
    cycles, events = np.arange(1, len(margins) + 1), events or {}
    indices = list(events)
    kind = np.insert(np.full(len(cycles), RowKind.UPDATE, np.uint8), indices, list(events.values()))
    zeros = np.zeros(len(kind), np.int64)
    rows = RowTable(
        zeros,
        zeros,
        np.insert(cycles, indices, indices),
        kind,
        zeros + EGT_COLUMN,
        zeros * 1.0,
        zeros > 0,
        np.insert(cycles, indices, indices),
    )
    rows = rows._replace(cycle=rows.cycle + age_offset, reported_cycle=rows.cycle)
    nominal = np.insert(np.broadcast_to(nominal, len(cycles)), indices, 0)
    onsets = np.full(len(kind), NO_FAULT_ONSET)
    if fault_onset:  # diagnosed at its third reading
        onsets[rows.cycle >= fault_onset + 2] = fault_onset
    series = MarginSeries(
        np.insert(margins, indices, np.nan), nominal, onsets, NOISE * kelvin, kelvin, EGT_COLUMN
    )
    state = view_records(MarginState, np.zeros(2, create_record_type(MarginState, len)))
    return MarginTrends(*(c[kind == RowKind.UPDATE] for c in track_margin(state, rows, series)))


def add_noise(margins, seed=0):
    return margins + np.random.default_rng(seed).normal(0, NOISE, len(margins))


def create_step(size, after=60):
    return np.r_[np.full(100, 40.0), np.full(after, 40.0 + size)]


def test_level_slope_and_zero_cycle_agree_and_their_intervals_cover_the_true_values():
    """6 K that fall 13 K in 1,000 cycles last 462 more."""
    covered = []
    for seed in range(40):
        trend = track_series(add_noise(19 - 0.013 * np.arange(1, 1001), seed))
        last = MarginTrends(*(column[-1] for column in trend))
        assert last.zero_cycle == pytest.approx(1000 - 1000 * last.smoothed / last.per_1000_cycles)
        assert last.zero_cycle == pytest.approx(1462, abs=150)
        assert last.zero_cycle_high - last.zero_cycle_low < 1200
        covered.append(
            [
                last.smoothed_low < 6 < last.smoothed_high,
                last.per_1000_cycles_low < -13 < last.per_1000_cycles_high,
                last.zero_cycle_low < 1462 < last.zero_cycle_high,
            ]
        )
    assert np.mean(covered, axis=0).min() >= 0.9


@pytest.mark.parametrize("seed", range(10))
def test_a_constant_margin_with_outliers_has_no_step_projection_or_wash(seed):
    margins = 30 + 2.4 * np.random.default_rng(seed).standard_t(5, 600)
    margins[[200, 400, 401]] += -30, 25, 25
    trend = track_series(margins)
    assert np.abs(np.diff(trend.smoothed[10:])).max() < 2
    assert np.isnan(trend.zero_cycle).all() and np.isnan(trend.unreported_wash_cycle).all()


@pytest.mark.parametrize(("size", "reading_count"), [(-30, 3), (-9, 20)])
def test_a_loss_is_followed_and_is_not_projected(size, reading_count):
    trend = track_series(add_noise(create_step(size)))
    assert trend.smoothed[99 + reading_count] == pytest.approx(40 + size, abs=0.25 * -size)
    assert np.isnan(trend.zero_cycle).all()


def test_a_series_with_no_noise_is_followed_through_a_small_step():
    assert track_series(create_step(-8)).smoothed[110:] == pytest.approx(32, abs=0.3)


def test_a_recovery_belongs_to_the_latest_wash_and_is_null_if_it_is_within_the_noise():
    margins = add_noise(create_step(8, after=120))
    trend = track_series(margins, {100: RowKind.WASH, 200: RowKind.WASH})
    assert trend.wash_recovery_low[150] < 8 < trend.wash_recovery_high[150] < 11
    assert trend.wash_recovery_low[-1] < 0 < trend.wash_recovery_high[-1]
    assert trend.wash_cycle[[150, 210]].tolist() == [100, 200]
    assert np.isnan(trend.wash_recovery[:103]).all() and np.isnan(trend.wash_recovery[200:]).all()
    assert np.isnan(trend.unreported_wash_cycle).all()


def test_the_slope_is_net_of_regular_washes():
    cycles = np.arange(3250)
    margins = add_noise(70 - 0.01 * cycles - 0.012 * (cycles % 500))
    trend = track_series(margins, dict.fromkeys(range(500, 3250, 500), RowKind.WASH))
    assert trend.per_1000_cycles[[480, -1]] == pytest.approx([-22, -10], abs=3)


def test_a_rise_with_no_event_is_an_unreported_wash():
    trend = track_series(add_noise(create_step(8)))
    assert trend.unreported_wash_cycle[-1] == pytest.approx(101, abs=3)
    assert np.isnan(trend.wash_recovery).all()


@pytest.mark.parametrize("kind", [RowKind.SHOP_VISIT, RowKind.SENSOR_CHANGE])
def test_a_shop_visit_or_a_new_probe_moves_the_level_at_once_and_is_no_wash(kind):
    trend = track_series(add_noise(create_step(12)), {100: kind})
    assert trend.smoothed[103] == pytest.approx(52, abs=3)
    assert np.isnan([trend.wash_recovery, trend.unreported_wash_cycle]).all()


def test_a_new_rating_or_red_line_moves_the_level_and_nothing_else():
    margins, shift = add_noise(np.full(160, 40.0)), create_step(10) - 40
    trend = track_series(margins + shift, nominal=50 + shift)
    assert trend.smoothed == pytest.approx(track_series(margins).smoothed + shift, abs=1e-3)
    assert np.isnan(trend.unreported_wash_cycle).all()


def test_cycles_are_published_as_the_counter_reads_them_after_its_reset():
    margins = add_noise(create_step(8, after=400) - 0.03 * np.arange(500))
    expected, actual = (track_series(margins, {50: RowKind.WASH}, age_offset=k) for k in (0, 900))
    assert np.isfinite([actual.zero_cycle[-1], actual.unreported_wash_cycle[-1]]).all()
    np.testing.assert_allclose(actual, expected)


def test_the_trend_does_not_depend_on_the_unit():
    margins = add_noise(create_step(8, after=400) - 0.03 * np.arange(500))
    in_kelvin, in_rankine = track_series(margins), track_series(1.8 * margins, kelvin=1.8)
    assert in_rankine.smoothed == pytest.approx(1.8 * in_kelvin.smoothed, rel=1e-4)
    assert in_rankine.zero_cycle_low[-1] == pytest.approx(in_kelvin.zero_cycle_low[-1], rel=1e-3)


@pytest.mark.parametrize("fault_onset", [98, 101, 110])
def test_a_wash_has_no_recovery_if_a_fault_begins_near_it(fault_onset):
    margins = create_step(12) - 6 * (np.arange(1, 161) >= fault_onset)
    trend = track_series(add_noise(margins), {100: RowKind.WASH}, fault_onset=fault_onset)
    assert np.isnan([trend.wash_recovery[-1], trend.wash_recovery_low[-1]]).all()


@pytest.mark.parametrize("fault_onset", [50, 140])
def test_a_wash_keeps_its_recovery_if_a_fault_begins_long_before_or_after_it(fault_onset):
    margins = create_step(12) - 20 * (np.arange(1, 161) >= fault_onset)
    trend = track_series(add_noise(margins), {100: RowKind.WASH}, fault_onset=fault_onset)
    assert trend.wash_recovery[-1] == pytest.approx(12, abs=3)


def test_an_undiagnosed_loss_of_margin_at_a_wash_is_not_its_recovery():
    trend = track_series(add_noise(create_step(-10)), {100: RowKind.WASH})
    assert np.isnan([trend.wash_recovery, trend.wash_recovery_high]).all()


def test_a_fault_at_a_wash_does_not_tilt_the_slope():
    margins = np.r_[np.full(700, 40.0), np.full(100, 15.0)]
    washes = dict.fromkeys([100, 400, 700], RowKind.WASH)
    trend = track_series(add_noise(margins), washes, fault_onset=701)
    assert not trend.per_1000_cycles[-1] < -8  # the fault over the washed cycles would be −36
