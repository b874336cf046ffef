"""Each variant's association with a trait by itself, given the covariates."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.models.nonnormal.diagnosis import is_skewed_or_heavy_tailed, variance_strata
from bayesgen_cli.models.nonnormal.permutation_null import PermutationNull, Variants
from bayesgen_cli.models.nonnormal.proxies import restore_proxies
from bayesgen_kernels.arrays import Floats, Ints, row_bytes
from bayesgen_kernels.genotypes.rows import unpack_centred

_CELLS_AT_ONCE = 1 << 19
_CELLS_TO_MULTIPLY = 1 << 24
_ROUNDING = 1e-6
_EXACT_BEYOND = 2.0
_LARGEST_LOG_ODDS = 30.0
_NEWTON_STEPS = 50
_MOST_ANCESTRY_AXES, _SAMPLES_PER_AXIS = 10, 20


@dataclass(frozen=True)
class NullModel:
    """The fit of the covariates alone. Each array has a row per sample."""

    root_weights: Floats
    basis: Floats
    """Orthonormal columns that span the weighted covariates."""
    residuals: Floats
    """Weighted."""
    log_odds: Floats | None = None
    """Fitted, for a binary trait."""
    values: Floats | None = None
    """The trait itself, in a linear model."""

    @property
    def degrees_of_freedom(self) -> int:
        return self.basis.shape[0] - self.basis.shape[1]


def chance_of(log_odds: Floats) -> Floats:
    return 1 / (1 + np.exp(-np.clip(log_odds, -_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS)))


def weighted_basis(design: Floats, root_weights: Floats) -> Floats:
    centred = design - np.append(0, design[:, 1:].mean(axis=0))
    return np.linalg.qr(centred * root_weights[:, None])[0]


def fit_logistic(y: Floats, design: Floats) -> tuple[NullModel, float]:
    """With its deviance."""

    def deviance_at(log_odds: Floats) -> float:
        return 2 * float(np.logaddexp(0, (1 - 2 * y) * log_odds).sum())

    log_odds, deviance = np.full(y.size, np.log(y.mean() / (1 - y.mean()))), np.inf
    for _ in range(_NEWTON_STEPS):
        chance = chance_of(log_odds)
        root = np.sqrt(chance * (1 - chance))
        basis, residuals = weighted_basis(design, root), (y - chance) / root
        before, deviance = deviance, deviance_at(log_odds)
        # A level with no cases never settles, but its samples soon have no weight, which is the right limit.
        if before - deviance < 1e-9:
            break
        step = basis @ (basis.T @ residuals) / root
        while deviance_at(log_odds + step) > deviance:
            step /= 2
        log_odds = log_odds + step
    return NullModel(root, basis, residuals, log_odds), deviance


def fit_null(y: Floats, design: Floats, binary: bool, weights: Floats | None, name: str) -> NullModel:
    """`design` starts with the intercept, and `name` is the trait's."""
    if not binary:
        if not 1e-100 < np.ptp(y) < 1e100:
            raise InputError(f"the trait {name!r} spans too much or too little to be squared. Change its unit.")
        root = np.ones(y.size) if weights is None else np.sqrt(weights / weights.mean())
        basis, weighted = weighted_basis(design, root), (y - y.mean()) * root
        return NullModel(root, basis, weighted - basis @ (basis.T @ weighted), values=y)
    if weights is not None:
        raise InputError(f"the trait {name!r} is binary, so its records have no variance. Leave out --record-weights.")
    null, deviance = fit_logistic(y, design)
    if deviance < 1:
        raise InputError(
            f"the covariates separate the cases of {name!r} from its controls, which leaves nothing for the "
            "genotypes. Choose the covariates with --covar-names."
        )
    return null


def permutation_null(
    fit: NullModel, when: str = "auto", whitened: Floats | None = None, ancestry: Floats | None = None
) -> PermutationNull | None:
    """Return the distribution that corrects a linear model's tests, if `when` and the residuals call for one.

    A mixed model gives its `whitened` residuals, and as `ancestry` the GRM's eigenvectors from the first on. The
    residual variance may differ along those as it may along the covariates.
    """
    if when == "never" or fit.values is None:
        return None
    residuals, predictors = fit.residuals if whitened is None else whitened, fit.basis / fit.root_weights[:, None]
    if ancestry is not None:
        n_axes = min(_MOST_ANCESTRY_AXES, residuals.size // _SAMPLES_PER_AXIS)
        predictors = np.hstack([predictors, ancestry[:, :n_axes]])
    strata = variance_strata(residuals, predictors)
    if when == "always" or strata.any() or is_skewed_or_heavy_tailed(residuals):
        return PermutationNull(residuals, fit.root_weights, strata, fit.values)
    return None


def _likelihood_ratio(adjusted: Floats, scores: Floats, log_odds: Floats) -> Floats:
    """Chi-squares, for rows of allele counts from which the covariates have been removed."""
    null = chance_of(log_odds)
    observed, effects = scores + adjusted @ null, np.zeros(scores.size)
    longest = 2 / np.abs(adjusted).max(axis=1)
    lowest, highest = np.where(scores > 0, 0, -np.inf), np.where(scores > 0, np.inf, 0)
    rows = np.arange(scores.size)
    for _ in range(_NEWTON_STEPS):
        counts, now = adjusted[rows], effects[rows]
        chance = chance_of(log_odds + now[:, None] * counts)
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

    tails = permutation_null(null)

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
            variants, df = (
                Variants(rows, genotypes.dosages, mean[index]),
                np.full(t.size, null.degrees_of_freedom - 1.0),
            )
            return np.column_stack([t, se, t if tails is None else tails.corrected_t(variants, t, df)])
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
    """Of the variants' z under the null: between weighted allele counts, with the covariates removed."""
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
