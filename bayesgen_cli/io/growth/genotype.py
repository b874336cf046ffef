"""Each child's copies of one allele, from a column or from a genotype file."""

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, SettingError, examples
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.data.subject_genotypes import counts_by_subject
from bayesgen_cli.io import codings
from bayesgen_cli.io.table import Table

Alleles = tuple[str, str]
"""The counted allele, and then the other."""


def from_column(table: Table, column: str, missing: tuple[str, ...] | None) -> tuple[pl.Series, Alleles | None]:
    """Read genotypes that are counts or pairs of letters. Give the counts, and the alleles if there were letters."""
    cells = codings.labels(table, column, missing).str.to_uppercase()
    cells = cells.set(cells.is_in(["./.", ".|.", "--", "NN", "00"]).fill_null(False), None)
    if table.is_number(column).filter(cells.is_not_null()).any():
        copies = codings.measurements(table, column, missing)
        table.refuse(column, ~copies.is_between(0, 2), "is not 0 to 2 copies. Correct it, or give it to --missing.")
        return copies, None
    pairs = cells.str.replace(r"^(.)[/|: ](.)$", "${1}${2}")
    problem = "is not a genotype. Write 0, 1 or 2, or two alleles such as A/T."
    table.refuse(column, ~pairs.str.contains("^[A-Z01]{2}$"), problem)
    letters = sorted(set("".join(pairs.drop_nulls().unique())))
    if len(letters) != 2:
        raise InputError(
            f"{table.source}, column {column!r}: a variant has two alleles, and this has {len(letters)} "
            f"({examples(letters, 6)}). Put every cohort on one strand, or give --missing the codes for a missing "
            "value."
        )
    if letters == ["0", "1"]:
        return pairs.str.count_matches("1").cast(pl.Float64), None
    return pairs.str.count_matches(letters[0]).cast(pl.Float64), (letters[0], letters[1])


def from_file(
    rows: pl.DataFrame, genotypes: Genotypes, variant: str | None, source: str
) -> tuple[pl.Series, Alleles, pl.DataFrame]:
    """Give each visit's count of one variant, its alleles, and the genotyped samples that the table lacks."""
    names = genotypes.variants["variant"]
    index = np.arange(names.len()) if variant is None else np.flatnonzero((names == variant).to_numpy())
    if index.size != 1:
        raise InputError(
            f"{genotypes.name}: {index.size:,} variants{f' are called {variant!r}' if variant else ''}, where one is "
            f"needed. Give --variant an ID that occurs once, such as {examples(names.filter(names.is_unique()))}."
        )
    ids = rows.select("cohort", "id").unique()["id"].sort()
    if (repeated := ids.filter(ids.is_duplicated())).len():
        raise InputError(
            f"{source}: the ID {repeated[0]!r} is in two cohorts, so it cannot be matched to the genotypes. "
            "Give each child an ID of its own."
        )
    counts, _, dropped = counts_by_subject(genotypes.take_variants(index), ids, source)
    by_row = rows["id"].replace_strict(ids, pl.Series(counts[:, 0], nan_to_null=True), return_dtype=pl.Float64)
    alleles = genotypes.variants.select("effect_allele", "other_allele").row(int(index[0]))
    return by_row, (alleles[0], alleles[1]), dropped


def orient(rows: pl.DataFrame, alleles: Alleles | None, wanted: str | None) -> tuple[pl.DataFrame, str]:
    """Count the `wanted` allele, or else the children's rarer one, so that a file's choice changes nothing."""
    if alleles is None:
        if wanted:
            raise SettingError("--effect-allele needs genotypes with letters, and these are counts. Leave it out.")
        return rows, "the counted allele"
    if wanted is None:
        mean = float(np.nanmean(rows.unique(["cohort", "id"], maintain_order=True)["genotype"].to_numpy()))
        minor = alleles[1] if mean > 1 else alleles[0]
        wanted = min(alleles) if abs(mean - 1) < 1e-9 else minor  # A tie goes to the first in the alphabet.
    if wanted.upper() not in (allele.upper() for allele in alleles):
        raise InputError(f"the variant has no allele {wanted!r}. Give --effect-allele one of {examples(alleles)}.")
    if wanted.upper() == alleles[0].upper():
        return rows, f"allele {alleles[0]}"
    return rows.with_columns(genotype=2 - pl.col("genotype")), f"allele {alleles[1]}"
