"""Interval labels, such as "(1.5, 4]", which name the states of a numeric feature.

The intervals may be followed by the states "0", for a zero-inflated feature, and "None".
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Sequence
from typing import Any

_NUMBER_PATTERN = r"(-?(?:inf|\d+(?:\.\d*)?(?:e[-+]?\d+)?))"
# BIF text has underscores in place of the punctuation.
_INTERVAL_PATTERN = re.compile(rf"[(_]{_NUMBER_PATTERN}(?:, ?|_){_NUMBER_PATTERN}[\]_]")
_SPECIAL_VALUES = {"0": 0, "None": None}


def format_intervals(cut_points: Sequence[float]) -> list[str]:
    """Return the labels of the bins between `cut_points`, with six digits, or as many as distinguish them.

    >>> format_intervals([1.5, 4])
    ['(-inf, 1.5]', '(1.5, 4]', '(4, inf]']
    """
    for digits in range(6, 18):  # Seventeen digits distinguish any two floats.
        if len({f"{point:.{digits}g}" for point in cut_points}) == len(set(cut_points)):
            break
    edges = [f"{point:.{digits}g}".replace("+", "") for point in (-math.inf, *cut_points, math.inf)]
    return [f"({low}, {high}]" for low, high in itertools.pairwise(edges)]


def parse_cut_points(states: Sequence[Any]) -> list[float] | None:
    """Return the cut points of the leading `states`, or None unless those are intervals that cover all numbers."""
    edges = [-math.inf]
    for state in states:
        match = _INTERVAL_PATTERN.fullmatch(str(state))
        if match is None:
            return None
        low, high = map(float, match.groups())
        if low != edges[-1] or high <= low:
            return None
        if high == math.inf:
            return edges[1:]
        edges.append(high)
    return None


def get_representative_values(states: Sequence[Any]) -> list[Any]:
    """Return a value for each of `states`: the state itself, or a number in its interval."""
    cut_points = parse_cut_points(states)
    if cut_points is None:
        return list(states)
    special_values = [_SPECIAL_VALUES.get(state, state) for state in states[len(cut_points) + 1 :]]
    if not cut_points:
        return [1.0, *special_values]

    # The two unbounded intervals are given this width.
    outer_width = (cut_points[-1] - cut_points[0]) / len(cut_points) or abs(cut_points[0]) or 1.0
    midpoints = []
    for low, high in itertools.pairwise([cut_points[0] - outer_width, *cut_points, cut_points[-1] + outer_width]):
        midpoint = (low + high) / 2
        if midpoint == 0 and 0 in special_values:  # Zero has a state of its own.
            midpoint = high / 2
        midpoints.append(midpoint)
    return midpoints + special_values
