"""VCF and BCF follow the same rules, so most tests run on both."""

import gzip
import os
import threading

import numpy as np
import pysam
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.io.genotypes import ReadSettings, read_genotypes, spool, vcf
from tests.io.genotypes.files import assert_counts, counts_as_vcf, random_dosages, vcf_line, vcf_text, write_vcf
from tests.support import random_counts

NA = np.nan


@pytest.fixture(params=["x.vcf", "x.bcf"])
def read(request, tmp_path):
    def read_lines(*lines, field=None):
        path = write_vcf(tmp_path / request.param, vcf_text(lines))
        return read_genotypes(path, settings=ReadSettings(vcf_field=field))

    return read_lines


@pytest.mark.parametrize(
    ("keys", "cells", "expected"),
    [
        ("GT", "0|1 1|0 0/0 1/1 ./. ./1 0|.", [1, 1, 0, 2, NA, NA, NA]),
        ("GT", "1 0 . 0/1", [2, 0, NA, 1]),
        ("GT", "1 0 .", [2, 0, NA]),
        ("GT:DP", "0/1:7 1:300 ./.:. 1/1 .", [1, 2, NA, 2, NA]),
        ("GT:DS", "0/1:0.9 ./.:1.25 1/1:. 0/0 0/0:1e-3 1/1:2.003 0/0:-0 0/1:.5", [0.9, 1.25, 2, 0, 0, 2, 0, 0.5]),
        ("DS", "0 1.5 . 0.123456789 5E-1", [0, 1.5, NA, 0.1235, 0.5]),
        ("GT:DS", "1:0.9 0:0.1 .:0.5 0/1:0.9", [1.8, 0.2, 1, 0.9]),
        ("GT:DS", ".:0.5 0/1:0.9", [0.5, 0.9]),
        ("GP", "0.1,0.2,0.7 0.25,0.75 . 0,0,0 .,.,. 0.33,0.33,0.33", [1.6, 1.5, NA, NA, NA, 1]),
        ("GT:GP:DS", "0/0:0,0,1:0.5 0/0:0,0.5,0.5:. 1/1:.:.", [0.5, 1.5, 2]),
        ("GT:XX:DS", f"0/0:{'x' * 200}:0.5 0/1:{'x' * 59}:0.75 1/1:{'x' * 70}", [0.5, 0.75, 2]),
    ],
)
def test_cells(read, keys, cells, expected):
    assert_counts(read(vcf_line(cells, keys)), np.c_[expected])


def test_each_alt_is_a_variant_and_symbolic_ones_are_dropped(read):
    genotypes = read(
        vcf_line("0/1 1/2 2|2 3/0 ./2 2", alt="A,T,*", name="rs1"),
        vcf_line("0/1 " * 6, alt="<DEL>", name="sv", pos=2),
        vcf_line("0/1 " * 6, alt="G]2:5]", pos=3),
        vcf_line("0/0 " * 6, alt=".", name="flat", pos=4),
    )
    assert genotypes.variants["variant"].to_list() == ["1:1:G:A", "1:1:G:T", "flat"]
    assert genotypes.variants["effect_allele"].to_list() == ["A", "T", "."]
    assert_counts(genotypes, np.c_[[1, 1, 0, 0, NA, 0], [0, 1, 2, 0, NA, 2], [0] * 6])
    assert genotypes.dropped.rows() == [
        ("variant", id_, "symbolic allele") for id_ in ("1:1:G:*", "sv", "1:3:G:G]2:5]")
    ]


def test_many_alts(read):
    genotypes = read(vcf_line("0/70 12/1 9/9", alt=",".join("A" * k for k in range(1, 71))))
    expected = np.zeros((3, 70))
    expected[0, 69], expected[1, [0, 11]], expected[2, 8] = 1, 1, 2
    assert_counts(genotypes, expected)


def test_dosages_of_several_alts(read):
    genotypes = read(
        vcf_line("0.2,1.5 . 1,0", "DS", alt="A,T"),
        vcf_line("0,0.1,0.2,0.3,0.4,0 0.5,0.2,0.3 .", "GP", alt="A,T", pos=2),
    )
    assert_counts(genotypes, [[0.2, 1.5, 0.9, 0.7], [NA, NA, 0.4, 0.6], [1, 0, NA, NA]])


