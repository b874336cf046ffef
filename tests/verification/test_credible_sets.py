"""SuSiE against susieR and a plain twin, and the coverage of every method's sets."""

import numpy as np
import polars as pl
import pytest
from scipy import optimize, special

from bayesgen_cli.io.genotypes import read_genotypes
from bayesgen_cli.io.sumstats.read import read_sumstats
from bayesgen_cli.models.finemap.susie import _interval
from bayesgen_cli.models.finemap.susie_fit import fit_single_effects
from benchmarks import finemap_coverage, finemap_cut, finemap_panel
from tests.finemap_support import example
from tests.ld_support import linked_counts
from tests.support import read_tsv


@pytest.mark.parametrize("trait", ["y1", "y2"])
@pytest.mark.parametrize("route", ["genotypes", "panel", "store"])
def test_susie_gives_susie_rs_probabilities_and_sets(bayesgen, shared, tmp_path, route, trait):
    folder = shared / "finemap-susie"
    genotypes, stats = ["--geno", folder / "n3.vcf.gz"], ["--sumstats", folder / f"{trait}.sumstats.tsv"]
    inputs = (
        [*genotypes, "--pheno", folder / "pheno.tsv", "--trait", trait] if route == "genotypes" else genotypes + stats
    )
    if route == "store":
        bayesgen("ld", *genotypes, "--out", tmp_path / "ld.h5")
        inputs = [*stats, "--ld", tmp_path / "ld.h5"]
    both = read_tsv(bayesgen("finemap", *inputs).stdout).join(read_tsv(folder / "expected-susieR.tsv"), "variant")
    name = trait if route == "genotypes" else f"{trait}_rss"
    assert both.height == 1001
    assert (both["pip"] - both[f"{name}_pip"]).abs().max() < 1e-3
    # susieR may part perfect proxies.
    theirs = both.drop_nulls(f"{name}_set")
    assert theirs["credible_set"].count() == theirs.height >= both["credible_set"].count() - 2
    assert theirs.select("credible_set", f"{name}_set").n_unique() == both["credible_set"].max()


def test_uneven_information_gives_the_plain_algorithms_fit(rng):
    data = example(rng, {20: 0.3, 80: -0.3})
    scale, log_prior = rng.uniform(0.6, 1, 120), np.log(rng.dirichlet(np.full(120, 5)))
    gram, products = data.r * scale * scale[:, None], (data.stats["beta"] / data.stats["se"]).to_numpy() * scale
    d, means, alphas = scale**2, np.zeros((2, 120)), np.zeros((2, 120))
    for step in range(40):
        left = products - gram @ means[1 - step % 2]

        def terms(x, left=left):
            return log_prior + left**2 / (np.exp(-x) + d) / 2 - np.log1p(np.exp(x) * d) / 2

        best = optimize.minimize_scalar(lambda x: -special.logsumexp(terms(x)), bounds=(0, 10)).x
        alphas[step % 2] = special.softmax(terms(best))
        means[step % 2] = alphas[step % 2] * left / (np.exp(-best) + d)
    found = fit_single_effects(gram, products, log_prior, 2)
    assert np.array([effect.alpha for effect in found.effects]) == pytest.approx(alphas, abs=2e-3)
    assert sum(effect.alpha * effect.mean for effect in found.effects) == pytest.approx(means.sum(axis=0), abs=0.02)


def test_with_one_effect_the_bound_is_the_evidence(rng):
    data = example(rng, {20: 0.2})
    z = (data.stats["beta"] / data.stats["se"]).to_numpy()
    found = fit_single_effects(data.r, z, np.full(120, -np.log(120)), 1, np.full(120, 24.0))
    assert found.elbo == pytest.approx(np.log(np.mean(np.exp(z**2 * 0.48) / 5)))


