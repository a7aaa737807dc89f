"""The notations of ids, numbers, times and units in a table's cells."""

from datetime import datetime, timedelta

import msgspec
import polars as pl
import pytest

from stream_monitor.errors import UserError
from stream_monitor.ingest import TableMapping, load_mapping
from stream_monitor.ingest.parsing.cells import CellParser
from stream_monitor.units import get_unit_conversion
from stream_monitor.values import InvalidValueError, parse_number, parse_time
from tests.ingest.loading import load_files, make_sensor


def load_times(write_file, cells, mapping=None):
    rows = [f"E,{cycle},{cell},800" for cycle, cell in enumerate(cells)]
    return load_files(write_file("\n".join(["engine_id,cycle,time,T3", *rows])), mapping=mapping)


def test_id_that_passed_through_a_float_column_is_the_same_engine(write_file):
    first = write_file("engine_id,cycle,position,T3\n4402,1,2,800\n04402.0,1,,800", "a.csv")
    second = write_file("engine_id,cycle,position,T3\n4402.0,2.0,2.0,800", "b.csv")
    result = load_files(first, second)
    assert result.get_column("engine_id") == ["4402", "4402", "04402.0"]
    assert result.get_column("position") == [2, 2, None]
    mapping = 'columns.engine_id = "{engine_id}-{position}"'
    assert load_files(second, mapping=mapping).get_column("engine_id") == ["4402-2"]


@pytest.mark.parametrize("flag", ["0", "0.0", "FALSE", "No", "none", "NaN", "-"])
def test_false_flag_in_the_event_column_is_no_event(write_file, flag):
    result = load_files(write_file(f"engine_id,cycle,T3,event\nE,1,800,{flag}\nE,2,800,Wash"))
    assert (result.get_sequence(), result.rejects) == ([1, 2, "wash"], [])


def test_void_event_has_its_target(write_file):
    path = write_file("engine_id,cycle,T3,event,target\nE,1,800,,\nE,,,void,type/E/9")
    assert load_files(path).get_column("target") == ["type/E/9", None]


@pytest.mark.parametrize(
    "text",
    [
        "engine_id,time,T3\nE,2026-01-02,801\nE,2026-01-01,800",
        "engine_id,cycle,time,T3\nE,,2026-01-02,801\nE,,2026-01-01,800",
    ],
)
def test_reading_with_a_time_needs_no_cycle(write_file, text):
    result = load_files(write_file(text))
    assert (result.get_column("T3"), result.rejects) == ([800, 801], [])


@pytest.mark.parametrize("mapping", [None, 'time_format = "%s"\ntimezone = "Asia/Tokyo"'])
def test_unix_times_are_read_in_seconds_and_milliseconds(write_file, mapping):
    cells = ["1772443800.0", "1772465400.5", "1772487000000", "1.7725086e9"]
    assert load_times(write_file, cells, mapping).get_column("time") == [
        "2026-03-02T09:30:00Z",
        "2026-03-02T15:30:00.500000Z",
        "2026-03-02T21:30:00Z",
        "2026-03-03T03:30:00Z",
    ]


def test_dates_with_no_year_continue_over_new_year(write_file):
    mapping = 'time_format = "%b%d %H%M%S"\nearliest_date = 2027-11-01'
    result = load_times(write_file, ["NOV01 000000", "DEC31 235000", "FEB29 061500"], mapping)
    assert result.get_column("time") == [
        "2027-11-01T00:00:00Z",
        "2027-12-31T23:50:00Z",
        "2028-02-29T06:15:00Z",
    ]


YEARLESS_MAPPING = 'time_format = "%b%d %H%M"\nearliest_date = 2026-03-01'


def format_yearless_rows(days, cycles=None):
    """`days` count from `earliest_date`."""
    times = [datetime(2026, 3, 1, 9) + timedelta(day) for day in days]
    cycles = cycles or [""] * len(times)
    rows = [f"E,{cycle},{time:%b%d %H%M},800" for cycle, time in zip(cycles, times, strict=True)]
    return "\n".join(["engine_id,cycle,time,T3", *rows])


@pytest.mark.parametrize(
    "tables",
    [
        [(range(0, 540, 7), range(78))],
        [(range(300, 420, 7), range(18))],
        [(range(0, 540, 7),)],
        [(range(540, 0, -7),)],
        [(range(0, 360, 7),), (range(370, 720, 7),)],
    ],
    ids=["cycles", "no overlap", "no cycles", "newest first", "a file for each year"],
)
def test_dates_with_no_year_beyond_twelve_months_are_refused(write_file, tables):
    paths = [write_file(format_yearless_rows(*t), f"{n}.csv") for n, t in enumerate(tables)]
    with pytest.raises(UserError, match=r"engine E at .*line \d+ .* twelve months"):
        load_files(*paths, mapping=YEARLESS_MAPPING)


@pytest.mark.parametrize(
    "table",
    [
        (range(0, 350, 7), [*range(9000, 9030), *range(20)]),
        ([0, 7, 14, 300, 28, 35, 42], range(7)),
        ([(day * 37) % 360 for day in range(0, 360, 7)],),
    ],
    ids=["a reset of the cycles", "a lone wrong date", "shuffled"],
)
def test_disorder_within_twelve_months_is_not_taken_for_another_year(write_file, table):
    result = load_files(write_file(format_yearless_rows(*table)), mapping=YEARLESS_MAPPING)
    assert len(result.messages) == len(table[0])


