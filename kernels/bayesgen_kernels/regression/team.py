"""Threads that work through one kernel together, in phases that last microseconds.

Every member of a *team* runs the same kernel, and takes the tasks of each phase from `next_task`. A phase ends when all
its tasks are done. Each member has a fixed share of them, which keeps that share's data in its cache. It also takes any
share that its owner has not begun, so a member without a CPU does not hold up the others.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from bayesgen_kernels.arrays import Bytes, Ints, aligned_zeros
from bayesgen_kernels.jit import jit_borrowing, jit_inline
from bayesgen_kernels.regression.products import DECODED_SHAPE
from bayesgen_kernels.simd import Codegen

_LINE = 16
"""Counters are this many elements apart, so that no two share a pair of cache lines."""
_SPINS_PER_YIELD = 2000
_PHASE, _SHARES_TRIED, _NEXT, _END = range(4)


class Member(NamedTuple):
    """One thread's place in a team, and its working memory."""

    number: int
    counters: Ints
    """The team shares these. Row s marks the latest phase in which share s was taken. The last row counts finished
    shares, and a phase is known by that count at its start."""
    position: Ints
    """This is the member's phase, the shares it has tried in it, and the next task and the end of its current share."""
    decoded: Bytes
    """Genotypes that several vectors need are decoded here."""


def make_team(size: int) -> list[Member]:
    """Make the members of a team. Each must run the same kernels in the same order."""
    counters = aligned_zeros((size + 1, _LINE), np.int64)
    return [
        Member(number, counters, aligned_zeros((_LINE,), np.int64), aligned_zeros(DECODED_SHAPE, np.uint8))
        for number in range(size)
    ]


def _counter(context: Any, builder: Any, kind: Any, args: Any) -> Any:
    """Emit a pointer to a counter. `args` starts with the counters and the row."""
    data = context.make_array(kind)(context, builder, args[0]).data
    return builder.gep(data, [builder.mul(args[1], args[1].type(_LINE))])


@intrinsic
def _read(_typing: Any, counters: Any, row: Any) -> tuple[Any, Codegen]:
    """Read a counter. All that another thread wrote before it changed the counter is then visible."""

    def codegen(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.load_atomic(_counter(context, builder, counters, args), "acquire", 8)

    return types.int64(counters, types.intp), codegen


@intrinsic(prefer_literal=True)
def _update(_typing: Any, counters: Any, row: Any, operation: Any, value: Any) -> tuple[Any, Codegen]:
    """Apply "add" or "max" to a counter as one atomic operation, and give its earlier value."""

    def codegen(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        address = _counter(context, builder, counters, args)
        return builder.atomic_rmw(operation.literal_value, address, args[3], "acq_rel")

    return types.int64(counters, types.intp, operation, types.int64), codegen


@intrinsic
def _yield_cpu(_typing: Any) -> tuple[Any, Codegen]:
    """Let another thread run on this CPU."""

    def codegen(_context: Any, builder: Any, _signature: Any, _args: Any) -> None:
        kind = ir.FunctionType(ir.IntType(32), [])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "sched_yield"), [])

    return types.none(), codegen


@jit_borrowing
def next_task(member: Member, n_tasks: int) -> bool:
    """Move on to this member's next task in a phase that has `n_tasks`. Give False once the team has done them all."""
    number, counters, position, _ = member
    size, phase = len(counters) - 1, position[_PHASE]
    # With fewer tasks than members, the last members have no share.
    n_shares = min(size, n_tasks)
    if position[_NEXT] == position[_END] > 0:
        _update(counters, size, "add", 1)
        position[_NEXT] = position[_END] = 0
    while position[_END] == 0 and position[_SHARES_TRIED] < n_shares:
        share = (number + position[_SHARES_TRIED]) % n_shares
        position[_SHARES_TRIED] += 1
        if _update(counters, share, "max", phase + 1) <= phase:
            position[_NEXT], position[_END] = share * n_tasks // n_shares, (share + 1) * n_tasks // n_shares
    if position[_END]:
        position[_NEXT] += 1
        return True
    position[_PHASE], position[_SHARES_TRIED] = phase + n_shares, 0
    spins = 0
    while _read(counters, size) < position[_PHASE]:
        spins += 1
        if spins % _SPINS_PER_YIELD == 0:
            _yield_cpu()
    return False


@jit_inline
def current_task(member: Member) -> int:
    """Give the number of the task to which `next_task` has moved."""
    return int(member.position[_NEXT] - 1)
