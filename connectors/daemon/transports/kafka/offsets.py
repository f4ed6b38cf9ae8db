"""Selection and validation of the offset at which a processor resumes a partition.

The checkpoint's offset marks the records that were learned. The group's offset, which may be later, marks the records
whose results were published.
"""

from __future__ import annotations

import logging
from typing import Any

from kafka import OffsetAndMetadata, TopicPartition
from kafka.errors import KafkaTimeoutError

from ...config import Settings
from ...processor import PartitionProcessor
from .errors import RestartError
from .record_writer import COMMIT_METADATA

logger = logging.getLogger(__name__)


def format_partition(source: TopicPartition) -> str:
    return f"partition {source.partition} of {source.topic}"


def read_committed_offset(consumer: Any, source: TopicPartition, timeout_ms: int) -> OffsetAndMetadata | None:
    try:
        return consumer.committed(source, metadata=True, timeout_ms=timeout_ms)
    except KafkaTimeoutError:  # The client's error has no message.
        raise RestartError(
            f"The group's offset in {format_partition(source)} could not be read "
            f"within request_timeout_ms={timeout_ms}. "
            "The group coordinator is unavailable, or a transaction is still open in __consumer_offsets"
        ) from None


def choose_start_offset(
    source: TopicPartition, committed: OffsetAndMetadata | None, beginning_offset: int, start: str
) -> int:
    """Return the start offset for a partition that no checkpoint covers.

    With start="latest", a new group has already committed the end offsets.
    """
    if committed is None or committed.offset == beginning_offset:
        return beginning_offset
    if committed.metadata == COMMIT_METADATA and start == "earliest":
        message = "No checkpoint covers %s. Learning it from its beginning, without the results before offset %d."
        logger.warning(message, format_partition(source), committed.offset)
        return beginning_offset
    # If the daemon itself committed the offset, its model has been lost.
    level = logging.WARNING if committed.metadata == COMMIT_METADATA else logging.INFO
    message = "No checkpoint covers %s. Starting at the group's offset, %d."
    logger.log(level, message, format_partition(source), committed.offset)
    return committed.offset


def is_commit_metadata_required(processor: PartitionProcessor, settings: Settings) -> bool:
    """Return whether the group's offsets must carry `COMMIT_METADATA`. Those of format 1 checkpoints lack it."""
    return _get_commit_metadata_key(settings) in processor.source_fingerprints


def require_commit_metadata(processor: PartitionProcessor, settings: Settings) -> None:
    processor.source_fingerprints[_get_commit_metadata_key(settings)] = COMMIT_METADATA


def reject_offset_reset(
    processor: PartitionProcessor, source: TopicPartition, committed: OffsetAndMetadata | None, settings: Settings
) -> None:
    """Raise ValueError if another tool reset the group's offset, since following it would repeat or skip records."""
    offset = processor.offsets[source]
    if committed is None or committed.metadata == COMMIT_METADATA or committed.offset == offset:
        return
    if committed.offset > offset and not is_commit_metadata_required(processor, settings):
        return
    effect = "learns records a second time" if committed.offset < offset else "skips records"
    raise ValueError(
        f"The group's offset in {format_partition(source)} was reset to {committed.offset:,}, "
        f"but the checkpoint is at {offset:,}. To follow the reset, which {effect}, run "
        "`mbc-stream state offsets --to group` with the daemon's settings. To undo it, use `--to checkpoint`."
    )


def handle_deleted_records(
    processor: PartitionProcessor, source: TopicPartition, available_offsets: range, topic_id: str, settings: Settings
) -> None:
    """Raise ValueError if the checkpoint's offset is outside `available_offsets`, or the topic was recreated.

    With `skip_lost`, move `processor` to the nearest available offset instead.
    """
    offset = processor.offsets[source]
    is_same_topic = processor.source_fingerprints.setdefault(source, topic_id) == topic_id
    if is_same_topic and available_offsets.start <= offset <= available_offsets.stop:
        return
    if not settings.skip_lost:
        raise ValueError(
            f"Partition {source.partition} of {source.topic} no longer holds offset {offset:,}, where the checkpoint "
            "ends. Its records were deleted. To skip them, start once with the setting skip_lost."
        )
    new_offset = (
        min(max(offset, available_offsets.start), available_offsets.stop) if is_same_topic else available_offsets.start
    )
    logger.warning(
        "Records of %s were deleted. Skipping from offset %d to %d.", format_partition(source), offset, new_offset
    )
    # The number of records in a deleted topic or a truncated log is unknown, and is counted as one.
    processor.outbox.increment_counter("record_deleted", max(1, new_offset - offset) if is_same_topic else 1)
    processor.offsets[source] = new_offset
    processor.source_fingerprints[source] = topic_id


def _get_commit_metadata_key(settings: Settings) -> tuple[str, int]:
    """Return the `source_fingerprints` key of the group's offsets, whose fingerprint is `COMMIT_METADATA`."""
    return settings.group_id, -1
