"""AdaGrad (Duchi, Hazan and Singer, 2011) with a decaying accumulator.

The last axis of a weight array has length 2: the weight, and its sum of squared gradients.
"""

from __future__ import annotations

import math
from typing import Any

from ..native import F64x2, inline
from ..serialization.state_reader import StateReader

_SQUARED_GRADIENT_DECAY_RATE = 0.999  # keeps the step size from vanishing, so that the weights can track drift


@inline
def apply_adagrad_step(weights: F64x2, index: int, gradient: float, learning_rate: float) -> None:
    """Take a gradient ascent step on `weights[index]`."""
    weights[index, 1] = _SQUARED_GRADIENT_DECAY_RATE * weights[index, 1] + gradient * gradient
    weights[index, 0] += learning_rate * gradient / math.sqrt(weights[index, 1] + 1)


def load_adagrad_weights(weights: Any, reader: StateReader, key: str) -> None:
    """Read the array at `key` into `weights`, which may be a view, and validate it."""
    weights[:] = reader.read_float_array(key, weights.shape, -1e100, 1e100)
    is_valid = (abs(weights[..., 0]) < 1e9) & (weights[..., 1] >= 0)
    reader.require(is_valid.all(), f"has {key!r} out of range")
