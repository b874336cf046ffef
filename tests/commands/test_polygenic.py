import json
import os
import random
import resource
import subprocess
import sys
import time

import numpy as np
import polars as pl
import pytest

from bayesgen_cli.models.polygenic.catalogue import ALIASES, MODELS
from tests.support import random_counts, read_tsv, write_plink

N, M, KNOWN = 300, 200, 260
SHORT = ("--iterations", 200, "--chains", 2)
TOO_SHORT = ("--iterations", 30, "--chains", 2)
"""These chains cannot reach 100 effective samples, so the status is 3."""
TABLES = ("effects", "summary", "predictions")
COMMAND = [sys.executable, "-m", "bayesgen_cli"]


def write_table(path, rows=slice(None), **columns):
    table = pl.DataFrame({"IID": [f"s{i}" for i in range(N)], **columns}, nan_to_null=True)
    table[rows].write_csv(path, separator="\t", null_value="NA")
    return path


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("study"), np.random.default_rng(1)
    counts = random_counts(rng, N, M, missing=0.02)
    counts[:KNOWN, 7] = 1
    genetic = np.nan_to_num(counts - np.nanmean(counts, 0))[:, [10, 50, 90, 130]] @ [1, -1, 0.8, -0.8]
    age, herd = rng.normal(40, 5, N), rng.choice(list("abc"), N)
    y = 100 + genetic + 0.1 * age + (herd == "b") + rng.normal(size=N)
    y[KNOWN:] = np.nan
    write_plink(folder / "g", counts)
    write_table(folder / "y.tsv", y=y, sick=np.where(np.isnan(y), np.nan, y > np.nanquantile(y, 0.6)))
    write_table(folder / "c.tsv", age=age, herd=herd)
    classes = ["gene" if j % 10 == 0 else "other" for j in range(M)]
    pl.DataFrame({"variant": [f"v{j}" for j in range(M)], "class": classes}).write_csv(folder / "a.csv")

    class Study:
        path, values, truth = folder, y, genetic
        geno = ("--geno", folder / "g")
        data = (*geno, "--pheno", folder / "y.tsv", "--covar", folder / "c.tsv")
        y_data = (*data, "--trait", "y")

    return Study


def annot(study, model):
    return ("--annot", study.path / "a.csv") if model.endswith("bayesrc") else ()


def tables(prefix, names=TABLES):
    return [prefix.with_name(f"{prefix.name}.{name}.tsv").read_bytes() for name in names]


@pytest.mark.parametrize("trait", ["y", "sick"])
@pytest.mark.parametrize("model", [*MODELS, *ALIASES])
def test_every_model_finds_the_effects_and_predicts_everyone(bayesgen, study, tmp_path, model, trait):
    options = "--trait", trait, "--model", model, *annot(study, model)
    bayesgen("polygenic", *study.data, *options, "--out", tmp_path / "f")
    effects, summary, predictions = (read_tsv(tmp_path / f"f.{name}.tsv") for name in TABLES)
    assert effects.columns == ["variant", "chrom", "pos", "effect_allele", "other_allele", "freq", "beta", "sd", "pip"]
    assert summary.columns == ["parameter", "estimate", "sd", "lower", "upper", "rhat", "ess"]
    assert predictions.columns == ["fid", "iid", "observed", "predicted", "genetic_value", "sd"]
    by_size = effects.sort("beta")["variant"]
    assert by_size[0] in ("v50", "v130") and by_size[-1] in ("v10", "v90")
    assert summary["parameter"][0] == "h2" and 0.3 < summary["estimate"][0] < 0.85
    assert predictions["observed"].null_count() == N - KNOWN and (predictions["sd"] > 0).all()
    assert np.corrcoef(predictions["genetic_value"][KNOWN:], study.truth[KNOWN:])[0, 1] > 0.35
    if trait == "sick":
        assert predictions["predicted"].is_between(0, 1).all()
        assert predictions["predicted"][:KNOWN].mean() == pytest.approx(0.4, abs=0.02)
    assert ("variant", "v7", "constant in the analysed samples") in read_tsv(tmp_path / "f.dropped.tsv").rows()


