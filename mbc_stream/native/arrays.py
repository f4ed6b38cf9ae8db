"""Annotations for the arrays that kernels take, and helpers for their layout."""

from __future__ import annotations

from typing import Annotated, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

ENTRY_DTYPE = np.dtype([("variable", np.uint32), ("code", np.int32), ("number", np.float64)], align=True)

# Each type carries its dtype and its number of dimensions. A struct's field converts what it is given to that dtype.
IntegerArray = NDArray[np.integer[Any]]
U8 = Annotated[IntegerArray, np.uint8, 1]
I32 = Annotated[IntegerArray, np.int32, 1]
U32 = Annotated[IntegerArray, np.uint32, 1]
I64 = Annotated[IntegerArray, np.int64, 1]
F32 = Annotated[NDArray[np.float32], np.float32, 1]
F64 = Annotated[NDArray[np.float64], np.float64, 1]
Entries = Annotated[NDArray[Any], ENTRY_DTYPE, 1]
U8x2 = Annotated[IntegerArray, np.uint8, 2]
I16x2 = Annotated[IntegerArray, np.int16, 2]
I32x2 = Annotated[IntegerArray, np.int32, 2]
I64x2 = Annotated[IntegerArray, np.int64, 2]
F32x2 = Annotated[NDArray[np.float32], np.float32, 2]
F64x2 = Annotated[NDArray[np.float64], np.float64, 2]
Mask = Annotated[NDArray[np.bool_], np.bool_, 1]

ArrayT = TypeVar("ArrayT", bound=NDArray[Any])


def grow_array(array: ArrayT, *shape: int, fill: float = 0) -> ArrayT:
    """Return a copy of `array` with its leading dimensions grown to `shape`, or `array` if it has that shape."""
    shape += array.shape[len(shape) :]
    if shape == array.shape:
        return array
    grown = _allocate_filled(shape, array.dtype, fill)
    if array.size:
        grown[tuple(map(slice, array.shape))] = array
    return grown


def expand_array(array: ArrayT, is_old: Mask, fill: float = 0) -> ArrayT:
    """Return a vector or matrix whose last axis has `array` where `is_old` is true, and `fill` elsewhere."""
    expanded = _allocate_filled(array.shape[:-1] + is_old.shape, array.dtype, fill)
    # numpy copies whole runs only if the mask has the shape of the array.
    expanded[is_old if array.ndim == 1 else is_old[None].repeat(len(array), axis=0)] = array.ravel()
    return expanded


def compute_offsets(lengths: Any) -> I64:
    """Return the start offset of each segment in a concatenation with these `lengths`, and the total length."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=offsets[1:], dtype=np.int64)
    return offsets


def _allocate_filled(shape: tuple[int, ...], dtype: Any, fill: float) -> Any:
    array = np.zeros(shape, dtype)
    if fill:
        array.fill(fill)
    return array
