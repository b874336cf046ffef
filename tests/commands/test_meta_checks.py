"""Studies that cannot be pooled stop the run, sound ones pass, and sample sizes are carried through."""

import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter

from bayesgen_cli.io.sumstats import read_sumstats
from tests.support import read_tsv

M, SIZES = 10_000, np.array([8000, 10_000, 6000])
FILES = ["a.tsv", "b.tsv", "c.tsv"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def in_ld(rng, *shape):
    return lfilter([0.6], [1, -0.8], rng.normal(size=(*shape, M)))


def studies(rng, signal="hits", overlap=0.0):
    """`signal` sets the true effects. `overlap` is the correlation between the last two studies' errors."""
    freq, errors = rng.uniform(0.05, 0.95, M), in_ld(rng, 3)
    errors[2] = overlap * errors[1] + np.sqrt(1 - overlap**2) * errors[2]
    effects = {
        "none": 0,
        "hits": (np.arange(M) % 435 == 0) * rng.choice([-0.04, 0.04], M),
        "weak": 0.005 * in_ld(rng),
        "strong": 0.02 * in_ld(rng),
        "heterogeneous": 0.012 * rng.normal(size=(3, M)),
    }[signal]
    se = 1 / np.sqrt(2 * freq * (1 - freq) * SIZES[:, None])
    beta, row = (errors + effects * np.sqrt(SIZES[:, None])) * se, np.arange(M)
    labels = {"variant": [f"rs{j}" for j in row], "chrom": row // 500 + 1, "pos": 10_000 * row + 1}
    labels |= {"effect_allele": "A", "other_allele": "G", "freq": freq}
    return [pl.DataFrame(labels | {"beta": b, "se": s, "n": n}) for b, s, n in zip(beta, se, SIZES, strict=True)]


def write(tables, without=()):
    for table, name in zip(tables, FILES, strict=False):
        table.drop(without).write_csv(name, separator="\t")
    return FILES[: len(tables)]


@pytest.mark.parametrize("signal", ["none", "hits", "weak", "strong", "heterogeneous"])
@pytest.mark.parametrize("without", [(), ("freq", "n")])
def test_sound_studies_pass(bayesgen, rng, signal, without):
    assert read_tsv(bayesgen("meta", *write(studies(rng, signal), without), "--genomic-control").stdout).height == M


@pytest.mark.parametrize("signal", ["hits", "weak"])
@pytest.mark.parametrize(("odd", "method"), [(0, "fixed"), (1, "sample-size"), (2, "random")])
def test_a_study_with_reversed_signs_is_named(bayesgen, rng, signal, odd, method):
    tables = studies(rng, signal)
    tables[odd] = tables[odd].with_columns(-pl.col("beta"))
    command = "meta", *write(tables, "freq"), "--method", method
    error = bayesgen(*command, status=1).stderr.splitlines()[-1]
    assert error.startswith(f"Error: {'abc'[odd]}: ") and "reversed" in error
    bayesgen(*command, "--skip-checks", "signs")


@pytest.mark.parametrize(
    ("signal", "factor", "without"),
    [
        ("none", 0.01, ()),
        ("hits", 0.01, "freq"),
        ("hits", 0.01, ("freq", "n")),
        ("hits", 2.54, ()),
        ("strong", 0.4, "n"),
    ],
)
def test_a_study_in_other_units_is_named(bayesgen, rng, signal, factor, without):
    tables, odd = studies(rng, signal), 0 if without else 2
    tables[odd] = tables[odd].with_columns(pl.col("beta", "se") * factor)
    error = bayesgen("check", "meta", *write(tables, without), status=1).stderr.splitlines()[-1]
    assert error.startswith(f"Error: {'abc'[odd]}: ") and "unit" in error
    bayesgen("meta", *FILES, "--method", "sample-size", "--n", "8000,10000,6000")


@pytest.mark.parametrize(("signal", "overlap"), [("none", 0.25), ("hits", 0.77), ("strong", 0.5)])
def test_studies_that_share_samples_are_named(bayesgen, rng, signal, overlap):
    assert "b and c share samples" in bayesgen("meta", *write(studies(rng, signal, overlap)), status=1).stderr


def case_control(rng):
    """The studies' sizes become effective ones, of studies with 50%, 20% and 0.5% cases."""
    tables = []
    for table, share in zip(studies(rng, "none"), (0.5, 0.2, 0.005), strict=True):
        total = pl.col("n") / (4 * share * (1 - share))
        counts = {"n_cases": (total * share).round(), "n_controls": (total * (1 - share)).round()}
        tables.append(table.with_columns(pl.col("beta", "se") * 2, neff="n", **counts).drop("n"))
    return tables


def test_log_odds_with_only_total_sizes_are_not_taken_for_other_units(bayesgen, rng):
    tables = [table.with_columns(n=pl.col("n_cases") + pl.col("n_controls")) for table in case_control(rng)]
    assert "n_effective" not in bayesgen("meta", *write(tables, ("neff", "n_cases", "n_controls"))).stdout


def test_cases_controls_and_effective_sizes_are_summed_and_read_back(bayesgen, rng):
    tables = case_control(rng)
    bayesgen("meta", *write([tables[0], tables[1].tail(-1)], "neff"), "--out", "m")
    sizes = read_tsv(bayesgen("meta", *FILES[:2]).stdout)["n", "n_cases", "n_controls", "n_effective"]
    assert sizes.head(2).rows() == [(8000, 4000, 4000, 8000), (23_625, 7125, 16_500, 18_000)]
    assert read_sumstats("m.meta.tsv").sample_sizes().rows() == sizes.rows()


def test_a_total_is_never_added_to_an_effective_size(bayesgen, rng):
    counted, other, _ = case_control(rng)
    files = write([counted.drop("neff"), other.drop("n_cases", "n_controls")])
    bayesgen("meta", *files, "--out", "m")
    assert read_sumstats("m.meta.tsv").sample_sizes().row(0) == (None, None, None, 18_000)
    write([counted.drop("neff", "n_cases", "n_controls").with_columns(n=8000)])
    assert read_tsv(bayesgen("meta", *files).stdout)["n"].count() == 0
