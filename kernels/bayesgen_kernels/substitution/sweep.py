"""Gibbs sampling of each site's ancestral bases and substitutions (*jumps*) on the whole tree, given the other sites.

A site's state sets its neighbours' rates, so its conditional distribution involves two sites on each side. Their jumps
cut a branch into *pieces*, within which the site's generator is constant. Partial likelihoods pass up the tree through
the pieces, and the new history is drawn exactly on the way down (after Hobolth 2008). Throughout, j is a site and k a
branch. `layout` describes the arrays.

Nodes are numbered children first, branch k leads to node k, and time runs from 0 to 1 on each. `history.states` is
sites by nodes, and holds a base, 0 to 3, or `ABSENT`. `history.heads[j]` starts site j's linked list of rows of
`history.jumps`, which runs up the branches and backwards in time, and ends at row 0.

`process.rates` is indexed by 25 left + 5 base + right, and by new base. The four states around a site give its *class*
c, and `process.generators[c]` is its 4 x 4 generator: its own rates off the diagonal, and on it a constant less the
total rate of itself and its two neighbours. Sites whose nearby columns are invariant and the same share a *kind*; other
sites have the kind -1. `bits(seed, i)` gives the i-th 64 random bits of a seed's stream.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import uint64

from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.jit import jit_borrowing, jit_inline
from bayesgen_kernels.substitution.layout import (
    ABSENT,
    AFTER,
    BEFORE,
    BRANCH,
    COUNT,
    FIRST,
    NEXT,
    History,
    Indices,
    Process,
    Sites,
)
from bayesgen_kernels.substitution.pieces import (
    MAX_TERMS,
    Vector4,
    draw_base,
    draw_jumps,
    exp_times,
    from_mask,
    matrix_times,
    product,
    rescaled,
    row,
    set_row,
    to_uniform,
    total,
)
from bayesgen_kernels.variates import bits

DONE, NO_SPARE_JUMPS, NO_ROOM = range(3)
"""What `sweep` returns: it finished, or it needs more rows of `History.jumps`, or a larger `SiteScratch`."""
_AT_END, _AT_START, _FROM, _TO = 0, 4, 8, 9
"""The columns of `SiteScratch.pieces`."""
_OF_BRANCH, _CLASS = 0, 1
"""The columns of `SiteScratch.labels`."""


class SiteScratch(NamedTuple):
    """One thread's working arrays, which hold a site's pieces and its new history."""

    below: Floats
    """For each node, the partial likelihood of the data below it."""
    pieces: Floats
    """The partial likelihoods `_AT_END` and `_AT_START` of each piece, and its times `_FROM` and `_TO`."""
    labels: Ints
    """Each piece's branch and class of generator."""
    terms: Floats
    """The terms of the exponential series, for `draw_jumps`."""
    path: Ints
    """The base after each uniformised event of a piece."""
    event_times: Floats
    """The sorted times of those events, as fractions of the piece."""
    states: Ints
    """This, `jumps` and `times` are the site's new history, laid out as in `History`."""
    jumps: Ints
    times: Floats


def new_scratch(nodes: int, capacity: int) -> SiteScratch:
    """Allocate working arrays for a site with at most `capacity` jumps."""
    pieces = nodes + 4 * capacity
    return SiteScratch(
        below=np.empty((nodes, 4)),
        pieces=np.empty((pieces, 10)),
        labels=np.empty((pieces, 2), np.int64),
        terms=np.empty((MAX_TERMS, 5)),
        path=np.empty(MAX_TERMS, np.int64),
        event_times=np.empty(MAX_TERMS),
        states=np.empty(nodes, np.int64),
        jumps=np.empty((capacity, 4), np.int64),
        times=np.empty(capacity),
    )


