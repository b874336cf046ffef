"""Chromosome labels are kept as the file has them, and compared by a key, which is the label in a normal form."""

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_kernels.arrays import Ints

_HUMAN_CODES = {"X": "23", "Y": "24", "XY": "25", "MT": "26"}
"""PLINK's numbers for the human sex chromosomes, their pseudo-autosomal regions and the mitochondrion."""
_HUMAN_AUTOSOMES = 22
_HUMAN_MT_LENGTH = 16_600
_BETWEEN_HUMAN_PARS = 4_000_000, 50_000_000
"""Positions that are in no pseudo-autosomal region of X or Y, in any build."""
_X_OF_OTHER_SPECIES = {20: "mouse", 27: "sheep", 30: "cattle", 32: "horse", 39: "dog"}
"""The numbers that PLINK gives X under its species options."""


def chromosome_key(label: pl.Expr | str) -> pl.Expr:
    """Normalise a chromosome label, so that `chr1`, `Chr01` and `1` are equal, as are `chrM` and `MT`.

    A string names a column. Numbers are never translated: 23 is X in a human PLINK file and an autosome in cattle.
    """
    text = (pl.col(label) if isinstance(label, str) else label).cast(pl.String)
    # Remove a prefix such as CHR or CHROM_, and leading zeros. A spreadsheet's 1.0 then becomes 1.
    unprefixed = text.str.strip_chars().str.to_uppercase().str.replace(r"^(?:CHR(?:OM(?:OSOME)?)?_?)?0*(.)", "${1}")
    return unprefixed.str.replace(r"^(\d+)\.0$", "${1}").replace("M", "MT")


def chromosome_keys(labels: pl.Series) -> pl.Series:
    """Apply `chromosome_key` to a long column, working it out only once for each distinct label."""
    distinct = labels.unique().drop_nulls().to_frame("chrom").with_columns(key=chromosome_key("chrom"))
    return labels.replace_strict(distinct["chrom"], distinct["key"], default=None, return_dtype=pl.String)


def chromosomes_in(labels: pl.Series) -> set[str]:
    """Return the keys of the chromosomes among `labels`."""
    return set(labels.unique().drop_nulls().to_frame("chrom").select(chromosome_key("chrom")).to_series())


def _numbers_among(keys: set[str]) -> set[int]:
    """Pick out the chromosome names that are numbers."""
    return {int(key) for key in keys if key.isdecimal()}


def human_alias(label: str, labels: pl.Series) -> str | None:
    """Give the other name of a human chromosome, 23 for X or X for 23, if `labels` use that convention."""
    keys = chromosomes_in(labels)
    key = pl.select(chromosome_key(pl.lit(label))).item()
    highest = max(_numbers_among(keys), default=0)
    if key in _HUMAN_CODES and highest <= int(_HUMAN_CODES["MT"]) and "X" not in keys:
        return _HUMAN_CODES[key]
    names = {code: name for name, code in _HUMAN_CODES.items()}
    return names.get(key) if highest <= _HUMAN_AUTOSOMES else None


def check_sex_chromosome_is_known(text: str, variants: pl.DataFrame, source: str) -> None:
    """Stop if a user names X, Y or MT where chromosomes are all numbered, and the numbers are not the human ones."""
    requested = chromosomes_in(pl.Series(text.split(","))) & set(_HUMAN_CODES)
    if not requested:
        return
    keys = chromosomes_in(variants["chrom"])
    if keys & {"X", *requested}:
        return
    highest = max(_numbers_among(keys), default=0)
    key, pos = chromosome_keys(variants["chrom"]), variants["pos"]
    # Sheep and many fish have autosomes 25 and 26, which fill a range that the human codes leave empty.
    has_autosome = ((key == "26") & (pos > _HUMAN_MT_LENGTH)) | ((key == "25") & pos.is_between(*_BETWEEN_HUMAN_PARS))
    if highest in _X_OF_OTHER_SPECIES or highest > int(_HUMAN_CODES["MT"]) or has_autosome.any():
        known = ", ".join(f"{number} in {species}" for number, species in _X_OF_OTHER_SPECIES.items())
        raise InputError(
            f"{source}: the chromosomes are numbered up to {highest}, and not as human ones are, so it is not known "
            f"which is {min(requested)}. Give its number, or leave it out if it is absent. PLINK calls X {known}."
        )


def genome_order(variants: pl.DataFrame) -> Ints:
    """Return the rows in genome order: by chromosome with the numbered ones first, then by position, then by ID.

    Variants with no position keep their order.
    """
    table = variants.select(
        "pos", key=chromosome_keys(variants["chrom"]), tie=pl.when(pl.col("pos") > 0).then("variant")
    )
    order = pl.arg_sort_by(
        pl.col("key").cast(pl.Int64, strict=False), "key", "pos", "tie", nulls_last=True, maintain_order=True
    )
    return table.select(order).to_series().to_numpy().astype(np.int64)


def chromosome_bounds(variants: pl.DataFrame) -> Ints:
    """Return the row at which each chromosome starts, and then the number of rows. `variants` is in genome order."""
    lengths = chromosome_keys(variants["chrom"]).rle().struct.field("len")
    return np.append(0, np.cumsum(lengths.to_numpy(), dtype=np.int64))
