"""The container of a model file: a compressed zip archive of one JSON document and the arrays that it refers to."""

from __future__ import annotations

import contextlib
import functools
import io
import json
import math
import os
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np

from ..atomic import write_atomically
from ..exceptions import CorruptModelError
from .codec import MissingClassError, StateDecoder, StateEncoder
from .migrations import LegacyStateDecoder, migrate_state

FORMAT_NAME = "mbc-stream"
FORMAT_VERSION = 4
PathOrFile = str | os.PathLike[str] | IO[bytes]

_DOCUMENT_NAME = "model.json"
_MEMBER_NAME_OFFSET = 30  # of the first member's name in a zip archive
_COMPRESSION_LEVEL = 1  # zlib's quickest level, since a daemon saves often


class ModelFileError(ValueError):
    """A file is not a model that this version can read."""


def save_state(
    state: dict[str, Any], target: PathOrFile, restore: Callable[[dict[str, Any]], None] | None = None
) -> None:
    """Write `state` to `target`. With `restore`, write nothing unless `load_state` accepts the bytes with it."""
    buffer = io.BytesIO()
    _write_archive(state, buffer)
    if restore:
        buffer.seek(0)
        try:
            load_state(buffer, restore)
        except ModelFileError as error:
            raise CorruptModelError(f"Nothing was saved, because load would reject the result. {error}") from error
    output = write_atomically(target) if isinstance(target, str | os.PathLike) else contextlib.nullcontext(target)
    with output as file:
        file.write(buffer.getvalue())


def _write_archive(state: dict[str, Any], file: IO[bytes]) -> None:
    """Write `state` to `file`. Equal states give equal bytes."""
    encoder = StateEncoder()
    document = json.dumps({"format": FORMAT_NAME, "version": FORMAT_VERSION, "state": encoder.encode(state)})
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=_COMPRESSION_LEVEL) as archive:
        with archive.open(_DOCUMENT_NAME, "w", force_zip64=True) as member:
            member.write(document.encode())
        for member_index, array in enumerate(encoder.concatenate_arrays()):
            with archive.open(f"{member_index}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def load_state(source: PathOrFile, restore: Callable[[dict[str, Any]], None]) -> None:
    """Read a state of any format version, migrate it to the current one, and pass it to `restore`.

    Any exception, including one from `restore`, means a damaged file, and is raised as `ModelFileError`.
    """
    if isinstance(source, str | os.PathLike):
        with Path(source).open("rb") as file:
            return load_state(file, restore)
    name = getattr(source, "name", "The data")
    header = source.read(_MEMBER_NAME_OFFSET + len(_DOCUMENT_NAME))
    if not b"PK\x03\x04".startswith(header[:4]) or not _DOCUMENT_NAME.encode().startswith(header[_MEMBER_NAME_OFFSET:]):
        raise ModelFileError(f"{name} is not an mbc-stream model.")
    try:
        with zipfile.ZipFile(source) as archive:
            return restore(_read_state(archive, name))
    except ModelFileError:
        raise
    except MissingClassError as error:
        raise ModelFileError(f"{name} needs the class {error}. If it is your own, import it before loading.") from None
    except Exception as error:
        raise ModelFileError(f"{name} is truncated or damaged: {error}") from error


def _read_state(archive: zipfile.ZipFile, name: str) -> dict[str, Any]:
    document = json.loads(archive.read(_DOCUMENT_NAME))
    if document.get("format") != FORMAT_NAME:
        raise ModelFileError(f"{name} is not an mbc-stream model.")
    version = document["version"]
    if version > FORMAT_VERSION:
        raise ModelFileError(f"{name} is from a newer mbc-stream (format {version}). Upgrade to read it.")

    @functools.cache
    def read_member(member_index: int) -> Any:
        with archive.open(f"{member_index}.npy") as member:
            array = np.lib.format.read_array(member, allow_pickle=False)
            if member.read(1):  # zipfile verifies the checksum only at the end of a member.
                raise ValueError("an array is longer than its header states")
        return array

    def read_array(member_index: int, start: int, *shape: int) -> Any:
        return read_member(member_index)[start : start + math.prod(shape)].reshape(shape).copy()

    decoder = LegacyStateDecoder(read_member) if version < 3 else StateDecoder(read_array)
    return migrate_state(decoder.decode(document["state"]), version)
