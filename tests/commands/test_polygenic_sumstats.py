import gzip

import numpy as np
import polars as pl
import pytest

import bayesgen as bg
from bayesgen_cli.inference.checkpoint import Checkpoint
from tests.support import read_tsv

FIT = "polygenic", "--ld", "ld.h5", "--iterations", 60, "--chains", 2
SHORT = (0, 3)


@pytest.fixture(scope="module")
def made(bayesgen, tmp_path_factory):
    folder = tmp_path_factory.mktemp("summary")
    bayesgen("simulate", "polygenic", "--samples", 3000, "--variants", 1500, "--out", folder / "g")
    bayesgen("ld", "--geno", folder / "g", "--maf", 0.05, "--out", folder / "ld.h5")
    bayesgen("simulate", "sumstats", "--ld", folder / "ld.h5", "--n", 5000, "--h2", 0.2, "--out", folder / "s")
    return folder


@pytest.fixture(autouse=True)
def there(made, monkeypatch):
    monkeypatch.chdir(made)


def test_weights_are_accurate_and_feed_score_and_report(bayesgen, made):
    bayesgen("polygenic", "--sumstats", "s.trait1.tsv", "--ld", "ld.h5", "--out", "fit")
    assert read_tsv(made / "fit.summary.tsv")["estimate"][0] == pytest.approx(0.2, abs=0.05)
    found = read_tsv(bayesgen("score", "--geno", "g", "--weights", "fit.effects.tsv").stdout)["score"]
    truth = bayesgen("score", "--geno", "g", "--weights", "s.true_effects.tsv", "--column", "weight=trait1").stdout
    assert np.corrcoef(found, read_tsv(truth)["score"])[0, 1] > 0.8
    assert np.polyfit(found, read_tsv(truth)["score"], 1)[0] == pytest.approx(1, abs=0.15)
    bayesgen("report", "fit")


def test_order_alleles_strand_and_threads_change_nothing_and_the_unit_only_scales(bayesgen, made, tmp_path):
    table = read_tsv(made / "s.trait1.tsv").sample(fraction=1, shuffle=True, seed=1)
    swapped = table.head(500).with_columns(
        -pl.col("beta", "z"), effect_allele="other_allele", other_allele="effect_allele", freq=1 - pl.col("freq")
    )
    flipped = table.tail(-500).with_columns(
        pl.col("effect_allele", "other_allele").str.replace_many(list("ACGT"), list("TGCA"))
    )
    pl.concat([swapped, flipped]).with_columns(pl.col("beta", "se") * 4).write_csv(tmp_path / "other.csv")
    first = read_tsv(bayesgen(*FIT, "--sumstats", "s.trait1.tsv", "--threads", 1, status=SHORT).stdout)
    second = read_tsv(bayesgen(*FIT, "--sumstats", tmp_path / "other.csv", "--threads", 2, status=SHORT).stdout)
    assert first[:, :5].equals(second[:, :5])
    np.testing.assert_allclose(second["beta"], 4 * first["beta"], atol=1e-3 * first["beta"].abs().max())


def test_missing_variants_and_ones_whose_se_is_wrong_are_left_out(bayesgen, made, tmp_path):
    table = read_tsv(made / "s.trait1.tsv").gather_every(2)
    table.with_columns(pl.col("beta", "se") * pl.when(pl.int_range(pl.len()) == 7).then(5).otherwise(1)).write_csv(
        tmp_path / "half.csv"
    )
    bayesgen(*FIT, "--sumstats", tmp_path / "half.csv", "--out", tmp_path / "fit", status=SHORT)
    assert read_tsv(tmp_path / "fit.effects.tsv").height == table.height - 1
    assert read_tsv(tmp_path / "fit.dropped.tsv").row(0)[1:] == (table["variant"][7], "se does not fit N and frequency")


