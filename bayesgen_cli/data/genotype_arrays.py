"""Genotypes from a matrix of allele counts that a script holds in memory.

Genotypes are stored with a row for each variant. A *dosage byte* is 127 times the allele count, or `MISSING_DOSAGE`. If
every count is whole, they are packed further, as 2-bit *calls*.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.data.genotypes import COUNTED, SAMPLE_SCHEMA, UNCOUNTED, VARIANT_SCHEMA, Genotypes
from bayesgen_kernels.arrays import MISSING_DOSAGE, Bytes

_CELLS_PER_BLOCK = 1 << 22
_MIN_SIZE_TO_CHECK_SYMMETRY = 5
"""A symmetric array of at least this size is refused as a GRM. A smaller one could be symmetric by chance."""


def _labels(given: Iterable[Any] | None, count: int, keyword: str, prefix: str) -> pl.Series:
    """Check that the argument `keyword` has `count` unique labels. By default they are `prefix` and a number."""
    if given is None:
        return pl.Series([f"{prefix}{number}" for number in range(1, count + 1)])
    labels = _column(map(str, given), count, keyword, pl.String())
    if (repeated := labels.filter(labels.is_duplicated())).len():
        raise InputError(f"`{keyword}` repeats {examples(repeated.unique().sort())}. Give each its own ID.")
    return labels


def _column(given: Iterable[Any], count: int, keyword: str, kind: pl.DataType) -> pl.Series:
    """Make a column of `count` labels from the argument `keyword`. A single value is repeated."""
    values = [given] * count if isinstance(given, str | int) else list(given)
    if len(values) != count:
        raise InputError(
            f"`{keyword}` has {len(values):,} labels, where the array has {count:,}. "
            "The array's rows are samples, and its columns are variants."
        )
    try:
        return pl.Series(list(map(str, values)) if kind == pl.String else values).cast(kind)
    except (TypeError, pl.exceptions.PolarsError) as error:
        raise InputError(f"`{keyword}` must hold a number for each variant. Correct it.") from error


def _dosage_rows(counts: np.ndarray) -> Bytes:
    """Encode allele counts, samples by variants, as a row of dosage bytes for each variant."""
    from bayesgen_kernels.genotypes.encode import round_dosages

    rows = np.full(counts.shape[::-1], MISSING_DOSAGE, np.uint8)
    step = max(1, _CELLS_PER_BLOCK // len(counts))
    for start in range(0, counts.shape[1], step):
        try:
            block = np.ascontiguousarray(counts[:, start : start + step].T, np.float32)
        except (TypeError, ValueError) as error:
            raise InputError("the genotypes are not all numbers. Give allele counts, with NaN for missing.") from error
        if (outside := (block < 0) | (block > 2)).any():
            variant, sample = np.argwhere(outside)[0]
            raise InputError(
                f"the genotypes have {block[variant, sample]:g} at [{sample}, {start + variant}]. Give allele counts "
                "from 0 to 2, with NaN for a missing call. Add 1 to counts that are coded -1, 0 and 1."
            )
        rows[start : start + step] = round_dosages(block)
    return rows


def genotypes_from_array(
    counts: Any, samples: Iterable[Any] | None, variants: Iterable[Any] | None, variant_columns: Mapping[str, Any]
) -> Genotypes:
    """Check and encode the arguments of `Genotypes.from_array`.

    `counts` is samples by variants. `variant_columns` has the other columns of the table of variants, such as `chrom`,
    with None for one that takes its default.
    """
    from bayesgen_kernels.genotypes.encode import dosages_to_calls

    counts = np.ma.filled(counts.astype(float), np.nan) if np.ma.isMaskedArray(counts) else np.asarray(counts)
    if counts.ndim != 2 or not counts.size:
        raise InputError(f"the genotypes have the shape {counts.shape}. Give a matrix of samples by variants.")
    if (variant_columns["effect_allele"] is None) != (variant_columns["other_allele"] is None):
        raise InputError("`effect_allele` and `other_allele` go together. Give both, or neither.")
    n_samples, n_variants = counts.shape
    if (
        n_samples == n_variants >= _MIN_SIZE_TO_CHECK_SYMMETRY
        and counts.dtype.kind == "f"
        and np.allclose(counts, counts.T)
    ):
        raise InputError("the genotypes are symmetric, as a relationship matrix is. Give allele counts.")
    rows = _dosage_rows(counts)
    calls = dosages_to_calls(rows)  # This is None if any count is a fraction.
    stored = rows if calls is None else calls

    defaults: dict[str, Any] = {"chrom": "0", "pos": 0, "effect_allele": COUNTED, "other_allele": UNCOUNTED, "cm": 0}
    columns = {
        name: _column(
            default if variant_columns.get(name) is None else variant_columns[name],
            n_variants,
            name,
            VARIANT_SCHEMA[name],
        )
        for name, default in defaults.items()
    }
    iids = _labels(samples, n_samples, "samples", "sample")
    return Genotypes(
        pl.select(fid=pl.lit("0"), iid=iids, sex=None, phenotype=None).cast(SAMPLE_SCHEMA),
        pl.DataFrame({"variant": _labels(variants, n_variants, "variants", "variant"), **columns}),
        dosages=calls is None,
        read_rows=lambda index: stored[index],
    )
