"""`import bayesgen`: the same analyses as the shell's, with inputs in memory."""

import inspect
import json
import logging
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import bayesgen as bg
from bayesgen.analysis import find_analysis
from bayesgen_cli.commands.analysis_command import AnalysisCommand
from tests.test_docs import every_command

FILES = {"geno": "sim", "pheno": "sim.pheno.tsv", "covar": "sim.covar.tsv"}
ANALYSES = [own for own in every_command() if isinstance(own.values[1], AnalysisCommand) and own.id != "check"]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    bg.simulate_polygenic(samples=200, variants=400, chromosomes=2, missing_rate=0.02, causal=5, out=folder / "sim")
    return folder


@pytest.fixture(autouse=True)
def folder(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in inputs.iterdir():
        Path(path.name).symlink_to(path)


def table(name):
    return pl.read_csv(f"sim.{name}.tsv", separator="\t", null_values="NA", schema_overrides={"FID": pl.String})


def blup(**given):
    return bg.polygenic(model="blup", **given).tables["effects"]["beta"].to_numpy()


def test_importing_loads_no_numerical_library():
    code = "import sys, bayesgen; bayesgen.polygenic; print({'numpy', 'polars', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(("words", "command"), ANALYSES)
def test_each_command_is_a_function_with_its_options_as_keywords(words, command):
    function = getattr(bg, command.analysis.body.__name__)
    assert find_analysis(" ".join(words)) is command.analysis
    flags = {own.name for own in command.params if own.opts[0].startswith("--")} - {"config", "quiet"}
    assert set(inspect.signature(function).parameters) == flags
    assert all(f"\n{name} : " in function.__doc__ for name in flags)


def test_a_function_writes_the_bytes_that_its_command_does(bayesgen):
    line = "polygenic --geno sim --pheno sim.pheno.tsv --covar sim.covar.tsv --model bayesb --pi 0.02 --seed 3"
    bayesgen(*line.split(), "--out", "shell")
    bg.polygenic(**FILES, model="bayesb", pi=0.02, seed=3, out=Path("script"))
    for name in ("effects", "summary", "predictions"):
        assert Path(f"shell.{name}.tsv").read_bytes() == Path(f"script.{name}.tsv").read_bytes()


def test_frames_are_joined_by_id_in_any_order():
    pheno, covar, expected = (
        table("pheno").reverse(),
        table("covar").sample(fraction=1, seed=1, shuffle=True),
        blup(**FILES),
    )
    np.testing.assert_allclose(blup(geno="sim", pheno=pheno, covar=covar.lazy()), expected, rtol=1e-9)
    indexed = [pd.DataFrame(own.drop("FID").to_dict(as_series=False)).set_index("IID") for own in (pheno, covar)]
    np.testing.assert_allclose(blup(geno="sim", pheno=indexed[0].iloc[:, 0], covar=indexed[1]), expected, rtol=1e-9)


def test_arrays_give_the_fit_of_the_files():
    genotypes, pheno, expected = bg.read_genotypes("sim"), table("pheno"), blup(geno="sim", pheno="sim.pheno.tsv")
    counts, iids = genotypes.to_array(), genotypes.samples["iid"]
    for geno, trait in [
        (counts, pheno[:, -1].to_numpy()),
        (counts, pheno[:, -1].to_list()),
        (counts, pheno),
        (genotypes, pheno.reverse()),
        (pd.DataFrame(counts, index=iids.to_list()), pheno.reverse()),
        (bg.Genotypes.from_array(counts[::-1], iids.reverse()), "sim.pheno.tsv"),
    ]:
        np.testing.assert_allclose(blup(geno=geno, pheno=trait), expected, rtol=1e-3, atol=1e-6)


def test_a_pandas_input_that_was_sorted_by_itself_is_not_joined_by_row():
    genotypes, y = bg.read_genotypes("sim"), pd.Series(table("pheno")[:, -1].to_numpy())
    counts, ordered = pd.DataFrame(genotypes.to_array()), y.sort_values()
    for geno, pheno in [(counts, ordered), (counts.to_numpy(), ordered), (genotypes, ordered), (counts[::-1], y)]:
        with pytest.raises(bg.InputError, match="rows may be in another order"):
            blup(geno=geno, pheno=pheno)
    expected = blup(geno=counts, pheno=y)
    np.testing.assert_allclose(blup(geno=counts.loc[ordered.index], pheno=ordered), expected, rtol=1e-6, atol=1e-9)
    named = {
        "geno": counts.set_axis(counts.index + 100).rename_axis("IID"),
        "pheno": ordered.set_axis(ordered.index + 100),
    }
    np.testing.assert_allclose(blup(geno=named["geno"], pheno=named["pheno"].rename_axis("IID")), expected, rtol=1e-6)


def test_labelled_arrays_survive_a_store(rng):
    counts = rng.uniform(0, 2, (7, 3))
    counts[2, 1] = np.nan
    labels = {"chrom": "2", "pos": [5, 9, 30], "effect_allele": list("ACG"), "other_allele": list("GTA")}
    bg.import_(geno=bg.Genotypes.from_array(counts, list("abcdefg"), ["x", "y", "z"], **labels), out="own.h5")
    stored = bg.read_genotypes("own.h5")
    np.testing.assert_allclose(stored.to_array(), counts, atol=0.5 / 127 + 1e-6)
    assert stored.variants.select("variant", "pos", "effect_allele").row(1) == ("y", 9, "C")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"geno": np.ones((5, 3)), "pheno": np.arange(4.0)}, "pheno has 4 rows, and geno has 5"),
        ({"geno": "sim", "pheno": np.arange(200.0)}, "pheno has no sample IDs"),
        ({"geno": np.ones((200, 3)), "pheno": "sim.pheno.tsv"}, "geno has no sample IDs"),
        ({"geno": -np.ones((5, 3)), "pheno": np.arange(5.0)}, "coded -1, 0 and 1"),
        ({"geno": np.eye(9) + 0.1, "pheno": np.arange(9.0)}, "relationship matrix"),
        ({"geno": "sim", "pheno": {"IID": ["nobody"], "y": [1.0]}}, "^pheno"),
        ({"geno": "sim", "model": "blup", "pi": 0.1}, r"\bpi\b"),
        ({"geno": "sim", "cv": 2.5}, "'cv'"),
        ({"geno": "sim", "cv": [2, 3]}, "cv takes one value"),
        ({"geno": "sim", "model": ["blup", "lasso"]}, "Add cv=K"),
        ({"geno": "sim", "pheno": {"IID": ["a"], "y": [1]}, "shard": "1/2", "out": "x"}, "every job can read"),
    ],
)
def test_errors_name_keywords(given, message):
    with pytest.raises(bg.InputError, match=message) as caught:
        bg.polygenic(**given)
    assert "--" not in str(caught.value) and "/tmp" not in str(caught.value)


