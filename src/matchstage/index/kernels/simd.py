"""SIMD operations for Numba kernels. A register holds WIDTH values, which are called its lanes.

LLVM vectorises a simple loop, but does not keep eight sums in registers or pack the lanes that pass
a test. These operations say so directly, in portable LLVM IR. A kernel calls each one without its
first parameter. `at` counts elements from the start of an array, and nothing checks bounds.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.extending import intrinsic, models, register_model


def _cpu_features(settings: Any) -> str:
    """Returns the features that Numba compiles for, after NUMBA_CPU_FEATURES and the like."""
    if settings.CPU_FEATURES is not None:
        return str(settings.CPU_FEATURES)
    try:
        return str(binding.get_host_cpu_features().flatten()) if settings.ENABLE_AVX else ""
    except RuntimeError:  # LLVM cannot read them on every platform.
        return ""


_FEATURES = _cpu_features(config)
WIDTH = 16 if "+avx512f" in _FEATURES else 8

_FLOAT, _BYTE, _INT, _LONG = ir.FloatType(), ir.IntType(8), ir.IntType(32), ir.IntType(64)
_FLOATS, _INTS, _BYTES, _FLAGS = (
    ir.VectorType(each, WIDTH) for each in (_FLOAT, _INT, _BYTE, ir.IntType(1))
)


class _Register(types.Type):
    """The type of WIDTH float32 values, or of the bits of as many int32 values."""


_REGISTER = _Register(f"simd{WIDTH}")
register_model(_Register)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _operation(result: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Makes an intrinsic. It gets arrays as pointers, integers as int64, floats in every lane."""

    def define(emit: Callable[..., Any]) -> Callable[..., Any]:
        def lower(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            def convert(kind: Any, value: Any) -> Any:
                if isinstance(kind, types.Array):
                    return context.make_array(kind)(context, builder, value).data
                if isinstance(kind, types.Float):
                    return _broadcast(builder, context.cast(builder, value, kind, types.float32))
                return (
                    value if kind == _REGISTER else context.cast(builder, value, kind, types.int64)
                )

            values = [builder.extract_value(packed[0], at) for at in range(len(signature.args[0]))]
            made = emit(builder, *map(convert, signature.args[0], values, strict=True))
            return context.get_dummy_value() if result == types.none else made

        def typed(_: Any, *arguments: Any) -> Any:
            return result(types.StarArgTuple.from_types(arguments)), lower

        return intrinsic(typed)

    return define


def _broadcast(builder: Any, value: Any) -> Any:
    empty = ir.VectorType(value.type, WIDTH)(None)
    return builder.shuffle_vector(builder.insert_element(empty, value, _INT(0)), empty, _INTS(None))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(builder.module.declare_intrinsic(name, fnty=kind), arguments)


def _pointer(builder: Any, array: Any, at: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(array, [at]), kind.as_pointer())


def _first(builder: Any, count: Any) -> Any:
    counts = _broadcast(builder, builder.trunc(count, _INT))
    return builder.icmp_signed("<", _INTS(list(range(WIDTH))), counts)


def _bits(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(WIDTH)), _LONG)


def _flags(builder: Any, bits: Any) -> Any:
    return builder.bitcast(builder.trunc(bits, ir.IntType(WIDTH)), _FLAGS)


def _packing_table(module: Any) -> Any:
    """Adds a constant to the module: for each bit mask, the numbers of its set bits."""
    lanes = bytearray().join(
        bytes(lane for lane in range(WIDTH) if mask >> lane & 1).ljust(WIDTH, b"\0")
        for mask in range(2**WIDTH)
    )
    kind = ir.ArrayType(_BYTE, len(lanes))
    table = ir.GlobalVariable(module, kind, module.get_unique_name("packing_table"))
    table.linkage, table.global_constant, table.initializer = "internal", True, kind(lanes)
    return table


@_operation(_REGISTER)
def load(builder: Any, array: Any, at: Any) -> Any:
    return builder.load(_pointer(builder, array, at, _FLOATS), align=4)


@_operation(_REGISTER)
def load_first(builder: Any, array: Any, at: Any, count: Any) -> Any:
    """Loads `count` values and fills up with zeros. Memory after them is not touched."""
    pointer, flags = _pointer(builder, array, at, _FLOATS), _first(builder, count)
    return _call(
        builder, f"llvm.masked.load.v{WIDTH}f32.p0", _FLOATS, pointer, _INT(4), flags, _FLOATS(None)
    )


