"""Each variant's association with a trait by itself, given the covariates."""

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
_ROUNDING = 1e-6
_EXACT_BEYOND = 2.0
_NEWTON_STEPS = 50


def _likelihood_ratio(adjusted: Floats, scores: Floats, log_odds: Floats) -> Floats:
    """Compute each variant's likelihood-ratio chi-square in a logistic model, with the null's `log_odds` as offset.

    The rows of `adjusted` are allele counts from which the covariates have been removed.
    """
    null = expit(log_odds)
    observed, effects = scores + adjusted @ null, np.zeros(scores.size)
    longest = 2 / np.abs(adjusted).max(axis=1)
    lowest, highest = np.where(scores > 0, 0, -np.inf), np.where(scores > 0, np.inf, 0)
    rows = np.arange(scores.size)
    for _ in range(_NEWTON_STEPS):
        counts, now = adjusted[rows], effects[rows]
        chance = expit(log_odds + now[:, None] * counts)
        slope = observed[rows] - np.einsum("ji,ji->j", counts, chance)
        step = slope / np.einsum("ji,ji,ji->j", counts, counts, chance * (1 - chance))
        lowest[rows], highest[rows] = np.where(slope > 0, now, lowest[rows]), np.where(slope < 0, now, highest[rows])
        tried = now + np.clip(step, -longest[rows], longest[rows])
        inside = (tried >= lowest[rows]) & (tried <= highest[rows])
        effects[rows] = np.where(inside, tried, (lowest[rows] + highest[rows]) / 2)
        if not (rows := rows[slope * step > 1e-5]).size:
            break
    gained = np.logaddexp(0, log_odds + effects[:, None] * adjusted).sum(axis=1) - np.logaddexp(0, log_odds).sum()
    return 2 * (effects * observed - gained)


def marginal_effects(genotypes: Genotypes, mean: Floats, null: NullModel, threads: int = 1) -> pl.DataFrame:
    """Return `z`, `se` and `uncorrected_z`, null where the covariates explain a variant. Missing calls take `mean`.

    A quantitative trait gets least squares, with the saddlepoint's correction if its residuals are not normal.
    A binary one gets the score test, and past a z of 2 the likelihood ratio,
    which holds better for rare variants and few cases. Its `se` is that of the normal likelihood with the same slope
    at 0 and the same height, which stays finite if every carrier is a case.
    """
    sides = np.column_stack([null.basis, null.residuals])
    total, weighted = null.residuals @ null.residuals, np.ptp(null.root_weights) > 0 or null.log_odds is not None

    permutation_null = choose_permutation_null(null)

    def test(index: Ints) -> Floats:
        rows, counts = genotypes.read_rows(index), np.empty((index.size, genotypes.n_samples))
        unpack_centred(rows, genotypes.dosages, mean[index], 0.0, counts)
        if weighted:
            counts *= null.root_weights
        products, squares = counts @ sides, np.einsum("ji,ji->j", counts, counts)
        scores, spread = products[:, -1], squares - np.square(products[:, :-1]).sum(axis=1)
        spread[spread <= _ROUNDING * squares] = np.nan
        if null.log_odds is None:
            left = np.maximum(total - scores**2 / spread, 1e-14 * total)
            se = np.sqrt(left / (null.degrees_of_freedom - 1) / spread)
            t = scores / spread / se
            if permutation_null is None:
                return np.column_stack([t, se, t])
            variants, df = StoredVariants(rows, genotypes.dosages, mean[index]), null.degrees_of_freedom - 1.0
            return np.column_stack([t, se, permutation_null.corrected_t(variants, t, np.full(t.size, df))])
        z, se = scores / np.sqrt(spread), 1 / np.sqrt(spread)
        if (far := np.abs(z) > _EXACT_BEYOND).any():
            adjusted = (counts[far] - products[far, :-1] @ null.basis.T) / null.root_weights
            z[far] = np.sign(z[far]) * np.sqrt(_likelihood_ratio(adjusted, scores[far], null.log_odds))
            se[far] = z[far] / scores[far]
        return np.column_stack([z, se, z])

    blocks = genotypes.block_indices(max(8, _CELLS_AT_ONCE // genotypes.n_samples))
    nominal, se, corrected = np.concatenate(list(map_in_order(test, blocks, threads))).T
    z = restore_proxies(genotypes, mean, nominal, corrected)
    se = se * np.divide(nominal, z, out=np.ones(z.size), where=z != 0)
    return pl.DataFrame({"z": z, "se": se, "uncorrected_z": nominal}).fill_nan(None)


def adjusted_correlations(genotypes: Genotypes, mean: Floats, null: NullModel) -> Floats:
    """Compute the correlations of the variants' z-scores under the null hypothesis, as variants by variants.

    They are the correlations of the weighted allele counts after the covariates have been removed.
    """
    m, n, dosages = genotypes.n_variants, genotypes.n_samples, genotypes.dosages
    rows, products, explained = genotypes.read_rows(np.arange(m)), np.zeros((m, m)), np.zeros((m, null.basis.shape[1]))
    for start in range(0, n, step := 4 * max(256, _CELLS_TO_MULTIPLY // m // 4)):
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
