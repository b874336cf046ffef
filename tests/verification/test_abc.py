"""`abc` against exact posteriors, and its coalescent against msprime."""

from pathlib import Path

import msprime
import numpy as np
import polars as pl
import pytest
from scipy.stats import binom, expon, ks_2samp

from bayesgen_cli.data.loci import SUMMARIES, Loci, summarise_alleles
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.models.abc.adjust import Adjustment, adjust
from bayesgen_cli.models.abc.ancestry import coalescent_problem, simulator_for
from bayesgen_cli.models.abc.api import abc
from bayesgen_cli.models.abc.coalescent import MutationModel
from bayesgen_cli.models.abc.distance import unscaled_criterion
from bayesgen_cli.models.abc.function import Function
from bayesgen_cli.models.abc.likelihood import local_density
from bayesgen_cli.models.abc.priors import Prior
from bayesgen_cli.models.abc.problem import Model, Problem
from bayesgen_cli.models.abc.sample import Sample, moments
from bayesgen_cli.models.abc.settings import AbcSettings, CoalescentSettings
from bayesgen_cli.models.abc.simulate import simulate_locus
from bayesgen_cli.models.abc.smc import _Proposal
from tests.support import read_tsv

CONFIGS = Path(__file__).parents[2] / "configs"
PI = (0.33, 0.337, 0.112, 0.221)
NAMES = (*SUMMARIES, "sfs_1", "sfs_2")


def row(table, name):
    return table.filter(pl.col("parameter") == name).row(0, named=True)


def assert_posterior(found, mean, sd):
    error = sd / found["ess"] ** 0.5
    assert abs(found["estimate"] - mean) < 4.5 * error
    assert abs(found["sd"] - sd) < 5 * error


def likelihood_of_sites(n, sites, thetas):
    """S is a sum of geometric counts, one for each number of lineages."""
    chances = np.zeros((sites + 1, thetas.size))
    chances[0] = 1
    for k in range(1, n):
        p = k / (k + thetas)
        chances[0] *= p
        for s in range(1, sites + 1):
            chances[s] = p * chances[s] + (1 - p) * chances[s - 1]
    return chances[sites]


@pytest.mark.parametrize("method", ["rejection", "smc", "mcmc", "ml"])
def test_theta_given_the_segregating_sites_is_exact(method):
    loci = Loci(pl.DataFrame({"samples": [63.0], "segregating_sites": [26.0]}))
    settings = AbcSettings(method=method, tolerance=0, draws=None if method == "mcmc" else 4000)
    result = abc(coalescent_problem(loci, priors={"theta": "uniform(0, 36)"}), settings)
    thetas = np.linspace(0.01, 36, 3600)
    exact, found = likelihood_of_sites(63, 26, thetas), row(result.tables["summary"], "theta")
    assert not result.failures
    if method == "ml":
        inside = thetas[np.log(exact / exact.max() + 1e-300) > -1.92]
        assert found["estimate"] == pytest.approx(thetas[exact.argmax()], abs=0.3)
        assert (found["lower"], found["upper"]) == pytest.approx((inside[0], inside[-1]), rel=0.06)
    else:
        mean = np.average(thetas, weights=exact)
        assert_posterior(found, mean, np.average((thetas - mean) ** 2, weights=exact) ** 0.5)
    height = row(result.tables["summary"], "tmrca")
    assert abs(height["estimate"] - 1.742) < 4.5 * 0.95 / height["ess"] ** 0.5


def normal_summaries(mu, sigma2, rng):
    mean = mu + (sigma2 / 50) ** 0.5 * rng.standard_normal(np.shape(mu))
    return {"mean": mean, "log_var": np.log(sigma2 * rng.chisquare(49, np.shape(mu)) / 49)}


@pytest.mark.parametrize("method", ["rejection", "smc", "mcmc"])
def test_the_normal_model_gives_its_exact_posterior(method):
    prior = Prior({"mu": "normal(3, sqrt(sigma2))", "sigma2": "inverse_gamma(0.5, 0.5)"})
    model = Model(prior, Function(normal_summaries, vectorised=method != "mcmc"))
    settings = AbcSettings(method=method, **{"tolerance": 0.2, "adjust": "regression"} if method == "mcmc" else {})
    result = abc(Problem([model], {"mean": 3.428, "log_var": -1.9400985}), settings, Sampling(chains=2))
    assert not result.failures
    assert_posterior(row(result.tables["summary"], "mu"), 3.419608, 0.057354)
    assert_posterior(row(result.tables["summary"], "sigma2"), 0.167763, 0.034607)