@jit_inline
def _propagate(
    process: Process, scratch: SiteScratch, n: int, k: int, c: int, start: float, end: float, v: Vector4
) -> Vector4:
    """Record piece `n` of branch `k`, and propagate the partial likelihoods `v` from its end to its start."""
    if end - start == 1:
        w = matrix_times(process.branch_transitions[k, c], v)
    else:
        w = exp_times(process.generators[c], (end - start) * process.lengths[k], v)
    piece = scratch.pieces[n]
    for a in range(4):
        piece[_AT_END + a], piece[_AT_START + a] = v[a], w[a]
    piece[_FROM], piece[_TO] = start, end
    scratch.labels[n, _OF_BRANCH], scratch.labels[n, _CLASS] = k, c
    return w


@jit_inline
def _pass_up(sites: Sites, history: History, process: Process, scratch: SiteScratch, j: int) -> int:
    """Compute site j's partial likelihoods from the tips to the root, and give the number of pieces.

    Each branch is walked backwards in time, undoing the neighbours' jumps. An adjacent site's jump has a rate that
    depends on site j's base at that moment, so it multiplies the partial likelihoods as an observation would.
    """
    states, jumps, times, q = history.states, history.jumps, history.times, process.rates
    for k in range(sites.parents.size):
        set_row(scratch.below, k, from_mask(sites.allowed[j, k]))
    # e0 to e3 point to the next jumps, backwards in time, of the sites j - 2, j - 1, j + 1 and j + 2.
    e1 = history.heads[j - 1]
    e2 = history.heads[j + 1]
    two_away = sites.reach == 2
    e0, e3 = history.heads[j - 2] if two_away else 0, history.heads[j + 2] if two_away else 0
    n = 0
    for k in range(sites.parents.size - 1):
        present = states[j, k] != ABSENT
        far_left, left = np.int64(states[j - 2, k]), np.int64(states[j - 1, k])
        right, far_right = np.int64(states[j + 1, k]), np.int64(states[j + 2, k])
        c = process.classes[125 * far_left + 25 * left + 5 * right + far_right]
        v = row(scratch.below, k)
        end = 1.0
        while (jumps[e0, BRANCH] == k) | (jumps[e1, BRANCH] == k) | (jumps[e2, BRANCH] == k) | (jumps[e3, BRANCH] == k):
            t0, t1 = times[e0] if jumps[e0, BRANCH] == k else -1.0, times[e1] if jumps[e1, BRANCH] == k else -1.0
            t2, t3 = times[e2] if jumps[e2, BRANCH] == k else -1.0, times[e3] if jumps[e3, BRANCH] == k else -1.0
            # The rate of a next neighbour's jump, by this site's state.
            time, jump_rate = max(t0, t1, t2, t3), (1.0, 1.0, 1.0, 1.0)
            if time == t0:
                far_left, e0 = np.int64(jumps[e0, BEFORE]), jumps[e0, NEXT]
            elif time == t1:
                left = np.int64(jumps[e1, BEFORE])
                b = jumps[e1, AFTER]
                e1 = jumps[e1, NEXT]
                i = 25 * far_left + 5 * left
                jump_rate = q[i, b], q[i + 1, b], q[i + 2, b], q[i + 3, b]
            elif time == t2:
                right = np.int64(jumps[e2, BEFORE])
                b = jumps[e2, AFTER]
                e2 = jumps[e2, NEXT]
                i = 5 * right + far_right
                jump_rate = q[i, b], q[i + 25, b], q[i + 50, b], q[i + 75, b]
            else:
                far_right, e3 = np.int64(jumps[e3, BEFORE]), jumps[e3, NEXT]
            earlier_class = process.classes[125 * far_left + 25 * left + 5 * right + far_right]
            # A jump that changes neither the generator nor the bases' relative weights need not end a piece.
            if present and (earlier_class != c or min(jump_rate) != max(jump_rate)):
                v = rescaled(product(jump_rate, _propagate(process, scratch, n, k, c, time, end, v)))
                c, end, n = earlier_class, time, n + 1
        if present:
            v = _propagate(process, scratch, n, k, c, 0.0, end, v)
            set_row(scratch.below, sites.parents[k], rescaled(product(row(scratch.below, sites.parents[k]), v)))
            n += 1
    return n


