import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from bayesgen_cli.models.finemap import outcome
from tests.finemap_support import example, least_squares, swapped
from tests.support import read_tsv, write_plink

pytestmark = pytest.mark.filterwarnings("error")

DATA = example(np.random.default_rng(5), {20: 0.4, 90: -0.5}, twins=[(90, 91)], breaks=[60])
STATS, MATRIX, GENOTYPES = ["--sumstats", "s.tsv"], ["--ld", "g.npy"], ["--geno", "g", "--pheno", "y.tsv"]
METHODS = ["susie", "wakefield", "laplace", "t", "fab"]


def write(table, name="s.tsv"):
    table.write_csv(name, separator="\t", null_value="NA")


def write_trait(y, name="y.tsv"):
    write(pl.DataFrame({"IID": [f"s{i}" for i in range(y.size)], "y": y}), name)


def table(name):
    return read_tsv(Path(f"fit.{name}.tsv"))


@pytest.fixture
def fit(bayesgen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_plink(tmp_path / "g", DATA.counts)
    write(DATA.stats)
    write_trait(DATA.y)
    np.save("g.npy", DATA.r)

    def fit(*arguments, status=0):
        fit.messages = bayesgen("finemap", *arguments, "--out", "fit", status=status).stderr
        return table("variants") if status in (0, 3) else fit.messages

    return fit


def assert_same(first, second, tolerance=1e-4):
    assert first["variant"].equals(second["variant"]) and first["credible_set"].equals(second["credible_set"])
    for name in ("beta", "sd", "pip"):
        assert first[name].to_numpy() == pytest.approx(second[name].to_numpy(), abs=tolerance)


def test_susie_finds_both_signals_and_keeps_perfect_proxies_together(fit):
    variants = fit(*GENOTYPES)
    sets = [set(listed.split(",")) for listed in table("sets")["variants"]]
    assert len(sets) == 2 and {"v90", "v91"} <= sets[0] and "v20" in sets[1]
    assert variants["pip"][90] == pytest.approx(variants["pip"][91], abs=1e-5)
    assert variants["beta"][90] == pytest.approx(-variants["beta"][91], abs=1e-5)
    joint = DATA.counts @ variants["beta"].to_numpy()
    assert np.polyfit(joint, DATA.y, 1)[0] == pytest.approx(1, abs=0.03)
    assert variants.columns[5:12] == ["beta", "sd", "lower", "upper", "log10_bf", "pip", "credible_set"]


def test_each_signals_bayes_factors_give_its_credible_set(fit):
    fit(*STATS, *MATRIX)
    signals = table("signals")
    assert signals.columns[:3] == ["locus", "credible_set", "variant"] and signals.height == 2 * 120
    for credible_set in table("sets").iter_rows(named=True):
        signal = signals.filter(credible_set=credible_set["credible_set"])
        bayes_factors = 10 ** signal["log10_bf"].to_numpy()
        members = signal["variant"].is_in(credible_set["variants"].split(",")).to_numpy()
        assert np.log10(bayes_factors.mean()) == pytest.approx(credible_set["log10_bf"], abs=1e-3)
        assert bayes_factors[members].sum() / bayes_factors.sum() == pytest.approx(credible_set["coverage"], abs=1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_every_source_of_ld_gives_one_result(bayesgen, fit, method):
    bayesgen("ld", "--geno", "g", "--out", "g.h5")
    first = fit(*STATS, *MATRIX, "--method", method)
    assert table("loci")["ld"].to_list() == ["in-sample"]
    assert_same(first, fit(*STATS, "--ld", "g.h5", "--method", method), 1e-3)
    assert_same(first, fit(*STATS, "--geno", "g", "--method", method))
    if method != "susie":
        assert "several causal variants" in fit.messages and first["pip"].sum() == pytest.approx(1)
        assert_same(first, fit(*GENOTYPES, "--method", method))
        assert_same(first, fit(*STATS, "--method", method))


@pytest.mark.parametrize("method", METHODS)
def test_order_and_alleles_change_nothing(fit, rng, method):
    first, order, turned = fit(*STATS, *MATRIX, "--method", method), rng.permutation(120), rng.random(120) < 0.5
    write(swapped(DATA.stats, rng.random(120) < 0.5)[rng.permutation(120)])
    signs = np.where(turned, -1, 1)
    np.save("other.npy", (DATA.r * signs * signs[:, None])[order][:, order])
    write(swapped(DATA.stats.select("variant", "effect_allele", "other_allele"), turned)[order], "other.variants.tsv")
    second = fit(*STATS, "--ld", "other.npy", "--method", method)
    assert (second["effect_allele"] == "G").to_list() == turned.tolist()
    assert_same(first, second.with_columns(pl.col("beta") * signs), 1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_the_traits_unit_changes_no_probability(fit, method):
    first = fit(*STATS, *MATRIX, "--method", method)
    write(DATA.stats.with_columns(pl.col("beta", "se") * 1000))
    assert_same(first, fit(*STATS, *MATRIX, "--method", method).with_columns(pl.col("beta", "sd") / 1000), 1e-6)


def test_one_effect_of_fixed_variance_is_wakefield(fit):
    write(DATA.stats.with_columns(n=10**9))
    susie = fit(*STATS, *MATRIX, "--in-sample", "--max-effects", 1, "--prior-sd", 0.1)
    single, (beta, se) = fit(*STATS, "--prior-sd", 0.1), DATA.stats.select("beta", "se").to_numpy().T
    log_bf = np.log(se**2 / (se**2 + 0.01)) / 2 + (beta / se) ** 2 * 0.01 / (se**2 + 0.01) / 2
    for found in (susie, single):
        assert found["log10_bf"].to_numpy() == pytest.approx(log_bf / np.log(10), abs=1e-4)
    assert susie["beta"].to_numpy() == pytest.approx((single["beta"] * single["pip"]).to_numpy(), abs=1e-6)


@pytest.mark.parametrize("method", ["susie", "t"])
def test_scores_are_prior_weights_and_a_missing_one_is_the_mean(fit, method):
    Path("scores").write_text("variant score\nv90 0.9\nv3 0.1\nv4 0.2\nv5 NA\nelsewhere 1\n")
    pip = fit(*STATS, *MATRIX, "--method", method, "--scores", "scores")["pip"]
    assert pip[90] / pip[91] == pytest.approx(0.9 / 0.4, rel=0.01)
    assert table("dropped")["id"].to_list() == ["elsewhere"]


def test_a_whole_study_is_the_same_on_any_threads_and_as_its_regions(fit):
    whole = fit(*GENOTYPES, "--flank-kb", 0.1, "--threads", 1)
    loci = table("loci")["locus"]
    assert loci.len() >= 2 and whole.equals(fit(*GENOTYPES, "--flank-kb", 0.1, "--threads", 3))
    assert_same(whole, fit(*GENOTYPES, *(word for name in loci for word in ("--region", name))))


def test_no_significant_locus_is_a_true_null(bayesgen, fit, rng):
    write(least_squares(DATA.counts, rng.normal(size=1500)))
    assert fit(*STATS, "--geno", "g").is_empty() and "no significant locus" in fit.messages
    bayesgen("report", "fit")
    assert fit(*STATS, *MATRIX).height == 120 and table("sets").is_empty()


def test_an_empty_region_fails_alone(bayesgen, fit):
    assert "holds no variant" in fit(*STATS, "--region", "1:50000-60000", status=1)
    assert fit(*STATS, *MATRIX, "--region", "chr1:1-6,000", "--region", "2", status=3).height == 60
    assert table("loci")["status"].to_list() == ["done", "failed"]
    assert "holds no variant" in json.loads(Path("fit.json").read_text())["failures"][0]
    bayesgen("report", "fit")
    assert Path("fit.html").read_text().count("data:image/png") == 1


def test_the_limit_on_a_locus(fit, monkeypatch):
    monkeypatch.setattr(outcome, "MAX_LD_VARIANTS", 100)
    assert "the limit for an LD matrix is 100" in fit(*STATS, *MATRIX, status=1)
    assert fit(*STATS, *MATRIX, "--method", "t").height == 120


def test_a_matrix_that_does_not_fit_names_its_cause(fit, rng):
    order = rng.permutation(120)
    np.save("g.npy", DATA.r[order][:, order])
    assert "another order" in fit(*STATS, *MATRIX, status=1)
    np.save("g.npy", np.where(np.abs(DATA.r) > 0.6, DATA.r, 0))
    assert "far from positive semi-definite" in fit(*STATS, *MATRIX, status=1)
    np.save("g.npy", DATA.r**2)
    assert "r2" in fit(*STATS, *MATRIX, status=1)
    assert "r2 and not r" in fit(*STATS, *MATRIX, "--ld-signed", status=1)
    np.save("g.npy", DATA.r.round(2))
    variants = fit(*STATS, *MATRIX)
    assert "set to 0" in fit.messages and table("sets").height == 2 and variants["credible_set"][[20, 90]].count() == 2


def test_a_wrong_sign_is_dropped_and_a_lost_lead_is_named(fit):
    write(DATA.stats.with_columns(pl.col("beta") * np.where(np.arange(120) == 85, -1, 1)))
    assert fit(*STATS, *MATRIX).height == 119
    assert table("outliers")["variant"].to_list() == table("dropped")["id"].to_list() == ["v85"]
    write(DATA.stats)
    Path("lost").write_text("v90\nv91\n")
    fit(*STATS, "--geno", "g", "--exclude", "lost")
    assert "top variants could not be matched" in fit.messages
    Path("lost").write_text("\n".join(DATA.stats.filter((pl.col("beta") / pl.col("se")).abs() > 5)["variant"]))
    assert "all the significant variants could not be" in fit(*STATS, "--geno", "g", "--exclude", "lost", status=1)


def test_two_rows_of_a_matrix_that_changed_places_make_no_set(fit):
    order = np.arange(120)
    order[[21, 55]] = 55, 21
    np.save("g.npy", DATA.r[order][:, order])
    fit(*STATS, *MATRIX)
    assert {"v21", "v55"} <= set(table("outliers")["variant"]) and table("sets").height == 2


def test_a_variants_name_stays_text_in_the_report(bayesgen, fit):
    write(DATA.stats.with_columns(variant="<script>$" + pl.col("variant") + "^$"))
    fit(*STATS, "--region", "1")
    bayesgen("report", "fit")
    assert "&lt;script&gt;$v9" in (page := Path("fit.html").read_text()) and "<script>$" not in page


def test_a_locus_wider_than_the_stores_window_says_so_and_has_no_false_set(bayesgen, fit):
    bayesgen("ld", "--geno", "g", "--window-kb", 1.5, "--max-block", 20, "--out", "g.h5")
    variants = fit(*STATS, "--ld", "g.h5")
    assert "lacks the LD of distant pairs" in fit.messages and table("loci")["ld_known"][0] < 0.5
    assert table("sets").height == variants["credible_set"][[20, 90]].count() == 2


def test_a_rare_or_poorly_imputed_variant_is_kept(fit):
    write(DATA.stats.with_columns(freq=0.001, info=0.5))
    assert fit(*STATS).height == 120


def test_effects_from_z_alone(fit):
    whole, z = fit(*STATS, *MATRIX), DATA.stats.with_columns(z=pl.col("beta") / pl.col("se")).drop("beta", "se")
    write(z)
    assert fit(*STATS, *MATRIX)["beta"][20] == pytest.approx(whole["beta"][20] / DATA.y.std(), rel=0.05)
    write(z.drop("freq"))
    found = fit(*STATS, *MATRIX)
    assert found["beta"].count() == 0 and found["pip"].to_numpy() == pytest.approx(whole["pip"].to_numpy(), abs=1e-6)
    assert found["std_beta"][20] == pytest.approx(whole["beta"][20] * DATA.counts[:, 20].std() / DATA.y.std(), rel=0.01)
    write(z.drop("n"))
    assert "--n" in fit(*STATS, status=1)


def test_a_binary_trait_with_a_confounder(fit, rng):
    confounder = DATA.counts[:, 20] + rng.normal(size=1500)
    write_trait(1 * (rng.logistic(size=1500) < confounder + DATA.counts[:, 90] - 2))
    write_trait(confounder, "c.tsv")
    write(read_tsv(Path("c.tsv")).rename({"y": "c"}), "c.tsv")
    assert fit(*GENOTYPES)["credible_set"][[20, 90]].count() == 2
    variants = fit(*GENOTYPES, "--covar", "c.tsv")
    assert table("sets").height == 1 and variants["credible_set"][90] == 1


def test_the_laplace_rate_from_a_list_of_hits(fit, rng):
    sizes = 0.0546 + rng.exponential(1 / 20, 400)
    write(pl.DataFrame({"variant": range(400), "effect_allele": "A", "beta": sizes, "se": 0.01}), "hits.tsv")
    given = fit(*STATS, "--method", "laplace", "--top-hits", "hits.tsv")
    (sd, *_), (rate, _, lower, upper) = table("summary").select("estimate", "sd", "lower", "upper").rows()[:2]
    assert lower < rate == pytest.approx(1 / (sizes.mean() - 0.0545), rel=0.01) and upper > rate
    assert sd == pytest.approx(np.sqrt(2) / rate)
    assert_same(given, fit(*STATS, "--method", "laplace", "--prior-sd", sd))
    assert "cannot give the Laplace rate" in fit(*STATS, "--method", "laplace", "--undiscovered", 9, status=1)


def test_fab_with_fine_bins_of_a_normal_is_wakefield(fit):
    edges = np.linspace(0, 1.5, 601)
    chances = np.exp(-((edges[1:] + edges[:-1]) ** 2) / 8 / 0.04)
    write(pl.DataFrame({"lower": edges[:-1], "upper": edges[1:], "probability": chances}), "bins.tsv")
    normal, binned = fit(*STATS, "--prior-sd", 0.2), fit(*STATS, "--method", "fab", "--effect-bins", "bins.tsv")
    assert_same(normal, binned)
    assert binned["log10_bf"].to_numpy() == pytest.approx(normal["log10_bf"].to_numpy(), abs=1e-3)
    bins = table("posterior_bins").filter(variant="v20")
    assert (bins["probability"] * (bins["lower"] + bins["upper"]) / 2).sum() == pytest.approx(
        normal["beta"][20], abs=1e-4
    )


def test_all_variants_get_a_bayes_factor(bayesgen, fit):
    printed = read_tsv(bayesgen("finemap", *STATS, "--all-variants", "--flank-kb", 0.1).stdout)
    assert printed["log10_bf"].equals(fit(*STATS)["log10_bf"])


@pytest.mark.parametrize("method", METHODS)
def test_a_locus_of_one_variant(fit, method):
    assert fit(*STATS, *MATRIX, "--region", "1:2100", "--method", method)["pip"].to_list() == [1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "nothing to fine-map"),
        ([*STATS, "--method", "susie"], "needs LD"),
        ([*STATS, "--df", 4], "--df does not apply to --method wakefield"),
        ([*STATS, *MATRIX, "--chains", 2], "--chains does not apply"),
        ([*STATS, *MATRIX, "--all-variants"], "--all-variants does not apply"),
        ([*STATS, "--method", "fab", "--prior-sd", 1], "--prior-sd does not apply"),
        ([*STATS, "--prior-sd", "nan"], "--prior-sd is nan"),
        ([*STATS, "--coverage", 95], "--coverage is 95"),
        ([*STATS, "--maf", 0.01], "--maf-min"),
        ([*STATS, "--ld-samples", 500], "plain matrix"),
        ([*STATS, *MATRIX, "--geno", "g"], "Give one"),
        ([*STATS, *GENOTYPES], "no trait"),
        ([*GENOTYPES, *MATRIX], "need --sumstats"),
        ([*STATS, "--region", "1:9-3"], "CHR:FROM-TO"),
    ],
)
def test_options_that_do_not_fit_are_refused(fit, arguments, cause):
    assert cause in fit(*arguments, status=2)


def test_the_example_config_runs(bayesgen, tmp_path, monkeypatch):
    configs = Path(__file__).parents[2] / "configs"
    monkeypatch.chdir(tmp_path)
    bayesgen("simulate", "polygenic", "--config", configs / "simulate.toml")
    bayesgen("finemap", "--config", configs / "finemap.toml")
    assert read_tsv(tmp_path / "fine.sets.tsv").height


@pytest.mark.parametrize(
    "line",
    [
        [*STATS, *MATRIX],
        ["finemap", *GENOTYPES],
        [*STATS, "--region", "1"],
        [*STATS, "--geno", "g", "--method=ng"],
    ],
)
def test_check_finds_the_loci_and_leaves_the_runs_files_alone(fit, bayesgen, line):
    fit(*STATS)
    before = Path("fit.json").read_text()
    bayesgen("check", *line, "--out", "fit")
    found = dict(table("check.findings").select("item", "value").rows())
    assert found["loci"] == "1" and found["n_variants"] == str(DATA.stats.height) and found["lead"] in ("v90", "v91")
    assert Path("fit.json").read_text() == before and not Path("fit.check.variants.tsv").exists()


def test_check_stops_where_finemap_does(fit, bayesgen):
    np.save("g.npy", DATA.r[::-1, ::-1])
    Path("fine.toml").write_text('[finemap]\nsumstats = "s.tsv"\nld = "g.npy"')
    for line in ([*STATS, *MATRIX], [*STATS, "--region", "7"], ["--config", "fine.toml"]):
        assert bayesgen("check", "finemap", *line, status=1).stderr.splitlines()[-1] in fit(*line, status=1)


@pytest.mark.parametrize("method", ["susie", "wakefield"])
def test_a_small_locus_of_loose_ld_in_another_order_stops(fit, method):
    rng = np.random.default_rng(1)
    data = example(rng, {20: 0.3}, m=40, stickiness=0.85)
    write(data.stats)
    write(data.stats.select("variant", "effect_allele", "other_allele"), "loose.variants.tsv")
    signs = rng.choice([-1, 1], 40)
    for _ in range(5):
        order = rng.permutation(40)
        np.save("loose.npy", (data.r * signs * signs[:, None])[order][:, order])
        assert "another order" in fit(*STATS, "--ld", "loose.npy", "--method", method, status=1)
    np.save("loose.npy", data.r)
    assert fit(*STATS, "--ld", "loose.npy", "--method", method)["pip"].arg_max() == 20


def test_a_variant_that_separates_cases_from_controls_has_the_only_set(fit):
    write_trait((DATA.counts[:, 40] > 0).astype(int))
    assert fit(*GENOTYPES)["pip"].sum() < 1.5
    assert table("sets")["variants"].to_list() == ["v40"]


def test_susie_keeps_a_second_signal_beside_a_huge_odds_ratio(fit, rng):
    log_odds = (DATA.counts[:, [40, 100]] - DATA.counts[:, [40, 100]].mean(axis=0)) @ [4, 1]
    write_trait((rng.logistic(size=log_odds.size) < log_odds).astype(int))
    fit(*GENOTYPES)
    first, second = (listed.split(",") for listed in table("sets")["variants"])
    assert "v40" in first and "v100" in second


def write_genes(rng):
    """The second gene has one causal variant of its own, and fewer variants. The third has no signal."""
    traits = 0.6 * DATA.counts[:, 40] + rng.normal(size=DATA.y.size), rng.normal(size=DATA.y.size)
    genes = DATA.stats, least_squares(DATA.counts, 30 * traits[0])[10:70], least_squares(DATA.counts, traits[1])
    write(pl.concat(one.with_columns(gene_id=pl.lit(f"g{k}")) for k, one in enumerate(genes, 1)).sort("pos"))


@pytest.mark.parametrize("options", [[], MATRIX, ["--geno", "g"], ["--geno", "g", "--region", "1:1-9000"]])
def test_each_gene_is_mapped_as_it_would_be_alone(fit, bayesgen, rng, options):
    write_genes(rng)
    together, sets = fit(*STATS, *options), table("sets")
    assert table("loci")["locus"].is_unique().all()
    bayesgen("report", "fit")
    for gene in ("g1", "g2"):
        assert_same(together.filter(gene=gene), fit(*STATS, *options, "--study", gene), 1e-12)
    assert "v40" in sets.filter(gene="g2")["variants"].item().split(",")


def test_a_gene_is_mapped_only_in_the_regions_that_it_reaches(fit, rng):
    write_genes(rng)
    assert set(fit(*STATS, "--region", "1:8000-12000")["gene"]) == {"g1", "g3"}
    assert "holds no variant of any gene" in fit(*STATS, "--region", "2", status=1)


def test_a_gene_that_cannot_be_mapped_fails_alone(fit, rng):
    write_genes(rng)
    stats = read_tsv(Path("s.tsv"))
    write(stats.with_columns(beta=pl.when(gene_id="g2").then(0.0).otherwise("beta")))
    assert set(fit(*STATS, "--geno", "g", status=3)["gene"]) == {"g1"}
    assert "'g2'" in fit.messages


def test_a_prior_for_log_odds_is_not_put_on_a_trait_in_large_units(fit):
    write(DATA.stats.drop("n").with_columns(pl.col("beta", "se") * 40))
    assert "--prior-sd" in fit(*STATS, status=2)
    assert fit(*STATS, "--prior-sd", 8)["beta"][20] == pytest.approx(40 * DATA.stats["beta"][20], rel=0.1)


def test_a_matrixs_frequencies_are_compared_with_the_studys(fit, rng):
    listed = DATA.stats.select("variant", "effect_allele", "other_allele", "freq")
    write(listed, "v.tsv")
    fit(*STATS, *MATRIX, "--ld-variants", "v.tsv")
    write(listed.with_columns(freq=1 - pl.col("freq")), "v.tsv")
    assert "of the other allele" in fit(*STATS, *MATRIX, "--ld-variants", "v.tsv", status=1)


def test_genes_can_be_sharded_and_scored(fit, bayesgen, rng):
    write_genes(rng)
    write(pl.DataFrame({"variant": ["v20", "v40", "absent"], "score": [1, 2, 3]}), "scores.tsv")
    whole = fit(*STATS, "--geno", "g", "--scores", "scores.tsv")
    assert table("dropped")["id"].to_list() == ["absent"]
    for shard in ("1/2", "2/2"):
        bayesgen("finemap", *STATS, "--geno", "g", "--scores", "scores.tsv", "--shard", shard, "--out", "parts")
    bayesgen("merge", "parts")
    assert read_tsv(Path("parts.variants.tsv")).equals(whole)
    assert "g2@" in bayesgen("check", "finemap", *STATS, "--geno", "g").stdout
