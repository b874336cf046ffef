"""One study of 2,000 cases and 18,000 controls, whose sizes are given in every way that files give them."""

import numpy as np
import polars as pl
import pytest

from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.data.liability import Prevalence
from bayesgen_cli.io.sumstats import SumStatsSettings, read_sumstats

CASES, CONTROLS, TOTAL, EFFECTIVE = 2000, 18_000, 20_000, 7200
COUNTS = {"ncases": CASES, "ncontrols": CONTROLS}
# Lee et al.'s factor for a prevalence of 1% and a balanced sample.
LIABILITY_PER_SAMPLE = 0.551907 / EFFECTIVE

SIZES = {
    "counts": (COUNTS, False),
    "total and counts": (COUNTS | {"n": TOTAL}, False),
    "total and cases": ({"n": TOTAL, "ncases": CASES}, False),
    "total and share": ({"n": TOTAL, "case_share": 0.1}, False),
    "effective called n": (COUNTS | {"n": EFFECTIVE}, True),
    "half called n": (COUNTS | {"n": EFFECTIVE / 2}, True),
    "half called neff": (COUNTS | {"neff": EFFECTIVE / 2}, True),
    "effective alone": ({"neff": EFFECTIVE}, True),
    "effective and total": ({"n": TOTAL, "neff": EFFECTIVE}, True),
    "meta": ({"n": TOTAL, "n_cases": CASES, "n_controls": CONTROLS, "n_effective": EFFECTIVE}, True),
}


@pytest.fixture
def write(tmp_path, rng):
    freq = rng.uniform(0.1, 0.9, 100)
    se = np.sqrt(4 / (2 * freq * (1 - freq) * EFFECTIVE))
    labels = {"rsid": [f"rs{j}" for j in range(100)], "chr": 1, "pos": np.arange(1, 101), "a1": "A", "a2": "G"}
    study = pl.DataFrame(labels | {"freq": freq, "beta": rng.normal(0, se), "se": se})

    def with_sizes(sizes):
        study.with_columns(**sizes).write_csv(tmp_path / "study.csv")
        return tmp_path / "study.csv"

    return with_sizes


def liability_per_sample(stats, sample=None):
    """An estimate of h2 is proportional to 1 / N, so this must not depend on how the sizes were given."""
    return Prevalence(0.01, sample).factor(stats) / stats.table["n"][0]


@pytest.mark.parametrize("way", SIZES)
def test_the_liability_scale_does_not_depend_on_how_the_sizes_are_given(write, way):
    sizes, effective = SIZES[way]
    stats = read_sumstats(write(sizes))
    assert stats.n_is_effective == effective
    for sample in (None, 0.1):
        assert liability_per_sample(stats, sample) == pytest.approx(LIABILITY_PER_SAMPLE, rel=1e-5)
    known = {"effective alone": (None, None, None), "effective and total": (TOTAL, None, None)}
    assert stats.sample_sizes().row(0) == (*known.get(way, (TOTAL, CASES, CONTROLS)), EFFECTIVE)


@pytest.mark.parametrize("way", SIZES)
@pytest.mark.parametrize(("form", "ending"), [("table", "sumstats.tsv"), ("gwas-ssf", "tsv.gz")])
def test_written_files_keep_the_sizes(bayesgen, write, tmp_path, way, form, ending):
    path = write(SIZES[way][0])
    bayesgen("sumstats", path, "--format", form, "--build", "GRCh37", "--out", tmp_path / "out")
    before, after = read_sumstats(path), read_sumstats(tmp_path / f"out.{ending}")
    assert (after.n_is_effective, after.case_share) == (before.n_is_effective, before.case_share)
    assert after.sample_sizes().equals(before.sample_sizes())


def test_an_effective_size_summed_over_cohorts_is_below_that_of_the_pooled_counts(write):
    stats = read_sumstats(write({"n": EFFECTIVE, "ncases": 4000, "ncontrols": 16_000}))
    assert (stats.n_is_effective, stats.table["n"][0]) == (True, EFFECTIVE)


def test_counts_of_the_whole_study_beside_a_total_that_varies(write):
    stats = read_sumstats(write(COUNTS | {"n": np.repeat([5000, TOTAL], [70, 30])}))
    assert (stats.n_is_effective, stats.case_share) == (False, 0.1)
    assert stats.sample_sizes().row(0) == (5000, 500, 4500, EFFECTIVE / 4)


def test_a_variant_that_lacks_most_cases_is_analysed_at_its_own_power(write):
    path = write({"ncases": np.repeat([200, CASES], [10, 90]), "ncontrols": CONTROLS})
    stats = read_sumstats(path)
    own_effective = 4 / (1 / 200 + 1 / CONTROLS)
    assert stats.table["n"][0] / stats.table["n"][-1] == pytest.approx(own_effective / EFFECTIVE)
    assert stats.sample_sizes().row(0) == pytest.approx((18_200, 200, CONTROLS, own_effective))
    assert read_sumstats(path, SumStatsSettings(need_n=False)).table["n"][0] == 18_200


def test_a_quantitative_trait_with_empty_columns_of_counts(write):
    stats = read_sumstats(write({"n": TOTAL, "n_cases": None, "n_controls": None, "n_effective": None}))
    assert (stats.case_share, stats.sample_sizes().row(0)) == (None, (TOTAL, None, None, None))


def test_sizes_that_contradict_each_other_stop_the_run(write):
    with pytest.raises(InputError, match="2 times the sum of the cases and controls"):
        read_sumstats(write(COUNTS | {"n": 2 * TOTAL}))
    with pytest.raises(SettingError, match=r"goes with a share of cases of 0\.1,"):
        liability_per_sample(read_sumstats(write(COUNTS)), 0.5)


@pytest.mark.parametrize(("n", "right", "wrong"), [(TOTAL, 0.1, 0.5), (EFFECTIVE, 0.5, 0.1)])
def test_the_standard_errors_show_what_a_bare_n_is(write, n, right, wrong):
    stats = read_sumstats(write({"n": n}))
    assert liability_per_sample(stats, right) == pytest.approx(LIABILITY_PER_SAMPLE, rel=1e-5)
    with pytest.raises(SettingError, match="by the standard errors"):
        liability_per_sample(stats, wrong)
