"""The estimator of Houseman et al. (2014): coefficients less their projection on the top singular vectors.

Each probe's methylation is regressed on the design. Its row of the matrix [B, E] holds its coefficients and then its
residuals. Cell mixture shows as the top `dim` left singular vectors of that matrix, which are the probes' *loadings*.
The adjusted effects are the residuals of the trait's column of B, `TRAIT`, regressed on those loadings.

`regression.fit` gives a block of probes' `coefficients`, the trait's `effects`, the `residuals`, the mask of `missing`
values, and the residual `variance`, which is NaN for an untestable probe.
"""

import numpy as np

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.methylation import Methylation
from bayesgen_cli.models.ewas.regression import TRAIT, ProbeRegression, ResidualSpectrum, Subspace, top_eigenvectors
from bayesgen_kernels.arrays import Floats, Ints

_MIN_COMPLETE_FRACTION = 0.05
"""The factors are learned from probes with no missing value, which must be at least this fraction."""
_MAX_ABSORBED = 0.9
"""The fit is refused if the latent space holds more than this fraction of the trait's own column."""
_NO_RESIDUAL = 1e-12
"""A sample whose residual variance is below this fraction of the largest has only rounding error."""


def complete_gram(data: Methylation, regression: ProbeRegression, threads: int) -> Floats:
    """Sum X'X over the probes with no missing value, where a probe's row is 1, its coefficients and residuals."""

    def of_block(values: Floats, _index: Ints) -> Floats:
        fit = regression.fit(values[~np.isnan(values).any(axis=1)])
        rows = np.hstack([np.ones((len(fit.filled), 1)), fit.coefficients, fit.residuals])
        return rows.T @ rows

    gram = np.asarray(sum(data.each_block(of_block, threads, "Products of residuals")))
    if (count := int(gram[0, 0])) < _MIN_COMPLETE_FRACTION * data.n_probes:
        raise InputError(
            f"{data.name}: only {count:,} of {data.n_probes:,} probes have no missing value, and the published method "
            "learns from those alone. Use --method robust, or lower --max-probe-missing."
        )
    return gram


def spectrum(gram: Floats, n: int) -> ResidualSpectrum:
    """Give the eigenvalues of the residuals' correlation between `n` samples, and the Marchenko-Pastur upper edge.

    As in the published method, that threshold takes no account of the fixed effects.

    `gram` is from `complete_gram`. Its first entry is the number of probes m, the rest of its first row holds sums, and
    its last n rows and columns are the residuals'. The edge is about (1 + sqrt(n / m))².
    """
    if (m := gram[0, 0]) < 2:
        return ResidualSpectrum(np.zeros(0), np.inf)
    covariance = gram[-n:, -n:] - np.outer(gram[0, -n:], gram[0, -n:]) / m
    variances = np.diag(covariance)
    # A sample that is alone in its batch has no residual.
    kept = variances > _NO_RESIDUAL * variances.max()
    n = int(kept.sum())
    correlation = covariance[np.ix_(kept, kept)] / np.sqrt(np.outer(variances[kept], variances[kept]))
    threshold = n * (m - 1) / (n * m - 1) * (1 + np.sqrt(n / m)) ** 2
    return ResidualSpectrum(np.linalg.eigvalsh(correlation)[::-1] * (m - 1) / m, float(threshold))


def adjusted_effects(
    data: Methylation, regression: ProbeRegression, complete: Floats, dim: int, threads: int
) -> Floats:
    """Give each probe's effect less its regression, across probes, on `dim` latent loadings.

    The right singular vectors of [coefficients, residuals] are the eigenvectors of its small Gram matrix, `complete`.
    """
    latent = Subspace(top_eigenvectors(complete[1:, 1:], dim))
    if latent.basis[TRAIT] @ latent.basis[TRAIT] > _MAX_ABSORBED:
        raise InputError(
            f"{data.name}: the published method takes the trait's own effects for a latent factor, as it does when "
            "the trait's numbers are very small. Rescale the trait, lower --dim, or use --method robust."
        )

    def of_block(values: Floats, _index: Ints) -> tuple[Floats, Floats]:
        """Give a block's loadings and unadjusted effects. Missing residuals are imputed from the latent space."""
        fit = regression.fit(values)
        rows = np.hstack([fit.coefficients, fit.residuals])
        missing = np.hstack([np.zeros(fit.coefficients.shape, bool), fit.missing])
        loadings = latent.fill(rows, missing)[0] @ latent.basis
        informative = ~(fit.missing.any(axis=1) & np.isnan(fit.variance))
        return loadings * informative[:, None], fit.effects

    blocks = list(data.each_block(of_block, threads, "Loadings"))
    gram = np.sum([loadings.T @ loadings for loadings, _ in blocks], axis=0)
    products = np.sum([np.nan_to_num(effects) @ loadings for loadings, effects in blocks], axis=0)
    slopes = np.linalg.lstsq(gram, products)[0]
    return np.concatenate([effects - loadings @ slopes for loadings, effects in blocks])
