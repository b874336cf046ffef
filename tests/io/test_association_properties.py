"""Weights, kinships and visits read back as they were written, in any spelling."""

import gzip

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.io.growth.visits import read_visits
from bayesgen_cli.io.kinship import read_kinship
from bayesgen_cli.io.weights import read_weights

NUMBERS = st.integers(-9999, 9999).map(lambda k: k / 1024)
SPELLINGS = st.tuples(st.sampled_from("\t,; "), st.sampled_from(["\n", "\r\n"]), st.sampled_from(["{!r}", "{:.12E}"]))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


def spelled(rows, spelling):
    separator, end, number = spelling
    cells = ([cell if isinstance(cell, str) else number.format(float(cell)) for cell in row] for row in rows)
    return "".join(separator.join(row) + end for row in cells).encode()


@given(st.lists(NUMBERS, min_size=1, max_size=6), st.permutations(range(3)), SPELLINGS, st.integers(1, 30))
def test_weights(folder, betas, order, spelling, cut):
    rows = [["rsID", "A1", "BETA"], *([f"rs{k}", "ACGT"[k % 4], beta] for k, beta in enumerate(betas))]
    (path := folder / "w.gz").write_bytes(gzip.compress(spelled([[row[k] for k in order] for row in rows], spelling)))
    assert read_weights(path).table["variant", "effect_allele", "weight_1"].rows() == list(map(tuple, rows[1:]))
    path.write_bytes(path.read_bytes()[:-cut])
    with pytest.raises(InputError):
        read_weights(path)


@given(arrays(float, (4, 4), elements=NUMBERS), st.booleans(), st.permutations(range(4)), SPELLINGS)
def test_a_kinship(folder, values, triangle, order, spelling):
    matrix, ids = values + values.T, pl.DataFrame({"fid": "0", "iid": [f"s{k}" for k in order]})
    rows = [row[: k + 1] if triangle else row for k, row in enumerate(matrix)]
    (folder / "k.rel.id").write_text("".join(f"0\ts{k}\n" for k in range(4)))
    (path := folder / "k.rel").write_bytes(spelled(rows, spelling))
    kinship = read_kinship(path, ids)
    np.testing.assert_array_equal(kinship.matrix[np.ix_(kinship.rows, kinship.rows)], matrix[np.ix_(order, order)])
    path.write_bytes(spelled(rows[:-1], spelling))
    with pytest.raises(InputError, match="cut short"):
        read_kinship(path, ids)


@given(
    st.permutations(range(6)),
    st.sampled_from([("age", 1), ("age_months", 12), ("AgeDays", 365.25)]),
    st.sampled_from([("male", "female"), ("M", "F"), ("1", "2"), ("Boy", "Girl")]),
    st.sampled_from([("0", "1", "2"), ("TT", "AT", "AA"), ("T/T", "T/A", "a/a")]),
    SPELLINGS,
)
def test_visits(folder, order, unit, sexes, genotypes, spelling):
    expected = [(f"c{k}", ("male", "female")[k % 2], max(k - 3, 0), 0.5 + k, 15.25 + k) for k in range(6)]
    rows = [[name, sexes[sex == "female"], genotypes[g], age * unit[1], bmi] for name, sex, g, age, bmi in expected]
    header = ["ID", "Sex", "Genotype", unit[0], "BMI"]
    (path := folder / "v.txt").write_bytes(spelled([header, *(rows[k] for k in order)], spelling))
    assert read_visits(path).rows.drop("cohort").with_columns(pl.col("age").round(9)).rows() == expected
