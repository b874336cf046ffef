"""Linear, rank and logistic tests, each on the samples in which the variant is called."""

from collections.abc import Callable, Sequence

import numpy as np

from bayesgen_cli.models.association import NullModel, chance_of
from bayesgen_cli.models.gwas.nulls import COLLINEAR, wald
from bayesgen_cli.models.gwas.rows import Rows
from bayesgen_cli.models.gwas.settings import CHOICES
from bayesgen_cli.models.nonnormal.permutation_null import score_of_t
from bayesgen_kernels.arrays import Floats
from bayesgen_kernels.association import logistic
from bayesgen_kernels.association.gaps import adjusted_sums, pad_sides

BETA, SE, Z, EXTRA = range(4)
"""Rows of a trait's tests. `EXTRA` is the degrees of freedom of a t, or which logistic fit was made."""

Test = Callable[[Rows], Floats]
"""Gives traits by those rows by variants, with NaN where there is no test."""

_NO_CHANCE = 1e-8
_CLEAR_OF_ROUNDING = 0.05


def linear_test(fits: Sequence[NullModel]) -> Test:
    """The fits share their weights and covariates."""
    root, basis = fits[0].root_weights, fits[0].basis
    residuals = np.column_stack([fit.residuals for fit in fits])
    sides, totals, weighted = pad_sides(basis, residuals), (residuals**2).sum(axis=0), np.ptp(root) > 0
    vectors = np.hstack([basis, residuals]) * root[:, None]

    def test(rows: Rows) -> Floats:
        squares = rows.over_samples(root[:, None] ** 2, 2)[:, 0] if weighted else rows.squares
        xx, xy, yy, rank = adjusted_sums(sides, totals, rows.gaps, rows.over_samples(vectors), squares)
        df, spread = rows.called - rank - 1.0, rows.squares - rows.called * rows.mean**2
        usable = rows.varies & (df > 0) & (xx > COLLINEAR * spread * root.min() ** 2)
        xx, df = np.where(usable, xx, np.nan), np.where(usable, df, np.nan)
        beta, se = wald(xx, xy.T, np.where(yy > 1e-10 * totals, yy, np.nan).T, df)
        return np.stack([beta, se, beta / se, np.broadcast_to(df, beta.shape)], axis=1)

    return test


def _reranked(counts: Floats, y: Floats) -> Floats:
    """Beta, se, t and df, with ranks among each variant's called samples. `counts` are centred, or NaN."""
    order = np.argsort(y)
    counts, firsts = counts[:, order], np.unique(y[order], return_index=True)[1]
    called = ~np.isnan(counts)
    counts[~called] = 0
    tied, n = np.add.reduceat(called, firsts, axis=1, dtype=np.int64), called.sum(axis=1)
    ranks = (np.cumsum(tied, axis=1) - tied / 2) / n[:, None] - 0.5
    xy, yy = np.vecdot(np.add.reduceat(counts, firsts, axis=1), ranks), np.vecdot(tied, ranks**2)
    beta, se = wald(np.vecdot(counts, counts), xy, yy, n - 2)
    return np.array([beta, se, beta / se, n - 2])


def rank_test(fits: Sequence[NullModel], ranks: Sequence[Floats]) -> Test:
    """Spearman's, partial if there are covariates. Between two classes it is Wilcoxon's."""
    linear = linear_test(fits)

    def test(rows: Rows) -> Floats:
        tests = linear(rows)
        if fits[0].basis.shape[1] == 1 and (rows.called < rows.n).any():
            for part, counts in rows.pieces(rows.mean, np.nan):
                for own, y in zip(tests[:, :, part], ranks, strict=True):
                    again = np.isfinite(own[Z]) & (rows.called[part] < rows.n)
                    own[:, again] = _reranked(counts[again], y)
        z = score_of_t(tests[:, Z], tests[:, EXTRA])
        tests[:, SE] *= np.sqrt((tests[:, EXTRA] + tests[:, Z] ** 2) / (tests[:, EXTRA] + 1))
        tests[:, Z] = z
        return tests

    return test


def _logistic_data(y: Floats, fit: NullModel, design: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """A level with no cases says nothing of a variant, so its samples and its column are left out."""
    assert fit.log_odds is not None
    present = chance_of(-np.abs(fit.log_odds)) > _NO_CHANCE
    columns = (design - np.append(0, design[:, 1:].mean(axis=0))) * present[:, None]
    axes, sizes, _ = np.linalg.svd(columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-300), full_matrices=False)
    return y, fit.log_odds, axes[:, sizes > 1e-8] * np.sqrt(present.sum()), present.astype(np.float64)


def _match_firth_errors(tests: Floats) -> None:
    """Other programs test by beta / se, so Firth's `se` is made to give its likelihood ratio. That is noise near 0."""
    own = tests[firth := tests[..., EXTRA] == logistic.FIRTH]
    clear = np.abs(own[:, Z]) > _CLEAR_OF_ROUNDING
    own[clear, SE] = own[clear, BETA] / own[clear, Z]
    own[:, Z] = own[:, BETA] / own[:, SE]
    tests[firth] = own


def logistic_test(traits: Sequence[Floats], fits: Sequence[NullModel], design: Floats, firth: str) -> Test:
    data = [_logistic_data(y, fit, design) for y, fit in zip(traits, fits, strict=True)]

    def test(rows: Rows) -> Floats:
        # Counting the rarer allele keeps most of the column at exactly 0, which single precision needs.
        turned, tests = rows.mean > 1, np.empty((len(data), len(rows), 4))
        for own, arrays in zip(tests, data, strict=True):
            work = logistic.make_work(*arrays)
            for part, counts in rows.pieces(2.0 * turned, np.nan, np.float32):
                logistic.fit_variants(work, counts, CHOICES["firth"].index(firth), own[part])
        _match_firth_errors(tests)
        tests[:, turned, BETA] *= -1
        tests[:, turned, Z] *= -1
        return tests.swapaxes(1, 2)

    return test
