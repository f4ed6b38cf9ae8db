"""Resets the offsets from which the daemon resumes."""

from __future__ import annotations

import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from mbc_stream.preprocessing.timestamp_parser import has_utc_offset, parse_timestamp

from ..processor import PartitionProcessor
from ..transports.file.file_transport import seek_to_line
from .locator import DaemonState

if TYPE_CHECKING:
    from ..transports.kafka.cluster import Cluster

NAMED_TARGETS = ("earliest", "latest", "group", "checkpoint")
OffsetTarget = str | int | datetime.datetime  # one of NAMED_TARGETS, an offset, or a time


class OffsetChange(NamedTuple):
    source: str
    partition: int
    old_offset: int | None  # None if no checkpoint covers the source
    new_offset: int


class OffsetResetResult(NamedTuple):
    changes: list[OffsetChange]
    dropped_count: int  # rows and labels that were waiting in the processors that were rewound


def parse_target(text: str) -> OffsetTarget:
    if text in NAMED_TARGETS:
        return text
    if text.isdecimal():
        return int(text)
    try:
        seconds = parse_timestamp(text)
    except ValueError:
        raise ValueError(
            f"--to takes {', '.join(NAMED_TARGETS)}, an offset or an ISO 8601 time, not {text!r}."
        ) from None
    if not has_utc_offset(text):
        raise ValueError(f"--to needs the time's zone, as in 2026-01-31T09:30:00Z, but is {text!r}.")
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC)


def reset_offsets(
    state: DaemonState, target: OffsetTarget, partition: int | None, topic: str | None, dry_run: bool
) -> OffsetResetResult:
    """Move the offsets of `partition` and `topic` to `target`. None selects all. An invalid one changes none."""
    if state.group is None:
        state.select_partitions(partition)
        return _reset_file_offset(state, target, dry_run)
    planned_offsets: list[tuple[PartitionProcessor, dict[Any, int]]] = []
    for processor_id in state.partitions:
        sources = state.group.get_sources(processor_id)
        sources = [
            source for source in sources if partition in (None, source.partition) and topic in (None, source.topic)
        ]
        if sources:
            processor = state.restore_processor(processor_id)
            planned_offsets.append((processor, _resolve_offsets(target, sources, processor, state.group.cluster)))
    changes = [
        OffsetChange(source.topic, source.partition, processor.offsets.get(source), new_offset)
        for processor, offsets in planned_offsets
        for source, new_offset in offsets.items()
    ]
    if not changes:
        raise ValueError("No partition has such an offset. `mbc-stream state show` lists them.")
    if isinstance(target, int) and len(changes) > 1:
        raise ValueError("An offset belongs to one partition of one topic. Choose it with --partition and --source.")
    dropped_count = 0
    for processor, offsets in planned_offsets:
        row_sources = [source for source in offsets if source.topic == state.settings.topic]
        if any(offsets[source] < processor.offsets.get(source, 0) for source in row_sources):
            dropped_count += _clear_join_buffers(processor)
        if not dry_run:
            state.commit(processor, offsets)
    return OffsetResetResult(changes, dropped_count)


def _clear_join_buffers(processor: PartitionProcessor) -> int:
    """Clear the buffers, so that replayed labels are not treated as duplicates. Return the waiting record count."""
    waiting_count = len(processor.waiting_rows) + len(processor.waiting_labels)
    processor.clear_join_buffers()
    return waiting_count


def _resolve_offsets(
    target: OffsetTarget, sources: list[Any], processor: PartitionProcessor, cluster: Cluster
) -> dict[Any, int]:
    start_offsets = cluster.get_beginning_offsets(sources)
    end_offsets = cluster.get_end_offsets(sources)
    if isinstance(target, datetime.datetime):
        offsets = cluster.get_offsets_for_timestamp(sources, int(1000 * target.timestamp()))
    elif isinstance(target, int):
        offsets = dict.fromkeys(sources, target)
    elif target == "earliest":
        offsets = start_offsets
    elif target == "latest":
        offsets = end_offsets
    else:
        stored_offsets = cluster.get_group_offsets() if target == "group" else processor.offsets
        offsets = {source: stored_offsets[source] for source in sources if source in stored_offsets}
    for source, offset in offsets.items():
        if not start_offsets[source] <= offset <= end_offsets[source]:
            raise ValueError(
                f"Partition {source.partition} of {source.topic} has the offsets {start_offsets[source]:,} to "
                f"{end_offsets[source]:,}, not {offset:,}."
            )
    return offsets


def _reset_file_offset(state: DaemonState, target: OffsetTarget, dry_run: bool) -> OffsetResetResult:
    settings = state.settings
    if settings.file == "-":
        raise ValueError("Only a file or a topic can be replayed. Give the daemon's --file, or its Kafka settings.")
    named_lines: dict[OffsetTarget, int | None] = {"earliest": 1, "latest": None}
    if not isinstance(target, int) and target not in named_lines:
        raise ValueError(f"In a file, --to takes earliest, latest or a line number, not {target}.")
    processor = state.restore_processor(0)
    old_offsets = dict(processor.offsets)
    line_number = target if isinstance(target, int) else named_lines[target]
    source, new_offset = seek_to_line(processor, settings, line_number)
    dropped_count = _clear_join_buffers(processor) if new_offset < old_offsets.get(source, 0) else 0
    if not dry_run:
        state.commit(processor)
    return OffsetResetResult([OffsetChange(*source, old_offsets.get(source), new_offset)], dropped_count)
