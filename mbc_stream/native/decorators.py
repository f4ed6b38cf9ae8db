"""Decorators that compile a function with numba.

Kernels allocate nothing, since Python owns every array. They check their bounds, and take no negative indices.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from .cache import EntryPointCache
from .numba_patches import FASTMATH_FLAGS, register_kernel

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

ENTRY_POINTS: list[Any] = []  # The dispatchers of the package's modules that have been imported.


def entry_point(function: FunctionT) -> FunctionT:
    """Declare a kernel that Python calls. It is compiled for the types of its annotations, and cached on disk."""
    dispatcher = numba.njit(
        function, boundscheck=True, error_model="numpy", fastmath=FASTMATH_FLAGS, _nrt=False, no_cfunc_wrapper=True
    )
    dispatcher._cache = EntryPointCache(function)
    if function.__module__.startswith("mbc_stream."):
        ENTRY_POINTS.append(dispatcher)
    return cast(FunctionT, dispatcher)


def kernel(function: FunctionT) -> FunctionT:
    """Declare a function that kernels call. Python can still call it, uncompiled."""
    register_kernel(function, is_inlined=False, checks_bounds=True)
    return function


def inline(function: FunctionT) -> FunctionT:
    """Declare a small kernel that is inlined into its callers."""
    register_kernel(function, is_inlined=True, checks_bounds=True)
    return function


def unchecked(function: FunctionT) -> FunctionT:
    """Declare an inlined loop without bounds checks. It must start with a `require` that covers every index."""
    register_kernel(function, is_inlined=True, checks_bounds=False)
    return function


@inline
def require(is_in_bounds: bool) -> None:
    if not is_in_bounds:
        raise IndexError("index is out of bounds")
