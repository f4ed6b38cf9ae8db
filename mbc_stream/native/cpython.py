"""CPython's stable C API, so that kernels read and fill the user's dicts directly.

An object is its address, as `id` gives it. numba kernels hold the GIL, and references are borrowed: the caller keeps
the objects alive. A new object needs `decref`, and so does one that was passed to `incref`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending
from numba.core import cgutils, types

from .decorators import inline, require

_OBJECT = types.int64
_declare_function: Callable[..., Any] = types.ExternalFunction

dict_get = _declare_function("PyDict_GetItem", _OBJECT(_OBJECT, _OBJECT))  # 0 if absent or unhashable
dict_set = _declare_function("PyDict_SetItem", types.int32(_OBJECT, _OBJECT, _OBJECT))
dict_size = _declare_function("PyDict_Size", types.int64(_OBJECT))
_list_get = _declare_function("PyList_GetItem", _OBJECT(_OBJECT, types.int64))
as_integer = _declare_function("PyLong_AsLongLong", types.int64(_OBJECT))
as_float = _declare_function("PyFloat_AsDouble", types.float64(_OBJECT))
new_dict = _declare_function("PyDict_New", _OBJECT())
new_integer = _declare_function("PyLong_FromLongLong", _OBJECT(types.int64))
new_float = _declare_function("PyFloat_FromDouble", _OBJECT(types.float64))
parse_float = _declare_function("PyFloat_FromString", _OBJECT(_OBJECT))  # a new object, or 0 with an error set
incref = _declare_function("Py_IncRef", types.void(_OBJECT))
string_length = _declare_function("PyUnicode_GetLength", types.int64(_OBJECT))
read_character = _declare_function("PyUnicode_ReadChar", types.int32(_OBJECT, types.int64))
substring = _declare_function("PyUnicode_Substring", _OBJECT(_OBJECT, types.int64, types.int64))  # a new object
_list_set = _declare_function("PyList_SetItem", types.int32(_OBJECT, types.int64, _OBJECT))
_list_append = _declare_function("PyList_Append", types.int32(_OBJECT, _OBJECT))
decref = _declare_function("Py_DecRef", types.void(_OBJECT))
get_current_error = _declare_function("PyErr_Occurred", _OBJECT())
clear_error = _declare_function("PyErr_Clear", types.void())
_TYPE_SLOT = object.__basicsize__ // 8 - 1


@inline
def list_get(items: int, index: int) -> int:
    item = _list_get(items, index)
    require(item != 0)
    return item


@inline
def list_set(items: int, index: int, item: int) -> None:
    """Set `items[index]` to `item`, stealing the caller's reference."""
    require(item != 0 and _list_set(items, index, item) == 0)


@inline
def list_append(items: int, item: int) -> None:
    require(_list_append(items, item) == 0)


@extending.intrinsic
def get_type(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        header = builder.inttoptr(args[0], args[0].type.as_pointer())
        return builder.load(cgutils.gep_inbounds(builder, header, _TYPE_SLOT))

    return _OBJECT(_OBJECT), generate


@extending.intrinsic
def dict_next(typing_context: Any, address: Any, position: Any) -> Any:
    """Return the next `(position, key, value)` of a dict. Start at `position` 0. `key` is 0 past the end."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        null = args[1].type(0)
        results = [cgutils.alloca_once_value(builder, first) for first in (args[1], null, null)]
        prototype = ir.FunctionType(ir.IntType(32), [args[0].type, *(result.type for result in results)])
        builder.call(cgutils.get_or_insert_function(builder.module, prototype, "PyDict_Next"), [args[0], *results])
        return context.make_tuple(builder, signature.return_type, [builder.load(result) for result in results])

    return types.containers.UniTuple(types.int64, 3)(_OBJECT, types.int64), generate


@extending.intrinsic
def get_utf8(typing_context: Any, address: Any) -> Any:
    """Return the address and the size of the UTF-8 bytes that a `str` owns. The address is 0 if an error is set."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        size = cgutils.alloca_once_value(builder, args[0].type(0))
        prototype = ir.FunctionType(args[0].type, [args[0].type, size.type])
        function = cgutils.get_or_insert_function(builder.module, prototype, "PyUnicode_AsUTF8AndSize")
        data = builder.call(function, [args[0], size])
        return context.make_tuple(builder, signature.return_type, [data, builder.load(size)])

    return types.containers.UniTuple(types.int64, 2)(_OBJECT), generate


@extending.intrinsic
def read_word(typing_context: Any, address: Any, end_address: Any) -> Any:
    """Return the 8 bytes at `address`, after a check that they lie before `end_address`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        cgutils.do_boundscheck(context, builder, builder.add(args[0], args[0].type(7)), args[1])
        return builder.load(builder.inttoptr(args[0], args[0].type.as_pointer()), align=1)

    return types.int64(types.int64, types.int64), generate


@extending.intrinsic
def read_byte(typing_context: Any, address: Any, end_address: Any) -> Any:
    """Return the byte at `address`, after a check that it lies before `end_address`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        cgutils.do_boundscheck(context, builder, args[0], args[1])
        return builder.zext(builder.load(builder.inttoptr(args[0], cgutils.voidptr_t)), args[0].type)

    return types.int64(types.int64, types.int64), generate
