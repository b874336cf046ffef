"""Gibbs sampling: each site's ancestors and jumps on the whole tree, exactly, given those of the other sites.

A site's state sets its neighbours' rates, so its law involves two sites on each side. Their jumps cut a branch into
pieces. Partial likelihoods pass up the tree through the pieces, and the new history is drawn on the way down
(after Hobolth 2008).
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
    MOST_TERMS,
    Four,
    draw_jumps,
    exp_times,
    fraction,
    from_mask,
    matrix_times,
    pick,
    product,
    put,
    rescaled,
    row,
    total,
)
from bayesgen_kernels.variates import bits

DONE, NO_SPARE_JUMPS, NO_ROOM = range(3)
_AT_END, _AT_START, _FROM, _TO = 0, 4, 8, 9
_OF_BRANCH, _CLASS = 0, 1


class SiteScratch(NamedTuple):
    """One thread's working arrays, which hold a site's pieces and its new history."""

    below: Floats
    """For each node, the partial likelihood of the data below it."""
    pieces: Floats
    """The partial likelihoods `_AT_END` and `_AT_START` of each piece, and its times `_FROM` and `_TO`."""
    labels: Ints
    """Each piece's branch and class of generator."""
    terms: Floats
    path: Ints
    moments: Floats
    states: Ints
    jumps: Ints
    times: Floats


def new_scratch(nodes: int, room: int) -> SiteScratch:
    """Allocate working arrays for a site with at most `room` jumps."""
    pieces = nodes + 4 * room
    return SiteScratch(
        *(np.empty((nodes, 4)), np.empty((pieces, 10)), np.empty((pieces, 2), np.int64), np.empty((MOST_TERMS, 5))),
        *(np.empty(MOST_TERMS, np.int64), np.empty(MOST_TERMS), np.empty(nodes, np.int64)),
        *(np.empty((room, 4), np.int64), np.empty(room)),
    )


@jit_inline
def _propagate(
    process: Process, scratch: SiteScratch, n: int, k: int, c: int, start: float, end: float, v: Four
) -> Four:
    """Record piece `n` of branch `k`, and propagate the partial likelihoods `v` from its end to its start."""
    if end - start == 1:
        w = matrix_times(process.whole[k, c], v)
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
    """Compute site j's partial likelihoods from the tips to the root, and give the number of pieces."""
    states, jumps, times, q = history.states, history.jumps, history.times, process.rates
    for k in range(sites.parents.size):
        put(scratch.below, k, from_mask(sites.allowed[j, k]))
    e1, e2, far = history.heads[j - 1], history.heads[j + 1], sites.reach == 2
    e0, e3 = history.heads[j - 2] if far else 0, history.heads[j + 2] if far else 0
    n = 0
    for k in range(sites.parents.size - 1):
        present = states[j, k] != ABSENT
        far_left, left = np.int64(states[j - 2, k]), np.int64(states[j - 1, k])
        right, far_right = np.int64(states[j + 1, k]), np.int64(states[j + 2, k])
        c, v, end = process.classes[125 * far_left + 25 * left + 5 * right + far_right], row(scratch.below, k), 1.0
        while (jumps[e0, BRANCH] == k) | (jumps[e1, BRANCH] == k) | (jumps[e2, BRANCH] == k) | (jumps[e3, BRANCH] == k):
            t0, t1 = times[e0] if jumps[e0, BRANCH] == k else -1.0, times[e1] if jumps[e1, BRANCH] == k else -1.0
            t2, t3 = times[e2] if jumps[e2, BRANCH] == k else -1.0, times[e3] if jumps[e3, BRANCH] == k else -1.0
            # The rate of a next neighbour's jump, by this site's state.
            time, probability = max(t0, t1, t2, t3), (1.0, 1.0, 1.0, 1.0)
            if time == t0:
                far_left, e0 = np.int64(jumps[e0, BEFORE]), jumps[e0, NEXT]
            elif time == t1:
                left, b, e1 = np.int64(jumps[e1, BEFORE]), jumps[e1, AFTER], jumps[e1, NEXT]
                i = 25 * far_left + 5 * left
                probability = q[i, b], q[i + 1, b], q[i + 2, b], q[i + 3, b]
            elif time == t2:
                right, b, e2 = np.int64(jumps[e2, BEFORE]), jumps[e2, AFTER], jumps[e2, NEXT]
                i = 5 * right + far_right
                probability = q[i, b], q[i + 25, b], q[i + 50, b], q[i + 75, b]
            else:
                far_right, e3 = np.int64(jumps[e3, BEFORE]), jumps[e3, NEXT]
            earlier = process.classes[125 * far_left + 25 * left + 5 * right + far_right]
            if present and (earlier != c or min(probability) != max(probability)):
                v = rescaled(product(probability, _propagate(process, scratch, n, k, c, time, end, v)))
                c, end, n = earlier, time, n + 1
        if present:
            v = _propagate(process, scratch, n, k, c, 0.0, end, v)
            put(scratch.below, sites.parents[k], rescaled(product(row(scratch.below, sites.parents[k]), v)))
            n += 1
    return n


