import json
import os
import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.execution import parts, shards
from bayesgen_cli.io.genotypes import read_genotypes
from tests.support import interrupt_after, overridden, status_of

INPUTS = """
simulate polygenic --samples 300 --variants 1200 --chromosomes 3 --causal 3 --out sim
ld --geno sim --max-block 30 --window-variants 20 --out ld.h5
simulate sumstats --ld ld.h5 --n 20000 --traits 2 --polygenicity 0.01 --out gwas
simulate sumstats --ld ld.h5 --n 5000 --traits 2 --polygenicity 1 --out poly
simulate methylation --samples 40 --probes 400 --out blood
simulate histones --marks 3 --sites 300 --out chip
simulate profiles --subjects 100 --out survey
simulate growth --children 80 --cohorts 1 --out kids
"""
FIT = "polygenic --geno in/sim --pheno in/sim.pheno.tsv"
STUDY = "--sumstats in/gwas.trait1.tsv --ld in/ld.h5"
POLYGENIC = "--sumstats in/poly.trait1.tsv --ld in/ld.h5"
BRIEF = "--chains 3 --iterations 40"
RUNS = {
    "chains": f"{FIT} {BRIEF}",
    "chains that go on together": f"{FIT} --model lasso --chains 2 --burn-in 20 --max-iterations 6000",
    "no chains": f"{FIT} --model blup",
    "folds": f"{FIT} {BRIEF} --cv 3 --model bayesr,blup",
    "summary chains": f"polygenic {STUDY} {BRIEF}",
    "summary folds": f"polygenic {STUDY} {BRIEF} --cv 3",
    "loci": f"finemap {STUDY} --flank-kb 100",
    "sampled loci": f"finemap {STUDY} --flank-kb 100 --method ng {BRIEF}",
    "gwas": "gwas --geno in/sim --pheno in/sim.pheno.tsv --permutations 20",
    "ld": "ld --geno in/sim --eigen",
    "scores": "ldsc scores --geno in/sim",
    "hdl": f"ldsc h2 {POLYGENIC} --method hdl",
    "ldak": f"ldsc h2 {POLYGENIC} --method ldak",
    "rg": f"ldsc rg {POLYGENIC} --sumstats in/poly.trait2.tsv --method hdl",
    "local": f"ldsc local {STUDY}",
    "effect sizes": f"ldsc effect-sizes {POLYGENIC} --n-blocks 10",
    "genes": f"ldsc mediated {STUDY} --expression in/genes.tsv --geno in/sim --cis-kb 50 --bins 1 --n-blocks 10",
    "centiles": "growth lms --data in/kids.data.tsv --column genotype=none --bootstraps 20",
    "score": "score --geno in/sim --weights in/sim.true_effects.tsv",
    "bootstraps": "refree-ewas --methylation in/blood.betas.tsv --pheno in/blood.pheno.tsv --trait case "
    "--method published --bootstraps 60",
    "two conditions": f"histone-net --counts in/chip.counts.tsv --versus in/chip.counts.tsv {BRIEF}",
    "profile": f"profile --data in/survey.data.tsv --outcome outcome --confounders age {BRIEF}",
}
SMALL = shlex.split(RUNS["chains"])
ALONE = ("--shard", "1/1", "--out", "cut")


@pytest.fixture(scope="module")
def inputs(bayesgen, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("inputs"))
        for line in INPUTS.strip().splitlines():
            bayesgen(*line.split())
        genotypes, rng = read_genotypes(["sim"]), np.random.default_rng(1)
        levels = genotypes.to_array()[:, ::30].T + rng.normal(size=(40, 300))
        genes = genotypes.variants[::30].select(gene="variant", chrom="chrom", pos="pos")
        genes.hstack(pl.DataFrame(levels, genotypes.samples["iid"].to_list())).write_csv("genes.tsv", separator="\t")
    return folder


