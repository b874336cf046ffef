"""Traits lined up with an LD panel, and the pass over its LD blocks that HDL and HDL-L share.

HDL, the high-definition likelihood, estimates h2 and genetic covariance from the z-scores' projections on each block's
eigenvectors. HDL-L does so for each block alone. Both need only sums over *bands* of eigenvalues, whose lower bounds
are `edges`. A `TraitPair` is two traits' numbers, and a trait paired with itself stands for its own fit. The *signal*
is the genetic covariance of one variant's effects on the two traits' z.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.progress import progress
from bayesgen_cli.data.dropped import dropped_rows
from bayesgen_cli.data.harmonise import harmonise
from bayesgen_cli.data.ld import LDPanel
from bayesgen_cli.data.ld_scores import is_common
from bayesgen_cli.data.liability import QUANTITATIVE, Prevalence
from bayesgen_cli.data.proxy_signs import require_consistent_signs
from bayesgen_cli.data.sumstats import SumStats, require_genome_wide
from bayesgen_cli.execution.stages import Stages, Value, over_items
from bayesgen_cli.models.ldsc.checks import dominated_by_major_loci
from bayesgen_cli.models.ldsc.hdl_bands import EigenBands, block_bands
from bayesgen_cli.models.ldsc.hdl_settings import HdlSettings
from bayesgen_kernels.arrays import Bools, Floats, Ints

MAX_BLOCK_VARIANTS = 15_000
"""A block has at most this many variants, since its decomposition takes time in their cube."""
MIN_PANEL_SAMPLES = 300
"""The correction for a panel's sampling noise is not trusted with fewer samples than this."""
_MIN_FRACTION_KEPT = 0.75
"""A pair of traits keeps at least this share of its variants when it joins a group."""

TraitPair = tuple[int, int]


@dataclass(frozen=True)
class HdlTraits:
    """The z scores of one or more studies at a panel's variants. Each sequence has an entry per trait."""

    names: list[str]
    sources: list[str]
    scores: list[Floats]
    """Each has a z for every variant of the panel, rescaled to the trait's median N, or NaN."""
    sizes: Floats
    """These are the median N."""
    dropped: pl.DataFrame
    warnings: tuple[str, ...] = ()
    factors: tuple[float | None, ...] = ()
    """These convert h2 to the liability scale."""
    major_locus_failures: tuple[str, ...] = ()
    """There is a failure here for each trait with most of its signal in a few loci, which spoils a genome-wide fit."""

    def to_heritability(self, pair: TraitPair, n_variants: int) -> Floats:
        """Return the factors M / N that turn the signal's entries 11, 12 and 22 into h2 and genetic covariance."""
        first, second = self.sizes[list(pair)]
        return n_variants / np.array([first, np.sqrt(first * second), second])


@dataclass(frozen=True)
class TraitGroup:
    """Traits that are analysed on the same variants, `index`, and so share each block's decomposition."""

    index: Ints
    pairs: list[TraitPair]
    """These are the pairs that the group fits."""

    @cached_property
    def traits(self) -> list[int]:
        """List the traits that are in any of the pairs."""
        return sorted({trait for pair in self.pairs for trait in pair})

    @cached_property
    def columns(self) -> dict[TraitPair, int]:
        """Give each trait alone, and each pair, its column of the bands' products."""
        wanted = dict.fromkeys([*((trait, trait) for trait in self.traits), *self.pairs])
        return {pair: column for column, pair in enumerate(wanted)}


def one_trait(stats: SumStats, panel: LDPanel, prevalence: Prevalence = QUANTITATIVE) -> HdlTraits:
    """Match a study to the panel, check its signs, and keep only what HDL needs, which is far smaller."""
    require_genome_wide(stats)
    factor, matched = prevalence.factor(stats), harmonise(stats, panel.variants, panel.name)
    if not (matched.stats.table["n"].to_numpy() > 0).all():
        raise InputError(f"{stats.source}: some variants have no sample size. Give it with --n.")
    require_consistent_signs(matched, panel)
    z, n = (matched.stats.table[column].to_numpy() for column in ("z", "n"))
    median_n = np.median(n)
    scores = np.full(panel.n_variants, np.nan)
    scores[matched.index] = z * np.sqrt(median_n / n)
    notes = matched.warnings, (factor,), dominated_by_major_loci(matched.stats)
    return HdlTraits([stats.name], [stats.source], [scores], np.array([median_n]), matched.stats.dropped, *notes)


