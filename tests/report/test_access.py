"""Who may write, and from where."""

import pytest

from stream_monitor.errors import UserError
from stream_monitor.report.access import build_write_policy, has_loopback_host, is_cross_origin

TOKENS = "Ana:0123456789abcdef\r\nJosé María: fedcba9876543210:x ,\n"


def test_writes_beyond_loopback_need_a_login():
    assert build_write_policy(False, "0.0.0.0", None, None).access == "off"
    assert build_write_policy(True, "::1", None, None).access == "open"
    with pytest.raises(UserError, match=r"--host 0\.0\.0\.0 needs a login"):
        build_write_policy(True, "0.0.0.0", " \n", None)


def test_a_token_names_its_user_and_a_header_counts_only_when_it_is_configured():
    policy = build_write_policy(True, "0.0.0.0", TOKENS, None)
    assert policy.identify_user({"authorization": "Bearer fedcba9876543210:x"}) == "José María"
    assert policy.identify_user({"authorization": "Bearer ", "x-user": "Ana"}) is None
    policy = build_write_policy(True, "0.0.0.0", None, "X-User")
    assert policy.identify_user({"x-user": "José".encode().decode("latin-1")}) == "José"
    assert policy.identify_user({"x-user": ""}) is None


@pytest.mark.parametrize("entry", ["0123456789abcdef", "Bo:short", "Bo:0123456789abcdef"])
def test_a_malformed_token_entry_is_refused_without_showing_it(entry):
    with pytest.raises(UserError, match="entry 3 of") as error:
        build_write_policy(True, "localhost", TOKENS + entry, None)
    assert "0123" not in str(error.value)


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({}, False),
        ({"origin": "http://localhost:8464"}, False),
        ({"origin": "http://localhost:3000"}, True),
        ({"origin": "null"}, True),
        ({"origin": "https://fleet.example", "sec-fetch-site": "same-origin"}, False),
        ({"origin": "http://localhost:8464", "sec-fetch-site": "cross-site"}, True),
    ],
)
def test_another_origin_is_recognized_also_behind_a_proxy(headers, expected):
    assert is_cross_origin({"host": "localhost:8464"} | headers) == expected


def test_only_a_loopback_name_is_a_loopback_host():
    hosts = ["localhost", "[::1]:8464", "127.0.0.1:80", "localhost.example", "[", ""]
    assert [has_loopback_host({"host": host}) for host in hosts] == [True] * 3 + [False] * 3
