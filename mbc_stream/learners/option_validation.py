"""Validation of a learner's options against their type annotations and their numeric bounds."""

from __future__ import annotations

import types
from collections.abc import Mapping
from typing import Any, Literal, Union, get_args, get_origin

from ..config import Constraint, require_choice, require_range

Bounds = tuple[float, float]  # Both ends are included.
DEFAULT_BOUNDS: Bounds = (1, 1 << 20)


def check_options(owner: object, annotations: Mapping[str, Any], bounds: Mapping[str, Bounds]) -> None:
    """Raise a ValueError for the first attribute of `owner` that violates its annotation or its `bounds`.

    `annotations` is a result of `typing.get_type_hints`. Only `bool`, `int`, `float` and `Literal` are checked, each
    optionally with `| None`. A numeric option that `bounds` does not list must be within `DEFAULT_BOUNDS`.

    >>> check_options(types.SimpleNamespace(depth=12), {"depth": int | None}, {"depth": (0, 9)})
    Traceback (most recent call last):
    ValueError: depth must be an integer from 0 to 9, not 12.
    """
    for name, value in vars(owner).items():
        union_members = _get_union_members(annotations.get(name))
        if value is None and types.NoneType in union_members:
            continue
        value_types = [member for member in union_members if member is not types.NoneType]
        if len(value_types) != 1:
            continue
        constraint = _make_constraint(value_types[0], bounds.get(name, DEFAULT_BOUNDS))
        if constraint is not None:
            constraint.check(name, value)


def _get_union_members(annotation: Any) -> tuple[Any, ...]:
    is_union = get_origin(annotation) in (Union, types.UnionType)
    return get_args(annotation) if is_union else (annotation,)


def _make_constraint(value_type: Any, bounds: Bounds) -> Constraint | None:
    """Return the constraint on an option of `value_type`, or None if that type is not checked."""
    if get_origin(value_type) is Literal:
        return require_choice(get_args(value_type))
    if value_type is bool:
        return Constraint(lambda value: isinstance(value, bool), "True or False")
    if value_type in (int, float):
        return require_range(value_type, *bounds)
    return None
