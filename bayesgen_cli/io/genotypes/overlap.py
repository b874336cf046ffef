"""The variants that several genotype files of the same samples have in common."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.data.alleles import orient_pairs
from bayesgen_cli.data.chromosomes import chromosome_keys
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_kernels.arrays import Ints

# Calls are compared on an evenly thinned sample of at most this many variants and samples.
_MAX_VARIANTS = 500
_MAX_SAMPLES = 2000
_MIN_SAMPLES = 20
"""With fewer samples, two files' calls are not compared, since their correlation is too noisy."""
_FLIPPED_R = -0.8
"""Two files' calls of a variant with a correlation below this count opposite alleles."""
_MAX_FLIPPED_SHARE = 0.05
"""The join is refused if over this fraction of the shared variants are allele-flipped."""
_MIN_MOVED_VARIANTS = 10
"""Genome builds differ if so many shared rsIDs, and at least half, are at other positions."""


def _require_one_build(rows: pl.DataFrame, parts: Sequence[Genotypes]) -> None:
    """Stop if two files put the same rsIDs at different positions."""
    named = rows.filter(pl.col("variant").str.contains(r"^rs\d+$")).select("chrom", "variant", "pos", "file")
    pairs = named.join(named, ["chrom", "variant"], suffix="_earlier").filter(pl.col("file_earlier") < pl.col("file"))
    for (later, earlier), shared in sorted(pairs.partition_by("file", "file_earlier", as_dict=True).items()):
        moved = shared.filter(pl.col("pos") != pl.col("pos_earlier"))["variant"].sort()
        if moved.len() >= max(_MIN_MOVED_VARIANTS, shared.height / 2):
            raise InputError(
                f"{parts[later].name}: {moved.len():,} variants ({examples(moved)}) are at other positions than in "
                f"{parts[earlier].name}, so the genome builds differ. Lift one file over to the other's build."
            )


def _require_same_allele_counted(pairs: pl.DataFrame, joined: Genotypes, names: tuple[str, str]) -> None:
    """Stop if two files' calls of the same samples disagree once the alleles are lined up."""
    pairs = pairs.filter(~pl.col("palindromic")).sort("row")
    pairs = pairs.gather_every(1 + pairs.height // _MAX_VARIANTS)
    if pairs.is_empty() or joined.n_samples < _MIN_SAMPLES:
        return
    samples = joined.take_samples(np.arange(0, joined.n_samples, 1 + joined.n_samples // _MAX_SAMPLES))
    counts = [samples.take_variants(pairs[side].to_numpy().astype(np.int64)).to_array() for side in ("row", "index")]
    called = np.isfinite(counts[0] + counts[1])
    counts = [np.where(called, values, 0) for values in counts]
    first, second = ((values - values.sum(axis=0) / np.maximum(called.sum(axis=0), 1)) * called for values in counts)
    covariance = (first * second).sum(axis=0) * np.where(pairs["swapped"].to_numpy(), -1, 1)
    allele_flipped = covariance < _FLIPPED_R * np.sqrt((first**2).sum(axis=0) * (second**2).sum(axis=0))
    if allele_flipped.mean() > _MAX_FLIPPED_SHARE:
        ids = joined.variants["variant"].gather(pairs["row"].filter(allele_flipped))
        raise InputError(
            f"{names[0]}: at {allele_flipped.mean():.0%} of the variants that it shares with {names[1]} "
            f"({examples(ids)}), the same samples carry the opposite allele, so one file's alleles are mislabelled. "
            "Export it again, with plink's --keep-allele-order if need be."
        )


def repeats_of_earlier_files(joined: Genotypes, files: Ints, parts: Sequence[Genotypes]) -> pl.Series:
    """Mark the variants that an earlier file has at the same position, in either allele order and on either strand.

    `files` gives each variant's place in `parts`.
    """
    repeats = pl.repeat(False, joined.n_variants, eager=True)
    rows = joined.variants.with_columns(chromosome_keys(joined.variants["chrom"]), file=files).with_row_index("row")
    chromosome_files = rows.select(pl.struct("chrom", "file").rle().struct.field("value")).unnest("value").unique()
    if chromosome_files["chrom"].is_unique().all():
        return repeats
    rows = rows.filter(pl.col("pos") > 0)
    _require_one_build(rows, parts)
    earlier = rows.select(
        "chrom", "pos", index="row", id="variant", first="effect_allele", second="other_allele", earlier="file"
    )
    candidates = rows.join(earlier, ["chrom", "pos"]).filter(pl.col("earlier") < pl.col("file"))
    by_id = (pl.col("variant") == pl.col("id")) & (pl.col("id") != ".")
    pairs = orient_pairs(candidates.with_columns(by_id=by_id)).join(candidates, ["row", "index"])
    # Without a shared ID, A/AT and AT/A are an insertion and a deletion, and labels such as A/B say nothing.
    alleles = pl.col("effect_allele", "other_allele", "first", "second")
    is_snp = pl.all_horizontal(alleles.str.contains("(?i)^[ACGT0.]$"))
    is_acgt = pl.all_horizontal(alleles.str.contains("(?i)^[ACGT]+$"))
    same_alleles = ~pl.col("swapped") & ~pl.col("flipped") & (is_acgt | (pl.col("variant") == pl.col("id")))
    pairs = pairs.filter(pl.col("by_id") | is_snp | same_alleles)
    # An allele that was not seen would stand for each ALT of a multi-allelic site.
    pairs = pairs.filter(~pl.col("first").is_in(["0", "."]) | pl.struct("index", "file").is_unique())
    for (later, first), shared in sorted(pairs.partition_by("file", "earlier", as_dict=True).items()):
        _require_same_allele_counted(shared, joined, (parts[later].name, parts[first].name))
    return repeats.scatter(pairs["row"].unique().sort(), True)
