"""Fitting the whole genome apart from the tests: `--model-geno`, `--model-variants`, `--save-null` and `--null`."""

import json
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import polars as pl
import pytest

import bayesgen as bg
from bayesgen_cli.base.atomic import staging
from bayesgen_cli.io.genotypes import read_genotypes, write_plink
from bayesgen_cli.models.gwas import spooled_tests
from tests.support import read_tsv

FIT = "gwas --model-geno in/s --pheno in/traits.tsv"
ONE_STEP = "gwas --geno in/s --pheno in/traits.tsv"


def write(genotypes, prefix):
    with staging() as stage:
        write_plink(genotypes, prefix, stage)


def chromosome(genotypes, label, name=None):
    part = genotypes.take_variants(np.flatnonzero(genotypes.variants["chrom"] == label))
    return replace(part, variants=part.variants.with_columns(chrom=pl.lit(name or label)))


@pytest.fixture(scope="module")
def inputs(bayesgen, tmp_path_factory):
    folder, size = tmp_path_factory.mktemp("inputs"), ["--samples", 160, "--variants", 900, "--chromosomes", 3]
    bayesgen("simulate", "structured", *size, "--traits", 3, "--h2", 0.6, "--missing-rate", 0.01, "--out", folder / "s")
    pheno = read_tsv(folder / "s.pheno.tsv")
    pheno = pheno.with_columns(
        pheno["trait2"].exp(), pheno["trait3"].scatter([0, 5], None), case=(pheno["trait1"] > 0.3).cast(int)
    )
    pheno.write_csv(folder / "traits.tsv", separator="\t")
    shuffled = read_genotypes(folder / "s").take_samples(np.random.default_rng(1).permutation(160))
    write(chromosome(shuffled, "2", "chr02"), folder / "second")
    inputs = "--model-geno", folder / "s", "--pheno", folder / "traits.tsv"
    bayesgen("gwas", *inputs, "--trait", "trait1,case", "--save-null", folder / "fit.h5")
    return folder


