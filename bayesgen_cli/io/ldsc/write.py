"""Writing LD scores and results as ldsc does, for it and for the scripts that read its output."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import polars as pl

from bayesgen_cli.data.chromosomes import chromosome_keys
from bayesgen_cli.data.ld_scores import Categories, LDScores
from bayesgen_cli.io.ldsc.prefixes import ALL_COUNTS, ANNOT, COMMON_COUNTS, FRQ, SCORES
from bayesgen_kernels.arrays import Floats

Writers = Mapping[str, Callable[[Path], object]]
"""This maps a file's ending to the function that writes it."""

SCORE_ENDINGS = (f"{SCORES}.gz", ALL_COUNTS, COMMON_COUNTS)
ANNOTATION_ENDINGS = (f"{ANNOT}.gz", FRQ)
_CELLS_PER_WRITE = 2_000_000
_RESULTS = {
    "share_variants": "Prop._SNPs",
    "share_h2": "Prop._h2",
    "share_h2_se": "Prop._h2_std_error",
    "enrichment": "Enrichment",
    "enrichment_se": "Enrichment_std_error",
    "p": "Enrichment_p",
}
_COEFFICIENTS = {"coefficient": "Coefficient", "coefficient_se": "Coefficient_std_error"}


def _table_writer(table: pl.DataFrame, decimals: int | None = None, gzipped: bool = False) -> Callable[[Path], None]:
    """Make a writer of a tab-separated table, which is gzipped if `gzipped` is set."""

    def write(path: Path) -> None:
        from isal import igzip

        with path.open("wb") as raw, igzip.GzipFile("", "wb", 2, raw, mtime=0) if gzipped else raw as stream:
            for number, rows in enumerate(table.iter_slices(1 + _CELLS_PER_WRITE // table.width)):
                text = rows.write_csv(
                    separator="\t", null_value="NA", float_precision=decimals, include_header=number == 0
                )
                stream.write(text.encode())

    return write


def _matrix_writer(values: Floats, form: str = "%.18e", separator: str = " ") -> Callable[[Path], None]:
    """Make a function that writes `values` to a path as a text matrix."""
    return lambda path: np.savetxt(path, values, form, separator)


def score_files(scores: LDScores, over_all: Categories) -> Writers:
    """Make the writers of `.l2.ldscore.gz`, `.l2.M` and `.l2.M_5_50`.

    `over_all` counts all variants, for `.l2.M`, and `scores.categories` counts the common ones.
    """
    names = [f"{name}L2" for name in over_all.names] if len(over_all.names) > 1 else ["L2"]
    table = scores.variants.select(CHR=chromosome_keys(scores.variants["chrom"]), SNP="variant", BP="pos").with_columns(
        pl.Series(name, values) for name, values in zip(names, scores.values, strict=True)
    )
    counts = (_matrix_writer(kind.counts[None], "%.12g", "\t") for kind in (over_all, scores.categories))
    return dict(zip(SCORE_ENDINGS, (_table_writer(table, 3, gzipped=True), *counts), strict=True))


def annot_file(variants: pl.DataFrame, annotations: pl.DataFrame) -> Callable[[Path], None]:
    """Make the writer of an `.annot.gz` file."""
    places = variants.select(
        CHR=chromosome_keys(variants["chrom"]), BP="pos", SNP="variant", CM=pl.col("cm").fill_null(0)
    )
    numbers = annotations.drop("variant").rename(lambda name: f"{name}_" if name.upper() in places.columns else name)
    return _table_writer(places.hstack(numbers), gzipped=True)


def frq_file(variants: pl.DataFrame, freq: Floats, n_samples: int) -> Callable[[Path], None]:
    """Make the writer of a `.frq` file, as `plink --freq` has it, from the effect alleles' frequencies."""
    minor = pl.Series(freq <= 0.5)
    table = variants.select(
        CHR=chromosome_keys(variants["chrom"]),
        SNP="variant",
        A1=pl.when(minor).then("effect_allele").otherwise("other_allele"),
        A2=pl.when(minor).then("other_allele").otherwise("effect_allele"),
        MAF=pl.Series(np.minimum(freq, 1 - freq).round(9)),
        NCHROBS=2 * n_samples,
    )
    return _table_writer(table)


def results_file(enrichment: pl.DataFrame, categories: Categories, coefficients: bool) -> Writers:
    """Make the writer of `.results`, ldsc's table of enrichment."""
    names = _RESULTS | (_COEFFICIENTS | {"coefficient_z": "Coefficient_z-score"} if coefficients else {})
    labels = categories.labels or [f"{name}L2_0" for name in categories.names]
    return {".results": _table_writer(enrichment.select(pl.Series("Category", labels), *names).rename(names))}


def cell_type_file(cell_types: pl.DataFrame) -> Writers:
    """Make the writer of `.cell_type_results.txt`."""
    names = {"cell_type": "Name", **_COEFFICIENTS, "p": "Coefficient_P_value"}
    return {".cell_type_results.txt": _table_writer(cell_types.select(*names).rename(names))}


def matrix_files(matrices: Mapping[str, Floats]) -> Writers:
    """Make writers of unlabelled matrices, as ldsc's --print-cov and --print-delete-vals have them."""
    return {ending: _matrix_writer(values) for ending, values in matrices.items()}
