"""Infrastructure for numba kernels: decorators, shared structs, SIMD arithmetic, the CPython API and the cache."""

from .arrays import (
    F32,
    F64,
    I32,
    I64,
    U8,
    U32,
    Entries,
    F32x2,
    F64x2,
    I16x2,
    I32x2,
    I64x2,
    Mask,
    U8x2,
    compute_offsets,
    expand_array,
    grow_array,
)
from .decorators import entry_point, inline, kernel, require, unchecked
from .precompile import compile_kernels
from .struct import Struct

__all__ = [
    "F32",
    "F64",
    "I32",
    "I64",
    "U8",
    "U32",
    "Entries",
    "F32x2",
    "F64x2",
    "I16x2",
    "I32x2",
    "I64x2",
    "Mask",
    "Struct",
    "U8x2",
    "compile_kernels",
    "compute_offsets",
    "entry_point",
    "expand_array",
    "grow_array",
    "inline",
    "kernel",
    "require",
    "unchecked",
]
