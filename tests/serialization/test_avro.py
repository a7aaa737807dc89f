"""Avro values and their framing. tests/streaming/test_feeds.py uses a real registry."""

import base64
import json
import math
import socket
import ssl
import time
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_monitor.errors import TransientError, UserError
from stream_monitor.serialization.avro import AvroDecoder
from stream_monitor.serialization.documents import MessageError
from stream_monitor.serialization.json_decoder import JsonDecoder
from stream_monitor.serialization.schema_registry import REQUEST_TIMEOUT_SECONDS, SchemaRegistry
from tests.ingest.loading import SENSORS
from tests.kafka.processes import serve_in_thread, wait_until
from tests.serialization.avro_values import define_record, encode_avro

FRAME = b"\0\0\0\0\x07"


SCHEMA = define_record(
    "Reading",
    engine_id=["string", "long"],
    cycle="int",
    time={"type": "long", "logicalType": "timestamp-millis"},
    T3={"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2},
    p3=["null", "double"],
    N1=define_record("io.debezium.data.VariableScaleDecimal", scale="int", value="bytes"),
    event=["null", "string"],
    extra={"type": "map", "values": {"type": "array", "items": "bytes"}},
)
TIME = datetime(2027, 1, 4, 9, 30, tzinfo=UTC)
PAYLOAD = encode_avro(
    SCHEMA,
    {"engine_id": 7101, "cycle": 3, "time": TIME, "T3": Decimal("800.25"), "p3": 1e6}
    | {"N1": {"scale": 1, "value": (40_005).to_bytes(3)}, "event": None, "extra": {"a": [b"b"]}},
)


class FixedRegistry:
    def __init__(self, schema=SCHEMA):
        self.schema = schema

    def load_decoders(self, values):
        return {7: AvroDecoder([json.dumps(self.schema)]).decode_value}


def decode_framed(*payloads):
    decoder = JsonDecoder(SENSORS, registry=FixedRegistry())
    return decoder.decode_messages([FRAME + payload for payload in payloads])


def test_logical_types_are_read():
    batch = decode_framed(PAYLOAD).batch
    assert (batch.engine_id, batch.time) == (["7101"], [TIME])
    assert batch.sensors.tolist() == [[800.25, 1e6, 4000.5]]


@pytest.mark.parametrize("payload", [PAYLOAD[:-3], PAYLOAD + b"\0"], ids=["short", "long"])
def test_a_value_that_does_not_fit_its_schema_is_rejected(payload):
    (error,) = decode_framed(payload).errors
    assert "does not fit its Avro schema" in error.detail


@settings(max_examples=300)
@given(st.integers(0, len(PAYLOAD)), st.integers(0, 3), st.binary(max_size=10))
def test_a_damaged_value_is_accounted_for_and_affects_no_other(start, length, replacement):
    decoded = decode_framed(PAYLOAD[:start] + replacement + PAYLOAD[start + length :], PAYLOAD)
    assert {*decoded.message_indices, *(error.row for error in decoded.errors)} == {0, 1}
    assert decoded.batch.sensors[-1].tolist() == [800.25, 1e6, 4000.5]


def define_doubling_record(depth):
    if depth == 0:
        return define_record("R0")
    return define_record(f"R{depth}", a=define_doubling_record(depth - 1), b=f"R{depth - 1}")


@pytest.mark.parametrize(
    ("schema", "named"),
    [
        (define_record("Node", next=["null", "Node"]), "recursive"),
        ({"type": "array", "items": define_record("Empty", a="null")}, "empty items"),
        (define_doubling_record(30), "10,000 types"),
        ({"type": "undefined"}, "invalid"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_schema_that_could_expand_without_limit_is_refused(schema, named):
    with pytest.raises(MessageError, match=named):
        AvroDecoder([json.dumps(schema)])


def test_with_no_registry_the_reject_names_the_framing():
    (error,) = JsonDecoder(SENSORS).decode_messages([FRAME + PAYLOAD]).errors
    assert "Confluent" in error.detail
    assert "--schema-registry" in error.detail


def test_an_unresponsive_registry_does_not_block_the_caller():
    with socket.create_server(("127.0.0.1", 0)) as server:
        registry = SchemaRegistry(f"http://127.0.0.1:{server.getsockname()[1]}")
        start_time = time.monotonic()
        with pytest.raises(TransientError, match="waiting"):
            registry.load_decoders([FRAME + PAYLOAD])
        assert time.monotonic() - start_time < REQUEST_TIMEOUT_SECONDS
        registry.close()


@pytest.mark.parametrize("url", ["127.0.0.1:8081", "http://user:secret@127.0.0.1:8081"])
def test_an_unusable_url_is_refused_without_showing_a_password(url):
    with pytest.raises(UserError, match="URL") as raised:
        SchemaRegistry(url)
    assert "secret" not in str(raised.value)


class LoginHandler(BaseHTTPRequestHandler):
    """Serves `SCHEMA` to one user. The tests' Apicurio Registry has neither a login nor TLS."""

    def do_GET(self):
        login = base64.b64decode(self.headers["Authorization"].removeprefix("Basic "))
        is_allowed = login == b"monitor:a:b"
        body = {"schema": json.dumps(SCHEMA)} if is_allowed else {"error_code": 401}
        self.send_response(200 if is_allowed else 401)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@pytest.mark.parametrize(
    ("is_trusted", "password", "expected"),
    [(True, "a:b", "7101"), (True, "wrong", "401"), (False, "a:b", "CERTIFICATE_VERIFY_FAILED")],
)
def test_a_value_is_delayed_unless_the_login_and_certificate_are_valid(
    tmp_path, is_trusted, password, expected
):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(ca_file := tmp_path / "ca.pem")

    def decode_engine_id():
        try:
            decoded = JsonDecoder(SENSORS, registry=registry).decode_messages([FRAME + PAYLOAD])
        except TransientError as error:
            return "cannot get" in str(error) and str(error).replace(url, "")
        return decoded.batch.engine_id[0]

    server = ThreadingHTTPServer(("127.0.0.1", 0), LoginHandler)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    with serve_in_thread(server):
        url = f"https://127.0.0.1:{server.server_port}"
        registry = SchemaRegistry(url, ca_file if is_trusted else None, "monitor", password)
        with closing(registry):
            assert expected in wait_until(decode_engine_id, "the registry's answer")


def test_an_infinite_sensor_value_is_missing():
    schema = define_record(
        "Nested", engine_id="string", cycle="int", sensors={"type": "map", "values": "double"}
    )
    record = {"engine_id": "A", "cycle": 1, "sensors": {"T3": math.inf, "p3": 1e6}}
    decoder = JsonDecoder(SENSORS, registry=FixedRegistry(schema))
    (values,) = decoder.decode_messages([FRAME + encode_avro(schema, record)]).batch.sensors
    assert [value for value in values if not math.isnan(value)] == [1e6]
