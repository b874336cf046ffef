import gzip
import importlib
import sys

import numpy as np
import pgenlib
import pytest

from bayesgen_cli.base.atomic import staging
from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.io import disk
from bayesgen_cli.io.genotypes import pgen, read_genotypes, write_plink
from tests import support
from tests.io.genotypes.files import assert_counts, random_dosages
from tests.support import random_counts


@pytest.fixture
def prefix(tmp_path, rng):
    return support.write_plink(tmp_path / "x", random_counts(rng, 6, 4))


def test_the_bytes_of_the_specification_count_column_5(tmp_path):
    prefix = support.write_plink(tmp_path / "x", np.zeros((5, 1)))
    (tmp_path / "x.bed").write_bytes(bytes([0x6C, 0x1B, 0x01, 0xE4, 0b01_10_01_10]))
    genotypes = read_genotypes(prefix)
    assert_counts(genotypes, np.c_[[2, np.nan, 1, 0, 1]])
    assert genotypes.variant_stats().called.tolist() == [4]
    assert genotypes.variants.select("effect_allele", "other_allele").row(0) == ("A", "G")


@pytest.mark.parametrize("name", ["x", "x.bed", "x.bim", "x.fam", "x*", "x.*"])
def test_any_name_of_the_set(prefix, name):
    assert read_genotypes(prefix.with_name(name)).sources == tuple(
        prefix.with_suffix(s) for s in (".bed", ".bim", ".fam")
    )


@pytest.mark.parametrize(
    ("suffix", "damage", "message"),
    [
        (".bed", lambda data: data[:-1], "10 bytes where 11 are expected"),
        (".bed", lambda data: data[:2] + b"\0" + data[3:], "sample-major"),
        (".bed", lambda _: b"chr1\t1\t2\n", "6c 1b 01"),
        (".bim", lambda data: data + b"1 v9 0 9 A G\n", "11 bytes where 13 are expected for the 5 variants"),
        (".bim", lambda data: data[:-3], "line 4: 5 columns where 6"),
        (".bim", lambda data: data.replace(b"300", b"x"), "line 3: pos is 'x'"),
        (".bim", lambda data: data.replace(b"v1", b"\x81"), "not UTF-8"),
        (".bim", lambda _: b"", "11 bytes where 3"),
        (".fam", lambda data: data.replace(b"f1 s1", b"f0 s0"), "x.fam: duplicate sample ID 's0'"),
        (".fam", None, "x.fam: no such file"),
    ],
)
def test_a_damaged_set_stops(prefix, suffix, damage, message):
    path = prefix.with_suffix(suffix)
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with pytest.raises(InputError, match=message):
        read_genotypes(prefix)


@pytest.mark.parametrize(
    "save",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\r"),
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b" \n\n"),
        lambda data: data.replace(b"\t", b"   ").rstrip(),
        lambda data: data.replace(b"\t", b" \t").replace(b"100", b"1e+02"),
        lambda data: data.replace(b"s1", b'"s1"').replace(b"v1", b'"v1"'),
        gzip.compress,
    ],
)
def test_other_ways_to_save_the_labels(prefix, save):
    clean = read_genotypes(prefix)
    for path in clean.sources[1:]:
        path.write_bytes(save(path.read_bytes()))
    again = read_genotypes(prefix)
    assert again.variants.equals(clean.variants)
    assert again.samples.equals(clean.samples)


def test_a_lost_fam_line_is_told_from_noisy_padding(tmp_path, rng):
    counts = random_counts(rng, 7, 200, 0.01)
    prefix = support.write_plink(tmp_path / "x", counts)
    noisy = support.pack_calls(np.r_[counts, rng.choice([0, 1, 2, np.nan], (1, 200))])
    (tmp_path / "x.bed").write_bytes(b"\x6c\x1b\x01" + noisy.tobytes())
    assert_counts(read_genotypes(prefix), counts)
    (tmp_path / "x.fam").write_text((tmp_path / "x.fam").read_text().partition("\n")[2])
    with pytest.raises(InputError, match=r"lists 6 samples, and x\.bed holds calls for more"):
        read_genotypes(prefix)


