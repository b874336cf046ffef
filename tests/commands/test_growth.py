import re
import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from bayesgen_cli.models.growth.simulate import GrowthCohorts, simulate_growth
from tests.support import read_tsv, write_plink

ANALYSES = ("by-age", "lms", "shift", "mixed")
AGE, BMI, COPIES, COHORT = map(pl.col, ("age", "bmi", "genotype", "cohort"))
REFERENCE = "sex\tage\tL\tM\tS\n" + "".join(
    f"{sex}\t{age}\t-1\t{median + (sex == 2)}\t0.1\n"
    for sex in (1, 2)
    for age, median in ((0, 14), (2, 16), (2, 17), (10, 19))
)


@pytest.fixture(scope="module")
def visits():
    data = simulate_growth(GrowthCohorts(children=450, cohorts=3, shift=8), 1).tables["data"]
    return data.with_columns(id="s" + (pl.col("id").str.slice(5).cast(int) - 1).cast(str))


@pytest.fixture
def growth(bayesgen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(table, line, status=0, **saving):
        table.write_csv("visits.tsv", **{"separator": "\t"} | saving)
        return bayesgen("growth", *shlex.split(line), "--data", "visits.tsv", status=status)

    return run


def assert_same(first, second):
    first, second = (read_tsv(own.stdout).select(pl.selectors.float()).to_numpy() for own in (first, second))
    np.testing.assert_allclose(first, second, 1e-5, 1e-8)


def test_the_config_runs_and_each_result_has_a_report_and_a_check(bayesgen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = Path(__file__).parents[2] / "configs/growth.toml"
    for line in re.findall("^# bayesgen (.*)", config.read_text(), re.MULTILINE):
        bayesgen(*(config if word.startswith("configs/") else word for word in line.split()))
    assert read_tsv(tmp_path / "bands.bands.tsv")["age_to"].to_list() == [2.5, 5.5, 9, 13]
    for analysis, prefix, figures in zip(
        ANALYSES, ("bands", "centiles", "shift", "landmarks"), (1, 2, 2, 1), strict=True
    ):
        bayesgen("report", prefix)
        assert (tmp_path / f"{prefix}.html").read_text().count("data:image/png") == figures
        findings = read_tsv(bayesgen("check", "growth", analysis, "--data", "cohorts.data.tsv").stdout)
        assert findings.filter(item="n_samples")["value"].item() == "2000"


@pytest.mark.parametrize("analysis", ANALYSES)
def test_order_spelling_and_copied_rows_change_nothing(growth, visits, analysis):
    letters = COPIES.replace_strict({0: "T/T", 1: "ta", 2: "A A"}, return_dtype=str)
    untidy = pl.concat([visits, visits.head(30)]).sample(fraction=1, shuffle=True, seed=1)
    untidy = untidy.select(
        Child="id",
        Study=COHORT,
        Gender=pl.col("sex").str.slice(0, 1).str.to_uppercase(),
        AGE=AGE,
        BMI=BMI,
        genotype=pl.when(pl.col("id").is_first_distinct()).then(letters),
    )
    outcome = growth(untidy, f"{analysis} --threads 2", separator=";", decimal_comma=True, line_terminator="\r\n")
    assert outcome.stdout == growth(visits, analysis).stdout
    assert "Dropped 30 visits: a copy of another row" in outcome.stderr and "copies of allele A" in outcome.stderr


def test_every_way_to_give_the_unit(growth, visits):
    clean, months = growth(visits, "shift"), visits.with_columns(AGE * 12)
    assert_same(clean, growth(months, "shift --age-unit months"))
    assert_same(clean, growth(months.rename({"age": "Age_months"}), "shift"))
    unit = pl.when(AGE < 2).then(pl.lit("days")).otherwise(pl.lit("Years"))
    assert_same(
        clean, growth(visits.with_columns(pl.when(AGE < 2).then(AGE * 365.25).otherwise(AGE), age_unit=unit), "shift")
    )


def test_a_genotype_file_is_joined_by_id_and_allele(growth, visits, tmp_path):
    copies = visits.unique("id", maintain_order=True)["genotype"].to_numpy().astype(float)
    copies[7] = np.nan
    write_plink(tmp_path / "panel", np.column_stack([copies, 2 - copies])[:-1])
    gaps = visits.with_columns(pl.when(~pl.col("id").is_in(["s7", "s449"])).then(COPIES))
    expected, bare = growth(gaps, "shift"), visits.drop("genotype").reverse()
    for variant in ("v0", "v1"):
        outcome = growth(bare, f"shift --geno panel --variant {variant}")
        assert outcome.stdout == expected.stdout and "Dropped 2 samples: no genotype" in outcome.stderr
    other = read_tsv(growth(bare, "shift --geno panel --variant v0 --effect-allele g").stdout)["estimate"]
    first = read_tsv(expected.stdout)["estimate"]
    assert (1 + other[0] / 100) * (1 + first[0] / 100) == pytest.approx(1) and other[1] == pytest.approx(-first[1])
    assert "Give --variant" in growth(bare, "shift --geno panel", 1).stderr
    assert "'v9'" in growth(bare, "shift --geno panel --variant v9", 1).stderr


def test_cohorts_may_number_their_children_alike(growth, visits):
    alike = visits.with_columns(id=pl.col("id").str.slice(1).cast(int) % 150)
    assert_same(growth(alike, "shift"), growth(visits, "shift"))


@pytest.mark.parametrize("analysis", ["by-age", "shift", "mixed"])
def test_a_covariate_takes_away_what_it_explains(growth, visits, analysis):
    ancestry = COPIES + pl.col("id").str.slice(1).cast(int) % 5
    plain = visits.with_columns(pc=ancestry)
    tests = []
    for table in (plain, plain.with_columns(BMI * (0.03 * ancestry).exp())):
        growth(table, f"{analysis} --covar-names pc --out fit")
        summary = read_tsv(Path("fit.summary.tsv"))
        tests.append(summary.filter(pl.col("parameter").str.contains("genotype"))["estimate"].to_numpy())
    assert tests[0] == pytest.approx(tests[1], 1e-3, 1e-6)


@pytest.mark.parametrize("analysis", ["shift", "mixed"])
def test_cohorts_of_one_sex_are_adjusted_for_in_full(growth, visits, analysis):
    apart, fits = visits.with_columns(sex=COHORT.replace({"cohort1": "M", "cohort2": "F", "cohort3": "M"})), []
    for table in (apart, apart.with_columns(BMI * 1.1 ** COHORT.rank("dense").pow(2))):
        growth(table, f"{analysis} --out fit")
        fits.append(read_tsv(Path("fit.summary.tsv"))["p"].drop_nulls().to_numpy())
    assert fits[0] == pytest.approx(fits[1], 0.02)


def test_z_scores_from_a_reference(growth, tmp_path):
    (tmp_path / "reference.tsv").write_text(REFERENCE)
    few = pl.DataFrame({"id": list("abcde"), "sex": list("MMFMM"), "age": [1.0, 2, 6, 10, 11], "bmi": 20})
    outcome = growth(few, "lms --reference reference.tsv")
    scores = read_tsv(outcome.stdout)
    assert scores["z"].to_list() == pytest.approx([10 * (1 - median / 20) for median in (15, 17, 19, 19)])
    assert scores["centile"][0] == pytest.approx(99.379, 1e-5) and "1 visit: outside the reference" in outcome.stderr
    assert "another measure" in growth(few.with_columns(kg=5), "lms --reference reference.tsv --measure kg", 1).stderr
    assert "male and female" in growth(few.drop("sex"), "lms --reference reference.tsv", 1).stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (REFERENCE.replace("\t10\t", "\t60\t"), "may not be in years"),
        (REFERENCE.replace("\t0.1\n", "\t0\n"), "not positive"),
        (REFERENCE.replace("sex", "group"), "repeated ages"),
        ("age L M S\n1 1 16 .1\n9 1 17 .1\n2 1 16 .1\n8 1 17 .1\n", "second sex"),
        ("age L M\n1 1 16\n", "age, L, M and S"),
    ],
)
def test_a_bad_reference(growth, visits, tmp_path, text, cause):
    (tmp_path / "reference.tsv").write_text(text)
    assert cause in growth(visits, "lms --reference reference.tsv", 1).stderr


