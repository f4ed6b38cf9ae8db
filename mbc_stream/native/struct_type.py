"""The numba type of a `Struct`, and the code that kernels run to access its fields."""

from __future__ import annotations

from typing import Any, NamedTuple

from llvmlite import ir
from numba import extending
from numba.core import cgutils, types
from numba.core.typing import templates

from .array_access import make_array_value, set_alias_class


class FieldLayout(NamedTuple):
    slot: int
    type: Any


class StructType(types.Type):
    def __init__(self, name: str, fields: dict[str, FieldLayout]) -> None:
        self.fields = fields
        super().__init__(name)

    @property
    def key(self) -> tuple[Any, ...]:
        """numba interns types by key, so a class that is defined again with other fields gets a new type."""
        return self.name, tuple(self.fields.items())


SLOT_TYPE = ir.IntType(64)


@extending.register_model(StructType)
class _StructModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, struct: StructType) -> None:
        super().__init__(manager, struct, SLOT_TYPE.as_pointer())


@extending.unbox(StructType)
def _unbox_struct(struct: StructType, instance: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(instance, "_address")
    pointer = c.builder.bitcast(c.pyapi.long_as_voidptr(address), SLOT_TYPE.as_pointer())
    c.pyapi.decref(address)
    return extending.NativeValue(pointer)


@extending.infer_getattr
class _FieldTypes(templates.AttributeTemplate):
    key = StructType

    def generic_resolve(self, struct: StructType, name: str) -> Any:
        return struct.fields[name].type if name in struct.fields else None


@extending.lower_getattr_generic(StructType)
def _get_field(context: Any, builder: Any, struct: StructType, block: Any, name: str) -> Any:
    slot, field_type = struct.fields[name]
    if isinstance(field_type, types.Number):
        number = builder.load(_get_slot_pointer(builder, block, slot, context.get_value_type(field_type)))
        set_alias_class(number, f"slot {slot}")
        return number

    def load_invariant(slot: int, llvm_type: Any) -> Any:
        value = builder.load(_get_slot_pointer(builder, block, slot, llvm_type))
        value.set_metadata("invariant.load", builder.module.add_metadata([]))  # Lets LLVM hoist the load.
        return value

    if isinstance(field_type, StructType):
        return load_invariant(slot, SLOT_TYPE.as_pointer())
    shape = [load_invariant(slot + 1 + axis, SLOT_TYPE) for axis in range(field_type.ndim)]
    for length in shape:
        builder.assume(builder.icmp_signed(">=", length, SLOT_TYPE(0)))
    size = SLOT_TYPE(context.get_abi_sizeof(context.get_data_type(field_type.dtype)))
    strides = [builder.mul(length, size) for length in shape[1:]] + [size]
    data = load_invariant(slot, context.get_data_type(field_type.dtype).as_pointer())
    return make_array_value(builder, context.get_value_type(field_type), data, size, shape, strides)


@extending.lower_setattr_generic(StructType)
def _set_field(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    slot, field_type = signature.args[0].fields[name]
    assert isinstance(field_type, types.Number), "Kernels can assign only to scalar fields."
    value = context.cast(builder, args[1], signature.args[1], field_type)
    store = builder.store(value, _get_slot_pointer(builder, args[0], slot, value.type))
    set_alias_class(store, f"slot {slot}")


def _get_slot_pointer(builder: Any, block: Any, slot: int, llvm_type: Any) -> Any:
    return builder.bitcast(cgutils.gep_inbounds(builder, block, slot), llvm_type.as_pointer())
