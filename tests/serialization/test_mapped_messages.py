"""A mapping applied to messages, as by `run --mapping`."""

import json
from datetime import UTC, datetime

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_monitor.bundle.loader import load_bundle
from stream_monitor.cli.feed import load_mappers
from stream_monitor.errors import UserError
from stream_monitor.ingest import TableMapping
from stream_monitor.ingest.parsing.mapped_messages import MessageMapper
from stream_monitor.serialization.json_decoder import JsonDecoder
from tests.ingest.factories import simulate_rows
from tests.ingest.loading import SENSORS, load_files

MAPPING = """
positions = [1, 2]
missing = [-9999]
time_format = "%d%b%y %H%M"
timezone = "Europe/Berlin"
[columns]
engine_id = "ESN_{position}"
cycle = "CYC"
time = "{DATE} {LOCAL}"
phase = "header.report"
[phases]
CRZ = "cruise"
[sensors]
T3 = { column = "EGT_{position}", unit = "degC" }
p3 = { column = "P3_{position}", unit = "bar" }
"""
REPORT = {
    "header": {"report": "CRZ"},
    **{"esn_1": 7101, "ESN_2": "007102", "CYC": 31, "DATE": "04Jan27", "LOCAL": "1030"},
    **{"EGT_1": 526.85, "EGT_2": "500", "P3_1": 12, "P3_2": -9999},
}
CELSIUS_MAPPING = '[sensors]\nT3 = { column = "T3", unit = "degC" }'
STANDARD = {"engine_id": "E", "cycle": 1, "sensors": {"T3": 800.0}}


def decode_mapped(mapping, *messages, **options):
    mapper = MessageMapper(msgspec.toml.decode(mapping, type=TableMapping), SENSORS)
    values = [json.dumps(message).encode() for message in messages]
    return JsonDecoder(SENSORS, mapper).decode_messages(values, **options)


def test_a_report_gives_a_reading_for_each_position_in_the_units_of_the_type():
    decoded = decode_mapped(MAPPING, {"op": "c", "after": REPORT})
    batch = decoded.batch
    assert (decoded.errors, decoded.unknown_keys, decoded.message_indices) == ([], {}, [0, 0])
    assert (batch.engine_id, batch.position) == (["7101", "007102"], [1, 2])
    assert (batch.cycle.tolist(), batch.phase) == ([31, 31], ["cruise"] * 2)
    assert batch.time == [datetime(2027, 1, 4, 9, 30, tzinfo=UTC)] * 2
    np.testing.assert_allclose(batch.sensors, [[800, 1.2e6, np.nan], [773.15, np.nan, np.nan]])


@pytest.mark.parametrize("document", [REPORT, {"payload": REPORT}], ids=["table", "messages"])
def test_a_file_is_mapped_as_the_topic_is(tmp_path, document):
    (path := tmp_path / "reports.jsonl").write_text(json.dumps(document))
    result = load_files(path, mapping=MAPPING)
    readings = dict(zip(result.get_column("engine_id"), result.get_column("T3"), strict=True))
    assert readings == pytest.approx({"7101": 800, "007102": 773.15})


def test_standard_messages_beside_a_feed_with_other_names_are_not_converted():
    decoded = decode_mapped(MAPPING, STANDARD, {"engine_id": "E", "event": "wash", "time": 2**30})
    assert decoded.batch.sensors[0, 0] == 800
    assert (decoded.batch.events[1].event, decoded.errors) == ("wash", [])


@pytest.mark.parametrize("rise", [0, 150], ids=["healthy", "overheating"])
@pytest.mark.parametrize("names", [["T5"], ["T1", "T3", "T5"]])
def test_a_message_in_the_units_of_the_type_is_not_converted_again(tmp_path, names, rise):
    entries = "".join(f'{name} = {{ column = "{name}", unit = "degC" }}\n' for name in names)
    bundle, (row,) = load_bundle("three-shaft"), simulate_rows(1)
    kelvin = {sensor.name: row[sensor.name] for sensor in bundle.manifest.sensors}
    entries += "".join(f'{name} = "{name}"\n' for name in kelvin if name not in names)
    (path := tmp_path / "m.toml").write_text(f"[sensors]\n{entries}")
    celsius = kelvin | {name: kelvin[name] - 273.15 for name in names}
    celsius["T5"] += rise
    messages = [json.dumps(STANDARD | {"sensors": values}).encode() for values in (kelvin, celsius)]
    decoder = JsonDecoder(bundle.manifest.sensors, load_mappers([path], [bundle])["three-shaft"])
    expected = [list(values.values()) for values in (kelvin, kelvin | {"T5": kelvin["T5"] + rise})]
    np.testing.assert_allclose(decoder.decode_messages(messages).batch.sensors, expected)


