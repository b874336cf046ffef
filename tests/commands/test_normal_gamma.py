from pathlib import Path

import numpy as np
import polars as pl
import pytest

from bayesgen_cli.inference.checkpoint import Checkpoint
from tests.finemap_support import example, swapped
from tests.support import read_tsv, write_plink

pytestmark = pytest.mark.filterwarnings("error")

M = 40
DATA = example(np.random.default_rng(5), {10: 0.5, 30: -0.5}, n=800, m=M, twins=[(30, 31)], breaks=[20], stickiness=0.7)
NAMES = [f"v{j}" for j in range(M)]
SOURCES = {
    "summary": ("--sumstats", "s.tsv", "--geno", "g"),
    "quantitative": ("--geno", "g", "--pheno", "y.tsv", "--trait", "y", "--covar", "c.tsv"),
    "logistic": ("--geno", "g", "--pheno", "y.tsv", "--trait", "sick", "--covar", "c.tsv"),
}
NGFS, SHORT = ("--method", "ngfs", "--scores", "fs.tsv"), ("--iterations", 30, "--chains", 2)


def write(name, table):
    pl.DataFrame(table).fill_nan(None).write_csv(name, separator="\t", null_value="NA")


def table(name, prefix="fit"):
    return read_tsv(Path(f"{prefix}.{name}.tsv"))