def test_a_mistyped_keyword_is_named():
    with pytest.raises(TypeError, match="Did you mean 'burn_in'"):
        bg.polygenic(geno="sim", burnin=5)


def test_an_option_for_files_is_not_ignored_beside_genotypes_in_memory():
    with pytest.raises(bg.SettingError, match="vcf_field is for reading a file"):
        bg.polygenic(geno=bg.read_genotypes("sim"), vcf_field="GT")


def test_a_fit_that_has_not_converged_raises_with_its_result(caplog):
    with caplog.at_level(logging.INFO, "bayesgen"), pytest.raises(bg.FitError, match="Raise iterations") as caught:
        bg.polygenic(**FILES, iterations=40, out="brief")
    assert caught.value.result.tables["effects"].height == 400 and Path("brief.effects.tsv").exists()
    assert "--" not in caplog.text


def test_a_result_prints_shows_its_figures_and_goes_to_arviz():
    fit = bg.polygenic(**FILES, model="bayesc", chains=3)
    assert "h2" in str(fit) and "effects (400 rows)" in str(fit) and len(str(fit).splitlines()) < 30
    assert "&lt;img" in fit._repr_html_() or "&lt;svg" in fit._repr_html_()
    np.testing.assert_array_equal(fit.to_arviz()["posterior"]["h2"].transpose("chain", "draw"), fit.draws["h2"])


def test_results_feed_the_next_analysis():
    fit = bg.polygenic(**FILES, model="blup", out="fit")
    of_result, of_file = (bg.score(geno="sim", weights=own).tables["scores"] for own in (fit, "fit.effects.tsv"))
    assert_frame_equal(of_result, of_file, rel_tol=1e-6, abs_tol=1e-8)
    scan = bg.gwas(**FILES, method="linear", out="scan")
    bg.ld(geno="sim", out="ld.h5")
    on_file = bg.finemap(sumstats="scan.assoc.tsv", ld="ld.h5").tables["variants"]
    in_memory = bg.finemap(sumstats=scan, ld=bg.read_ld("ld.h5")).tables["variants"]
    assert on_file.height > 10
    assert_frame_equal(in_memory["variant", "pip"], on_file["variant", "pip"], abs_tol=1e-6)


def test_the_run_record_names_inputs_in_memory_by_their_keywords():
    bg.polygenic(geno=bg.read_genotypes("sim"), pheno=table("pheno"), model="blup", out="fit")
    record = json.loads(Path("fit.json").read_text())
    assert record["settings"]["pheno"] == "<pheno in memory>" and "bayesgen-" not in json.dumps(record)
    assert record["command"].startswith("bayesgen.polygenic(")


def test_lists_of_ids_filter_as_files_do():
    iids = bg.read_genotypes("sim").samples["iid"][:7].to_list()
    scan = bg.gwas(**FILES, method="linear", remove=pl.Series(iids), extract=np.array(["snp3", "snp4"]))
    assert scan.tables["assoc"]["variant"].to_list() == ["snp3", "snp4"]
    assert sorted(scan.dropped.filter(kind="sample")["id"]) == sorted(iids)


def test_shards_and_their_merge_from_a_script():
    whole = bg.gwas(**FILES)
    for number in (1, 2):
        assert not bg.gwas(**FILES, shard=f"{number}/2", out="cut").tables
    assert_frame_equal(bg.merge("cut", clean=True).tables["assoc"], whole.tables["assoc"], check_exact=True)


def test_check_reports_and_estimates_without_writing():
    before = set(Path().iterdir())
    assert "samples" in bg.check("gwas", **FILES).tables["findings"]["item"]
    for command in ("gwas", "polygenic"):
        assert "estimated_seconds" in bg.check(command, estimate=True, **FILES).tables["findings"]["item"]
    assert set(Path().iterdir()) == before


def test_abc_takes_a_function_and_finds_the_exact_posterior():
    def simulate(mu, rng):
        return {"mean": rng.normal(mu, 1)}

    fit = bg.abc(model=simulate, prior={"mu": "normal(0, 1)"}, observed={"mean": 1.0}, simulations=60_000, threads=1)
    mean, sd = fit.tables["summary"].filter(parameter="mu")["estimate", "sd"].row(0)
    assert (mean, sd) == pytest.approx((0.5, 0.5**0.5), abs=0.1)
