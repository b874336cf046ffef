import csv
import gzip
import importlib
import io
import os
import sys
import threading

import polars as pl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.io import table as table_module
from bayesgen_cli.io.table import open_table, read_table

CLEAN = "FID\tIID\ty\nf1\t007\t1.5\nf2\t1e5\tNA\nf3\ts3\t-2\n"
COMMAS = CLEAN.replace("\t", ",")
HEADER, *ROWS = CLEAN.splitlines(keepends=True)


@pytest.fixture
def read(tmp_path):
    def read(text, names=("iid",), **options):
        path = tmp_path / "t.txt"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(path, names, **options)

    return read


SAME_TABLE = {
    "tabs": CLEAN,
    "commas": COMMAS,
    "commas and spaces": CLEAN.replace("\t", ", "),
    "semicolons and decimal commas": CLEAN.replace("\t", ";").replace(".", ","),
    "tabs and decimal commas": CLEAN.replace(".", ","),
    "pipes": CLEAN.replace("\t", "|"),
    "spaces": CLEAN.replace("\t", " "),
    "aligned": "  " + CLEAN.replace("\t", "    ").replace("\n", " \n "),
    "tabs and spaces mixed": "FID IID\ty\nf1 007\t1.5\nf2\t1e5 NA\nf3 s3\t-2\n",
    "padded cells": CLEAN.replace("\t", " \t "),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": "\ufeff" + COMMAS,
    "no last newline": CLEAN.rstrip(),
    "quotes": '"FID","IID","y"\n"f1","007","1.5"\n"f2","1e5",""\n"f3" , "s3",-2\n',
    "empty rows": "\n" + COMMAS.replace("\n", "\n\n,,\n"),
    "title": "Trial of 2024, by IID\n\n" + CLEAN,
    "padded title": "Trial,,\n,,\n" + COMMAS,
    "comments": "# FID and IID as in the .fam\n" + HEADER + "#f0\ts0\t9\n" + "".join(ROWS) + "# end\n",
    "many comments": "# IID\n" * 5000 + "#" + CLEAN,
    "hash": "#" + CLEAN,
    "hash and space": "# " + CLEAN.replace("\t", " "),
    "letter case": "fid\tIid\tY\n" + "".join(ROWS),
    "trailing separators": COMMAS.replace("\n", ",\n"),
    "files joined": HEADER + ROWS[0] + "\ufeff" + HEADER + ROWS[1] + ROWS[2],
    "row names from R": '"FID" "IID" "y"\n"1" "f1" "007" 1.5\n"2" "f2" "1e5" NA\n"3" "f3" "s3" -2\n',
    "typeset minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip in blocks": gzip.compress(CLEAN[:15].encode()) + gzip.compress(CLEAN[15:].encode()),
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_every_way_of_saving_gives_the_same_cells(read, form):
    table = read(SAME_TABLE[form])
    assert table.cells[table.find("iid")].to_list() == ["007", "1e5", "s3"]
    assert table.cells[table.find("fid")].to_list() == ["f1", "f2", "f3"]
    assert table.numbers(table.find("y")).to_list() == [1.5, None, -2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        (HEADER, "a header and no rows"),
        (CLEAN + "f4\t3\n", r"line 5: 2 cells .* 3 columns"),
        (CLEAN + "f4\ts4\t3\t4\n", r"line 5: 4 cells"),
        (CLEAN + "f4\t3\nf5\ts5\t3\t4\n", r"line 5: 2 cells"),
        ("IID,y\ns1,1,5\ns2,2,5\n", "line 2: 3 cells"),
        (COMMAS.replace("1.5", '"1.5'), "line 2: a quote is not closed"),
        ("IID\ty\ty\ns1\t1\t2\n", "two columns are called 'y'"),
        ("IID\t^y$\ns1\t1\n", "no column may be called"),
        (CLEAN.encode("utf-16-le"), "not text"),
        (CLEAN.encode().replace(b"s3", b"s\x81"), "not UTF-8"),
        (gzip.compress(CLEAN.encode())[:-12], "truncated"),
    ],
)
def test_a_broken_file_is_named_with_its_cause(read, text, message):
    with pytest.raises(InputError, match=f"t.txt.*{message}"):
        read(text)


@pytest.mark.parametrize(
    ("cell", "problem"), [("<0.1", "not a number"), ("inf", "infinite"), ("1e999", "infinite"), ("1,234", "thousands")]
)
def test_a_bad_number_is_named_by_line_and_column(read, cell, problem):
    table = read("Title\n\n" + CLEAN + f"\nf4\ts4\t{cell}\n")
    with pytest.raises(InputError, match=f"t.txt, line 8, column 'y': '{cell}' .*{problem}"):
        table.numbers("y")


