"""Writes and restores checkpoints. A checkpoint is a manifest, its tables' segments, and the models that they name.

No blob of the last two checkpoints is overwritten or removed, so a corrupt checkpoint falls back to the previous one.
"""

from __future__ import annotations

import functools
import hashlib
import logging
import re
import zlib
from collections.abc import Collection
from typing import Any, Protocol

import msgspec

from .change_tracking import ChangeTrackingDict
from .checkpoint_format import (
    TABLE_TYPES,
    BlobReference,
    Manifest,
    decode_envelope,
    decode_segment,
    encode_manifest,
)
from .migrations import TableEntries, decode_manifest

logger = logging.getLogger(__name__)

MANIFEST_PREFIX = "checkpoint-"
# The names that checkpoints use, and those of their temporary files. Other files in a directory are the user's.
BLOB_NAME_PATTERN = re.compile(
    rf"\.?(checkpoint-\d{{12}}|segment-({'|'.join(TABLE_TYPES)})-\d{{12}}|model-[0-9a-f]{{32}}-\d+\.mbc)(\.[0-9a-f]{{32}})?"
)


class BlobStore(Protocol):
    """Named blobs. Those that were written before a manifest are durable once the manifest is."""

    def list_names(self) -> Collection[str]: ...

    def read(self, name: str) -> bytes:
        """Return the blob `name`, or empty bytes if it is missing or unreadable."""

    def write(self, name: str, data: bytes) -> None: ...

    def remove(self, name: str) -> None: ...


class _CorruptBlobError(Exception):
    """The blob that the message names is missing, or fails its checksum."""


class CheckpointState:
    """The contents of a processor's checkpoints. The processor modifies `manifest` and `tables` in place.

    The constructor restores the latest intact checkpoint in `store`, if any, and writes nothing.
    """

    def __init__(self, store: BlobStore, mode: str) -> None:
        self.store = store
        self.manifest = Manifest(mode)
        self.tables = _create_empty_tables()
        self._latest_blob_names: set[str] = set()
        self._restore_latest()
        if self.manifest.mode != mode:
            raise ValueError(
                f"The checkpoints in {store} are of mode {self.manifest.mode}, not {mode}. "
                "Restore the setting mode, or start with a new group or state."
            )

    @property
    def next_number(self) -> int:
        """The number of the next checkpoint. New blobs have it in their names, so they overwrite no earlier blob."""
        return self.manifest.number + 1

    def write_model(self, key: str, data: bytes) -> None:
        """Store a model for the next checkpoint. The blob name has a hash of `key`, which may be any string."""
        digest = hashlib.sha256(key.encode()).hexdigest()[:32]
        self.tables["models"].put(key, self._write_blob(f"model-{digest}-{self.next_number}.mbc", data))

    def write_checkpoint(self) -> None:
        """Write a checkpoint, and remove the blobs that neither it nor the previous one references."""
        for name, table in self.tables.items():
            table.write_segment(functools.partial(self._write_segment, name))
            self.manifest.segments[name] = table.blobs
        self.manifest.number = self.next_number
        self.store.write(self._manifest_name, encode_manifest(self.manifest))
        previous_names = self._latest_blob_names
        self._latest_blob_names = self._get_blob_names()
        for name in set(self.store.list_names()) - previous_names - self._latest_blob_names:
            self.store.remove(name)

    @property
    def _manifest_name(self) -> str:
        return f"{MANIFEST_PREFIX}{self.manifest.number:012d}"

    def _get_blob_names(self) -> set[str]:
        names = {blob.name for table in self.tables.values() for blob in table.blobs}
        names.update(blob.name for blob in self.tables["models"].entries.values())
        return names | {self._manifest_name}

    def _write_segment(self, table_name: str, changes: list[Any]) -> BlobReference:
        return self._write_blob(f"segment-{table_name}-{self.next_number:012d}", msgspec.msgpack.encode(changes))

    def _write_blob(self, name: str, data: bytes) -> BlobReference:
        self.store.write(name, data)
        return BlobReference(name, zlib.crc32(data))

    def _restore_latest(self) -> None:
        names = _list_manifest_names(self.store)
        for name in names:
            try:
                self._restore_checkpoint(name)
                return
            except _CorruptBlobError as error:
                logger.warning("%s in %s is corrupt. Trying the checkpoint before %s.", error, self.store, name)
        if names:
            raise ValueError(
                f"Each checkpoint in {self.store} is corrupt. Restore a backup, or start with a new group or state."
            )

    def _restore_checkpoint(self, name: str) -> None:
        self.manifest, migrated_entries = _read_manifest(self.store, name)
        self.tables = _create_empty_tables()
        for table_name, blobs in self.manifest.segments.items():
            for blob in blobs:
                self.tables[table_name].apply_segment(blob, decode_segment(self._read_blob(blob), table_name))
        for table_name, table_entries in migrated_entries.items():
            for key, value in table_entries.items():
                self.tables[table_name].put(key, value)
        for blob in self.tables["models"].entries.values():
            self._read_blob(blob)
        self._latest_blob_names = self._get_blob_names()

    def _read_blob(self, blob: BlobReference) -> bytes:
        data = self.store.read(blob.name)
        if zlib.crc32(data) != blob.checksum:
            raise _CorruptBlobError(blob.name)
        return data


def read_stored_mode(store: BlobStore) -> str | None:
    """Return the mode of the checkpoints in `store`, or None if it has no intact manifest."""
    for name in _list_manifest_names(store):
        try:
            manifest, _ = _read_manifest(store, name)
        except _CorruptBlobError:
            continue
        return manifest.mode
    return None


def _create_empty_tables() -> dict[str, ChangeTrackingDict[Any, Any]]:
    return {name: ChangeTrackingDict() for name in TABLE_TYPES}


def _list_manifest_names(store: BlobStore) -> list[str]:
    """Return the names of the manifests in `store`, newest first."""
    return sorted((name for name in store.list_names() if name.startswith(MANIFEST_PREFIX)), reverse=True)


def _read_manifest(store: BlobStore, name: str) -> tuple[Manifest, TableEntries]:
    envelope = decode_envelope(store.read(name), f"{name} in {store}")
    if envelope is None:
        raise _CorruptBlobError(name)
    return decode_manifest(envelope)
