"""Predicts several categorical classes at once from a stream whose behaviour changes."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from .garbage_collection import raise_gc_threshold

if TYPE_CHECKING:
    from . import datasets, evaluate, learners, metrics
    from .classifier import MBC
    from .drift import Change, Drift, Range
    from .exceptions import CorruptModelError, InvalidRowError, RowNotInWindowError
    from .inference.posterior import Posterior
    from .native import compile_kernels
    from .network import Network, read_bif, write_bif
    from .queries.column_importance import Column
    from .serialization.archive import ModelFileError

__all__ = [
    "MBC",
    "Change",
    "Column",
    "CorruptModelError",
    "Drift",
    "InvalidRowError",
    "ModelFileError",
    "Network",
    "Posterior",
    "Range",
    "RowNotInWindowError",
    "compile_kernels",
    "datasets",
    "evaluate",
    "learners",
    "metrics",
    "read_bif",
    "write_bif",
]
_MODULE_BY_NAME = {
    "MBC": "classifier",
    "Change": "drift",
    "Column": "queries.column_importance",
    "CorruptModelError": "exceptions",
    "Drift": "drift",
    "InvalidRowError": "exceptions",
    "ModelFileError": "serialization.archive",
    "Network": "network",
    "Posterior": "inference.posterior",
    "Range": "drift",
    "RowNotInWindowError": "exceptions",
    "compile_kernels": "native",
    "read_bif": "network",
    "write_bif": "network",
}


def __getattr__(name: str) -> Any:
    """Import `name` on first use, because numba is slow to load."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with raise_gc_threshold():
        module = importlib.import_module(f".{_MODULE_BY_NAME.get(name, name)}", __name__)
    return getattr(module, name) if name in _MODULE_BY_NAME else module
