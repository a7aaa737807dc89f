"""The Kafka options that every command shares."""

import functools
import inspect
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from stream_monitor.errors import UserError
from stream_monitor.kafka.connection import (
    DEFAULT_PREFIX,
    Connection,
    OAuthCredentials,
    ResourceNames,
    SaslCredentials,
    SaslMechanism,
    TlsSettings,
)

_TOKEN_URL_PATTERN = re.compile(
    r"(?P<scheme>https?)://(?P<host>[\w.-]+|\[[\da-fA-F:.]+\])(:\d{1,5})?(/[!-~]*)?", re.ASCII
)
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "[::1]")
_EXTENSION_PATTERN = re.compile(r"[A-Za-z]+=[ -~]+")  # RFC 7628, section 3.1


def declare_option(name: str, help: str, **option_settings: Any) -> Any:
    """Return an option that the environment variable STREAM_MONITOR_<name> can also set."""
    return typer.Option(envvar=f"STREAM_MONITOR_{name}", help=help, **option_settings)


def _declare_pem_option(name: str, help: str) -> Any:
    return declare_option(name, help, exists=True, dir_okay=False, metavar="FILE")


def read_secret(name: str) -> str | None:
    """Read STREAM_MONITOR_<name> or its _FILE. An option would be visible to all local users."""
    variable = f"STREAM_MONITOR_{name}"
    if path := os.environ.get(f"{variable}_FILE"):
        try:
            return Path(path).read_text(encoding="utf-8").rstrip("\r\n")
        except OSError, UnicodeError:
            raise UserError(f"{variable}_FILE does not name a readable text file") from None
    return os.environ.get(variable)


def _build_oauth_credentials(
    token_url: str | None,
    client_id: str | None,
    scope: str | None,
    extensions: list[str],
    requires_tls: bool,
) -> OAuthCredentials:
    client_secret = read_secret("OAUTH_CLIENT_SECRET")
    if not (token_url and client_id and client_secret):
        raise UserError(
            "OAUTHBEARER needs all of --oauth-token-url, --oauth-client-id and a secret in "
            "STREAM_MONITOR_OAUTH_CLIENT_SECRET or STREAM_MONITOR_OAUTH_CLIENT_SECRET_FILE"
        )
    # Do not print an invalid `token_url`: it may contain a password.
    if not (url := _TOKEN_URL_PATTERN.fullmatch(token_url)):
        raise UserError("--oauth-token-url must be https://HOST[:PORT]/PATH, with no user name")
    if url["scheme"] == "http" and requires_tls and url["host"] not in _LOOPBACK_HOSTS:
        raise UserError(
            "--oauth-token-url starts with http://, which would send the client secret "
            "unencrypted. Use https://, or give --no-tls if the brokers have no TLS either"
        )
    if not all(map(_EXTENSION_PATTERN.fullmatch, extensions)):
        raise UserError("--oauth-extension must be NAME=VALUE in ASCII, with only letters in NAME")
    extension_values = dict(extension.split("=", 1) for extension in extensions)
    return OAuthCredentials(token_url, client_id, client_secret, scope, extension_values)


def _build_connection(
    broker: Annotated[
        str | None,
        declare_option("BROKER", "A Kafka broker, or several with commas.", metavar="HOST:PORT"),
    ] = None,
    prefix: Annotated[
        str, declare_option("PREFIX", "The prefix of every topic name.")
    ] = DEFAULT_PREFIX,
    tls: Annotated[
        bool | None,
        declare_option("TLS", "Encrypt. On by default with any --tls-* or --sasl-* option."),
    ] = None,
    tls_ca: Annotated[
        Path | None,
        _declare_pem_option("TLS_CA", "The brokers' authority, if not one of the system's."),
    ] = None,
    tls_cert: Annotated[
        Path | None, _declare_pem_option("TLS_CERT", "The client certificate, for mutual TLS.")
    ] = None,
    tls_key: Annotated[
        Path | None,
        _declare_pem_option(
            "TLS_KEY", "Its key. A password goes in STREAM_MONITOR_TLS_KEY_PASSWORD[_FILE]."
        ),
    ] = None,
    sasl_mechanism: Annotated[
        SaslMechanism | None,
        declare_option("SASL_MECHANISM", "How to log in.", case_sensitive=False),
    ] = None,
    sasl_username: Annotated[
        str | None,
        declare_option(
            "SASL_USERNAME", "The password goes in STREAM_MONITOR_SASL_PASSWORD[_FILE]."
        ),
    ] = None,
    oauth_token_url: Annotated[
        str | None,
        declare_option("OAUTH_TOKEN_URL", "The token endpoint, for OAUTHBEARER.", metavar="URL"),
    ] = None,
    oauth_client_id: Annotated[
        str | None,
        declare_option(
            "OAUTH_CLIENT_ID", "The secret goes in STREAM_MONITOR_OAUTH_CLIENT_SECRET[_FILE]."
        ),
    ] = None,
    oauth_scope: Annotated[
        str | None, declare_option("OAUTH_SCOPE", "The scopes to request, with spaces between.")
    ] = None,
    oauth_extension: Annotated[
        list[str] | None,
        declare_option(
            "OAUTH_EXTENSION", "A SASL extension; may be repeated.", metavar="NAME=VALUE"
        ),
    ] = None,
) -> Connection | None:
    if broker is None:
        return None
    sasl: SaslCredentials | OAuthCredentials | None = None
    password = read_secret("SASL_PASSWORD")
    if sasl_mechanism == "OAUTHBEARER":
        sasl = _build_oauth_credentials(
            oauth_token_url, oauth_client_id, oauth_scope, oauth_extension or [], tls is not False
        )
    elif oauth_token_url or oauth_client_id or oauth_scope or oauth_extension:
        raise UserError("the --oauth-* options need --sasl-mechanism OAUTHBEARER")
    elif sasl_mechanism and sasl_username and password:
        sasl = SaslCredentials(sasl_mechanism, sasl_username, password)
    elif sasl_mechanism or sasl_username or password:
        raise UserError(
            "SASL needs all of --sasl-mechanism, --sasl-username and a password in "
            "STREAM_MONITOR_SASL_PASSWORD or STREAM_MONITOR_SASL_PASSWORD_FILE"
        )
    if tls_key and not tls_cert:
        raise UserError("--tls-key needs --tls-cert")
    if tls is None:
        tls = bool(tls_ca or tls_cert or sasl)
    tls_settings = (
        TlsSettings(tls_ca, tls_cert, tls_key, read_secret("TLS_KEY_PASSWORD")) if tls else None
    )
    return Connection(broker, ResourceNames(prefix), tls_settings, sasl)


def add_connection_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `connection` parameter with the Kafka options.

    `--broker` is required, unless the parameter has a default.
    """
    connection_parameters = inspect.signature(_build_connection).parameters
    command_parameters = dict(inspect.signature(command).parameters)
    is_required = command_parameters.pop("connection").default is inspect.Parameter.empty

    @functools.wraps(command)
    def invoke_command(**options: Any) -> None:
        connection = _build_connection(
            **{name: options.pop(name) for name in connection_parameters}
        )
        if is_required and connection is None:
            raise UserError("give --broker HOST:PORT, or set STREAM_MONITOR_BROKER")
        command(connection=connection, **options)

    parameters = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for parameter in (*command_parameters.values(), *connection_parameters.values())
    ]
    invoke_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    invoke_command.__annotations__ = {
        parameter.name: parameter.annotation for parameter in parameters
    }
    return invoke_command
