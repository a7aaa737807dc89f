"""The planning figures, against the processes that they model."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
import pytest

from stream_monitor.bundle.loader import list_shipped_types
from stream_monitor.messages import MarginTrend
from stream_monitor.report import Report
from stream_monitor.report.payloads import EngineSummary, LatestLife, LatestMargin, PastWash
from stream_monitor.report.planning import plan_fleet
from stream_monitor.report.planning.washes import fit_wash_model
from tests.pipeline.simulated_engine import HPC_FAULT, SimulatedEngine, load_cached_bundle
from tests.report.factories import ENGINE_TYPE, get_flight_time, make_assessment
from training.engine import Engine
from training.engine.spec import load_spec
from training.fuel import compute_fuel_penalty

NOW = datetime(2027, 1, 1, tzinfo=UTC)


def make_summary(**fields):
    defaults = {"retired": False, "cycle": 1000, "time": NOW, "cycles_per_day": 4.0}
    return EngineSummary(ENGINE_TYPE, "1", alerts=[], **defaults | fields)


@pytest.mark.parametrize("offsets", [{}, {"p25": None}])
def test_the_fuel_penalty_of_a_fault_matches_the_thermodynamic_model(offsets):
    simulated, engine = SimulatedEngine(), Engine.from_spec(load_spec("three-shaft"))
    flights = simulated.simulate_flights(100, {}, offsets)
    flights += simulated.simulate_flights(100, HPC_FAULT, offsets)
    report = Report([simulated.bundle.manifest])
    report.add_messages("three-shaft", simulated.process_messages(flights).assessments)
    health = np.zeros((1, len(engine.health_names)))
    column = engine.health_names.index("hpc.efficiency")
    health[0, column : column + 2] = HPC_FAULT["hpc"]
    (expected,) = compute_fuel_penalty(engine, health)
    assert 0.3 < expected < 1  # textbooks give about 0.5% for a point of HPC efficiency
    assert report.list_summaries()[0].fuel_penalty.percent == pytest.approx(expected, abs=0.25)


@pytest.mark.parametrize("engine_type", list_shipped_types())
def test_no_shipped_fuel_sensitivity_amplifies_an_error_of_health(engine_type):
    manifest = load_cached_bundle(engine_type).manifest
    assert list(manifest.fuel_sensitivities) == manifest.components
    slopes = [
        (sensitivity.efficiency, sensitivity.flow)
        for sensitivity in manifest.fuel_sensitivities.values()
    ]
    assert np.abs(slopes).max() < 2


def test_a_wash_forecast_follows_the_fouling_curve_and_its_interval_covers():
    random = np.random.default_rng(0)

    def sample_recoveries(cycles):
        return 8 * random.lognormal(0, 0.25, len(cycles)) * -np.expm1(-cycles / 400)

    intervals, cycles = random.integers(200, 1000, 60), random.integers(50, 1000, 1000)
    model = fit_wash_model(list(map(PastWash, intervals.tolist(), sample_recoveries(intervals))))
    forecasts, truth = model.forecast_washes(cycles), sample_recoveries(cycles)
    recovery, low, high = np.array([(f.recovery, f.low, f.high) for f in forecasts]).T
    assert np.mean(recovery - truth) == pytest.approx(0, abs=0.4)
    assert np.mean((low <= truth) & (truth <= high)) == pytest.approx(0.9, abs=0.06)
    assert [forecast.due for forecast in forecasts] == (cycles >= np.median(intervals)).tolist()


def test_noise_in_the_measured_washes_does_not_widen_the_forecast():
    recoveries = np.random.default_rng(0).normal(5, 3, 400).tolist()
    (forecast,) = fit_wash_model(
        [PastWash(500, recovery, 3.0) for recovery in recoveries]
    ).forecast_washes([500])
    assert 3 < forecast.low < 5 < forecast.high < 7  # the noise alone spans 0 to 10


def test_too_few_washes_give_no_forecast_and_ineffective_ones_make_no_engine_due():
    assert fit_wash_model([PastWash(500, 5.0)] * 3) is None
    model = fit_wash_model([PastWash(500, recovery) for recovery in (-1.0, 1.0, 0.5, -0.3)])
    assert not model.forecast_washes([5000])[0].due


def test_monthly_removals_match_a_monte_carlo_simulation():
    random = np.random.default_rng(0)
    medians, rates, log_std = random.uniform(300, 3000, 80), random.uniform(2, 6, 80), 0.4
    factor = np.exp(1.645 * log_std)
    engines = [
        make_summary(
            life=LatestLife(median, median / factor, median * factor, 1000), cycles_per_day=rate
        )
        for median, rate in zip(medians, rates, strict=True)
    ]
    (plan,) = plan_fleet(engines, {}, NOW)
    days = medians * random.lognormal(0, log_std, (4000, 80)) / rates
    months = (np.datetime64("2027-01-01") + days.astype("timedelta64[D]")).astype("datetime64[M]")
    assert len(plan.removals) == 12
    for forecast in plan.removals:
        counts = (months == np.datetime64(forecast.month)).sum(axis=1)
        assert forecast.expected == pytest.approx(counts.mean(), abs=0.12)
        assert (forecast.low, forecast.high) == pytest.approx(
            np.quantile(counts, [0.05, 0.95]), abs=1
        )


def test_a_removal_counts_from_its_figure_and_omits_idle_engines():
    life = LatestLife(410, 110, 810, cycle=990)
    trend = MarginTrend(10, -25, 1400, None, zero_cycle_low=1200)
    engines = [
        make_summary(life=life),
        make_summary(egt_margin=LatestMargin(10, 1000, trend)),
        make_summary(egt_margin=LatestMargin(-1, 1000)),
        make_summary(life=life, cycle=1100),
        make_summary(life=life, in_shop=True),
        make_summary(life=life, time=NOW - timedelta(days=100)),
        make_summary(life=life, retired=True),
    ]
    (plan,) = plan_fleet(engines, {}, NOW + timedelta(days=400))
    by_life, by_margin, overdue, *others = (engine.removal for engine in engines)
    assert (by_life.median, by_life.earliest) == (date(2027, 4, 11), date(2027, 1, 26))
    assert (by_margin.basis, by_margin.median, by_margin.latest) == ("margin", by_life.median, None)
    assert (overdue.median, others) == (NOW.date(), [None] * 4)
    assert (plan.engine_count, plan.forecast_count, plan.removals[0].low) == (6, 3, 1)


def test_the_rate_of_use_is_recent_and_ignores_a_counter_reset():
    cycles_by_flight = {n: 4000 + n for n in range(0, 900, 3)}
    cycles_by_flight |= {n: 2 * (n - 900) for n in range(900, 1100)}
    cycles_by_flight |= {n: 2 * (n - 1100) for n in range(1100, 1300)}
    report = Report()
    flights = [
        make_assessment("1", c, time=get_flight_time(n)) for n, c in cycles_by_flight.items()
    ]
    report.add_messages(ENGINE_TYPE, flights)
    assert report.list_summaries()[0].cycles_per_day == 6
