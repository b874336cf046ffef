from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from bayesgen_cli.data.trait import Trait
from bayesgen_cli.models.ldsc.ldak_weights import marker_weights
from bayesgen_cli.models.polygenic.api import cross_validate
from tests.ld_support import linked_counts
from tests.support import make_genotypes, read_tsv, write_plink

SHORT = ("--iterations", 300, "--chains", 2)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("ldak"), np.random.default_rng(1)
    counts = linked_counts(rng, 200, 60, stickiness=0.5)
    counts[:, 11] = counts[:, 10]
    y = counts @ rng.normal(0, 0.15, 60) + counts[:, 10] + rng.normal(size=200)
    weights = rng.uniform(0.2, 1, 60)
    weights[[3, 10, 11]] = 0, 1, 1e-4
    pl.DataFrame({"snp": [f"v{j}" for j in range(60)], "weight": weights}).reverse().write_csv(folder / "w.csv")
    return write_plink(folder / "g", counts, y), counts, y, weights


def test_blup_is_ridge_regression_with_the_ldak_variances(bayesgen, data, tmp_path):
    geno, counts, y, weights = data
    prior = ("--alpha", -0.25, "--ld-weights", geno.parent / "w.csv")
    bayesgen("polygenic", "--geno", geno, "--model", "blup", *prior, "--out", tmp_path / "f")
    x, beta = (counts - counts.mean(axis=0))[:, weights > 0], read_tsv(tmp_path / "f.effects.tsv")["beta"].to_numpy()
    # At the solution, each marker's x'e is its effect over its prior variance, times one constant.
    penalties = x.T @ (y - x @ beta) / beta * weights[weights > 0] * x.var(axis=0) ** -0.25
    np.testing.assert_allclose(penalties, np.median(penalties), rtol=0.01)
    assert read_tsv(tmp_path / "f.dropped.tsv").rows() == [("variant", "v3", "LD weight or information score of 0")]


@pytest.mark.parametrize("model", [("bayescpi",), ("bslmm", "--inference", "variational"), ("blup",)])
def test_of_two_copies_the_one_with_weight_gets_the_effect(bayesgen, data, tmp_path, model):
    weights = ("--ld-weights", data[0].parent / "w.csv", "--cv", 2, "--out", tmp_path / "f")
    bayesgen("polygenic", "--geno", data[0], "--model", *model, *weights)
    beta = dict(read_tsv(tmp_path / "f.effects.tsv").select("variant", "beta").rows())
    assert beta["v10"] > 0.4 > 0.02 > abs(beta["v11"])
    assert read_tsv(tmp_path / "f.cv.tsv")["r"].min() > 0.4


def test_alpha_of_minus_one_standardises(bayesgen, data):
    runs = [
        bayesgen("polygenic", "--geno", data[0], "--model", "blup", *x) for x in (["--alpha", -1], ["--standardise"])
    ]
    np.testing.assert_allclose(*(read_tsv(run.stdout)["beta"] for run in runs), rtol=1e-5)


def test_computed_weights_follow_the_genotypes_order(data, rng):
    genotypes, order = make_genotypes(data[1]), rng.permutation(60)
    weights = marker_weights(genotypes, "classic").values
    assert (weights[11], weights[10] > 0) == (0, True)
    np.testing.assert_array_equal(marker_weights(genotypes.take_variants(order), "classic").values, weights[order])
    info = replace(marker_weights(genotypes, "thin"), values=np.full(60, 0.5))
    np.testing.assert_array_equal(marker_weights(genotypes, "classic", info).values, weights / 2)


@pytest.mark.parametrize(
    "options",
    [
        ("--alpha", -1, "--standardise"),
        ("--alpha", 9),
        ("--model", "bayess", "--alpha", 0),
        ("--model", "bayess", "--ld-weights", "thin"),
    ],
)
def test_contradictions_are_refused(bayesgen, data, options):
    assert "--" in bayesgen("polygenic", "--geno", data[0], *options, status=2).stderr


def test_the_methods_claim_a_refit_only_if_there_was_one(data):
    trait = Trait("y", data[2], False, np.ones((200, 1)), ("intercept",))
    for refit in (False, True):
        result = cross_validate(make_genotypes(data[1]), trait, ["blup", "ridge"], 2, refit=refit)
        assert ("fitted to all the data" in result.methods.text) == refit
