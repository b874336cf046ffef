"""Lining up the variants of several cohorts' studies of one trait, and of the genotypes that a fit is meant for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.data.alleles import ABSENT, ALLELES_DIFFER, match_alleles
from bayesgen_cli.data.chromosomes import genome_order
from bayesgen_cli.data.genotypes import VARIANT_COLUMNS
from bayesgen_cli.data.harmonise import check_overlap
from bayesgen_cli.data.sumstats import SumStats
from bayesgen_cli.data.union import VariantUnion
from bayesgen_kernels.arrays import Bools, Floats, Ints

UNMATCHED_ALLELES = "cannot be matched to the other cohorts' alleles"
NOT_IN_TARGET = "not in --target"


@dataclass(frozen=True)
class Alignment:
    """Where one study's variants stand among those of all the cohorts."""

    kept: Bools
    """This marks the study's rows that could be matched. The other arrays have an entry for each of those."""
    variant: Ints
    """Each one's number among the variants of all the cohorts."""
    sign: Floats
    """This is -1 where the study counts the other allele, and otherwise 1."""
    warnings: tuple[str, ...]


def require_distinct(studies: Sequence[SumStats]) -> None:
    """Stop if one study was given twice."""
    for first, second in combinations(studies, 2):
        if first.table["z"].equals(second.table["z"]):
            raise SettingError(
                f"{first.source} and {second.source} are one study, which would count twice. Give it once."
            )


def align_studies(studies: Sequence[SumStats]) -> tuple[pl.DataFrame, list[Alignment]]:
    """Match the studies by ID and allele. Give all their variants in genome order, and each study's place there."""
    union, alignments = VariantUnion(), []
    for stats in studies:
        added, all_rows = union.add(stats), np.arange(stats.table.height)
        rows = all_rows if added.source_rows is None else added.source_rows
        sign, in_study_order = np.where(added.was_swapped.to_numpy(), -1.0, 1.0), np.argsort(rows)
        kept = np.isin(all_rows, rows)
        alignments.append(Alignment(kept, added.index[in_study_order], sign[in_study_order], added.warnings))
    order = genome_order(union.variants)
    rank = np.argsort(order)
    variants = union.variants.select(VARIANT_COLUMNS)[order]
    return variants, [replace(alignment, variant=rank[alignment.variant]) for alignment in alignments]


def absent_from_target(stats: SumStats, target: pl.DataFrame) -> Bools:
    """Mark the study's variants that are not among those of `--target`. Stop if too few are."""
    match = match_alleles(stats.table, target)
    check_overlap(stats, target, match, "--target", stats.min_overlap)
    return match.reasons.is_in([ABSENT, ALLELES_DIFFER]).fill_null(False).to_numpy()


def dropped_by_cohort(names: Sequence[str], by_cohort: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """List all that the cohorts dropped, with the cohort's name in each reason."""
    return pl.concat(
        rows.with_columns(reason=pl.format("{}, in {}", "reason", pl.lit(name)))
        for name, rows in zip(names, by_cohort, strict=True)
    )
