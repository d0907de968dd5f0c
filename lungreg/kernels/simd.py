"""Vectors of 16 lanes for kernels, emitted as portable LLVM IR.

numba vectorises simple loops by itself, but keeps no sum in a register across loops and seldom gathers. A vector
has float32 or int32 lanes and takes `+ - * /`, `^` and `&` with another vector or a number. Arrays are C-contiguous
and addressed by flat position. A load or store touches all 16 lanes, so pad the array (`padded`) or use `store_first`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
_I32, _F32 = ir.IntType(32), ir.FloatType()
_FLAGS = ("contract", "nsz")


def padded(count: int) -> int:
    """The length, in whole vectors, that holds `count` numbers."""
    return -(-count // LANES) * LANES


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"vector({dtype})")


Floats, Ints = Vector(types.float32), Vector(types.int32)


def _ir_type(vector: Vector) -> Any:
    return ir.VectorType(_F32 if vector == Floats else _I32, LANES)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, _ir_type(vector))


def _vector_of(number: Any) -> Vector:
    return Floats if isinstance(number, types.Float) else Ints


def _lanes(values: Any) -> Any:
    return ir.Constant(ir.VectorType(_I32, LANES), list(values))


def _repeat(builder: Any, value: Any) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, LANES), ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(empty, value, _I32(0)), empty, _lanes([0] * LANES))


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    return value if kind == vector else _repeat(builder, context.cast(builder, value, kind, vector.dtype))


def _call(builder: Any, name: str, answer: Any, *arguments: Any, **options: Any) -> Any:
    signature = ir.FunctionType(answer, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments, **options)


def _widened(builder: Any, values: Any, dtype: Any) -> Any:
    if dtype.bitwidth == 32:
        return values
    return (builder.sext if dtype.signed else builder.zext)(values, _ir_type(Ints))


def _address(context: Any, builder: Any, signature: Any, arguments: Any, count: Any) -> Any:
    """The address of `count` numbers at `array[position]`, checked when numba checks bounds."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    position = context.cast(builder, arguments[1], signature.args[1], types.intp)
    if context.enable_boundscheck:
        for end in (position, builder.add(position, builder.sub(count, count.type(1)))):
            cgutils.do_boundscheck(context, builder, end, array.nitems)
    element = context.get_data_type(signature.args[0].dtype)
    return builder.bitcast(builder.gep(array.data, [position]), ir.VectorType(element, LANES).as_pointer())


def _contiguous(array: Any) -> bool:
    return isinstance(array, types.Array) and array.layout == "C" and array.dtype.bitwidth <= 32


@intrinsic
def load(typing: Any, array: Any, position: Any) -> Any:
    """The 16 numbers from a flat position on. Narrow integers are widened."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, cgutils.intp_t(LANES))
        return _widened(builder, builder.load(address, align=1), array.dtype)

    return (_vector_of(array.dtype)(array, position), emit) if _contiguous(array) else None


def _narrowed(builder: Any, values: Any, dtype: Any) -> Any:
    return values if dtype.bitwidth == 32 else builder.trunc(values, ir.VectorType(ir.IntType(dtype.bitwidth), LANES))


@intrinsic
def store(typing: Any, array: Any, position: Any, values: Any) -> Any:
    """Write 16 numbers from a flat position on."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, cgutils.intp_t(LANES))
        builder.store(_narrowed(builder, arguments[2], array.dtype), address, align=1)

    fits = _contiguous(array) and values == _vector_of(array.dtype)
    return (types.void(array, position, values), emit) if fits else None


@intrinsic
def store_first(typing: Any, array: Any, position: Any, values: Any, count: Any) -> Any:
    """Write the first `count` lanes only (all of them if `count` is 16 or more)."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        wanted, full = arguments[3], cgutils.intp_t(LANES)
        whole = builder.icmp_signed(">=", wanted, full)
        address = _address(context, builder, signature, arguments, builder.select(whole, full, wanted))
        numbers = _narrowed(builder, arguments[2], array.dtype)
        with builder.if_else(whole, likely=True) as (all_lanes, some_lanes):
            with all_lanes:
                builder.store(numbers, address, align=1)
            with some_lanes:
                spill = cgutils.alloca_once_value(builder, numbers)
                cgutils.raw_memcpy(builder, address, spill, wanted, array.dtype.bitwidth // 8)

    fits = _contiguous(array) and values == _vector_of(array.dtype)
    return (types.void(array, position, values, types.intp), emit) if fits else None


@intrinsic
def gather(typing: Any, array: Any, positions: Any) -> Any:
    """The numbers at 16 flat positions."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source = context.make_array(array)(context, builder, arguments[0])
        values = ir.Constant(ir.VectorType(context.get_data_type(array.dtype), LANES), ir.Undefined)
        for lane in range(LANES):
            position = builder.zext(builder.extract_element(arguments[1], _I32(lane)), cgutils.intp_t)
            if context.enable_boundscheck:
                cgutils.do_boundscheck(context, builder, position, source.nitems)
            values = builder.insert_element(values, builder.load(builder.gep(source.data, [position])), _I32(lane))
        return _widened(builder, values, array.dtype)

    return (_vector_of(array.dtype)(array, Ints), emit) if _contiguous(array) and positions == Ints else None


