"""Assign partitions round-robin, and detect workers of one group whose settings differ."""

import hashlib
import logging
from collections.abc import Iterable, Mapping

import msgspec
from aiokafka.cluster import ClusterMetadata
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from aiokafka.coordinator.protocol import (
    ConsumerProtocolMemberAssignment,
    ConsumerProtocolMemberMetadata,
)

from stream_monitor.bundle.loader import Bundle
from stream_monitor.pipeline.limits import Limits, TypeLimits

log = logging.getLogger(__name__)


def compute_settings_digest(bundle: Bundle, limits: Limits) -> str:
    """Identify the bundle and the effective limits with which a worker assesses one engine type."""
    settings = (bundle.version, limits.get(bundle.engine_type, TypeLimits()))
    return hashlib.sha256(msgspec.json.encode(settings, order="sorted")).hexdigest()[:12]


class SettingsComparingAssignor:
    """Each member sends its digests to the group's leader, which returns all of them to each.

    The protocol's name is aiokafka's default, so a worker that sends no digest can join the group.
    """

    name = RoundRobinPartitionAssignor.name

    def __init__(self, digests: Mapping[str, str]) -> None:
        self._digests = digests  # by engine type

    def metadata(self, topics: Iterable[str]) -> ConsumerProtocolMemberMetadata:
        metadata = RoundRobinPartitionAssignor.metadata(topics)
        metadata.user_data = msgspec.json.encode(self._digests)
        return metadata

    def assign(
        self, cluster: ClusterMetadata, members: Mapping[str, ConsumerProtocolMemberMetadata]
    ) -> dict[str, ConsumerProtocolMemberAssignment]:
        member_digests = [msgspec.Raw(each.user_data or b"{}") for each in members.values()]
        assignments = RoundRobinPartitionAssignor.assign(cluster, members)
        for assignment in assignments.values():
            assignment.user_data = msgspec.json.encode(member_digests)
        return assignments

    def on_assignment(self, assignment: ConsumerProtocolMemberAssignment) -> None:
        members = msgspec.json.decode(assignment.user_data or b"[]", type=list[dict[str, str]])
        for engine_type, digest in self._digests.items():
            if others := {member.get(engine_type, digest) for member in members} - {digest}:
                log.warning(
                    "another worker has different limits or a different bundle, so an engine's "
                    "alerts depend on its partition; give all the same --limits and --engine-type",
                    extra={"engine_type": engine_type, "digest": digest, "others": sorted(others)},
                )
