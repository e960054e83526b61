"""A SIMD vector of `LANES` float32 values for kernels, since numba vectorises only long loops.

Vectors support `+`, `-`, `*` and `/`. Every operation is lane-wise and broadcasts scalar operands. With only scalar
operands, a function returns a float32 scalar that is rounded as a lane is. Offsets index `array.flat` of a C-contiguous
float32 array, and are not bounds-checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
"""One cache line."""

type Vector = Any

_IR_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(f"float32x{LANES}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _VectorType) -> None:
        super().__init__(manager, numba_type, _IR_VECTOR)


_VECTOR = _VectorType()


def _declare_intrinsic(typing_function: Callable[..., Any]) -> Callable[..., Any]:
    """Return numba's `intrinsic`, typed for callers, which omit the first parameter."""
    return intrinsic(typing_function)


def _convert_operand(context: Any, builder: Any, value: Any, source_type: Any, target_type: Any) -> Any:
    if source_type == _VECTOR:
        return value
    value = context.cast(builder, value, source_type, types.float32)
    if target_type == types.float32:
        return value
    first_lane = builder.insert_element(_IR_VECTOR(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first_lane, first_lane, ir.VectorType(ir.IntType(32), LANES)(None))


def _build_operation(emit: Callable[..., Any], *operand_types: Any, result_type: Any = None) -> Any:
    """Return the signature and code generator of an intrinsic that calls `emit(builder, *operands)`."""
    common_type = _VECTOR if _VECTOR in operand_types else types.float32

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        return emit(builder, *(_convert_operand(context, builder, *pair, common_type) for pair in pairs))

    return (result_type or common_type)(*operand_types), generate_code


def _call_llvm_intrinsic(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *operands: Any) -> Any:
        ir_type = operands[0].type
        suffix = f"v{LANES}f32" if ir_type == _IR_VECTOR else "f32"
        function_type = ir.FunctionType(ir_type, [ir_type] * len(operands))
        function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}.{suffix}")
        return builder.call(function, operands)

    return emit


def _emit_selection(builder: Any, left: Any, right: Any, if_greater: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), if_greater, otherwise)


def _get_element_pointer(context: Any, builder: Any, signature: Any, arguments: Any, pointee: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), pointee.as_pointer())


def _is_float32_buffer(array: Any) -> bool:
    return isinstance(array, types.Array) and array.layout == "C" and array.dtype == types.float32


@_declare_intrinsic
def load_vector(_: Any, array: Any, offset: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_element_pointer(context, builder, signature, arguments, _IR_VECTOR), align=4)

    return (_VECTOR(array, types.int64), generate_code) if _is_float32_buffer(array) else None


@_declare_intrinsic
def store_vector(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _get_element_pointer(context, builder, signature, arguments, _IR_VECTOR), align=4)
        return context.get_dummy_value()

    return (types.void(array, types.int64, _VECTOR), generate_code) if _is_float32_buffer(array) else None


@_declare_intrinsic
def prefetch_line(_: Any, array: Any, offset: Any) -> Any:
    """Request the cache line at `offset` into the L2 cache. An `offset` outside `array` is harmless."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, int32 = _get_element_pointer(context, builder, signature, arguments, ir.IntType(8)), ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [pointer, int32(0), int32(2), int32(1)])
        return context.get_dummy_value()

    return types.void(array, types.int64), generate_code


@_declare_intrinsic
def broadcast_scalar(_: Any, value: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _convert_operand(context, builder, arguments[0], signature.args[0], _VECTOR)

    return _VECTOR(value), generate_code


@_declare_intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """Return `left * right + addend`, rounded once on a processor with FMA instructions."""
    return _build_operation(_call_llvm_intrinsic("fmuladd"), left, right, addend)


@_declare_intrinsic
def compute_sqrt(_: Any, value: Any) -> Any:
    return _build_operation(_call_llvm_intrinsic("sqrt"), value)


@_declare_intrinsic
def compute_abs(_: Any, value: Any) -> Any:
    return _build_operation(_call_llvm_intrinsic("fabs"), value)


@_declare_intrinsic
def select_if_greater(_: Any, left: Any, right: Any, if_greater: Any, otherwise: Any) -> Any:
    """Return `if_greater if left > right else otherwise`."""
    return _build_operation(_emit_selection, left, right, if_greater, otherwise)


@_declare_intrinsic
def select_max(_: Any, left: Any, right: Any) -> Any:
    """Return the greater operand, or `right` if either is NaN."""
    return _build_operation(lambda builder, a, b: _emit_selection(builder, a, b, a, b), left, right)


@_declare_intrinsic
def select_min(_: Any, left: Any, right: Any) -> Any:
    """Return the lesser operand, or `right` if either is NaN."""
    return _build_operation(lambda builder, a, b: _emit_selection(builder, b, a, a, b), left, right)


@_declare_intrinsic
def add_to_exponent(_: Any, value: Any, source: Any) -> Any:
    """Multiply `value` by 2**n, where n is the signed integer in the low 9 mantissa bits of `source`."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        integers = ir.VectorType(ir.IntType(32), LANES) if a.type == _IR_VECTOR else ir.IntType(32)
        increment = builder.shl(builder.bitcast(b, integers), integers(23))
        return builder.bitcast(builder.add(builder.bitcast(a, integers), increment), a.type)

    return _build_operation(emit, value, source)


@_declare_intrinsic
def find_greater_lanes(_: Any, left: Any, right: Any) -> Any:
    """Return a bit mask of the lanes where `left > right`. At least one operand must be a vector."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        return builder.zext(builder.bitcast(builder.fcmp_ordered(">", a, b), ir.IntType(LANES)), ir.IntType(64))

    return _build_operation(emit, left, right, result_type=types.int64)


def _register_operator(python_operator: Callable[..., Any], emit: Callable[..., Any]) -> None:
    @type_callable(python_operator)
    def create_typer(_: Any) -> Any:
        return lambda left, right: _VECTOR if _VECTOR in (left, right) else None

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _build_operation(emit, *signature.args)[1](context, builder, signature, arguments)

    for operand_types in ((_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)):
        lower_builtin(python_operator, *operand_types)(generate_code)


_register_operator(operator.add, ir.IRBuilder.fadd)
_register_operator(operator.iadd, ir.IRBuilder.fadd)
_register_operator(operator.sub, ir.IRBuilder.fsub)
_register_operator(operator.mul, ir.IRBuilder.fmul)
_register_operator(operator.truediv, ir.IRBuilder.fdiv)
