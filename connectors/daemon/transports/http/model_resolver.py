"""Maps the partition and the key of a request to a model."""

from __future__ import annotations

import asyncio
from http import HTTPStatus
from typing import Any

from mbc_stream import MBC, InvalidRowError

from ...config import Settings
from ...processor import PartitionProcessor
from ...runner import LoopCallQueue
from .http_errors import HTTPError, make_unavailable_error

_LOAD_TIMEOUT_SECONDS = 10


class ModelResolver:
    """Finds the processor and the model that a request addresses."""

    def __init__(self, settings: Settings, call_queue: LoopCallQueue) -> None:
        self._settings = settings
        self._call_queue = call_queue
        # With brokers, a key may belong to another partition or process.
        self._has_partitioned_keys = settings.serving_mode.is_keyed and bool(settings.brokers)

    def get_processors(self, partition: int | None) -> list[PartitionProcessor]:
        """Return the processor of `partition`, or all processors in partition order if it is None."""
        assigned = self._call_queue.processors
        if not assigned:
            raise make_unavailable_error()
        if partition is None:
            return [assigned[assigned_partition] for assigned_partition in sorted(assigned)]
        if partition not in assigned:
            raise HTTPError(
                HTTPStatus.NOT_FOUND, f"This process holds the partitions {sorted(assigned)}, not {partition}."
            )
        return [assigned[partition]]

    def find_processor(self, key: str, processors: list[PartitionProcessor]) -> PartitionProcessor:
        """Return the processor for `key`. Raise `InvalidRowError` if another process may own the key."""
        if not self._has_partitioned_keys:
            return processors[0]
        for processor in processors:
            if key in processor.models.keys:
                return processor
        raise InvalidRowError(
            f"This process has no model for the key {key!r}. Another member of its group may have one."
        )

    def get_model_identifier(self, processor: PartitionProcessor, key: str) -> dict[str, Any]:
        """Return the response fields that identify a model. There are none if the daemon can have only one."""
        fields: dict[str, Any] = {}
        if self._settings.brokers:
            fields["partition"] = processor.partition
        if self._settings.serving_mode.is_keyed:
            fields["model"] = key
        return fields

    async def load_model(self, processor: PartitionProcessor, key: str) -> MBC:
        """Return the model for `key`. The processing loop loads it if it is not in memory."""
        model = processor.models.in_memory.get(key)
        if model is not None:
            return model
        future = self._call_queue.submit(
            lambda: processor.models.get(key) if processor in self._call_queue.processors.values() else None
        )
        try:
            model = await asyncio.wait_for(asyncio.wrap_future(future), _LOAD_TIMEOUT_SECONDS)
        except TimeoutError:
            raise make_unavailable_error() from None
        if model is None:
            raise make_unavailable_error()
        return model
