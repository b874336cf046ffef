"""A list of named tuples of arrays, which a kernel can take without the arrays being copied.

numba's typed lists are compiled afresh in every process, and a tuple's length would be part of a kernel's type. Here
each item is a row of bytes that holds numba's own form of it. The rows only borrow the arrays, so the caller must keep
the items alive.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numba import types
from numba.extending import intrinsic

from bayesgen_kernels.arrays import Bytes
from bayesgen_kernels.jit import jit_borrowing
from bayesgen_kernels.simd import Codegen

Item = TypeVar("Item")
_ROW_BYTES = 1024


def _borrowed(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """Emit a copy of a value whose arrays have no owner, and so no count of references."""
    if isinstance(kind, types.BaseTuple):
        for position, field in enumerate(kind):
            part = _borrowed(context, builder, field, builder.extract_value(value, position))
            value = builder.insert_value(value, part, position)
    elif isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, value)
        array.meminfo, array.parent = array.meminfo.type(None), array.parent.type(None)
        value = array._getvalue()
    return value


def _row(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Emit a pointer to an item. The arguments are the rows, an index and a value of the items' type."""
    item = context.get_value_type(signature.args[2])
    if context.get_abi_sizeof(item) > _ROW_BYTES:
        raise TypeError(f"{signature.args[2]} takes more than {_ROW_BYTES} bytes")
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [builder.mul(args[1], args[1].type(_ROW_BYTES))]), item.as_pointer())


@intrinsic
def _write(_typing: Any, rows: Any, index: Any, item: Any) -> tuple[Any, Codegen]:
    """Write an item into its row."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(_borrowed(context, builder, item, args[2]), _row(context, builder, signature, args))

    return types.none(rows, types.intp, item), codegen


@intrinsic
def record(_typing: Any, rows: Any, index: Any, like: Any) -> tuple[Any, Codegen]:
    """Read the item in a row. `like` is any of the items, and only gives their type."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_row(context, builder, signature, args))

    return like(rows, types.intp, like), codegen


@jit_borrowing
def _write_like(rows: Bytes, index: int, item: Item, first: Item) -> None:
    """Write an item. Putting it in a pair with the first fails to compile unless the two have one type."""
    _write(rows, index, (item, first)[index & 0])


def as_records(items: Sequence[Any]) -> Bytes:
    """Give the rows from which `record` reads these items."""
    rows = np.zeros((len(items), _ROW_BYTES), np.uint8)
    for index, item in enumerate(items):
        _write_like(rows, index, item, items[0])
    return rows
