from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.kinship import Kinship
from bayesgen_cli.lmm import downdate
from bayesgen_cli.lmm.loco import NO_GROUP, loco_groups
from bayesgen_cli.models.gwas import analysis, mixed
from bayesgen_cli.models.gwas.api import gwas
from bayesgen_cli.models.gwas.settings import Settings
from tests.gwas_support import (
    centred,
    estimates,
    heritable,
    kinship_of,
    make_trait,
    on_chromosomes,
    reml,
    structured_counts,
)


@pytest.mark.parametrize("way", ["whole", "left out", "downdated", "standardised", "given"])
@pytest.mark.parametrize("weighted", [False, True])
def test_each_variant_gets_generalised_least_squares_at_its_own_reml(rng, monkeypatch, way, weighted):
    monkeypatch.setattr(downdate, "QUICKER_FROM_SAMPLES", 0 if way == "downdated" else 1000)
    counts, age = structured_counts(rng, 90, 180, missing=0.03), rng.normal(size=90)
    weights = rng.uniform(0.5, 2, 90) if weighted else None
    trait = make_trait(heritable(rng, counts) + age + 1.5 * centred(counts)[:, 0], age, weights)
    settings = Settings(loco=way != "whole", kinship_scale=way if way == "standardised" else "centred", pcs=0)
    given = Kinship(kinship_of(counts), np.arange(90)) if way == "given" else None
    assoc = gwas(on_chromosomes(counts, 3), trait, settings, kinship=given).tables["assoc"]
    scaled = counts / centred(counts).std(axis=0) if way == "standardised" else counts
    for j in (0, 59, 60, 179):
        kinship = kinship_of(scaled if way in ("whole", "given") else scaled[:, np.arange(180) // 60 != j // 60])
        _, beta, covariance = reml(
            trait.values, np.column_stack([centred(counts)[:, j], trait.design]), kinship, weights
        )
        se = covariance[0, 0] ** 0.5
        expected = beta[0], se, 2 * stats.t.sf(abs(beta[0] / se), 87)
        assert assoc.select("beta", "se", "p").row(j) == pytest.approx(
            expected, rel=3e-4 if way == "downdated" else 5e-5, abs=0
        )


@pytest.mark.parametrize(("h2", "unit"), [(0, 1e-40), (0.5, 1), (0.99, 1e40)])
def test_single_precision_and_interpolation_keep_four_digits(rng, monkeypatch, h2, unit):
    counts = structured_counts(rng, 400, 900)
    genetic = centred(counts) @ rng.normal(size=900) + 8 * counts[:, 0]
    y = unit * (h2**0.5 * genetic / genetic.std() + (1 - h2) ** 0.5 * rng.normal(size=400))
    with monkeypatch.context() as patch:
        patch.setattr("bayesgen_cli.linalg.genotype_operator.MAX_DOUBLE_WORK", 0)
        quick = gwas(on_chromosomes(counts, 6), make_trait(y)).tables["assoc"]
    monkeypatch.setattr(downdate, "QUICKER_FROM_SAMPLES", 1000)
    slow = gwas(on_chromosomes(counts, 6), make_trait(y)).tables["assoc"]
    np.testing.assert_allclose(quick["z"], slow["z"], atol=1e-3)
    np.testing.assert_allclose(quick["se"], slow["se"], rtol=3e-4)


def test_h2_is_from_reml_without_the_variant(rng):
    counts = structured_counts(rng, 150, 120)
    trait, kinship = make_trait(heritable(rng, counts)), kinship_of(counts)
    genetic = reml(trait.values, trait.design, kinship)[0] * kinship.diagonal().mean()
    _, h2, sd, lower, upper, *_ = gwas(on_chromosomes(counts, 2), trait, Settings(pcs=0)).tables["summary"].row(1)
    assert h2 == pytest.approx(genetic / (1 + genetic), rel=1e-5)
    assert (upper - lower) / sd == pytest.approx(3.92, rel=0.1)


def dense_pql(y, design, covariance):
    """The fitted chances and P, for random effects of that covariance."""
    odds = np.zeros(y.size)
    for _ in range(30):
        chance = 1 / (1 + np.exp(-odds))
        weights = chance * (1 - chance)
        inverse = np.linalg.inv(np.diag(1 / weights) + covariance)
        p = inverse - inverse @ design @ np.linalg.solve(design.T @ inverse @ design, design.T @ inverse)
        working = odds + (y - chance) / weights
        odds = working - p @ working / weights
    return chance, p, working


def test_a_binary_traits_h2_is_that_of_its_liability(rng):
    counts = rng.binomial(2, 0.3, (1500, 120)).astype(float)
    trait = make_trait(1.0 * (heritable(rng, counts) > 1.2))
    # The SE is about 0.05, and on the 0/1 scale it would be half as large.
    assert estimates(gwas(on_chromosomes(counts, 2), trait))["h2"] == pytest.approx(0.5, abs=0.2)


def test_binary_traits_get_the_logistic_mixed_models_score(rng):
    counts, age = structured_counts(rng, 240, 150), rng.normal(size=240)
    trait = make_trait(1.0 * (heritable(rng, counts) + age + (np.arange(240) < 120) > 1), age)
    result = gwas(on_chromosomes(counts, 2), trait)
    variance, whole = estimates(result)["kinship_variance"], kinship_of(counts)
    _, p, working = dense_pql(trait.values, trait.design, variance * whole)
    assert working @ p @ whole @ p @ working == pytest.approx(np.sum(p * whole), rel=0.01)
    chance, p, _ = dense_pql(trait.values, trait.design, variance * kinship_of(counts[:, 75:]))
    x = counts[:, :75]
    z = (trait.values - chance) @ x / np.sqrt(np.sum(x * (p @ x), axis=0))
    ours = result.tables["assoc"]["z"].to_numpy()[:75]
    np.testing.assert_allclose(ours[np.abs(z) < 1.5], z[np.abs(z) < 1.5], atol=0.005)
    np.testing.assert_allclose(ours, z, atol=0.1)


@pytest.mark.parametrize(("binary", "dosages"), [(False, False), (False, True), (True, False)])
def test_the_iterative_solver_is_close_to_the_exact(rng, binary, dosages):
    counts, age = structured_counts(rng, 300, 900, missing=0.02), rng.normal(size=300)
    y = heritable(rng, counts) + age + (np.arange(300) < 150)
    inputs = on_chromosomes(counts, 3, dosages), make_trait(1.0 * (y > 1.5) if binary else y, age)
    exact, iterative = (gwas(*inputs, Settings(solver=solver)) for solver in ("exact", "iterative"))
    assert estimates(iterative)["h2"] == pytest.approx(estimates(exact)["h2"], abs=0.1)
    first, second = (result.tables["assoc"]["z"].to_numpy() for result in (exact, iterative))
    assert np.corrcoef(first, second)[0, 1] > 0.99
    assert second.std() == pytest.approx(first.std(), rel=0.03)


def test_h2_and_its_interval_hold_with_more_samples_than_variants(rng):
    counts = structured_counts(rng, 900, 100)
    inputs = on_chromosomes(counts, 1), make_trait(heritable(rng, counts))
    exact, iterative = (gwas(*inputs, Settings(solver=one)).tables["summary"].row(1) for one in ("exact", "iterative"))
    assert iterative[1:5] == pytest.approx(exact[1:5], abs=0.04)


def test_one_chromosome_is_left_out_by_stretches_and_a_poor_calibration_fails(rng):
    counts = rng.binomial(2, np.geomspace(0.01, 0.5, 160), (1200, 160)).astype(float)
    genotypes, trait = on_chromosomes(counts, 1), make_trait(heritable(rng, counts))
    stretched, whole = (gwas(genotypes, trait, Settings(solver="iterative", loco=loco)) for loco in (True, False))
    assert not stretched.failures
    assert "off by" in whole.failures[0]
    exact = gwas(on_chromosomes(counts, 16), trait).tables["assoc"]
    np.testing.assert_allclose(stretched.tables["assoc"]["z"], exact["z"], rtol=0.1, atol=0.3)


def test_an_error_in_the_iterative_solvers_variances_is_allowed_for(rng, monkeypatch):
    counts, calibrate = structured_counts(rng, 200, 400), mixed.calibrate
    inputs = on_chromosomes(counts, 2), make_trait(heritable(rng, counts) + counts[:, 0]), Settings(solver="iterative")
    z = []
    for error in (0, 0.15):
        monkeypatch.setattr(mixed, "calibrate", lambda *given, error=error: (calibrate(*given)[0], error))
        z.append(gwas(*inputs).tables["assoc"]["z"][0])
    variances = rng.gamma(1 / 0.15**2, 0.15**2, 10**6)
    assert z[0] > 4 and stats.norm.sf(z[1]) == pytest.approx(stats.norm.sf(z[0] * variances**0.5).mean(), rel=0.1)


def test_uneven_relatedness_sends_the_automatic_solver_back_to_the_matrix(rng, monkeypatch):
    monkeypatch.setattr("bayesgen_cli.models.gwas.cohort.EXACT_UP_TO", 10)
    counts = structured_counts(rng, 100, 200)
    inputs = on_chromosomes(counts, 2), make_trait(heritable(rng, counts))
    for limit, solver in ((1, "iterative"), (0, "exact")):
        monkeypatch.setattr(analysis, "MAX_CALIBRATION_ERROR", limit)
        assert gwas(*inputs).record["cohorts"][0]["solver"] == solver


@pytest.mark.parametrize("solver", ["exact", "iterative"])
@pytest.mark.parametrize("binary", [False, True])
def test_order_alleles_and_threads_change_nothing(rng, solver, binary):
    counts = structured_counts(rng, 120, 150, missing=0.02)
    y = heritable(rng, counts)
    y, settings = 1.0 * (y > 0.5) if binary else y, Settings(solver=solver, permutations=40)
    genotypes = on_chromosomes(counts, 3)
    first = gwas(genotypes, make_trait(y), settings).tables["assoc"]
    assert_frame_equal(first, gwas(genotypes, make_trait(y), settings, threads=3).tables["assoc"], check_exact=True)
    samples, variants = rng.permutation(120), rng.permutation(150)
    flipped = on_chromosomes(2 - counts, 3).take_samples(samples).take_variants(variants)
    second = gwas(flipped, make_trait(y[samples]), settings).tables["assoc"][np.argsort(variants)]
    np.testing.assert_allclose(-second["z"], first["z"], atol=2e-3)
    np.testing.assert_allclose(second["p_genome"], first["p_genome"], atol=0.03)


@pytest.mark.parametrize("method", ["lmm", "linear"])
def test_many_traits_give_what_each_gives_alone(rng, method):
    counts = structured_counts(rng, 100, 120, missing=0.02)
    values = [heritable(rng, counts) for _ in range(4)]
    values[1][:9], values[2] = np.nan, 1.0 * (values[2] > 0)
    genotypes, traits = on_chromosomes(counts, 2), [make_trait(y, name=f"y{k}") for k, y in enumerate(values)]
    together = gwas(genotypes, traits, Settings(method)).tables["assoc"]
    assert together["trait"].unique(maintain_order=True).to_list() == ["y0", "y1", "y2", "y3"]
    for trait in traits:
        alone = gwas(genotypes, trait, Settings(method)).tables["assoc"]
        assert_frame_equal(together.filter(trait=trait.name).select(alone.columns), alone)


def test_a_region_limits_the_tests_and_not_the_kinship(rng):
    counts = structured_counts(rng, 80, 150)
    inputs = on_chromosomes(counts, 3), make_trait(heritable(rng, counts))
    assert_frame_equal(gwas(*inputs, regions=["2"]).tables["assoc"], gwas(*inputs).tables["assoc"].filter(chrom="2"))


def test_a_chromosome_is_left_out_only_if_enough_remains_and_scaffolds_are_pooled():
    lopsided = pl.DataFrame({"chrom": ["1"] * 990 + ["2"] * 10})
    assert loco_groups(lopsided, pl.DataFrame({"chrom": ["chr1", "2", "3"]}))[1].tolist() == [NO_GROUP, 1, NO_GROUP]
    scaffolds = pl.DataFrame({"chrom": [f"s{k // 4}" for k in range(4000)]})
    assert np.bincount(loco_groups(scaffolds, scaffolds)[0]).tolist() == [100] * 40


def test_variants_with_few_carriers_are_not_tested_by_default(rng):
    counts = structured_counts(rng, 80, 60)
    counts[:, :3] = np.column_stack([2 * (np.arange(80) < 4), 2 - (np.arange(80) < 4), np.arange(80) < 5])
    dropped = gwas(on_chromosomes(counts, 1), make_trait(rng.normal(size=80))).dropped
    assert dropped.rows() == [("variant", name, "under --min-carriers 5") for name in ("v0", "v1")]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (np.ones_like, "singular"),
        (lambda k: k.max() - k, "not distances"),
        (lambda k: k + np.triu(k, 1), "above and below"),
        (lambda k: np.where(np.eye(60, k=3), np.nan, k), "'s0' and 's3' is missing"),
    ],
)
def test_a_bad_kinship_is_named(rng, spoil, cause):
    counts = structured_counts(rng, 60, 100)
    with pytest.raises(InputError, match=cause):
        gwas(
            on_chromosomes(counts, 1),
            make_trait(rng.normal(size=60)),
            kinship=Kinship(spoil(kinship_of(counts)), np.arange(60)),
        )


def test_twins_are_named_and_samples_outside_the_kinship_dropped(rng, caplog):
    caplog.set_level("INFO", "bayesgen")
    counts = structured_counts(rng, 60, 100)
    counts[7] = counts[3]
    trait, kinship = make_trait(heritable(rng, counts)), Kinship(1e4 * kinship_of(counts), np.arange(60))
    result = gwas(on_chromosomes(counts, 1), trait, kinship=replace(kinship, rows=np.append(np.arange(59), -1)))
    assert "'s7' = 's3'" in caplog.text
    assert result.dropped["id", "reason"].rows() == [
        ("s59", "not in the kinship"),
        ("s7", "duplicate of another sample"),
    ]
    assert set(result.tables["assoc"]["n"]) == {58}
