"""Summary statistics of the genetic variation in a sample of sequences, locus by locus."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.alignment import NO_BASE, Alignment
from bayesgen_cli.data.dropped import dropped_rows, nothing_dropped
from bayesgen_kernels.arrays import Bytes

SUMMARIES = ("segregating_sites", "haplotypes", "diversity", "tajimas_d")


@dataclass(frozen=True)
class Loci:
    """The observed data for inference under the coalescent."""

    table: pl.DataFrame
    """A row for each locus.

    It has `samples`, and any of `length`, `share` (the fraction of the length that was observed), `SUMMARIES`, and the
    folded site frequency spectrum: `sfs_K` counts sites at which K sequences lack the major allele.
    """
    source: str = "the data"
    bases: tuple[int, ...] = ()
    """Counts of A, C, G and T, where there are whole sequences."""
    changes: tuple[int, ...] = (0, 0)
    """The numbers of biallelic sites that differ by a transition, and by a transversion."""
    dropped: pl.DataFrame = field(default_factory=nothing_dropped)
    warnings: tuple[str, ...] = ()
    recombining: bool = False
    """Whether loci may recombine, which adds haplotypes and leaves the other summaries' means unchanged."""


def tajima_constants(n: int) -> tuple[float, float, float]:
    """Give a1, e1 and e2 of Tajima (1989) for n sequences. With S sites, Var(π - S/a1) = e1 S + e2 S(S - 1)."""
    steps = np.arange(1.0, n)
    a1, a2 = float((1 / steps).sum()), float((1 / steps**2).sum())
    c1 = (n + 1) / (3 * (n - 1)) - 1 / a1
    c2 = 2 * (n * n + n + 3) / (9 * n * (n - 1)) - (n + 2) / (a1 * n) + a2 / a1**2
    return (a1, c1 / a1, c2 / (a1**2 + a2)) if n > 3 else (a1, 0.0, 0.0)


def summarise_alleles(alleles: Bytes) -> dict[str, float]:
    """Compute `SUMMARIES` and the folded spectrum from sequences by sites, coded 0 to 3.

    Diversity is the mean number of pairwise differences over the whole locus. Tajima's D is 0 where it is undefined.
    """
    n = len(alleles)
    alleles = alleles[:, (alleles != alleles[0]).any(axis=0)]
    n_segregating = alleles.shape[1]
    counts = np.array([(alleles == allele).sum(axis=0) for allele in range(4)])
    diversity = float((n * n - (counts**2).sum(axis=0)).sum() / (n * (n - 1)))
    a1, e1, e2 = tajima_constants(n)
    variance = e1 * n_segregating + e2 * n_segregating * (n_segregating - 1)
    tajimas_d = (diversity - n_segregating / a1) / variance**0.5 if variance > 0 else 0.0
    values = n_segregating, len({row.tobytes() for row in alleles}), diversity, tajimas_d
    spectrum = np.bincount(n - counts.max(axis=0), minlength=n // 2 + 1).tolist()
    classes = {f"sfs_{k}": count for k, count in enumerate(spectrum) if k}
    return {"samples": n, **dict(zip(SUMMARIES, values, strict=True)), **classes}


def loci_table(rows: list[dict[str, float]]) -> pl.DataFrame:
    """Join the loci's summaries in a table, with 0 for classes of the spectrum that a locus lacks."""
    return pl.DataFrame(rows, infer_schema_length=None).cast(pl.Float64).fill_null(0)


def loci_of(alignments: list[Alignment]) -> Loci:
    """Summarise each alignment as a locus. Columns with a gap or unknown base are left out, in the simulations too."""
    rows, dropped = [], []
    base_counts = np.zeros(4, np.int64)
    changes = np.zeros(2, np.int64)
    for alignment in alignments:
        bases, source = alignment.bases(), alignment.source
        if len(bases) < 2:
            raise InputError(f"{source}: there is one sequence. Give a sample of two or more.")
        unknown = bases == NO_BASE
        complete = ~unknown.any(axis=0)
        if not complete.any():
            worst = alignment.names[unknown.sum(axis=1).argmax()]
            raise InputError(f"{source}: every column has a gap or an unknown base. Remove {worst!r}, which has most.")
        ids = [f"{source}:{column + 1}" for column in np.flatnonzero(~complete)]
        dropped += [alignment.dropped, dropped_rows("column", ids, "gap or unknown base")]
        bases = bases[:, complete]
        rows.append({"length": alignment.length, "share": float(complete.mean()), **summarise_alleles(bases)})
        by_site = np.array([(bases == base).sum(axis=0) for base in range(4)])
        base_counts += by_site.sum(axis=1)
        is_biallelic = (by_site > 0).sum(axis=0) == 2
        has_a, has_c, has_g, has_t = by_site[:, is_biallelic] > 0
        transitions = ((has_a & has_g) | (has_c & has_t)).sum()
        changes += transitions, is_biallelic.sum() - transitions
    source = alignments[0].source + (" and the others" if len(alignments) > 1 else "")
    return Loci(loci_table(rows), source, tuple(base_counts.tolist()), tuple(changes.tolist()), pl.concat(dropped))
