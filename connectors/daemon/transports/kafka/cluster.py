"""Broker requests that need no group membership: topic metadata and creation, offsets, and producer fencing."""

from __future__ import annotations

import logging
import re
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kafka import OffsetAndMetadata, TopicPartition, errors
from kafka.admin import ConfigResource, ConfigResourceType, TransactionState

from ...config import RESULT_KINDS, Settings
from ...health import Health
from .clients import ClientFactory
from .errors import PERMANENT_ERRORS, RestartError
from .record_writer import RecordWriter

logger = logging.getLogger(__name__)

DEFAULT_REPLICATION_FACTOR = 3

# Segments are small because only closed segments are compacted, and a restore reads every uncompacted record.
# Hosted clusters reject segments under 50 MiB.
_COMPACTION_CONFIGS = {"segment.bytes": str(50 << 20), "delete.retention.ms": "3600000", "max.message.bytes": "1048588"}
_TOPIC_NOT_VISIBLE_ERRORS = (errors.UnknownTopicOrPartitionError, errors.TopicAuthorizationFailedError)


class TopicMetadata(NamedTuple):
    partition_count: int
    id: str  # Changes if the topic is deleted and recreated.
    replication_factor: int = 1  # The minimum over the partitions.


# A new cluster has no coordinator until one is asked for, and a coordinator may move to another broker.
_COORDINATOR_ERRORS = (
    errors.CoordinatorNotAvailableError,
    errors.CoordinatorLoadInProgressError,
    errors.NotCoordinatorError,
)