def test_a_default_run_converges_and_records_itself(bayesgen, study, tmp_path):
    bayesgen("polygenic", *study.y_data, "--out", tmp_path / "f")
    summary = {name: row for name, *row in read_tsv(tmp_path / "f.summary.tsv").rows()}
    assert summary["h2"][4] <= 1.01 and summary["h2"][5] >= 400
    for name, truth in {"fixed:age": 0.1, "fixed:herd=b": 1, "residual_variance": 1}.items():
        assert abs(summary[name][0] - truth) < 3 * summary[name][1]
    record = json.loads((tmp_path / "f.json").read_text())
    assert record["converged"] and record["seed"] == 1 and record["n_training"] == KNOWN
    assert len(record["inputs"]) == 5 and all(len(given["xxh3_128"]) == 32 for given in record["inputs"])
    assert {path.name for path in tmp_path.iterdir()} == {f"f.{t}.tsv" for t in (*TABLES, "dropped")} | {
        "f.h5",
        "f.json",
    }


def test_a_run_too_short_writes_its_tables_and_exits_3(bayesgen, study, tmp_path):
    outcome = bayesgen("polygenic", *study.y_data, "--iterations", 20, "--out", tmp_path / "f", status=3)
    assert "Failed: " in outcome.stderr and "--iterations" in outcome.stderr
    assert not json.loads((tmp_path / "f.json").read_text())["converged"]
    assert read_tsv(tmp_path / "f.effects.tsv").height == M - 1


def test_a_trait_with_no_genetic_basis_is_a_true_null(bayesgen, study, tmp_path, rng):
    pheno = write_table(tmp_path / "null.tsv", y=rng.normal(size=N))
    bayesgen("polygenic", *study.geno, "--pheno", pheno, "--out", tmp_path / "f")
    assert read_tsv(tmp_path / "f.summary.tsv")["lower"][0] < 0.02


def test_effects_scored_on_the_same_genotypes_give_the_genetic_values(bayesgen, study, tmp_path):
    bayesgen("polygenic", *study.y_data, *SHORT, "--out", tmp_path / "f")
    effects = bayesgen("polygenic", *study.y_data, *SHORT).stdout
    assert effects == (tmp_path / "f.effects.tsv").read_text()
    scores = read_tsv(bayesgen("score", *study.geno, "--weights", "-", stdin=effects).stdout)["score"]
    assert (scores - read_tsv(tmp_path / "f.predictions.tsv")["genetic_value"]).std() < 0.01


@pytest.mark.parametrize("model", ["bayesr", "bslmm", "lasso", "blup"])
def test_row_order_and_threads_change_nothing(bayesgen, study, tmp_path, rng, model):
    shuffled = write_table(tmp_path / "y.tsv", rng.permutation(N), y=study.values)
    for name, pheno, threads in (("a", write_table(tmp_path / "x.tsv", y=study.values), 1), ("b", shuffled, 3)):
        options = "--pheno", pheno, "--model", model, "--threads", threads, "--out", tmp_path / name
        bayesgen("polygenic", *study.geno, *TOO_SHORT, *options, status=0 if model == "blup" else 3)
    assert tables(tmp_path / "a", (*TABLES, "dropped")) == tables(tmp_path / "b", (*TABLES, "dropped"))


@pytest.mark.parametrize("model", ["bayescpi", "bayesa", "bayess"])
def test_a_change_of_unit_changes_nothing_else(bayesgen, study, tmp_path, model):
    fits = []
    for unit in (1, 1e-9, 3e7):
        pheno = write_table(tmp_path / "y.tsv", y=study.values * unit)
        fit = read_tsv(
            bayesgen("polygenic", *study.geno, "--pheno", pheno, "--model", model, *TOO_SHORT, status=3).stdout
        )
        fits.append(fit.select(pl.col("beta", "sd") / unit, "pip").to_numpy())
    np.testing.assert_allclose(fits[1], fits[0], rtol=1e-5)
    np.testing.assert_allclose(fits[2], fits[0], rtol=1e-5)


