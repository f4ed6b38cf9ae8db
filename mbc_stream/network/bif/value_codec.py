"""JSON encoding of names and states.

Strings, numbers, bools and None are encoded as themselves, and any other value as a list: a type tag, then its fields.
Decoding neither imports nor runs anything that a file names.
"""

from __future__ import annotations

import datetime
import decimal
import enum
import fractions
import uuid
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...preprocessing.values import CalendarFeature, DerivedFeature, LagFeature, WordFeature


def encode_value(value: Any) -> Any:
    if isinstance(value, np.datetime64 | np.timedelta64) and np.datetime_data(value.dtype)[0] == "ns":
        value = value.astype(f"{value.dtype.kind}8[us]")  # Nanoseconds would turn into a bare int.
    if isinstance(value, np.generic):
        value = value.item()
    match value:
        case None | str() | int() | float():  # An IntEnum or StrEnum member equals the value that JSON writes.
            return value
        case enum.Enum():
            return ["enum", type(value).__module__, type(value).__qualname__, value.name]
        case LagFeature():
            return ["previous", encode_value(value.class_name)]
        case DerivedFeature():
            return ["derived", value.index]
        case WordFeature():
            return ["word", encode_value(value.column), value.word]
        case CalendarFeature():
            return ["part", encode_value(value.column), value.component]
        case tuple():
            return ["tuple", *map(encode_value, value)]
        case datetime.datetime():
            return ["datetime", value.isoformat()]
        case datetime.date():
            return ["date", value.isoformat()]
        case datetime.time():
            return ["time", value.isoformat()]
        case datetime.timedelta():
            return ["timedelta", value.days, value.seconds, value.microseconds]
        case uuid.UUID():
            return ["uuid", str(value)]
        case decimal.Decimal() if value.is_finite():
            return ["decimal", str(value)]
        case fractions.Fraction():
            return ["fraction", value.numerator, value.denominator]
    warnings.warn(
        f"A network's file cannot hold a {type(value).__name__}, so such names and states will be read back as text.",
        stacklevel=1,
    )
    return str(value)


def decode_value(encoded: Any) -> Any:
    match encoded:
        case None | str() | int() | float():
            return encoded
        case ["enum", str(module), str(qualified_name), name]:
            return _find_enum_member(module, qualified_name, name)
        case ["previous", name]:
            return LagFeature(decode_value(name))
        case ["derived", int(number)]:
            return DerivedFeature(number)
        case ["word", column, str(text)]:
            return WordFeature(decode_value(column), text)
        case ["part", column, str(part)]:
            return CalendarFeature(decode_value(column), part)
        case ["tuple", *parts]:
            return tuple(map(decode_value, parts))
        case ["datetime", str(text)]:
            return datetime.datetime.fromisoformat(text)
        case ["date", str(text)]:
            return datetime.date.fromisoformat(text)
        case ["time", str(text)]:
            return datetime.time.fromisoformat(text)
        case ["timedelta", int(days), int(seconds), int(microseconds)]:
            return datetime.timedelta(days, seconds, microseconds)
        case ["uuid", str(text)]:
            return uuid.UUID(text)
        case ["decimal", str(text)] if decimal.Decimal(text).is_finite():
            return decimal.Decimal(text)
        case ["fraction", int(numerator), int(denominator)]:
            return fractions.Fraction(numerator, denominator)
    raise ValueError(f"{str(encoded)[:100]} is not an encoded name or state")


def _find_enum_member(module: str, qualified_name: str, name: str) -> Any:
    for candidate in _iter_enum_subclasses(enum.Enum):
        if (candidate.__module__, candidate.__qualname__) == (module, qualified_name) and name in candidate.__members__:
            return candidate[name]
    warnings.warn(
        f"Members of the enum {module}.{qualified_name} are read as text. Import it before calling read_bif.",
        stacklevel=1,
    )
    return f"{qualified_name}.{name}"


def _iter_enum_subclasses(base: type[enum.Enum]) -> Iterator[type[enum.Enum]]:
    """Yield the subclasses of `base`, newest first, because a notebook may define the same enum several times."""
    for child in reversed(base.__subclasses__()):
        yield from _iter_enum_subclasses(child)
        yield child
