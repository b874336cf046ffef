"""Dosages from 0 to 1, in a VCF that has no GT to show who is haploid."""

import numpy as np
import pytest

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.io.genotypes import import_genotypes, read_genotypes
from tests.io.genotypes.files import counts_as_vcf, write_vcf
from tests.support import read_tsv


def haplotypes(rng, n, m):
    return (rng.random((2, n, m)) < rng.uniform(0.05, 0.6, m)).astype(float)


def read(tmp_path, counts, chrom="X", name="x.vcf"):
    return read_genotypes(write_vcf(tmp_path / name, counts_as_vcf(counts, chrom=chrom, dosages=True)))


@pytest.mark.parametrize(("chrom", "name", "males"), [("X", "x.vcf", 60), ("X", "x.bcf", 60), ("23", "x.vcf", 120)])
@pytest.mark.parametrize("certainty", [1, 0.97])
def test_males_are_doubled_outside_the_pseudo_autosomal_region(tmp_path, rng, chrom, name, males, certainty):
    first, second = haplotypes(rng, 120, 300) * certainty
    first[:, 19], second[:, 19] = rng.random((2, 120)) < 0.6
    second[:males, 20:] = 0
    expected = first + second
    expected[:males, 20:] *= 2
    np.testing.assert_allclose(read(tmp_path, first + second, chrom, name).to_array(), expected, atol=0.01)
    stored = import_genotypes(tmp_path / name, tmp_path / "x.h5")
    np.testing.assert_allclose(stored.to_array(), expected, atol=0.01)


def test_males_are_found_among_variants_in_ld(tmp_path, rng):
    founders = haplotypes(rng, 25, 300)[0]
    first, second = founders[rng.integers(25, size=(2, 300))]
    second[:150] = 0
    expected = np.where(np.arange(300)[:, None] < 150, 2 * first, first + second)
    np.testing.assert_array_equal(read(tmp_path, first + second).to_array(), expected)


def test_y_is_doubled_unless_it_reaches_2(tmp_path, rng):
    counts = haplotypes(rng, 10, 5)[0]
    for scale in (1, 2):
        np.testing.assert_array_equal(read(tmp_path, scale * counts, "Y").to_array(), 2 * counts)


@pytest.mark.parametrize("n_variants", [1, 5, 30, 300])
@pytest.mark.parametrize("n_founders", [3, 10, 400])
def test_diploid_dosages_are_left_alone_whatever_the_ld(tmp_path, rng, n_variants, n_founders):
    founders = haplotypes(rng, n_founders, n_variants)[0]
    # With few haplotypes, that of the reference is often among them.
    founders[0] *= n_founders > 10
    pairs = rng.integers(n_founders, size=(2, 200))
    for males in (0, 100):
        pairs[1, :males] = pairs[0, :males]
        counts = founders[pairs].sum(axis=0)
        np.testing.assert_array_equal(read(tmp_path, counts).to_array(), counts)


def test_a_backcross_to_the_reference_strain_is_left_alone(tmp_path, rng):
    counts = haplotypes(rng, 50, 400)[0]
    x = counts_as_vcf(counts[:, 200:], chrom="X", first=200, dosages=True)
    text = counts_as_vcf(counts[:, :200], dosages=True) + x[x.index("\nX\t") + 1 :]
    np.testing.assert_array_equal(read_genotypes(write_vcf(tmp_path / "x.vcf", text)).to_array(), counts)


def test_too_few_variants_to_tell_the_males_stop_the_run(tmp_path, rng):
    first, second = haplotypes(rng, 400, 30)
    second[:200] = 0
    with pytest.raises(InputError, match="--exclude-chr X"):
        read(tmp_path, first + second).to_array()


def test_gwas_and_score_give_what_the_calls_give(bayesgen, tmp_path, rng):
    first, second = haplotypes(rng, 300, 200)
    second[:150] = first[:150]
    write_vcf(tmp_path / "GT.vcf", counts_as_vcf(first + second, chrom="X"))
    second[:150] = 0
    write_vcf(tmp_path / "DS.vcf", counts_as_vcf(first + second, chrom="X", dosages=True))
    trait = rng.normal(size=300) + 2 * (np.arange(300) < 150)
    (tmp_path / "y.tsv").write_text("IID y\n" + "".join(f"s{i} {y}\n" for i, y in enumerate(trait)))
    (tmp_path / "w.txt").write_text("".join(f"v{j} A {rng.normal()}\n" for j in range(200)))
    gwas = ["gwas", "--method", "linear", "--pheno", tmp_path / "y.tsv"]
    for command in (["score", "--weights", tmp_path / "w.txt"], gwas):
        calls, dosages = (bayesgen(*command, "--geno", tmp_path / name).stdout for name in ("GT.vcf", "DS.vcf"))
        assert calls == dosages
    assert read_tsv(dosages)["p"].min() > 1e-5
