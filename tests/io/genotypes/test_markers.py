import gzip

import numpy as np
import pytest

from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.io.genotypes import ReadSettings, read_genotypes, spool
from tests.io.genotypes.files import assert_counts, random_dosages
from tests.support import random_counts, read_tsv, write_plink

NA = np.nan
TABLE = "id,snp1,snp2,snp3\n007,0,1,2\nb,2,NA,0\n1e5,1,1,0\n"
COUNTS = [[0, 1, 2], [2, NA, 0], [1, 1, 0]]


@pytest.fixture
def read(tmp_path):
    def read_text(text, **settings):
        (tmp_path / "x.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_genotypes(tmp_path / "x.txt", settings=ReadSettings(**settings))

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        *(TABLE.replace(",", separator) for separator in ("\t", ";", " ", "   ", ", ")),
        *(TABLE.replace("NA", word) for word in ("", ".", "-9", "nan", "#N/A", "-", "?")),
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        "Genotypes, 2020\n\n" + TABLE.replace("\n", "\n\n") + ",,,\n# the end\n",
        TABLE.replace("\n", ",\n"),
        TABLE + "id,snp1,snp2,snp3",
        TABLE.replace("id", ""),
        TABLE.replace("id", "Animal ID").replace(",2", ",2.0"),
        '"id","snp1","snp2","snp3"\n"007","0","1","2"\n"b",2,NA,0\n"1e5",1,1,0',
        '"snp1" "snp2" "snp3"\n"007" 0 1 2\n"b" 2 NA 0\n"1e5" 1 1 0\n',
        '"","id","snp1","snp2","snp3"\n"1","007",0,1,2\n"2","b",2,NA,0\n"3","1e5",1,1,0\n',
        "IID sex snp1 snp2 snp3\n007 1 0 1 2\nb 2 2 NA 0\n1e5 1 1 1 0\n",
        "Marker\t007\tb\t1e5\nsnp1\t0\t2\t1\nsnp2\t1\t\t1\nsnp3\t2\t0\t0\n",
        ",007,b,1e5\nsnp1,0,2,1\nsnp2,1,NA,1\nsnp3,2,0,0\n",
        '"007" "b" "1e5"\n"snp1" 0 2 1\n"snp2" 1 NA 1\n"snp3" 2 0 0\n',
        gzip.compress(TABLE.encode()),
    ],
)
def test_one_table_saved_in_many_ways(read, text):
    genotypes = read(text)
    assert_counts(genotypes, COUNTS)
    assert not genotypes.dosages
    assert genotypes.samples["iid"].to_list() == ["007", "b", "1e5"]
    assert genotypes.variants.rows() == [(f"snp{j}", "0", 0, "COUNTED", "UNCOUNTED", 0) for j in (1, 2, 3)]


@pytest.mark.parametrize("rows", ["samples", "markers"])
@pytest.mark.parametrize("dosages", [False, True])
def test_a_table_of_many_blocks(read, rng, monkeypatch, rows, dosages):
    monkeypatch.setattr(spool, "_BLOCK_GENOTYPES", 100)
    counts = random_counts(rng, 41, 57, 0.1)
    if dosages:
        counts[:, 30:40] = random_dosages(rng, 41, 10)
    values = counts if rows == "samples" else counts.T
    lines = [["", *(f"c{k}" for k in range(values.shape[1]))]]
    lines += [
        [f"r{k}", *(f"{x:g}".replace(".", ",").replace("nan", "NA") for x in row)] for k, row in enumerate(values)
    ]
    text = "\n".join(map(";".join, lines))
    with pytest.raises(InputError, match="--marker-rows samples or"):
        read(text)
    genotypes = read(text, marker_rows=rows)
    assert_counts(genotypes, counts)
    assert genotypes.dosages == dosages