@pytest.fixture(autouse=True)
def folder(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").symlink_to(inputs)


@pytest.fixture
def run(bayesgen):
    return lambda line, status=0: bayesgen(*line.split(), status=status)


def assert_same_tests(table, expected, tolerance=1e-4):
    keys = [name for name in ("trait", "variant", "n") if name in expected.columns]
    assert table.select(keys).equals(expected.select(keys))
    np.testing.assert_allclose(table["z"], expected["z"], atol=tolerance)
    np.testing.assert_allclose(table["se"], expected["se"], rtol=10 * tolerance)


@pytest.mark.parametrize(
    "options, tolerance",
    [
        ("--all-traits --covar in/s.covar.tsv", 1e-4),
        ("--trait trait1,trait2,case --covar in/s.covar.tsv --solver iterative", 5e-3),
        pytest.param("--trait trait2,case --no-loco --solver iterative", 5e-3, marks=pytest.mark.slow),
        ("--trait trait1,trait3 --method rank --pcs 2", 1e-4),
        ("--trait case --method logistic", 1e-4),
    ],
)
def test_a_saved_fit_gives_the_one_step_tests_in_any_order_and_spelling(run, options, tolerance):
    run(f"{ONE_STEP} {options} --region 2 --out whole", status=(0, 3))
    run(f"{FIT} {options} --save-null fit.h5 --out fit", status=(0, 3))
    run("gwas --null fit.h5 --geno in/second --out part", status=(0, 3))
    whole, part, fit = (json.loads(Path(f"{name}.json").read_text()) for name in ("whole", "part", "fit"))
    assert whole["failures"] == part["failures"] == fit["failures"] and whole["methods"] == part["methods"]
    assert [Path(each["path"]).suffix for each in part["inputs"]] == [".h5", ".bed", ".bim", ".fam"]
    assert_same_tests(read_tsv(Path("part.assoc.tsv")), read_tsv(Path("whole.assoc.tsv")), tolerance)
    h2 = [read_tsv(Path(f"{name}.summary.tsv")).filter(parameter="h2").rows() for name in ("whole", "part", "fit")]
    assert h2[0] == h2[1] == h2[2] and not Path("fit.assoc.tsv").exists()


def test_a_supplied_grm_is_saved(run):
    counts = read_genotypes("in/s")
    centred = np.nan_to_num(counts.to_array() - np.nanmean(counts.to_array(), axis=0))
    grm = pl.DataFrame(centred @ centred.T / 900, counts.samples["iid"].to_list())
    grm.insert_column(0, counts.samples["iid"]).write_csv("grm.tsv", separator="\t")
    whole = run(f"{ONE_STEP} --trait trait1 --kinship grm.tsv --region 2 --save-null fit.h5").stdout
    assert_same_tests(read_tsv(run("gwas --null fit.h5 --geno in/second").stdout), read_tsv(whole))


def test_model_genotypes_and_model_variants_make_only_the_fit(run):
    genotypes = read_genotypes("in/s")
    write(array := genotypes.take_variants(np.arange(0, 900, 2)), "array")
    Path("ids.txt").write_text("\n".join(array.variants["variant"]))
    alone = read_tsv(run("gwas --geno array --pheno in/traits.tsv --trait trait1").stdout)
    by_list = read_tsv(run(f"{ONE_STEP} --trait trait1 --model-variants ids.txt").stdout)
    by_file = read_tsv(run(f"{ONE_STEP} --trait trait1 --model-geno array").stdout)
    assert by_list.height > 1.9 * alone.height
    assert_same_tests(by_file, by_list)
    assert_same_tests(by_list.filter(pl.col("variant").is_in(alone["variant"].implode())), alone)


def test_samples_of_one_file_only_are_listed(run):
    second = read_genotypes("in/second").take_samples(np.arange(150))
    iids = second.samples["iid"]
    write(replace(second, samples=second.samples.with_columns(iids.clone().scatter([3, 4], ["new1", "new2"]))), "other")
    run("gwas --null in/fit.h5 --geno other --out two")
    run(f"{FIT} --trait trait1,case --geno other --out one")
    for name in ("one", "two"):
        dropped = read_tsv(Path(f"{name}.dropped.tsv")).filter(kind="sample")
        assert dropped.filter(reason="not in the null model")["id"].to_list() == ["new1", "new2"]
        assert dropped.filter(reason="in the null model, but not in --geno").height == 12 == dropped.height - 2
    two = read_tsv(Path("two.assoc.tsv"))
    assert two["n"].max() == 148
    assert_same_tests(two, read_tsv(Path("one.assoc.tsv")))
    assert "trait1\tsamples_to_test\t148" in run("check gwas --null in/fit.h5 --geno other").stdout


def test_the_exact_solver_fits_fewer_samples_afresh(run):
    """Its GRM is centred in all the samples, and the intercept absorbs the difference but for missing calls."""
    Path("keep.txt").write_text("\n".join(read_genotypes("in/s").samples["iid"][::2]))
    run(f"{FIT} --trait trait1 --pcs 0 --save-null fit.h5")
    saved = run("gwas --null fit.h5 --geno in/second --keep keep.txt").stdout
    direct = run(f"{ONE_STEP} --trait trait1 --pcs 0 --region 2 --keep keep.txt").stdout
    assert_same_tests(read_tsv(saved), read_tsv(direct), 0.02)


@pytest.mark.parametrize("solver", ["exact", "iterative"])
def test_a_covariate_that_no_longer_varies_is_left_out(run, solver):
    samples = read_genotypes("in/s").samples
    samples.select(IID="iid", sex=np.arange(160) % 2).write_csv("sex.tsv", separator="\t")
    Path("keep.txt").write_text("\n".join(samples["iid"][::2]))
    run(f"{FIT} --trait trait1,case --covar sex.tsv --solver {solver} --save-null fit.h5")
    tests = read_tsv(run("gwas --null fit.h5 --geno in/second --keep keep.txt").stdout)
    assert tests.height > 450 and 0.7 < tests["z"].std() < 1.3


def test_a_chromosome_is_known_by_its_rsids_and_an_unknown_one_is_named(run):
    genotypes = read_genotypes("in/s")
    genotypes = replace(
        genotypes, variants=genotypes.variants.with_columns(pl.col("variant").str.replace(r"\D+", "rs"))
    )
    write(genotypes, "array")
    write(chromosome(genotypes, "2", "NC_000002.12"), "renamed")
    write(chromosome(read_genotypes("in/s"), "2", "X"), "unknown")
    whole = run("gwas --geno array --pheno in/traits.tsv --trait trait1 --region 2 --save-null fit.h5").stdout
    assert_same_tests(read_tsv(run("gwas --null fit.h5 --geno renamed").stdout), read_tsv(whole))
    unknown = run("gwas --null fit.h5 --geno unknown")
    assert "has no chromosome 'X'" in unknown.stderr
    unsplit = read_tsv(run(f"{ONE_STEP} --trait trait1 --region 2 --no-loco --pcs 3").stdout)
    assert np.corrcoef(read_tsv(unknown.stdout)["z"], unsplit["z"])[0, 1] > 0.99


def test_saved_fits_are_tested_in_shards_and_pieces(run, monkeypatch):
    line = "gwas --null in/fit.h5 --geno in/s --permutations 20 --genomic-control"
    run(f"{line} --out whole")
    monkeypatch.setattr(spooled_tests, "_PIECE_SIZE", 128)
    for shard in (1, 2):
        run(f"{line} --shard {shard}/2 --out cut")
    run("merge cut")
    for table in ("assoc", "summary", "qq"):
        assert Path(f"cut.{table}.tsv").read_bytes() == Path(f"whole.{table}.tsv").read_bytes()


@pytest.mark.parametrize(
    "line, status, message",
    [
        ("gwas --null in/fit.h5 --geno in/s --pheno in/traits.tsv", 2, "--pheno belongs to the fit"),
        ("gwas --null in/fit.h5 --geno in/s --no-loco", 2, "--no-loco belongs to the fit"),
        ("gwas --null in/fit.h5 --geno in/s --firth always", 2, "only for --method logistic"),
        ("gwas --null in/fit.h5 --geno in/s --trait trait2", 1, "no fit of 'trait2'"),
        ("gwas --null in/fit.h5", 2, "--geno"),
        ("gwas --null in/traits.tsv --geno in/s", 1, "--save-null"),
        (f"{FIT} --trait case", 2, "--geno"),
        (f"{FIT} --trait case --save-null fit.h5 --region 1", 2, "--region belongs to the tests"),
        (f"{FIT} --trait case --save-null in/s.covar.tsv", 1, "holds other data. Change --save-null"),
        (f"{ONE_STEP} --trait case --save-null fit.h5 --shard 1/2 --out x", 2, "--shard cannot divide"),
        (f"{ONE_STEP} --trait case --model-variants in/traits.tsv", 1, "no ID is in"),
        (f"{ONE_STEP} --trait case --model-geno in/s --vcf-field GT", 2, "applies only to a VCF"),
    ],
)
def test_what_would_be_ignored_or_lost_is_refused(run, line, status, message):
    assert message in " ".join(run(line, status).stderr.split())


def test_a_damaged_fit_is_refused(run):
    Path("fit.h5").write_bytes(Path("in/fit.h5").read_bytes())
    with h5py.File("fit.h5", "r+") as file:
        file["cohort1/group1/grm"][:100] = 0
    assert "the store is damaged" in run("gwas --null fit.h5 --geno in/second --trait trait1", 1).stderr


def sib_pairs(rng, n, m):
    """Allele counts of `n` samples, in which rows 2k and 2k + 1 are sibs."""
    parents = rng.random((n // 2, 1, 2, 2, m), np.float32) < rng.uniform(0.1, 0.5, m)
    first = rng.random((n // 2, 2, 2, m), np.float32) < 0.5
    return np.where(first, parents[:, :, :, 0], parents[:, :, :, 1]).sum(axis=2).reshape(n, m)


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["iterative", "variational"])
@pytest.mark.parametrize("binary", [False, True])
def test_tests_stay_calibrated_whichever_samples_are_lost(rng, binary, solver):
    n, fitted, m = 2000, 3000, 8000
    counts = sib_pairs(rng, n, fitted)
    genetic = counts @ rng.normal(size=fitted)
    y = (genetic - genetic.mean()) / genetic.std() + 0.5 * rng.normal(size=n)
    y = (y > 1).astype(float) if binary else y
    array = bg.Genotypes.from_array(counts, chrom=np.arange(fitted) // 150 + 1)
    pheno = pl.DataFrame({"IID": array.samples["iid"], "y": y})
    bg.gwas(model_geno=array, pheno=pheno, solver=solver, save_null="fit.h5")
    null = bg.Genotypes.from_array(sib_pairs(rng, n, m), chrom="21")
    subsets = {
        "all": np.ones(n, bool),
        "one sib of each": np.arange(n) % 2 == 0,
        "nine in ten": rng.random(n) < 0.9,
        "whole families": np.arange(n) < n // 2,
        "chosen by the trait": (np.abs(y) > 0.9) | (rng.random(n) < 0.15),
    }
    # The iterative solver does not know which pairs were broken, and so is conservative.
    lowest = 0.93 if solver == "variational" else 0.7
    for name, kept in subsets.items():
        z = bg.gwas(null="fit.h5", geno=null.take_samples(np.flatnonzero(kept))).tables["assoc"]["z"]
        assert lowest < (z**2).mean() < 1.1, name
    one_step = bg.gwas(model_geno=array, pheno=pheno, solver=solver, geno=null.take_samples(np.flatnonzero(kept)))
    np.testing.assert_allclose(one_step.tables["assoc"]["z"], z, atol=5e-3)


def test_a_dense_chromosome_does_not_swamp_the_grm(rng):
    n, sparse, dense = 400, 100, 5000
    counts = rng.binomial(2, rng.uniform(0.1, 0.5, 4 * sparse + dense), (n, 4 * sparse + dense))
    chrom = np.r_[np.repeat([1, 2, 3, 4], sparse), np.full(dense, 5)]
    pos = np.r_[np.tile(np.arange(1, sparse + 1) * 10**6, 4), np.arange(1, dense + 1) * 20_000]
    genetic = counts[:, : 4 * sparse] @ rng.normal(size=4 * sparse)
    y = 0.7**0.5 * genetic / genetic.std() + 0.3**0.5 * rng.normal(size=n)
    result = bg.gwas(geno=bg.Genotypes.from_array(counts, chrom=chrom, pos=pos), pheno=y)
    h2 = result.tables["summary"].filter(parameter="h2").row(0, named=True)
    assert h2["lower"] < 0.7 < h2["upper"] and h2["sd"] < 0.08
    cohort = result.record["cohorts"][0]
    assert cohort["parts_left_out"] == 5 and abs(cohort["kinship_variants"] - 5 * sparse) < 5
    assert result.tables["assoc"].height == chrom.size


def test_limits_on_tested_variants_drop_what_the_filters_do(run):
    limits = "--maf 0.1 --max-variant-missing 0.015"
    run(f"gwas --null in/fit.h5 --geno in/s {limits} --out scan")
    run(f"import in/s {limits} --out filtered.h5")
    run("gwas --null in/fit.h5 --geno filtered.h5 --out before")
    assert_same_tests(read_tsv(Path("scan.assoc.tsv")), read_tsv(Path("before.assoc.tsv")))
    dropped = read_tsv(Path("scan.dropped.tsv"))
    assert dropped.equals(read_tsv(Path("filtered.h5.dropped.tsv"))) and dropped["reason"].n_unique() == 2
