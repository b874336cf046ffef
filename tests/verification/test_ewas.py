"""Error rates on simulated mixtures, and agreement with RefFreeEWAS on its own data."""

import numpy as np
import polars as pl
import pytest

from bayesgen_cli.models.ewas.api import refree_ewas
from bayesgen_cli.models.ewas.settings import EwasSettings
from tests.ewas_support import labelled, simulated
from tests.support import read_tsv

BLOOD = "blood-arthritis-450k"


@pytest.mark.parametrize(
    "settings",
    [{}, {"confounding": 3, "effect": 0.25}, {"causal": 0.15}, {"cell_types": 7}, {"missing_rate": 0.05}],
    ids=str,
)
def test_the_default_is_calibrated_and_as_powerful_as_a_reference(settings):
    runs = []
    for seed in range(3):
        values, x, panel, truth = simulated(seed, **settings)
        runs.append(refree_ewas(*labelled(values, x), panel=panel).tables["assoc"].hstack(truth[:, 2:]))
    found = pl.concat(runs).with_columns(pl.col("p", "p_reference", "p_unadjusted") < 0.05)
    null, causal = found.filter(~pl.col("causal")), found.filter("causal")
    assert null.filter("cell_probe")["p_unadjusted"].mean() > 0.5
    assert 0.035 < null["p"].mean() < 0.07 and null.filter("cell_probe")["p"].mean() < 0.07
    assert causal["p"].mean() > causal["p_reference"].mean() - 0.05 > 0.4


def test_effects_that_follow_a_cell_types_markers_do_not_leak_into_its_other_markers():
    values, x, panel, truth = simulated(causal=0)
    markers = truth["probe"].is_in(panel.probes.implode()).arg_true().to_numpy()
    values[markers[::8]] += 0.3 * np.outer((panel.means[:, 0] - panel.means[:, 1])[::8], x)
    p = refree_ewas(*labelled(values, x, scale="m")).tables["assoc"]["p"].to_numpy()
    assert (np.delete(p[markers], np.s_[::8]) < 0.05).mean() < 0.08 and (p[markers[::8]] < 0.05).mean() > 0.8


def test_few_cell_type_probes_are_not_taken_for_effects():
    values, x, _, truth = simulated(probes=20_000, cell_probes=0.01)
    p = refree_ewas(*labelled(values, x)).tables["assoc"]["p"]
    assert (p.filter(truth["cell_probe"] & ~truth["causal"]) < 0.05).mean() < 0.1


def test_faint_cell_types_are_found_where_all_probes_are_equally_noisy(rng):
    """The spectrum of all probes alike shows only the first of them."""
    x = np.arange(200) % 2
    cells, loadings = rng.normal(size=(3, 200)) + x, np.zeros((5000, 3))
    loadings[:100] = rng.normal(0, [1.5, 0.7, 0.5], (100, 3))
    tables = refree_ewas(*labelled(loadings @ cells + rng.normal(size=(5000, 200)), x, scale="m")).tables
    assert tables["factors"].width - 1 >= 3 and (tables["assoc"]["p"][:100] < 0.05).mean() < 0.15


def test_faint_loadings_leave_no_confounding_in(rng):
    x, loadings = np.arange(100) % 2, rng.normal(0, 0.15, 10_000)
    values = np.outer(loadings, rng.normal(size=100) + 3 * x) + rng.normal(size=(10_000, 100))
    assoc = refree_ewas(*labelled(values, x, scale="m"), EwasSettings(dim=1)).tables["assoc"]
    assert abs(assoc["beta"].to_numpy() @ loadings) < 0.18 * assoc["beta_unadjusted"].to_numpy() @ loadings


def test_noisy_samples_are_not_taken_for_factors(rng):
    """There is one factor, and each of three rounds may let in two of noise."""
    values = rng.normal(size=(20_000, 1)) * rng.normal(size=60) + rng.normal(0, rng.lognormal(0, 0.2, 60), (20_000, 60))
    assert refree_ewas(*labelled(values, np.arange(60) % 2, scale="m")).tables["factors"].width - 1 <= 7


