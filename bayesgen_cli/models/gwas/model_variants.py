"""The variants that make the whole-genome fit by default.

Every variant of a GRM has the same prior. So a chromosome that was imputed or sequenced, beside others that were only
genotyped on an array, would be taken to hold nearly all the heritability, and would leave too little to fit without it.
"""

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import examples
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.chromosomes import chromosome_keys
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.linalg.reproducible import evenly_spaced
from bayesgen_cli.lmm.loco import MIN_VARIANTS_LEFT
from bayesgen_kernels.arrays import Ints

_DENSE_FROM = 3
"""A dense chromosome has over this many times the usual variants, both in all and for its length. Within one array or
one genome sequence, chromosomes differ by up to about twofold."""
_CANDIDATES = 8
"""Each variant that is kept is chosen among this many neighbours."""
_COMPARED_VARIANTS = 1000
_SHORT_REGION_BP = 10**7
"""A GRM whose variants all lie within so many base pairs is taken to cover one region and not a genome."""


def _thinned(chromosome: Genotypes, count: int, usual_variance: float, threads: int) -> Ints:
    """Choose a variant in each of `count` windows of equal length.

    Dense variants are mostly rare, and would weigh too little, so the one with the most usual variance is chosen.
    """
    pos = pl.col("pos")
    window = ((pos - pos.min()) / (pos.max() - pos.min() + 1) * count * _CANDIDATES).floor()
    table = chromosome.variants.with_row_index("row").select("row", "pos", "variant", window=window)
    candidates = table.sort("pos", "variant").unique("window", keep="first", maintain_order=True)
    variance = chromosome.take_variants(candidates["row"].to_numpy().astype(np.int64)).variant_stats(threads).variance
    ranked = candidates.with_columns(pl.col("window") // _CANDIDATES, gap=np.abs(variance - usual_variance))
    return ranked.sort("gap", maintain_order=True).unique("window", keep="first")["row"].to_numpy().astype(np.int64)


def with_even_density(genotypes: Genotypes, threads: int) -> Genotypes:
    """Thin each chromosome that is far denser than the median one to that one's density."""
    keys = chromosome_keys(genotypes.variants["chrom"])
    positions = pl.DataFrame({"key": keys, "pos": genotypes.variants["pos"]}).drop_nulls()
    chromosomes = positions.group_by("key", maintain_order=True).agg(
        count=pl.len().cast(pl.Float64), length=pl.col("pos").max() - pl.col("pos").min()
    )
    chromosomes = chromosomes.filter(pl.col("count") >= MIN_VARIANTS_LEFT, pl.col("length") > 0)
    count, density = pl.col("count"), pl.col("count") / pl.col("length")
    usual_count, usual_density = (column.quantile(0.5, "lower") for column in (count, density))
    dense = chromosomes.with_columns(wanted=pl.col("length") * usual_density, usual=usual_count).filter(
        count > _DENSE_FROM * pl.max_horizontal("wanted", "usual")
    )
    if dense.is_empty():
        return genotypes
    kept = [np.flatnonzero(~keys.is_in(dense["key"].implode()).fill_null(False).to_numpy())]
    sparse = genotypes.take_variants(kept[0])
    variance = sparse.take_variants(evenly_spaced(sparse.variants, _COMPARED_VARIANTS)).variant_stats(threads).variance
    for key, wanted in dense.select("key", "wanted").iter_rows():
        rows = np.flatnonzero((keys == key).fill_null(False).to_numpy())
        kept.append(rows[_thinned(genotypes.take_variants(rows), max(1, round(wanted)), variance.mean(), threads)])
    log.info(
        f"Chromosome {examples(dense['key'])} is far denser than the others, so the whole-genome fit takes "
        f"{sum(map(len, kept[1:])):,} of its {int(dense['count'].sum()):,} variants. --model-variants chooses them."
    )
    return genotypes.take_variants(np.sort(np.concatenate(kept)))


def short_span(variants: pl.DataFrame) -> float | None:
    """Give the span in base pairs of the GRM's variants if they cover only one short region, and otherwise None."""
    if variants["chrom"].n_unique() > 1 or variants["pos"].n_unique() < 2:
        return None
    span = float(np.ptp(variants["pos"].drop_nulls().to_numpy()))
    # Positions that are nearly consecutive only number the variants, and are no base pairs.
    return span if variants.height * 2 < span < _SHORT_REGION_BP else None
