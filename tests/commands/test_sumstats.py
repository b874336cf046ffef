import gzip
import hashlib
import re
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import yaml
from polars.testing import assert_frame_equal
from scipy.special import log_ndtr

from tests.ld_support import linked_counts, plain_r
from tests.support import read_tsv, write_plink
from tests.test_docs import ROOT, run_all

M = 300


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    counts = linked_counts(rng, 300, M, stickiness=0.97)
    write_plink(tmp_path / "g", counts)
    z = rng.multivariate_normal(np.zeros(M), 4 * plain_r(counts))
    columns = {"SNP": [f"v{j}" for j in range(M)], "CHR": 1, "BP": 100 * np.arange(1, M + 1), "A1": "A", "A2": "G"}
    table = pl.DataFrame(columns | {"FRQ": counts.mean(axis=0) / 2, "BETA": z / 50, "SE": 0.02, "N": 5000})
    table.write_csv("s.csv")
    return table


def turned(study, rows):
    return study.with_columns(BETA=pl.when(pl.Series(rows)).then(-pl.col("BETA")).otherwise("BETA"))


def test_our_table_reads_back_and_p_is_never_0(bayesgen):
    text = (
        "SNP A1 A2 BETA SE P Ncase Ncontrol\na A G -5 0.1 0 10 30\nb A G 4.3 0.1 1e-403 10 30\nc A G 0.1 0.1 0.3 10 30"
    )
    printed = bayesgen("sumstats", "-", stdin=text).stdout
    table = read_tsv(printed)
    assert " ".join(table.columns) == (
        "variant chrom pos effect_allele other_allele freq beta se z p n neg_log10_p case_share n_cases n_controls"
    )
    assert table["p"].to_list() == pytest.approx([1e-300, 1e-300, 0.3], abs=0, rel=1e-9)
    assert table["neg_log10_p"].to_list() == pytest.approx([-(log_ndtr(-50) + np.log(2)) / np.log(10), 403, 0.5228787])
    assert_frame_equal(read_tsv(bayesgen("sumstats", "-", stdin=printed).stdout), table)


def test_no_sample_size(bayesgen, study):
    study.drop("N").write_csv("s.csv")
    outcome = bayesgen("sumstats", "s.csv")
    assert "--n" in outcome.stderr
    assert read_tsv(outcome.stdout)["n"].count() == 0
    for command in ("sumstats s.csv --format ldsc", "check --sumstats s.csv"):
        assert "Give --n" in bayesgen(*command.split(), status=1).stderr


def test_a_few_wrong_signs_are_listed_and_many_stop_the_run(bayesgen, study, rng, tmp_path):
    worst = int(study["BETA"].abs().arg_max())
    turned(study, np.arange(M) == worst).write_csv("one.csv")
    bayesgen("ld", "--geno", "g", "--out", "ld.h5")
    for panel in (("--geno", "g"), ("--ld", "ld.h5")):
        bayesgen("sumstats", "one.csv", *panel, "--out", "o")
        assert read_tsv(tmp_path / "o.outliers.tsv")["variant"].to_list() == [f"v{worst}"]
        assert read_tsv(tmp_path / "o.dropped.tsv")["id"].to_list() == [f"v{worst}"]
        assert read_tsv(tmp_path / "o.sumstats.tsv").height == M - 1
    turned(study, rng.random(M) < 0.5).write_csv("many.csv")
    assert "the signs of z" in bayesgen("check", "--sumstats", "many.csv", "--ld", "ld.h5", status=1).stderr
    bayesgen("sumstats", "many.csv", "--ld", "ld.h5", "--max-outliers", 1)


def test_swapped_shuffled_rows_and_threads_give_the_same_bytes(bayesgen, study, rng):
    swapped = study.with_columns(-pl.col("BETA"), A1=pl.lit("C"), A2=pl.lit("T"), FRQ=1 - pl.col("FRQ"))
    pl.concat([study[::2], swapped[1::2]])[rng.permutation(M)].write_csv("mixed.csv")
    plain = bayesgen("sumstats", "s.csv", "--geno", "g", "--threads", 1).stdout
    assert bayesgen("sumstats", "mixed.csv", "--geno", "g", "--threads", 3).stdout == plain


def test_ldscs_format_with_its_flags(bayesgen, tmp_path):
    rows = ["a A G 1.5 0.0455", "b A T 2 0.1", "c AT A 2 0.1", "d C T 0.5 0.3173", "e A G 2 0.1", "e A C 2 0.1"]
    (tmp_path / "raw").write_text("name x y odds prob\n" + "\n".join(rows))
    (tmp_path / "list").write_text("SNP A1 A2\nd T C\nz A G\na A G\n")
    flags = "--sumstats raw --snp name --a1 x --a2 y --signed-sumstats odds,1 --p prob --N 90 --format ldsc --out m"
    for more, expected in (
        ([], ["a A G 2.0 90.0", "d C T -1.0 90.0"]),
        (["--merge-alleles", "list"], ["d T C 1.0 90.0", "z    ", "a A G 2.0 90.0"]),
    ):
        bayesgen("sumstats", *flags.split(), *more)
        written = gzip.decompress((tmp_path / "m.sumstats.gz").read_bytes()).decode()
        assert written.replace("\t", " ").splitlines() == ["SNP A1 A2 Z N", *expected]
    assert (
        "overwrite an input" in bayesgen("sumstats", "m.sumstats.gz", "--format", "ldsc", "--out", "m", status=1).stderr
    )


