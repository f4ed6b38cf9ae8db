"""State that Python and the kernels share.

A `Struct` declares its fields by annotation: `int`, `float`, one of the types in `arrays.py`, or another `Struct`.
Both sides read them as attributes. A kernel receives one pointer, whatever the number of arrays; numba's own
containers cost about a tenth of a microsecond for each array in each call. Kernels may set numbers and write into
arrays, but only Python puts a new array or struct in a field.
"""

from __future__ import annotations

import ctypes
import inspect
import struct as packing
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, cast, get_args, get_origin

import numba
import numpy as np
from numba import extending
from numba.core import types

from .struct_type import SLOT_TYPE, FieldLayout, StructType

if TYPE_CHECKING:  # The stubs of ctypes would accept any attribute name.
    _Structure = object
    _StructureMeta = type
else:
    _Structure = ctypes.Structure
    _StructureMeta = type(ctypes.Structure)

StructT = TypeVar("StructT", bound="Struct")

_SCALAR_TYPES = {int: types.int64, float: types.float64, bool: types.boolean}
_SLOT_SIZE = 8
_OBJECT_HEADER_SIZE = object.__basicsize__
_read_pointer = ctypes.c_int64.from_address


class _StructMeta(_StructureMeta):
    """Lays out the annotated fields. `__init_subclass__` would run before ctypes has set up the class."""

    def __init__(cls: Any, class_name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> None:
        super().__init__(class_name, bases, namespace)
        hints = {
            name: hint
            for name, hint in inspect.get_annotations(cls, eval_str=True).items()
            if get_origin(hint) is not cast(Any, ClassVar) and not name.startswith("_")
        }
        defaults = {name: vars(cls).get(name, 0) for name in hints}
        cls._fields_ = [(name, _to_ctypes_type(hint)) for name, hint in hints.items()]
        offsets = {name: getattr(cls, name).offset for name in hints}
        layouts = {name: FieldLayout(offsets[name] // _SLOT_SIZE, to_numba_type(hint)) for name, hint in hints.items()}
        cls._numba_type_ = StructType(f"{cls.__module__}.{class_name}", layouts)
        cls._empty_arrays = {}
        template = cls.from_buffer_copy(bytes(ctypes.sizeof(cls)))
        for name, hint in hints.items():
            if hint in (int, float):
                setattr(template, name, defaults[name])
            elif get_args(hint):
                _, dtype, ndim = get_args(hint)
                setattr(cls, name, _ArrayDescriptor(offsets[name], name, np.dtype(dtype), ndim))
                cls._empty_arrays[name] = np.zeros((0,) * ndim, dtype)
            else:
                setattr(cls, name, _StructDescriptor(offsets[name], name))
                setattr(template, name, hint._empty)
        cls._initial_slots = bytes(template)
        cls._empty = cls.__new__(cls)


class Struct(_Structure, metaclass=_StructMeta):
    """A ctypes structure of 64-bit slots. A field is a number, a struct's address, or an array's address and shape.

    A number starts at its class-level default or at zero, and an array starts empty. A kernel finds an empty struct in
    a field that has not been set. Attributes without an annotation on the class are invisible to kernels.
    """

    _numba_type_: ClassVar[StructType]
    _empty_arrays: ClassVar[dict[str, Any]]
    _empty: ClassVar[Any]
    _initial_slots: ClassVar[bytes]
    _address: int

    __hash__ = object.__hash__
    __reduce__ = object.__reduce__  # ctypes would copy the addresses in the slots.

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = cast(Any, cls).from_buffer_copy(cls._initial_slots)
        self.__dict__.update(cls._empty_arrays, _address=ctypes.addressof(self))
        return self

    def __getstate__(self) -> dict[str, Any]:
        names = [*self._numba_type_.fields, *vars(self)]
        return {name: getattr(self, name) for name in names if not name.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            is_read_only = isinstance(value, np.ndarray) and not value.flags.writeable  # as joblib and Dask deliver it
            setattr(self, name, value.copy() if is_read_only else value)


@extending.typeof_impl.register(Struct)
def _get_numba_type(struct: Struct, context: Any) -> StructType:
    """Keep numba from treating `struct` as a buffer."""
    return struct._numba_type_


def to_numba_type(hint: Any) -> Any:
    """Return the numba type for the annotation of a field or of an entry point's parameter."""
    if hint in _SCALAR_TYPES:
        return _SCALAR_TYPES[hint]
    if get_args(hint):
        _, dtype, ndim = get_args(hint)
        return types.Array(numba.from_dtype(np.dtype(dtype)), ndim, "C")
    return hint._numba_type_


def get_address(struct: Struct) -> int:
    """Return the address of the slots of `struct`, which is valid for as long as `struct` is alive."""
    return struct._address


def make_pointer_cast(struct_class: type[StructT]) -> Callable[[int], StructT]:
    """Return a kernel that casts an address to `struct_class`. An address is cheaper to pass in than a struct."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], SLOT_TYPE.as_pointer())

    def cast_address(typing_context: Any, address: Any) -> Any:
        return struct_class._numba_type_(types.int64), generate

    return extending.intrinsic(cast_address)


def _to_ctypes_type(hint: Any) -> Any:
    if get_args(hint):
        _, _, ndim = get_args(hint)
        return ctypes.c_int64 * (1 + ndim)
    return ctypes.c_double if hint is float else ctypes.c_int64


class _ArrayDescriptor:
    """Has no `__get__`, so reading finds the array in the instance's dictionary, which also keeps it alive."""

    def __init__(self, offset: int, name: str, dtype: np.dtype[Any], ndim: int) -> None:
        self.offset = offset
        self.name = name
        self.dtype = dtype
        self.ndim = ndim
        self.write_slots = packing.Struct(f"{1 + ndim}q").pack_into

    def __set__(self, struct: Any, value: Any) -> None:
        array = np.ascontiguousarray(value, self.dtype)
        if array.ndim != self.ndim:
            raise ValueError(f"{self.name} must have {self.ndim} dimensions, got {array.ndim}.")
        struct.__dict__[self.name] = array
        # An array's first field is the address of its data. Reading it there is several times quicker than asking
        # numpy.
        self.write_slots(struct, self.offset, _read_pointer(id(array) + _OBJECT_HEADER_SIZE).value, *array.shape)


class _StructDescriptor:
    def __init__(self, offset: int, name: str) -> None:
        self.offset = offset
        self.name = name

    def __set__(self, struct: Any, value: Struct) -> None:
        struct.__dict__[self.name] = value
        packing.pack_into("q", struct, self.offset, value._address)
