import json
from datetime import UTC, datetime

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_monitor.messages import MAX_MESSAGE_BYTES, MAX_SENSORS, Event
from stream_monitor.serialization.json_decoder import MAX_ERRORS_PER_MESSAGE, JsonDecoder
from tests.ingest.loading import SENSORS, make_sensor
from tests.pipeline.simulated_engine import SimulatedEngine

(VALID,) = SimulatedEngine().simulate_flights(1)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3)
    ),
)
FIELDS = (
    "engine_id cycle sensors phase time aircraft position backfill event components sensor "
    "alert_id note target T5 t5 Time"
)
FLAT = {"engine_id": "007101", "cycle": 2, **VALID["sensors"]}
KINDS = ("wash", "shop_visit", "sensor_change", "acknowledge", "retire")
LOOSE_TEXT = st.text("0123456789-+:.,e TZ/PM²٣", max_size=20)
LOGICAL_TYPES = (
    "org.apache.kafka.connect.data.Decimal",
    "io.debezium.data.VariableScaleDecimal",
    "io.debezium.time.Date",
)


def test_invalid_messages_among_valid_ones_are_rejected_individually():
    engine = SimulatedEngine()
    first, second = engine.simulate_flights(2)
    results = engine.process_messages(
        [first, b'{"egt":"XXXX"}', b"\xff\xfe not json", None, second]
    )
    assert [assessment.cycle for assessment in results.assessments] == [1, 2]
    assert [(r.row, r.reason) for r in results.errors] == [
        (1, "invalid"),
        (2, "not_json"),
        (3, "empty"),
    ]
    assert results.assessments[0].engine_id == "007101"