@jit_inline
def _fill_piece(
    process: Process, scratch: SiteScratch, n: int, a: int, weight_of_change: float, seed: uint64, n_jumps: int
) -> int:
    """Draw the jumps of a piece that has some, from state `a`. Give the new total, which may exceed the capacity.

    `n` is the piece, `n_jumps` counts the site's jumps so far, and `weight_of_change` is the part of the partial
    likelihood at the piece's start that comes from paths with a jump. Events that leave the base as it is are dropped.
    """
    k, piece = scratch.labels[n, _OF_BRANCH], scratch.pieces[n]
    generator = process.generators[scratch.labels[n, _CLASS]]
    span = piece[_TO] - piece[_FROM]
    events = draw_jumps(
        generator,
        span * process.lengths[k],
        row(scratch.pieces, n),
        a,
        weight_of_change,
        seed,
        scratch.terms,
        scratch.path,
    )
    for i in range(events):  # The times are uniform, and are sorted by insertion.
        event_time, position = to_uniform(bits(seed, MAX_TERMS + i)), i
        while position and scratch.event_times[position - 1] > event_time:
            scratch.event_times[position], position = scratch.event_times[position - 1], position - 1
        scratch.event_times[position] = event_time
    for i in range(events):
        b = scratch.path[i]
        if b != a:
            if n_jumps < scratch.times.size:
                scratch.jumps[n_jumps, BRANCH], scratch.jumps[n_jumps, BEFORE], scratch.jumps[n_jumps, AFTER] = k, a, b
                scratch.times[n_jumps] = piece[_FROM] + span * scratch.event_times[i]
            a, n_jumps = b, n_jumps + 1
    scratch.states[k] = a
    return n_jumps


@jit_inline
def _pass_down(
    sites: Sites, history: History, process: Process, scratch: SiteScratch, j: int, pieces: int, seed: uint64
) -> tuple[int, float]:
    """Draw site j's history from the root down. Give its number of jumps and, if that is 0, its probability.

    One uniform variate serves every choice until something changes. So nothing changes exactly when that variate is
    below this probability, which lets `_next_to_redraw` skip the site with one comparison.
    """
    root_node, u = sites.parents.size - 1, to_uniform(seed)
    left = history.states[j - 1, root_node]
    right = history.states[j + 1, root_node]
    root = process.root
    a = history.states[j, root_node]
    # The root sequence is a Markov chain, so a base has the prior weight P(base | left) P(right | base).
    weights = product(row(root, left), (root[0, right], root[1, right], root[2, right], root[3, right]))
    set_row(scratch.below, root_node, product(weights, row(scratch.below, root_node)))
    p_no_jump = scratch.below[root_node, a] / total(row(scratch.below, root_node))
    if u < p_no_jump:
        # Given that u fell below a probability, u over that probability is uniform again.
        u /= p_no_jump
    else:
        scratch.below[root_node, a] = 0
        a = draw_base(row(scratch.below, root_node), to_uniform(bits(seed, 1)))
        seed = bits(seed, 2)
        u, p_no_jump = to_uniform(seed), 0.0
    scratch.states[root_node], n_jumps, branch = a, 0, root_node
    for n in range(pieces - 1, -1, -1):
        k = scratch.labels[n, _OF_BRANCH]
        c = scratch.labels[n, _CLASS]
        piece = scratch.pieces[n]
        if k != branch:
            branch, scratch.states[k] = k, scratch.states[sites.parents[k]]
        a, span = scratch.states[k], piece[_TO] - piece[_FROM]
        weight_of_no_jump = process.branch_transitions[k, c, 4, a]
        if span != 1:
            weight_of_no_jump = math.exp(process.generators[c, a, a] * span * process.lengths[k])
        weight_of_no_jump *= piece[_AT_END + a]
        probability = weight_of_no_jump / piece[_AT_START + a]
        if u < probability:
            u, p_no_jump = u / probability, p_no_jump * probability
        else:
            n_jumps = _fill_piece(
                process, scratch, n, a, piece[_AT_START + a] - weight_of_no_jump, bits(seed, 1), n_jumps
            )
            seed = bits(seed, 2)
            u, p_no_jump = to_uniform(seed), 0.0
    return n_jumps, p_no_jump


