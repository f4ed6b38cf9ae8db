"""Atomic file replacement: a crash or an error leaves the old file intact."""

from __future__ import annotations

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO


@contextlib.contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Yield a temporary file beside `path`, then sync it and rename it. A device or a pipe is written directly."""
    if Path(path).exists() and not Path(path).is_file():
        with Path(path).open("wb") as file:
            yield file
        return
    target_path = Path(path).resolve()
    temporary_path = target_path.with_name(f".{target_path.name}.{uuid.uuid4().hex}")
    try:
        temporary_path.touch(exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    try:
        with temporary_path.open("wb") as file:
            if target_path.exists():
                temporary_path.chmod(target_path.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target_path)
    finally:
        temporary_path.unlink(missing_ok=True)
