"""Traits lined up with a panel, and the pass over its blocks that HDL and HDL-L share."""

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
from bayesgen_cli.models.ldsc.checks import dominated
from bayesgen_cli.models.ldsc.hdl_bands import Bands, block_bands
from bayesgen_cli.models.ldsc.hdl_settings import HdlSettings
from bayesgen_kernels.arrays import Bools, Floats, Ints

MOST_IN_BLOCK = 15_000
FEWEST_IN_PANEL = 300
_LEAST_KEPT = 0.75

TraitPair = tuple[int, int]


@dataclass(frozen=True)
class Traits:
    names: list[str]
    sources: list[str]
    scores: list[Floats]
    """Per trait and variant of the panel: z at the trait's median N, or NaN."""
    sizes: Floats
    """The median N."""
    dropped: pl.DataFrame
    warnings: tuple[str, ...] = ()
    factors: tuple[float | None, ...] = ()
    """For the liability scale."""
    dominated: tuple[str, ...] = ()
    """A message for each trait with most of its signal in a few loci, which spoils a genome-wide fit."""

    def to_heritability(self, pair: TraitPair, n_variants: int) -> Floats:
        """What turns the signal's entries 11, 12 and 22 into the h2 and genetic covariance of so many variants."""
        first, second = self.sizes[list(pair)]
        return n_variants / np.array([first, np.sqrt(first * second), second])


@dataclass(frozen=True)
class Group:
    """Traits that are analysed on the same variants, and so share each block's decomposition."""

    index: Ints
    pairs: list[TraitPair]
    """The pairs that are answered here."""

    @cached_property
    def traits(self) -> list[int]:
        return sorted({trait for pair in self.pairs for trait in pair})

    @cached_property
    def columns(self) -> dict[TraitPair, int]:
        """Of the bands' products."""
        wanted = dict.fromkeys([*((trait, trait) for trait in self.traits), *self.pairs])
        return {pair: column for column, pair in enumerate(wanted)}


def one_trait(stats: SumStats, panel: LDPanel, prevalence: Prevalence = QUANTITATIVE) -> Traits:
    """All that HDL needs of a study, which is far smaller."""
    require_genome_wide(stats)
    factor, matched = prevalence.factor(stats), harmonise(stats, panel.variants, panel.name)
    if not (matched.stats.table["n"].to_numpy() > 0).all():
        raise InputError(f"{stats.source}: some variants have no sample size. Give it with --n.")
    require_consistent_signs(matched, panel)
    z, n = (matched.stats.table[column].to_numpy() for column in ("z", "n"))
    size, scores = np.median(n), np.full(panel.n_variants, np.nan)
    scores[matched.index] = z * np.sqrt(size / n)
    notes = matched.warnings, (factor,), dominated(matched.stats)
    return Traits([stats.name], [stats.source], [scores], np.array([size]), matched.stats.dropped, *notes)


def line_up(
    studies: Iterable[SumStats | Traits], panel: LDPanel, prevalences: Sequence[Prevalence] | None = None
) -> Traits:
    """Many can be read one after another. A study may have been through `one_trait` already."""
    if panel.n_samples < FEWEST_IN_PANEL:
        raise InputError(
            f"{panel.name}: HDL needs LD from at least {FEWEST_IN_PANEL} people, and this is from {panel.n_samples}. "
            "Use a larger panel, or `--method ldsc`."
        )
    parts = [
        study if isinstance(study, Traits) else one_trait(study, panel, prevalence)
        for study, prevalence in zip(studies, prevalences or repeat(QUANTITATIVE), strict=False)
    ]
    if len(parts) == 1:
        return parts[0]
    return Traits(
        [part.names[0] for part in parts],
        [part.sources[0] for part in parts],
        [part.scores[0] for part in parts],
        np.concatenate([part.sizes for part in parts]),
        pl.concat(part.dropped.with_columns(pl.col("reason") + f" ({part.names[0]})") for part in parts),
        tuple(warning for part in parts for warning in part.warnings),
        tuple(part.factors[0] for part in parts),
        tuple(message for part in parts for message in part.dominated),
    )


