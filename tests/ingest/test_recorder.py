from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from stream_monitor.ingest.formats import delimited_text
from tests import requirements
from tests.ingest.loading import load_files
from training.engine import Engine, load_spec
from training.engine.sensor_description import describe_expected_sensors

MAPPING = '[recorder]\nspeed = "N1"\naltitude = { column = "ALT", unit = "ft" }\n'
EGT_MAPPING = MAPPING + 'egt = "T3"\n'
EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "examples/recorder"
STABLE_SECONDS = slice(2000, 2200)


def simulate_flight(cycle=1, has_stable_cruise=True, oscillation_period=240):
    """Idle, take-off, a climb at a higher N1, a cruise with oscillating N1, and landing."""
    rng, seconds = np.random.default_rng(cycle), np.arange(3600)
    altitude = np.interp(seconds, [0, 630, 1500, 2800, 3500], [400, 400, 35_000, 35_000, 100])
    knots = [0, 590, 600, 660, 700, 1480, 1500, 2800, 2820]
    speed = np.interp(seconds, knots, [1000, 1000, 4700, 4720, 4500, 4900, 4200, 4200, 1500])
    oscillation = (
        150
        * np.sin(2 * np.pi * seconds / oscillation_period)
        * ((seconds > 1500) & (seconds < 2800))
    )
    if has_stable_cruise:
        oscillation[STABLE_SECONDS] = 0
    speed += oscillation
    return pl.DataFrame(
        {
            "engine_id": "E",
            "cycle": cycle,
            "time": [datetime(2026, 1, cycle) + timedelta(seconds=int(s)) for s in seconds],
            "ALT": altitude + rng.normal(0, 10, len(seconds)),
            "N1": speed + rng.normal(0, 4, len(seconds)),
            "T3": 400 + speed / 10 + rng.normal(0, 1, len(seconds)),
        }
    )


def load_samples(write_file, samples, mapping=MAPPING):
    return load_files(write_file(samples.write_csv()), mapping=mapping)


def test_flight_gives_its_takeoff_peak_and_most_stable_cruise(write_file):
    result = load_samples(write_file, simulate_flight())
    assert result.get_column("phase") == ["takeoff", "cruise"]
    assert result.get_column("N1") == [pytest.approx(4715, abs=15), pytest.approx(4200, abs=3)]
    assert result.get_column("T3")[1] == pytest.approx(820, abs=0.5)
    assert STABLE_SECONDS.start < result.lines[1] < STABLE_SECONDS.stop


@pytest.mark.parametrize("oscillation_period", [10, 240])
def test_flight_without_stable_cruise_gives_a_reject(write_file, oscillation_period):
    result = load_samples(
        write_file, pl.concat([simulate_flight(1), simulate_flight(2, False, oscillation_period)])
    )
    assert result.get_sequence() == [1, 1, 2]
    assert [(r.reason, r.cycle) for r in result.rejects] == [("no_stable_cruise", 2)]


@pytest.mark.parametrize(
    "row_range", [slice(1600, None), slice(0, 620)], ids=["airborne", "ground run"]
)
def test_recording_without_a_takeoff_gives_a_reject(write_file, row_range):
    result = load_samples(write_file, simulate_flight()[row_range])
    assert "takeoff" not in result.get_column("phase")
    assert result.rejects[0].reason == "no_takeoff"


def test_snapshots_are_robust_to_outliers_slow_channels_and_row_order(write_file):
    row = pl.row_index()
    samples = simulate_flight().with_columns(
        N1=pl.when(row % 47 == 0).then(65_535).otherwise("N1"),
        ALT=pl.when(row % 4 == 0).then("ALT"),
    )
    result = load_samples(write_file, samples.sample(fraction=1, shuffle=True, seed=0))
    assert result.get_column("N1") == [pytest.approx(4715, abs=15), pytest.approx(4200, abs=3)]