def test_cross_validation_compares_models_on_the_same_folds(bayesgen, study, tmp_path):
    options = "--model", "blup,bayescpi", "--cv", 4, *SHORT
    bayesgen("polygenic", *study.y_data, *options, "--out", tmp_path / "f")
    cv, held = read_tsv(tmp_path / "f.cv.tsv"), read_tsv(tmp_path / "f.held_out.tsv")
    assert cv.columns[:3] == ["model", "fold", "r"] and cv["n"].to_list() == [KNOWN // 4] * 8
    assert held.group_by("iid").agg(pl.col("fold").n_unique())["fold"].to_list() == [1] * KNOWN
    first = held.filter(model="blup", fold=1)
    adjusted = first["observed"] - first["predicted"] + first["genetic_value"]
    assert cv["r"][0] == pytest.approx(np.corrcoef(first["genetic_value"], adjusted)[0, 1])
    assert json.loads((tmp_path / "f.json").read_text())["model"] == "bayescpi"
    assert bayesgen("polygenic", *study.y_data, *options).stdout == (tmp_path / "f.cv.tsv").read_text()


def test_a_fold_learns_nothing_from_its_own_phenotypes(bayesgen, study, tmp_path):
    # The fold is a whole herd, so its level of that covariate cannot be fitted either.
    herd = read_tsv(study.path / "c.tsv")["herd"]
    folds = write_table(tmp_path / "folds.tsv", fold=herd)
    predicted = []
    for shift in (0, 50):
        pheno = write_table(tmp_path / "y.tsv", y=study.values + shift * (herd == "a").to_numpy() * np.arange(N))
        options = "--pheno", pheno, "--covar", study.path / "c.tsv", "--folds", folds, "--out", tmp_path / "f"
        bayesgen("polygenic", *study.geno, *TOO_SHORT, *options, status=3)
        predicted.append(read_tsv(tmp_path / "f.held_out.tsv").filter(fold="a")["predicted"].to_list())
    assert predicted[0] == predicted[1] and len(predicted[0]) > 50


def test_a_config_file_gives_defaults_that_the_command_line_overrides(bayesgen, study, tmp_path):
    config = tmp_path / "run.toml"
    config.write_text(
        f'geno = "{study.path}/g"\nseed = 5\n[polygenic]\npheno = "{study.path}/y.tsv"\ntrait = "sick"\n'
        'model = "bayesr"\n'
        "scales = [0, 0.1, 1]\nburn_in = 50\nstandardise = true\n"
    )
    spelt = "--pheno", study.path / "y.tsv", "--seed", 5, "--model", "bayesr", "--scales", "0,0.1,1", "--burn-in", 50
    expected = bayesgen("polygenic", *study.geno, *spelt, "--standardise", "--trait", "y", *SHORT).stdout
    assert bayesgen("polygenic", "--config", config, "--trait", "y", *SHORT).stdout == expected
    for wrong in ("out = false", "chains = 'many'", "geno = 'a'\nbfile = 'b'"):
        config.write_text(wrong)
        assert "run.toml" in bayesgen("polygenic", "--config", config, status=2).stderr
    config.write_text("iteration = 5")
    assert "'iterations'" in bayesgen("polygenic", "--config", config, status=2).stderr


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (("--model", "bayesz"), "bayesa"),
        (("--model", "blup,lasso"), "--cv"),
        (("--model", "lasso", "--pi", 0.1), "--pi"),
        (("--model", "bayesrc"), "--annot"),
        (("--model", "bayesr", "--inference", "reml"), "--inference"),
        (("--model", "bayesr", "--scales", "1,1"), "--scales"),
        (("--pi", "nan"), "--pi"),
        (("--cv", 1), "--cv"),
        (("--resume",), "--out"),
        (("--out", "folder/"), "--out"),
        (("--iterations", 100, "--max-iterations", 200), "--max-iterations"),
        (("--iterations", 10, "--burn-in", 10), "--burn-in"),
    ],
)
def test_bad_usage_names_the_option(bayesgen, study, options, named):
    assert named in bayesgen("polygenic", *study.y_data, *options, status=2).stderr


def copy_plink(study, folder, suffix, change):
    for end in ("bed", "bim", "fam"):
        data = (study.path / f"g.{end}").read_bytes()
        (folder / f"g.{end}").write_bytes(change(data) if end == suffix else data)
    return "--geno", folder / "g", "--pheno", study.path / "y.tsv", "--trait", "y"


def with_table(study, folder, option, *rows, **columns):
    others = ("--pheno", study.path / "y.tsv", "--trait", "y") if option == "--covar" else ()
    return *study.geno, *others, option, write_table(folder / "t.tsv", *rows, **columns)


