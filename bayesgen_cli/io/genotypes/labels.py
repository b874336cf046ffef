"""The tables of samples and variants that every format's reader builds, and the rules that hold for all of them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.data.genotypes import (
    ANY_OTHER_ALLELE,
    SAMPLE_SCHEMA,
    SYMBOLIC_ALLELE,
    VARIANT_COLUMNS,
    VARIANT_SCHEMA,
    Genotypes,
)

Site = tuple[str, str, int, str, str]
"""The values of `VARIANT_COLUMNS`."""

UNSPECIFIED_ALLELES = ["<NON_REF>", "<X>", ANY_OTHER_ALLELE]
_NO_ID = pl.col("variant").is_in([".", ""])
_POSITION_ID = pl.concat_str("chrom", "pos", "other_allele", "effect_allele", separator=":")


def sample_table(iids: Sequence[str] | pl.Series, **columns: Sequence[str] | pl.Series) -> pl.DataFrame:
    """Build a table with `SAMPLE_SCHEMA` from the columns that a format has."""
    table = pl.DataFrame({"iid": iids, **columns}, dict.fromkeys(["iid", *columns], pl.String))
    absent = {name: pl.lit("0" if name == "fid" else None, pl.String) for name in SAMPLE_SCHEMA if name not in table}
    return table.with_columns(**absent).select(SAMPLE_SCHEMA.names())


def variant_table(table: pl.DataFrame) -> pl.DataFrame:
    """Build a table with `VARIANT_SCHEMA` from one that may lack `cm`."""
    return (table if "cm" in table else table.with_columns(cm=0.0)).select(VARIANT_SCHEMA.names()).cast(VARIANT_SCHEMA)


def site_table(sites: Iterator[Site]) -> pl.DataFrame:
    """Build the table of variants from a stream, in pieces, since Python's strings take several times the memory."""
    schema = {name: VARIANT_SCHEMA[name] for name in VARIANT_COLUMNS}
    pieces = [pl.DataFrame(schema=schema)]
    while piece := list(islice(sites, 1 << 16)):
        pieces.append(pl.DataFrame(piece, schema, orient="row"))
    return variant_table(pl.concat(pieces, rechunk=True))


def drop_sites(genotypes: Genotypes, unwanted: pl.Series, reason: str) -> Genotypes:
    """Drop variants before their IDs are made unique. Those with no usable ID are recorded by position and alleles."""
    if not unwanted.any():
        return genotypes
    return genotypes.drop_variants(
        unwanted.to_numpy(), reason, genotypes.variants.select(_id_or_position()).to_series()
    )


def _shares_its_position(variants: pl.DataFrame) -> pl.Series:
    """Mark the variants that have a neighbour at the same position."""
    position = pl.col("pos")
    return variants.select((position > 0) & ((position.diff() == 0) | (position.diff(-1) == 0)).fill_null(False))["pos"]


def with_multiallelic(genotypes: Genotypes) -> Genotypes:
    """Fill `multiallelic`, unless that was done before some variants were dropped."""
    if genotypes.multiallelic:
        return genotypes
    shared = _shares_its_position(genotypes.variants)
    if not shared.any():
        return genotypes
    return replace(genotypes, multiallelic=(genotypes.take_variants(np.flatnonzero(shared.to_numpy())),))


def drop_symbolic(genotypes: Genotypes) -> Genotypes:
    """Drop the alleles that name no sequence, which cannot be matched to another file's.

    A gVCF's `<NON_REF>` stays where it is the only ALT, since such a line holds the calls of REF.
    """
    alt = genotypes.variants["effect_allele"]
    symbolic = alt.str.contains(SYMBOLIC_ALLELE)
    if symbolic.any():
        invariant = alt.is_in(UNSPECIFIED_ALLELES) & ~_shares_its_position(genotypes.variants)
        genotypes = replace(genotypes, variants=genotypes.variants.with_columns(alt.set(invariant, ANY_OTHER_ALLELE)))
        symbolic &= ~invariant
    return drop_sites(with_multiallelic(genotypes), symbolic, "symbolic allele")


def _id_or_position() -> pl.Expr:
    """Give each variant's ID, or `chrom:pos:other:effect` where that is absent or repeated."""
    # Without a position, a repeated name still says more than `chrom:pos:other:effect` would.
    use_position = _NO_ID | (pl.col("variant").is_duplicated() & (pl.col("pos") > 0))
    return pl.when(use_position).then(_POSITION_ID).otherwise("variant").alias("variant")


def _may_repeat(ids: pl.Series) -> bool:
    """Say whether any two IDs have the same hash, which is far quicker than comparing the strings."""
    hashes = np.sort(ids.hash().to_numpy())
    return bool((hashes[1:] == hashes[:-1]).any())


def with_unique_ids(genotypes: Genotypes) -> Genotypes:
    """Replace absent or repeated IDs by `chrom:pos:other:effect`, adding `#2`, `#3` ... if those repeat too."""
    variants = genotypes.variants
    if _may_repeat(variants["variant"]) or variants.select(_NO_ID.any()).item():
        variants = variants.with_columns(_id_or_position())
        copy = pl.int_range(1, pl.len() + 1).over("variant")
        while _may_repeat(variants["variant"]) and (repeated := variants["variant"].is_duplicated()).any():
            numbered = pl.when(copy > 1).then(pl.format("{}#{}", "variant", copy)).otherwise("variant")
            renamed = variants.filter(repeated).select(numbered).to_series()
            variants = variants.with_columns(variants["variant"].scatter(repeated.arg_true(), renamed))
    return replace(genotypes, variants=variants)


def check_samples(samples: pl.DataFrame, source: object) -> None:
    """Stop if there is no sample, or if an ID is empty or repeated."""
    if not samples.height:
        raise InputError(f"{source}: there are no samples. Give a file that holds genotypes.")
    if (empty := (samples["iid"] == "").arg_true()).len():
        raise InputError(f"{source}: sample number {empty[0] + 1} has no ID. Give it one.")
    repeated = samples.filter(samples.select("fid", "iid").is_duplicated())["iid"].unique(maintain_order=True)
    if repeated.len():
        raise InputError(f"{source}: duplicate sample ID {examples(repeated)}. Give each sample an ID of its own.")
