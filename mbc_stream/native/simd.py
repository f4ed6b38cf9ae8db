"""SIMD primitives, written as LLVM vectors because numba widens small integers to 64 bits.

The exponential and the logarithm are polynomials, which LLVM can vectorise, unlike calls to the C library.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending
from numba.core import cgutils, types

from .arrays import F64
from .decorators import kernel

LANE_COUNT = 64
BITSET_BLOCK_WORDS = 8  # Bit sets are padded to whole blocks of this many 64-bit words.
_LN2 = math.log(2)
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(11, -1, -1))
_LOG_SERIES = tuple(2 / power for power in range(15, 0, -2))
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD


def allocate_aligned(size: int, dtype: Any) -> Any:
    """Return `size` zeros aligned to a cache line, so that no load of 64 bytes straddles two."""
    buffer = np.zeros(size * np.dtype(dtype).itemsize + 64, np.uint8)
    return buffer[-buffer.ctypes.data % 64 :][: len(buffer) - 64].view(dtype)


def _get_vector_pointer(context: Any, builder: Any, array_type: Any, array: Any, start: Any) -> Any:
    """Emit a bounds check, and return a pointer to the `LANE_COUNT` elements of `array` from `start`."""
    view = context.make_array(array_type)(context, builder, array)
    start_limit = builder.sub(builder.extract_value(view.shape, 0), start.type(LANE_COUNT - 1))
    cgutils.do_boundscheck(context, builder, start, start_limit)
    vector = ir.VectorType(view.data.type.pointee, LANE_COUNT)
    return builder.bitcast(builder.gep(view.data, [start]), vector.as_pointer())


def _broadcast_scalar(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, LANE_COUNT)(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), LANE_COUNT)(None))


@extending.intrinsic
def sum_minima(typing_context: Any, block: Any, offsets: Any, limits: Any, sums: Any) -> Any:
    """Set `sums[lane] = sum(min(block[offsets[i] + lane], limits[i]))`, over bytes. Each sum must fit 16 bits."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        starts, caps = (context.make_array(signature.args[i])(context, builder, args[i]) for i in (1, 2))
        wide = ir.VectorType(ir.IntType(16), LANE_COUNT)
        total = cgutils.alloca_once_value(builder, wide(None))
        with cgutils.for_range(builder, builder.extract_value(starts.shape, 0)) as loop:
            cgutils.do_boundscheck(context, builder, loop.index, builder.extract_value(caps.shape, 0))
            start, cap = (builder.load(builder.gep(array.data, [loop.index])) for array in (starts, caps))
            stored = builder.load(_get_vector_pointer(context, builder, block, args[0], start), align=1)
            caps_by_lane = _broadcast_scalar(builder, cap)
            minima = builder.select(builder.icmp_unsigned("<", stored, caps_by_lane), stored, caps_by_lane)
            builder.store(builder.add(builder.load(total), builder.zext(minima, wide)), total)
        target = _get_vector_pointer(context, builder, sums, args[3], ir.IntType(64)(0))
        builder.store(builder.zext(builder.load(total), target.type.pointee), target, align=4)

    return types.void(block, offsets, limits, sums), generate


@extending.intrinsic
def compute_lane_maxima(typing_context: Any, values: Any, block_count: Any, maxima: Any) -> Any:
    """Set `maxima[lane] = max(-1, *values[lane : block_count * LANE_COUNT : LANE_COUNT])`, over 32-bit integers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        running_maxima = cgutils.alloca_once_value(builder, _broadcast_scalar(builder, ir.IntType(32)(-1)))
        with cgutils.for_range(builder, args[1]) as loop:
            start = builder.mul(loop.index, args[1].type(LANE_COUNT))
            old = builder.load(running_maxima)
            new = builder.load(_get_vector_pointer(context, builder, values, args[0], start), align=4)
            builder.store(builder.select(builder.icmp_signed(">", new, old), new, old), running_maxima)
        builder.store(
            builder.load(running_maxima),
            _get_vector_pointer(context, builder, maxima, args[2], args[1].type(0)),
            align=4,
        )

    return types.void(values, types.int64, maxima), generate


@extending.intrinsic
def mask_greater_equal(typing_context: Any, values: Any, start: Any, bound: Any) -> Any:
    """Return a bit mask of the `LANE_COUNT` 32-bit integers from `values[start]` that are at least `bound`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        block = builder.load(_get_vector_pointer(context, builder, values, args[0], args[1]), align=4)
        return builder.bitcast(
            builder.icmp_signed(">=", block, _broadcast_scalar(builder, args[2])), ir.IntType(LANE_COUNT)
        )

    return types.int64(values, types.int64, types.int32), generate


