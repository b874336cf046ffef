"""Writing GWAS-SSF, version 1.1, which the GWAS Catalog takes."""

import hashlib
from dataclasses import replace
from pathlib import Path

import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.chromosomes import chromosome_keys, chromosomes_in
from bayesgen_cli.data.p_values import SMALLEST_P
from bayesgen_cli.data.sumstats import SumStats, without_rows

MISSING = "#NA"
CHROMOSOME_NAMES = {"23": "X", "24": "Y", "25": "MT"}
# PLINK's 25 is the pseudo-autosomal part of X, and its 26 is MT.
_CODES = {str(number): number for number in range(1, 25)} | {"X": 23, "Y": 24, "XY": 23, "25": 23, "MT": 25, "26": 25}


def _codes(table: pl.DataFrame) -> pl.Series:
    """Return each variant's chromosome as GWAS-SSF numbers it, or null if it is not a human one."""
    human = not any(key.isdecimal() and key not in _CODES and int(key) for key in chromosomes_in(table["chrom"]))
    if not human:
        return pl.repeat(None, table.height, dtype=pl.UInt8, eager=True)
    return chromosome_keys(table["chrom"]).replace_strict(_CODES, default=None, return_dtype=pl.UInt8)


def usable_in_ssf(stats: SumStats) -> SumStats:
    """Drop the variants that the standard cannot hold. `stats` is emptied."""
    table = stats.table
    if table["pos"].count() == 0:
        raise InputError(f"{stats.source}: GWAS-SSF needs positions. Take them from a panel with --ld or --geno.")
    if stats.build is None:
        raise InputError(f"{stats.source}: GWAS-SSF must name the genome build of the positions. Give --build.")
    is_acgt = pl.all_horizontal(pl.col("effect_allele", "other_allele").str.contains("^[ACGT]+$"))
    faults = {
        "not placed on a human chromosome, as GWAS-SSF needs": _codes(table).is_null()
        | (table["pos"].fill_null(0) < 1),
        "alleles not spelled in ACGT, as GWAS-SSF needs": ~table.select(is_acgt).to_series().fill_null(False),
    }
    if table["se"].count():
        faults["no standard error, which GWAS-SSF needs"] = table["se"].is_null()
    table, dropped = without_rows(table, faults)
    return replace(stats, table=table, dropped=pl.concat([stats.dropped, *dropped]))


def ssf_table(table: pl.DataFrame) -> pl.DataFrame:
    """Convert the table of `sumstats_table` to GWAS-SSF, which fixes the first eight columns and their order."""
    has_beta = table["beta"].count() == table["se"].count() == table.height
    tiny_p = (table["p"] <= SMALLEST_P).any()
    # The standard's `n` is a number of people.
    if "n_cases" in table.columns:
        table = table.with_columns(n=pl.col("n_cases") + pl.col("n_controls"))
    elif "n_total" in table.columns:
        table = table.with_columns(n="n_total")
    return table.select(
        _codes(table).alias("chromosome"),
        pl.col("pos").alias("base_pair_location"),
        "effect_allele",
        "other_allele",
        pl.col("beta") if has_beta else pl.col("z").alias("z-score"),
        (pl.col("se") if has_beta else pl.lit(None, pl.Float64)).alias("standard_error"),
        pl.col("freq").alias("effect_allele_frequency"),
        pl.col("neg_log10_p").alias("neg_log_10_p_value") if tiny_p else pl.col("p").alias("p_value"),
        pl.when(pl.col("variant").str.contains("^rs[0-9]+$")).then("variant").alias("rsid"),
        *(name for name in ("n", "info", "n_cases", "n_controls", "n_effective") if name in table.columns),
    )


def ssf_metadata(stats: SumStats, data_name: str, data: Path) -> str:
    """Write the YAML fields that the data can tell. `data` is the file as written, and `data_name` its final name."""
    import yaml

    total, cases, controls, effective = stats.sample_sizes().max().row(0)
    sample: dict[str, object] = {"sample_size": round(total or effective)}
    if stats.case_share is not None:
        sample["case_control_study"] = True
    if cases is not None:
        sample |= {"case_count": round(cases), "control_count": round(controls)}
    with data.open("rb") as stream:
        checksum = hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    fields = {
        "trait_description": [stats.name],
        "genome_assembly": stats.build,
        "coordinate_system": "1-based",
        "samples": [sample],
        "data_file_name": data_name,
        "file_type": "GWAS-SSF v1.1",
        "data_file_md5sum": checksum,
        "is_harmonised": False,
        "is_sorted": (_codes(stats.table).cast(pl.Int64) * 2**32 + stats.table["pos"]).is_sorted(),
    }
    return yaml.safe_dump(fields, sort_keys=False)
