"""Reduces garbage collection in code that allocates many long-lived objects, such as imports and the compiler."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

_RAISED_THRESHOLD = 500_000  # allocations between two collections of the youngest generation


@contextlib.contextmanager
def raise_gc_threshold() -> Iterator[None]:
    """Collect garbage rarely within the block, since each collection would traverse the new objects again."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_RAISED_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
