"""Computes digests that are equal for a resent record and differ for a new one.

A row is identified by its content. That is not enough for a label: with a reused id, or a correction back to an earlier
value, a new label equals an old one. The digest of a label is therefore chained to that of the previous record of its
id.
"""

from __future__ import annotations

import collections
import hashlib
from collections.abc import Sequence
from typing import Any

import msgspec

from ...records import FlatMessage, Message
from .write_ahead_log import LatestRecord, WriteAheadLog

_DIGEST_SIZE = 16  # bytes
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


class Deduplicator:
    """Computes the digests of one request, and updates each id's latest record in the journal."""

    def __init__(self, write_ahead_log: WriteAheadLog, idempotency_key: str, offset: int) -> None:
        self._write_ahead_log = write_ahead_log
        self._idempotency_key = idempotency_key
        self._offset = offset  # The idempotency window of this request starts here.
        self._latest_records: dict[str, LatestRecord] = {}  # by identity, for the ids of this request
        self._occurrences: collections.Counter[bytes] = collections.Counter()  # by content hash

    def compute_digests(self, messages: Sequence[Message | None]) -> list[bytes | None]:
        """Return a digest for each message, or None for an invalid one and for one that nothing identifies."""
        indexes = [index for index, message in enumerate(messages) if self._is_identifiable(message)]
        records = [message for message in messages if message is not None and self._is_identifiable(message)]
        content_hashes = [self._hash_content(*pair) for pair in zip(records, indexes, strict=True)]
        digests = dict(zip(indexes, self._resolve_request(records, content_hashes), strict=True))
        return [digests.get(index) for index in range(len(messages))]

    def _is_identifiable(self, message: Message | None) -> bool:
        return message is not None and (message.id is not None or bool(self._idempotency_key))

    def _hash_content(self, message: Message, index: int) -> bytes:
        """Hash the values independently of JSON whitespace and key order. Stored digests depend on this format."""
        prefix = f"{index} {self._idempotency_key}\n" if self._idempotency_key else ""
        fields: list[Any] = [str(message.id), message.key, message.time, message.x, message.y]
        if message.given:
            fields.append(message.given)
        return _hash(prefix.encode(errors="surrogateescape") + _encode_sorted(fields))

    def _resolve_request(self, messages: list[Message], content_hashes: list[bytes]) -> list[bytes]:
        """Return the digests. Those of a request with labels are stored, because they depend on arrival order."""
        is_stored = len(messages) > 1 and not self._idempotency_key and any(message.y for message in messages)
        request_hash = _hash(b"".join(content_hashes))
        digests = self._write_ahead_log.get_request_digests(request_hash) if is_stored else None
        if digests is not None and self._is_resent(messages, digests):
            return digests
        digests = [self._resolve_record(*pair) for pair in zip(messages, content_hashes, strict=True)]
        self._write_ahead_log.put_latest_records(self._latest_records, self._offset)
        if is_stored:
            self._write_ahead_log.put_request_digests(request_hash, digests, self._offset)
        return digests

    def _is_resent(self, messages: list[Message], digests: list[bytes]) -> bool:
        """Return whether the request is a retry. A request of only labels is new if its ids have newer records."""
        if any(not self._is_chained(message, self._get_latest_record(message)) for message in messages):
            return True
        final_digests = {_get_identity(message): digest for message, digest in zip(messages, digests, strict=True)}
        latest_records = {identity: self._write_ahead_log.get_latest_record(identity) for identity in final_digests}
        return all(latest and latest.digest == final_digests[identity] for identity, latest in latest_records.items())

    def _resolve_record(self, message: Message, content_hash: bytes) -> bytes:
        if message.id is None:
            return content_hash
        latest = self._get_latest_record(message)
        if latest is not None and latest.content_hash == content_hash:
            return latest.digest
        if latest is None and self._write_ahead_log.find_idempotency_record(content_hash) is not None:
            return content_hash  # The idempotency record is from a release that did not chain labels.
        if latest is not None and self._is_chained(message, latest):
            digest = _hash(latest.digest + content_hash)
        else:
            digest = self._number_occurrence(content_hash)
        row_fields = latest.row_fields if latest and _is_label(message, latest) else _hash_row_fields(message)
        self._latest_records[_get_identity(message)] = LatestRecord(content_hash, digest, row_fields)
        return digest

    def _number_occurrence(self, content_hash: bytes) -> bytes:
        """Return a distinct digest for each recurrence of `content_hash` in this request, where it is a new record."""
        occurrence = self._occurrences[content_hash]
        self._occurrences[content_hash] += 1
        return _hash(b"%d %s" % (occurrence, content_hash)) if occurrence else content_hash

    def _is_chained(self, message: Message, latest: LatestRecord | None) -> bool:
        """Return whether the digest is chained. A label with a time or an `Idempotency-Key` is not."""
        return _is_label(message, latest) and message.time is None and not self._idempotency_key

    def _get_latest_record(self, message: Message) -> LatestRecord | None:
        identity = _get_identity(message)
        return self._latest_records.get(identity) or self._write_ahead_log.get_latest_record(identity)


def _is_label(message: Message, latest: LatestRecord | None) -> bool:
    """Return whether `message` is a label rather than a row.

    A flat record with classes is a row if it is the first of its id, or has the same fields as the row of its id.
    """
    if isinstance(message, FlatMessage) and message.x and message.y:
        return latest is not None and latest.row_fields != _hash_row_fields(message)
    return message.x is None


def _hash_row_fields(message: Message) -> bytes:
    """Hash the feature names of a flat record with classes. Any other record gives empty bytes."""
    if isinstance(message, FlatMessage) and message.x and message.y:
        return _hash(_encode_sorted(sorted(message.x)))
    return b""


def _get_identity(message: Message) -> str:
    return _encode_sorted([str(message.key), str(message.id)]).decode()


def _hash(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=_DIGEST_SIZE).digest()
