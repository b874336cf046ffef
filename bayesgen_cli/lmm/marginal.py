"""Each variant's association with a trait by itself, given the covariates.

`null` is the trait's fit on the covariates alone. It has the square roots of the record weights (`root_weights`), an
orthonormal `basis` of the weighted covariates, the weighted `residuals` r, and for a binary trait the `log_odds`. With
x a variant's weighted allele counts less their fit on the covariates, its *score* is x'r, and its effect is x'r / x'x.
"""

import numpy as np
import polars as pl

from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.linalg.genotype_block import StoredVariants
from bayesgen_cli.linalg.logistic import expit
from bayesgen_cli.lmm.glm import NullModel
from bayesgen_cli.lmm.nonnormal.permutation_null import choose_permutation_null
from bayesgen_cli.lmm.nonnormal.proxies import restore_proxies
from bayesgen_kernels.arrays import Floats, Ints, row_bytes
from bayesgen_kernels.genotypes.rows import unpack_centred

_CELLS_AT_ONCE = 1 << 19
_CELLS_TO_MULTIPLY = 1 << 24
_COLLINEAR = 1e-6
"""A variant is not tested if the covariates leave less than this share of its variance."""
_LIKELIHOOD_RATIO_Z = 2.0
"""For a binary trait, a score test with a larger |z| is replaced by the likelihood-ratio test."""
_NEWTON_STEPS = 50


def _likelihood_ratio(adjusted: Floats, scores: Floats, log_odds: Floats) -> Floats:
    """Compute each variant's likelihood-ratio chi-square in a logistic model, with the null's `log_odds` as offset.

    The rows of `adjusted` are allele counts x from which the covariates have been removed. `scores` are x'(y - p), for
    the null's risks p, and so give x'y. An effect b has the log-likelihood b x'y - sum(log(1 + exp(log_odds + b x))).
    """
    null_risk = expit(log_odds)
    observed, effects = scores + adjusted @ null_risk, np.zeros(scores.size)
    max_step = 2 / np.abs(adjusted).max(axis=1)
    lower, upper = np.where(scores > 0, 0, -np.inf), np.where(scores > 0, np.inf, 0)
    # Newton's method finds each effect, and bisects where a step would leave the bracket.
    active = np.arange(scores.size)
    for _ in range(_NEWTON_STEPS):
        counts, current = adjusted[active], effects[active]
        risk = expit(log_odds + current[:, None] * counts)
        slope = observed[active] - np.einsum("ji,ji->j", counts, risk)
        step = slope / np.einsum("ji,ji,ji->j", counts, counts, risk * (1 - risk))
        lower[active] = np.where(slope > 0, current, lower[active])
        upper[active] = np.where(slope < 0, current, upper[active])
        proposed = current + np.clip(step, -max_step[active], max_step[active])
        inside = (proposed >= lower[active]) & (proposed <= upper[active])
        effects[active] = np.where(inside, proposed, (lower[active] + upper[active]) / 2)
        active = active[slope * step > 1e-5]
        if not active.size:
            break
    cumulant = np.logaddexp(0, log_odds + effects[:, None] * adjusted).sum(axis=1) - np.logaddexp(0, log_odds).sum()
    return 2 * (effects * observed - cumulant)


def marginal_effects(genotypes: Genotypes, mean: Floats, null: NullModel, threads: int = 1) -> pl.DataFrame:
    """Return `z`, `se` and `uncorrected_z`, null where the covariates explain a variant. Missing calls take `mean`.

    A quantitative trait gets least squares, with the saddlepoint's correction if its residuals are not normal.
    A binary one gets the score test, and past a z of 2 the likelihood ratio, which holds better for rare variants and
    few cases. Its `se` is that of the normal likelihood with the same slope at 0 and the same maximum, which stays
    finite if every carrier is a case.
    """
    basis_and_residuals = np.column_stack([null.basis, null.residuals])
    null_ss = null.residuals @ null.residuals
    weighted = np.ptp(null.root_weights) > 0 or null.log_odds is not None

    permutation_null = choose_permutation_null(null)

    def test(index: Ints) -> Floats:
        """Test the variants `index`, and give columns of the uncorrected statistic, its se and the corrected one."""
        rows, counts = genotypes.read_rows(index), np.empty((index.size, genotypes.n_samples))
        unpack_centred(rows, genotypes.dosages, mean[index], 0.0, counts)
        if weighted:
            counts *= null.root_weights
        products, squares = counts @ basis_and_residuals, np.einsum("ji,ji->j", counts, counts)
        scores = products[:, -1]
        adjusted_squares = squares - np.square(products[:, :-1]).sum(axis=1)
        adjusted_squares[adjusted_squares <= _COLLINEAR * squares] = np.nan
        if null.log_odds is None:
            residual_ss = np.maximum(null_ss - scores**2 / adjusted_squares, 1e-14 * null_ss)
            se = np.sqrt(residual_ss / (null.degrees_of_freedom - 1) / adjusted_squares)
            t = scores / adjusted_squares / se
            if permutation_null is None:
                return np.column_stack([t, se, t])
            variants = StoredVariants(rows, genotypes.dosages, mean[index])
            df = null.degrees_of_freedom - 1.0
            return np.column_stack([t, se, permutation_null.corrected_t(variants, t, np.full(t.size, df))])
        z, se = scores / np.sqrt(adjusted_squares), 1 / np.sqrt(adjusted_squares)
        large = np.abs(z) > _LIKELIHOOD_RATIO_Z
        if large.any():
            adjusted = (counts[large] - products[large, :-1] @ null.basis.T) / null.root_weights
            z[large] = np.sign(z[large]) * np.sqrt(_likelihood_ratio(adjusted, scores[large], null.log_odds))
            se[large] = z[large] / scores[large]
        return np.column_stack([z, se, z])

    blocks = genotypes.block_indices(max(8, _CELLS_AT_ONCE // genotypes.n_samples))
    nominal, se, corrected = np.concatenate(list(map_in_order(test, blocks, threads))).T
    # No statistic is corrected below what LD with a very strong association explains. The se then grows as z shrinks,
    # so that the effect, z se, stays the same.
    z = restore_proxies(genotypes, mean, nominal, corrected)
    se = se * np.divide(nominal, z, out=np.ones(z.size), where=z != 0)
    return pl.DataFrame({"z": z, "se": se, "uncorrected_z": nominal}).fill_nan(None)


def adjusted_correlations(genotypes: Genotypes, mean: Floats, null: NullModel) -> Floats:
    """Compute the correlations of the variants' z-scores under the null hypothesis, as variants by variants.

    They are the correlations of the weighted allele counts after the covariates have been removed.
    """
    m, n, dosages = genotypes.n_variants, genotypes.n_samples, genotypes.dosages
    rows = genotypes.read_rows(np.arange(m))
    products, explained = np.zeros((m, m)), np.zeros((m, null.basis.shape[1]))
    step = 4 * max(256, _CELLS_TO_MULTIPLY // m // 4)  # A byte holds four samples' calls.
    for start in range(0, n, step):
        stop = min(start + step, n)
        counts = np.empty((m, stop - start), np.float32)
        unpack_centred(rows[:, row_bytes(start, dosages) : row_bytes(stop, dosages)], dosages, mean, 0.0, counts)
        counts *= null.root_weights[start:stop]
        explained += counts @ null.basis[start:stop]
        products += counts @ counts.T
    products -= explained @ explained.T
    scale = 1 / np.sqrt(products.diagonal())
    products *= scale
    products *= scale[:, None]
    np.fill_diagonal(products, 1)
    return np.clip(products, -1, 1, out=products)
