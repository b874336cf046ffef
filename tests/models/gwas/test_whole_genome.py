"""The variational solver: its relatives, its ancestry PCs, its LOCO fits and its tests."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.data.design import Design
from bayesgen_cli.linalg.reproducible import SampleRandomness
from bayesgen_cli.lmm.ancestry import replicated_pcs
from bayesgen_cli.lmm.glm import residualise, weighted_basis
from bayesgen_cli.lmm.relatives import find_relatives
from bayesgen_cli.models.gwas import cohort
from bayesgen_cli.models.gwas.api import gwas
from bayesgen_cli.models.gwas.settings import Settings
from bayesgen_cli.models.gwas.whole_genome import fit, loco
from bayesgen_cli.models.gwas.whole_genome.pool import form_pools
from bayesgen_cli.models.polygenic.catalogue import find_model
from bayesgen_cli.models.polygenic.gibbs.training import prepare_training
from bayesgen_cli.models.polygenic.priors.base import Markers
from bayesgen_cli.models.polygenic.settings import Settings as PriorSettings
from bayesgen_cli.models.polygenic.study import PolygenicData
from bayesgen_cli.models.polygenic.variational.genotypes import fit_traits
from bayesgen_kernels.genotypes.similarity import find_nearest
from tests.gwas_support import centred, estimates, heritable, make_trait, on_chromosomes, structured_counts

N, M = 1500, 4200
VARIATIONAL = Settings(solver="variational")


def sib_counts(rng, n, m, size):
    """Sibships of `size` in two populations, the first half of the samples and the second. Variants are unlinked."""
    frequencies = np.clip(rng.uniform(0.2, 0.8, m) + rng.normal(0, 0.1, (2, m)), 0.05, 0.95)
    families = n // size
    parents = rng.random((2, 2, families, m), np.float32) < frequencies[np.arange(families) * 2 // families]
    of_child = parents.repeat(size, axis=2)
    return np.where(rng.integers(2, size=(2, n, m), dtype=bool), of_child[0], of_child[1]).sum(axis=0).astype(float)


@pytest.fixture(scope="module")
def study():
    """Sib trios who share an environment, with 60 causal variants on the first three of six chromosomes."""
    rng = np.random.default_rng(5)
    counts, effects = sib_counts(rng, N, M, 3), np.zeros(M)
    effects[: M // 2 : 35] = rng.choice([-0.25, 0.25], 60)
    y = counts @ effects + rng.normal(size=N // 3).repeat(3) + 0.5 * rng.normal(size=N) + 2 * (np.arange(N) < N // 2)
    return on_chromosomes(counts, 6), counts, effects, y


def test_the_nearest_sketches_are_those_of_a_full_comparison(rng):
    n, sketches = 150, rng.integers(2**64, size=(3, 32, 64), dtype=np.uint64)
    nearest, distances = np.full((n - 64, 4), -1), np.full((n - 64, 4), 9999)
    find_nearest(sketches, 64, n, nearest, distances, np.empty(64, np.int64))
    by_sample = sketches.swapaxes(1, 2).reshape(-1, 32)[:n]
    for sample in range(64, n):
        later = np.bitwise_count(by_sample[sample] ^ by_sample[sample + 1 :]).sum(axis=1)
        expected = sample + 1 + np.argsort(later, kind="stable")[:4]
        assert nearest[sample - 64].tolist() == [*expected, *[-1] * (4 - expected.size)]


def test_sibs_are_found_and_give_the_variance_of_null_scores(study):
    genotypes, counts, _, y = study
    basis = weighted_basis(np.column_stack([np.ones(N), np.arange(N) < N // 2]), np.ones(N))
    halves = [genotypes.take_variants(half) for half in np.split(np.arange(M), 2)]
    found = find_relatives(halves, basis, SampleRandomness.of(genotypes.samples, 1), 1)
    sibs = np.ptp(found.pairs // 3, axis=1) == 0
    assert sibs.sum() == N
    assert (~sibs).sum() < N / 20
    assert found.relatedness[sibs].mean() == pytest.approx(0.5, abs=0.01)
    assert (found.paired_squares, found.total_squares) == pytest.approx((0.5, 0.5), abs=0.03)
    residuals, null = residualise(basis, y), residualise(basis, counts[:, M // 2 :])
    observed = np.mean((residuals @ null) ** 2 / null.var(axis=0)) / (residuals @ residuals)
    assert observed > 1.5
    assert found.variance_ratio(residuals) == pytest.approx(observed, rel=0.08)


@pytest.mark.parametrize("known", [False, True])
def test_ancestry_is_a_pc_unless_it_is_a_covariate_and_an_inversion_is_not(rng, known):
    n, counts = 1200, structured_counts(rng, 1200, 600)
    counts[:, :100] = rng.binomial(2, 0.5, (n, 1))
    population = np.arange(n) < n // 2
    design = np.column_stack([np.ones(n), population])[:, : 1 + known]
    halves = [lambda v, x=x: x @ (x.T @ v) for x in np.split(centred(counts), 2, axis=1)]
    pcs = replicated_pcs(halves, design, SampleRandomness(1, np.arange(n)))
    if known:
        assert pcs is None
    else:
        assert pcs.shape == (n, 1)
        assert abs(np.corrcoef(pcs[:, 0], population)[0, 1]) > 0.95


def test_under_a_normal_prior_each_loco_fit_is_ridge_regression_without_its_chromosome(rng, monkeypatch):
    monkeypatch.setattr(loco, "_MAX_CHANGE", 1e-6)
    n, m = 600, 600
    counts, age, weights = structured_counts(rng, n, m), rng.normal(size=n), rng.uniform(0.5, 2, n)
    trait = make_trait(heritable(rng, counts) + age, np.column_stack([age, np.arange(n) < n // 2]), weights)
    problem = PolygenicData(on_chromosomes(counts, 3), trait).make_problem(np.arange(n), False, 1)
    markers = Markers(problem.variance, problem.mean / 2, np.ones(m, np.float32), 0.5)
    [(whole, approximation)] = fit_traits(
        prepare_training(problem, 1), [trait.values], False, find_model("blup"), markers, PriorSettings(), 1, ""
    )
    groups, factors = np.arange(m) // 200, approximation.factors._replace(negligible=np.float32(0))
    refits = loco.refit_without_groups(whole, factors, groups, 1, "y")
    root = np.sqrt(weights / weights.mean())
    basis = weighted_basis(trait.design, root)
    x, y = residualise(basis, root[:, None] * counts), residualise(basis, root * trait.values)

    for group in range(3):
        others, own = x[:, groups != group], x[:, groups == group]
        inverse = np.linalg.inv(np.eye(n) + factors.prior.variances[0] * others @ others.T)
        residuals = root * (trait.values - refits[group].state.fitted_values())
        np.testing.assert_allclose(residuals, inverse @ y, atol=5e-3)
        assert refits[group].response == pytest.approx(np.sum(own * (inverse @ own)) / np.sum(own**2), rel=0.1)


@pytest.mark.parametrize("binary", [False, True])
def test_null_variants_keep_their_level_and_causal_ones_gain_power(study, binary):
    genotypes, _, effects, y = study
    trait = make_trait(y > np.quantile(y, 0.7) if binary else y)
    result = gwas(genotypes, trait, VARIATIONAL)
    assoc = result.tables["assoc"]
    chi_squares = assoc["z"].to_numpy() ** 2
    assert result.tables["components"].columns == ["fid", "iid", "pc1"]
    assert chi_squares[M // 2 :].mean() == pytest.approx(1, abs=0.08)
    plain = gwas(genotypes, trait, Settings("logistic" if binary else "linear", pcs=1)).tables["assoc"]["z"] ** 2
    assert plain[M // 2 :].mean() > 1.3
    assert chi_squares[effects != 0].mean() > 1.1 * plain.filter(effects != 0).mean() / plain[M // 2 :].mean()
    if not binary:
        assert assoc["beta"].to_numpy() @ effects / (effects @ effects) == pytest.approx(1, abs=0.08)


def test_a_trait_does_not_depend_on_threads_regions_or_other_traits(study, rng):
    genotypes, _, _, y = study
    alone = gwas(genotypes, make_trait(y), VARIATIONAL)
    traits = [make_trait(rng.normal(size=N), name="noise"), make_trait(y)]
    both = gwas(genotypes, traits, VARIATIONAL, regions=["2"], threads=2)
    expected = alone.tables["assoc"].filter(chrom="2")
    assert_frame_equal(both.tables["assoc"].filter(trait="y").drop("trait"), expected, rel_tol=1e-4, abs_tol=1e-5)
    h2 = both.tables["summary"].filter(pl.col("parameter") == "h2")
    assert h2["estimate"][0] < 0.1
    assert h2["estimate"][1] == pytest.approx(estimates(alone)["h2"], abs=1e-4)


def test_traits_with_different_gaps_share_one_fit_and_get_nearly_their_own_results(study, rng, monkeypatch):
    genotypes, counts, effects, _ = study
    y = counts @ effects + rng.normal(size=N)
    age, gaps = rng.normal(size=N), rng.random((2, N)) < 0.25
    values = {"y": np.where(gaps[0], np.nan, y + age), "case": np.where(gaps[1], np.nan, y > np.median(y)), "whole": y}
    traits = [make_trait(of_trait, age, name=name) for name, of_trait in values.items()]
    alone = [gwas(genotypes, trait, VARIATIONAL, regions=["1", "6"]) for trait in traits[:2]]
    fits, prepare = [], fit.prepare_training
    monkeypatch.setattr(fit, "prepare_training", lambda *arguments: fits.append(1) or prepare(*arguments))
    pooled = gwas(genotypes, traits, VARIATIONAL, regions=["1", "6"])
    assert len(fits) == 1
    for name, own in zip(values, alone, strict=False):
        shared, expected = pooled.tables["assoc"].filter(trait=name), own.tables["assoc"]
        assert shared["n"].equals(expected["n"])
        assert np.corrcoef(shared["z"], expected["z"])[0, 1] > 0.98
        # Sharing the fit without scaling it to the records present would be wrong by a quarter.
        assert shared["beta"].dot(expected["beta"]) / (expected["beta"] ** 2).sum() == pytest.approx(1, abs=0.08)
        h2 = pooled.tables["summary"].filter(trait=name, parameter="h2").row(0, named=True)
        assert h2["estimate"] == pytest.approx(estimates(own)["h2"], abs=2 * h2["sd"])


def test_cohorts_are_pooled_only_if_they_overlap_and_agree_on_the_covariates():
    def cohort_of(name, start, stop, shift=0, weights=None):
        design = Design(
            np.column_stack([np.ones(stop - start), np.arange(start, stop) + shift]), ("1", "x"), ("1", "x")
        )
        return cohort.Cohort(np.arange(start, stop), (name,), (np.zeros(stop - start),), False, design, weights)

    cohorts = [
        cohort_of("early", 0, 90),
        cohort_of("late", 10, 100),
        cohort_of("few", 0, 50),
        cohort_of("other age", 0, 89, shift=1),
        cohort_of("weighted", 0, 88, weights=np.ones(88)),
    ]
    pools = form_pools(cohorts)
    assert [pool.joined.names for pool in pools] == [("early", "late"), ("other age",), ("weighted",), ("few",)]
    assert pools[0].joined.design.matrix[:, 1].tolist() == list(range(100))
    assert np.isnan(pools[0].joined.values[1]).tolist() == [True] * 10 + [False] * 90


def test_a_rare_disease_is_fitted_although_some_rare_alleles_are_in_its_cases(rng):
    n, m = 3000, 3000
    counts = rng.binomial(2, np.where(np.arange(m) % 4, 0.3, 0.001), (n, m)).astype(float)
    liability = counts[:, 1:80:4].sum(axis=1) / 3 + rng.normal(size=n)
    result = gwas(on_chromosomes(counts, 4), make_trait(liability > np.quantile(liability, 0.99)), VARIATIONAL)
    assert (result.tables["assoc"].filter(pl.col("chrom") != "1")["p"] < 0.01).mean() < 0.015


@pytest.mark.parametrize("chromosomes", [2, 10])
def test_the_exact_solver_allows_for_an_environment_that_sibs_share(rng, chromosomes):
    genotypes = on_chromosomes(sib_counts(rng, 600, 3000, 2), chromosomes)
    traits = [make_trait(2 * rng.normal(size=300).repeat(2) + rng.normal(size=600), name=f"y{k}") for k in range(20)]
    corrected, plain = (gwas(genotypes, traits, Settings(pcs=pcs)).tables["assoc"]["z"] ** 2 for pcs in (None, 0))
    assert plain.mean() > 1.1
    assert corrected.mean() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(("size", "chromosomes", "solver"), [(2, 4, "variational"), (16, 4, None), (2, 1, None)])
def test_the_default_is_the_mixed_model_for_large_families_or_one_chromosome(
    rng, monkeypatch, size, chromosomes, solver
):
    monkeypatch.setattr(cohort, "EXACT_UP_TO", 100)
    genotypes = on_chromosomes(sib_counts(rng, 400, 2400, size), chromosomes)
    trait = make_trait(rng.normal(size=400))
    used = gwas(genotypes, trait, regions=["1:1-500"]).record["cohorts"][0]["solver"]
    assert used in ([solver] if solver else ["iterative", "exact"])
    if solver is None:
        with pytest.raises(InputError, match="--solver variational cannot be used"):
            gwas(genotypes, trait, VARIATIONAL)


def test_a_fit_that_does_not_converge_gives_way_to_the_mixed_model(rng, monkeypatch):
    monkeypatch.setattr(cohort, "EXACT_UP_TO", 100)
    monkeypatch.setattr(loco, "_MAX_SWEEPS", 1)
    genotypes, trait = on_chromosomes(sib_counts(rng, 300, 2400, 1), 4), make_trait(rng.normal(size=300))
    assert gwas(genotypes, trait, regions=["1:1-500"]).record["cohorts"][0]["solver"] == "iterative"
    with pytest.raises(InputError, match="did not converge"):
        gwas(genotypes, trait, VARIATIONAL)


@pytest.mark.parametrize("change", [{"loco": False}, {"pcs": 0}, {"method": "linear", "pcs": 2}])
def test_settings_that_need_a_grm_are_refused(study, change):
    with pytest.raises(SettingError, match="--solver variational"):
        gwas(study[0], make_trait(study[3]), replace(VARIATIONAL, **change))