def test_the_bootstrap_is_the_same_on_threads_and_in_shards(growth, bayesgen, visits):
    one_cohort, line = visits.filter(cohort="cohort1").drop("genotype"), "lms --bootstraps 25 --ages 1,5"
    whole = growth(one_cohort, f"{line} --threads 1").stdout
    assert growth(one_cohort, f"{line} --threads 3").stdout == whole != growth(one_cohort, f"{line} --seed 2").stdout
    for shard in (1, 2):
        growth(one_cohort, f"{line} --shard {shard}/2 --out parts")
    bayesgen("merge", "parts")
    assert Path("parts.curves.tsv").read_text() == whole


def test_what_is_too_small_is_left_out_and_listed(growth, visits):
    rare = visits.with_columns(pl.when(pl.col("id") == "s0").then(2).otherwise(COPIES.clip(0, 1)).alias("genotype"))
    assert "Dropped 1 curve" in growth(rare, "lms").stderr
    thin = visits.filter((COHORT != "cohort1") | (AGE < 5.5) | (pl.col("id") == "s0"))
    assert read_tsv(growth(thin, "by-age --bands 0,5.5,13 --pooling random").stdout)["cohorts"].to_list() == [3, 2]
    older = growth(visits.filter(AGE > 2), "mixed")
    assert "no curve is fitted from 0.038 to 1.5" in older.stderr and "peak_age" not in older.stdout