@jit_inline
def _store(history: History, scratch: SiteScratch, j: int, n_jumps: int, chunk: int) -> None:
    """Replace site j's history by the one in `scratch`, returning its old jumps to the chunk's free list."""
    jumps = history.jumps
    free_list = history.spare[chunk]
    old = history.heads[j]
    head = 0
    while old:
        following = jumps[old, NEXT]
        jumps[old, NEXT], free_list[FIRST], old = free_list[FIRST], old, following
        free_list[COUNT] += 1
    for i in range(n_jumps):
        new = free_list[FIRST]
        free_list[FIRST], jumps[new, NEXT], history.times[new], head = jumps[new, NEXT], head, scratch.times[i], new
        for field in range(BRANCH, AFTER + 1):
            jumps[new, field] = scratch.jumps[i, field]
        free_list[COUNT] -= 1
    history.heads[j] = head
    for k in range(scratch.states.size):
        if history.states[j, k] != ABSENT:
            history.states[j, k] = scratch.states[k]


@jit_inline
def _is_unchanged_nearby(heads: Indices, kinds: Indices, reach: int, j: int) -> bool:
    """Say whether site j's neighbourhood is invariant and has no jumps."""
    near = heads[uint64(j - 1)] | heads[uint64(j)] | heads[uint64(j + 1)]
    return (kinds[uint64(j)] >= 0) & (near | heads[uint64(j - reach)] | heads[uint64(j + reach)] == 0)


@jit_borrowing
def _next_to_redraw(heads: Indices, kinds: Indices, p_no_jump: Floats, reach: int, key: int, j: int, stop: int) -> int:
    """Skip the sites that have no jump near them and would draw none. As a separate function, this loop is fast."""
    while (
        j < stop
        and _is_unchanged_nearby(heads, kinds, reach, j)
        and to_uniform(bits(key, j)) < p_no_jump[uint64(kinds[uint64(j)])]
    ):
        j += 1
    return j


@jit_borrowing
def sweep(
    sites: Sites, history: History, process: Process, scratch: SiteScratch, key: int, spans: Ints, chunk: int
) -> int:
    """Redraw the histories of sites `spans[i, 0]` up to `spans[i, 1]`, and return `DONE`.

    If space runs out it returns `NO_ROOM` or `NO_SPARE_JUMPS`, and `spans` then holds what is left to do. `key`
    seeds the random numbers, and `chunk` picks the free list of `history.spare`.
    """
    heads = history.heads
    kinds = sites.kinds
    root_node = sites.parents.size - 1
    for span in range(len(spans)):
        while True:
            j = spans[span, 0] = _next_to_redraw(
                heads, kinds, process.p_no_jump, sites.reach, key, spans[span, 0], spans[span, 1]
            )
            if j == spans[span, 1]:
                break
            if history.states[j, root_node] != ABSENT:
                pieces = _pass_up(sites, history, process, scratch, j)
                n_jumps, p_no_jump = _pass_down(sites, history, process, scratch, j, pieces, bits(key, j))
                if n_jumps > scratch.times.size or n_jumps > history.spare[chunk, COUNT]:
                    return NO_ROOM if n_jumps > scratch.times.size else NO_SPARE_JUMPS
                _store(history, scratch, j, n_jumps, chunk)
                if p_no_jump > 0 and _is_unchanged_nearby(heads, kinds, sites.reach, j):
                    process.p_no_jump[kinds[j]] = p_no_jump
            spans[span, 0] = j + 1
    return DONE