@pytest.mark.parametrize("method", ["robust", "published"])
@pytest.mark.parametrize("sizes", [[2], [1, 2, 3]], ids=["pairs", "uneven"])
def test_repeated_samples_of_a_person_are_not_taken_for_more_people(rng, method, sizes):
    values, x, *_ = simulated(samples=90, probes=3000, causal=0, confounding=0.3)
    person = np.repeat(np.arange(90), np.resize(sizes, 90))
    values = (values[:, person] + rng.normal(0, 0.005, (3000, person.size))).clip(0, 1)
    settings = EwasSettings(method, 5, 100 * (method == "published"))
    rates = [
        (refree_ewas(*labelled(values, x[person], clusters=clusters), settings).tables["assoc"]["p"] < 0.05).mean()
        for clusters in (None, person)
    ]
    assert rates[0] > 0.12 and 0.02 < rates[1] < 0.07


@pytest.mark.parametrize(
    ("folder", "matrix", "trait", "covariates", "expected", "dim"),
    [
        ("reffree-example", "betas", "x", (), "expected", 4),
        ("reffree-hnscc", "betas", "case", ("--covar-names", "age_z"), "expected", 16),
        (BLOOD, "betas_3000x100", "case", ("--covar-names", "age,sex"), "expected_reffree_3000x100", 16),
    ],
)
def test_the_published_method_equals_the_r_package(
    bayesgen, shared, tmp_path, folder, matrix, trait, covariates, expected, dim
):
    folder = shared / folder
    inputs = "--methylation", folder / f"{matrix}.tsv.gz", "--pheno", folder / "samples.tsv", "--trait", trait
    bayesgen("refree-ewas", *inputs, *covariates, "--method", "published", "--out", tmp_path / "fit")
    ours, theirs = read_tsv(tmp_path / "fit.assoc.tsv"), read_tsv(folder / f"{expected}.tsv")
    assert read_tsv(tmp_path / "fit.summary.tsv").row(0)[:2] == ("dim", dim)
    np.testing.assert_allclose(ours["beta"], theirs[f"beta_{trait}"], atol=1e-10)
    np.testing.assert_allclose(ours["beta_unadjusted"], theirs[f"unadjusted_{trait}"], atol=1e-10)
    for column in ("se", "se_unadjusted") * (f"se_{trait}" in theirs):
        # Two runs of 500 replicates differ by 4.5%.
        ratios = (ours[column] / theirs[f"{column}_{trait}"]).drop_nulls().log()
        assert abs(ratios.mean()) < 0.02 and ratios.std() < 0.055 and ratios.abs().max() < 0.22


def test_the_default_is_calibrated_on_the_packages_example(bayesgen, shared):
    folder = shared / "reffree-example"
    run = bayesgen("refree-ewas", "--methylation", folder / "betas.tsv.gz", "--pheno", folder / "samples.tsv")
    found, null = read_tsv(run.stdout)["p"] < 0.05, read_tsv(folder / "truth_effects.tsv")["beta"] == 0
    assert "Latent dimension: 4." in run.stderr
    assert found.filter(null).mean() < 0.07 and found[:250].filter(null[:250]).mean() < 0.07
    assert found.filter(~null).sum() >= 52


def test_inflation_in_arthritis_goes(bayesgen, shared, tmp_path):
    inputs = "--methylation", shared / BLOOD / "betas_500x658.tsv.gz", "--pheno", shared / BLOOD / "samples.tsv"
    bayesgen("refree-ewas", *inputs, "--trait", "case", "--covar-names", "age,sex", "--out", tmp_path / "fit")
    summary = dict(read_tsv(tmp_path / "fit.summary.tsv")[:, :2].rows())
    assert summary["lambda_gc_unadjusted"] == pytest.approx(5.54, abs=0.03) and 0.8 < summary["lambda_gc"] < 1.2


@pytest.mark.parametrize(
    ("matrix", "panel", "expected"),
    [("betas_500x50_markers", "blood7_333.tsv", "blood7"), ("betas_3000x100", "blood6_3000.tsv.gz", "blood6")],
)
def test_proportions_equal_the_r_packages(bayesgen, shared, tmp_path, matrix, panel, expected):
    panels = shared / "blood-reference-panels"
    inputs = "--methylation", shared / BLOOD / f"{matrix}.tsv.gz", "--pheno", shared / BLOOD / "samples.tsv"
    options = "refree-ewas", *inputs, "--trait", "case", "--method", "reference", "--out", tmp_path / "fit"
    bayesgen(*options, "--reference", panels / panel)
    theirs = read_tsv(panels / f"expected_proportions_{expected}.tsv").sort("IID")
    np.testing.assert_allclose(read_tsv(tmp_path / "fit.proportions.tsv")[:, 1:], theirs[:, 1:], atol=1e-7)
    assert "12 cell types need" in bayesgen(*options, "--reference", panels / "blood12_600.tsv", status=1).stderr
