from pathlib import Path

import numpy as np
import polars as pl
import pytest

from bayesgen_cli.models.meta import api, gather
from tests.support import read_tsv
from tests.test_docs import ROOT, run_all

FILES = [Path(f"s.study{number}.tsv") for number in (1, 2, 3, 4)]
OTHER_STRAND = dict(zip("ACGT", "TGCA", strict=True))
ALLELES = pl.col("effect_allele", "other_allele")


@pytest.fixture(autouse=True)
def folder(bayesgen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bayesgen("simulate", "studies", "--variants", 3000, "--slope", 0.004, "--out", "s")


def change(number, edit):
    edit(read_tsv(FILES[number])).write_csv(FILES[number], separator="\t", null_value="NA")


def on_true_alleles(table):
    both = table.join(read_tsv(Path("s.truth.tsv")), "variant", maintain_order="left")
    sign = 2 * (pl.col("effect_allele") == pl.col("effect_allele_right")) - 1
    return both.with_columns(pl.col("^(beta|z|beta:.*)$") * sign)


def test_the_config_runs_and_reports(bayesgen):
    run_all(bayesgen, (ROOT / "configs" / "meta.toml").read_text(), prefix="# ")
    bayesgen("report", "pooled")
    assert "Each study at the best loci" in Path("pooled.html").read_text()


def test_nulls_are_calibrated_and_the_slope_is_recovered(bayesgen):
    found = on_true_alleles(read_tsv(bayesgen("meta", *FILES, "--moderators", "s.moderators.tsv").stdout))
    null, causal = found.filter(pl.col("beta_right") == 0), found.filter(pl.col("beta_right") != 0)
    for name in ("p", "p_het", "p_moderators", "p_residual"):
        assert (null[name] < 0.05).mean() == pytest.approx(0.05, abs=0.017)
    assert causal["beta:age"].median() == pytest.approx(0.004, abs=0.0005)
    assert found["direction"].str.count_matches("[-+]").equals(found["n_studies"], check_dtypes=False)


@pytest.mark.parametrize(
    "edit",
    [
        lambda table: table.reverse(),
        lambda table: table.with_columns(ALLELES.replace(OTHER_STRAND)),
        lambda table: table.with_columns(ALLELES.replace(dict(zip("ACGT", "1234", strict=True)))),
        lambda table: table.with_columns(pl.col("pos") + 50),
        lambda table: table.drop("chrom", "pos"),
        lambda table: table.with_columns(variant=pl.format("chr{}:{}", "chrom", "pos")),
        lambda table: pl.concat([table, table.head(9)]),
    ],
)
def test_how_a_study_is_written_changes_nothing(bayesgen, monkeypatch, edit):
    shared = read_tsv(FILES[0])["variant"].implode()
    clean = read_tsv(bayesgen("meta", *FILES).stdout).filter(pl.col("variant").is_in(shared))
    change(3, edit)
    for module in (api, gather):
        monkeypatch.setattr(module, "CHUNK", 512)
    assert (
        read_tsv(bayesgen("meta", *FILES, "--threads", 3).stdout).filter(pl.col("variant").is_in(shared)).equals(clean)
    )


def test_the_order_of_studies_changes_only_the_effect_allele(bayesgen):
    first, second = (on_true_alleles(read_tsv(bayesgen("meta", *FILES[::way]).stdout)) for way in (1, -1))
    np.testing.assert_allclose(first["beta", "se", "n", "q"], second["beta", "se", "n", "q"], atol=1e-8)


def test_other_alleles_are_kept_apart_and_drops_are_listed(bayesgen):
    header = "SNP A1 A2 BETA SE\n"
    Path("a.txt").write_text(header + "rs1 A G 0.1 0.1\nrs2 A G 0.2 0.1\nrs3 C T NA 0.1\nrs4 C T -0.1 0.1\n")
    Path("b.txt").write_text(header + "rs1 g a -0.3 0.1\nrs2 A C 0.4 0.1\nrs4 C T 0.1 0.1\n")
    assert "kept apart" in bayesgen("meta", "a.txt", "b.txt", "--out", "m").stderr
    found = read_tsv(Path("m.meta.tsv"))["variant", "beta", "direction"].rows()
    assert found == [("rs1", 0.2, "++"), ("rs2", 0.2, "+?"), ("rs4", 0, "-+"), ("rs2", 0.4, "?+")]
    bayesgen("meta", "a.txt", "b.txt", "--min-studies", 2, "--out", "m")
    assert read_tsv(Path("m.dropped.tsv"))["id"].to_list() == ["rs3", "rs2", "rs2"]


def test_studies_with_only_an_effect_allele_and_an_absurd_error(bayesgen):
    Path("a.txt").write_text("SNP A1 BETA SE\nrs1 A 0.1 0.1\nrs2 C 0.2 0.1\nrs3 C 0.2 1e200\n")
    Path("b.txt").write_text("SNP A1 BETA SE\nrs1 A 0.3 0.1\nrs2 C 0.4 0.1\nrs3 C 0.1 0.1\n")
    outcome = bayesgen("meta", "a.txt", "b.txt")
    assert read_tsv(outcome.stdout)["beta"].to_list() == [0.2, 0.3, 0.1] and "too large or small" in outcome.stderr


def test_cases_count_by_their_effective_size_and_the_result_reads_back(bayesgen):
    sizes = "--n-cases", "100,500", "--n-controls", "900,500"
    bayesgen("meta", *FILES[:2], "--method", "sample-size", *sizes, "--out", "m")
    assert read_tsv(Path("m.meta.tsv"))["n_effective"].max() == pytest.approx(360 + 1000)
    for method in ("sample-size", "random"):
        text = bayesgen("meta", *FILES, "--method", method).stdout
        np.testing.assert_allclose(
            read_tsv(bayesgen("sumstats", "-", stdin=text).stdout)["z"], read_tsv(text)["z"], 1e-8
        )


def test_a_trait_is_picked_from_a_long_table(bayesgen):
    traits = [read_tsv(path).with_columns(trait=pl.lit(name)) for path, name in zip(FILES, "ab", strict=False)]
    pl.concat(traits).write_csv("long.tsv", separator="\t")
    assert bayesgen("meta", "long.tsv", "long.tsv", "--study", "a,b").stdout == bayesgen("meta", *FILES[:2]).stdout
    for study in ([], ["--study", "c"]):
        assert "--study one of 'a', 'b'" in bayesgen("sumstats", "long.tsv", *study, status=1).stderr


def test_check_fits_nothing(bayesgen):
    assert ("all", "variants", 3000) in read_tsv(bayesgen("check", "meta", *FILES).stdout).rows()


@pytest.mark.parametrize(
    ("edit", "options", "status", "message"),
    [
        (lambda table: table.drop("beta", "se", "p").with_columns(z=table["beta"] / table["se"]), "", 1, "sample-size"),
        (lambda table: table.drop("n"), "--method sample-size", 1, "no sample size"),
        (lambda table: table.with_columns(freq=1 - pl.col("freq")), "", 1, "the other allele"),
        (lambda table: table.drop("chrom", "pos").with_columns(pl.col("variant") + "x"), "", 1, "no variant matches"),
        (lambda _: read_tsv(FILES[0]).reverse(), "", 1, "would count twice"),
        (None, "--min-studies 5", 2, "at least 5 studies"),
        (None, "--moderators s.truth.tsv", 1, "no row is of 's.study1'"),
        (None, "--moderators s.moderators.tsv --method sample-size", 2, "Change --method"),
    ],
)
def test_bad_input_names_its_cause(bayesgen, edit, options, status, message):
    change(1, edit or (lambda table: table))
    assert message in bayesgen("meta", *FILES, *options.split(), status=status).stderr


def test_a_cure_numbers_its_file_and_works_as_typed(bayesgen):
    clean = bayesgen("meta", *FILES).stdout
    change(2, lambda table: table.rename({"beta": "weight"}))
    assert "--column 3:beta=NAME, 3:odds_ratio=NAME or 3:z=NAME" in bayesgen("meta", *FILES, status=1).stderr
    assert "--column beta=NAME" in bayesgen("sumstats", FILES[2], status=1).stderr
    assert bayesgen("meta", *FILES, "--column", "3:beta=weight").stdout == clean


@pytest.mark.parametrize(
    ("cell", "cure"), [("old", "with a letter"), ("999", "other units"), ("-9", "other units"), ("NA", "Fill it in")]
)
def test_a_bad_moderator_has_a_cure_that_meta_can_take(bayesgen, cell, cure):
    rows = zip(["study", *FILES], ["age", 40, 50, cell, 65], strict=True)
    Path("ages.tsv").write_text("".join(f"{study}\t{age}\n" for study, age in rows))
    message = bayesgen("meta", *FILES, "--moderators", "ages.tsv", status=1).stderr
    assert "line 4, column 'age'" in message
    assert cure in message
    assert "--" not in message


def test_too_many_studies_are_refused_before_any_is_read(bayesgen, monkeypatch):
    monkeypatch.setattr("bayesgen_cli.models.meta.settings.MAX_STUDIES", 3)
    printed = bayesgen("meta", *FILES, status=2).stderr
    assert "the limit is 3 studies" in printed and "of them new" not in printed
