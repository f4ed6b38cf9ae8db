"""Encodes Python values as JSON. Primitive values stay as they are, and any other becomes a list `[tag, *arguments]`.

Decoding builds only plain data, networks, learners and drift detectors, and imports nothing that the file names.
"""

from __future__ import annotations

import collections
import datetime
import enum
import random
import sys
import types
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np

from .. import learners
from ..drift.river_detectors import RiverDetector
from ..network import Network
from ..preprocessing.values import CalendarFeature, DerivedFeature, LagFeature, WordFeature, is_interval

_COLLECTION_TYPES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset, "bytes": bytes}
_DATETIME_TYPES: dict[str, Any] = {"datetime": datetime.datetime, "date": datetime.date, "time": datetime.time}
_LEARNER_NAMES = {cls: name for name, cls in learners.NAMES.items()}
_ALLOWED_RIVER_MODULES = ("river.drift.", "river.stats.", "river._river_rust.")  # for the components of detectors


class MissingClassError(Exception):
    """The file names a class that has not been imported, or that is not allowed in a file."""


class StateEncoder:
    """Converts a state to JSON values, and collects its arrays, which are stored separately."""

    def __init__(self) -> None:
        self._arrays: dict[np.dtype[Any], list[Any]] = collections.defaultdict(list)
        self._lengths: dict[np.dtype[Any], int] = {}

    def concatenate_arrays(self) -> Iterator[Any]:
        """Return one flat array for each dtype. A model has hundreds of arrays, and a zip member each would be slow."""
        return (np.concatenate(arrays, axis=None) for arrays in self._arrays.values())

    def encode(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, np.generic):
            return self.encode(value.item())
        if isinstance(value, str):
            return str.__str__(value)
        if isinstance(value, int):
            return int(value)
        if type(value) is np.ndarray and not value.dtype.hasobject:
            return self._encode_array(value)
        if type(value) is dict and all(type(key) is str for key in value):
            return {key: self.encode(item) for key, item in value.items()}
        tag, *arguments = _decompose_value(value)
        return [tag, *map(self.encode, arguments)]

    def _encode_array(self, array: Any) -> list[Any]:
        """Return the reference to `array`: the index of its concatenated array, its offset there, and its shape."""
        self._arrays[array.dtype].append(array)
        start = self._lengths.get(array.dtype, 0)
        self._lengths[array.dtype] = start + array.size
        return ["array", list(self._arrays).index(array.dtype), start, *array.shape]


class StateDecoder:
    """Reverses `StateEncoder`. `read_array` returns an array from the arguments of its reference."""

    def __init__(self, read_array: Callable[..., Any]) -> None:
        self.read_array = read_array
        self.current_object: Any = None  # the object whose state is being decoded

    def decode(self, encoded: Any) -> Any:
        if isinstance(encoded, dict):
            return {key: self.decode(item) for key, item in encoded.items()}
        if not isinstance(encoded, list):
            return encoded
        tag, *arguments = encoded
        if tag == "object":
            return self.decode_object(*arguments)
        return self.build_value(tag, [self.decode(argument) for argument in arguments])

    def build_value(self, tag: str, arguments: list[Any]) -> Any:
        if tag == "array":
            return self.read_array(*arguments)
        if tag == "method":
            if not isinstance(self.current_object, RiverDetector) or arguments[0].startswith("__"):
                raise ValueError("only a detector may hold a method")
            return getattr(self.current_object, arguments[0])
        if tag in _COLLECTION_TYPES:
            return _COLLECTION_TYPES[tag](arguments)
        if tag in _DATETIME_TYPES:
            return _DATETIME_TYPES[tag].fromisoformat(*arguments)
        return _BUILDERS[tag](*arguments)

    def decode_object(self, name: str, arguments: Any, state: Any) -> Any:
        """Build a user's learner, a drift detector or a component of one, without calling its constructor."""
        cls = _find_allowed_class(name)
        if cls is None:
            raise MissingClassError(name)
        instance = cls.__new__(cls, *self.decode(arguments))
        outer_object = self.current_object
        self.current_object = instance
        decoded = self.decode(state)
        self.current_object = outer_object
        if hasattr(instance, "__setstate__"):
            instance.__setstate__(decoded)
        else:
            vars(instance).update(decoded or {})
        return instance


