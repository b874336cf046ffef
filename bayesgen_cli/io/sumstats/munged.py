"""ldsc's `.sumstats.gz`, and its lists of variants and alleles."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.alleles import is_palindromic
from bayesgen_cli.data.sumstats import SumStats, without_rows
from bayesgen_cli.io.table import open_table

_NAMES = {"variant": "SNP", "effect_allele": "A1", "other_allele": "A2"}


def read_allele_list(path: str | Path) -> pl.DataFrame:
    """Read a list of variants with their alleles, such as `w_hm3.snplist`."""
    with open_table(path, _NAMES.values()) as file:
        columns = {role: file.header.find(name) for role, name in _NAMES.items()}
        if None in columns.values():
            raise InputError(
                f"{file.header.source}: --merge-alleles needs the columns SNP, A1 and A2. Add that header."
            )
        table = file.read(list(filter(None, columns.values())))
    return pl.DataFrame({role: table.text(str(name)) for role, name in columns.items()}).unique(maintain_order=True)


def usable_by_ldsc(stats: SumStats) -> SumStats:
    """Keep the SNPs that have a unique ID and are not A/T or C/G, as ldsc requires. `stats` is emptied."""
    table, alleles = stats.table, pl.col("effect_allele", "other_allele")
    is_snp = table.select(pl.all_horizontal(alleles.is_in(list("ACGT")))).to_series().fill_null(False)
    ambiguous = table.select(is_palindromic(pl.col("effect_allele"), pl.col("other_allele"))).to_series()
    faults = {
        "no ID, which ldsc needs": table["variant"].is_null(),
        "not an SNP with two known alleles, which ldsc needs": ~is_snp,
        "A/T or C/G, which ldsc refuses": ambiguous,
    }
    table, dropped = without_rows(table, faults)
    if table["variant"].hash().sort().n_unique() < table.height:
        table, duplicates = without_rows(
            table, {"shares its ID with another variant": table["variant"].is_duplicated()}
        )
        dropped += duplicates
    return replace(stats, table=table, dropped=pl.concat([stats.dropped, *dropped]))


def munged_table(stats: SumStats, listed: pl.DataFrame | None = None) -> pl.DataFrame:
    """Make ldsc's table. As there, z has three decimals, and every `listed` variant has a row, which may be empty."""
    table = stats.table.select(*_NAMES, Z=pl.col("z").round(3) + 0.0, N=pl.col("n").round(3))
    if listed is not None:
        table = listed.select(pl.col("variant").unique(maintain_order=True)).join(
            table, "variant", "left", maintain_order="left"
        )
    return table.rename(_NAMES)
