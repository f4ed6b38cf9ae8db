"""Identifies the machine code of a kernel by a hash of everything that is compiled into it.

numba's own cache watches one source file for each function, although kernels call across files. A fingerprint covers
the kernel's bytecode, the kernels and constants that it refers to, and the layout of its structs. An edit to anything
else, such as a comment or a Python method in the same file, leaves it unchanged.
"""

from __future__ import annotations

import functools
import hashlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core import extending, types

from .struct import Struct
from .struct_type import StructType

_COMPILER_FILES = ("array_access.py", "decorators.py", "numba_patches.py", "struct_type.py")

# The key is a node's id, because a struct type hashes all its nested types. The value keeps the node and its id alive.
_node_descriptions: dict[int, tuple[Any, bytes, list[Any]]] = {}


def compute_fingerprint(function: Callable[..., Any], argument_types: tuple[Any, ...]) -> str:
    """Return a hexadecimal hash of all that determines the code of `function` for `argument_types`."""
    digest = hashlib.sha256(_describe_compiler())
    visit_indices: dict[int, int] = {}  # by the id of a node
    pending = [function, *argument_types]
    while pending:
        node = pending.pop()
        if id(node) in visit_indices:
            digest.update(b"visited %d" % visit_indices[id(node)])
            continue
        visit_indices[id(node)] = len(visit_indices)
        if id(node) not in _node_descriptions:
            _node_descriptions[id(node)] = (node, *_describe_node(node))
        _, description, successors = _node_descriptions[id(node)]
        digest.update(description)
        pending.extend(successors)
    return digest.hexdigest()[:24]


def _describe_node(node: Any) -> tuple[bytes, list[Any]]:
    """Return a hash of a function or type with its constants, and the functions and structs that it refers to."""
    description, pending = _describe_value(node)
    descriptions = [description]
    successors = []
    while pending:
        value = pending.pop()
        if isinstance(value, FunctionType | StructType):
            descriptions.append("successor")
            successors.append(value)
        else:
            description, dependencies = _describe_value(value)
            descriptions.append(description)
            pending.extend(dependencies)
    return hashlib.sha256(repr(descriptions).encode()).digest(), successors


@functools.cache
def _describe_compiler() -> bytes:
    """Return the versions of the compiler, and the source of our extensions to it."""
    versions = (sys.implementation.cache_tag, numba.__version__)
    sources = [path.read_bytes() for path in map(Path(__file__).with_name, _COMPILER_FILES)]
    return hashlib.sha256(repr(versions).encode() + b"".join(sources)).digest()


def _describe_value(value: Any) -> tuple[Any, list[Any]]:
    """Return a description whose `repr` is the same in every process, and the values that `value` refers to."""
    if isinstance(value, int | float | str | bytes | np.generic | np.dtype | None):
        return value, []
    if isinstance(value, FunctionType):
        # The attributes are the options of the kernel decorators. The return annotation sets a compiler flag.
        return (vars(value), value.__annotations__.get("return")), _find_dependencies(value)
    if isinstance(value, CodeType):
        return (value.co_code, value.co_names), []
    if isinstance(value, tuple):
        return len(value), list(value)
    if isinstance(value, frozenset):
        return sorted(map(repr, value)), []
    if isinstance(value, np.ndarray):
        return (value.dtype, value.shape, value.tobytes()), []
    if isinstance(value, StructType):
        return (value.name, list(value.fields)), list(value.fields.values())
    if isinstance(value, types.ExternalFunction):
        return (value.symbol, value.sig), []
    if isinstance(value, types.Type):
        return value.name, []
    if isinstance(value, extending._Intrinsic):
        return "intrinsic", [value._defn]
    if isinstance(value, type) and issubclass(value, Struct):
        return "struct", [value._numba_type_]
    return getattr(value, "__name__", type(value).__name__), []


def _find_dependencies(function: FunctionType) -> list[Any]:
    """Return the code objects, constants, default arguments, closure variables and globals of `function`."""
    code_objects = list(_walk_code(function.__code__))
    names = [name for code in code_objects for name in code.co_names]
    constants = [
        constant for code in code_objects for constant in code.co_consts if not _is_docstring(constant, function)
    ]
    closure_values = [cell.cell_contents for cell in function.__closure__ or ()]
    global_values = [function.__globals__[name] for name in names if name in function.__globals__]
    for module in filter(_is_own_module, list(global_values)):
        global_values += [vars(module)[name] for name in names if name in vars(module)]
    return [function.__code__, function.__defaults__, *constants, *closure_values, *global_values]


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code(constant)


def _is_docstring(constant: Any, function: FunctionType) -> bool:
    return isinstance(constant, str) and constant == function.__doc__


def _is_own_module(value: Any) -> bool:
    return isinstance(value, ModuleType) and value.__name__.startswith("mbc_stream.")
