"""Wrong signs, mislabelled alleles and genome builds, on every route that a study takes."""

import gzip
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import yaml

from tests.finemap_support import swapped
from tests.support import read_tsv, write_plink

N, BLOCKS, SIZE = 400, 200, 8
M = BLOCKS * SIZE
SCORES = "--ref-ld plain --w-ld plain --n-blocks 20"


@pytest.fixture(scope="module")
def folder(bayesgen, tmp_path_factory):
    """Blocks of close proxies. As in real data, A is the minor allele of all of a block, or of none, but for a few."""
    folder, rng = tmp_path_factory.mktemp("alleles"), np.random.default_rng(3)
    freq = rng.uniform(0.06, 0.4, BLOCKS)
    tags = np.repeat(rng.random((2, N, BLOCKS)) < freq, SIZE, axis=2)
    redrawn = rng.random(tags.shape) < np.repeat(rng.choice([0.02, 0.5], BLOCKS, p=[0.6, 0.4]), SIZE)
    counts = np.where(redrawn, rng.random(tags.shape) < np.repeat(freq, SIZE), tags).sum(axis=0)
    counts = np.where(np.repeat(rng.random(BLOCKS) < 0.25, SIZE) ^ (rng.random(M) < 0.06), 2 - counts, counts)
    write_plink(folder / "g", counts)
    bayesgen("ld", "--geno", folder / "g", "--window-variants", 16, "--max-block", 64, "--out", folder / "ld.h5")
    bayesgen("ldsc", "scores", "--geno", folder / "g", "--window-variants", 16, "--out", folder / "plain")
    traits = "--traits", 2, "--n", 20000, "--h2", 0.1, "--rg", 0.8
    bayesgen("simulate", "sumstats", "--ld", folder / "ld.h5", *traits, "--out", folder / "gwas")
    return folder


@pytest.fixture
def study(folder, monkeypatch):
    monkeypatch.chdir(folder)
    return read_tsv(folder / "gwas.trait1.tsv").drop("z", "p", "neg_log10_p", strict=False)


@pytest.fixture
def run(bayesgen):
    def run(line, table, status=0):
        table.write_csv("s.tsv", separator="\t", null_value="NA")
        outcome = bayesgen(*line.split(), "--sumstats", "s.tsv", status=status)
        return outcome.stderr if status else outcome.stdout

    return run


def negated(study, rows):
    return study.with_columns(beta=pl.when(rows).then(-pl.col("beta")).otherwise("beta"))


@pytest.mark.parametrize(
    "line",
    [
        "sumstats --ld ld.h5",
        "sumstats --geno g",
        "finemap --ld ld.h5",
        "polygenic --ld ld.h5",
        "polygenic --ld ld.h5 --in-sample",
        "ldsc rg --ld ld.h5 --sumstats gwas.trait2.tsv",
        "ldsc h2 --ld ld.h5 --method hdl",
    ],
)
def test_a_quarter_of_the_signs_wrong_stops_the_run(run, study, rng, line):
    for rows in (pl.Series(rng.random(M) < 0.25), pl.col("freq") > 0.5):
        assert "contradict" in run(line, negated(study, rows), status=1)


def test_a_few_wrong_signs_and_any_order_of_alleles_pass(run, study, rng):
    few = swapped(negated(study, pl.Series(rng.random(M) < 0.01)), rng.random(M) < 0.5)
    assert read_tsv(run("sumstats --ld ld.h5", few)).height > 0.97 * M


def test_the_real_height_study_with_the_minor_alleles_signs_stops(bayesgen, shared, tmp_path):
    folder = shared / "height-chr22"
    table = pl.read_csv(folder / "ukb_height_chr22.fastGWA.gz", separator="\t")
    table.with_columns(pl.col("BETA") * (pl.col("AF1") - 0.5).sign()).write_csv(tmp_path / "s.csv")
    outcome = bayesgen("sumstats", tmp_path / "s.csv", "--geno", folder / "1000G_eur_chr22", status=1)
    assert "pairs of close proxies" in outcome.stderr


def relabelled(study, rows):
    return swapped(study, rows).with_columns(study["freq"], study["beta"])


@pytest.mark.parametrize("line", [f"ldsc rg {SCORES} --sumstats gwas.trait2.tsv", "ldsc h2 --ld ld.h5"])
@pytest.mark.parametrize("share", [0.25, 1])
def test_alleles_that_the_frequencies_contradict_stop_the_run(run, study, rng, line, share):
    assert "of the other allele" in run(line, relabelled(study, rng.random(M) < share), status=1)


def test_rg_is_the_same_with_alleles_swapped_or_a_column_of_mafs(run, study, rng):
    line = f"ldsc rg {SCORES} --sumstats gwas.trait2.tsv"
    folded = study.with_columns(freq=pl.min_horizontal("freq", 1 - pl.col("freq")))
    values = [read_tsv(run(line, one))["rg"].item() for one in (study, swapped(study, rng.random(M) < 0.5), folded)]
    assert values == pytest.approx([values[0]] * 3) and values[0] > 0.5


def test_the_mafs_of_ld_scores_show_another_ancestry(run, study, rng):
    scores = pl.read_csv("plain.l2.ldscore.gz", separator="\t")
    maf = np.minimum(study["freq"], 1 - study["freq"])
    text = scores.select("CHR", "SNP", "BP", pl.Series("MAF", maf), "L2").write_csv(separator="\t")
    Path("maf.l2.ldscore.gz").write_bytes(gzip.compress(text.encode()))
    line = f"ldsc h2 --ref-ld maf --w-ld maf --M {M} --n-blocks 20"
    assert "h2" in run(line, study)
    assert "between ancestries" in run(line, study.with_columns(freq=rng.permutation(maf)), status=1)


def test_positions_are_never_labelled_with_another_build(run, study, tmp_path):
    def exported(options, table):
        run(f"{line} {options}", table)
        positions = pl.read_csv(tmp_path / "o.tsv.gz", separator="\t", infer_schema=False)["base_pair_location"]
        return int(positions[0]), yaml.safe_load((tmp_path / "o.tsv.gz-meta.yaml").read_text())["genome_assembly"]

    line, moved = f"sumstats --format gwas-ssf --out {tmp_path}/o", study.with_columns(pl.col("pos") + 7)
    assert "different genome builds" in run(f"{line} --ld ld.h5 --build GRCh38", moved, status=2)
    assert "different genome builds" in run("finemap --ld ld.h5 --region 1:1-5000", moved, status=2)
    assert exported("--ld ld.h5 --build GRCh37 --column pos=none", moved) == (100, "GRCh37")
    (metadata := Path("s.tsv-meta.yaml")).write_text("genome_assembly: GRCh38")
    try:
        assert exported("--ld ld.h5", moved) == exported("--ld ld.h5 --build GRCh38", moved) == (107, "GRCh38")
        assert exported("--ld ld.h5 --build GRCh37", moved) == (100, "GRCh37")
        assert "not lifted" in run(f"{line} --build GRCh37", moved, status=2)
        assert "Give --build" in run(f"{line} --ld ld.h5", moved.drop("pos"), status=1)
    finally:
        metadata.unlink()


def test_a_study_in_a_file_per_chromosome_takes_a_pattern(bayesgen, run, study, tmp_path):
    for number, part in enumerate(study.iter_slices(M // 2), 1):
        part.write_csv(tmp_path / f"chr{number}.csv")
    assert bayesgen("sumstats", tmp_path / "chr{1..2}.csv").stdout == run("sumstats", study)
