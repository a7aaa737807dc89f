import gzip
import json
from datetime import datetime
from unittest import mock

import polars as pl
import pytest
import xlsxwriter
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stream_monitor.ingest import InputError
from stream_monitor.ingest.formats import delimited_text
from tests.ingest.loading import load_files, make_sensor

CLEAN_CSV = """engine_id,cycle,time,phase,T3,p3,N1
007101,1,2026-01-03T09:30:00Z,cruise,800.25,1200000.5,4000
007101,2,2026-01-14T09:30:00Z,takeoff,801.5,,4100
"""
EXPECTED_MESSAGES = [
    {
        "engine_id": "007101",
        "cycle": 1,
        "sensors": {"T3": 800.25, "p3": 1200000.5, "N1": 4000},
        "phase": "cruise",
        "time": "2026-01-03T09:30:00Z",
        "backfill": True,
    },
    {
        "engine_id": "007101",
        "cycle": 2,
        "sensors": {"T3": 801.5, "p3": None, "N1": 4100},
        "phase": "takeoff",
        "time": "2026-01-14T09:30:00Z",
    },
]
HEADER, *ROWS = [line.split(",") for line in CLEAN_CSV.splitlines()]
SEMICOLON_CSV = CLEAN_CSV.replace(",", ";")
CSV_VARIANTS = {
    "clean": CLEAN_CSV,
    "Windows": "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
    "old Mac": CLEAN_CSV.replace("\n", "\r"),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "decimal commas": SEMICOLON_CSV.replace(".", ","),
    "thousands points": SEMICOLON_CSV.replace(".", ",").replace("1200000", "1.200.000"),
    "thousands commas": CLEAN_CSV.replace("1200000.5", '"1,200,000.5"').replace("4000", '"4,000"'),
    "quotes": "\n".join(",".join(f'"{cell}"' for cell in row) for row in [HEADER, *ROWS]),
    "spaces": CLEAN_CSV.replace(",", " , "),
    "title": "Engine report for the cycle of January\n\n" + CLEAN_CSV,
    "empty rows": CLEAN_CSV.replace("\n", "\n\n,,,,,,\n  \n"),
    "trailing delimiter": CLEAN_CSV.replace("\n", ",\n"),
    "upper case": CLEAN_CSV.upper()
    .replace("ENGINE_ID", "Engine ID")
    .replace("TAKEOFF", "Take-Off"),
    "missing-value marker": CLEAN_CSV.replace(",,", ",XXXX,"),
    "offset": CLEAN_CSV.replace("09:30:00Z", "15:00:00+05:30"),
    "day first": CLEAN_CSV.replace("2026-01-03T", "03/01/2026 ")
    .replace("2026-01-14T", "14/01/2026 ")
    .replace(":00Z", ""),
    "month first": CLEAN_CSV.replace("2026-01-03T", "1/3/2026 ")
    .replace("2026-01-14T", "1/14/2026 ")
    .replace("09:30:00Z", "9:30 AM"),
    "month's name": CLEAN_CSV.replace("2026-01-03T", "03-Jan-2026 ")
    .replace("2026-01-14T", "14-JAN-2026 ")
    .replace("Z", ""),
}


@pytest.mark.parametrize("text", CSV_VARIANTS.values(), ids=CSV_VARIANTS)
def test_csv_variants_give_the_same_readings(write_file, text):
    result = load_files(write_file(text))
    assert (result.messages, result.rejects) == (EXPECTED_MESSAGES, [])


def make_typed_table():
    table = pl.read_csv(CLEAN_CSV.encode(), schema_overrides={"engine_id": pl.String})
    return table.with_columns(pl.col("time").str.to_datetime(time_zone="UTC"))


@pytest.mark.parametrize("gzipped", [False, True])
@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx", "flat.jsonl", "jsonl"])
def test_all_formats_give_the_same_readings(write_file, suffix, gzipped):
    path, table = write_file(CLEAN_CSV, f"readings.{suffix}"), make_typed_table()
    if suffix == "parquet":
        table.write_parquet(path)
    elif suffix == "xlsx":
        table.with_columns(pl.col("time").dt.replace_time_zone(None)).write_excel(path)
    elif suffix == "flat.jsonl":
        table.write_ndjson(path)
    elif suffix == "jsonl":
        path.write_text("\n".join(json.dumps(m | {"backfill": False}) for m in EXPECTED_MESSAGES))
    if gzipped:
        path = write_file(gzip.compress(path.read_bytes()), f"{path.name}.gz")
    assert load_files(path).messages == EXPECTED_MESSAGES


