"""A locus's genealogy, and the branches on which its mutation events fall. A pair of lineages coalesces at rate 1.

A *key* is the seed of one random choice, and `bits(key, i)` is the i-th 64 random bits that follow from it.

`keys[role, k]` seeds the waiting time (`WAIT`), the mutations (`MUTATIONS`) or the split (`SPLIT`) of the stage with k
lineages. Node 0 is the root, and that stage's split makes the sibling nodes 2k - 3 and 2k - 2, of which the first
records their `PARENT`. `LEAVES` counts the samples below a node. A node's `HASH` is the XOR of a random number for each
of its mutations, so that equal sequences have equal hashes.
"""

import math

from numpy import float32, int64, uint64

from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.coalescent.layout import (
    BOTTLENECK_LENGTH,
    BOTTLENECK_SIZE,
    BOTTLENECK_TIME,
    GROWTH,
    MAX_EVENTS,
    MUTATIONS,
    SPLIT,
    WAIT,
    Workspace,
)
from bayesgen_kernels.jit import jit_borrowing, jit_inline
from bayesgen_kernels.variates import bits, exponential

PARENT, LEAVES, FIRST_LEAF, HASH = range(4)
"""The columns of `Workspace.nodes`."""
NODE, SITE, BITS, AFTER, EARLIER = range(5)
"""The columns of `Workspace.events`."""
_POISSON_PIECE = 200.0
"""A Poisson count with a larger mean is drawn as a sum of pieces, so that exp(-mean) does not underflow."""


@jit_inline
def to_uniform(random: uint64) -> float:
    """Turn 64 random bits into a uniform variate in [0, 1)."""
    return int64(random >> uint64(11)) * 2.0**-53


@jit_inline
def to_integer(random: uint64, count: int) -> int64:
    """Turn the high 32 random bits into a uniform integer from 0 to `count` - 1."""
    return int64(((random >> uint64(32)) * uint64(count)) >> uint64(32))


@jit_inline
def _poisson(key: int, mean: float) -> int:
    """Draw a Poisson count by inversion, so that under one key a small change of the mean changes the count little."""
    total = index = 0
    while mean > 0:
        piece = min(mean, _POISSON_PIECE)
        mean -= piece
        index -= 1
        u = to_uniform(bits(key, index))
        # Below 1 - mean, which is under exp(-mean), the count is 0 with no need for the exponential.
        if u > 1 - piece:
            term, count = math.exp(-piece), 0
            while u > term > 0:
                u -= term
                count += 1
                term *= piece / count
            total += count
    return total


@jit_borrowing
def count_events(n: int, rate: float, parameters: Floats, keys: Ints, work: Workspace) -> tuple[int, float]:
    """Draw the coalescence times of n lineages, and the number of mutation events while there are k of them.

    The counts go in `work.counts`. This gives their total, or -1 if there would be too many, and the TMRCA. Growth and
    bottlenecks rescale the time of a constant-size coalescent. No topology is needed yet.

    With k lineages, the wait at constant size is exponential with the rate k (k - 1) / 2, and the events are Poisson
    with the mean `rate` x k x the stage's duration. A total wait w becomes the time log(1 + growth w) / growth under
    growth. In a bottleneck, each unit of w lasts only `size`.
    """
    waits, counts = work.waits, work.counts
    for k in range(n + 1):
        waits[k] = exponential(keys[WAIT, k], 0) / (float32(0.5) * float32(k) * float32(k - 1))
    growth, start = parameters[GROWTH], parameters[BOTTLENECK_TIME]
    length, size = parameters[BOTTLENECK_LENGTH], parameters[BOTTLENECK_SIZE]
    total, at_constant_size, height = 0, 0.0, 0.0
    for k in range(n, 1, -1):
        at_constant_size += waits[k]
        if growth > 0:
            time = math.log1p(growth * at_constant_size) / growth
        else:
            time = at_constant_size - (1 - size) * min(max(at_constant_size - start, 0.0), length / size)
        mean = rate * k * (time - height)
        if not total + mean < MAX_EVENTS / 2:
            return -1, 0.0
        counts[k] = _poisson(keys[MUTATIONS, k], mean)
        total += counts[k]
        height = time
    return total, height


@jit_borrowing
def grow_tree(n: int, keys: Ints, work: Workspace) -> None:
    """Build the topology by splitting random lineages, and put each mutation event on a branch.

    Going from the root down lists the events oldest first, and makes each node's leaves a contiguous range.
    """
    lineages, nodes, events = work.lineages, work.nodes, work.events
    lineages[0] = event = 0
    for k in range(2, n + 1):
        chosen, child = to_integer(uint64(keys[SPLIT, k]), k - 1), 2 * k - 3
        nodes[child, PARENT] = lineages[chosen]
        lineages[chosen], lineages[k - 1] = child, child + 1
        for index in range(work.counts[k]):
            random = bits(keys[MUTATIONS, k], index)
            events[event, NODE], events[event, BITS] = lineages[to_integer(random, k)], int64(random)
            event += 1
    for node in range(2 * n - 1):
        nodes[node, LEAVES], nodes[node, HASH] = 1, 0
    for child in range(2 * n - 3, 0, -2):
        nodes[nodes[child, PARENT], LEAVES] = nodes[child, LEAVES] + nodes[child + 1, LEAVES]
    nodes[0, FIRST_LEAF] = 0
    for child in range(1, 2 * n - 1, 2):
        nodes[child, FIRST_LEAF] = nodes[nodes[child, PARENT], FIRST_LEAF]
        nodes[child + 1, FIRST_LEAF] = nodes[child, FIRST_LEAF] + nodes[child, LEAVES]


@jit_borrowing
def count_haplotypes(n: int, work: Workspace) -> int:
    """Count the distinct sequences among n leaves. Each node's hash must cover its own branch's mutations."""
    nodes, hash_table = work.nodes, work.seen
    for child in range(1, 2 * n - 1, 2):
        inherited = nodes[nodes[child, PARENT], HASH]
        nodes[child, HASH] ^= inherited
        nodes[child + 1, HASH] ^= inherited
    hash_table[:] = 0
    count, mask = 0, hash_table.size - 1
    for leaf in range(n):
        # Setting the lowest bit keeps a hash from being 0, which marks an empty slot.
        leaf_hash = nodes[work.lineages[leaf], HASH] | 1
        slot = (leaf_hash >> 1) & mask
        while (hash_table[slot] != 0) & (hash_table[slot] != leaf_hash):
            slot = (slot + 1) & mask
        count += hash_table[slot] == 0
        hash_table[slot] = leaf_hash
    return count
