from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.io.genotypes import read_genotypes
from bayesgen_cli.io.traits import read_folds, read_trait
from tests.support import make_genotypes

N = 12
GENOTYPES = make_genotypes(np.zeros((N, 1)))
Y = [0.3, 1.9, -0.4, 2.2, 0.8, 1.1, -1.3, 0.5, 1.6, -0.7, 0.0, 2.9]
AGE = [31, 45, 28, 52, 39, 61, 24, 47, 33, 58, 41, 36]
SEX = list("MFFMMFMFFMFM")
NAN = np.nan


@pytest.fixture
def write(tmp_path):
    def write(name="pheno.tsv", order=None, **columns):
        height = len(next(iter(columns.values())))
        rows = [[f"f{i}", f"s{i}", *(str(cells[i]) for cells in columns.values())] for i in order or range(height)]
        (tmp_path / name).write_text("".join("\t".join(row) + "\n" for row in [["FID", "IID", *columns], *rows]))
        return tmp_path / name

    return write


def with_fam(phenotypes):
    return replace(GENOTYPES, samples=GENOTYPES.samples.with_columns(phenotype=pl.Series(map(str, phenotypes))))


def test_trait_and_covariates_line_up_with_the_genotypes(write):
    trait = read_trait(GENOTYPES, write(y=Y), covar=write("covar.tsv", sex=SEX, age=AGE))
    assert (trait.name, trait.binary, trait.design_names) == ("y", False, ("intercept", "sex=M", "age"))
    assert_array_equal(trait.values, Y)
    assert_array_equal(trait.design, np.column_stack([np.ones(N), np.array(SEX) == "M", AGE]))
    assert trait.dropped.is_empty()


def test_shuffled_rows_change_nothing(write, rng):
    def read(order):
        pheno = write(order=order, y=["NA", *Y[1:], 1, 2, 3])
        return read_trait(GENOTYPES, pheno, covar=write("c.tsv", order, herd=[*"abc" * 3, "NA", *"abcab"]))

    first, second = read(list(range(N + 3))), read(rng.permutation(N + 3).tolist())
    assert_array_equal(first.values, second.values)
    assert_array_equal(first.design, second.design)
    assert first.design_names == second.design_names
    assert first.dropped.equals(second.dropped)
    assert first.dropped.select("id", "reason").rows() == [
        ("s0", "no phenotype"),
        ("s9", "covariate herd is missing"),
        *((iid, "in the phenotype table, with no genotypes") for iid in ("s12", "s13", "s14")),
    ]
    assert np.flatnonzero(np.isnan(first.values)).tolist() == [0, 9]


def test_a_table_without_a_header(tmp_path):
    (pheno := tmp_path / "p").write_text("".join(f"f{i} s{i} {Y[i]}\n" for i in range(N)))
    (covar := tmp_path / "c").write_text("".join(f"f{i} s{i} {SEX[i]}\n" for i in range(N)))
    trait = read_trait(GENOTYPES, pheno, covar=covar)
    assert_array_equal(trait.values, Y)
    assert_array_equal(trait.design[:, 1], np.array(SEX) == "M")


@pytest.mark.parametrize("gap", ["NA", "nan", ".", "", "-9", "-9.0"])
def test_missing_values(write, gap):
    assert_array_equal(read_trait(GENOTYPES, write(y=[gap, *Y[1:]])).values, [NAN, *Y[1:]])


@pytest.mark.parametrize(("code", "others"), [(-9, np.array(Y[1:]) * 6), (-999, Y[1:]), (-99999, Y[1:])])
def test_a_code_that_may_be_a_value_needs_an_answer(write, code, others):
    pheno = write(y=[code, *others])
    with pytest.raises(InputError, match=f"line 2, column 'y'.*--missing={code}"):
        read_trait(GENOTYPES, pheno)
    assert np.isnan(read_trait(GENOTYPES, pheno, missing=[str(code)]).values[0])
    assert read_trait(GENOTYPES, pheno, missing=["NA"]).values[0] == code


@pytest.mark.parametrize(
    ("control", "case", "options"),
    [
        (0, 1, {}),
        (1, 2, {}),
        ("Control", "case", {}),
        ("no", "YES", {}),
        ("FALSE", "TRUE", {}),
        ("well", "ill", {"case": "ill"}),
        (2, 1, {"case": "1"}),
        (-1, 1, {"trait_type": "binary"}),
    ],
)
def test_binary_codings(write, caplog, control, case, options):
    caplog.set_level("INFO", "bayesgen")
    trait = read_trait(GENOTYPES, write(y=[case, control, control, "NA"] * 3), **options)
    assert trait.binary
    assert_array_equal(trait.values, [1, 0, 0, NAN] * 3)
    assert "3 cases and 6 controls" in caplog.text


