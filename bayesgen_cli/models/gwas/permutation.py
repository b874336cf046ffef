"""The largest statistic of a whole scan, under the null."""

from collections.abc import Callable

import numpy as np

from bayesgen_cli.models.association import chance_of
from bayesgen_cli.models.draws import PERMUTATIONS, Draws
from bayesgen_cli.models.gwas.nulls import Null, project
from bayesgen_cli.models.nonnormal.permutation_null import PermutationNull, Variants
from bayesgen_cli.models.polygenic.mixed.tiles import Matrix
from bayesgen_kernels.arrays import Floats
from bayesgen_kernels.association.saddlepoint import raise_maxima

_CELLS_AT_ONCE = 1 << 24

Largest = Callable[[Matrix, Variants], Floats]
"""From a block of variants, centred and as stored, to each permutation's largest |t|, or |z| if the trait is binary."""


def batches(count: int, n_samples: int) -> list[range]:
    size = max(16, min(2000, _CELLS_AT_ONCE // n_samples))
    return [range(first, min(first + size, count)) for first in range(0, count, size)]


def _corrected_maxima(t: Floats, df: int, variants: Variants, tails: PermutationNull) -> Floats:
    """Return each permutation's largest corrected |t|. `t` is variants by permutations, and is overwritten.

    The correction only shrinks, so variants are corrected from the largest down until none that is left can win.
    """
    maxima, going = np.zeros(t.shape[1]), np.arange(t.shape[1])
    while going.size:
        best = np.abs(t[:, going]).argmax(axis=0)
        larger = np.abs(t[best, going]) > maxima[going]
        best, going = best[larger], going[larger]
        corrected = tails.corrected_t(variants.take(best), t[best, going], np.full(going.size, float(df)))
        maxima[going], t[best, going] = np.maximum(maxima[going], np.abs(corrected)), 0
    return maxima


def _shuffled(null: Null, tails: PermutationNull | None, draws: Draws, numbers: range) -> Largest:
    """Shuffling the trait would destroy its structure. Its whitened residuals have none, and keep its tails."""
    white, df = null.whitened[draws.by_id], null.fixed.degrees_of_freedom - 1
    strata = np.zeros(white.size, np.int64) if tails is None else tails.strata[draws.by_id]
    members = [np.flatnonzero(strata == stratum) for stratum in np.unique(strata)]
    shuffles = np.empty((white.size, len(numbers)))
    for column, number in zip(shuffles.T, numbers, strict=True):
        generator = draws.generator(PERMUTATIONS, number)
        for own in members:
            column[own] = generator.permutation(white[own])
    shuffles = draws.placed(shuffles)
    shuffles = project(null.fixed.basis, shuffles) if null.axes is None else null.axes.T @ shuffles
    shuffles = (shuffles / np.linalg.norm(shuffles, axis=0)).astype(np.float32)

    def t_of(r: Floats) -> Floats:
        return r * np.sqrt(df / np.maximum(1 - r * r, 1e-12))

    def largest(counts: Matrix, variants: Variants) -> Floats:
        rows, full = null.adjust(counts)
        shrunk = null.shrink(rows[usable := np.flatnonzero(np.isfinite(full))])
        r = (shrunk / np.linalg.norm(shrunk, axis=1)[:, None]).astype(np.float32) @ shuffles
        if tails is None or not usable.size:
            return t_of(np.abs(r).max(axis=0, initial=0).astype(np.float64))
        return _corrected_maxima(t_of(r.astype(np.float64)), df, variants.take(usable), tails)

    return largest


def _redrawn(null: Null, log_odds: Floats, draws: Draws, numbers: range) -> Largest:
    """Binary residuals cannot be exchanged, so cases are drawn afresh from each sample's fitted chance."""
    chance, root = chance_of(log_odds), null.fixed.root_weights
    uniforms = draws.placed(np.column_stack([draws.generator(PERMUTATIONS, k).random(chance.size) for k in numbers]))
    residuals = ((chance > uniforms.T) - chance).astype(np.float32)

    def largest(counts: Matrix, _variants: Variants) -> Floats:
        rows, full = null.adjust(counts)
        adjusted, full, maxima = rows[np.isfinite(full)] / root, full[np.isfinite(full)], np.zeros(len(numbers))
        if full.size:
            raise_maxima(adjusted, chance, full, residuals @ adjusted.T.astype(np.float32) / np.sqrt(full), maxima)
        return maxima

    return largest


def largest_statistics(null: Null, tails: PermutationNull | None, draws: Draws, numbers: range) -> Largest:
    log_odds = null.fixed.log_odds
    return _shuffled(null, tails, draws, numbers) if log_odds is None else _redrawn(null, log_odds, draws, numbers)


def threshold(maxima: Floats, level: float) -> float:
    """The -log10 p that a variant must pass, for that chance of any false positive."""
    return float(np.sort(maxima)[-int(level * (maxima.size + 1) + 1e-9)])


def genome_wide_p(maxima: Floats, neg_log10_p: Floats) -> Floats:
    return (maxima.size + 1 - np.searchsorted(np.sort(maxima), neg_log10_p)) / (maxima.size + 1)
