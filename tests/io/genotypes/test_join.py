import numpy as np
import pytest

from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.io.genotypes import read_genotypes
from tests.io.genotypes.files import assert_counts, counts_as_vcf, random_dosages, write_vcf
from tests.support import random_counts, write_plink


@pytest.fixture
def counts(tmp_path, rng):
    """Two variants on each of chromosomes 8 to 11, whose files have the samples in different orders."""
    counts = random_counts(rng, 11, 8, 0.1)
    for k in range(4):
        order = rng.permutation(11) if k else np.arange(11)
        text = counts_as_vcf(counts[order, 2 * k : 2 * k + 2], [f"s{i}" for i in order], str(8 + k), 2 * k)
        write_vcf(tmp_path / f"chr{8 + k}.vcf", text)
        (tmp_path / f"chr{8 + k}.log").write_text("done")
    return counts


@pytest.mark.parametrize(
    "patterns", [["chr{8..11}.vcf"], ["chr*"], ["chr{8,9..10}.vcf", "chr11.vcf"], ["chr?.vcf", "chr1[01].vcf"]]
)
def test_files_are_joined_by_sample_id(tmp_path, counts, patterns):
    genotypes = read_genotypes([tmp_path / pattern for pattern in patterns])
    assert_counts(genotypes, counts)
    assert_counts(genotypes.take_variants(np.array([7, 0, 3, 2])), counts[:, [7, 0, 3, 2]])
    assert len(genotypes.sources) == 4


def test_calls_and_dosages_mix(tmp_path, rng):
    calls, dosages = random_counts(rng, 7, 3, 0.1), random_dosages(rng, 7, 2)
    text = counts_as_vcf(dosages[::-1], [f"s{i}" for i in reversed(range(7))], "2", 3, dosages=True)
    genotypes = read_genotypes([write_plink(tmp_path / "a", calls), write_vcf(tmp_path / "b.vcf", text)])
    assert_counts(genotypes, np.c_[calls, dosages])


def test_a_variant_in_two_chunks_counts_once(tmp_path, rng):
    counts = random_counts(rng, 5, 3)
    write_vcf(tmp_path / "a.vcf", counts_as_vcf(counts[:, :2]))
    write_vcf(tmp_path / "b.vcf", counts_as_vcf(counts[:, 1:], chrom="chr1", first=1))
    genotypes = read_genotypes(tmp_path / "*.vcf")
    assert_counts(genotypes, counts)
    assert genotypes.variants["variant"].to_list() == ["v0", "v1", "v2"]
    assert genotypes.dropped["reason"].to_list() == ["already in an earlier file"]


def array_and_imputed(tmp_path, counts, relabel):
    """The array has v0 to v29 as A/G. The VCF has v10 to v39, with the labels that `relabel` makes of those."""
    text = counts_as_vcf(counts[1][:, 10:], first=10)
    return [write_plink(tmp_path / "array", counts[0][:, :30]), write_vcf(tmp_path / "imputed.vcf", relabel(text))]


@pytest.mark.parametrize(("alleles", "swapped"), [("A\tG", True), ("C\tT", False), ("T\tC", True)])
@pytest.mark.parametrize("prefix", ["\tv", "\timputed"])
def test_a_shared_variant_counts_once_however_it_is_spelled(tmp_path, rng, alleles, swapped, prefix):
    counts = random_counts(rng, 30, 40, 0.05)
    both = counts, 2 - counts if swapped else counts
    files = array_and_imputed(tmp_path, both, lambda text: text.replace("G\tA", alleles).replace("\tv", prefix))
    genotypes = read_genotypes(files)
    assert genotypes.variants["variant"].to_list()[:30] == [f"v{j}" for j in range(30)]
    assert_counts(genotypes, np.c_[counts[:, :30], both[1][:, 30:]])


def test_another_alt_at_a_shared_position_is_another_variant(tmp_path, rng):
    counts = random_counts(rng, 30, 40)
    files = array_and_imputed(tmp_path, (counts, counts), lambda text: text.replace("G\tA", "G\tC"))
    assert read_genotypes(files).n_variants == 60


def test_files_that_count_opposite_alleles_under_one_label_stop(tmp_path, rng):
    counts = random_counts(rng, 30, 40)
    files = array_and_imputed(tmp_path, (counts, np.where(np.arange(40) % 4, counts, 2 - counts)), str)
    with pytest.raises(InputError, match=r"at 25% of the variants .* carry the opposite allele"):
        read_genotypes(files)


def test_files_on_two_builds_stop(tmp_path, rng):
    text = counts_as_vcf(random_counts(rng, 5, 12)).replace("\tv", "\trs")
    files = write_vcf(tmp_path / "a.vcf", text), write_vcf(tmp_path / "b.vcf", text.replace("00\trs", "07\trs"))
    with pytest.raises(InputError, match="genome builds differ"):
        read_genotypes(files)


def test_different_samples_stop(tmp_path, counts):
    write_vcf(tmp_path / "chr9.vcf", counts_as_vcf(counts, [f"s{i + 1}" for i in range(11)]))
    with pytest.raises(InputError, match=r"chr9.vcf: its samples differ.*lacks 1 \('s0'\) and adds 1 \('s11'\)"):
        read_genotypes(tmp_path / "chr*.vcf")


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("chr{8..12}.vcf", "chr12.vcf: no such file. It is part of"),
        ("chr{08..11}.vcf", "chr08.vcf: no such file"),
        ("other*", "no such file"),
        ("chr8", "nor .*chr8.bed"),
        (".", "this is a folder"),
    ],
)
def test_a_missing_file_stops(tmp_path, counts, pattern, message):
    with pytest.raises(InputError, match=message):
        read_genotypes(tmp_path / pattern)


def test_a_glob_notices_a_set_without_its_bed(tmp_path):
    for name in ("chr1", "chr2"):
        write_plink(tmp_path / name, np.ones((2, 2)))
    (tmp_path / "chr2.bed").unlink()
    with pytest.raises(InputError, match=r"chr2\.bed: no such file"):
        read_genotypes(tmp_path / "chr*")


def test_a_file_named_twice_stops(tmp_path, counts):
    with pytest.raises(SettingError, match="named twice"):
        read_genotypes([tmp_path / "chr8.vcf", tmp_path / "chr?.vcf"])


def test_a_url_is_refused():
    with pytest.raises(InputError, match="only local files"):
        read_genotypes("file:///absent.vcf")