def test_a_chain_heeds_a_strong_prior():
    model = Model(Prior({"mu": "normal(0, 1)"}), Function(lambda mu, rng: rng.normal(mu)))
    result = abc(Problem([model], {"x": 2}), AbcSettings("mcmc", tolerance=0.2), Sampling(chains=2))
    assert_posterior(row(result.tables["summary"], "mu"), 0.993, 0.709)


def test_weighted_proposals_of_smc_give_back_the_prior(rng):
    near = rng.normal([0.5, -0.3], [0.3, 0.5], (1000, 2))
    mixture = _Proposal(Sample(near, near, np.zeros(1000), np.ones(1000), np.zeros(1000, int)), rng)
    proposed = mixture.propose(rng, 0, 100_000)
    mean, covariance = moments(proposed, mixture.weights(proposed))
    assert mean == pytest.approx([0, 0], abs=0.06) and covariance == pytest.approx(np.eye(2), abs=0.1)


def test_a_chain_on_genealogies_that_accepts_all_gives_back_the_prior():
    problem = coalescent_problem(
        Loci(pl.DataFrame({"samples": [4.0], "segregating_sites": [3.0]})), priors={"theta": "uniform(0, 6)"}
    )
    summary = abc(problem, AbcSettings("mcmc", tolerance=1000, thin=20), Sampling(iterations=1500)).tables["summary"]
    assert_posterior(row(summary, "theta"), 3, 3**0.5)


def test_a_lone_draw_makes_no_peak_of_likelihood(rng):
    draws = np.vstack([rng.normal(size=(1500, 2)), [[6, 6]]])
    log_density = local_density(draws, np.ones(len(draws)), len(draws))(np.array([[0.0, 0], [2, 0], [6, 6]]))
    assert log_density[1] - log_density[0] == pytest.approx(-2, abs=0.4) and log_density[2] < log_density[0] - 5


def test_summaries_are_matched_however_wide_the_prior():
    """Under this prior the first has a spread of hundreds, and the second, which is noise, of 1."""
    simulator = Function(lambda mu, rng: {"x": rng.normal(mu), "noise": rng.normal(0 * mu)}, vectorised=True)
    problem = Problem([Model(Prior({"mu": "uniform(-300, 300)"}), simulator)], {"x": 0, "noise": 0})
    result = abc(problem, AbcSettings(adjust="none", min_acceptance=0.03))
    assert row(result.tables["summary"], "mu")["sd"] < 2


def test_two_modes_are_reweighted_and_not_shifted(rng):
    """One summary fixes the size of mu. The other hints at its sign: at 2, the odds that it is positive are e to 1."""
    mu = rng.choice([-1, 1], 3000) * rng.normal(2, 0.1, 3000)
    hint = rng.normal(np.sign(mu), 2)
    sample = Sample(mu[:, None], hint[:, None], np.zeros(3000), np.ones(3000), np.zeros(3000, int))
    criterion = unscaled_criterion({"hint": 2.0}, (), "euclidean")
    checked, forced = (adjust(sample, criterion, 1, checked=checked) for checked in (True, False))
    assert checked.method is Adjustment.REWEIGHTING
    # Polynomials of degree 4 explain 86% of a step at the median, so about that much of the correction is made.
    expected = 0.5 + 0.86 * (np.e / (1 + np.e) - 0.5)
    assert np.average(mu > 0, weights=checked.sample.weights) == pytest.approx(expected, abs=0.05)
    assert np.mean(np.abs(np.abs(forced.sample.latent) - 2) > 0.5) > 0.3


def test_a_linear_normal_model_is_adjusted_by_regression(rng):
    mu = rng.normal(size=(1000, 2))
    sample = Sample(mu, rng.normal(mu, 0.3), np.zeros(1000), np.ones(1000), np.zeros(1000, int))
    assert adjust(sample, unscaled_criterion({"a": 1.0, "b": 0.0}, (), "euclidean"), 2).method is Adjustment.REGRESSION


