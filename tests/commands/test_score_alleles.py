"""Which allele `score` counts, where a file does not make that plain."""

import shutil
import subprocess

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from bayesgen_cli.io.genotypes import read_genotypes
from tests.io.genotypes.files import vcf_line, vcf_text, write_vcf
from tests.support import read_tsv

CALLS, COPIES_OF_REF = "0/0 0/1 0/2 2/2 1/2", [2, 1, 1, 0, 0]
PLACED = "chr_name chr_position effect_allele other_allele effect_weight\n"


@pytest.fixture
def score(bayesgen, tmp_path):
    def run(genotypes, weights, *more, status=0):
        if isinstance(genotypes, list):
            genotypes = write_vcf(tmp_path / "g.vcf", vcf_text(genotypes))
        outcome = bayesgen("score", "--geno", genotypes, "--weights", "-", *more, stdin=weights, status=status)
        return outcome.stderr if status else read_tsv(outcome.stdout)["score"].to_list()

    return run


@pytest.mark.parametrize("alts", ["A,C", "A,GT", "A,*", "A,<NON_REF>"])
@pytest.mark.parametrize("weights", [PLACED + "1 1 G A 1", "rs1 G 1", "CHR BP A1 beta\n1 1 G 1"])
def test_ref_at_a_multiallelic_site(score, alts, weights):
    assert score([vcf_line(CALLS, alt=alts, name="rs1")], weights) == COPIES_OF_REF


def test_ref_is_counted_alike_on_every_route(score, bayesgen, tmp_path):
    weights, site = PLACED + "1 1 G A 1", vcf_line(CALLS, alt="A,C")
    split = [vcf_line("0/0 0/1 0/0 0/0 1/0", name="a"), vcf_line("0/0 0/0 0/1 1/1 0/1", alt="C", name="c")]
    (tmp_path / "kept").write_text("s2\ns4\n")
    assert score(split, weights) == score([site], weights, "--maf", 0) == COPIES_OF_REF
    assert score([site], PLACED + "1 1 G C 1", "--maf", 0.3) == COPIES_OF_REF
    assert score([site], weights, "--keep", tmp_path / "kept") == [1, 0]
    assert score([site], PLACED + "1 1 A G 1") == [0, 1, 0, 0, 1]
    bayesgen("import", tmp_path / "g.vcf", "--out", tmp_path / "g.h5")
    assert score(tmp_path / "g.h5", weights) == COPIES_OF_REF
    assert_allclose(score([vcf_line("0.2,0.5 1,1", "DS", alt="A,C")], weights), [1.3, 0], atol=0.01)


@pytest.mark.parametrize(("alt", "cells"), [("GT", "0/1 0/1"), ("C", "1/1 1/1")])
def test_another_variant_at_the_same_position_is_not_an_alt_of_the_site(score, alt, cells):
    assert score([vcf_line("0/0 0/1", name="a"), vcf_line(cells, alt=alt, name="b")], PLACED + "1 1 G A 1") == [2, 1]


@pytest.mark.skipif(not shutil.which("plink2"), reason="plink2 is not installed")
def test_ref_counts_as_in_plink2(score, tmp_path):
    ours = score([vcf_line(CALLS, alt="A,C", name="rs1")], "rs1 G 1")
    (tmp_path / "w").write_text("rs1 G 1\n")
    peer = "plink2 --vcf g.vcf --score w no-mean-imputation cols=scoresums --make-pgen --memory 1000 --out peer"
    subprocess.run(peer.split(), cwd=tmp_path, capture_output=True, check=True)
    assert (
        ours == score(tmp_path / "peer.pgen", "rs1 G 1") == read_tsv(tmp_path / "peer.sscore")["SCORE1_SUM"].to_list()
    )


