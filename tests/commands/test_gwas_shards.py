import tracemalloc
from pathlib import Path

import pytest

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.execution import spool
from bayesgen_cli.lmm.grm import DenseGrm
from bayesgen_cli.models.gwas import analysis, exact, null_fit, scan
from tests.support import read_tsv

OUTBRED, INBRED = "gwas --geno in/s --pheno in/mixed.tsv", "gwas --geno in/lines --pheno in/lines.pheno.tsv"
RUNS = {
    "traits with different gaps": f"{OUTBRED} --all-traits --pcs 2 --permutations 20",
    "one kinship": f"{OUTBRED} --trait trait1,case --no-loco --permutations 20",
    "iterative": f"{OUTBRED} --trait trait1,trait2 --solver iterative --permutations 20",
    "variational": "gwas --geno in/wide --pheno in/wide.pheno.tsv --solver variational --permutations 20",
    "logistic": f"{OUTBRED} --trait case --method logistic",
    "haplotypes": f"{INBRED} --haplotype-window 3 --region 1 --region 2",
}


@pytest.fixture(scope="module")
def inputs(bayesgen, tmp_path_factory):
    folder, size = tmp_path_factory.mktemp("inputs"), ["--samples", 120, "--variants", 1500, "--chromosomes", 3]
    bayesgen("simulate", "structured", *size, "--traits", 3, "--missing-rate", 0.01, "--out", folder / "s")
    bayesgen("simulate", "structured", *size, "--inbred", "--prevalence", 0.3, "--out", folder / "lines")
    bayesgen(
        "simulate", "structured", "--samples", 200, "--variants", 3000, "--chromosomes", 2, "--out", folder / "wide"
    )
    pheno = read_tsv(folder / "s.pheno.tsv")
    pheno = pheno.with_columns(pheno["trait3"].scatter([0, 5], None), case=(pheno["trait1"] > 0).cast(int))
    pheno.write_csv(folder / "mixed.tsv", separator="\t")
    return folder


@pytest.fixture(autouse=True)
def folder(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").symlink_to(inputs)
    monkeypatch.setattr(scan, "_PERMUTED_TOGETHER", 400)
    monkeypatch.setattr(null_fit, "_UNIT_SIZE", 300)


def tables(prefix):
    return {path.name.removeprefix(prefix): path.read_bytes() for path in Path().glob(f"{prefix}.*.tsv")}


@pytest.fixture
def merged(bayesgen, monkeypatch):
    """Checks that a merge, which may test nothing itself, writes the whole run's tables."""

    def run(line, status=0):
        bayesgen(*line.split(), "--threads", 2, "--out", "whole", status=status)
        for number in (2, 1):
            bayesgen(*line.split(), "--threads", 1, f"--shard={number}/2", "--out", "cut")
        assert not tables("cut")
        monkeypatch.setattr(scan.Pass, "_test_unit", None)
        outcome = bayesgen("merge", "cut", status=status)
        assert tables("whole") and tables("whole") == tables("cut")
        return outcome.stderr

    return run


@pytest.mark.parametrize("name", RUNS)
def test_merged_shards_are_the_whole_run(merged, name):
    merged(RUNS[name])


def test_a_shard_decomposes_only_its_own_chromosome(bayesgen, monkeypatch):
    parts, without = [], DenseGrm.without
    monkeypatch.setattr(DenseGrm, "without", lambda kinship, part: parts.append(part) or without(kinship, part))
    bayesgen(*OUTBRED.split(), "--trait", "trait1", "--shard", "2/3", "--out", "cut")
    assert [part for part in parts if part >= 0] == [1]


def test_a_trait_that_fails_on_one_chromosome_is_lost_alone(merged, monkeypatch):
    def fail(model, trait, whole, group, refit=exact.ExactTests._refit_logistic):
        if group == 1:
            raise InputError("it diverged.")
        return refit(model, trait, whole, group)

    monkeypatch.setattr(exact.ExactTests, "_refit_logistic", fail)
    assert "'case' was not tested: it diverged" in merged(f"{OUTBRED} --trait case,trait1", status=3)


def test_shards_change_solver_as_the_whole_run_does(merged, monkeypatch):
    monkeypatch.setattr("bayesgen_cli.models.gwas.cohort.EXACT_UP_TO", 10)
    monkeypatch.setattr(analysis, "MAX_CALIBRATION_ERROR", 0)
    assert "the exact one takes over" in merged(f"{OUTBRED} --trait trait1,trait2")


def test_a_damaged_shard_is_not_taken_for_a_failed_trait(bayesgen):
    bayesgen(*OUTBRED.split(), "--all-traits", "--shard", "1/1", "--out", "cut")
    (shard := Path("cut.shard-1-of-1")).write_bytes(shard.read_bytes()[:-9])
    assert "the shard is damaged" in bayesgen("merge", "cut", status=1).stderr and not tables("cut")


def test_a_spool_on_disk_gives_the_same_tables(bayesgen, monkeypatch):
    line = f"{OUTBRED} --all-traits --method linear".split()
    bayesgen(*line, "--out", "memory")
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 1000)
    bayesgen(*line, "--out", "disk")
    assert tables("memory") and tables("memory") == tables("disk")


def test_a_merge_holds_one_trait_at_a_time(bayesgen, monkeypatch):
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 1000)
    monkeypatch.setattr(scan.Pass, "_block_size", lambda self, packed: 1000)
    bayesgen("simulate", "structured", "--samples", 40, "--variants", 20_000, "--traits", 30, "--out", "many")
    line = "gwas --geno many --pheno many.pheno.tsv --all-traits --method linear --shard 1/1 --out cut"
    bayesgen(*line.split())
    tracemalloc.start()
    bayesgen("merge", "cut")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # The four numbers of every test would take this much.
    assert peak < 30 * 20_000 * 4 * 8
    assert read_tsv(Path("cut.assoc.tsv"))["trait"].n_unique() == 30