def test_all_sheets_are_read_and_rejects_have_row_numbers(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "fleet.xlsx") as workbook:
        workbook.add_worksheet("Notes").write(0, 0, "Exported on Monday")
        for name, engine in (("A", 7101), ("B", "007102")):
            sheet = workbook.add_worksheet(name)
            sheet.write(1, 1, "Cruise reports")
            sheet.write_row(3, 1, ["engine_id", "cycle", "T3", "time"])
            sheet.write_row(4, 1, [engine, 1, 800.5])
            sheet.write(4, 4, datetime(2026, 1, 3, 9, 30), workbook.add_format({"num_format": 22}))
            sheet.write_row(6, 1, [engine, 2, "hot"])
    result = load_files(tmp_path / "fleet.xlsx")
    assert result.get_column("engine_id") == ["7101", "007102"]
    assert result.get_column("time") == ["2026-01-03T09:30:00Z"] * 2
    assert result.lines == [5, 5]
    assert result.rejects[1].source == {"file": f"{tmp_path}/fleet.xlsx[B]", "line": 7}
    assert any("Notes" in notice for notice in result.statistics.notices)


@pytest.mark.parametrize(
    ("row", "expected_error"),
    [
        ("E,3,,,about 800,1e6,4000", "T3 is 'about 800'"),
        ("E,3,,,800,1e6", "6 cells"),
        ("E,3,,,800,1,200,4000", "8 cells"),
        (",3,,,800,1e6,4000", "engine_id is empty"),
        ("Total,3,,,1601,1e6,8100", "totals"),
        ("E,,,,800,1e6,4000", "cycle and time are both empty"),
        ("E,3.5,,,800,1e6,4000", "cycle is '3.5'"),
        ("E,-1,,,800,1e6,4000", "cycle is '-1'"),
        ("E,3,Monday,,800,1e6,4000", "time is 'Monday'"),
        ("E,3,03-01-26 09:30,,800,1e6,4000", "time is '03-01-26 09:30'"),
        ("E" * 200 + ",3,,,800,1e6,4000", "longer than 128"),
    ],
)
def test_invalid_row_is_rejected_with_its_line_and_cause(write_file, row, expected_error):
    result = load_files(write_file(f"{CLEAN_CSV}\n{row}\n"))
    (reject,) = result.rejects
    assert result.messages == EXPECTED_MESSAGES
    assert reject.source["line"] == 5
    assert expected_error in reject.detail


def test_line_numbers_are_correct_across_blocks_and_multiline_cells(write_file, monkeypatch):
    monkeypatch.setattr(delimited_text, "BLOCK_CHARACTERS", 70)
    rows = [f'E,{n},800,"two\nlines"' if n % 3 == 0 else f"E,{n},800," for n in range(30)]
    text = "\n".join(["engine_id,cycle,T3,remark", *rows])
    expected_lines = [
        index for index, line in enumerate(text.split("\n"), 1) if line.startswith("E,")
    ]
    assert load_files(write_file(text)).lines == expected_lines


def test_ambiguous_decimal_separator_is_rejected(write_file):
    path = write_file("engine_id;cycle;N1\nE;1;4,000\n")
    assert "`decimal`" in load_files(path).rejects[0].detail
    assert load_files(path, mapping='decimal = "."').get_column("N1") == [4000]
    path = write_file("engine_id;cycle;N1;p3\nE;1;4,000;1,200,000.5\n")
    assert load_files(path).get_column("N1") == [4000]


