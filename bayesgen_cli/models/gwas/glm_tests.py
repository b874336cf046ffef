"""Linear, rank and logistic tests, each on the samples in which the variant is called.

A `fit` is a trait's regression on the covariates alone. It has the square roots of the record weights (`root_weights`),
an orthonormal `basis` of the weighted covariates, the weighted `residuals`, and in a logistic model the `log_odds`.

A `block` holds some variants' genotypes X, with each one's number of calls (`called`), `mean` allele count and sum of
`squares`. `count_products(V)` is X'V with missing calls as 0, and `chunks(centre, fill)` unpacks a few variants at a
time, less `centre` and with `fill` for a missing call.

A test gives an array of traits by four rows by variants. The rows are `BETA`, `SE`, their ratio `Z`, and `EXTRA`, which
holds a linear test's degrees of freedom, or the kind of logistic fit.
"""

from collections.abc import Sequence

import numpy as np

from bayesgen_cli.linalg.genotype_block import GenotypeBlock
from bayesgen_cli.linalg.logistic import expit
from bayesgen_cli.linalg.rounded_vectors import RoundedVectors
from bayesgen_cli.lmm.glm import NullModel
from bayesgen_cli.lmm.nonnormal.permutation_null import choose_permutation_null, score_of_t
from bayesgen_cli.lmm.score_test import COLLINEAR, ScoreModel, least_squares
from bayesgen_cli.models.gwas.cohort import Cohort
from bayesgen_cli.models.gwas.null_fit import score_tests
from bayesgen_cli.models.gwas.scan import BlockTest, GroupModel, ScanModel
from bayesgen_cli.models.gwas.settings import CHOICES, Settings
from bayesgen_cli.models.gwas.spooled_tests import BETA, EXTRA, SE, Z
from bayesgen_kernels.arrays import Floats
from bayesgen_kernels.association import logistic
from bayesgen_kernels.association.missing_calls import adjusted_sums, padded_columns

_NEGLIGIBLE_RISK = 1e-8
"""A sample whose fitted risk is this near 0 or 1 is in a covariate level that has only cases or only controls."""
_CLEAR_OF_ROUNDING = 0.05
"""Below this |z|, a likelihood ratio in single precision is mostly rounding error."""


def linear_test(fits: Sequence[NullModel], dosages: bool) -> BlockTest:
    """Make the least-squares test of a block of variants, for traits whose `fits` share weights and covariates."""
    root_weights, basis = fits[0].root_weights, fits[0].basis
    residuals = np.column_stack([fit.residuals for fit in fits])
    columns = padded_columns(basis, residuals)
    total_yy = (residuals**2).sum(axis=0)
    weighted = np.ptp(root_weights) > 0
    vectors = np.hstack([basis, residuals]) * root_weights[:, None]
    # Calls have look-up tables. The sums here are not centred, so their rounding needs more digits than a score's.
    rounded = RoundedVectors(vectors, dosages, n_digits=6) if dosages else None

    def test(block: GenotypeBlock) -> Floats:
        squares = block.count_products(root_weights[:, None] ** 2, 2)[:, 0] if weighted else block.squares
        products = block.count_products(vectors) if rounded is None else rounded.counts(block.rows)
        # Sums of squares and products of the variant x and the traits y, after regression on the covariates.
        xx, xy, yy, rank = adjusted_sums(columns, total_yy, block.missing, products, squares)
        df = block.called - rank - 1.0
        centred_xx = block.squares - block.called * block.mean**2
        usable = block.varies & (df > 0) & (xx > COLLINEAR * centred_xx * root_weights.min() ** 2)
        xx, df = np.where(usable, xx, np.nan), np.where(usable, df, np.nan)
        beta, se = least_squares(xx, xy.T, np.where(yy > 1e-10 * total_yy, yy, np.nan).T, df)
        return np.stack([beta, se, beta / se, np.broadcast_to(df, beta.shape)], axis=1)

    return test


def _reranked(counts: Floats, y: Floats) -> Floats:
    """Compute beta, se, t and df with the trait ranked afresh among each variant's called samples.

    `counts` are centred allele counts, with NaN for a missing call.
    """
    order = np.argsort(y)
    counts, tie_starts = counts[:, order], np.unique(y[order], return_index=True)[1]
    called = ~np.isnan(counts)
    counts[~called] = 0
    tie_sizes, n = np.add.reduceat(called, tie_starts, axis=1, dtype=np.int64), called.sum(axis=1)
    # Each set of tied values gets its midrank among the called samples, as a share of them, centred at 0.
    ranks = (np.cumsum(tie_sizes, axis=1) - tie_sizes / 2) / n[:, None] - 0.5
    xy, yy = np.vecdot(np.add.reduceat(counts, tie_starts, axis=1), ranks), np.vecdot(tie_sizes, ranks**2)
    beta, se = least_squares(np.vecdot(counts, counts), xy, yy, n - 2)
    return np.array([beta, se, beta / se, n - 2])