class Cluster:
    """Queries and prepares the topics, offsets and transactional ids of one consumer group."""

    def __init__(self, settings: Settings, clients: ClientFactory, health: Health) -> None:
        self.topics: dict[str, TopicMetadata] = {}  # From the last metadata request.
        self.timeout_ms = clients.timeout_ms
        self._settings = settings
        self._clients = clients
        self._health = health
        # It never joins the group or fetches, so its requests wait neither behind a fetch nor for a fetch quota.
        self._metadata_consumer = clients.open_consumer(group_id=settings.group_id, retry_backoff_ms=20)
        logging.getLogger("kafka.coordinator.consumer").addFilter(_is_not_unstable_offset_error)

    def refresh_topics(self) -> None:
        with self._clients.open_admin() as admin:
            self.topics = describe_topics(admin, self._settings)

    def prepare_topics(self) -> None:
        """Validate the input topics, create or expand the others, and commit the start offsets of a new group."""
        with self._clients.open_admin() as admin:
            self.topics = describe_topics(admin, self._settings)
            # For an existing group, unequal partition counts mean that an expansion is in progress.
            if not self._has_equal_partition_counts and self._is_group_new():
                count = self.topics[self._settings.topic].partition_count
                raise ValueError(
                    f"labels_topic={self._settings.labels_topic!r} must have {count} partitions, "
                    f"like topic={self._settings.topic!r}. Add partitions to the smaller topic."
                )
            if self._settings.start == "latest" and self._is_group_new():
                self._commit_end_offsets(admin)
            ensure_output_topics(admin, self._settings, self.topics)
            self.topics = wait_for_output_topics(admin, self._settings, self._clients.timeout_seconds)

    def handle_new_partitions(self, sources: Collection[TopicPartition]) -> None:
        """Expand the state topic if `sources` include partitions that are not in the cached metadata."""
        if not self._has_partitions(sources):
            self.prepare_topics()
        if not self._has_partitions(sources):
            raise RestartError("The broker metadata does not list all assigned partitions yet")

    def get_partitions(self, *topics: str) -> list[TopicPartition]:
        """Return the partitions of `topics`, omitting the topics that do not exist."""
        existing = [topic for topic in topics if topic in self.topics]
        return [
            TopicPartition(topic, partition)
            for topic in existing
            for partition in range(self.topics[topic].partition_count)
        ]

    def get_beginning_offsets(self, sources: Sequence[TopicPartition]) -> dict[TopicPartition, int]:
        return self._query_offsets(self._metadata_consumer.beginning_offsets, sources)

    def get_end_offsets(self, sources: Sequence[TopicPartition]) -> dict[TopicPartition, int]:
        return self._query_offsets(self._metadata_consumer.end_offsets, sources)

    def get_offsets_for_timestamp(
        self, sources: Sequence[TopicPartition], timestamp_ms: int
    ) -> dict[TopicPartition, int]:
        """Return the offset of each source's first record at or after `timestamp_ms`, or else its end offset."""
        offsets = self.get_end_offsets(sources)
        for source in sources:  # In a batch request, an unknown leader would look like an absent record.
            first_record = self._metadata_consumer.offsets_for_times({source: timestamp_ms}, self.timeout_ms)[source]
            if first_record is not None:
                offsets[source] = first_record.offset
        return offsets

    def get_group_offsets(self) -> dict[TopicPartition, int]:
        group_id = self._settings.group_id
        committed = self._query_coordinator(lambda admin: admin.list_group_offsets(group_id)[group_id])
        return {source: entry.offset for source, entry in committed.items() if entry.offset >= 0}

    def get_stable_offsets(
        self, sources: Sequence[TopicPartition], timeout_ms: int
    ) -> dict[TopicPartition, int] | None:
        """Return the group's offsets, or None if an open transaction still holds one back after `timeout_ms`."""
        try:  # The public method takes one request for each partition.
            committed = self._metadata_consumer._coordinator.fetch_committed_offsets(sources, timeout_ms)
        except errors.KafkaTimeoutError:
            return None
        return {source: position.offset for source, position in committed.items()}

    def get_transaction_state(self, transactional_id: str) -> TransactionState | None:
        """Return the state of the id's last transaction, or None if the id is new or the brokers predate Kafka 3.0."""
        try:
            descriptions = self._query_coordinator(lambda admin: admin.describe_transactions([transactional_id]))
        except (errors.TransactionalIdNotFoundError, errors.UnsupportedVersionError):
            return None
        return descriptions[transactional_id].state

    def has_members(self) -> bool:
        return bool(self._query_coordinator(self._list_members))

    def fence_producer(self, transactional_id: str) -> RecordWriter:
        """Return a new writer for `transactional_id`. Its previous producer can no longer commit."""
        producer = self._clients.open_producer(transactional_id)
        producer.init_transactions()
        return RecordWriter(producer, self._health, self._clients.timeout_seconds, is_transactional=True)

    def create_non_transactional_writer(self) -> RecordWriter:
        return RecordWriter(
            self._clients.open_producer(), self._health, self._clients.timeout_seconds, is_transactional=False
        )

    @property
    def _has_equal_partition_counts(self) -> bool:
        partition_counts = {self.topics[topic].partition_count for topic in self._settings.input_topics}
        return len(partition_counts) == 1 or self._settings.serving_mode.has_global_model

    def _query_offsets(
        self, send_request: Callable[..., Any], sources: Sequence[TopicPartition]
    ) -> dict[TopicPartition, int]:
        try:
            return send_request(sources, self.timeout_ms)
        except KeyError:  # Some leaders are unknown. A single-partition request waits for its leader.
            return {source: send_request([source], self.timeout_ms)[source] for source in sources}

    def _query_coordinator(self, send_request: Callable[[Any], Any]) -> Any:
        """Call `send_request` with an admin client, and retry on coordinator errors.

        Each attempt opens a new client, because a client never invalidates its cached coordinator.
        """
        deadline = time.monotonic() + self._clients.timeout_seconds
        while True:
            try:
                with self._clients.open_admin() as admin:
                    return send_request(admin)
            except _COORDINATOR_ERRORS:
                if time.monotonic() > deadline:
                    raise
            time.sleep(0.2)

    def _list_members(self, admin: Any) -> list[Any]:
        """Return the group's members. The client returns an error as text with an empty list, so raise it here."""
        group_id = self._settings.group_id
        description = admin.describe_groups([group_id])[group_id]
        error_match = re.match(r"\[Error (-?\d+)\]", description["error"] or "")
        if error_match and int(error_match[1]) != errors.GroupIdNotFoundError.errno:
            raise errors.for_code(int(error_match[1]))(group_id)
        return description["members"]

    def _has_partitions(self, sources: Collection[TopicPartition]) -> bool:
        return all(source.partition < self.topics[source.topic].partition_count for source in sources)

    def _is_group_new(self) -> bool:
        """Return whether the group has neither offsets nor checkpoints. Kafka expires the offsets of an idle group."""
        settings = self._settings
        if any(source.topic == settings.topic for source in self.get_group_offsets()):
            return False
        if settings.state:
            return not any(Path(settings.state).glob("*/checkpoint-*"))
        return not any(self.get_end_offsets(self.get_partitions(settings.state_topic)).values())

    def _commit_end_offsets(self, admin: Any) -> None:
        """Commit the end offsets of all input partitions.

        A partition that has no committed offset afterwards is therefore new, and is read from its beginning.
        """
        end_offsets = self.get_end_offsets(self.get_partitions(*self._settings.input_topics))
        offsets = {source: OffsetAndMetadata(end, "", -1) for source, end in end_offsets.items()}
        for error in admin.alter_group_offsets(self._settings.group_id, offsets).values():
            if error is errors.UnknownMemberIdError:  # An active member has already committed them.
                return
            if error is not errors.NoError:
                raise error(self._settings.group_id)
        logger.info("The group %s is new, and starts at the end of its topics.", self._settings.group_id)