@pytest.fixture(autouse=True)
def folder(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").symlink_to(inputs)


def results(prefix):
    files = (path for path in Path().glob(f"{prefix}*") if not (path.suffix == ".json" or ".shard-" in path.name))
    return {path.name.removeprefix(prefix): path.read_bytes() for path in files if path.suffix != ".gz"}


def run_shards(bayesgen, numbers, count, *more):
    for number in numbers:
        bayesgen(*overridden(SMALL, *more), "--shard", f"{number}/{count}", "--out", "cut")


@pytest.mark.parametrize("name", RUNS)
def test_merged_shards_are_the_whole_run(bayesgen, name):
    command = shlex.split(RUNS[name])
    bayesgen(*command, "--out", "whole", status=(status := status_of(command)))
    for number in (2, 1):
        assert f"Shard {number} of 2 has" in bayesgen(*command, f"--shard={number}/2", "--out", "cut").stderr
    assert not results("cut")
    bayesgen("merge", "cut", status=status)
    whole, cut = results("whole"), results("cut")
    assert whole.keys() == cut.keys() and [name for name in whole if whole[name] != cut[name]] == []


def test_a_merge_samples_nothing_again_and_works_from_another_folder(bayesgen, monkeypatch, tmp_path):
    run_shards(bayesgen, range(1, 6), 5)
    monkeypatch.setattr("bayesgen_cli.inference.chains._Run._take_turn", None)
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    bayesgen("merge", "../cut", "--clean", status=3)
    assert (tmp_path / "cut.effects.tsv").exists() and not list(tmp_path.glob("*shard*"))


def test_a_shard_goes_on_where_it_was_stopped(bayesgen):
    command = [*shlex.split(RUNS["folds"]), "--checkpoint-seconds", 0, "--threads", 1]
    bayesgen(*command, "--out", "whole", status=3)
    with interrupt_after(60):
        bayesgen(*command, "--shard", "1/1", "--out", "cut", status=130)
    Path("cut.shard-1-of-1.unfinished/units-000000001.h5").write_bytes(b"half a batch, cut off by the kill")
    assert "settings" in bayesgen(*command, "--shard", "1/1", "--out", "cut", "--seed", 2, status=1).stderr
    messages = bayesgen(*command, "--shard", "1/1", "--out", "cut").stderr
    assert "after 1 of its units" in messages and "Resuming bayesr, fold 2" in messages
    bayesgen("merge", "cut", status=3)
    assert results("whole") == results("cut")


def test_a_shard_that_saved_nothing_starts_afresh(bayesgen):
    with interrupt_after(3):
        bayesgen(*SMALL, "--shard", "1/1", "--out", "cut", "--seed", 2, status=130)
    assert Path("cut.shard-1-of-1.unfinished").exists()
    run_shards(bayesgen, [1], 1)


@pytest.mark.parametrize("prefix", [".//cut", "-cut", "a [1]*"])
def test_odd_prefixes_and_a_config(bayesgen, prefix):
    Path("c.toml").write_text(f'geno = "in/sim"\nweights = "in/sim.true_effects.tsv"\nout = "{prefix}"')
    for number in (1, 2):
        bayesgen("score", "--config", "c.toml", "--shard", f"{number}/2")
    bayesgen("merge", "--", prefix)
    assert Path(f"{prefix}.scores.tsv").read_text() == bayesgen(*RUNS["score"].split()).stdout


def test_a_changed_config_is_refused_though_it_leads_past_the_loop(bayesgen):
    Path("c.toml").write_text('method = "hdl"')
    bayesgen("ldsc", "rg", *STUDY.split(), "--sumstats", "in/gwas.trait2.tsv", "--config", "c.toml", *ALONE)
    Path("c.toml").write_text("n-blocks = 10")
    assert "changed after" in bayesgen("merge", "cut", "--clean", status=1).stderr
    assert Path("cut.shard-1-of-1").exists() and not results("cut")


def test_an_interrupted_merge_goes_on(bayesgen):
    command = [*shlex.split(RUNS["chains that go on together"]), "--checkpoint-seconds", 0]
    bayesgen(*command, "--out", "whole")
    bayesgen(*command, *ALONE)
    with interrupt_after(20):
        bayesgen("merge", "cut", "--clean", status=130)
    bayesgen("merge", "cut", "--clean")
    assert results("whole") == results("cut")


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[-100] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda run, path: path.unlink(), "missing or unfinished: '2/3'"),
        (lambda run, path: path.write_bytes(Path("cut.shard-1-of-3").read_bytes()), "2-of-3: this repeats shard 1"),
        (lambda run, path: run([1], 2), "shards of 2 and of 3"),
        (
            lambda run, path: run([1], 3, "--seed", 5),
            "cut.shard-1-of-3: unlike the other shards in the settings ('--seed')",
        ),
        (lambda run, path: flip_a_byte(path), "2-of-3: the shard is damaged"),
        (lambda run, path: path.write_bytes(path.read_bytes()[:-9]), "2-of-3: the shard is damaged"),
        (lambda run, path: path.write_text("notes"), "2-of-3: the shard is damaged"),
        (lambda run, path: Path("y.tsv").write_text(Path("y.tsv").read_text()[:-2]), "the inputs ('y.tsv') changed"),
    ],
)
def test_a_merge_names_what_is_wrong(bayesgen, spoil, message):
    Path("y.tsv").write_text(Path("in/sim.pheno.tsv").read_text())

    def run(numbers, count, *more):
        run_shards(bayesgen, numbers, count, "--pheno", "y.tsv", *more)

    run([1, 2, 3], 3)
    spoil(run, Path("cut.shard-2-of-3"))
    assert message in bayesgen("merge", "cut", status=1).stderr and not results("cut")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--shard 0/3 --out x", "I/N"),
        ("--shard 4/3 --out x", "I/N"),
        ("--shard 1/3", "needs --out"),
        ("--shard 1/3 --out x --pheno -", "is a stream"),
    ],
)
def test_bad_usage(bayesgen, options, message):
    assert (
        message
        in bayesgen(*overridden(SMALL, *options.split()), status=2, stdin=Path("in/sim.pheno.tsv").read_text()).stderr
    )