def test_static_pressure_can_replace_altitude_and_row_order_can_replace_time(write_file):
    pressure = 1013.25 * (1 - pl.col("ALT") / 145_366) ** 5.2553
    samples = simulate_flight().with_columns(ALT=pressure, time=pl.row_index())
    result = load_samples(
        write_file, samples, 'columns.time = ""\n' + MAPPING.replace('"ft"', '"hPa"')
    )
    assert result.get_column("N1") == load_samples(write_file, simulate_flight()).get_column("N1")


@pytest.mark.parametrize("dropped_columns", [[], ["cycle"]])
def test_flights_may_span_files_and_interleave_their_engines(write_file, dropped_columns):
    flights = pl.concat([simulate_flight(1), simulate_flight(2)]).drop(dropped_columns)
    samples = pl.concat([flights, flights.with_columns(engine_id=pl.lit("F"))])
    expected = load_samples(write_file, samples)
    parts = samples.sort("time").iter_slices(1300)
    paths = [write_file(part.write_csv(), f"{index}.csv") for index, part in enumerate(parts)]
    assert load_files(*reversed(paths), mapping=MAPPING).messages == expected.messages
    assert len(expected.messages) == 8


def test_labels_and_counters_may_be_recorded_rarely(write_file):
    samples = pl.concat([simulate_flight(1), simulate_flight(2)]).with_columns(
        aircraft=subsample_column(pl.format("A{}", "cycle"), 64, 7),
        W=subsample_column("cycle", 64, 7),
    )
    result = load_samples(write_file, samples, MAPPING + '[[counters]]\ncolumn="W"\nevent="wash"')
    assert result.get_sequence() == [1, 1, "wash", 2, 2]
    assert result.get_column("aircraft") == ["A1", "A1", None, "A2", "A2"]


def test_flights_without_cycle_numbers_are_separated_by_time(write_file):
    samples = pl.concat([simulate_flight(1), simulate_flight(2)]).drop("cycle")
    assert (
        load_samples(write_file, samples, MAPPING).get_column("phase") == ["takeoff", "cruise"] * 2
    )


def simulate_egt_peak():
    """N1 overshoots at brake release, and T3 peaks 20 s after lift-off, at 650 s."""
    second = pl.row_index().cast(float)
    return simulate_flight().with_columns(
        N1=pl.col("N1") + 100 * second.is_between(600, 610),
        T3=pl.when(second.is_between(590, 700))
        .then(890 - (second - 650).abs() / 2)
        .otherwise("T3"),
    )


def resample_to_4hz(samples):
    quarters = pl.DataFrame({"quarter": range(4)})
    return samples.join(quarters, how="cross", maintain_order="left_right").with_columns(
        pl.col("time") + pl.duration(milliseconds=250 * pl.col("quarter"))
    )


def subsample_column(column, row_count, first_row=0, fill_value=None):
    return pl.when(pl.row_index() % row_count == first_row).then(column).otherwise(fill_value)


RECORDINGS = {
    "1 Hz": lambda samples: samples,
    "every 2 s": lambda samples: samples[::2],
    "every 8 s": lambda samples: samples[3::8],
    "4 Hz": resample_to_4hz,
    "4 Hz with a clock of seconds": lambda samples: resample_to_4hz(samples).with_columns(
        pl.col("time").dt.truncate("1s")
    ),
    "clock of minutes": lambda samples: samples.with_columns(pl.col("time").dt.truncate("1m")),
    "different rates": lambda samples: resample_to_4hz(samples).with_columns(
        N1=subsample_column("N1", 2),
        T3=subsample_column("T3", 32, 1),
        ALT=subsample_column("ALT", 16, 3),
    ),
    "fill values between samples": lambda samples: samples.with_columns(
        T3=subsample_column("T3", 4, 1, -9999), ALT=subsample_column("ALT", 4, 2, 99_999)
    ),
    "fill values at power-up": lambda samples: samples.with_columns(
        ALT=pl.when(pl.row_index() < 90).then(-1).otherwise(pl.col("ALT") + 5000)
    ),
    "dropout in the roll": lambda samples: samples.with_columns(
        ALT=pl.when(pl.row_index().is_between(602, 607)).then(0).otherwise(pl.col("ALT") + 5000)
    ),
    "run-up before the take-off": lambda samples: samples.with_columns(
        N1=pl.when(pl.row_index().is_between(450, 500)).then(4800).otherwise("N1"),
        T3=pl.when(pl.row_index().is_between(450, 500)).then(899).otherwise("T3"),
    ),
}