def test_a_reweighted_chain_keeps_equal_weights():
    def simulate(mu, rng):
        return {"size": rng.normal(abs(mu), 0.05), "hint": rng.normal(np.sign(mu), 2) / 100}

    problem = Problem([Model(Prior({"mu": "normal(0, 1)"}), Function(simulate))], {"size": 0.5, "hint": 0.02})
    result = abc(problem, AbcSettings("mcmc", scale="none", predictive=0), Sampling(chains=2))
    assert result.record["adjustment"] == {"model": "reweighting"} and result.tables["draws"]["weight"].n_unique() == 1
    assert np.mean(result.draws["mu"] > 0) == pytest.approx(np.e / (1 + np.e), abs=0.08)


def test_a_bottleneck_gets_no_mass_where_the_data_are_impossible():
    """The figures are those of rejection from 1.5 million simulations. Twenty loci of 20 sequences have these means."""
    means = {"segregating_sites": 8.2, "diversity": 2.0957895, "tajimas_d": -0.444295, "sfs_1": 4.0}
    loci = Loci(pl.DataFrame({name: [value] * 20 for name, value in {"samples": 20.0, **means}.items()}))
    problem = coalescent_problem(loci, CoalescentSettings(("bottleneck",)))

    def fit(**settings):
        result = abc(problem, AbcSettings(predictive=0, **settings))
        assert not result.failures
        draws, summary = result.tables["draws"], result.tables["summary"]
        return draws.filter(pl.col("theta") < 2)["weight"].sum(), row(summary, "theta"), row(summary, "bottleneck_time")

    impossible, theta, time = fit()
    assert impossible < 0.005 and 2.3 < theta["lower"] < 3.2
    assert 0.002 < time["lower"] < 0.007 and 0.04 < time["estimate"] < 0.11
    assert fit(adjust="regression")[0] > 0.03


def test_the_public_table_gives_the_exact_posterior(bayesgen, shared):
    folder = shared / "abc-musigma2"
    found = read_tsv(
        bayesgen("abc", "--observed", folder / "observed.tsv", "--table", folder / "simulations.tsv.gz").stdout
    )
    assert_posterior(row(found, "mu"), 3.419608, 0.057354)
    assert_posterior(row(found, "sigma2"), 0.167763, 0.034607)


def test_model_choice_gives_the_exact_probability_and_intervals_cover():
    def simulate(mu, rng):
        return rng.normal(mu)

    models = [
        Model(Prior({"mu": text}), Function(simulate, vectorised=True), name)
        for name, text in (("null", 0), ("wide", "normal(0, 3)"))
    ]
    null, wide = np.exp(-(1.5**2) / 2), np.exp(-(1.5**2) / 20) / 10**0.5
    for method in ("smc", "rejection"):
        settings = AbcSettings(method=method, draws=4000, coverage=400 * (method == "rejection"))
        tables = abc(Problem(models, {"x": 1.5}), settings).tables
        assert row(tables["summary"], "probability:null")["estimate"] == pytest.approx(null / (null + wide), abs=0.04)
        assert_posterior(row(tables["summary"], "wide:mu"), 1.35, 0.9**0.5)
    assert row(tables["coverage"], "wide:mu")["covered"] > 0.88
    assert row(tables["coverage"], "wide:mu")["median_width"] == pytest.approx(3.92 * 0.9**0.5, rel=0.08)
    assert tables["confusion"]["data_sets"].sum() == 400


@pytest.mark.slow
def test_the_papers_analysis_runs_from_its_config(bayesgen, tmp_path, monkeypatch):
    monkeypatch.chdir(CONFIGS.parent)
    bayesgen(
        "abc",
        "--config",
        "configs/abc.toml",
        "--out",
        tmp_path / "fit",
        "--iterations",
        1200,
        "--chains",
        2,
        status=3,
    )
    found = read_tsv(tmp_path / "fit.summary.tsv")
    assert row(found, "theta")["estimate"] / 360 == pytest.approx(0.029, abs=0.004)
    assert row(found, "tmrca")["estimate"] == pytest.approx(0.69, abs=0.2)


