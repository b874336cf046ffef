"""Which records of duplicate samples a model may take as independent.

Throughout, `repeats` are the samples that have the genotypes of one with an earlier ID, and `originals` has the first
such sample for each repeat.

`duplicates.group` has a label for each sample, which only its duplicates share. `duplicates.repeats(among)` gives the
repeats and originals among some samples. `values` is the trait, which is NaN where a sample has no record, and
`analysed` indexes the samples that have a usable one.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from bayesgen_cli.base.progress import log
from bayesgen_cli.data.design import Design, check_design
from bayesgen_cli.data.dropped import dropped_rows
from bayesgen_cli.data.trait import Trait
from bayesgen_cli.lmm.duplicates.search import Duplicates
from bayesgen_kernels.arrays import Floats, Ints

REASON = "duplicate of another sample"
_MIN_PAIRS = 10
"""With fewer pairs of duplicates, the variance within them is too noisy to judge."""
_MIN_VARIANCE_WITHIN = 0.01
"""Pairs whose records differ by less than this share of the variance are copies, not repeated measurements."""
_EXCESS_OF_TIES = 10
"""Equal records within groups of duplicates are copies if they are this many times as common as by chance."""
_NEGLIGIBLE_SHARE = 0.01
"""Duplicates that make up less of the records than this matter only if their records are unusually alike."""
_SIGNIFICANCE_LEVEL = 0.01
"""This is the level of the test that duplicates' records are more alike than chance allows."""
_PAIRS_SHOWN = 5


def without_samples(trait: Trait, removed: Ints, dropped: pl.DataFrame, place: str) -> Trait:
    """Return the trait without the records of the `removed` samples, and without any level that only they had."""
    values = trait.values.copy()
    values[removed] = np.nan
    varies = np.append(True, np.ptp(trait.design[~np.isnan(values), 1:], axis=0) > 0)
    design = trait.design[:, varies]
    names = tuple(np.array(trait.design_names)[varies].tolist())
    check_design(Design(design, names, names), trait.name, values, place)
    return replace(trait, values=values, design=design, design_names=names, dropped=pl.concat([trait.dropped, dropped]))


def _is_replicated_design(groups: Ints) -> bool:
    """Tell clones or a twin cohort from accidents: most samples have a duplicate, or groups are larger than pairs."""
    sizes = np.bincount(groups)[groups]
    return bool(np.mean(sizes > 1) >= 0.5 or np.median(sizes[sizes > 1]) > 2)


def _variance_within(values: Floats, repeats: Ints, originals: Ints) -> float:
    """Return the variance between duplicates, as a share of the trait's."""
    return float(np.mean((values[repeats] - values[originals]) ** 2) / 2 / np.nanvar(values))


def _would_affect_the_fit(values: Floats, repeats: Ints, originals: Ints) -> bool:
    """Tell whether duplicate samples are many enough, or their records alike enough, to change a fit.

    A few duplicates with unrelated records, as after a mix-up of tubes, have little weight among all the pairs.
    """
    from scipy.special import chdtr

    # If the paired records were independent and normal, this statistic would be a chi-square with a degree of freedom
    # for each pair. A small one means that they are alike.
    p_of_likeness = chdtr(repeats.size, repeats.size * _variance_within(values, repeats, originals))
    return bool(
        repeats.size > _NEGLIGIBLE_SHARE * np.count_nonzero(~np.isnan(values)) or p_of_likeness < _SIGNIFICANCE_LEVEL
    )


def _copied_records(duplicates: Duplicates, values: Floats, analysed: Ints) -> tuple[Ints, Ints]:
    """Return the replicates that only repeat another's record, and the samples that they repeat.

    If the variance between duplicates is negligible, all are copies. Otherwise the copies are those with exactly a
    duplicate's value, but only if such ties are far more common than the trait's own distribution would make them.
    """
    repeats, originals = duplicates.repeats(analysed)
    if repeats.size >= _MIN_PAIRS and _variance_within(values, repeats, originals) < _MIN_VARIANCE_WITHIN:
        return repeats, originals
    # Label each sample by its group and its trait value together, so that only tied duplicates count as repeats.
    _, levels, counts = np.unique(np.nan_to_num(values, nan=np.inf), return_inverse=True, return_counts=True)
    repeats, originals = duplicates.repeats(analysed, duplicates.group * counts.size + levels)
    groups = duplicates.group[analysed]
    ties_by_chance = counts[levels[analysed]] / analysed.size @ (np.bincount(groups)[groups] - 1) / 2
    return (repeats, originals) if repeats.size > _EXCESS_OF_TIES * ties_by_chance else (repeats[:0], originals[:0])


def _listed(iids: pl.Series, repeats: Ints, originals: Ints) -> str:
    """List the first few pairs of duplicate samples for a message."""
    pairs = zip(iids.gather(repeats[:_PAIRS_SHOWN]), iids.gather(originals[:_PAIRS_SHOWN]), strict=True)
    return ", ".join(f"{copy!r} = {first!r}" for copy, first in pairs) + ", ..." * (repeats.size > _PAIRS_SHOWN)


def without_duplicates(trait: Trait, duplicates: Duplicates, iids: pl.Series, choice: str) -> Trait:
    """Keep the first by ID of each individual's records. `choice` is that of `--duplicates`.

    Two records of one individual share their residual, which a model would take for heritability. Replicates of a
    line or a clone have residuals of their own, so they stay unless their records are copies.
    """
    analysed = trait.analysed
    repeats, originals = duplicates.repeats(analysed)
    if not repeats.size:
        return trait
    removed, kept = repeats, originals
    if choice == "keep":
        removed = repeats[:0]
    elif choice == "auto" and not (
        duplicates.identifies_individuals
        and not _is_replicated_design(duplicates.group[analysed])
        and _would_affect_the_fit(trait.values, repeats, originals)
    ):
        removed, kept = _copied_records(duplicates, trait.values, analysed)
    retained = ~np.isin(repeats, removed)
    if retained.any():
        log.info(
            f"{trait.name}: {retained.sum():,} sample(s) have nearly the genotypes of another, and are fitted as its "
            f"replicates: {_listed(iids, repeats[retained], originals[retained])}. --duplicates drop keeps one of each."
        )
    if not removed.size:
        return trait
    log.info(
        f"{trait.name}: {removed.size:,} sample(s) are duplicates or identical twins of another, and are not analysed: "
        f"{_listed(iids, removed, kept)}. If they are clones with their own environments, give --duplicates keep."
    )
    dropped = dropped_rows("sample", iids.gather(removed), REASON)
    return without_samples(trait, removed, dropped, "without the duplicate samples")
