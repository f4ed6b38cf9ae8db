"""Consumer group membership and partition assignment."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kafka import ConsumerRebalanceListener, TopicPartition
from kafka.coordinator.assignors.abstract import ConsumerProtocolAssignment
from kafka.coordinator.assignors.range import RangePartitionAssignor
from kafka.structs import MemberState

from ...config import Settings
from ...health import Health
from .clients import ClientFactory
from .errors import RestartError
from .rate_limited_logger import RateLimitedLogger


class CopartitionAssignor(RangePartitionAssignor):
    """Assigns partition N of every topic to the same member, even while the partition counts differ.

    With equal partition counts it behaves as the range assignor, whose protocol name it keeps.
    """

    @classmethod
    def assign(cls, cluster: Any, members: Sequence[Any]) -> dict[str, Any]:
        topics = {topic for member in members for topic in member.metadata.topics}
        partitions = {topic: sorted(cluster.partitions_for_topic(topic) or ()) for topic in topics}
        partition_count = max(map(len, partitions.values()), default=0)
        partitions_per_member, remainder = divmod(partition_count, len(members))
        sorted_members = sorted(members, key=lambda member: member.group_instance_id or member.member_id)
        assignments = {}
        start = 0
        for index, member in enumerate(sorted_members):
            end = start + partitions_per_member + (index < remainder)
            assigned_partitions = [(topic, partitions[topic][start:end]) for topic in sorted(member.metadata.topics)]
            assignments[member.member_id] = ConsumerProtocolAssignment(cls.version, assigned_partitions, b"")
            start = end
        return assignments


class SingleMemberAssignor(RangePartitionAssignor):
    """Assigns every partition to one member. The other members are standbys."""

    name = "all-to-one"

    @classmethod
    def assign(cls, cluster: Any, members: Sequence[Any]) -> dict[str, Any]:
        active_member = min(members, key=lambda member: member.member_id)
        empty_assignments = {member.member_id: ConsumerProtocolAssignment(cls.version, [], b"") for member in members}
        return empty_assignments | super().assign(cluster, [active_member])


class GroupMember(ConsumerRebalanceListener):
    """The consumer in the group. After a rebalance, each partition is paused until its task seeks and resumes it."""

    def __init__(self, settings: Settings, clients: ClientFactory, health: Health) -> None:
        self.has_rebalanced = True  # The transport clears this when it applies the new assignment.
        self._group_id = settings.group_id
        self._health = health
        self._is_joining = True
        self.consumer = clients.open_consumer(
            group_id=settings.group_id,
            partition_assignment_strategy=[
                SingleMemberAssignor if settings.serving_mode.has_single_processor else CopartitionAssignor
            ],
            session_timeout_ms=int(1000 * settings.session_timeout),
            heartbeat_interval_ms=int(100 * settings.session_timeout),
            metadata_max_age_ms=10_000,  # The maximum delay before new partitions are discovered.
        )
        self.consumer.subscribe(settings.input_topics, listener=self)
        self.consumer.bootstrap(clients.timeout_ms, refresh=True)  # A leader without metadata would assign nothing.

    @property
    def is_stable(self) -> bool:
        return not self._is_joining and self.consumer.group_metadata().state == MemberState.STABLE

    def poll(self, timeout_ms: int) -> dict[TopicPartition, list[Any]]:
        """Return the fetched records once the group is stable, or no records if it has rebalanced."""
        fetched = self.consumer.poll(timeout_ms)
        if not self.is_stable:
            self._wait_until_stable()
        return {} if self.has_rebalanced else fetched

    def _wait_until_stable(self) -> None:
        """Poll continuously, because the client discards a join that completes between two polls."""
        self.has_rebalanced = True
        rate_limited_logger = RateLimitedLogger(log_immediately=False)
        while not self.is_stable:
            if self._health.is_stalled:
                raise RestartError(f"The group {self._group_id} did not become stable within stall_timeout")
            rate_limited_logger.warn("Still waiting to join the group %s.", self._group_id)
            self.consumer.poll(1000)

    # The client calls these on its own thread, within `poll`.

    def on_partitions_assigned(self, assigned: Any) -> None:
        self.consumer.pause(*assigned)
        for source in assigned:
            self.consumer.seek(source, 0)  # A placeholder: the client raises without a position.
        self.has_rebalanced = True
        self._is_joining = False

    def on_partitions_revoked(self, revoked: Any) -> None:
        self.has_rebalanced = True
        self._is_joining = True
        # If new partitions triggered this join, the client drops it when a poll returns before it completes.
        # There is no public API to request the join again.
        self.consumer._coordinator.request_rejoin()

    def on_partitions_lost(self, lost: Any) -> None:
        self.on_partitions_revoked(lost)
