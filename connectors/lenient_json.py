"""Decodes JSON as Python's own encoder writes it: with NaN and Infinity, which the standard lacks."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeVar

import msgspec

DecodedT = TypeVar("DecodedT")
_CONSTANT_REPLACEMENTS = {b"NaN": b"null", b"Infinity": b"1e308"}
# Strings are matched too, so that a NaN inside one is skipped.
_STRING_OR_CONSTANT_PATTERN = re.compile(rb'"(?:[^"\\]|\\.)*+"?|NaN|Infinity', re.DOTALL)


def decode_leniently(decode: Callable[[bytes], DecodedT], data: bytes) -> DecodedT:
    """Return `decode(data)`. NaN and Infinity are replaced only after a failure, so valid JSON costs nothing extra."""
    try:
        return decode(data)
    except msgspec.DecodeError:
        return decode(_STRING_OR_CONSTANT_PATTERN.sub(_replace_constant, data))


def _replace_constant(match: re.Match[bytes]) -> bytes:
    return _CONSTANT_REPLACEMENTS.get(match[0], match[0])
