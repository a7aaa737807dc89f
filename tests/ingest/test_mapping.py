import tomllib
from pathlib import Path

import pytest

from stream_monitor.errors import UserError
from stream_monitor.ingest import InputError, Source, find_sources, load_mapping
from stream_monitor.ingest.mapping.draft import draft_mapping
from stream_monitor.ingest.mapping.engine_file import load_type_description
from tests import requirements
from tests.ingest.loading import SENSORS, load_files, make_sensor

TWIN_ENGINE_CSV = """A/C,DATE,UTC,RPT,ESN_1,ESN_2,ECYC_1,ECYC_2,T3_1,T3_2,P3_1,P3_2,N1_1,N1_2
D-AIAB,03JAN26,1030,01,007101,007102,31,900,526.85,530,200,-9999,80,80.5
D-AIAB,04JAN26,1030,04,007101,,32,,526.85,,200,,80,
"""
TWIN_ENGINE_MAPPING = """
positions = [1, 2]
missing = [-9999]
time_format = "%d%b%y %H%M"
timezone = "Europe/Berlin"
[columns]
engine_id = "ESN_{position}"
cycle = ["ECYC_1", "ECYC_2"]
time = "{DATE} {UTC}"
aircraft = "A/C"
phase = "RPT"
[phases]
01 = "cruise"
04 = "takeoff"
[sensors]
T3 = { column = "T3_{position}", unit = "°C" }
p3 = { column = "P3_{position}", unit = "psia" }
N1 = { column = "N1_{position}", unit = "%", full_scale = 5000 }
"""


def make_csv(name, values):
    rows = (f"E,{cycle},{value}" for cycle, value in enumerate(values))
    return "\n".join([f"engine_id,cycle,{name}", *rows])


def test_two_engine_row_gives_two_readings_in_sensor_units(write_file):
    result = load_files(write_file(TWIN_ENGINE_CSV), mapping=TWIN_ENGINE_MAPPING)
    assert result.messages[0] == {
        "engine_id": "007101",
        "cycle": 31,
        "sensors": pytest.approx({"T3": 800, "p3": 1378951.5, "N1": 4000}),
        "phase": "cruise",
        "time": "2026-01-03T09:30:00Z",
        "aircraft": "D-AIAB",
        "position": 1,
        "backfill": True,
    }
    assert result.get_column("position") == [1, 1, 2]
    assert result.get_column("p3")[2] is None
    assert not result.rejects


def test_unmapped_event_table_can_be_loaded_with_mapped_readings(write_file):
    events = write_file("engine_id,cycle,event\n007101,31,WW\n007101,31,paint", "events.csv")
    result = load_files(
        write_file(TWIN_ENGINE_CSV), events, mapping=TWIN_ENGINE_MAPPING + '[events]\nWW = "wash"'
    )
    assert result.get_sequence() == [31, "wash", 32, 900]
    assert "paint" in result.rejects[0].detail


def test_fields_can_be_taken_from_the_file_path(write_file):
    mapping = r"""
    file_name = 'flight(?P<number>\d+)'
    columns = { engine_id = "{folder}-{ESN}", cycle = "{number}", phase = { value = "cruise" } }
    """
    (message,) = load_files(
        write_file("ESN,T3\n07,800", "a320/flight0031.csv"), mapping=mapping
    ).messages
    assert (message["engine_id"], message["cycle"], message["phase"]) == ("a320-07", 31, "cruise")


@pytest.mark.parametrize(
    ("cell", "time_format"),
    [
        ("46025.39583333334", "excel"),
        ("1767432600", "%s"),
        ("03/01/26 09:30:00.000", "%d/%m/%y %H:%M:%S.%f"),
        ("2026-01-03 10:30 +0100", "%Y-%m-%d %H:%M %z"),
    ],
)
def test_mapping_sets_the_time_format(write_file, cell, time_format):
    path = write_file(f"engine_id,cycle,time,T3\nE,1,{cell},800")
    assert load_files(path, mapping=f'time_format = "{time_format}"').get_column("time") == [
        "2026-01-03T09:30:00Z"
    ]


def test_each_file_uses_the_first_matching_mapping(write_file, tmp_path):
    takeoff_mapping, default_mapping = (
        load_mapping(write_file(t, "m.toml")) for t in ('files = "TO_*"', "missing = [0]")
    )
    write_file("?", "in/cruise.csv"), write_file("?", "in/to_1.csv")
    assert [
        s.mapping for s in find_sources([tmp_path / "in"], [takeoff_mapping, default_mapping])
    ] == [
        default_mapping,
        takeoff_mapping,
    ]


@pytest.mark.parametrize(
    ("name", "value", "unit"),
    [("T3", 527, "degC"), ("T3", 1460, "degR"), ("p3", 300, "psi"), ("N1", 85, "%")],
)
def test_column_in_another_unit_aborts_the_load_and_names_the_likely_unit(
    write_file, name, value, unit
):
    path = write_file(make_csv(name, [value, value + 1, value + 2]))
    with pytest.raises(InputError, match=f"column {name} .* likely unit is {unit}"):
        load_files(path)
    assert len(load_files(path, mapping="check_units = false").messages) == 3


def test_incorrectly_declared_unit_aborts_the_load(write_file):
    mapping = 'sensors.T3 = { column = "CDT", unit = "degC" }'
    with pytest.raises(InputError, match=r"column CDT .* likely unit is K"):
        load_files(write_file(make_csv("CDT", [840, 841, 842])), mapping=mapping)


