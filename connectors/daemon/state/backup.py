"""Copies the checkpoints to a directory, from which a daemon can resume."""

from __future__ import annotations

import contextlib
import functools
import tempfile
from pathlib import Path

from .checkpoints import MANIFEST_PREFIX, BlobStore
from .directory_store import DirectoryStore
from .locator import DaemonState, read_with_retry


def back_up_state(state: DaemonState, directory: Path) -> None:
    """Copy `state` byte for byte, so that the version that wrote it can read it. `directory` appears atomically."""
    if directory.exists():
        raise ValueError(f"{directory} already exists. Give a new directory for the backup.")
    sources = {partition: state.get_store(partition) for partition in state.partitions}
    if not any(source.list_names() for source in sources.values()):
        raise ValueError(f"There is no checkpoint in {state}.")
    directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{directory.name}.", dir=directory.parent) as temporary_directory:
        for partition, source in sources.items():
            target_directory = Path(temporary_directory, str(partition)) if state.group else Path(temporary_directory)
            with contextlib.closing(DirectoryStore(target_directory)) as target:
                read_with_retry(source, functools.partial(_copy_blobs, source, target))
        Path(temporary_directory).rename(directory)


def _copy_blobs(source: BlobStore, target: BlobStore) -> None:
    for name in target.list_names():  # left by an earlier attempt
        target.remove(name)
    # Temporary files begin with a dot. Manifests are last, since writing one makes the blobs before it durable.
    names = {name for name in source.list_names() if not name.startswith(".")}
    for name in sorted(names, key=lambda name: name.startswith(MANIFEST_PREFIX)):
        target.write(name, source.read(name))
    if not names.issubset(source.list_names()):
        raise FileNotFoundError(f"A checkpoint in {source} was removed while it was copied.")
