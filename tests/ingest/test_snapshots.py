"""Rows that contain several snapshots of an engine."""

import pytest

from stream_monitor.errors import UserError
from stream_monitor.ingest import load_mapping
from tests.ingest.loading import load_files

MAPPING = """
[sensors]
T3 = { column = "CDT", unit = "degC", scale = 0.1 }
p3 = { column = "PB", unit = "kPa" }
N1 = "N1"

[snapshots.takeoff]

[snapshots.peak]
columns.time = "PEAK_TIME"
sensors = { T3 = "CDT_PEAK", p3 = "" }
"""
HEADER = "engine_id,cycle,time,PEAK_TIME,CDT,CDT_PEAK,PB,N1,event,WASHED\n"
TIMES = "2026-01-0{0} 09:30:00,2026-01-0{0} 09:30:20"


def load_rows(write_file, *rows, mapping=MAPPING):
    lines = [f"E,{cycle},{TIMES.format(cycle)},{row}" for cycle, row in enumerate(rows, 1)]
    return load_files(write_file(HEADER + "\n".join(lines)), mapping=mapping)


def test_each_snapshot_is_a_reading_with_the_declared_units_and_shared_sensors(write_file):
    takeoff, peak = load_rows(write_file, "5268.5,5368.5,1200,4000,,0").messages
    assert (takeoff["phase"], takeoff["time"]) == ("takeoff", "2026-01-01T09:30:00Z")
    assert takeoff["sensors"] == pytest.approx({"T3": 800, "p3": 1.2e6, "N1": 4000})
    assert (peak["phase"], peak["time"]) == ("peak", "2026-01-01T09:30:20Z")
    assert peak["sensors"] == pytest.approx({"T3": 810, "p3": None, "N1": 4000})


def test_snapshot_with_only_shared_values_is_skipped(write_file):
    result = load_rows(write_file, "5268,,1200,4000,,0", ",5368,,4000,,0")
    assert (result.get_column("phase"), result.rejects) == (["takeoff", "peak"], [])


def test_invalid_cell_rejects_only_its_snapshot(write_file):
    result = load_rows(write_file, "5268,ovht,1200,4000,,0")
    assert result.get_column("phase") == ["takeoff"]
    assert ["CDT_PEAK is 'ovht'" in reject.detail for reject in result.rejects] == [True]


def test_event_and_counter_of_a_row_act_once(write_file):
    counter = '[[counters]]\ncolumn = "WASHED"\nevent = "wash"\nwhen = "is_set"'
    rows = "5268,5368,1200,4000,,1", ",5368,,4000,shop_visit,0"
    result = load_rows(write_file, *rows, mapping=MAPPING + counter)
    assert result.get_sequence() == [1, 1, "wash", 2, "shop_visit"]


def test_snapshots_combine_with_positions(write_file):
    mapping = """
    positions = [1, 2]
    columns.engine_id = "{tail}-{position}"
    sensors.T3 = "T3_{position}"
    snapshots = { takeoff = {}, cruise.sensors.T3 = "CRZ_{position}" }
    """
    path = write_file("tail,cycle,T3_1,T3_2,CRZ_1,CRZ_2\nA,1,801,802,701,702")
    readings = load_files(path, mapping=mapping).messages
    assert {(m["engine_id"], m["phase"]): m["sensors"]["T3"] for m in readings} == {
        ("A-1", "takeoff"): 801,
        ("A-2", "takeoff"): 802,
        ("A-1", "cruise"): 701,
        ("A-2", "cruise"): 702,
    }


@pytest.mark.parametrize(
    ("mapping", "expected_error"),
    [
        ("snapshots = { a = {}, b = {} }", "no sensor column of its own"),
        ('snapshots = { a = {}, b.sensors.T3 = "HOT" }', "no column HOT"),
        ('snapshots.a.sensors.T9 = "T3"', "T9, which this engine type lacks"),
        ('columns.phase = "T3"\nsnapshots.a = {}', "remove `phase`"),
    ],
)
def test_invalid_snapshots_raise_an_error_with_the_cause(write_file, mapping, expected_error):
    with pytest.raises(UserError, match=expected_error):
        load_mapping(write_file(mapping, "m.toml"))
        load_files(write_file("engine_id,cycle,T3\nE,1,800"), mapping=mapping)