@pytest.mark.parametrize(
    "options",
    [
        ("--model", "sbayesrc", "--annot", "g.annot.tsv", "--ld-cut", 0.995),
        ("--model", "sbayesr", "--alpha", -0.25, "--ld-weights", "thin"),
        ("--model", "sbayess,lasso", "--cv", 2),
    ],
)
def test_an_interrupted_run_resumes_to_the_same_tables(bayesgen, tmp_path, monkeypatch, options):
    run = *FIT, "--sumstats", "s.trait1.tsv", *options, "--checkpoint-seconds", 0
    bayesgen(*run, "--out", tmp_path / "whole", status=SHORT)
    offer = Checkpoint.offer

    def interrupt(*arguments):
        offer(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "offer", interrupt)
        patch.setattr("bayesgen_cli.inference.chains._SECONDS_PER_TURN", 1e-3)
        bayesgen(*run, "--out", tmp_path / "cut", status=130)
    assert "settings" in bayesgen(*run, "--ld-noise", 0.2, "--out", tmp_path / "cut", "--resume", status=1).stderr
    assert "Resuming" in bayesgen(*run, "--out", tmp_path / "cut", "--resume", status=SHORT).stderr
    for table in tmp_path.glob("whole.*.tsv"):
        assert table.read_bytes() == (tmp_path / table.name.replace("whole", "cut")).read_bytes()
    bayesgen("report", tmp_path / "cut")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "nothing to fit"),
        (("--sumstats", "s.trait1.tsv"), "needs --ld"),
        (("--geno", "g", "--in-sample"), "do not apply to --geno"),
        (("--sumstats", "s.trait1.tsv", "--ld", "ld.h5", "--pheno", "g.pheno.tsv"), "takes no genotypes"),
        (("--sumstats", "s.trait1.tsv", "--ld", "ld.h5", "--model", "blup", "--inference", "reml"), "needs genotypes"),
        (("--sumstats", "s.trait1.tsv", "--ld", "ld.h5", "--model", "sbayesrc"), "--annot"),
        (("--sumstats", "s.trait1.tsv", "--ld", "ld.h5", "--cv", 1), "2 to 100"),
    ],
)
def test_options_that_do_not_fit(bayesgen, options, message):
    assert message in bayesgen("polygenic", *options, status=2).stderr
    if "--model" in options or "--cv" in options:
        assert message in bayesgen("check", *options, status=2).stderr


def test_check_drops_what_the_fit_does_and_estimates_its_cost(bayesgen, made, tmp_path):
    wrong = pl.when(pl.int_range(pl.len()) == 7).then(5).otherwise(1)
    read_tsv(made / "s.trait1.tsv").with_columns(pl.col("beta", "se") * wrong).write_csv(tmp_path / "s.csv")
    line = *FIT[1:], "--sumstats", tmp_path / "s.csv", "--model", "sbayesrc", "--annot", "g.annot.tsv"
    bayesgen("polygenic", *line, "--out", tmp_path / "fit", status=SHORT)
    bayesgen("check", "polygenic", *line, "--cv", 3, "--out", tmp_path / "fit")
    assert read_tsv(tmp_path / "fit.check.dropped.tsv").equals(read_tsv(tmp_path / "fit.dropped.tsv"))
    found = dict(read_tsv(tmp_path / "fit.check.findings.tsv").select("item", "value").rows())
    assert int(found["variants_analysed"]) == read_tsv(tmp_path / "fit.effects.tsv").height
    assert (found["fits"], found["iterations_assumed"]) == ("4", "60") and 260 < int(found["estimated_memory_mb"]) < 400
    assert "absent.tsv" in bayesgen("check", *line, "--info-scores", "absent.tsv", status=1).stderr


def test_bed_and_annot_files_give_what_a_table_does(bayesgen, made, tmp_path):
    variants = read_tsv(made / "s.trait1.tsv").select("variant", "chrom", "pos")
    notes = variants.with_columns(near=pl.col("pos") <= 400_000, one=pl.col("chrom").cast(int) == 1)
    notes = notes.with_columns(pl.col("near", "one").cast(int))
    notes.write_csv(tmp_path / "all.csv")
    (tmp_path / "near.bed").write_text("".join(f"chr{k}\t0\t400000\n" for k in range(1, 6)))
    (tmp_path / "one.bed").write_text("1\t0\t99000000\n")
    notes.select("near", "one").write_csv(tmp_path / "thin.annot", separator="\t")
    for (chrom,), part in notes.partition_by("chrom", as_dict=True).items():
        part = part.select(CHR="chrom", BP="pos", SNP="variant", CM=0, base=1, near="near", one="one")
        (tmp_path / f"part.{chrom}.annot.gz").write_bytes(gzip.compress(part.write_csv(separator="\t").encode()))

    def fit(*names):
        files = [word for name in names for word in ("--annot", tmp_path / name)]
        return bayesgen(*FIT, "--sumstats", "s.trait1.tsv", "--model", "sbayesrc", *files, status=SHORT).stdout

    assert fit("all.csv") == fit("near.bed", "one.bed") == fit("thin.annot") == fit("part.@.annot.gz")


