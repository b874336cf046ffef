import numpy as np
import polars as pl
import pytest

from tests.support import overridden, read_tsv

INPUTS = "--methylation", "sim.betas.tsv", "--pheno", "sim.pheno.tsv", "--trait", "case"
PUBLISHED = "--method", "published", "--bootstraps", 60


@pytest.fixture(autouse=True)
def study(bayesgen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bayesgen("simulate", "methylation", "--samples", 30, "--probes", 2500, "--missing-rate", 0.002, "--out", "sim")


def table(name):
    return pl.read_csv(name, separator="\t", null_values="NA")


def rewrite(name, change):
    change(table(name)).write_csv(name, separator="\t", null_value="NA")


@pytest.mark.parametrize("options", [("--reference", "sim.reference.tsv"), PUBLISHED])
def test_results_depend_on_neither_threads_nor_order_nor_the_store(bayesgen, rng, options):
    first = bayesgen("refree-ewas", *INPUTS, *options, "--threads", 1).stdout
    assert bayesgen("refree-ewas", *INPUTS, *options, "--threads", 3).stdout == first
    bayesgen("import", "sim.betas.tsv", "--pheno", "sim.pheno.tsv", "--out", "sim.h5")
    assert bayesgen("refree-ewas", "--methylation", "sim.h5", "--trait", "case", *options).stdout == first
    rewrite("sim.betas.tsv", lambda betas: betas.select("probe", *rng.permutation(betas.columns[1:])))
    for name in ("betas", "pheno", "reference"):
        rewrite(f"sim.{name}.tsv", lambda rows: rows[rng.permutation(rows.height)])
    shuffled = read_tsv(bayesgen("refree-ewas", *INPUTS, *options).stdout).sort("probe")
    np.testing.assert_allclose(shuffled["beta"], read_tsv(first)["beta"], atol=1e-9)
    np.testing.assert_allclose(shuffled["se"], read_tsv(first)["se"], rtol=1e-4)


def test_the_seed_changes_a_bootstrap(bayesgen):
    first, second = (read_tsv(bayesgen("refree-ewas", *INPUTS, *PUBLISHED, "--seed", seed).stdout) for seed in (1, 2))
    assert first["beta"].equals(second["beta"]) and (first["se"] != second["se"]).all()


def test_a_series_matrix_needs_no_other_file(bayesgen, tmp_path):
    betas, pheno = (tmp_path / "sim.betas.tsv").read_text(), table("sim.pheno.tsv")
    rows = {
        "geo_accession": pheno["IID"],
        "characteristics_ch1": [f"state: {'ill' if x else 'well'}" for x in pheno["case"]],
    }
    head = "".join(f"!Sample_{name}\t" + "\t".join(cells) + "\n" for name, cells in rows.items())
    text = f"{head}!series_matrix_table_begin\n{betas.replace('probe', 'ID_REF')}!series_matrix_table_end\n"
    expected, trait = bayesgen("refree-ewas", *INPUTS).stdout, ("--trait", "state", "--case", "ill")
    assert bayesgen("refree-ewas", "--methylation", "-", *trait, stdin=text).stdout == expected
    (tmp_path / "series.txt").write_text(text)
    assert bayesgen("refree-ewas", *INPUTS[:2], "--pheno", "series.txt", *trait).stdout == expected
    assert "phenotype\tstate\t30 given, 2 distinct" in bayesgen("check", "--methylation", "series.txt").stdout
    bayesgen("import", "series.txt", "--out", "series.h5")
    assert table("series.h5.samples.tsv").columns == ["IID", "state"]


def test_what_is_dropped_is_listed_by_the_run_and_by_check(bayesgen, tmp_path):
    gone = pl.when(pl.col("probe") != "cg00000005").then(pl.exclude("probe"))
    rewrite("sim.betas.tsv", lambda betas: betas.with_columns(gone).with_columns(s0002=None))
    rewrite("sim.pheno.tsv", lambda pheno: pheno[1:])
    (tmp_path / "probes").write_text("cg00000007\n")
    (tmp_path / "samples").write_text("s0003\n")
    options = *INPUTS, "--exclude", "probes", "--remove", "samples", "--out", "fit"
    bayesgen("refree-ewas", *options)
    bayesgen("check", *options)
    assert set(table("fit.dropped.tsv")["id"]) == {"s0001", "s0002", "s0003", "cg00000005", "cg00000007"}
    assert table("fit.dropped.tsv")["id"].is_unique().all() and table("fit.assoc.tsv").height == 2498
    assert table("fit.check.dropped.tsv").equals(table("fit.dropped.tsv"))
    assert ("trait", "samples_analysed", "27") in table("fit.check.findings.tsv").rows()


def test_m_values_give_the_proportions_of_their_betas(bayesgen):
    options = *INPUTS, "--reference", "sim.reference.tsv"
    bayesgen("refree-ewas", *options, "--analyse", "m", "--out", "converted")
    rewrite("sim.betas.tsv", lambda betas: betas.with_columns((pl.exclude("probe") / (1 - pl.exclude("probe"))).log(2)))
    bayesgen("refree-ewas", *options, "--out", "given")
    shares = table("given.proportions.tsv")[:, 1:].to_numpy()
    np.testing.assert_allclose(shares, table("sim.true_proportions.tsv")[:, 1:], atol=0.03)
    assert (table("given.assoc.tsv")["beta"] - table("converted.assoc.tsv")["beta"]).abs().median() < 1e-3


@pytest.mark.parametrize("command", ["refree-ewas", "check"])
@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (("--dim", 27), 1, "Give --dim 26 or less"),
        (("--dim", 15, "--method", "published"), 1, "Give --dim 14 or less"),
        (("--dim", -1), 2, "cannot be negative"),
        (("--bootstraps", 1), 2, "--bootstraps is from 2"),
        (("--method", "reference"), 2, "Give one with --reference"),
        (("--trait", "same"), 1, "the trait is constant"),
        (("--covar-names", "copy"), 1, "explained exactly by the covariates 'copy'"),
        (("--cluster", "copy"), 1, "makes 2 of the 4 clusters"),
        (("--cluster", "nothing"), 1, "Give --cluster one of"),
        (("--pheno", "sim.annotation.tsv"), 1, "no sample ID is shared with the methylation values"),
        (("--reference", "sim.pheno.tsv"), 1, "sim.pheno.tsv"),
        (("--methylation", "absent"), 1, "absent: No such file"),
    ],
)
def test_bad_input_names_its_cause(bayesgen, tmp_path, command, options, status, message):
    rewrite("sim.pheno.tsv", lambda pheno: pheno.with_columns(same=1, copy=pl.col("case") * 3))
    assert message in bayesgen(command, *overridden(INPUTS, *options), "--out", "fit", status=status).stderr
    assert not list(tmp_path.glob("*fit*"))


