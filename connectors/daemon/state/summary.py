"""Summarises the state as JSON-compatible data."""

from __future__ import annotations

from typing import Any

from ..modes import DEFAULT_MODEL_KEY
from ..processor import PartitionProcessor
from .locator import DaemonState

MAX_LISTED_KEYS = 20  # in a partition


def summarize_state(state: DaemonState, partition: int | None, key: str | None) -> dict[str, Any]:
    """Summarise `partition`, or all partitions if it is None. With `key`, list only that model."""
    partitions = [
        state.read_partition(processor_id, lambda processor: _summarize_partition(state, processor, key))
        for processor_id in state.select_partitions(partition)
    ]
    return {"place": str(state), "mode": state.settings.mode, "partitions": partitions}


def list_positions(state: DaemonState, processor: PartitionProcessor) -> list[dict[str, Any]]:
    """Return the next offset of each source. With Kafka, add the group's offset and the end offset."""
    if state.group is None:
        return [{"source": name, "partition": 0, "offset": offset} for (name, _), offset in processor.offsets.items()]
    sources = state.group.get_sources(processor.partition)
    group_offsets = state.group.cluster.get_group_offsets()
    end_offsets = state.group.cluster.get_end_offsets(sources)
    return [
        {
            "source": source.topic,
            "partition": source.partition,
            "offset": processor.offsets.get(source),
            "group_offset": group_offsets.get(source),
            "end": end_offsets[source],
        }
        for source in sources
    ]


def _summarize_partition(state: DaemonState, processor: PartitionProcessor, key: str | None) -> dict[str, Any]:
    keys = processor.models.keys if key is None else processor.models.keys & {key}
    return {
        "partition": processor.partition,
        "checkpoint": processor.next_checkpoint_number - 1,
        "offsets": list_positions(state, processor),
        "waiting_rows": len(processor.waiting_rows),
        "waiting_labels": len(processor.waiting_labels),
        "model_count": len(keys),
        "models": [_summarize_model(processor, key) for key in sorted(keys)[:MAX_LISTED_KEYS]],
    }


def _summarize_model(processor: PartitionProcessor, key: str) -> dict[str, Any]:
    model = processor.models.get(key)
    return {
        "key": None if key == DEFAULT_MODEL_KEY else key,
        "rows": model.rows,
        "classes": [str(name) for name in model.classes],
        "drifts": model.drift_count,
    }
