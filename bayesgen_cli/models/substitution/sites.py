"""The alignment as arrays for the sampler.

A missing letter is a hidden base that evolves like any other. Far from any data it tells nothing and only slows the
fit, so there it is absent. So are the columns that are far from any in which two sequences can be compared.

Bases are numbered 0 to 3, and a letter's *code* has the bit 1 << base set for each base that it allows. `study.rows`
maps each tip of the tree to its codes. Nodes are numbered children first. A *jump* is a substitution, and a *triplet*
is a base with its neighbours, numbered 25 left + 5 base + right.
"""

from dataclasses import dataclass

import numpy as np

from bayesgen_cli.data.alignment import BASE_OF_CODE, LETTERS, UNKNOWN
from bayesgen_cli.models.substitution.site_patterns import number_patterns
from bayesgen_cli.models.substitution.study import AlignedTree, is_known
from bayesgen_kernels.arrays import Bools, Bytes, Ints
from bayesgen_kernels.substitution.layout import ABSENT, TRIPLETS, Sites

REACH = 2
"""The farthest site, on each side, whose history a site's conditional distribution can depend on."""
_FIRST_BASE = np.array([max((code & -code).bit_length() - 1, 0) for code in range(len(LETTERS))], np.uint8)
"""The lowest base that each code allows."""


@dataclass(frozen=True)
class SiteLayout:
    """The sampler's sites, their starting states, and their places in the alignment."""

    sites: Sites
    states: Bytes
    """Sites by nodes: the site's consensus base, or `ABSENT`."""
    columns: Ints
    """Each site's column of the alignment, or -1."""
    n_kinds: int
    """The number of distinct invariant neighbourhoods, as numbered in `Sites.kinds`."""


def _near(marked: Bools, reach: int = REACH) -> Bools:
    """Extend a mask by `reach` positions on each side."""
    near = marked.copy()
    for step in range(1, reach + 1):
        near[step:] |= marked[:-step]
        near[:-step] |= marked[step:]
    return near


def _columns(study: AlignedTree) -> tuple[Ints, Bools]:
    """Give each site's column, with two spacers (-1) for each break or run left out, and a mask of those used."""
    alignment = study.alignment
    breaks = np.repeat([*alignment.block_starts, alignment.length], REACH)
    columns = np.insert(np.arange(alignment.length), breaks, -1)
    known = sum(is_known(row).astype(np.uint16) for row in study.rows.values())
    used = _near(np.insert(known, breaks, 0) > 1) & (columns >= 0)
    columns[~used] = -1
    kept = _near(used)
    return columns[kept], used[kept]


def lay_out(study: AlignedTree, reach: int) -> SiteLayout:
    """Build the sampler's arrays, and group the invariant sites whose neighbourhoods are the same.

    `reach` is how far away a site can matter under the model, 1 or 2. A site is *invariant* if every column within
    reach has exactly one base that all its letters allow, or is unused. Such sites with the same columns within reach
    are of one *kind*, and share a probability of no jump, which the sampler computes once.
    """
    columns, used = _columns(study)
    parents = study.tree.parents
    allowed = np.full((len(parents), columns.size), UNKNOWN, np.uint8)
    present = np.zeros(allowed.shape, bool)
    for node, row in study.rows.items():
        codes = row[columns]
        known = is_known(codes) & used
        allowed[node], present[node] = np.where(known, codes, np.uint8(UNKNOWN)), _near(known) & used
    # An ancestor has the site if any of its descendants does.
    for node, parent in enumerate(parents[:-1]):
        present[parent] |= present[node]
    common = np.bitwise_and.reduce(allowed, axis=0)
    consensus = _FIRST_BASE[common]
    # Where no site has a jump, such columns determine every state.
    determined = (common == np.uint8(1) << consensus) | ~used
    invariant = used & ~_near(~determined, reach)
    patterns, count = number_patterns((allowed[node] * present[node] for node in study.rows), columns.size, 16)
    middles = np.flatnonzero(invariant)
    kinds = np.full(columns.size, -1, np.int32)
    neighbourhood = (patterns[middles + step] for step in range(-reach, reach + 1))
    kinds[middles], n_kinds = number_patterns(neighbourhood, middles.size, count)
    states = np.where(present, consensus, np.uint8(ABSENT))
    return SiteLayout(Sites(parents, allowed.T.copy(), consensus, kinds, reach), states.T.copy(), columns, n_kinds)


def observed_triplets(layout: SiteLayout) -> Ints:
    """Count each triplet in the sequences. A neighbour that is ambiguous counts as absent."""
    counts = np.zeros(TRIPLETS, np.int64)
    for codes in layout.sites.allowed.T:
        bases = BASE_OF_CODE[codes]
        counts += np.bincount(25 * bases[:-2] + 5 * bases[1:-1] + bases[2:], minlength=TRIPLETS)
    return counts
