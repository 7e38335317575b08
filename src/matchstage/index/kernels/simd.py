"""Vector registers for Numba kernels.

LLVM will vectorise a simple loop, but will not keep eight sums in registers or pack the lanes that
pass a test. These operations say so directly, in portable IR. Each is called without its first
parameter. `at` counts elements from an array's start, and nothing checks bounds.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, codegen, config, types
from numba.extending import intrinsic, models, register_model

_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES  # type: ignore[attr-defined]
WIDTH = 16 if "+avx512f" in _FEATURES else 8

_FLOAT, _BYTE, _INT, _LONG = ir.FloatType(), ir.IntType(8), ir.IntType(32), ir.IntType(64)
_FLOATS, _INTS, _BYTES, _FLAGS = (
    ir.VectorType(each, WIDTH) for each in (_FLOAT, _INT, _BYTE, ir.IntType(1))
)


class _Lanes(types.Type):
    """WIDTH float32 values, or the bits of as many int32 values."""


_LANES = _Lanes(f"lanes{WIDTH}")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _operation(result: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Arrays arrive as pointers, whole numbers as int64, and floats in every lane."""

    def define(emit: Callable[..., Any]) -> Callable[..., Any]:
        def lower(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            def convert(kind: Any, value: Any) -> Any:
                if isinstance(kind, types.Array):
                    return context.make_array(kind)(context, builder, value).data
                if isinstance(kind, types.Float):
                    return _everywhere(builder, context.cast(builder, value, kind, types.float32))
                return value if kind == _LANES else context.cast(builder, value, kind, types.int64)

            values = cgutils.unpack_tuple(builder, packed[0])
            made = emit(builder, *map(convert, signature.args[0], values, strict=True))
            return context.get_dummy_value() if result == types.none else made

        def typed(_: Any, *arguments: Any) -> Any:
            return result(types.StarArgTuple.from_types(arguments)), lower

        return intrinsic(typed)

    return define


def _everywhere(builder: Any, value: Any) -> Any:
    empty = ir.VectorType(value.type, WIDTH)(None)
    return builder.shuffle_vector(builder.insert_element(empty, value, _INT(0)), empty, _INTS(None))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _place(builder: Any, array: Any, at: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(array, [at]), kind.as_pointer())


def _first(builder: Any, count: Any) -> Any:
    counts = _everywhere(builder, builder.trunc(count, _INT))
    return builder.icmp_signed("<", _INTS(list(range(WIDTH))), counts)


def _bits(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(WIDTH)), _LONG)


def _flags(builder: Any, bits: Any) -> Any:
    return builder.bitcast(builder.trunc(bits, ir.IntType(WIDTH)), _FLAGS)


@_operation(_LANES)
def load(builder: Any, array: Any, at: Any) -> Any:
    return builder.load(_place(builder, array, at, _FLOATS), align=4)


@_operation(_LANES)
def load_first(builder: Any, array: Any, at: Any, count: Any) -> Any:
    """Zeros after the first `count` lanes, whose memory is not touched."""
    place, flags = _place(builder, array, at, _FLOATS), _first(builder, count)
    return _call(
        builder, f"llvm.masked.load.v{WIDTH}f32.p0", _FLOATS, place, _INT(4), flags, _FLOATS(None)
    )


@_operation(types.int64)
def first_lanes(builder: Any, count: Any) -> Any:
    """A bit for each."""
    return _bits(builder, _first(builder, count))


@_operation(_LANES)
def load_bytes(builder: Any, array: Any, at: Any) -> Any:
    codes = builder.load(_place(builder, array, at, _BYTES), align=1)
    return builder.sitofp(codes, _FLOATS)


@_operation(_LANES)
def repeat(builder: Any, array: Any, at: Any) -> Any:
    """One element in every lane."""
    return _everywhere(builder, builder.load(builder.gep(array, [at])))


@_operation(_LANES)
def splat(_: Any, value: Any) -> Any:
    return value


