import numpy as np
import pytest
from scipy import optimize

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.lmm import marginal
from bayesgen_cli.lmm.glm import fit_null
from bayesgen_cli.lmm.marginal import adjusted_correlations, marginal_effects
from tests.ld_support import linked_counts
from tests.support import make_genotypes


@pytest.fixture
def data(rng):
    counts = linked_counts(rng, 2101, 12, missing=0.03)
    mean = np.nanmean(counts, axis=0)
    filled = np.where(np.isnan(counts), mean, counts)
    return counts, mean, filled, np.column_stack([np.ones(2101), 50 + filled[:, 2] + rng.normal(size=2101)])


@pytest.mark.parametrize("dosages", [False, True])
def test_weighted_least_squares_and_its_ld(rng, data, dosages, monkeypatch):
    counts, mean, filled, design = data
    y, weights = filled[:, 5] / 4 + design[:, 1] + rng.normal(size=2101), rng.uniform(0.2, 3, 2101)
    genotypes, null, root = make_genotypes(counts, dosages), fit_null(y, design, False, weights, "y"), np.sqrt(weights)
    for j, (z, se) in enumerate(marginal_effects(genotypes, mean, null)["z", "se"].iter_rows()):
        x = np.column_stack([filled[:, j], design]) * root[:, None]
        fit, squares = np.linalg.lstsq(x, y * root)[:2]
        assert (z * se, se) == pytest.approx((fit[0], np.sqrt(squares[0] / 2098 * np.linalg.inv(x.T @ x)[0, 0])))
    x, covariates = filled * root[:, None], design * root[:, None]
    x -= covariates @ np.linalg.lstsq(covariates, x)[0]
    monkeypatch.setattr(marginal, "_CELLS_TO_MULTIPLY", 1)
    assert adjusted_correlations(genotypes, mean, null) == pytest.approx(
        x.T @ x / np.outer(*[np.linalg.norm(x, axis=0)] * 2), abs=1e-5
    )


def logistic(x, y):
    x = x - np.append(0, x[:, 1:].mean(axis=0))
    found = optimize.minimize(lambda b: np.logaddexp(0, (1 - 2 * y) * (x @ b)).sum(), np.zeros(x.shape[1]))
    return found.x[-1], found.fun


def test_a_binary_trait_is_near_the_full_logistic_fit(rng, data):
    counts, mean, filled, design = data
    y = 1.0 * (rng.logistic(size=2101) < 0.5 * filled[:, 5] + 0.4 * (design[:, 1] - 56))
    tests = marginal_effects(make_genotypes(counts), mean, fit_null(y, design, True, None, "y"))
    assert tests["z"][5] > 4
    for j, (z, se) in enumerate(tests["z", "se"].iter_rows()):
        effect, deviance = logistic(np.column_stack([design, filled[:, j]]), y)
        assert z == pytest.approx(np.sign(effect) * np.sqrt(2 * (logistic(design, y)[1] - deviance)), abs=0.05)
        assert z * se == pytest.approx(effect, abs=0.02)


def test_a_rare_variant_in_few_cases_is_not_significant_and_separation_is_finite():
    y, counts = 1.0 * (np.arange(5000) < 50), np.zeros((5000, 2))
    counts[[0, 1, 60, 61], 0] = counts[:8, 1] = 1
    null = fit_null(y, np.ones((5000, 1)), True, None, "y")
    z, se = marginal_effects(make_genotypes(counts), counts.mean(axis=0), null)["z", "se"].to_numpy().T
    assert 3 < z[0] < 4  # The score test says 9.8.
    assert 7 < z[1] < 9.5 and 0 < se[1] < 2


def test_a_variant_that_is_a_covariate_has_no_test(rng, data):
    counts, mean, filled, design = data
    null = fit_null(rng.normal(size=2101), np.column_stack([design, filled[:, 7]]), False, None, "y")
    assert marginal_effects(make_genotypes(counts), mean, null)["z"].is_null().arg_true().to_list() == [7]


def test_covariates_may_separate_one_level_but_not_all(rng):
    age, y = rng.normal(size=300), 1.0 * (rng.random(300) < 0.4)
    y[:20] = 0
    null = fit_null(y, np.column_stack([np.ones(300), np.arange(300) < 20]), True, None, "y")
    assert null.log_odds[20:] == pytest.approx(np.log(y.sum() / (280 - y.sum())))
    with pytest.raises(InputError, match="separate the cases"):
        fit_null(1.0 * (age > 0), np.column_stack([np.ones(300), age]), True, None, "y")