def test_labels_are_kept_and_ids_made_unique(tmp_path):
    lines = ["chr1 . 0 5 A G", "2A a 0.5 6 1 2", "25 a 0 7 B A", "0 b 0 0 0 A", "0 b 0 0 0 A", "scaffold_9 . 0 5 A G"]
    counts = np.ones((3, 7))
    counts[:, 3] = 0
    prefix = support.write_plink(tmp_path / "x", counts, phenotype=["-9", "NA", "-9"])
    prefix.with_suffix(".bim").write_text("\n".join([*lines, lines[0]]))
    genotypes = read_genotypes(prefix)
    assert genotypes.variants["variant"].to_list() == (
        ["chr1:5:G:A", "2A:6:2:1", "25:7:A:B", "b", "b#2", "scaffold_9:5:G:A", "chr1:5:G:A#2"]
    )
    assert genotypes.variants["chrom"].to_list()[:4] == ["chr1", "2A", "25", "0"]
    assert genotypes.samples["phenotype"].to_list() == ["-9", "NA", "-9"]
    assert_counts(genotypes, counts)


def test_rows_are_read_in_any_order(tmp_path, rng, monkeypatch):
    monkeypatch.setattr(disk, "_WINDOW_BYTES", 100)
    monkeypatch.setattr(disk, "_GAP_BYTES", 10)
    counts = random_counts(rng, 13, 300, 0.1)
    genotypes = read_genotypes(support.write_plink(tmp_path / "x", counts))
    for index in (np.flatnonzero(rng.random(300) < 0.5), rng.integers(0, 300, 200), np.arange(5, 50), np.arange(0)):
        assert_counts(genotypes.take_variants(index), counts[:, index])
    (tmp_path / "x.bed").write_bytes(b"")
    with pytest.raises(InputError, match="cut short"):
        genotypes.to_array()


def test_what_is_written_is_read_by_pgenlib(tmp_path, rng):
    counts, order = random_counts(rng, 9, 5, 0.1), np.array([1, 0, 8, 4, 2])
    with staging() as stage:
        write_plink(support.make_genotypes(counts).take_samples(order), tmp_path / "x", stage)
    theirs = np.empty((5, 5), np.int8)
    pgenlib.PgenReader(bytes(tmp_path / "x.bed"), 5).read_range(0, 5, theirs)
    np.testing.assert_array_equal(theirs.T, np.nan_to_num(counts[order], nan=-9))
    assert read_genotypes(tmp_path / "x").samples.row(2) == ("f8", "s8", "0", "NA")


def write_pgen(prefix, alts, append, n, psam=None, **options):
    with pgenlib.PgenWriter(bytes(prefix.with_suffix(".pgen")), n, len(alts), **options) as writer:
        append(writer)
    lines = [f"chr1\t{j + 1}\tv{j}\tG\t{alt}\tAF=1\n" for j, alt in enumerate(alts)]
    prefix.with_suffix(".pvar").write_text("##source=test\n#CHROM\tPOS\tID\tREF\tALT\tINFO\n" + "".join(lines))
    prefix.with_suffix(".psam").write_text(psam or "#IID\tSEX\ty\n" + "".join(f"s{i}\t1\t{i}\n" for i in range(n)))
    return prefix


def test_pgen_calls_with_several_alts(tmp_path):
    alleles = np.array([[0, 1, 1, 1, -9, -9], [1, 2, 2, 2, 0, 3], [0, 0, 0, 1, 0, 0]], np.int32)

    def append(writer):
        for row, count in zip(alleles, (2, 4, 2), strict=True):
            writer.append_alleles(row, allele_ct=count)

    genotypes = read_genotypes(write_pgen(tmp_path / "x", ["A", "A,T,*", "C"], append, 3, allele_ct_limit=4))
    assert not genotypes.dosages
    assert_counts(genotypes, [[1, 1, 1, 0], [2, 0, 2, 1], [np.nan, 0, 0, 0]])
    assert genotypes.variants["variant"].to_list() == ["v0", "chr1:2:G:A", "chr1:2:G:T", "v2"]
    assert genotypes.samples.row(2) == ("0", "s2", "1", "2")
    assert genotypes.dropped["reason"].to_list() == ["symbolic allele"]


@pytest.fixture
def dosage_set(tmp_path, rng):
    dosages = random_dosages(rng, 7, 5)
    rows = np.ascontiguousarray(np.nan_to_num(dosages.T, nan=-9))
    return dosages, write_pgen(tmp_path / "x", "AAAAA", lambda w: w.append_dosages_batch(rows), 7, dosage_present=True)