@pytest.mark.parametrize("thing", [os.getcwd, parts.read_header, Path("x"), {1, 2}])
def test_a_shard_holds_only_data(thing):
    with pytest.raises(TypeError, match="not plain data"), parts.create(Path("part"), {}) as file:
        parts.put(file, "value", thing)
    assert not Path("part").exists()


@pytest.mark.parametrize("kind", [("pathlib", "Path"), ("bayesgen_cli.execution.parts", "read_header")])
def test_a_shard_builds_only_our_own_records(kind):
    with parts.create(Path("part"), {}) as file:
        file["value/layout"] = np.frombuffer(json.dumps({"record": [*kind, {}]}).encode(), np.uint8)
    with pytest.raises(InputError, match="damaged"):
        parts.get(Path("part"), "value")


def test_a_merge_runs_only_a_command_that_writes_shards(bayesgen):
    run_shards(bayesgen, [1], 1)
    path = Path("cut.shard-1-of-1")
    with parts.create(path, parts.read_header(path) | {"analysis": "simulate genotypes"}):
        pass
    assert "which writes no shards" in bayesgen("merge", "cut", status=1).stderr
    assert not Path("cut.bed").exists()


def test_shards_start_from_the_saved_preparation(bayesgen, monkeypatch):
    command = shlex.split(RUNS["gwas"])
    bayesgen(*command, "--out", "whole")
    bayesgen(*command, "--shard", "prepare", "--out", "cut")
    assert list(Path("cut.shard-prepared").iterdir()) and not results("cut")
    once, computed = shards._SavedPreparation.once, []

    def recording(self, name, compute):
        return once(self, name, lambda: computed.append(name) or compute())

    monkeypatch.setattr(shards._SavedPreparation, "once", recording)
    for number in (1, 2):
        assert "cut.shard-prepared" in bayesgen(*command, "--shard", f"{number}/2", "--out", "cut").stderr
    bayesgen("merge", "cut")
    assert computed == [] and results("whole") == results("cut") and not Path("cut.shard-prepared").exists()


def test_a_preparation_of_other_settings_is_not_used(bayesgen):
    command = shlex.split(RUNS["gwas"])
    bayesgen(*command, "--maf", 0.2, "--shard", "prepare", "--out", "cut")
    bayesgen(*command, *ALONE)
    bayesgen("merge", "cut")
    bayesgen(*command, "--out", "whole")
    assert results("whole") == results("cut")
