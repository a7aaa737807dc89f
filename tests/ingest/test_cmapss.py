"""C-MAPSS tables, as NASA wrote them and as people save them again."""

import csv

import numpy as np
import pandas as pd
import pytest

from stream_monitor.ingest import InputError
from stream_monitor.ingest.mapping.engine_file import load_type_description
from tests.ingest.loading import load_files

SENSORS = load_type_description("cmapss").sensors
SENSOR_NAMES = [sensor.name for sensor in SENSORS]
VALUES = [round(sensor.reference, 3) for sensor in SENSORS]
ROWS = [[unit, cycle, *VALUES] for unit in (1, 2) for cycle in (1, 2)]


def make_table(unit, cycle, setting, sensor, first_number=1):
    names = [setting.format(first_number + index) for index in range(3)]
    names += [sensor.format(first_number + index) for index in range(21)]
    return pd.DataFrame(ROWS, columns=[unit, cycle, *names])


TABLE = make_table("unit_number", "time_in_cycles", "op_setting_{}", "sensor_{}")
NASA_TEXT = "".join(" ".join(map(str, row)) + "  \n" for row in ROWS)
RESAVED_TEXTS = {
    "NASA": NASA_TEXT,
    "commas": TABLE.to_csv(index=False, header=False),
    "commas with NASA's trailing spaces": NASA_TEXT.replace(" ", ","),
    "decimal commas": TABLE.to_csv(index=False, header=False, sep=";", decimal=","),
    "commas and spaces": TABLE.to_csv(index=False, header=False).replace(",", ", "),
    "quotes": TABLE.to_csv(index=False, header=False, quoting=csv.QUOTE_ALL),
    "title": "Training set\n\n" + NASA_TEXT,
    "spaces and a tab": NASA_TEXT.replace(" ", "\t", 1),
    "floats": TABLE.astype(float).to_csv(index=False, header=False),
    "no header, with RUL": TABLE.assign(RUL=9).to_csv(index=False, header=False),
    "default header": pd.DataFrame(ROWS).to_csv(index=False),
    "default header and index": pd.DataFrame(ROWS).to_csv(),
    "usual header": TABLE.to_csv(index=False),
    "index and RUL": TABLE.assign(RUL=9).to_csv(),
    "empty sensors 22 and 23": TABLE.assign(sensor_22=np.nan, sensor_23=np.nan).to_csv(),
    "reordered": TABLE[sorted(TABLE.columns)].to_csv(index=False),
    "s_1": make_table("unit_nr", "time_cycles", "setting_{}", "s_{}").to_csv(index=False),
    "s1": make_table("id", "cycle", "setting{}", "s{}").to_csv(index=False, sep=" "),
    "engine_id": make_table("engine_id", "cycle", "os{}", "sm{}").to_csv(index=False),
    "from 0": make_table("unit", "time", "op_{}", "s_{}", 0).iloc[:, ::-1].to_csv(index=False),
    "NASA's readme": make_table(
        "unit number", "time, in cycles", "operational setting {}", "sensor measurement {}"
    ).to_csv(index=False),
    "descriptive": make_table("engine", "cycle", "Lever {}", "Probe no. {} (R)").to_csv(),
    "symbols": TABLE.set_axis([*TABLE.columns[:5], *SENSOR_NAMES[3:]], axis=1).to_csv(),
}


@pytest.mark.parametrize("text", RESAVED_TEXTS.values(), ids=RESAVED_TEXTS)
def test_resaved_table_gives_nasas_readings(write_file, text):
    result = load_files(write_file(text), sensors=SENSORS)
    assert [(m["engine_id"], m["cycle"], *m["sensors"].values()) for m in result.messages] == [
        (str(unit), *row) for unit, *row in ROWS
    ]


def test_dropped_columns_are_missing_and_do_not_shift_the_others(write_file):
    table = TABLE.drop(columns=["sensor_1", "sensor_5"]).assign(RUL=9, label=0)
    result = load_files(write_file(table.to_csv(index=False)), sensors=SENSORS)
    expected = dict(zip(SENSOR_NAMES, VALUES, strict=True)) | {"T2": None, "P2": None}
    assert result.messages[0]["sensors"] == expected


def test_missing_value_in_the_first_row_does_not_make_it_a_header(write_file):
    text = TABLE.assign(sensor_2=[np.nan, 642, 642, 642]).to_csv(index=False, header=False)
    assert load_files(write_file(text), sensors=SENSORS).get_column("T24") == [None, 642, 642, 642]


def test_index_column_without_a_header_is_refused(write_file):
    table = TABLE.assign(sensor_4=[1400, 1401, 1402, 1403])  # a constant would be a stuck sensor
    with pytest.raises(InputError, match="implausible"):
        load_files(write_file(table.to_csv(header=False)), sensors=SENSORS)


def test_combined_table_keeps_the_engine_ids_of_its_subsets_distinct(write_file):
    table = pd.concat([TABLE.assign(dataset="FD001"), TABLE.assign(dataset="FD003")])
    engine_ids = load_files(write_file(table.to_csv()), sensors=SENSORS).get_column("engine_id")
    assert set(engine_ids) == {"FD001-1", "FD001-2", "FD003-1", "FD003-2"}


def test_nasas_directory_loads_with_its_labels_and_readme(write_file, tmp_path):
    write_file(NASA_TEXT, "train_FD001.txt")
    write_file(TABLE.to_csv(), "test_FD001.csv")
    labels = write_file("112 \n98 \n", "RUL_FD001.txt")
    write_file("Data Set: FD001\nFault Modes: ONE – HPC".encode("cp1252"), "readme.txt")
    result = load_files(tmp_path, sensors=SENSORS)
    assert set(result.get_column("engine_id")) == {
        f"{kind}_FD001-{unit}" for kind in ("train", "test") for unit in (1, 2)
    }
    assert any("RUL_FD001.txt" in notice for notice in result.statistics.notices)
    with pytest.raises(InputError, match="RUL_FD001"):
        load_files(labels, sensors=SENSORS)


def test_ordinary_tables_of_the_type_keep_their_ids_and_fields(write_file):
    table = pd.DataFrame(ROWS, columns=["engine_id", "cycle", *SENSOR_NAMES]).assign(aircraft="A")
    paths = write_file(table[:2].to_csv(), "a.csv"), write_file(table[2:].to_csv(), "b.csv")
    result = load_files(*paths, sensors=SENSORS)
    assert result.get_column("engine_id") == ["1", "1", "2", "2"]
    assert result.get_column("aircraft") == ["A"] * 4