@pytest.mark.parametrize(
    ("name", "content", "expected_error"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "engine_id,cycle,time,T3\nE,1,01/02/2026,800", "day or the month first"),
        ("a.csv", "engine_id,T3\nE,800", "no column cycle or time"),
        ("a.csv", "ESN,cycle,T3\nE,1,800", "no column engine_id"),
        ("a.csv", "engine_id,cycle,EGT\nE,1,800", "named for a sensor"),
        ("a.csv", "engine_id,cycle,T3,T3\nE,1,800,801", "2 columns named T3"),
        ("a.csv", 'engine_id,cycle,T3\n"E,1,800\nE,2,800', "line 2: misplaced quote"),
        ("a.csv", CLEAN_CSV.encode("utf-16"), "encoding"),
        ("a.csv", "x" * 1_000_001, "line of more than"),
        ("a.csv", "a," * 10_001 + "engine_id", "more than 10,000 columns"),
        ("a.csv.gz", gzip.compress(CLEAN_CSV.encode())[:-20], "cannot read"),
        ("a.txt", "1 1 800\n", "no header"),
        ("a.csv", "1,1,800\n", "no header"),
        ("a.xlsx", "text", "as a workbook"),
        ("a.parquet", "text", "as Parquet"),
        ("a.json", json.dumps(EXPECTED_MESSAGES)[:-1], "one JSON array"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_unreadable_file_raises_an_error_with_the_cause(write_file, name, content, expected_error):
    with pytest.raises(InputError, match=expected_error):
        load_files(write_file(content, name))


def test_directory_is_read_recursively_ignoring_non_data_files(write_file, tmp_path):
    header, first, second = CLEAN_CSV.splitlines()
    write_file(f"{header}\n{first}", "in/z.CSV")
    write_file(f"{header}\n{second}", "in/2026 [new]/a.csv")
    for ignored_name in ("~$z.xlsx", ".hidden.csv", "readme.pdf"):
        write_file("?", f"in/{ignored_name}")
    assert load_files(tmp_path / "in").messages == EXPECTED_MESSAGES


def test_unit_numbers_of_different_cmapss_files_are_different_engines(write_file):
    sensors = [make_sensor(f"s{n}", "", (0, 9), (0, 9)) for n in range(24)]
    text = "".join(f"{unit} 1 {'1.5 ' * 24} \n" for unit in (10, 2))
    first, second = (
        write_file(text, "FD001.txt"),
        write_file(gzip.compress(text.encode()), "FD002.txt.gz"),
    )
    assert load_files(first, first, sensors=sensors).get_column("engine_id") == ["2", "10"]
    engine_ids = load_files(first, second, sensors=sensors).get_column("engine_id")
    assert sorted(engine_ids) == ["FD001-10", "FD001-2", "FD002-10", "FD002-2"]


def test_cmapss_files_of_one_name_are_not_merged(write_file):
    sensors = [make_sensor(f"s{n}", "", (0, 9), (0, 9)) for n in range(24)]
    paths = [write_file(f"1 1 {f'{value} ' * 24}", f"{value}/train.txt") for value in (2, 3)]
    with pytest.raises(InputError, match="unit numbers restart"):
        load_files(*paths, sensors=sensors)


def test_oversized_message_is_rejected_and_the_next_is_read(write_file):
    result = load_files(
        write_file("x" * 500_000 + "\n" + json.dumps(EXPECTED_MESSAGES[1]), "a.jsonl")
    )
    assert (result.lines, result.rejects[0].reason) == ([2], "too_large")


def test_times_at_the_datetime_limits_do_not_abort_a_load(write_file):
    times = ["0001-01-01T00:00:00+05:00", "9999-12-31T23:00:00-05:00"]
    lines = [
        json.dumps(m | {"time": time}) for m, time in zip(EXPECTED_MESSAGES, times, strict=True)
    ]
    assert load_files(write_file("\n".join(lines), "a.jsonl")).get_sequence() == [1, 2]


CELLS = st.sampled_from(["E", "1", "2", "800", "1e999", "-", "", " ", "é\0", "wash", "2026-01-02"])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.lists(CELLS, min_size=4, max_size=6), max_size=12))
def test_row_counts_balance_for_arbitrary_tables(write_file, rows):
    text = "\n".join(["engine_id,cycle,T3,event,time", *map(",".join, rows)])
    result = load_files(write_file(text), mapping="check_units = false")
    assert result.statistics.row_count == sum(any(cell.strip() for cell in row) for row in rows)


TRICKY_CELLS = st.sampled_from(
    ["E", "800", " 801", "802 ", '"803"', '"8,5"', "", " ", '""', "nan", "1e999", "x", '"a""b"']
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(
    st.lists(st.lists(TRICKY_CELLS, min_size=3, max_size=3), min_size=1, max_size=3),
    st.sampled_from(["", ",", ",x"]),
)
def test_regular_blocks_are_read_as_line_by_line(write_file, rows, suffix):
    lines = [f"{cycle},{','.join(cells)}{suffix}" for cycle, cells in enumerate(rows)]
    path = write_file("\n".join(["cycle,engine_id,remark,T3", *lines]))
    result = load_files(path, mapping='check_units = false\ndecimal = "."')
    with mock.patch.object(delimited_text, "read_regular_block", return_value=None):
        expected = load_files(path, mapping='check_units = false\ndecimal = "."')
    assert (result.messages, result.rejects) == (expected.messages, expected.rejects)
