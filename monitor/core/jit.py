"""How hot loops are compiled, and the few vector instructions that numba does not find itself."""

import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import extending

Function = TypeVar("Function", bound=Callable[..., Any])


def intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    """numba passes the first argument itself, which its own annotations do not say."""
    return extending.intrinsic(function)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def kernel(function: Function) -> Function:
    """Compile a loop that releases the GIL, so that threads and the web server run beside it."""
    try:
        return cast(Function, numba.njit(function, nogil=True, error_model="numpy", cache=True))
    except RuntimeError:  # Nowhere to write the cache, as in a read-only container.
        return cast(Function, numba.njit(function, nogil=True, error_model="numpy"))


def inlined(function: Function) -> Function:
    return cast(Function, numba.njit(function, inline="always"))


def _vector_at(context: Any, builder: Any, kind: Any, array: Any, offset: Any, width: int) -> Any:
    start = builder.gep(context.make_array(kind)(context, builder, array).data, [offset])
    return builder.bitcast(start, ir.VectorType(ir.FloatType(), width).as_pointer())


def _splat(builder: Any, scalar: Any, width: int) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, width), None)
    first = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    everywhere = ir.Constant(ir.VectorType(ir.IntType(32), width), None)
    return builder.shuffle_vector(first, empty, everywhere)


@intrinsic
def add_entries(typing: Any, lanes: Any, target: Any, at: Any, source: Any, entries: Any) -> Any:
    """`target[at] += source[e]` for each e in a tuple; an entry is `len(lanes)` float32 wide.

    The width travels as a tuple's length because numba then compiles one version per width.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def entry(kind: Any, array: Any, index: Any) -> Any:
            offset = builder.mul(index, index.type(len(lanes)))
            return _vector_at(context, builder, kind, array, offset, len(lanes))

        place = entry(target, args[1], args[2])
        total = builder.load(place, align=4)
        for number in range(len(entries)):
            index = builder.extract_value(args[4], number)
            total = builder.fadd(total, builder.load(entry(source, args[3], index), align=4))
        builder.store(total, place, align=4)

    return numba.void(lanes, target, numba.int64, source, entries), emit


@intrinsic
def add_scaled(typing: Any, lanes: Any, target: Any, at: Any, source: Any, entry: Any, scale: Any) -> Any:
    """`target[at] += scale * source[entry]`, on entries as in `add_entries`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        width = len(lanes)
        to, origin = (builder.mul(index, index.type(width)) for index in (args[2], args[4]))
        place = _vector_at(context, builder, target, args[1], to, width)
        value = builder.load(_vector_at(context, builder, source, args[3], origin, width), align=4)
        value = builder.fmul(value, _splat(builder, args[5], width))
        builder.store(builder.fadd(builder.load(place, align=4), value), place, align=4)

    return numba.void(lanes, target, numba.int64, source, numba.int64, numba.float32), emit


@intrinsic
def add_where(typing: Any, target: Any, bits: Any, amount: Any) -> Any:
    """`target[j] += amount` for each set bit j; `target` is float32, one cell per bit."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        width = bits.bitwidth
        place = _vector_at(context, builder, target, args[0], ir.IntType(64)(0), width)
        old = builder.load(place, align=4)
        chosen = builder.bitcast(args[1], ir.VectorType(ir.IntType(1), width))
        new = builder.fadd(old, _splat(builder, args[2], width))
        builder.store(builder.select(chosen, new, old), place, align=4)

    return numba.void(target, bits, numba.float32), emit


@intrinsic
def count_bits(typing: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return numba.int64(numba.uint64), emit


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The position of the lowest set bit; `bits` must not be zero."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(1))

    return numba.int64(numba.uint64), emit