def line_up(
    studies: Iterable[SumStats | HdlTraits], panel: LDPanel, prevalences: Sequence[Prevalence] | None = None
) -> HdlTraits:
    """Match each study to the panel, and join them. A study may have been through `one_trait` already.

    `studies` may be a generator, since only one is needed in full at a time.
    """
    if panel.n_samples < MIN_PANEL_SAMPLES:
        raise InputError(
            f"{panel.name}: HDL needs LD from at least {MIN_PANEL_SAMPLES} people, and this is from {panel.n_samples}. "
            "Use a larger panel, or `--method ldsc`."
        )
    parts = [
        study if isinstance(study, HdlTraits) else one_trait(study, panel, prevalence)
        for study, prevalence in zip(studies, prevalences or repeat(QUANTITATIVE), strict=False)
    ]
    if len(parts) == 1:
        return parts[0]
    return HdlTraits(
        [part.names[0] for part in parts],
        [part.sources[0] for part in parts],
        [part.scores[0] for part in parts],
        np.concatenate([part.sizes for part in parts]),
        pl.concat(part.dropped.with_columns(pl.col("reason") + f" ({part.names[0]})") for part in parts),
        tuple(warning for part in parts for warning in part.warnings),
        tuple(part.factors[0] for part in parts),
        tuple(message for part in parts for message in part.major_locus_failures),
    )


def counted_variants(panel: LDPanel, settings: HdlSettings) -> Ints:
    """Count the variants in each block that its h2 refers to, which by default are the common ones.

    Rare variants are mostly absent or barely seen, so to count them would credit each with a common one's share.
    """
    counted = is_common(panel.variants["freq"].to_numpy()) | (not settings.common_only)
    if not counted.any():
        raise InputError(f"{panel.name}: no variant has a MAF above 5%. Count all variants with --not-M-5-50.")
    return np.add.reduceat(counted, panel.block_bounds[:-1], dtype=np.int64)


def group_pairs(traits: HdlTraits, pairs: Sequence[TraitPair]) -> list[TraitGroup]:
    """Sort the pairs into groups that share one set of variants, so that few decompositions are needed.

    Absent variants cost precision but add no bias, so a pair may give up a quarter of its own to join a group.
    """
    present = [np.isfinite(scores) for scores in traits.scores]
    by_coverage = sorted(range(len(present)), key=lambda trait: -np.count_nonzero(present[trait]))
    pending = {pair: np.count_nonzero(present[pair[0]] & present[pair[1]]) for pair in pairs}
    groups = []
    while pending:
        # Start from the pending pair with the most variants. Then add each trait that completes a pending pair, if
        # enough of those variants would be left.
        seed = max(pending, key=pending.__getitem__)
        members, shared = set(seed), present[seed[0]] & present[seed[1]]
        for trait in by_coverage:
            useful = any(trait in pair and members.intersection(pair) for pair in pending)
            if not useful:
                continue
            narrowed = shared & present[trait]
            if np.count_nonzero(narrowed) >= _MIN_FRACTION_KEPT * pending[seed]:
                members, shared = members | {trait}, narrowed
        groups.append(TraitGroup(np.flatnonzero(shared), [pair for pair in pending if members.issuperset(pair)]))
        pending = {pair: count for pair, count in pending.items() if not members.issuperset(pair)}
    return groups


def all_dropped(traits: HdlTraits, groups: Sequence[TraitGroup], panel: LDPanel) -> pl.DataFrame:
    """List the variants that the traits lost in matching, and those that a group left out."""
    unshared: Bools = np.zeros(panel.n_variants, bool)
    for group in groups:
        left_out = np.logical_or.reduce([np.isfinite(traits.scores[trait]) for trait in group.traits])
        left_out[group.index] = False
        unshared |= left_out
    reason = "absent from another trait of a pair, or of the group that was analysed with it"
    return pl.concat([traits.dropped, dropped_rows("variant", panel.variants["variant"].filter(unshared), reason)])


def blocks_of(group: TraitGroup, panel: LDPanel) -> dict[int, Ints]:
    """Return the group's variants in each block that has any. Stop if such a block is too large."""
    blocks = {block: group.index[part] for block, part in panel.by_block(group.index)}
    sizes = np.diff(panel.block_bounds)[list(blocks)]
    if sizes.size and sizes.max() > MAX_BLOCK_VARIANTS:
        raise InputError(
            f"{panel.name}: a block has {sizes.max():,} variants, and HDL's limit is {MAX_BLOCK_VARIANTS:,}. "
            "Build the store with smaller --blocks, or on fewer variants."
        )
    return blocks


def over_blocks(
    panel: LDPanel,
    traits: HdlTraits,
    group: TraitGroup,
    blocks: dict[int, Ints],
    edges: Floats,
    threads: int,
    combine: Callable[[Iterator[EigenBands]], Value],
) -> Stages[Value]:
    """Plan the reduction of each of `blocks` to sums over bands of eigenvalues, which `combine` then gets in order."""
    members = group.traits
    pairs = np.searchsorted(members, np.array(list(group.columns)))

    def reduce(block: int) -> EigenBands:
        scores = np.column_stack([traits.scores[trait][blocks[block]] for trait in members])
        return block_bands(panel, block, blocks[block], scores, pairs, edges)

    def with_progress(outcomes: Iterator[EigenBands]) -> Iterator[EigenBands]:
        with progress("Decomposing LD, blocks") as update:
            for done, bands in enumerate(outcomes):
                update(done, len(blocks))
                yield bands

    return over_items("blocks", reduce, blocks, threads, lambda outcomes: combine(with_progress(outcomes)))
