"""Transfer of a learner's model to its replicas through a compacted topic.

A snapshot is the chunks of a model file under the keys 0, 1, and so on. All its chunks start with the same header,
which distinguishes them from the chunks of older snapshots that compaction has retained.
"""

from __future__ import annotations

import io
import itertools
import logging
import struct
import zlib
from collections.abc import Callable, Iterable
from typing import Any

from kafka import TopicPartition

from mbc_stream import MBC, ModelFileError

from ...config import Settings
from .record_writer import RecordWriter
from .topic_store import compress_to_chunks, decompress_chunks, read_to_end

logger = logging.getLogger(__name__)
_CHUNK_HEADER = struct.Struct(">II")  # The chunk count and the CRC-32 of the model file.


def send_snapshot(model_file: bytes, writer: RecordWriter, settings: Settings) -> None:
    target = TopicPartition(settings.get_topic("snapshots"), 0)
    chunks = compress_to_chunks(model_file)
    header = _CHUNK_HEADER.pack(len(chunks), zlib.crc32(model_file))
    for chunk_index, chunk in enumerate(chunks):
        writer.send(target, str(chunk_index).encode(), header + chunk)


class SnapshotReader:
    """Consumes the snapshot topic. `model` is the latest complete snapshot that has learned a row, or None."""

    def __init__(self, consumer: Any, topic: str, on_progress: Callable[[], None] = lambda: None) -> None:
        self.model: MBC | None = None
        self._consumer = consumer
        self._partition = TopicPartition(topic, 0)
        self._header = b""  # The header of the buffered chunks.
        self._chunks: list[bytes] = []
        self._load_latest_snapshot(
            itertools.chain.from_iterable(read_to_end(consumer, self._partition, 0, on_progress))
        )

    def poll(self, timeout_ms: int) -> None:
        self._load_latest_snapshot(self._consumer.poll(timeout_ms).get(self._partition, ()))

    def _load_latest_snapshot(self, records: Iterable[Any]) -> None:
        latest_chunks = None
        for record in records:
            latest_chunks = self._collect_chunk(record) or latest_chunks
        if latest_chunks is None:
            return
        try:
            model = MBC.load(io.BytesIO(decompress_chunks(latest_chunks)))
        except ModelFileError as error:
            logger.warning("Skipped an invalid snapshot: %s", error)
            return
        if model.rows:  # A learner has a model from its first row on, which may be long before its first label.
            self.model = model
            logger.info("Loaded a snapshot that has learned %d rows.", model.rows)

    def _collect_chunk(self, record: Any) -> list[bytes] | None:
        """Buffer the chunk in `record`, and return all chunks of its snapshot if it is the last one."""
        value = record.value or b""
        header = value[: _CHUNK_HEADER.size]
        chunk = value[_CHUNK_HEADER.size :]
        if header != self._header or record.key == b"0":
            self._header = header
            self._chunks = []
        self._chunks.append(chunk)
        if not chunk:
            return None
        chunk_count, _ = _CHUNK_HEADER.unpack(header)
        if len(self._chunks) != chunk_count:
            return None
        chunks = self._chunks
        self._chunks = []
        return chunks