@extending.intrinsic
def mask_in_range(typing_context: Any, values: Any, low: Any, high: Any) -> Any:
    """Return a bit mask of the first `LANE_COUNT` 32-bit floats that lie in [`low`, `high`]."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        block = builder.load(_get_vector_pointer(context, builder, values, args[0], ir.IntType(64)(0)), align=4)
        bits = ir.IntType(LANE_COUNT)
        above = builder.bitcast(builder.fcmp_ordered(">=", block, _broadcast_scalar(builder, args[1])), bits)
        below = builder.bitcast(builder.fcmp_ordered("<=", block, _broadcast_scalar(builder, args[2])), bits)
        return builder.and_(above, below)

    return types.int64(values, types.float32, types.float32), generate


@extending.intrinsic
def count_set_bits(typing_context: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, args: builder.ctpop(args[0])


@kernel
def exp_in_place(values: F64) -> None:
    """Replace each value, at most 700, by its exponential. The relative error is under 1e-13; the floor is 1e-304."""
    for i in range(len(values)):
        value = max(values[i], -700.0)
        exponent = int(value / _LN2 + 1023.5)
        remainder = value - (exponent - 1023) * _LN2
        total = 0.0
        for coefficient in _EXP_SERIES:
            total = total * remainder + coefficient
        values[i] = total * _bits_to_float(exponent << 52)


@kernel
def log_in_place(values: F64) -> None:
    """Replace each positive value by its logarithm. The error is under 1e-13."""
    for i in range(len(values)):
        bits = float_to_bits(values[i])
        exponent = (bits - _SQRT_HALF_BITS) >> 52
        remainder = _bits_to_float(bits - (exponent << 52))
        ratio = (remainder - 1) / (remainder + 1)
        total = 0.0
        for coefficient in _LOG_SERIES:
            total = total * (ratio * ratio) + coefficient
        values[i] = total * ratio + exponent * _LN2


@extending.intrinsic
def _bits_to_float(typing_context: Any, bits: Any) -> Any:
    return types.float64(types.int64), lambda context, builder, _, args: builder.bitcast(args[0], ir.DoubleType())


@extending.intrinsic
def float_to_bits(typing_context: Any, value: Any) -> Any:
    return types.int64(types.float64), lambda context, builder, _, args: builder.bitcast(args[0], ir.IntType(64))


@extending.intrinsic
def count_trailing_zeros(typing_context: Any, word: Any) -> Any:
    """Return the index of the lowest set bit of `word`, which must not be 0."""
    return types.int64(types.int64), lambda context, builder, _, args: builder.cttz(args[0], cgutils.true_bit)


@extending.intrinsic
def get_bit_length(typing_context: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sub(args[0].type(64), builder.ctlz(args[0], cgutils.false_bit))

    return types.int64(types.int64), generate


@extending.intrinsic
def count_common_bits(typing_context: Any, sets: Any, a: Any, b: Any, c: Any, first: Any) -> Any:
    """Return the number of bits set in all of the rows `a`, `b` and `c` of `sets`, from block `first` on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(sets)(context, builder, args[0])
        word = ir.IntType(64)
        block = ir.VectorType(word, BITSET_BLOCK_WORDS)
        block_count = builder.udiv(builder.extract_value(array.shape, 1), word(BITSET_BLOCK_WORDS))
        data = builder.bitcast(array.data, block.as_pointer())
        total = cgutils.alloca_once_value(builder, block(None))

        def call(name: str, result: Any, value: Any) -> Any:
            function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, [block]), name)
            return builder.call(function, [value])

        # These checks cover the loop, which stays within the whole blocks of three rows.
        for row in args[1:4]:
            cgutils.do_boundscheck(context, builder, row, builder.extract_value(array.shape, 0))
        cgutils.do_boundscheck(context, builder, args[4], builder.add(block_count, word(1)))
        with cgutils.for_range(builder, block_count, start=args[4]) as loop:
            indices = (builder.add(builder.mul(row, block_count), loop.index) for row in args[1:4])
            shared = functools.reduce(
                builder.and_, (builder.load(builder.gep(data, [index]), align=8) for index in indices)
            )
            builder.store(
                builder.add(builder.load(total), call(f"llvm.ctpop.v{BITSET_BLOCK_WORDS}i64", block, shared)), total
            )
        return call(f"llvm.vector.reduce.add.v{BITSET_BLOCK_WORDS}i64", word, builder.load(total))

    return types.int64(sets, *[types.int64] * 4), generate
