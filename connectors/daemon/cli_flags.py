"""Generates a command-line flag for each setting."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
import typer

from .config import MODEL_SETTINGS, SECRET_SETTINGS, Names, Pairs, Roles, Settings, format_flag

_METAVARS: dict[Any, str | None] = {
    str: "TEXT",
    int: "N",
    float: "N",
    bool: None,
    Names: "A,B",
    Roles: "A=ROLE,B=ROLE",
    Pairs: "A=1,B=2",
}


def add_setting_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give `command` the signature from which Typer builds --config and the flags. An omitted flag is None."""
    annotations: dict[str, Any] = {"config": Annotated[str | None, typer.Option(help="A TOML file.", metavar="FILE")]}
    fields = msgspec.structs.fields(Settings)
    for field in sorted(fields, key=lambda field: field.name in MODEL_SETTINGS):  # --help lists those last.
        if field.name not in SECRET_SETTINGS:
            annotations[field.name] = _build_annotation(field)
    parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in annotations]
    command.__annotations__ = annotations
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command


def _build_annotation(field: msgspec.structs.FieldInfo) -> Any:
    value_type, meta = get_args(field.type)
    help_text = meta.description
    flag = format_flag(field.name)
    if field.default is True:
        flag += "/" + format_flag(f"no_{field.name}")
        help_text += " Default: on."
    elif field.default == math.inf:
        help_text += " Default: no limit."
    elif field.default and field.default is not msgspec.NODEFAULT:
        help_text += f" Default: {field.default}."
    option = typer.Option(flag, help=help_text, metavar=_get_metavar(value_type))
    if value_type is bool:
        return Annotated[bool | None, option]
    # The value stays a string, so that it is validated like one from the environment.
    return Annotated[str | None, option]


def _get_metavar(value_type: Any) -> str | None:
    if get_origin(value_type) is Literal:
        return "|".join(get_args(value_type))
    return _METAVARS[value_type]
