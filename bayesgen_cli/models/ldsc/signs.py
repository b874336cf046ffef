"""Preparing studies for cross-trait regression, so that a sign means the same allele in each, and checking that.

A study is `oriented` if its z already refer to the LD reference's effect alleles, which needs a reference that has
alleles. Otherwise `unordered_alleles` codes each variant's pair of alleles, and gives the sign that turns z to a fixed
one of the two. *Proxies* are variants in tight LD with each other.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.alleles import unordered_alleles
from bayesgen_cli.data.dropped import count_dropped
from bayesgen_cli.data.frequencies import could_be_mafs, mirrored_error, mirrored_share
from bayesgen_cli.data.harmonise import Harmonised
from bayesgen_cli.data.sumstats import SumStats
from bayesgen_kernels.arrays import Floats, Ints

_MAX_NEIGHBOURS = 50_000
"""The checks look at no more than this many variants, evenly spaced."""
_MIN_Z_IN_MEDIANS = 1.5
"""Only a variant whose |z| is this many times the study's median shows its sign."""
_PROXY_TOLERANCE = 0.2
"""Two neighbours look like proxies if their |z| differ by less than this many medians."""
_MAX_DISCORDANT = 0.1
"""One wrong sign in twenty gives this share of discordant proxies, and lowers rg by a tenth."""
_MIN_STANDARD_ERRORS = 4.0
"""The discordant count must exceed that share by this many standard errors."""


def with_common_signs(study: Harmonised) -> Harmonised:
    """Reduce a study's table to `variant z n alleles`, where `alleles` is a code for the two alleles.

    Two studies' z can be multiplied where that code is equal and not 0. If the reference has no alleles to check the
    study's frequencies by, `freq` is kept too, for the same allele as z.
    """
    stats, table = study.stats, study.stats.table
    if "alleles" in table:
        return study
    allele_codes, signs = np.ones(table.height, np.uint32), np.ones(1)
    if not study.oriented:
        allele_codes, signs = unordered_alleles(table)
        if not allele_codes.any():
            raise InputError(
                f"{stats.source}: no variant has two alleles that show its strand, so the signs of z mean nothing. "
                "Give a file with A1 and A2, or use --ld."
            )
    columns = [pl.Series("z", table["z"].to_numpy() * signs), table["n"], pl.Series("alleles", allele_codes)]
    if not study.oriented:
        freq = table["freq"].to_numpy()
        if not could_be_mafs(freq):
            columns.append(pl.Series("freq", np.where(signs > 0, freq, 1 - freq), pl.Float32))
    table = table.select("variant", *columns)
    return replace(study, stats=replace(stats, table=table))


def require_same_effect_alleles(first: SumStats, second: SumStats, rows1: Ints, rows2: Ints) -> None:
    """Stop if the frequencies at these rows of two studies from `with_common_signs` belong to opposite alleles."""
    if "freq" in first.table.columns and "freq" in second.table.columns:
        step = 1 + rows1.size // _MAX_NEIGHBOURS
        freq1, freq2 = (stats.table["freq"].gather(rows[::step]) for stats, rows in ((first, rows1), (second, rows2)))
        if share := mirrored_share(freq1.to_numpy(), freq2.to_numpy()):
            raise mirrored_error(first.source, second.source, share)


def discordant_fraction(first: Floats, second: Floats) -> float | None:
    """Return the share of proxies whose relative sign differs between two studies, if that is surely too many.

    The arguments are z in genome order, and no LD is needed. Neighbours whose |z| are alike in both studies are mostly
    proxies, and their z then have the sign of r between them in each. Distant variants show how many pass for proxies
    by chance.
    """
    rows = np.arange(0, first.size - 1, 1 + first.size // _MAX_NEIGHBOURS)
    studies = [(z, float(np.median(np.abs(z[rows])))) for z in (first, second)]
    rows = rows[np.logical_and(*(np.abs(z[rows]) > _MIN_Z_IN_MEDIANS * median_z for z, median_z in studies))]

    def count(others: Ints) -> Ints:
        """Count the pairs of `rows` and `others` that look like proxies, and those of them that are discordant."""
        alike = np.logical_and(
            *(np.abs(np.abs(z[rows]) - np.abs(z[others])) < _PROXY_TOLERANCE * median_z for z, median_z in studies)
        )
        opposed = first[rows] * first[others] * second[rows] * second[others] < 0
        return np.array([np.count_nonzero(alike), np.count_nonzero(alike & opposed)])

    adjacent, distant = count(rows + 1), count((rows + first.size // 2) % first.size)
    proxies, discordant = adjacent - distant
    lower_bound = discordant - _MIN_STANDARD_ERRORS * np.sqrt(adjacent[1] + distant[1])
    return float(discordant / proxies) if lower_bound > _MAX_DISCORDANT * proxies > 0 else None


class SharedDrops:
    """Keeps the list of dropped variants short over many studies, by listing each variant and reason only once."""

    def __init__(self) -> None:
        self._seen = pl.Series(dtype=pl.UInt64)

    def __call__(self, study: Harmonised) -> Harmonised:
        """Log what the study lost, and return it without the records that an earlier study had."""
        stats = study.stats
        for kind, reason, count in count_dropped(stats.dropped).iter_rows():
            log.info(f"{stats.name} lost {count:,} {kind}{'s' * (count != 1)}: {reason}.")
        keys = stats.dropped.hash_rows()
        new = ~keys.is_in(self._seen.implode())
        self._seen = pl.concat([self._seen, keys.filter(new)])
        return replace(study, stats=replace(stats, dropped=stats.dropped.filter(new)))