@pytest.mark.parametrize("record", RECORDINGS.values(), ids=RECORDINGS)
def test_takeoff_is_at_peak_egt_after_rotation_however_it_is_recorded(write_file, record):
    result = load_samples(write_file, record(simulate_egt_peak()), EGT_MAPPING)
    assert result.get_column("T3") == [pytest.approx(888, abs=3), pytest.approx(820, abs=1)]
    assert result.get_column("N1") == [pytest.approx(4716, abs=15), pytest.approx(4200, abs=5)]


def test_rows_per_second_replaces_times(write_file):
    samples = resample_to_4hz(simulate_egt_peak()).drop("time")
    result = load_samples(write_file, samples, EGT_MAPPING + "rows_per_second = 4")
    assert result.lines[0] == pytest.approx(4 * 650, abs=12)


def test_too_slow_recording_gives_rejects_that_name_the_interval(write_file):
    rejects = load_samples(write_file, simulate_flight()[::30]).rejects
    assert "N1 has a value every 30 s" in rejects[-1].detail


@pytest.mark.parametrize("fill_seconds", [4, 40])
def test_fill_value_before_cruise_is_no_takeoff(write_file, fill_seconds):
    altitude = pl.when(pl.row_index() < fill_seconds).then(-1).otherwise("ALT")
    result = load_samples(write_file, simulate_flight()[1600:].with_columns(ALT=altitude))
    assert result.get_column("phase") == ["cruise"]
    assert [reject.reason for reject in result.rejects] == ["no_takeoff"]


@pytest.mark.parametrize("dropped_columns", [[], ["cycle"]])
def test_time_of_day_continues_over_midnight(write_file, monkeypatch, dropped_columns):
    monkeypatch.setattr(delimited_text, "BLOCK_CHARACTERS", 80_000)
    clock = (pl.col("time") - timedelta(seconds=655)).dt.strftime("%H:%M:%S")
    flight = simulate_egt_peak().with_columns(time=clock).drop(dropped_columns)
    samples = pl.concat([flight, flight.with_columns(engine_id=pl.lit("F"))])
    mapping = 'columns.time = "2026-03-14 {time}"\ntimezone = "Europe/Berlin"\n' + EGT_MAPPING
    times = [time[:16] for time in load_samples(write_file, samples, mapping).get_column("time")]
    assert times[0::2] == ["2026-03-14T22:59"] * 2
    assert all("2026-03-14T23:20" < time < "2026-03-14T23:30" for time in times[1::2])


def test_example_finds_peak_egt_after_rotation_in_real_flights():
    path = requirements.require_data("recorder/687200104121330.csv.gz")
    engine = Engine.from_spec(load_spec(EXAMPLE_DIRECTORY / "engine.toml"))
    result = load_files(
        path,
        mapping=(EXAMPLE_DIRECTORY / "flights.toml").read_text(),
        sensors=describe_expected_sensors(engine),
    )
    assert result.get_column("phase") == ["takeoff", "cruise"] * 4
    samples = pl.read_csv(path, infer_schema_length=None)
    initial_climb = samples[: samples["ALT"].arg_max()].filter(pl.col("ALT").is_between(650, 2000))
    peaks = [initial_climb[f"EGT_{position}"].max() for position in (1, 2, 3, 4)]
    assert result.get_column("EGT")[::2] == pytest.approx(peaks, abs=1.5)
    assert min(result.get_column("mach")) > 0.2
