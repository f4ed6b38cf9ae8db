"""Compiles all entry points at once, and logs a warning, since the delay would look like a hang."""

from __future__ import annotations

import contextlib
import importlib
import inspect
import logging
import os
import pkgutil
import re
import subprocess
import sys
from typing import Any

from numba.core import event

from ..garbage_collection import raise_gc_threshold
from .cache import PACKAGE_DIRECTORY, find_writable_directory, remove_stale_files
from .decorators import ENTRY_POINTS
from .fingerprint import compute_fingerprint
from .numba_patches import compile_together
from .struct import to_numba_type

logger = logging.getLogger("mbc_stream")

_CORE_PREFIX = "mbc_stream.core."  # This process compiles these entry points, while a worker compiles the others.


def compile_kernels() -> None:
    """Load all compiled code, or compile it if the cache lacks it. The first call of any kernel would do the same."""
    for dispatcher in _import_entry_points():
        dispatcher.compile(get_signature(dispatcher))


def get_signature(dispatcher: Any) -> tuple[Any, ...]:
    hints = inspect.get_annotations(dispatcher.py_func, eval_str=True)
    return tuple(to_numba_type(hint) for name, hint in hints.items() if name != "return")


class _CacheMissListener(event.Listener):
    """Compiles all missing entry points when numba starts to compile the first one."""

    has_fired = False

    def on_start(self, start_event: Any) -> None:
        dispatcher = start_event.data["dispatcher"]
        if not self.has_fired and dispatcher in ENTRY_POINTS:
            self.has_fired = True
            _compile_missing_entry_points(dispatcher)

    def on_end(self, end_event: Any) -> None:
        pass


def _compile_missing_entry_points(first: Any) -> None:
    """Compile the entry points that the cache lacks. numba itself finishes `first` when this returns."""
    logger.warning("Compiling mbc-stream for this machine. That takes a minute or two, once.")
    records = {entry: entry._cache.read_record(get_signature(entry)) for entry in _import_entry_points()}
    missing = [dispatcher for dispatcher, record in records.items() if record is None]
    core_entries = [dispatcher for dispatcher in missing if dispatcher.py_func.__module__.startswith(_CORE_PREFIX)]
    other_entries = [dispatcher for dispatcher in missing if dispatcher not in (*core_entries, first)]
    own_entries = missing
    with contextlib.ExitStack() as stack:
        stack.enter_context(raise_gc_threshold())
        if directory := find_writable_directory():
            fingerprints = {compute_fingerprint(entry.py_func, get_signature(entry)) for entry in ENTRY_POINTS}
            library_names = {record.library_name for record in records.values() if record}
            remove_stale_files(directory, fingerprints | library_names)
        if directory and core_entries and other_entries:
            with contextlib.suppress(OSError):
                stack.enter_context(_start_worker(other_entries))
                own_entries = [dispatcher for dispatcher in missing if dispatcher not in other_entries]
        compile_together({dispatcher: get_signature(dispatcher) for dispatcher in own_entries})
    for dispatcher in missing:  # The worker's entry points now come from the cache, unless it has failed.
        if dispatcher is not first:
            dispatcher.compile(get_signature(dispatcher))


def _start_worker(dispatchers: list[Any]) -> subprocess.Popen[bytes]:
    """Start a process that compiles `dispatchers` into the cache."""
    names = [f"{dispatcher.py_func.__module__}:{dispatcher.py_func.__name__}" for dispatcher in dispatchers]
    code = f"from {__name__} import _run_worker; _run_worker({names!r})"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    null = subprocess.DEVNULL
    return subprocess.Popen([sys.executable, "-P", "-c", code], env=environment, stdin=null, stdout=null, stderr=null)


def _run_worker(names: list[str]) -> None:
    _LISTENER.has_fired = True
    signatures = {dispatcher: get_signature(dispatcher) for dispatcher in map(pkgutil.resolve_name, names)}
    with raise_gc_threshold():
        compile_together(signatures)
    for dispatcher, signature in signatures.items():
        dispatcher.compile(signature)


def _import_entry_points() -> list[Any]:
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py")):
        if re.search(rb"^@entry_point", path.read_bytes(), re.MULTILINE):
            importlib.import_module(
                ".".join(("mbc_stream", *path.relative_to(PACKAGE_DIRECTORY).with_suffix("").parts))
            )
    return ENTRY_POINTS


_LISTENER = _CacheMissListener()
event.register("numba:compile", _LISTENER)
