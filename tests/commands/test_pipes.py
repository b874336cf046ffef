"""Every table may come down a pipe, and commands chain."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from tests.support import read_tsv, status_of

INPUTS = """
simulate polygenic --samples 200 --variants 600 --chromosomes 2 --causal 2 --h2 0.7 --out sim
ld --geno sim --max-block 20 --window-variants 10 --out ld.h5
simulate sumstats --ld ld.h5 --n 5000 --traits 2 --polygenicity 0.02 --out gwas
simulate methylation --samples 40 --probes 300 --out blood
simulate histones --marks 3 --sites 200 --out chip
simulate profiles --subjects 60 --out survey
simulate studies --variants 100 --out study
simulate alignment --length 2000 --out apes
simulate coalescent --samples 10 --out sample
"""
BRIEF = "--chains 1 --iterations 8"
FIT = f"polygenic --geno sim --pheno <sim.pheno.tsv {BRIEF}"
# Each file marked with < is piped in turn.
RUNS = [
    f"{FIT} --covar <sim.covar.tsv --keep <people.txt --exclude <few.txt --model bayesrc --annot <sim.annot.tsv",
    f"{FIT} --folds <folds.tsv --remove <few_people.txt --extract <most.txt --info-scores <values.tsv --model bayesc",
    f"polygenic --geno <markers.tsv --pheno sim.pheno.tsv {BRIEF} --model bayesc --ld-weights <values.tsv",
    f"polygenic --sumstats <gwas.trait1.tsv --ld ld.h5 {BRIEF}",
    "score --geno sim --weights <sim.true_effects.tsv",
    "sumstats <gwas.trait1.tsv --merge-alleles <alleles.txt",
    "ldsc scores --geno sim --annot <sim.annot.tsv --print-snps <most.txt",
    "ldsc scores --geno sim --annot <regions.bed",
    "ldsc rg --sumstats <gwas.trait1.tsv --sumstats gwas.trait2.tsv --ld ld.h5 --n-blocks 10",
    "ldsc h2 --sumstats gwas.trait1.tsv --ld ld.h5 --n-blocks 10 --annot <sim.annot.tsv",
    "finemap --sumstats <gwas.trait1.tsv --ld ld.h5 --scores <values.tsv",
    "finemap --sumstats locus.tsv --ld <locus.ld --ld-variants <locus.bim",
    "gwas --geno sim --pheno <sim.pheno.tsv --covar <sim.covar.tsv --kinship <kinship.tsv",
    "meta <study.study1.tsv study.study2.tsv",
    "meta study.study1.tsv study.study2.tsv study.study3.tsv --moderators <study.moderators.tsv",
    f"profile --data <survey.data.tsv --outcome outcome --ignore age {BRIEF}",
    "refree-ewas --methylation <blood.betas.tsv --pheno <blood.pheno.tsv --trait case --annotation "
    "<blood.annotation.tsv --reference <blood.reference.tsv",
    f"histone-net --counts <chip.counts.tsv --known-edges <edges.txt {BRIEF}",
    f"histone-net --binary <chip.binary.tsv {BRIEF}",
    "abc --alignment <sample.fa --method rejection --simulations 2000 --draws 100",
    "abc --observed <observed.tsv --method rejection --simulations 2000 --draws 100",
    "subst-em --alignment <apes.fa --tree <apes.nwk",
]
CASES = [(line, word) for line in RUNS for word in line.split() if word.startswith("<")]
PROGRAM = f"{sys.executable} -m bayesgen_cli"


@pytest.fixture(scope="module")
def inputs(bayesgen, tmp_path_factory):
    from bayesgen_cli.io.genotypes import read_genotypes

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("inputs"))
        for line in INPUTS.strip().splitlines():
            bayesgen(*line.split())
        genotypes = read_genotypes(["sim"])
        people, variants, counts = genotypes.samples["iid"], genotypes.variants, genotypes.to_array()
        ids, study = variants["variant"], read_tsv(bayesgen("gwas", "--geno", "sim", "--method", "linear").stdout)
        locus, centred = study.head(30), counts - counts.mean(axis=0)
        rows = [ids.index_of(name) for name in locus["variant"]]
        lists = {"people": people[:150], "few_people": people[:9], "few": ids[:9], "most": ids[9:]}
        for name, values in lists.items():
            Path(f"{name}.txt").write_text("\n".join(values))
        tables = {
            "folds.tsv": pl.DataFrame({"IID": people, "fold": np.arange(200) % 2}),
            "values.tsv": pl.DataFrame({"variant": ids, "score": np.linspace(0.5, 1, ids.len())}),
            "markers.tsv": pl.DataFrame(counts.astype(int), ids.to_list()).insert_column(0, people),
            "kinship.tsv": pl.DataFrame(centred @ centred.T / 600, people.to_list()).insert_column(0, people),
            "alleles.txt": variants.select(SNP="variant", A1="effect_allele", A2="other_allele"),
            "locus.tsv": locus,
        }
        for name, table in tables.items():
            table.write_csv(name, separator="\t")
        Path("locus.bim").write_text("".join(Path("sim.bim").read_text().splitlines(True)[row] for row in rows))
        np.savetxt("locus.ld", np.corrcoef(counts[:, rows].T))
        Path("regions.bed").write_text("chr1\t0\t500000\nchr2\t100000\t900000\n")
        Path("edges.txt").write_text("mark1\tmark2\n")
        Path("observed.tsv").write_text("samples\tsegregating_sites\n10\t12\n")
    return folder


@pytest.fixture(autouse=True)
def folder(inputs, monkeypatch):
    monkeypatch.chdir(inputs)


def shell(line):
    return subprocess.run(["bash", "-o", "pipefail", "-c", line], capture_output=True, text=True, check=True)


def feed(descriptor, data):
    with open(descriptor, "wb") as stream:
        stream.write(data)


@pytest.mark.parametrize(("line", "piped"), CASES, ids=[f"{line.split()[0]} {word}" for line, word in CASES])
def test_a_table_from_a_pipe_is_as_from_a_file(bayesgen, line, piped):
    def run(path, stdin=None):
        words = (path if word == piped else word.lstrip("<") for word in line.split())
        # Some tables are named after their file.
        return (
            read_tsv(bayesgen(*words, status=status_of(line), stdin=stdin).stdout).select(pl.selectors.float()).rows()
        )

    data, (reading, writing) = Path(piped[1:]).read_bytes(), os.pipe()
    expected = run(piped[1:])
    assert expected and run("-", data) == expected
    threading.Thread(target=feed, args=(writing, data), daemon=True).start()
    with open(reading):
        assert run(f"/dev/fd/{reading}") == expected


def test_commands_chain_and_a_closed_pipe_is_quiet():
    data = "--geno sim --pheno sim.pheno.tsv --quiet"
    mapped = read_tsv(shell(f"{PROGRAM} gwas {data} | {PROGRAM} finemap --sumstats - --ld ld.h5").stdout)
    causal = read_tsv(Path("sim.true_effects.tsv")).filter(pl.col("beta") != 0)["variant"]
    assert set(mapped.drop_nulls("credible_set")["variant"]) & set(causal)
    scores = read_tsv(shell(f"{PROGRAM} polygenic {data} --model blup | {PROGRAM} score --geno sim --weights -").stdout)
    truth = scores.join(read_tsv(Path("sim.true_values.tsv")), "iid")
    assert truth.select(pl.corr("score", "genetic_value")).item() > 0.6
    assert shell(f"{PROGRAM} gwas {data} | head -n 1").stderr == ""


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        ("ldsc me", "mediated"),
        ("score --wei", "--weights"),
        ("score --geno s", "file"),
        ("submit -- gw", "gwas"),
        ("submit --cpus 2 -- score --wei", "--weights"),
    ],
)
def test_completion(bayesgen, words, offered):
    assert "_BAYESGEN_COMPLETE=bash_complete" in bayesgen("completion", "bash").stdout
    asked = f"_BAYESGEN_COMPLETE=bash_complete COMP_WORDS='bayesgen {words}' COMP_CWORD={len(words.split())}"
    assert offered in shell(f"{asked} {PROGRAM}").stdout.strip().split(",")
