"""The data as the sampler needs it: the known states, and a code for each observation whose state is latent.

`Marks.values` is histone marks by sites. It holds 0/1 presence calls if `binary`, and otherwise read counts, with
`MISSING` for no value. A mark's *state* at a site is whether it is present. That is latent behind every read count and
every missing call. A site's *exposure* multiplies its expected count.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.dropped import dropped_rows
from bayesgen_cli.data.marks import MISSING, Marks
from bayesgen_cli.models.histone.settings import MAX_LATENT, MAX_MARKS
from bayesgen_kernels.arrays import Floats, Ints

MIN_SITES = 20
_PILE_UP = 20
"""A count over this multiple of its mark's 99.9th percentile is taken for an artefact of mapping."""
_EXPOSURE_STEP = 0.1
"""Log exposures are rounded to this, so that sites can share a likelihood."""


@dataclass(frozen=True)
class Observed:
    """Sites whose states are all known, and coded observations at the others."""

    binary: bool
    fixed: Ints
    """The states, as bits, of the sites where all are known."""
    codes: np.ndarray
    """Marks by the other sites. Each code stands for one distinct pair of a count and an exposure."""
    values: list[Floats]
    """For each mark, the count or call of each code."""
    exposures: list[Floats]

    @property
    def n_sites(self) -> int:
        return self.fixed.size + self.codes.shape[1]


def check_marks(marks: Marks, to_binarise: bool = False) -> None:
    """Stop if the marks or sites are too few or too many, or if a mark does not vary."""
    source, m, n = marks.source, len(marks.names), marks.n_sites
    if not 2 <= m <= MAX_MARKS:
        advice = "Give more." if m < 2 else "Choose some with --marks."
        raise InputError(f"{source}: a network needs 2 to {MAX_MARKS} marks, and there are {m}. {advice}")
    if n < MIN_SITES:
        raise InputError(f"{source}: {n} sites are too few. Give at least {MIN_SITES}, a row for each.")
    for name, values in zip(marks.names, marks.values, strict=True):
        known = values[values != MISSING]
        if known.size == 0 or known.min() == known.max():
            problem = "is the same at every site" if known.any() else "is never present"
            problem = "has no reads" if not (marks.binary or known.any()) else problem
            raise InputError(f"{source}: the mark {name!r} {problem}. Check its file, or leave it out with --exclude.")
    if not marks.binary and marks.values.max() == 1:
        raise InputError(f"{source}: no count is above 1. Give presence calls as --binary, or count in wider bins.")
    if marks.control is not None and not marks.control.any():
        raise InputError(f"{source}: the control has no reads at these sites. Check it, or leave out --control.")
    n_latent = int((marks.values == MISSING).any(axis=0).sum()) if marks.binary else n
    if n_latent * m > MAX_LATENT and not to_binarise:
        raise InputError(
            f"{source}: {n_latent:,} sites by {m} marks is over the limit of {MAX_LATENT:,} latent states. "
            f"Give --thin {-(-n_latent * m // (MAX_LATENT // 20))}, fewer regions, or --binarise."
        )


def without_pile_ups(marks: Marks) -> Marks:
    """Set huge counts, as at collapsed repeats, to missing. They would become the whole enriched state."""
    if marks.binary:
        return marks
    values = marks.values.copy()
    dropped = [marks.dropped]
    rank = -max(3, marks.n_sites // 1000)
    for name, row in zip(marks.names, values, strict=True):
        pile_ups = np.flatnonzero(row > _PILE_UP * max(int(np.partition(row, rank)[rank]), 5))
        labels = [f"{name} at site {site + 1} ({row[site]} reads)" for site in pile_ups]
        dropped.append(dropped_rows("count", labels, f"over {_PILE_UP} times the mark's 99.9th percentile"))
        row[pile_ups] = MISSING
    return replace(marks, values=values, dropped=pl.concat(dropped))


def exposures(marks: Marks) -> Floats:
    """Give each site's relative expected count: its width, times the control's local rate.

    That rate is shrunk to 1 by as much as Poisson noise explains its variance.

    A site's control count c is taken to be Poisson with mean e r, where e is in proportion to its width, and the rate r
    is Gamma with mean 1 and variance v. Then Var(c) = e + v e² gives v by moments, and the posterior mean of r is (1 +
    v c) / (1 + v e).
    """
    exposure = np.ones(marks.n_sites) if marks.widths is None else marks.widths / np.median(marks.widths)
    if marks.control is not None:
        expected = exposure * marks.control.sum() / exposure.sum()
        variance = ((marks.control - expected) ** 2 - expected).sum() / (expected**2).sum()
        if variance > 0:
            exposure = exposure * (1 + variance * marks.control) / (1 + variance * expected)
    return exposure


def pack(present: np.ndarray) -> Ints:
    """Pack a mask of marks by sites into one word for each site, with a bit for each mark."""
    states = np.zeros(present.shape[1], np.int64)
    for mark, row in enumerate(present):
        states |= row.astype(np.int64) << mark
    return states


def observe(marks: Marks, sort: bool = True) -> Observed:
    """Code the data. With `sort`, sites are ordered by their contents, so that a file's row order changes nothing."""
    latent = (marks.values == MISSING).any(axis=0) | (not marks.binary)
    fixed = np.sort(pack(marks.values[:, ~latent]))
    steps = np.round(np.log(exposures(marks)[latent]) / _EXPOSURE_STEP).astype(np.int64)
    levels, level_of = np.unique(steps, return_inverse=True)
    codes = np.empty((len(marks.names), steps.size), np.int32)
    values = []
    scales = []
    for mark, row in enumerate(marks.values):
        # One integer holds both the count and the exposure's level, and divmod by the number of levels parts them
        # again.
        distinct, codes[mark] = np.unique(row[latent].astype(np.int64) * levels.size + level_of, return_inverse=True)
        values.append((distinct // max(levels.size, 1)).astype(float))
        scales.append(np.exp(_EXPOSURE_STEP * levels[distinct % max(levels.size, 1)]))
    codes = np.ascontiguousarray(codes[:, np.lexsort(codes)]) if sort else codes
    return Observed(marks.binary, fixed, codes, values, scales)