def test_sign_letters_scale_and_offset_give_the_value(write_file):
    mapping = """
    minus_sign = "N"
    plus_sign = "P"
    missing = [9999]
    sensors.TAT = { column = "TAT", unit = "degC", scale = 0.1, offset = 1 }
    """
    cells = ["N408", "P012", "0150", "408N", "9999", "N/A", "Q408"]
    rows = [f"E,{cycle},{cell}" for cycle, cell in enumerate(cells)]
    result = load_files(
        write_file("\n".join(["engine_id,cycle,TAT", *rows])),
        mapping=mapping,
        sensors=[make_sensor("TAT", "K", (220, 320), (160, 370))],
    )
    assert result.get_column("TAT") == pytest.approx([233.35, 275.35, 289.15, 233.35])
    assert [reject.reason for reject in result.rejects[1:]] == ["no_sensors"] * 2
    assert "TAT is 'Q408'" in result.rejects[0].detail


@pytest.mark.parametrize(
    ("mapping", "expected_error"),
    [
        ('time_format = "%b%d %H%M"', "needs `earliest_date`"),
        ('time_format = "%H:%M:%S"', "join a date"),
        ('sensors.T3 = { column = "T3", scale = 0 }', "must not be 0"),
        ('minus_sign = ".*"', "minus_sign"),
    ],
)
def test_incomplete_notation_raises_an_error_with_the_cause(write_file, mapping, expected_error):
    with pytest.raises(UserError, match=expected_error):
        load_mapping(write_file(mapping, "m.toml"))


@pytest.mark.parametrize(
    ("source_unit", "target_unit", "value", "expected"),
    [
        ("Hz", "rpm", 100, 6000),
        ("rpm", "Hz", 6000, 100),
        ("1/min", "rpm", 6000, 6000),
        ("rev/min", "1/s", 6000, 100),
        ("rad/s", "Hz", 628.31853, 100),
        ("psig", "psia", 100, 114.69595),
        ("PSIG", "kPa", 0, 101.325),
        ("barg", "psig", 1, 14.503774),
        ("ips", "mm/s", 1, 25.4),
        ("mils", "um", 2, 50.8),
        ("mb", "Pa", 1013, 101_300),
        ("% RPM", "%", 85, 85),
        ("DEG C", "K", 0, 273.15),
    ],
)
def test_aviation_units_are_converted(source_unit, target_unit, value, expected):
    assert get_unit_conversion(source_unit, target_unit)(value) == pytest.approx(expected)


BURNER = make_sensor("p3", "psi", (100, 600), (1, 1000))
GAUGE_MAPPING = 'sensors.p3 = { column = "P", unit = "psig" }\n'


@pytest.mark.parametrize(
    ("unit", "cells"), [("ft", (0, 30_000, 40_000)), ("hPa", (1013.25, 300.9, 187.5))]
)
def test_gauge_pressure_in_the_gas_path_gets_the_ambient_pressure(write_file, unit, cells):
    rows = [f"E,{cycle},200,{cell}" for cycle, cell in enumerate([*cells, ""])]
    result = load_files(
        write_file("\n".join(["engine_id,cycle,P,AMBIENT", *rows])),
        mapping=GAUGE_MAPPING
        + 'sensors.oil = { column = "P", unit = "psig" }\n'
        + f'ambient = {{ column = "AMBIENT", unit = "{unit}" }}',
        sensors=[BURNER, msgspec.structs.replace(BURNER, name="oil", role="channel")],
    )
    # The standard atmosphere's table gives 14.696, 4.364 and 2.720 psi.
    assert result.get_column("p3") == pytest.approx([214.696, 204.364, 202.72, None], abs=0.002)
    assert result.get_column("oil") == [200] * 4


def test_gauge_pressure_in_the_gas_path_is_refused_without_the_ambient_pressure(write_file):
    path = write_file("engine_id,cycle,P\nE,1,200")
    with pytest.raises(UserError, match="p3 from psig to psi needs the ambient pressure"):
        load_files(path, mapping=GAUGE_MAPPING, sensors=[BURNER])


def test_a_channel_in_psig_takes_a_column_in_psi_unchanged(write_file):
    oil = msgspec.structs.replace(BURNER, name="oil", unit="psig", role="channel")
    path, mapping = write_file("engine_id,cycle,P\nE,1,200"), 'column = "P", unit = "psi"'
    result = load_files(path, mapping=f"sensors.oil = {{ {mapping} }}", sensors=[oil])
    assert result.get_column("oil") == [pytest.approx(200)]


def test_iso_times_may_differ_in_their_fractions(write_file):
    seconds = ["00", "01.5", "02.250", "03.000125", "04.250000000", "61"]
    result = load_times(write_file, [f"2026-03-02 09:30:{second}" for second in seconds], None)
    expected = ["00Z", "01.500000Z", "02.250000Z", "03.000125Z", "04.250000Z"]
    assert [time[17:] for time in result.get_column("time")] == expected
    assert len(result.rejects) == 1


@pytest.mark.parametrize(
    ("parse_value", "parse_column", "cells"),
    [
        (
            parse_time,
            CellParser.parse_times,
            "2026-03-02T09:30:00+01:00|2026-03-02 9:30 PM|20260302|20260302T093000Z|02.03.2026|"
            "2026-03-02T09:30+01:00[Europe/Berlin]|1772443800123|1772443800123456000|46025.4|"
            "202603020930|01/02/2026|03-01-26|Monday|NaT",
        ),
        (parse_number, CellParser.parse_numbers, "1.5|1,5|1,234|1 234,5|−3|1e3|inf|XXXX|1_0|hot"),
    ],
)
def test_cells_follow_the_rules_for_messages(parse_value, parse_column, cells):
    parsed = parse_column(CellParser(TableMapping(), []), pl.Series(cells.split("|")))
    for cell, value, is_invalid in zip(cells.split("|"), *parsed, strict=True):
        try:
            assert (value, bool(is_invalid)) == (parse_value(cell), False), cell
        except InvalidValueError:
            assert is_invalid, cell