@pytest.mark.parametrize("unspecified", ["<NON_REF>", "<*>"])
def test_a_gvcfs_reference_calls_count(score, unspecified):
    lines = [vcf_line("0/1", alt=f"A,{unspecified}"), vcf_line("0/0", alt=unspecified, pos=2)]
    lines.append(vcf_line("0/0", alt=unspecified, pos=3, info="END=9"))
    assert score(lines, PLACED + "1 1 A G 1\n1 2 G A 0.5\n1 3 T G 7\n1 10 G A 1") == [2]
    assert "inside reference blocks" in score(lines, PLACED + "1 1 A G 1\n1 9 G A 1", status=1)


def test_the_parts_of_a_score_add_up(bayesgen, tmp_path):
    write_vcf(tmp_path / "g.vcf", vcf_text([vcf_line("1/1", name="rs1"), vcf_line("0/1", name="rs2", chrom="2")]))
    (tmp_path / "chr1.txt").write_text("rs1 A 1\n")
    (tmp_path / "chr2.txt").write_text("rs2 A 0.5\n")
    for names in (["chr1.txt", "chr2.txt"], ["chr{1..2}.txt"]):
        given = ["--geno", tmp_path / "g.vcf", *(word for name in names for word in ("--weights", tmp_path / name))]
        assert read_tsv(bayesgen("score", *given).stdout)["score"].to_list() == [2.5]
        assert "weights\tmatched\t2" in bayesgen("check", *given).stdout


def marker_table(path, counts):
    table = pl.DataFrame(counts, [f"snp{j}" for j in range(counts.shape[1])])
    table.select(pl.format("s{}", pl.int_range(pl.len())).alias("id"), pl.all()).write_csv(path)
    return path


def effects_text(counts, beta):
    names = [f"snp{j}" for j in range(beta.size)]
    alleles = {"effect_allele": "COUNTED", "other_allele": "UNCOUNTED"}
    return pl.DataFrame({"variant": names, **alleles, "freq": counts.mean(axis=0) / 2, "beta": beta}).write_csv()


def as_minor(counts):
    return np.where(counts.mean(axis=0) > 1, 2 - counts, counts)


@pytest.mark.parametrize("n", [4, 100])
def test_a_marker_table_that_counts_other_alleles_stops(score, rng, tmp_path, n):
    freq, beta = rng.uniform(0.03, 0.97, 400), rng.normal(size=400)
    fitted, new = rng.binomial(2, freq, (200, 400)), rng.binomial(2, freq, (n, 400))
    assert_allclose(score(marker_table(tmp_path / "t.csv", new), effects_text(fitted, beta)), new @ beta)
    for old, recoded in ((fitted, as_minor(new)), (as_minor(fitted), new), (fitted, 2 - new)):
        message = score(marker_table(tmp_path / "t.csv", recoded), effects_text(old, beta), status=1)
        assert "frequencies disagree" in message


@pytest.mark.parametrize(("n", "fst", "inbred"), [(100, 0.4, False), (1, 0.1, False), (1, 0.3, True), (3, 0.3, True)])
def test_another_breed_or_a_few_inbred_lines_are_scored(score, rng, tmp_path, n, fst, inbred):
    ancestral, beta = rng.uniform(0.03, 0.97, 1500), rng.normal(size=1500)
    ours, theirs = rng.beta(ancestral * (1 - fst) / fst, (1 - ancestral) * (1 - fst) / fst, (2, 1500))
    new = 2 * rng.binomial(1, theirs, (n, 1500)) if inbred else rng.binomial(2, theirs, (n, 1500))
    effects = effects_text(rng.binomial(2, ours, (200, 1500)), beta)
    assert_allclose(score(marker_table(tmp_path / "t.csv", new), effects), new @ beta)


def test_the_wheat_recoded_to_its_minor_alleles_stops(score, shared, rng, tmp_path):
    counts = read_genotypes(shared / "wheat" / "wheat").to_array().astype(int)
    effects = effects_text(counts, rng.normal(size=counts.shape[1]))
    assert "frequencies disagree" in score(marker_table(tmp_path / "t.csv", as_minor(counts)), effects, status=1)
