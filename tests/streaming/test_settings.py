"""The Kafka options that all commands share, and the log rate limit."""

import json
import logging

import pytest
import typer

from stream_monitor.cli.connection import add_connection_options
from stream_monitor.errors import UserError
from stream_monitor.kafka.connection import Connection
from stream_monitor.streaming.logs import MAX_RECORDS_PER_MINUTE, JsonLogFormatter, RateLimitFilter

SASL_OPTIONS = "--broker a:1 --sasl-mechanism plain --sasl-username monitor"
OAUTH_OPTIONS = "--broker a:1 --sasl-mechanism oauthbearer --oauth-client-id monitor"


def parse_options(options):
    app, parsed = typer.Typer(), []

    @app.command()
    @add_connection_options
    def record_connection(connection: Connection):
        parsed.append(connection)

    app(options.split(), standalone_mode=False)
    return parsed[0]


def test_sasl_uses_tls_unless_it_is_disabled(monkeypatch):
    monkeypatch.setenv("STREAM_MONITOR_SASL_PASSWORD", "hunter2")
    assert parse_options(SASL_OPTIONS).build_client_settings()["security_protocol"] == "SASL_SSL"
    assert (
        parse_options(f"{SASL_OPTIONS} --no-tls").build_client_settings()["security_protocol"]
        == "SASL_PLAINTEXT"
    )
    assert "hunter2" not in repr(parse_options(SASL_OPTIONS))


def test_options_come_from_variables_too(monkeypatch):
    monkeypatch.setenv("STREAM_MONITOR_BROKER", "a:1, [::1]:2")
    monkeypatch.setenv("STREAM_MONITOR_PREFIX", "test")
    assert parse_options("").servers == ["a:1", "[::1]:2"]
    assert parse_options("").names.get_readings_topic("cmapss") == "test.readings.cmapss"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "--broker"),
        ("--broker kafka://monitor:hunter2@a:1", "HOST:PORT"),
        ("--broker a:99999", "HOST:PORT"),
        ("--broker a:1 --prefix a/b", "--prefix"),
        (SASL_OPTIONS, "STREAM_MONITOR_SASL_PASSWORD"),
        ("--broker a:1 --oauth-scope kafka", "--sasl-mechanism OAUTHBEARER"),
        (OAUTH_OPTIONS, "needs all of --oauth-token-url"),
        (f"{OAUTH_OPTIONS} --oauth-token-url http://a/token", "unencrypted"),
        (f"{OAUTH_OPTIONS} --oauth-token-url https://monitor:hunter2@a/token", "no user name"),
        (f"{OAUTH_OPTIONS} --oauth-token-url file:///token", "must be https"),
        (f"{OAUTH_OPTIONS} --oauth-token-url https://a/token --oauth-extension a", "NAME=VALUE"),
    ],
)
def test_an_invalid_setting_is_named_without_echoing_a_secret(options, cause, monkeypatch):
    monkeypatch.setenv("STREAM_MONITOR_OAUTH_CLIENT_SECRET", "hunter2")
    with pytest.raises(UserError, match=cause) as error:
        parse_options(options)
    assert "hunter2" not in str(error.value)


def test_excess_warnings_are_dropped_and_counted():
    rate_filter = RateLimitFilter()
    records = [
        logging.makeLogRecord({"levelno": logging.WARNING, "levelname": "WARNING", "created": t})
        for t in [*[0] * 1000, 61]
    ]
    passed = [record for record in records if rate_filter.filter(record)]
    assert len(passed) == MAX_RECORDS_PER_MINUTE + 1
    assert (
        json.loads(JsonLogFormatter().format(passed[-1]))["suppressed"]
        == 1000 - MAX_RECORDS_PER_MINUTE
    )