@pytest.mark.parametrize(
    ("message", "reason", "named"),
    [
        (VALID | {"sensors": {"T5": "ovht"}}, "invalid", "T5"),
        (VALID | {"engine_id": True}, "invalid", "engine_id"),
        (VALID | {"engine_id": "x" * 129}, "invalid", "engine_id"),
        (VALID | {"cycle": -1}, "invalid", "cycle"),
        (VALID | {"time": "yesterday"}, "invalid", "time"),
        (VALID | {"engine_id": 1e17}, "invalid", "holds exactly"),
        (VALID | {"cycle": None}, "invalid", "a `cycle` or a `time`"),
        (VALID | {"time": "04/01/2027"}, "invalid", "time_format"),
        (VALID | {"time": 202701040930}, "invalid", "time_format"),
        (VALID | {"sensors": {"p3": "1,234"}}, "invalid", "p3"),
        (VALID | {"sensors": {"T5": True}}, "invalid", "T5"),
        (VALID | {"sensors": {"P3": 1e6, "p_3": 2e6}}, "invalid", "'P3' and 'p_3' both match p3"),
        (VALID | {"event": "repaint"}, "invalid", "shop_visit"),
        ({"ESN": "1", "cycle": 1}, "invalid", "the keys are 'ESN', 'cycle'"),
        ([], "empty", "array"),
        ([0] * 2001, "too_large", "2,000"),
        ({"op": "d", "before": None, "after": None}, "invalid", "has no row"),
        ({"op": "d", "before": {"id": 7}}, "invalid", "REPLICA IDENTITY FULL"),
        ({"engine_id": "E", "cycle": 1, "__deleted": "true"}, "invalid", "only its key"),
        (b'{"engine_id":"\\ud800","cycle":NaN}', "not_json", ""),
        (VALID | {"sensors": {"egt": 700}}, "no_sensors", "T5"),
        (
            VALID | {"sensors": dict.fromkeys(map(str, range(MAX_SENSORS + 1)))},
            "too_many_sensors",
            "512",
        ),
        (b" " * (MAX_MESSAGE_BYTES + 1), "too_large", "65,536"),
        (b"[" * 30_000, "too_deep", "32"),
        (b'{"x":' + b"[" * 40 + b"]" * 40 + b"}", "too_deep", "32"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_row_error_names_its_cause(message, reason, named):
    (error,) = SimulatedEngine().process_messages([message]).errors
    assert error.reason == reason
    assert named in error.detail


def test_unknown_fields_and_sensors_change_nothing():
    extended = VALID | {"source": {"file": "a"}, "sensors": VALID["sensors"] | {"oil": 3}}
    assert (
        SimulatedEngine().process_messages([extended]).assessments
        == SimulatedEngine().process_messages([VALID]).assessments
    )


def test_times_are_echoed_in_utc():
    (assessment,) = (
        SimulatedEngine()
        .process_messages([VALID | {"time": "2027-01-04T10:30:00+01:00"}])
        .assessments
    )
    assert b'"time":"2027-01-04T09:30:00Z"' in msgspec.json.encode(assessment)


def test_a_whole_number_may_be_written_with_a_point():
    results = SimulatedEngine().process_messages(
        [VALID | {"cycle": 12.0, "position": 2.0}, VALID | {"cycle": 12.5}]
    )
    assert [(a.cycle, a.position) for a in results.assessments] == [(12, 2)]
    assert [error.row for error in results.errors] == [1]


def decode_messages(*messages, sensors=SENSORS):
    values = [m if isinstance(m, bytes) else json.dumps(m).encode() for m in messages]
    return JsonDecoder(sensors).decode_messages(values)


def make_record(cycle=1, **members):
    return {"engine_id": "E", "cycle": cycle, "T3": 800.5, "p3": 1e6, "N1": 4000, **members}


@pytest.mark.parametrize(
    "time",
    [
        1_772_496_000,
        1_772_496_000_000,
        1_772_496_000_000_000.0,
        "1772496000000000000",
        "2026-03-03",
        20260303,
        "2026-03-03T01:00+01:00[Europe/Berlin]",
        "03-Mar-2026 12:00 AM",
        "2026/03/03 00:00:00 UTC",
    ],
)
def test_each_notation_gives_the_same_time(time):
    assert decode_messages(make_record(time=time)).batch.time == [datetime(2026, 3, 3, tzinfo=UTC)]


@pytest.mark.parametrize(
    ("sent", "expected"),
    [(4402, "4402"), (4402.0, "4402"), ("4402.0", "4402.0"), ("007101", "007101")],
)
def test_a_numeric_id_becomes_text_and_text_is_unchanged(sent, expected):
    assert decode_messages(make_record(engine_id=sent)).batch.engine_id == [expected]


def test_a_phase_keeps_the_spelling_that_ids_of_the_first_release_contain():
    message = {"engine_id": "E", "cycle": 1, "phase": "Take-Off", "sensors": {"T3": 800}}
    decoded = decode_messages(message, message | {"source": "a"}, make_record(phase="Take-Off"))
    assert decoded.batch.phase == ["Take-Off", "Take-Off", "takeoff"]


def test_sensors_that_differ_only_in_case_need_exact_keys():
    sensors = [make_sensor(name, "Pa", (0, 9), (0, 9)) for name in ("P2", "p2", "T2")]
    record = {"Engine ID": "E", "CYCLE": 1, "p2": 1, "P_2": 2, "t2": 3, "T2": 4}
    decoded = decode_messages(record, sensors=sensors)
    np.testing.assert_array_equal(decoded.batch.sensors, [[np.nan, 1, 4]])


def test_unknown_keys_are_counted_only_while_a_sensor_has_no_key():
    complete = make_record(source="acars", T3=None)
    flat = {"engine_id": "E", "cycle": 2, "EGT": 800, "p3": 1e6}
    nested = {"engine_id": "E", "cycle": 3, "source": "acars", "sensors": {"EGT": 1, "FF": 2}}
    assert decode_messages(complete, flat, nested).unknown_keys == {"EGT": 2, "FF": 1}


def test_rows_events_and_errors_of_arrays_keep_their_message_indices():
    event = {"engine_id": 7, "event": "Shop Visit", "components": "hpc hpt", "id": 5, "note": None}
    decoded = decode_messages(
        [make_record(1), 5, make_record(2, event="WASH")], b"{", make_record(3, event=0), [event]
    )
    assert decoded.message_indices == [0, 0, 0, 2, 3]
    assert decoded.batch.cycle.tolist() == [1, 2, 2, 3, -1]
    assert decoded.batch.events == {
        2: Event(engine_id="E", cycle=2, event="wash"),
        4: Event(engine_id="7", event="shop_visit", components=("hpc", "hpt")),
    }
    assert [(error.row, error.detail[:7]) for error in decoded.errors[:1]] == [(0, "item 2:")]
    assert [error.row for error in decoded.errors] == [0, 1]


def test_the_rejects_of_one_array_are_limited():
    errors = decode_messages([0] * 1000).errors
    assert len(errors) == MAX_ERRORS_PER_MESSAGE
    assert "990 more" in errors[-1].detail


def test_connect_logical_types_are_converted():
    decimal = {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
    fields = [
        {"field": "T3", "type": "bytes", **decimal},
        {"field": "N1", "type": "struct", "name": "io.debezium.data.VariableScaleDecimal"},
        {"field": "time", "type": "int32", "name": "io.debezium.time.Date"},
    ]
    # 0x0138B2 is 80,050, and 0xFF38 is -200. Day 20,515 is 3 March 2026.
    row = make_record(T3="ATiy", N1={"scale": 1, "value": "/zg="}, time=20_515)
    schema = {"type": "struct", "fields": [{"field": "after", "type": "struct", "fields": fields}]}
    batch = decode_messages({"schema": schema, "payload": {"op": "u", "after": row}}).batch
    assert batch.sensors.tolist() == [[800.5, 1e6, -20.0]]
    assert batch.time == [datetime(2026, 3, 3, tzinfo=UTC)]


def test_a_telegraf_batch_gives_a_reading_for_each_metric():
    metrics = [
        {"name": "engine", "tags": {"engine_id": name}, "fields": {"cycle": 1, "T3": 800}}
        for name in "AB"
    ]
    assert decode_messages({"metrics": metrics}).batch.engine_id == ["A", "B"]


@given(
    st.fixed_dictionaries(
        {
            "engine_id": st.text(min_size=1, max_size=5),
            "cycle": st.integers(0, 10**8),
            "sensors": st.dictionaries(
                st.sampled_from(["T3", "p3", "N1"]), st.none() | st.floats() | st.integers()
            ),
        },
        optional={
            "phase": st.none() | st.text(max_size=5),
            "time": st.datetimes(timezones=st.none() | st.timezones()).map(
                lambda time: msgspec.json.encode(time).decode().strip('"')
            ),
            "position": st.integers(0, 4) | st.text(max_size=2),
            "backfill": st.booleans(),
        },
    )
)
def test_an_unknown_key_does_not_change_how_the_others_are_read(message):
    """The key makes the decoder take its lenient path."""
    strict, lenient = (vars(decode_messages(m).batch) for m in (message, message | {"x": [{}]}))
    np.testing.assert_equal(strict, lenient)


RECORDS = st.builds(
    lambda base, changes: base | changes,
    st.sampled_from([VALID, FLAT, *({"engine_id": "007101", "event": kind} for kind in KINDS)]),
    st.dictionaries(st.sampled_from(FIELDS.split()), JSON | LOOSE_TEXT, max_size=2),
)
CONNECT_SCHEMAS = st.fixed_dictionaries(
    {"field": st.sampled_from(FIELDS.split()) | JSON, "name": st.sampled_from(LOGICAL_TYPES)},
    optional={"parameters": st.fixed_dictionaries({"scale": JSON}) | JSON},
).map(lambda field: {"fields": [field]})
DOCUMENTS = st.recursive(
    RECORDS | JSON,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.fixed_dictionaries({"schema": CONNECT_SCHEMAS | JSON, "payload": inner})
        | st.fixed_dictionaries({"op": st.sampled_from("crudt") | JSON, "after": inner})
        | st.fixed_dictionaries({"tags": inner, "fields": inner, "timestamp": JSON})
    ),
    max_leaves=3,
)


@settings(max_examples=300)
@given(
    st.lists(
        st.binary(max_size=40)
        | DOCUMENTS.map(lambda document: json.dumps(document).encode())
        | st.builds(
            lambda index, byte: (
                (text := msgspec.json.encode(VALID))[:index] + byte + text[index + 1 :]
            ),
            st.integers(0, 400),
            st.binary(max_size=2),
        ),
        max_size=4,
    )
)
def test_every_message_is_accounted_for_with_any_content(messages):
    engine = SimulatedEngine()
    decoded = decode_messages(*messages, sensors=engine.bundle.manifest.sensors)
    indices = {*decoded.message_indices, *(error.row for error in decoded.errors)}
    assert indices == set(range(len(messages)))
    results = engine.process_messages(messages)
    counted = len(results.assessments) + len(results.events) + len(results.errors)
    if len(decoded.batch) <= 1:  # of several rows, one may correct another
        assert counted == len(decoded.batch) + len(decoded.errors)
    msgspec.json.encode([results.errors, results.events, decoded.unknown_keys])
