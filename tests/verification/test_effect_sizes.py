import numpy as np
import pytest
from scipy.stats import binom

from bayesgen_cli.models.ld.build import ld_from_genotypes
from bayesgen_cli.models.ld.window import Window
from bayesgen_cli.models.ldsc.effect_sizes import DEFAULTS, fit_effect_sizes
from bayesgen_cli.models.ldsc.fourier import FourierRegression, fourier_scores
from bayesgen_cli.models.verify.cases.ldsc.genome import TiledGenome
from benchmarks import fmr_accuracy
from tests.ld_support import labelled, linked_counts, plain_r
from tests.support import assert_calibrated

ARGUMENTS = 2.0 ** np.arange(-14, 11)


@pytest.fixture(scope="module")
def genome():
    return TiledGenome(5000, 20, n=30_000)


def test_the_scores_are_sums_over_the_window(rng):
    counts = linked_counts(rng, 20_000, 300)
    scores = fourier_scores(ld_from_genotypes(labelled(counts), Window(variants=25)))
    r2 = plain_r(counts) ** 2 * (np.abs(np.subtract.outer(range(300), range(300))) <= 25)
    expected = [(r2 * np.exp(-a * r2 / 2)).sum(axis=1) for a in ARGUMENTS] + [r2.sum(axis=1), (r2**2).sum(axis=1)]
    np.testing.assert_allclose(scores[:, :-1].T, expected, rtol=3e-3, atol=4e-3)


def test_chance_correlations_add_nothing(rng):
    scores = fourier_scores(ld_from_genotypes(labelled(rng.binomial(2, 0.3, (300, 2000))), Window(variants=150)))
    np.testing.assert_allclose(scores[:, :-1].mean(axis=0), [*np.exp(-ARGUMENTS / 2), 1, 1], atol=0.01)


def test_without_ld_the_shares_lie_at_the_effects_variances(rng):
    m = 400_000
    z = rng.normal(size=m) * np.sqrt(1 + rng.choice([0, 3, 60], m, p=[0.895, 0.1, 0.005]))
    scores = np.tile(np.float32([*np.exp(-ARGUMENTS / 2), 1, 1, 1]), (m, 1))
    regression = FourierRegression(z, scores, np.ones(m), 20)
    variances, shares, _ = regression.shares(regression.moments(1.0))
    assert shares.estimate[(variances > 1.4) & (variances < 8)].sum() == pytest.approx(0.5, abs=0.06)
    assert shares.estimate[(variances > 25) & (variances < 130)].sum() == pytest.approx(0.5, abs=0.06)


def test_simulated_truth_is_recovered_and_the_published_equation_overstates_it(genome):
    classes = [(150, 0.1), (3000, 0.1)]
    truth, found = fmr_accuracy.simulate(genome, classes, 100)
    assert_calibrated(truth[0], *found[0].T)
    assert_calibrated(truth[1], *found[1].T)
    # The bound at zero biases the predictions, but by less than their intervals allow for.
    covered = ((found[2:, :, 1] < truth[2:]) & (truth[2:] < found[2:, :, 2])).sum(axis=1)
    assert covered.min() >= binom.ppf(0.005, 100, 0.95)
    published = fmr_accuracy.simulate(genome, classes, 30, published=True)[1]
    assert published[3, :, 0].mean() - truth[3, :30].mean() > 2 * abs(found[3, :30, 0].mean() - truth[3, :30].mean())


def test_a_trait_with_no_heritability_has_no_mixture(genome, rng):
    scores = fourier_scores(genome.panel)
    z = genome.z(np.zeros(genome.shape), rng) * (1 - 0.005 * scores[:, 25].reshape(genome.shape))
    result = fit_effect_sizes(genome.scored(z), scores, DEFAULTS)
    assert result.tables["mixture"]["share"].to_list() == [None] and not result.failures
    assert "undefined" in result.warnings[-1]
    assert "--intercept-h2" in fit_effect_sizes(genome.scored(z / 2), scores, DEFAULTS).failures[0]