@pytest.mark.parametrize("pip", [0.01, 0.04, 0.5, 0.98, 1.0])
@pytest.mark.parametrize("centre", [-5.0, 0.3, 5.0])
def test_the_interval_of_a_spike_and_slab(rng, pip, centre):
    draws = np.where(rng.random(400_000) < pip, rng.normal(centre, 1, 400_000), 0)
    moments = pip * centre, pip * (1 + centre**2) - (pip * centre) ** 2
    found = _interval(*(np.array([value]) for value in (pip, *moments)))[:, 0]
    assert found == pytest.approx(np.quantile(draws, [0.025, 0.975]), abs=0.06)


@pytest.fixture(scope="module")
def people():
    return [linked_counts(np.random.default_rng(3), 500, 1500, stickiness=0.93)]


def test_sets_cover_the_causal_variants(people):
    totals = finemap_coverage.measure(people, 45, 120)
    for key in [("susie", "1 to 3"), *((name, "1") for name in finemap_coverage.ONE_VARIANT)]:
        assert totals[key]["true"] >= 0.9 * totals[key]["sets"] > 35, key
        assert totals[key]["size"] < 25 * totals[key]["sets"]


def test_a_small_panel_gives_few_false_single_sets(people):
    totals = finemap_panel.measure(people, 25, 200)
    default, plain = totals[finemap_panel.DEFAULT], totals[finemap_panel.AS_EXACT]
    assert default["false_single"] <= 1 < 10 < plain["false_single"]
    assert default["found"] > 0.6 * default["causal"]


def real_locus(bayesgen, shared, tmp_path, name, *more):
    files = [
        "--sumstats",
        shared / "finemap-real" / f"{name}.sumstats.tsv",
        "--ld",
        shared / "finemap-real" / f"{name}.ld.gz",
    ]
    outcome = bayesgen("finemap", *files, "--ld-study-alleles", "--out", tmp_path / "fit", *more)
    return read_tsv(tmp_path / "fit.sets.tsv"), outcome.stderr


def test_real_loci(bayesgen, shared, tmp_path):
    sets, messages = real_locus(bayesgen, shared, tmp_path, "sorl1", "--n", 54162)
    assert sets["lead"].to_list() == ["11:121435587:T:C"] and "eigenvalue -0.017" in messages
    sets, messages = real_locus(bayesgen, shared, tmp_path, "flipped")
    assert sets.height == 1 and "rs62111707" in sets["variants"][0]
    assert read_tsv(tmp_path / "fit.dropped.tsv")["id"].to_list() == ["rs7257375"]
    sets, messages = real_locus(bayesgen, shared, tmp_path, "mismatch")
    assert sets.is_empty() and "mismatch of an external panel" in messages


def test_height_with_a_small_panel_has_few_lone_variants(bayesgen, shared, tmp_path):
    folder = shared / "height-chr22"
    inputs = ["--sumstats", folder / "ukb_height_chr22.fastGWA.gz", "--geno", folder / "1000G_eur_chr22"]
    bayesgen("finemap", *inputs, "--out", tmp_path / "fit")
    sets = read_tsv(tmp_path / "fit.sets.tsv")
    assert sets.filter(pl.col("variants").str.contains("rs9614670")).height == 1
    alone = sets.filter(size=1).join(read_tsv(tmp_path / "fit.variants.tsv"), left_on="lead", right_on="variant")
    assert sets.height > 8 and alone.height <= 3 and (alone["z"].abs() > 5.45).all()


def test_height_gives_the_same_probabilities_wherever_it_is_cut_and_from_a_store(shared, tmp_path):
    folder = shared / "height-chr22"
    stats, panel = read_sumstats(folder / "ukb_height_chr22.fastGWA.gz"), read_genotypes([f"{folder}/1000G_eur_chr22"])
    panel = panel.take_variants(np.flatnonzero(panel.variants["pos"].is_between(37_000_000, 47_500_000)))
    for name, shifts in finemap_cut.compare(stats, panel, range(37_500_000, 45_000_000, 3_500_000), tmp_path).items():
        assert len(shifts) > 8 and max(shifts) < finemap_cut.LIMIT, name
