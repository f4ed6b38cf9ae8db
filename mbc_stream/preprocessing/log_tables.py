"""Lookup tables for logarithmic functions of counts, which are much faster to look up than to compute."""

from __future__ import annotations

import functools
import math

import numpy as np

from ..native import F64


def get_xlogx_table(max_count: int) -> F64:
    """Return a table of `n * log(n)` for `n` from 0 to at least `max_count`."""
    return _build_xlogx_table(max(max_count, 4096).bit_length())


def get_half_log_gamma_table(max_count: int) -> F64:
    """Return a table of `lgamma(n / 2)` that is valid for `n` from 1 to at least `max_count`."""
    return _build_half_log_gamma_table(max(max_count, 4096).bit_length())


@functools.cache
def _build_xlogx_table(bit_count: int) -> F64:
    counts = np.arange(2.0**bit_count)
    return counts * np.log(np.maximum(counts, 1))


@functools.cache
def _build_half_log_gamma_table(bit_count: int) -> F64:
    increments = np.log(np.maximum(np.arange(-2, 2**bit_count - 2), 1) / 2)  # Gamma(x + 1) = x Gamma(x)
    increments[:3] = 0, math.lgamma(0.5), 0
    return increments.reshape(-1, 2).cumsum(axis=0).ravel()
