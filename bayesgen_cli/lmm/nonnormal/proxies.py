"""Keeping corrected statistics consistent with LD around a strong association.

`nominal` has each variant's z-score under normal residuals, and `corrected` the smaller one that allows for their true
distribution. A *lead* is a variant whose corrected |z| is past `FADE_OUT_Z[0]`, which is p = 1e-15. Its *proxies* are
the variants in LD with it. `mean` is each variant's mean allele count.
"""

import numpy as np
import polars as pl

from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.lmm.nonnormal.permutation_null import FADE_OUT_Z
from bayesgen_kernels.arrays import Bools, Floats, Ints
from bayesgen_kernels.genotypes.rows import unpack_centred

_WINDOW = 1_000_000
"""Proxies are sought within this many bases of a lead variant."""
_SAME_SIGNAL_R2 = 0.5
"""A strong variant with a higher r² to a stronger one is not taken as a lead itself."""
_NEGLIGIBLE_CORRECTION = 0.1
"""A variant whose |z| was lowered by less than this is left alone."""
_CELLS_AT_ONCE = 1 << 20


def _correlations(genotypes: Genotypes, mean: Floats, lead: int, others: Ints) -> Floats:
    """Compute the correlation of variant `lead` with each of the `others`, with missing calls set to the mean."""

    def standardised(index: Ints) -> Floats:
        counts = np.empty((index.size, genotypes.n_samples))
        unpack_centred(genotypes.read_rows(index), genotypes.dosages, mean[index], 0.0, counts)
        return counts / np.linalg.norm(counts, axis=1)[:, None]

    lead_counts = standardised(np.array([lead]))[0]
    chunk_size = max(1, _CELLS_AT_ONCE // genotypes.n_samples)
    return np.concatenate(
        [standardised(others[k : k + chunk_size]) @ lead_counts for k in range(0, others.size, chunk_size)]
    )


def _leads_and_shrunk(nominal: Floats, corrected: Floats) -> tuple[Bools, Bools]:
    """Mark the variants that may be leads, and those whose correction is not negligible."""
    abs_z = np.abs(corrected)
    return abs_z > FADE_OUT_Z[0], np.abs(nominal) - abs_z > _NEGLIGIBLE_CORRECTION


def may_be_restored(nominal: Floats, corrected: Floats) -> Bools:
    """Mark the only variants that `restore_proxies` needs to be given."""
    return np.logical_or(*_leads_and_shrunk(nominal, corrected))


def restore_proxies(genotypes: Genotypes, mean: Floats, nominal: Floats, corrected: Floats) -> Floats:
    """Return the `corrected` statistics, but none below what LD with a very strong association explains.

    A proxy of a real signal is not null: its expected statistic is r times the lead's. If the correction took that
    away, fine-mapping would explain the deficit by a second, false effect. None is raised past its `nominal` value.
    """
    abs_z = np.abs(corrected)
    leads, shrunk = _leads_and_shrunk(nominal, corrected)
    if not (leads.any() and shrunk.any()):
        return corrected
    rows = np.flatnonzero(leads | shrunk)
    positions = genotypes.variants[rows].select(pl.col("chrom").fill_null("").rank("dense"), pl.col("pos").fill_null(0))
    chrom, pos = positions.to_numpy().T
    leads, shrunk = leads[rows], shrunk[rows]
    for lead in np.flatnonzero(leads)[np.argsort(-abs_z[rows][leads], kind="stable")]:
        if not leads[lead]:
            continue
        near = np.flatnonzero((chrom == chrom[lead]) & (np.abs(pos - pos[lead]) <= _WINDOW) & (leads | shrunk))
        if shrunk[near].any():
            index = rows[near]
            r = _correlations(genotypes, mean, rows[lead], index)
            explained = r * corrected[rows[lead]] * np.sign(nominal[index])
            abs_z[index] = np.clip(explained, abs_z[index], np.abs(nominal[index]))
            leads[near[r * r > _SAME_SIGNAL_R2]] = False
    return np.copysign(abs_z, corrected)
