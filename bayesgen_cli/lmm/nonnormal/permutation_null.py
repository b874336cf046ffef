"""A score's null distribution under the residuals' own distribution: a saddlepoint approximation to permutation.

A variant's *score* is sum(x r), for its genotypes x and the trait's residuals r. *Strata* are groups of samples of
similar residual variance, within which the genotypes are permuted. In each stratum, a variant is reduced to three
`genotypes` and their `counts`, both as variants by strata by 3. The residuals are reduced to a few `_values` and their
`_counts`, both as strata by values. `variants` holds stored genotypes, and each variant's mean.

A `NullModel` is the trait's fit on the covariates alone. It has the square roots of the record weights
(`root_weights`), an orthonormal `basis` of the weighted covariates, the weighted `residuals`, and in a linear model the
trait's `values`.
"""

import numpy as np

from bayesgen_cli.data.p_values import normal_scores, t_of_normal_scores
from bayesgen_cli.linalg.genotype_block import StoredVariants
from bayesgen_cli.linalg.lanczos import gauss_quadrature
from bayesgen_cli.lmm.glm import NullModel
from bayesgen_cli.lmm.nonnormal.diagnosis import is_skewed_or_heavy_tailed, variance_strata
from bayesgen_cli.lmm.nonnormal.genotype_classes import GenotypeClasses
from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.association.double_saddlepoint import two_sided_tails

CORRECTED_BEYOND_Z = 1.95
"""Every test with p below 0.05 is corrected."""
FADE_OUT_Z = (8.03, 11.52)
"""These z have p = 1e-15 and 1e-30, and between those permutation p-values the correction fades out.

Such an association is real, and its own effect is in the residuals, so the model's standard error serves meta-analysis
and fine-mapping better.
"""
MAX_VARIANCE_PCS = 10
"""The residual variance may differ along at most this many PCs, which hold most of the population structure."""
_SAMPLES_PER_PC = 20
_NODES = 20
"""A stratum's residuals are replaced by a Gauss quadrature of this many nodes, which keeps their first 39 moments."""
_OUTLIERS = 3
"""The most extreme residuals are enumerated exactly. Each one triples that work, so there are few."""
_SAMPLES_PER_OUTLIER = 10
"""A small sample gets fewer such outliers, so that enough residuals are left for the saddlepoint."""
_MAX_EDGEWORTH_TERM = 0.1
"""The Edgeworth expansion is used while its terms are under this share of the normal tail.

It is then within a few percent, and far cheaper than a saddlepoint.
"""


def score_of_t(t: Floats, df: Floats | int) -> Floats:
    """Convert a Wald t into the standardised score of the same test, which uses the null model's residual variance."""
    return t * np.sqrt((df + 1) / (df + t * t))


