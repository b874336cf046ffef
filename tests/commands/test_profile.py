import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from bayesgen_cli.io.profiles import Columns, read_profiles
from bayesgen_cli.models.profile.partition import adjusted_rand
from tests import support
from tests.support import interrupt_after, write_plink
from tests.test_docs import ROOT, run_all

FIT = ("profile", "--data", "s.data.tsv", "--outcome", "outcome", "--confounders", "age")
BRIEF = ("--chains", 2, "--iterations", 200)


@pytest.fixture(autouse=True)
def folder(bayesgen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bayesgen("simulate", "profiles", "--subjects", 400, "--out", "s")


def read_tsv(name):
    return support.read_tsv(name if "\n" in name else Path(name))


def labels(path):
    return read_tsv(path)["cluster"].to_numpy().astype(np.uint8)


def estimates(prefix):
    return {row[0]: row[1:3] for row in read_tsv(f"{prefix}.summary.tsv").rows()}


def save(table, path="s.data.tsv"):
    table.write_csv(path, separator="\t", null_value="NA")


def test_the_adjusted_rand_index_is_that_of_a_worked_example():
    first, second = np.array([[0, 0, 0, 1, 1, 1], [0, 0, 1, 1, 2, 2]], np.uint8)
    assert adjusted_rand(first, second) == pytest.approx((2 - 6 * 3 / 15) / (4.5 - 6 * 3 / 15))


def test_the_config_selects_the_covariates_and_reports(bayesgen):
    run_all(bayesgen, (ROOT / "configs" / "profile.toml").read_text(), prefix="# ")
    assert adjusted_rand(labels("risk.members.tsv"), labels("survey.truth.tsv")) > 0.9
    pips = read_tsv("risk.selection.tsv")["pip"]
    assert pips[:10].min() > 0.95 and pips[10:].max() < 0.5
    bayesgen("report", "risk")
    assert "Risks and profiles" in Path("risk.html").read_text()


@pytest.mark.parametrize("kind", ["binary", "quantitative", "count"])
def test_planted_clusters_are_found_from_one_cluster_and_from_fifty(bayesgen, kind):
    bayesgen("simulate", "profiles", "--trait-type", kind, "--out", "s")
    for start in (1, 50):
        run = bayesgen(*FIT, "--start-clusters", start, "--chains", 2, "--iterations", 600, "--out", start)
        assert f"outcome: {kind}" in run.stderr
        assert adjusted_rand(labels(f"{start}.members.tsv"), labels("s.truth.tsv")) > 0.95
        beta, sd = estimates(start)["beta:age"]
        assert abs(beta - 0.03) < 4 * sd < 0.03
    assert adjusted_rand(labels("1.members.tsv"), labels("50.members.tsv")) > 0.99
    theta = (
        read_tsv("s.truth.tsv").group_by(read_tsv("1.members.tsv")["cluster"]).agg(pl.median("theta")).sort("cluster")
    )
    truth = {"binary": lambda x: 1 / (1 + np.exp(-x)), "quantitative": np.array, "count": np.exp}[kind](theta["theta"])
    clusters = read_tsv("1.clusters.tsv")
    assert ((clusters["risk"] - truth).abs() < clusters["upper"] - clusters["lower"]).all()
    typical = read_tsv("1.profiles.tsv").group_by("cluster", "covariate").agg(pl.max("probability"))["probability"]
    assert typical.mean() == pytest.approx(0.75 + 0.25 / 3, abs=0.02)


def test_an_exposure_divides_the_rate(bayesgen):
    bayesgen("simulate", "profiles", "--trait-type", "count", "--subjects", 400, "--out", "s")
    plain = read_tsv(bayesgen(*FIT, "--chains", 2).stdout)
    save(read_tsv("s.data.tsv").with_columns(years=4))
    per_year = read_tsv(bayesgen(*FIT, "--chains", 2, "--exposure", "years").stdout)
    np.testing.assert_allclose(4 * per_year["risk", "observed"].to_numpy(), plain["risk", "observed"], rtol=0.08)


def test_new_profiles_get_their_clusters_risk(bayesgen):
    data = read_tsv("s.data.tsv")
    save(data.drop("outcome", "age").reverse().select("id", pl.exclude("id")), "new.tsv")
    bayesgen(*FIT, *BRIEF, "--predict", "new.tsv", "--out", "fit", status=3)
    found = read_tsv("fit.predictions.tsv").join(read_tsv("fit.clusters.tsv"), "cluster", maintain_order="left")
    assert (found["cluster"] == read_tsv("fit.members.tsv")["cluster"]).mean() > 0.98
    assert (found["predicted"] - found["risk"]).abs().median() < 0.02
    save(data.with_columns(age=80), "new.tsv")
    bayesgen(*FIT, *BRIEF, "--predict", "new.tsv", "--out", "old", status=3)
    assert (read_tsv("old.predictions.tsv")["predicted"] > found["predicted"]).all()
    save(data.with_columns(q2=pl.lit("often")), "new.tsv")
    assert "'often' is none of the fitted" in bayesgen(*FIT, "--predict", "new.tsv", "--out", "x", status=1).stderr


def test_row_order_threads_and_a_resume_change_nothing(bayesgen):
    options = (*FIT, "--chains", 2, "--iterations", 30, "--select-variables", "--checkpoint-seconds", 0, "--out")
    bayesgen(*options, "whole", "--threads", 2, status=3)
    save(read_tsv("s.data.tsv").reverse())
    with interrupt_after(20):
        bayesgen(*options, "cut", "--threads", 1, status=(1, 130))
    assert "from iteration 20" in bayesgen(*options, "cut", "--resume", status=3).stderr
    for path in Path().glob("whole.*.tsv"):
        assert path.read_text() == Path(path.name.replace("whole", "cut")).read_text()


def test_genotypes_are_joined_by_id_and_named_by_allele(bayesgen):
    data = read_tsv("s.data.tsv").with_columns(id=pl.format("s{}", pl.int_range(400)))
    write_plink(Path("g"), data.select(pl.col("^q.*$") - 1).to_numpy())
    save(data.select("id", "age", "outcome").reverse().head(390))
    assert "Dropped 10 samples" in bayesgen(*FIT, *BRIEF, "--geno", "g", "--out", "fit", status=3).stderr
    members = read_tsv("fit.members.tsv").join(data.select("id", truth=read_tsv("s.truth.tsv")["cluster"]), "id")
    assert adjusted_rand(*members["cluster", "truth"].to_numpy().T.astype(np.uint8, order="C")) > 0.95
    assert read_tsv("fit.profiles.tsv")["level"].str.contains("^[ACGT]/[ACGT]$").all()


def test_gaps_bins_and_constant_columns():
    rows = [
        f"p{i:02}\t{i % 2}\t{'NA' if i == 3 else i}\t{['None', 'Some'][i % 3 > 0]}\tx\t{i**2 or 'NA'}"
        for i in range(20)
    ]
    Path("t.tsv").write_text("\n".join(["id\ty\tdose\tpain\tsite\tw", *rows]))
    profiles, response, _ = read_profiles("t.tsv", Columns("y", confounders=["w"], bins=2))
    assert profiles.answers["dose"].to_list() == ["<=10"] * 3 + [None] + ["<=10"] * 7 + [">10"] * 9
    assert profiles.answers["pain"][0] == "None" and np.isnan(response.values).tolist() == [True] + [False] * 19
    assert profiles.dropped["kind", "id"].rows() == [("outcome", "p00"), ("covariate", "site")]


def test_a_row_of_totals_and_the_place_of_the_id_change_nothing():
    clean = read_profiles("s.data.tsv", columns := Columns("outcome", confounders=["age"]))[0]
    table = read_tsv("s.data.tsv")
    save(pl.concat([table, table.sum().with_columns(id=pl.lit("Total"))]).select(pl.exclude("id"), "id"))
    found = read_profiles("s.data.tsv", columns)[0]
    assert found.ids.equals(clean.ids) and found.answers.equals(clean.answers)


def test_check_fits_nothing(bayesgen):
    found = read_tsv(bayesgen("check", *FIT[1:]).stdout)
    assert {("subjects", "400"), ("type", "binary")} <= set(found["item", "value"].rows())


@pytest.mark.parametrize(
    ("change", "options", "status", "message"),
    [
        ({"outcome": 1}, "", 1, "one class"),
        ({"name": "id"}, "", 1, "'name' has a level for each subject"),
        ({"height": "age"}, "", 1, "--bins"),
        ({"id": pl.lit("a")}, "", 1, "line 3, column 'id': 'a' is a repeated ID"),
        ({"twice": 2 * pl.col("age")}, "--confounders twice", 1, "collinear"),
        ({"outcome": pl.col("age") / 7}, "--trait-type count", 1, "is not a count"),
        ({"q1": pl.Series(["yes", "Yes"] * 200)}, "", 1, "letter case"),
        ({}, "--ignore outcome", 2, "one role"),
        ({}, "--covariates q99", 1, "no column 'q99'"),
        ({}, "--alpha nan", 2, "--alpha"),
        ({}, "--similarity", 2, "needs --out"),
        ({"outcome": pl.int_range(400) * 1e200 - 1}, "", 1, "Change its unit"),
        ({}, "--exclude q1", 2, "--ignore"),
    ],
)
def test_bad_input_names_its_cause(bayesgen, change, options, status, message):
    save(read_tsv("s.data.tsv").with_columns(**change))
    assert message in bayesgen(*FIT, *options.split(), status=status).stderr


def test_voters_fall_into_camps(bayesgen, shared):
    data = shared / "survey-election2000" / "election.tsv"
    roles = "--outcome", "vote_bush", "--ignore", "VOTE3,PARTY", "--confounders", "AGE,EDUC,GENDER"
    bayesgen("profile", "--data", data, *roles, "--chains", 2, "--iterations", 1500, "--out", "vote")
    large = read_tsv("vote.clusters.tsv").filter(pl.col("n") > 100)
    assert large["upper"].min() < 0.2 and large["lower"].max() > 0.8
    assert json.loads(Path("vote.json").read_text())["n_samples"] == 1785


def test_poor_health_goes_with_diabetes(bayesgen, shared):
    data, others = shared / "survey-nhanes" / "adults.tsv.gz", "SurveyYr,BMI,BPSysAve,DaysMentHlthBad"
    roles = "--outcome", "Diabetes", "--ignore", others, "--confounders", "Age,Gender"
    bayesgen("profile", "--data", data, *roles, *BRIEF, "--out", "fit", status=3)
    poor = read_tsv("fit.profiles.tsv").filter(covariate="HealthGen", level="Poor")["probability"]
    risks = read_tsv("fit.clusters.tsv").with_columns(poor=poor).filter(pl.col("n") > 100).sort("poor")["risk"]
    assert risks[-4:].mean() > 2 * risks[:4].mean() and estimates("fit")["beta:Age"][0] == pytest.approx(
        0.05, abs=0.025
    )