def test_gwas_ssf_reads_back(bayesgen, study, tmp_path):
    study.with_columns(pl.col("SNP").str.replace("v", "rs"), CHR=pl.lit("X")).write_csv("s.csv")
    sizes = ["--n-cases", 1000, "--n-controls", 3000]
    assert "--build" in bayesgen("sumstats", "s.csv", "--format", "gwas-ssf", "--out", "d", status=1).stderr
    bayesgen("sumstats", "s.csv", *sizes, "--format", "gwas-ssf", "--build", "hg38", "--out", "d")
    packed, metadata = (
        (tmp_path / "d.tsv.gz").read_bytes(),
        yaml.safe_load((tmp_path / "d.tsv.gz-meta.yaml").read_text()),
    )
    header, first = (line.split("\t") for line in gzip.decompress(packed).decode().splitlines()[:2])
    assert (header[0], header[4], header[7], first[0]) == ("chromosome", "beta", "p_value", "23")
    assert (metadata["data_file_md5sum"], metadata["genome_assembly"]) == (hashlib.md5(packed).hexdigest(), "GRCh38")
    back, direct = (read_tsv(bayesgen("sumstats", *given).stdout) for given in (["d.tsv.gz"], ["s.csv", *sizes]))
    assert_frame_equal(back, direct)


def test_several_studies_have_their_own_names_sizes_and_columns(bayesgen, study, tmp_path):
    (tmp_path / "b").mkdir()
    study.rename({"BETA": "slope"}).write_csv("b/s.csv")
    printed = bayesgen("check", "--sumstats", "s.csv,b/s.csv", "--n", "NA,700", "--column", "2:beta=slope").stdout
    found = {(topic, item): value for topic, item, value in read_tsv(printed).rows()}
    assert (found[f"{tmp_path.name}/s", "n_median"], found["b/s", "n_median"]) == ("5000", "700")
    assert float(found["b/s", "mean_chi2"]) == pytest.approx(((study["BETA"] * 50) ** 2).mean())


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("sumstats", 2, "one FILE"),
        ("sumstats s.csv --n 50,000", 2, "thousands"),
        ("sumstats s.csv --n 0", 2, "not a sample size"),
        ("sumstats s.csv --column size=N", 2, "no role 'size'"),
        ("sumstats s.csv --column 2:n=N", 2, "no such file"),
        ("sumstats s.csv --column beta=B", 1, "no column 'B'"),
        ("sumstats s.csv --study x", 2, "GWAS-VCF"),
        ("sumstats s.csv --maf 0.1", 2, "--maf-min"),
        ("sumstats s.csv --max-outliers 0.1", 2, "needs --ld"),
        ("sumstats s.csv --merge-alleles g.bim", 1, "SNP, A1 and A2"),
        ("sumstats absent", 1, "No such file"),
        ("check", 2, "--geno or --sumstats"),
        ("check --sumstats s.csv --pheno p.tsv", 2, "one run at a time"),
    ],
)
def test_refusals(bayesgen, arguments, status, message):
    assert message in bayesgen(*arguments.split(), status=status).stderr


def test_reading_needs_neither_numba_nor_scipy():
    command = [sys.executable, "-X", "importtime", "-m", "bayesgen_cli", "sumstats", "s.csv", "--format", "ldsc"]
    assert not re.search("numba|scipy", subprocess.run(command, capture_output=True, text=True, check=True).stderr)


def test_the_config_runs(bayesgen):
    run_all(bayesgen, (ROOT / "configs/sumstats.toml").read_text(), prefix="# ")


@pytest.mark.parametrize(
    ("name", "tolerance"), [("bmd_chr22", 1.1e-3), ("t2d_predicted_chr22", 1.1e-3), ("breast_cancer", 0.15)]
)
def test_munging_agrees_with_ldsc(bayesgen, shared, name, tolerance):
    """The last file's beta and SE have two digits, and ldsc takes z from p."""
    ours = read_tsv(bayesgen("sumstats", shared / f"ldsc-real/{name}.raw.tsv.gz", "--format", "ldsc").stdout)
    theirs = pl.read_csv(shared / f"ldsc-real/{name}.sumstats.gz", separator="\t").select(ours.columns)
    assert_frame_equal(ours, theirs, check_dtypes=False, abs_tol=tolerance, rel_tol=0)


def test_a_panel_of_378_keeps_the_signals_of_a_study_of_450_000(bayesgen, shared):
    folder = shared / "height-chr22"
    printed = bayesgen("sumstats", folder / "ukb_height_chr22.fastGWA.gz", "--geno", folder / "1000G_eur_chr22").stdout
    assert read_tsv(printed).height >= 15_930
    assert (read_tsv(printed)["p"] < 5e-8).sum() == 363
