"""Parallel maps through joblib, which is imported on first use because it is slow to load."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

Result = TypeVar("Result")


def parallel_map(function: Callable[[Any], Result], items: Iterable[Any], n_jobs: int | None) -> list[Result]:
    """Apply `function` to `items` on `n_jobs` workers, with one task per item."""
    if n_jobs == 1:  # This stays in the process even if a joblib backend is configured.
        return [function(item) for item in items]
    import joblib

    # Kernels write into their arrays, so joblib must not share large ones as read-only memory maps.
    parallel = joblib.Parallel(n_jobs, max_nbytes=None)
    return parallel(joblib.delayed(function)(item) for item in items)


def parallel_map_in_chunks(function: Callable[[Any], Result], items: Any, n_jobs: int | None) -> list[Result]:
    """Apply `function` to `items` with one task per worker, for items that cost less than sending the data."""
    import joblib

    def map_chunk(chunk: Any) -> list[Result]:
        return [function(item) for item in chunk]

    chunk_size = math.ceil(len(items) / joblib.effective_n_jobs(n_jobs))
    chunks = [items[start : start + chunk_size] for start in range(0, len(items), chunk_size)]
    return list(itertools.chain.from_iterable(parallel_map(map_chunk, chunks, n_jobs)))
