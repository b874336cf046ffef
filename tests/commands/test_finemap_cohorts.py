from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.stats import multivariate_normal

from bayesgen_cli.models.finemap.cohorts.shared_effect import EFFECT_CORRELATIONS, SharedEffectRegression
from bayesgen_cli.models.finemap.susie_fit import fit_single_effects, stepwise_selection
from tests.finemap_support import example, swapped
from tests.support import read_tsv, write_plink

pytestmark = pytest.mark.filterwarnings("error")

# Only the second cohort tells v20 from v21.
EUR = example(np.random.default_rng(1), {20: 0.4, 50: -0.4}, m=60, twins=[(20, 21)], breaks=[35])
AFR = example(np.random.default_rng(2), {20: 0.3, 50: -0.5}, n=1000, m=60, stickiness=0.8)
BOTH = ["--cohort", "eur.tsv", "eur", "--cohort", "afr.tsv", "afr"]


def write(table, name):
    table.write_csv(name, separator="\t", null_value="NA")


def table(name):
    return read_tsv(Path(f"fit.{name}.tsv"))


def sets():
    return sorted(table("sets")["variants"])


@pytest.fixture
def fit(bayesgen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, data in (("eur", EUR), ("afr", AFR)):
        write_plink(tmp_path / name, data.counts)
        write(data.stats, f"{name}.tsv")

    def fit(*arguments, status=0):
        fit.messages = bayesgen("finemap", *arguments, "--out", "fit", status=status).stderr
        return table("variants") if status == 0 else fit.messages

    return fit


def test_one_effect_has_the_posterior_that_enumeration_gives(rng):
    cohort, variant = np.array([0, 0, 0, 1, 1, 2, 2]), np.array([0, 1, 2, 2, 0, 1, 2])
    loading, diagonal, products = rng.normal(size=7), rng.uniform(0.5, 1, 7), rng.normal(0, 2, 7)
    loading /= np.sqrt(np.bincount(variant, loading**2))[variant]
    prior, variance = np.array([0.5, 0.3, 0.2]), np.array([9.0, 4, 16])
    found = SharedEffectRegression(cohort, variant, loading, np.log(prior), variance)(products, diagonal, 1.0)
    bayes_factors = np.zeros(3)
    for j in range(3):
        rows = variant == j
        estimate, error, w = (products / diagonal)[rows], np.diag(1 / diagonal[rows]), loading[rows]
        ratios, means, squares = [], [], []
        for rho in EFFECT_CORRELATIONS:
            covariance = variance[j] * np.outer(w, w) * (rho + (1 - rho) * np.eye(w.size))
            ratios.append(
                multivariate_normal.pdf(estimate, cov=covariance + error) / multivariate_normal.pdf(estimate, cov=error)
            )
            gain = covariance @ np.linalg.inv(covariance + error)
            means.append(gain @ estimate)
            squares.append(gain @ error + np.outer(means[-1], means[-1]))
        mean = np.average(means, 0, ratios)
        covariance = np.average(squares, 0, ratios) - np.outer(mean, mean)
        bayes_factors[j] = np.mean(ratios)
        assert found.mean[rows] == pytest.approx(mean)
        assert found.variance[rows] == pytest.approx(covariance.diagonal())
        assert (found.pooled.mean[j], found.pooled.variance[j]) == pytest.approx((w @ mean, w @ covariance @ w))
    assert found.pooled.alpha == pytest.approx(prior * bayes_factors / (prior @ bayes_factors))
    assert found.evidence == pytest.approx(np.log(prior @ bayes_factors))


def test_equal_effects_and_equal_ld_give_the_fit_to_the_meta_analysis(rng):
    shares, log_prior = np.sqrt([0.7, 0.3]), np.full(60, -np.log(60))
    signal = EUR.r[:, [10, 50]] @ [7.0, -6]
    z = np.outer(shares, signal) + rng.multivariate_normal(np.zeros(60), EUR.r, 2)
    cohort, variant = np.divmod(np.arange(120), 60)
    regression = SharedEffectRegression(cohort, variant, shares[cohort], log_prior, correlations=[1.0])
    joint = stepwise_selection([EUR.r, EUR.r], z.ravel(), regression, 2)
    single = fit_single_effects(EUR.r, shares @ z, log_prior, 2)
    assert joint.elbo == pytest.approx(single.elbo, abs=1e-4)
    for found, expected in zip(joint.effects, single.effects, strict=True):
        assert found.pooled.alpha == pytest.approx(expected.alpha, abs=1e-4)


@pytest.mark.parametrize("options", [[], ["--prior-sd", "0.3"]])
def test_one_cohort_gives_the_result_of_one_study(fit, options):
    expected = fit("--sumstats", "eur.tsv", "--geno", "eur", *options)
    expected_sets = sets()
    found = fit(*BOTH[:3], *options)
    for name in ("beta", "sd", "lower", "upper", "pip", "z"):
        assert found[name].to_numpy() == pytest.approx(expected[name].to_numpy(), abs=2e-3)
    assert found["beta:eur"].to_numpy() == pytest.approx(expected["beta"].to_numpy(), abs=2e-3)
    assert sets() == expected_sets and "v20,v21" in expected_sets[0]


def test_a_second_ancestry_narrows_the_set_whatever_its_alleles_order_and_units(fit):
    expected = fit(*BOTH)
    assert sets() == ["v20", "v50"]
    assert expected.select("beta:eur", "beta:afr")[[20, 50]].to_numpy().ravel() == pytest.approx(
        [0.4, 0.3, -0.4, -0.5], abs=0.12
    )
    other = np.arange(60) % 2 == 0
    recoded = swapped(AFR.stats, other).with_columns(pl.col("beta", "se") * 10)
    signs = np.where(other, -1, 1)
    write(recoded.sample(fraction=1, shuffle=True, seed=0), "afr.tsv")
    np.save("matrix.npy", (AFR.r * np.outer(signs, signs))[::-1, ::-1])
    write(recoded.select("variant", "effect_allele", "other_allele").reverse(), "matrix.variants.tsv")
    found = fit(*BOTH[:-1], "matrix.npy", "--in-sample")
    for name, factor in (("pip", 1), ("beta", 1), ("z", 1), ("z:afr", 1), ("beta:afr", 10)):
        assert found[name].to_numpy() / factor == pytest.approx(expected[name].to_numpy(), abs=2e-3)


def test_what_a_cohort_or_the_target_lacks_is_reported(fit, bayesgen, tmp_path):
    bayesgen("ld", "--geno", "afr", "--out", "afr.h5")
    write(swapped(AFR.stats, np.arange(60) == 5).filter(pl.col("variant") != "v3"), "afr.tsv")
    write_plink(tmp_path / "target", EUR.counts[:, :45])
    found = fit(*BOTH[:-1], "afr.h5", "--target", "target")
    assert found.height == 45 and found.filter(pl.col("beta:afr").is_null())["variant"].to_list() == ["v3"]
    assert dict(table("dropped")["reason"].value_counts().rows()) == {
        "not in --target, in eur": 15,
        "not in --target, in afr": 15,
    }
    assert "--target lacks 1 of the top variants of afr.tsv ('v50')" in fit.messages
    assert fit("--sumstats", "eur.tsv", "--geno", "eur", "--target", "target").height == 45


def test_an_allele_flip_is_dropped_from_its_cohort_alone(fit):
    write(EUR.stats.with_columns(pl.col("beta") * np.where(np.arange(60) == 19, -1, 1)), "eur.tsv")
    found = fit(*BOTH)
    assert table("outliers").select("variant", "cohort").rows() == [("v19", "eur")]
    assert table("dropped")["reason"].str.ends_with(", in eur").to_list() == [True]
    assert found["z"][19] == pytest.approx(found["z:afr"][19]) and sets() == ["v20", "v50"]


def test_loci_are_significant_in_a_cohort_or_in_the_meta_analysis(fit):
    def n_loci(eur_z, afr_z):
        for name, z in (("eur", eur_z), ("afr", afr_z)):
            write(EUR.stats.with_columns(beta=pl.col("se") * EUR.r[50] * z), f"{name}.tsv")
        fit(*BOTH[:-1], "eur")
        return table("loci").height

    assert [n_loci(4.5, 4.4), n_loci(-4, 6), n_loci(4.5, -4.5)] == [1, 1, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--sumstats", "eur.tsv"], "--sumstats is for one study"),
        (["--maf", "0.1"], "--maf is for one study"),
        (["--method", "wakefield"], "--method wakefield is for one study"),
        (["--ld-samples", "500"], "--ld-samples describes a plain matrix"),
        (["--cohort", "eur.tsv", "afr"], "would count twice"),
        (["--cohort", "eur.tsv", "absent"], "absent: no such file"),
        (["--region", "2:1-100"], "holds no variant"),
    ],
)
def test_bad_input_is_refused(fit, options, message):
    assert message in fit(*BOTH, *options, status=(1, 2))


def test_the_causal_variants_of_sushies_example_are_found(fit, shared):
    folder = shared / "multi-ancestry"
    if not folder.is_dir():
        pytest.skip("the public data set multi-ancestry is absent")
    names = ("EUR", "AFR", "EAS")
    found = fit(*(item for name in names for item in ("--cohort", folder / f"{name}.sumstats.tsv", folder / name)))
    assert sets() == ["rs10914958", "rs1886340"]
    assert found.height == 133 and (found["pip"] > 0.99).sum() == 2
