"""Declared fields: one line states a field's shape, fill value, bounds and key in the model file.

Allocation, growth, saving, loading and validation are derived from the declaration.

    class Detector(Struct, Stateful):
        ratios: F64 = field("variables", fill=1, key="ratio", low=1)
        alarm_rows: I64 = field("variables", key="last_alarm", high="row_count")
        scratch: F64 = field("variables")

    detector.grow_fields(variables=schema.capacity)
    detector.load_fields(reader, row_count=window.row_count)
"""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, ClassVar

import numpy as np

from ..native import Mask, expand_array, grow_array
from .state_reader import StateReader

Dimension = str | int | None
Bound = str | float | None


def field(
    *shape: Dimension,
    fill: Any = 0,
    key: str | None = None,
    low: Bound = None,
    high: Bound = None,
    allows_nan: bool = False,
) -> Any:
    """Declare an array or a scalar of a `Stateful` class.

    Parameters
    ----------
    shape
        For each axis of an array: the name of a dimension that `grow_fields` sets, a constant length, or None for a
        length that the class or the model file sets. A scalar has no shape.
    fill
        The value of new elements, or the initial value of a scalar.
    key
        The key in the model file. A field without one is not saved.
    low, high
        Inclusive bounds that are checked at loading: a number, or the name of an argument of `load_fields`.
        By default, integers must be non-negative and floats must be finite.
    allows_nan
        Whether a float array may hold NaN.
    """
    return Field(shape, fill, key, low, high, allows_nan)


@dataclasses.dataclass(frozen=True)
class Field:
    """The declaration that `field` returns."""

    shape: tuple[Dimension, ...]
    fill: Any
    key: str | None
    low: Bound
    high: Bound
    allows_nan: bool

    def __set_name__(self, owner: type[Stateful], name: str) -> None:
        owner._declared_fields = owner._declared_fields | {name: self}
        if self.shape and None not in self.shape:
            owner._growable_fields = owner._growable_fields | {name: self}
            constants = {length: length for length in self.shape if isinstance(length, int)}
            owner._constant_lengths = owner._constant_lengths | constants
        setattr(owner, name, self.fill)

    def read_value(self, reader: StateReader, current: Any, named_bounds: dict[str, Any]) -> Any:
        """Return the validated value from `reader`, which must have the type and the shape of `current`."""
        assert self.key is not None
        bounds = {
            side: named_bounds[bound] if isinstance(bound, str) else bound
            for side, bound in (("low", self.low), ("high", self.high))
            if bound is not None
        }
        if isinstance(current, bool):
            return reader.read_value(self.key, bool)
        if isinstance(current, int):
            return reader.read_int(self.key, **bounds)
        if isinstance(current, float):
            return reader.read_float(self.key, **bounds)
        shape = [
            None if dimension is None else length for dimension, length in zip(self.shape, current.shape, strict=True)
        ]
        if current.dtype.kind == "b":
            return reader.read_bool_array(self.key, len(current))
        if current.dtype.kind in "iu":
            bounds.setdefault("high", _get_max_integer(current.dtype))
            return reader.read_int_array(self.key, shape, **bounds)
        if self.allows_nan:
            return reader.read_nullable_float_array(self.key, shape, **bounds)
        return reader.read_float_array(self.key, shape, **bounds)


@functools.cache
def _get_max_integer(dtype: np.dtype[Any]) -> int:
    return min(np.iinfo(dtype).max, 2**62)


class Stateful:
    """Base class that derives growth, saving and loading from the attributes that are declared with `field`.

    Arrays need a `Struct`, which gives them their dtype. Scalars work in any class.
    """

    _declared_fields: ClassVar[dict[str, Field]] = {}
    _growable_fields: ClassVar[dict[str, Field]] = {}
    _constant_lengths: ClassVar[dict[Any, int]] = {}  # Maps each constant axis to itself, as if it were a name.

    def grow_fields(self, **lengths: int) -> None:
        """Grow the named dimensions to `lengths`, and allocate the constant ones. Skip arrays with a None axis."""
        lengths |= self._constant_lengths
        for name, declaration in self._growable_fields.items():
            array = getattr(self, name)
            shape: tuple[Any, ...] = tuple(map(lengths.get, declaration.shape, array.shape))  # type: ignore[arg-type]
            if shape != array.shape:
                setattr(self, name, grow_array(array, *shape, fill=declaration.fill))

    def expand_fields(self, dimension: str, is_old: Mask) -> None:
        """Insert the fill value where `is_old` is false, in each array whose last axis is `dimension`."""
        for name, declaration in self._growable_fields.items():
            if declaration.shape[-1] == dimension:
                setattr(self, name, expand_array(getattr(self, name), is_old, declaration.fill))

    def reset_fields(self, dimension: str, indices: Any) -> None:
        """Set `indices` to the fill value in each array whose first axis is `dimension`."""
        for name, declaration in self._declared_fields.items():
            if declaration.shape[:1] == (dimension,):
                getattr(self, name)[indices] = declaration.fill

    def get_state(self) -> dict[str, Any]:
        """Return the fields that have a key, by key. The arrays are not copied."""
        return {
            declaration.key: getattr(self, name)
            for name, declaration in self._declared_fields.items()
            if declaration.key is not None
        }

    def load_fields(self, reader: StateReader, **named_bounds: Any) -> None:
        """Load the fields that have a key. Call `grow_fields` first: stored shapes must equal the current ones.

        Raises ValueError if a value has the wrong type or shape, or is out of bounds. A named bound may be an array.
        """
        for name, declaration in self._declared_fields.items():
            if declaration.key is not None:
                setattr(self, name, declaration.read_value(reader, getattr(self, name), named_bounds))
