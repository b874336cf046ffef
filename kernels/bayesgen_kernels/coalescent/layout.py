"""The inputs of a coalescent simulation, and its working arrays."""

from typing import NamedTuple

import numpy as np

from bayesgen_kernels.arrays import Floats, Ints, Singles

THETA, GROWTH, BOTTLENECK_TIME, BOTTLENECK_LENGTH, BOTTLENECK_SIZE = range(5)
"""The columns of a row of parameters."""
SITES, HAPLOTYPES, DIVERSITY, TAJIMAS_D, TMRCA, FIRST_CLASS = range(6)
"""A locus's summaries. Classes of the spectrum come last."""
WAIT, MUTATIONS, SPLIT = range(3)
"""A locus has one random key for each of these and each number of lineages, and no other source of randomness."""
MAX_EVENTS = 2_000_000
"""The capacity of the array of mutation events. A locus that expects half as many is a failed simulation."""


class LociDesign(NamedTuple):
    """The loci to simulate, their mutation model, and the summaries to report."""

    samples: Ints
    """The number of sequences at each locus."""
    lengths: Ints
    """The sites of each locus, or 0 for infinite sites."""
    rates: Floats
    """Each locus's mutation events per unit of branch length and of theta."""
    tajima: Floats
    """Each locus's a1, e1 and e2, the constants of Tajima's D."""
    bases: Floats
    """Cumulative probabilities of the base after an event, by the base before. The last row is for the root."""
    gamma_shape: float
    """0 for one rate at all sites."""
    classes: Ints
    """Rows of the lowest and highest minor allele count."""
    columns: Ints
    """The outputs, as indices among the summaries' means over loci followed by their SDs."""


class Workspace(NamedTuple):
    """Working arrays, which are reused so that a simulation allocates nothing."""

    waits: Singles
    """The waiting time to the next coalescence, by number of lineages."""
    counts: Ints
    """The number of mutation events, by number of lineages."""
    lineages: Ints
    nodes: Ints
    """Rows of parent, leaves below, first leaf, and a hash of the sequence."""
    events: Ints
    """Rows of node, site, random bits, base after, and the last change at that site before it."""
    slots: Ints
    """By site, 1 more than its row of `sites`, or 0."""
    sites: Ints
    """Rows of four allele counts, site, root base, last change."""
    seen: Ints
    """A hash table of the leaves' sequences, for counting haplotypes."""
    spectrum: Ints
    """The folded site frequency spectrum."""
    locus: Floats
    """The summaries of the current locus."""
    sums: Floats
    """The sums of the summaries over loci, and then the sums of their squares."""


def new_keys(design: LociDesign) -> Ints:
    """Allocate the random keys, as loci by roles (`WAIT`, `MUTATIONS`, `SPLIT`) by numbers of lineages."""
    return np.zeros((design.samples.size, 3, design.samples.max() + 1), np.int64)


def new_workspace(design: LociDesign) -> Workspace:
    """Allocate working arrays for the largest locus. Pages that are never touched take no memory."""
    n = int(design.samples.max())
    length = int(design.lengths.max())
    width = FIRST_CLASS + len(design.classes)
    return Workspace(
        waits=np.empty(n + 1, np.float32),
        counts=np.empty(n + 1, np.int64),
        lineages=np.empty(n, np.int64),
        nodes=np.empty((2 * n, 4), np.int64),
        events=np.empty((MAX_EVENTS, 5), np.int64),
        slots=np.zeros(length, np.int64),
        sites=np.empty((min(length, MAX_EVENTS), 7), np.int64),
        seen=np.empty(1 << (4 * n - 1).bit_length(), np.int64),
        spectrum=np.empty(n + 1, np.int64),
        locus=np.empty(width),
        sums=np.empty(2 * width),
    )
