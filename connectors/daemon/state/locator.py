"""Opens the state that a daemon with the given settings would use."""

from __future__ import annotations

import contextlib
import logging
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from mbc_stream import MBC

from .. import model_cache
from ..config import Settings
from ..processor import PartitionProcessor
from .checkpoints import MANIFEST_PREFIX, BlobStore, read_stored_mode
from .directory_store import DirectoryStore

if TYPE_CHECKING:
    from ..transports.kafka.group_state import GroupState

ResultT = TypeVar("ResultT")
_MAX_READ_ATTEMPTS = 20


@contextlib.contextmanager
def open_state(settings: Settings, *, writable: bool) -> Iterator[DaemonState]:
    """Open the state. Reading does not affect a running daemon. With `writable`, a running daemon is an error."""
    if settings.state or not settings.brokers:
        _require_checkpoints(settings.state_directory, is_kafka=bool(settings.brokers))
    with contextlib.ExitStack() as stack:
        stack.enter_context(_disable_logger(model_cache.logger))  # Its warnings about settings apply only to `serve`.
        group = None
        if settings.brokers:
            from ..transports.kafka.group_state import open_group_state  # Kafka's client is slow to import.

            group = stack.enter_context(open_group_state(settings, writable=writable))
        yield DaemonState(settings, group, writable, stack)


class DaemonState:
    """The stores of all partitions, which `stack` closes. `group` is None without Kafka."""

    def __init__(self, settings: Settings, group: GroupState | None, writable: bool, stack: contextlib.ExitStack):
        self.settings = settings
        self.group = group
        self.partitions = group.partitions if group else [0]  # one for each processor
        self._is_writable = writable
        self._stack = stack
        self._stores: dict[int, BlobStore] = {}
        if group is None:
            self.settings = msgspec.structs.replace(settings, mode=read_stored_mode(self.get_store(0)) or settings.mode)

    def __str__(self) -> str:
        if self.group is None or self.settings.state:
            return f"the directory {self.settings.state_directory}"
        return f"the topic {self.settings.state_topic}"

    def select_partitions(self, partition: int | None) -> list[int]:
        """Return `[partition]`, or all partitions if it is None."""
        if partition is None:
            return self.partitions
        if partition not in self.partitions:
            raise ValueError(f"The state has the partitions {self.partitions}, not {partition}.")
        return [partition]

    def get_store(self, partition: int) -> BlobStore:
        if partition not in self._stores:
            self._stores[partition] = self._open_store(partition)
        return self._stores[partition]

    def restore_processor(self, partition: int) -> PartitionProcessor:
        return PartitionProcessor(partition, self.settings, MBC(), self.get_store(partition))

    def read_partition(self, partition: int, read: Callable[[PartitionProcessor], ResultT]) -> ResultT:
        """Return the result of `read` on the restored processor of `partition`."""
        return read_with_retry(self.get_store(partition), lambda: read(self.restore_processor(partition)))

    def commit(self, processor: PartitionProcessor, offsets: Mapping[Any, int] | None = None) -> None:
        """Write a checkpoint. With Kafka, `offsets` replace those of the processor and of the consumer group."""
        if self.group is None:
            processor.write_checkpoint()
        else:
            self.group.commit(processor, offsets)

    def _open_store(self, partition: int) -> BlobStore:
        directory = self.settings.state_directory
        if self.group is not None:
            if self._is_writable or not self.settings.state:
                return self.group.open_store(partition)
            directory /= str(partition)
            if not directory.exists():  # The partition has no checkpoint yet.
                directory = Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
        try:
            store = DirectoryStore(directory, is_read_only=not self._is_writable)
        except BlockingIOError:
            raise BlockingIOError(f"A daemon is running on {self}. Stop it first.") from None
        return self._stack.enter_context(contextlib.closing(store))


def read_with_retry(store: BlobStore, read: Callable[[], ResultT]) -> ResultT:
    """Call `read` again if a running daemon has replaced the checkpoint in `store` during the call."""
    for _ in range(_MAX_READ_ATTEMPTS):
        names = set(store.list_names())
        try:
            return read()
        except (OSError, ValueError):
            if set(store.list_names()) == names:
                raise
    raise OSError(f"The checkpoints in {store} change faster than they can be read. Raise checkpoint_interval.")


def _require_checkpoints(directory: Path, is_kafka: bool) -> None:
    """Raise a ValueError unless `directory` has checkpoints. With Kafka they are in a subdirectory per partition."""
    has_root_checkpoints = any(directory.glob(f"{MANIFEST_PREFIX}*"))
    has_partition_checkpoints = any(directory.glob(f"*/{MANIFEST_PREFIX}*"))
    has_expected_layout = has_partition_checkpoints if is_kafka else has_root_checkpoints
    if has_expected_layout:
        return
    if has_partition_checkpoints:
        raise ValueError(f"{directory} holds the state of a Kafka group. Give its settings brokers and topic too.")
    if has_root_checkpoints:
        raise ValueError(f"{directory} holds the state of a daemon without Kafka. Omit the setting brokers.")
    raise ValueError(f"There is no checkpoint in {directory}. Give the daemon's settings, such as --state.")


@contextlib.contextmanager
def _disable_logger(logger: logging.Logger) -> Iterator[None]:
    logger.disabled = True
    try:
        yield
    finally:
        logger.disabled = False
