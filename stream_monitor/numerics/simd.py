"""A SIMD vector of sixteen float32 lanes, for the compiled functions of this package only.

The matrices here are too small for BLAS, and their loops too short for the compiler to vectorise.
So sixteen problems are solved in parallel, along the last axis of each array. No lane affects
another, so a result does not depend on its index in a batch.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import ArrayLike

from stream_monitor.arrays import FloatArray
from stream_monitor.numerics.jit import INLINE_OPTIONS

LANE_COUNT = 16

_IR_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)
_SQUARE_ROOT = f"llvm.sqrt.v{LANE_COUNT}f32"
_ROW, _INDICES = types.float32[::1], types.uint32[::1]


class _VectorType(types.Type):
    pass


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        super().__init__(manager, vector, _IR_VECTOR)


_VECTOR = _VectorType("Vector")
# numba supplies the first argument, and the function returns a signature and an IR generator.
_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic


def allocate_aligned(*shape: int) -> FloatArray:
    """Zeros in float32, aligned so that no vector crosses a cache line."""
    size = math.prod(shape)
    buffer = np.zeros(size + LANE_COUNT, np.float32)
    start = -(buffer.__array_interface__["data"][0] // buffer.itemsize) % LANE_COUNT
    return buffer[start : start + size].reshape(shape)


def pad_to_lanes(values: ArrayLike) -> FloatArray:
    """An aligned float32 copy, with the last axis zero-padded to a multiple of `LANE_COUNT`."""
    array = np.asarray(values, np.float32)
    out = allocate_aligned(*array.shape[:-1], array.shape[-1] + -array.shape[-1] % LANE_COUNT)
    out[..., : array.shape[-1]] = array
    return out


def _get_vector_pointer(context: Any, builder: Any, row: Any) -> Any:
    data = context.make_array(_ROW)(context, builder, row).data
    return builder.bitcast(data, _IR_VECTOR.as_pointer())


@_intrinsic
def load_vector(_: Any, row: Any) -> Any:
    """The first `LANE_COUNT` elements of a contiguous `row`, with no bounds check."""

    def generate_ir(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(
            _get_vector_pointer(context, builder, values[0]), align=4, typ=_IR_VECTOR
        )

    return _VECTOR(_ROW), generate_ir


@_intrinsic
def store_vector(_: Any, row: Any, vector: Any) -> Any:
    def generate_ir(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[1], _get_vector_pointer(context, builder, values[0]), align=4)

    return types.void(_ROW, _VECTOR), generate_ir


@_intrinsic
def gather_vector(_: Any, array: Any, indices: Any) -> Any:
    """The elements at `LANE_COUNT` flat `indices` of a contiguous `array`."""
    signature_type = array.copy(dtype=types.float32, layout="C")

    def generate_ir(context: Any, builder: Any, _: Any, values: Any) -> Any:
        data = context.make_array(signature_type)(context, builder, values[0]).data
        indices, vector = (
            context.make_array(_INDICES)(context, builder, values[1]).data,
            _IR_VECTOR(None),
        )
        for lane in map(ir.IntType(32), range(LANE_COUNT)):
            index = builder.zext(builder.load(builder.gep(indices, [lane])), ir.IntType(64))
            vector = builder.insert_element(vector, builder.load(builder.gep(data, [index])), lane)
        return vector

    return _VECTOR(signature_type, _INDICES), generate_ir


@_intrinsic
def broadcast(_: Any, number: Any) -> Any:
    """A vector with `number` in every lane. A vector argument is returned unchanged."""

    def generate_ir(context: Any, builder: Any, _: Any, values: Any) -> Any:
        if number == _VECTOR:
            return values[0]
        scalar = context.cast(builder, values[0], number, types.float32)
        first = builder.insert_element(_IR_VECTOR(None), scalar, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANE_COUNT)(None))

    return _VECTOR(number), generate_ir


@_intrinsic
def compute_sqrt(_: Any, vector: Any) -> Any:
    def generate_ir(_: Any, builder: Any, __: Any, values: Any) -> Any:
        signature_type = ir.FunctionType(_IR_VECTOR, [_IR_VECTOR])
        return builder.call(
            get_or_insert_function(builder.module, signature_type, _SQUARE_ROOT), values
        )

    return _VECTOR(_VECTOR), generate_ir


def _overload_operator(
    function: Callable[..., Any], instruction: Callable[[Any, Any, Any], Any]
) -> None:
    """Let the binary `function` take two vectors, or a vector and a scalar."""

    @_intrinsic
    def apply_instruction(_: Any, left: Any, right: Any) -> Any:
        return _VECTOR(_VECTOR, _VECTOR), lambda _, builder, __, values: instruction(
            builder, *values
        )

    def apply_to_vectors(left: Any, right: Any) -> Any:
        return apply_instruction(broadcast(left), broadcast(right))

    @overload(function, jit_options=INLINE_OPTIONS)
    def select_implementation(left: Any, right: Any) -> Any:
        return apply_to_vectors if _VECTOR in (left, right) else None


_FUSED = ("contract",)  # allows fused multiply-add
for _function in (operator.add, operator.iadd):
    _overload_operator(_function, lambda builder, a, b: builder.fadd(a, b, flags=_FUSED))
for _function in (operator.sub, operator.isub):
    _overload_operator(_function, lambda builder, a, b: builder.fsub(a, b, flags=_FUSED))
for _function in (operator.mul, operator.imul):
    _overload_operator(_function, lambda builder, a, b: builder.fmul(a, b, flags=_FUSED))
_overload_operator(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_overload_operator(max, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", b, a), b, a))