ROW = {"engine_id": "E", "cycle": 1, "phase": "cruise", "T3": 800.0}
WASH = {"engine_id": "E", "cycle": 1, "event": "wash"}
INSERTIONS = [{"op": "c", "after": row} for row in (ROW, WASH, ROW | {"cycle": 2})]


@pytest.mark.parametrize("has_mapping", [False, True])
@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ([{"op": "d", "before": ROW}], ["wash", 2]),
        ([ROW | {"__deleted": "true"}], ["wash", 2]),
        ([{"op": "d", "before": WASH}], [1, 2]),
        ([{"op": "d", "before": ROW}, {"op": "c", "after": ROW}], [1, "wash", 2]),
        ([{"op": "u", "before": ROW, "after": ROW | {"cycle": 3}}], ["wash", 2, 3]),
        ([{"op": "u", "before": {"id": 0}, "after": ROW | {"cycle": 3}}], [1, "wash", 2, 3]),
    ],
)
def test_debezium_changes_leave_the_rows_of_the_table(tmp_path, changes, expected, has_mapping):
    text = "\n".join(map(json.dumps, INSERTIONS + changes))
    (path := tmp_path / "a.jsonl").write_text(
        text.replace("engine_id", "esn") if has_mapping else text
    )
    result = load_files(path, mapping='columns.engine_id = "esn"' if has_mapping else None)
    assert [item for item in result.get_sequence() if item != "rebuild"] == expected
    assert result.rejects == []


def test_a_feed_with_the_standard_names_is_converted_unless_it_is_marked():
    void = {"engine_id": "E", "event": "void", "target": "a"}
    decoded = decode_mapped(CELSIUS_MAPPING, STANDARD, STANDARD, void, unmapped_indices={1})
    assert decoded.batch.sensors[:2, 0].tolist() == [1073.15, 800]
    assert decoded.batch.events[2].target == "a"


def test_an_invalid_value_rejects_only_its_position_and_a_renamed_key_is_counted():
    renamed = {name.replace("EGT_1", "TGT_1"): value for name, value in REPORT.items()}
    decoded = decode_mapped(MAPPING, REPORT | {"EGT_2": "ovht"}, renamed)
    assert decoded.message_indices == [0, 1, 1]
    assert [(error.row, "EGT_2 is 'ovht'" in error.detail) for error in decoded.errors] == [
        (0, True)
    ]
    assert decoded.unknown_keys == {"TGT_1": 1}


def test_an_ambiguous_date_is_rejected_regardless_of_the_rest_of_its_batch():
    messages = [STANDARD | {"time": time} for time in ("01/02/2027", "25/02/2027")]
    for batch_messages in (messages, messages[:1]):
        assert decode_mapped(CELSIUS_MAPPING, *batch_messages).errors[0].row == 0


@pytest.mark.parametrize(
    ("mapping", "named"),
    [
        ("count_cycles = true", "count_cycles"),
        ('[columns]\nengine_id = "{file}-{ESN}"', "file"),
        ('[sensors]\nT9 = "EGT"', "T9"),
        ('[sensors]\nT3 = { column = "EGT", unit = "psi" }', "psi"),
    ],
)
def test_an_unusable_mapping_is_refused_before_any_message(mapping, named):
    with pytest.raises(UserError, match=named):
        decode_mapped(mapping)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=12),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=2,
)
KEYS = st.sampled_from([*REPORT, *STANDARD, "T3", "time", "event", "components", "position"])


@pytest.mark.parametrize(("mapping", "base"), [(MAPPING, REPORT), (CELSIUS_MAPPING, STANDARD)])
@given(st.lists(st.dictionaries(KEYS, VALUES, max_size=2), max_size=8))
def test_every_mapped_message_is_accounted_for(mapping, base, changes):
    decoded = decode_mapped(mapping, *(base | change for change in changes))
    indices = {*decoded.message_indices, *(error.row for error in decoded.errors)}
    assert indices == set(range(len(changes)))