def test_missing_words_and_codes(read):
    cells = ["NA", "nan", ".", "", "#N/A", "null", "-99.0", "lost", "0"]
    table = read("IID,y\n" + "".join(f"s{i},{cell}\n" for i, cell in enumerate(cells)))
    assert table.numbers("y", missing=["-99", "LOST"]).to_list() == [None] * 8 + [0]


def test_whole_numbers_as_r_writes_them(read):
    assert read("IID pos\na 1e+05\nb 7\n").whole_numbers("pos").to_list() == [100000, 7]


@pytest.mark.parametrize("title", ["", "Heights\n", "# made in 2024\n"])
def test_without_a_header_no_row_is_lost(read, title):
    table = read(title + "".join(ROWS))
    assert not table.has_header
    assert table.cells["column2"].to_list() == ["007", "1e5", "s3"]


def test_a_known_id_is_never_a_header_or_a_comment(read):
    table = read("s1 ID\n#2 case\n", names=["id"], known_ids={"s1", "#2"})
    assert table.cells.rows() == [("s1", "ID"), ("#2", "case")]


def test_a_missing_value_may_start_with_a_hash(read):
    assert read("rsid\tp\n#NA\t0.1\nrs2\t0.2\n", names=["rsid"]).text("rsid").to_list() == [None, "rs2"]


def test_standard_input_may_be_gzipped(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(CLEAN.encode()))))
    table = read_table("-", ["iid"])
    assert (table.source, table.cells.height) == ("standard input", 3)


def test_a_named_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_text, args=[CLEAN])
    writer.start()
    assert read_table(pipe, ["iid"]).cells.height == 3
    writer.join()


def test_blocks_keep_line_numbers_and_pick_columns(tmp_path, monkeypatch):
    monkeypatch.setattr(table_module, "_BLOCK_CHARACTERS", 100)
    lines = [
        "IID,note,y\n",
        *(f's{i},"two\nlines",{i}\n' if i % 37 == 0 else f"s{i},,{i}\n" + "\n" * (i % 50 == 0) for i in range(1, 400)),
    ]
    (path := tmp_path / "long.csv").write_text(text := "".join(lines))
    with open_table(path, ["iid"]) as file:
        blocks = list(file.blocks(["IID", "y"]))
    assert len(blocks) > 10
    assert pl.concat(block.numbers("y") for block in blocks).to_list() == list(range(1, 400))
    written = text.splitlines()
    for block in blocks:
        assert block.columns == ["IID", "y"]
        assert [written[line - 1].split(",")[0] for line in block.lines] == block.cells["IID"].to_list()


@example([["", "1 1"]], "\t", csv.QUOTE_MINIMAL)
@example([["", '" ,']], ",", csv.QUOTE_MINIMAL)
@given(
    st.lists(st.lists(st.text('ab1 ,;"é.', max_size=5), min_size=2, max_size=2), min_size=1, max_size=8),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_reads_back_what_the_csv_module_writes(tmp_path_factory, rows, separator, quoting):
    rows = [[f"s{i}", *row] for i, row in enumerate(rows)]
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator, quoting=quoting).writerows([["IID", "a", "b"], *rows])
    expected = [tuple(cell.strip() or None for cell in row) for row in rows]
    assert read_table(path, ["iid"]).cells.rows() == expected


def test_zstd_as_plink2_writes_it(tmp_path):
    zstd = importlib.import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
    (path := tmp_path / "a.zst").write_bytes(packed := zstd.compress(b"id\ty\na\t1\n"))
    assert read_table(path).cells.rows() == [("a", "1")]
    path.write_bytes(packed[:-3])
    with pytest.raises(InputError, match="truncated"):
        read_table(path)


@pytest.mark.parametrize("error", ["#DIV/0!", "#VALUE!", "#NAME?"])
def test_a_row_that_starts_with_a_spreadsheets_error_is_no_comment(tmp_path, error):
    (tmp_path / "t.csv").write_text(f"x,y\n1,2\n#a note\n{error},4\n5,6\n")
    table = read_table(tmp_path / "t.csv", ["x"])
    assert table.numbers("y").to_list() == [2, 4, 6]
    with pytest.raises(InputError, match="line 4"):
        table.numbers("x")


def test_a_position_with_a_point_for_thousands_is_not_read_as_small(tmp_path):
    (tmp_path / "t.csv").write_text("id;pos\na;900\nb;12.000\n")
    with pytest.raises(InputError, match=r"line 3.*thousands"):
        read_table(tmp_path / "t.csv").whole_numbers("pos")
