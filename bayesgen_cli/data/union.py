"""The variants of several studies together, each on the alleles of the first study that has it."""

from dataclasses import replace

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.alleles import ABSENT, ALLELES_DIFFER, match_alleles
from bayesgen_cli.data.frequencies import compare_frequencies
from bayesgen_cli.data.genotypes import VARIANT_COLUMNS
from bayesgen_cli.data.harmonise import (
    NOT_IN_REFERENCE,
    OTHER_ALLELES,
    Harmonised,
    apply_match,
    check_overlap,
    with_reference_x_label,
)
from bayesgen_cli.data.sumstats import SumStats

_ALLELES = ["effect_allele", "other_allele"]
_BASES = dict(zip("1234", "ACGT", strict=True))
_EARLIER = "the earlier studies"


def _with_letter_alleles(stats: SumStats) -> SumStats:
    """Spell alleles 1 to 4 as A, C, G and T, as old studies mean them.

    A file with only 1 and 2 is left alone, since those could be PLINK's minor and major allele.
    """
    if not stats.table["effect_allele"].count():
        raise InputError(
            f"{stats.source}: there are no alleles, so its signs mean nothing. Give a file with A1 and A2."
        )
    if stats.table["effect_allele"][0] not in _BASES:
        return stats
    if {"3", "4"} & {*stats.table["effect_allele"].unique(), *stats.table["other_allele"].unique()}:
        return replace(stats, table=stats.table.with_columns(pl.col(_ALLELES).replace(_BASES)))
    return stats


class VariantUnion:
    """The variants of all the studies that have been added so far."""

    def __init__(self) -> None:
        self.variants = pl.DataFrame()
        """Each variant's ID, position, alleles and `freq`. A later study fills in what the first one lacks."""

    def add(self, stats: SumStats) -> Harmonised:
        """Add a study's new variants to the union, and return the study with its effects on the union's alleles.

        The result lists the variants that the union already had and then the new ones, and its `index` gives their rows
        in `variants`. A variant whose alleles differ from those of its namesake in the union counts as new.
        """
        stats = _with_letter_alleles(stats)
        known = self.variants
        warnings = []
        if known.is_empty():
            self.variants = stats.table.select(*VARIANT_COLUMNS, "freq")
            return Harmonised(np.arange(stats.table.height), stats)
        stats = with_reference_x_label(stats, known)
        freq = known["freq"].to_numpy()
        match = match_alleles(stats.table, known, ["z", "n"], freq.take)
        check_overlap(stats, known, match, _EARLIER, stats.min_overlap)
        if match.other_build:
            stats = replace(stats, table=stats.table.with_columns(pos=pl.lit(None, pl.Int64)))
            warnings.append(
                f"{stats.source} is on another genome build than {_EARLIER}. It was matched by ID, and the variants "
                "that it adds have no position."
            )
        if n_mismatched := int((match.reasons == ALLELES_DIFFER).sum()):
            warnings.append(
                f"{stats.source}: {n_mismatched:,} variants have other alleles than in {_EARLIER}, and are kept apart."
            )
        index = match.pairs["index"].to_numpy().astype(np.int64)
        swapped = match.pairs["swapped"].to_numpy()
        shared = apply_match(stats, match, known.select(_ALLELES))
        shared, frequency_warnings = compare_frequencies(shared, freq[index], swapped, _EARLIER, one_ancestry=False)
        is_new = match.reasons.is_in([ABSENT, ALLELES_DIFFER])
        new = stats.table.filter(is_new)
        if frequency_warnings:  # Doubtful frequencies must not become the reference for later studies.
            new = new.with_columns(freq=pl.lit(None, pl.Float64))
        # Fill the union's missing values from this study.
        for name in ("variant", "chrom", "pos", "freq"):
            if known[name].has_nulls() and shared.table[name].count():
                known = known.with_columns(known[name].scatter(index, known[name][index].fill_null(shared.table[name])))
        self.variants = pl.concat([known, new.select(known.columns)], rechunk=True)
        # The matching dropped the new variants, which are put back here.
        dropped = shared.dropped.filter(~pl.col("reason").is_in([NOT_IN_REFERENCE, OTHER_ALLELES]))
        aligned = replace(shared, table=pl.concat([shared.table.select(new.columns), new]), dropped=dropped)
        return Harmonised(
            np.append(index, np.arange(known.height, self.variants.height)),
            aligned,
            (*warnings, *frequency_warnings),
            swapped=int(swapped.sum()),
            flipped=int(match.pairs["flipped"].sum()),
            swapped_index=index[swapped],
            source_rows=np.append(match.pairs["row"], is_new.arg_true()).astype(np.int64),
        )
