"""Running averages of the histories: the counts of changes, and the ancestors' bases.

A *history* is one draw of every ancestral base and substitution on the tree. Nodes are numbered children first. Bases
are numbered 0 to 3 for A, C, G and T, and a letter's *code* has the bit 1 << base set for each base it allows.
`layout.columns` gives each of the sampler's sites its alignment column, or -1 for a spacer.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from bayesgen_cli.data.alignment import BASES, GAP, UNKNOWN, decode
from bayesgen_cli.inference.state import Stateful
from bayesgen_cli.models.substitution.sampler import Sampler
from bayesgen_cli.models.substitution.sites import SiteLayout
from bayesgen_cli.models.substitution.study import AlignedTree, is_known
from bayesgen_kernels.arrays import Bytes, Floats, Ints
from bayesgen_kernels.substitution.layout import TRIPLETS
from bayesgen_kernels.substitution.tally import SufficientStatistics

CERTAIN = 0.99
"""By default, an ancestral base with at least this probability is not listed."""


class Averages(Stateful):
    """Sums over sampled histories: substitutions by type, time in each triplet, and the ancestors' bases.

    A *triplet* is a base with its two neighbours. `jumps` is branches by types of substitution, and `times` is branches
    by triplets. `seen` counts bases, as sites by ancestors by the three bases other than the site's consensus.

    Entry k of the last axis of `seen` is for the base (consensus + k + 1) mod 4. `count` is the number of histories.
    """

    STATE = ("count", "jumps", "times", "seen")

    def __init__(self, sampler: Sampler, nodes: Ints) -> None:
        """Start the running sums at zero. `nodes` are the ancestors whose bases are recorded."""
        branches, self.nodes, self.count = len(sampler.model.groups), nodes, 0
        self.jumps, self.times = np.zeros((branches, len(sampler.model.rates.design))), np.zeros((branches, TRIPLETS))
        self.seen = np.zeros((len(sampler.layout.states), nodes.size, 3), np.uint32)

    def add(self, sampler: Sampler) -> SufficientStatistics:
        """Add the sampler's present history, and give its sufficient statistics."""
        sums = sampler.tally(nodes=self.nodes, base_counts=self.seen)
        self.count += 1
        self.jumps += sums.jumps
        self.times += sums.times
        return sums


def mean_of(parts: Sequence[Averages], name: str) -> Floats:
    """Average "jumps" or "times" over all the histories of these chains."""
    return np.sum([getattr(part, name) for part in parts], axis=0) / sum(part.count for part in parts)


def _ancestor_presence(study: AlignedTree, node: int) -> Bytes:
    """Give 1 at columns where a tip below `node` has a base, `GAP` where all have a gap, and else `UNKNOWN`."""
    below = {node}
    for child in range(node - 1, -1, -1):
        below |= {child} if study.tree.parents[child] in below else set()
    known = np.zeros(study.alignment.length, bool)
    gap = np.ones(study.alignment.length, bool)
    for tip in below & study.rows.keys():
        known |= is_known(study.rows[tip])
        gap &= study.rows[tip] == GAP
    return np.where(known, np.uint8(1), np.where(gap, np.uint8(GAP), np.uint8(UNKNOWN)))


def ancestor_tables(
    study: AlignedTree, layout: SiteLayout, parts: Sequence[Averages], all_sites: bool
) -> dict[str, pl.DataFrame]:
    """Give each ancestor's most probable sequence, and its bases' probabilities where under `CERTAIN`.

    With `all_sites`, the probabilities are listed at all sites.

    `parts` holds each chain's sums. A base's probability is the fraction of all their histories that have it.
    """
    alignment = study.alignment
    draws = sum(part.count for part in parts)
    tables = []
    sequences = []
    blocks = pl.Series(alignment.block_labels)
    for i, node in enumerate(parts[0].nodes.tolist()):
        codes, name = _ancestor_presence(study, node), study.tree.names[node]
        reconstructed = (layout.columns >= 0) & (codes[layout.columns] == 1)
        # Start from the consensus base, and correct it below at sites where any history differed from it.
        codes[codes == 1] = UNKNOWN
        codes[layout.columns[reconstructed]] = np.uint8(1) << layout.sites.consensus[reconstructed]
        non_consensus = sum((part.seen[:, i] for part in parts[1:]), parts[0].seen[:, i])
        sites = np.flatnonzero(reconstructed & (all_sites | non_consensus.any(axis=1)))
        counts = np.column_stack([draws - non_consensus[sites].sum(axis=1, dtype=int), non_consensus[sites]])
        # `counts` starts at each site's consensus base, so rotate it into the order A, C, G, T.
        probabilities = (
            np.take_along_axis(counts, (np.arange(4) - layout.sites.consensus[sites, None]) % 4, axis=1) / draws
        )
        columns, best = layout.columns[sites], probabilities.argmax(axis=1)
        codes[columns] = 1 << best
        block = np.searchsorted(alignment.block_starts, columns, "right") - 1
        table = pl.DataFrame(
            {
                "block": blocks.gather(block),
                "column": columns - alignment.block_starts[block] + 1,
                "base": pl.Series(list(BASES)).gather(best),
                "probability": probabilities.max(axis=1),
                **{f"p_{base.lower()}": probabilities[:, b] for b, base in enumerate(BASES)},
            }
        )
        tables.append(
            table.filter((pl.col("probability") < CERTAIN) | all_sites).select(pl.lit(name).alias("node"), "*")
        )
        sequences.append((name, decode(codes)))
    return {"ancestors": pl.concat(tables), "sequences": pl.DataFrame(sequences, ["node", "sequence"], orient="row")}
