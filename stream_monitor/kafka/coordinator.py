"""Query the group and transaction coordinators, without joining a group or fencing a producer."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaClient, errors
from aiokafka.client import CoordinationType
from aiokafka.protocol.group import JoinGroupRequest

from stream_monitor.kafka.connection import BrokerError, Connection

COORDINATOR_TIMEOUT_SECONDS = 20  # a new cluster creates its internal topics on demand
# The session timeout is the delay before a killed worker's partitions are reassigned. It can be
# short because heartbeats have their own thread, and an expired session loses no data. The first
# value is the default of the brokers' group.min.session.timeout.ms.
SESSION_TIMEOUTS_SECONDS = (6, 10, 15, 20, 30, 45, 60, 120)


async def find_transaction_coordinator(connection: Connection, transactional_id: str) -> int:
    """Return the node id of the broker that coordinates `transactional_id`."""
    kind = CoordinationType.TRANSACTION
    async with _connect_to_coordinator(connection, kind, transactional_id) as (_, node_id):
        return node_id


async def find_session_timeout(connection: Connection) -> int:
    """Return the first of `SESSION_TIMEOUTS_SECONDS` that the group's coordinator accepts.

    Reading the broker's setting would need an ACL on the cluster, so this asks to join with an
    unknown member id. The coordinator validates the timeout first, and then refuses that id.
    """
    group, kind = connection.names.group, CoordinationType.GROUP
    async with _connect_to_coordinator(connection, kind, group) as (client, node_id):
        for timeout_seconds in SESSION_TIMEOUTS_SECONDS:
            request = JoinGroupRequest(
                group=group,
                session_timeout=timeout_seconds * 1000,
                rebalance_timeout=timeout_seconds * 1000,
                member_id="session-timeout-probe",
                group_instance_id=None,
                protocol_type="consumer",
                group_protocols=[("roundrobin", b"")],
            )
            error_type = errors.for_code((await client.send(node_id, request)).error_code)
            if error_type is errors.GroupAuthorizationFailedError:
                raise error_type(group)
            if error_type is not errors.InvalidSessionTimeoutError:
                return timeout_seconds
    raise BrokerError(
        f"Kafka refuses each of the session timeouts {SESSION_TIMEOUTS_SECONDS} s. Set the "
        "brokers' group.min.session.timeout.ms and group.max.session.timeout.ms to allow one."
    )


@asynccontextmanager
async def _connect_to_coordinator(
    connection: Connection, kind: CoordinationType, name: str
) -> AsyncIterator[tuple[AIOKafkaClient, int]]:
    """Yield a client and the coordinator's node id. A Kafka error becomes a `BrokerError`."""
    client = AIOKafkaClient(**connection.build_client_settings())
    try:
        async with asyncio.timeout(COORDINATOR_TIMEOUT_SECONDS):
            await client.bootstrap()
            yield client, await _look_up_coordinator(client, kind, name)
    except errors.TransactionalIdAuthorizationFailed:
        remedy = f"Grant WRITE on the transactional ids that start with {connection.names.group}."
        raise BrokerError(f"this user may not use the transactional id {name}. {remedy}") from None
    except errors.GroupAuthorizationFailedError:
        raise BrokerError(f"this user may not join the group {name}. Grant READ on it.") from None
    except (TimeoutError, errors.KafkaError) as error:
        settings = (
            "transaction.state.log.replication.factor and transaction.state.log.min.isr"
            if kind == CoordinationType.TRANSACTION
            else "offsets.topic.replication.factor"
        )
        raise BrokerError(
            f"Kafka has no coordinator for {name} ({error!r}). With fewer than three brokers, "
            f"lower the brokers' {settings}."
        ) from None
    finally:
        await client.close()


async def _look_up_coordinator(client: AIOKafkaClient, kind: CoordinationType, name: str) -> int:
    while True:
        try:
            return await client.coordinator_lookup(kind, name)
        except errors.KafkaError as error:
            if not error.retriable:
                raise
            await asyncio.sleep(0.1)
