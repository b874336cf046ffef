"""Published and peer answers on the mice and the wheat."""

import numpy as np
import polars as pl
import pytest

from tests.support import read_tsv


def mice(shared, trait):
    folder = shared / "mice"
    return "--geno", folder / "mice", "--pheno", folder / "pheno.tsv", "--trait", trait, "--covar", folder / "covar.tsv"


@pytest.mark.parametrize(("prior", "floor"), [((), 0.98), (("--pi-prior", "6,6"), 0.995)])
def test_mice_genetic_values_agree_with_bglr(bayesgen, shared, tmp_path, prior, floor):
    bayesgen("polygenic", *mice(shared, "bmi"), "--model", "bayescpi", *prior, "--out", tmp_path / "fit")
    theirs = read_tsv(shared / "mice-bglr" / "genetic-values.tsv").rename({"IID": "iid", "genetic_value": "bglr"})
    both = read_tsv(tmp_path / "fit.predictions.tsv").join(theirs, on="iid")
    assert both.height == 1814
    assert both.select(pl.corr("genetic_value", "bglr")).item() > floor
    summary = dict(read_tsv(tmp_path / "fit.summary.tsv").select("parameter", "estimate").iter_rows())
    assert summary["residual_variance"] == pytest.approx(0.002246, rel=0.02)
    assert summary["fixed:sex=M"] == pytest.approx(0.0589, rel=0.03)


def test_albinism_maps_to_chromosome_7(bayesgen, shared):
    """The locus is found at once. The h2 of a Mendelian trait mixes slowly, and so short a run must say so."""
    effects = read_tsv(bayesgen("polygenic", *mice(shared, "albino"), "--iterations", 600, status=3).stdout)
    assert effects.sort("pip")["chrom"][-1] == "7"


@pytest.mark.slow
def test_wheat_lasso_accuracy_is_near_the_published(bayesgen, shared):
    folder = shared / "wheat"
    data = "--geno", folder / "wheat", "--pheno", folder / "pheno.tsv", "--folds", folder / "folds.tsv"
    short = "--model", "lasso", "--chains", 1, "--iterations", 4000
    runs = [bayesgen("polygenic", *data, *short, "--trait", f"yield{k}") for k in (1, 2, 3, 4)]
    np.testing.assert_allclose(
        [read_tsv(run.stdout)["r"].mean() for run in runs], [0.518, 0.493, 0.403, 0.457], atol=0.03
    )
