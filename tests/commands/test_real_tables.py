"""Tables as people really save them give the clean table's result, or stop and name the cause."""

import zipfile
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
import polars as pl
import pytest

from bayesgen_cli.io.genotypes import read_genotypes
from bayesgen_cli.io.kinship import read_kinship
from bayesgen_cli.io.result import read_result
from bayesgen_cli.io.table import read_table
from bayesgen_cli.io.traits import read_trait
from tests.support import random_counts, read_tsv, write_plink

N = 120
RNG = np.random.default_rng(7)
COUNTS = random_counts(RNG, N, 30)
HEIGHT = RNG.normal(170, 7, N).round(1)
SOME = RNG.permutation(N)[:100]
"""The phenotyped animals, in the order of their table."""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Genotypes of animals that are numbered from 1."""
    monkeypatch.chdir(tmp_path)
    write_plink(Path("g"), COUNTS)
    name_samples(range(1, N + 1))


def name_samples(ids, phenotypes=("NA",) * N):
    Path("g.fam").write_text("".join(f"0 {iid} 0 0 0 {own}\n" for iid, own in zip(ids, phenotypes, strict=True)))


def save(header, rows, name="t.csv", encoding="utf-8"):
    Path(name).write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n", encoding)
    return name


def save_workbook(name, **sheets):
    """The least that Office Open XML needs, written by hand."""
    main, kinds = "http://schemas.openxmlformats.org/spreadsheetml/2006/main", "http://schemas.openxmlformats.org"
    links = f"{kinds}/officeDocument/2006/relationships"

    def cell(value):
        return (
            f'<c t="inlineStr"><is><t>{escape(value)}</t></is></c>'
            if isinstance(value, str)
            else f"<c><v>{value}</v></c>"
        )

    def relationships(*targets):
        listed = (
            f'<Relationship Id="r{k}" Type="{links}/{kind}" Target="{to}"/>' for k, (kind, to) in enumerate(targets)
        )
        return f'<Relationships xmlns="{kinds}/package/2006/relationships">{"".join(listed)}</Relationships>'

    with zipfile.ZipFile(name, "w") as book:
        names = "".join(f'<sheet name="{own}" sheetId="{k + 1}" r:id="r{k}"/>' for k, own in enumerate(sheets))
        book.writestr("_rels/.rels", relationships(("officeDocument", "xl/workbook.xml")))
        book.writestr(
            "xl/workbook.xml", f'<workbook xmlns="{main}" xmlns:r="{links}"><sheets>{names}</sheets></workbook>'
        )
        book.writestr(
            "xl/_rels/workbook.xml.rels", relationships(*(("worksheet", f"worksheets/{own}.xml") for own in sheets))
        )
        for own, rows in sheets.items():
            data = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            book.writestr(
                f"xl/worksheets/{own}.xml", f'<worksheet xmlns="{main}"><sheetData>{data}</sheetData></worksheet>'
            )
    return name


def values(*arguments, **options):
    return read_trait(read_genotypes("g"), *arguments, **options).values


def assert_is_height(found, samples=SOME):
    expected = np.full(N, np.nan)
    expected[samples] = HEIGHT[samples]
    np.testing.assert_array_equal(found, expected)


def refusal(bayesgen, *options):
    return bayesgen("check", "--geno", "g", *options, status=1).stderr


@pytest.mark.parametrize("heading", ['""', "X", "Unnamed: 0", "...1", "index"])
@pytest.mark.parametrize("name", ["animal", "ID", "cow"])
@pytest.mark.parametrize("first", [0, 1])
def test_row_numbers_are_not_taken_for_ids(heading, name, first):
    table = save(f"{heading},{name},y", [(row, k + 1, HEIGHT[k]) for row, k in enumerate(SOME, first)])
    assert_is_height(values(table, "y"))


def test_the_row_names_of_a_matrix_are_its_ids():
    assert_is_height(values(save('"",y', [(k + 1, HEIGHT[k]) for k in SOME])))


def test_record_numbers_called_id_are_not_taken_for_the_animals(bayesgen):
    table = save("id,animal,y", [(row, k + 1, HEIGHT[k]) for row, k in enumerate(SOME, 1)])
    assert "could be in 'id'" in refusal(bayesgen, "--pheno", table, "--trait", "y")
    assert "Give --id one of" in refusal(bayesgen, "--pheno", save("IID,y", [(1, 2)], "u.csv"), "--id", "cow")
    assert_is_height(values(table, "y", id_column="animal"))


def test_a_kinship_table_is_not_labelled_by_its_row_numbers():
    order, matrix = RNG.permutation(N) + 1, COUNTS @ COUNTS.T
    rows = [(row, iid, *matrix[iid - 1, order - 1]) for row, iid in enumerate(order, 1)]
    kinship = read_kinship(save(",".join(['""', "ID", *map(str, order)]), rows), read_genotypes("g").samples)
    np.testing.assert_array_equal(kinship.matrix[np.ix_(kinship.rows, kinship.rows)], matrix)


@pytest.mark.parametrize("codes", [(-1, -3), (0,), (-99,), (999,), (9999, -9999), (-818, -121), (65535,), (997, 998)])
def test_codes_for_missing_values_stop_the_run_and_the_advice_works(bayesgen, codes):
    others = np.setdiff1d(np.arange(N), SOME)
    rows = [(k + 1, HEIGHT[k]) for k in SOME] + [(k + 1, codes[row % len(codes)]) for row, k in enumerate(others)]
    advice = refusal(bayesgen, "--pheno", table := save("IID,y", rows)).partition("Give --missing=")[2].split()[0]
    assert_is_height(values(table, missing=advice.split(",")))


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: rng.poisson(3, n),
        lambda rng, n: rng.negative_binomial(1, 0.05, n),
        lambda rng, n: rng.lognormal(0, 1.5, n).round(2),
        lambda rng, n: rng.standard_t(3, n).round(1),
        lambda rng, n: rng.normal(0, 2, n).round(),
        lambda rng, n: rng.integers(18, 100, n),
        lambda rng, n: rng.integers(1, 10, n),
        lambda rng, n: np.maximum(0, rng.normal(3, 5, n)).round(1),
    ],
)
def test_ordinary_traits_are_not_taken_to_hold_codes(rng, draw):
    for _ in range(10):
        trait = draw(rng, N)
        np.testing.assert_array_equal(values(save("IID,y", enumerate(trait, 1))), trait)


@pytest.mark.parametrize("mark", [".", ","])
def test_thousands_marks_stop_the_run(bayesgen, mark):
    rows = "".join(f"{k + 1};{int(6 * own):,}\n".replace(",", mark) for k, own in enumerate(HEIGHT))
    Path("t.csv").write_text(f"IID;y\n{rows}")
    assert "could separate thousands" in refusal(bayesgen, "--pheno", "t.csv")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_every_encoding_gives_the_same_names(encoding):
    name_samples(ids := [f"Müller-€{k}" for k in range(N)])
    assert_is_height(values(save("IID,Größe", [(ids[k], HEIGHT[k]) for k in SOME], encoding=encoding), "Größe"))


def test_a_workbook_is_read_from_its_one_table_or_the_sheet_named(bayesgen):
    table = [("Trial of 2024",), ("IID", "y"), *((float(k + 1), HEIGHT[k]) for k in SOME)]
    assert_is_height(values(save_workbook("t.xlsx", notes=[("By hand",)], data=table)))
    save_workbook("u.xlsx", old=[("IID", "y"), (1, 2)], new=table)
    assert "'old', 'new' each hold a table" in refusal(bayesgen, "--pheno", "u.xlsx")
    assert_is_height(values("u.xlsx:new"))
    Path("u.xlsx").write_bytes(Path("u.xlsx").read_bytes()[:-200])
    assert "damaged" in refusal(bayesgen, "--pheno", "u.xlsx")


def test_ids_that_lost_their_zeros_are_joined_unless_two_collide(bayesgen):
    name_samples(ids := [f"{k + 1:03}" for k in range(N)])
    assert_is_height(values(table := save("IID,y", [(k + 1, HEIGHT[k]) for k in SOME])))
    name_samples([*ids[:-1], "07"])
    assert "'007', '07' would then be one sample" in refusal(bayesgen, "--pheno", table)


def test_gemmas_further_phenotypes_are_picked_by_number_also_from_a_store(bayesgen):
    name_samples(range(N), [f"{k % 7} {own} NA" for k, own in enumerate(HEIGHT)])
    np.testing.assert_array_equal(values(), np.arange(N) % 7)
    np.testing.assert_array_equal(values(trait="2"), HEIGHT)
    bayesgen("import", "g", "--out", "g.h5")
    np.testing.assert_array_equal(read_trait(read_genotypes("g.h5"), trait="2").values, HEIGHT)
    assert "'phenotype', 'phenotype2', 'phenotype3'" in refusal(bayesgen, "--trait", 4)


@pytest.mark.parametrize("header", ['"","1","2","4","5"', '"1"\t"2"\t"4"\t"5"', "line,1,2,4,5"])
def test_columns_may_be_named_by_numbers(header):
    name_samples(ids := [f"L{k}" for k in range(N)])
    table = save(header, [(ids[k], 0.5 + k, 1.5, HEIGHT[k] + 0.01, 2.5) for k in SOME])
    if "\t" in header:
        Path(table).write_text(Path(table).read_text().replace(",", "\t"))
    assert_is_height(values(table, "4").round(1))


@pytest.mark.parametrize("names", [[f"cow{k}" for k in range(N)], range(1, N + 1)])
def test_a_relationship_matrix_is_not_fitted_as_markers(bayesgen, names):
    related = np.kron(np.eye(N // 4), np.full((4, 4), 0.5)) + np.eye(N) / 2
    save(",".join(["", *map(str, names)]), [(name, *row) for name, row in zip(names, related, strict=True)], "A.csv")
    outcome = bayesgen("check", "--geno", "A.csv", "--marker-rows", "samples", status=1)
    assert "this is a relationship matrix" in outcome.stderr


def test_vcftools_counts_are_read_with_minus_one_as_missing():
    Path("v.012").write_text("0\t0\t-1\t2\n1\t1\t2\t0\n")
    Path("v.012.indv").write_text("a\nb\n")
    Path("v.012.pos").write_text("1\t10\n1\t20\nX\t5\n")
    genotypes = read_genotypes("v.012")
    np.testing.assert_array_equal(genotypes.to_array(), [[0, np.nan, 2], [1, 2, 0]])
    assert genotypes.samples["iid"].to_list() == ["a", "b"]
    assert genotypes.variants["variant"].to_list() == ["1:10", "1:20", "X:5"]


@pytest.mark.parametrize(
    ("last", "options"),
    [("23", "--exclude-chr X"), ("X", "--exclude-chr 23"), ("23", "--region 1-22"), ("chrX", "--region 1,2-22")],
)
def test_x_is_chromosome_23(bayesgen, last, options):
    chromosomes = [*range(1, 23), *[last] * 8]
    Path("g.bim").write_text("".join(f"{own}\tv{j}\t0\t{j + 1}\tA\tG\n" for j, own in enumerate(chromosomes)))
    bayesgen("import", "g", *options.split(), "--out", "g.h5")
    assert read_genotypes("g.h5").n_variants == 22


def test_x_is_not_guessed_among_the_numbers_of_cattle(bayesgen):
    Path("g.bim").write_text("".join(f"{j + 1}\tv{j}\t0\t{j + 1}\tA\tG\n" for j in range(30)))
    assert "30 in cattle" in refusal(bayesgen, "--exclude-chr", "X")


def test_removed_samples_are_counted_once(bayesgen):
    Path("out.txt").write_text("3\n4\n")
    save("IID,y,age", [(k + 1, HEIGHT[k], k % 11) for k in range(N)])
    save(
        ",".join(["ID", *map(str, range(1, N + 1))]),
        [(k + 1, *row) for k, row in enumerate(COUNTS @ COUNTS.T)],
        "K.csv",
    )
    scan = "--pheno", "t.csv", "--trait", "y", "--covar", "t.csv", "--kinship", "K.csv", "--remove", "out.txt"
    bayesgen("gwas", "--geno", "g", *scan, "--out", "scan")
    assert read_result("scan").dropped.rows() == [("sample", iid, "in the --remove list") for iid in "34"]


def test_an_id_that_is_a_formula_stays_text_and_still_joins(bayesgen):
    name_samples(ids := ["=1+10", "@SUM(A1)", "+cmd", "-x", "'=quoted", "-5", *range(6, N)])
    save("IID,y", zip([f"'{own}" if own == "'=quoted" else own for own in ids], HEIGHT, strict=True))
    bayesgen("polygenic", "--geno", "g", "--pheno", "t.csv", "--model", "blup", "--out", "fit")
    written = read_tsv(Path("fit.predictions.tsv"))["iid"].to_list()
    assert written[:6] == ["'=1+10", "'@SUM(A1)", "'+cmd", "'-x", "''=quoted", "-5"]
    assert read_result("fit").tables["predictions"]["iid"].to_list() == list(map(str, ids))
    np.testing.assert_array_equal(values("fit.predictions.tsv", "observed"), HEIGHT)


def test_a_tree_without_a_comma_is_not_taken_for_a_star(bayesgen):
    Path("al.fa").write_text("".join(f">{name}\nACGTAC\n" for name in "abcd"))
    assert (
        "a comma is missing" in bayesgen("subst-em", "--alignment", "al.fa", "--tree", "((a,b)(c,d));", status=1).stderr
    )


def test_one_of_a_probes_identical_rows_is_kept(bayesgen):
    rows = [("cg1", 0.1, 0.2, "NA"), ("cg2", 0.3, 0.4, 0.5), ("cg1", 0.1, 0.2, "NA")]
    assert (
        "Dropped 1 probe: a copy"
        in bayesgen("import", save("probe,a,b,c", rows), "--scale", "beta", "--out", "m.h5").stderr
    )
    table = save("probe,a,b,c", [*rows, ("cg2", 0.3, 0.4, 0.6)])
    assert "with different values" in bayesgen("import", table, "--scale", "beta", "--out", "m.h5", status=1).stderr


def test_children_who_were_seen_once_need_no_ids(bayesgen):
    bayesgen("simulate", "growth", "--children", 400, "--cohorts", 1, "--out", "kids")
    once = read_tsv(Path("kids.data.tsv")).sample(fraction=1, shuffle=True, seed=1)
    once = once.unique(once.columns[0], maintain_order=True).with_columns(
        pl.int_range(1000, 1400).alias(once.columns[0])
    )
    once.write_csv("with.csv")
    once.drop(once.columns[0]).write_csv("without.csv")
    fit = "growth", "lms", "--column", "genotype=none", "--bootstraps", 0
    assert "--column id=none" in bayesgen(*fit, "--data", "without.csv", status=1).stderr
    assert bayesgen(*fit, "--data", "without.csv", "--id", "none").stdout == bayesgen(*fit, "--data", "with.csv").stdout


def survey(with_ids):
    rows = [(k + 1,) * with_ids + (HEIGHT[k], "ab"[k % 2], "xyz"[k % 3]) for k in range(N)]
    return "profile", "--data", save("id," * with_ids + "y,q1,q2", rows), "--outcome", "y"


def test_a_survey_needs_no_ids(bayesgen):
    assert f"in {N} of {N} subjects; 2 covariates" in bayesgen("check", *survey(with_ids=False)).stderr


@pytest.mark.parametrize("genotypes", [(), ("--geno", "g")])
def test_withdrawn_subjects_leave_a_survey_whether_genotyped_or_not(bayesgen, genotypes):
    name_samples(range(3, N + 3))
    Path("out.txt").write_text("1\n3\n")
    messages = bayesgen("check", *survey(with_ids=True), *genotypes, "--remove", "out.txt").stderr
    assert f"in {N - 2} of {N - 2} subjects" in messages and "Dropped 2 samples: in the --remove list" in messages


def test_withdrawn_children_leave_the_centiles(bayesgen):
    bayesgen("simulate", "growth", "--children", 100, "--cohorts", 1, "--out", "kids")
    visits = read_tsv(Path("kids.data.tsv"))
    withdrawn = (ids := visits[:, 0]).unique().sort()[:20]
    Path("out.txt").write_text("\n".join(map(str, withdrawn)))
    visits.filter(~ids.is_in(withdrawn.implode())).write_csv("rest.csv")
    fit = "growth", "lms", "--column", "genotype=none", "--bootstraps", 0
    assert (
        bayesgen(*fit, "--data", "kids.data.tsv", "--remove", "out.txt").stdout
        == bayesgen(*fit, "--data", "rest.csv").stdout
    )


@pytest.mark.parametrize("heading", ["No", "S.No", "Sr. No.", "_N_", "level_0"])
def test_row_numbers_under_a_typed_heading_are_neither_ids_nor_a_covariate(bayesgen, heading):
    save(f"{heading},tag,height", [(k + 1, f"cow{i + 1}", HEIGHT[i]) for k, i in enumerate(SOME)])
    assert "--id" in bayesgen("check", "--geno", "g", "--pheno", "t.csv", "--trait", "height", status=1).stderr
    save("IID,height", [(i + 1, HEIGHT[i]) for i in SOME])
    save(f"{heading},IID,age", [(k + 1, i + 1, i % 7) for k, i in enumerate(SOME)], "c.csv")
    assert (
        "1 covariate: age"
        in bayesgen("gwas", "--geno", "g", "--pheno", "t.csv", "--covar", "c.csv", "--method", "linear").stderr
    )


def test_record_numbers_called_id_are_not_trusted_once_sorted(bayesgen):
    rows = sorted(((k + 1, i + 1, HEIGHT[i]) for k, i in enumerate(SOME)), key=lambda row: row[2])
    options = "--geno", "g", "--pheno", save("id,tag,height", rows), "--trait", "height"
    assert "could be in 'id'" in bayesgen("check", *options, status=1).stderr


@pytest.mark.parametrize(
    ("column", "lowest", "code"), [("sex", 1, 0), ("smoker", 0, -3), ("smoker", 0, -1), ("smoker", 1, 9)]
)
def test_a_missing_code_in_a_binary_covariate_is_not_a_dose(bayesgen, column, lowest, code):
    def scan(unknown, *options, status=0):
        save(f"IID,height,{column}", [(i + 1, HEIGHT[i], lowest + i % 2 if i % 15 else unknown) for i in range(N)])
        command = "gwas", "--method", "linear", "--geno", "g", "--pheno", "t.csv", "--covar-names", column
        return bayesgen(*command, *options, status=status)

    assert "looks like a code for missing" in scan(code, status=1).stderr
    assert scan(code, f"--missing={column}={code}").stdout == scan("NA").stdout


def test_a_contrast_is_a_covariate_and_a_recurring_9_among_z_scores_is_not_a_value(bayesgen):
    z = (HEIGHT - 170) / 7
    command = "check", "--geno", "g", "--pheno", "t.csv", "--covar-names", "dose"
    save("IID,z,dose", [(i + 1, z[i], i % 3 - 1) for i in range(N)])
    bayesgen(*command)
    save("IID,z,dose", [(i + 1, z[i] if i % 15 else 9, i % 3 - 1) for i in range(N)])
    assert "--missing=9" in bayesgen(*command, status=1).stderr


def edit_sheet(path, old, new):
    with zipfile.ZipFile(path) as book:
        parts = {name: book.read(name).replace(old.encode(), new.encode(), 1) for name in book.namelist()}
    with zipfile.ZipFile(path, "w") as book:
        for name, content in parts.items():
            book.writestr(name, content)


def test_merged_cells_share_their_value(bayesgen):
    save_workbook("t.xlsx", sheet1=[("ID", "height", "herd"), (1, 150.5, "a"), (2, 160.5), (3, 170.5, "b")])
    edit_sheet("t.xlsx", "</sheetData>", '</sheetData><mergeCells><mergeCell ref="C2:C3"/></mergeCells>')
    assert read_table("t.xlsx", ["ID"]).cells["herd"].to_list() == ["a", "a", "b"]


@pytest.mark.parametrize("kind", ["distances", "triangle", "ancestry"])
def test_other_matrices_of_fractions_are_not_fitted_as_markers(bayesgen, kind):
    distances = np.abs(COUNTS[:, None] - COUNTS).mean(axis=2)
    matrix, prefix, cause = {
        "distances": (distances, "V", "symmetric"),
        "triangle": (np.tril(1 - distances / 2), "V", "triangular"),
        "ancestry": (np.random.default_rng(1).dirichlet([1] * 4, N), "Q", "ancestry proportions"),
    }[kind]
    header = ",".join(["id", *(f"{prefix}{k + 1}" for k in range(matrix.shape[1]))])
    save(header, [(i + 1, *row) for i, row in enumerate(matrix)])
    assert cause in bayesgen("check", "--geno", "t.csv", status=1).stderr


@pytest.mark.parametrize("command", [["import", "g"], ["ld", "--geno", "g"]])
def test_a_table_of_the_users_beside_a_store_is_not_removed(bayesgen, command):
    save("cow,why", [(1, "sold")], "g.h5.dropped.tsv")
    bayesgen(*command, "--out", "g.h5", status=1)
    assert "sold" in Path("g.h5.dropped.tsv").read_text()
