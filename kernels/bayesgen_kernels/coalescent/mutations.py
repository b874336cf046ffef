"""From events on a tree to the sample's variation. No sequence is ever written out.

Both models fill the folded spectrum and the nodes' hashes, and give the number of differences over all pairs.

A row of `work.events` is a mutation event: the `NODE` below its branch, its random `BITS`, its `SITE`, the base `AFTER`
it, and the `EARLIER` change at that site. The samples below a node are a range of `LEAVES` of the n, from `FIRST_LEAF`.
A node's `HASH` is the XOR of a random number for each mutation, so equal sequences hash alike. `work.spectrum[k]`
counts the sites at which k samples lack the commonest allele. `bits(key, i)` is the i-th 64 random bits that follow
from a key.
"""

from numpy import int64, uint64

from bayesgen_kernels.arrays import Floats
from bayesgen_kernels.coalescent.genealogy import AFTER, BITS, EARLIER, FIRST_LEAF, HASH, LEAVES, NODE, SITE, to_integer
from bayesgen_kernels.coalescent.layout import LociDesign, Workspace
from bayesgen_kernels.jit import jit_borrowing, jit_inline
from bayesgen_kernels.variates import bits

_POSITION, _ROOT, _LAST = 4, 5, 6
"""The columns of `Workspace.sites` that follow its four allele counts."""
_ROOT_ROW = 4
"""The row of `LociDesign.bases` from which the root's base is drawn."""


@jit_borrowing
def infinite_sites(n: int, total: int, work: Workspace) -> int:
    """Give each of `total` events a site of its own, and return the sum of pairwise differences."""
    differences = 0
    for event in range(total):
        node = work.events[event, NODE]
        carriers = work.nodes[node, LEAVES]
        work.spectrum[min(carriers, n - carriers)] += 1
        work.nodes[node, HASH] ^= int64(bits(1, event))
        differences += carriers * (n - carriers)
    return differences


@jit_inline
def _draw_base(bases: Floats, row: int, random: uint64) -> int64:
    """Draw a base from one row of cumulative probabilities."""
    u = int64(random >> uint64(32)) * 2.0**-32
    return int64(u >= bases[row, 0]) + int64(u >= bases[row, 1]) + int64(u >= bases[row, 2])


@jit_borrowing
def finite_sites(n: int, total: int, length: int, design: LociDesign, work: Workspace) -> int:
    """Apply `total` events to `length` sites, oldest first, and return the sum of pairwise differences.

    An event changes the base that the last event above it at that site left, so sites may mutate repeatedly.
    """
    nodes, events, slots, sites, bases = work.nodes, work.events, work.slots, work.sites, design.bases
    urn, n_mutated = length * design.gamma_shape, 0
    for event in range(total):
        key = events[event, BITS]
        site = to_integer(uint64(key) << uint64(32), length)
        random = bits(key, 1)
        if urn > 0:
            # With gamma rates integrated out, sites come from a Pólya urn.
            repeat = int64(bits(key, 2) >> uint64(11)) * 2.0**-53 * (urn + event)
            if repeat < event:
                site = events[int(repeat), SITE]
        events[event, SITE] = site
        # At a site's first event, give it a row of `sites`, with the root's base in all n samples.
        if slots[site] == 0:
            root = _draw_base(bases, _ROOT_ROW, random << uint64(32))
            for base in range(4):
                sites[n_mutated, base] = n * (base == root)
            sites[n_mutated, _POSITION], sites[n_mutated, _ROOT], sites[n_mutated, _LAST] = site, root, -1
            n_mutated += 1
            slots[site] = n_mutated
        slot, node = slots[site] - 1, events[event, NODE]
        before, earlier = sites[slot, _ROOT], sites[slot, _LAST]
        # Find the latest earlier change at this site on an ancestral branch, whose range of leaves holds this node's.
        while earlier >= 0:
            earlier_node = events[earlier, NODE]
            if 0 <= nodes[node, FIRST_LEAF] - nodes[earlier_node, FIRST_LEAF] < nodes[earlier_node, LEAVES]:
                before = events[earlier, AFTER]
                break
            earlier = events[earlier, EARLIER]
        # An event that changes nothing goes through the same steps, which is quicker than a branch.
        after = _draw_base(bases, before, random)
        events[event, AFTER], events[event, EARLIER] = after, sites[slot, _LAST]
        sites[slot, _LAST] = event if after != before else sites[slot, _LAST]
        sites[slot, before] -= nodes[node, LEAVES]
        sites[slot, after] += nodes[node, LEAVES]
        nodes[node, HASH] ^= int64(bits(1, int(4 * site + before)) ^ bits(1, int(4 * site + after)))
    differences = 0
    for slot in range(n_mutated):
        a, c, g, t = sites[slot, 0], sites[slot, 1], sites[slot, 2], sites[slot, 3]
        work.spectrum[n - max(a, c, g, t)] += 1
        differences += n * n - (a * a + c * c + g * g + t * t)
        slots[sites[slot, _POSITION]] = 0
    return differences // 2
