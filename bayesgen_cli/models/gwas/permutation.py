"""The null distribution of a scan's largest statistic, which gives a genome-wide threshold.

`model` is the trait's fit without any variant. Its `adjust` weights centred genotypes and removes the covariates, and
its `whiten` removes the correlations between relatives. The whitened rows are over samples, or over the GRM's
`eigenvectors` if it has those. A variant's t follows from the correlation r of its whitened row with the whitened
residuals, as r sqrt(df / (1 - r²)).

`null`, if there is one, corrects a t for residuals that are not normal, and has the `strata` within which they may be
permuted. Random numbers are drawn for the samples in the order of their IDs (`by_id`), and `placed` puts them back in
the file's order.
"""

from collections.abc import Callable

import numpy as np

from bayesgen_cli.linalg.genotype_block import StoredVariants
from bayesgen_cli.linalg.logistic import expit
from bayesgen_cli.linalg.reproducible import PERMUTATION_STREAM, SampleRandomness
from bayesgen_cli.linalg.tiles import Matrix
from bayesgen_cli.lmm.glm import residualise
from bayesgen_cli.lmm.nonnormal.permutation_null import PermutationNull
from bayesgen_cli.lmm.score_test import ScoreModel
from bayesgen_kernels.arrays import Floats
from bayesgen_kernels.association.saddlepoint import raise_maxima

_CELLS_AT_ONCE = 1 << 24

LargestStatistics = Callable[[Matrix, StoredVariants], Floats]
"""From a block of variants, centred and as stored, to each permutation's largest |t|, or |z| if the trait is binary."""


def batches(count: int, n_samples: int) -> list[range]:
    """Divide `count` permutations into batches that fit in a fixed amount of memory."""
    size = max(16, min(2000, _CELLS_AT_ONCE // n_samples))
    return [range(first, min(first + size, count)) for first in range(0, count, size)]


def _corrected_maxima(t: Floats, df: int, variants: StoredVariants, null: PermutationNull) -> Floats:
    """Return each permutation's largest corrected |t|. `t` is variants by permutations, and is overwritten.

    The correction only shrinks, so variants are corrected from the largest down until none that is left can win.
    """
    maxima, unsettled = np.zeros(t.shape[1]), np.arange(t.shape[1])
    while unsettled.size:
        best = np.abs(t[:, unsettled]).argmax(axis=0)
        larger = np.abs(t[best, unsettled]) > maxima[unsettled]
        best, unsettled = best[larger], unsettled[larger]
        corrected = null.corrected_t(variants.take(best), t[best, unsettled], np.full(unsettled.size, float(df)))
        maxima[unsettled], t[best, unsettled] = np.maximum(maxima[unsettled], np.abs(corrected)), 0
    return maxima


def _permuted(
    model: ScoreModel, null: PermutationNull | None, randomness: SampleRandomness, numbers: range
) -> LargestStatistics:
    """Make the function that gives the largest statistic under each numbered permutation of a quantitative trait.

    Shuffling the trait would destroy its structure. Its whitened residuals have none, and keep its tails.
    """
    residuals, df = model.whitened_residuals[randomness.by_id], model.fixed.degrees_of_freedom - 1
    strata = np.zeros(residuals.size, np.int64) if null is None else null.strata[randomness.by_id]
    members = [np.flatnonzero(strata == stratum) for stratum in np.unique(strata)]
    shuffles = np.empty((residuals.size, len(numbers)))
    for column, number in zip(shuffles.T, numbers, strict=True):
        generator = randomness.generator(PERMUTATION_STREAM, number)
        for in_stratum in members:
            column[in_stratum] = generator.permutation(residuals[in_stratum])
    shuffles = randomness.placed(shuffles)
    shuffles = (
        residualise(model.fixed.basis, shuffles) if model.eigenvectors is None else model.eigenvectors.T @ shuffles
    )
    shuffles = (shuffles / np.linalg.norm(shuffles, axis=0)).astype(np.float32)

    def t_of(r: Floats) -> Floats:
        return r * np.sqrt(df / np.maximum(1 - r * r, 1e-12))

    def largest(counts: Matrix, variants: StoredVariants) -> Floats:
        rows, squares = model.adjust(counts)
        usable = np.flatnonzero(np.isfinite(squares))
        whitened = model.whiten(rows[usable])
        r = (whitened / np.linalg.norm(whitened, axis=1)[:, None]).astype(np.float32) @ shuffles
        if null is None or not usable.size:
            return t_of(np.abs(r).max(axis=0, initial=0).astype(np.float64))
        return _corrected_maxima(t_of(r.astype(np.float64)), df, variants.take(usable), null)

    return largest


def _bootstrapped(
    model: ScoreModel, log_odds: Floats, randomness: SampleRandomness, numbers: range
) -> LargestStatistics:
    """Make the function that gives the largest statistic under each numbered parametric bootstrap of a binary trait.

    Binary residuals cannot be exchanged, so cases are drawn afresh from each sample's fitted risk.
    """
    risk, root_weights = expit(log_odds), model.fixed.root_weights
    uniforms = randomness.placed(
        np.column_stack([randomness.generator(PERMUTATION_STREAM, k).random(risk.size) for k in numbers])
    )
    residuals = ((risk > uniforms.T) - risk).astype(np.float32)

    def largest(counts: Matrix, _variants: StoredVariants) -> Floats:
        rows, squares = model.adjust(counts)
        usable = np.isfinite(squares)
        adjusted, squares = rows[usable] / root_weights, squares[usable]
        maxima = np.zeros(len(numbers))
        if squares.size:
            # Each draw's z is x'(y - risk) / sd. This keeps its largest |z| after the saddlepoint's correction.
            raise_maxima(adjusted, risk, squares, residuals @ adjusted.T.astype(np.float32) / np.sqrt(squares), maxima)
        return maxima

    return largest


def largest_statistics(
    model: ScoreModel, null: PermutationNull | None, randomness: SampleRandomness, numbers: range
) -> LargestStatistics:
    """Make the null replicates with these `numbers`, which keep each one's largest statistic.

    A quantitative trait's residuals are permuted, and a binary trait is redrawn from its null model.
    """
    log_odds = model.fixed.log_odds
    return (
        _permuted(model, null, randomness, numbers)
        if log_odds is None
        else _bootstrapped(model, log_odds, randomness, numbers)
    )


def threshold(maxima: Floats, level: float) -> float:
    """Give the -log10 p that a variant must pass for a family-wise error rate of `level`, from permuted maxima.

    It is the kth largest of the B maxima, for k = floor(level (B + 1)).
    """
    return float(np.sort(maxima)[-int(level * (maxima.size + 1) + 1e-9)])


def genome_wide_p(maxima: Floats, neg_log10_p: Floats) -> Floats:
    """Give each variant's share of permutations whose best p-value is as small, counting the data as one."""
    return (maxima.size + 1 - np.searchsorted(np.sort(maxima), neg_log10_p)) / (maxima.size + 1)
