"""Hashes the raw features of a row, so that a label can be matched with the prediction for the same row.

The hash of a row is the sum of the hashes of its items. It therefore depends neither on the order of the keys nor on
the schema, which may change between the prediction and the label. Unlike Python's `hash`, it is the same in every
process, so a saved prediction log stays valid. Missing values contribute nothing.
"""

from __future__ import annotations

import numpy as np

from ..native import inline, kernel
from ..native.cpython import as_float, clear_error, get_current_error, get_utf8, read_byte, read_word
from ..native.simd import float_to_bits

_MULTIPLIER = 0x2545F4914F6CDD1D
_WORD_BYTES = 8
_MAX_STRING_BYTES = 256  # Longer strings are hashed by their start and their length.


@inline
def hash_item(name_hash: int, value_hash: int) -> int:
    return _mix_hash(_mix_hash(name_hash, value_hash), 0)


@inline
def hash_numeric_item(name_hash: int, number: float) -> int:
    return hash_item(name_hash, float_to_bits(number)) if number == number else 0


@kernel
def hash_raw_string(text: int) -> int:
    """Return the hash of the `str` at address `text`."""
    data, size = get_utf8(text)
    if not data:  # The string has a lone surrogate.
        clear_error()
        return 0
    end = min(size, _MAX_STRING_BYTES)
    word_end = end - end % _WORD_BYTES
    digest = size
    for offset in range(0, word_end, _WORD_BYTES):
        digest = _mix_hash(digest, read_word(data + offset, data + size))
    last_word = 0
    for offset in range(word_end, end):
        last_word = last_word << 8 | read_byte(data + offset, data + size)
    return _mix_hash(digest, last_word)


@inline
def read_number(value: int) -> float:
    """Return the number at address `value`, or NaN if it is too large for a float."""
    number = as_float(value)
    if number == -1 and get_current_error():
        clear_error()
        return np.nan
    return number


@inline
def _mix_hash(digest: int, word: int) -> int:
    product = (digest ^ word) * _MULTIPLIER
    return product ^ (product >> 29)
