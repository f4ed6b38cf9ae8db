"""Publication of results, each with the key, headers and timestamp of its input record.

Headers that describe the input's payload are omitted: with the input's type or schema in its headers, a deserializer
would decode a result as that type. Every framework has its own names for these headers, so they are matched by word.
"""

from __future__ import annotations

import functools
import logging
import re
import time

from kafka import TopicPartition

from ...config import RESULT_KINDS, Settings
from ...processor import PartitionProcessor
from ...records import MAX_RECORD_BYTES, Result
from .record_writer import RecordWriter

logger = logging.getLogger(__name__)

INPUT_KEY_HEADER = "mbc-input-key"  # The result's own Kafka key is used for deduplication.

_MAX_BYTES_WITH_HEADERS = MAX_RECORD_BYTES + 40_000  # Keeps a record under Kafka's default size limit.
_HEADER_OVERHEAD_BYTES = 10
_MAX_TIMESTAMP_AHEAD_MS = 3_000_000  # By default, brokers reject a timestamp that is an hour ahead.
_DEFAULT_RETENTION_MS = 7 * 86_400_000

# Splits snake_case, kebab-case, dotted.names and CamelCase.
_WORD_PATTERN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")

_PAYLOAD_WORD_PATTERN = re.compile(
    r"""
    .*(type|schema|class|format|encoding|codec|charset)(s|es|id|name|version)?
    | content.* | payload.* | body | mime | avro | json | proto | protobuf | serde | .*seriali[sz].*
    | compress.* | .*crypt.* | checksum | crc | digest | hash | md | sha | hmac | signature
    | apicurio
    """,
    re.VERBOSE,
)
_CLOUDEVENTS_PREFIXES = ("ce_", "ce-", "cloudevents")

# Tracing headers take precedence, as does the header in which Spring lists the types of the other headers.
_CONTEXT_HEADER_PATTERN = re.compile(r"trace|baggage|^uberctx-|^spring_json_header_types$", re.IGNORECASE)


class ResultPublisher:
    """Sends the results of `processor` to its partition of each result topic."""

    def __init__(self, processor: PartitionProcessor, settings: Settings, writer: RecordWriter) -> None:
        self._processor = processor
        self._writer = writer
        self._partitions_by_kind = {kind: self._get_output_partition(settings.get_topic(kind)) for kind in RESULT_KINDS}
        self._has_logged_old_timestamp = False
        self._has_logged_payload_headers = False

    def send(self, results: list[Result]) -> None:
        now_ms = int(1000 * time.time())
        if results:
            self._warn_if_timestamp_is_old(results[0], now_ms)
        for result in results:
            record = result.record
            headers = self._build_headers(result) if record.headers or record.key is not None else None
            timestamp = record.timestamp
            if timestamp is not None and not 0 <= timestamp <= now_ms + _MAX_TIMESTAMP_AHEAD_MS:
                timestamp = None
            self._writer.send(
                self._partitions_by_kind[result.kind], result.key.encode(), result.body, headers, timestamp
            )

    def _get_output_partition(self, topic: str) -> TopicPartition:
        return TopicPartition(topic, self._processor.partition % len(self._writer.producer.partitions_for(topic)))

    def _build_headers(self, result: Result) -> list[tuple[str, bytes]] | None:
        record = result.record
        # The producer cannot write a null value.
        headers = [(name, value or b"") for name, value in record.headers if not is_payload_header(name)]
        if len(headers) < len(record.headers) and not self._has_logged_payload_headers:
            self._has_logged_payload_headers = True
            names = [name for name, _ in record.headers if is_payload_header(name)]
            logger.info("Headers that describe the input's payload are not copied to results, such as %.200r.", names)
        if record.key is not None:
            headers.append((INPUT_KEY_HEADER, record.key))
        size_bytes = len(result.body)
        for name, value in headers:
            size_bytes += len(name.encode()) + len(value) + _HEADER_OVERHEAD_BYTES
        if size_bytes <= _MAX_BYTES_WITH_HEADERS:
            return headers
        self._processor.outbox.increment_counter("headers_dropped")
        return None

    def _warn_if_timestamp_is_old(self, result: Result, now_ms: int) -> None:
        timestamp = result.record.timestamp
        if self._has_logged_old_timestamp or timestamp is None or now_ms - timestamp < _DEFAULT_RETENTION_MS:
            return
        self._has_logged_old_timestamp = True
        logger.warning(
            "The result %s has its input's timestamp, which is over a week old. "
            "Kafka soon deletes such results, unless the retention.ms of %s exceeds their age.",
            result.key,
            self._partitions_by_kind[result.kind].topic,
        )


@functools.lru_cache(maxsize=256)
def is_payload_header(name: str) -> bool:
    """Return whether the header `name` gives the type, schema, encoding or checksum of its record's key or value."""
    if _CONTEXT_HEADER_PATTERN.search(name):
        return False
    if name.lower().startswith(_CLOUDEVENTS_PREFIXES):
        return True
    return any(_PAYLOAD_WORD_PATTERN.fullmatch(word.lower()) for word in _WORD_PATTERN.findall(name))
