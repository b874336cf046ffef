import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.stats import binom

from bayesgen_cli.data.ld import unbiased_r2
from bayesgen_cli.models.ldsc.expression_scores import GeneTerms, cis_heritability
from bayesgen_cli.models.ldsc.mediated import mediated
from bayesgen_cli.models.verify.cases.ldsc.genome import TiledGenome
from bayesgen_cli.models.verify.cases.ldsc.mediation import SimulatedGenes
from benchmarks import mesc_accuracy
from tests.ld_support import linked_counts
from tests.support import assert_calibrated


@pytest.fixture(scope="module")
def genome():
    return TiledGenome(5000, 20, n=8000)


def unit_rows(values):
    centred = values - values.mean(axis=-1, keepdims=True)
    return np.ascontiguousarray(centred / np.linalg.norm(centred, axis=-1, keepdims=True))


@pytest.mark.parametrize("m", [30, 200])
def test_cis_h2_maximises_the_restricted_likelihood(rng, m):
    n = 120
    x = unit_rows(linked_counts(rng, n, m).T)
    y = unit_rows(rng.normal(size=m) @ x * np.sqrt(n / m) + rng.normal(size=n))
    contrasts = np.linalg.qr(np.ones((n, 1)), "complete")[0][:, 1:]
    kinship, reduced = contrasts.T @ x.T @ x @ contrasts * (n - 1) / m, y @ contrasts

    def deviance(h2):
        variance = h2 * kinship + (1 - h2) * np.eye(n - 1)
        return (n - 1) * np.log(reduced @ np.linalg.solve(variance, reduced)) + np.linalg.slogdet(variance)[1]

    assert cis_heritability(x, y, n - 1) == pytest.approx(minimize_scalar(deviance, bounds=(0, 0.99)).x, abs=0.003)


@pytest.mark.parametrize(("n", "truth"), [(300, 0.1), (30_000, 0)])
def test_mediation_is_found_and_direct_effects_are_not_taken_for_it(genome, n, truth):
    assert_calibrated(truth, *mesc_accuracy.simulate(genome, "eQTL statistics", n, truth, 150, traits_per_study=1).T)


def test_intervals_from_expression_cover(genome):
    """Traits share three expression studies, which are slow to fit, so only the coverage is binomial."""
    estimate, lower, upper = mesc_accuracy.simulate(genome, "Expression", 500, 0.1, 150).T
    assert np.sum((lower < 0.1) & (upper > 0.1)) >= binom.ppf(0.005, 150, 0.95)
    assert np.mean(upper - lower) < 5 * estimate.std()


def test_a_terms_stated_noise_is_its_sampling_variance(rng):
    x, e = rng.normal(size=(2, 10_000, 200))
    terms = unbiased_r2(np.square(np.sum(unit_rows(x) * unit_rows(x / 4 + e), axis=1)), 198)
    assert GeneTerms("g", 0.1, np.arange(terms.size), terms, 199).noise.mean() == pytest.approx(terms.var(), rel=0.1)


def test_scores_that_are_all_noise_give_no_wild_estimate(genome, rng):
    genes = SimulatedGenes(genome, rng)
    trait = genome.scored(genes.trait(0, rng))
    genes.effects[:] = 0
    assert abs(mediated(trait, genes.scores("eQTL statistics", 100, rng)).tables["summary"]["estimate"][0]) < 0.02