def counted_variants(panel: LDPanel, settings: HdlSettings) -> Ints:
    """Per block, how many variants its h2 is of.

    Rare variants are mostly absent or barely seen, so to count them would credit each with a common one's share.
    """
    counted = is_common(panel.variants["freq"].to_numpy()) | (not settings.common_only)
    if not counted.any():
        raise InputError(f"{panel.name}: no variant has a MAF above 5%. Count all variants with --not-M-5-50.")
    return np.add.reduceat(counted, panel.block_bounds[:-1], dtype=np.int64)


def group_pairs(traits: Traits, pairs: Sequence[TraitPair]) -> list[Group]:
    """Absent variants cost precision but add no bias, so a pair may give up a quarter of its own to join a group."""
    present = [np.isfinite(scores) for scores in traits.scores]
    by_coverage = sorted(range(len(present)), key=lambda trait: -np.count_nonzero(present[trait]))
    pending = {pair: np.count_nonzero(present[pair[0]] & present[pair[1]]) for pair in pairs}
    groups = []
    while pending:
        seed = max(pending, key=pending.__getitem__)
        members, shared = set(seed), present[seed[0]] & present[seed[1]]
        for trait in by_coverage:
            useful = any(trait in pair and members.intersection(pair) for pair in pending)
            if useful and np.count_nonzero(fewer := shared & present[trait]) >= _LEAST_KEPT * pending[seed]:
                members, shared = members | {trait}, fewer
        groups.append(Group(np.flatnonzero(shared), [pair for pair in pending if members.issuperset(pair)]))
        pending = {pair: count for pair, count in pending.items() if not members.issuperset(pair)}
    return groups


def all_dropped(traits: Traits, groups: Sequence[Group], panel: LDPanel) -> pl.DataFrame:
    unshared: Bools = np.zeros(panel.n_variants, bool)
    for group in groups:
        lacking = np.logical_or.reduce([np.isfinite(traits.scores[trait]) for trait in group.traits])
        lacking[group.index] = False
        unshared |= lacking
    reason = "absent from another trait of a pair, or of the group that was analysed with it"
    return pl.concat([traits.dropped, dropped_rows("variant", panel.variants["variant"].filter(unshared), reason)])


def blocks_of(group: Group, panel: LDPanel) -> dict[int, Ints]:
    """The group's variants in each block that has any."""
    blocks = {block: group.index[part] for block, part in panel.by_block(group.index)}
    sizes = np.diff(panel.block_bounds)[list(blocks)]
    if sizes.size and sizes.max() > MOST_IN_BLOCK:
        raise InputError(
            f"{panel.name}: a block has {sizes.max():,} variants, and HDL's limit is {MOST_IN_BLOCK:,}. "
            "Build the store with smaller --blocks, or on fewer variants."
        )
    return blocks


def over_blocks(
    panel: LDPanel,
    traits: Traits,
    group: Group,
    blocks: dict[int, Ints],
    edges: Floats,
    threads: int,
    combine: Callable[[Iterator[Bands]], Value],
) -> Stages[Value]:
    """Make a unit of each of `blocks`, which reduces it to bands of eigenvalues. `combine` gets those in order."""
    members = group.traits
    pairs = np.searchsorted(members, np.array(list(group.columns)))

    def reduce(block: int) -> Bands:
        scores = np.column_stack([traits.scores[trait][blocks[block]] for trait in members])
        return block_bands(panel, block, blocks[block], scores, pairs, edges)

    def with_progress(outcomes: Iterator[Bands]) -> Iterator[Bands]:
        with progress("Decomposing LD, blocks") as update:
            for done, bands in enumerate(outcomes):
                update(done, len(blocks))
                yield bands

    return over_items("blocks", reduce, blocks, threads, lambda outcomes: combine(with_progress(outcomes)))
