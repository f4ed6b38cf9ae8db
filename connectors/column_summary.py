"""Lists a model's columns for the commands, the report and the daemon's log, and parses the roles that users give."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

from mbc_stream.config import Role

if TYPE_CHECKING:
    from mbc_stream import Column

_MAX_JSON_COLUMNS = 500


class ColumnListing(NamedTuple):
    listed_columns: dict[Any, Column]  # the used columns by descending importance, then the ignored ones
    omission_note: str  # a sentence that counts the omitted columns, or empty


def parse_roles(pairs: Iterable[str]) -> dict[str, Role]:
    """Return the roles in `pairs` such as "body=text". A column name may contain "="."""
    roles: dict[str, Any] = {}
    for pair in pairs:
        name, _, role = (part.strip() for part in pair.rpartition("="))
        if not name or role not in get_args(Role):
            raise ValueError(f"{pair!r} is not COLUMN=ROLE. The roles are {', '.join(get_args(Role))}.")
        if roles.get(name, role) != role:
            raise ValueError(f"{name!r} is given two roles: {roles[name]} and {role}.")
        roles[name] = role
    return roles


def list_top_columns(columns: Mapping[Any, Column], max_count: int) -> ColumnListing:
    """Select up to `max_count` used columns, and up to `max_count` ignored ones."""
    used = [name for name, column in columns.items() if column.role != "ignored"]
    used.sort(key=lambda name: -columns[name].importance)
    ignored = [name for name, column in columns.items() if column.role == "ignored"]
    omissions = []
    if len(used) > max_count:
        importance = sum(columns[name].importance for name in used[max_count:])
        omissions.append(f"{len(used) - max_count:,} more in use, with {importance:.1%} of the evidence")
    if len(ignored) > max_count:
        omissions.append(f"{len(ignored) - max_count:,} more ignored")
    listed_columns = {name: columns[name] for name in used[:max_count] + ignored[:max_count]}
    return ColumnListing(listed_columns, f"Not listed: {'; '.join(omissions)}." if omissions else "")


def columns_to_json(columns: Mapping[Any, Column]) -> dict[str, Any]:
    listed_columns = list_top_columns(columns, _MAX_JSON_COLUMNS).listed_columns
    return {
        "columns": {str(name): column._asdict() for name, column in listed_columns.items()},
        "columns_not_listed": len(columns) - len(listed_columns),
    }


def get_source_column(node: Any) -> Any:
    """Return the input column of `node`, which may be a word of a text or a calendar feature."""
    from mbc_stream.preprocessing.values import CalendarFeature, WordFeature

    return node.column if isinstance(node, WordFeature | CalendarFeature) else node


def format_importance(column: Column) -> str:
    return "-" if column.role == "ignored" else f"{column.importance:.1%}"


def is_unseen_column(column: Column) -> bool:
    """Return whether `column` is named in `roles` but has occurred in no row. Its note then lists near matches."""
    return column.note.startswith("There is no column")
