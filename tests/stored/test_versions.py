"""Files of each format version must go on working. They were written once, and are never made again."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import bayesgen as bg
from bayesgen_cli.io.genotypes import read_genotypes
from bayesgen_cli.io.ld import read_ld
from bayesgen_cli.io.methylation.read import read_methylation
from bayesgen_cli.io.result import read_result
from bayesgen_cli.models.polygenic.gibbs.chain import PolygenicChain
from bayesgen_cli.models.polygenic.gibbs.effect_chain import EffectChain
from tests.ld_support import plain_r


@pytest.fixture
def version_1(tmp_path, monkeypatch):
    """A store; a finished run on it; and the checkpoint of the same run, killed at about iteration 30."""
    shutil.copytree(Path(__file__).with_name("v1"), tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["v1", "v2"])
def stores(request, monkeypatch):
    """Stores of genotypes, LD and methylation, with the same contents in each version."""
    monkeypatch.chdir(Path(__file__).with_name(request.param))


def test_a_genotype_store_holds_the_same_in_every_version(stores):
    stored, first = read_genotypes("store.h5"), read_genotypes("../v1/store.h5")
    assert stored.samples.equals(first.samples) and stored.variants.equals(first.variants) and stored.n_samples == 40
    np.testing.assert_array_equal(stored.to_array(), first.to_array())


def test_a_version_1_result_is_read_and_reported(bayesgen, version_1):
    result = read_result("fit")
    assert result.draws["h2"].shape == (2, 20) and result.tables["predictions"].height == 40
    assert result.draws["h2"].mean() == pytest.approx(result.tables["summary"]["estimate"][0])
    bayesgen("report", "fit")


def test_a_version_1_checkpoint_resumes_on_a_version_1_store(bayesgen, version_1, monkeypatch):
    # In that release each chain chose the order of its own sweeps.
    monkeypatch.setattr(PolygenicChain, "_goes_backwards", EffectChain._goes_backwards)
    options = "--geno", "store.h5", "--iterations", 40, "--chains", 2, "--out", "cut", "--resume"
    assert "Resuming" in bayesgen("polygenic", *options, status=3).stderr
    resumed, whole = read_result("cut"), read_result("fit")
    np.testing.assert_array_equal(resumed.draws["h2"][1, :8], whole.draws["h2"][1, :8])
    # The first chain had kept no draw yet: it goes on here, and another CPU may round otherwise.
    np.testing.assert_allclose(resumed.draws["h2"][0, :8], whole.draws["h2"][0, :8], rtol=1e-3)
    assert resumed.tables["effects"]["freq"].equals(whole.tables["effects"]["freq"])


def test_an_ld_store_holds_its_genotypes_correlations(stores):
    panel, genotypes = read_ld("ld.h5"), read_genotypes("store.h5")
    counts = genotypes.to_array()[:, genotypes.variants["variant"].is_in(panel.variants["variant"].implode())]
    assert panel.n_samples == 40 and panel.n_blocks > 1
    for block, part in panel.by_block(index := np.arange(panel.n_variants)):
        r = np.atleast_2d(plain_r(counts[:, part]))
        np.testing.assert_allclose(panel.matrix(index[part]), r, atol=2e-5)
        values, vectors = panel.stored_eigen(block)
        np.testing.assert_allclose(r @ vectors, vectors * values, atol=1e-5)


def test_a_version_3_ld_store_holds_factors():
    # It was imported from the leading two eigenpairs of 0.9^|i - j|, for blocks of 12 and 8 variants.
    panel = read_ld(Path(__file__).with_name("v3") / "ld.h5")
    assert panel.n_samples == 40 and panel.factors.ranks.tolist() == [2, 2]
    for _, part in panel.by_block(index := np.arange(20)):
        values, vectors = np.linalg.eigh(0.9 ** np.abs(np.subtract.outer(index[part], index[part])))
        r = vectors[:, -2:] * values[-2:] @ vectors[:, -2:].T
        np.fill_diagonal(r, 1)
        np.testing.assert_allclose(panel.matrix(index[part]), r, atol=6e-5)


def test_a_methylation_store_holds_its_values_and_labels(stores):
    stored = read_methylation("methylation.h5")
    np.testing.assert_array_equal(stored.to_array(), [[0.1, 0.2], [np.nan, np.nan], [np.nan, 0.9]])
    assert stored.scale == "beta" and stored.iids.to_list() == ["GSM1", "GSM2"]
    assert stored.probes.rows()[1:] == [("cg00000002", "X", 20, "B;C"), ("cg00000003", None, None, None)]
    assert stored.phenotypes.to_dict(as_series=False) == {"dose": ["a = 1", None]}


@pytest.mark.parametrize("solver", ["exact", "iterative", "variational"])
def test_a_version_1_null_model_gives_the_tests_that_it_gave(solver):
    """Each is of a quantitative and a binary trait. The tested file lacks some of the samples."""
    folder = Path(__file__).with_name("v1") / "null"
    tests = bg.gwas(null=folder / f"{solver}.h5", geno=folder / "tested").tables["assoc"]
    expected = pl.read_csv(folder / "z.tsv", separator="\t")
    assert tests.select("trait", "variant").equals(expected.select("trait", "variant"))
    np.testing.assert_allclose(tests["z"], expected[solver], atol=1e-3)
