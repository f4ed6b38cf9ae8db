"""Validating access to stored state. No value reaches a kernel before its type, shape and range are checked."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..native import Mask

Shape = Sequence[int | None]  # None stands for any length


class StateReader:
    """One section of a stored state, as a component's `get_state` returned it.

    Each method raises a ValueError that names the key if the value is invalid. All bounds are inclusive.
    """

    def __init__(self, state: Any, section_name: str) -> None:
        self.state = state
        self.section_name = section_name
        self.require(type(state) is dict, "is not a section")

    def __contains__(self, key: str) -> bool:
        return key in self.state

    def read_section(self, key: str) -> StateReader:
        return StateReader(self.read_value(key, dict), key)

    def read_sections(self, key: str) -> list[StateReader]:
        return [StateReader(values, key) for values in self.read_value(key, list)]

    def read_value(self, key: str, value_type: Any) -> Any:
        if key not in self.state or not isinstance(self.state[key], value_type):
            raise self._make_error(f"has no {key!r} of the expected type")
        return self.state[key]

    def read_int(self, key: str, low: float = 0, high: float = 2**63 - 1) -> int:
        """Return an integer from `low` to `high`."""
        return int(self._check_range(key, self.read_value(key, int), low, high))

    def read_float(self, key: str, low: float = -1e308, high: float = 1e308) -> float:
        return float(self._check_range(key, self.read_value(key, int | float), low, high))

    def read_int_array(self, key: str, shape: Shape, low: Any = 0, high: Any = 2**62) -> Any:
        """Return an int64 array of `shape`. `low` and `high` may be arrays."""
        return self._check_range(key, self._read_array(key, "biu", shape).astype(np.int64), low, high)

    def read_float_array(self, key: str, shape: Shape, low: float = -1e308, high: float = 1e308) -> Any:
        array = self._read_array(key, "f", shape)
        self._check_range(key, array.astype(float, copy=False), low, high)
        return array.copy()

    def read_nullable_float_array(self, key: str, shape: Shape, low: float = -1e308, high: float = 1e308) -> Any:
        """Return a float array of `shape` that may hold NaN."""
        array = self._read_array(key, "f", shape)
        self._check_range(key, array[~np.isnan(array)].astype(float), low, high)
        return array.copy()

    def read_bool_array(self, key: str, length: int) -> Mask:
        return self._read_array(key, "biu", [length]) != 0

    def require(self, condition: Any, problem: str) -> None:
        """Raise a ValueError unless `condition` holds. `problem` completes the sentence "its section 'name' ..."."""
        if not condition:
            raise self._make_error(problem)

    def _make_error(self, problem: str) -> ValueError:
        return ValueError(f"its section {self.section_name!r} {problem}")

    def _read_array(self, key: str, dtype_kinds: str, shape: Shape) -> Any:
        """Return the stored array itself, which the caller must copy."""
        array = self.read_value(key, np.ndarray)
        has_shape = array.shape == tuple(shape) or (
            array.ndim == len(shape)
            and all(expected in (None, actual) for expected, actual in zip(shape, array.shape, strict=True))
        )
        if not has_shape or array.dtype.kind not in dtype_kinds:
            raise self._make_error(f"has {key!r} of the wrong shape or type")
        return array

    def _check_range(self, key: str, values: Any, low: Any, high: Any) -> Any:
        is_in_range = (values >= low) & (values <= high)
        if is_in_range is not True and np.count_nonzero(is_in_range) < np.size(is_in_range):
            raise self._make_error(f"has {key!r} out of range")
        return values
