"""Open an admin client, and give a connection error its cause and a remedy."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

import aiokafka.errors
from aiokafka.conn import collect_hosts, create_conn
from kafka import KafkaAdminClient, errors

from stream_monitor.kafka.connection import (
    BrokerError,
    Connection,
)

CONNECT_TIMEOUT_SECONDS = 10
PROBE_TIMEOUT_SECONDS = 3


@contextmanager
def open_admin_client(connection: Connection) -> Iterator[KafkaAdminClient]:
    """Yield an admin client. A Kafka error becomes a `BrokerError` with its cause and a remedy."""
    if connection.token_provider:
        connection.token_provider.token()  # kafka-python would hide the cause of a failure
    try:
        with KafkaAdminClient(
            **connection.build_sync_client_settings(),
            api_version=(2, 3) if connection.embedded else None,
            bootstrap_timeout_ms=CONNECT_TIMEOUT_SECONDS * 1000,
            reconnect_backoff_max_ms=1000,
        ) as admin:
            yield admin
    except errors.KafkaError as error:
        is_timeout = isinstance(error, errors.KafkaTimeoutError)
        cause = asyncio.run(_diagnose_timeout(connection)) if is_timeout else str(error)
        remedy = _suggest_remedy(cause, connection)
        raise BrokerError(f"cannot use Kafka at {connection.broker}: {cause}. {remedy}.") from None


async def _diagnose_timeout(connection: Connection) -> str:
    """Connect once to each bootstrap server, and return the first error's text.

    kafka-python retries every TCP, TLS and SASL failure, then raises a timeout without the cause.
    """
    settings = connection.build_client_settings()
    addresses = collect_hosts(settings.pop("bootstrap_servers"), randomize=False)

    async def probe_server(host: str, port: int) -> str | None:
        try:
            async with asyncio.timeout(PROBE_TIMEOUT_SECONDS):
                (await create_conn(host, port, **settings)).close()
        except (OSError, aiokafka.errors.KafkaError) as error:
            return str(error)
        return None

    causes = await asyncio.gather(*(probe_server(host, port) for host, port, _ in addresses))
    return next(filter(None, causes), "no answer")


def _suggest_remedy(cause: str, connection: Connection) -> str:
    """List the settings to check, since a broker often closes a connection without a reason."""
    if "CERTIFICATE_VERIFY_FAILED" in cause:
        if connection.tls and connection.tls.ca:
            return (
                f"Check that the authority in {connection.tls.ca} (--tls-ca) signed the brokers' "
                "certificate, that neither has expired, and that --broker has a host name in it"
            )
        return "Give the brokers' authority as --tls-ca, and use a host name in their certificate"
    items = ["the address", "that the broker is up"]
    if connection.token_provider:
        items.append(
            "that the listener offers OAUTHBEARER, and accepts the token's issuer, audience, "
            "--oauth-scope and --oauth-extension"
        )
    elif connection.sasl:
        items.append("--sasl-mechanism, --sasl-username and STREAM_MONITOR_SASL_PASSWORD")
    else:
        items.append("whether the listener needs --sasl-mechanism")
    if connection.tls:
        items.append("whether it needs --tls-cert or has no TLS (--no-tls)")
    else:
        items.append("whether it needs --tls")
    return "Check " + "; ".join(items)
