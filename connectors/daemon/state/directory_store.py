"""Stores checkpoints as files in a directory."""

from __future__ import annotations

import fcntl
import os
import uuid
from pathlib import Path

from .checkpoints import BLOB_NAME_PATTERN, MANIFEST_PREFIX


class DirectoryStore:
    """A `BlobStore` that locks its directory until `close`, so that only one process writes to it.

    With `is_read_only` it takes no lock, and can read the directory of a running daemon.
    """

    def __init__(self, path: Path, is_read_only: bool = False) -> None:
        self.path = path
        self._is_read_only = is_read_only
        self._unsynced_names: set[str] = set()
        if not is_read_only:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)  # Private, since checkpoints hold raw rows.
        self._descriptor = os.open(path, os.O_RDONLY)
        if not is_read_only:
            self._lock_directory()

    def __str__(self) -> str:
        return str(self.path)

    def list_names(self) -> list[str]:
        return [path.name for path in self.path.iterdir() if BLOB_NAME_PATTERN.fullmatch(path.name)]

    def read(self, name: str) -> bytes:
        try:
            return (self.path / name).read_bytes()
        except FileNotFoundError:
            return b""

    def write(self, name: str, data: bytes) -> None:
        """Write a blob atomically. Files are synced only with a manifest, since one batch of syncs is much faster."""
        if self._is_read_only:
            raise PermissionError(f"{self.path} was opened only for reading.")
        temporary_path = self.path / f".{name}.{uuid.uuid4().hex}"  # After a crash, the next checkpoint removes it.
        temporary_path.write_bytes(data)
        if name.startswith(MANIFEST_PREFIX):
            self._sync_files([*self._unsynced_names, temporary_path.name])
            self._unsynced_names.clear()
            temporary_path.replace(self.path / name)
            self._sync_files([])
        else:
            temporary_path.replace(self.path / name)
            self._unsynced_names.add(name)

    def remove(self, name: str) -> None:
        (self.path / name).unlink()

    def close(self) -> None:
        os.close(self._descriptor)

    def _lock_directory(self) -> None:
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            message = f"Another process keeps its checkpoints in {self.path}. Set state to another directory."
            raise BlockingIOError(message) from None

    def _sync_files(self, names: list[str]) -> None:
        for name in names:
            with (self.path / name).open("rb") as file:
                os.fsync(file.fileno())
        os.fsync(self._descriptor)  # A file's new name is durable only once its directory is.