@_operation(_LANES)
def count_from(builder: Any, first: Any) -> Any:
    """first, first + 1, ... as int32."""
    firsts = _everywhere(builder, builder.trunc(first, _INT))
    return builder.bitcast(builder.add(firsts, _INTS(list(range(WIDTH)))), _FLOATS)


@_operation(types.none)
def store(builder: Any, array: Any, at: Any, values: Any) -> None:
    builder.store(values, _place(builder, array, at, _FLOATS), align=4)


@_operation(types.none)
def store_chosen(builder: Any, array: Any, at: Any, values: Any, bits: Any) -> None:
    """The lanes whose bit is set, side by side. The rest of WIDTH places may be overwritten.

    Without AVX-512, LLVM's own packing would take a branch for each lane.
    """
    if "+avx512f" in _FEATURES:
        name, place = f"llvm.masked.compressstore.v{WIDTH}f32", _place(builder, array, at, _FLOAT)
        _call(builder, name, ir.VoidType(), values, place, _flags(builder, bits))
    elif "+avx2" in _FEATURES:
        lanes = bytearray().join(
            bytes(lane for lane in range(WIDTH) if chosen >> lane & 1).ljust(WIDTH, b"\0")
            for chosen in range(2**WIDTH)
        )
        table = cgutils.global_constant(builder, "chosen_lanes", cgutils.make_bytearray(lanes))
        table, at_bits = builder.bitcast(table, _BYTE.as_pointer()), builder.mul(bits, _LONG(WIDTH))
        order = builder.load(_place(builder, table, at_bits, _BYTES), align=1)
        packed = _call(builder, "llvm.x86.avx2.permps", _FLOATS, values, builder.zext(order, _INTS))
        builder.store(packed, _place(builder, array, at, _FLOATS), align=4)
    else:
        for lane in range(WIDTH):
            value = builder.extract_element(values, _INT(lane))
            builder.store(value, _place(builder, array, at, _FLOAT))
            at = builder.add(at, builder.and_(builder.lshr(bits, _LONG(lane)), _LONG(1)))


@_operation(_LANES)
def fma(builder: Any, x: Any, y: Any, z: Any) -> Any:
    """x·y + z."""
    return _call(builder, f"llvm.fmuladd.v{WIDTH}f32", _FLOATS, x, y, z)


@_operation(types.int64)
def above(builder: Any, x: Any, y: Any) -> Any:
    """A bit for each lane where x > y."""
    return _bits(builder, builder.fcmp_ordered(">", x, y))


@_operation(_LANES)
def where_above(builder: Any, x: Any, y: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", x, y), then, otherwise)


@_operation(_LANES)
def tally(builder: Any, counts: Any, x: Any, y: Any) -> Any:
    """One more, as int32, in each lane where x > y."""
    minus_ones = builder.sext(builder.fcmp_ordered(">", x, y), _INTS)
    return builder.bitcast(builder.sub(builder.bitcast(counts, _INTS), minus_ones), _FLOATS)


@_operation(types.int64)
def tallied(builder: Any, counts: Any) -> Any:
    name = f"llvm.vector.reduce.add.v{WIDTH}i32"
    return builder.zext(_call(builder, name, _INT, builder.bitcast(counts, _INTS)), _LONG)


@_operation(types.float32)
def largest(builder: Any, values: Any) -> Any:
    return _call(builder, f"llvm.vector.reduce.fmax.v{WIDTH}f32", _FLOAT, values)


@_operation(types.float32)
def total(builder: Any, values: Any) -> Any:
    call = _call(builder, f"llvm.vector.reduce.fadd.v{WIDTH}f32", _FLOAT, _FLOAT(-0.0), values)
    call.fastmath.add("reassoc")
    return call


@_operation(types.int64)
def count_bits(builder: Any, bits: Any) -> Any:
    return builder.ctpop(bits)


@_operation(types.none)
def prefetch(builder: Any, array: Any, at: Any) -> None:
    place = _place(builder, array, at, _BYTE)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), place, _INT(0), _INT(3), _INT(1))
