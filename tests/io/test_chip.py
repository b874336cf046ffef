import gzip
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pysam
import pytest

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.io.chip.bins import count_reads
from bayesgen_cli.io.chip.graphml import write_graphml
from bayesgen_cli.io.chip.settings import CountingSettings
from bayesgen_cli.io.chip.tables import read_edges, read_marks


@pytest.fixture
def write(tmp_path):
    def write(text, name="table.txt"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def write_bam(path, reads, chrom="chr1", length=100_000):
    """Reads of 50 bp: start, flag, and optionally mapping quality, mate's start and template length."""
    with pysam.AlignmentFile(path, "wb", reference_names=[chrom], reference_lengths=[length]) as file:
        for number, (start, flag, *rest) in enumerate(reads):
            read = pysam.AlignedSegment(file.header)
            read.query_name, read.flag, read.reference_id, read.reference_start = f"r{number}", flag, 0, start
            read.mapping_quality, read.next_reference_start, read.template_length = rest or (30, -1, 0)
            read.cigarstring = "50M"
            file.write(read)
    return path


@pytest.mark.parametrize(
    "text",
    [
        "A\tB\tC\n1\t0\t5\n2\tNA\t0\n",
        "Counts by bin\n\nsite;A ;B;C\nx;1;0;5,0\ny;2;;0\n",
        '"","A","B","C"\n"1",1,0,5\n"2",2,NA,0\n',
        "#'chr'\t'start'\t'end'\t'A'\t'B'\t'C'\n1\t0\t200\t1.0\t0.0\t5.0\n1\t200\t400\t2.0\tnan\t0.0\n",
        "locus A B C\nx 1 0 5\ny 2 . 0\nz NA NA NA\n",
    ],
)
def test_counts_as_tools_write_them(write, text):
    marks = read_marks([write(text)], binary=False)
    assert (marks.names, marks.values.tolist()) == (("A", "B", "C"), [[1, 2], [0, -1], [5, 0]])


@pytest.mark.parametrize("names", [["A", "B"], ["A", "B", "C"]])
def test_chromhmm_files_are_matched_by_name(write, names):
    def text(chrom, order):
        rows = [names, ["0", "1", "1"][: len(names)], ["1", "2", "0"][: len(names)]]
        return f"GM12878\t{chrom}\n" + "".join("\t".join(row[::order]) + "\n" for row in rows)

    marks = read_marks([write(text("chr1", 1), "1.txt"), write(text("chr2", -1), "2.txt")], binary=True)
    assert marks.names == tuple(names)
    assert marks.values[:2].tolist() == [[0, 1, 0, 1], [1, -1, 1, -1]]


@pytest.mark.parametrize(
    ("text", "binary", "message"),
    [
        ("A B\n1 2\n-1 3\n", False, "line 3, column 'A'.*negative"),
        ("A B\n1 2.5\n", False, "column 'B'.*normalised"),
        ("A B\n1 2\nmany 3\n", False, "'many' is not a number"),
        ("A B\n1 3\n", True, "--counts"),
        ("site A B\n" + "x 1 2\n" * 30 + "Total 30 60\n", False, "line 32: this row holds totals"),
        ("1 2\n3 4\n", False, "no header"),
        ("start end A B\n5 5 1 2\n", False, "no width"),
    ],
)
def test_bad_tables(write, text, binary, message):
    with pytest.raises(InputError, match=message):
        read_marks([write(text)], binary)


def test_calls_may_be_words(write):
    assert read_marks([write("A,B,C\nTRUE,false,1\nFALSE,True,0\n")], True).values.tolist() == [[1, 0], [0, 1], [1, 0]]


def test_known_edges(write):
    assert read_edges(write("A B\nB C\n"), "ABC") == [("A", "B"), ("B", "C")]
    assert read_edges(write("mark1,mark2,selected\nA,B,false\nB,C,true\n"), "ABC") == [("B", "C")]


def test_bam_and_bed_give_the_same_bins(tmp_path, write):
    reads = [(99, 0), (100, 0), (100, 0), (450, 16), (451, 16)]
    bed = "".join(f"1\t{start}\t{start + 50}\t.\t0\t{'-' if flag else '+'}\n" for start, flag in reads[::-1])
    files = {"bam": [write_bam(tmp_path / "a.bam", reads)], "bed": [write(bed, "b.bed")]}
    marks, sites = count_reads(files, CountingSettings())
    assert marks.values.tolist() == [[1, 2, 1]] * 2
    assert sites.rows() == [("chr1", 0, 200), ("chr1", 200, 400), ("chr1", 400, 600)]
    assert count_reads(files, CountingSettings(keep_duplicates=True))[0].values.tolist() == [[1, 3, 1]] * 2


def test_a_fragment_counts_once_and_unwanted_reads_not_at_all(tmp_path, write):
    pair = [(0, 99, 30, 550, 600), (550, 147, 30, 0, -600)]
    other_way = [(400, 163, 30, 550, 200), (550, 83, 30, 400, -200)]
    unwanted = [(1, 4), (2, 256), (3, 512), (4, 1024), (5, 2048), (6, 0, 3, -1, 0)]
    bam = write_bam(tmp_path / "a.bam", pair + other_way + unwanted)
    marks, _ = count_reads({"a": [bam]}, CountingSettings(), write("chr1\t0\t600\n", "regions.bed"))
    assert marks.values.tolist() == [[0, 1, 1]]
    assert sorted(text.split()[0] for text in marks.dropped["id"]) == ["1", "1", "4"]


def test_paired_and_single_files_go_together(tmp_path):
    paired = write_bam(tmp_path / "a.bam", [(150, 99, 30, 300, 200), (300, 147, 30, 150, -200)])
    marks, sites = count_reads({"a": [paired], "b": [write_bam(tmp_path / "b.bam", [(150, 0)])]}, CountingSettings())
    assert marks.values.tolist() == [[1], [1]] and sites["start"].to_list() == [200]


def test_whole_regions_replicates_and_a_control(tmp_path, write):
    one, two, control = (write_bam(tmp_path / f"{k}.bam", [(k, 0), (2000 + k, 0)][:k]) for k in (1, 2, 3))
    regions = write("1\t2000\t3000\n1\t0\t500\n", "regions.bed")
    marks, _ = count_reads({"a": [one, two]}, CountingSettings(bin_size=0), regions, [control])
    assert (marks.values.tolist(), marks.control.tolist(), marks.widths.tolist()) == ([[2, 1]], [1, 1], [500, 1000])


def test_long_stretches_without_reads_are_not_sites(tmp_path):
    _, sites = count_reads({"a": [write_bam(tmp_path / "a.bam", [(0, 0), (400, 0), (90_000, 0)])]}, CountingSettings())
    assert sites["start"].to_list() == [0, 200, 400, 90_000]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"reads": [(5, 0)], "chrom": "NC_000001.11"}, "Name chromosomes alike"),
        ({"reads": [(5, 0)], "length": 5000}, "one assembly"),
        ({"reads": []}, "no reads"),
        ({"reads": [(5, 0, 0, -1, 0)]}, "--min-mapq"),
    ],
)
def test_files_that_do_not_go_together(tmp_path, other, message):
    files = {"a": [write_bam(tmp_path / "a.bam", [(5, 0)])], "b": [write_bam(tmp_path / "b.bam", **other)]}
    with pytest.raises(InputError, match=message):
        count_reads(files, CountingSettings())