def test_a_straight_line_has_no_shift_to_find(growth, visits, rng):
    line = visits.with_columns(bmi=(2.7 + 0.02 * AGE + rng.normal(0, 0.05, visits.height)).exp())
    assert "the shift from the interaction" in growth(line, "shift").stderr
    flat = line.with_columns(BMI / (0.02 * AGE).exp())
    assert "cannot be told from the interaction" in growth(flat, "shift", 3).stderr


def _in_months(condition):
    return pl.when(condition).then(AGE * 12).otherwise(AGE)


FIRST = pl.int_range(pl.len()) == 0
FAULTS = {
    "one cohort in months": (lambda t: t.with_columns(_in_months(COHORT == "cohort2")), "shift", "mixed units"),
    "all in months": (lambda t: t.with_columns(AGE * 12), "lms", "--age-unit"),
    "mixed, and called years": (
        lambda t: t.filter(AGE < 9).with_columns(_in_months(COHORT == "cohort2")),
        "by-age --age-unit years",
        "Cohort 'cohort2' follows",
    ),
    "mixed, and called months": (
        lambda t: t.with_columns(_in_months(COHORT != "cohort2")),
        "by-age --age-unit months",
        "mixed units",
    ),
    "an infant cohort in months": (
        lambda t: t.filter((COHORT != "cohort2") | (AGE < 2)).with_columns(_in_months(COHORT == "cohort2")),
        "mixed",
        "Cohort 'cohort2' follows",
    ),
    "infants in months": (
        lambda t: t.with_columns(_in_months(AGE < 2), height=50 + 30 * AGE.sqrt()),
        "mixed",
        "much shorter",
    ),
    "toddlers in months": (lambda t: t.filter(AGE < 2.4).with_columns(AGE * 12), "lms", "as in toddlers"),
    "a unit in a cell": (
        lambda t: t.with_columns(age=pl.when(FIRST).then(pl.lit("6 months")).otherwise(AGE.cast(str))),
        "lms",
        "line 2, column 'age': '6 months' carries a unit",
    ),
    "a negative age": (lambda t: t.with_columns(AGE - 0.5), "lms", "negative age"),
    "a zero": (lambda t: t.with_columns(BMI * ~FIRST), "shift", "line 2, column 'bmi'"),
    "a slipped point": (lambda t: t.with_columns(BMI * (1 + 9 * FIRST)), "shift", "not a possible BMI"),
    "scores for centiles": (lambda t: t.with_columns(BMI - 16), "lms", "no LMS curves"),
    "two genotypes": (lambda t: t.with_columns((COPIES + FIRST) % 3), "shift", "child 's0' has the genotype"),
    "three copies": (lambda t: t.with_columns(COPIES + 1), "shift", "not 0 to 2 copies"),
    "one genotype": (lambda t: t.with_columns(genotype=1), "by-age", "does not vary"),
    "a genotype for each cohort": (lambda t: t.with_columns(genotype=COHORT.rank("dense") - 1), "shift", "only 0"),
    "no genotype": (lambda t: t.drop("genotype"), "by-age", "--column genotype=NAME"),
    "no age": (lambda t: t.drop("age"), "lms", "--column age=NAME"),
    "no measure": (lambda t: t.rename({"bmi": "kg"}), "lms", "--measure NAME"),
    "no values": (lambda t: t.with_columns(bmi=None), "lms", "no visit is left"),
    "one value": (lambda t: t.with_columns(bmi=16), "mixed", "the same at every visit"),
    "an odd sex": (lambda t: t.with_columns(pl.col("sex").replace("male", "x")), "lms", "is not a sex"),
    "one visit each": (lambda t: t.unique("id", keep="last"), "mixed", "three ages or more"),
    "few children": (lambda t: t.head(60), "lms", "give --reference"),
    "no bands": (lambda t: t, "by-age --bands 20,30", "Widen --bands"),
    "no ages": (lambda t: t, "lms --ages 20,30", "none of --ages"),
    "a collinear covariate": (lambda t: t.with_columns(site=COHORT), "shift --covar-names site", "collinear"),
    "the genotype again": (lambda t: t.with_columns(again=COPIES), "shift --covar-names again", "collinear"),
    "a level for each child": (lambda t: t.with_columns(name="id"), "shift --covar-names name", "a level for each"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_bad_input_names_its_cause(growth, visits, fault, tmp_path):
    spoil, line, cause = FAULTS[fault]
    assert cause in growth(spoil(visits), f"{line} --out fit", 1).stderr.splitlines()[-1]
    assert not list(tmp_path.glob("fit*"))


@pytest.mark.parametrize(
    "line",
    [
        *("by-age --bands 5,2", "by-age --bands 1,nan", "lms --centiles 0,50", "lms --edf 3,3", "lms --bootstraps 2"),
        *("mixed --degree 5", "mixed --centre 6", "mixed --window 2,9 --peak-window 0,1", "lms --shard 1/2 --out x"),
        *("shift --effect-allele A", "shift --column child_age=age", "shift --covar-names sex"),
    ],
)
def test_bad_options(growth, visits, line):
    assert line.split()[1] in growth(visits, line, 2).stderr
