"""The options of a reader, and the column types that follow from the user's arguments and from a model."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, get_args

from mbc_stream.config import Role
from mbc_stream.preprocessing.timestamp_parser import is_iso_8601

if TYPE_CHECKING:
    from mbc_stream import MBC

ROLES = get_args(Role)
LABEL_TYPE = "label"  # A class, or a feature whose categories are normalized like labels.
NUMBER_OR_TIME_TYPE = "number or time"  # `MBC.features` does not distinguish them.
MIN_TIME_FRACTION = 0.8  # An undeclared column holds times if more than this fraction of its sample does.


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """What the user or a model has declared about the columns and the text of a file."""

    expected_columns: Collection[str] = ()  # Names to search for in the header.
    has_classes: bool = False  # Whether the user names the classes, which overrides those that the file declares.
    text_columns: Collection[str] = ()  # These are never parsed as numbers.
    numeric_columns: Collection[str] = ()
    time_columns: Collection[str] = ()
    numeric_or_time_columns: Collection[str] = ()
    ignored_columns: Collection[str] = ()  # Their values are not validated.
    dropped_columns: Collection[str] = ()
    kept_columns: Sequence[str] = ()  # These are also returned unconverted.
    encoding: str = "utf-8-sig"
    decimal: str | None = None
    day_first: bool | None = None
    sparse: bool = False

    @property
    def possibly_numeric_columns(self) -> set[str]:
        """The columns that are declared as numbers, or as numbers or times."""
        return {*self.numeric_columns, *self.numeric_or_time_columns}


def select_columns_by_type(column_types: Mapping[str, str], *selected_types: str) -> set[str]:
    return {name for name, column_type in column_types.items() if column_type in selected_types}


def resolve_column_types(
    classes: Collection[str],
    nominal: Collection[str],
    numeric: Collection[str],
    roles: Mapping[str, str],
    like: MBC | None,
) -> dict[str, str]:
    """Return a role, `LABEL_TYPE` or `NUMBER_OR_TIME_TYPE` by column. The other arguments override the model `like`."""
    _check_roles(roles, nominal, numeric)
    model_types = _get_model_column_types(like) if like else {}
    column_types = dict(model_types)
    for name, role in roles.items():
        has_known_categories = role == "category" and model_types.get(name) == LABEL_TYPE
        column_types[name] = LABEL_TYPE if has_known_categories else role
    column_types |= dict.fromkeys([*classes, *nominal], LABEL_TYPE)
    column_types |= dict.fromkeys(numeric, "number")
    return column_types


def _check_roles(roles: Mapping[str, str], nominal: Collection[str], numeric: Collection[str]) -> None:
    for name, role in roles.items():
        if role not in ROLES:
            raise ValueError(f"{role!r} is not a role for {name!r}. Choose from {', '.join(ROLES)}.")
        if name in nominal and role != "category":
            raise ValueError(f"{name!r} is nominal, so it cannot have the role {role!r}.")
        if name in numeric and role != "number":
            raise ValueError(f"{name!r} is numeric, so it cannot have the role {role!r}.")


def _get_model_column_types(model: MBC) -> dict[str, str]:
    column_types = {}
    for name, categories in model.features.items():
        if categories is None:
            column_types[str(name)] = NUMBER_OR_TIME_TYPE
        elif _are_times(categories):
            column_types[str(name)] = "time"
        else:
            column_types[str(name)] = LABEL_TYPE if categories else "text"
    for name, role in (model.roles or {}).items():
        column_types[str(name)] = LABEL_TYPE if role == "category" else role
    for name in [*model.classes, *(model.nominal or ())]:
        column_types[str(name)] = LABEL_TYPE
    return column_types


def _are_times(categories: list[Any]) -> bool:
    """Return whether `categories` are mostly times, which a model stores as categories if a word preceded them.

    A value as short as 3:10 does not count, since it may be a score.
    """
    times = [
        value for value in categories if isinstance(value, str) and len(value) > len("00:00") and is_iso_8601(value)
    ]
    return len(times) > MIN_TIME_FRACTION * len(categories)
