"""Tables that were once misread, from the files to the results of each command."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import stream_monitor
from stream_monitor.bundle.loader import load_bundle
from tests.commands import invoke_command
from tests.ingest.factories import ENGINE_TYPE, add_egt_offsets, simulate_rows
from training.history_files import read_history_for_bundle

READINGS = pl.DataFrame(add_egt_offsets(simulate_rows(30, "4402"), [30] * 14))
RECORDER_MAPPING = '[recorder]\nspeed = "N_LP"\naltitude = { column = "ALT", unit = "ft" }\n'
START_TIME = datetime(2026, 3, 14, 23, 58, 30, tzinfo=UTC)


@pytest.fixture
def analyze_tables(write_file):
    def analyze_tables(*tables, mapping=""):
        paths = [write_file(table.write_csv(), f"{n}.csv") for n, table in enumerate(tables)]
        mapping_path = write_file(mapping, "mapping.toml")
        return stream_monitor.analyze(paths, ENGINE_TYPE, mapping=mapping_path, raw_values=True)

    return analyze_tables


def convert_to_unix_times(table):
    seconds = pl.col("time").str.to_datetime(time_zone="UTC").dt.epoch("s").cast(float)
    return table.with_columns(time=seconds * pl.when(pl.col("cycle") > 20).then(1000).otherwise(1))


@pytest.mark.parametrize(
    ("tables", "mapping"),
    [
        ([READINGS[:16], READINGS[16:].cast({"engine_id": float})], ""),
        ([READINGS.with_columns(event=0)], ""),
        ([convert_to_unix_times(READINGS)], 'time_format = "%s"'),
    ],
    ids=["float id", "event flag", "epoch times"],
)
def test_table_gives_the_results_of_its_clean_form(analyze_tables, tables, mapping):
    expected, result = analyze_tables(READINGS), analyze_tables(*tables, mapping=mapping)
    assert expected.alerts.height
    assert_frame_equal(result.assessments, expected.assessments)
    assert_frame_equal(result.alerts, expected.alerts)
    assert (result.rejects.height, result.notices) == (0, [])


def simulate_recording():
    """A take-off just before midnight, with the peak of T5 at 66 s, then a short cruise."""
    seconds = np.arange(520)
    reading = READINGS[:1].drop("time", "N_LP", "T5")
    return reading.join(pl.DataFrame({"second": seconds}), how="cross").with_columns(
        time=pl.Series([START_TIME + timedelta(seconds=int(second)) for second in seconds]),
        ALT=np.interp(seconds, [60, 100, 280], [300, 2000, 35_000]),
        N_LP=np.interp(seconds, [20, 24, 100, 280], [900, 3900, 3900, 3700]),
        T5=np.interp(seconds, [20, 64, 70, 280], [700, 800, 800, 773]),
    )


def offset_slow_channels(recording):
    slow_names = "T3", "T5", "N_HP"
    half_seconds = recording.select(
        "engine_id", "cycle", pl.col("time") + timedelta(seconds=0.5), *slow_names
    )
    return pl.concat([recording.drop(slow_names), half_seconds], how="diagonal").sort("time")


@pytest.mark.parametrize(
    ("record", "mapping"),
    [
        (lambda recording: recording, ""),
        (offset_slow_channels, ""),
        (lambda recording: recording[::2], ""),
        (
            lambda recording: recording.with_columns(pl.col("time").dt.strftime("%H:%M:%S")),
            'time_format = "%Y-%m-%d %H:%M:%S"\ncolumns.time = "2026-03-14 {time}"\n',
        ),
    ],
    ids=["control", "multirate", "every 2 s", "midnight"],
)
def test_recording_gives_two_complete_snapshots(analyze_tables, record, mapping):
    result = analyze_tables(record(simulate_recording()), mapping=mapping + RECORDER_MAPPING)
    snapshots = result.assessments
    assert snapshots.select("phase", "values.T5").rows() == [("takeoff", 800), ("cruise", 773)]
    assert snapshots.select(pl.col("^values.*$")).drop_nulls().shape == (2, 14)
    assert 64 <= (snapshots["time"][0] - START_TIME).total_seconds() <= 70
    assert snapshots["time"][1].day == 15


def test_fill_values_at_the_start_make_no_takeoff(analyze_tables):
    altitude = pl.when(pl.row_index() < 4).then(-1).otherwise("ALT")
    recording = simulate_recording()[280:].with_columns(ALT=altitude)
    result = analyze_tables(recording, mapping=RECORDER_MAPPING)
    assert result.assessments["phase"].to_list() == ["cruise"]
    assert result.rejects["reason"].to_list() == ["no_takeoff"]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_converted_snapshots_give_the_results_of_the_recording(analyze_tables, tmp_path, suffix):
    recording = simulate_recording().drop("cycle").with_columns(engine_id=pl.lit("=E"))
    expected, path = analyze_tables(recording, mapping=RECORDER_MAPPING), tmp_path / f"s.{suffix}"
    mapping_options = "--mapping", tmp_path / "mapping.toml"
    invoke_command("convert", tmp_path / "0.csv", *mapping_options, "--out", path)
    result = stream_monitor.analyze(path, ENGINE_TYPE, raw_values=True)
    assert_frame_equal(result.assessments, expected.assessments)
    assert result.notices == []


def test_training_and_analyze_use_the_same_rows(analyze_tables, tmp_path, capsys):
    rows = simulate_rows(8) + [row | {"phase": str(row["cycle"])} for row in simulate_rows(17, "B")]
    rows[1]["T3"] = "ovht"
    rows[2] = {name: rows[2][name] for name in ("engine_id", "cycle", "time")}
    for cycle, row in enumerate(rows[5:8], 1):  # the counter is reset
        row["cycle"] = cycle
    event = {"engine_id": "007101", "event": "shop_visit", "time": rows[6]["time"]}
    rows += [event | {"components": "HPT"}, event | {"components": "gearbox"}]
    result = analyze_tables(pl.DataFrame(rows, infer_schema_length=None))
    history = read_history_for_bundle(load_bundle(ENGINE_TYPE).manifest, [tmp_path / "0.csv"], None)
    assert result.rejects.height == 4
    assert capsys.readouterr().out.strip() == result.statistics.format_summary("used")
    assert {label.time for label in history.labels} == set(result.assessments["time"])
    assert history.cycle[history.get_engine_rows(0)].tolist() == [1, 4, 5, 6, 7, 8]
    assert [(event.components, event.cycle) for event in history.events] == [(("hpt",), 7)]
