"""PLINK 1: `.bed`, `.bim` and `.fam`."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from bayesgen_cli.base.atomic import Stage
from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.genotypes import SAMPLE_SCHEMA, VARIANT_SCHEMA, Genotypes
from bayesgen_cli.io.disk import RowFile
from bayesgen_cli.io.genotypes.columns import (
    number_lines,
    numbers,
    read_lines,
    read_pieces,
    read_regular,
    split_columns,
)
from bayesgen_cli.io.genotypes.labels import variant_table
from bayesgen_cli.io.genotypes.reading import Reading
from bayesgen_kernels.arrays import row_bytes

_MAGIC = b"\x6c\x1b\x01"
_SAMPLE_MAJOR = b"\x6c\x1b\x00"
_PADDING_PROBES = 100
BIM_COLUMNS = ("chrom", "variant", "cm", "pos", "effect_allele", "other_allele")


def read_fam(path: Path) -> pl.DataFrame:
    """Read the samples. GEMMA keeps more phenotypes after the sixth column, the same number on every line."""
    lines = read_lines(path)
    names = ["fid", "iid", "father", "mother", "sex", "phenotype"]
    by_tabs = lines["text"].str.count_matches("\t", literal=True) + 1
    widths = by_tabs if (by_tabs >= len(names)).all() else lines["text"].str.count_matches(r"[^ \t]+")
    n_more = widths[0] - len(names) if widths.n_unique() == 1 else 0
    more = [f"phenotype{number}" for number in range(2, 2 + n_more)]
    return split_columns(lines, [*names, *more], path).select(*SAMPLE_SCHEMA, *more)


def read_variants(pieces: Iterable[tuple[str, int]], names: Sequence[str], path: Path) -> pl.DataFrame:
    """Parse lines whose columns are `names` into a table with `VARIANT_SCHEMA`. Other columns are skipped."""
    schema = pl.Schema({name: VARIANT_SCHEMA.get(name, pl.String()) for name in names})

    def read_piece(text: str, first: int) -> pl.DataFrame:
        if (table := read_regular(text, schema)) is None:
            table = split_columns(number_lines(text, first), names, path)
            numeric = (name for name in names if schema[name].is_numeric())
            table = table.with_columns(numbers(table, name, path, schema[name].is_integer()) for name in numeric)
        return variant_table(table)

    return pl.concat(read_piece(*piece) for piece in pieces)


def _padding_holds_calls(genotypes: Genotypes) -> bool:
    """Say whether the bits after the last sample hold calls, as they do if the `.fam` lacks up to three lines.

    Padding is one code throughout, or else noise, of which a quarter reads as missing (code 1). A real sample has
    several codes, and under 5% missing.
    """
    if genotypes.n_samples % 4 == 0 or genotypes.n_variants < _PADDING_PROBES // 2:
        return False
    probes = (
        np.linspace(0, genotypes.n_variants - 1, min(_PADDING_PROBES, genotypes.n_variants)).round().astype(np.int64)
    )
    last_bytes = np.concatenate([genotypes.read_rows(probe)[:, -1] for probe in probes[:, None]])
    code_counts = np.bincount(last_bytes >> 2 * (genotypes.n_samples % 4) & 3, minlength=4)
    return bool(np.count_nonzero(code_counts) > 1 and code_counts[1] < probes.size / 20)


def read(bed: Path, _reading: Reading) -> Genotypes:
    """Open a `.bed` in place, after checking its size against the `.bim` and `.fam`."""
    bim, fam = bed.with_suffix(".bim"), bed.with_suffix(".fam")
    with bed.open("rb") as file:
        magic = file.read(len(_MAGIC))
        if magic == _SAMPLE_MAJOR:
            raise InputError(f"{bed}: the file is sample-major. Convert it with `plink --bfile PREFIX --make-bed`.")
        if magic != _MAGIC:
            raise InputError(f"{bed}: a PLINK .bed starts with the bytes 6c 1b 01, and this does not. Export it again.")
        samples = read_fam(fam)
        variants = read_variants(read_pieces(bim), BIM_COLUMNS, bim)
        width = row_bytes(samples.height, False)
        expected = len(_MAGIC) + variants.height * width
        size = bed.stat().st_size
        if size != expected:
            raise InputError(
                f"{bed}: {size:,} bytes where {expected:,} are expected for the {variants.height:,} variants in "
                f"{bim.name} and the {samples.height:,} samples in {fam.name}. One of the three files is truncated "
                "or belongs to another set; copy or export them again."
            )
        genotypes = Genotypes(samples, variants, False, RowFile(file, len(_MAGIC), width), (bed, bim, fam))
    if _padding_holds_calls(genotypes):
        raise InputError(
            f"{fam}: it lists {samples.height:,} samples, and {bed.name} holds calls for more. A line is missing, so "
            "IDs may be out of step with the calls. Restore it, and leave samples out with --remove."
        )
    return genotypes


def write_plink(genotypes: Genotypes, prefix: str | Path, stage: Stage) -> None:
    """Write `PREFIX.bed`, `.bim` and `.fam`, through the `stage` of `base.atomic.staging`."""
    if genotypes.dosages:
        raise InputError(f"{genotypes.name}: a PLINK .bed cannot hold dosages. Use `bayesgen import`.")
    fam = genotypes.samples.select(
        "fid",
        "iid",
        pl.lit(0).alias("father"),
        pl.lit(0).alias("mother"),
        pl.col("sex").fill_null("0"),
        pl.col("phenotype").fill_null("NA"),
    )
    bim = genotypes.variants.select(BIM_COLUMNS)
    for suffix, table in ((".fam", fam), (".bim", bim)):
        text = table.write_csv(separator="\t", include_header=False, quote_style="never")
        stage(Path(f"{prefix}{suffix}")).write_bytes(text.encode())
    # PLINK wants the bits past the last sample to be 0.
    last_byte_mask = 0xFF >> 2 * (-genotypes.n_samples % 4)
    with stage(Path(f"{prefix}.bed")).open("wb") as file:
        file.write(_MAGIC)
        for index in genotypes.block_indices():
            rows = genotypes.read_rows(index).copy()
            rows[:, -1] &= last_byte_mask
            file.write(rows.data)
