"""The genotypes of a table's subjects, who are known by one ID."""

import numpy as np
import polars as pl

from bayesgen_cli.data.dropped import dropped_rows
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.data.samples import match_samples
from bayesgen_kernels.arrays import Floats


def counts_by_subject(genotypes: Genotypes, ids: pl.Series, source: str) -> tuple[Floats, pl.Series, pl.DataFrame]:
    """Match genotypes to subjects by ID, for analyses of a few variants that start from a table.

    This gives allele counts as `ids` by variants, with NaN for missing; the IDs that have no genotypes; and what was
    dropped.
    """
    match = match_samples(genotypes.samples, ids.to_frame("iid").with_columns(fid=pl.lit(None, pl.String)), source)
    counts = np.full((ids.len(), genotypes.n_variants), np.nan)
    counts[match.rows[match.found]] = genotypes.take_samples(np.flatnonzero(match.found)).to_array()
    extra = dropped_rows("sample", genotypes.samples["iid"].filter(~match.found), f"genotyped, and not in {source}")
    return counts, match.unmatched, pl.concat([genotypes.dropped, extra])
