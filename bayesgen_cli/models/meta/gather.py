"""Matching the studies one at a time. Their results wait in a temporary file, the *spool*, to save memory.

A study's `table` has a row for each variant, with `beta`, `se`, `z`, `n` and `freq`. `VariantUnion.add` aligns its
alleles with the earlier studies', and gives each row's `index` in the union of all variants. The union is read back in
*chunks* of consecutive variants. `inflation` is the genomic control factor that a study's chi-squares are divided by.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.p_values import MEDIAN_CHI_SQUARE, z_of_p
from bayesgen_cli.data.sumstats import SumStats, without_rows
from bayesgen_cli.data.union import VariantUnion
from bayesgen_cli.models.meta.settings import MetaSettings, check_study_count
from bayesgen_kernels.arrays import Floats, Ints

CHUNK = 1 << 14
"""This many variants are pooled at a time."""
_FIELDS = [("index", "u4"), ("freq", "f4"), ("effect", "f8"), ("variance", "f8"), ("n", "f8")]
"""`n` is the effective size where that is known, and otherwise the total."""
SIZES = ("n_total", "n_cases", "n_controls", "n_effective")
"""A case-control study has these fields too."""
_SAMPLED = 100_000
"""A study's median N and trait SD are taken over about this many of its variants."""
_MIN_TO_RECOGNISE = 10
"""A study with fewer variants is never taken for a copy of another."""


