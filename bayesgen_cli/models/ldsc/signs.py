"""Preparing studies for cross-trait regression, so that a sign means the same allele in each, and checking that."""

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

_MOST_NEIGHBOURS = 50_000
_CLEAR = 1.5
"""Only a variant whose |z| is this many times the study's median shows its sign."""
_ALIKE = 0.2
"""Two neighbours look like proxies if their |z| differ by less than this many medians."""
_TOLERATED_DISCORD = 0.1
"""One wrong sign in twenty gives this share of discordant proxies, and lowers rg by a tenth."""
_SURE = 4.0
"""The discordant count must exceed that share by this many standard errors."""


def with_common_signs(study: Harmonised) -> Harmonised:
    """Reduce a study's table to `variant z n alleles`. Two studies' z can be multiplied where `alleles` is equal and
    not 0.

    If the reference has no alleles to check the study's frequencies by, `freq` is kept too, for the same allele as z.
    """
    stats, table = study.stats, study.stats.table
    if "alleles" in table:
        return study
    keys, signs = np.ones(table.height, np.uint32), np.ones(1)
    if not study.oriented:
        keys, signs = unordered_alleles(table)
        if not keys.any():
            raise InputError(
                f"{stats.source}: no variant has two alleles that show its strand, so the signs of z mean nothing. "
                "Give a file with A1 and A2, or use --ld."
            )
    columns = [pl.Series("z", table["z"].to_numpy() * signs), table["n"], pl.Series("alleles", keys)]
    if not study.oriented and not could_be_mafs(freq := table["freq"].to_numpy()):
        columns.append(pl.Series("freq", np.where(signs > 0, freq, 1 - freq), pl.Float32))
    table = table.select("variant", *columns)
    return replace(study, stats=replace(stats, table=table))


def require_same_effect_alleles(first: SumStats, second: SumStats, ours: Ints, theirs: Ints) -> None:
    """Stop if the frequencies at these rows of two studies from `with_common_signs` belong to opposite alleles."""
    if "freq" in first.table.columns and "freq" in second.table.columns:
        step = 1 + ours.size // _MOST_NEIGHBOURS
        one, two = (stats.table["freq"].gather(rows[::step]) for stats, rows in ((first, ours), (second, theirs)))
        if share := mirrored_share(one.to_numpy(), two.to_numpy()):
            raise mirrored_error(first.source, second.source, share)


def discord_of_signs(first: Floats, second: Floats) -> float | None:
    """Return the share of proxies whose relative sign differs between two studies, if that is surely too many.

    The arguments are z in genome order, and no LD is needed. Neighbours whose |z| are alike in both studies are mostly
    proxies, and their z then have the sign of r between them in each. Distant variants show how many pass for proxies
    by chance.
    """
    rows = np.arange(0, first.size - 1, 1 + first.size // _MOST_NEIGHBOURS)
    studies = [(z, float(np.median(np.abs(z[rows])))) for z in (first, second)]
    rows = rows[np.logical_and(*(np.abs(z[rows]) > _CLEAR * unit for z, unit in studies))]

    def count(others: Ints) -> Ints:
        alike = np.logical_and(*(np.abs(np.abs(z[rows]) - np.abs(z[others])) < _ALIKE * unit for z, unit in studies))
        opposed = first[rows] * first[others] * second[rows] * second[others] < 0
        return np.array([np.count_nonzero(alike), np.count_nonzero(alike & opposed)])

    near, far = count(rows + 1), count((rows + first.size // 2) % first.size)
    proxies, discordant = near - far
    surely = discordant - _SURE * np.sqrt(near[1] + far[1])
    return float(discordant / proxies) if surely > _TOLERATED_DISCORD * proxies > 0 else None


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