def rank_test(fits: Sequence[NullModel], ranks: Sequence[Floats], dosages: bool) -> BlockTest:
    """Make Spearman's rank test, which is partial if there are covariates. Between two classes it is Wilcoxon's."""
    linear = linear_test(fits, dosages)

    def test(block: GenotypeBlock) -> Floats:
        tests = linear(block)
        # Without covariates, a variant with missing calls is tested against the ranks of its own called samples.
        if fits[0].basis.shape[1] == 1 and (block.called < block.n_samples).any():
            for span, counts in block.chunks(block.mean, np.nan):
                for of_trait, y in zip(tests[:, :, span], ranks, strict=True):
                    incomplete = np.isfinite(of_trait[Z]) & (block.called[span] < block.n_samples)
                    of_trait[:, incomplete] = _reranked(counts[incomplete], y)
        # Report the score statistic, r sqrt(df + 1), in place of t, and set the se so that beta / se equals it.
        z = score_of_t(tests[:, Z], tests[:, EXTRA])
        tests[:, SE] *= np.sqrt((tests[:, EXTRA] + tests[:, Z] ** 2) / (tests[:, EXTRA] + 1))
        tests[:, Z] = z
        return tests

    return test


def _logistic_data(y: Floats, fit: NullModel, design: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Give the logistic kernel's inputs: outcomes, null log odds, an orthogonal design and a mask of samples.

    A covariate level with no cases says nothing of a variant, so its samples and its column are left out.
    """
    assert fit.log_odds is not None
    present = expit(-np.abs(fit.log_odds)) > _NEGLIGIBLE_RISK
    columns = (design - np.append(0, design[:, 1:].mean(axis=0))) * present[:, None]
    basis, singular_values, _ = np.linalg.svd(
        columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-300), full_matrices=False
    )
    return y, fit.log_odds, basis[:, singular_values > 1e-8] * np.sqrt(present.sum()), present.astype(np.float64)


def _match_firth_errors(tests: Floats) -> None:
    """Set the standard error of each Firth fit, in place, so that beta / se gives its likelihood-ratio test.

    Other programs test by that ratio. Where z is near 0 the ratio is only rounding error, so the se is kept.
    """
    firth = tests[..., EXTRA] == logistic.FIRTH
    firth_tests = tests[firth]
    clear = np.abs(firth_tests[:, Z]) > _CLEAR_OF_ROUNDING
    firth_tests[clear, SE] = firth_tests[clear, BETA] / firth_tests[clear, Z]
    firth_tests[:, Z] = firth_tests[:, BETA] / firth_tests[:, SE]
    tests[firth] = firth_tests


def logistic_test(traits: Sequence[Floats], fits: Sequence[NullModel], design: Floats, firth: str) -> BlockTest:
    """Make the test of a block of variants by logistic regression, with Firth's penalty as `firth` says."""
    data = [_logistic_data(y, fit, design) for y, fit in zip(traits, fits, strict=True)]

    def test(block: GenotypeBlock) -> Floats:
        # Counting the rarer allele keeps most of the column at exactly 0, which single precision needs.
        flipped = block.mean > 1
        tests = np.empty((len(data), len(block), 4))
        for of_trait, arrays in zip(tests, data, strict=True):
            work = logistic.make_work(*arrays)
            for span, counts in block.chunks(np.where(flipped, 2.0, 0.0), np.nan, np.float32):
                logistic.fit_variants(work, counts, CHOICES["firth"].index(firth), of_trait[span])
        _match_firth_errors(tests)
        tests[:, flipped, BETA] *= -1
        tests[:, flipped, Z] *= -1
        return tests.swapaxes(1, 2)

    return test


def glm_scan_model(cohort: Cohort, settings: Settings, dosages: bool) -> ScanModel:
    """Give the model of a scan with no random effects.

    For the method "lmm" it has the test that the mixed model would give with no genetic variance.
    """
    fits = cohort.fits()
    models = [ScoreModel(fit, fit.residuals) for fit in fits]
    if settings.method == "logistic":
        test = logistic_test(cohort.values, fits, cohort.design.matrix, settings.firth)
    elif settings.method == "rank":
        test = rank_test(fits, cohort.values, dosages)
    elif cohort.binary:
        test = score_tests(dict(enumerate(models)), dosages).test
    else:
        test = linear_test(fits, dosages)
    nulls = {trait: choose_permutation_null(fit, cohort.saddlepoint) for trait, fit in enumerate(fits)}
    return ScanModel(
        range(len(fits)), lambda _: GroupModel(test, models.__getitem__), nulls, packed=settings.method != "logistic"
    )