BAD_INPUTS = {
    "g.bed": lambda s, f: copy_plink(s, f, "bed", lambda data: data[:-5]),
    "g.bim": lambda s, f: copy_plink(s, f, "bim", lambda data: data[: data.rindex(b"1\tv199")]),
    "y.tsv": lambda s, f: copy_plink(s, f, "fam", lambda data: data.replace(b" s", b" other")),
    "'s3'": lambda s, f: with_table(s, f, "--pheno", [*range(N), 3], y=s.values),
    "constant": lambda s, f: with_table(s, f, "--pheno", y=np.full(N, 4.5)),
    "collinear": lambda s, f: with_table(s, f, "--covar", a=np.arange(N) / 7, b=np.arange(N) * 3 + 1),
    "absent.tsv": lambda s, f: (*s.geno, "--pheno", f / "absent.tsv"),
}


@pytest.mark.parametrize("command", ["polygenic", "check"])
@pytest.mark.parametrize("named", BAD_INPUTS)
def test_bad_input_gets_one_error_and_leaves_nothing(bayesgen, study, tmp_path, named, command):
    (tmp_path / "out").mkdir()
    outcome = bayesgen(command, *BAD_INPUTS[named](study, tmp_path), "--quiet", "--out", tmp_path / "out/f", status=1)
    assert named in outcome.stderr and outcome.stderr.count("\n") == 1 and not outcome.stdout
    assert not list((tmp_path / "out").iterdir())


def test_no_output_replaces_an_input_or_a_store(bayesgen, study, tmp_path):
    pheno = write_table(tmp_path / "f.predictions.tsv", y=study.values)
    assert "input" in bayesgen("polygenic", *study.geno, "--pheno", pheno, "--out", tmp_path / "f", status=1).stderr
    bayesgen("import", study.path / "g.bed", "--out", tmp_path / "s.h5")
    assert "s.h5" in bayesgen("polygenic", *study.y_data, "--out", tmp_path / "s", status=1).stderr


def test_a_second_run_leaves_no_table_of_the_first(bayesgen, study, tmp_path):
    bayesgen("polygenic", *study.y_data, *SHORT, "--cv", 2, "--out", tmp_path / "f", status=(0, 3))
    bayesgen("polygenic", *study.y_data, "--model", "blup", "--out", tmp_path / "f")
    assert {path.name for path in tmp_path.iterdir()} == {f"f.{t}.tsv" for t in (*TABLES, "dropped")} | {"f.json"}


@pytest.mark.parametrize(("limit", "saving"), [(5000, ()), (40_000, ()), (5000, ("--checkpoint-seconds", "0"))])
def test_a_full_disk_is_one_error_and_keeps_the_earlier_output(bayesgen, study, tmp_path, limit, saving):
    arguments = ["polygenic", *map(str, study.y_data), "--iterations", "800", "--quiet", "--out", str(tmp_path / "f")]
    bayesgen(*arguments)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    outcome = subprocess.run(
        [*COMMAND, *arguments, *saving, "--seed", "2"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        capture_output=True,
        text=True,
    )
    assert outcome.returncode == 1 and "cannot write" in outcome.stderr.splitlines()[-1]
    assert "Traceback" not in outcome.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_users_own_json_and_another_commands_record_are_kept(bayesgen, study, tmp_path):
    (tmp_path / "mine.json").write_text("{}")
    bayesgen("polygenic", *study.y_data, "--model", "blup", "--out", tmp_path / "mine", status=1)
    bayesgen("polygenic", *study.y_data, "--model", "blup", "--out", tmp_path / "f")
    record, dropped = (tmp_path / "f.json").read_text(), (tmp_path / "f.dropped.tsv").read_text()
    bayesgen("score", *study.geno, "--weights", tmp_path / "f.effects.tsv", "--out", tmp_path / "f")
    assert (tmp_path / "mine.json").read_text() == "{}"
    assert json.loads((tmp_path / "f.polygenic.json").read_text()).items() >= json.loads(record).items()
    assert (tmp_path / "f.polygenic.dropped.tsv").read_text() == dropped and not (tmp_path / "f.dropped.tsv").exists()


def test_a_closed_stderr_loses_no_result(study, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*COMMAND, "polygenic", *map(str, study.y_data), "--model", "blup", "--out", tmp_path / "f"]
    assert subprocess.run(command, stderr=writer).returncode == 0
    assert read_tsv(tmp_path / "f.effects.tsv").height == M - 1


def test_a_closed_pipe_ends_quietly(study):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*COMMAND, "polygenic", *map(str, study.y_data), "--model", "blup", "--quiet"]
    outcome = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    assert (outcome.returncode, outcome.stderr) == (0, b"")


