"""Users' names stay text in the reports of `gwas`, `meta` and `growth`."""

from pathlib import Path

import polars as pl
import pytest

from tests.support import read_tsv

NAME = r"<script>alert(1)</script>$\x{"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def edit(name, change):
    change(read_tsv(Path(name))).write_csv(name, separator="\t")


def assert_text(bayesgen, *line):
    bayesgen(*line, "--out", "fit")
    bayesgen("report", "fit")
    page = Path("fit.html").read_text()
    assert "&lt;script&gt;alert" in page and "<script>alert" not in page
    return page


def test_a_trait_and_its_variants(bayesgen):
    bayesgen("simulate", "structured", "--samples", 120, "--variants", 600, "--populations", 2, "--out", "s")
    edit("s.pheno.tsv", lambda table: table.rename({"trait": NAME}))
    Path("s.bim").write_text(Path("s.bim").read_text().replace("snp", NAME))
    page = assert_text(bayesgen, "gwas", "--geno", "s", "--pheno", "s.pheno.tsv")
    assert "Ancestry principal components" in page


def test_a_study_and_its_variants(bayesgen):
    bayesgen("simulate", "studies", "--studies", 2, "--variants", 200, "--out", "s")
    for number in (1, 2):
        edit(f"s.study{number}.tsv", lambda table: table.with_columns(variant=NAME + pl.col("variant")))
    named = Path("s.study1.tsv").rename(NAME.replace("/", "").replace("{", ""))
    assert_text(bayesgen, "meta", named, "s.study2.tsv")


@pytest.mark.parametrize("analysis", ["by-age", "mixed"])
def test_a_measure_and_a_cohort(bayesgen, analysis):
    bayesgen("simulate", "growth", "--children", 200, "--cohorts", 2, "--out", "s")
    edit("s.data.tsv", lambda table: table.rename({"bmi": NAME}).with_columns(cohort=NAME + pl.col("cohort")))
    assert_text(bayesgen, "growth", analysis, "--data", "s.data.tsv", "--measure", NAME)
