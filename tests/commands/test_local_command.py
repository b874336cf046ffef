import json
from pathlib import Path

import numpy as np
import pytest

from bayesgen_cli.io.ld import write_ld
from bayesgen_cli.models.ldsc import local
from tests.hdl_support import Blocks, decaying
from tests.support import read_tsv


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    genome = Blocks([decaying(100 + (block == 2), 0.7 + 0.03 * block) for block in range(8)])
    write_ld(genome.panel, folder / "ld.h5")
    for name, z in zip("ab", genome.z(np.random.default_rng(1), h2=(0.1, 0.1)).T, strict=True):
        table = genome.stats(z).table.select("variant", "effect_allele", "other_allele", "z", "n")
        table.write_csv(folder / f"{name}.tsv", separator="\t")
    return "--ld", folder / "ld.h5", "--sumstats", folder / "a.tsv", "--sumstats", folder / "b.tsv"


def test_regions_are_written_and_drawn(bayesgen, files, tmp_path):
    for name, inputs, column in (("one", files[:4], "h2"), ("two", files, "rg")):
        bayesgen("ldsc", "local", *inputs, "--out", tmp_path / name)
        regions = read_tsv(tmp_path / f"{name}.regions.tsv")
        assert regions.height == 8
        assert ((regions["lower"] <= regions[column]) & (regions[column] <= regions["upper"])).all()
        bayesgen("report", tmp_path / name)
        assert f"Each LD block&#39;s {column}" in (tmp_path / f"{name}.html").read_text()


def test_one_failed_region_gives_status_3_and_the_rest(bayesgen, files, monkeypatch):
    monkeypatch.setattr(local, "MAX_BLOCK_VARIANTS", 100)
    outcome = bayesgen("ldsc", "local", *files, status=3)
    assert read_tsv(outcome.stdout)["rg"].is_null().to_list() == [block == 2 for block in range(8)]
    assert "1:201000-301000" in outcome.stderr


@pytest.mark.parametrize(
    ("option", "status"), [(("--region", "1:9-2"), 2), (("--region", 7), 1), (("--min-eigenvalue", 0), 2)]
)
def test_bad_options_are_named(bayesgen, files, option, status):
    assert option[0] in bayesgen("ldsc", "local", *files, *option, status=status).stderr


@pytest.mark.parametrize("method", ["hdl", "ldak"])
def test_h2_by_each_method(bayesgen, files, tmp_path, method):
    options = ("--alpha", -1, "--no-intercept") * (method == "ldak")
    bayesgen("ldsc", "h2", "--method", method, *options, *files[:4], "--out", tmp_path / "h")
    assert read_tsv(tmp_path / "h.summary.tsv").row(0)[:2] == ("h2", pytest.approx(0.1, abs=0.03))
    assert json.loads((tmp_path / "h.json").read_text())["method"] == method


def test_the_example_config_runs(bayesgen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bayesgen("simulate", "genotypes", "--samples", 400, "--variants", 1500, "--out", "sim")
    bayesgen("ld", "--geno", "sim", "--out", "sim.ld.h5")
    bayesgen("simulate", "sumstats", "--ld", "sim.ld.h5", "--traits", 2, "--h2", 0.05, "--out", "gwas")
    bayesgen("ldsc", "local", "--config", Path(__file__).parents[2] / "configs/local.toml")
    assert set(read_tsv(tmp_path / "local.regions.tsv")["chrom"]) == {"1", "2"}