def test_pgen_dosages(dosage_set):
    assert_counts(read_genotypes(dosage_set[1]), dosage_set[0])


@pytest.mark.parametrize("suffix", [".pgen", ".pvar", ".psam"])
def test_a_short_file_of_a_pgen_set_stops(dosage_set, suffix, capfd):
    path = dosage_set[1].with_suffix(suffix)
    data = path.read_bytes()
    path.write_bytes(data[:-9] if suffix == ".pgen" else data[: data.rindex(b"\n", 0, -1) + 1])
    with pytest.raises(InputError, match="damaged, or does not hold"):
        read_genotypes(dosage_set[1])
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("n", [2, 3, 4, 129])
@pytest.mark.parametrize("dosages", [False, True])
def test_pgen_rows_are_read_in_any_order_on_threads(tmp_path, rng, monkeypatch, n, dosages):
    monkeypatch.setattr(pgen, "_BUFFER_BYTES", 1000)
    counts = random_dosages(rng, n, 300) if dosages else rng.choice([0, 1, 2, np.nan], (n, 300))
    rows = np.ascontiguousarray(np.nan_to_num(counts.T, nan=-9))
    prefix = write_pgen(tmp_path / "x", "A" * 300, lambda w: w.append_dosages_batch(rows), n, dosage_present=True)
    genotypes = read_genotypes(prefix)
    assert genotypes.dosages == dosages
    indices = [np.arange(0), *rng.integers(0, 300, (40, 100))]
    for index, found in zip(indices, map_in_order(genotypes.read_rows, indices, 4), strict=True):
        np.testing.assert_array_equal(found, genotypes.read_rows(np.arange(300))[index])
    assert_counts(genotypes, counts)


@pytest.mark.parametrize("flags", [True, None])
@pytest.mark.parametrize("last", [1, 0.5])
def test_a_lone_dosage_is_found_past_the_first_block_of_a_pgen_header(tmp_path, last, flags):
    rows = np.ones((70_000, 40))
    rows[-1, 0] = last
    options = {"dosage_present": True, "nonref_flags": flags}
    genotypes = read_genotypes(
        write_pgen(tmp_path / "x", "A" * len(rows), lambda w: w.append_dosages_batch(rows), 40, **options)
    )
    assert genotypes.dosages == (last != 1)
    assert genotypes.take_variants(np.array([len(rows) - 1])).to_array()[0, 0] == pytest.approx(last, abs=0.004)


@pytest.mark.parametrize(
    ("header", "line", "cm"),
    [
        ("##x=1\n\n#CHROM\tID\tCM\tPOS\tALT\tREF\tINFO\n", '1\tv{0}\t0.5\t{0}\tA\tG\tNOTE="a b"\n', 0.5),
        ("\ufeff#CHROM POS ID REF ALT CM\r\n", "1  {0} v{0} G A .\r\n", 0),
        ('A title\n# note\n"#chrom" "pos" "id" "ref" "alt"\n', '"1" "{0}" "v{0}" "G" "A"\n', 0),
        ("", "1 v{0} 2 {0} A G\n", 2),
        ("", "1\tv{0}\t{0}\tA\tG\n", 0),
    ],
)
def test_the_forms_of_a_pvar(dosage_set, header, line, cm):
    dosage_set[1].with_suffix(".pvar").write_bytes((header + "".join(map(line.format, range(5)))).encode())
    assert read_genotypes(dosage_set[1]).variants.rows() == [(f"v{j}", "1", j, "A", "G", cm) for j in range(5)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("\t3\t", "\tx\t", "line 5: pos is 'x'"), ("v1\t", "", "line 4: 5 columns"), ("ALT", "A1", "header needs")],
)
def test_a_damaged_pvar_stops(dosage_set, old, new, message):
    path = dosage_set[1].with_suffix(".pvar")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        read_genotypes(dosage_set[1])


def test_a_compressed_pvar(dosage_set):
    zstd = importlib.import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
    plain, packed = (dosage_set[1].with_suffix(suffix) for suffix in (".pvar", ".pvar.zst"))
    expected, data = read_genotypes(dosage_set[1]).variants, zstd.compress(plain.read_bytes())
    plain.unlink()
    packed.write_bytes(data)
    assert read_genotypes(dosage_set[1]).variants.equals(expected)
    packed.write_bytes(data[:-5])
    with pytest.raises(InputError, match="truncated"):
        read_genotypes(dosage_set[1])