def describe_topics(admin: Any, settings: Settings) -> dict[str, TopicMetadata]:
    """Return the metadata of the daemon's existing topics by name. Raise ValueError if an input topic is missing."""
    names = {*settings.input_topics, *map(settings.get_topic, RESULT_KINDS), *_get_compacted_topics(settings, 1)}
    topics = {}
    for topic in admin.describe_topics(sorted(names)):
        error = errors.for_code(topic["error_code"])
        if error is errors.NoError:
            replication_factor = min(len(partition["replica_nodes"]) for partition in topic["partitions"])
            topics[topic["name"]] = TopicMetadata(
                len(topic["partitions"]), str(topic.get("topic_id")), replication_factor
            )
        elif error not in _TOPIC_NOT_VISIBLE_ERRORS:
            raise error(topic["name"])
    for key, name in zip(("topic", "labels_topic"), settings.input_topics, strict=False):
        if name not in topics:
            raise ValueError(f"{key}={name!r} does not exist or is not readable. Create the topic, or check its ACLs.")
    return topics


def ensure_output_topics(admin: Any, settings: Settings, existing: Mapping[str, TopicMetadata]) -> None:
    """Create the result, state and snapshot topics that are not in `existing`, and validate or expand the others."""
    input_partition_count = existing[settings.topic].partition_count
    replication_factor = settings.replication_factor or min(
        DEFAULT_REPLICATION_FACTOR, len(admin.describe_cluster()["brokers"])
    )
    for name in sorted({settings.get_topic(kind) for kind in RESULT_KINDS} - existing.keys()):
        _create_topic(
            admin, name, input_partition_count, replication_factor, settings.topic_configs, optional_configs={}
        )
    for name, partition_count in _get_compacted_topics(settings, input_partition_count).items():
        if name not in existing:
            configs = settings.topic_configs | {"cleanup.policy": "compact"}
            _create_topic(admin, name, partition_count, replication_factor, configs, _COMPACTION_CONFIGS)
            continue
        _check_compacted(admin, name, settings.topic_configs)
        if existing[name].partition_count < partition_count:
            _add_partitions(admin, name, partition_count)
        if existing[name].replication_factor < replication_factor:
            message = "The models in %s have a replication factor of %d. Reassign its partitions to %d brokers."
            logger.warning(message, name, existing[name].replication_factor, replication_factor)


def wait_for_output_topics(admin: Any, settings: Settings, timeout: float) -> dict[str, TopicMetadata]:
    """Return the topic metadata once it lists every output partition. Brokers receive metadata asynchronously."""
    deadline = time.monotonic() + timeout
    while True:
        topics = describe_topics(admin, settings)
        required_counts = dict.fromkeys(map(settings.get_topic, RESULT_KINDS), 1)
        required_counts |= _get_compacted_topics(settings, topics[settings.topic].partition_count)
        missing = [
            name
            for name, count in required_counts.items()
            if name not in topics or topics[name].partition_count < count
        ]
        if not missing:
            return topics
        if time.monotonic() > deadline:
            raise RestartError(f"The broker metadata still lacks partitions of {', '.join(missing)}")
        time.sleep(0.1)


