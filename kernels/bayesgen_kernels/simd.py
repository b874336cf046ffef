"""A SIMD vector register as a numba type, so that kernels can be written on it in plain Python.

A vector holds several numbers, each in a *lane*, and one instruction works on them all. Every operation means the same
on every CPU; only the width, `VECTOR_BYTES`, differs. Some work separately within each 16-byte *block* of a vector, as
the CPU's instructions do. Arrays are indexed flat, with no bounds check.

Each `@intrinsic` runs at compile time. It is given the numba types of its arguments, after a typing context that
callers do not pass, and returns its signature with a function that emits its LLVM instructions. Its docstring says
what those instructions do when a kernel runs.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from bayesgen_kernels.jit import cpu_features

_FEATURES = cpu_features()
VECTOR_BYTES = 64 if "avx512bw" in _FEATURES else 32 if "avx2" in _FEATURES else 16
_BITS = 8 * VECTOR_BYTES
_I8, _I16, _I32 = ir.IntType(8), ir.IntType(16), ir.IntType(32)
_X86_PREFIX = {64: "llvm.x86.avx512", 32: "llvm.x86.avx2"}.get(VECTOR_BYTES)
_X86_BYTE_PAIR_SUMS = f"{_X86_PREFIX}.{'pmaddubs.w.512' if VECTOR_BYTES == 64 else 'pmadd.ub.sw'}"
_HAS_BYTE_DOT = "avx512vnni" in _FEATURES or "avxvnni" in _FEATURES
_ARM_DOT = "llvm.aarch64.neon.sdot.v4i32.v16i8"

Vector = Any
Codegen = Callable[[Any, Any, Any, Any], Any]


class _VectorType(types.Type):
    """The numba type of one register, which has `count` lanes of `dtype`."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.count = _BITS // dtype.bitwidth
        self.is_float = isinstance(dtype, types.Float)
        super().__init__(name=f"vector({dtype})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    """This tells numba to hold a `_VectorType` as an LLVM vector."""

    def __init__(self, manager: Any, kind: _VectorType) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.count))


def _register_of(element: Any) -> Any:
    """Give the LLVM type of one full register of such elements."""
    return ir.VectorType(element, _BITS // element.width)


def _call(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    """Emit a call of the LLVM intrinsic `name`, declaring it first if necessary."""
    kind = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    """Emit a shuffle that picks the numbered lanes from two vectors laid end to end."""
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_I32, len(picks)), picks))


def _address(context: Any, builder: Any, kind: Any, args: Any, pointee: Any) -> Any:
    """Emit a pointer to one element of an array. `args` starts with the array and the index."""
    array, index = args[:2]
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), pointee.as_pointer())


def _broadcast(context: Any, builder: Any, value: Any, kind: Any, target: _VectorType) -> Any:
    """Return `value` as it is if it is a vector, and otherwise emit a vector that has it in every element."""
    if isinstance(kind, _VectorType):
        return value
    empty = ir.Constant(context.get_value_type(target), ir.Undefined)
    one = builder.insert_element(empty, context.cast(builder, value, kind, target.dtype), _I32(0))
    return _shuffle(builder, one, empty, [0] * target.count)


@intrinsic
def splat(_typing: Any, value: Any, dtype: Any) -> tuple[Any, Codegen]:
    """Make a vector with `value` in every lane."""
    kind = _VectorType(dtype.instance_type)
    return kind(value, dtype), lambda context, builder, _, args: _broadcast(context, builder, args[0], value, kind)


@intrinsic
def load(_typing: Any, array: Any, index: Any) -> tuple[Any, Codegen]:
    """Load one vector from a flat `index` of an array, which need not be aligned."""
    kind = _VectorType(array.dtype)

    def codegen(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, args, context.get_value_type(kind)), align=1)

    return kind(array, types.intp), codegen


@intrinsic
def load_as_float(_typing: Any, array: Any, index: Any) -> tuple[Any, Codegen]:
    """Load enough signed integers, or single-precision numbers, to fill a vector, as single-precision numbers."""
    kind = _VectorType(types.float32)

    def codegen(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        stored = ir.VectorType(context.get_value_type(array.dtype), kind.count)
        values = builder.load(_address(context, builder, array, args, stored), align=1)
        return values if array.dtype == types.float32 else builder.sitofp(values, context.get_value_type(kind))

    return kind(array, types.intp), codegen


@intrinsic(prefer_literal=True)
def load_repeated(_typing: Any, array: Any, index: Any, size: Any) -> tuple[Any, Codegen]:
    """Load `size` bytes (4 or 16), and repeat them to fill a vector."""
    kind, words = _VectorType(array.dtype), size.literal_value // 4

    def codegen(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        piece = builder.load(_address(context, builder, array, args, ir.VectorType(_I32, words)), align=1)
        filled = _shuffle(builder, piece, piece, [i % words for i in range(VECTOR_BYTES // 4)])
        return builder.bitcast(filled, context.get_value_type(kind))

    return kind(array, types.intp, size), codegen


@intrinsic
def store(_typing: Any, array: Any, index: Any, vector: Any) -> tuple[Any, Codegen]:
    """Store one vector at a flat `index` of an array, which need not be aligned."""

    def codegen(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, array, args, args[2].type), align=1)

    return types.none(array, types.intp, vector), codegen


@intrinsic
def store_block_sum(_typing: Any, array: Any, index: Any, vector: Any) -> tuple[Any, Codegen]:
    """Add up the blocks of a float32 vector, and store the four sums at a flat `index` of an array."""

    def codegen(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        total = args[2]
        while (half := total.type.count // 2) >= 4:
            total = builder.fadd(*(_shuffle(builder, total, total, list(range(at, at + half))) for at in (0, half)))
        builder.store(total, _address(context, builder, array, args, total.type), align=1)

    return types.none(array, types.intp, vector), codegen


@intrinsic
def prefetch(_typing: Any, array: Any, index: Any) -> tuple[Any, Codegen]:
    """Start reading an array at `index` into the second-level cache. An index past the end is harmless."""

    def codegen(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        address = _address(context, builder, array, args, _I8)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(2), _I32(1))

    return types.none(array, types.intp), codegen


@intrinsic
def view(_typing: Any, vector: Any, dtype: Any) -> tuple[Any, Codegen]:
    """Reinterpret a vector's bits as another element type."""
    kind = _VectorType(dtype.instance_type)
    return kind(vector, dtype), lambda context, builder, _, args: builder.bitcast(args[0], context.get_value_type(kind))


@intrinsic
def to_float(_typing: Any, vector: Any) -> tuple[Any, Codegen]:
    """Convert a vector of 32-bit integers to single-precision numbers."""
    kind = _VectorType(types.float32)
    return kind(vector), lambda context, builder, _, args: builder.sitofp(args[0], context.get_value_type(kind))


def _define_operator(function: Any, on_integers: str, on_floats: str = "") -> None:
    """Make a Python operator work on SIMD vectors, given the names of LLVM's instructions for it."""

    @intrinsic
    def apply(_typing: Any, left: Any, right: Any) -> tuple[Any, Codegen]:
        def codegen(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            operands = args[0], _broadcast(context, builder, args[1], right, left)
            if left.is_float:
                return getattr(builder, on_floats)(*operands, flags=["contract"])
            return getattr(builder, on_integers)(*operands)

        return left(left, right), codegen

    @overload(function, jit_options={"forceinline": True})
    def _(left: Any, right: Any) -> Any:
        def implementation(left: Any, right: Any) -> Any:
            return apply(left, right)

        return implementation if isinstance(left, _VectorType) else None


_define_operator(operator.add, "add", "fadd")
_define_operator(operator.sub, "sub", "fsub")
_define_operator(operator.mul, "mul", "fmul")
_define_operator(operator.and_, "and_")
_define_operator(operator.or_, "or_")
_define_operator(operator.lshift, "shl")
_define_operator(operator.rshift, "lshr")


@intrinsic
def maximum(_typing: Any, first: Any, second: Any) -> tuple[Any, Codegen]:
    """Give the lane-wise maximum of signed integers."""
    return first(first, second), lambda _c, builder, _s, args: builder.select(builder.icmp_signed(">", *args), *args)


@intrinsic
def largest(_typing: Any, vector: Any) -> tuple[Any, Codegen]:
    """Give the largest lane of 32-bit integers."""
    name = f"llvm.vector.reduce.smax.v{vector.count}i32"
    return types.int32(vector), lambda _c, builder, _s, args: _call(builder, name, _I32, args[0])


@intrinsic
def total(_typing: Any, vector: Any) -> tuple[Any, Codegen]:
    """Sum the lanes of 32-bit integers, without overflow."""

    def codegen(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        wide = builder.sext(args[0], ir.VectorType(ir.IntType(64), vector.count))
        return _call(builder, f"llvm.vector.reduce.add.v{vector.count}i64", ir.IntType(64), wide)

    return types.int64(vector), codegen


@intrinsic
def interleave(_typing: Any, first: Any, second: Any, upper: Any) -> tuple[Any, Codegen]:
    """In each block, alternate the lanes of the two vectors' lower halves, or of their upper halves if `upper`.

    With four lanes to a block, abcd and ABCD give aAbB, or cCdD if `upper`.
    """
    count, per_block = first.count, 128 // first.dtype.bitwidth
    lower = [i - i % per_block + i % per_block // 2 + i % 2 * count for i in range(count)]

    def codegen(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        halves = (_shuffle(builder, args[0], args[1], [i + shift for i in lower]) for shift in (per_block // 2, 0))
        return builder.select(args[2], *halves)

    return first(first, second, types.boolean), codegen


@intrinsic
def narrow(_typing: Any, first: Any, second: Any) -> tuple[Any, Codegen]:
    """Cut each integer to its low half of bits, and pack two vectors into one.

    Each block of the result has the integers from that block of `first`, and then those of `second`.
    """
    kind = _VectorType(types.Integer.from_bitwidth(first.dtype.bitwidth // 2))
    per_block = 128 // kind.dtype.bitwidth
    picks = [
        i - i % per_block + 2 * i % per_block + 2 * (i % per_block) // per_block * kind.count for i in range(kind.count)
    ]

    def codegen(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        halves = [builder.bitcast(arg, context.get_value_type(kind)) for arg in args]
        return _shuffle(builder, halves[0], halves[1], picks)

    return kind(first, second), codegen


@intrinsic
def look_up(_typing: Any, table: Any, index: Any) -> tuple[Any, Codegen]:
    """Replace each byte of `index`, which is below 16, by the byte at that place in the same block of `table`."""

    def codegen(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        entries, picks = args[0], builder.bitcast(args[1], _register_of(_I8))
        if "ssse3" in _FEATURES:
            name = {64: "avx512.pshuf.b.512", 32: "avx2.pshuf.b", 16: "ssse3.pshuf.b.128"}[VECTOR_BYTES]
            return _call(builder, f"llvm.x86.{name}", _register_of(_I8), entries, picks)
        if "neon" in _FEATURES:
            return _call(builder, "llvm.aarch64.neon.tbl1.v16i8", _register_of(_I8), entries, picks)
        looked_up = entries
        for i in range(VECTOR_BYTES):
            entry = builder.extract_element(entries, builder.extract_element(picks, _I32(i)))
            looked_up = builder.insert_element(looked_up, entry, _I32(i))
        return looked_up

    return table(table, index), codegen


def _add_neighbours(builder: Any, vector: Any) -> Any:
    """Emit code that adds each pair of neighbouring lanes, which gives a vector of half the length."""
    count = vector.type.count
    return builder.add(*(_shuffle(builder, vector, vector, list(range(at, count, 2))) for at in (0, 1)))


def _dot_bytes(builder: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    """Emit code that adds four products of unsigned and signed bytes to each 32-bit sum, as the CPU best allows."""
    if _HAS_BYTE_DOT:
        return _call(builder, f"llvm.x86.avx512.vpdpbusd.{_BITS}", sums.type, sums, unsigned, signed)
    if _X86_PREFIX:
        widen = "pmaddw.d.512" if VECTOR_BYTES == 64 else "pmadd.wd"
        pairs = _call(builder, _X86_BYTE_PAIR_SUMS, _register_of(_I16), unsigned, signed)
        return builder.add(sums, _call(builder, f"{_X86_PREFIX}.{widen}", sums.type, pairs, _register_of(_I16)(1)))
    if "dotprod" in _FEATURES:
        # Only like signs multiply here: u s = (u - 128) s + 128 s, and calls that share s share the second term.
        low = _register_of(_I8)(-128)
        shifted = _call(builder, _ARM_DOT, sums.type, sums, builder.xor(unsigned, low), signed)
        return builder.sub(shifted, _call(builder, _ARM_DOT, sums.type, sums.type(0), low, signed))
    wide = ir.VectorType(_I16, VECTOR_BYTES)
    pairs = _add_neighbours(builder, builder.mul(builder.zext(unsigned, wide), builder.sext(signed, wide)))
    return builder.add(sums, _add_neighbours(builder, builder.sext(pairs, ir.VectorType(_I32, VECTOR_BYTES // 2))))


@intrinsic
def dot_bytes(_typing: Any, sums: Any, unsigned: Any, signed: Any) -> tuple[Any, Codegen]:
    """Add to each 32-bit sum the dot product of the four bytes of `unsigned` and of `signed` that lie in its lane.

    The bytes of `signed` must be within ±64, so that the sum of two products fits in 16 bits.
    """
    return sums(sums, unsigned, signed), lambda _c, builder, _s, args: _dot_bytes(builder, *args)


def _dot_counts(builder: Any, sums: Any, first: Any, second: Any) -> Any:
    """Emit the code of `dot_counts`, with the best instruction that this CPU has for it."""
    first, second = (builder.bitcast(vector, _register_of(_I8)) for vector in (first, second))
    if _HAS_BYTE_DOT:
        return _dot_bytes(builder, sums, first, second)
    if "dotprod" in _FEATURES:
        return _call(builder, _ARM_DOT, sums.type, sums, first, second)
    if _X86_PREFIX:
        pairs = _call(builder, _X86_BYTE_PAIR_SUMS, _register_of(_I16), first, second)
    else:
        products = builder.bitcast(builder.mul(first, second), _register_of(_I16))
        pairs = builder.add(
            builder.and_(products, _register_of(_I16)(255)), builder.lshr(products, _register_of(_I16)(8))
        )
    return builder.add(sums, builder.bitcast(pairs, sums.type))


@intrinsic
def dot_counts(_typing: Any, sums: Any, first: Any, second: Any) -> tuple[Any, Codegen]:
    """Work as `dot_bytes` does, but faster, for bytes that are allele counts of 0 to 2.

    A product may go to either 16-bit half of its sum, so the caller must add the two halves at the end.
    """
    return sums(sums, first, second), lambda _c, builder, _s, args: _dot_counts(builder, *args)