def test_minus_one_needs_an_answer(read):
    text = "line,m1,m2\na,-1,1\nb,0,-1\n"
    with pytest.raises(InputError, match=r"line 2, column 'm1'.*--marker-coding -101.*--marker-missing -1"):
        read(text)
    assert_counts(read(text, marker_coding="-101"), [[0, 2], [1, 0]])
    assert_counts(read(text, marker_missing=("-1",)), [[NA, 1], [0, NA]])
    assert_counts(read(TABLE.replace("NA", "5.0"), marker_missing=("5",)), COUNTS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE.replace("NA", "9"), "line 3, column 'snp2': '9'.*--marker-missing 9"),
        (TABLE.replace("NA", "AG"), "'AG' is not a number"),
        (TABLE.replace(",NA", ""), "line 3: 3 cells in a table of 4"),
        (TABLE.replace("NA", "1,1"), "line 3: 5 cells"),
        (TABLE.replace("b,", "007,"), "duplicate sample ID '007'"),
        (TABLE.replace("b,", ","), "sample number 2 has no ID"),
        (TABLE.replace("snp3", "snp1"), "duplicate marker name 'snp1'"),
        (TABLE.replace("id", "SNP"), "--marker-rows"),
        (TABLE.partition("\n")[2], "no header"),
        (TABLE.partition("\n")[0], "no rows"),
        ("snp1,snp2,snp3\n0,1,2\n1,1,0\n2,0,0\n", "column of IDs"),
        ("id,snp1,sex\na,0,1\nb,1,2\n", "'sex' comes after genotypes"),
        ("hello\n", "neither a genotype format"),
        (TABLE.encode("utf-16-le"), "not text"),
    ],
)
def test_what_cannot_be_read_stops(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_plink_raw_names_the_counted_allele(read):
    header = "FID IID PAT MAT SEX PHENOTYPE rs_1_A rs_1_HET rs2_T(/C)\n"
    genotypes = read(header + "f a 0 0 1 1.5 2 0 NA\nf b 0 0 2 -9 1 1 0\n")
    assert_counts(genotypes, [[2, NA], [1, 0]])
    assert genotypes.variants.rows() == [("rs_1", "0", 0, "A", "0", 0), ("rs2", "0", 0, "T", "C", 0)]
    assert genotypes.samples.row(0) == ("f", "a", "1", "1.5")


@pytest.mark.parametrize(
    ("header", "row", "variant"),
    [
        ("CHR SNP (C)M POS COUNTED ALT", "1 a 0.5 9 A G", ("a", "1", 9, "A", "G", 0.5)),
        ("marker chrom pos ref alt", "a 2B 9 A G", ("a", "2B", 9, "COUNTED", "UNCOUNTED", 0)),
        ("marker chrom pos", "a NA 12.5", ("a", "0", 0, "COUNTED", "UNCOUNTED", 12.5)),
        ("marker chrom pos", "a 2.0 7.0", ("a", "2", 7, "COUNTED", "UNCOUNTED", 0)),
    ],
)
def test_a_map_in_the_first_columns(read, header, row, variant):
    genotypes = read(f"{header} 1001 1002\n{row} 0 2\n")
    assert genotypes.variants.rows() == [variant]
    assert_counts(genotypes, [[0], [2]])


def test_a_sample_may_be_named_like_an_allele_column(read):
    genotypes = read("marker pos A1 A2 A3\nm1 5 0 1 2\nm2 6 NA 2 0\n")
    assert genotypes.samples["iid"].to_list() == ["A1", "A2", "A3"]


def test_a_row_of_sample_a1_is_not_the_header(read):
    with pytest.raises(InputError, match="sample number 1 has no ID"):
        read("id,snp1,snp2\n,-,-\nA1,0,1\nB2,2,0\nC3,1,1\n")


def test_a_trait_column_is_not_a_marker(read):
    assert_counts(read("id y m1\na 1 0\nb 0 2\n"), [[0], [2]])


def test_an_option_that_would_be_ignored_stops(tmp_path):
    with pytest.raises(SettingError, match="--marker-rows applies only to a marker table"):
        read_genotypes(write_plink(tmp_path / "x", np.ones((2, 2))), settings=ReadSettings(marker_rows="samples"))


def test_effects_score_another_table_and_never_lettered_alleles(bayesgen, tmp_path):
    weights = tmp_path / "effects.tsv"
    weights.write_text(
        "variant chrom pos effect_allele other_allele beta\nv0 0 0 COUNTED UNCOUNTED 1\nv1 0 0 COUNTED UNCOUNTED 10\n"
    )
    (tmp_path / "new.csv").write_text("animal,v1,v0\na,0,0\nb,2,1\n")
    scores = read_tsv(bayesgen("score", "--geno", tmp_path / "new.csv", "--weights", weights).stdout)["score"]
    assert scores[1] - scores[0] == pytest.approx(21)
    lettered = write_plink(tmp_path / "x", np.array([[0.0, 0], [1, 2]]))
    assert "allele" in bayesgen("score", "--geno", lettered, "--weights", weights, status=1).stderr
