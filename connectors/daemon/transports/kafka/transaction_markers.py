"""Repairs hanging transactions.

A transaction ends with a commit or abort marker in each of its partitions, `__consumer_offsets` among them. Kafka 4.3.0
to 4.4.0 skips the marker of a partition that has no leader at that moment (KAFKA-20734). The transaction then stays
open in that partition, and takes the outcome of the producer's next marker there, whichever that is.

An empty transaction with the original outcome supplies the missing markers, and changes nothing where none is missing.
Each commit is confirmed before the next transaction begins, so only a transactional id's last transaction can hang.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Sequence

from kafka import TopicPartition
from kafka.admin import TransactionState

from ...config import RESULT_KINDS, Settings
from .cluster import Cluster
from .record_writer import RecordWriter

logger = logging.getLogger(__name__)

_COMMIT_STATES = (TransactionState.PREPARE_COMMIT, TransactionState.COMPLETE_COMMIT)
_MARKER_TIMEOUT_SECONDS = 0.25  # Markers normally take milliseconds. A needless repair costs one empty transaction.
_POLL_INTERVAL_SECONDS = 0.01


def take_over_processor(processor_id: int, cluster: Cluster, settings: Settings) -> RecordWriter:
    """Fence the previous owner of `processor_id`, and repeat the markers of its last transaction.

    Call this before the restore, which must see that transaction's final outcome.
    """
    transactional_id = f"{settings.group_id}.{processor_id}"
    state = cluster.get_transaction_state(transactional_id)  # Fencing resets the state to EMPTY.
    if state is None:
        return cluster.fence_producer(transactional_id)

    partitions = _get_transactional_partitions(processor_id, cluster, settings)
    if partitions:
        # Wait for the partition leaders, without which the markers would be skipped again.
        cluster.get_end_offsets(partitions)
    should_commit = state in _COMMIT_STATES
    if state == TransactionState.EMPTY:
        # The outcome is unknown, so choose the one that cannot lose results. If the offsets hang, an abort makes the
        # processor produce the results again. Otherwise the offsets may already cover the results, which must stay.
        inputs = cluster.get_partitions(*settings.input_topics)
        sources = [
            source for source in inputs if settings.serving_mode.get_processor_id(source.partition) == processor_id
        ]
        should_commit = cluster.get_stable_offsets(sources, cluster.timeout_ms) is not None
    writer = cluster.fence_producer(transactional_id)
    writer.write_markers(partitions, settings.group_id, should_commit=should_commit)
    return writer


def confirm_commits(writers: Sequence[RecordWriter], cluster: Cluster, group_id: str) -> None:
    """Wait for the markers of each writer's last commit, and repeat those that do not arrive."""
    deadline = time.monotonic() + _MARKER_TIMEOUT_SECONDS
    unconfirmed = _find_unconfirmed_writers(writers, cluster)
    while unconfirmed and time.monotonic() < deadline:
        time.sleep(_POLL_INTERVAL_SECONDS)
        unconfirmed = _find_unconfirmed_writers(unconfirmed, cluster)
    for writer in unconfirmed:
        partitions = list(writer.last_commit.record_offsets)
        logger.debug("Repeating the commit markers in %s and in the offsets of group %s.", partitions, group_id)
        writer.write_markers(partitions, group_id, should_commit=True)


def _find_unconfirmed_writers(writers: Sequence[RecordWriter], cluster: Cluster) -> list[RecordWriter]:
    """Return the writers whose last commit is not fully visible to a `read_committed` consumer."""
    partitions = {partition for writer in writers for partition in writer.last_commit.record_offsets}
    sources = [source for writer in writers for source in writer.last_commit.group_offsets]
    last_stable_offsets = cluster.get_end_offsets(list(partitions)) if partitions else {}
    group_offsets = cluster.get_stable_offsets(sources, int(1000 * _MARKER_TIMEOUT_SECONDS)) or {}
    return [writer for writer in writers if not writer.last_commit.is_visible(last_stable_offsets, group_offsets)]


def _get_transactional_partitions(processor_id: int, cluster: Cluster, settings: Settings) -> list[TopicPartition]:
    """Return the partitions that `processor_id` writes in transactions."""
    partitions = set()
    if not settings.state:
        partitions.add(TopicPartition(settings.state_topic, processor_id))
    if settings.serving_mode.publishes_snapshots:
        partitions.add(TopicPartition(settings.get_topic("snapshots"), 0))
    if settings.exactly_once:
        for topic in map(settings.get_topic, RESULT_KINDS):
            partitions.add(TopicPartition(topic, processor_id % cluster.topics[topic].partition_count))
    return sorted(partitions)
