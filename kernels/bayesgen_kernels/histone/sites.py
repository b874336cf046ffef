"""Counting and drawing the states of many sites. A *term* is a set of marks, and holds where all of them are on.

A site's *state* is an integer with a bit for each histone mark, and `masks` gives each term's marks as such bits. A
state's probability is in proportion to exp(sum of theta over the terms that hold).
"""

import numpy as np
from numpy import float32, uint64

from bayesgen_kernels import elementary
from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.jit import jit, jit_inline
from bayesgen_kernels.variates import uniform

_CHUNK = 1024


@jit_inline
def _popcount(word: uint64) -> int:
    """Count the set bits of a word. LLVM compiles this pattern to one instruction."""
    word -= (word >> uint64(1)) & uint64(0x5555555555555555)
    word = (word & uint64(0x3333333333333333)) + ((word >> uint64(2)) & uint64(0x3333333333333333))
    word = (word + (word >> uint64(4))) & uint64(0x0F0F0F0F0F0F0F0F)
    return np.int64((word * uint64(0x0101010101010101)) >> uint64(56))  # type: ignore[return-value]


@jit
def bit_planes(states: Ints, n_marks: int) -> Ints:
    """Transpose the states to a row of bits for each mark, with 64 sites to a word."""
    planes = np.zeros((n_marks, (states.size + 63) // 64), np.int64)
    for word in range(planes.shape[1]):
        sites = states[64 * word : 64 * word + 64]
        for mark in range(n_marks):
            packed = 0
            for site in range(sites.size):
                packed |= ((sites[site] >> mark) & 1) << site
            planes[mark, word] = packed
    return planes


@jit
def count_terms(planes: Ints, members: Ints) -> Floats:
    """Count the sites at which each term holds. `members` names three rows of `planes`, with repeats if need be."""
    counts = np.zeros(members.shape[0])
    for start in range(0, planes.shape[1], _CHUNK):
        for term in range(counts.size):
            first = planes[members[term, 0], start : start + _CHUNK]
            second = planes[members[term, 1], start : start + _CHUNK]
            third = planes[members[term, 2], start : start + _CHUNK]
            total = 0
            for word in range(first.size):
                total += _popcount(uint64(first[word] & second[word] & third[word]))
            counts[term] += total
    return counts


@jit
def gibbs_sweep(key: int, states: Ints, n_marks: int, masks: Ints, theta: Floats) -> None:
    """Redraw every mark at every site in place, each from its logistic conditional given the other marks.

    A mark's log odds is the sum of theta over its terms whose other marks are all present. `key` seeds the random
    numbers.
    """
    log_odds = np.empty(_CHUNK, np.float32)
    for start in range(0, states.size, _CHUNK):
        sites = states[start : start + _CHUNK]
        for mark in range(n_marks):
            bit = 1 << mark
            log_odds[:] = 0
            for term in range(masks.size):
                if masks[term] & bit:
                    others, value = masks[term] & ~bit, float32(theta[term])
                    for site in range(sites.size):
                        log_odds[site] += value if (sites[site] & others) == others else float32(0)
            first = mark * states.size + start
            for site in range(sites.size):
                odds_against = elementary.exp(min(-log_odds[site], float32(80)))
                on = uniform(key, first + site) * (float32(1) + odds_against) < float32(1)
                sites[site] = (sites[site] & ~bit) | (bit if on else 0)
