"""Defines the names of generated features, and normalizes input values of any library to built-in Python types."""

from __future__ import annotations

import dataclasses
import datetime
import decimal
import difflib
import enum
import numbers
import sys
import uuid
from collections.abc import Callable, Container, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..exceptions import InvalidRowTypeError

Name = Hashable
Row = Mapping[Any, Any]
ValueConverter = Callable[[Name, Any], Any]  # Normalizes a value, given the name of its variable.
MAX_MAGNITUDE = 1e300  # Larger magnitudes, including infinity, are clipped to this one.
SECONDS_PER_DAY = 86_400
EPOCH_ORDINAL = datetime.date(1970, 1, 1).toordinal()
PRIMITIVE_TYPES = {str, float, int, bool, type(None)}
_LABEL_TYPES = (enum.Enum, uuid.UUID, datetime.date, datetime.time, datetime.timedelta)


class LagFeature(NamedTuple):
    """The name of the feature that holds a label of an earlier row, in a model with `lag`."""

    class_name: Name

    def __str__(self) -> str:
        return f"previous {self.class_name}"


@dataclasses.dataclass(frozen=True)
class DerivedFeature:
    """The name of a feature that a learner's projection computes from the input features."""

    index: int

    def __str__(self) -> str:
        return f"derived {self.index}"


@dataclasses.dataclass(frozen=True)
class WordFeature:
    """The name of the feature that indicates whether a text column contains a word."""

    column: Name
    word: str

    def __str__(self) -> str:
        return f"'{self.word}' in {self.column}"


@dataclasses.dataclass(frozen=True)
class CalendarFeature:
    """The name of the feature that holds the hour, the weekday or the month of a timestamp column."""

    column: Name
    component: str

    def __str__(self) -> str:
        return f"{self.component} of {self.column}"


# The name of a feature that the model generates.
GeneratedFeature = LagFeature | DerivedFeature | WordFeature | CalendarFeature


def normalize_value(name: Name, value: Any) -> str | float | None:
    """Return the `value` of feature `name` as a str, bool, int or float, or None for any library's missing value."""
    value = normalize_label(name, value)
    if type(value) in PRIMITIVE_TYPES:
        return value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, enum.Enum):
        return value.value if isinstance(value.value, str) else str(value.name)
    return str(value)


def normalize_label(name: Name, value: Any) -> Any:
    """Normalize `value` like `normalize_value`, but keep dates, enum members and the like, which predictions return."""
    if value is None or type(value) in (str, bool):
        return value
    if type(value) in (int, float) and -MAX_MAGNITUDE < value < MAX_MAGNITUDE:
        return value
    if isinstance(value, np.datetime64 | np.timedelta64) and value.dtype != "M8[D]":
        value = value.astype(f"{value.dtype.kind}8[us]")
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or value is np.ma.masked or _is_pandas_missing(value):
        return None
    if isinstance(value, bool):
        return value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, numbers.Integral) and abs(int(value)) < MAX_MAGNITUDE:
        return int(value)
    if isinstance(value, decimal.Decimal) and value.is_nan():  # Comparing a signaling NaN would raise.
        return None
    if isinstance(value, numbers.Real | decimal.Decimal):
        return None if value != value else float(max(min(value, MAX_MAGNITUDE), -MAX_MAGNITUDE))
    if isinstance(value, _LABEL_TYPES) or is_interval(value):
        return value
    raise InvalidRowTypeError(
        f"{name!r} has a value of type {type(value).__name__}. Give a number, a string, a bool or None, "
        "and spread a collection over one variable per item."
    )


def normalize_row(
    row: Row, convert: ValueConverter = normalize_label, include: Container[Name] | None = None
) -> dict[Name, Any]:
    """Return a copy of `row` with normalized names and values, restricted to the keys in `include` if that is given."""
    check_row_type(row)
    items = row.items() if include is None else [(name, value) for name, value in row.items() if name in include]
    return {name.item() if isinstance(name, np.generic) else name: convert(name, value) for name, value in items}


def check_row_type(row: Any) -> None:
    if not hasattr(row, "items"):
        raise InvalidRowTypeError(f"A row must be a dict of names and values, got a {type(row).__name__}.")


def parse_number(text: Any) -> float | None:
    """Return `text` as a float, or None if it is not a number."""
    try:
        return float(text)
    except ValueError:
        return None


def is_interval(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.Interval)


def make_unknown_name_error(
    noun: str, name: Name, known_names: Iterable[Name], error_type: type[ValueError] = ValueError
) -> ValueError:
    """Return an error that says that there is no `noun` called `name`, and suggests the closest of `known_names`."""
    names = list(map(str, known_names))
    close_matches = " or ".join(map(repr, difflib.get_close_matches(str(name), names)))
    remedy = f"Did you mean {close_matches}?" if close_matches else f"Choose from {', '.join(names)[:900]}."
    return error_type(f"There is no {noun} {name!r}. {remedy}")


def get_value_sort_key(value: Any) -> tuple[bool, Any]:
    """Return a key that sorts the values of a class: numbers first, then the others by their string form."""
    if isinstance(value, numbers.Real):
        return False, value
    return True, str(value)


def get_name_sort_key(name: Name) -> tuple[str, str]:
    """Return a key that sorts names of any type, so that no result depends on the order of a row's keys."""
    return str(name), type(name).__name__


def _is_pandas_missing(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and (value is pandas.NA or value is pandas.NaT)
