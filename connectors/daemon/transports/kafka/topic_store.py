"""Checkpoint storage in a partition of a compacted topic, and the cache of a process's open stores."""

from __future__ import annotations

import sqlite3
import time
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from kafka import TopicPartition

from ...config import Settings
from ...health import Health
from ...state.directory_store import DirectoryStore
from .cluster import Cluster
from .errors import RestartError
from .rate_limited_logger import RateLimitedLogger

CHUNK_BYTES = 900_000  # Uncompressed size. Keeps a record under Kafka's default size limit.
_POLL_TIMEOUT_MS = 100
_READ_TIMEOUT_SECONDS = 120  # Without progress. A quota can throttle a consumer for a long time.


def compress_to_chunks(data: bytes) -> list[bytes]:
    return [zlib.compress(data[start : start + CHUNK_BYTES], level=1) for start in range(0, len(data), CHUNK_BYTES)]


def decompress_chunks(chunks: Iterable[bytes]) -> bytes:
    """Return the data in `chunks`, or empty bytes if a chunk is corrupt."""
    try:
        return b"".join(map(zlib.decompress, chunks))
    except zlib.error:
        return b""


def read_to_end(
    reader: Any, partition: TopicPartition, start_offset: int, on_progress: Callable[[], None]
) -> Iterator[Sequence[Any]]:
    """Yield the committed records of `partition` from `start_offset`, in one possibly empty batch per short poll."""
    position = max(start_offset, reader.beginning_offsets([partition])[partition])
    end_offset = reader.end_offsets([partition])[partition]
    reader.assign([partition])
    reader.seek(partition, position)
    rate_limited_logger = RateLimitedLogger(log_immediately=False)
    last_progress_at = time.monotonic()
    while position < end_offset:
        yield reader.poll(_POLL_TIMEOUT_MS).get(partition, ())
        new_position = reader.position(partition, _POLL_TIMEOUT_MS) or position
        if new_position > position:
            position = new_position
            last_progress_at = time.monotonic()
            on_progress()
        elif time.monotonic() - last_progress_at > _READ_TIMEOUT_SECONDS:
            raise RestartError(f"Reading {partition.topic} made no progress for {_READ_TIMEOUT_SECONDS} s")
        rate_limited_logger.warn(
            "Still reading %s-%d, at offset %d of %d.", partition.topic, partition.partition, position, end_offset
        )


class TopicStore:
    """A `BlobStore` that operates on a local copy of the partition. `publish_changes` sends the changes.

    A record holds one chunk of a blob under the key `name/part`. The copy is a temporary SQLite database, which spills
    to disk and is deleted when the process exits.
    """

    def __init__(self, partition: TopicPartition, records: Iterable[Any] = ()) -> None:
        self.is_dirty = False  # Whether the copy has been modified locally.
        self._partition = partition
        self._next_offset = 0
        self._unpublished_chunks: dict[tuple[str, str], None] = {}  # An ordered set of (name, part).
        self._database = sqlite3.connect("", check_same_thread=False, isolation_level=None)
        self._database.execute("create table chunks (name text, part text, data blob, primary key (name, part))")
        self._load_records(records)

    def __str__(self) -> str:
        return f"partition {self._partition.partition} of {self._partition.topic}"

    def list_names(self) -> list[str]:
        return self._select_column("select distinct name from chunks")

    def read(self, name: str) -> bytes:
        return decompress_chunks(self._select_column("select data from chunks where name=? order by part", name))

    def write(self, name: str, data: bytes) -> None:
        self.remove(name)
        for part, chunk in enumerate(compress_to_chunks(data)):
            self._stage_chunk(name, f"{part:06d}", chunk)

    def remove(self, name: str) -> None:
        for part in self._select_column("select part from chunks where name=?", name):
            self._stage_chunk(name, part, None)

    def load_new_records(self, reader: Any, on_progress: Callable[[], None]) -> Iterator[None]:
        """Load the records that the local copy lacks, yielding after each batch."""
        for records in read_to_end(reader, self._partition, self._next_offset, on_progress):
            self._load_records(records)
            yield

    def publish_changes(self, send: Callable[[TopicPartition, bytes, bytes | None], None]) -> None:
        """Send each chunk that has changed, and a tombstone for each that was removed."""
        for name, part in self._unpublished_chunks:
            chunks = self._select_column("select data from chunks where name=? and part=?", name, part)
            send(self._partition, f"{name}/{part}".encode(), chunks[0] if chunks else None)
        self._unpublished_chunks.clear()

    def close(self) -> None:
        self._database.close()

    def _select_column(self, query: str, *parameters: str) -> list[Any]:
        """Return the values of a single-column `query`."""
        return [value for (value,) in self._database.execute(query, parameters)]

    def _load_records(self, records: Iterable[Any]) -> None:
        for record in records:
            name, _, part = record.key.decode(errors="replace").rpartition("/")
            self._put_chunk(name, part, record.value)
            self._next_offset = record.offset + 1

    def _stage_chunk(self, name: str, part: str, data: bytes | None) -> None:
        self.is_dirty = True
        self._unpublished_chunks[name, part] = None
        self._put_chunk(name, part, data)

    def _put_chunk(self, name: str, part: str, data: bytes | None) -> None:
        if data is None:
            self._database.execute("delete from chunks where name=? and part=?", [name, part])
        else:
            self._database.execute("replace into chunks values (?, ?, ?)", [name, part, data])


class StoreCache:
    """The open stores by processor id. It outlives a connection, so a restore resumes after an error or rebalance."""

    def __init__(self, settings: Settings, health: Health) -> None:
        self._settings = settings
        self._health = health
        self._stores: dict[int, DirectoryStore | TopicStore] = {}
        self._topic_id = ""  # The id of the state topic from which the stores were loaded.

    def __getitem__(self, processor_id: int) -> DirectoryStore | TopicStore:
        return self._stores[processor_id]

    def open(self, processor_id: int, cluster: Cluster, reader: Any) -> Iterator[None]:
        """Open the store of `processor_id`, yielding after each batch that the consumer `reader` restores."""
        if self._settings.state:
            self._stores[processor_id] = DirectoryStore(Path(self._settings.state, str(processor_id)))
            return
        topic = self._settings.state_topic
        if cluster.topics[topic].id != self._topic_id:
            self.close_all_except([])
            self._topic_id = cluster.topics[topic].id
        if processor_id not in self._stores:
            self._stores[processor_id] = TopicStore(TopicPartition(topic, processor_id))
        store = self._stores[processor_id]
        assert isinstance(store, TopicStore)
        yield from store.load_new_records(reader, self._health.record_progress)

    def close_all_except(self, processor_ids: Collection[int]) -> None:
        for processor_id in self._stores.keys() - processor_ids:
            self._stores.pop(processor_id).close()

    def discard_dirty_stores(self) -> None:
        """Close all but the unmodified topic stores. After an error, local changes may not have reached the topic."""
        stores = self._stores.items()
        self.close_all_except(
            [processor_id for processor_id, store in stores if isinstance(store, TopicStore) and not store.is_dirty]
        )