def compiled(truth, substitution, length):
    simulator = simulator_for(pl.DataFrame({"samples": [20], "length": [length]}), substitution)
    with simulator.started(Prior(truth), NAMES, 1):
        seeds = np.random.default_rng(1).integers(2**63, size=20_000)
        return simulator.run(np.tile(list(truth.values()), (len(seeds), 1)), seeds)[0]


def assert_alike(ours, theirs):
    for mine, other in zip(ours.T.round(8), np.array(theirs).T.round(8), strict=True):
        assert ks_2samp(mine, other, method="asymp").pvalue > 1e-5
        assert abs(mine.mean() - other.mean()) < 4.5 * mine.std() / len(other) ** 0.5


BOTTLENECK = {"bottleneck_time": 0.1, "bottleneck_length": 0.1, "bottleneck_size": 0.1}


@pytest.mark.parametrize(
    ("history", "model"), [({}, "infinite"), ({"growth": 5.0}, "infinite"), (BOTTLENECK, "hky"), ({}, "f84")]
)
def test_summaries_are_distributed_as_msprimes(history, model):
    demography = msprime.Demography.isolated_model([1], growth_rate=[history.get("growth", 0)])
    if history is BOTTLENECK:
        demography.add_population_parameters_change(0.1, initial_size=0.1)
        demography.add_population_parameters_change(0.2, initial_size=1)
    matrix, rate, theirs = None, 8 / 2 / 40, []
    if model != "infinite":
        # msprime's rate counts silent events too, and its F84 kappa is ours plus 1.
        matrix = msprime.HKY(10, list(PI)) if model == "hky" else msprime.F84(11, list(PI))
        rate /= 1 - PI @ np.diag(matrix.transition_matrix)
    trees = msprime.sim_ancestry(
        20, ploidy=1, demography=demography, sequence_length=40, num_replicates=1200, random_seed=1
    )
    for seed, tree in enumerate(trees, 1):
        tree = msprime.sim_mutations(tree, rate=rate, model=matrix, discrete_genome=bool(matrix), random_seed=seed)
        found = summarise_alleles(tree.genotype_matrix().T.astype(np.uint8))
        theirs.append([*(found[name] for name in NAMES), tree.max_root_time])
        if not matrix and tree.num_sites and seed < 20:
            assert found["tajimas_d"] == pytest.approx(tree.Tajimas_D())
    assert_alike(compiled({"theta": 8.0} | history, MutationModel(model, 10, PI), 40), theirs)


@pytest.mark.parametrize("shape", [0.2, 3])
def test_a_pairs_differences_under_gamma_rates_have_their_exact_law(shape):
    """Given the time, sites differ independently, as the Jukes-Cantor formula with Gamma rates says."""
    length, theta = 20, 15.0
    simulator = simulator_for(
        pl.DataFrame({"samples": [2], "length": [length]}), MutationModel("hky", 1, gamma_shape=shape)
    )
    with simulator.started(Prior({"theta": theta}), ["segregating_sites"], 1):
        sites = simulator.run(np.full((50_000, 1), theta), np.random.default_rng(1).integers(2**63, size=50_000))[0][
            :, 0
        ]
    times = expon.ppf((np.arange(20_000) + 0.5) / 20_000)
    chances = 0.75 * (1 - (1 + 4 / 3 * theta / length * times / shape) ** -shape)
    exact = binom.cdf(np.arange(length)[:, None], length, chances).mean(axis=1)
    assert (sites <= np.arange(length)[:, None]).mean(axis=1) == pytest.approx(exact, abs=0.012)


@pytest.mark.parametrize("history", [{"growth": 1.0}, BOTTLENECK])
def test_rate_variation_is_as_in_whole_sequences(rng, history):
    truth, substitution = {"theta": 8.0} | history, MutationModel("hky", 4, PI, 0.2)
    made = [simulate_locus(20, 20, truth, substitution, rng) for _ in range(800)]
    plain = [[*map(summarise_alleles(bases).get, NAMES), height] for bases, height in made]
    assert_alike(compiled(truth, substitution, 20), plain)
