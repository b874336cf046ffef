"""Estimating the share of a study's signs that are wrong, from pairs of variants in close LD.

The test of each z by its neighbours finds only the wrong signs that stand out, which can be a small part of them. But
two proxies with large z must have the relative sign of their r. If a share e of all signs is wrong, about 2e(1 - e) of
such pairs do not.

Signs that are wrong by a rule, as when the effects are the minor allele's, are mostly wrong in both of two proxies.
They show in the few pairs whose alleles are listed in opposite ways, nearly all of which are then discordant.
"""

from collections.abc import Callable

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.harmonise import Harmonised
from bayesgen_cli.data.ld import LDPanel
from bayesgen_kernels.arrays import Bools, Floats, Ints

MAX_OUTLIER_SHARE = 0.05
"""By default, at most this share of the testable variants may be dropped. More mean that the rest are doubtful too."""
_PROXY_R = 0.8
"""Two variants are proxies from this |r|."""
_MIN_ABS_Z = 1.5
"""Only variants with at least this |z| are paired. Chance then opposes the signs of under one pair in a thousand."""
_WINDOW = 128
"""Proxies are sought within windows of this many variants."""
_MAX_WINDOWS = 128
"""At most this many windows are sampled, which bounds the time."""
_ENOUGH_PAIRS = 4000
"""This many pairs give the discordant share to within about a hundredth."""
_MIN_DISCORDANT = 10
"""Fewer discordant pairs never stop a run, since a few bad variants could cause them."""


def _in_overlapping_samples(r: Floats, n: Floats) -> Floats:
    """Return the correlations of z for variants with sample sizes `n`, each smaller sample lying within the larger."""
    if n.min() == n.max():
        return r
    ratio = np.sqrt(n)[:, None] / np.sqrt(n)
    return r * np.minimum(ratio, ratio.T)


def _proxy_pairs(z: Floats, r: Floats, swapped: Bools) -> Ints:
    """Pair each variant with its best proxy among the later ones, and count the concordant and discordant pairs.

    There is a row for each of four classes: by the sign of r, and by whether just one of the two was `swapped`.
    """
    upper_triangle = np.triu(r, 1)
    partner = np.abs(upper_triangle).argmax(axis=1)
    partner_r = upper_triangle[np.arange(z.size), partner]
    is_discordant = partner_r * z * z[partner] < 0
    cells = 4 * (partner_r < 0) + 2 * (swapped != swapped[partner]) + is_discordant
    return np.bincount(cells[np.abs(partner_r) >= _PROXY_R], minlength=8).reshape(4, 2)


def _discordance_exceeds(share: float, counts: Ints) -> bool:
    """Tell whether the discordant pairs exceed `share` by three standard errors. They are the second of `counts`."""
    # A wrong sign spoils about two pairs, which doubles the variance of the count.
    expected = share * counts.sum()
    return bool(counts[1] >= _MIN_DISCORDANT and counts[1] > expected + 3 * np.sqrt(2 * expected * (1 - share)))


def wrong_signs(table: pl.DataFrame, correlate: Callable[[Ints], Floats], max_share: float | None = None) -> str:
    """Describe the discordant pairs of proxies, if they are clearly over `max_share` or follow a rule, or return "".

    `table` has `z`, `n` and `swapped` in genome order, and `correlate` gives the LD of some of its rows. Windows are
    taken from all over it until there are enough pairs.
    """
    max_share = MAX_OUTLIER_SHARE if max_share is None else max_share
    if max_share >= 1:
        return ""
    z, n, swapped = (table[name].to_numpy() for name in ("z", "n", "swapped"))
    counts = np.zeros((4, 2), np.int64)
    starts = np.arange(0, z.size, _WINDOW)
    for start in np.random.default_rng(0).permutation(starts)[:_MAX_WINDOWS]:
        rows = start + np.flatnonzero(np.abs(z[start : start + _WINDOW]) >= _MIN_ABS_Z)
        if rows.size > 1:
            r = _in_overlapping_samples(correlate(rows), n[rows]) if np.isfinite(n[rows]).all() else correlate(rows)
            counts += _proxy_pairs(z[rows], r, swapped[rows])
        if counts.sum() >= _ENOUGH_PAIRS:
            break
    too_many = _discordance_exceeds(max_share, counts.sum(axis=0))
    follows_a_rule = any(_discordance_exceeds(max(max_share, 0.5), row) for row in counts)
    if not (too_many or follows_a_rule):
        return ""
    return f"for {counts[:, 1].sum():,} of {counts.sum():,} pairs of close proxies, the signs of z contradict the LD"


def signs_error(source: str, problem: str, panel_name: str) -> InputError:
    """Make the error for a study with many wrong signs. `problem` comes from `wrong_signs`."""
    return InputError(
        f"{source}: {problem} in {panel_name}, so many effects do not belong to their effect allele, and most of those "
        "cannot be picked out. Check --column effect_allele=, and whether the effects are those of the minor allele."
    )


def require_consistent_signs(study: Harmonised, panel: LDPanel, max_share: float | None = None) -> None:
    """Stop if too many of the study's signs are wrong for the panel's LD."""
    table = study.stats.table.select("z", "n", swapped=study.was_swapped)
    if problem := wrong_signs(table, lambda rows: panel.matrix(study.index[rows]), max_share):
        raise signs_error(study.stats.source, problem, panel.name)