def test_one_dosage_for_several_alts_gives_way_to_the_call(read):
    assert_counts(read(vcf_line("0/1:0.9 1/2:2 0/2:0,0.8", "GT:DS", alt="A,T")), [[1, 0], [1, 1], [0, 0.8]])
    for keys, cells, field in (("DS", "0.9 2", None), ("GT:DS", "0/1:0.9 1/2:2", "DS")):
        with pytest.raises(InputError, match="for each ALT"):
            read(vcf_line(cells, keys, alt="A,T"), field=field)


def test_a_gvcfs_lines_without_a_variant_are_kept(read):
    genotypes = read(
        vcf_line("0/1", alt="A,<NON_REF>"),
        vcf_line("0/0", alt="<NON_REF>", pos=2, info="END=2"),
        vcf_line("0/0", alt="<*>", pos=3, info="END=9"),
        vcf_line("0/0", alt=".", pos=10, info="AF=.;END=19"),
        vcf_line("0/1", alt="<DEL>", pos=20, info="END=29"),
    )
    kept = [("1:1:G:A", "A"), ("1:2:G:<*>", "<*>"), ("1:3-9", "<*>"), ("1:10-19", "<*>")]
    assert genotypes.variants.select("variant", "effect_allele").rows() == kept


def test_format_changes_by_row_and_dosages_are_announced(read, caplog):
    lines = vcf_line("0/1 1/1"), vcf_line("3 4", "DP", pos=2), vcf_line("0/0:0.25 0/1:1", "GT:DS", pos=3)
    with caplog.at_level("INFO", "bayesgen"):
        genotypes = read(*lines)
    assert_counts(genotypes, [[1, 0.25], [2, 1]])
    assert "dosages from DS" in caplog.text
    assert genotypes.dropped.rows() == [("variant", "1:2:G:A", "no GT, DS or GP field")]
    calls = read(*lines, field="GT")
    assert not calls.dosages
    assert_counts(calls, [[1, 0], [2, 1]])
    assert_counts(read(*lines, field="DS"), [[0.25], [1]])
    with pytest.raises(InputError, match="no variant has a GP field"):
        read(*lines, field="GP")


@pytest.mark.parametrize(
    ("keys", "cells", "message"),
    [
        ("GT", "0/1 0/1/1", "polyploid"),
        ("GT:DS", "0/1:1 0/1/1/1:1.5", "polyploid"),
        ("GT", "0/1 0/2", "not a call"),
        ("DS", "1 2.5", "--vcf-field GT"),
        ("DS", "1 -1", "--vcf-field GT"),
        ("DS", "1 1,1", "for each ALT"),
        ("GT:DS", "0/1:1 1:2", "haploid"),
        ("GP", "1,0,0 0,30,60", "phred"),
        ("GP", "1,0,0 1,0,0,0", "each genotype"),
    ],
)
def test_a_bad_cell_is_named(read, keys, cells, message):
    with pytest.raises(InputError, match=f"1:77.*sample 's1'.*{message}"):
        read(vcf_line("0/0 0/0"), vcf_line(cells, keys, pos=77))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (vcf_line("0/1"), "has 10 tab-separated columns where the header has 11"),
        (vcf_line("0/1 0/1 0/1"), "has 12 tab-separated"),
        (vcf_line("0 1 0 1"), "has 13 tab-separated"),
        ("1\t5", "has 2 tab-separated"),
        (vcf_line("0/1 0/"), "not a call"),
        (vcf_line("0/1 A/G"), "not a call"),
        (vcf_line(["", "0/1"]), "not a call"),
        (vcf_line("1 1x", "DS"), "needs in DS"),
        (vcf_line("0/1 0/1", pos="1e3"), "position '1e3'"),
        (vcf_line("0/1 0/1", alt="A," * 300), "over 255 ALT"),
        ("#CHROM\tPOS", "header line among"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, message):
    path = write_vcf(tmp_path / "x.vcf", vcf_text([vcf_line("0/0 0/0"), "", line]))
    with pytest.raises(InputError, match=f"x.vcf, line 15 .*{message}"):
        read_genotypes(path)


@pytest.mark.parametrize("name", ["x.vcf", "x.vcf.gz", "x.bcf"])
@pytest.mark.parametrize("threads", [1, 3])
def test_calls_then_dosages_across_many_buffers(tmp_path, rng, monkeypatch, name, threads):
    monkeypatch.setattr(vcf, "_BUFFER_BYTES", 700)
    monkeypatch.setattr(spool, "_BLOCK_GENOTYPES", 1000)
    calls, dosages = random_counts(rng, 203, 90, 0.05), random_dosages(rng, 203, 9)
    later = [counts_as_vcf(dosages, first=90, dosages=True), counts_as_vcf(calls, first=99)]
    text = counts_as_vcf(calls) + "".join(part[part.index("\n1\t") + 1 :] for part in later)
    genotypes = read_genotypes(write_vcf(tmp_path / name, text), threads=threads)
    assert_counts(genotypes, np.c_[calls, dosages, calls])
    assert genotypes.variants.row(188) == ("v188", "1", 18900, "A", "G", 0)