def test_zero_one_and_two(write):
    codes = [0, 1, 2] * 4
    with pytest.raises(InputError, match="--trait-type"):
        read_trait(GENOTYPES, write(y=codes))
    assert_array_equal(read_trait(GENOTYPES, write(y=codes), trait_type="quantitative").values, codes)
    assert_array_equal(read_trait(GENOTYPES, write(y=codes), trait_type="binary").values, [NAN, 0, 1] * 4)
    assert_array_equal(read_trait(with_fam(codes)).values, [NAN, 0, 1] * 4)
    assert_array_equal(read_trait(with_fam([0, 1, 2, 3] * 3)).values, [0, 1, 2, 3] * 3)


@pytest.mark.parametrize("cell", ["-9", "NA", "0"])
def test_a_fam_without_a_trait(cell):
    with pytest.raises(InputError, match=r"no phenotype.*--pheno"):
        read_trait(with_fam([cell] * N))


def test_covariates_from_the_phenotype_table(write):
    pheno = write(y=Y, herd=[10, 9, "10.0", 2] * 3, age=AGE)
    trait = read_trait(GENOTYPES, pheno, covar_names=["AGE"], categorical=["herd"])
    assert (trait.name, trait.design_names) == ("y", ("intercept", "age", "herd=9", "herd=10"))
    assert_array_equal(trait.design[:, 3], [1, 0, 1, 0] * 3)


def test_the_trait_and_the_weights_never_double_as_covariates(write):
    table = write(y=Y, sex=SEX, ones=[1] * N, w=["NA", *AGE[1:]])
    trait = read_trait(GENOTYPES, table, "y", table, record_weights="w")
    assert trait.design_names == ("intercept", "sex=M")
    assert_array_equal(trait.weights[1:], AGE[1:])
    assert trait.dropped.rows() == [("sample", "s0", "no record weight")]


def test_a_weight_of_zero_leaves_the_record_out(write):
    trait = read_trait(GENOTYPES, write(y=["NA", *Y[1:]], w=[0, 0, *AGE[2:]]), record_weights="w")
    assert_array_equal(trait.values, [NAN, NAN, *Y[2:]])
    assert trait.dropped["reason"].to_list() == ["no phenotype", "record weight of 0"]


def test_a_column_called_mat_is_a_value_unless_pat_is_there(write):
    assert read_trait(GENOTYPES, write(y=Y), covar=write("c.tsv", sex=SEX, MAT=AGE)).design_names[-1] == "MAT"
    assert read_trait(GENOTYPES, write(SID=AGE, PAT=AGE, MAT=AGE, y=Y)).name == "y"


def test_a_field_book_with_its_ids_further_right(tmp_path):
    rows = "".join(f"2020,A,{i},s{i},{Y[i]}\n" for i in range(N))
    (pheno := tmp_path / "p").write_text("Year,Site,Plot,Genotype,y\n" + rows)
    assert_array_equal(read_trait(GENOTYPES, pheno, "y").values, Y)


def test_messages_show_how_covariates_were_read_and_a_ruling_outlier(write, caplog, rng):
    caplog.set_level("INFO", "bayesgen")
    genotypes, y = make_genotypes(np.zeros((60, 1))), rng.normal(size=60)
    read_trait(genotypes, write(y=y, herd=AGE * 5, sex=SEX * 5), covar_names=["herd", "sex"])
    assert "herd (a number), sex (2 levels)" in caplog.text and "variance" not in caplog.text
    read_trait(genotypes, write(y=[*y[:-1], 180]))
    assert "the value 180, of sample 's59', makes 98%" in caplog.text


def test_a_level_seen_only_without_a_phenotype_is_a_gap(write):
    trait = read_trait(GENOTYPES, write(y=["NA", *Y[1:]], sex=["A", *SEX[1:]]), covar_names=["sex"])
    assert trait.design_names == ("intercept", "sex=M")
    assert np.flatnonzero(np.isnan(trait.design).any(axis=1)).tolist() == [0]


def test_one_level_in_two_unicode_forms(write):
    places = ["Z\u00fcrich", "Bern", "Zu\u0308rich"] * 4
    assert read_trait(GENOTYPES, write(y=Y, place=places), covar_names=["place"]).design.shape[1] == 2


