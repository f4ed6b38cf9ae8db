"""The on-disk cache of compiled entry points.

An entry point's file is named by its fingerprint, and refers to a library of machine code that is named by its hash.
So the cache is valid wherever the package or the directory is moved. Unlike numba's own cache, it holds no LLVM
bitcode and imports no part of the compiler, which makes it several times faster to load. It is also read from a
directory that is not writable, such as one in a container image.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import tempfile
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple

import numba
from numba.core import caching, compiler, registry, runtime
from numba.misc.appdirs import user_cache_dir

from ..garbage_collection import raise_gc_threshold
from .fingerprint import compute_fingerprint

PACKAGE_DIRECTORY = Path(__file__).parents[1]
STALE_AFTER_SECONDS = 7 * 86_400  # Another installation that shares the directory may still use newer files.

_libraries: dict[str, Any] = {}


class EntryRecord(NamedTuple):
    """What numba needs to call an entry point whose machine code is in the library `library_name`."""

    library_name: str
    descriptor: Any
    environment: Any
    signature: Any


class EntryPointCache(caching.NullCache):
    """Implements numba's cache interface for one function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @raise_gc_threshold()
    def load_overload(self, signature: tuple[Any, ...], target_context: Any) -> Any:
        """Return the cached compilation result for `signature`, or None."""
        record = self.read_record(signature)
        library = record and _load_library(record.library_name)
        if library is None:
            return None
        library.codegen._engine._defined_symbols.add(record.descriptor.llvm_cpython_wrapper_name)
        return compiler.compile_result(
            target_context=target_context,
            library=library,
            entry_point=target_context.get_executable(library, record.descriptor, record.environment),
            fndesc=record.descriptor,
            environment=record.environment,
            signature=record.signature,
            objectmode=False,
        )

    def save_overload(self, signature: tuple[Any, ...], result: Any) -> None:
        object_code = result.library._get_compiled_object()
        library_name = hashlib.sha256(object_code).hexdigest()[:24]
        if _read_file(library_name) is None:
            _write_file(library_name, (object_code, result._find_referenced_environments()))
        result.fndesc.typemap = result.fndesc.calltypes = None  # They cannot be pickled.
        record = EntryRecord(library_name, result.fndesc, result.environment, result.signature)
        _write_file(compute_fingerprint(self.function, signature), record)

    def read_record(self, signature: tuple[Any, ...]) -> Any:
        """Return the `EntryRecord` for `signature`, or None."""
        return _read_file(compute_fingerprint(self.function, signature))


def _load_library(name: str) -> Any:
    """Return the library `name`, which is loaded at most once in a process, or None if it is not in the cache."""
    if name not in _libraries and (content := _read_file(name)):
        object_code, environments = content
        context = registry.cpu_target.target_context
        runtime.rtsys.initialize(context)
        library = context.codegen().create_library(name)
        library.enable_object_caching()
        library._set_compiled_object(object_code)
        library._finalize_final_module()
        for environment in environments:
            library.codegen.set_env(environment.env_name, environment)
        _libraries[name] = library
    return _libraries.get(name)


def _read_file(name: str) -> Any:
    """Return this processor's content of the file `name` from the first directory that has it, or None."""
    for directory in get_cache_directories():
        # Code that was cached before one of its kernels moved refers to a module that may no longer exist.
        with contextlib.suppress(OSError, ModuleNotFoundError):
            if content := caching.IndexDataCacheFile(str(directory), name, None).load(_get_processor_key()):
                return content
    return None


def _write_file(name: str, content: Any) -> None:
    if directory := find_writable_directory():
        caching.IndexDataCacheFile(str(directory), name, None).save(_get_processor_key(), content)


def get_cache_directories() -> list[Path]:
    """Return the directories in which compiled code is looked up, in order."""
    preferred = Path(numba.config.CACHE_DIR or PACKAGE_DIRECTORY / "__pycache__")
    return [preferred / "mbc-stream", Path(user_cache_dir("mbc-stream", appauthor=False))]


@functools.cache
def find_writable_directory() -> Path | None:
    """Return the first cache directory that can be written, after creating it, or None."""
    for directory in get_cache_directories():
        with contextlib.suppress(OSError):
            directory.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=directory).close()
            return directory
    return None


def remove_stale_files(directory: Path, current_names: Collection[str]) -> None:
    """Delete the cache files with other names that are older than `STALE_AFTER_SECONDS`."""
    for path in directory.glob("*.nb[ic]"):
        name, _, _ = path.name.partition(".")
        with contextlib.suppress(OSError):
            if name not in current_names and path.stat().st_mtime < time.time() - STALE_AFTER_SECONDS:
                path.unlink()


def _get_processor_key() -> tuple[str, ...]:
    """Return the target triple, the processor's name and its features."""
    return registry.cpu_target.target_context.codegen().magic_tuple()
