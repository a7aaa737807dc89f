"""`stream_monitor.analyze`, and the tables that it returns and writes."""

import csv
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import stream_monitor
from stream_monitor.table_files import write_table_file
from tests.commands import invoke_command
from tests.ingest.factories import ENGINE_TYPE, add_egt_offsets, simulate_rows
from tests.ingest.loading import load_files
from tests.kafka.processes import COMMAND

ROWS = add_egt_offsets(simulate_rows(40), [40] * 8)


@pytest.fixture(scope="module")
def command_output(tmp_path_factory):
    directory = tmp_path_factory.mktemp("analysis")
    pl.DataFrame(ROWS).write_csv(directory / "readings.csv")
    formats = "--format", "parquet", "--format", "csv"
    for _ in range(2):  # the second run finds the first one's tables in its input directory
        invoke_command("analyze", directory, "--out", directory, *formats)
    return directory


def make_nested_table():
    fields = "engine_id", "cycle", "time"
    return pl.DataFrame(ROWS).select(*fields, sensors=pl.struct(pl.exclude(fields)))


def make_mixed_type_pandas_table():
    table = pd.DataFrame(ROWS).astype({"engine_id": "category", "cycle": float, "T3": object})
    table.loc[0, "T3"] = repr(table.loc[0, "T3"])
    return table.assign(time=pd.to_datetime(table["time"]), unused=object()).set_index("engine_id")


@pytest.mark.parametrize(
    "make_input",
    [
        lambda: pl.DataFrame(ROWS),
        lambda: pl.LazyFrame(ROWS),
        lambda: pd.DataFrame(ROWS),
        lambda: [pd.DataFrame(ROWS[20:]), pl.DataFrame(ROWS[:20])],
        make_nested_table,
        lambda: pd.DataFrame(make_nested_table().to_dicts()),
        lambda: pd.DataFrame(ROWS).convert_dtypes(),
        make_mixed_type_pandas_table,
    ],
)
def test_table_in_memory_gives_the_results_of_the_command(command_output, make_input):
    result = stream_monitor.analyze(make_input(), ENGINE_TYPE)
    for name in ("assessments", "alerts", "rejects"):
        expected = pl.read_parquet(command_output / f"{name}.parquet")
        assert_frame_equal(getattr(result, name), expected)


def flatten_message(message, prefix=""):
    for key, value in message.items():
        if isinstance(value, dict) and key not in ("probabilities", "evidence"):
            yield from flatten_message(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, value


@pytest.mark.parametrize("name", ["assessments", "alerts"])
def test_table_has_every_value_of_the_messages(command_output, name):
    lines = (command_output / f"{name}.jsonl").read_text().splitlines()
    rows = pl.read_parquet(command_output / f"{name}.parquet").to_dicts()
    assert rows
    for line, row in zip(lines, rows, strict=True):
        row["time"] = row["time"].isoformat().replace("+00:00", "Z")
        for key, value in flatten_message(json.loads(line)):
            assert (json.loads(row[key]) if isinstance(value, dict) else row[key]) == value


def make_eventful_table(engine_type):
    """Readings with gaps, a fault, two positions' spellings and an event."""
    rows = [
        row | {"position": "L" if row["cycle"] % 2 else 1, "phase": "takeoff", "event": None}
        for row in simulate_rows(60, engine_type=engine_type)
    ]
    sensor = list(rows[0])[-4]
    rows[20] |= {sensor: None, "event": "wash"}
    for row in rows[45:]:
        row[sensor] *= 1.05
    return pl.from_dicts(rows, strict=False)


@pytest.mark.parametrize("engine_type", ["three-shaft", "cmapss"])
def test_table_built_from_arrays_equals_the_table_of_the_json(tmp_path, engine_type):
    table = make_eventful_table(engine_type)
    from_arrays, from_json = (
        stream_monitor.analyze(table, engine_type, raw_values=True, output_directory=directory)
        for directory in (None, tmp_path)
    )
    assert_frame_equal(from_arrays.assessments, from_json.assessments, check_exact=True)
    assert from_arrays.assessments["events"].count() == 1


def test_rejects_and_notices_describe_a_table_in_memory():
    table = pd.DataFrame(ROWS[:3]).drop(columns="Wf").assign(T3=[763, "ovht", 764])
    result = stream_monitor.analyze(table, ENGINE_TYPE, raw_values=True)
    assert result.assessments["values.T3"].to_list() == [763, 764]
    assert result.rejects.select("source.file", "source.line").rows() == [("table", 2)]
    assert result.notices == ["No column for the sensors Wf."]
    assert result.alerts.select("id", "summary").is_empty()


def test_unusable_input_raises_an_error_with_the_cause():
    with pytest.raises(stream_monitor.UserError, match="no column engine_id"):
        stream_monitor.analyze(pl.DataFrame(ROWS).drop("engine_id"), ENGINE_TYPE)
    with pytest.raises(TypeError, match="not dict"):
        stream_monitor.analyze(ROWS, ENGINE_TYPE)


def test_result_never_shows_the_files_of_a_later_analysis(tmp_path):
    first, second = (
        stream_monitor.analyze(pl.DataFrame(ROWS[:count]), ENGINE_TYPE, output_directory=tmp_path)
        for count in (2, 3)
    )
    assert second.assessments.height == 3
    with pytest.raises(stream_monitor.UserError, match="later analysis"):
        _ = first.assessments


def test_text_stays_text_in_csv_and_is_restored_when_read(tmp_path):
    engine_ids = ["=1+1", "@A1", "-2", "'=3", "007101"]
    table = pl.LazyFrame({"engine_id": engine_ids, "cycle": 1, "T3": 800.0, "delta": -1.5})
    write_table_file(table, path := tmp_path / "a.csv")
    _, *rows = csv.reader(path.read_text().splitlines(), quoting=csv.QUOTE_NONNUMERIC)
    assert [row[0] for row in rows] == ["'=1+1", "'@A1", "'-2", "''=3", "007101"]
    assert rows[0][-1] == -1.5
    assert set(load_files(path).get_column("engine_id")) == set(engine_ids)


def test_documented_example_finds_the_fault_of_the_sample_file(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1])
    page = Path("docs/python.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], variables := {})
    result = variables["result"]
    assert (result.assessments.height, result.rejects.height, result.notices) == (120, 0, [])
    assert result.alerts["engine_id"].unique().to_list() == ["007101"]
    assert result.alerts["cycle"].min() >= 45  # the fault's first cycle, as the README says
    assert ("fault", "hpt") in result.alerts.select("kind", "subject").rows()


def test_importing_the_package_loads_no_large_library():
    code = "import stream_monitor, sys; print(*{'numpy', 'polars', 'pandas'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""


def test_sigterm_leaves_no_staging_directory(tmp_path):
    engines = pl.DataFrame({"engine_id": [str(number) for number in range(750)]})
    readings = engines.join(pl.DataFrame(ROWS).drop("engine_id"), how="cross")
    readings.write_parquet(tmp_path / "a.parquet")
    output_directory, temporary_directory = tmp_path / "out", tmp_path / "tmp"
    temporary_directory.mkdir()
    arguments = [tmp_path / "a.parquet", "--engine-type", ENGINE_TYPE, "--out", output_directory]
    environment = os.environ | {"TMPDIR": str(temporary_directory)}
    with subprocess.Popen([COMMAND, "analyze", *arguments], env=environment) as process:
        while process.poll() is None and not any(output_directory.glob(".*/*")):
            time.sleep(0.005)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert [*output_directory.iterdir(), *temporary_directory.iterdir()] == []
