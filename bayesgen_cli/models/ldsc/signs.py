"""Studies made ready to multiply: light enough to hold many, and with signs that mean the same in each."""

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
_CLEAR, _ALIKE = 1.5, 0.2
"""In units of a study's median |z|."""
_TOLERATED_DISCORD, _SURE = 0.1, 4.0
"""One wrong sign in twenty gives this share of discordant proxies, and lowers rg by a tenth."""


def with_common_signs(study: Harmonised) -> Harmonised:
    """Its table becomes `variant z n alleles`. Two studies' z can be multiplied where `alleles` is equal and not 0.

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
    """Of two studies' z, in genome order: the share of proxies whose signs disagree, if that is surely too many.

    It needs no LD. Neighbours whose |z| are alike in both studies are mostly proxies, and their z then have the
    sign of r between them in each. Distant variants show how many pass for proxies by chance.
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
    """Of many studies: a variant that an earlier one lost for the same reason is not listed again."""

    def __init__(self) -> None:
        self._seen = pl.Series(dtype=pl.UInt64)

    def __call__(self, study: Harmonised) -> Harmonised:
        stats = study.stats
        for kind, reason, count in count_dropped(stats.dropped).iter_rows():
            log.info(f"{stats.name} lost {count:,} {kind}{'s' * (count != 1)}: {reason}.")
        keys = stats.dropped.hash_rows()
        new = ~keys.is_in(self._seen.implode())
        self._seen = pl.concat([self._seen, keys.filter(new)])
        return replace(study, stats=replace(stats, dropped=stats.dropped.filter(new)))