@_operation(types.int64)
def first_mask(builder: Any, count: Any) -> Any:
    """Returns the bit mask of the first `count` lanes."""
    return _bits(builder, _first(builder, count))


@_operation(_REGISTER)
def load_bytes(builder: Any, array: Any, at: Any) -> Any:
    """Loads signed bytes as floats."""
    codes = builder.load(_pointer(builder, array, at, _BYTES), align=1)
    return builder.sitofp(codes, _FLOATS)


@_operation(_REGISTER)
def load_splat(builder: Any, array: Any, at: Any) -> Any:
    """Loads one element into every lane."""
    return _broadcast(builder, builder.load(builder.gep(array, [at])))


@_operation(_REGISTER)
def splat(_: Any, value: Any) -> Any:
    """Puts one float into every lane."""
    return value


@_operation(_REGISTER)
def count_from(builder: Any, first: Any) -> Any:
    """Returns first, first + 1, ... as int32."""
    firsts = _broadcast(builder, builder.trunc(first, _INT))
    return builder.bitcast(builder.add(firsts, _INTS(list(range(WIDTH)))), _FLOATS)


@_operation(types.none)
def store(builder: Any, array: Any, at: Any, values: Any) -> None:
    builder.store(values, _pointer(builder, array, at, _FLOATS), align=4)


@_operation(types.none)
def store_masked(builder: Any, array: Any, at: Any, values: Any, bits: Any) -> None:
    """Stores the lanes whose bit is set, side by side. Up to WIDTH elements may be overwritten.

    Without AVX-512, LLVM's own packing would take a branch for each lane.
    """
    if "+avx512f" in _FEATURES:
        name, pointer = (
            f"llvm.masked.compressstore.v{WIDTH}f32",
            _pointer(builder, array, at, _FLOAT),
        )
        _call(builder, name, ir.VoidType(), values, pointer, _flags(builder, bits))
    elif "+avx2" in _FEATURES:
        table = builder.bitcast(_packing_table(builder.module), _BYTE.as_pointer())
        at_bits = builder.mul(bits, _LONG(WIDTH))
        order = builder.load(_pointer(builder, table, at_bits, _BYTES), align=1)
        packed = _call(builder, "llvm.x86.avx2.permps", _FLOATS, values, builder.zext(order, _INTS))
        builder.store(packed, _pointer(builder, array, at, _FLOATS), align=4)
    else:
        for lane in range(WIDTH):
            value = builder.extract_element(values, _INT(lane))
            builder.store(value, _pointer(builder, array, at, _FLOAT))
            at = builder.add(at, builder.and_(builder.lshr(bits, _LONG(lane)), _LONG(1)))


@_operation(_REGISTER)
def fma(builder: Any, x: Any, y: Any, z: Any) -> Any:
    """Returns x·y + z."""
    return _call(builder, f"llvm.fmuladd.v{WIDTH}f32", _FLOATS, x, y, z)


@_operation(types.int64)
def above(builder: Any, x: Any, y: Any) -> Any:
    """Returns the bit mask of the lanes where x > y."""
    return _bits(builder, builder.fcmp_ordered(">", x, y))


@_operation(_REGISTER)
def where_above(builder: Any, x: Any, y: Any, then: Any, otherwise: Any) -> Any:
    """Takes `then` in the lanes where x > y, and `otherwise` in the rest."""
    return builder.select(builder.fcmp_ordered(">", x, y), then, otherwise)


@_operation(_REGISTER)
def add_above(builder: Any, counts: Any, x: Any, y: Any) -> Any:
    """Adds one to the int32 count of each lane where x > y."""
    minus_ones = builder.sext(builder.fcmp_ordered(">", x, y), _INTS)
    return builder.bitcast(builder.sub(builder.bitcast(counts, _INTS), minus_ones), _FLOATS)


@_operation(types.int64)
def sum_counts(builder: Any, counts: Any) -> Any:
    """Returns the sum of the int32 counts."""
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
    pointer = _pointer(builder, array, at, _BYTE)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _INT(0), _INT(3), _INT(1))