@jit_inline
def _fill_piece(process: Process, scratch: SiteScratch, n: int, a: int, moving: float, seed: uint64, made: int) -> int:
    """Draw the jumps of a piece that has some, from state `a`. Give the new total, which may exceed the room."""
    k, piece = scratch.labels[n, _OF_BRANCH], scratch.pieces[n]
    generator, span = process.generators[scratch.labels[n, _CLASS]], piece[_TO] - piece[_FROM]
    events = draw_jumps(
        generator, span * process.lengths[k], row(scratch.pieces, n), a, moving, seed, scratch.terms, scratch.path
    )
    for i in range(events):
        moment, place = fraction(bits(seed, MOST_TERMS + i)), i
        while place and scratch.moments[place - 1] > moment:
            scratch.moments[place], place = scratch.moments[place - 1], place - 1
        scratch.moments[place] = moment
    for i in range(events):
        b = scratch.path[i]
        if b != a:
            if made < scratch.times.size:
                scratch.jumps[made, BRANCH], scratch.jumps[made, BEFORE], scratch.jumps[made, AFTER] = k, a, b
                scratch.times[made] = piece[_FROM] + span * scratch.moments[i]
            a, made = b, made + 1
    scratch.states[k] = a
    return made


@jit_inline
def _pass_down(
    sites: Sites, history: History, process: Process, scratch: SiteScratch, j: int, pieces: int, seed: uint64
) -> tuple[int, float]:
    """Draw site j's history from the root down. Give its number of jumps and, if that is 0, its probability.

    One uniform variate serves every choice until something changes. So nothing changes exactly when that variate is
    below this probability, which lets `_next_to_redraw` skip the site with one comparison.
    """
    top, u = sites.parents.size - 1, fraction(seed)
    left, right, root = history.states[j - 1, top], history.states[j + 1, top], process.root
    a = history.states[j, top]
    weights = product(row(root, left), (root[0, right], root[1, right], root[2, right], root[3, right]))
    put(scratch.below, top, product(weights, row(scratch.below, top)))
    p_no_jump = scratch.below[top, a] / total(row(scratch.below, top))
    if u < p_no_jump:
        u /= p_no_jump
    else:
        scratch.below[top, a] = 0
        a, seed = pick(row(scratch.below, top), fraction(bits(seed, 1))), bits(seed, 2)
        u, p_no_jump = fraction(seed), 0.0
    scratch.states[top], made, branch = a, 0, top
    for n in range(pieces - 1, -1, -1):
        k, c, piece = scratch.labels[n, _OF_BRANCH], scratch.labels[n, _CLASS], scratch.pieces[n]
        if k != branch:
            branch, scratch.states[k] = k, scratch.states[sites.parents[k]]
        a, span = scratch.states[k], piece[_TO] - piece[_FROM]
        still = process.whole[k, c, 4, a]
        if span != 1:
            still = math.exp(process.generators[c, a, a] * span * process.lengths[k])
        still *= piece[_AT_END + a]
        probability = still / piece[_AT_START + a]
        if u < probability:
            u, p_no_jump = u / probability, p_no_jump * probability
        else:
            made = _fill_piece(process, scratch, n, a, piece[_AT_START + a] - still, bits(seed, 1), made)
            seed = bits(seed, 2)
            u, p_no_jump = fraction(seed), 0.0
    return made, p_no_jump