@pytest.mark.parametrize("unit", [1e-200, 1e-6, 1, 1e9, 1e200])
def test_collinearity_does_not_depend_on_units(write, unit):
    age, male = np.array(AGE), np.array(SEX) == "M"
    sound = {"sex": SEX, "year": (age + 2000) * unit, "squared": (age + 2000) ** 2}
    assert read_trait(GENOTYPES, write(y=Y), covar=write("c.tsv", **sound)).design.shape == (N, 4)
    with pytest.raises(InputError, match="collinear: 'mix' is determined by 'sex', 'year' in"):
        read_trait(GENOTYPES, write(y=Y), covar=write("c.tsv", **sound, mix=age + 3 * male))


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"y": Y, "z": Y}, {}, "'y', 'z'. Choose one with --trait"),
        ({"y": Y}, {"trait": "x"}, "no column of values called 'x'"),
        ({"y": [4.5] * N}, {}, "constant"),
        ({"y": ["case"] * N}, {}, "constant"),
        ({"y": Y[:3]}, {}, "too few samples: 3"),
        ({"y": ["NA"] * N}, {}, "too few samples: 0"),
        ({"y": [*Y[:-1], "<0.1"]}, {}, "line 13, column 'y': '<0.1' is not a number"),
        ({"y": [*Y[:-1], "inf"]}, {}, "line 13, column 'y': 'inf' is infinite"),
        ({"y": SEX}, {}, "--case"),
        ({"y": list("abc" * 4)}, {}, "numbers or two labels"),
        ({"y": [3, 7] * 6}, {}, "--trait-type"),
        ({"y": Y}, {"trait_type": "binary"}, "a binary trait has two values"),
        ({"y": Y, "c": [*AGE[:-1], "<18"]}, {"covar_names": ["c"]}, "line 13, column 'c'.*--categorical"),
        ({"y": Y, "c": ["12 kg", "13 kg"] * 6}, {"covar_names": ["c"]}, "'12 kg' is not a number"),
        ({"y": Y, "c": ["m", *SEX[1:]]}, {"covar_names": ["c"]}, "'M', 'm' differ only"),
        ({"y": Y, "c": ["M.", *SEX[1:]]}, {"covar_names": ["c"]}, "'M', 'M.' differ only"),
        ({"y": Y, "c": [5] * N}, {"covar_names": ["c"]}, "'c' .* collinear with the intercept"),
        ({"y": Y, "c": ["NA"] * N}, {"covar_names": ["c"]}, "'c' is missing for every"),
        ({"y": Y, "c": AGE}, {"categorical": ["c"]}, "too few samples: 12"),
        ({"y": Y, "c": np.array(Y) * 3 + 1}, {"covar_names": ["c"]}, "explained exactly by the covariates 'c'"),
        ({"y": Y, "w": [*AGE[:-1], -2]}, {"record_weights": "w"}, "line 13, column 'w': '-2' is a negative"),
        ({"y": Y, "w": [*AGE[:-1], 1e8]}, {"record_weights": "w"}, "line 13, column 'w'.*times the median weight"),
        ({"y": Y, "intercept": AGE}, {"covar_names": ["intercept"]}, "two fixed effects would be called"),
        ({"y": [0, 1, 9] * 4}, {}, "--trait-type quantitative, or --missing=9"),
        ({"y": [0, 1, -1, -3] * 3}, {}, "--missing=-3,-1"),
        ({"y": [-999, -999, *np.array(Y[2:]) * 100]}, {}, "--missing=-999"),
        ({"y": [-999, 999, *Y[2:]]}, {}, "--missing=-999"),
        ({"y": [-999, -9, *np.array(Y[2:]) + 100]}, {"missing": ["-999"]}, "--missing=-999,-9 if"),
    ],
)
def test_bad_tables_get_one_clear_error(write, columns, options, message):
    with pytest.raises(InputError, match=f"pheno.tsv.*{message}"):
        read_trait(GENOTYPES, write(**columns), **options)


def test_a_repeated_id_is_named_with_its_lines(write):
    with pytest.raises(InputError, match="lines 4 and 14: duplicate sample ID 'f2 s2'"):
        read_trait(GENOTYPES, write(order=[*range(N), 2], y=Y))


def test_options_that_would_be_ignored(write):
    for options in ({"trait": "y"}, {"covar_names": ["age"]}):
        with pytest.raises(SettingError, match="--pheno"):
            read_trait(with_fam(Y), **options)
    with pytest.raises(SettingError, match="'y' is the trait"):
        read_trait(GENOTYPES, write(y=Y), "y", covar_names=["y"])


def test_folds(write):
    folds, dropped = read_folds(write(order=[12, 2, 0, 1], fold=["1.0", "2e+00", "b", *[1] * 10]), GENOTYPES)
    assert folds.to_list() == ["1", "2", "b"] + [None] * 9
    assert dropped["id"].to_list() == ["s12"]


def test_the_mice(shared):
    mice = read_genotypes(shared / "mice" / "mice")
    albino = read_trait(mice, shared / "mice" / "pheno.tsv", "albino", shared / "mice" / "covar.tsv")
    assert (albino.binary, albino.values.sum(), albino.design_names) == (True, 164, ("intercept", "sex=M"))
    assert_array_equal(read_trait(mice).values, read_trait(mice, shared / "mice" / "pheno.tsv", "bmi").values)


def test_named_columns_of_a_wide_table(write):
    pheno = write(**{f"x{k}": AGE for k in range(30)}, y=Y, sex=SEX)
    trait = read_trait(GENOTYPES, pheno, "Y", covar_names=["sex"], record_weights="x20")
    assert_array_equal(trait.values, Y)
    assert_array_equal(trait.weights, AGE)
    with pytest.raises(InputError, match=r"called 'z'.*'x29', 'y', 'sex'"):
        read_trait(GENOTYPES, pheno, "z")


@pytest.mark.parametrize("name", ["*", "a/b <i>", "weight (kg)"])
def test_a_column_name_is_only_text(write, name):
    assert_array_equal(read_trait(GENOTYPES, write(**{name: ["NA", *Y[1:]]})).values, [NAN, *Y[1:]])
    assert read_trait(GENOTYPES, write(z=Y, **{name: SEX}), covar_names=[name]).design_names[1] == f"{name}=M"