def test_a_cut_bam_is_refused_quietly(tmp_path, capfd):
    path = write_bam(tmp_path / "a.bam", [(k, 0) for k in range(5000)])
    path.write_bytes(path.read_bytes()[:-3000])
    with pytest.raises(InputError, match="not a whole BAM"):
        count_reads({"a": [path]}, CountingSettings())
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("suffix", ["bam", "bed.gz"])
def test_real_reads_give_the_published_counts(shared, suffix):
    folder = shared / "histone-reads-chr21"
    expected = pl.read_csv(gzip.decompress((folder / "expected_counts.tsv.gz").read_bytes()), separator="\t")
    files = {name: [folder / f"{name}.{suffix}"] for name in expected.columns[3:]}
    marks, sites = count_reads(files, CountingSettings(shift=75, keep_duplicates=True), folder / "regions.bed")
    assert sites.equals(expected[:, :3]) and np.array_equal(marks.values.T, expected[:, 3:].to_numpy())


def test_names_stay_text_in_graphml(tmp_path):
    names = ['H3 <b>&"x"', "H2A.Z\x01"]
    edges = pl.DataFrame({"mark1": names[:1], "mark2": names[1:], "selected": True, "sign": -1})
    write_graphml(tmp_path / "g", names, edges.with_columns(probability=1.0, beta=-2.5, sd=0.1), None)
    root = ElementTree.parse(tmp_path / "g")
    assert [data.text for data in root.findall(".//{*}node/{*}data")] == [names[0], "H2A.Z\ufffd"]
    assert root.find(".//{*}edge").attrib == {"source": "n0", "target": "n1"}
    assert root.find(".//{*}edge/{*}data[@key='beta']").text == "-2.5"