@dataclass(frozen=True)
class GatheredStudies:
    """The union of the studies' variants, and the temporary file, `spool`, that holds their results."""

    variants: pl.DataFrame
    studies: pl.DataFrame
    dropped: pl.DataFrame
    warnings: list[str]
    spool: BinaryIO
    starts: list[Ints]
    """For each study, these are the bytes of the spool at which each chunk starts, and at which the last stops."""
    row_types: list[Any]
    """This is the structured dtype of each study's rows."""
    inflations: Floats
    """Genomic control has divided each study's chi-squares by this."""

    @property
    def chunks(self) -> range:
        return range(-(-self.variants.height // CHUNK))

    def variants_in(self, chunk: int) -> Ints:
        """Return the rows of `variants` that make up a chunk."""
        return np.arange(chunk * CHUNK, min((chunk + 1) * CHUNK, self.variants.height))

    def read(self, chunk: int) -> dict[str, Floats]:
        """Return each field that any study has, as studies by variants, with NaN where absent."""
        shape = len(self.starts), min(CHUNK, self.variants.height - chunk * CHUNK)
        results = {
            name: np.full(shape, np.nan) for name in {name for dtype in self.row_types for name in dtype.names[1:]}
        }
        for study, (starts, row_type) in enumerate(zip(self.starts, self.row_types, strict=True)):
            start, stop = starts.take([chunk, chunk + 1], mode="clip")
            rows = np.frombuffer(os.pread(self.spool.fileno(), stop - start, start), row_type)
            columns = rows["index"].astype(np.intp) - chunk * CHUNK
            for name in row_type.names[1:]:
                results[name][study, columns] = rows[name]
        return results


def _usable(stats: SumStats, settings: MetaSettings) -> SumStats:
    """Keep the rows that the method can pool. For pooling by sample size, take |z| from the file's p."""
    table = stats.table
    if settings.by_size:
        # The file's p may be of an exact test, or have more digits than its effect.
        if "neg_log10_p" in table.columns:
            abs_z = z_of_p(table.drop_in_place("neg_log10_p"))
            table = table.with_columns((table["z"].sign() * abs_z).fill_null(table["z"]))
        return replace(stats, table=table)
    faults = {"no effect size or standard error": table["beta"].is_null() | table["se"].is_null()}
    faults["a standard error too large or small to square"] = ~table["se"].is_between(1e-100, 1e100).fill_null(True)
    table, dropped = without_rows(table, faults)
    if table.is_empty():
        raise InputError(
            f"{stats.source}: there are no effect sizes with standard errors. Name them with --column, or give "
            "--method sample-size, which needs only z and N."
        )
    return replace(stats, table=table, dropped=pl.concat([stats.dropped, *dropped]))


def _rows(index: Ints, stats: SumStats, settings: MetaSettings, inflation: float) -> np.ndarray:
    """Pack a study's rows for the spool.

    Pooling by sample size is inverse-variance weighting of z / sqrt(N), whose variance is 1 / N (Willer et al. 2010).
    """
    table, sizes = stats.table, stats.sample_sizes()
    known = [name for name in SIZES if sizes[name].count()] if sizes["n_effective"].count() else []
    rows = np.empty(index.size, _FIELDS + [(name, "f8") for name in known])
    rows["index"], rows["freq"] = index, table["freq"].to_numpy()
    rows["n"] = sizes["n_effective" if known else "n_total"].fill_null(table["n"]).to_numpy()
    for name in known:
        rows[name] = sizes[name].to_numpy()
    if settings.by_size:
        rows["effect"], rows["variance"] = table["z"].to_numpy() / np.sqrt(rows["n"] * inflation), 1 / rows["n"]
    else:
        rows["effect"] = table["beta"].to_numpy()
        rows["variance"] = table["se"].to_numpy() ** 2 * inflation
    return rows


def _study_summary(stats: SumStats) -> dict[str, Any]:
    """Return a study's median N, its genomic inflation, and the trait SD that its standard errors imply.

    The SD is the median of se sqrt(2 f (1 - f) N), times sqrt(P (1 - P)) if a known share P are cases. The inflation is
    the median z² over the median of a chi-square.
    """
    implied_sd = pl.col("se") * (2 * pl.col("freq") * (1 - pl.col("freq")) * pl.col("n")).sqrt()
    implied_sd *= np.sqrt(stats.case_share * (1 - stats.case_share)) if stats.case_share else 1
    sampled = stats.table.gather_every(1 + stats.table.height // _SAMPLED)
    inflation = stats.table.select((pl.col("z") ** 2).median()).item() / MEDIAN_CHI_SQUARE
    return {"n": sampled["n"].median(), "lambda_gc": inflation, "scale": sampled.select(implied_sd.median()).item()}


def _refuse_repeat(study: SumStats, seen: dict[object, str]) -> None:
    """Stop if the study was given before. It is known by its |z|, in any order."""
    if study.table.height < _MIN_TO_RECOGNISE:
        return
    digest = study.table["z"].abs().hash().sum()
    if digest in seen:
        raise InputError(f"{study.source}: this has the results of {seen[digest]}, which would count twice. Give one.")
    seen[digest] = study.source


def gather(studies: Iterable[SumStats], settings: MetaSettings, spool: BinaryIO) -> GatheredStudies:
    """Match each study to the earlier ones, and write its results to `spool`."""
    union = VariantUnion()
    study_rows, dropped = [], []
    warnings: list[str] = []
    starts: list[Ints] = []
    seen: dict[object, str] = {}
    row_types, inflations = [], []
    for study in studies:
        check_study_count(len(starts) + 1)
        _refuse_repeat(study, seen)
        n_before = union.variants.height
        joined = union.add(_usable(study, settings))
        added = union.variants.height - n_before
        stats = joined.stats
        summary = _study_summary(stats)
        inflation = max(1.0, summary["lambda_gc"]) if settings.genomic_control else 1.0
        bounds = joined.index.searchsorted(np.arange(0, union.variants.height + CHUNK, CHUNK))
        rows = _rows(joined.index, stats, settings, inflation)
        starts.append(bounds * rows.itemsize + spool.tell())
        spool.write(rows.data)
        row_types.append(rows.dtype)
        inflations.append(inflation)
        counts = {"variants": joined.index.size, "added": added, "swapped": joined.swapped, "flipped": joined.flipped}
        study_rows.append({"study": study.name, **counts, "dropped": stats.dropped.height, **summary})
        dropped.append(stats.dropped.with_columns(reason=pl.col("reason") + f", in {study.name}"))
        warnings += joined.warnings
        log.info(f"{study.name}: {joined.index.size:,} variants, {added:,} of them new.")
        del study, joined, stats, rows
    if len(starts) < 2:
        raise SettingError(f"a meta-analysis needs two studies or more, and there is {len(starts)}. Give more files.")
    spool.flush()
    table = pl.DataFrame(study_rows, schema_overrides={"n": pl.Float64, "scale": pl.Float64})
    return GatheredStudies(
        union.variants, table, pl.concat(dropped), warnings, spool, starts, row_types, np.array(inflations)
    )
