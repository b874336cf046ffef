"""The terms of the field, and their prior.

A *term* is a single mark, a pair or a triple, and it *holds* at a site where all of its marks are present.
log p(states) is the sum of the coefficients theta over the terms that hold, less log Z. The centred form is a linear
map of these coefficients, so the sampler sees it only as another prior precision.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.histone.sites import bit_planes, count_terms

INTERCEPT_SD = 3.0
"""The prior SD of a mark's log odds of presence, which allows frequencies from about 0.3% to 99.7%."""
TRIPLE_RATE = 0.2
"""The prior probability that a triangle of the graph has a three-way term."""


def padded(sets: Sequence[Sequence[int]]) -> Ints:
    """Give three marks for each set of up to three, repeating the first as needed."""
    return np.array([[*marks, marks[0], marks[0]][:3] for marks in sets], np.int64).reshape(-1, 3)


def masks_of(members: Ints) -> Ints:
    """Give each term's marks as the bits of a word."""
    return np.bitwise_or.reduce(1 << members, axis=1)


def count(states: Ints, n_marks: int, members: Ints) -> Floats:
    """Count the sites at which all the marks of each term are present."""
    return count_terms(bit_planes(states, n_marks), members)


class Terms:
    """The field's terms: intercepts, then all pairs in the order of `np.triu_indices`, then the candidate triples.

    `containing` lists the terms that contain each mark. A triple's `parents` are its three edges, and an edge's
    `children` its triples, padded with -1.

    `sets` gives each term's marks as a tuple, `members` as a row of three with repeats, and `masks` as bits. The slices
    `pairs` and `triples` pick those terms.

    The centred form has products of (state - `centres`) in place of products of states. Its coefficients beta = C theta
    have independent normal priors with SDs `sd`, so theta has the prior precision C' diag(sd⁻²) C. `_centring` holds
    the first rows of C, since the rest are those of the identity.
    """

    def __init__(self, centres: Floats, prior_sd: float, triples: Sequence[tuple[int, ...]] = ()) -> None:
        self.n_marks = m = centres.size
        self.sets = [*combinations(range(m), 1), *combinations(range(m), 2), *triples]
        self.size = len(self.sets)
        self.pairs, self.triples = slice(m, self.size - len(triples)), slice(self.size - len(triples), self.size)
        self.members = padded(self.sets)
        self.masks = masks_of(self.members)
        self.containing = [np.flatnonzero(self.masks >> mark & 1) for mark in range(m)]
        self.sd = np.where(np.arange(self.size) < m, INTERCEPT_SD, prior_sd)

        index = {marks: term for term, marks in enumerate(self.sets)}
        self.parents = np.full((self.size, 3), -1)
        self.children = np.full((self.size, m), -1)
        for triple in triples:
            self.parents[index[triple]] = edges = [index[pair] for pair in combinations(triple, 2)]
            for edge in edges:
                self.children[edge, self.children[edge].argmin()] = index[triple]

        # A product of states is expanded in the centred states: e = (e - centre) + centre.
        centring = np.eye(self.size)
        for term, marks in enumerate(self.sets):
            for part in (part for size in range(1, len(marks)) for part in combinations(marks, size)):
                centring[index[part], term] = np.prod([centres[mark] for mark in marks if mark not in part])
        self._centring = centring[: self.pairs.stop if triples else m]
        scaled = self._centring / self.sd[: len(self._centring), None]
        self.prior_precision = scaled.T @ scaled
        unchanged = np.arange(len(self._centring), self.size)
        self.prior_precision[unchanged, unchanged] += prior_sd**-2

    def centred(self, theta: Floats) -> Floats:
        """Convert the sampler's coefficients to those of the centred form, which are reported."""
        return np.concatenate([self._centring @ theta, theta[len(self._centring) :]])

    def count(self, states: Ints) -> Floats:
        """Count the sites at which each term holds."""
        return count(states, self.n_marks, self.members)