def _decompose_value(value: Any) -> list[Any]:
    """Return the tag of `value`, followed by the arguments of its builder."""
    cls = type(value)
    if cls is LagFeature:
        return ["previous", value.class_name]
    if cls is DerivedFeature:
        return ["derived", value.index]
    if cls is WordFeature:
        return ["word", value.column, value.word]
    if cls is CalendarFeature:
        return ["part", value.column, value.component]
    if cls is Network:
        return ["network", list(value.classes), dict(value.states), value.parents, value.tables]
    if cls in _LEARNER_NAMES:
        return ["learner", _LEARNER_NAMES[cls], value.get_params()]
    if cls is types.MethodType:  # Some detectors keep one of their own methods.
        return ["method", value.__name__]
    if _find_allowed_class(f"{cls.__module__}:{cls.__name__}") is cls:
        arguments = value.__getnewargs__() if hasattr(value, "__getnewargs__") else ()
        return ["object", f"{cls.__module__}:{cls.__name__}", arguments, value.__getstate__()]
    return _decompose_label(value) or _decompose_collection(value)


def _decompose_label(value: Any) -> list[Any] | None:
    if isinstance(value, enum.Enum):
        return ["enum", _get_enum_name(type(value)), value.name]
    if isinstance(value, uuid.UUID):
        return ["uuid", str(value)]
    if isinstance(value, datetime.timedelta):
        return ["timedelta", value.days, value.seconds, value.microseconds]
    if is_interval(value):
        return ["interval", value.left, value.right, value.closed]
    for tag, cls in _DATETIME_TYPES.items():
        if isinstance(value, cls):
            return [tag, value.isoformat()]
    return None


def _decompose_collection(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return ["dict", *(item for pair in value.items() for item in pair)]
    if isinstance(value, collections.deque):
        return ["deque", value.maxlen, *value]
    if isinstance(value, Collection):
        tag = next((name for name, cls in _COLLECTION_TYPES.items() if isinstance(value, cls)), "list")
        return [tag, *value]
    raise TypeError(
        f"A {type(value).__name__} cannot be saved: {value!r}. Names must be strings, numbers or tuples of them."
    )


def _find_allowed_class(name: str) -> Any:
    """Return the class `name` ("module:Class") if it is imported and allowed in a file, and otherwise None."""
    module, _, short_name = name.rpartition(":")
    if module.startswith("river."):
        import river.drift  # noqa: F401
    cls = getattr(sys.modules.get(module), short_name, None)
    if not isinstance(cls, type) or (cls.__module__, cls.__name__) != (module, short_name):
        return None
    is_helper = cls is random.Random or module.startswith(_ALLOWED_RIVER_MODULES)
    return cls if is_helper or issubclass(cls, learners.Learner | RiverDetector) else None


def _get_enum_name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def _find_enum_member(name: str, member: str) -> enum.Enum:
    for cls in reversed(_collect_subclasses([enum.Enum])):  # The latest definition wins, as in a notebook.
        if _get_enum_name(cls) == name:
            return cls[member]
    raise MissingClassError(name)


def _collect_subclasses(classes: list[Any]) -> list[Any]:
    return [subclass for cls in classes for subclass in (cls, *_collect_subclasses(cls.__subclasses__()))]


def _build_interval(left: Any, right: Any, closed: Any) -> Any:
    import pandas

    ends = [pandas.Timestamp(end) if isinstance(end, datetime.datetime) else end for end in (left, right)]
    ends = [pandas.Timedelta(end) if isinstance(end, datetime.timedelta) else end for end in ends]
    return pandas.Interval(*ends, closed)


_BUILDERS: dict[str, Callable[..., Any]] = {
    "dict": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "deque": lambda length, *items: collections.deque(items, length),
    "previous": LagFeature,
    "derived": DerivedFeature,
    "word": WordFeature,
    "part": CalendarFeature,
    "network": Network,
    "learner": lambda name, options: learners.NAMES[name](**options),
    "enum": _find_enum_member,
    "uuid": uuid.UUID,
    "timedelta": datetime.timedelta,
    "interval": _build_interval,
}
