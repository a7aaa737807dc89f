"""Kafka connection settings, and the names of the topics, group and transactional ids."""

import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from stream_monitor.errors import UserError

if TYPE_CHECKING:
    from stream_monitor.kafka.oauth import TokenProvider

SaslMechanism = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]
DEFAULT_PREFIX = "engine"
DEFAULT_PARTITIONS = 6  # divides evenly among 1, 2, 3 or 6 workers
AIRCRAFT_PARTITION = 0  # the only one that is used of an aircraft topic

_ADDRESS_PATTERN = re.compile(r"([\w.-]+|\[[\da-fA-F:.]+\])(:(?P<port>\d{1,5}))?")
_PREFIX_PATTERN = re.compile(r"[A-Za-z0-9._-]{1,100}")


class BrokerError(UserError):
    """Kafka is unreachable, refuses a request, or is not configured as the daemon requires."""


@dataclass(frozen=True)
class ResourceNames:
    """Topics, group and transactional ids share a prefix, so one prefixed ACL covers them."""

    prefix: str = DEFAULT_PREFIX

    def __post_init__(self) -> None:
        if not _PREFIX_PATTERN.fullmatch(self.prefix):
            raise BrokerError("--prefix must be 1 to 100 letters, digits, '.', '_' or '-'")

    def get_readings_topic(self, engine_type: str) -> str:
        return f"{self.prefix}.readings.{engine_type}"

    def get_state_topic(self, engine_type: str) -> str:
        return f"{self.prefix}.state.{engine_type}"

    def get_history_topic(self, engine_type: str) -> str:
        return f"{self.prefix}.history.{engine_type}"

    def get_aircraft_topic(self, engine_type: str) -> str:
        """The compacted topic in which the assessments of an aircraft's engines are joined."""
        return f"{self.prefix}.aircraft.{engine_type}"

    def get_loads_topic(self, engine_type: str) -> str:
        """The compacted topic in which `ingest` keeps what its next load must know."""
        return f"{self.prefix}.loads.{engine_type}"

    def get_compacted_topics(self, engine_type: str) -> tuple[str, str]:
        """Return the topics that must be compacted, and partitioned like the readings topic."""
        return self.get_state_topic(engine_type), self.get_history_topic(engine_type)

    @property
    def assessments(self) -> str:
        return f"{self.prefix}.assessments"

    @property
    def alerts(self) -> str:
        return f"{self.prefix}.alerts"

    @property
    def rejects(self) -> str:
        return f"{self.prefix}.rejects"

    @property
    def events(self) -> str:
        """The output topic of applied events. Input events are sent to the readings topic."""
        return f"{self.prefix}.events"

    @property
    def divergence(self) -> str:
        return f"{self.prefix}.divergence"

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.assessments, self.alerts, self.rejects, self.events, self.divergence

    @property
    def group(self) -> str:
        return f"{self.prefix}.monitor"

    def get_transactional_id(self, engine_type: str, partition: int | str) -> str:
        return f"{self.group}.{engine_type}.{partition}"


@dataclass(frozen=True)
class TlsSettings:
    """Without `ca`, the system's authorities are trusted. `cert` enables mutual TLS."""

    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None
    key_password: str | None = field(default=None, repr=False)

    def create_ssl_context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca)
        except OSError as error:
            raise BrokerError(f"--tls-ca {self.ca} is not a PEM certificate: {error}") from None
        # Strict mode, which other Kafka clients lack, refuses an authority with no key usage
        # extension, such as `openssl req -x509` creates. Chain and host name are still verified.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if self.cert:
            try:
                # If the password were None, OpenSSL would prompt for one.
                context.load_cert_chain(self.cert, self.key, self.key_password or "")
            except OSError as error:
                raise BrokerError(
                    f"cannot load --tls-cert {self.cert} with its key: {error}. Both must be PEM; "
                    "an encrypted key needs STREAM_MONITOR_TLS_KEY_PASSWORD"
                ) from None
        return context


@dataclass(frozen=True)
class SaslCredentials:
    mechanism: SaslMechanism
    username: str
    password: str = field(repr=False)


@dataclass(frozen=True)
class OAuthCredentials:
    """For SASL OAUTHBEARER."""

    token_url: str
    client_id: str
    client_secret: str = field(repr=False)
    scope: str | None = None
    extensions: Mapping[str, str] = field(default_factory=dict, hash=False)  # sent to the broker

    @property
    def username(self) -> str:
        return self.client_id


@dataclass(frozen=True)
class Connection:
    broker: str  # HOST:PORT, or a comma-separated list of them
    names: ResourceNames = ResourceNames()
    tls: TlsSettings | None = None
    sasl: SaslCredentials | OAuthCredentials | None = None
    embedded: bool = False  # whether it is the demo's mock cluster

    def __post_init__(self) -> None:
        for address in self.servers:
            match = _ADDRESS_PATTERN.fullmatch(address)
            if not match or int(match["port"] or 0) > 65535:
                # Do not print `broker`: a URL may contain a password.
                raise BrokerError("--broker must be HOST:PORT, or several with commas between")

    @property
    def servers(self) -> list[str]:
        return [address.strip() for address in self.broker.split(",")]

    @cached_property
    def token_provider(self) -> TokenProvider | None:
        """The source of OAUTHBEARER tokens. Its endpoint may have a public or the brokers' CA."""
        if not isinstance(self.sasl, OAuthCredentials):
            return None
        from stream_monitor.kafka.oauth import TokenProvider  # it imports both Kafka clients

        context = (self.tls or TlsSettings()).create_ssl_context()
        context.load_default_certs()
        return TokenProvider(self.sasl, context)

    def build_client_settings(self) -> dict[str, Any]:
        """Return arguments for any aiokafka client. They include the password."""
        settings = self.build_sync_client_settings()
        if self.token_provider:
            settings["sasl_oauth_token_provider"] = self.token_provider.create_async_provider()
        return settings

    def build_sync_client_settings(self) -> dict[str, Any]:
        """Return arguments for any kafka-python client. They include the password."""
        protocol = "SSL" if self.tls else "PLAINTEXT"
        settings: dict[str, Any] = {
            "bootstrap_servers": self.servers,
            "client_id": "stream-monitor",
            "security_protocol": f"SASL_{protocol}" if self.sasl else protocol,
            "ssl_context": self.tls.create_ssl_context() if self.tls else None,
        }
        if isinstance(self.sasl, OAuthCredentials):
            settings["sasl_mechanism"] = "OAUTHBEARER"
            settings["sasl_oauth_token_provider"] = self.token_provider
        elif self.sasl:
            settings["sasl_mechanism"] = self.sasl.mechanism
            settings["sasl_plain_username"] = self.sasl.username
            settings["sasl_plain_password"] = self.sasl.password
        return settings

    def build_consumer_settings(self) -> dict[str, Any]:
        """Return arguments for a consumer that reads committed records and commits no offset."""
        return self.build_client_settings() | {
            "isolation_level": "read_committed",
            "auto_offset_reset": "earliest",
            "enable_auto_commit": False,
            "check_crcs": not self.embedded,  # the mock's commit markers have no checksum
        }