def test_a_panel_of_another_tissue_fails(bayesgen):
    rewrite("sim.reference.tsv", lambda panel: panel.with_columns(pl.exclude("probe").shuffle(seed=1)))
    outcome = bayesgen("refree-ewas", *INPUTS, "--reference", "sim.reference.tsv", status=3)
    assert "Give a panel of this tissue" in outcome.stderr


def test_a_mistyped_name_is_not_blamed_on_an_option(bayesgen):
    assert "No such file" in bayesgen("import", "x.tsv", "--pheno", "sim.pheno.tsv", "--out", "x.h5", status=1).stderr


def test_a_store_replaces_no_other_file(bayesgen):
    assert "overwrite" in bayesgen("import", "sim.betas.tsv", "--out", "sim.pheno.tsv", status=1).stderr


@pytest.mark.parametrize(
    ("options", "figures"),
    [
        (("--annotation", "sim.annotation.tsv", "--reference", "sim.reference.tsv"), 4),
        (("--method", "published", "--bootstraps", 0, "--dim", 0), 2),
    ],
)
def test_the_report_draws_the_run(bayesgen, tmp_path, options, figures):
    bayesgen("refree-ewas", *INPUTS, *options, "--out", "fit")
    bayesgen("report", "fit")
    page = (tmp_path / "fit.html").read_text()
    assert page.count("data:image/png") == figures and "Houseman EA, Molitor J" in page