@pytest.mark.parametrize(
    ("options", "names"),
    [
        pytest.param(("--trait", "y", "--model", "bayess", "--iterations", 7000), TABLES, marks=pytest.mark.slow),
        (("--trait", "sick", "--model", "bslmm", "--iterations", 2500), TABLES),
        (("--trait", "y", "--model", "bayesrc,neg,blup", "--cv", 2, "--iterations", 2000), (*TABLES, "cv", "held_out")),
    ],
)
def test_a_killed_run_resumes_to_the_same_bytes(bayesgen, study, tmp_path, options, names):
    arguments = ["polygenic", *map(str, (*study.data, *options, *annot(study, options[3][:7])))]
    bayesgen(*arguments, "--out", tmp_path / "whole")
    checkpoint, chance = tmp_path / "cut.checkpoint.h5", random.Random(4)
    for threads in ("1", "2", "1"):
        saved = checkpoint.exists() and checkpoint.stat().st_mtime_ns
        more = ["--out", tmp_path / "cut", "--resume", "--checkpoint-seconds", "0", "--threads", threads]
        with subprocess.Popen([*COMMAND, *arguments, *more], stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and (checkpoint.exists() and checkpoint.stat().st_mtime_ns) == saved:
                time.sleep(0.01)
            time.sleep(chance.uniform(0, 0.1))
            process.kill()
        if checkpoint.exists():
            refused = bayesgen(*arguments, "--out", tmp_path / "cut", "--resume", "--seed", 2, status=1)
            assert "settings" in refused.stderr
    bayesgen(*arguments, "--out", tmp_path / "cut", "--resume")
    assert tables(tmp_path / "cut", names) == tables(tmp_path / "whole", names)
    assert not checkpoint.exists() and not list(tmp_path.glob(".*"))


def test_check_counts_and_estimates_without_touching_the_fit(bayesgen, study, tmp_path):
    findings = dict(read_tsv(bayesgen("check", *study.y_data, "--cv", 5).stdout).select("item", "value").rows())
    assert findings["samples_analysed"] == str(KNOWN) and findings["variants_analysed"] == str(M - 1)
    assert findings["sample: no phenotype"] == str(N - KNOWN) and findings["fits"] == "6"
    assert float(findings["estimated_seconds"]) > 1 and 200 < float(findings["estimated_memory_mb"]) < 400
    assert set(read_tsv(bayesgen("check", *study.geno).stdout)["topic"]) == {"genotypes"}
    bayesgen("check", *study.geno, "--cv", 3, status=1)
    weights = "variant effect_allele other_allele beta\nv1 A G 1\n"
    assert "weights" in bayesgen("check", *study.geno, "--weights", "-", stdin=weights).stdout
    bayesgen("check", *study.y_data, "--out", tmp_path / "f")
    assert all(path.name.startswith("f.check.") for path in tmp_path.iterdir())


def test_a_variational_fit_predicts_and_leaves_h2_missing(bayesgen, study, tmp_path):
    options = *study.data, "--trait", "sick", "--inference", "variational", "--annot", study.path / "a.csv"
    done = bayesgen("polygenic", *options, "--model", "bayesrc,blup", "--cv", 2, "--out", tmp_path / "fit")
    effects, summary, predictions = (read_tsv(tmp_path / f"fit.{table}.tsv") for table in TABLES)
    assert np.corrcoef(predictions["genetic_value"][KNOWN:], study.truth[KNOWN:])[0, 1] > 0.9
    assert effects["sd"].is_null().all() and effects["pip"].is_null().all() and predictions["sd"].is_null().all()
    assert summary.row(0)[:2] == ("h2", None) and "For h2, use --inference gibbs" in done.stderr
    bayesgen("report", tmp_path / "fit")
    assert "iterations_assumed" not in bayesgen("check", "polygenic", *options, "--model", "bayesrc").stdout


def test_the_solver_is_for_reml_and_variational_bslmm(bayesgen, study, tmp_path):
    iterative = *study.y_data, "--solver", "iterative"
    assert "h2 = " in bayesgen("polygenic", *iterative, "--model", "blup", "--out", tmp_path / "fit").stderr
    assert "Lanczos" in (tmp_path / "fit.json").read_text()
    assert "seconds" in bayesgen("check", "polygenic", *iterative, "--model", "blup").stdout
    assert "sweeps" in bayesgen("polygenic", *iterative, "--model", "bslmm", "--inference", "variational").stderr
    assert "--solver is only for" in bayesgen("polygenic", *iterative, status=2).stderr