def _get_compacted_topics(settings: Settings, input_partition_count: int) -> dict[str, int]:
    """Return the required partition count of each topic that stores models."""
    topics = {}
    if not settings.state:
        topics[settings.state_topic] = 1 if settings.serving_mode.has_single_processor else input_partition_count
    if settings.serving_mode.has_global_model:
        topics[settings.get_topic("snapshots")] = 1
    return topics


def _create_topic(
    admin: Any,
    name: str,
    partition_count: int,
    replication_factor: int,
    configs: dict[str, str],
    optional_configs: dict[str, str],
) -> None:
    """Create the topic `name`. If the cluster's policy rejects it, retry without `optional_configs`."""
    durability_configs = {"min.insync.replicas": "2"} if replication_factor >= DEFAULT_REPLICATION_FACTOR else {}
    request = {
        "num_partitions": partition_count,
        "replication_factor": replication_factor,
        "configs": durability_configs | optional_configs | configs,
    }
    (response,) = admin.create_topics({name: request}, raise_errors=False)["topics"]
    error = errors.for_code(response["error_code"])
    reason = str(response.get("error_message") or error.__name__).rstrip(".")
    if error is errors.PolicyViolationError and optional_configs:
        logger.warning(
            "The cluster policy rejected the topic %s: %s. Retrying with the default segment configs.", name, reason
        )
        _create_topic(admin, name, partition_count, replication_factor, configs, optional_configs={})
    elif issubclass(error, PERMANENT_ERRORS) or error is errors.InvalidReplicationFactorError:
        raise ValueError(
            f"Kafka rejected the request to create the topic {name}: {reason}. "
            "Create it manually, or change topic_configs and replication_factor."
        )
    elif error is errors.NoError:
        message = "Created the topic %s with partition count %d and replication factor %d."
        logger.info(message, name, partition_count, replication_factor)
    elif error is not errors.TopicAlreadyExistsError:  # Another member may have created it first.
        raise error(f"{name}: {reason}")


def _add_partitions(admin: Any, name: str, partition_count: int) -> None:
    try:
        admin.create_partitions({name: partition_count})
    except errors.InvalidPartitionsError:  # Another member added them first.
        return
    except PERMANENT_ERRORS as error:
        raise ValueError(
            f"Kafka rejected the request to expand {name} to {partition_count} partitions ({type(error).__name__}). "
            "Add the partitions manually, or allow the daemon's user to ALTER it."
        ) from None
    logger.info("Expanded the topic %s to %d partitions.", name, partition_count)


def _check_compacted(admin: Any, name: str, expected_configs: Mapping[str, str]) -> None:
    resource = ConfigResource(ConfigResourceType.TOPIC, name)
    configs = admin.describe_configs([resource], config_filter="all")["topic"][name]
    values = {key: config["value"] for key, config in configs.items()}
    if (
        "cleanup.policy" not in values
    ):  # The client omits the error. It is transient if the topic is new to this broker.
        raise errors.KafkaError(f"The configs of {name} cannot be read. The daemon's user needs DESCRIBE_CONFIGS.")
    if values["cleanup.policy"] != "compact":
        raise ValueError(f"The topic {name} needs cleanup.policy=compact, or Kafka would delete the models in it.")
    differing_keys = [key for key, value in expected_configs.items() if values.get(key) != value]
    if differing_keys:
        logger.warning(
            "topic_configs applies only to new topics. %s keeps its values of %s.", name, ", ".join(differing_keys)
        )


def _is_not_unstable_offset_error(record: logging.LogRecord) -> bool:
    """Filter out the error that the client logs while it waits for a commit marker, which is normal after a commit."""
    return "UnstableOffsetCommitError" not in record.getMessage()