def test_real_height_on_a_panel_of_378(bayesgen, shared, tmp_path):
    data = shared / "height-chr22"
    bayesgen("ld", "--geno", data / "1000G_eur_chr22", "--out", tmp_path / "ld.h5")
    inputs = "--sumstats", data / "ukb_height_chr22.fastGWA.gz", "--ld", tmp_path / "ld.h5"
    bayesgen("polygenic", *inputs, "--out", tmp_path / "fit")
    by_scores = read_tsv(bayesgen("ldsc", "h2", *inputs, "--n-blocks", 30).stdout)
    assert by_scores["lower"][0] < read_tsv(tmp_path / "fit.summary.tsv")["estimate"][0] < 1.3 * by_scores["upper"][0]
    assert read_tsv(tmp_path / "fit.effects.tsv")["beta"].abs().max() < 0.06


COHORTS = "--cohort", "two.trait1.tsv", "ld.h5", "--cohort", "two.trait2.tsv"


@pytest.fixture(scope="module")
def cohorts(bayesgen, made):
    """Two studies with the same causal variants, and a second panel that counts the other allele and lacks some."""
    bayesgen(
        "simulate",
        "sumstats",
        "--ld",
        made / "ld.h5",
        "--n",
        4000,
        "--h2",
        0.1,
        "--traits",
        2,
        "--rg",
        0.9,
        "--out",
        made / "two",
    )
    genotypes = bg.read_genotypes(made / "g")
    labels = genotypes.variants[100:]
    other = bg.Genotypes.from_array(
        2 - genotypes.to_array()[:, 100:],
        variants=labels["variant"],
        chrom=labels["chrom"],
        pos=labels["pos"],
        effect_allele=labels["other_allele"],
        other_allele=labels["effect_allele"],
    )
    bg.ld(geno=other, maf=0.05, out=made / "other.h5")
    return other


def test_a_second_cohort_improves_the_score_whichever_alleles_its_panel_counts(bayesgen, made, cohorts):
    def accuracy(weights, column):
        scores = (
            read_tsv(bayesgen("score", "--geno", "g", "--weights", path, "--column", f"weight={name}").stdout)["score"]
            for path, name in ((weights, column), ("two.true_effects.tsv", "trait2"))
        )
        return np.corrcoef(*scores)[0, 1]

    length = "--iterations", 400, "--chains", 2
    bayesgen("polygenic", *COHORTS, "other.h5", *length, "--out", "joint", status=SHORT)
    bayesgen("polygenic", "--sumstats", "two.trait2.tsv", "--ld", "other.h5", *length, "--out", "alone", status=SHORT)
    assert accuracy("joint.effects.tsv", "beta:two.trait2") > accuracy("alone.effects.tsv", "beta") + 0.02
    summary = dict(read_tsv(made / "joint.summary.tsv").select("parameter", "estimate").rows())
    assert summary["h2:two.trait1"] == pytest.approx(0.1, abs=0.04) and summary["rg:two.trait1:two.trait2"] > 0.6
    effects = read_tsv(made / "joint.effects.tsv")
    assert (
        effects.filter(~pl.col("variant").is_in(cohorts.variants["variant"].implode()))["beta:two.trait2"] == 0
    ).all()
    bayesgen("report", "joint")


def test_cohorts_give_one_result_from_shards_a_config_file_and_python(bayesgen, made, cohorts, tmp_path):
    length = "--iterations", 40, "--chains", 2
    whole = bayesgen("polygenic", *COHORTS, "other.h5", *length, status=SHORT).stdout
    (tmp_path / "fit.toml").write_text('cohort = [["two.trait1.tsv", "ld.h5"], ["two.trait2.tsv", "other.h5"]]')
    for shard in ("1/2", "2/2"):
        bayesgen("polygenic", "--config", tmp_path / "fit.toml", *length, "--shard", shard, "--out", tmp_path / "cut")
    bayesgen("merge", tmp_path / "cut", status=SHORT)
    assert (tmp_path / "cut.effects.tsv").read_text() == whole
    pairs = [(read_tsv(made / "two.trait1.tsv"), bg.read_ld("ld.h5")), ("two.trait2.tsv", "other.h5")]
    try:
        result = bg.polygenic(cohort=pairs, iterations=40, chains=2)
    except bg.FitError as error:
        result = error.result
    np.testing.assert_allclose(result.tables["effects"]["beta"], read_tsv(whole)["beta"], rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("source", [("--sumstats", "two.trait1.tsv", "--ld", "ld.h5"), (*COHORTS, "ld.h5")])
def test_only_the_targets_variants_are_fitted(bayesgen, made, cohorts, source):
    bayesgen("import", "g", "--region", "1:1-100000000000", "--maf", 0.1, "--out", "target.h5")
    bayesgen("polygenic", *source, "--target", "target.h5", "--iterations", 20, "--out", "aimed", status=SHORT)
    wanted, fitted = bg.read_genotypes("target.h5").variants["variant"], read_tsv(made / "aimed.effects.tsv")["variant"]
    assert fitted.is_in(wanted.implode()).all() and fitted.len() > 0.9 * wanted.len()
    assert read_tsv(made / "aimed.dropped.tsv")["reason"].str.contains("not in --target").any()
    assert f"variants_analysed\t{fitted.len()}" in bayesgen("check", *source, "--target", "target.h5").stdout


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ((), "from 2 to 20 times"),
        (("--cohort", "two.trait2.tsv", "ld.h5", "--cv", 3), "--cv is for one study"),
        (("--cohort", "two.trait2.tsv", "ld.h5", "--model", "bslmm"), "is for one study"),
        (("--cohort", "two.trait2.tsv"), "requires 2 arguments"),
        (("--cohort", "two.trait1.tsv", "ld.h5"), "twice"),
    ],
)
def test_a_request_that_cohorts_cannot_meet_is_refused(bayesgen, cohorts, more, message):
    assert message in bayesgen("polygenic", "--cohort", "two.trait1.tsv", "ld.h5", *more, status=2).stderr


