import json

import numpy as np
import polars as pl
import pytest

from bayesgen_cli.io.genotypes import read_genotypes
from tests.support import read_tsv
from tests.test_docs import ROOT, run_all

INPUTS = "gwas --geno s --pheno s.pheno.tsv --covar s.covar.tsv"


@pytest.fixture(scope="module")
def folder(bayesgen, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gwas")
    size = ["--samples", 400, "--variants", 1500, "--chromosomes", 3]
    bayesgen("simulate", "structured", *size, "--traits", 2, "--causal", 2, "--h2", 0.5, "--out", folder / "s")
    bayesgen("simulate", "structured", *size, "--inbred", "--prevalence", 0.1, "--out", folder / "lines")
    bayesgen("ld", "--geno", folder / "s", "--out", folder / "ld.h5")
    pheno = read_tsv(folder / "s.pheno.tsv").with_columns(same=1, label=pl.col("IID"))
    pheno.write_csv(folder / "odd.tsv", separator="\t")
    return folder


@pytest.fixture
def run(bayesgen, folder, monkeypatch):
    monkeypatch.chdir(folder)
    return lambda line, **options: bayesgen(*line.split(), **options)


def test_the_strongest_causal_variant_is_found_and_other_commands_take_the_output(run, folder):
    printed = run(f"{INPUTS} --trait trait1").stdout
    assoc = read_tsv(printed)
    assert assoc.columns[:11] == "variant chrom pos effect_allele other_allele freq beta se z p n".split()  # noqa: SIM905
    best = assoc.sort("p").head(1).join(read_tsv(folder / "s.true_effects.tsv").filter(trait="trait1"), "variant")
    assert abs(best["beta"][0] - best["beta_right"][0]) < 4 * best["se"][0]
    mapped = read_tsv(run("finemap --sumstats - --ld ld.h5 --method wakefield", stdin=printed).stdout)
    assert mapped.filter(variant=best["variant"][0])["pip"][0] > 0.9
    assert "intercept" in run("ldsc h2 --sumstats - --ld ld.h5", stdin=printed).stdout


def test_one_trait_of_many_can_be_picked_downstream(run):
    run(f"{INPUTS} --all-traits --out both")
    picked, alone = run("sumstats both.assoc.tsv --study trait2").stdout, run(f"{INPUTS} --trait trait2").stdout
    np.testing.assert_allclose(read_tsv(picked)["beta"], read_tsv(alone)["beta"], rtol=1e-5)


def test_a_trait_that_fails_leaves_the_others_and_status_3(run, folder):
    outcome = run("gwas --geno s --pheno odd.tsv --trait same,trait1 --method linear --out part", status=3)
    assert "'same' was not tested" in outcome.stderr
    assert set(read_tsv(folder / "part.assoc.tsv")["trait"]) == {"trait1"}


def test_the_report_shows_each_correction(run, folder):
    options = "--pcs 2 --genomic-control --permutations 20 --haplotype-window 3"
    run(f"gwas --geno lines --pheno lines.pheno.tsv {options} --out all")
    run("report all")
    page = (folder / "all.html").read_text()
    for words in ("No correction", "Principal components", "Mixed model", "Genomic control", "each fragment"):
        assert words in page
    assert page.count("<img") == 3
    assert "zhou2018" in json.loads((folder / "all.json").read_text())["methods"]["citations"]


def test_check_says_what_would_be_done(run):
    found = dict(read_tsv(run("check gwas --geno lines --pheno lines.pheno.tsv").stdout)["item", "value"].rows())
    assert [found[item] for item in ("inbred", "cases", "solver", "chromosomes_left_out")] == [
        "yes",
        "40",
        "exact",
        "3",
    ]


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        ("", 1, "Choose one with --trait"),
        ("--trait same", 1, "constant"),
        ("--trait trait1 --covar-names label", 1, "too few samples"),
        ("--trait trait1 --method logistic", 1, "not binary"),
        ("--trait trait1 --kinship none", 1, "no such file"),
        ("--trait trait1 --haplotype-window 4", 1, "not inbred"),
        ("--trait trait1 --region 9", 1, "no chromosome matches"),
        ("--trait trait1 --min-carriers 999", 1, "under --min-carriers 999"),
        ("--trait trait1 --all-traits", 2, "contradicts"),
        ("--trait trait1 --firth always", 2, "only for --method logistic"),
        ("--trait trait1 --method linear --no-loco", 2, "only for --method lmm"),
        ("--trait trait1 --method rank --kinship k", 2, "only for --method lmm and --pcs"),
        ("--trait trait1 --binary-model linear", 2, "only for binary traits"),
        ("--trait trait1 --permutations 5", 2, "19 to"),
    ],
)
def test_bad_input_names_its_cause(run, folder, options, status, cause):
    assert cause in run(f"gwas --geno s --pheno odd.tsv {options} --out bad", status=status).stderr
    assert not list(folder.glob("bad*"))


def test_the_config_runs(bayesgen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_all(bayesgen, (ROOT / "configs" / "gwas.toml").read_text(), prefix="# ")
    assert "p_permutation" in (tmp_path / "scan.summary.tsv").read_text()


def test_many_traits_with_their_own_gaps_give_few_lines_of_drops(run, folder, rng):
    pheno = read_tsv(folder / "s.pheno.tsv")
    gappy = {f"y{k}": pheno["trait1"].clone().scatter(np.flatnonzero(rng.random(400) < 0.3), None) for k in range(6)}
    pheno.select("FID", "IID", **gappy).write_csv(folder / "gappy.tsv", separator="\t")
    run("gwas --geno s --pheno gappy.tsv --all-traits --method linear --out gappy")
    reasons = set(read_tsv(folder / "gappy.dropped.tsv").filter(kind="sample")["reason"]) - {"no phenotype"}
    assert reasons == {f"no phenotype, for {whom}" for whom in (*gappy, "several of the traits")}


def test_simulated_populations_drift_by_fst_and_sibs_share_half(bayesgen, tmp_path):
    bayesgen("simulate", "structured", "--samples", 1600, "--variants", 2000, "--fst", 0.2, "--out", tmp_path / "s")
    counts = read_genotypes(tmp_path / "s").to_array().reshape(4, 400, -1)
    freq = counts.mean(axis=1) / 2
    between, within = freq.var(axis=0, ddof=1).sum(), (freq * (1 - freq)).mean(axis=0).sum()
    assert between / (between + within) == pytest.approx(0.2, abs=0.018)
    centred = counts - 2 * freq[:, None]
    assert np.mean(centred[:, ::2] * centred[:, 1::2]) / centred.var() == pytest.approx(0.5, abs=0.02)