@pytest.mark.parametrize(
    "values",
    [[800, 527, 800, 1e9, 800, -3], [527], [0] * 9, [-9999] * 9, [800] * 3 + [527] * 7],
    ids=["outliers", "one row", "all zero", "constant sentinel", "fails early"],
)
def test_outliers_and_stuck_sensors_do_not_abort_a_load(write_file, values):
    assert load_files(write_file(make_csv("T3", values))).get_column("T3") == values


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ('sensors.T9 = "T3"', "T9, which this engine type lacks"),
        ('sensors.T3 = "CDT"', "no column CDT"),
        ('sensors.T3 = { column = "T3", unit = "psi" }', "cannot be converted"),
        ('sensors.T3 = { column = "T3", unit = "hot" }', "'hot' is not a unit"),
        ('sensors.N1 = { column = "T3", unit = "%" }', "full_scale"),
        ('sensors.T3 = { column = "T3", units = "K" }', "unknown field `units`"),
        ('timezone = "Mars"', "Mars"),
        ("[columns", "cannot use the mapping"),
    ],
)
def test_invalid_mapping_raises_an_error_with_the_cause(write_file, text, expected_error):
    with pytest.raises(UserError, match=expected_error):
        load_mapping(write_file(text, "m.toml"))
        load_files(write_file(make_csv("T3", [800])), mapping=text)


def test_draft_is_usable_only_after_its_units_are_declared(write_file):
    header = "ESN_1,ESN_2,CSN_1,CSN_2,T3_1 (°C),T3_2 (°C),PS3_1,PS3_2,Remark"
    path = write_file(f"Cruise report\n{header}\n01,02,5,6,526.85,527,200,201,fine")
    draft = draft_mapping(Source(path), SENSORS)
    assert "would fit psi" in draft
    with pytest.raises(UserError, match="unit of p3"):
        load_mapping(write_file(draft, "m.toml"))
    result = load_files(path, mapping=draft.replace('unit = "?"', 'unit = "psi"'))
    assert result.get_column("engine_id") == ["01", "02"]
    assert result.messages[0]["sensors"] == pytest.approx({"T3": 800, "p3": 1378951.5, "N1": None})


def load_example(name, data_name):
    path = Path(__file__).parents[2] / "examples/phm2025" / name
    units = {n: getattr(entry, "unit", "") for n, entry in load_mapping(path).sensors.items()}
    sensors = [make_sensor(n, unit, (-1e9, 1e9), (-1e9, 1e9)) for n, unit in units.items()]
    return load_files(
        requirements.require_data(f"phm2025/{data_name}"), mapping=path.read_text(), sensors=sensors
    )


def test_example_mappings_give_the_phm2025_events_and_engines():
    flights = load_example("flights.toml", "flights.csv.gz")
    assert flights.get_sequence().count("wash") == 59
    assert [flights.get_column("components").count([c]) for c in ("hpc", "hpt")] == [6, 16]
    snapshots = load_example("snapshots.toml", "snapshots")
    assert (len(snapshots.messages), len(set(snapshots.get_column("engine_id")))) == (18_765, 16)


@pytest.mark.parametrize(
    ("text", "expected_id"),
    [
        ("engine_id,aircraft,position,cycle\n0,A,1,1\n0,A,2,1", "{aircraft}-{position}"),
        ("engine,cycle,T3\nCFM56,1,800\nCFM56,2,800", ""),
        ("ESN,cycle,T3\n0,1,800\n0,1,810", ""),
        ("ESN,cycle,T3\n000000,1,800\n000000,2,810", ""),
        ("serial,cycle,T3\n4402,1,800\n4402,2,810", ""),
        ("ESN,cycle,T3\n4402,31,800\n4402,32,810\n4402,7,810", ""),
        ("ESN,cycle,T3\n4402,1,800\n4402,2,810", "ESN"),
        ("serial,unit,cycle\n0,1,1\n0,2,1", "unit"),
        ("engine,tail,cycle,a_1,a_2,b_1,b_2,c_1,c_2\nCFM,A,1,1,1,1,1,1,1", "{tail}-{position}"),
    ],
)
def test_draft_never_merges_engines_under_a_constant_id(write_file, text, expected_id):
    draft = draft_mapping(Source(write_file(text)), SENSORS)
    assert tomllib.loads(draft)["columns"]["engine_id"] == expected_id


@pytest.mark.parametrize(("second_id", "expected_id"), [("4402", ""), ("4403", "ESN")])
def test_draft_compares_the_ids_of_a_directorys_files(write_file, second_id, expected_id):
    for name, engine_id in (("a.csv", "4402"), ("b.csv", second_id)):
        path = write_file(f"ESN,cycle,T3\n{engine_id},1,800\n{engine_id},2,800", name)
    draft = draft_mapping(Source(path.parent), SENSORS)
    assert tomllib.loads(draft)["columns"]["engine_id"] == expected_id


def test_draft_matches_the_sensors_of_an_engine_file(write_file):
    sensors = load_type_description(
        str(Path(__file__).parents[2] / "examples/airline/engine.toml")
    ).sensors
    path = write_file("ESN,ECYC,ALT (ft),EGT,Remark\n01,5,35000,650,fine")
    assert tomllib.loads(draft_mapping(Source(path), sensors))["sensors"] == {
        "altitude": {"column": "ALT (ft)", "unit": "ft"},
        "EGT": {"column": "EGT", "unit": "?"},
    }