@given(st.lists(st.tuples(st.floats(0, 2), st.sampled_from(["g", ".0f", ".2f", ".6f", ".7f", ".3e"])), min_size=1))
def test_numbers_are_read_as_python_reads_them(tmp_path_factory, numbers):
    cells = [format(*number) for number in numbers]
    path = write_vcf(tmp_path_factory.mktemp("n") / "x.vcf", vcf_text([vcf_line(cells, "DS")]))
    assert_counts(read_genotypes(path), np.c_[[float(cell) for cell in cells]])


@pytest.mark.parametrize(
    "save",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.rstrip(),
        lambda data: data.replace(b"\n", b"\t\n\n"),
        lambda data: data[data.index(b"#CHROM") :],
        gzip.compress,
        lambda data: gzip.compress(data[:5]) + gzip.compress(data[5:]),
    ],
)
def test_other_ways_to_save_it(tmp_path, rng, save):
    counts = random_counts(rng, 9, 4, 0.1)
    (tmp_path / "any name").write_bytes(save(counts_as_vcf(counts).encode()))
    genotypes = read_genotypes(tmp_path / "any name")
    assert_counts(genotypes, counts)
    assert genotypes.samples.row(8) == ("0", "s8", None, None)


@pytest.mark.parametrize("name", ["x.vcf.gz", "x.bcf", "plain.gz", "raw.bcf"])
@pytest.mark.parametrize("lost", [1, 28, 300])
def test_truncation_stops(tmp_path, rng, name, lost):
    """28 bytes is the empty block that ends a bgzipped file."""
    path = write_vcf(tmp_path / name, counts_as_vcf(random_counts(rng, 50, 40)))
    data = path.read_bytes()
    data = {"plain.gz": gzip.compress(gzip.decompress(data)), "raw.bcf": gzip.decompress(data)}.get(name, data)
    path.write_bytes(data[:-lost])
    with pytest.raises(InputError, match="truncated or damaged"):
        read_genotypes(path)


@pytest.mark.parametrize("name", ["x.vcf", "x.vcf.gz", "x.bcf"])
def test_a_pipe_is_streamed(tmp_path, rng, name):
    counts = random_counts(rng, 30, 200)
    data = write_vcf(tmp_path / name, counts_as_vcf(counts)).read_bytes()
    os.mkfifo(tmp_path / "pipe")

    def feed():
        with (tmp_path / "pipe").open("wb", buffering=0) as pipe:
            pipe.writelines([data[:1], data[1:]])

    feeder = threading.Thread(target=feed, daemon=True)
    feeder.start()
    assert_counts(read_genotypes(tmp_path / "pipe"), counts)
    feeder.join()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (vcf_text([], ["a"]), "no usable variants"),
        (vcf_text([vcf_line("0/1", alt="*")]), r"no usable variants \(symbolic allele\)"),
        (vcf_text([vcf_line("0/1 0/1")], ["a", "a"]), "duplicate sample ID 'a'"),
        ("#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n1\t1\t.\tA\tG\t.\t.\t.\n", "no samples"),
        ("##fileformat=VCFv4.2\n", "ends before its #CHROM"),
        (vcf_text([vcf_line("0/1")]).replace("\t", " "), "separated by tabs"),
    ],
)
def test_a_file_without_genotypes_stops(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_genotypes(write_vcf(tmp_path / "x.vcf", text))


def test_real_files_match_htslib_and_their_known_counts(shared, tmp_path):
    path = shared / "1000g-dense" / "eur_lct.vcf.gz"
    (tmp_path / "x.vcf").write_bytes(gzip.decompress(path.read_bytes()))
    with pysam.VariantFile(tmp_path / "x.vcf") as file:
        expected = [[NA if None in s["GT"] else sum(s["GT"]) for s in record.samples.values()] for record in file]
    genotypes = read_genotypes(path)
    assert_counts(genotypes, np.transpose(expected))
    assert np.isnan(expected).sum() == 3
    dense = read_genotypes(shared / "1000g-dense" / "eas_chr7.vcf.gz", threads=2)
    assert (dense.n_samples, dense.n_variants, dense.dropped.height) == (504, 54_234 - 45, 45)
    assert dense.variants["variant"].is_unique().all()