@jit_inline
def _store(history: History, scratch: SiteScratch, j: int, made: int, unit: int) -> None:
    """Replace site j's history by the one in `scratch`, returning its old jumps to the unit's free list."""
    jumps, spare, old, head = history.jumps, history.spare[unit], history.heads[j], 0
    while old:
        following = jumps[old, NEXT]
        jumps[old, NEXT], spare[FIRST], old = spare[FIRST], old, following
        spare[COUNT] += 1
    for i in range(made):
        new = spare[FIRST]
        spare[FIRST], jumps[new, NEXT], history.times[new], head = jumps[new, NEXT], head, scratch.times[i], new
        for field in range(BRANCH, AFTER + 1):
            jumps[new, field] = scratch.jumps[i, field]
        spare[COUNT] -= 1
    history.heads[j] = head
    for k in range(scratch.states.size):
        if history.states[j, k] != ABSENT:
            history.states[j, k] = scratch.states[k]


@jit_inline
def _is_quiet(heads: Indices, kinds: Indices, reach: int, j: int) -> bool:
    """Say whether site j's neighbourhood is invariant and has no jumps."""
    near = heads[uint64(j - 1)] | heads[uint64(j)] | heads[uint64(j + 1)]
    return (kinds[uint64(j)] >= 0) & (near | heads[uint64(j - reach)] | heads[uint64(j + reach)] == 0)


@jit_borrowing
def _next_to_redraw(heads: Indices, kinds: Indices, p_no_jump: Floats, reach: int, key: int, j: int, stop: int) -> int:
    """Skip the sites that have no jump near them and would draw none. As a separate function, this loop is fast."""
    while (
        j < stop and _is_quiet(heads, kinds, reach, j) and fraction(bits(key, j)) < p_no_jump[uint64(kinds[uint64(j)])]
    ):
        j += 1
    return j


@jit_borrowing
def sweep(
    sites: Sites, history: History, process: Process, scratch: SiteScratch, key: int, spans: Ints, unit: int
) -> int:
    """Redraw the histories of sites `spans[i, 0]` up to `spans[i, 1]`, and return `DONE`.

    If space runs out it returns `NO_ROOM` or `NO_SPARE_JUMPS`, and `spans` then holds what is left to do.
    """
    heads, kinds, top = history.heads, sites.kinds, sites.parents.size - 1
    for span in range(len(spans)):
        while True:
            j = spans[span, 0] = _next_to_redraw(
                heads, kinds, process.p_no_jump, sites.reach, key, spans[span, 0], spans[span, 1]
            )
            if j == spans[span, 1]:
                break
            if history.states[j, top] != ABSENT:
                pieces = _pass_up(sites, history, process, scratch, j)
                made, p_no_jump = _pass_down(sites, history, process, scratch, j, pieces, bits(key, j))
                if made > scratch.times.size or made > history.spare[unit, COUNT]:
                    return NO_ROOM if made > scratch.times.size else NO_SPARE_JUMPS
                _store(history, scratch, j, made, unit)
                if p_no_jump > 0 and _is_quiet(heads, kinds, sites.reach, j):
                    process.p_no_jump[kinds[j]] = p_no_jump
            spans[span, 0] = j + 1
    return DONE
