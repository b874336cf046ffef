"""The sufficient statistics of a history.

Most sites have no jump near them, and add the same at every sweep. So `tally` gives the difference from
`tally_unchanged`, which assumes that no site in an invariant neighbourhood has a jump near it. A *jump* is a
substitution, and a *triplet* is a base with its two neighbours. Throughout, j is a site and k a branch.

Nodes are numbered children first, and branch k leads to node k. A state is a base, 0 to 3, or `ABSENT`, and a triplet
is numbered 25 left + 5 base + right. `history.states` is sites by nodes. `history.heads[j]` is the first row of site
j's linked list in `history.jumps`, or 0 if it has none. `sites.kinds[j]` is at least 0 where the neighbourhood is
invariant. `types[triplet, new base]` numbers the changes that share a rate.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.jit import jit_borrowing, jit_inline
from bayesgen_kernels.substitution.layout import ABSENT, AFTER, BEFORE, BRANCH, NEXT, TRIPLETS, History, Sites


class SufficientStatistics(NamedTuple):
    """The sufficient statistics of a history."""

    jumps: Floats
    """The number of substitutions, as branches by types of change."""
    times: Floats
    """The fraction of the branch spent in each triplet, summed over sites, as branches by triplets."""
    pairs: Floats
    """The counts of neighbouring states at the root, indexed by 5 x left + own."""


class SegmentStatistics(NamedTuple):
    """The statistics of each segment of the sequence, in enough detail to give its score."""

    shift: int
    """A segment has 2 ** shift sites. With 0, no statistics are kept by segment."""
    lengths: Floats
    """The length of each branch."""
    exit_rates: Floats
    """The total rate of substitution of each triplet."""
    rows: Floats
    """A row for each segment. It holds each branch's jumps less those expected, then the time in each triplet times
    the branch length, then the jumps by type, and then the root's pairs."""


@jit_inline
def _add_time(
    sums: SufficientStatistics, by_segment: SegmentStatistics, segment: int, k: int, triplet: int, time: float
) -> None:
    """Add time spent in a triplet on branch k."""
    sums.times[k, triplet] += time
    if by_segment.shift:
        time *= by_segment.lengths[k]
        by_segment.rows[segment, k] -= time * by_segment.exit_rates[triplet]
        by_segment.rows[segment, by_segment.lengths.size + triplet] += time


@jit_inline
def _add_root_pair(
    sums: SufficientStatistics, by_segment: SegmentStatistics, segment: int, pair: int, sign: float
) -> None:
    """Count a pair of neighbouring states at the root."""
    sums.pairs[pair] += sign
    if by_segment.shift:
        by_segment.rows[segment, by_segment.rows.shape[1] - sums.pairs.size + pair] += sign


@jit_inline
def _add_unchanged(
    sites: Sites, history: History, sums: SufficientStatistics, by_segment: SegmentStatistics, j: int, sign: float
) -> None:
    """Add `sign` times the statistics that site j has when nothing near it changes."""
    states = history.states
    segment = j >> by_segment.shift
    root_node = sites.parents.size - 1
    for k in range(root_node + 1):
        left = ABSENT if states[j - 1, k] == ABSENT else sites.consensus[j - 1]
        right = ABSENT if states[j + 1, k] == ABSENT else sites.consensus[j + 1]
        if k == root_node:
            _add_root_pair(sums, by_segment, segment, 5 * left + sites.consensus[j], sign)
        elif states[j, k] != ABSENT:
            _add_time(sums, by_segment, segment, k, 25 * left + 5 * sites.consensus[j] + right, sign)


@jit_inline
def _add_site(history: History, types: Ints, sums: SufficientStatistics, by_segment: SegmentStatistics, j: int) -> None:
    """Add the statistics of site j's present history.

    Each branch is walked backwards from time 1 to 0. At each jump of the site or a neighbour, the time since is
    credited to the current triplet, and the jump is undone in the triplet's digit for that site.
    """
    states = history.states
    jumps = history.jumps
    times = history.times
    segment = j >> by_segment.shift
    root_node = len(sums.jumps)
    # These point to the next jumps, backwards in time, of the sites j - 1, j and j + 1.
    e0, e1, e2 = history.heads[j - 1], history.heads[j], history.heads[j + 1]
    for k in range(root_node):
        triplet = 25 * states[j - 1, k] + 5 * states[j, k] + states[j + 1, k]
        end = 1.0
        while (jumps[e0, BRANCH] == k) | (jumps[e1, BRANCH] == k) | (jumps[e2, BRANCH] == k):
            t0, t1 = times[e0] if jumps[e0, BRANCH] == k else -1.0, times[e1] if jumps[e1, BRANCH] == k else -1.0
            time = max(t0, t1, times[e2] if jumps[e2, BRANCH] == k else -1.0)
            _add_time(sums, by_segment, segment, k, triplet, end - time)
            end = time
            if time == t0:
                triplet = triplet + 25 * (jumps[e0, BEFORE] - jumps[e0, AFTER])
                e0 = jumps[e0, NEXT]
            elif time == t1:
                triplet += 5 * (jumps[e1, BEFORE] - jumps[e1, AFTER])
                change, e1 = types[triplet, jumps[e1, AFTER]], jumps[e1, NEXT]
                sums.jumps[k, change] += 1
                if by_segment.shift:
                    by_segment.rows[segment, k] += 1
                    by_segment.rows[segment, root_node + TRIPLETS + change] += 1
            else:
                triplet = triplet + jumps[e2, BEFORE] - jumps[e2, AFTER]
                e2 = jumps[e2, NEXT]
        if states[j, k] != ABSENT:
            _add_time(sums, by_segment, segment, k, triplet, end)
    _add_root_pair(sums, by_segment, segment, 5 * states[j - 1, root_node] + states[j, root_node], 1.0)


@jit_borrowing
def tally_unchanged(sites: Sites, history: History, sums: SufficientStatistics, by_segment: SegmentStatistics) -> None:
    """Add the statistics that all sites in invariant neighbourhoods have when nothing changes."""
    for j in range(sites.kinds.size):
        if sites.kinds[j] >= 0:
            _add_unchanged(sites, history, sums, by_segment, j, 1.0)


@jit_borrowing
def tally(
    sites: Sites,
    history: History,
    types: Ints,
    sums: SufficientStatistics,
    by_segment: SegmentStatistics,
    nodes: Ints,
    base_counts: NDArray[np.uint32],
    start: int,
    stop: int,
) -> None:
    """Add the difference from `tally_unchanged` for sites `start` up to `stop`.

    `base_counts` is sites by `nodes` by 3, and counts the ancestors' bases that differ from the site's consensus.
    """
    heads, root_node = history.heads, sites.parents.size - 1
    for j in range(start, stop):
        invariant = sites.kinds[j] >= 0
        if (invariant & (heads[j - 1] | heads[j] | heads[j + 1] == 0)) or history.states[j, root_node] == ABSENT:
            continue
        if invariant:
            _add_unchanged(sites, history, sums, by_segment, j, -1.0)
        _add_site(history, types, sums, by_segment, j)
        for i in range(nodes.size):
            state = history.states[j, nodes[i]]
            if state != ABSENT and state != sites.consensus[j]:
                base_counts[j, i, (state - sites.consensus[j] - 1) & 3] += 1