@pytest.fixture
def fit(bayesgen, tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    write_plink(tmp_path / "g", DATA.counts)
    write("s.tsv", DATA.stats)
    ids = [f"s{i}" for i in range(DATA.y.size)]
    write("y.tsv", {"IID": ids, "y": DATA.y, "sick": 1 * (DATA.y > 0.3)})
    write("c.tsv", {"IID": ids, "age": rng.normal(50, 9, len(ids))})
    scores = np.resize([0.1, np.nan, 0.2, np.nan], M)
    scores[[5, 30, 31]] = 0.9, 0.1, 0.9
    scores[10] = np.nan
    write("fs.tsv", {"variant": NAMES, "score": scores})

    def fit(*arguments, status=0, out="fit"):
        return bayesgen("finemap", "--region", 1, *arguments, "--out", out, status=status).stderr

    return fit


@pytest.mark.parametrize("source", SOURCES)
def test_ng_selects_a_lone_variant_and_a_cluster_of_twins(fit, source):
    fit(*SOURCES[source], "--method", "ng")
    variants, clusters = table("variants"), table("clusters").filter("selected")
    assert variants.filter("selected")["variant"].to_list() == ["v10"]
    assert variants["rank"][10] == 1 and set(variants["rank"][30:32]) == {2, 3}
    assert len(clusters) == 2 and set(clusters["cluster"]) == {variants["cluster"][10], variants["cluster"][30]}
    assert variants["cluster"][30] == variants["cluster"][31]
    assert variants["beta"][10] == pytest.approx(0.85 if source == "logistic" else 0.5, rel=0.3)
    assert all(variants[name].count() == 0 for name in ("pip", "log10_bf", "credible_set"))
    assert ("residual_share" in table("summary")["parameter"]) == (source == "quantitative")


def test_scores_tell_twins_apart_and_an_unscored_signal_moves_to_the_top_group(fit, bayesgen):
    fit(*SOURCES["logistic"], *NGFS)
    variants, groups = table("variants"), table("groups")
    assert variants["beta"][31] > -3 * variants["beta"][30] > 0
    assert groups.select("group", "n_scored").rows() == [(1, 19), (3, 2)] and groups["score_from"][1] == 0.6
    assert groups["shape"][1] > 3 * groups["shape"][0]
    assert variants["p_group3"][10] > 2 / 21 * 2 and variants["p_group3"][1] < 2 / 21
    assert variants["p_group3"][31] == 1 and variants["p_group2"].sum() == 0
    fit(*SOURCES["logistic"], *NGFS, "--score-cuts", 0.5, "--group-weights", "100,1")
    assert -table("variants")["beta"][30] > table("variants")["beta"][31]
    bayesgen("report", "fit")
    page = Path("fit.html").read_text()
    assert "The groups of scores" in page and "n_selected_clusters" in page and "each credible set" not in page


@pytest.mark.parametrize("source", SOURCES)
def test_alleles_order_and_threads_change_nothing(fit, rng, tmp_path, source):
    fit(*SOURCES[source], *NGFS, *SHORT, "--threads", 1, status=3, out="plain")
    flipped = rng.random(M) < 0.5
    if source == "summary":
        write("s.tsv", swapped(DATA.stats, flipped).reverse())
    else:
        write_plink(tmp_path / "g", np.where(flipped, 2 - DATA.counts, DATA.counts))
    write("fs.tsv", read_tsv(Path("fs.tsv")).reverse())
    fit(*SOURCES[source], *NGFS, *SHORT, "--threads", 2, status=3)
    plain, other = table("variants", "plain"), table("variants")
    signs = np.where(flipped & (source != "summary"), -1, 1)
    assert other["beta"].to_numpy() * signs == pytest.approx(plain["beta"].to_numpy(), abs=1e-5)
    assert other["rank"].equals(plain["rank"])


@pytest.mark.parametrize("source", ["quantitative", "logistic"])
def test_an_interrupted_run_resumes_to_the_same_tables(fit, monkeypatch, source):
    run = *SOURCES[source], *NGFS, *SHORT, "--burn-in", 2, "--checkpoint-seconds", 0
    fit(*run, out="whole", status=3)
    offer = Checkpoint.offer

    def interrupt(*arguments):
        offer(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "offer", interrupt)
        patch.setattr("bayesgen_cli.inference.chains._SECONDS_PER_TURN", 5e-3)
        fit(*run, status=130)
    assert "settings" in fit(*run, "--resume", "--expected-signals", 2, status=1)
    assert "Resuming" in fit(*run, "--resume", status=3)
    for name in ("variants", "clusters", "groups", "summary"):
        assert Path(f"fit.{name}.tsv").read_bytes() == Path(f"whole.{name}.tsv").read_bytes()


def test_a_short_run_is_written_and_fails(fit):
    assert "--iterations" in fit(*SOURCES["summary"], "--method", "ng", "--iterations", 8, status=3)
    assert table("variants")["beta"].is_finite().all()


def test_the_level_sets_the_intervals(fit):
    fit(*SOURCES["summary"], "--method", "ng", "--coverage", 0.1, "--cluster-r2", 0.999)
    assert {"v10", "v30", "v31"} <= set(table("variants").filter("selected")["variant"])
    assert len(table("clusters")) == M - 1


def test_a_true_null_selects_nothing(fit, rng):
    write("y.tsv", {"IID": [f"s{i}" for i in range(DATA.y.size)], "sick": rng.integers(2, size=DATA.y.size)})
    fit(*SOURCES["logistic"], "--method", "ng", "--expected-signals", 0.002)
    assert not table("clusters")["selected"].any()


def test_a_variant_that_separates_cases_from_controls(fit):
    write("y.tsv", {"IID": [f"s{i}" for i in range(DATA.y.size)], "sick": 1 * (DATA.counts[:, 10] > 0)})
    fit(*SOURCES["logistic"], "--method", "ng")
    (found,) = table("variants").filter("selected").iter_rows(named=True)
    assert found["variant"] == "v10" and 5 < found["lower"] < found["upper"] < 100


def test_a_locus_without_scores_or_with_one_group_is_fitted_as_by_ng(fit):
    write("fs.tsv", {"variant": NAMES[:3], "score": [0.0, 0.0, 0.0]})
    regions = "--sumstats", "s.tsv", "--geno", "g", "--region", "1:1000-4000", *SHORT
    messages = fit(*regions, *NGFS, status=3)
    assert "all in one group" in messages and "no variant has a score" in messages
    fit(*regions, "--method", "ng", status=3, out="ng")
    assert table("variants")["beta"].equals(table("variants", "ng")["beta"])


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (("--method", "ngfs"), "--scores"),
        (("--method", "ng", "--scores", "fs.tsv"), "--scores"),
        (("--method", "ng", "--score-cuts", "0.5"), "--score-cuts"),
        (("--method", "susie", "--cluster-r2", "0.5"), "--cluster-r2"),
        (("--method", "ng", "--cluster-r2", "nan"), "--cluster-r2"),
        (("--method", "ng", "--expected-signals", "0"), "--expected-signals"),
        ((*NGFS, "--score-cuts", "0.6,0.5"), "--score-cuts"),
        ((*NGFS, "--score-cuts", "nan"), "--score-cuts"),
        ((*NGFS, "--score-cuts", "low"), "--score-cuts"),
        ((*NGFS, "--group-weights", "1,2"), "--group-weights"),
        ((*NGFS, "--group-weights", "0,1,2"), "--group-weights"),
    ],
)
def test_bad_usage_names_the_option(fit, options, named):
    assert named in fit(*SOURCES["summary"], *options, status=2)


def test_limits_are_named(fit, monkeypatch):
    assert "--prior-sd" in fit(
        *SOURCES["summary"], "--method", "ng", "--prior-sd", 1e9, "--checkpoint-seconds", 0, status=1
    )
    monkeypatch.setattr("bayesgen_cli.models.finemap.normal_gamma.logistic.MAX_CELLS", 1000)
    assert "Narrow --region" in fit(*SOURCES["logistic"], "--method", "ng", status=1)
