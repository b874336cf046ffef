"""The arrays that the kernels share.

Nodes are numbered children first, so the root is last, and branch k leads to node k. Time runs from 0 to 1 on each.
A state is a base, 0 to 3, or `ABSENT`. A *triplet* is 25 left + 5 own + right; a *context* is the four states around a
site, as a number in base 5. A *jump* is a substitution.
Two absent sites lie at each end, and between blocks.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesgen_kernels.arrays import Bytes, Floats, Ints

ABSENT = 4
TRIPLETS = 125
CONTEXTS = 625
PAIRS = 25
"""The numbers of possible triplets, contexts and pairs of neighbours, with five states at each site."""
NEXT, BRANCH, BEFORE, AFTER = range(4)
"""The columns of `History.jumps`: the next row in the list, the branch, and the bases before and after the jump."""
FIRST, COUNT = range(2)
"""The columns of `History.spare`: the first row of a free list, and its length."""
NO_BRANCH = -1

Indices = NDArray[np.int32]


class Sites(NamedTuple):
    """The data: each node's parent, and the bases that the alignment allows at each site."""

    parents: Ints
    allowed: Bytes
    """Sites by nodes: a bit for each base that the data allow."""
    consensus: Bytes
    """Each site's consensus base, if its column does not vary."""
    kinds: Indices
    """A number shared by sites whose columns within `reach` are the same, or -1 if any of those varies."""
    reach: int
    """How far away a site can matter: 2, or 1 if no base's rates depend on both its neighbours."""


class History(NamedTuple):
    """The state of the sampler: every node's base at every site, and a linked list of each site's substitutions."""

    states: Bytes
    """Sites by nodes."""
    heads: Indices
    """Each site's first jump, or 0. Its list runs up the branch numbers, and backwards in time on each."""
    jumps: Indices
    """Rows of `NEXT`, `BRANCH`, `BEFORE` and `AFTER`. Row 0 ends every list, and has `NO_BRANCH`."""
    times: Floats
    """The time of each row of `jumps`, as a fraction of its branch."""
    spare: Ints
    """A free list of unused rows of `jumps` for each chunk of sites that is swept in parallel."""


class Process(NamedTuple):
    """The substitution process at one value of the parameters, with the tables that a sweep looks up."""

    rates: Floats
    """Triplets by new base."""
    lengths: Floats
    """The length of each branch."""
    root: Floats
    """The probability of a root state given its left neighbour's. That of `ABSENT` is 1."""
    classes: Ints
    """The class of each context. Contexts that have the same generator share one."""
    generators: Floats
    """The generator of each class. A constant is added to the diagonal, so that no entry is negative."""
    branch_transitions: Floats
    """By branch and class: the generator's exponential over the whole branch, and in a fifth row that of its
    diagonal."""
    p_no_jump: Floats
    """For each kind of site, the probability of no jump on the whole tree, or 0 until that has been computed."""