def _cumulants_of(values: Floats, counts: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the second, third and fourth cumulants of the distributions along the last axis."""
    shares = counts / counts.sum(axis=-1, keepdims=True)
    centred = values - np.vecdot(values, shares)[..., None]
    weighted = shares * centred * centred
    second = weighted.sum(axis=-1)
    return second, np.vecdot(weighted, centred), np.vecdot(weighted, centred * centred) - 3 * second**2


class PermutationNull:
    """The distribution of sum(x * r) when genotypes x are permuted among one trait's residuals r, within strata.

    The model supplies the score's variance, which allows for covariates, weights and relatives. This supplies its
    shape, and how far the strata that carry the allele vary more than the model expects.
    """

    def __init__(self, residuals: Floats, root_weights: Floats, strata: Ints, trait: Floats) -> None:
        """Summarise the residuals of each stratum by quadrature nodes, keeping the most extreme ones as they are.

        `residuals` are weighted and whitened. The `trait` itself shows whether they lie on a lattice.
        """
        self.strata, self._classes = strata, GenotypeClasses(strata)
        sizes = self._sizes = self._classes.sizes
        # These are the r of the score, centred within each stratum and scaled to variance 1.
        terms = residuals * root_weights / np.sqrt(np.bincount(strata, root_weights**2) / sizes)[strata]
        terms -= (np.bincount(strata, terms) / sizes)[strata]
        terms /= terms.std()
        # A binary trait or a count puts the terms near a lattice, with this step and this variance about it.
        correlation = np.corrcoef(terms, trait)[0, 1]
        self._step = abs(correlation) * np.diff(np.unique(trait)).min() / trait.std()
        self._off_lattice = 1 - correlation**2
        extreme = np.argsort(-np.abs(terms))[: min(_OUTLIERS, terms.size // _SAMPLES_PER_OUTLIER)]
        ordinary = np.ones(terms.size, bool)
        ordinary[extreme] = False
        self._values, self._counts = np.zeros((2, sizes.size, extreme.size + _NODES))
        for stratum in range(sizes.size):
            stratum_terms = terms[ordinary & (strata == stratum)]
            nodes = gauss_quadrature(stratum_terms, np.ones(stratum_terms.size), _NODES)
            self._values[stratum, extreme.size :], self._counts[stratum, extreme.size :] = nodes
        self._outliers = np.column_stack([strata[extreme], np.arange(extreme.size)])
        self._values[*self._outliers.T], self._counts[*self._outliers.T] = terms[extreme], 1
        self._cumulants = _cumulants_of(self._values, self._counts)

    def _largest_scores(self, genotypes: Floats, counts: Floats, side: float) -> Floats:
        """Return the edge of the support, where the highest genotypes have the most extreme residuals on one side."""
        # Each step up from one genotype to the next adds its size times the sum of the `n_above` largest residuals.
        steps = np.diff(genotypes)
        n_above = np.cumsum(counts[..., :0:-1], axis=-1)[..., ::-1]
        largest = np.zeros(len(genotypes))
        for stratum, (values, value_counts) in enumerate(zip(side * self._values, self._counts, strict=True)):
            order = np.argsort(-values)
            sizes, sums = (np.append(0, np.cumsum(terms[order])) for terms in (value_counts, value_counts * values))
            largest += np.vecdot(steps[:, stratum], np.interp(n_above[:, stratum], sizes, sums))
        return largest

    def _lattice_spans(self, counts: Floats, variance: Floats) -> Floats:
        """Return the span for each score's continuity correction, which matters for a binary trait or a count.

        Covariates and relatives blur the lattice. By Poisson's summation formula, normal noise of variance v leaves
        exp(-2 pi² v / span²) of it.
        """
        present = counts.max(axis=1) > 0
        # Without heterozygotes, the score moves by two steps at a time.
        spans = self._step * np.where(present[:, 0] & ~present[:, 1] & present[:, 2], 2.0, 1.0)
        return spans * np.exp(-2 * np.pi**2 * self._off_lattice * variance / np.maximum(spans**2, 1e-100))

    def _saddlepoint_p(self, genotypes: Floats, counts: Floats, scores: Floats, spans: Floats) -> Floats:
        """Return each score's two-sided p-value under permutation, by a double saddlepoint approximation.

        `genotypes` and `counts` are variants by strata by genotype classes. `spans` holds the step between neighbouring
        values of each score, half of which is the continuity correction.
        """
        # Covariates and relatives can put a score a little past any that a permutation gives.
        edges = np.where(scores > 0, *(self._largest_scores(genotypes, counts, side) for side in (1.0, -1.0)))
        abs_scores = np.maximum(np.minimum(np.abs(scores) - spans / 2, edges - np.maximum(spans / 2, 1e-3 * edges)), 0)
        order = np.argsort(-counts, axis=-1, kind="stable")
        genotypes, counts = (np.take_along_axis(array, order, axis=-1) for array in (genotypes, counts))
        strata = self._values, self._counts, genotypes - genotypes[..., :1], counts
        p = np.empty(scores.size)
        two_sided_tails(strata, self._outliers, abs_scores, spans, p)
        return p

    def p_values(self, variants: StoredVariants, z: Floats) -> Floats:
        """Return two-sided p-values for scores that the model has standardised to `z`.

        The score's variance, skewness and kurtosis under permutation follow from the cumulants of x and of r. A score
        that is nearly normal gets the Edgeworth expansion of its two tails, 2
        (Phi(-z) + phi(z) (skewness² He5(z) / 72 + kurtosis He3(z) / 24)), where He are Hermite polynomials. Any other
        gets the saddlepoint approximation.
        """
        from scipy.special import ndtr

        genotypes, counts = self._classes(variants.rows, variants.dosages, variants.mean)
        # These are each stratum's cumulants of the genotypes x and of the residuals r.
        x2, x3, x4 = _cumulants_of(genotypes, counts)
        r2, r3, r4 = self._cumulants
        sizes = self._sizes
        corrected_sizes = sizes**2 / np.maximum(sizes - 1, 1)
        # The model's z assumes residuals of variance 1 in every stratum, whereas the permutation variance uses r2.
        scores, variance = z * np.sqrt(x2 @ corrected_sizes), (x2 * r2) @ corrected_sizes
        # A variant that is constant within every stratum has no permutations, and keeps its normal p.
        p, varies = 2 * ndtr(-np.abs(z)), variance > 1e-9
        variance = np.where(varies, variance, np.nan)
        abs_z = np.abs(scores) / np.sqrt(variance)
        skewness = (x3 * r3) @ sizes / variance**1.5
        kurtosis = (x4 * r4 - 6 * (x2 * r2) ** 2) @ sizes / variance**2
        square = abs_z * abs_z
        skewness_term = skewness**2 / 72 * abs_z * (square * (square - 10) + 15)
        edgeworth_terms = skewness_term + kurtosis / 24 * abs_z * (square - 3)
        nearly_normal = skewness**2 * square**3 / 72 + np.abs(kurtosis) * square**2 / 24 < _MAX_EDGEWORTH_TERM
        spans = self._lattice_spans(counts, variance)
        nearly_normal &= spans * abs_z < _MAX_EDGEWORTH_TERM * np.sqrt(variance)
        p[nearly_normal] = (
            2 * (ndtr(-abs_z) + np.exp(-square / 2) / np.sqrt(2 * np.pi) * edgeworth_terms)[nearly_normal]
        )
        rows = varies & ~nearly_normal
        if rows.any():
            p[rows] = self._saddlepoint_p(genotypes[rows], counts[rows], scores[rows], spans[rows])
        return np.clip(p, 1e-300, 1)

    def corrected_z(self, variants: StoredVariants, scores: Floats, nominal: Floats) -> Floats:
        """Return the |z| to report, which is never above the model's own, `nominal`. `scores` are standardised."""
        from scipy.special import ndtri

        z = np.clip(-ndtri(self.p_values(variants, scores) / 2), 1e-3, nominal)
        return z + (nominal - z) * np.interp(z, FADE_OUT_Z, (0, 1))

    def corrected_t(self, variants: StoredVariants, t: Floats, df: Floats) -> Floats:
        """Shrink each Wald t whose p is too small to the t that has the right p, on the same degrees of freedom."""
        corrected = t.copy()
        large = np.flatnonzero(np.abs(t) > CORRECTED_BEYOND_Z)
        if large.size:
            nominal = normal_scores(t[large], df[large])
            z = self.corrected_z(variants.take(large), score_of_t(t[large], df[large]), nominal)
            smaller = z < nominal * (1 - 1e-9)
            shrunk = large[smaller]
            corrected[shrunk] = np.copysign(t_of_normal_scores(z[smaller], df[shrunk]), t[shrunk])
        return corrected


def choose_permutation_null(
    fit: NullModel, when: str = "auto", whitened: Floats | None = None, pcs: Floats | None = None
) -> PermutationNull | None:
    """Return the distribution that corrects a linear model's tests, if `when` and the residuals call for one.

    `when` is "never", "auto" or "always". A mixed model gives its `whitened` residuals, and as `pcs` the GRM's leading
    eigenvectors. The residual variance may differ along those as it may along the covariates.
    """
    if when == "never" or fit.values is None:
        return None
    residuals = fit.residuals if whitened is None else whitened
    predictors = fit.basis / fit.root_weights[:, None]
    if pcs is not None:
        predictors = np.hstack([predictors, pcs[:, : min(MAX_VARIANCE_PCS, residuals.size // _SAMPLES_PER_PC)]])
    strata = variance_strata(residuals, predictors)
    if when == "always" or strata.any() or is_skewed_or_heavy_tailed(residuals):
        return PermutationNull(residuals, fit.root_weights, strata, fit.values)
    return None