VARIATIONAL = "polygenic", "--sumstats", "s.trait1.tsv", "--ld", "ld.h5", "--inference", "variational"


def test_a_variational_fit_gives_the_samplers_score_without_h2(bayesgen, made, tmp_path):
    bayesgen(*VARIATIONAL, "--out", tmp_path / "fit")
    sampled = bayesgen(*FIT[:3], "--sumstats", "s.trait1.tsv", "--iterations", 400, "--chains", 1, status=SHORT)
    (tmp_path / "sampled.tsv").write_text(sampled.stdout)
    found, expected = (
        read_tsv(bayesgen("score", "--geno", "g", "--weights", tmp_path / name).stdout)["score"]
        for name in ("fit.effects.tsv", "sampled.tsv")
    )
    assert np.corrcoef(found, expected)[0, 1] > 0.98
    assert np.polyfit(found, expected, 1)[0] == pytest.approx(1, abs=0.05)
    assert not (tmp_path / "fit.summary.tsv").exists() and not read_tsv(tmp_path / "fit.effects.tsv")["pip"].count()
    bayesgen("report", tmp_path / "fit")
    assert "Opper M" in next(tmp_path.glob("*.html")).read_text()
    in_python = bg.polygenic(sumstats="s.trait1.tsv", ld="ld.h5", inference="variational", threads=2)
    np.testing.assert_allclose(
        in_python.tables["effects"]["beta"], read_tsv(tmp_path / "fit.effects.tsv")["beta"], 1e-5
    )


def test_a_variational_fit_takes_folds_annotations_a_target_and_tags(bayesgen, tmp_path):
    more = "--model", "sbayesrc,bayesb", "--pi", 0.1, "--annot", "g.annot.tsv", "--target", "g", "--tag-r2", 0.9
    bayesgen(*VARIATIONAL, *more, "--cv", 2, "--out", tmp_path / "fit")
    assert read_tsv(tmp_path / "fit.accuracy.tsv")["r"].min() > 0.25 and (tmp_path / "fit.effects.tsv").exists()
    assert "iterations_assumed" not in bayesgen("check", *VARIATIONAL).stdout


def test_a_variational_fit_runs_as_a_shard(bayesgen, tmp_path):
    for shard in ("1/2", "2/2"):
        bayesgen(*VARIATIONAL, "--shard", shard, "--out", tmp_path / "fit")
    bayesgen("merge", tmp_path / "fit")
    assert (tmp_path / "fit.effects.tsv").read_text() == bayesgen(*VARIATIONAL).stdout


def test_a_variational_fit_that_diverges_or_is_asked_for_h2_fails(bayesgen, made, tmp_path):
    table = read_tsv(made / "s.trait1.tsv")
    table.with_columns(pl.col("beta", "z") * 4).write_csv(tmp_path / "s.csv")
    failed = bayesgen("polygenic", "--sumstats", tmp_path / "s.csv", *VARIATIONAL[3:], "--in-sample", status=3)
    assert "does not fit the study" in failed.stderr
    assert "does not estimate" in bayesgen(*VARIATIONAL, "--pop-prev", 0.1, status=2).stderr
    assert "on genotypes" in bayesgen(*VARIATIONAL, "--solver", "exact", status=2).stderr
