"""The write-ahead log, `journal.sqlite`: the records to replay after a crash, and the state for deduplication."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from ...records import Record

TOPIC = "http"
IDEMPOTENCY_WINDOW_RECORDS = 1_000_000  # A duplicate is detected within this many subsequent records.

_SCHEMA_SQL = """
pragma locking_mode = exclusive;
pragma fullfsync = on;  -- On macOS, fsync alone leaves the data in the drive's cache.
pragma journal_mode = wal;
create table if not exists batches (first_offset integer primary key, records blob not null);
create table if not exists receipts (offset integer primary key, digest blob unique not null, answer blob);
create table if not exists latest_records (
    identity text primary key, offset integer not null, content blob not null, digest blob not null, row_fields blob
) without rowid;
create index if not exists latest_records_by_offset on latest_records (offset);
create table if not exists requests (hash blob primary key, offset integer not null, digests blob not null);
create index if not exists requests_by_offset on requests (offset);
"""
_encode_batch = msgspec.msgpack.Encoder().encode
_decode_batch = msgspec.msgpack.Decoder(list[tuple[int | None, bytes]]).decode


class IdempotencyRecord(NamedTuple):
    """Marks a record as processed. It is a row of the table `receipts`."""

    offset: int
    digest: bytes
    result: bytes | None


class LatestRecord(NamedTuple):
    """The last record that arrived with some id."""

    content_hash: bytes  # the hash of its values
    digest: bytes  # that of its idempotency record
    row_fields: bytes  # the hash of the feature names of the id's row, if that was flat and had classes


class WriteAheadLog:
    """An SQLite file in the state directory. A committed transaction survives a crash of the process."""

    def __init__(self, directory: Path) -> None:
        self.path = directory / "journal.sqlite"
        self.path.touch(mode=0o600)  # Private, since it holds raw rows.
        self._connection = sqlite3.connect(self.path)
        self._connection.executescript(_SCHEMA_SQL)
        self._is_synchronous: bool | None = None

    def iter_batches(self, offset: int) -> Iterator[list[Record]]:
        """Yield the batches from `offset`, which must start a batch, as the offset of a checkpoint does."""
        query = "select first_offset, records from batches where first_offset >= ? order by first_offset"
        for first_offset, data in self._connection.execute(query, [offset]):
            if first_offset != offset:
                raise ValueError(
                    f"{self.path} no longer holds record {offset:,}, where the checkpoint ends. "
                    "To resume without the records after that, remove the journal."
                )
            stored = enumerate(_decode_batch(data), first_offset)
            records = [
                Record(TOPIC, 0, record_offset, timestamp, None, value) for record_offset, (timestamp, value) in stored
            ]
            yield records
            offset += len(records)

    def find_idempotency_record(self, digest: bytes) -> IdempotencyRecord | None:
        row = self._connection.execute("select * from receipts where digest = ?", [digest]).fetchone()
        return IdempotencyRecord(*row) if row else None

    def get_latest_record(self, identity: str) -> LatestRecord | None:
        query = "select content, digest, row_fields from latest_records where identity = ?"
        row = self._connection.execute(query, [identity]).fetchone()
        return LatestRecord(*row) if row else None

    def put_latest_records(self, records: Mapping[str, LatestRecord], offset: int) -> None:
        rows = [(identity, offset, *record) for identity, record in records.items()]
        self._connection.executemany("replace into latest_records values (?, ?, ?, ?, ?)", rows)

    def get_request_digests(self, request_hash: bytes) -> list[bytes] | None:
        row = self._connection.execute("select digests from requests where hash = ?", [request_hash]).fetchone()
        return msgspec.msgpack.decode(row[0], type=list[bytes]) if row else None

    def put_request_digests(self, request_hash: bytes, digests: list[bytes], offset: int) -> None:
        self._connection.execute(
            "replace into requests values (?, ?, ?)", [request_hash, offset, _encode_batch(digests)]
        )

    def begin(self, is_synchronous: bool) -> None:
        """Configure the next commit. With `is_synchronous`, it is synced to disk and also survives a power loss."""
        if is_synchronous != self._is_synchronous:
            self._connection.execute(f"pragma synchronous = {'full' if is_synchronous else 'normal'}")
            self._is_synchronous = is_synchronous

    def append_batch(self, records: Sequence[Record], idempotency_records: Sequence[IdempotencyRecord]) -> None:
        data = _encode_batch([(record.timestamp, record.value) for record in records])
        self._connection.execute("insert into batches values (?, ?)", [records[0].offset, data])
        if idempotency_records:
            self._connection.executemany("replace into receipts values (?, ?, ?)", idempotency_records)

    def commit(self) -> None:
        self._connection.commit()

    def sync(self) -> None:
        """Sync all committed transactions to disk."""
        self._connection.execute("pragma wal_checkpoint")

    def truncate(self, oldest_offset: int, next_offset: int) -> None:
        """Delete the batches before `oldest_offset`, and the deduplication state outside the idempotency window."""
        with self._connection:
            self._connection.execute("delete from batches where first_offset < ?", [oldest_offset])
            for table in ("receipts", "latest_records", "requests"):
                self._connection.execute(
                    f"delete from {table} where offset < ?", [next_offset - IDEMPOTENCY_WINDOW_RECORDS]
                )

    def close(self) -> None:
        self._connection.close()
