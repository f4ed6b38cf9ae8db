"""Generates the code that reads or writes one element of a contiguous array.

It is a fraction of the size of numba's general code, which most of the compile time went to. It also tells LLVM which
accesses cannot overlap, so that a loop keeps its operands in registers while it writes to an array of another type.
"""

from __future__ import annotations

import functools
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

_INDEX = ir.IntType(64)
# The members of numba's array structure, after those for reference counting:
_SIZE_MEMBER, _ITEM_SIZE_MEMBER, _DATA_MEMBER, _SHAPE_MEMBER, _STRIDES_MEMBER = range(2, 7)


def make_array_value(builder: Any, llvm_type: Any, data: Any, item_size: Any, shape: Any, strides: Any) -> Any:
    """Return an array that owns no memory."""
    array = builder.insert_value(llvm_type(None), data, _DATA_MEMBER)
    array = builder.insert_value(array, item_size, _ITEM_SIZE_MEMBER)
    array = builder.insert_value(array, functools.reduce(builder.mul, shape), _SIZE_MEMBER)
    for axis, (length, stride) in enumerate(zip(shape, strides, strict=True)):
        array = builder.insert_value(array, length, [_SHAPE_MEMBER, axis])
        array = builder.insert_value(array, stride, [_STRIDES_MEMBER, axis])
    return array


def is_element_access(array_type: Any, index_type: Any) -> bool:
    if not isinstance(array_type, types.Array) or array_type.layout != "C":
        return False
    part_types = _get_part_types(index_type)
    return len(part_types) == array_type.ndim and all(isinstance(part, types.Integer) for part in part_types)


def load_element(context: Any, signature: Any, builder: Any, args: Any) -> Any:
    dtype = signature.args[0].dtype
    value = context.unpack_value(builder, dtype, _get_element_pointer(context, builder, signature, args))
    _set_element_alias_class(builder, dtype)
    return value


def store_element(context: Any, signature: Any, builder: Any, args: Any) -> None:
    dtype = signature.args[0].dtype
    value = context.cast(builder, args[2], signature.args[2], dtype)
    context.pack_value(builder, dtype, value, _get_element_pointer(context, builder, signature, args))
    _set_element_alias_class(builder, dtype)


def set_alias_class(instruction: Any, name: str) -> None:
    """Declare that a load or a store overlaps no access of a class with another `name`."""
    module = instruction.module
    root = module.add_metadata(["mbc-stream"])
    alias_class = module.add_metadata([name, root, _INDEX(0)])
    instruction.set_metadata("tbaa", module.add_metadata([alias_class, alias_class, _INDEX(0)]))


def _set_element_alias_class(builder: Any, dtype: Any) -> None:
    """Tag the last instruction. The fields of a record have no tag, and so may overlap anything."""
    if isinstance(dtype, types.Integer | types.Float):
        set_alias_class(builder.block.instructions[-1], dtype.name.removeprefix("u"))  # The sign makes no difference.


def _get_part_types(index_type: Any) -> list[Any]:
    return list(index_type) if isinstance(index_type, types.containers.BaseTuple) else [index_type]


def _get_element_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array, index = args[:2]
    part_types = _get_part_types(signature.args[1])
    parts = [index] if isinstance(index.type, ir.IntType) else cgutils.unpack_tuple(builder, index, len(part_types))
    offset = None
    for axis, (part, part_type) in enumerate(zip(parts, part_types, strict=True)):
        position = builder.sext(part, _INDEX) if part_type.signed else builder.zext(part, _INDEX)
        length = builder.extract_value(array, [_SHAPE_MEMBER, axis])
        if context.enable_boundscheck:
            _check_bounds(context, builder, position, length)
        offset = position if offset is None else builder.add(builder.mul(offset, length), position)
    return builder.gep(builder.extract_value(array, _DATA_MEMBER), [offset], inbounds=True)


def _check_bounds(context: Any, builder: Any, position: Any, length: Any) -> None:
    """Raise IndexError unless `position` is below `length`. They are compared as unsigned, so a negative one fails."""
    if "index_error_block" not in vars(builder.function):  # All checks of a function share it.
        builder.function.index_error_block = builder.append_basic_block()
        with builder.goto_block(builder.function.index_error_block):
            context.call_conv.return_user_exc(builder, IndexError, ("index is out of bounds",))
    next_block = builder.append_basic_block()
    is_valid = builder.icmp_unsigned("<", position, length)
    builder.cbranch(is_valid, next_block, builder.function.index_error_block).set_weights([10_000, 1])
    builder.position_at_end(next_block)
