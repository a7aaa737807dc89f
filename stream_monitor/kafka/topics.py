"""The configuration of the daemon's topics, and their creation."""

import time
from collections.abc import Sequence

from kafka import KafkaAdminClient, errors

from stream_monitor.kafka.admin import open_admin_client
from stream_monitor.kafka.connection import (
    DEFAULT_PARTITIONS,
    BrokerError,
    Connection,
    ResourceNames,
)

TOPIC_CREATION_TIMEOUT_SECONDS = 30
# Kafka's default of seven days would delete the readings of a worker that is stopped for longer.
READINGS_TOPIC_CONFIG = {"retention.ms": str(90 * 86_400_000)}
COMPACTED_TOPIC_CONFIG = {
    "cleanup.policy": "compact",
    # A restore reads every record that is not yet compacted, and the active segment never is.
    # 50 MiB is the minimum that hosted clusters commonly allow.
    "segment.bytes": str(50 * 2**20),
}
ONE_YEAR_RETENTION = {"retention.ms": str(366 * 86_400_000)}  # the span of the fleet page's trends
UNLIMITED_RETENTION = {"retention.ms": "-1"}  # for small topics: an alert can stay open for months


def get_partition_count(admin: KafkaAdminClient, topic: str) -> int | None:
    """Return None if `topic` does not exist. The request never auto-creates it."""
    (description,) = admin.describe_topics([topic])
    if description["error_code"] == errors.TopicAuthorizationFailedError.errno:
        raise BrokerError(f"this user may not describe the topic {topic}. Grant DESCRIBE on it.")
    return len(description["partitions"]) or None


def create_topic(
    admin: KafkaAdminClient,
    topic: str,
    partition_count: int,
    config: dict[str, str],
    validate_only: bool = False,
) -> None:
    """Create `topic` with the broker's default replication factor."""
    request = {topic: {"num_partitions": partition_count, "configs": config}}
    response = admin.create_topics(request, validate_only=validate_only, raise_errors=False)
    (result,) = response["topics"]
    if result["error_code"] not in (errors.NoError.errno, errors.TopicAlreadyExistsError.errno):
        settings = "".join(f", {name}={value}" for name, value in config.items())
        raise BrokerError(
            f"the topic {topic} does not exist, and Kafka refuses to create it "
            f"({result['error_message']}). "
            f"Have it created with {partition_count} partitions{settings}."
        )


def _ensure_topic(
    admin: KafkaAdminClient, topic: str, partition_count: int, config: dict[str, str]
) -> int:
    """Create `topic` if it is missing, and return its actual partition count."""
    if actual_count := get_partition_count(admin, topic):
        return actual_count
    create_topic(admin, topic, partition_count, config)
    deadline = time.monotonic() + TOPIC_CREATION_TIMEOUT_SECONDS
    while not (actual_count := get_partition_count(admin, topic)):  # metadata propagates slowly
        if time.monotonic() > deadline:
            raise BrokerError(f"the topic {topic} was created, but the brokers do not list it")
        time.sleep(0.05)
    return actual_count


def ensure_readings_topic(connection: Connection, engine_type: str) -> str:
    """Create the readings topic of `engine_type` if it is missing, and return its name."""
    topic = connection.names.get_readings_topic(engine_type)
    with open_admin_client(connection) as admin:
        _ensure_topic(admin, topic, DEFAULT_PARTITIONS, READINGS_TOPIC_CONFIG)
    return topic


def ensure_loads_topic(connection: Connection, engine_type: str) -> str:
    """Create the loads topic of `engine_type` if it is missing, and return its name."""
    topic = connection.names.get_loads_topic(engine_type)
    with open_admin_client(connection) as admin:
        _ensure_topic(admin, topic, 1, COMPACTED_TOPIC_CONFIG)
    return topic


def get_output_topic_configs(names: ResourceNames) -> dict[str, dict[str, str]]:
    return {
        names.assessments: ONE_YEAR_RETENTION,
        names.divergence: ONE_YEAR_RETENTION,
        names.alerts: UNLIMITED_RETENTION,
        names.events: UNLIMITED_RETENTION,
        names.rejects: {},
    }


def ensure_topics(
    connection: Connection, engine_types: Sequence[str], partitions: int = DEFAULT_PARTITIONS
) -> None:
    """Create the daemon's missing topics.

    A type's readings, state and history topics need equal partition counts, so if one of them
    exists, its count overrides `partitions`.
    """
    names = connection.names
    with open_admin_client(connection) as admin:
        for engine_type in engine_types:
            compacted_topics = names.get_compacted_topics(engine_type)
            existing_counts = (get_partition_count(admin, topic) for topic in compacted_topics)
            count = next(filter(None, existing_counts), partitions)
            readings_topic = names.get_readings_topic(engine_type)
            count = _ensure_topic(admin, readings_topic, count, READINGS_TOPIC_CONFIG)
            for topic in compacted_topics:
                _ensure_topic(admin, topic, count, COMPACTED_TOPIC_CONFIG)
            _ensure_topic(admin, names.get_aircraft_topic(engine_type), 1, COMPACTED_TOPIC_CONFIG)
        for topic, config in get_output_topic_configs(names).items():
            _ensure_topic(admin, topic, partitions, config)