@intrinsic
def gather_pair(typing: Any, array: Any, start: Any, positions: Any) -> Any:
    """The numbers at `start + positions` and those after them, with one load for both."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source = context.make_array(array)(context, builder, arguments[0])
        both = ir.IntType(2 * array.dtype.bitwidth)
        pairs = ir.Constant(ir.VectorType(both, LANES), ir.Undefined)
        for lane in range(LANES):
            position = builder.zext(builder.extract_element(arguments[2], _I32(lane)), cgutils.intp_t)
            if context.enable_boundscheck:
                second = builder.add(builder.add(position, arguments[1]), position.type(1))
                cgutils.do_boundscheck(context, builder, second, source.nitems)
            address = builder.bitcast(
                builder.gep(builder.gep(source.data, [arguments[1]]), [position]), both.as_pointer()
            )
            pairs = builder.insert_element(pairs, builder.load(address, align=1), _I32(lane))
        mixed = builder.bitcast(pairs, ir.VectorType(context.get_data_type(array.dtype), 2 * LANES))
        halves = (builder.shuffle_vector(mixed, mixed, _lanes(range(first, 2 * LANES, 2))) for first in (0, 1))
        return context.make_tuple(builder, signature.return_type, [_widened(builder, h, array.dtype) for h in halves])

    fits = _contiguous(array) and positions == Ints
    return (types.UniTuple(_vector_of(array.dtype), 2)(array, types.intp, Ints), emit) if fits else None


@intrinsic
def splat(typing: Any, number: Any) -> Any:
    """A number in every lane."""
    vector = _vector_of(number)
    return vector(number), lambda context, builder, _, given: _as_vector(context, builder, given[0], number, vector)


@intrinsic
def ramp(typing: Any) -> Any:
    """0.0, 1.0, ... 15.0."""
    return Floats(), lambda *_: ir.Constant(_ir_type(Floats), [float(lane) for lane in range(LANES)])


def _unary(answer: dict[Any, Any], emit: Callable[[Any, Any], Any]) -> Any:
    @intrinsic
    def operation(typing: Any, values: Any) -> Any:
        if values not in answer:
            return None
        return answer[values](values), lambda context, builder, _, given: emit(builder, given[0])

    return operation


def _is_float(values: Any) -> bool:
    return values.type.element == _F32


def _lesser(builder: Any, a: Any, b: Any) -> Any:
    return builder.fcmp_ordered("<", a, b) if _is_float(a) else builder.icmp_signed("<", a, b)


def _halving(combine: Callable[[Any, Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Reduce the lanes in a fixed order, so that every processor rounds alike."""

    def emit(builder: Any, values: Any) -> Any:
        for width in (8, 4, 2, 1):
            partner = builder.shuffle_vector(values, values, _lanes(lane ^ width for lane in range(LANES)))
            values = combine(builder, values, partner)
        return builder.extract_element(values, _I32(0))

    return emit


def _add(builder: Any, a: Any, b: Any) -> Any:
    return builder.fadd(a, b, flags=_FLAGS) if _is_float(a) else builder.add(a, b)


def _minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(_lesser(builder, a, b), a, b)


_LANE = {Floats: types.float32, Ints: types.int32}
to_float = _unary({Ints: Floats, Floats: Floats}, lambda b, v: v if _is_float(v) else b.sitofp(v, _ir_type(Floats)))
truncate = _unary({Floats: Ints}, lambda b, v: b.fptosi(v, _ir_type(Ints)))
absolute = _unary({Floats: Floats}, lambda b, v: _call(b, f"llvm.fabs.v{LANES}f32", v.type, v))
root = _unary({Floats: Floats}, lambda b, v: _call(b, f"llvm.sqrt.v{LANES}f32", v.type, v))
bit_count = _unary({Ints: Ints}, lambda b, v: _call(b, f"llvm.ctpop.v{LANES}i32", v.type, v))
total = _unary(_LANE, _halving(_add))
least = _unary(_LANE, _halving(_minimum))


def _binary(function: Any, emit: Callable[[Any, Any, Any], Any]) -> Any:
    """Teach numba `function` for a vector with a like vector or a number, in either order."""

    @type_callable(function)
    def typing(context: Any) -> Any:
        def answer(a: Any, b: Any) -> Any:
            vector, other = (a, b) if isinstance(a, Vector) else (b, a)
            fits = other == vector or isinstance(other, types.Number if vector == Floats else types.Integer)
            return vector if isinstance(vector, Vector) and fits else None

        return answer

    def lowering(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        given = zip(arguments, signature.args, strict=True)
        return emit(builder, *(_as_vector(context, builder, *pair, signature.return_type) for pair in given))

    for kinds in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *kinds)(lowering)
    return function


def minimum(a: Any, b: Any) -> Any:
    """The lesser of two values in each lane."""


def maximum(a: Any, b: Any) -> Any:
    """The greater of two values in each lane."""


def below(a: Any, b: Any) -> Any:
    """1 in the lanes where `a < b`, and 0 in the others."""


def _below(builder: Any, a: Any, b: Any) -> Any:
    return (builder.uitofp if _is_float(a) else builder.zext)(_lesser(builder, a, b), a.type)


_binary(minimum, _minimum)
_binary(maximum, lambda builder, a, b: builder.select(_lesser(builder, b, a), a, b))
_binary(below, _below)
for _name, _emit in {
    "add": _add,
    "sub": lambda builder, a, b: builder.fsub(a, b, flags=_FLAGS) if _is_float(a) else builder.sub(a, b),
    "mul": lambda builder, a, b: builder.fmul(a, b, flags=_FLAGS) if _is_float(a) else builder.mul(a, b),
    "truediv": lambda builder, a, b: builder.fdiv(a, b),
    "xor": lambda builder, a, b: builder.xor(a, b),
    "and": lambda builder, a, b: builder.and_(a, b),
}.items():
    _binary(getattr(operator, f"__{_name}__"), _emit)
    _binary(getattr(operator, f"__i{_name}__"), _emit)
