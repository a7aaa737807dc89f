"""Check that a cluster meets the daemon's requirements, without affecting a running worker."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from kafka import KafkaAdminClient, TopicPartition, errors
from kafka.admin import ConfigResource, OffsetSpec

from stream_monitor.kafka.connection import (
    DEFAULT_PARTITIONS,
    BrokerError,
    Connection,
    ResourceNames,
)
from stream_monitor.kafka.coordinator import (
    COORDINATOR_TIMEOUT_SECONDS,
    find_session_timeout,
    find_transaction_coordinator,
)
from stream_monitor.kafka.producer import MAX_REQUEST_BYTES
from stream_monitor.kafka.topics import (
    COMPACTED_TOPIC_CONFIG,
    READINGS_TOPIC_CONFIG,
    create_topic,
    get_output_topic_configs,
    get_partition_count,
)


class PreflightWarning(BrokerError):
    """`check` fails, but `run` logs it and starts, because a stopped worker would lose more."""


class PreflightCheck(NamedTuple):
    subject: str
    verify: Callable[[], str]  # returns the result as text, or raises a UserError with a remedy


def generate_cluster_checks(
    admin: KafkaAdminClient, connection: Connection, engine_types: Sequence[str]
) -> Iterator[PreflightCheck]:
    names = connection.names
    for engine_type in engine_types:
        readings_topic = names.get_readings_topic(engine_type)
        compacted_topics = names.get_compacted_topics(engine_type)
        aircraft_topic = names.get_aircraft_topic(engine_type)
        configs = {readings_topic: READINGS_TOPIC_CONFIG}
        configs |= dict.fromkeys([*compacted_topics, aircraft_topic], COMPACTED_TOPIC_CONFIG)
        for topic, config in configs.items():
            yield PreflightCheck(
                topic, partial(_verify_topic, admin, topic, config, {"READ", "WRITE"})
            )
        for subject, topic in zip(("state", "history"), compacted_topics, strict=True):
            yield PreflightCheck(
                f"{subject} of {engine_type}",
                partial(_verify_compacted_topic, admin, topic, readings_topic),
            )
        yield PreflightCheck(
            f"aircraft of {engine_type}", partial(_verify_compaction, admin, aircraft_topic)
        )
        yield PreflightCheck(
            f"transactions of {engine_type}", partial(_verify_transactions, connection, engine_type)
        )
    for topic, config in get_output_topic_configs(names).items():
        yield PreflightCheck(topic, partial(_verify_topic, admin, topic, config, {"WRITE"}))
    yield PreflightCheck(f"group {names.group}", partial(_verify_group, connection))
    for engine_type in engine_types:
        yield PreflightCheck(
            f"offsets of {engine_type}", partial(_verify_offsets, admin, names, engine_type)
        )


def _read_topic_config(admin: KafkaAdminClient, topic: str) -> dict[str, str]:
    """Return the settings of `topic`, or an empty dictionary if the user may not see them."""
    resource = ConfigResource("topic", topic, ["cleanup.policy", "max.message.bytes"])
    config = admin.describe_configs([resource], config_filter="all")["topic"][topic]
    return {name: entry["value"] for name, entry in config.items()}


def _verify_topic(
    admin: KafkaAdminClient, topic: str, config: dict[str, str], acl_operations: set[str]
) -> str:
    count = get_partition_count(admin, topic)
    if count is None:
        create_topic(admin, topic, DEFAULT_PARTITIONS, config, validate_only=True)
        return "does not exist yet; `run` will create it"
    (description,) = admin.describe_topics([topic])
    granted = description.get("authorized_operations")  # not every broker reports them
    if granted and (missing := acl_operations - set(granted)):
        raise BrokerError(f"this user lacks {' and '.join(sorted(missing))} on {topic}. Grant it.")
    replica_count = len(description["partitions"][0]["replica_nodes"])
    summary = f"{count} partitions, replication factor {replica_count}"
    if not (actual_config := _read_topic_config(admin, topic)):
        return f"{summary}; its settings were not checked, which needs DescribeConfigs"
    policy = actual_config.get("cleanup.policy", "")
    if "compact" in policy and "cleanup.policy" not in config:
        raise PreflightWarning(
            f"{topic} has cleanup.policy={policy}, so Kafka deletes all but the last message of "
            "each engine, read or not. Set cleanup.policy=delete."
        )
    max_bytes = int(actual_config.get("max.message.bytes", MAX_REQUEST_BYTES))
    if max_bytes < MAX_REQUEST_BYTES:
        raise PreflightWarning(
            f"{topic} has max.message.bytes={max_bytes}, so a worker with a backlog could not "
            f"commit. Set it to at least {MAX_REQUEST_BYTES}."
        )
    return summary


def _verify_compacted_topic(admin: KafkaAdminClient, topic: str, readings_topic: str) -> str:
    """Require that `topic` is compacted, and has as many partitions as `readings_topic`."""
    expected_count = get_partition_count(admin, readings_topic)
    actual_count = get_partition_count(admin, topic)
    if actual_count is None:
        return "none yet"
    if expected_count and expected_count != actual_count:
        raise BrokerError(
            f"{readings_topic} has {expected_count} partitions but {topic} has {actual_count}; "
            f"they must be equal. If {topic} is empty, delete it or create it again with "
            f"{expected_count}. Otherwise replay the readings under a new --prefix, since engines "
            "cannot change partition."
        )
    return f"{_verify_compaction(admin, topic)}, and partitioned as its readings are"


def _verify_compaction(admin: KafkaAdminClient, topic: str) -> str:
    if get_partition_count(admin, topic) is None:
        return "none yet"
    if not (config := _read_topic_config(admin, topic)):
        raise BrokerError(f"cannot see whether {topic} is compacted. Grant DescribeConfigs on it.")
    if (policy := config["cleanup.policy"]) != "compact":
        raise BrokerError(
            f"{topic} has cleanup.policy={policy}, so Kafka would delete engines' histories. "
            "Set cleanup.policy=compact."
        )
    return "compacted"


def _verify_transactions(connection: Connection, engine_type: str) -> str:
    transactional_id = connection.names.get_transactional_id(engine_type, 0)
    node_id = asyncio.run(find_transaction_coordinator(connection, transactional_id))
    return f"coordinated by broker {node_id}"


def _verify_group(connection: Connection) -> str:
    return f"a session timeout of {asyncio.run(find_session_timeout(connection))} s is accepted"


def _verify_offsets(admin: KafkaAdminClient, names: ResourceNames, engine_type: str) -> str:
    """Require that readings which the group has consumed left a state or a history."""
    readings_topic = names.get_readings_topic(engine_type)
    state_topic, history_topic = names.get_compacted_topics(engine_type)
    try:
        offsets = _fetch_group_offsets(admin, names.group)
        if not any(
            tp.topic == readings_topic and committed.offset > 0 for tp, committed in offsets.items()
        ):
            return "none committed yet"
        if _has_records(admin, state_topic):
            return "committed, with the engines' states"
        if _has_records(admin, history_topic):
            return f"{state_topic} is empty; `run` will rebuild the states from {history_topic}"
        if not _has_records(admin, names.assessments):
            return "committed, and no reading has been assessed"
    except errors.KafkaError as error:
        raise PreflightWarning(f"cannot compare the offsets with the states: {error!r}") from None
    raise PreflightWarning(
        f"the group {names.group} has consumed {readings_topic}, but {state_topic} and "
        f"{history_topic} are both empty. Unless every message was rejected, the engines' states "
        "and alerts are lost. Send their histories again with `stream-monitor ingest`."
    )


def _fetch_group_offsets(admin: KafkaAdminClient, group: str) -> dict[TopicPartition, Any]:
    """Retry while the coordinator starts, as it does when a new cluster first sees a group."""
    deadline = time.monotonic() + COORDINATOR_TIMEOUT_SECONDS
    while True:
        try:
            return admin.list_group_offsets(group)[group]
        except errors.NotCoordinatorError, errors.CoordinatorLoadInProgressError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def _has_records(admin: KafkaAdminClient, topic: str) -> bool:
    indices = range(get_partition_count(admin, topic) or 0)
    partitions = [TopicPartition(topic, index) for index in indices]
    if not partitions:
        return False
    start = admin.list_partition_offsets(dict.fromkeys(partitions, OffsetSpec.EARLIEST))
    end = admin.list_partition_offsets(dict.fromkeys(partitions, OffsetSpec.LATEST))
    return any(start[partition].offset < end[partition].offset for partition in partitions)
