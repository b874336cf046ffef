"""Low-level operations that the genotype parsers need and numba lacks: unaligned loads, bit counts and byte searches.

Each is a numba intrinsic: it returns its type signature and a function that emits portable LLVM code. In all of them,
`array` is a C-contiguous array or a `pointer`, and offsets count bytes.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

SEARCH_BYTES = 64
CALLS_PER_LOOK_UP = 16

_BYTE, _WORD = ir.IntType(8), ir.IntType(64)


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any) -> Any:
    """Emit a pointer of type `kind`, from arguments that are an array or pointer and an offset in bytes."""
    data = arguments[0]
    if isinstance(signature.args[0], types.Array):
        data = context.make_array(signature.args[0])(context, builder, data).data
    byte = builder.gep(builder.bitcast(data, _BYTE.as_pointer()), [arguments[1]])
    return builder.bitcast(byte, kind.as_pointer())


def _broadcast(builder: Any, value: Any, lanes: int) -> Any:
    """Emit code that repeats a scalar in every lane of a vector."""
    first = builder.insert_element(ir.Constant(ir.VectorType(value.type, lanes), None), value, _WORD(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), lanes), None))


def _loader(result: Any) -> Any:
    """Make an intrinsic that loads one value of this type from a byte offset."""

    @intrinsic
    def load(_typing: Any, array: Any, offset: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            kind = context.get_value_type(result)
            return builder.load(_pointer(context, builder, signature, arguments, kind), align=1, typ=kind)

        return result(array, types.int64), generate

    return load


# Unaligned, and without numba's test for a negative index.
load8, load16, load32, load64 = map(_loader, (types.uint8, types.uint16, types.uint32, types.uint64))
load_float = _loader(types.float32)


@intrinsic
def pointer(_typing: Any, array: Any) -> Any:
    """Give a raw pointer to an array's data, which is passed without reference counting and keeps nothing alive."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return types.CPointer(array.dtype)(array), generate


@intrinsic
def popcount(_typing: Any, word: Any) -> Any:
    """Count the set bits of a word."""
    return types.int64(types.uint64), lambda _context, builder, _signature, arguments: builder.ctpop(arguments[0])


@intrinsic
def lowest_bit(_typing: Any, word: Any) -> Any:
    """Give the position of the lowest set bit, or 64."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.Constant(ir.IntType(1), 0))

    return types.int64(types.int64), generate


@intrinsic
def matches(_typing: Any, array: Any, offset: Any, byte: Any) -> Any:
    """Give a word whose bit k says whether the byte at `offset + k` equals `byte`. It reads `SEARCH_BYTES` bytes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(_BYTE, SEARCH_BYTES)
        text = builder.load(_pointer(context, builder, signature, arguments, vector), align=1, typ=vector)
        wanted = _broadcast(builder, builder.trunc(arguments[2], _BYTE), SEARCH_BYTES)
        return builder.bitcast(builder.icmp_unsigned("==", text, wanted), _WORD)

    return types.int64(array, types.int64, types.int64), generate


@intrinsic
def look_up(_typing: Any, array: Any, first: Any, codes: Any, table: Any) -> Any:
    """Set `array[first + k]` to `table[k-th pair of bits in codes]`, for 16 pairs, without a branch."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        broadcast_codes = _broadcast(builder, arguments[2], CALLS_PER_LOOK_UP)
        entries = [
            _broadcast(builder, builder.extract_value(arguments[3], code), CALLS_PER_LOOK_UP) for code in range(4)
        ]
        masks = (ir.Constant(broadcast_codes.type, [bit << 2 * k for k in range(CALLS_PER_LOOK_UP)]) for bit in (1, 2))
        low, high = (builder.icmp_unsigned("==", builder.and_(broadcast_codes, mask), mask) for mask in masks)
        values = builder.select(
            high, builder.select(low, entries[3], entries[2]), builder.select(low, entries[1], entries[0])
        )
        offset = builder.mul(arguments[1], _WORD(array.dtype.bitwidth // 8))
        builder.store(values, _pointer(context, builder, signature, (arguments[0], offset), values.type), align=1)

    return types.none(array, types.int64, types.uint32, table), generate
