"""Distinguishes rounding noise, as from a conversion to float32 or decimal text, from real differences.

Rows keep their exact values. Only the cut points are adjusted, so that noise moves no value across them.
"""

from __future__ import annotations

import numpy as np

from ..native import F64, F64x2, entry_point, kernel

_MAX_FLOAT32_INTEGER = 2.0**24  # Up to here, the type holds every integer exactly.
_MAX_FLOAT64_INTEGER = 2.0**53
_MAX_RELATIVE_ERROR = 1e-6  # This covers float32, and text with seven significant digits.
_ARITHMETIC_RELATIVE_ERROR = 1e-15  # of a few float64 operations
_MAX_RELATIVE_GAP = 0.01  # Two versions of one value are much closer to each other than to any other value.
_CUT_RELATIVE_OFFSET = 2.0**-22  # Above the error of float32, and below the six digits that name a range.


@kernel
def get_max_rounding_error(number: float) -> float:
    """Return how far rounding may move `number`. An integer may be an id, so only its own float32 error counts."""
    if abs(number) < _MAX_FLOAT64_INTEGER and number % 1 == 0:
        return abs(float(np.float64(np.float32(number))) - number) + _ARITHMETIC_RELATIVE_ERROR * abs(number)
    return _MAX_RELATIVE_ERROR * abs(number)


@kernel
def offset_cut(cut: float, max_offset: float) -> float:
    """Raise a bin's inclusive upper end, so that a value equal to `cut` stays in the bin when it is rounded up."""
    return cut + min(_CUT_RELATIVE_OFFSET * abs(cut), max_offset)


@entry_point
def merge_rounding_noise(samples: F64x2) -> None:
    """Give numbers that differ only by rounding one value. Each row is sorted, and padded with infinity or NaN."""
    for index in range(len(samples)):
        _merge_sample(samples[index])


@kernel
def _merge_sample(numbers: F64) -> None:
    start = 0
    distance_below = np.inf
    middle = _find_run_end(numbers, start)
    while middle < len(numbers) and numbers[middle] < np.inf:
        end = _find_run_end(numbers, middle)
        has_next = end < len(numbers) and numbers[end] < np.inf
        distance_above = numbers[end] - numbers[middle] if has_next else np.inf
        if _is_rounding_noise(numbers[start], numbers[middle], min(distance_below, distance_above)):
            for index in range(middle, end):
                numbers[index] = numbers[start]
        else:
            distance_below = numbers[middle] - numbers[start]
            start = middle
        middle = end


@kernel
def _find_run_end(numbers: F64, start: int) -> int:
    end = start + 1
    while end < len(numbers) and numbers[end] == numbers[start]:
        end += 1
    return end


@kernel
def _is_rounding_noise(low: float, high: float, neighbor_distance: float) -> bool:
    """Return whether `low` and `high` are one value. `neighbor_distance` is that to the nearest other, or infinity."""
    distance = high - low
    may_be_id = _MAX_FLOAT32_INTEGER <= abs(high) < _MAX_FLOAT64_INTEGER
    if may_be_id and (distance == 1 or neighbor_distance == np.inf):
        return False
    max_error = max(get_max_rounding_error(low), get_max_rounding_error(high))
    return distance <= min(max_error, _MAX_RELATIVE_GAP * neighbor_distance)
